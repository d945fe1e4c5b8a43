//! Lets a kernel be written once for both float types and every [`SimdLevel`].
//!
//! A kernel is generic over an [`Isa`] `S` and a [`Float`] `T`, and computes on [`Vector<S, T>`] with the methods of
//! `fearless_simd::prelude`. Everything that it calls is `#[inline(always)]`: a function or closure that is not
//! inlined is compiled without the level's instructions.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use base::error::{Result, bail};
use base::tensor::{DType, Element};
use runtime::{BoxedStep, Frame, SimdLevel, Step, StepMemory, Target};

/// `f32` or `f64`.
pub trait Float: SimdFloatElement + Element + 'static {}

impl Float for f32 {}
impl Float for f64 {}

/// The widest vector of `T` that the level `S` has.
pub type Vector<S, T> = <T as SimdFloatElement>::Native<S>;

/// The elements in a [`Vector`].
#[inline(always)]
pub const fn lanes<S: Isa, T: Float>() -> usize {
    <Vector<S, T> as SimdBase<S>>::LEN
}

/// The elements of `dtype` in a vector of `level`.
pub fn lanes_of(level: SimdLevel, dtype: DType) -> usize {
    level.vector_bytes() / dtype.size().max(1)
}

/// Asks for the cache line at `address`, which need not be valid, to be brought into cache.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Transposes the square that the first vectors make.
#[inline(always)]
pub fn transpose_square<S: Isa, T: Float>(square: &mut [Vector<S, T>; 16]) {
    let lanes = lanes::<S, T>();
    // Each round of perfect shuffles moves one bit of the lane's number into the vector's.
    for _ in 0..lanes.ilog2() {
        let old = *square;
        for i in 0..lanes / 2 {
            (square[2 * i], square[2 * i + 1]) = old[i].interleave(old[i + lanes / 2]);
        }
    }
}

/// The body of a step.
pub trait VectorStep: Send + Sync + 'static {
    /// Implementations are `#[inline(always)]`.
    ///
    /// # Safety
    /// As for [`Step::run`].
    unsafe fn run<S: Isa, T: Float>(&self, simd: S, frame: &mut Frame) -> Result<()>;

    /// As [`Step::scratch`].
    fn scratch(&self) -> usize {
        0
    }
}

/// A function that is chosen when a step is made, and called through the pointer [`Isa::call`].
pub trait Routine {
    type Args;

    /// Implementations are `#[inline(always)]`.
    ///
    /// # Safety
    /// The pointers in `args` are valid as the implementation requires.
    unsafe fn run<S: Isa, T: Float>(simd: S, args: &Self::Args);
}

/// A token that proves a level's instructions to be available.
pub trait Isa: Simd {
    /// The count of vector registers.
    const REGISTERS: usize;

    /// A choice of a vector's first lanes.
    type Part: Copy;

    /// # Safety
    /// The processor has the level.
    unsafe fn assume() -> Self;

    /// The kernel as a step whose `run` is compiled for this level.
    fn step<K: VectorStep, T: Float>(self, memory: StepMemory, kernel: K) -> BoxedStep;

    /// The routine as a function that is compiled for this level.
    ///
    /// # Safety
    /// The processor has the level, and `args` suits the routine.
    unsafe fn call<R: Routine, T: Float>(args: &R::Args);

    /// The first `count` lanes, from none to all.
    fn part<T: Float>(self, count: usize) -> Self::Part;

    /// Loads the lanes of `part`, with zeros in the others, whose memory it does not touch.
    ///
    /// # Safety
    /// Those lanes are readable.
    unsafe fn load_part<T: Float>(self, from: *const T, part: Self::Part) -> Vector<Self, T>;

    /// Stores the lanes of `part`, and does not touch the memory of the others.
    ///
    /// # Safety
    /// Those lanes are writable.
    unsafe fn store_part<T: Float>(self, to: *mut T, part: Self::Part, value: Vector<Self, T>);

    /// The same vector, which the compiler must have computed before any load that follows. Where a loop needs every
    /// register, a load that it moved earlier would push a sum out to memory.
    #[inline(always)]
    fn fence<T: Float>(self, value: Vector<Self, T>) -> Vector<Self, T> {
        value
    }

    #[inline(always)]
    fn splat<T: Float>(self, value: T) -> Vector<Self, T> {
        SimdBase::splat(self, value)
    }

    /// # Safety
    /// A whole vector is readable. It need not be aligned.
    #[inline(always)]
    unsafe fn load<T: Float>(self, from: *const T) -> Vector<Self, T> {
        // SAFETY: a vector's worth is accessible by this function's contract, and a vector is only its lanes and a
        // token of no size.
        unsafe { from.cast::<Vector<Self, T>>().read_unaligned() }
    }

    /// # Safety
    /// A whole vector is writable. It need not be aligned.
    #[inline(always)]
    unsafe fn store<T: Float>(self, to: *mut T, value: Vector<Self, T>) {
        // SAFETY: as in `load`.
        unsafe { to.cast::<Vector<Self, T>>().write_unaligned(value) }
    }
}

