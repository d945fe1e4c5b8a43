//! Finds softmaxes and layer normalisations of rows, however their arithmetic is spelt, and makes each one instruction.

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::uses::UseCounts;
use base::error::Result;
use base::sort::ColdSort;
use base::tensor::DType;
use ir::{BlockId, Builder, Def, Inst, InstId, Op, Prim, Size, Val, Vals};
use kernels::{Func, Normalisation, Reducer};

/// Shorter rows leave most of a vector idle. Longer ones are better shared among threads.
const LENGTHS: std::ops::RangeInclusive<i64> = 5..=1 << 18;

/// The most maps from a normalisation's last sum to its result.
const REACH: usize = 8;

/// It leaves unused instructions behind.
pub fn recognise(b: &mut Builder, uses: &UseCounts) -> Result<()> {
    for &block in &uses.blocks {
        let sums = latest_sums(b, block);
        let mut replaced = HashSet::default();
        // Going backwards finds the most that one instruction can do.
        for id in b[block].insts.clone().into_iter().rev() {
            let out = b[id].outputs.first().copied();
            let Some((out, &(sum, _))) = out.and_then(|out| Some((out, sums.get(&out)?))) else { continue };
            let [rows, n] = [0, 1].map(|axis| b.size(b[sum].inputs[0], axis));
            if replaced.contains(&id) || b.count(out) != rows * n {
                continue;
            }
            let mut matcher = Matcher { b, block, sums: &sums, sum, rows, n, members: Vec::new() };
            let Some(Found { kind, operands }) = matcher.normalisation(out, uses) else { continue };
            let members = matcher.members;
            let dtype = b.dtype(out);
            let view = |Matrix { base, offset, strides }: Matrix| {
                b.view_as(base, offset, dtype, [rows, n].into_iter().zip(strides).collect())
            };
            let inputs = operands.into_iter().map(view).collect::<Result<Vals>>()?;
            let mut origin: ir::Origin = members.iter().flat_map(|&member| b[member].origin.clone()).collect();
            origin.dedup_by(|a, b| std::sync::Arc::ptr_eq(a, b));
            b.ir[id] = Inst { op: Op::Prim(Prim::Normalise(kind)), inputs, outputs: [out][..].into(), origin };
            replaced.extend(members);
        }
    }
    Ok(())
}

/// For each value that a few maps make of a sum of rows: the latest such sum, and the count of those maps.
fn latest_sums(b: &Builder, block: BlockId) -> HashMap<Val, (InstId, usize)> {
    let mut sums = HashMap::default();
    for &id in &b[block].insts {
        let Inst { op, inputs, outputs, .. } = &b[id];
        let is_float = || matches!(b.dtype(outputs[0]), DType::F32 | DType::F64);
        let latest = match op {
            Op::Prim(Prim::Reduce(Reducer::Sum)) if is_float() && b.size(inputs[0], 2) == Size::ONE => {
                LENGTHS.contains(&b.size(inputs[0], 1).estimate()).then_some((id, 0))
            }
            Op::Prim(Prim::Map(_)) if is_float() => {
                let latest = inputs.iter().filter_map(|&input| sums.get(&b.base(input)).copied()).max();
                latest.map(|(sum, maps): (InstId, usize)| (sum, maps + 1)).filter(|&(_, maps)| maps <= REACH)
            }
            _ => None,
        };
        sums.extend(latest.map(|latest| (outputs[0], latest)));
    }
    sums
}

/// How a value is read as `[rows, n]`.
#[derive(Clone, Copy, PartialEq)]
struct Matrix {
    base: Val,
    offset: Size,
    strides: [Size; 2],
}

struct Found {
    kind: Normalisation,
    operands: SmallVec<[Matrix; 3]>,
}

/// One term of a sum.
#[derive(Default)]
struct Term {
    is_negative: bool,
    factors: Vec<Matrix>,
    divisors: Vec<Matrix>,
}

impl Term {
    /// Takes a factor out, and tells whether it was there.
    fn take(&mut self, factor: Matrix) -> bool {
        self.factors.iter().position(|&other| other == factor).map(|at| self.factors.remove(at)).is_some()
    }
}

struct Matcher<'a> {
    b: &'a Builder,
    block: BlockId,
    sums: &'a HashMap<Val, (InstId, usize)>,
    /// The last sum of the normalisation that is sought.
    sum: InstId,
    rows: Size,
    n: Size,
    /// The instructions that have been looked through.
    members: Vec<InstId>,
}

