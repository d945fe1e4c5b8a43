//! Finds the variables that a run changes only in part, and so is lent the memory of.

use ir::{BlockId, Def, Inst, Ir, Op, Prim, Size, Val};

/// A smaller variable is quicker to copy than to lend. In a loop its writes also forgo machine code.
const LEAST_BYTES: i64 = 16 << 10;
const LEAST_BYTES_IN_LOOP: i64 = 1 << 20;

/// An input that a result replaces.
#[derive(Clone, Copy, Debug)]
pub struct Replacement {
    pub input: usize,
    pub result: usize,
    /// Whether it is lent however it is written.
    pub must_lend: bool,
}

/// Whether the instruction adds to the end of a tensor whose length varies.
pub fn appends(ir: &Ir, inst: &Inst) -> bool {
    let Op::Prim(Prim::Concat(axis)) = inst.op else { return false };
    let first = inst.inputs[0];
    let is_outermost = (0..axis).all(|outer| ir.size(first, outer) == Size::ONE);
    is_outermost && (!ir.size(first, axis).is_known() || ir.sliding.contains(&first)) && ir.whole(first).is_some()
}

/// Whether output 0 is input 0 with a part changed or added, in a way that can be undone at the cost of that part.
fn writes_part(ir: &Ir, inst: &Inst) -> bool {
    match &inst.op {
        Op::Kernel(kernel) => kernel.log.is_some(),
        op => op.works_in_place() || appends(ir, inst),
    }
}

/// Whether a variable is large enough, or varies enough, that it may be lent.
pub fn may_lend(ir: &Ir, variable: Val) -> bool {
    ir.is_ranged(variable) || ir.byte_count(variable).estimate() >= LEAST_BYTES
}

/// Those of `replacements` that are worth a loan.
pub fn choose(ir: &Ir, root: BlockId, replacements: &[Replacement]) -> Vec<Replacement> {
    let is_worthwhile = |replacement: &Replacement| {
        let variable = ir[BlockId::INPUTS].params[replacement.input];
        let least = least_bytes(ir, ir[root].results[replacement.result], variable);
        let is_large = |least| ir.is_ranged(variable) || ir.byte_count(variable).estimate() >= least;
        replacement.must_lend || ir.dtype(variable).is_numeric() && least.is_some_and(is_large)
    };
    replacements.iter().copied().filter(is_worthwhile).collect()
}

/// The size from which a loan pays, if `value` comes from `origin` by partial writes.
fn least_bytes(ir: &Ir, mut value: Val, origin: Val) -> Option<i64> {
    let mut least = LEAST_BYTES;
    loop {
        value = ir.whole(value)?;
        if value == origin {
            return Some(least);
        }
        let Def::Output(id) = ir[value].def else { return None };
        let inst = &ir[id];
        let position = inst.outputs.iter().position(|&output| output == value)?;
        value = match &inst.op {
            Op::While { test, body, .. } => {
                least_bytes(ir, ir[*body].results[position], ir[*test].params[position])?;
                least = LEAST_BYTES_IN_LOOP;
                inst.inputs[position]
            }
            // Any arm will do as a guide, since whatever else is written to a lent buffer is announced as a whole.
            Op::Branch(arms) => {
                arms.iter().map(|&arm| ir[arm].results[position]).min_by_key(|&result| ir.base(result))?
            }
            _ if position == 0 && writes_part(ir, inst) => inst.inputs[0],
            _ => return None,
        };
    }
}
