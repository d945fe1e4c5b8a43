//! Decides which values of a loop live in registers, which instructions are compiled, and whether enough of them are.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::arithmetic::{APPROXIMATION, Form, form, has_scalars, has_vectors};
use super::fallback::StepEmitter;
use crate::lifetimes::Time;
use base::tensor::{DType, Layout};
use ir::{Contraction, Inst, InstId, Ir, Op, Prim, Size, Val};
use kernels::{Arg, Expr, Func, PadMode, Reducer};

/// The most elements that are computed one by one, and the most operations on them that replace one step.
const MOST_SCALARS: usize = 16;
const MOST_SCALAR_OPERATIONS: usize = 128;
/// The most vectors of a value in registers, and the most operations on vectors that replace one step.
const MOST_VECTORS: usize = 64;
const MOST_VECTOR_OPERATIONS: usize = 1100;
/// The most elements that are picked from all over memory, as a transpose's are, or are bools.
const MOST_SCATTERED: usize = 64;
/// The most elements of weights that stay in the first-level cache. The kernel walks larger ones back and forth.
const MOST_WEIGHTS: usize = 9 << 10;
/// The most elements of a loop over memory. Larger work is not worth compiling, and may be shared among threads.
const MOST_ROLLED: usize = 32 << 10;
/// Past these, compiling takes longer than runs are likely to gain, and the code outgrows the processor's caches.
const MOST_INSTRUCTIONS: usize = 2000;
const MOST_OPERATIONS: usize = 6000;
/// A counted loop of fewer steps in all is left to the executor.
const LEAST_STEPS: usize = 64;

/// How a primitive is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Straight code on vectors of at most so many lanes, whose results are in registers.
    Unrolled(usize),
    /// Loops from memory to memory.
    Rolled,
    /// The reduction that follows computes each vector as it needs it.
    InReduction,
}

/// What the JIT does with a loop that is worth compiling.
pub struct CostModel {
    /// Those of a whole vector.
    pub lanes: usize,
    /// The values, none a view, that may live in registers.
    pub registers: HashSet<Val>,
    /// The other primitives call their ordinary steps.
    pub methods: HashMap<InstId, Method>,
    /// About the most operations of one trip, without those of the calls.
    pub operations: usize,
}

/// The elements of each vector of a tensor. A vector holds whole rows, or else a part of one.
pub fn vectors(shape: &[usize], lanes: usize) -> Vec<Range<usize>> {
    let len: usize = shape.iter().product();
    let row = row_len(shape);
    let cut = |start: usize, end: usize, step: usize| (start..end).step_by(step).map(move |at| at..end.min(at + step));
    if row <= lanes {
        return cut(0, len, lanes / row * row).collect();
    }
    (0..len).step_by(row).flat_map(|start| cut(start, start + row, lanes)).collect()
}

pub fn row_len(shape: &[usize]) -> usize {
    shape.iter().copied().rfind(|&size| size > 1).unwrap_or(1)
}

fn vector_count(shape: &[usize], lanes: usize) -> usize {
    let row = row_len(shape);
    let rows = shape.iter().product::<usize>() / row;
    if row <= lanes { rows.div_ceil(lanes / row) } else { rows * row.div_ceil(lanes) }
}

/// The expression of an elementwise primitive.
pub fn expression<'a>(ir: &Ir, inst: &'a Inst) -> Option<Cow<'a, Expr>> {
    match &inst.op {
        Op::Prim(Prim::Map(func)) => Some(Cow::Owned(Expr::of(*func, inst.inputs.len(), ir.dtype(inst.outputs[0])))),
        Op::Prim(Prim::Fused(expr)) => Some(Cow::Borrowed(expr)),
        _ => None,
    }
}

/// The function that a reduction repeats.
pub fn combiner(reducer: Reducer) -> Func {
    match reducer {
        Reducer::Sum => Func::Add,
        Reducer::Prod => Func::Mul,
        Reducer::Max | Reducer::ArgMax => Func::Maximum,
        Reducer::Min | Reducer::ArgMin => Func::Minimum,
    }
}

/// The stride of the last axis that has more than one element.
pub fn last_stride(layout: &Layout) -> isize {
    layout.axes().rfind(|&(size, _)| size > 1).map_or(1, |(_, stride)| stride)
}

/// Whether code can address each element of a value by a number.
fn is_addressable(ir: &Ir, value: Val) -> bool {
    let is_near = |(low, high): (isize, isize)| high - low < 1 << 26;
    has_scalars(ir.dtype(value)) && !ir.is_ranged(value) && ir.len(value) > 0 && is_near(ir.layout(value).reach())
}

