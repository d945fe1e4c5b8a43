"""Resampling, regions and signals."""

from onnx import TensorProto

from .recorder import Recorder, fed, record


@record
def resizing(r: Recorder) -> None:
    x, row = r.untied(1, 1, 2, 3), r.untied(1, 5)
    for mode in "nearest", "linear":
        r.check("Upsample", 7, x, mode=mode, scales=[1.0, 1.0, 1.5, 2.0])
        r.check("Upsample", 9, x, fed([1, 1, 1, 2.5]), mode=mode)
        r.check("Resize", 10, x, [1, 1, 2, 0.7], mode=mode)
    for mapping in "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric":
        r.check("Resize", 19, row, None, [1, 1.5], mode="linear", coordinate_transformation_mode=mapping)
    for rounding in "round_prefer_floor", "round_prefer_ceil", "floor", "ceil":
        r.check("Resize", 13, r.untied(4, t="i4"), None, None, fed([2]), nearest_mode=rounding)
    none = fed([], "f4")
    r.check("Resize", 11, row, none, none, [1, 4], coordinate_transformation_mode="tf_half_pixel_for_nn")
    r.check("Resize", 11, row, none, [1, 1.6], mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1)
    crop: dict = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    r.check("Resize", 13, row, [0, 0.3, 1, 1.4], None, [1, 4], mode="linear", **crop)
    r.check("Resize", 13, r.untied(1, 1, 2, 2, 2), None, None, [1, 1, 3, 1, 3], mode="linear")
    r.check("Resize", 18, r.untied(2, 7), None, None, [3], mode="linear", antialias=1, axes=[-1])
    r.check("Resize", 18, x, None, None, [4, 4], axes=[3, 2], keep_aspect_ratio_policy="not_larger")


@record
def sampling(r: Recorder) -> None:
    x, grid = r.untied(1, 1, 3, 4), fed([[[[-1.7, 0.2], [0.3, -0.6], [0.9, 2.4]]]])
    r.check("GridSample", 16, x, grid)
    r.check("GridSample", 16, x, grid, mode="bicubic", padding_mode="reflection", align_corners=1)
    r.check("GridSample", 20, x, grid, mode="nearest", padding_mode="reflection")
    r.check("GridSample", 20, x, grid, mode="cubic", padding_mode="border")
    r.check("GridSample", 20, r.untied(1, 2, 2, 2, 2), r.x(1, 1, 1, 2, 3), padding_mode="border")
    r.check("AffineGrid", 20, r.x(1, 2, 3), [1, 1, 2, 3], align_corners=1)
    r.check("AffineGrid", 20, r.x(1, 3, 4), fed([1, 1, 2, 1, 2]))


@record
def regions(r: Recorder) -> None:
    x, boxes, images = r.untied(2, 1, 3, 4), fed([[0.4, 0.2, 5, 3], [2, 1, 2.2, 9]]), fed([1, 0])
    r.check("RoiAlign", (10, 16), x, boxes, images, output_width=2, spatial_scale=0.5)
    r.check("RoiAlign", 16, x, boxes, images, mode="max", sampling_ratio=1, output_height=2)
    r.check("RoiAlign", 16, x, r.x(0, 4), fed([], "i8"))
    r.check("RoiAlign", 22, x, boxes, images, coordinate_transformation_mode="output_half_pixel", sampling_ratio=2)
    r.check("MaxRoiPool", 1, x, fed([[1.0, 0, 0, 6, 4], [0, 2, 2, 14, 3]]), pooled_shape=[2, 2], spatial_scale=0.5)
    corners, scores = fed([[[0.0, 0, 2, 2], [2, 2.2, 0, 0.1], [3, 3, 4, 4]]]), fed([[[0.5, 0.9, 0.2], [0.8, 0.1, 0.7]]])
    r.check("NonMaxSuppression", 10, corners, scores, [3], [0.5])
    r.check("NonMaxSuppression", 11, corners, scores, fed([2]), [0.1], fed([0.2]), center_point_box=1)
    r.check("NonMaxSuppression", 11, corners, scores)


@record
def signals(r: Recorder) -> None:
    r.check("DFT", 17, r.x(1, 5, 1), onesided=1)
    r.check("DFT", 17, r.x(1, 2, 3, 2), 4, axis=-2, inverse=1)
    r.check("DFT", 20, r.x(1, 5, 2, 2), 3, 1)
    r.check("DFT", 20, r.x(2, 4, 1, t="f8"))
    r.check("STFT", 17, r.x(1, 9, 1), 2, r.w(4))
    r.check("STFT", 17, r.x(2, 6, 1), 3, None, 3, onesided=0)
    r.check("HannWindow HammingWindow BlackmanWindow", 17, fed(5, "i4"), periodic=0)
    r.check("HannWindow", 17, 4, output_datatype=TensorProto.DOUBLE)
    r.check("HammingWindow", 29, 4, alpha=0.6, beta=0.4)
    r.check("MelWeightMatrix", 17, 3, 16, 8000, 300.0, 3800.0)
    r.check("MelWeightMatrix", 17, 2, 9, 100, 0.0, 45.0, output_datatype=TensorProto.DOUBLE)
