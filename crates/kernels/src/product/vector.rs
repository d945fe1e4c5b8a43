//! A single row times a matrix: what loops and recurrent cells spend their time on.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use fearless_simd::prelude::*;

use super::epilogue::clamped;
use super::operands::{A, B, FIRST, OUT, ProductAxis, SECOND};
use super::pack::Panels;
use super::problem::Product;
use super::tile::{load_row, load_weights, store_row, widths};
use crate::simd::{self, Float, Isa, Routine, Vector, VectorStep, lanes, with_simd};
use base::error::Result;
use runtime::{BoxedStep, Frame, Loc, Split, Step, StepMemory, StepVec, Target, partition};

/// Weights of more bytes than this do not all stay in the first-level cache from one call to the next.
const CACHED_BYTES: usize = 32 << 10;

/// A step's bit of [`Frame::directions`], or none. Walking back the way it came, it meets cached weights first.
#[derive(Clone, Copy)]
pub struct Direction(u64);

impl Direction {
    /// For weights of so many bytes.
    pub fn new(bytes: usize) -> Self {
        static STEPS: AtomicU32 = AtomicU32::new(0);
        Self(if bytes > CACHED_BYTES { 1u64.rotate_left(STEPS.fetch_add(1, Ordering::Relaxed)) } else { 0 })
    }

    /// Turns round, and tells whether this walk goes backwards.
    #[inline(always)]
    pub fn turn(self, frame: &mut Frame) -> bool {
        frame.directions ^= self.0;
        frame.directions & self.0 != 0
    }
}

/// What the kernels for one row have in common.
#[derive(Clone, Copy)]
pub struct RowProduct {
    pub locs: [Loc; 5],
    pub k: usize,
    adds: [bool; 2],
    clamp: Option<(f64, f64)>,
    /// Whether the output's last vector may be stored whole.
    pub whole: bool,
}

impl RowProduct {
    pub fn new(product: &Product, lanes: usize) -> Self {
        let whole = product.padded || product.n.is_multiple_of(lanes);
        Self { locs: product.locs, k: product.run, adds: product.adds, clamp: product.clamp, whole }
    }

    /// The same for operands that lie so many bytes further on.
    #[inline(always)]
    fn shifted(mut self, offsets: [isize; 5]) -> Self {
        for operand in 0..5 {
            self.locs[operand] = self.locs[operand].plus(offsets[operand]);
        }
        self
    }

    /// The addend's vectors from the column `left` on, or zeros.
    ///
    /// # Safety
    /// The output has those columns, the last vector's as `part` says.
    #[inline(always)]
    pub unsafe fn first<S: Isa, T: Float, const WIDTH: usize>(
        &self,
        simd: S,
        frame: &Frame,
        left: usize,
        part: S::Part,
    ) -> [Vector<S, T>; WIDTH] {
        if self.adds[0] {
            // SAFETY: the output has these columns by this function's contract, and an `Epilogue` gives each addend the
            // output's shape.
            unsafe { load_row::<S, T, WIDTH>(simd, frame.at::<T>(self.locs[FIRST]).add(left), part) }
        } else {
            [simd.splat(T::default()); WIDTH]
        }
    }

    /// Applies the rest of the epilogue and stores.
    ///
    /// # Safety
    /// As for [`Self::first`].
    #[inline(always)]
    pub unsafe fn finish<S: Isa, T: Float, const WIDTH: usize>(
        &self,
        simd: S,
        frame: &Frame,
        left: usize,
        (part, whole): (S::Part, bool),
        mut sums: [Vector<S, T>; WIDTH],
    ) {
        // SAFETY: the output has these columns by this function's contract, and so has the addend.
        unsafe {
            if self.adds[1] {
                let addend = load_row::<S, T, WIDTH>(simd, frame.at::<T>(self.locs[SECOND]).add(left), part);
                for v in 0..WIDTH {
                    sums[v] += addend[v];
                }
            }
            if let Some((low, high)) = self.clamp {
                for v in 0..WIDTH {
                    sums[v] = clamped::<S, T>(sums[v], simd.splat(T::from_f64(low)), simd.splat(T::from_f64(high)));
                }
            }
            store_row::<S, T, WIDTH>(simd, frame.at::<T>(self.locs[OUT]).add(left), sums, part, whole);
        }
    }

