//! Constants, calls, branches and loops.

mod iteration;
mod loops;

pub use iteration::{BodyInput, body_inputs};

use super::annotations::{BITS, PACKED, SHAPE};
use super::{Row, op, stateful};
use crate::Call;
use crate::lower::{Item, Items, Lowering, one};
use base::error::{Result, bail};
use base::tensor::DType;
use ir::{Builder, Val};
use kernels::Func;

pub const OPS: &[Row] = &[
    op("Constant@1() -> (output) {value}", constant),
    stateful("Identity@1(input) -> (output)", |_, c| one(c[0].clone())),
    stateful("If@1(cond) -> (outputs*) {then_branch, else_branch}", choose),
    stateful("Loop@1(M?, cond?, v_initial*) -> (outputs*) {body}", loops::repeat),
    stateful("Scan@8-8(sequence_lens?, inputs*) -> (outputs*) {body, num_scan_inputs, directions}", loops::scan_batch),
    stateful(
        "Scan@9(inputs*) -> (outputs*) {body, num_scan_inputs, scan_input_axes, scan_input_directions, \
         scan_output_axes, scan_output_directions}",
        loops::scan,
    ),
    stateful("SequenceMap@17(input_sequence, additional_inputs*) -> (out_sequence*) {body}", loops::map),
];

/// The row of every call of a model's own function.
pub const CALL: Row = stateful("Call@1(inputs*) -> (outputs*) {f}", |lw, c| lw.function(c.function("f")?, c.inputs));

/// The reader gives every form of value as `value`, unless it is packed.
fn constant(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    if !c.has(PACKED) {
        return Ok(b.constant(c.tensor("value")?.clone()));
    }
    let (bytes, bits) = (b.constant(c.tensor(PACKED)?.clone()), c.int(BITS)?);
    let (Some(shape), 2 | 4) = (c.shape(SHAPE)?.known(), bits) else {
        bail!(InvalidArgument, "its packing is unknown")
    };
    let mut fields = Vec::new();
    // The shift to the right spreads the sign of a signed field.
    for above in (0..8 / bits).rev().map(|fields| fields * bits) {
        let raised = b.with(Func::LeftShift, bytes, above as f64)?;
        fields.push(b.with(Func::RightShift, raised, (8 - bits) as f64)?);
    }
    let stacked = b.stack(&fields, 1)?;
    let flat = b.reshape(stacked, &[b.len(stacked)])?;
    let used = b.slice(flat, 0, 0, shape.iter().product::<usize>())?;
    b.reshape(used, &shape)
}

fn condition(lw: &mut Lowering<'_>, item: &Item) -> Result<Val> {
    lw.scalar(item, DType::Bool).map_err(|error| error.within("the condition"))
}

fn choose(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let choice = condition(lw, &c[0])?;
    lw.branch(choice, &[c.function("then_branch")?, c.function("else_branch")?], &c.inputs[1..])
}
