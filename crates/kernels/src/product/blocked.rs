//! Cuts a product into blocks that stay in cache, and those into tiles.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::narrow::{WidenFn, Widening, widening};
use super::operands::{A, B, Bases, FIRST, OUT, ProductAxis, SECOND};
use super::pack::{PanelCopy, Panels};
use super::problem::Product;
use super::sparse::{self, Masked, Skipper, Skipping};
use super::tile::{self, HEIGHTS, Routines, TileArgs, TileFn, Tiles};
use crate::simd;
use base::error::Result;
use base::tensor::ALIGN;
use runtime::{BoxedStep, CancellationToken, Frame, Loc, Split, Step, StepMemory, StepVec, Target, partition};

/// The tallest tile of any width divides a block's rows.
const ROW_UNIT: usize = 24;
const MOST_ROWS: usize = 10 * ROW_UNIT;
/// The most elements of the inner axis in one pass, so that a panel's part stays in the second-level cache.
pub const DEPTH: usize = 1024;
/// What can be kept in the first-level cache while other data streams through it.
const NEAR_BYTES: usize = 24 << 10;
/// Weights of more bytes than this are prefetched, since other layers have probably pushed them out of cache.
const FAR_BYTES: usize = 64 << 10;

/// Neighbouring panels of one width.
struct PanelStrip {
    /// Their numbers among all panels.
    panels: Range<usize>,
    /// The first one's first column.
    left: usize,
    columns: usize,
    /// The elements from row to row when packed.
    pitch: usize,
    tail: usize,
    routines: Routines,
    skip_row: Option<unsafe fn(&Masked)>,
    skip_tile: Option<(usize, TileFn)>,
}

impl PanelStrip {
    /// Covers `tiles.count` rows with the tallest tiles that fit.
    #[inline]
    fn columns_of(&self, mut tiles: Tiles, skipping: Skipping, mut visit: impl FnMut(TileFn, &Tiles)) {
        let mut remaining = tiles.count;
        let mut ahead = tiles.ahead;
        for (rows, routine) in HEIGHTS.into_iter().zip(self.routines) {
            // Two tiles of middling height are quicker than a tall and a very short one.
            let leaves_few = (1..rows.div_ceil(2)).contains(&(remaining % rows)) && skipping == Skipping::Nothing;
            let count = (remaining / rows).saturating_sub(usize::from(leaves_few));
            let Some(routine) = routine.filter(|_| count > 0) else { continue };
            let skips = self.skip_tile.filter(|&(height, _)| height == rows && skipping == Skipping::ByTile);
            tiles.count = count;
            // A tile that skips makes about half as many steps, and has as much to prefetch.
            let pace = if skips.is_some() { 2 * ahead } else { ahead };
            tiles.ahead = pace.div_ceil(tiles.count).min(64);
            ahead = 0;
            visit(skips.map_or(routine, |(_, routine)| routine), &tiles);
            remaining -= count * rows;
            if remaining == 0 {
                return;
            }
            tiles = tiles.below(count * rows);
        }
    }
}

/// A part of the inner axis: the same elements of some of its runs.
struct DepthPass {
    runs: Range<usize>,
    within: Range<usize>,
}

/// A product with its blocking chosen. A task is some panels of one block of rows of one matrix.
pub struct Blocked {
    product: Product,
    strips: StepVec<PanelStrip>,
    passes: StepVec<DepthPass>,
    /// How each panel is copied into scratch before use, if it is.
    fill: Option<unsafe fn(&PanelCopy)>,
    /// How narrow weights become a panel in scratch, which follows the bytes of the masks.
    widen: Option<(WidenFn, usize)>,
    skipper: Option<Skipper>,
    prefetches: bool,
    rows: usize,
    block_rows: usize,
    blocks: usize,
    group_panels: usize,
    groups: usize,
    pub split: Split,
}

