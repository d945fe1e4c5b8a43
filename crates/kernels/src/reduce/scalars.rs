//! Reductions by plain loops, for every dtype and any strides.

use super::{Kernel, Lines, Size};
use crate::Reducer;
use crate::single::{maximum, minimum};
use base::tensor::DType;

/// The kernel of a reducer on `dtype`, if it has one.
pub(super) fn kernel(reducer: Reducer, dtype: DType) -> Option<Kernel> {
    macro_rules! kernel {
        ($function:expr, $start:expr, $step:expr) => {
            |lines: &Lines| {
                // SAFETY: a kernel is called only with lines of the type that it was chosen for.
                unsafe { $function(lines, $start, $step) }
            }
        };
    }
    macro_rules! kernels {
        ($T:ty, $least:expr, $most:expr, $max:expr, $min:expr $(, $add:expr, $mul:expr)?) => {
            Some(match reducer {
                $(Reducer::Sum => kernel!(fold::<$T>, 0 as $T, $add),
                Reducer::Prod => kernel!(fold::<$T>, 1 as $T, $mul),)?
                Reducer::Max => kernel!(fold::<$T>, $least, $max),
                Reducer::Min => kernel!(fold::<$T>, $most, $min),
                Reducer::ArgMax => kernel!(find::<$T>, $least, |x, best| x > best),
                Reducer::ArgMin => kernel!(find::<$T>, $most, |x, best| x < best),
                #[allow(unreachable_patterns, reason = "only bools lack a reducer")]
                _ => return None,
            })
        };
    }
    macro_rules! integers {
        ($T:ty) => {
            kernels!($T, <$T>::MIN, <$T>::MAX, Ord::max, Ord::min, <$T>::wrapping_add, <$T>::wrapping_mul)
        };
    }
    macro_rules! floats {
        ($T:ty) => {{ kernels!($T, <$T>::NEG_INFINITY, <$T>::INFINITY, maximum, minimum, |a, b| a + b, |a, b| a * b) }};
    }
    match dtype {
        DType::F32 => floats!(f32),
        DType::F64 => floats!(f64),
        DType::I32 => integers!(i32),
        DType::I64 => integers!(i64),
        DType::U64 => integers!(u64),
        DType::Bool => kernels!(u8, 0, 1, Ord::max, Ord::min),
        _ => None,
    }
}

/// # Safety
/// The lines and their results are of `T`.
#[inline(always)]
unsafe fn fold<T: Copy>(lines: &Lines, identity: T, join: impl Fn(T, T) -> T) {
    let (first, results) = (lines.first.cast::<T>(), lines.results.cast::<T>());
    let Size { count, apart, len, step } = lines.size;
    let unit = size_of::<T>() as isize;
    // SAFETY: every element and result that is touched belongs to the lines.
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
unsafe fn find<T: Copy>(lines: &Lines, worst: T, better: impl Fn(T, T) -> bool) {
    let Size { count, apart, len, step } = lines.size;
    for line in 0..count {
        let (mut best, mut position) = (worst, 0);
        for i in 0..len as isize {
            // SAFETY: the element belongs to the line.
            let x = unsafe { *lines.first.offset(line as isize * apart + i * step).cast::<T>() };
            (best, position) = if better(x, best) { (x, i) } else { (best, position) };
        }
        // SAFETY: each line has a result.
        unsafe { *lines.results.cast::<i64>().add(line) = position as i64 };
    }
}