/// A kernel with its level and element type fixed.
struct Specialised<K, S, T>(K, S, PhantomData<T>);

macro_rules! isa {
    ($token:ty, $registers:expr, $assume:expr, $($features:literal,)? { $($parts:tt)* }) => {
        impl Isa for $token {
            const REGISTERS: usize = $registers;

            #[inline(always)]
            #[allow(unused_unsafe, reason = "the baseline's token is safe to make")]
            unsafe fn assume() -> Self {
                // SAFETY: the processor has the level, by this function's contract.
                unsafe { $assume }
            }

            fn step<K: VectorStep, T: Float>(self, memory: StepMemory, kernel: K) -> BoxedStep {
                memory.boxed(Specialised(kernel, self, PhantomData::<T>))
            }

            $(#[target_feature(enable = $features)])?
            #[inline(never)]
            unsafe fn call<R: Routine, T: Float>(args: &R::Args) {
                // SAFETY: the processor has the level and the arguments suit the routine, by this function's contract.
                unsafe { R::run::<Self, T>(Self::assume(), args) }
            }

            $($parts)*
        }

        impl<K: VectorStep, T: Float> Step for Specialised<K, $token, T> {
            $(#[target_feature(enable = $features)])?
            unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
                // SAFETY: the token exists only if the processor has the level, and `VectorStep::run` has the contract
                // of this function.
                unsafe { self.0.run::<$token, T>(self.1, frame) }
            }

            fn scratch(&self) -> usize {
                self.0.scratch()
            }
        }
    };
}

/// The level that every processor of the architecture has.
#[cfg(target_arch = "x86_64")]
pub type Baseline = fearless_simd::Sse2;
#[cfg(target_arch = "aarch64")]
pub type Baseline = fearless_simd::Neon;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub type Baseline = fearless_simd::Fallback;

#[inline(always)]
fn baseline() -> Baseline {
    // SAFETY: every processor of the architecture has the level, and its token has no size.
    unsafe { std::mem::zeroed() }
}

isa!(Baseline, if cfg!(target_arch = "aarch64") { 32 } else { 16 }, baseline(), {
    type Part = usize;

    #[inline(always)]
    fn part<T: Float>(self, count: usize) -> usize {
        count
    }

    #[inline(always)]
    unsafe fn load_part<T: Float>(self, from: *const T, count: usize) -> Vector<Self, T> {
        if count == lanes::<Self, T>() {
            // SAFETY: the part is every lane, and its lanes are readable by this function's contract.
            return unsafe { self.load(from) };
        }
        // SAFETY: only the part's lanes are read, which are readable by this function's contract.
        SimdBase::from_fn(self, |lane| if lane < count { unsafe { *from.add(lane) } } else { T::default() })
    }

    #[inline(always)]
    unsafe fn store_part<T: Float>(self, to: *mut T, count: usize, value: Vector<Self, T>) {
        if count == lanes::<Self, T>() {
            // SAFETY: the part is every lane, and its lanes are writable by this function's contract.
            return unsafe { self.store(to, value) };
        }
        for lane in (0..lanes::<Self, T>()).filter(|&lane| lane < count) {
            // SAFETY: only the part's lanes are written, which are writable by this function's contract.
            unsafe { *to.add(lane) = value[lane] }
        }
    }
});

/// A part is a mask of 32-bit words, so that one implementation serves both float types.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute_copy;

    use fearless_simd::{Avx2, Avx512};

    use super::*;

    #[target_feature(enable = "avx")]
    #[inline]
    fn fence_256(mut value: __m256) -> __m256 {
        // SAFETY: it has no instruction. It is only declared to use memory, so that no load moves across it.
        unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) value, options(nostack, preserves_flags)) };
        value
    }

    isa!(Avx2, 16, Avx2::assume_supported(), "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave", {
        /// With whether it is every lane, since a masked store takes many times as long as a plain one on Zen 1 to 3.
        type Part = (__m256i, bool);

        #[inline(always)]
        fn part<T: Float>(self, count: usize) -> Self::Part {
            let words = (count * size_of::<T>() / 4) as i32;
            // SAFETY: the token exists only if the processor has the level.
            let mask =
                unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) };
            (mask, words >= 8)
        }

        #[inline(always)]
        unsafe fn load_part<T: Float>(self, from: *const T, (mask, _): Self::Part) -> Vector<Self, T> {
            // SAFETY: the token proves the level, the masked lanes are accessible by this function's contract, and both
            // vector types are 32 bytes of lanes.
            unsafe { transmute_copy(&_mm256_maskload_ps(from.cast(), mask)) }
        }

        #[inline(always)]
        unsafe fn store_part<T: Float>(self, to: *mut T, (mask, is_whole): Self::Part, value: Vector<Self, T>) {
            // SAFETY: as in `load_part`.
            unsafe {
                if is_whole {
                    self.store(to, value)
                } else {
                    _mm256_maskstore_ps(to.cast(), mask, transmute_copy(&value))
                }
            }
        }

        #[inline(always)]
        fn fence<T: Float>(self, value: Vector<Self, T>) -> Vector<Self, T> {
            // SAFETY: the token proves the level, and both vector types are 32 bytes of lanes.
            unsafe { transmute_copy(&fence_256(transmute_copy(&value))) }
        }
    });

    isa!(
        Avx512,
        32,
        Avx512::assume_supported(),
        "adx,aes,avx512bitalg,avx512bw,avx512cd,avx512dq,avx512f,avx512ifma,avx512vbmi,\
            avx512vbmi2,avx512vl,avx512vnni,avx512vpopcntdq,bmi1,bmi2,cmpxchg16b,fma,fxsr,gfni,lzcnt,movbe,\
            pclmulqdq,popcnt,rdrand,rdseed,sha,vaes,vpclmulqdq,xsave,xsavec,xsaveopt,xsaves",
        {
            type Part = __mmask16;

            #[inline(always)]
            fn part<T: Float>(self, count: usize) -> __mmask16 {
                ((1u32 << (count * size_of::<T>() / 4)) - 1) as __mmask16
            }

            #[inline(always)]
            unsafe fn load_part<T: Float>(self, from: *const T, part: __mmask16) -> Vector<Self, T> {
                // SAFETY: the token proves the level, the masked lanes are accessible by this function's contract, and
                // both vector types are 64 bytes of lanes.
                unsafe { transmute_copy(&_mm512_maskz_loadu_ps(part, from.cast())) }
            }

            #[inline(always)]
            unsafe fn store_part<T: Float>(self, to: *mut T, part: __mmask16, value: Vector<Self, T>) {
                // SAFETY: as in `load_part`.
                unsafe { _mm512_mask_storeu_ps(to.cast(), part, transmute_copy(&value)) }
            }
        }
    );
}

