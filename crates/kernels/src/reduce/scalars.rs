//! Reductions by plain loops, for every dtype and any strides.

use super::lines::{LineLayout, ReduceFn, ReducedLines};
use crate::Reducer;
use crate::elementwise::Arithmetic;
use base::tensor::DType;

/// The kernel of a reducer on `dtype`, if it has one.
pub(super) fn kernel(reducer: Reducer, dtype: DType) -> Option<ReduceFn> {
    macro_rules! kernel {
        ($function:expr, $start:expr, $step:expr) => {
            |lines: &ReducedLines| {
                // SAFETY: `reduce` calls a kernel only with lines of the dtype that it was chosen for.
                unsafe { $function(lines, $start, $step) }
            }
        };
    }
    macro_rules! kernels {
        ($T:ty, $least:expr, $most:expr $(, $zero:expr, $one:expr)?) => {
            Some(match reducer {
                $(Reducer::Sum => kernel!(fold::<$T>, $zero, <$T>::plus),
                Reducer::Prod => kernel!(fold::<$T>, $one, <$T>::times),)?
                Reducer::Max => kernel!(fold::<$T>, $least, <$T>::greater),
                Reducer::Min => kernel!(fold::<$T>, $most, <$T>::lesser),
                Reducer::ArgMax => kernel!(find::<$T>, $least, |x, best| x > best),
                Reducer::ArgMin => kernel!(find::<$T>, $most, |x, best| x < best),
                #[allow(unreachable_patterns, reason = "only bools lack a reducer")]
                _ => return None,
            })
        };
    }
    macro_rules! integers {
        ($T:ty) => {
            kernels!($T, <$T>::MIN, <$T>::MAX, 0, 1)
        };
    }
    macro_rules! floats {
        ($T:ty) => {{ kernels!($T, <$T>::NEG_INFINITY, <$T>::INFINITY, 0.0, 1.0) }};
    }
    match dtype {
        DType::F32 => floats!(f32),
        DType::F64 => floats!(f64),
        DType::I32 => integers!(i32),
        DType::I64 => integers!(i64),
        DType::U64 => integers!(u64),
        DType::Bool => kernels!(u8, 0, 1),
        _ => None,
    }
}

/// # Safety
/// The lines and their results are of `T`.
#[inline(always)]
unsafe fn fold<T: Copy>(lines: &ReducedLines, identity: T, join: impl Fn(T, T) -> T) {
    let first = lines.first.cast::<T>();
    let results = lines.results.cast::<T>();
    let LineLayout { count, apart, len, step } = lines.size;
    let unit = size_of::<T>() as isize;
    // SAFETY: `reduce` describes lines that lie in its operand, each with a result, and nothing else is touched.
    unsafe {
        if apart == unit && count >= 8 {
            (0..count).for_each(|line| *results.add(line) = identity);
            for row in (0..len as isize).map(|i| first.byte_offset(i * step)) {
                (0..count).for_each(|line| *results.add(line) = join(*results.add(line), *row.add(line)));
            }
            return;
        }
        for line in 0..count {
            let first = first.wrapping_byte_offset(line as isize * apart);
            *results.add(line) = match len {
                2 => join(*first, *first.byte_offset(step)),
                3 => join(join(*first, *first.byte_offset(step)), *first.byte_offset(2 * step)),
                _ if step == unit => (0..len).map(|i| *first.add(i)).fold(identity, &join),
                _ => (0..len as isize).map(|i| *first.byte_offset(i * step)).fold(identity, &join),
            };
        }
    }
}

/// The first position of the best element. A NaN is never better.
///
/// # Safety
/// The lines are of `T`, and their results of `i64`.
#[inline(always)]
unsafe fn find<T: Copy>(lines: &ReducedLines, worst: T, better: impl Fn(T, T) -> bool) {
    let LineLayout { count, apart, len, step } = lines.size;
    for line in 0..count {
        let mut best = worst;
        let mut position = 0;
        for i in 0..len as isize {
            // SAFETY: `reduce` describes lines that lie in its operand, and the element belongs to one.
            let x = unsafe { *lines.first.offset(line as isize * apart + i * step).cast::<T>() };
            (best, position) = if better(x, best) { (x, i) } else { (best, position) };
        }
        // SAFETY: each line has a result of `i64`, by this function's contract.
        unsafe { *lines.results.cast::<i64>().add(line) = position as i64 };
    }
}
