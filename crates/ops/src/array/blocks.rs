//! Moving blocks of an image's positions into its batch or its channels, and back.

use super::{margins, shape_from};
use crate::shared::{axes_of, joined};
use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure};
use base::tensor::{Dims, Shape};
use ir::{Builder, Size, Sizes, ToSizes, Val, numbers, product, require};

pub const OPS: &[OpDef] = &[
    op("SpaceToBatch(input: T, paddings: Tpaddings) -> (output: T) {Tpaddings=int32, block_size}", |b, c| {
        space_to_batch(b, c[0], &[block_size(b, c)?; 2], c[1])
    }),
    op(
        "SpaceToBatchND(input: T, block_shape: Tblock_shape, paddings: Tpaddings) -> (output: T) \
         {Tblock_shape=int32, Tpaddings=int32}",
        |b, c| shape_from(b, c[1]).and_then(|block| space_to_batch(b, c[0], &numbers(&block), c[2])),
    ),
    op("BatchToSpace(input: T, crops: Tidx) -> (output: T) {block_size, Tidx=int32}", |b, c| {
        batch_to_space(b, c[0], &[block_size(b, c)?; 2], c[1])
    }),
    op(
        "BatchToSpaceND(input: T, block_shape: Tblock_shape, crops: Tcrops) -> (output: T) \
         {Tblock_shape=int32, Tcrops=int32}",
        |b, c| shape_from(b, c[1]).and_then(|block| batch_to_space(b, c[0], &numbers(&block), c[2])),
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
fn shuffle(b: &mut Builder, x: Val, split: &[Size], order: &[usize], shape: &[Size]) -> Result<Val> {
    let split = b.reshape(x, split)?;
    let moved = b.transpose(split, order)?;
    b.reshape(moved, shape)
}

fn divided(size: Size, block: Size) -> Result<Size> {
    let left_over = if block == Size::ZERO { Size::ONE } else { size.modulo(block) };
    require!(left_over.equals(0), Shape, "size {size} is no multiple of {block}");
    Ok(size.floor_div(block))
}

/// The margins of the axes that `block` covers.
fn block_margins(b: &mut Builder, x: Val, block: &[usize], given: Val) -> Result<Vec<(Size, Size)>> {
    ensure!(block.len() < b.rank(x), Shape, "the block {} has too many axes", Dims(block));
    margins(b, given, block.len())
}

fn space_to_batch(b: &mut Builder, x: Val, block: &[usize], paddings: Val) -> Result<Val> {
    let mut amounts = block_margins(b, x, block, paddings)?;
    let zero = b.like(x, 0.0)?;
    let axes = block.len();
    amounts.insert(0, (Size::ZERO, Size::ZERO));
    amounts.resize(b.rank(x), (Size::ZERO, Size::ZERO));
    // A convolution takes the padding into its window only if what is padded is dense.
    let x = if b.is_ranged(x) { b.dense(x)? } else { x };
    let padded = b.pad_by(x, &amounts, zero)?;
    let mut shape = b.sizes(padded);
    let mut split = Sizes::from_slice(&[shape[0], product(&shape[axes + 1..])]);
    for (axis, &side) in block.to_sizes().iter().enumerate() {
        shape[0] = shape[0] * side;
        shape[axis + 1] = divided(shape[axis + 1], side)?;
        split.insert_from_slice(2 * axis + 1, &[shape[axis + 1], side]);
    }
    let order = (1..=axes).map(|axis| 2 * axis).chain([0]).chain((0..=axes).map(|axis| 2 * axis + 1));
    shuffle(b, padded, &split, &order.collect::<Shape>(), &shape)
}

fn batch_to_space(b: &mut Builder, x: Val, block: &[usize], crops: Val) -> Result<Val> {
    let crops = block_margins(b, x, block, crops)?;
    let mut shape = b.sizes(x);
    let axes = block.len();
    let sides = block.to_sizes();
    shape[0] = divided(shape[0], product(&sides))?;
    let split = joined(&[&sides, &shape[..=axes], &[product(&shape[axes + 1..])]]);
    let order = [axes].into_iter().chain((0..axes).flat_map(|axis| [axes + 1 + axis, axis])).chain([2 * axes + 1]);
    shape[1..].iter_mut().zip(block).for_each(|(size, &side)| *size = *size * side);
    let mut ends = Sizes::new();
    for (&(before, after), axis) in crops.iter().zip(1..) {
        require!((before + after).at_most(shape[axis]), Shape, "the crops are larger than axis {axis}");
        ends.push(shape[axis] - after);
    }
    let whole = match b.dilated(x, block, &ends)? {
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
    fn sizes(self, b: &Builder, x: Val) -> Result<[Size; 4]> {
        let [n, second, third, last] = axes_of(b, x, "the image")?;
        Ok(if self == Self::Last { [n, last, second, third] } else { [n, second, third, last] })
    }
}

/// `side` is positive and fits an int32, here and in [`depth_to_space`].
pub fn space_to_depth(b: &mut Builder, x: Val, side: usize, place: Depth) -> Result<Val> {
    let side = Size::from(side);
    let [n, depth, h, w] = place.sizes(b, x)?;
    let h = divided(h, side)?;
    let w = divided(w, side)?;
    let deep = depth * side * side;
    match place {
        Depth::Last => shuffle(b, x, &[n, h, side, w, side, depth], &[0, 1, 3, 2, 4, 5], &[n, h, w, deep]),
        Depth::First => shuffle(b, x, &[n, depth, h, side, w, side], &[0, 3, 5, 1, 2, 4], &[n, deep, h, w]),
        Depth::FirstByChannel => shuffle(b, x, &[n, depth, h, side, w, side], &[0, 1, 3, 5, 2, 4], &[n, deep, h, w]),
    }
}

pub fn depth_to_space(b: &mut Builder, x: Val, side: usize, place: Depth) -> Result<Val> {
    let side = Size::from(side);
    let [n, deep, h, w] = place.sizes(b, x)?;
    let high = h * side;
    let wide = w * side;
    let depth = divided(deep, side * side)?;
    let planes = [n, depth, high, wide];
    match place {
        Depth::Last => shuffle(b, x, &[n, h, w, side, side, depth], &[0, 1, 3, 2, 4, 5], &[n, high, wide, depth]),
        Depth::First => shuffle(b, x, &[n, side, side, depth, h, w], &[0, 3, 4, 1, 5, 2], &planes),
        Depth::FirstByChannel => shuffle(b, x, &[n, depth, side, side, h, w], &[0, 1, 4, 2, 5, 3], &planes),
    }
}
