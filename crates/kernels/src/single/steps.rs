//! The steps that apply a scalar function: once, or in a loop that the compiler vectorises.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::blocks::{BlockOperand, Blocks, MatrixBlock};
use crate::elementwise::{Domain, Func};
use base::error::{Error, Result, error};
use runtime::{BoxedStep, Frame, Loc, Operand, Step, Target};

/// What a step is made from.
pub struct TermOperands<'a> {
    pub func: Func,
    pub target: Target,
    /// The arguments, then the result. A function of fewer than three arguments repeats its last.
    pub operands: [&'a Operand; 4],
}

/// Makes the step of one function on one dtype.
pub type StepFactory = fn(&TermOperands) -> BoxedStep;

/// Why integers have no result.
#[cold]
fn fault(func: Func) -> Error {
    func.domain().map_or_else(|| error!(Internal, "{func:?} has failed"), Domain::error)
}

/// A function of elements that captures nothing, and also says whether it has failed. The arguments that it lacks are
/// `()`.
pub(super) trait ElementFn<A, B, C, R>: Fn(A, B, C) -> (R, bool) + Copy + Send + Sync + 'static {}

impl<A, B, C, R, F: Fn(A, B, C) -> (R, bool) + Copy + Send + Sync + 'static> ElementFn<A, B, C, R> for F {}

/// The step of a function of one element.
pub(super) fn one<A: Copy + 'static, B: Copy + 'static, C: Copy + 'static, R: 'static>(
    term: &TermOperands,
    function: impl ElementFn<A, B, C, R>,
) -> BoxedStep {
    term.target.memory.boxed(OneElement {
        locs: term.operands.map(|operand| operand.loc),
        func: term.func,
        function,
        types: PhantomData,
    })
}

struct OneElement<F, Types> {
    locs: [Loc; 4],
    func: Func,
    function: F,
    types: PhantomData<fn(Types)>,
}

impl<A: Copy, B: Copy, C: Copy, R, F: ElementFn<A, B, C, R>> Step for OneElement<F, (A, B, C, R)> {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let [a, b, c, result] = self.locs;
        // SAFETY: `find` chose these types for the operands' dtypes, and each operand is valid by the contract of
        // `Step::run`.
        unsafe {
            let (value, failed) = (self.function)(*frame.at(a), *frame.at(b), *frame.at(c));
            frame.at::<R>(result).write(value);
            if failed { Err(fault(self.func)) } else { Ok(()) }
        }
    }
}

/// The step of a function of any count of elements.
pub(super) fn many<A: Copy + 'static, B: Copy + 'static, C: Copy + 'static, R: 'static, F: ElementFn<A, B, C, R>>(
    term: &TermOperands,
    function: F,
) -> BoxedStep {
    if term.operands[3].layout.len() == 1 {
        return one(term, function);
    }
    let arguments = 1 + usize::from(size_of::<B>() > 0) + usize::from(size_of::<C>() > 0);
    let dense = match term.target.level {
        // These loops wait for memory, so that wider vectors would not repay a third copy of each.
        #[cfg(target_arch = "x86_64")]
        runtime::SimdLevel::Avx2 | runtime::SimdLevel::Avx512 => dense_avx2::<A, B, C, R, F>,
        _ => dense::<A, B, C, R, F> as RowLoop,
    };
    Looped::step(term, arguments, dense, strided::<A, B, C, R, F>)
}

/// Elements of valid operands at even distances, in bytes. The results are consecutive.
#[derive(Clone, Copy)]
struct ElementRow {
    at: [*mut u8; 4],
    strides: [isize; 3],
    len: usize,
}

/// Applies a function to a row of its types, and says whether it has failed anywhere.
type RowLoop = unsafe fn(&ElementRow) -> bool;

/// # Safety
/// A value of `F` has been made.
#[inline(always)]
unsafe fn instance<F: Copy>() -> F {
    const { assert!(size_of::<F>() == 0) };
    // SAFETY: the type has no bytes, may be copied, and has a value by this function's contract.
    unsafe { std::mem::zeroed() }
}

/// The [`RowLoop`] for any row.
unsafe fn strided<A: Copy, B: Copy, C: Copy, R, F: ElementFn<A, B, C, R>>(row: &ElementRow) -> bool {
    let ElementRow { at: [a, b, c, result], strides, len } = *row;
    let mut any = false;
    for i in 0..len as isize {
        // SAFETY: `many` was given a value of `F`, and `Looped::apply` passes a row with `len` elements at each stride.
        unsafe {
            let a = a.offset(i * strides[0]);
            let b = b.offset(i * strides[1]);
            let c = c.offset(i * strides[2]);
            let (value, failed) = instance::<F>()(*a.cast(), *b.cast(), *c.cast());
            result.cast::<R>().offset(i).write(value);
            any |= failed;
        }
    }
    any
}

