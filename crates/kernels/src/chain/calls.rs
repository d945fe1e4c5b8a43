//! The work that a chain does out of line, on its accumulator laid out in memory.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use crate::Func;
use crate::math::{self, Real};
use crate::simd::{Float, Isa, Routine, Vector, lanes, routine, with_isa};
use base::tensor::DType;
use runtime::SimdLevel;

/// A tile and the matching elements of an operand. Distances are in bytes.
pub struct Call {
    /// Each row is a whole count of vectors.
    pub tile: *mut u8,
    pub pitch: usize,
    pub rows: usize,
    /// The elements in use in each row.
    pub len: usize,
    pub other: *mut u8,
    pub row: isize,
    pub column: isize,
}

/// Changes the tile or the operand of a call, whose types are the ones that it was chosen for.
pub type Callee = unsafe fn(&Call);

impl Call {
    /// The start of each row in the tile and in the operand.
    #[inline(always)]
    pub fn rows<T, U>(&self) -> impl Iterator<Item = (*mut T, *mut U)> + use<T, U> {
        let Self { tile, pitch, other, row, .. } = *self;
        (0..self.rows)
            .map(move |i| (tile.wrapping_add(i * pitch).cast(), other.wrapping_offset(i as isize * row).cast()))
    }

    /// The start of each of the tile's vectors, which have `width` lanes.
    #[inline(always)]
    pub fn vectors<T>(&self, width: usize) -> impl Iterator<Item = *mut T> + use<T> {
        let tile = self.tile.cast::<T>();
        (0..self.rows * self.len.div_ceil(width)).map(move |index| tile.wrapping_add(index * width))
    }

    /// Calls `visit` on each pair of elements.
    #[inline(always)]
    fn each<T, U>(&self, visit: impl Fn(*mut T, *mut U)) {
        let Self { len, column, .. } = *self;
        for (tile, other) in self.rows::<T, U>() {
            (0..len).for_each(|i| visit(tile.wrapping_add(i), other.wrapping_byte_offset(i as isize * column)));
        }
    }
}

/// A function of one vector.
trait Unary {
    fn apply<S: Isa, V: Real<S>>(x: V) -> V;
}

struct Vectors<F>(PhantomData<F>);

impl<F: Unary> Routine for Vectors<F> {
    type Args = Call;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &Call) {
        for at in call.vectors::<T>(lanes::<S, T>()) {
            // SAFETY: it is a whole vector of the tile.
            unsafe { simd.store(at, F::apply(simd.load(at))) };
        }
    }
}

/// A function of float32 that is computed in float64, whose spare digits and range let its formula be a plain one.
struct Widened<F>(PhantomData<F>);

impl<F: Unary> Routine for Widened<F> {
    type Args = Call;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &Call) {
        let width = lanes::<S, f64>();
        for (tile, _) in call.rows::<f32, f32>() {
            for at in (0..call.len.div_ceil(width)).map(|vector| tile.wrapping_add(vector * width)) {
                let mut wide = [0f64; 8];
                // SAFETY: the tile's row is whole vectors, and `wide` has room for one.
                unsafe {
                    (0..width).for_each(|lane| wide[lane] = f64::from(*at.add(lane)));
                    simd.store(wide.as_mut_ptr(), F::apply(simd.load(wide.as_ptr())));
                    (0..width).for_each(|lane| *at.add(lane) = wide[lane] as f32);
                }
            }
        }
    }
}

/// Replaces each element of the tile by a function of it and the operand's. Float32 is computed as float64.
#[inline(never)]
unsafe fn lane_by_lane<T: Float>(call: &Call, function: fn(f64, f64) -> f64) {
    // SAFETY: both hold elements of `T`.
    call.each(|a: *mut T, b: *mut T| unsafe { *a = T::from_f64(function((*a).to_f64(), (*b).to_f64())) });
}