impl Blocked {
    pub fn new(target: Target, product: Product) -> Self {
        let Product { dtype, n, run, .. } = product;
        let size = dtype.size();
        let k = product.k();
        let rows = product.rows.iter().map(|axis| axis.size).product::<usize>();
        let matrices: usize = product.outer.iter().map(|axis| axis.size).product();
        let panels = Panels::new(target.level, dtype, n);
        let copies = product.b.is_some_and(|[_, across]| across != 1 || rows > 16 && k * n * size > NEAR_BYTES);
        let strips = strips(target, &product, product.b.is_some() && !copies);
        let panel_count = strips.last().map_or(0, |strip| strip.panels.end);
        let passes = passes(target.memory, product.runs.len(), run);

        let cycles = (matrices * rows.max(4)).saturating_mul((k + 4) * n.div_ceil(panels.lanes)) / 2;
        let threads = Split::threads_for(target, cycles);
        let tallest = match k * n * size {
            // Writing is then most of the work, and few rows at a time keep it in order.
            _ if k <= 8 && panel_count >= 8 => ROW_UNIT,
            ..256 if product.rows.len() == 1 => 8 * MOST_ROWS,
            ..=NEAR_BYTES => MOST_ROWS / 2,
            _ => MOST_ROWS,
        };
        let wanted = if threads == 1 { 1 } else { 8 * threads };
        // Threads divide the larger operand, so that each reads only its part of it.
        let least_blocks = if rows > n { wanted.div_ceil(matrices) } else { 1 };
        let wanted_blocks = rows.div_ceil(tallest).max(least_blocks);
        let block_rows = rows.div_ceil(wanted_blocks).next_multiple_of(ROW_UNIT);
        let blocks = rows.div_ceil(block_rows);
        // A task is short enough for a cancellation to be noticed soon.
        let affordable = ((1 << 22) / (block_rows * k.max(1))).max(1);
        let group_panels = (panel_count / wanted.div_ceil(matrices * blocks)).clamp(1, affordable);
        let skipper = Skipper::new(target.level, &product, rows);
        let pairs = skipper.is_some() && matrices * blocks * panel_count >= 4 * threads;
        let group_panels = if pairs { group_panels.next_multiple_of(2) } else { group_panels };
        let groups = panel_count.div_ceil(group_panels);
        let widest = strips.iter().map(|strip| strip.pitch).max().unwrap_or(0);
        let masks = passes.iter().map(|pass| block_rows * sparse::mask_bytes(pass.runs.len(), pass.within.len())).max();
        let masks = masks.filter(|_| skipper.is_some()).unwrap_or(0).next_multiple_of(ALIGN);
        let widen = product.narrow.map(|format| (widening(target.level, format.encoding), masks));
        // Skipping zeros takes panels in pairs.
        let copied_panels = if widen.is_some() { 2 } else { usize::from(copies) };
        let scratch = masks + copied_panels * k.min(DEPTH) * widest * size;
        let split = Split::new(matrices * blocks * groups, threads, scratch);
        let fill = copies.then(|| simd::routine::<PanelCopy>(target.level, dtype));
        let weights =
            product.outer.iter().map(|axis| axis.size * axis.strides[B].unsigned_abs()).fold(k * n * size, usize::max);
        let prefetches = product.b.is_none() && widen.is_none() && weights > FAR_BYTES;
        Self {
            prefetches,
            product,
            strips,
            passes,
            fill,
            widen,
            skipper,
            rows,
            block_rows,
            blocks,
            group_panels,
            groups,
            split,
        }
    }

    /// # Safety
    /// The frame has the operands' slots.
    pub unsafe fn bases(&self, frame: &Frame) -> Bases {
        // SAFETY: the frame has the operands' slots, by this function's contract.
        unsafe { Bases::of(frame, &self.product.locs) }
    }

