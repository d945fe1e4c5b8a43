//! Boxes of `[top, left, bottom, right]`: cutting them out of images, and choosing those that do not overlap.

use std::cmp::Ordering;

use super::resize::height_and_width;
use super::sampling::{Between, blend, readable};
use crate::found::{finding, found};
use crate::shared::{axes_of, expect_shape, with_small, with_type};
use crate::{Call, OpDef, multi, op};
use base::error::{Result, bail, ensure};
use base::tensor::{DType, f16};
use ir::{Builder, Kernel, Size, Ty, Val, Vals, require};
use kernels::vectorised;
use runtime::{CancellationToken, Io, in_range};

pub const OPS: &[OpDef] = &[
    op(
        "CropAndResize(image: T, boxes: float32, box_ind: int32, crop_size: int32) -> (crops: float32) \
         {method='bilinear', extrapolation_value=0.0}",
        crop_and_resize,
    ),
    multi(
        "NonMaxSuppression(boxes: float32, scores: float32, max_output_size: int32) -> (selected_indices: int32) \
         {iou_threshold=0.5}",
        suppress,
    ),
    multi(
        "NonMaxSuppressionV2(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold) \
         -> (selected_indices: int32) {T=float32, T_threshold=float32}",
        suppress,
    ),
    multi(
        "NonMaxSuppressionV3(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold, \
         score_threshold: T_threshold) -> (selected_indices: int32) {T=float32, T_threshold=float32}",
        suppress,
    ),
    multi(
        "NonMaxSuppressionV4(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold, \
         score_threshold: T_threshold) -> (selected_indices: int32, valid_outputs: int32) {T=float32, \
         T_threshold=float32, pad_to_max_output_size=false}",
        suppress,
    ),
    multi(
        "NonMaxSuppressionV5(boxes: T, scores: T, max_output_size: int32, iou_threshold: T, score_threshold: T, \
         soft_nms_sigma: T) -> (selected_indices: int32, selected_scores: T, valid_outputs: int32) {T=float32, \
         pad_to_max_output_size=false}",
        suppress,
    ),
];

/// Where pixel `at` of a crop's `count` lies, if it is on an axis of `len` pixels. The edges are fractions of that.
#[inline(always)]
fn locate([start, end]: [f32; 2], at: usize, count: usize, len: usize, nearest: bool) -> Option<Between> {
    let last = (len - 1) as f32;
    let position = match count {
        1 => 0.5 * (start + end) * last,
        _ => start * last + at as f32 * ((end - start) * last / (count - 1) as f32),
    };
    (0.0..=last).contains(&position).then(|| Between::new(if nearest { position.round() } else { position }, len))
}

/// The pixel that lies some fractions `down` and `across` between four others, which come row by row.
#[inline(always)]
fn interpolate<T: Copy + Into<f32>>(out: &mut [f32], corners: [&[T]; 4], down: f32, across: f32) {
    let len = out.len();
    let (a, b, c, d) = (&corners[0][..len], &corners[1][..len], &corners[2][..len], &corners[3][..len]);
    for at in 0..len {
        out[at] = blend(blend(a[at].into(), b[at].into(), across), blend(c[at].into(), d[at].into(), across), down);
    }
}

fn crop_and_resize(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let [_, height, width, channels] = axes_of(b, call[0], "the images")?;
    let count = b.count(call[2]);
    let [rows, columns] = height_and_width(b, call[3])?;
    let outside = call.float("extrapolation_value")? as f32;
    for side in [height, width, rows, columns] {
        require!(side.at_least(1), InvalidArgument, "the images or the crops have no pixels");
    }
    let nearest = match call.text("method")? {
        "bilinear" => false,
        "nearest" => true,
        other => bail!(InvalidArgument, "method \"{other}\" is not bilinear or nearest"),
    };
    let shape = [count, rows, columns, channels];
    if b.count(call[1]) + count == Size::ZERO || channels == Size::ZERO {
        return b.full(DType::F32, &shape, 0.0);
    }
    expect_shape(b, call[1], "boxes", &[count, 4.into()])?;
    let x = readable(b, call[0])?;
    let kernel = with_type!(b.dtype(x), T in [u8, f32] => Kernel::new(move |io| {
        let [batch, height, width, channels] = io.view(0)?.shape().as_chunks().0[0];
        let [_, rows, columns, _] = io.output_shape()?.as_chunks().0[0];
        let x = io.input::<T>(0)?;
        let boxes = io.input::<f32>(1)?.as_chunks().0;
        let images = io.input::<i32>(2)?;
        for (number, out) in io.output::<f32>()?.chunks_exact_mut((columns * channels).max(1)).enumerate() {
            io.cancellation().check()?;
            let [top, left, bottom, right] = boxes[number / rows];
            let image = in_range(images[number / rows].into(), batch)?;
            let pixel = |row: usize, column: usize| &x[((image * height + row) * width + column) * channels..];
            let row = locate([top, bottom], number % rows, rows, height, nearest);
            vectorised(#[inline(always)] || with_small!(channels in [3] => {
                for (at, out) in out.chunks_exact_mut(channels).enumerate() {
                    match row.zip(locate([left, right], at, columns, width, nearest)) {
                        None => out.fill(outside),
                        Some((y, x)) if nearest => out.iter_mut().zip(pixel(y.low, x.low)).for_each(|(to, &x)| *to = x as _),
                        Some((y, x)) => {
                            let corners = [pixel(y.low, x.low), pixel(y.low, x.high), pixel(y.high, x.low), pixel(y.high, x.high)];
                            interpolate(out, corners, y.fraction, x.fraction);
                        }
                    }
                }
            }));
        }
        Ok(())
    }));
    b.kernel1(kernel, &[x, call[1], call[2]], DType::F32, &shape)
}

