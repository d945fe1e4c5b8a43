//! Products and convolutions of bytes. Their sums are exact on every processor, and wrap as int32 does.
//!
//! A block of rows is staged in scratch, multiplied by a few panels of weights at a time, and finished while the sums are
//! in the nearest cache. Zero points are taken off the sums afterwards, so the tiles multiply plain bytes.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod depthwise;
mod dots;
mod finish;
mod grid;
mod requantise;
mod stage;
mod sums;
mod tile;
mod windows;

use std::mem::MaybeUninit;

pub use dots::dot_kernel;
pub use grid::grid;
pub use requantise::{Requantisation, requantise};
pub use sums::column_sums;

use self::depthwise::{ChannelSums, Depthwise};
use self::finish::{CODES, FLOATS, Finish, Finishing, SUMS};
use self::stage::{Gather, Quantise, StagedRow, Staging, WindowPlace};
use self::tile::{DotKernel, IntegerTiles, Outlier, Prefetch, Preparation, TileRoutines};
use self::windows::Windows;
use super::narrow::{Encoding, NarrowFormat, WIDTH, WordCopy};
use super::operands::EmptyOutput;
use super::vector::Direction;
use super::window::Window;
use crate::simd::{lanes_of, routine_f32};
use base::error::{Result, error};
use base::tensor::{ALIGN, DType};
use runtime::{BoxedStep, Frame, Loc, Operand, Split, Step, StepVec, Target, partition};

/// The most rows that are staged at once. Every height of tile divides it.
const BLOCK_ROWS: usize = 48;

/// A staged row owns its bytes up to a multiple of this.
const ROW_UNIT: usize = 32;

/// So many panels are multiplied before they are finished, if the rows are few enough for their sums to have room.
const PANELS_OF_FEW_ROWS: usize = 16;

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
    #[inline(always)]
    pub fn axes(self) -> [bool; 2] {
        match self {
            Self::Zero | Self::Scale | Self::RowFactor => [true, false],
            Self::Addend | Self::Residual => [true, true],
            _ => [false, true],
        }
    }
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

/// The routine that copies a panel, and the bits that it inverts in each weight.
type PanelCopier = (unsafe fn(&WordCopy), u32);

/// How a block of staged rows is multiplied.
struct StagedDots {
    tiles: TileRoutines,
    outliers: *const [Outlier],
    copy: Option<PanelCopier>,
}

#[derive(Clone, Copy)]
enum Method {
    /// Weights that are not packed are copied into scratch a panel at a time.
    Dots {
        kernel: DotKernel,
        copy: Option<PanelCopier>,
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
    outliers: *mut Outlier,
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
    /// What staging adds to each code. A signed byte is 128 less than the unsigned one that it flips to.
    shift: i32,
    x: Placed,
    weights: Operand,
    sides: [Option<Placed>; ROLES],
    clamp: Option<[f32; 2]>,
    requantisation: Requantisation,
    out: Loc,
    out_dtype: DType,
    m: usize,
    n: usize,
    /// The vectors in a row of the output.
    vectors: usize,
    lanes: usize,
    /// The bytes from one staged row to the next.
    pitch: usize,
    /// The bytes of scratch for the sums, for a panel, and for the staged rows. Outliers follow.
    scratch_parts: [usize; 3],
    /// The tasks that the rows of a group make, and that each block of rows makes.
    cuts: [usize; 2],
    split: Split,
    scratch: usize,
    direction: Direction,
}

/// The quotient and the remainder. A recurrent cell has one task, and is short enough for a division to count.
#[inline(always)]
fn divided(number: usize, by: usize) -> (usize, usize) {
    if number < by { (0, number) } else { (number / by, number % by) }
}

impl IntegerStep {
    fn task(&self, slots: &[usize], number: usize, scratch: *mut u8) -> Task {
        let (group, block) = divided(number, self.cuts[0]);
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
            outliers: scratch.wrapping_add(self.scratch_parts.iter().sum()).cast(),
        }
    }

