//! Moving blocks of an image's positions into its batch or its channels, and back.

use super::{margins, shape_from};
use crate::shared::{joined, sizes_of};
use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure};
use base::tensor::{Dims, Shape};
use ir::{Builder, Val};

pub const OPS: &[OpDef] = &[
    op("SpaceToBatch(input: T, paddings: Tpaddings) -> (output: T) {Tpaddings=int32, block_size}", |b, c| {
        space_to_batch(b, c[0], &[block_size(b, c)?; 2], c[1])
    }),
    op(
        "SpaceToBatchND(input: T, block_shape: Tblock_shape, paddings: Tpaddings) -> (output: T) \
         {Tblock_shape=int32, Tpaddings=int32}",
        |b, c| shape_from(b, c[1]).and_then(|block| space_to_batch(b, c[0], &block, c[2])),
    ),
    op("BatchToSpace(input: T, crops: Tidx) -> (output: T) {block_size, Tidx=int32}", |b, c| {
        batch_to_space(b, c[0], &[block_size(b, c)?; 2], c[1])
    }),
    op(
        "BatchToSpaceND(input: T, block_shape: Tblock_shape, crops: Tcrops) -> (output: T) \
         {Tblock_shape=int32, Tcrops=int32}",
        |b, c| shape_from(b, c[1]).and_then(|block| batch_to_space(b, c[0], &block, c[2])),
    ),
    op("SpaceToDepth(input: T) -> (output: T) {block_size, data_format='NHWC'}", |b, c| {
        space_to_depth(b, c[0], block_size(b, c)?, Depth::of(c)?)
    }),
    op("DepthToSpace(input: T) -> (output: T) {block_size, data_format='NHWC'}", |b, c| {
        depth_to_space(b, c[0], block_size(b, c)?, Depth::of(c)?)
    }),
];

/// The side of the square blocks of an image of rank 4.
fn block_size(b: &Builder, c: &Call<'_>) -> Result<usize> {
    let size = c.int("block_size")?;
    ensure!(b.rank(c[0]) == 4, Shape, "expected rank 4");
    ensure!((2..=i64::from(i32::MAX)).contains(&size), InvalidArgument, "block_size {size} is out of range");
    Ok(size as usize)
}

/// `x` split into the axes `split`, which are put in `order` and merged into `shape`.
fn shuffle(b: &mut Builder, x: Val, split: &[usize], order: &[usize], shape: &[usize]) -> Result<Val> {
    let split = b.reshape(x, split)?;
    let moved = b.transpose(split, order)?;
    b.reshape(moved, shape)
}

fn divided(size: usize, block: usize) -> Result<usize> {
    ensure!(size.checked_rem(block) == Some(0), Shape, "size {size} is no multiple of {block}");
    Ok(size / block)
}

/// The margins of the axes that `block` covers.
fn block_margins(b: &mut Builder, x: Val, block: &[usize], given: Val) -> Result<Vec<(usize, usize)>> {
    ensure!(block.len() < b.rank(x), Shape, "the block {} has too many axes", Dims(block));
    margins(b, given, block.len())
}

fn space_to_batch(b: &mut Builder, x: Val, block: &[usize], paddings: Val) -> Result<Val> {
    let mut amounts = block_margins(b, x, block, paddings)?;
    let zero = b.like(x, 0.0)?;
    let axes = block.len();
    amounts.insert(0, (0, 0));
    amounts.resize(b.rank(x), (0, 0));
    let padded = b.pad(x, &amounts, zero)?;
    let mut shape = b.shape(padded);
    let mut split = Shape::from_slice(&[shape[0], shape[axes + 1..].iter().product()]);
    for (axis, &side) in block.iter().enumerate() {
        shape[0] = shape[0].saturating_mul(side);
        shape[axis + 1] = divided(shape[axis + 1], side)?;
        split.insert_from_slice(2 * axis + 1, &[shape[axis + 1], side]);
    }
    let order = (1..=axes).map(|axis| 2 * axis).chain([0]).chain((0..=axes).map(|axis| 2 * axis + 1));
    shuffle(b, padded, &split, &order.collect::<Shape>(), &shape)
}

