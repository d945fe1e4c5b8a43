//! The ops that shape, slice, gather and scatter.

use graphstate::graph::Attrs;
use graphstate::{ErrorKind, Tensor};

use crate::support::{run_op, tensor};

fn ints(values: &[i32]) -> Tensor {
    tensor(&[values.len()], values)
}

fn int(value: i32) -> Tensor {
    tensor(&[], &[value])
}

/// 0, 1, 2 and so on.
fn counting(shape: &[usize]) -> Tensor {
    tensor(shape, &(0..shape.iter().product::<usize>() as i32).collect::<Vec<_>>())
}

#[track_caller]
fn check(op: &str, attrs: Attrs, inputs: &[Tensor], shape: &[usize], values: &[i32]) {
    assert_eq!(run_op(op, attrs, inputs).unwrap()[0], tensor(shape, values), "{op}");
}

fn mask(name: &str, bits: i64) -> Attrs {
    Attrs::new().with(name, bits)
}

#[test]
fn a_single_index_counts_from_the_end_and_is_checked() {
    let attrs = mask("shrink_axis_mask", 2).with("ellipsis_mask", 1i64);
    let column = |index| [counting(&[2, 3]), ints(&[0, index]), ints(&[0, 0]), ints(&[1, 1])];
    check("StridedSlice", attrs.clone(), &column(-1), &[2], &[2, 5]);
    for index in [3, -4, i32::MIN] {
        assert_eq!(run_op("StridedSlice", attrs.clone(), &column(index)).unwrap_err().kind(), ErrorKind::Failed);
    }
}

#[test]
fn ranges_are_clamped_whatever_their_bounds() {
    let range = |bounds: [i64; 3]| [vec![counting(&[5])], bounds.map(|bound| tensor(&[1], &[bound])).into()].concat();
    check("StridedSlice", Attrs::new(), &range([i64::MAX, i64::MIN, -2]), &[3], &[4, 2, 0]);
    check("StridedSlice", Attrs::new(), &range([3, i64::MIN, i64::MIN]), &[1], &[3]);
    check("StridedSlice", Attrs::new(), &range([4, 1, 1]), &[0], &[]);
    assert!(run_op("StridedSlice", Attrs::new(), &range([0, 1, 0])).is_err());
}

#[test]
fn a_slice_is_assigned_with_broadcasting() {
    let inputs = [counting(&[2, 3]), ints(&[0, 2]), ints(&[2, 0]), ints(&[1, -2]), ints(&[8, 9])];
    check("TensorStridedSliceUpdate", mask("end_mask", 2), &inputs, &[2, 3], &[9, 1, 8, 9, 4, 8]);
}

#[test]
fn reshape_finds_a_free_axis_beside_an_empty_one() {
    check("Reshape", Attrs::new(), &[counting(&[0, 2, 3]), ints(&[0, -1])], &[0, 6], &[]);
}

#[test]
fn gather_pairs_batches_and_follows_evenly_spaced_indices() {
    let batched = [counting(&[2, 3]), tensor(&[2, 2], &[2, 0, 1, 1]), int(1)];
    check("GatherV2", mask("batch_dims", -1), &batched, &[2, 2], &[2, 0, 4, 4]);
    check("GatherV2", Attrs::new(), &[counting(&[2, 3]), ints(&[2, 1, 0]), int(-1)], &[2, 3], &[2, 1, 0, 5, 4, 3]);
    assert!(run_op("Gather", Attrs::new(), &[counting(&[3]), ints(&[1, 2, 3])]).is_err());
}

#[test]
fn bad_indices_fail_unless_the_policy_ignores_them() {
    let ignore = Attrs::new().with("bad_indices_policy", "IGNORE");
    let mut inputs = vec![ints(&[5, 6, 7]), tensor(&[3, 1], &[2, 3, 2])];
    check("GatherNd", ignore.clone(), &inputs, &[3], &[7, 0, 7]);
    assert!(run_op("GatherNd", Attrs::new(), &inputs).is_err());
    inputs.push(ints(&[1, 10, 100]));
    check("TensorScatterSub", ignore, &inputs, &[3], &[5, 6, -94]);
    assert!(run_op("TensorScatterSub", Attrs::new(), &inputs).is_err());
}

