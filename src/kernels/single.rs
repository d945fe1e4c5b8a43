//! One term as a plain loop over a scalar function: integers, bools, casts, and floats of one element.

use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::sync::OnceLock;

use half::slice::HalfFloatSliceExt;

use super::blocks::{Block, Blocks};
use super::simd::Float;
use super::{Frame, Func, Loc, Operand, Step};
use crate::error::{Error, Result, error};
use crate::tensor::{DType, f16};

/// The arguments, then the result. A function of fewer than three arguments repeats its last.
type Operands<'a> = [&'a Operand; 4];

/// Makes the step of one function on one dtype.
pub type Maker = fn(Operands) -> Box<dyn Step>;

/// A row of the table. The function gives its result, or, after `try`, a result or a [`Fault`].
macro_rules! row {
    (try |$a:ident: $A:ty, $b:ident: $B:ty| $body:expr) => {
        Some(|operands| step(operands, |$a: $A, $b: $B, _: ()| $body))
    };
    (|$a:ident: $A:ty| $body:expr) => {
        Some(|operands| step(operands, |$a: $A, _: (), _: ()| Ok($body)))
    };
    (|$a:ident: $A:ty, $b:ident: $B:ty| $body:expr) => {
        row!(try |$a: $A, $b: $B| Ok($body))
    };
}

/// The rows that all ordered types share.
macro_rules! ordered {
    ($func:expr, $T:ty) => {
        match $func {
            Func::Equal => row!(|a: $T, b: $T| a == b),
            Func::NotEqual => row!(|a: $T, b: $T| a != b),
            Func::Less => row!(|a: $T, b: $T| a < b),
            Func::LessEqual => row!(|a: $T, b: $T| a <= b),
            Func::Select => Some(|operands| step(operands, |c: u8, a: $T, b: $T| Ok(if c != 0 { a } else { b }))),
            _ => None,
        }
    };
}

macro_rules! integers {
    ($func:expr, $T:ty) => {{
        #[inline]
        fn negative(x: $T) -> bool {
            i128::from(x) < 0
        }
        #[inline]
        fn divide(a: $T, b: $T) -> Result<($T, $T), Fault> {
            if b == 0 { Err(Fault::ZeroDivisor) } else { Ok((a.wrapping_div(b), a.wrapping_rem(b))) }
        }
        #[inline]
        fn floor_divide(a: $T, b: $T) -> Result<($T, $T), Fault> {
            divide(a, b).map(|(q, r)| if r != 0 && negative(r ^ b) { (q - 1, r + b) } else { (q, r) })
        }
        fn power(base: $T, exponent: $T) -> Result<$T, Fault> {
            let bits = (0..<$T>::BITS - exponent.leading_zeros()).rev();
            let next = |y: $T, bit| y.wrapping_mul(y).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 });
            if negative(exponent) { Err(Fault::NegativeExponent) } else { Ok(bits.fold(1, next)) }
        }
        match $func {
            Func::Neg => row!(|a: $T| a.wrapping_neg()),
            Func::Abs => row!(|a: $T| if negative(a) { a.wrapping_neg() } else { a }),
            Func::Sign => row!(|a: $T| <$T>::from(a > 0) - <$T>::from(negative(a))),
            Func::Floor | Func::Ceil | Func::Round => row!(|a: $T| a),
            Func::Not => row!(|a: $T| !a),
            Func::Add => row!(|a: $T, b: $T| a.wrapping_add(b)),
            Func::Sub => row!(|a: $T, b: $T| a.wrapping_sub(b)),
            Func::Mul => row!(|a: $T, b: $T| a.wrapping_mul(b)),
            Func::Div => row!(try |a: $T, b: $T| Ok(divide(a, b)?.0)),
            Func::TruncateMod => row!(try |a: $T, b: $T| Ok(divide(a, b)?.1)),
            Func::FloorDiv => row!(try |a: $T, b: $T| Ok(floor_divide(a, b)?.0)),
            Func::FloorMod => row!(try |a: $T, b: $T| Ok(floor_divide(a, b)?.1)),
            Func::Pow => row!(try |a: $T, b: $T| power(a, b)),
            Func::LeftShift => row!(|a: $T, b: $T| a << b.clamp(0, <$T>::BITS as $T - 1)),
            Func::RightShift => row!(|a: $T, b: $T| a >> b.clamp(0, <$T>::BITS as $T - 1)),
            func => bits!(func, $T),
        }
    }};
}

