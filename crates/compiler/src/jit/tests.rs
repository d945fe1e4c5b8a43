//! Compiled loops against interpreted ones, on random bodies.

use std::cell::Cell;
use std::sync::Arc;

use base::error::Result;
use base::tensor::{DType, Tensor};
use executor::Machine;
use fastrand::Rng;
use ir::{Builder, Val};
use kernels::{Func, IndexMode, PadMode, Reducer};
use runtime::{CancellationToken, SimdLevel, Target};

use crate::Options;
use crate::testing::input;

thread_local! {
    /// The loops that this thread has compiled.
    pub static COMPILED: Cell<usize> = const { Cell::new(0) };
}

const TRIPS: usize = 70;

type Build<'a> = dyn Fn(&mut Builder, &[Val]) -> Result<Vec<Val>> + 'a;

/// The outputs of the program that `build` makes of the inputs, or the message of its error.
fn run(level: SimdLevel, optimise: bool, inputs: &[Tensor], build: &Build) -> Result<Vec<Vec<f64>>, String> {
    let attempt = || -> Result<_> {
        let options = Options { optimise, target: Target { level, ..Target::default() }, ..Options::default() };
        let mut b = options.builder(&Arc::default(), &CancellationToken::default());
        let values: Vec<Val> = inputs.iter().map(|tensor| input(&mut b, tensor.dtype(), tensor.shape())).collect();
        let goal = crate::Goal { results: build(&mut b, &values)?, ..Default::default() };
        let mut machine = Machine::default();
        machine.load(&Arc::new(crate::compile(&mut b, &goal)?), &[])?;
        let addresses: Vec<usize> = inputs.iter().map(|tensor| tensor.bytes().as_ptr().expose_provenance()).collect();
        // SAFETY: the program's parameters were made above from these tensors, which are dense and borrowed.
        unsafe { machine.run(&addresses) }?;
        (0..goal.results.len()).map(|number| machine.output(number)?.to_f64s()).collect()
    };
    attempt().map_err(|error| error.message().to_owned())
}

