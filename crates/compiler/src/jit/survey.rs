//! Decides which values and instructions of a loop become scalars, and whether enough of them do.

use foldhash::HashSet;

use super::arithmetic::has_scalar_form;
use crate::emit::Emitter;
use base::tensor::DType;
use ir::{Contraction, Inst, InstId, Ir, Op, Prim, Val};
use kernels::{Arg, Func, Reducer};

/// The most elements of a value in registers, and the most scalar operations that replace one step.
const MOST_ELEMENTS: usize = 16;
const MOST_OPERATIONS: usize = 64;
/// Past this, compiling takes longer than runs are likely to gain.
const MOST_INSTRUCTIONS: usize = 2000;
/// A counted loop of fewer steps in all is left to the executor.
const LEAST_STEPS: usize = 64;

pub struct Survey {
    /// The values, none a view, that live in registers.
    pub registers: HashSet<Val>,
    /// The primitives that become scalar operations.
    pub scalar: HashSet<InstId>,
}

pub fn is_small(ir: &Ir, value: Val) -> bool {
    use DType::{Bool, F32, F64, I32, I64};
    matches!(ir.dtype(value), F32 | F64 | I32 | I64 | Bool) && (1..=MOST_ELEMENTS).contains(&ir.len(value))
}

/// The scalar operations that a primitive takes, if it has such a form.
fn operations(ir: &Ir, inst: &Inst, prim: &Prim) -> Option<usize> {
    let (len, first) = (ir.len(inst.outputs[0]), inst.inputs[0]);
    let small = |&input: &Val| is_small(ir, if ir.is_const(input) { ir.unpacked(input) } else { input });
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
            let all = expr
                .terms
                .iter()
                .all(|term| term.args.last().is_some_and(|arg| has_scalar_form(term.func, dtype(arg), term.dtype)));
            all.then_some(len * expr.terms.len().min(MOST_OPERATIONS / 8))
        }
        Prim::Copy | Prim::Concat(_) => Some(0),
        Prim::Reduce(reducer) => folding(*reducer).map(|_| ir.len(first)),
        Prim::Contract(Contraction::MatMul { packed }, None)
            if ir.rank(first) == 2 && (!packed || ir.is_const(inst.inputs[1])) =>
        {
            Some(len * ir.dims(first)[1])
        }
        _ => None,
    }
}

/// The function that a reduction repeats.
pub fn folding(reducer: Reducer) -> Option<Func> {
    match reducer {
        Reducer::Sum => Some(Func::Add),
        Reducer::Prod => Some(Func::Mul),
        Reducer::Max => Some(Func::Maximum),
        Reducer::Min => Some(Func::Minimum),
        Reducer::ArgMax | Reducer::ArgMin => None,
    }
}

impl Survey {
    pub fn of(emitter: &Emitter<'_>, root: InstId) -> Option<Self> {
        let ir: &Ir = emitter.b;
        let (mut insts, mut next) = (vec![root], 0);
        while let Some(&id) = insts.get(next).filter(|_| insts.len() <= MOST_INSTRUCTIONS) {
            insts.extend(ir[id].op.blocks().into_iter().flat_map(|block| &ir[block].insts));
            next += 1;
        }
        let mut survey = Self { registers: HashSet::default(), scalar: HashSet::default() };
        let (mut values, mut tables, mut calls, mut nested) = (Vec::new(), Vec::new(), 0, false);
        for &id in &insts {
            let inst = &ir[id];
            let blocks = inst.op.blocks();
            let read = inst.inputs.iter().chain(blocks.iter().flat_map(|&block| &ir[block].results));
            tables.extend(read.filter(|&&value| ir.dtype(value) != ir.dtype(ir.base(value))));
            values.extend(
                blocks
                    .iter()
                    .flat_map(|&block| &ir[block].params)
                    .chain(inst.outputs.iter().filter(|_| !matches!(inst.op, Op::Row))),
            );
            match &inst.op {
                Op::Prim(prim) if operations(ir, inst, prim).is_some_and(|count| count <= MOST_OPERATIONS) => {
                    _ = survey.scalar.insert(id)
                }
                Op::Row => tables.push(inst.inputs[0]),
                Op::Update => {
                    tables.extend([inst.inputs[0], inst.outputs[0]]);
                    calls += usize::from(!is_small(ir, inst.inputs[2]));
                }
                Op::While { .. } | Op::Branch(_) if inst.outputs.iter().any(|&output| !ir.is_fixed(output)) => {
                    return None;
                }
                Op::While { .. } | Op::Branch(_) => nested |= id != root,
                _ => calls += 1,
            }
        }
        let brief =
            matches!(ir[root].op, Op::While { limit: Some(limit), .. } if !nested && limit * insts.len() < LEAST_STEPS);
        if insts.len() > MOST_INSTRUCTIONS || brief || 2 * calls > survey.scalar.len() {
            return None;
        }
        // What is indexed during the run stays in memory, and so does all that shares its buffer.
        tables.retain(|&table| !ir.is_const(table));
        values.retain(|&value| is_small(ir, value));
        let indexed: HashSet<usize> = tables.iter().filter_map(|&table| emitter.buffer(table)).collect();
        survey.registers.extend(
            values.iter().filter(|&&value| emitter.buffer(value).is_some_and(|buffer| !indexed.contains(&buffer))),
        );
        Some(survey)
    }
}