impl Matcher<'_> {
    fn normalisation(&mut self, out: Val, uses: &UseCounts) -> Option<Found> {
        let mut terms = Vec::new();
        self.terms(self.matrix(out)?, false, &mut terms)?;
        let arithmetic = self.members.len();
        let found = [Self::softmax, Self::log_softmax].into_iter().find_map(|attempt| {
            self.members.truncate(arithmetic);
            attempt(self, &terms)
        });
        let found = found.or_else(|| {
            self.members.truncate(arithmetic);
            self.standardisation(terms)
        })?;
        self.members.cold_sort();
        self.members.dedup();
        let b = self.b;
        // What others read too would still have to be computed.
        let read = || self.members.iter().flat_map(|&id| &b[id].inputs).map(|&input| b.base(input));
        let is_private = |value: Val| value == out || read().filter(|&base| base == value).count() == uses.of(value);
        let made = || self.members.iter().map(|&id| b[id].outputs[0]);
        let fits = |operand: &Matrix| operand.strides[1] == Size::ONE && made().all(|value| value != operand.base);
        (made().all(is_private) && found.operands.iter().all(fits)).then_some(found)
    }

    /// A value with an element for each of the matrix, or for each row.
    fn matrix(&self, value: Val) -> Option<Matrix> {
        let (base, offset) = self.b.source(value);
        let layout = self.b.strided(value);
        let count = self.b.count(value);
        let [down, across] = if count == self.rows * self.n {
            layout.reshaped(&[self.rows, self.n])?.strides[..].try_into().ok()?
        } else if count == self.rows {
            [layout.reshaped(&[self.rows])?.strides[0], Size::ZERO]
        } else {
            return None;
        };
        let down = if self.rows == Size::ONE { Size::ZERO } else { down };
        (self.b.dtype(base) == self.b.dtype(value)).then_some(Matrix { base, offset, strides: [down, across] })
    }

    /// The inputs of this primitive, if it makes exactly the matrix. With one input, that is given twice.
    fn inputs(&mut self, matrix: Matrix, prim: Prim) -> Option<[Matrix; 2]> {
        let b = self.b;
        let Def::Output(id) = b[matrix.base].def else { return None };
        let (made, inputs @ [first, ..]) = b.prim(matrix.base).filter(|(made, _)| **made == prim)? else { return None };
        let is_by_rows = !matches!(made, Prim::Reduce(_)) || b.sizes(*first)[..] == [self.rows, self.n, Size::ONE];
        if !is_by_rows || b[matrix.base].block != self.block || self.matrix(matrix.base)? != matrix {
            return None;
        }
        let inputs = [self.matrix(*first)?, self.matrix(inputs[inputs.len() - 1])?];
        self.members.push(id);
        Some(inputs)
    }

    fn arguments(&mut self, matrix: Matrix, func: Func) -> Option<[Matrix; 2]> {
        self.inputs(matrix, Prim::Map(func))
    }

    fn reduced(&mut self, matrix: Matrix, reducer: Reducer) -> Option<Matrix> {
        Some(self.inputs(matrix, Prim::Reduce(reducer))?[0])
    }

    fn constant(&self, matrix: Matrix) -> Option<f64> {
        self.b.splat(matrix.base)
    }

    /// As [`Matcher::arguments`], for a value that depends on the sum.
    fn after_sum(&mut self, matrix: Matrix, func: Func) -> Option<[Matrix; 2]> {
        self.sums.get(&matrix.base).filter(|(sum, _)| *sum == self.sum)?;
        self.arguments(matrix, func)
    }

    /// Expands a value into at most three terms.
    fn terms(&mut self, value: Matrix, is_negative: bool, terms: &mut Vec<Term>) -> Option<()> {
        for func in [Func::Add, Func::Sub] {
            if let Some([left, right]) = self.after_sum(value, func) {
                self.terms(left, is_negative, terms)?;
                return self.terms(right, is_negative != (func == Func::Sub), terms);
            }
        }
        let mut term = Term { is_negative, ..Term::default() };
        self.factors(value, &mut term);
        terms.push(term);
        (terms.len() <= 3).then_some(())
    }

    fn factors(&mut self, value: Matrix, term: &mut Term) {
        if let Some(factors) = self.after_sum(value, Func::Mul) {
            factors.into_iter().for_each(|factor| self.factors(factor, term));
        } else if let Some([dividend, divisor]) = self.after_sum(value, Func::Div) {
            self.factors(dividend, term);
            term.divisors.push(divisor);
        } else if let Some([negated, _]) = self.arguments(value, Func::Neg).filter(|_| self.members.len() < 8 * REACH) {
            term.is_negative ^= true;
            self.factors(negated, term);
        } else if self.constant(value) != Some(1.0) {
            term.factors.push(value);
        }
    }

    /// The logits, and those less each row's greatest, whose exponentials have this total.
    fn logits(&mut self, total: Matrix) -> Option<[Matrix; 3]> {
        let weights = self.reduced(total, Reducer::Sum)?;
        let [shifted, _] = self.arguments(weights, Func::Exp)?;
        let [logits, greatest] = self.arguments(shifted, Func::Sub)?;
        (self.reduced(greatest, Reducer::Max)? == logits).then_some([logits, shifted, weights])
    }

    fn softmax(&mut self, terms: &[Term]) -> Option<Found> {
        let [Term { is_negative: false, factors, divisors }] = terms else { return None };
        let (&[dividend], &[total]) = (&factors[..], &divisors[..]) else { return None };
        let [logits, _, weights] = self.logits(total)?;
        (dividend == weights).then(|| Found { kind: Normalisation::Softmax, operands: [logits][..].into() })
    }

    fn log_softmax(&mut self, terms: &[Term]) -> Option<Found> {
        let [left @ Term { is_negative: false, .. }, right @ Term { is_negative: true, .. }] = terms else {
            return None;
        };
        let (&[minuend], &[logarithm]) = (&left.factors[..], &right.factors[..]) else { return None };
        let [total, _] = self.arguments(logarithm, Func::Log)?;
        let [logits, shifted, _] = self.logits(total)?;
        let fits = minuend == shifted && left.divisors.is_empty() && right.divisors.is_empty();
        fits.then(|| Found { kind: Normalisation::LogSoftmax, operands: [logits][..].into() })
    }

    /// What this is the mean of.
    fn averaged(&mut self, mean: Matrix) -> Option<Matrix> {
        let [sum, count] = self.arguments(mean, Func::Div)?;
        self.reduced(sum, Reducer::Sum)
            .filter(|_| self.constant(count).is_some_and(|n| self.n.known() == Some(n as i64) && n.fract() == 0.0))
    }

    /// Takes the inverse of a square root out of a term, and gives what it is the root of.
    fn take_deviation(&mut self, term: &mut Term) -> Option<Matrix> {
        if let Some(root) = term.divisors.pop() {
            return self.arguments(root, Func::Sqrt).filter(|_| term.divisors.is_empty()).map(|[square, _]| square);
        }
        let is_inverse = |factor: &Matrix| self.sums.get(&factor.base).is_some_and(|(sum, _)| *sum == self.sum);
        let inverse = term.factors.remove(term.factors.iter().position(is_inverse)?);
        self.arguments(inverse, Func::Rsqrt).map(|[square, _]| square)
    }

    fn standardisation(&mut self, terms: Vec<Term>) -> Option<Found> {
        let is_plain = |term: &Term| !term.is_negative && term.divisors.is_empty() && term.factors.len() == 1;
        let (shifts, mut terms): (Vec<Term>, Vec<Term>) = terms.into_iter().partition(is_plain);
        terms.cold_sort_by_key(|term| term.is_negative);
        let (main, rest) = terms.split_first_mut().filter(|(main, _)| !main.is_negative && shifts.len() <= 1)?;
        let square = self.take_deviation(main)?;
        let (variance, epsilon) = match self.arguments(square, Func::Add) {
            Some([epsilon, variance]) if self.constant(epsilon).is_some() => (variance, self.constant(epsilon)?),
            Some([variance, epsilon]) => (variance, self.constant(epsilon)?),
            None => (square, 0.0),
        };
        let squares = self.averaged(variance)?;
        let [centred, _] = self.arguments(squares, Func::Mul).filter(|[left, right]| left == right)?;
        let before = self.members.len();
        let centring = self.arguments(centred, Func::Sub).filter(|&[x, mean]| self.averaged(mean) == Some(x));
        if centring.is_none() {
            self.members.truncate(before);
        }
        // The mean may be taken off before the scaling, or scaled alike and taken off after it.
        let fits = match (rest, centring) {
            ([], _) => main.take(centred),
            ([other], Some([x, mean])) => {
                let is_alike = other.is_negative && self.take_deviation(other)? == square;
                is_alike && main.take(x) && other.take(mean) && main.factors == other.factors
            }
            _ => false,
        };
        let kind = Normalisation::Standard {
            centres: centring.is_some(),
            epsilon: epsilon.to_bits(),
            scales: !main.factors.is_empty(),
            shifts: !shifts.is_empty(),
        };
        let x = centring.map_or(centred, |[x, _]| x);
        let others = main.factors.iter().chain(shifts.iter().flat_map(|shift| &shift.factors)).copied();
        (fits && main.factors.len() <= 1).then(|| Found { kind, operands: [x].into_iter().chain(others).collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{builder, input, run};
    use base::tensor::Tensor;
    use ir::calc;

    fn mean(b: &mut Builder, x: Val) -> Result<Val> {
        let sum = b.reduce(Reducer::Sum, x, &[2], true)?;
        b.with(Func::Div, sum, b.dims(x)[2] as f64)
    }

    /// Ways to spell a normalisation, and then some that only look like one.
    fn spelt(b: &mut Builder, spelling: usize, &[x, scale, shift]: &[Val; 3]) -> Result<Val> {
        let greatest = b.reduce(Reducer::Max, x, &[2], true)?;
        let shifted = b.sub(x, greatest)?;
        let weights = calc!(b, Exp(shifted))?;
        let total = b.reduce(Reducer::Sum, weights, &[2], true)?;
        let average = mean(b, x)?;
        let centred = b.sub(x, average)?;
        let [variance, energy] = [centred, x].map(|x| b.mul(x, x).and_then(|squares| mean(b, squares)).unwrap());
        let inverse = calc!(b, Rsqrt(Add(variance, 0.01)))?;
        let factor = b.mul(inverse, scale)?;
        match spelling {
            0 => calc!(b, Mul(weights, Div(1.0, total))),
            1 => b.div(weights, total),
            2 => calc!(b, Sub(shifted, Log(total))),
            3 => calc!(b, Add(Mul(Mul(centred, inverse), scale), shift)),
            4 => calc!(b, Add(Mul(scale, Div(centred, Sqrt(Add(0.01, variance)))), shift)),
            5 => calc!(b, Add(Mul(x, factor), Sub(shift, Mul(average, factor)))),
            6 => calc!(b, Add(Mul(x, factor), Add(Mul(Neg(average), factor), shift))),
            7 => calc!(b, Mul(Mul(x, Rsqrt(energy)), scale)),
            8 => calc!(b, Sub(Mul(Mul(Mul(centred, inverse), scale), scale), shift)),
            9 => calc!(b, Sub(Mul(x, factor), Mul(average, inverse))),
            10 => b.mul(x, inverse),
            11 => b.div(shifted, total),
            _ => calc!(b, Add(Mul(x, factor), Mul(average, factor))),
        }
    }

    #[test]
    fn each_spelling_becomes_one_instruction_with_the_same_result() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (spelling, shape) in
            (0..13).flat_map(|spelling| [[1, 1, 9], [2, 9, 9], [3, 1, 40]].map(|shape| (spelling, shape)))
        {
            let shapes = [&shape[..], &shape[2..], &shape[2..]];
            let tensors = shapes.map(|shape| {
                let values = Vec::from_iter((0..shape.iter().product()).map(|_: usize| rng.f64()));
                Tensor::new(shape, &values).unwrap()
            });
            let [plain, optimised] = [false, true].map(|optimise| {
                let mut b = builder(optimise);
                let inputs = shapes.map(|shape| input(&mut b, DType::F64, shape));
                let result = spelt(&mut b, spelling, &inputs).unwrap();
                let values = run(&mut b, result, &tensors.each_ref()).unwrap();
                let prims = Vec::from_iter(b[b.block].insts.iter().map(|&id| b[id].op.clone()));
                let is_found = prims.iter().any(|op| matches!(op, Op::Prim(Prim::Normalise(_))));
                assert_eq!(is_found, optimise && spelling <= 8, "spelling {spelling} of {shape:?}");
                assert!(!is_found || spelling == 8 || prims.len() == 1, "spelling {spelling} of {shape:?}");
                values
            });
            assert!(plain.iter().zip(&optimised).all(|(a, b)| (a - b).abs() < 1e-12), "spelling {spelling}");
        }
    }
}