/// Whether reading a value's vectors takes few instructions each.
fn is_regular(ir: &Ir, value: Val) -> bool {
    let strides = if ir.dtype(value) == DType::Bool { 0..=0 } else { 0..=1 };
    let layout = ir.layout(value);
    let is_in_rows =
        strides.contains(&last_stride(&layout)) && (ir.dtype(value) != DType::Bool || layout.reach() == (0, 0));
    ir.is_const(value) || ir.len(value) <= MOST_SCATTERED || is_in_rows
}

impl CostModel {
    /// Whether a value has few enough elements for registers.
    pub fn is_small(&self, ir: &Ir, value: Val) -> bool {
        let fits_vectors = || match ir.dtype(value) {
            DType::Bool => ir.len(value) <= MOST_SCATTERED,
            dtype => has_vectors(dtype) && vector_count(ir.dims(value), self.lanes) <= MOST_VECTORS,
        };
        is_addressable(ir, value) && (ir.len(value) <= MOST_SCALARS || self.lanes > 1 && fits_vectors())
    }

    /// Whether a value can be copied without a call.
    pub fn is_movable(&self, ir: &Ir, value: Val) -> bool {
        self.is_small(ir, value) && is_regular(ir, value)
    }

    /// The lanes of the vectors that so many elements are kept in. A few are quicker apart, since they are mostly used so.
    pub fn lanes_for(&self, dtype: DType, len: usize) -> usize {
        if has_vectors(dtype) && len > 4 { self.lanes } else { 1 }
    }

    /// Straight code of so many operations, if they are not too many.
    fn unrolled(lanes: usize, operations: usize) -> Option<(Method, usize)> {
        let most = if lanes > 1 { MOST_VECTOR_OPERATIONS } else { MOST_SCALAR_OPERATIONS };
        (operations <= most).then_some((Method::Unrolled(lanes), operations))
    }

    /// What the terms of an elementwise primitive cost together.
    fn form(ir: &Ir, inst: &Inst) -> Option<Form> {
        let expr = expression(ir, inst)?;
        let mut whole = Form { cost: 0, has_vectors: true };
        for term in &expr.terms {
            let argument = match *term.args.last()? {
                Arg::Input(input) => ir.dtype(inst.inputs[input]),
                Arg::Term(term) => expr.terms[term].dtype,
            };
            let part = form(term.func, argument, term.dtype)?;
            whole = Form { cost: whole.cost + part.cost, has_vectors: whole.has_vectors && part.has_vectors };
        }
        Some(whole)
    }

    fn map(&self, ir: &Ir, inst: &Inst) -> Option<(Method, usize)> {
        let out = inst.outputs[0];
        let len = ir.len(out);
        let Form { cost, has_vectors } = Self::form(ir, inst)?;
        let is_wide = len > 4 || len > 2 && cost >= APPROXIMATION;
        let lanes = if has_vectors && is_wide { self.lanes } else { 1 };
        let is_small = |&output: &Val| self.is_small(ir, output) && (lanes > 1 || len <= MOST_SCALARS);
        if inst.outputs.iter().all(is_small)
            && inst.inputs.iter().all(|&input| is_regular(ir, input))
            && let Some(unrolled) = Self::unrolled(lanes, vector_count(ir.dims(out), lanes) * cost)
        {
            return Some(unrolled);
        }
        let operands = || inst.inputs.iter().chain(&inst.outputs);
        let mut layouts: Vec<Layout> = operands().map(|&value| ir.layout(value)).collect();
        Layout::merge_axes(&mut layouts);
        let is_in_rows = |layout: &Layout| row_len(&layout.shape) >= 8 && matches!(last_stride(layout), 0 | 1);
        let rolls =
            lanes > 1 && layouts.iter().all(is_in_rows) && operands().all(|&value| ir.dtype(value) != DType::Bool);
        (rolls && len <= MOST_ROLLED).then_some((Method::Rolled, 8 * cost))
    }

    /// Of a copy, a concatenation or a padding.
    fn arrangement(&self, ir: &Ir, inst: &Inst) -> Option<(Method, usize)> {
        let out = inst.outputs[0];
        if self.is_small(ir, out) && inst.inputs.iter().all(|&input| is_regular(ir, input)) {
            return Some((Method::Unrolled(self.lanes), vector_count(ir.dims(out), self.lanes)));
        }
        let is_in_rows = inst.inputs.iter().all(|&input| matches!(last_stride(&ir.layout(input)), 0 | 1));
        let repeats = matches!(inst.op, Op::Prim(Prim::Pad(padding)) if padding.mode != PadMode::Constant);
        let rolls = self.lanes > 1 && matches!(ir.dtype(out), DType::F32 | DType::I32) && is_in_rows && !repeats;
        (rolls && ir.len(out) <= MOST_ROLLED).then_some((Method::Rolled, 16 * inst.inputs.len()))
    }