    /// # Safety
    /// The operands are at `bases`, and `scratch` has the bytes that [`Self::split`] asks for.
    pub unsafe fn compute(&self, frame: &Frame, bases: Bases, scratch: *mut u8) -> Result<()> {
        let cancellation = &frame.cancellation;
        // SAFETY: the operands and the scratch are valid by this function's contract. `Split` gives out each task once,
        // and tasks write different elements.
        self.split.run(frame, scratch, |task, scratch| unsafe {
            self.walk(task, bases, scratch, Some(cancellation), |routine, call| routine(call))
        })?;
        // The last task may have stopped between its passes.
        cancellation.check()
    }

    /// Computes every task on this thread.
    ///
    /// # Safety
    /// As for [`Self::compute`].
    pub unsafe fn compute_here(&self, bases: Bases, scratch: *mut u8) {
        debug_assert!(!scratch.is_null() || self.split.scratch() == 0);
        for task in 0..self.split.tasks {
            // SAFETY: the operands and the scratch are valid by this function's contract.
            unsafe { self.walk(task, bases, scratch, None, |routine, call| routine(call)) }
        }
    }

    /// Computes a task, by passing each column of tiles to `visit` unless skipping zeros is faster.
    ///
    /// # Safety
    /// If panels are copied or zeros skipped, as for [`Self::compute`].
    #[inline]
    unsafe fn walk(
        &self,
        task: usize,
        bases: Bases,
        scratch: *mut u8,
        cancellation: Option<&CancellationToken>,
        mut visit: impl FnMut(TileFn, &TileArgs),
    ) {
        let product = &self.product;
        let group = task % self.groups;
        let rest = task / self.groups;
        let panels = group * self.group_panels..(group + 1) * self.group_panels;
        let top = rest % self.blocks * self.block_rows;
        let size = product.dtype.size() as isize;
        let mut table = [MaybeUninit::uninit(); MOST_ROWS];
        let mut block = Tiles {
            count: self.block_rows.min(self.rows - top),
            starts: ProductAxis::offsets(&product.outer, rest / self.blocks),
            strides: product.rows[product.rows.len() - 1].strides,
            rows: std::ptr::null(),
            runs: &product.runs[..],
            run: product.run,
            step: product.step * size,
            tail: 0,
            ahead: 0,
            adds: product.adds,
            clamp: product.clamp,
        };
        if product.rows.len() > 1 {
            list_rows(&product.rows, top, &mut table[..block.count]);
            block.strides[A] = 0;
            block = Tiles { rows: table.as_ptr().cast(), ..block.below(top) };
        } else {
            block = block.below(top);
        }
        for (number, pass) in self.passes.iter().enumerate() {
            let mut part = Tiles { runs: &product.runs[pass.runs.clone()], run: pass.within.len(), ..block };
            let mut bases = bases;
            part.starts[A] += pass.within.start as isize * part.step;
            part.clamp = part.clamp.filter(|_| number + 1 == self.passes.len());
            if number > 0 {
                if cancellation.is_some_and(|cancellation| cancellation.check().is_err()) {
                    return;
                }
                part.adds = [false, true];
                bases.0[SECOND] = bases.0[OUT];
                part.starts[SECOND] = part.starts[OUT];
                part.strides[SECOND] = part.strides[OUT];
            }
            // SAFETY: the part describes elements of the operands, and `new` sized the scratch for its masks. Both are
            // valid by this function's contract.
            let skipping = self
                .skipper
                .as_ref()
                .map_or(Skipping::Nothing, |skipper| unsafe { skipper.choose(part, bases, scratch) });
            let skipper = self.skipper.as_ref().filter(|_| skipping == Skipping::ByRow);
            let inner = (pass.runs.start * product.run + pass.within.start) as isize;
            for strip in &self.strips {
                let mut mine = strip.panels.start.max(panels.start)..strip.panels.end.min(panels.end);
                while let Some(panel) = mine.next() {
                    let left = (strip.left + (panel - strip.panels.start) * strip.columns) as isize * size;
                    let (down, start) = match product.b {
                        Some([down, across]) => (down * size, left * across),
                        None => (strip.pitch as isize * size, left * product.k() as isize),
                    };
                    let mut tiles = Tiles { tail: strip.tail, ..part };
                    let mut bases = bases;
                    tiles.starts[FIRST..].iter_mut().for_each(|start| *start += left);
                    tiles.starts[B] = part.starts[B] + start + inner * down;
                    tiles.strides[B] = down;
                    if let (Some(fill), Some(strides)) = (self.fill, product.b) {
                        let from = bases.at(B, tiles.starts[B]);
                        let rows = pass.runs.len() * tiles.run;
                        // SAFETY: `strips` and `passes` keep these rows and columns within `b`, and `new` sized the
                        // scratch for the widest panel.
                        unsafe {
                            fill(&PanelCopy {
                                from,
                                strides,
                                rows,
                                columns: strip.columns,
                                to: scratch,
                                pitch: strip.pitch,
                            })
                        };
                        bases.0[B] = scratch;
                        tiles.starts[B] = 0;
                        tiles.strides[B] = strip.pitch as isize * size;
                    }
                    if self.prefetches {
                        tiles.ahead = down as usize;
                    }
                    // The routine for a pair also computes the next panel.
                    let is_pair = skipper.is_some() && mine.next().is_some();
                    let mut apart = strip.pitch * product.k();
                    if let (Some((widen, masks)), Some(format)) = (self.widen, product.narrow) {
                        let rows = inner as usize..inner as usize + pass.runs.len() * tiles.run;
                        let panel = scratch.wrapping_add(masks);
                        apart = strip.pitch * rows.len();
                        for second in 0..=usize::from(is_pair) {
                            // SAFETY: `strips` and `passes` keep these rows and columns within `b`, and `new` sized the
                            // scratch for two of the widest panels.
                            unsafe {
                                widen(&Widening {
                                    format,
                                    from: bases.at(B, 0),
                                    shape: [product.k(), product.n],
                                    rows: rows.clone(),
                                    left: (left / size) as usize + second * strip.columns,
                                    to: panel.cast::<f32>().add(second * apart),
                                    pitch: strip.pitch,
                                })
                            };
                        }
                        bases.0[B] = panel;
                        tiles.starts[B] = 0;
                    }
                    let skip_rows = match skipper {
                        Some(skipper) if is_pair => Some(skipper.pair),
                        Some(_) => strip.skip_row,
                        None => None,
                    };
                    match skip_rows {
                        // SAFETY: `Skipper::choose` has left the masks of these rows in the scratch, as it does
                        // whenever it answers `ByRow`.
                        Some(skip) => unsafe { skip(&Masked::new(&tiles, bases, scratch, apart)) },
                        None => {
                            strip.columns_of(tiles, skipping, |routine, tiles| visit(routine, &TileArgs(tiles, bases)))
                        }
                    }
                }
            }
        }
    }

