//! The work that a chain does out of line, on its accumulator laid out in memory.

use fearless_simd::prelude::*;

use crate::simd::{Float, Isa, Routine, Vector, lanes};

/// A tile and the matching elements of an operand. Distances are in bytes.
pub struct CalleeArgs {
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
pub type ChainCallee = unsafe fn(&CalleeArgs);

impl CalleeArgs {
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
    pub fn each<T, U>(&self, visit: impl Fn(*mut T, *mut U)) {
        let Self { len, column, .. } = *self;
        for (tile, other) in self.rows::<T, U>() {
            (0..len).for_each(|i| visit(tile.wrapping_add(i), other.wrapping_byte_offset(i as isize * column)));
        }
    }
}

/// Fills the tile from floats at any stride.
pub struct LoadStrided;

impl Routine for LoadStrided {
    type Args = CalleeArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(_: S, call: &CalleeArgs) {
        // SAFETY: the assembler uses this callee only for an input of `T`, and `each` stays within the tile and the
        // operand.
        call.each(|to: *mut T, from: *mut T| unsafe { *to = *from });
    }
}

/// Fills the tile from bools.
pub struct LoadBools;

impl Routine for LoadBools {
    type Args = CalleeArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &CalleeArgs) {
        let len = call.len;
        let column = call.column;
        let width = lanes::<S, T>();
        for (to, from) in call.rows::<T, u8>() {
            for first in (0..len).step_by(width) {
                // SAFETY: the interpreter gives a tile whose row is whole vectors, and an operand whose row has `len`
                // bools.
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
        // SAFETY: only AVX-512 has so many lanes, and `simd` proves the level.
        return bytemuck::cast(unsafe { std::arch::x86_64::_mm_maskz_set1_epi8(bits as u16, 1) });
    }
    let apart = (bits * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
    u128::from(((apart + 0x7f7f_7f7f_7f7f_7f7f) >> 7) & 0x0101_0101_0101_0101).to_le_bytes()
}

/// Writes the tile to consecutive bools.
pub struct StoreBools;

impl Routine for StoreBools {
    type Args = CalleeArgs;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, call: &CalleeArgs) {
        let len = call.len;
        let width = lanes::<S, T>();
        for (from, to) in call.rows::<T, u8>() {
            for first in (0..len).step_by(width) {
                // SAFETY: the interpreter gives a tile whose row is whole vectors, and an operand whose row has `len`
                // bools.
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
