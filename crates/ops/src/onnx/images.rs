//! Ops that resample images or pick boxes.

mod boxes;
mod grid;
mod resize;
mod scaling;

use super::{Row, op};

pub const OPS: &[Row] = &[
    op("Upsample@7-8(X) -> (Y) {mode='nearest', scales}", |b, c| resize::by_scales(b, c, &c.floats("scales")?)),
    op("Upsample@9(X, #scales) -> (Y) {mode='nearest'}", resize::by_second_input),
    op("Resize@10-10(X, #scales) -> (Y) {mode='nearest'}", resize::by_second_input),
    op(
        "Resize@11-17(X, #roi?, #scales?, #sizes?) -> (Y) {coordinate_transformation_mode='half_pixel', \
         cubic_coeff_a=-0.75, exclude_outside=0, extrapolation_value=0.0, mode='nearest', \
         nearest_mode='round_prefer_floor'}",
        resize::resize,
    ),
    op(
        "Resize@18(X, #roi?, #scales?, #sizes?) -> (Y) {antialias=0, axes, \
         coordinate_transformation_mode='half_pixel', cubic_coeff_a=-0.75, exclude_outside=0, \
         extrapolation_value=0.0, keep_aspect_ratio_policy='stretch', mode='nearest', \
         nearest_mode='round_prefer_floor'}",
        resize::resize,
    ),
    op("GridSample@16-19(X, grid) -> (Y) {align_corners=0, mode='bilinear', padding_mode='zeros'}", grid::sample),
    op("GridSample@20(X, grid) -> (Y) {align_corners=0, mode='linear', padding_mode='zeros'}", grid::sample),
    op("AffineGrid@20(theta, #size) -> (grid) {align_corners=0}", grid::affine),
    op(
        "RoiAlign@10-15(X, rois, batch_indices) -> (Y) {mode='avg', output_height=1, output_width=1, \
         sampling_ratio=0, spatial_scale=1.0}",
        boxes::align,
    ),
    op(
        "RoiAlign@16(X, rois, batch_indices) -> (Y) {coordinate_transformation_mode='half_pixel', mode='avg', \
         output_height=1, output_width=1, sampling_ratio=0, spatial_scale=1.0}",
        boxes::align,
    ),
    op("MaxRoiPool@1(X, rois) -> (Y) {pooled_shape, spatial_scale=1.0}", boxes::max_pool),
    op(
        "NonMaxSuppression@10(boxes, scores, max_output_boxes_per_class?, iou_threshold?, score_threshold?) \
         -> (#selected_indices) {center_point_box=0}",
        boxes::suppress,
    ),
];