    /// The product as a step. A small one is resolved to its few calls now.
    pub fn into_step(self, target: Target) -> BoxedStep {
        let copies = self.fill.is_some() || self.widen.is_some();
        let simple = !copies && self.skipper.is_none() && self.passes.len() == 1 && self.product.rows.len() == 1;
        if !simple || self.split.threads > 1 || self.split.tasks * self.group_panels > 8 {
            return target.memory.boxed(self);
        }
        let mut calls = target.memory.vec();
        for task in 0..self.split.tasks {
            let nowhere = std::ptr::null_mut();
            // SAFETY: the test above rules out copying and skipping, so the walk touches no operand. A call's tiles are
            // alive during its visit.
            unsafe {
                self.walk(task, Bases([nowhere; 5]), nowhere, None, |routine, call| calls.push((routine, *call.0)))
            };
        }
        target.memory.boxed(ResolvedProduct { calls, locs: self.product.locs, _runs: self.product.runs })
    }
}

impl Step for Blocked {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the operands are valid in the frame and its scratch is large enough, by the contract of `Step::run`.
        unsafe { self.compute(frame, self.bases(frame), frame.scratch.as_ptr()) }
    }

    fn scratch(&self) -> usize {
        self.split.scratch()
    }
}

struct ResolvedProduct {
    calls: StepVec<(TileFn, Tiles)>,
    locs: [Loc; 5],
    /// What the tiles point to.
    _runs: StepVec<isize>,
}

