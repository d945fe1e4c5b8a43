//! How narrow numbers enter and leave a chain of float32, in which each is a float32 that has been rounded.

use std::marker::PhantomData;

use super::calls::{CalleeArgs, ChainCallee};
use crate::simd::{Float, Isa, Routine, lanes, with_isa};
use crate::stored::{MOST_LANES, Stored};
use base::tensor::{DType, bf16, f16};
use runtime::SimdLevel;

/// The callees for one dtype.
pub struct Conversions {
    /// Fills the tile.
    pub load: ChainCallee,
    /// Writes the tile to consecutive elements.
    pub store: ChainCallee,
    /// Replaces the tile by what storing and loading it would give.
    pub round: ChainCallee,
}

impl Conversions {
    /// None for a dtype that does not join chains in this way.
    pub fn of(level: SimdLevel, dtype: DType) -> Option<Self> {
        Some(match dtype {
            DType::F16 => Self::new::<f16>(level),
            DType::BF16 => Self::new::<bf16>(level),
            DType::U8 => Self::new::<u8>(level),
            DType::I8 => Self::new::<i8>(level),
            _ => return None,
        })
    }

    fn new<N: Stored>(level: SimdLevel) -> Self {
        with_isa!(level, S => Self {
            load: S::call::<Load<N>, f32>,
            store: S::call::<Store<N>, f32>,
            round: S::call::<Round<N>, f32>,
        })
    }
}

struct Load<N>(PhantomData<N>);

impl<N: Stored> Routine for Load<N> {
    type Args = CalleeArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &CalleeArgs) {
        let len = call.len;
        let column = call.column;
        let width = lanes::<S, f32>();
        let whole = if column == size_of::<N>() as isize { len / width } else { 0 };
        for (to, from) in call.rows::<f32, N>() {
            // SAFETY: the interpreter gives a tile whose row is whole vectors, and an operand whose row has `len`
            // elements.
            unsafe {
                for first in (0..whole).map(|vector| vector * width) {
                    simd.store(to.add(first), N::widen(simd, from.add(first)));
                }
                for first in (whole..len.div_ceil(width)).map(|vector| vector * width) {
                    let mut elements = [*from; MOST_LANES];
                    let distinct = if column == 0 { 0 } else { width.min(len - first) };
                    for (element, at) in elements[..distinct].iter_mut().zip(first as isize..) {
                        *element = *from.byte_offset(at * column);
                    }
                    simd.store(to.add(first), N::widen(simd, elements.as_ptr()));
                }
            }
        }
    }
}

struct Store<N>(PhantomData<N>);

impl<N: Stored> Routine for Store<N> {
    type Args = CalleeArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &CalleeArgs) {
        let len = call.len;
        let width = lanes::<S, f32>();
        let whole = len / width;
        let rest = len % width;
        for (from, to) in call.rows::<f32, N>() {
            // SAFETY: the interpreter gives a tile whose row is whole vectors, and an operand whose row has `len`
            // elements.
            unsafe {
                for first in (0..whole).map(|vector| vector * width) {
                    N::narrow(simd, simd.load(from.add(first)), to.add(first));
                }
                if rest > 0 {
                    N::narrow_part(simd, simd.load(from.add(len - rest)), to.add(len - rest), rest);
                }
            }
        }
    }
}

struct Round<N>(PhantomData<N>);

impl<N: Stored> Routine for Round<N> {
    type Args = CalleeArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &CalleeArgs) {
        for at in call.vectors::<f32>(lanes::<S, f32>()) {
            let mut elements = [N::default(); MOST_LANES];
            // SAFETY: `CalleeArgs::vectors` gives whole vectors of the tile, and the array has room for the widest.
            unsafe {
                N::narrow(simd, simd.load(at), elements.as_mut_ptr());
                simd.store(at, N::widen(simd, elements.as_ptr()));
            }
        }
    }
}
