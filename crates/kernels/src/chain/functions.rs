//! The callees of the float functions that the machine has no instruction for. The tile is the first argument.

use std::marker::PhantomData;

use super::calls::{CalleeArgs, ChainCallee};
use crate::elementwise::{
    Domain, FloatBackend, FloatFormula, Func, FuncDefinition, Lanes, ScalarFormula, VectorFormula, definition,
};
use crate::math::Real;
use crate::simd::{Float, Isa, Routine, Vector, lanes, routine, with_isa};
use base::tensor::DType;
use runtime::SimdLevel;

/// The callee of `func` in a chain of `dtype`, if floats have that function.
pub fn callee(func: Func, level: SimdLevel, dtype: DType) -> Option<ChainCallee> {
    match (func, dtype) {
        (Func::Pow, _) => Some(routine::<PowCallee>(level, dtype)),
        (_, DType::F64) => func.on_float64(Callees::<f64>(level, PhantomData)),
        _ => func.on_float32(Callees::<f32>(level, PhantomData)),
    }
}

/// The backend for a chain of `T`.
struct Callees<T>(SimdLevel, PhantomData<T>);

impl<T: Float> FloatBackend for Callees<T> {
    type Output = ChainCallee;

    fn exact<F: FloatFormula>(self) -> Option<ChainCallee> {
        self.vector::<OnLanes<F>>()
    }

    fn vector<F: VectorFormula>(self) -> Option<ChainCallee> {
        Some(with_isa!(self.0, S => S::call::<ByVectors<F>, T>))
    }

    fn widened<F: VectorFormula>(self) -> Option<ChainCallee> {
        Some(with_isa!(self.0, S => S::call::<ByWideVectors<F>, f32>))
    }

    fn scalar<F: ScalarFormula>(self) -> Option<ChainCallee> {
        // SAFETY: the assembler puts a callee only in a chain of the type that it was chosen for.
        Some(|call| unsafe { lane_by_lane::<T>(call, F::apply) })
    }
}

/// An exact formula as a function of vectors.
struct OnLanes<F>(PhantomData<F>);

impl<F: FloatFormula> FuncDefinition for OnLanes<F> {
    const IS_UNARY: bool = F::IS_UNARY;
    const DOMAIN: Option<Domain> = F::DOMAIN;
}

impl<F: FloatFormula> VectorFormula for OnLanes<F> {
    #[inline(always)]
    fn apply<V: Real>(a: V, b: V) -> V {
        F::apply(a, b)
    }
}

#[inline(always)]
pub fn approximate<F: VectorFormula, S: Isa, T: Float>(a: Vector<S, T>, b: Vector<S, T>) -> Vector<S, T> {
    F::apply(Lanes::<S, _>::new(a), Lanes::new(b)).vector
}

struct ByVectors<F>(PhantomData<F>);

impl<F: VectorFormula> Routine for ByVectors<F> {
    type Args = CalleeArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &CalleeArgs) {
        let width = lanes::<S, T>();
        if const { F::IS_UNARY } {
            for at in call.vectors::<T>(width) {
                // SAFETY: the interpreter stores the tile as whole vectors.
                unsafe { simd.store(at, approximate::<F, S, T>(simd.load(at), simd.load(at))) };
            }
            return;
        }
        for (tile, other) in call.rows::<T, T>() {
            for first in (0..call.len).step_by(width) {
                // SAFETY: the tile's row is whole vectors. The assembler gives a function only an operand that is one
                // element a row or `len` consecutive ones.
                unsafe {
                    let b = match call.column {
                        0 => simd.splat(*other),
                        _ => simd.load_part(other.add(first), simd.part::<T>(width.min(call.len - first))),
                    };
                    simd.store(tile.add(first), approximate::<F, S, T>(simd.load(tile.add(first)), b));
                }
            }
        }
    }
}

/// Computes float32 in float64 lanes.
struct ByWideVectors<F>(PhantomData<F>);

impl<F: VectorFormula> Routine for ByWideVectors<F> {
    type Args = CalleeArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &CalleeArgs) {
        let width = lanes::<S, f64>();
        for (tile, other) in call.rows::<f32, f32>() {
            for first in (0..call.len).step_by(width) {
                let mut a = simd.splat(0f64);
                let mut b = a;
                // SAFETY: the interpreter gives a tile whose row is whole vectors, and an operand whose row has `len`
                // elements.
                unsafe {
                    for lane in 0..width {
                        if const { F::IS_UNARY } {
                            a[lane] = f64::from(*tile.add(first + lane));
                        } else {
                            // Spare lanes repeat the last pair, so that they send no formula down its slow path.
                            let at = (first + lane).min(call.len - 1);
                            a[lane] = f64::from(*tile.add(at));
                            b[lane] = f64::from(*other.byte_offset(at as isize * call.column));
                        }
                    }
                    let result = approximate::<F, S, f64>(a, b);
                    (0..width).for_each(|lane| *tile.add(first + lane) = result[lane] as f32);
                }
            }
        }
    }
}

/// Replaces each element of the tile by a function of it and the operand's.
///
/// # Safety
/// The tile and the operand hold elements of `T`.
#[inline(never)]
unsafe fn lane_by_lane<T: Float>(call: &CalleeArgs, function: fn(f64, f64) -> f64) {
    // SAFETY: `each` visits only elements of the two, which are of `T` by this function's contract.
    call.each(|a: *mut T, b: *mut T| unsafe { *a = T::from_f64(function((*a).to_f64(), (*b).to_f64())) });
}

/// Reduces squares and cubes, which most powers in networks are, to products.
struct PowCallee;

impl Routine for PowCallee {
    type Args = CalleeArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &CalleeArgs) {
        let is_uniform = call.column == 0 && (call.rows == 1 || call.row == 0);
        // SAFETY: the interpreter gives a tile of whole vectors of `T`, and an operand of at least one `T`.
        unsafe {
            let exponent = (*call.other.cast::<T>()).to_f64();
            if is_uniform && (exponent == 2.0 || exponent == 3.0) {
                for at in call.vectors::<T>(lanes::<S, T>()) {
                    let x = simd.load(at);
                    simd.store(at, if exponent == 2.0 { x * x } else { x * x * x });
                }
            } else if T::DTYPE == DType::F32 {
                ByWideVectors::<definition!(Pow, FLOAT32)>::run::<S, T>(simd, call);
            } else {
                lane_by_lane::<T>(call, <definition!(Pow, FLOAT64)>::apply);
            }
        }
    }
}