// SAFETY: `into_step` resolves only tiles with no table of rows, so they point only to `_runs`, which is never written.
unsafe impl Send for ResolvedProduct {}
// SAFETY: as for `Send`.
unsafe impl Sync for ResolvedProduct {}

impl Step for ResolvedProduct {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: `Blocked::walk` made the tiles for these operands, which are valid by the contract of `Step::run`.
        unsafe {
            let mut call = TileArgs(std::ptr::null(), Bases::of(frame, &self.locs));
            for (routine, tiles) in &self.calls {
                call.0 = tiles;
                routine(&call);
            }
        }
        Ok(())
    }
}

/// Fills `table` with where the rows of `a` start, from the row `top` on.
fn list_rows(axes: &[ProductAxis], mut top: usize, mut table: &mut [MaybeUninit<isize>]) {
    let ProductAxis { size, strides } = axes[axes.len() - 1];
    let ProductAxis { size: lines, strides: between } = axes[axes.len() - 2];
    while !table.is_empty() {
        let mut column = top % size;
        let line = top / size % lines;
        let mut start = ProductAxis::offsets(axes, top - column)[A];
        for _ in line..lines {
            let count = table.len().min(size - column);
            let Some(entries) = table.split_off_mut(..count).filter(|_| count > 0) else { return };
            let mut offset = start + column as isize * strides[A];
            for entry in entries.iter_mut() {
                entry.write(offset);
                offset += strides[A];
            }
            top += entries.len();
            column = 0;
            start += between[A];
        }
    }
}

/// The panels of `b`. Where it is read `in_place`, a last vector that is not whole is a panel of its own.
fn strips(target: Target, product: &Product, in_place: bool) -> StepVec<PanelStrip> {
    let panels = Panels::new(target.level, product.dtype, product.n);
    let ragged = if in_place { panels.rest % panels.lanes } else { 0 };
    let mut next = 0;
    let mut left = 0;
    let alike = usize::from(panels.rest == panels.columns);
    let kinds = [(panels.usual + alike, panels.columns), (1 - alike, panels.rest - ragged), (1, ragged)].into_iter();
    let strip = |(count, columns): (usize, usize)| {
        let strip = PanelStrip {
            panels: next..next + count,
            left,
            columns,
            pitch: panels.pitch(columns),
            tail: (columns - 1) % panels.lanes + 1,
            skip_tile: tile::skipping(target.level, product.dtype, columns.div_ceil(panels.lanes)),
            skip_row: sparse::routine(target.level, product.dtype, columns.div_ceil(panels.lanes)),
            routines: tile::routines(target.level, product.dtype, columns.div_ceil(panels.lanes)),
        };
        next += count;
        left += count * columns;
        strip
    };
    target.memory.collect(kinds.filter(|(count, columns)| count * columns > 0).map(strip))
}

fn passes(memory: StepMemory, runs: usize, run: usize) -> StepVec<DepthPass> {
    let even = |total: usize, most: usize| {
        let count = total.div_ceil(most).max(1);
        (0..count).map(move |part| partition(part, count, total))
    };
    let groups = even(runs, (DEPTH / run.max(1)).max(1));
    memory.collect(groups.flat_map(|runs| even(run, DEPTH).map(move |within| DepthPass { runs: runs.clone(), within })))
}
