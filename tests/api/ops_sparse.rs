//! Sparse and ragged tensors of strings, and malformed ones.

use graphstate::graph::Attrs;
use graphstate::{ErrorKind, Tensor};

use crate::support::{assert_fails, run_op, tensor};

fn words(shape: &[usize], text: &str) -> Tensor {
    Tensor::from_strings(shape, text.split(' ').map(Vec::from).collect::<Vec<_>>()).unwrap()
}

fn longs(shape: &[usize], values: &[i64]) -> Tensor {
    tensor(shape, values)
}

fn to_dense(splits: &[i64], values: Tensor, default: Tensor) -> graphstate::Result<Vec<Tensor>> {
    let attrs = Attrs::new().with("row_partition_types", vec!["ROW_SPLITS"]);
    run_op("RaggedTensorToTensor", attrs, &[longs(&[], &[-1]), values, default, longs(&[splits.len()], splits)])
}

#[test]
fn strings_move_as_numbers_do() {
    let dense = to_dense(&[0, 2, 2, 3], words(&[3], "a bb c"), words(&[], "-")).unwrap();
    assert_eq!(dense, [words(&[3, 2], "a bb - - c -")]);
    let inputs = [longs(&[2, 2], &[2, 0, 0, 1]), words(&[2], "late early"), longs(&[2], &[3, 2]), words(&[], "none")];
    assert_eq!(run_op("SparseFillEmptyRows", Attrs::new(), &inputs).unwrap()[1], words(&[3], "early none late"));
    assert_eq!(run_op("SparseReorder", Attrs::new(), &inputs[..3]).unwrap()[1], words(&[2], "early late"));
}

#[test]
fn sets_of_strings_come_in_the_order_of_their_bytes() {
    let sets = [words(&[2, 3], "pear fig pear x y z"), words(&[2, 2], "pear fig w z")];
    let found = run_op("DenseToDenseSetOperation", Attrs::new().with("set_operation", "intersection"), &sets).unwrap();
    assert_eq!(found, [longs(&[3, 2], &[0, 0, 0, 1, 1, 0]), words(&[3], "fig pear z"), longs(&[2], &[2, 2])]);
}

#[test]
fn malformed_splits_and_indices_are_named() {
    let dense = |splits| to_dense(splits, tensor(&[2], &[1, 2]), tensor(&[], &[0]));
    assert_fails(dense(&[0, 2, 1]), ErrorKind::Failed, "do not rise from 0");
    assert_fails(dense(&[0, 3]), ErrorKind::Failed, "past the 2 items");
    let inputs = [longs(&[1, 2], &[1, 4]), longs(&[2], &[2, 3]), longs(&[1], &[6])];
    assert_fails(run_op("SparseReshape", Attrs::new(), &inputs), ErrorKind::Failed, "entry 0, at [1,4], is outside");
}