fn small_numbers(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor {
    let range = if dtype == DType::Bool { 0..=1 } else { -8..=8 };
    let values: Vec<f64> = (0..shape.iter().product()).map(|_| rng.i32(range.clone()).into()).collect();
    Tensor::from_f64s(dtype, shape, &values).unwrap()
}

/// Makes random work on small whole numbers, so that no order of a sum rounds, and results must be equal.
struct Generator {
    rng: Rng,
    /// The values that are in scope.
    values: Vec<Val>,
    /// Matrices have at most this many rows and columns.
    side: usize,
}

impl Generator {
    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn shape(&mut self) -> [usize; 2] {
        [0; 2].map(|_| if self.rng.u8(..4) == 0 { 1 } else { self.rng.usize(1..=self.side) })
    }

    fn dtype(&mut self) -> DType {
        use DType::{Bool, F32, F64, I32, I64};
        self.one_of(&[F32, F32, F32, F32, F32, F32, I32, I32, Bool, F64, I64])
    }

    /// Some value, which is mostly a recent one.
    fn any(&mut self) -> Val {
        let reach = if self.rng.bool() { 3 } else { usize::MAX };
        self.values[self.values.len() - 1 - self.rng.usize(..self.values.len().min(reach))]
    }

    /// Some value, cut, spread or padded to a shape, and cast.
    fn fitted(&mut self, b: &mut Builder, dtype: DType, shape: [usize; 2]) -> Result<Val> {
        if self.rng.u8(..6) == 0 {
            return Ok(b.constant(small_numbers(&mut self.rng, dtype, &shape)));
        }
        let mut x = self.any();
        if self.rng.u8(..6) == 0 {
            x = b.transpose(x, &[1, 0])?;
        }
        x = b.cast(x, dtype)?;
        for (axis, wanted) in shape.into_iter().enumerate() {
            let size = b.dims(x)[axis];
            x = if size >= wanted {
                b.slice(x, axis, self.rng.usize(..=size - wanted), wanted)?
            } else if self.rng.bool() {
                b.slice(x, axis, self.rng.usize(..size), 1)?
            } else {
                let before = self.rng.usize(..=wanted - size);
                let mut amounts = [(0, 0); 2];
                amounts[axis] = (before, wanted - size - before);
                let fill = b.like(x, 1.0)?;
                match self.one_of(&[PadMode::Constant, PadMode::Constant, PadMode::Edge, PadMode::Wrap]) {
                    PadMode::Constant => b.pad(x, &amounts, fill)?,
                    mode => b.pad_from_itself(x, &amounts, mode)?,
                }
            };
        }
        b.broadcast(x, &shape[..])
    }

    fn like(&mut self, b: &mut Builder, x: Val) -> Result<Val> {
        let (dtype, shape) = (b.dtype(x), [b.dims(x)[0], b.dims(x)[1]]);
        self.fitted(b, dtype, shape)
    }

    /// Brings numbers back within 8 of zero, without losing what tells them apart.
    fn tamed(b: &mut Builder, x: Val) -> Result<Val> {
        let quotient = b.with(Func::FloorDiv, x, 16.0)?;
        let multiple = b.with(Func::Mul, quotient, 16.0)?;
        let remainder = b.sub(x, multiple)?;
        b.with(Func::Sub, remainder, 8.0)
    }

    /// A scalar from 0 to below `len`.
    fn index(&mut self, b: &mut Builder, len: usize) -> Result<Val> {
        let x = self.fitted(b, DType::I32, [1, 1])?;
        let x = b.with(Func::FloorMod, x, len as f64)?;
        b.reshape(x, &[0usize; 0][..])
    }

    fn elementwise(&mut self, b: &mut Builder, x: Val) -> Result<Val> {
        use Func::*;
        let y = self.like(b, x)?;
        let func = match b.dtype(x) {
            _ if self.rng.u8(..4) == 0 => self.one_of(&[Equal, NotEqual, Select, Select]),
            DType::Bool => self.one_of(&[And, Or, Xor, Not]),
            DType::I32 | DType::I64 if self.rng.bool() => {
                self.one_of(&[And, Or, Xor, Not, LeftShift, RightShift, Div, FloorDiv, FloorMod, TruncateMod])
            }
            _ => self.one_of(&[Add, Add, Sub, Mul, Mul, Maximum, Minimum, Neg, Abs, Sign, Less, LessEqual]),
        };
        let result = match func {
            Not | Neg | Abs | Sign => b.map(func, &[x])?,
            Select => {
                let condition = self.fitted(b, DType::Bool, [b.dims(x)[0], b.dims(x)[1]])?;
                b.select(condition, x, y)?
            }
            Div | FloorDiv | FloorMod | TruncateMod | LeftShift | RightShift if self.rng.bool() => {
                b.with(func, x, self.rng.i32(1..8).into())?
            }
            Div | FloorDiv | FloorMod | TruncateMod => {
                let odd = b.with(Or, y, 1.0)?;
                b.map(func, &[x, odd])?
            }
            _ => b.map(func, &[x, y])?,
        };
        let grows = matches!(func, Add | Sub | Mul | LeftShift | Or | Xor | And) && b.dtype(x) != DType::Bool;
        if grows { Self::tamed(b, result) } else { Ok(result) }
    }

    fn instruction(&mut self, b: &mut Builder, nesting: usize) -> Result<Val> {
        let mut x = self.any();
        let [rows, columns] = [b.dims(x)[0], b.dims(x)[1]];
        let choice = self.rng.u8(..16);
        if choice < 6 && b.dtype(x) == DType::Bool {
            x = b.cast(x, DType::F32)?;
        }
        let dtype = b.dtype(x);
        let axis = self.rng.usize(..2);
        match choice {
            0..=2 => {
                let shape = [columns, self.shape()[1]];
                let weights = self.fitted(b, dtype, shape)?;
                let mut product = b.matmul(x, weights)?;
                if self.rng.bool() {
                    let addend = self.like(b, product)?;
                    product = b.add(product, addend)?;
                }
                if self.rng.bool() {
                    product = b.with(Func::Maximum, product, -20.0)?;
                }
                Self::tamed(b, product)
            }
            3..=5 => {
                if self.rng.bool() {
                    let other = self.like(b, x)?;
                    x = b.add(x, other)?;
                }
                let reducer =
                    self.one_of(&[Reducer::Sum, Reducer::Max, Reducer::Min, Reducer::ArgMax, Reducer::ArgMin]);
                let is_whole = reducer == Reducer::Sum && self.rng.bool();
                let reduced = b.reduce(reducer, x, &[axis, 1 - axis][..1 + usize::from(is_whole)], true)?;
                Self::tamed(b, reduced)
            }
            6 if rows + columns <= 2 * self.side => {
                let mut shape = [rows, columns];
                shape[axis] = self.shape()[0];
                let other = self.fitted(b, dtype, shape)?;
                b.concat(&[x, other], axis)
            }
            7 => {
                let index = self.index(b, rows)?;
                if self.rng.bool() {
                    let row = b.row(x, index)?;
                    return b.reshape(row, &[1, columns][..]);
                }
                let row = self.fitted(b, dtype, [1, columns])?;
                let row = b.reshape(row, &[columns][..])?;
                b.update(x, index, row)
            }
            8 => {
                let indices = self.fitted(b, DType::I32, [rows.min(2), columns.min(3)])?;
                if self.rng.bool() || dtype == DType::Bool {
                    return b.gather_elements(x, indices, axis, IndexMode::Lenient);
                }
                let updates = self.fitted(b, dtype, [rows.min(2), columns.min(3)])?;
                let combine = self.one_of(&[None, Some(Func::Maximum)]);
                b.scatter_elements(combine, x, indices, updates, axis, IndexMode::Lenient)
            }
            9 if nesting > 0 => {
                let trips = self.index(b, 3)?;
                let other = self.any();
                Ok(self.repeat(b, trips, &[x, other], nesting - 1)?[0])
            }
            10 => {
                let (dtype, shape) = (self.dtype(), self.shape());
                self.fitted(b, dtype, shape)
            }
            _ => self.elementwise(b, x),
        }
    }

    fn repeat(&mut self, b: &mut Builder, trips: Val, starts: &[Val], nesting: usize) -> Result<Vec<Val>> {
        let scope = self.values.len();
        let ends = b.counted_loop(trips, starts, |b, trip, variables| {
            let trip = b.reshape(trip, &[1, 1][..])?;
            self.values.push(Self::tamed(b, trip)?);
            self.values.extend(variables);
            for _ in 0..self.rng.usize(2..10) {
                let value = self.instruction(b, nesting)?;
                self.values.push(value);
            }
            // Each variable mostly takes in its last value, so that a fault in any trip lasts.
            let next = |&variable: &Val| {
                let fresh = self.like(b, variable)?;
                match b.dtype(variable) {
                    _ if self.rng.u8(..4) == 0 => Ok(fresh),
                    DType::Bool => b.map(Func::Xor, &[variable, fresh]),
                    _ => b.add(variable, fresh).and_then(|sum| Self::tamed(b, sum)),
                }
            };
            variables.iter().map(next).collect()
        })?;
        self.values.truncate(scope);
        Ok(ends.into_vec())
    }
}

#[test]
fn random_loops_give_what_the_interpreter_gives() {
    let cases = std::env::var("GRAPHSTATE_TEST_LOOPS").map_or(150, |count| count.parse().unwrap());
    for seed in 0..cases {
        let side = [2, 4, 7, 12, 20, 45][seed as usize % 6];
        let mut generator = Generator { rng: Rng::with_seed(seed), values: Vec::new(), side };
        let mut draw = |_| {
            let (dtype, shape) = (generator.dtype(), generator.shape());
            small_numbers(&mut generator.rng, dtype, &shape)
        };
        let inputs: Vec<Tensor> = (0..5).map(&mut draw).collect();
        let build = |b: &mut Builder, x: &[Val]| {
            let trips = b.scalar(DType::I32, TRIPS as f64)?;
            Generator { rng: generator.rng.clone(), values: x.to_vec(), side }.repeat(b, trips, &x[..3], 2)
        };
        let expected = run(SimdLevel::Portable, false, &inputs, &build);
        assert!(expected.is_ok(), "seed {seed}: {expected:?}");
        for level in SimdLevel::available() {
            assert!(run(level, true, &inputs, &build) == expected, "seed {seed} at {level:?}");
        }
    }
    assert!(COMPILED.get() > cases as usize / 4, "only {} loops were compiled", COMPILED.get());
}

/// A loop that applies `work` to each row of the inputs. The rows depend on the carried state, so nothing leaves it.
fn by_rows(b: &mut Builder, x: &[Val], work: &dyn Fn(&mut Builder, &[Val]) -> Result<Val>) -> Result<Vec<Val>> {
    let trips = b.scalar(DType::I32, b.dims(x[0])[0] as f64)?;
    let zero = b.scalar(DType::I32, 0.0)?;
    let firsts = x.iter().map(|&x| b.row(x, zero)).collect::<Result<Vec<_>>>()?;
    let sample = work(b, &firsts)?;
    let shape = [&b.dims(x[0])[..1], b.dims(sample)].concat();
    let table = b.full(b.dtype(sample), &shape[..], 0.0)?;
    let ends = b.counted_loop(trips, &[zero, table], |b, _, variables| {
        let rows = x.iter().map(|&x| b.row(x, variables[0])).collect::<Result<Vec<_>>>()?;
        let row = work(b, &rows)?;
        let next = b.with(Func::Add, variables[0], 1.0)?;
        Ok(vec![b.with(Func::Minimum, next, 1e6)?, b.update(variables[1], variables[0], row)?])
    })?;
    Ok(vec![ends[1]])
}

#[test]
fn every_function_gives_what_its_kernel_gives() {
    const EDGES: [f64; 16] = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.5,
        2.5,
        -7.0,
        88.0,
        -104.0,
        5e3,
        -3e7,
        2147483647.0,
        -2147483648.0,
        1e30,
        f64::INFINITY,
        f64::NAN,
    ];
    let mut rng = Rng::with_seed(1);
    type Work = Box<dyn Fn(&mut Builder, &[Val]) -> Result<Val>>;
    let mut works: Vec<(String, Work)> = Vec::new();
    for &func in Func::ALL.iter().filter(|func| !matches!(func, Func::Cast | Func::Select)) {
        let count = if func as u8 > Func::Cast as u8 { 2 } else { 1 };
        works.push((format!("{func:?}"), Box::new(move |b, x| b.map(func, &x[..count]))));
    }
    for func in [Func::Div, Func::FloorDiv, Func::FloorMod, Func::TruncateMod, Func::Mul] {
        for number in [-1.0, 3.0, 7.0, 8.0, 1000003.0, 2147483647.0] {
            works.push((format!("{func:?} by {number}"), Box::new(move |b, x| b.with(func, x[0], number))));
        }
    }
    for dtype in [DType::Bool, DType::I32, DType::I64, DType::F32, DType::F64] {
        works.push((format!("Cast to {dtype}"), Box::new(move |b, x| b.cast(x[0], dtype))));
    }
    for reducer in [Reducer::Max, Reducer::Min, Reducer::ArgMax, Reducer::ArgMin] {
        works.push((format!("{reducer:?}"), Box::new(move |b, x| b.reduce(reducer, x[0], &[0], true))));
    }
    for (dtype, width) in
        [(DType::F32, 1), (DType::F32, 19), (DType::F64, 2), (DType::I32, 1), (DType::I32, 19), (DType::I64, 1)]
    {
        let inputs = [false, true].map(|is_divisor| {
            let draw = |_| match if rng.bool() { EDGES[rng.usize(..EDGES.len())] } else { rng.f64() * 8.0 - 4.0 } {
                number if is_divisor && dtype.is_integer() && (number.abs() < 1.0 || number.is_nan()) => 5.0,
                number => number,
            };
            Tensor::from_f64s(dtype, &[TRIPS, width], &Vec::from_iter((0..TRIPS * width).map(draw))).unwrap()
        });
        let tolerance = 4.0
            * if dtype == DType::F32 {
                f32::EPSILON.into()
            } else if dtype == DType::F64 {
                f64::EPSILON
            } else {
                0.0
            };
        for (name, work) in &works {
            let build = |b: &mut Builder, x: &[Val]| by_rows(b, x, work);
            for level in SimdLevel::available() {
                // The kernels of the portable level do not fuse their multiplications and additions, and code does.
                let (got, expected) =
                    (run(level, true, &inputs, &build), run(SimdLevel::preferred(), false, &inputs, &build));
                let (Ok(got), Ok(expected)) = (&got, &expected) else {
                    assert_eq!(got, expected, "{name} of {dtype} at {level:?}");
                    continue;
                };
                for (at, (&got, &expected)) in got[0].iter().zip(&expected[0]).enumerate() {
                    let is_near = got == expected
                        || (got - expected).abs() <= tolerance * expected.abs()
                        || got.is_nan() && expected.is_nan();
                    assert!(is_near, "{name} of {dtype} x {width} at {level:?}, element {at}: {got} for {expected}");
                }
            }
        }
    }
    assert!(COMPILED.get() > works.len());
}