/// Evaluates `$body` with `$S` as the [`Isa`] of a level.
macro_rules! with_isa {
    ($level:expr, $S:ident => $body:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            runtime::SimdLevel::Avx512 => {
                type $S = fearless_simd::Avx512;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            runtime::SimdLevel::Avx2 => {
                type $S = fearless_simd::Avx2;
                $body
            }
            _ => {
                type $S = $crate::simd::Baseline;
                $body
            }
        }
    };
}

/// Evaluates `$body` with `$S` as the [`Isa`] of a level and `$T` as `f64` for that dtype, else as `f32`.
macro_rules! with_simd {
    ($level:expr, $dtype:expr, $S:ident, $T:ident => $body:expr) => {
        $crate::simd::with_isa!($level, $S => if $dtype == base::tensor::DType::F64 {
            type $T = f64;
            $body
        } else {
            type $T = f32;
            $body
        })
    };
}

pub(crate) use {with_isa, with_simd};

/// Fails unless `dtype` is float32 or float64.
pub fn require_float(dtype: DType) -> Result<()> {
    match dtype {
        DType::F32 | DType::F64 => Ok(()),
        _ => bail!(Unsupported, "{dtype} is not supported here; float32 and float64 are"),
    }
}

/// The kernel as a step for float32 or float64.
pub fn step<K: VectorStep>(target: Target, dtype: DType, kernel: K) -> Result<BoxedStep> {
    require_float(dtype)?;
    // SAFETY: a `Target` holds only a level that `SimdLevel::available` has found.
    Ok(with_simd!(target.level, dtype, S, T => unsafe { S::assume() }.step::<K, T>(target.memory, kernel)))
}

/// The routine as a function for `level`, and for float64 or else float32.
pub fn routine<R: Routine>(level: SimdLevel, dtype: DType) -> unsafe fn(&R::Args) {
    with_simd!(level, dtype, S, T => S::call::<R, T>)
}

/// As [`routine`], for one that has no use for float64.
pub fn routine_f32<R: Routine>(level: SimdLevel) -> unsafe fn(&R::Args) {
    with_isa!(level, S => S::call::<R, f32>)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Double;

    impl Routine for Double {
        type Args = (*mut u8, usize);

        #[inline(always)]
        unsafe fn run<S: Isa, T: Float>(simd: S, &(data, count): &Self::Args) {
            let part = simd.part::<T>(count);
            // SAFETY: the test passes `count` elements.
            unsafe { simd.store_part::<T>(data.cast(), part, simd.load_part::<T>(data.cast(), part) * T::from(2u8)) }
        }
    }

    fn doubles_a_part<T: Float>(level: SimdLevel) {
        for count in 0..=lanes_of(level, T::DTYPE) {
            let mut data = [T::from(1u8); 17];
            // SAFETY: the level is available, and there are more elements than a vector has.
            unsafe { routine::<Double>(level, T::DTYPE)(&(data.as_mut_ptr().cast(), count)) };
            assert_eq!(data, std::array::from_fn(|at| T::from(1 + u8::from(at < count))));
        }
    }

    #[test]
    fn a_part_touches_only_its_lanes() {
        for level in SimdLevel::available() {
            doubles_a_part::<f32>(level);
            doubles_a_part::<f64>(level);
        }
    }
}
