//! Moves the elements of a tensor about in its own memory, without allocating.

use base::tensor::{Shape, Tensor};

/// `shape` with `axis` first.
pub(super) fn with_first(shape: &[usize], axis: usize) -> Shape {
    let mut shape = Shape::from_slice(shape);
    if axis > 0 {
        shape[..=axis].rotate_right(1);
    }
    shape
}

/// Makes `to` the first axis of an unshared tensor whose first axis is now `from`. Both count in its true order of axes.
pub(super) fn rearrange(tensor: &mut Tensor, from: usize, to: usize) {
    let mut shape = Shape::from_slice(tensor.shape());
    if from > 0 {
        shape[..=from].rotate_left(1);
        transpose(tensor, [shape[from], shape[..from].iter().product()], &shape);
    }
    if to > 0 {
        transpose(tensor, [shape[..to].iter().product(), shape[to]], &with_first(&shape, to));
    }
}

/// Moves the elements of an unshared tensor, which lie so many bytes into its memory, to the start.
pub(super) fn slide_back(tensor: &mut Tensor, skipped: usize) {
    let shape = Shape::from_slice(tensor.shape());
    let len = tensor.bytes().len();
    let mut buffer = base::tensor::Buffer::default();
    tensor.trade(&mut buffer, &shape);
    buffer.bytes_mut().copy_within(skipped..skipped + len, 0);
    tensor.trade(&mut buffer, &shape);
}

/// Transposes a matrix of blocks, and gives the tensor `shape`. Each cycle of the permutation is followed from its least
/// position.
fn transpose(tensor: &mut Tensor, [rows, columns]: [usize; 2], shape: &[usize]) {
    let count = rows * columns;
    let width = tensor.bytes().len().checked_div(count).unwrap_or(0);
    // The tensor keeps its version, since its value is the same.
    let mut buffer = base::tensor::Buffer::default();
    tensor.trade(&mut buffer, shape);
    let source = |position: usize| position % rows * columns + position / rows;
    let cycle = |start: usize| {
        std::iter::successors(Some(source(start)), move |&at| Some(source(at))).take_while(move |&at| at != start)
    };
    for start in (1..count).filter(|&start| width > 0 && cycle(start).all(|at| at > start)) {
        let mut hole = start;
        for at in cycle(start) {
            let blocks =
                buffer.bytes_mut().get_disjoint_mut([hole, at].map(|block| block * width..(block + 1) * width));
            let [a, b] = blocks.expect("the blocks of a cycle are distinct");
            a.swap_with_slice(b);
            hole = at;
        }
    }
    tensor.trade(&mut buffer, shape);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_axis_goes_to_the_front_and_back() {
        for shape in [[2, 3, 5, 2], [1, 4, 7, 3], [3, 1, 0, 2], [6, 2, 9, 1]] {
            let values: Vec<i32> = (0..shape.iter().product::<usize>() as i32).collect();
            let whole = ndarray::ArrayViewD::from_shape(&shape[..], &values).unwrap();
            let mut tensor = Tensor::new(&shape, &values).unwrap();
            let mut first = 0;
            for axis in [2, 1, 3, 0] {
                rearrange(&mut tensor, std::mem::replace(&mut first, axis), axis);
                let wanted = whole.view().permuted_axes(&with_first(&[0, 1, 2, 3], axis)[..]);
                assert_eq!(tensor.shape(), wanted.shape());
                assert!(tensor.values::<i32>().unwrap().iter().eq(wanted.iter()));
            }
        }
    }
}