    /// A reduction of `[outer, n, inner]`, each of whose elements takes `cost` operations.
    fn reduction(&self, ir: &Ir, inst: &Inst, cost: usize) -> Option<(Method, usize)> {
        let (&Op::Prim(Prim::Reduce(reducer)), &[x], &[out]) = (&inst.op, &inst.inputs[..], &inst.outputs[..]) else {
            return None;
        };
        if !is_addressable(ir, x) || !is_regular(ir, x) || !self.is_small(ir, out) {
            return None;
        }
        let finds = matches!(reducer, Reducer::ArgMax | Reducer::ArgMin);
        let lanes = self.lanes_for(ir.dtype(x), ir.len(x));
        let passes = if finds { 2 * cost + 3 } else { cost + 1 };
        Self::unrolled(lanes, vector_count(ir.dims(x), lanes) * passes)
    }

    fn product(&self, ir: &Ir, inst: &Inst, packed: bool) -> Option<(Method, usize)> {
        let (a, b, out) = (inst.inputs[0], ir.unpacked(inst.inputs[1]), inst.outputs[0]);
        if !self.is_small(ir, out)
            || packed && b == inst.inputs[1]
            || !is_addressable(ir, b)
            || ir.len(b) > MOST_WEIGHTS
        {
            return None;
        }
        let k = *ir.dims(a).last()?;
        let lanes = self.lanes_for(ir.dtype(out), ir.len(out) * k);
        let is_along = is_along_rows(ir, inst, lanes);
        let count = if is_along {
            vector_count(&[ir.len(out), k], lanes) + ir.len(out)
        } else {
            vector_count(ir.dims(out), lanes) * k
        };
        let reads_rows = is_along || packed || is_regular(ir, b) && row_len(ir.dims(out)) == *ir.dims(out).last()?;
        let is_scattered = !reads_rows && ir.len(a).max(ir.len(b)) > MOST_SCATTERED;
        let is_simple = !is_scattered && inst.inputs[2..].iter().all(|&addend| is_regular(ir, addend));
        Self::unrolled(lanes, count).filter(|_| is_simple)
    }

    /// How a primitive is compiled, and about how many operations it then has.
    fn method(&self, ir: &Ir, inst: &Inst, prim: &Prim) -> Option<(Method, usize)> {
        if inst.inputs.iter().chain(&inst.outputs).any(|&value| ir.is_ranged(value)) {
            return None;
        }
        let first = inst.inputs[0];
        // A table stays in memory, so it may have any size but 0.
        let accesses = |slices: Val| {
            let is_few = |value: Val| is_addressable(ir, value) && ir.len(value) <= MOST_SCALARS;
            let fits = ir.len(first) > 0 && is_few(inst.inputs[1]) && is_few(slices);
            fits.then(|| (Method::Unrolled(1), ir.len(inst.inputs[1]) + ir.len(slices)))
        };
        match prim {
            Prim::Gather(_) => accesses(inst.outputs[0]),
            Prim::Scatter(_, combine) => {
                let dtype = ir.dtype(first);
                let is_plain = |func: Func| !func.can_fail(dtype) && form(func, dtype, dtype).is_some();
                accesses(inst.inputs[2]).filter(|_| combine.is_none_or(is_plain))
            }
            _ if !inst.inputs.iter().chain(&inst.outputs).all(|&value| is_addressable(ir, value)) => None,
            Prim::Map(_) | Prim::Fused(_) => self.map(ir, inst),
            Prim::Copy | Prim::Concat(_) | Prim::Pad(_) => self.arrangement(ir, inst),
            Prim::Reduce(_) => self.reduction(ir, inst, 0),
            Prim::Contract(Contraction::MatMul { packed }, _) => self.product(ir, inst, *packed),
            _ => None,
        }
    }

