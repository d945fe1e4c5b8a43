//! Products and convolutions of bytes. Their sums are exact on every processor, and wrap as int32 does.
//!
//! A block of rows is staged in scratch, multiplied by a few panels of weights at a time, and finished while the sums are
//! in the nearest cache. Zero points are taken off the sums afterwards, so the tiles multiply plain bytes.

mod depthwise;
mod finish;
mod grid;
mod stage;
mod sums;
mod tile;
mod windows;

use std::mem::MaybeUninit;

pub use grid::grid;
pub use sums::column_sums;

use self::depthwise::{ChannelSums, Depthwise};
use self::finish::Finishing;
use self::stage::{Stage, StagedRow, StagedRows, Staging, TAIL_BYTES};
use self::tile::{DotKernel, IntegerTiles, Prefetch};
use self::windows::Windows;
use super::narrow::{Encoding, WIDTH, WordCopy};
use super::vector::Direction;
use super::window::Window;
use crate::simd::{lanes_of, routine_f32};
use base::error::{Result, error};
use base::tensor::{ALIGN, DType};
use runtime::{BoxedStep, Frame, Loc, Operand, Split, Step, StepVec, Target, partition};

/// The most rows that are staged at once. Every height of tile divides it.
const BLOCK_ROWS: usize = 48;

/// The most panels that are multiplied before they are finished.
const MOST_PANELS: usize = 8;

/// What an operand does. A result is `((row - Zero) · (column - WeightZero) + Bias) * (RowFactor * ColumnFactor) +
/// Addend + Residual`, where any may be absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Float32 `[groups, rows]`.
    Zero,
    /// Float32 `[groups, rows]`, by which rows of float32 are quantised. Without it, each row gets the grid that spans
    /// it, whose scale joins its factor.
    Scale,
    /// Int32 `[groups, columns]`, as [`column_sums`] gives it. It is needed.
    ColumnSums,
    /// Int32 `[groups, columns]`, for the weights as signed bytes.
    WeightZero,
    /// Int32 `[groups, columns]`.
    Bias,
    /// Float32 `[groups, rows]`.
    RowFactor,
    /// Float32 `[groups, columns]`.
    ColumnFactor,
    /// Float32 `[groups, rows, columns]`.
    Addend,
    /// As [`Role::Addend`].
    Residual,
}

const ROLES: usize = Role::Residual as usize + 1;

impl Role {
    /// Whether it has an element for each row, and whether for each column. Those of columns are neighbours.
    pub fn axes(self) -> [bool; 2] {
        match self {
            Self::Zero | Self::Scale | Self::RowFactor => [true, false],
            Self::Addend | Self::Residual => [true, true],
            _ => [false, true],
        }
    }
}

/// How floats become codes: divided, rounded to the nearest integer, shifted, and clamped.
#[derive(Clone, Copy, Debug)]
pub struct Requantisation {
    pub divisor: f32,
    pub zero: f32,
    pub bounds: [f32; 2],
}

/// The operands and the epilogue of an integer product.
pub struct IntegerOperands<'a> {
    /// Bytes or float32 `[groups, rows, k]` or, with a window, bytes `[groups, batch, depth, height, width, channels]`.
    /// Elements along the last axis are neighbours.
    pub x: &'a Operand,
    /// Bytes `[groups, k, columns]` of any strides, or those as [`pack_narrow`](super::pack_narrow) writes them, or
    /// dense int32 `[taps, channels]`, which makes it a depthwise convolution of one group.
    pub weights: &'a Operand,
    pub window: Option<&'a Window>,
    pub sides: &'a [(Role, &'a Operand)],
    pub clamp: Option<[f32; 2]>,
    /// For an output of bytes.
    pub requantisation: Option<Requantisation>,
}

#[derive(Clone, Copy)]
enum Method {
    /// Weights that are not packed are copied into scratch a panel at a time.
    Dots {
        kernel: DotKernel,
        copy: Option<unsafe fn(&WordCopy)>,
    },
    Depthwise(unsafe fn(&ChannelSums)),
}