fn batch_to_space(b: &mut Builder, x: Val, block: &[usize], crops: Val) -> Result<Val> {
    let crops = block_margins(b, x, block, crops)?;
    let mut shape = b.shape(x);
    let axes = block.len();
    shape[0] = divided(shape[0], block.iter().product())?;
    let split = joined(&[block, &shape[..=axes], &[shape[axes + 1..].iter().product()]]);
    let order = [axes].into_iter().chain((0..axes).flat_map(|axis| [axes + 1 + axis, axis])).chain([2 * axes + 1]);
    shape[1..].iter_mut().zip(block).for_each(|(size, &side)| *size = size.saturating_mul(side));
    let mut ends = Shape::new();
    for (&(before, after), axis) in crops.iter().zip(1..) {
        ensure!(before + after <= shape[axis], Shape, "the crops are larger than axis {axis}");
        ends.push(shape[axis] - after);
    }
    let whole = match b.dilated(x, block, &ir::ToSizes::to_sizes(&ends))? {
        Some(convolved) => convolved,
        None => shuffle(b, x, &split, &order.collect::<Shape>(), &shape)?,
    };
    crops.iter().zip(1..).try_fold(whole, |x, (&(before, _), axis)| b.slice(x, axis, before, ends[axis - 1] - before))
}

/// Where an image has its depth, and how a block's positions and the channels are ordered in it.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// After the rows and columns, with the channels innermost.
    Last,
    /// Before them, with the channels innermost.
    First,
    /// Before them, with the positions innermost.
    FirstByChannel,
}

impl Depth {
    fn of(c: &Call<'_>) -> Result<Self> {
        match c.text("data_format")? {
            "NHWC" => Ok(Self::Last),
            "NCHW" => Ok(Self::First),
            other => bail!(Unsupported, "data_format \"{other}\" is not supported"),
        }
    }

    /// The batch, the depth, the height and the width.
    fn sizes(self, b: &Builder, x: Val) -> Result<[usize; 4]> {
        let [n, second, third, last] = sizes_of(b, x, "the image")?;
        Ok(if self == Self::Last { [n, last, second, third] } else { [n, second, third, last] })
    }
}

/// `side` is positive and fits an int32, here and in [`depth_to_space`].
pub fn space_to_depth(b: &mut Builder, x: Val, side: usize, place: Depth) -> Result<Val> {
    let [n, depth, h, w] = place.sizes(b, x)?;
    let h = divided(h, side)?;
    let w = divided(w, side)?;
    let deep = depth.saturating_mul(side * side);
    match place {
        Depth::Last => shuffle(b, x, &[n, h, side, w, side, depth], &[0, 1, 3, 2, 4, 5], &[n, h, w, deep]),
        Depth::First => shuffle(b, x, &[n, depth, h, side, w, side], &[0, 3, 5, 1, 2, 4], &[n, deep, h, w]),
        Depth::FirstByChannel => shuffle(b, x, &[n, depth, h, side, w, side], &[0, 1, 3, 5, 2, 4], &[n, deep, h, w]),
    }
}

pub fn depth_to_space(b: &mut Builder, x: Val, side: usize, place: Depth) -> Result<Val> {
    let [n, deep, h, w] = place.sizes(b, x)?;
    let high = h.saturating_mul(side);
    let wide = w.saturating_mul(side);
    let depth = divided(deep, side * side)?;
    let planes = [n, depth, high, wide];
    match place {
        Depth::Last => shuffle(b, x, &[n, h, w, side, side, depth], &[0, 1, 3, 2, 4, 5], &[n, high, wide, depth]),
        Depth::First => shuffle(b, x, &[n, side, side, depth, h, w], &[0, 3, 4, 1, 5, 2], &planes),
        Depth::FirstByChannel => shuffle(b, x, &[n, depth, side, side, h, w], &[0, 1, 4, 2, 5, 3], &planes),
    }
}