/// The callee of a float function that the machine has no instruction for. The tile is its first argument.
pub fn function(func: Func, level: SimdLevel, dtype: DType) -> Option<Callee> {
    macro_rules! unary {
        (|$x:ident| $body:expr) => {
            struct Function;
            impl Unary for Function {
                #[inline(always)]
                fn apply<S: Isa, V: Real<S>>($x: V) -> V {
                    $body
                }
            }
        };
    }
    macro_rules! vectors {
        ($($function:tt)*) => {{
            unary!($($function)*);
            routine::<Vectors<Function>>(level, dtype)
        }};
    }
    // For a function that has vectors in only one of the dtypes.
    macro_rules! only {
        ($T:ty, $Routine:ident, $($function:tt)*) => {{
            unary!($($function)*);
            with_isa!(level, S => S::call::<$Routine<Function>, $T>)
        }};
    }
    let is_single = dtype == DType::F32;
    Some(match func {
        Func::Sign => vectors!(|x| math::sign(x)),
        Func::Floor => vectors!(|x| x.floor()),
        Func::Ceil => vectors!(|x| x.ceil()),
        Func::Round => vectors!(|x| x.round_ties_even()),
        Func::Expm1 => vectors!(|x| math::expm1(x)),
        Func::Log => vectors!(|x| math::log(x)),
        Func::Log1p => vectors!(|x| math::log1p(x)),
        Func::Erf => vectors!(|x| math::erf(x)),
        Func::Sin => vectors!(|x| math::sin(x)),
        Func::Cos => vectors!(|x| math::cos(x)),
        Func::Erfc if is_single => only!(f32, Vectors, |x| math::erfc(x)),
        Func::Asin => vectors!(|x| math::asin(x)),
        Func::Acos => vectors!(|x| math::acos(x)),
        Func::Atan => vectors!(|x| math::atan2(x, x.of(1.0))),
        Func::Atanh => vectors!(|x| math::atanh(x)),
        Func::Tan if is_single => only!(f32, Widened, |x| math::tan(x)),
        Func::Sinh if is_single => only!(f32, Widened, |x| math::sinh(x)),
        Func::Cosh if is_single => only!(f32, Widened, |x| math::cosh(x)),
        Func::Asinh if is_single => only!(f32, Widened, |x| math::asinh(x)),
        Func::Acosh if is_single => only!(f32, Widened, |x| math::acosh(x)),
        Func::Lgamma if is_single => only!(f32, Widened, |x| math::lgamma(x)),
        Func::Digamma if is_single => only!(f32, Widened, |x| math::digamma(x)),
        Func::Digamma => only!(f64, Vectors, |x| math::digamma(x)),
        Func::Atan2 => routine::<Atan2>(level, dtype),
        Func::Pow => routine::<Pow>(level, dtype),
        _ if dtype == DType::F64 => scalar_function::<f64>(func)?,
        _ => scalar_function::<f32>(func)?,
    })
}

/// The functions that have no vector form.
fn scalar_function<T: Float>(func: Func) -> Option<Callee> {
    macro_rules! lanes {
        ($function:expr) => {
            |call: &Call| {
                // SAFETY: a callee is called only with the type that it was chosen for.
                unsafe { lane_by_lane::<T>(call, $function) }
            }
        };
    }
    Some(match func {
        Func::Erfc => lanes!(|x, _| libm::erfc(x)),
        Func::Tan => lanes!(|x, _| x.tan()),
        Func::Sinh => lanes!(|x, _| x.sinh()),
        Func::Cosh => lanes!(|x, _| x.cosh()),
        Func::Asinh => lanes!(|x, _| libm::asinh(x)),
        Func::Acosh => lanes!(|x, _| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
        Func::Lgamma => lanes!(|x, _| libm::lgamma_r(x).0),
        Func::TruncateMod => lanes!(|a, b| a % b),
        Func::FloorMod => lanes!(floor_mod),
        _ => return None,
    })
}

fn floor_mod(a: f64, b: f64) -> f64 {
    let rest = a % b;
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
}

struct Atan2;

impl Routine for Atan2 {
    type Args = Call;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &Call) {
        for (tile, other) in call.rows::<T, T>() {
            for first in (0..call.len).step_by(lanes::<S, T>()) {
                let mut x = simd.splat(T::default());
                // SAFETY: the operand's row has `len` elements, and the tile's is whole vectors.
                unsafe {
                    for lane in 0..lanes::<S, T>() {
                        x[lane] = *other.byte_offset((first + lane).min(call.len - 1) as isize * call.column);
                    }
                    simd.store(tile.add(first), math::atan2(simd.load(tile.add(first)), x));
                }
            }
        }
    }
}

/// Squares and cubes, which most powers in networks are, are products.
struct Pow;