/// The rows that integers share with bools.
macro_rules! bits {
    ($func:expr, $T:ty) => {
        match $func {
            Func::Maximum => row!(|a: $T, b: $T| a.max(b)),
            Func::Minimum => row!(|a: $T, b: $T| a.min(b)),
            Func::And => row!(|a: $T, b: $T| a & b),
            Func::Or => row!(|a: $T, b: $T| a | b),
            Func::Xor => row!(|a: $T, b: $T| a ^ b),
            func => ordered!(func, $T),
        }
    };
}

/// Only the float functions that are cheaper than entering a chain.
macro_rules! floats {
    ($func:expr, $T:ty) => {
        match $func {
            Func::Neg => row!(|a: $T| -a),
            Func::Abs => row!(|a: $T| a.abs()),
            Func::Sqrt => row!(|a: $T| a.sqrt()),
            Func::Add => row!(|a: $T, b: $T| a + b),
            Func::Sub => row!(|a: $T, b: $T| a - b),
            Func::Mul => row!(|a: $T, b: $T| a * b),
            Func::Div => row!(|a: $T, b: $T| a / b),
            Func::Maximum => row!(|a: $T, b: $T| maximum(a, b)),
            Func::Minimum => row!(|a: $T, b: $T| minimum(a, b)),
            func => ordered!(func, $T),
        }
    };
}

/// The greater of two floats, or a NaN if either is one.
#[inline]
pub fn maximum<T: Float>(a: T, b: T) -> T {
    select_unpredictable((b > a) | b.partial_cmp(&b).is_none(), b, a)
}

/// The lesser of two floats, or a NaN if either is one.
#[inline]
pub fn minimum<T: Float>(a: T, b: T) -> T {
    select_unpredictable((b < a) | b.partial_cmp(&b).is_none(), b, a)
}

/// The loop of `func` on arguments of `dtype`, if it has one.
pub fn find(func: Func, dtype: DType, result: DType) -> Option<Maker> {
    match (func, dtype) {
        (Func::Cast, _) => cast(dtype, result),
        (Func::Not, DType::Bool) => row!(|a: u8| a == 0),
        (_, DType::Bool) => bits!(func, u8),
        (_, DType::I32) => integers!(func, i32),
        (_, DType::I64) => integers!(func, i64),
        (_, DType::U64) => integers!(func, u64),
        (_, DType::F32) => floats!(func, f32),
        (_, DType::F64) => floats!(func, f64),
        _ => None,
    }
}

