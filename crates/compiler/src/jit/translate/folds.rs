//! Reductions and matrix products, as straight code.
//!
//! Both fold some steps into each output. Either the lanes of a vector are neighbouring outputs, or they are
//! neighbouring steps, and are joined at the end.

use std::ops::Range;

use super::Translator;
use super::elements::{Element, lanes_of};
use super::maps::Map;
use crate::jit::arithmetic::{apply, type_of};
use crate::jit::code::{Kind, Op, Value};
use crate::jit::cost_model::{combiner, is_along_rows, row_len, vectors};
use base::error::Result;
use base::tensor::DType;
use ir::{Clamp, Inst, Val};
use kernels::{Func, Panels, Reducer};

/// The sums that must be under way at once, so that none waits for its own last step.
const ACCUMULATORS: usize = 8;

/// An output, and one of its steps.
type Index = (usize, usize);

/// Folds the terms at some indices into an accumulator, or starts one.
type Step<'a> = dyn Fn(&mut Translator<'_>, &[Index], Option<Value>) -> Value + 'a;

struct Fold<'a> {
    dtype: DType,
    /// What joins two accumulators.
    func: Func,
    shape: &'a [usize],
    steps: usize,
    lanes: usize,
    /// Whether the lanes of an accumulator are steps.
    is_along: bool,
    step: &'a Step<'a>,
}

/// What a reduction reads.
enum Terms {
    Plain(Vec<Element>),
    Mapped(Map),
}