/// The area that two boxes share, over the area of their union. Either corner of a box may come first.
fn overlap(first: [f32; 4], second: [f32; 4]) -> f32 {
    let [a, b] = [first, second].map(|[y0, x0, y1, x1]| [y0.min(y1), x0.min(x1), y0.max(y1), x0.max(x1)]);
    let area = |[top, left, bottom, right]: [f32; 4]| (bottom - top).max(0.0) * (right - left).max(0.0);
    if area(a) <= 0.0 || area(b) <= 0.0 {
        return 0.0;
    }
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    shared / (area(a) + area(b) - shared)
}

/// A non-maximum suppression, with its working memory.
pub struct Suppression<'a> {
    /// The greatest overlap that a box may have with a better one.
    limit: f32,
    /// What a box's score must exceed.
    least: Option<f32>,
    /// If it is positive, an overlap lowers a score and suppresses nothing.
    sigma: f32,
    order: &'a mut [i32],
    seen: &'a mut [u32],
    /// Each box's final score.
    scores: &'a mut [f32],
}

impl<'a> Suppression<'a> {
    /// The bytes of scratch that it takes for so many boxes.
    pub fn scratch(count: Size) -> Result<Size> {
        require!(count.at_most(i32::MAX), Limit, "{count} boxes are more than an int32 can number");
        Ok((count * 4 + 16) * 3)
    }

    pub fn new(io: &mut Io<'a>, count: usize, limit: f32, least: Option<f32>, sigma: f32) -> Result<Self> {
        ensure!((0.0..=1.0).contains(&limit), Failed, "iou_threshold {limit} is not in 0 to 1");
        ensure!(sigma >= 0.0, Failed, "soft_nms_sigma {sigma} is negative");
        Ok(Self {
            limit,
            least,
            sigma,
            order: io.scratch(count)?,
            seen: io.scratch(count)?,
            scores: io.scratch(count)?,
        })
    }

    /// The best boxes that no better one suppresses, in order, and every box's final score.
    pub fn choose(
        &mut self,
        cancellation: &CancellationToken,
        boxes: &[[f32; 4]],
        given: &[f32],
        most: usize,
    ) -> Result<(&[i32], &[f32])> {
        self.choose_by(cancellation, |candidate, rival| overlap(boxes[candidate], boxes[rival]), given, most)
    }