    /// One panel, which is packed unless `pitch` gives the elements from row to row. Rows go in turn to several sets of sums, so that no sum waits for the one before.
    ///
    /// # Safety
    /// As for [`Self::first`], and the panel starts at the column `left`.
    #[inline(always)]
    unsafe fn panel<S: Isa, T: Float, const WIDTH: usize>(
        &self,
        simd: S,
        frame: &Frame,
        left: usize,
        (part, whole): (S::Part, bool),
        pitch: Option<isize>,
    ) {
        let sets = const {
            if WIDTH == 1 {
                8
            } else if WIDTH == 2 || WIDTH == 3 && S::REGISTERS > 16 {
                4
            } else {
                2
            }
        };
        let is_packed = pitch.is_none();
        let pitch = pitch.unwrap_or((WIDTH * lanes::<S, T>()) as isize);
        let all = simd.part::<T>(lanes::<S, T>());
        // SAFETY: `matmul` passes `k` consecutive elements of `a`. `pack` gives each panel `k` rows of whole vectors, and
        // of any other matrix only the output's columns are read.
        unsafe {
            let mut a = frame.at::<T>(self.locs[A]);
            let mut b = frame.at::<T>(self.locs[B]).add(if is_packed { left * self.k } else { left });
            let mut sums = [[simd.splat(T::default()); WIDTH]; 8];
            sums[0] = self.first::<S, T, WIDTH>(simd, frame, left, part);
            macro_rules! add_row {
                ($set:expr) => {{
                    let factor = simd.splat(*a.add($set));
                    let row = b.offset($set as isize * pitch);
                    let weights = if is_packed {
                        load_weights::<S, T, WIDTH>(simd, row, all)
                    } else {
                        load_row::<S, T, WIDTH>(simd, row, part)
                    };
                    for v in 0..WIDTH {
                        sums[$set][v] = factor.mul_add(weights[v], sums[$set][v]);
                    }
                }};
            }
            for _ in 0..self.k / sets {
                for set in 0..sets {
                    add_row!(set);
                }
                (a, b) = (a.add(sets), b.wrapping_offset(sets as isize * pitch));
            }
            if !self.k.is_multiple_of(sets) {
                for set in 0..sets - 1 {
                    if set < self.k % sets {
                        add_row!(set);
                    }
                }
            }
            for half in [4, 2, 1] {
                for set in 0..if half < sets { half } else { 0 } {
                    for v in 0..WIDTH {
                        let other = sums[set + half][v];
                        sums[set][v] += other;
                    }
                }
            }
            self.finish::<S, T, WIDTH>(simd, frame, left, (part, whole), sums[0]);
        }
    }
}

/// A row times packed weights whose last panel has `WIDTH` vectors.
struct Packed<const WIDTH: usize> {
    row: RowProduct,
    /// The panels before the last.
    usual: usize,
    /// The columns in the last vector.
    tail: usize,
    direction: Direction,
}

impl<const WIDTH: usize> Packed<WIDTH> {
    /// # Safety
    /// As for [`Step::run`].
    #[inline(always)]
    unsafe fn usual_panels<S: Isa, T: Float>(&self, simd: S, frame: &Frame, backwards: bool) {
        let columns = widths(S::REGISTERS).0 * lanes::<S, T>();
        let all = (simd.part::<T>(lanes::<S, T>()), true);
        for panel in 0..self.usual {
            let left = columns * if backwards { self.usual - 1 - panel } else { panel };
            // SAFETY: `Panels` counts as usual only panels of this full width.
            unsafe {
                if const { widths(S::REGISTERS).0 == 4 } {
                    self.row.panel::<S, T, 4>(simd, frame, left, all, None);
                } else {
                    self.row.panel::<S, T, 3>(simd, frame, left, all, None);
                }
            }
        }
    }
}