/// The [`RowLoop`] for arguments that are consecutive and do not overlap the results, which the compiler vectorises.
#[inline(always)]
unsafe fn dense<A: Copy, B: Copy, C: Copy, R, F: ElementFn<A, B, C, R>>(row: &ElementRow) -> bool {
    /// Only as parameters do the slices tell the compiler that they do not overlap.
    #[inline]
    fn apply<A: Copy, B: Copy, C: Copy, R>(
        function: impl ElementFn<A, B, C, R>,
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
    let ElementRow { at: [a, b, c, results], len, .. } = *row;
    // SAFETY: `many` was given a value of `F`. `Looped` calls this loop only on `len` consecutive elements of each
    // operand, with arguments that do not overlap the results.
    unsafe {
        let a = from_raw_parts(a.cast(), len);
        let b = from_raw_parts(b.cast(), len);
        let c = from_raw_parts(c.cast(), len);
        apply(instance::<F>(), a, b, c, from_raw_parts_mut(results.cast(), len))
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn dense_avx2<A: Copy, B: Copy, C: Copy, R, F: ElementFn<A, B, C, R>>(row: &ElementRow) -> bool {
    // SAFETY: `Looped` passes the rows that it would pass to `dense`.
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
    dense: RowLoop,
    strided: RowLoop,
}

impl Looped {
    #[inline(never)]
    fn step(term: &TermOperands, arguments: usize, dense: RowLoop, strided: RowLoop) -> BoxedStep {
        term.target.memory.boxed(Self {
            blocks: Blocks::new(term.target.memory, term.operands.into_iter()),
            func: term.func,
            arguments,
            dense,
            strided,
        })
    }

    /// The elements of a block that start at a row and a column.
    #[inline(always)]
    fn row(&self, block: &MatrixBlock<4>, [row, column]: [usize; 2], len: usize) -> ElementRow {
        let places = &self.blocks.places[..4];
        let offset = |place: &BlockOperand| row as isize * place.row + column as isize * place.column;
        let at = std::array::from_fn(|index| block.at[index].wrapping_offset(offset(&places[index])));
        ElementRow { at, strides: std::array::from_fn(|index| places[index].column), len }
    }

    /// Says whether the function has failed anywhere in the block.
    ///
    /// # Safety
    /// The block lies in the operands.
    unsafe fn apply(&self, block: &MatrixBlock<4>) -> bool {
        let places = &self.blocks.places[..4];
        let &MatrixBlock { at, rows, columns, .. } = block;
        let runs_on = |place: &BlockOperand| place.row == place.column * columns as isize;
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
            // SAFETY: the block lies in the operands by this function's contract. `height` rows fit a tile, and
            // `is_copied` marks each operand in which they are not consecutive.
            _ => return unsafe { self.apply_to_tiles(block, height, is_copied) },
        };
        // SAFETY: the row lies in the block, which lies in the operands by this function's contract. The match above
        // chooses the dense loop only if nothing must be copied.
        let apply = |row| unsafe { each(&self.row(block, [row, 0], columns)) };
        let mut failed = false;
        for row in 0..rows {
            failed |= apply(row);
        }
        failed
    }

    /// # Safety
    /// The block lies in the operands. `height` of its rows are one, or fit a tile, and they are consecutive in each
    /// operand that is not copied.
    #[inline(never)]
    unsafe fn apply_to_tiles(&self, block: &MatrixBlock<4>, height: usize, is_copied: [bool; 3]) -> bool {
        let (mut copies, mut failed) = ([const { MaybeUninit::<[u64; TILE]>::uninit() }; 3], false);
        for top in (0..block.rows).step_by(height) {
            for left in (0..block.columns).step_by(TILE) {
                let rows = height.min(block.rows - top);
                let columns = TILE.min(block.columns - left);
                let mut tile = self.row(block, [top, left], rows * columns);
                for index in (0..3).filter(|&index| is_copied[index]) {
                    let place = &self.blocks.places[index];
                    let copy = copies[index].as_mut_ptr().cast();
                    let moves_across = place.column != 0 && block.columns > TILE;
                    if moves_across || left == 0 && (top == 0 || place.row != 0) {
                        // SAFETY: the loops keep the tile within the block and within `TILE` elements, for which the
                        // copy has room.
                        unsafe { gather(tile.at[index], place, [rows, columns], copy) };
                    }
                    tile.at[index] = copy;
                }
                // SAFETY: the loop above has copied each argument that is not consecutive or is also the results.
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
unsafe fn gather(first: *const u8, place: &BlockOperand, size: [usize; 2], to: *mut u8) {
    unsafe fn words<T: Copy>(first: *const u8, place: &BlockOperand, [rows, columns]: [usize; 2], to: *mut u8) {
        // SAFETY: `gather` has this contract, and passes a `T` of the operand's element size.
        unsafe {
            let first = first.cast::<T>();
            let to = to.cast::<T>();
            if place.column == size_of::<T>() as isize && place.row == place.column * columns as isize {
                return to.copy_from_nonoverlapping(first, rows * columns);
            }
            for row in 0..rows {
                let from = first.byte_offset(row as isize * place.row);
                let to = to.add(row * columns);
                match place.column {
                    0 => from_raw_parts_mut(to.cast(), columns).fill(MaybeUninit::new(*from)),
                    step if step == size_of::<T>() as isize => to.copy_from_nonoverlapping(from, columns),
                    step => (0..columns).for_each(|i| to.add(i).write(*from.byte_offset(i as isize * step))),
                }
            }
        }
    }
    // SAFETY: `words` has the contract of this function.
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
        let work = |block: MatrixBlock<4>| {
            // SAFETY: `Blocks::each` gives only blocks that lie in the operands.
            if unsafe { self.apply(&block) } {
                failed.store(true, Ordering::Relaxed);
            }
        };
        // SAFETY: the operands are valid in the frame, by the contract of `Step::run`.
        unsafe { self.blocks.each(frame, work) }?;
        if failed.into_inner() { Err(fault(self.func)) } else { Ok(()) }
    }
}