/// An operand, with its bytes from group to group and from row to row.
#[derive(Clone, Copy)]
struct Placed {
    loc: Loc,
    strides: [isize; 2],
}

/// The elements of a [`Role`] from a task's first row on.
#[derive(Clone, Copy)]
struct Side {
    /// Null if there is no such operand.
    start: *const f32,
    stride: isize,
}

impl Side {
    #[inline(always)]
    fn is_absent(self) -> bool {
        self.start.is_null()
    }

    #[inline(always)]
    fn row(self, number: usize) -> *const f32 {
        self.start.wrapping_byte_offset(number as isize * self.stride)
    }

    /// # Safety
    /// The task has the row.
    #[inline(always)]
    unsafe fn of_row(self, number: usize, otherwise: f32) -> f32 {
        // SAFETY: the operand has each of the task's rows.
        if self.is_absent() { otherwise } else { unsafe { *self.row(number) } }
    }
}

/// A block of rows of one group.
struct Task {
    top: usize,
    rows: usize,
    /// Where the group starts.
    x: *const u8,
    weights: *const u8,
    sides: [Side; ROLES],
    /// Where the first row starts.
    out: *mut u8,
    sums: *mut i32,
    panel: *mut u32,
    staged: *mut u8,
}

impl Task {
    #[inline(always)]
    fn side(&self, role: Role) -> Side {
        self.sides[role as usize]
    }
}

struct IntegerStep {
    method: Method,
    stage: unsafe fn(&Staging),
    finish: unsafe fn(&Finishing),
    windows: Windows,
    /// Where each tap lies in a staged row of a depthwise convolution.
    staged_taps: StepVec<isize>,
    stages_unsigned: bool,
    x: Placed,
    x_dtype: DType,
    weights: Operand,
    sides: [Option<Placed>; ROLES],
    clamp: Option<[f32; 2]>,
    divisor: f32,
    /// The zero point and the bounds of an output of bytes.
    levels: Option<[f32; 3]>,
    out: Loc,
    out_dtype: DType,
    m: usize,
    n: usize,
    lanes: usize,
    /// The bytes from one staged row to the next.
    pitch: usize,
    /// The bytes of scratch for the sums, and for a panel.
    scratch_parts: [usize; 2],
    /// The tasks that the rows of a group make, and that each block of rows makes.
    cuts: [usize; 2],
    split: Split,
    scratch: usize,
    direction: Direction,
}

impl IntegerStep {
    fn task(&self, slots: &[usize], number: usize, scratch: *mut u8) -> Task {
        let (group, block) =
            if self.cuts[0] == 1 { (number, 0) } else { (number / self.cuts[0], number % self.cuts[0]) };
        let top = block * BLOCK_ROWS;
        let at = |loc: Loc, bytes: isize| {
            std::ptr::with_exposed_provenance_mut::<u8>(slots[loc.slot].wrapping_add(loc.plus(bytes).offset))
        };
        let side = |placed: Option<Placed>| match placed {
            Some(Placed { loc, strides: [apart, stride] }) => {
                Side { start: at(loc, group as isize * apart + top as isize * stride).cast(), stride }
            }
            None => Side { start: std::ptr::null(), stride: 0 },
        };
        let weights_apart = self.weights.layout.strides[0] * self.weights.dtype.size() as isize;
        Task {
            top,
            rows: BLOCK_ROWS.min(self.m - top),
            x: at(self.x.loc, group as isize * self.x.strides[0]),
            weights: at(self.weights.loc, group as isize * weights_apart),
            sides: self.sides.map(side),
            out: at(self.out, ((group * self.m + top) * self.n * self.out_dtype.size()) as isize),
            sums: scratch.cast(),
            panel: scratch.wrapping_add(self.scratch_parts[0]).cast(),
            staged: scratch.wrapping_add(self.scratch_parts[0] + self.scratch_parts[1]),
        }
    }