impl<const WIDTH: usize> VectorStep for Packed<WIDTH> {
    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(&self, simd: S, frame: &mut Frame) -> Result<()> {
        let last = (simd.part::<T>(self.tail), self.row.whole);
        // SAFETY: `packed` cut the output's columns into these panels, and the operands are valid by the contract of
        // `Step::run`.
        unsafe {
            if self.usual == 0 {
                self.row.panel::<S, T, WIDTH>(simd, frame, 0, last, None);
                return Ok(());
            }
            let backwards = self.direction.turn(frame);
            for phase in [false, true] {
                if phase == backwards {
                    self.usual_panels::<S, T>(simd, frame, backwards);
                } else {
                    let left = self.usual * widths(S::REGISTERS).0 * lanes::<S, T>();
                    self.row.panel::<S, T, WIDTH>(simd, frame, left, last, None);
                }
            }
        }
        Ok(())
    }
}

/// One row, whose elements are neighbours, times packed weights of more than one column.
pub fn packed(Target { level, memory, .. }: Target, product: &Product) -> BoxedStep {
    fn of<S: Isa, T: Float, const WIDTH: usize>(memory: StepMemory, product: &Product, panels: Panels) -> BoxedStep {
        let direction = Direction::new(product.run * product.n * size_of::<T>());
        let row = RowProduct::new(product, panels.lanes);
        let tail = (product.n - 1) % panels.lanes + 1;
        if const { WIDTH <= widths(S::REGISTERS).1 } {
            // SAFETY: a `Target` holds only a level that `SimdLevel::available` has found.
            unsafe { S::assume() }.step::<_, T>(memory, Packed::<WIDTH> { row, usual: panels.usual, tail, direction })
        } else {
            unreachable!("no panel is wider than its level allows")
        }
    }
    let panels = Panels::new(level, product.dtype, product.n);
    with_simd!(level, product.dtype, S, T => {
        let widths = [of::<S, T, 1>, of::<S, T, 2>, of::<S, T, 3>, of::<S, T, 4>, of::<S, T, 5>, of::<S, T, 6>];
        widths[panels.rest.div_ceil(panels.lanes) - 1](memory, product, panels)
    })
}

/// Products of one row each with matrices that are read where they lie, as the heads of an attention over a cache are.
struct RowProducts {
    routine: unsafe fn(&RowTask),
    row: RowProduct,
    axes: StepVec<ProductAxis>,
    count: usize,
    n: usize,
    /// The stride of the matrix along the axis whose elements are not neighbours.
    stride: isize,
    /// The tasks that a row makes, unless one task makes them all.
    parts: usize,
    split: Split,
}

/// Some columns of some rows.
struct RowTask {
    products: *const RowProducts,
    frame: *const Frame,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl RowProducts {
    fn step<R: Routine<Args = RowTask>>(target: Target, product: &Product, stride: isize) -> BoxedStep {
        let axes = product.outer.iter().chain(&product.rows).copied().filter(|axis| axis.size > 1);
        let axes = target.memory.collect(axes);
        let count: usize = axes.iter().map(|axis| axis.size).product();
        let lanes = simd::lanes_of(target.level, product.dtype);
        let mut row = RowProduct::new(product, lanes);
        // Padding completes the vectors of the whole output, and not those of its rows.
        row.whole &= count == 1 || product.n.is_multiple_of(lanes);
        let cycles = (count * product.n).saturating_mul(product.run) / lanes;
        let threads = Split::threads_for(target, cycles);
        // A task is short enough for a cancellation to be noticed soon.
        let wanted = (cycles >> 22).max(threads);
        let parts = wanted.div_ceil(count).min(product.n.div_ceil(PART));
        let split = Split::new(if wanted > 1 { count * parts } else { 1 }, threads, 0);
        let routine = simd::routine::<R>(target.level, product.dtype);
        target.memory.boxed(Self { routine, row, axes, count, n: product.n, stride, parts, split })
    }

    #[inline(always)]
    fn row(&self, number: usize) -> RowProduct {
        self.row.shifted(match self.axes[..] {
            [] => [0; 5],
            [axis] => axis.strides.map(|stride| stride * number as isize),
            _ => ProductAxis::offsets(&self.axes, number),
        })
    }
}

/// A task's columns start at a multiple of this, which is whole vectors at any level.
const PART: usize = 64;

impl Step for RowProducts {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // The frame is only read, but is not `Sync`.
        let address = (&raw const *frame).expose_provenance();
        let compute = |rows: Range<usize>, columns: Range<usize>| {
            let frame = std::ptr::with_exposed_provenance(address);
            // SAFETY: the operands are valid by the contract of `Step::run`, and tasks write different elements.
            unsafe { (self.routine)(&RowTask { products: self, frame, rows, columns }) }
        };
        if self.split.tasks == 1 {
            compute(0..self.count, 0..self.n);
            return Ok(());
        }
        self.split.each(frame, |task, _| {
            let row = task / self.parts;
            let part = partition(task % self.parts, self.parts, self.n.div_ceil(PART));
            compute(row..row + 1, part.start * PART..self.n.min(part.end * PART));
        })
    }
}