fn cast(from: DType, to: DType) -> Option<Maker> {
    // An integer keeps its low bits, so the sign of the result's type makes no difference.
    macro_rules! integer {
        ($T:ty) => {
            match to {
                DType::Bool => row!(|a: $T| a != 0),
                DType::I8 | DType::U8 => row!(|a: $T| a as u8),
                DType::I16 | DType::U16 => row!(|a: $T| a as u16),
                DType::I32 | DType::U32 => row!(|a: $T| a as u32),
                DType::I64 | DType::U64 => row!(|a: $T| a as u64),
                DType::F16 => row!(|a: $T| f16::from_f32(a as f32)),
                DType::F32 => row!(|a: $T| a as f32),
                DType::F64 => row!(|a: $T| a as f64),
                _ => None,
            }
        };
    }
    // TensorFlow leaves a float that is out of range to the processor. These follow x86, on every machine.
    macro_rules! float {
        ($T:ty) => {{
            #[inline]
            fn int32(a: $T) -> i32 {
                let fitting = if f64::from(a).abs() < 2147483648.0 { a.into() } else { f64::from(i32::MIN) };
                // SAFETY: the value is in range.
                unsafe { fitting.to_int_unchecked() }
            }
            #[inline]
            fn int64(a: $T) -> i64 {
                if f64::from(a).abs() < i64::MAX as f64 { f64::from(a) as i64 } else { i64::MIN }
            }
            match to {
                DType::Bool => row!(|a: $T| f64::from(a) != 0.0),
                DType::I8 | DType::U8 => row!(|a: $T| int32(a) as u8),
                DType::I16 | DType::U16 => row!(|a: $T| int32(a) as u16),
                DType::I32 => row!(|a: $T| int32(a)),
                DType::U32 => row!(|a: $T| int64(a) as u32),
                DType::I64 => row!(|a: $T| int64(a)),
                DType::U64 => row!(|a: $T| if f64::from(a) > 0.0 { f64::from(a) as u64 } else { int64(a) as u64 }),
                DType::F16 => row!(|a: $T| f16::from_f32(f64::from(a) as f32)),
                DType::F32 => row!(|a: $T| f64::from(a) as f32),
                DType::F64 => row!(|a: $T| f64::from(a)),
                _ => None,
            }
        }};
    }
    match from {
        DType::F16 if to == DType::F32 => Some(|operands| looped(operands, widen_halves)),
        DType::F32 if to == DType::F16 => Some(|operands| looped(operands, narrow_to_halves)),
        DType::Bool | DType::U8 => integer!(u8),
        DType::I8 => integer!(i8),
        DType::I16 => integer!(i16),
        DType::U16 => integer!(u16),
        DType::I32 => integer!(i32),
        DType::U32 => integer!(u32),
        DType::I64 => integer!(i64),
        DType::U64 => integer!(u64),
        DType::F16 => float!(f16),
        DType::F32 => float!(f32),
        DType::F64 => float!(f64),
        _ => None,
    }
}

/// Why integers have no result.
#[derive(Clone, Copy)]
enum Fault {
    ZeroDivisor,
    NegativeExponent,
}

impl From<Fault> for Error {
    #[cold]
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::ZeroDivisor => error!(Failed, "integer division by zero"),
            Fault::NegativeExponent => error!(Failed, "an integer cannot be raised to a negative power"),
        }
    }
}

/// A function of elements that captures nothing. The arguments that it lacks are `()`.
trait Scalar<A, B, C, R>: Fn(A, B, C) -> Result<R, Fault> + Copy + Send + Sync + 'static {}

impl<A, B, C, R, F: Fn(A, B, C) -> Result<R, Fault> + Copy + Send + Sync + 'static> Scalar<A, B, C, R> for F {}

fn step<A: Copy + 'static, B: Copy + 'static, C: Copy + 'static, R: 'static>(
    operands: Operands,
    function: impl Scalar<A, B, C, R>,
) -> Box<dyn Step> {
    if operands[3].layout.len() == 1 {
        let [a, b, c, result] = operands;
        return Box::new(One { locs: [a.loc, b.loc, c.loc, result.loc], function, types: PhantomData });
    }
    // SAFETY: a `Looped` passes only rows of the operands, which have the function's types.
    looped(operands, move |row| unsafe { row.apply(function) })
}

/// A function of one element.
struct One<F, Types> {
    locs: [Loc; 4],
    function: F,
    types: PhantomData<fn(Types)>,
}

impl<A: Copy, B: Copy, C: Copy, R, F: Scalar<A, B, C, R>> Step for One<F, (A, B, C, R)> {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let [a, b, c, result] = self.locs;
        // SAFETY: each operand holds one element of its type.
        unsafe { frame.at::<R>(result).write((self.function)(*frame.at(a), *frame.at(b), *frame.at(c))?) };
        Ok(())
    }
}

/// Elements of valid operands at even distances, in bytes. The results are consecutive.
struct Row {
    at: [*mut u8; 4],
    strides: [isize; 3],
    len: usize,
}