    /// Computes one of the parts into which the task's columns are cut.
    ///
    /// # Safety
    /// The task's addresses are valid.
    unsafe fn compute(&self, task: &Task, part: usize, backwards: bool) {
        let width = WIDTH * self.lanes;
        let panels = partition(part, self.cuts[1], self.n.div_ceil(width));
        let is_copied = matches!(self.method, Method::Dots { copy: Some(_), .. });
        let together = if is_copied { 1 } else { (BLOCK_ROWS / task.rows).min(MOST_PANELS) };
        let sums_pitch = together * width;
        let mut rows: StagedRows = [MaybeUninit::uninit(); BLOCK_ROWS];
        let rows = std::ptr::slice_from_raw_parts_mut(rows.as_mut_ptr().cast::<StagedRow>(), task.rows);
        // SAFETY: the task is valid by this function's contract, `Stage` writes each row before the others read it, and
        // the sums have room for a block's rows of one panel, which is no less than these rows of `together`.
        unsafe {
            (self.stage)(&Staging { step: self, task, rows: rows.cast() });
            let count = panels.len().div_ceil(together);
            for number in 0..count {
                let first = panels.start + together * if backwards { count - 1 - number } else { number };
                let left = first * width;
                let columns = self.n.min(panels.end.min(first + together) * width) - left;
                match self.method {
                    Method::Dots { kernel, copy } => self.multiply(task, kernel, copy, [left, columns], sums_pitch),
                    Method::Depthwise(routine) => routine(&ChannelSums {
                        rows,
                        taps: self.staged_taps.len(),
                        weights: task.weights.cast(),
                        channels: self.n,
                        left,
                        columns,
                        sums: task.sums,
                        sums_pitch,
                    }),
                }
                (self.finish)(&Finishing { step: self, task, rows, left, columns, sums_pitch });
            }
        }
    }

    /// Writes the sums of the staged rows and so many columns, which are one panel if they are copied.
    ///
    /// # Safety
    /// As for [`IntegerStep::compute`].
    unsafe fn multiply(
        &self,
        task: &Task,
        kernel: DotKernel,
        copy: Option<unsafe fn(&WordCopy)>,
        [left, columns]: [usize; 2],
        sums_pitch: usize,
    ) {
        let k = self.windows.k();
        let words = k.div_ceil(4);
        let width = WIDTH * self.lanes;
        let mut b = task.weights.cast::<u32>().wrapping_add(left * words);
        let next = b.wrapping_add(columns * words).cast();
        let mut prefetch = Prefetch { first: next, step: ALIGN as isize, tiles: 4 * width / ALIGN };
        // SAFETY: the weights have these columns, and the scratch has room for a panel and for their sums.
        unsafe {
            if let Some(copy) = copy {
                let strides = [self.weights.layout.strides[1], self.weights.layout.strides[2]];
                let from = task.weights.offset(left as isize * strides[1]);
                let excess = Encoding::Int8.excess(self.weights.dtype);
                copy(&WordCopy { encoding: Encoding::Int8, excess, from, strides, rows: k, columns, to: task.panel });
                b = task.panel;
                prefetch =
                    Prefetch { first: from.wrapping_offset(ALIGN as isize * strides[1]), step: strides[0], tiles: 4 };
            }
            let vectors = columns.div_ceil(self.lanes);
            let mut tiles = IntegerTiles {
                rows: task.rows,
                a: task.staged,
                pitch: self.pitch,
                plane: self.pitch / 2,
                panels: vectors / WIDTH,
                b,
                words,
                sums: task.sums,
                sums_pitch,
                prefetch,
            };
            kernel.tiles[WIDTH - 1](&tiles);
            if let Some(narrower) = (vectors % WIDTH).checked_sub(1) {
                tiles.b = b.add(tiles.panels * width * words);
                tiles.sums = task.sums.add(tiles.panels * width);
                tiles.panels = 1;
                kernel.tiles[narrower](&tiles);
            }
        }
    }
}

impl Step for IntegerStep {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let backwards = self.direction.turn(frame);
        let slots = &frame.slots[..];
        // SAFETY: the operands and the scratch are valid by the contract of `Step::run`. `Split` gives out each task
        // once, and tasks write different elements.
        self.split.run(frame, frame.scratch.as_ptr(), |number, scratch| unsafe {
            let task = self.task(slots, number / self.cuts[1], scratch);
            self.compute(&task, number % self.cuts[1], backwards);
        })
    }

    fn scratch(&self) -> usize {
        self.scratch
    }
}