/// Dot products of a row with columns whose elements are neighbours.
struct Dots {
    row: RowProduct,
    n: usize,
    /// From column to column, in elements.
    across: isize,
}

impl Dots {
    /// The products with `4 * FOURS` columns, each still spread over a vector. A column starts at one of `columns`
    /// plus a multiple of four strides.
    ///
    /// # Safety
    /// The row `a` and those columns have `k` elements.
    #[inline(always)]
    unsafe fn products<S: Isa, T: Float, const FOURS: usize>(
        &self,
        simd: S,
        mut a: *const T,
        mut columns: [*const T; 4],
    ) -> [[Vector<S, T>; 4]; FOURS] {
        let lanes = lanes::<S, T>();
        let k = self.row.k;
        let apart = 4 * self.across;
        let mut sums = [[simd.splat(T::default()); 4]; FOURS];
        macro_rules! add_vector {
            ($load:ident $(, $part:ident)?) => {
                // SAFETY: the row and the columns have `k` elements by this function's contract, and the loads stop
                // there.
                unsafe {
                    let factors = simd.$load(a $(, $part)?);
                    for c in 0..4 {
                        for four in 0..FOURS.min(lanes.div_ceil(4)) {
                            let column = simd.$load(columns[c].offset(four as isize * apart) $(, $part)?);
                            sums[four][c] = factors.mul_add(column, sums[four][c]);
                        }
                    }
                }
            };
        }
        for _ in 0..k / lanes {
            add_vector!(load);
            a = a.wrapping_add(lanes);
            for c in 0..4 {
                columns[c] = columns[c].wrapping_add(lanes);
            }
        }
        if !k.is_multiple_of(lanes) {
            let part = simd.part::<T>(k % lanes);
            add_vector!(load_part, part);
        }
        sums
    }

    /// Where four columns from `left` on start. Past the end, the last repeats.
    #[inline(always)]
    fn columns<T>(&self, b: *const T, left: usize) -> [*const T; 4] {
        let mut columns = [b; 4];
        for c in 0..4 {
            columns[c] = b.wrapping_offset((left + c).min(self.n - 1) as isize * self.across);
        }
        columns
    }
}

/// Four spread sums, each narrowed to a quarter of a vector. Two lanes hold only the first two.
#[inline(always)]
fn quarters<S: Isa, T: Float>([p, q, r, s]: [Vector<S, T>; 4]) -> Vector<S, T> {
    let front = pair_sums::<S, T>(p, q);
    if lanes::<S, T>() == 2 { front } else { pair_sums::<S, T>(front, pair_sums::<S, T>(r, s)) }
}

/// The sums of neighbouring lanes: those of `left`, then those of `right`.
#[inline(always)]
fn pair_sums<S: Isa, T: Float>(left: Vector<S, T>, right: Vector<S, T>) -> Vector<S, T> {
    let (even, odd) = left.deinterleave(right);
    even + odd
}

impl Routine for Dots {
    type Args = RowTask;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, task: &RowTask) {
        // SAFETY: `RowProducts::run` borrows itself and the frame for the call, and passes rows and columns of the output.
        unsafe {
            let products = &*task.products;
            for number in task.rows.clone() {
                let dots = Self { row: products.row(number), n: task.columns.end, across: products.stride };
                dots.compute::<S, T>(simd, &*task.frame, task.columns.start);
            }
        }
    }
}