impl Routine for Pow {
    type Args = Call;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &Call) {
        struct Power<const CUBE: bool>;
        impl<const CUBE: bool> Unary for Power<CUBE> {
            #[inline(always)]
            fn apply<S: Isa, V: Real<S>>(x: V) -> V {
                if CUBE { x * x * x } else { x * x }
            }
        }
        let is_uniform = call.column == 0 && (call.rows == 1 || call.row == 0);
        // SAFETY: the tile and the operand hold elements of `T`.
        unsafe {
            match (*call.other.cast::<T>()).to_f64() {
                2.0 if is_uniform => Vectors::<Power<false>>::run::<S, T>(simd, call),
                3.0 if is_uniform => Vectors::<Power<true>>::run::<S, T>(simd, call),
                _ if T::DTYPE == DType::F32 => single_powers(simd, call),
                _ => lane_by_lane::<T>(call, f64::powf),
            }
        }
    }
}

/// Powers of float32 as e^(y ln x) in float64, whose spare digits absorb the error of the logarithm.
#[inline(always)]
unsafe fn single_powers<S: Isa>(simd: S, call: &Call) {
    let (len, column, width) = (call.len, call.column, lanes::<S, f64>());
    for (tile, other) in call.rows::<f32, f32>() {
        for first in (0..len).step_by(width) {
            let (mut x, mut y) = (simd.splat(1f64), simd.splat(1f64));
            // SAFETY: the operand's row has `len` elements, and the tile's is whole vectors.
            unsafe {
                let tile = tile.add(first);
                for lane in 0..width {
                    let at = (first + lane).min(len - 1);
                    x[lane] = f64::from(*tile.add(at - first));
                    y[lane] = f64::from(*other.byte_offset(at as isize * column));
                }
                let exponent = y * math::log(x);
                let mut power = math::exp(exponent);
                if !exponent.abs().simd_lt(f64::INFINITY).all_true() {
                    for lane in (0..width).filter(|&lane| !exponent[lane].is_finite()) {
                        power[lane] = x[lane].powf(y[lane]);
                    }
                }
                (0..width).for_each(|lane| *tile.add(lane) = power[lane] as f32);
            }
        }
    }
}

/// Fills the tile from floats at any stride.
pub struct Gather;

impl Routine for Gather {
    type Args = Call;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(_: S, call: &Call) {
        // SAFETY: both hold elements of `T`.
        call.each(|to: *mut T, from: *mut T| unsafe { *to = *from });
    }
}

/// Fills the tile from bools.
pub struct LoadBools;

impl Routine for LoadBools {
    type Args = Call;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &Call) {
        let (len, column, width) = (call.len, call.column, lanes::<S, T>());
        for (to, from) in call.rows::<T, u8>() {
            for first in (0..len).step_by(width) {
                // SAFETY: the operand's row has `len` bools, and the tile's is whole vectors.
                unsafe {
                    if column == 0 {
                        simd.store(to.add(first), simd.splat(T::from(*from != 0)));
                    } else if column == 1 && first + width <= len {
                        let mut bytes = [0u8; 16];
                        from.add(first).copy_to_nonoverlapping(bytes.as_mut_ptr(), width);
                        (0..width).for_each(|i| *to.add(first + i) = T::from(bytes[i].min(1)));
                    } else {
                        for i in first..len.min(first + width) {
                            *to.add(i) = T::from(*from.offset(i as isize * column) != 0);
                        }
                    }
                }
            }
        }
    }
}

/// A vector's lanes as bools, in the first bytes.
#[inline(always)]
pub fn bools<S: Isa, T: Float>(simd: S, x: Vector<S, T>) -> [u8; 16] {
    let bits = x.simd_gt(simd.splat(T::default())).to_bitmask();
    #[cfg(target_arch = "x86_64")]
    if lanes::<S, T>() == 16 {
        // SAFETY: only AVX-512 has so many lanes.
        return bytemuck::cast(unsafe { std::arch::x86_64::_mm_maskz_set1_epi8(bits as u16, 1) });
    }
    let apart = (bits * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
    u128::from(((apart + 0x7f7f_7f7f_7f7f_7f7f) >> 7) & 0x0101_0101_0101_0101).to_le_bytes()
}

/// Writes the tile to consecutive bools.
pub struct StoreBools;

impl Routine for StoreBools {
    type Args = Call;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &Call) {
        let (len, width) = (call.len, lanes::<S, T>());
        for (from, to) in call.rows::<T, u8>() {
            for first in (0..len).step_by(width) {
                // SAFETY: the operand's row has `len` bools, and the tile's is whole vectors.
                unsafe {
                    let bytes = bools::<S, T>(simd, simd.load(from.add(first)));
                    if first + width <= len {
                        to.add(first).copy_from_nonoverlapping(bytes.as_ptr(), width);
                    } else {
                        (0..width).filter(|i| first + i < len).for_each(|i| *to.add(first + i) = bytes[i]);
                    }
                }
            }
        }
    }
}