/// The dense `out`, `[groups, rows.., columns]`, is int32 sums, float32, or bytes. Nothing is empty.
pub fn integer_product(target: Target, operands: &IntegerOperands<'_>, out: &Operand) -> Result<BoxedStep> {
    let &IntegerOperands { x, weights, window, clamp, requantisation, .. } = operands;
    let level = target.level;
    let lanes = lanes_of(level, DType::F32);
    let width = WIDTH * lanes;
    let groups = out.layout.shape[0];
    let n = out.layout.shape[out.layout.shape.len() - 1];
    let m = out.layout.len() / (groups * n);
    let windows = Windows::new(target.memory, x, window, out);
    let k = windows.k();
    let plane = (k + TAIL_BYTES).next_multiple_of(TAIL_BYTES);
    let kernel = DotKernel::new(level);
    let (method, staged_taps, stages_unsigned, depth) = if weights.dtype == DType::I32 {
        let is_unsigned = x.dtype == DType::U8;
        let routine = if is_unsigned { routine_f32::<Depthwise<u8>> } else { routine_f32::<Depthwise<i8>> };
        let taps = target.memory.collect((0..k as isize).step_by(n));
        (Method::Depthwise(routine(level)), taps, is_unsigned, 4 * k / n)
    } else {
        let copy = (weights.dtype.size() == 1).then(|| routine_f32::<WordCopy>(level));
        (Method::Dots { kernel, copy }, target.memory.vec(), kernel.is_unsigned, k)
    };
    let pitch = if staged_taps.is_empty() && kernel.split.is_some() { 2 * plane } else { plane };
    let panel_bytes = if weights.dtype.size() == 1 { k.next_multiple_of(4) * width } else { 0 };
    let scratch_parts = [BLOCK_ROWS * width * size_of::<i32>(), panel_bytes.next_multiple_of(ALIGN)];
    let thread_scratch = (scratch_parts[0] + scratch_parts[1] + m.min(BLOCK_ROWS) * pitch).next_multiple_of(ALIGN);

    let row_cycles = (depth / 4 + 4).saturating_mul(n.div_ceil(lanes));
    let threads = Split::threads_for(target, row_cycles.saturating_mul(groups * m));
    let blocks = m.div_ceil(BLOCK_ROWS);
    let wanted = if threads > 1 { (4 * threads).div_ceil(groups * blocks) } else { 1 };
    // A task is short enough for a cancellation to be noticed soon.
    let parts = wanted.max(row_cycles.saturating_mul(m.min(BLOCK_ROWS)) >> 22).min(n.div_ceil(width));

    let mut sides = [None; ROLES];
    for &(role, operand) in operands.sides {
        let strides = &operand.layout.strides;
        let down = if role.axes()[0] { strides[1] } else { 0 };
        sides[role as usize] = Some(Placed { loc: operand.loc, strides: [4 * strides[0], 4 * down] });
    }
    sides[Role::ColumnSums as usize].ok_or_else(|| error!(Internal, "an integer product lacks its column sums"))?;
    Ok(target.memory.boxed(IntegerStep {
        method,
        stage: routine_f32::<Stage>(level),
        finish: routine_f32::<Finishing>(level),
        windows,
        staged_taps,
        stages_unsigned,
        x: Placed { loc: x.loc, strides: [x.layout.strides[0] * x.dtype.size() as isize, 0] },
        x_dtype: x.dtype,
        weights: weights.clone(),
        sides,
        clamp,
        divisor: requantisation.map_or(1.0, |to| to.divisor),
        levels: requantisation.map(|to| [to.zero, to.bounds[0], to.bounds[1]]),
        out: out.loc,
        out_dtype: out.dtype,
        m,
        n,
        lanes,
        pitch,
        scratch_parts,
        cuts: [blocks, parts],
        split: Split::new(groups * blocks * parts, threads, thread_scratch),
        scratch: threads * thread_scratch,
        direction: Direction::new(if m == 1 { depth * n } else { 0 }),
    }))
}
