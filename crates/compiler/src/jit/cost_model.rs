//! Decides which values and instructions of a loop become scalars, and whether enough of them do.

use foldhash::HashSet;

use super::arithmetic::has_scalar_form;
use super::fallback::StepEmitter;
use base::tensor::DType;
use ir::{Contraction, Inst, InstId, Ir, Op, Prim, Size, Val};
use kernels::{Arg, Func, Reducer, Term};

/// The most elements of a value in registers, and the most scalar operations that replace one step.
const MOST_ELEMENTS: usize = 16;
const MOST_OPERATIONS: usize = 64;
/// Past this, compiling takes longer than runs are likely to gain.
const MOST_INSTRUCTIONS: usize = 2000;
/// A counted loop of fewer steps in all is left to the executor.
const LEAST_STEPS: usize = 64;

/// What the JIT keeps in registers, for a loop that is worth compiling.
pub struct CostModel {
    /// The values, none a view, that live in registers.
    pub registers: HashSet<Val>,
    /// The primitives that become scalar operations.
    pub scalar: HashSet<InstId>,
}

pub fn is_small(ir: &Ir, value: Val) -> bool {
    use DType::{Bool, F32, F64, I32, I64};
    matches!(ir.dtype(value), F32 | F64 | I32 | I64 | Bool)
        && !ir.is_ranged(value)
        && (1..=MOST_ELEMENTS).contains(&ir.len(value))
}

/// The scalar operations that a primitive takes, if it has such a form.
fn operations(ir: &Ir, inst: &Inst, prim: &Prim) -> Option<usize> {
    if inst.inputs.iter().chain(&inst.outputs).any(|&value| ir.is_ranged(value)) {
        return None;
    }
    let len = ir.len(inst.outputs[0]);
    let first = inst.inputs[0];
    let small = |&input: &Val| is_small(ir, if ir.is_const(input) { ir.unpacked(input) } else { input });
    // A table stays in memory, so it may have any size but 0.
    let accesses = |slices: Val| {
        let fits = ir.len(first) > 0 && is_small(ir, inst.inputs[1]) && is_small(ir, slices);
        fits.then(|| ir.len(inst.inputs[1]) + ir.len(slices))
    };
    match prim {
        Prim::Gather(_) => return accesses(inst.outputs[0]),
        Prim::Scatter(_, combine) if !combine.is_some_and(|func| func.can_fail(ir.dtype(first))) => {
            return accesses(inst.inputs[2]);
        }
        _ => {}
    }
    if !inst.inputs.iter().all(small) || !inst.outputs.iter().all(|&output| is_small(ir, output)) {
        return None;
    }
    match prim {
        Prim::Map(func) => {
            has_scalar_form(*func, ir.dtype(*inst.inputs.last()?), ir.dtype(inst.outputs[0])).then_some(len)
        }
        Prim::Fused(expr) => {
            let dtype = |arg: &Arg| match *arg {
                Arg::Input(input) => ir.dtype(inst.inputs[input]),
                Arg::Term(term) => expr.terms[term].dtype,
            };
            let is_scalar =
                |term: &Term| term.args.last().is_some_and(|arg| has_scalar_form(term.func, dtype(arg), term.dtype));
            expr.terms.iter().all(is_scalar).then_some(len * expr.terms.len().min(MOST_OPERATIONS / 8))
        }
        Prim::Copy | Prim::Concat(_) | Prim::Pad(_) => Some(0),
        Prim::Reduce(reducer) => combiner(*reducer).map(|_| ir.len(first)),
        Prim::Contract(Contraction::MatMul { packed }, None)
            if ir.rank(first) == 2 && (!packed || ir.is_const(inst.inputs[1])) =>
        {
            Some(len * ir.dims(first)[1])
        }
        _ => None,
    }
}