impl Translator<'_> {
    fn join(&mut self, func: Func, dtype: DType, so_far: Option<Value>, term: Value) -> Value {
        so_far.map_or(term, |so_far| apply(&mut self.code, func, &[so_far, term], dtype, dtype))
    }

    /// The outputs. `start` has elements that they also take in.
    fn fold(&mut self, fold: &Fold, start: Option<&[Element]>) -> Vec<Element> {
        if fold.is_along {
            let outputs = self.fold_along(fold);
            return start.map_or(outputs.clone(), |start| self.combine(fold, fold.func, &outputs, start));
        }
        let ranges = vectors(fold.shape, fold.lanes);
        // A panel's accumulators leave a few registers for its operands.
        let panels = ranges.len().div_ceil(if fold.lanes > 8 { 16 } else { 10 });
        let mut outputs = Vec::new();
        for panel in ranges.chunks(ranges.len().div_ceil(panels)) {
            self.code.forget_loads();
            let sets = ACCUMULATORS.div_ceil(panel.len()).clamp(1, fold.steps.div_ceil(3));
            let mut sums = vec![vec![None; sets]; panel.len()];
            for (sums, range) in sums.iter_mut().zip(panel) {
                sums[0] = start.map(|start| self.pack(fold.dtype, &start[range.clone()]));
            }
            for step in 0..fold.steps {
                for (sums, range) in sums.iter_mut().zip(panel) {
                    let indices: Vec<Index> = range.clone().map(|output| (output, step)).collect();
                    sums[step % sets] = Some((fold.step)(self, &indices, sums[step % sets]));
                }
            }
            for sums in sums {
                outputs.push(self.join_all(fold, sums));
            }
        }
        lanes_of(&outputs)
    }

    /// Joins accumulators in pairs.
    fn join_all(&mut self, fold: &Fold, sums: Vec<Option<Value>>) -> Value {
        let mut sums: Vec<Value> = sums.into_iter().flatten().collect();
        while sums.len() > 1 {
            sums = sums.chunks(2).map(|pair| self.join(fold.func, fold.dtype, pair.get(1).copied(), pair[0])).collect();
        }
        sums[0]
    }

    fn fold_along(&mut self, fold: &Fold) -> Vec<Element> {
        let outputs: usize = fold.shape.iter().product();
        let mut width = fold.steps.min(fold.lanes);
        let mut partial = Vec::new();
        if fold.steps <= fold.lanes {
            for range in vectors(&[outputs, width], fold.lanes) {
                let indices: Vec<Index> = range.map(|at| (at / width, at % width)).collect();
                partial.extend(lanes_of(&[(fold.step)(self, &indices, None)]));
            }
        } else {
            (0..outputs).for_each(|output| partial.extend(self.fold_line(fold, output, outputs)));
        }
        // Each round joins the last half of each output's partial results to the first. An odd one between them waits.
        while width > 1 {
            let half = width / 2;
            let part =
                |start: usize| Vec::from_iter(partial.chunks(width).flat_map(|line| &line[start..][..half]).copied());
            let joined =
                self.combine(&Fold { shape: &[outputs, half], ..*fold }, fold.func, &part(0), &part(width - half));
            let lines = joined.chunks(half).zip(partial.chunks(width));
            partial =
                lines.flat_map(|(joined, line)| joined.iter().chain(&line[half..width - half])).copied().collect();
            width -= half;
        }
        partial
    }

    /// One vector of partial results for an output that has more steps than that.
    fn fold_line(&mut self, fold: &Fold, output: usize, outputs: usize) -> Vec<Element> {
        let indices = |steps: Range<usize>| Vec::from_iter(steps.map(|step| (output, step)));
        let whole = fold.steps / fold.lanes;
        let sets = (ACCUMULATORS / outputs).clamp(1, whole.div_ceil(2));
        let mut sums = vec![None; sets];
        for vector in 0..whole {
            let steps = vector * fold.lanes..(vector + 1) * fold.lanes;
            sums[vector % sets] = Some((fold.step)(self, &indices(steps), sums[vector % sets]));
        }
        let mut partial = lanes_of(&[self.join_all(fold, sums)]);
        let rest = fold.steps % fold.lanes;
        if rest > 0 {
            let first = self.pack(fold.dtype, &partial[..rest]);
            let first = (fold.step)(self, &indices(fold.steps - rest..fold.steps), Some(first));
            partial.splice(..rest, lanes_of(&[first]));
            partial = lanes_of(&[self.pack(fold.dtype, &partial)]);
        }
        partial
    }

    /// A function of two tensors that have the fold's shape.
    fn combine(&mut self, fold: &Fold, func: Func, a: &[Element], b: &[Element]) -> Vec<Element> {
        let each = |range: Range<usize>| {
            let [a, b] = [a, b].map(|x| self.pack(fold.dtype, &x[range.clone()]));
            self.join(func, fold.dtype, Some(a), b)
        };
        lanes_of(&Vec::from_iter(vectors(fold.shape, fold.lanes).into_iter().map(each)))
    }

    /// A reduction of `[outer, steps, inner]`, whose input is in `map` if that is not yet computed.
    pub(super) fn reduce(&mut self, reducer: Reducer, inst: &Inst, map: Option<Map>, lanes: usize) -> Result<()> {
        let ir = self.emitter.ir();
        let dtype = ir.dtype(inst.inputs[0]);
        let [outer, steps, inner] = ir.dims(inst.inputs[0])[..] else { unreachable!("a reduction has three axes") };
        let terms = match map {
            Some(map) => Terms::Mapped(map),
            None => Terms::Plain(self.read(inst.inputs[0])?),
        };
        let term = |t: &mut Translator, indices: &[Index]| {
            let position = |&(output, step): &Index| (output / inner * steps + step) * inner + output % inner;
            let positions: Vec<usize> = indices.iter().map(position).collect();
            match &terms {
                Terms::Plain(elements) => t.pick(dtype, elements, &positions),
                Terms::Mapped(map) => t.evaluate(map, &[positions])[0][0],
            }
        };
        let func = combiner(reducer);
        let finds = matches!(reducer, Reducer::ArgMax | Reducer::ArgMin);
        let step = |t: &mut Translator, indices: &[Index], so_far: Option<Value>| {
            let mut term = term(t, indices);
            if finds && dtype.is_float() {
                // A search passes over NaNs, as these instructions do in their first argument.
                let (op, worst) =
                    if func == Func::Maximum { (Op::Max, f64::NEG_INFINITY) } else { (Op::Min, f64::INFINITY) };
                let worst = t.scalar(dtype, float(dtype, worst));
                term = t.code.binary(op, term, so_far.unwrap_or(worst));
                return term;
            }
            t.join(func, dtype, so_far, term)
        };
        let fold =
            Fold { dtype, func, shape: &[outer, inner], steps, lanes, is_along: inner == 1 && lanes > 1, step: &step };
        let mut outputs = self.fold(&fold, None);
        if finds {
            let first_equal = |t: &mut Translator, indices: &[Index], so_far: Option<Value>| {
                let best = t.pack(dtype, &Vec::from_iter(indices.iter().map(|&(output, _)| outputs[output])));
                let term = term(t, indices);
                let is_best = apply(&mut t.code, Func::Equal, &[term, best], dtype, DType::Bool);
                let here = Vec::from_iter(indices.iter().map(|&(_, step)| Element::Constant(step as u64)));
                let here = t.pack(DType::I32, &here);
                let nowhere = t.code.constant(here.ty, NOWHERE);
                let found = t.code.select(is_best, here, nowhere);
                t.join(Func::Minimum, DType::I32, so_far, found)
            };
            let positions =
                self.fold(&Fold { dtype: DType::I32, func: Func::Minimum, step: &first_equal, ..fold }, None);
            let widened = |position: Element| {
                let position = self.scalar(DType::I32, position);
                let position = self.code.with(Op::And, position, NOWHERE as i64 - 1);
                self.code.convert(position, Kind::I64)
            };
            outputs = lanes_of(&Vec::from_iter(positions.into_iter().map(widened)));
        }
        self.write(inst.outputs[0], outputs)
    }

    /// The elements of the second operand of a product, which may be packed.
    fn weights(&mut self, weights: Val) -> Result<Vec<Element>> {
        let ir = self.emitter.ir();
        let matrix = ir.unpacked(weights);
        if matrix == weights || ir.is_const(matrix) {
            return self.read(matrix);
        }
        // The matrix itself is dead by now.
        let [k, n] = ir.dims(matrix)[..] else { unreachable!("only a matrix is packed") };
        let panels = Panels::new(ir.target.level, ir.dtype(matrix), n);
        let packed = self.read(weights)?;
        Ok((0..k * n).map(|at| packed[panels.position(k, at / n, at % n)]).collect())
    }

    /// `[.., m, k]` by `[.., k, n]`, plus the other inputs, and then clamped.
    pub(super) fn product(&mut self, inst: &Inst, clamp: Option<Clamp>, lanes: usize) -> Result<()> {
        let ir = self.emitter.ir();
        let out = inst.outputs[0];
        let dtype = ir.dtype(out);
        let shape = ir.shape(out);
        let [.., m, n] = shape[..] else { unreachable!("a product is a matrix") };
        let k = ir.dims(inst.inputs[0])[shape.len() - 1];
        let is_along = is_along_rows(ir, inst, lanes);
        let is_spread = lanes > 1 && !is_along && n == row_len(&shape) && (m == 1 || 2 * n > lanes);
        let a = if is_spread { self.read_to_spread(inst.inputs[0])? } else { self.read(inst.inputs[0])? };
        let b = self.weights(inst.inputs[1])?;
        let step = |t: &mut Translator, indices: &[Index], so_far: Option<Value>| {
            let left = indices.iter().map(|&(output, step)| a[output / n * k + step]);
            let right = indices.iter().map(|&(output, step)| b[(output / (m * n) * k + step) * n + output % n]);
            let [left, right] = [Vec::from_iter(left), Vec::from_iter(right)].map(|elements| t.pack(dtype, &elements));
            match so_far {
                Some(sum) if dtype.is_float() => {
                    t.code.compute(Op::MulAdd, type_of(dtype, indices.len()), &[left.reg, right.reg, sum.reg])
                }
                _ => {
                    let product = t.code.binary(Op::Mul, left, right);
                    t.join(Func::Add, dtype, so_far, product)
                }
            }
        };
        let fold = Fold { dtype, func: Func::Add, shape: &shape, steps: k, lanes, is_along, step: &step };
        // An addend in registers may come late, so the sums do not start from it.
        let addends = inst.inputs[2..].iter().map(|&addend| self.read(addend)).collect::<Result<Vec<_>>>()?;
        let (addends, early): (Vec<_>, Vec<_>) =
            addends.into_iter().partition(|addend| matches!(addend[0], Element::Lane(..)));
        let early = early.into_iter().reduce(|a, b| self.combine(&fold, Func::Add, &a, &b));
        let mut outputs = self.fold(&fold, early.as_deref());
        for addend in addends {
            outputs = self.combine(&fold, Func::Add, &outputs, &addend);
        }
        if let Some((low, high)) = clamp.map(Clamp::bounds) {
            for (func, bound, idle) in [(Func::Maximum, low, f64::NEG_INFINITY), (Func::Minimum, high, f64::INFINITY)] {
                if bound != idle {
                    outputs = self.combine(&fold, func, &outputs, &vec![float(dtype, bound); outputs.len()]);
                }
            }
        }
        self.write(out, outputs)
    }
}

/// The position of what a search does not find. Its low bits are 0, which is the answer among NaNs alone.
const NOWHERE: u64 = 1 << 30;

fn float(dtype: DType, number: f64) -> Element {
    Element::Constant(if dtype == DType::F64 { number.to_bits() } else { (number as f32).to_bits().into() })
}