    /// The method of the reduction `next` if it can compute its input, which only it reads, by the map `id`.
    fn joined(&self, emitter: &dyn StepEmitter, id: InstId, next: InstId) -> Option<(Method, usize)> {
        let ir: &Ir = emitter.ir();
        let (map, reduction) = (&ir[id], &ir[next]);
        let (&[mapped], &[reduced]) = (&map.outputs[..], &reduction.inputs[..]) else { return None };
        let form = Self::form(ir, map).filter(|form| form.has_vectors)?;
        let is_read_later = emitter.lifetimes().spans(mapped).meets(emitter.lifetimes().at(next) + 2, Time::MAX);
        let is_simple = map.inputs.iter().all(|&input| is_addressable(ir, input) && is_regular(ir, input));
        let joins = ir.whole(reduced) == Some(mapped)
            && !is_read_later
            && is_simple
            && !emitter.is_outside(reduction.outputs[0]);
        joins.then(|| self.reduction(ir, reduction, form.cost)).flatten()
    }

    pub fn of(emitter: &dyn StepEmitter, root: InstId, lanes: usize) -> Option<Self> {
        let ir: &Ir = emitter.ir();
        let insts = nested_instructions(ir, root)?;
        let mut model = Self { lanes, registers: HashSet::default(), methods: HashMap::default(), operations: 0 };
        let mut defined: Vec<Val> = Vec::new();
        let mut indexed: Vec<Val> = Vec::new();
        let mut unrolled = 0;
        let mut calls = 0;
        let mut is_nested = false;
        for (position, &id) in insts.iter().enumerate() {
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
            let has_room = is_plain && unrolled < MOST_OPERATIONS;
            let next = insts.get(position + 1).copied();
            let next = next.filter(|&next| emitter.lifetimes().at(next) == emitter.lifetimes().at(id) + 2);
            match &inst.op {
                _ if model.methods.contains_key(&id) => {}
                Op::Prim(_)
                    if has_room
                        && let Some(next) = next
                        && let Some((method, operations)) = model.joined(emitter, id, next) =>
                {
                    model.methods.extend([(id, Method::InReduction), (next, method)]);
                    unrolled += operations;
                }
                Op::Prim(prim) if has_room && let Some((method, operations)) = model.method(ir, inst, prim) => {
                    model.methods.insert(id, method);
                    unrolled += operations;
                    match prim {
                        Prim::Gather(_) => indexed.push(inst.inputs[0]),
                        Prim::Scatter(..) => indexed.extend([inst.inputs[0], inst.outputs[0]]),
                        _ if method == Method::Rolled => {
                            model.operations += ir.len(inst.outputs[0]) / lanes * operations / 8
                        }
                        _ => {}
                    }
                }
                Op::Row => indexed.push(inst.inputs[0]),
                Op::Update => {
                    indexed.extend([inst.inputs[0], inst.outputs[0]]);
                    calls += usize::from(!is_plain || !model.is_movable(ir, inst.inputs[2]));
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
        // A call saves the vector registers, but a compiled step on vectors gains more than that costs.
        let most_calls = if lanes > 1 { 2 * model.methods.len() } else { model.methods.len() / 2 };
        if is_short && !is_nested || calls > most_calls {
            return None;
        }
        // What is indexed during the run stays in memory, and so does all that aliases its buffer.
        indexed.retain(|&value| !ir.is_const(value));
        let in_memory: HashSet<usize> = indexed.iter().filter_map(|&value| emitter.buffer(value)).collect();
        defined.retain(|&value| model.is_small(ir, value) && !emitter.is_outside(value));
        defined.retain(|&value| emitter.buffer(value).is_some_and(|buffer| !in_memory.contains(&buffer)));
        Some(Self { registers: defined.into_iter().collect(), operations: model.operations + unrolled, ..model })
    }
}

/// Whether the lanes of a product hold neighbouring terms of a sum, and not neighbouring sums.
pub fn is_along_rows(ir: &Ir, inst: &Inst, lanes: usize) -> bool {
    let (a, b, out) = (inst.inputs[0], inst.inputs[1], inst.outputs[0]);
    if lanes == 1 || ir.unpacked(b) != b && !ir.is_const(b) {
        return false;
    }
    let b = ir.unpacked(b);
    let rank = ir.rank(out);
    let (k, n) = (ir.dims(a)[rank - 1], ir.dims(out)[rank - 1]);
    let is_consecutive = |x: Val, axis: usize| ir.is_const(x) || ir.layout(x).strides[axis] == 1;
    let has_terms_together = k > 1 && is_consecutive(a, rank - 1) && is_consecutive(b, rank - 2);
    let has_sums_together = if n == 1 { is_consecutive(a, rank - 2) } else { is_consecutive(b, rank - 1) };
    has_terms_together && (!has_sums_together || ir.len(out) * 4 <= k.min(lanes)) || ir.len(out) == 1
}

/// An instruction and all those in its blocks, at any depth, unless they are too many. Those of a block are neighbours.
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