    /// As [`Suppression::choose`], given the overlap of two boxes by their numbers.
    pub fn choose_by(
        &mut self,
        cancellation: &CancellationToken,
        overlap: impl Fn(usize, usize) -> f32,
        given: &[f32],
        most: usize,
    ) -> Result<(&[i32], &[f32])> {
        let Self { limit, least, sigma, ref mut order, ref mut seen, ref mut scores } = *self;
        let passes = |score: f32| least.map_or(!score.is_nan(), |least| score > least);
        // `order` has the chosen boxes up to `chosen`, and the sorted candidates from `next`. `seen` counts the chosen
        // boxes that have already lowered a candidate's score.
        let (mut end, mut next, mut chosen) = (0, 0, 0);
        scores.copy_from_slice(given);
        seen.fill(0);
        for index in (0..given.len()).filter(|&index| passes(given[index])) {
            order[end] = index as i32;
            end += 1;
        }
        let rank = |scores: &[f32], a: i32, b: i32| {
            scores[b as usize].partial_cmp(&scores[a as usize]).unwrap_or(Ordering::Equal).then(a.cmp(&b))
        };
        order[..end].sort_unstable_by(|&a, &b| rank(scores, a, b));
        while next < end && chosen < most {
            cancellation.check()?;
            let candidate = order[next];
            let index = order[next] as usize;
            let rivals = order[seen[index] as usize..chosen].iter().rev();
            let mut overlaps = rivals.map(|&rival| overlap(index, rival as usize));
            let score = match sigma > 0.0 {
                true => {
                    Some(overlaps.fold(scores[index], |score, shared| score * (-0.5 / sigma * shared * shared).exp()))
                }
                false => (!overlaps.any(|shared| shared > limit)).then_some(scores[index]),
            };
            match score.filter(|&score| passes(score)) {
                None => next += 1,
                Some(score) if score == scores[index] => {
                    order[chosen] = candidate;
                    chosen += 1;
                    next += 1;
                }
                Some(score) => {
                    scores[index] = score;
                    seen[index] = chosen as u32;
                    let ahead = order[next + 1..end].partition_point(|&other| rank(scores, other, candidate).is_lt());
                    order[next..=next + ahead].rotate_left(1);
                }
            }
        }
        Ok((&order[..chosen], scores))
    }
}

fn suppress(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let [count] = axes_of(b, call[1], "scores")?;
    let dtype = b.dtype(call[1]);
    let outputs = call.outputs;
    expect_shape(b, call[0], "boxes", &[count, 4.into()])?;
    ensure!(matches!(dtype, DType::F16 | DType::F32), DType, "scores are float16 or float32, not {dtype}");
    let scratch = Suppression::scratch(count)?;
    let mut inputs = vec![b.cast(call[0], DType::F32)?, b.cast(call[1], DType::F32)?, b.reshape(call[2], &[])?];
    let limit = if call.has("iou_threshold") { call.float("iou_threshold")? } else { 0.0 };
    for (input, absent) in [(3, limit), (4, f32::MIN.into()), (5, 0.0)] {
        inputs.push(match call.inputs.get(input) {
            Some(&given) => b.reshape(given, &[]).and_then(|given| b.cast(given, DType::F32))?,
            None => b.scalar(DType::F32, absent)?,
        });
    }
    let padded = outputs > 1 && call.flag("pad_to_max_output_size")?;
    let size = (padded && b.is_static(inputs[2])).then(|| b.shape_in(inputs[2])).transpose()?;
    let list = |dtype| Ty::tensor(dtype, size.as_deref().unwrap_or(&[found(0)]));
    let mut types = vec![list(DType::I32)];
    types.extend([list(dtype), Ty::tensor(DType::I32, &[])].into_iter().skip(3 - outputs));
    let kernel = Kernel::new(move |io| {
        let most = io.input::<i32>(2)?[0];
        ensure!(most >= 0, Failed, "max_output_size {most} is negative");
        let (limit, least, sigma) = (io.input::<f32>(3)?[0], io.input::<f32>(4)?[0], io.input::<f32>(5)?[0]);
        let boxes = io.input::<f32>(0)?.as_chunks().0;
        let given = io.input::<f32>(1)?;
        let mut suppression = Suppression::new(io, given.len(), limit, Some(least), sigma)?;
        let (chosen, scores) = suppression.choose(io.cancellation(), boxes, given, most as usize)?;
        let shape = [if padded { most as usize } else { chosen.len() }];
        let indices = io.sized_output::<i32>(DType::I32, &shape)?;
        indices.fill(0);
        indices[..chosen.len()].copy_from_slice(chosen);
        let scores = chosen.iter().map(|&index| scores[index as usize]).chain(std::iter::repeat(0.0));
        match (outputs, dtype) {
            (3, DType::F32) => io.sized_output(dtype, &shape)?.iter_mut().zip(scores).for_each(|(to, x)| *to = x),
            (3, _) => io.sized_output(dtype, &shape)?.iter_mut().zip(scores).for_each(|(to, x)| *to = f16::from_f32(x)),
            _ => {}
        }
        if outputs > 1 {
            io.output()?[0] = chosen.len() as i32;
        }
        Ok(())
    });
    let most = if b.is_static(inputs[2]) { b.size_in(inputs[2])?.greater(0).lesser(count) } else { count };
    let bound = (!padded).then_some(most);
    finding(b, kernel.scratch(scratch), &inputs, &types, bound.as_slice())
}
