//! The steps that apply a scalar function: once, or in a loop that the compiler vectorises.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::atomic::{AtomicBool, Ordering};

use super::Work;
use crate::Func;
use crate::blocks::{Block, Blocks, Place};
use base::error::{Error, Result, error};
use runtime::{Frame, Loc, SimdLevel, Step};

/// Why integers have no result.
#[cold]
fn fault(func: Func) -> Error {
    match func {
        Func::Pow => error!(Failed, "an integer cannot be raised to a negative power"),
        _ => error!(Failed, "integer division by zero"),
    }
}

/// A function of elements that captures nothing, and also says whether it has failed. The arguments that it lacks are
/// `()`.
pub(super) trait Scalar<A, B, C, R>: Fn(A, B, C) -> (R, bool) + Copy + Send + Sync + 'static {}

impl<A, B, C, R, F: Fn(A, B, C) -> (R, bool) + Copy + Send + Sync + 'static> Scalar<A, B, C, R> for F {}

/// The step of a function of one element.
pub(super) fn one<A: Copy + 'static, B: Copy + 'static, C: Copy + 'static, R: 'static>(
    work: &Work,
    function: impl Scalar<A, B, C, R>,
) -> Box<dyn Step> {
    Box::new(One { locs: work.operands.map(|operand| operand.loc), func: work.func, function, types: PhantomData })
}

struct One<F, Types> {
    locs: [Loc; 4],
    func: Func,
    function: F,
    types: PhantomData<fn(Types)>,
}

impl<A: Copy, B: Copy, C: Copy, R, F: Scalar<A, B, C, R>> Step for One<F, (A, B, C, R)> {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let [a, b, c, result] = self.locs;
        // SAFETY: each operand holds one element of its type.
        unsafe {
            let (value, failed) = (self.function)(*frame.at(a), *frame.at(b), *frame.at(c));
            frame.at::<R>(result).write(value);
            if failed { Err(fault(self.func)) } else { Ok(()) }
        }
    }
}

/// The step of a function of any count of elements.
pub(super) fn many<A: Copy + 'static, B: Copy + 'static, C: Copy + 'static, R: 'static, F: Scalar<A, B, C, R>>(
    work: &Work,
    function: F,
) -> Box<dyn Step> {
    if work.operands[3].layout.len() == 1 {
        return one(work, function);
    }
    let arguments = 1 + usize::from(size_of::<B>() > 0) + usize::from(size_of::<C>() > 0);
    let dense = match work.level {
        // These loops wait for memory, so that wider vectors would not repay a third copy of each.
        #[cfg(target_arch = "x86_64")]
        SimdLevel::Avx2 | SimdLevel::Avx512 => dense_avx2::<A, B, C, R, F>,
        _ => dense::<A, B, C, R, F> as Loop,
    };
    Looped::step(work, arguments, dense, strided::<A, B, C, R, F>)
}

/// Elements of valid operands at even distances, in bytes. The results are consecutive.
#[derive(Clone, Copy)]
struct Row {
    at: [*mut u8; 4],
    strides: [isize; 3],
    len: usize,
}

/// Applies a function to a row of its types, and says whether it has failed anywhere.
type Loop = unsafe fn(&Row) -> bool;

/// # Safety
/// A value of `F` has been made.
#[inline(always)]
unsafe fn conjure<F: Copy>() -> F {
    const { assert!(size_of::<F>() == 0) };
    // SAFETY: the type has a value and no bytes, and may be copied.
    unsafe { std::mem::zeroed() }
}

/// The [`Loop`] for any row.
unsafe fn strided<A: Copy, B: Copy, C: Copy, R, F: Scalar<A, B, C, R>>(row: &Row) -> bool {
    let (Row { at: [a, b, c, result], strides, len }, mut any) = (*row, false);
    for i in 0..len as isize {
        // SAFETY: `many` was given the function, and every operand has `len` elements at its stride.
        unsafe {
            let (a, b, c) = (a.offset(i * strides[0]), b.offset(i * strides[1]), c.offset(i * strides[2]));
            let (value, failed) = conjure::<F>()(*a.cast(), *b.cast(), *c.cast());
            result.cast::<R>().offset(i).write(value);
            any |= failed;
        }
    }
    any
}

