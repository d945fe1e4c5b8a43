//! TensorFlow 1's control flow. [`structure`](graph::structure) turns these ops into `While` and `If` before
//! anything is lowered, so the rows only give their signatures.

use crate::{Call, OpDef, multi};
use base::error::{Result, bail};
use ir::{Builder, Vals};

pub const OPS: &[OpDef] = &[
    multi("Switch(data: T, pred: bool) -> (output_false: T, output_true: T)", stray),
    multi("RefSwitch(data: &T, pred: bool) -> (output_false: &T, output_true: &T)", stray),
    multi("Merge(inputs: N*T) -> (output: T, value_index: int32)", stray),
    multi("RefMerge(inputs: &N*T) -> (output: &T, value_index: int32)", stray),
    multi("Enter(data: T) -> (output: T) {frame_name, is_constant=false, parallel_iterations=10}", stray),
    multi("RefEnter(data: &T) -> (output: &T) {frame_name, is_constant=false, parallel_iterations=10}", stray),
    multi("Exit(data: T) -> (output: T)", stray),
    multi("RefExit(data: &T) -> (output: &T)", stray),
    multi("NextIteration(data: T) -> (output: T)", stray),
    multi("RefNextIteration(data: &T) -> (output: &T)", stray),
    multi("LoopCond(input: bool) -> (output: bool)", stray),
];

fn stray(_: &mut Builder, _: &Call<'_>) -> Result<Vals> {
    bail!(Graph, "it belongs to no loop or branch")
}