impl Row {
    /// # Safety
    /// The operands have the function's types.
    #[inline(always)]
    unsafe fn apply<A: Copy, B: Copy, C: Copy, R>(&self, function: impl Scalar<A, B, C, R>) -> Result<(), Fault> {
        let Self { at: [a, b, c, result], strides, len } = *self;
        let (a, b, c, result) = (a.cast::<A>(), b.cast::<B>(), c.cast::<C>(), result.cast::<R>());
        let dense = |index: usize, size: usize| size == 0 || strides[index] == size as isize;
        // SAFETY: every operand has `len` elements at its stride. The first two loops are cases of the third that
        // the compiler can vectorise.
        unsafe {
            if dense(0, size_of::<A>()) && dense(1, size_of::<B>()) && dense(2, size_of::<C>()) {
                for i in 0..len {
                    result.add(i).write(function(*a.add(i), *b.add(i), *c.add(i))?);
                }
            } else if size_of::<B>() > 0 && size_of::<C>() == 0 && dense(0, size_of::<A>()) && strides[1] == 0 {
                let b = *b;
                for i in 0..len {
                    result.add(i).write(function(*a.add(i), b, *c)?);
                }
            } else {
                for i in 0..len as isize {
                    let (a, b) = (*a.byte_offset(i * strides[0]), *b.byte_offset(i * strides[1]));
                    result.offset(i).write(function(a, b, *c.byte_offset(i * strides[2]))?);
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// The argument and the result have these types, whose sizes differ, so that they do not overlap.
    unsafe fn convert<A: Copy, R>(
        &self,
        many: fn(&[A], &mut [R]),
        one: impl Scalar<A, (), (), R>,
    ) -> Result<(), Fault> {
        use std::slice::{from_raw_parts, from_raw_parts_mut};
        // SAFETY: the caller vouches for the types, and slices are made only of consecutive elements.
        unsafe {
            if self.strides[0] != size_of::<A>() as isize {
                return self.apply(one);
            }
            many(from_raw_parts(self.at[0].cast(), self.len), from_raw_parts_mut(self.at[3].cast(), self.len));
        }
        Ok(())
    }
}

fn widen_halves(row: &Row) -> Result<(), Fault> {
    // SAFETY: `cast` chooses this for float16 to float32.
    unsafe { row.convert(<[f16]>::convert_to_f32_slice, |a: f16, (), ()| Ok(a.to_f32())) }
}

fn narrow_to_halves(row: &Row) -> Result<(), Fault> {
    // SAFETY: `cast` chooses this for float32 to float16.
    unsafe { row.convert(|from, to: &mut [f16]| to.convert_from_f32_slice(from), |a, (), ()| Ok(f16::from_f32(a))) }
}

type Kernel = dyn Fn(&Row) -> Result<(), Fault> + Send + Sync;

struct Looped {
    blocks: Blocks,
    kernel: Box<Kernel>,
}

fn looped(operands: Operands, kernel: impl Fn(&Row) -> Result<(), Fault> + Send + Sync + 'static) -> Box<dyn Step> {
    #[inline(never)]
    fn erased(operands: Operands, kernel: Box<Kernel>) -> Box<dyn Step> {
        Box::new(Looped { blocks: Blocks::new(operands.into_iter()), kernel })
    }
    erased(operands, Box::new(kernel))
}

impl Step for Looped {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let places = &self.blocks.places[..4];
        let strides = std::array::from_fn(|index| places[index].column);
        let fault = OnceLock::new();
        let work = |Block { at, rows, columns: len, .. }: Block<4>| {
            for row in 0..rows as isize {
                let at = std::array::from_fn(|index| at[index].wrapping_offset(row * places[index].row));
                if let Err(found) = (self.kernel)(&Row { at, strides, len }) {
                    fault.get_or_init(|| found);
                }
            }
        };
        // SAFETY: the operands are valid in the frame.
        unsafe { self.blocks.each(frame, work) }?;
        fault.into_inner().map_or(Ok(()), |fault| Err(fault.into()))
    }
}