/// The [`Loop`] for arguments that are consecutive and do not overlap the results, which the compiler vectorises.
#[inline(always)]
unsafe fn dense<A: Copy, B: Copy, C: Copy, R, F: Scalar<A, B, C, R>>(row: &Row) -> bool {
    /// Only as parameters do the slices tell the compiler that they do not overlap.
    #[inline]
    fn apply<A: Copy, B: Copy, C: Copy, R>(
        function: impl Scalar<A, B, C, R>,
        a: &[A],
        b: &[B],
        c: &[C],
        results: &mut [MaybeUninit<R>],
    ) -> bool {
        let mut any = false;
        for (i, result) in results.iter_mut().enumerate() {
            let (value, failed) = function(a[i], b[i], c[i]);
            result.write(value);
            any |= failed;
        }
        any
    }
    let Row { at: [a, b, c, results], len, .. } = *row;
    // SAFETY: `many` was given the function, and the caller vouches for the row.
    unsafe {
        let (a, b, c) = (from_raw_parts(a.cast(), len), from_raw_parts(b.cast(), len), from_raw_parts(c.cast(), len));
        apply(conjure::<F>(), a, b, c, from_raw_parts_mut(results.cast(), len))
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn dense_avx2<A: Copy, B: Copy, C: Copy, R, F: Scalar<A, B, C, R>>(row: &Row) -> bool {
    // SAFETY: the caller vouches for the row.
    unsafe { dense::<A, B, C, R, F>(row) }
}

/// The elements that an argument is copied by, where the dense loop cannot read it in place.
const TILE: usize = 512;

/// Fewer elements are done before they could have been copied.
const FEW: usize = 24;

struct Looped {
    blocks: Blocks,
    func: Func,
    arguments: usize,
    dense: Loop,
    strided: Loop,
}

impl Looped {
    #[inline(never)]
    fn step(work: &Work, arguments: usize, dense: Loop, strided: Loop) -> Box<dyn Step> {
        Box::new(Self { blocks: Blocks::new(work.operands.into_iter()), func: work.func, arguments, dense, strided })
    }

    /// The elements of a block that start at a row and a column.
    #[inline(always)]
    fn row(&self, block: &Block<4>, [row, column]: [usize; 2], len: usize) -> Row {
        let places = &self.blocks.places[..4];
        let offset = |place: &Place| row as isize * place.row + column as isize * place.column;
        let at = std::array::from_fn(|index| block.at[index].wrapping_offset(offset(&places[index])));
        Row { at, strides: std::array::from_fn(|index| places[index].column), len }
    }

    /// Says whether the function has failed anywhere in the block.
    ///
    /// # Safety
    /// The block lies in the operands.
    unsafe fn apply(&self, block: &Block<4>) -> bool {
        let (places, &Block { at, rows, columns, .. }) = (&self.blocks.places[..4], block);
        let runs_on = |place: &Place| place.row == place.column * columns as isize;
        // Short rows are taken together, as one long one.
        let height = if rows > 1 && runs_on(&places[3]) { (TILE / columns).clamp(1, rows) } else { 1 };
        let is_copied = std::array::from_fn(|index| {
            let place = &places[index];
            let is_dense = place.column == place.size as isize && (height == 1 || runs_on(place));
            index < self.arguments && (!is_dense || at[index] == at[3])
        });
        let each = match is_copied {
            _ if height * columns < FEW => self.strided,
            [false, false, false] if height == 1 => self.dense,
            // SAFETY: the caller vouches for the block.
            _ => return unsafe { self.apply_to_tiles(block, height, is_copied) },
        };
        // SAFETY: the row lies in the block, and the dense loop is chosen only if it suits.
        (0..rows).fold(false, |failed, row| failed | unsafe { each(&self.row(block, [row, 0], columns)) })
    }

    /// # Safety
    /// The block lies in the operands. `height` of its rows are one, or fit a tile, and they are consecutive in each
    /// operand that is not copied.
    #[inline(never)]
    unsafe fn apply_to_tiles(&self, block: &Block<4>, height: usize, is_copied: [bool; 3]) -> bool {
        let (mut copies, mut failed) = ([const { MaybeUninit::<[u64; TILE]>::uninit() }; 3], false);
        for top in (0..block.rows).step_by(height) {
            for left in (0..block.columns).step_by(TILE) {
                let (rows, columns) = (height.min(block.rows - top), TILE.min(block.columns - left));
                let mut tile = self.row(block, [top, left], rows * columns);
                for index in (0..3).filter(|&index| is_copied[index]) {
                    let (place, copy) = (&self.blocks.places[index], copies[index].as_mut_ptr().cast());
                    let moves_across = place.column != 0 && block.columns > TILE;
                    if moves_across || left == 0 && (top == 0 || place.row != 0) {
                        // SAFETY: the tile lies in the argument, and the copy has room for it.
                        unsafe { gather(tile.at[index], place, [rows, columns], copy) };
                    }
                    tile.at[index] = copy;
                }
                // SAFETY: every argument is now consecutive, and apart from the results.
                failed |= unsafe { (self.dense)(&tile) };
            }
        }
        failed
    }
}

/// Copies so many rows and columns of an operand to consecutive elements.
///
/// # Safety
/// They lie in the operand, from `first` on, and `to` has room for them.
unsafe fn gather(first: *const u8, place: &Place, size: [usize; 2], to: *mut u8) {
    unsafe fn words<T: Copy>(first: *const u8, place: &Place, [rows, columns]: [usize; 2], to: *mut u8) {
        // SAFETY: as for `gather`.
        unsafe {
            let (first, to) = (first.cast::<T>(), to.cast::<T>());
            if place.column == size_of::<T>() as isize && place.row == place.column * columns as isize {
                return to.copy_from_nonoverlapping(first, rows * columns);
            }
            for (from, to) in (0..rows).map(|row| (first.byte_offset(row as isize * place.row), to.add(row * columns)))
            {
                match place.column {
                    0 => from_raw_parts_mut(to.cast(), columns).fill(MaybeUninit::new(*from)),
                    step if step == size_of::<T>() as isize => to.copy_from_nonoverlapping(from, columns),
                    step => (0..columns).for_each(|i| to.add(i).write(*from.byte_offset(i as isize * step))),
                }
            }
        }
    }
    // SAFETY: the caller vouches for both.
    unsafe {
        match place.size {
            1 => words::<u8>(first, place, size, to),
            2 => words::<u16>(first, place, size, to),
            4 => words::<u32>(first, place, size, to),
            _ => words::<u64>(first, place, size, to),
        }
    }
}

impl Step for Looped {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let failed = AtomicBool::new(false);
        let work = |block: Block<4>| {
            // SAFETY: the block lies in the operands.
            if unsafe { self.apply(&block) } {
                failed.store(true, Ordering::Relaxed);
            }
        };
        // SAFETY: the operands are valid in the frame.
        unsafe { self.blocks.each(frame, work) }?;
        if failed.into_inner() { Err(fault(self.func)) } else { Ok(()) }
    }
}
