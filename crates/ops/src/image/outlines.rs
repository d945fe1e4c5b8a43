//! Drawing boxes on images, as detectors that return a picture do.

use crate::shared::{axes_of, expect_shape};
use crate::{Call, OpDef, op};
use base::error::{Result, ensure};
use base::tensor::DType;
use ir::{Builder, Kernel, Val, require};

pub const OPS: &[OpDef] = &[
    op("DrawBoundingBoxes(images: T, boxes: float32) -> (output: T) {T=float32}", draw),
    op("DrawBoundingBoxesV2(images: T, boxes: float32, colors: float32) -> (output: T) {T=float32}", draw),
];

/// The red, green, blue and alpha of the boxes in turn, unless the node has colours of its own.
#[rustfmt::skip]
const PALETTE: [[f32; 4]; 10] = [
    [1., 1., 0., 1.], [0., 0., 1., 1.], [1., 0., 0., 1.], [0., 1., 0., 1.], [0.5, 0., 0.5, 1.],
    [0.5, 0.5, 0., 1.], [0.5, 0., 0., 1.], [0., 0., 0.5, 1.], [0., 1., 1., 1.], [1., 0., 1., 1.],
];

fn draw(b: &mut Builder, call: &Call<'_>) -> Result<Val> {
    let shape @ [batch, _, _, channels] = axes_of(b, call[0], "the images")?;
    let [_, count, _] = axes_of(b, call[1], "boxes")?;
    expect_shape(b, call[1], "boxes", &[batch, count, 4.into()])?;
    let channels = channels.number();
    ensure!(matches!(channels, 1 | 3 | 4), Shape, "the images must have one, three or four channels");
    let colours = match call.inputs.get(2) {
        Some(&given) if b.count(given).at_least(1).holds() => given,
        _ => b.array(&[PALETTE.len(), 4], PALETTE.as_flattened())?,
    };
    let [_, depth] = axes_of(b, colours, "the colours")?;
    require!(depth.at_least(channels), Shape, "the colours have fewer channels than the images");
    let kernel = Kernel::new(move |io| {
        let [_, height, width, _] = io.output_shape()?.as_chunks().0[0];
        let (count, depth) = (io.view(0)?.shape()[1], io.view(1)?.shape()[1]);
        if count * height * width == 0 {
            return Ok(());
        }
        let (boxes, colours) = (io.input::<f32>(0)?.as_chunks::<4>().0, io.input::<f32>(1)?);
        for (image, boxes) in io.output::<f32>()?.chunks_mut(height * width * channels).zip(boxes.chunks(count)) {
            for (edges, colour) in boxes.iter().zip(colours.chunks(depth).cycle()) {
                io.cancellation().check()?;
                let pixel = |edge: usize| (edges[edge] * ([height, width][edge % 2] - 1) as f32) as i64;
                let [top, left, bottom, right] = [0, 1, 2, 3].map(pixel);
                let rows = top.max(0)..=bottom.min(height as i64 - 1);
                let columns = left.max(0)..=right.min(width as i64 - 1);
                let across = columns.clone().flat_map(|column| [(top, column), (bottom, column)]);
                let down = rows.clone().flat_map(|row| [(row, left), (row, right)]);
                for (row, column) in across.chain(down).filter(|(y, x)| rows.contains(y) && columns.contains(x)) {
                    let at = (row as usize * width + column as usize) * channels;
                    image[at..][..channels].copy_from_slice(&colour[..channels]);
                }
            }
        }
        Ok(())
    });
    let inputs = [b.cast(call[0], DType::F32)?, call[1], colours];
    let drawn = b.kernel1(kernel.in_place(), &inputs, DType::F32, &shape)?;
    b.cast(drawn, b.dtype(call[0]))
}