/// The function that a reduction repeats.
pub fn combiner(reducer: Reducer) -> Option<Func> {
    match reducer {
        Reducer::Sum => Some(Func::Add),
        Reducer::Prod => Some(Func::Mul),
        Reducer::Max => Some(Func::Maximum),
        Reducer::Min => Some(Func::Minimum),
        Reducer::ArgMax | Reducer::ArgMin => None,
    }
}

impl CostModel {
    pub fn of(emitter: &dyn StepEmitter, root: InstId) -> Option<Self> {
        let ir: &Ir = emitter.ir();
        let insts = nested_instructions(ir, root)?;
        let mut scalar = HashSet::default();
        let mut defined: Vec<Val> = Vec::new();
        let mut indexed: Vec<Val> = Vec::new();
        let mut calls = 0;
        let mut is_nested = false;
        for &id in &insts {
            let inst = &ir[id];
            let is_reinterpreted = |value: &&Val| ir.dtype(**value) != ir.dtype(ir.base(**value));
            indexed.extend(inst.inputs.iter().filter(is_reinterpreted));
            for block in inst.op.blocks() {
                indexed.extend(ir[block].results.iter().filter(is_reinterpreted));
                defined.extend(&ir[block].params);
            }
            if !matches!(inst.op, Op::Row) {
                defined.extend(&inst.outputs);
            }
            let is_plain = !inst.outputs.iter().any(|&output| emitter.is_outside(output));
            let steering = match inst.op {
                Op::Row | Op::Update => &inst.inputs[1..2],
                Op::Branch(_) => &inst.inputs[..],
                Op::While { test, .. } => &ir[test].results,
                _ => &[],
            };
            if steering.iter().any(|&value| ir.is_ranged(value)) {
                return None;
            }
            match &inst.op {
                Op::Prim(prim)
                    if is_plain && operations(ir, inst, prim).is_some_and(|count| count <= MOST_OPERATIONS) =>
                {
                    scalar.insert(id);
                    match prim {
                        Prim::Gather(_) => indexed.push(inst.inputs[0]),
                        Prim::Scatter(..) => indexed.extend([inst.inputs[0], inst.outputs[0]]),
                        _ => {}
                    }
                }
                Op::Row => indexed.push(inst.inputs[0]),
                Op::Update => {
                    indexed.extend([inst.inputs[0], inst.outputs[0]]);
                    calls += usize::from(!is_plain || !is_small(ir, inst.inputs[2]));
                }
                Op::While { .. } | Op::Branch(_) if inst.outputs.iter().any(|&output| !ir.is_fixed(output)) => {
                    return None;
                }
                Op::While { .. } | Op::Branch(_) => is_nested |= id != root,
                _ => calls += 1,
            }
        }
        let is_few = |trips: Size| trips.known().is_some_and(|trips| trips as usize * insts.len() < LEAST_STEPS);
        let is_short = matches!(ir[root].op, Op::While { limit: Some(limit), .. } if is_few(limit));
        if is_short && !is_nested || 2 * calls > scalar.len() {
            return None;
        }
        // What is indexed during the run stays in memory, and so does all that aliases its buffer.
        indexed.retain(|&value| !ir.is_const(value));
        let in_memory: HashSet<usize> = indexed.iter().filter_map(|&value| emitter.buffer(value)).collect();
        defined.retain(|&value| is_small(ir, value) && !emitter.is_outside(value));
        defined.retain(|&value| emitter.buffer(value).is_some_and(|buffer| !in_memory.contains(&buffer)));
        Some(Self { registers: defined.into_iter().collect(), scalar })
    }
}

/// An instruction and all those in its blocks, at any depth, unless they are too many.
fn nested_instructions(ir: &Ir, root: InstId) -> Option<Vec<InstId>> {
    let mut insts = vec![root];
    let mut next = 0;
    while let Some(&id) = insts.get(next) {
        insts.extend(ir[id].op.blocks().into_iter().flat_map(|block| &ir[block].insts));
        if insts.len() > MOST_INSTRUCTIONS {
            return None;
        }
        next += 1;
    }
    Some(insts)
}