#[test]
fn scattering_keeps_the_order_of_large_unsigned_integers() {
    let inputs = [tensor(&[2], &[1, u64::MAX]), tensor(&[2, 1], &[0, 1]), tensor(&[2], &[u64::MAX, 2])];
    assert_eq!(run_op("TensorScatterMin", Attrs::new(), &inputs).unwrap()[0], tensor(&[2], &[1u64, 2]));
}

#[test]
fn mirrors_pad_and_fold_back() {
    let (reflect, margins) = (Attrs::new().with("mode", "REFLECT"), tensor(&[1, 2], &[2, 1]));
    check("MirrorPad", reflect.clone(), &[counting(&[3]), margins.clone()], &[6], &[2, 1, 0, 1, 2, 1]);
    check("MirrorPadGrad", reflect.clone(), &[counting(&[6]), margins.clone()], &[3], &[2, 9, 4]);
    assert!(run_op("MirrorPad", reflect, &[counting(&[2]), margins]).is_err());
}

#[test]
fn tiles_are_summed_by_their_gradient() {
    check("TileGrad", Attrs::new(), &[counting(&[2, 4]), ints(&[2, 2])], &[1, 2], &[12, 16]);
}

#[test]
fn blocks_move_between_space_and_leading_channels() {
    let attrs = mask("block_size", 2).with("data_format", "NCHW");
    let deep = [0, 4, 1, 5, 2, 6, 3, 7];
    check("SpaceToDepth", attrs.clone(), &[counting(&[1, 2, 2, 2])], &[1, 8, 1, 1], &deep);
    check("DepthToSpace", attrs, &[tensor(&[1, 8, 1, 1], &deep)], &[1, 2, 2, 2], &[0, 1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn short_diagonals_follow_the_alignment() {
    let inputs = [counting(&[3, 3]), ints(&[-1, 1]), int(9)];
    check("MatrixDiagPartV3", Attrs::new(), &inputs, &[3, 3], &[9, 1, 5, 0, 4, 8, 3, 7, 9]);
    let attrs = Attrs::new().with("align", "LEFT_RIGHT");
    let inputs = [counting(&[3, 3]), ints(&[-1, 1]), int(-1), int(-1), int(9)];
    check("MatrixDiagV3", attrs, &inputs, &[3, 3], &[3, 0, 9, 7, 4, 1, 9, 8, 5]);
}

#[test]
fn sparse_indices_must_rise_unless_unchecked() {
    let inputs = [ints(&[2, 0]), ints(&[4]), ints(&[5, 6]), int(9)];
    check("SparseToDense", Attrs::new().with("validate_indices", false), &inputs, &[4], &[6, 9, 5, 9]);
    assert!(run_op("SparseToDense", Attrs::new(), &inputs).unwrap_err().message().contains("out of order"));
}

#[test]
fn huge_sizes_are_refused() {
    let huge = |shape: &[usize]| tensor(shape, &vec![i64::MAX; shape.iter().product()]);
    for (op, inputs) in [
        ("Tile", vec![counting(&[2]), huge(&[1])]),
        ("Pad", vec![counting(&[2]), huge(&[1, 2])]),
        ("Reshape", vec![counting(&[2]), huge(&[2])]),
        ("Range", vec![tensor(&[], &[i64::MIN]), huge(&[]), tensor(&[], &[1i64])]),
        ("DynamicStitch", vec![huge(&[1]), counting(&[1])]),
    ] {
        assert_eq!(run_op(op, Attrs::new(), &inputs).unwrap_err().kind(), ErrorKind::Limit, "{op}");
    }
}

#[test]
fn one_hot_leaves_out_classes_that_it_lacks() {
    check("OneHot", mask("axis", 0), &[ints(&[1, -1, 2]), int(2), int(7), int(3)], &[2, 3], &[3, 3, 3, 7, 3, 3]);
}

#[test]
fn a_band_keeps_a_whole_side_for_a_negative_count() {
    check("MatrixBandPart", Attrs::new(), &[counting(&[3, 2]), int(0), int(-1)], &[3, 2], &[0, 1, 0, 3, 0, 0]);
    check("MatrixBandPart", Attrs::new(), &[counting(&[2, 3]), int(-1), int(0)], &[2, 3], &[0, 0, 0, 3, 4, 0]);
}
