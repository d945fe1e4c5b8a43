//! Non-maximum suppression in each class of each image, and with overlaps that the graph computes.

use super::boxes::Suppression;
use crate::array::scalar;
use crate::found::{finding, found};
use crate::shared::{axes_of, expect_shape};
use crate::{Call, OpDef, multi};
use base::error::{Result, ensure};
use base::tensor::DType;
use ir::{Builder, Kernel, Size, Ty, Vals, calc, require};
use runtime::Io;

pub const OPS: &[OpDef] = &[
    multi(
        "CombinedNonMaxSuppression(boxes: float32, scores: float32, max_output_size_per_class: int32, \
         max_total_size: int32, iou_threshold: float32, score_threshold: float32) -> (nmsed_boxes: float32, \
         nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32) {pad_per_class=false, clip_boxes=true}",
        combined,
    ),
    multi(
        "NonMaxSuppressionWithOverlaps(overlaps: float32, scores: float32, max_output_size: int32, \
         overlap_threshold: float32, score_threshold: float32) -> (selected_indices: int32)",
        with_overlaps,
    ),
];

/// The boxes are `[images, sets, count, 4]`, with one set or one for each class, and the scores are
/// `[images, classes, count]`. The last input is the most boxes to keep in a class.
fn detect(io: &mut Io<'_>) -> Result<()> {
    let [_, classes, count] = io.view(1)?.shape().as_chunks().0[0];
    let sets = io.view(0)?.shape()[1];
    let most_in_class = io.input::<i64>(4)?[0] as usize;
    let most_in_image = io.output_shape()?[1];
    let (boxes, scores) = (io.input::<f32>(0)?.as_chunks::<4>().0, io.input::<f32>(1)?);
    let (limit, least) = (io.input::<f32>(2)?[0], io.input::<f32>(3)?[0]);
    let mut suppression = Suppression::new(io, count, limit, Some(least), 0.0)?;
    let survivors = io.scratch::<[usize; 2]>(classes * most_in_class)?;
    let (out_boxes, out_scores, out_classes) = (io.output::<[f32; 4]>()?, io.output::<f32>()?, io.output::<f32>()?);
    out_boxes.fill([0.0; 4]);
    out_scores.fill(0.0);
    out_classes.fill(0.0);
    for (image, valid) in io.output::<i32>()?.iter_mut().enumerate() {
        let boxes_of = |class: usize| &boxes[(image * sets + class % sets) * count..][..count];
        let scores_of = |class: usize| &scores[(image * classes + class) * count..][..count];
        let mut kept = 0;
        for class in 0..classes {
            let (chosen, _) =
                suppression.choose(io.cancellation(), boxes_of(class), scores_of(class), most_in_class)?;
            survivors[kept..].iter_mut().zip(chosen).for_each(|(slot, &index)| *slot = [class, index as usize]);
            kept += chosen.len();
        }
        let score = |&[class, index]: &[usize; 2]| scores_of(class)[index];
        survivors[..kept].sort_unstable_by(|x, y| score(y).total_cmp(&score(x)).then(x.cmp(y)));
        let best = &survivors[..kept.min(most_in_image)];
        for (place, &[class, index]) in (image * most_in_image..).zip(best) {
            out_boxes[place] = boxes_of(class)[index];
            out_scores[place] = scores_of(class)[index];
            out_classes[place] = class as f32;
        }
        *valid = best.len() as i32;
    }
    Ok(())
}

fn combined(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let [images, count, classes] = axes_of(b, call[1], "scores")?;
    let [_, _, sets, _] = axes_of(b, call[0], "boxes")?;
    let sets = if sets == classes || !sets.equals(1).holds() { classes } else { Size::ONE };
    expect_shape(b, call[0], "boxes", &[images, count, sets, 4.into()])?;
    let (most_in_class, mut most_in_image) = (b.size_in(call[2])?, b.size_in(call[3])?);
    for most in [most_in_class, most_in_image] {
        require!(most.at_least(1), InvalidArgument, "the most boxes to keep must be positive");
    }
    if call.flag("pad_per_class")? {
        most_in_image = most_in_image.lesser(most_in_class * classes);
    }
    let most_in_class = most_in_class.lesser(count);
    let scratch = classes * most_in_class * size_of::<[usize; 2]>() + 16 + Suppression::scratch(count)?;
    let (boxes, scores) = (b.move_axis(call[0], 2, 1)?, b.move_axis(call[1], 2, 1)?);
    let inputs = [boxes, scores, scalar(b, call[4])?, scalar(b, call[5])?, b.sized_scalar(DType::I64, most_in_class)?];
    let each = Ty::tensor(DType::F32, &[images, most_in_image]);
    let corners = Ty::tensor(DType::F32, &[images, most_in_image, 4.into()]);
    let types = [corners, each.clone(), each, Ty::tensor(DType::I32, &[images])];
    let mut outputs = b.kernel(Kernel::new(detect).scratch(scratch), &inputs, &types)?;
    if call.flag("clip_boxes")? {
        outputs[0] = calc!(b, Maximum(Minimum({ outputs[0] }, 1.0), 0.0))?;
    }
    Ok(outputs)
}

fn with_overlaps(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let [count] = axes_of(b, call[1], "scores")?;
    expect_shape(b, call[0], "overlaps", &[count, count])?;
    let kernel = Kernel::new(|io| {
        let count = io.view(1)?.shape()[0];
        let (overlaps, scores, most) = (io.input::<f32>(0)?, io.input::<f32>(1)?, io.input::<i32>(2)?[0]);
        ensure!(most >= 0, Failed, "max_output_size {most} is negative");
        let (limit, least) = (io.input::<f32>(3)?[0], io.input::<f32>(4)?[0]);
        // This limit need not be a fraction, so the suppression sees only whether it is passed.
        let mut suppression = Suppression::new(io, count, 0.0, Some(least), 0.0)?;
        let is_past = |x: usize, y: usize| u8::from(overlaps[x * count + y] > limit).into();
        let (chosen, _) = suppression.choose_by(io.cancellation(), is_past, scores, most as usize)?;
        io.sized_output(DType::I32, &[chosen.len()]).map(|out| out.copy_from_slice(chosen))
    });
    let inputs = [call[0], call[1], scalar(b, call[2])?, scalar(b, call[3])?, scalar(b, call[4])?];
    finding(b, kernel.scratch(Suppression::scratch(count)?), &inputs, &[Ty::tensor(DType::I32, &[found(0)])], &[count])
}
