//! Axes and sizes in another order of an image's axes. TensorFlow's layout optimiser adds these ops.

use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure};
use ir::{Builder, Val};
use kernels::IndexMode;

pub const OPS: &[OpDef] = &[
    op("DataFormatDimMap(x: T) -> (y: T) {T=int32, src_format='NHWC', dst_format='NCHW'}", |b, c| {
        let places = places(c, "src_format", "dst_format", |_| true)?;
        let places = b.integers(b.dtype(c[0]), &[places.len()], &places)?;
        b.gather(places, c[0], 0, 0, IndexMode::FromEnd)
    }),
    op("DataFormatVecPermute(x: T) -> (y: T) {T=int32, src_format='NHWC', dst_format='NCHW'}", permute),
];

/// Where each axis of the format in attribute `of` lies in that of attribute `within`, among the axes that `count`.
fn places(c: &Call<'_>, of: &str, within: &str, counts: impl Fn(&char) -> bool) -> Result<Vec<i64>> {
    let (of, within) = (c.text(of)?, c.text(within)?);
    let place = |axis: char| within.chars().filter(&counts).position(|other| other == axis).map(|at| at as i64);
    match of.chars().filter(&counts).map(place).collect() {
        Some(places) if of.len() == within.len() && matches!(of.len(), 4 | 5) => Ok(places),
        _ => bail!(InvalidArgument, "\"{of}\" and \"{within}\" are not orders of the same four or five axes"),
    }
}

fn permute(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let len = b.dims(c[0]).first().copied().unwrap_or(0);
    let is_whole = len == c.text("src_format")?.len();
    let places = places(c, "dst_format", "src_format", |axis| is_whole || !matches!(axis, 'N' | 'C'))?;
    ensure!(places.len() == len, Shape, "expected a row for each axis, or for each spatial one");
    let places = b.array(&[len], &places)?;
    b.gather(c[0], places, 0, 0, IndexMode::Checked)
}
