//! Bit masks of the elements that are not zero.

use fearless_simd::prelude::*;

use crate::simd::{Float, Isa, Vector, lanes};

/// The elements that one mask covers.
pub const WORD: usize = u64::BITS as usize;

type Bits<S, T> = <Vector<S, T> as SimdFloat<S>>::Bits;

/// A bit for each of up to `len` elements, from `offset` bytes into the rows, that is not zero in some row.
///
/// # Safety
/// The rows have that many elements there, or a word of them.
#[inline(always)]
pub unsafe fn nonzeros<S: Isa, T: Float, const ROWS: usize>(
    simd: S,
    rows: &[*mut T; ROWS],
    offset: isize,
    len: usize,
) -> u64 {
    let lanes = lanes::<S, T>();
    let zero = simd.splat(T::default());
    let mut zeros = 0;
    macro_rules! add_vector {
        ($at:expr, $load:ident $(, $part:ident)?) => {{
            let mut any: Bits<S, T> = zero.bitcast();
            for row in rows {
                // SAFETY: no load passes `len` elements or a word, which the rows have by this function's contract.
                any |= unsafe { simd.$load(row.byte_offset(offset).add($at) $(, $part)?) }.bitcast::<Bits<S, T>>();
            }
            zeros |= any.bitcast::<Vector<S, T>>().simd_eq(zero).to_bitmask() << $at;
        }};
    }
    if len >= WORD {
        for vector in 0..WORD / lanes {
            add_vector!(vector * lanes, load);
        }
        return !zeros;
    }
    for at in (0..len.div_ceil(lanes)).map(|vector| vector * lanes) {
        let part = simd.part::<T>(lanes.min(len - at));
        add_vector!(at, load_part, part);
    }
    !(zeros | u64::MAX << len)
}