impl Dots {
    /// Computes the columns from `first` on.
    ///
    /// # Safety
    /// The row's operands are valid in the frame.
    #[inline(always)]
    unsafe fn compute<S: Isa, T: Float>(&self, simd: S, frame: &Frame, first: usize) {
        let row = &self.row;
        let lanes = lanes::<S, T>();
        let zero = simd.splat(T::default());
        // SAFETY: `columns` and `part` keep every access within the `n` columns of the operands, which are valid by this
        // function's contract.
        unsafe {
            let (a, b) = (frame.at::<T>(row.locs[A]), frame.at::<T>(row.locs[B]));
            if self.n == 1 {
                let sum = simd.splat(self.products::<S, T, 1>(simd, a, [b; 4])[0][0].reduce_sum());
                let part = simd.part::<T>(1);
                let [first] = row.first::<S, T, 1>(simd, frame, 0, part);
                row.finish::<S, T, 1>(simd, frame, 0, (part, row.whole), [sum + first]);
                return;
            }
            for left in (first / lanes..self.n.div_ceil(lanes)).map(|vector| vector * lanes) {
                let mut fours = [zero; 4];
                if left + lanes <= self.n {
                    let products = self.products::<S, T, 4>(simd, a, self.columns(b, left));
                    for four in 0..lanes.div_ceil(4) {
                        fours[four] = quarters::<S, T>(products[four]);
                    }
                } else {
                    macro_rules! ragged {
                        ($($four:literal)*) => {$(
                            if 4 * $four < lanes && left + 4 * $four < self.n {
                                let [products] = self.products::<S, T, 1>(simd, a, self.columns(b, left + 4 * $four));
                                fours[$four] = quarters::<S, T>(products);
                            }
                        )*};
                    }
                    ragged!(0 1 2 3);
                }
                let sums = match lanes {
                    16 => {
                        pair_sums::<S, T>(pair_sums::<S, T>(fours[0], fours[1]), pair_sums::<S, T>(fours[2], fours[3]))
                    }
                    8 => pair_sums::<S, T>(fours[0], fours[1]),
                    _ => fours[0],
                };
                let count = lanes.min(self.n - left);
                let part = simd.part::<T>(count);
                let [first] = row.first::<S, T, 1>(simd, frame, left, part);
                row.finish::<S, T, 1>(simd, frame, left, (part, row.whole || count == lanes), [sums + first]);
            }
        }
    }
}

/// Each row on its own times columns that are `across` elements apart. Within the row and each column, elements are
/// neighbours.
pub fn dots(target: Target, product: &Product, across: isize) -> BoxedStep {
    RowProducts::step::<Dots>(target, product, across)
}

/// A row's weighted sum of the rows of a matrix.
struct Combination;

impl Routine for Combination {
    type Args = RowTask;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, task: &RowTask) {
        let lanes = lanes::<S, T>();
        // SAFETY: as for `Dots`.
        unsafe {
            let (products, frame) = (&*task.products, &*task.frame);
            let down = Some(products.stride);
            for number in task.rows.clone() {
                let row = products.row(number);
                for left in task.columns.clone().step_by(4 * lanes) {
                    let columns = (task.columns.end - left).min(4 * lanes);
                    let tail = (columns - 1) % lanes + 1;
                    let last = (simd.part::<T>(tail), row.whole || tail == lanes);
                    match columns.div_ceil(lanes) {
                        1 => row.panel::<S, T, 1>(simd, frame, left, last, down),
                        2 => row.panel::<S, T, 2>(simd, frame, left, last, down),
                        3 => row.panel::<S, T, 3>(simd, frame, left, last, down),
                        _ => row.panel::<S, T, 4>(simd, frame, left, last, down),
                    }
                }
            }
        }
    }
}

/// Each row on its own times a matrix whose rows are `down` elements apart. Within all rows, elements are neighbours.
pub fn combinations(target: Target, product: &Product, down: isize) -> BoxedStep {
    RowProducts::step::<Combination>(target, product, down)
}
