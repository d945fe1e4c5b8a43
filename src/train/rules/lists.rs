//! TensorLists, whose gradients are lists, and TensorArrays, whose gradients are companion arrays.
//!
//! No rule reads a forward list for more than its length, so a loop never has to keep a list for each trip.

/// The rules of both versions of TensorArray. Flows only put the accesses in order.
macro_rules! with_arrays {
    ($($v:literal),*; $($row:literal),* $(,)?) => {&[
        $(
            concat!("TensorArrayRead", $v, "(array, at, flow) ->
                _, _, TensorArrayWrite", $v, "(TensorArrayGrad", $v, "(array, flow, source=source), at, g, flow)"),
            concat!("TensorArrayGather", $v, "(array, at, flow) ->
                _, _, TensorArrayScatter", $v, "(TensorArrayGrad", $v, "(array, flow, source=source), at, g, flow)"),
            concat!("TensorArrayConcat", $v, "(array, flow) ->
                _, TensorArraySplit", $v, "(TensorArrayGrad", $v, "(array, flow, source=source), g, z1, flow)"),
            concat!("TensorArrayWrite", $v, "(array, at, x) ->
                _, _, TensorArrayRead", $v, "(TensorArrayGrad", $v, "(array, z, source=source), at, g, dtype=dtype(x)), g"),
            concat!("TensorArrayScatter", $v, "(array, at, x) ->
                _, _, TensorArrayGather", $v, "(TensorArrayGrad", $v, "(array, z, source=source), at, g, dtype=dtype(x)), g"),
            concat!("TensorArraySplit", $v, "(array, x) ->
                _, TensorArrayConcat", $v, "(TensorArrayGrad", $v, "(array, z, source=source), g, dtype=dtype(x)), _, g"),
        )*
        $($row),*
    ]};
}

pub const RULES: &[&str] = with_arrays![
    "V2", "V3";
    "TensorListFromTensor(x) -> TensorListStack(g, row_shape(x), element_dtype=dtype(x))",
    "TensorListStack(list) -> TensorListFromTensor(g, -1)",
    "TensorListGetItem(list, at) -> has_so_far
        ? TensorListSetItem(so_far, at, TensorListGetItem(so_far, at, shape(g), element_dtype=dtype(g)) + g)
        : TensorListSetItem(TensorListReserve(-1, TensorListLength(list), element_dtype=dtype(g)), at, g)",
    "TensorListSetItem(list, at, x) -> rest = TensorListSetItem(g, at, zeros(x));
        $resize_if_index_out_of_bounds ? TensorListResize(rest, TensorListLength(list)) : rest,
        _, TensorListGetItem(g, at, shape(x), element_dtype=dtype(x))",
    "TensorListPushBack(list, x) -> d = TensorListPopBack(g, shape(x), element_dtype=dtype(x)); d, d.1",
    "TensorListPopBack(list) ->
        TensorListPushBack(has_g ? g : TensorListReserve(-1, TensorListLength(z), element_dtype=dtype(g1)), g1)",
    "TensorListResize(list) -> TensorListResize(g, TensorListLength(list))",
    "TensorListGather(list, at) -> TensorListFromTensor(UnsortedSegmentSum(g, at, TensorListLength(list)), -1)",
    "TensorListScatter|TensorListScatterV2(x, at) -> TensorListGather(g, at, row_shape(x), element_dtype=dtype(x))",
    "TensorListScatterIntoExistingList(list, x, at) ->
        TensorListResize(TensorListScatterIntoExistingList(g, zeros(x), at), TensorListLength(list)),
        TensorListGather(g, at, row_shape(x), element_dtype=dtype(x))",
    "TensorListConcat|TensorListConcatV2(list) -> TensorListSplit(g, -1, z1)",
    "TensorListSplit(x, sizes, lengths) -> TensorListConcatV2(g, [-1, ..row_shape(x)], lengths, element_dtype=dtype(x))",
];