    /// Computes one of the parts into which the task's columns are cut.
    ///
    /// # Safety
    /// The task's addresses are valid.
    unsafe fn compute(&self, task: &Task, part: usize, backwards: bool) {
        let width = WIDTH * self.lanes;
        let all = self.vectors.div_ceil(WIDTH);
        let panels = if self.cuts[1] == 1 { 0..all } else { partition(part, self.cuts[1], all) };
        let is_copied = matches!(self.method, Method::Dots { copy: Some(_), .. });
        let together = if is_copied || task.rows * PANELS_OF_FEW_ROWS > BLOCK_ROWS { 1 } else { PANELS_OF_FEW_ROWS };
        let sums_pitch = together * width;
        let mut places = [MaybeUninit::<WindowPlace>::uninit(); BLOCK_ROWS];
        let places = places.as_mut_ptr().cast();
        let mut rows = [MaybeUninit::<StagedRow>::uninit(); BLOCK_ROWS];
        let rows = std::ptr::slice_from_raw_parts_mut(rows.as_mut_ptr().cast::<StagedRow>(), task.rows);
        // SAFETY: the task is valid by this function's contract, `stage` writes each row before the others read it, and
        // the sums have room for a block's rows of one panel, which is no less than these rows of `together`.
        unsafe {
            let dots = self.stage(&Staging { step: self, task, rows, places }, panels.len());
            let count = (panels.len() + together - 1) >> together.ilog2();
            for number in 0..count {
                let first = panels.start + together * if backwards { count - 1 - number } else { number };
                let left = first * width;
                let columns = self.n.min(panels.end.min(first + together) * width) - left;
                if let Some(dots) = &dots {
                    self.multiply(task, dots, [left, columns], sums_pitch);
                } else if let Method::Depthwise(routine) = self.method {
                    routine(&ChannelSums {
                        rows: std::ptr::slice_from_raw_parts(places, task.rows),
                        taps: self.staged_taps.len(),
                        weights: task.weights.cast(),
                        channels: self.n,
                        left,
                        columns,
                        sums: task.sums,
                        sums_pitch,
                    });
                }
                (self.finish)(&Finishing { step: self, task, rows, left, columns, sums_pitch });
            }
        }
    }

    /// Stages the task's rows for so many panels, and tells how to multiply them unless the product is depthwise.
    ///
    /// # Safety
    /// As for [`IntegerStep::compute`], and `staging` has room for the task's rows.
    unsafe fn stage(&self, staging: &Staging, panels: usize) -> Option<StagedDots> {
        // SAFETY: the task and the rows are valid by this function's contract, and `integer_product` sized the scratch
        // for a kernel that prepares them.
        unsafe {
            let task = &*staging.task;
            staging.note_rows();
            (self.stage)(staging);
            let Method::Dots { kernel, copy } = self.method else { return None };
            if !task.side(Role::WeightZero).is_absent() {
                staging.sum_rows(kernel.has_unsigned_rows);
            }
            let (tiles, outliers) = kernel.prepare.map_or((kernel.tiles, 0), |prepare| {
                let vectors = (panels * WIDTH).min(self.vectors);
                let len = self.windows.k();
                prepare(&Preparation {
                    rows: staging.rows,
                    bytes: task.staged,
                    pitch: self.pitch,
                    len,
                    vectors,
                    outliers: task.outliers,
                })
            });
            Some(StagedDots { tiles, outliers: std::ptr::slice_from_raw_parts(task.outliers, outliers), copy })
        }
    }

    /// Writes the sums of the staged rows and so many columns, which are one panel if they are copied.
    ///
    /// # Safety
    /// As for [`IntegerStep::compute`].
    unsafe fn multiply(&self, task: &Task, dots: &StagedDots, [left, columns]: [usize; 2], sums_pitch: usize) {
        let k = self.windows.k();
        let words = k.div_ceil(4);
        let width = WIDTH * self.lanes;
        let mut b = task.weights.cast::<u32>().wrapping_add(left * words);
        let next = b.wrapping_add(columns * words).cast();
        let mut prefetch = Prefetch { first: next, step: ALIGN as isize, tiles: 4 * width / ALIGN };
        // SAFETY: the weights have these columns, and the scratch has room for a panel and for their sums.
        unsafe {
            if let Some((copy, flip)) = dots.copy {
                let strides = [self.weights.layout.strides[1], self.weights.layout.strides[2]];
                let from = task.weights.offset(left as isize * strides[1]);
                copy(&WordCopy { encoding: Encoding::Int8, flip, from, strides, rows: k, columns, to: task.panel });
                b = task.panel;
                prefetch =
                    Prefetch { first: from.wrapping_offset(ALIGN as isize * strides[1]), step: strides[0], tiles: 4 };
            }
            let vectors = (columns + self.lanes - 1) >> self.lanes.ilog2();
            let mut tiles = IntegerTiles {
                rows: task.rows,
                a: task.staged,
                pitch: self.pitch,
                panels: vectors / WIDTH,
                b,
                words,
                sums: task.sums,
                sums_pitch,
                prefetch,
                outliers: dots.outliers,
            };
            dots.tiles[WIDTH - 1](&tiles);
            if let Some(narrower) = (vectors % WIDTH).checked_sub(1) {
                tiles.b = b.add(tiles.panels * width * words);
                tiles.sums = task.sums.add(tiles.panels * width);
                tiles.panels = 1;
                dots.tiles[narrower](&tiles);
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
            let (block, part) = divided(number, self.cuts[1]);
            self.compute(&self.task(slots, block, scratch), part, backwards);
        })
    }

