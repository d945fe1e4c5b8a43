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
mod step;
mod sums;
mod tile;
mod windows;

pub use dots::dot_kernel;
pub use grid::grid;
pub use requantise::{Requantisation, requantise};
pub use sums::column_sums;

use self::depthwise::Depthwise;
use self::finish::{CODES, FLOATS, Finish, SUMS};
use self::stage::{Gather, Quantise};
use self::step::{BLOCK_ROWS, IntegerStep, Method, Placed};
use self::tile::Outlier;
use self::windows::{OVERRUN, Windows};
use super::narrow::{NarrowFormat, WIDTH, WordCopy};
use super::operands::EmptyOutput;
use super::vector::Direction;
use super::window::Window;
use crate::simd::{lanes_of, routine_f32};
use base::error::{Result, ensure};
use base::tensor::{ALIGN, DType};
use runtime::{BoxedStep, Operand, Split, Target};

/// A staged row owns its bytes up to a multiple of this.
const ROW_UNIT: usize = 32;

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
    let scratch_parts =
        [BLOCK_ROWS * width * size_of::<i32>(), panel_bytes.next_multiple_of(ALIGN), block * pitch + OVERRUN];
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
    ensure!(sides[Role::ColumnSums as usize].is_some(), Internal, "an integer product lacks its column sums");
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
