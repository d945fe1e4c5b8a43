//! Runs an integer product: each task stages a block of rows, and multiplies and finishes it a few panels at a time.

use std::mem::MaybeUninit;

use super::super::narrow::{Encoding, WIDTH, WordCopy};
use super::super::vector::Direction;
use super::depthwise::ChannelSums;
use super::finish::Finishing;
use super::stage::{StagedRow, Staging, WindowPlace};
use super::tile::{DotKernel, IntegerTiles, Outlier, Prefetch, Preparation, TileRoutines};
use super::windows::Windows;
use super::{ROLES, Requantisation, Role};
use base::error::Result;
use base::tensor::{ALIGN, DType};
use runtime::{Frame, Loc, Operand, Split, Step, StepVec, partition};

/// The most rows that are staged at once. Every height of tile divides it.
pub const BLOCK_ROWS: usize = 48;

/// So many panels are multiplied before they are finished, if the rows are few enough for their sums to have room.
const PANELS_OF_FEW_ROWS: usize = 16;

/// The routine that copies a panel, and the bits that it inverts in each weight.
pub type PanelCopier = (unsafe fn(&WordCopy), u32);

/// How a block of staged rows is multiplied.
struct StagedDots {
    tiles: TileRoutines,
    outliers: *const [Outlier],
    copy: Option<PanelCopier>,
}

#[derive(Clone, Copy)]
pub enum Method {
    /// Weights that are not packed are copied into scratch a panel at a time.
    Dots {
        kernel: DotKernel,
        copy: Option<PanelCopier>,
    },
    Depthwise(unsafe fn(&ChannelSums)),
}

/// An operand, with its bytes from group to group and from row to row.
#[derive(Clone, Copy)]
pub struct Placed {
    pub loc: Loc,
    pub strides: [isize; 2],
}

/// The elements of a [`Role`] from a task's first row on.
#[derive(Clone, Copy)]
pub struct Side {
    /// Null if there is no such operand.
    pub start: *const f32,
    pub stride: isize,
}

impl Side {
    #[inline(always)]
    pub fn is_absent(self) -> bool {
        self.start.is_null()
    }

    #[inline(always)]
    pub fn row(self, number: usize) -> *const f32 {
        self.start.wrapping_byte_offset(number as isize * self.stride)
    }

    /// # Safety
    /// The task has the row.
    #[inline(always)]
    pub unsafe fn of_row(self, number: usize, otherwise: f32) -> f32 {
        // SAFETY: the operand has each of the task's rows.
        if self.is_absent() { otherwise } else { unsafe { *self.row(number) } }
    }
}

/// A block of rows of one group.
pub struct Task {
    pub top: usize,
    pub rows: usize,
    /// Where the group starts.
    pub x: *const u8,
    pub weights: *const u8,
    pub sides: [Side; ROLES],
    /// Where the first row starts.
    pub out: *mut u8,
    pub sums: *mut i32,
    pub panel: *mut u32,
    pub staged: *mut u8,
    pub outliers: *mut Outlier,
}

impl Task {
    #[inline(always)]
    pub fn side(&self, role: Role) -> Side {
        self.sides[role as usize]
    }
}

pub struct IntegerStep {
    pub method: Method,
    pub stage: unsafe fn(&Staging),
    pub finish: unsafe fn(&Finishing),
    pub windows: Windows,
    /// Where each tap lies in a staged row of a depthwise convolution.
    pub staged_taps: StepVec<isize>,
    /// What staging adds to each code. A signed byte is 128 less than the unsigned one that it flips to.
    pub shift: i32,
    pub x: Placed,
    pub weights: Operand,
    pub sides: [Option<Placed>; ROLES],
    pub clamp: Option<[f32; 2]>,
    pub requantisation: Requantisation,
    pub out: Loc,
    pub out_dtype: DType,
    pub m: usize,
    pub n: usize,
    /// The vectors in a row of the output.
    pub vectors: usize,
    pub lanes: usize,
    /// The bytes from one staged row to the next.
    pub pitch: usize,
    /// The bytes of scratch for the sums, for a panel, and for the staged rows. Outliers follow.
    pub scratch_parts: [usize; 3],
    /// The tasks that the rows of a group make, and that each block of rows makes.
    pub cuts: [usize; 2],
    pub split: Split,
    pub scratch: usize,
    pub direction: Direction,
}

/// The quotient and the remainder. A recurrent cell has one task, and is short enough for a division to count.
#[inline(always)]
fn divided(number: usize, by: usize) -> (usize, usize) {
    if number < by { (0, number) } else { (number / by, number % by) }
}

impl IntegerStep {
    #[inline(always)]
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
        let mut sides = [side(None); ROLES];
        for role in 0..ROLES {
            sides[role] = side(self.sides[role]);
        }
        let weights_apart = self.weights.layout.strides[0] * self.weights.dtype.size() as isize;
        Task {
            top,
            rows: BLOCK_ROWS.min(self.m - top),
            x: at(self.x.loc, group as isize * self.x.strides[0]),
            weights: at(self.weights.loc, group as isize * weights_apart),
            sides,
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