    fn scratch(&self) -> usize {
        self.scratch
    }
}

/// The dense `out`, `[groups, rows.., columns]`, is int32 sums, float32, or bytes.
pub fn integer_product(target: Target, operands: &IntegerOperands<'_>, out: &Operand) -> Result<BoxedStep> {
    let &IntegerOperands { x, weights, window, clamp, requantisation, .. } = operands;
    if out.layout.is_empty() {
        return Ok(target.memory.boxed(EmptyOutput));
    }
    let level = target.level;
    let lanes = lanes_of(level, DType::F32);
    let width = WIDTH * lanes;
    let groups = out.layout.shape[0];
    let n = out.layout.shape[out.layout.shape.len() - 1];
    let m = out.layout.len() / (groups * n);
    let windows = Windows::new(target.memory, x, window, out);
    let k = windows.k();
    let plane = k.next_multiple_of(ROW_UNIT);
    let kernel = dot_kernel(level);
    let (method, staged_taps, stages_unsigned, depth) = if weights.dtype == DType::I32 {
        let is_unsigned = x.dtype == DType::U8;
        let routine = if is_unsigned { routine_f32::<Depthwise<u8>> } else { routine_f32::<Depthwise<i8>> };
        let taps = target.memory.collect((0..k as isize).step_by(n));
        (Method::Depthwise(routine(level)), taps, is_unsigned, 4 * k / n)
    } else {
        let flip = NarrowFormat::of_integers(level, k).flip(weights.dtype);
        let copy = (weights.dtype.size() == 1).then(|| (routine_f32::<WordCopy>(level), flip));
        (Method::Dots { kernel, copy }, target.memory.vec(), kernel.has_unsigned_rows, k)
    };
    let is_prepared = staged_taps.is_empty() && kernel.prepare.is_some();
    let pitch = if is_prepared { 2 * plane } else { plane };
    let panel_bytes = if weights.dtype.size() == 1 { k.next_multiple_of(4) * width } else { 0 };
    let block = m.min(BLOCK_ROWS);
    let scratch_parts = [BLOCK_ROWS * width * size_of::<i32>(), panel_bytes.next_multiple_of(ALIGN), block * pitch];
    let outliers = if is_prepared { block * k.div_ceil(4) * size_of::<Outlier>() } else { 0 };
    let thread_scratch = (scratch_parts.iter().sum::<usize>() + outliers).next_multiple_of(ALIGN);

    let row_cycles = (depth / 4 + 4).saturating_mul(n.div_ceil(lanes));
    let threads = Split::threads_for(target, row_cycles.saturating_mul(groups * m));
    let blocks = m.div_ceil(BLOCK_ROWS);
    let wanted = if threads > 1 { (4 * threads).div_ceil(groups * blocks) } else { 1 };
    // A task is short enough for a cancellation to be noticed soon.
    let parts = wanted.max(row_cycles.saturating_mul(block) >> 22).min(n.div_ceil(width));

    let mut sides = [None; ROLES];
    for &(role, operand) in operands.sides {
        let strides = &operand.layout.strides;
        let down = if role.axes()[0] { strides[1] } else { 0 };
        sides[role as usize] = Some(Placed { loc: operand.loc, strides: [4 * strides[0], 4 * down] });
    }
    sides[Role::ColumnSums as usize].ok_or_else(|| error!(Internal, "an integer product lacks its column sums"))?;
    Ok(target.memory.boxed(IntegerStep {
        method,
        stage: if x.dtype == DType::F32 { routine_f32::<Quantise>(level) } else { routine_f32::<Gather>(level) },
        finish: match out.dtype {
            DType::I32 => routine_f32::<Finish<SUMS>>(level),
            DType::F32 => routine_f32::<Finish<FLOATS>>(level),
            _ => routine_f32::<Finish<CODES>>(level),
        },
        windows,
        staged_taps,
        shift: 128 * (i32::from(stages_unsigned) - i32::from(x.dtype != DType::I8)),
        x: Placed { loc: x.loc, strides: [x.layout.strides[0] * x.dtype.size() as isize, 0] },
        weights: weights.clone(),
        sides,
        clamp,
        requantisation: requantisation.unwrap_or_default(),
        out: out.loc,
        out_dtype: out.dtype,
        m,
        n,
        vectors: n.div_ceil(lanes),
        lanes,
        pitch,
        scratch_parts,
        cuts: [blocks, parts],
        split: Split::new(groups * blocks * parts, threads, thread_scratch),
        scratch: threads * thread_scratch,
        direction: Direction::new(if m == 1 { depth * n } else { 0 }),
    }))
}
