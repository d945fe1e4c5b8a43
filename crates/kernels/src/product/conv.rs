//! Convolution as a matrix product whose rows are the input's windows, read where they lie.

use std::ops::Range;

use super::blocked::Blocked;
use super::epilogue::Epilogue;
use super::matmul::matmul;
use super::operands::{A, Bases, EmptyOutput};
use super::pack::Packing;
use super::problem::Product;
use super::window::{Geometry, Span, Window};
use crate::simd::require_float;
use base::error::Result;
use base::tensor::{ALIGN, Layout, byte_size};
use runtime::{BoxedStep, Frame, Operand, Split, Step, Target, partition};

/// The convolution of the dense image `x`, and then the epilogue.
///
/// `filter` is the matrix `[taps * input channels, output channels]`, packed.
pub fn conv(
    target: Target,
    x: &Operand,
    filter: &Operand,
    packing: Packing,
    window: &Window,
    epilogue: &Epilogue,
    out: &Operand,
) -> Result<BoxedStep> {
    require_float(out.dtype)?;
    if out.layout.is_empty() {
        return Ok(target.memory.boxed(EmptyOutput));
    }
    if !epilogue.fits() {
        return epilogue.after(target, conv(target, x, filter, packing, window, &Epilogue::default(), out)?, out);
    }
    let geometry = Geometry::new(x, window, out)?;
    let epilogue = epilogue.mapped(|addend| geometry.reordered(addend));
    let out = geometry.reordered(out);
    let spans = geometry.spans;
    let padded = geometry.spans.iter().any(Span::is_padded);
    let length = |span: &Span| if padded { span.covered() } else { span.input };
    let [depth, height, width] = spans.each_ref().map(length);
    let bytes = byte_size(x.dtype, &[geometry.batch, geometry.channels, depth, height, width])?;
    let image = geometry.image(length);
    let mut rows = [image.strides[0]; 4];
    for (axis, span) in spans.iter().enumerate() {
        rows[axis + 1] = image.strides[axis + 1] * span.stride as isize;
    }

    // Taps that are neighbours in memory make one run.
    let mut run = geometry.channels;
    let mut runs = target.memory.collect([0]);
    for (span, &stride) in spans.iter().zip(&image.strides[1..4]).rev().filter(|(span, _)| span.size != 1) {
        let step = stride * span.dilation as isize;
        if runs.len() == 1 && step == run as isize || span.size == 0 {
            run *= span.size;
        } else {
            let step = step * x.dtype.size() as isize;
            let starts = (0..span.size as isize).flat_map(|tap| runs.iter().map(move |start| start + tap * step));
            runs = target.memory.collect(starts);
        }
    }
    if !padded && runs.len() == 1 {
        let axes = out.layout.shape.iter().copied().zip(rows).chain([(run, 1)]);
        let windows = Operand { layout: axes.collect(), padded: false, ..x.clone() };
        return matmul(target, &windows, filter, packing, &epilogue, &out);
    }
    let blocked = Blocked::new(
        target,
        Product { run, runs, ..Product::new(target.memory, x, &rows, filter, packing, &epilogue, &out) },
    );
    if !padded {
        return Ok(blocked.into_step(target));
    }
    let lines = geometry.batch * image.shape[1] * image.shape[2];
    let threads = Split::threads_for(target, bytes / 16);
    let split = Split::new(lines.min(4 * threads - 3), threads, 0);
    let pixel = geometry.channels * x.dtype.size();
    Ok(target.memory.boxed(Padded { blocked, spans, image, pixel, lines, split, bytes: bytes.next_multiple_of(ALIGN) }))
}

/// A convolution that first copies its input, with the padding, to scratch.
struct Padded {
    blocked: Blocked,
    spans: [Span; 3],
    /// The copy.
    image: Layout,
    /// The bytes of one position's channels.
    pixel: usize,
    /// The copy's count of runs along the last spatial axis.
    lines: usize,
    split: Split,
    bytes: usize,
}

impl Padded {
    /// # Safety
    /// `from` has the input, and `to` room for the copy.
    unsafe fn copy(&self, lines: Range<usize>, from: &Bases, to: &Bases) {
        const SHORT_BYTES: usize = 512;
        let [depth, height, width] = &self.spans;
        let shape = &self.image.shape[..];
        let line_bytes = shape[3] * self.pixel;
        let left = width.before.min(shape[3]) * self.pixel;
        let kept = (width.input * self.pixel).min(line_bytes - left);
        // Short lines are cleared all at once, and long ones only where nothing is copied.
        let short = line_bytes <= SHORT_BYTES;
        let end = lines.end * line_bytes;
        let mut written = lines.start * line_bytes;
        let mut line = lines.start;
        // SAFETY: the loops keep each write within the lines of the copy and each read within a line of the input,
        // which are valid by this function's contract.
        unsafe {
            let clear = |bytes: Range<usize>| to.0[A].add(bytes.start).write_bytes(0, bytes.len());
            if short {
                clear(written..end);
            }
            while line < lines.end {
                let plane = line / shape[2];
                let top = line % shape[2];
                let n = plane / shape[1];
                let d = (plane % shape[1]).wrapping_sub(depth.before);
                let bottom = shape[2].min(top + lines.end - line);
                for h in (top.max(height.before)..bottom.min(height.before + height.input)).filter(|_| d < depth.input)
                {
                    let source = ((n * depth.input + d) * height.input + h - height.before) * width.input * self.pixel;
                    let start = (plane * shape[2] + h) * line_bytes + left;
                    if !short {
                        clear(written..start);
                    }
                    to.0[A].add(start).copy_from_nonoverlapping(from.0[A].add(source), kept);
                    written = start + kept;
                }
                line += bottom - top;
            }
            if !short {
                clear(written..end);
            }
        }
    }
}

impl Step for Padded {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the operands are valid, and the scratch has room for the copy and the product, by the contract of
        // `Step::run`. `partition` gives tasks different lines.
        unsafe {
            let from = self.blocked.bases(frame);
            let mut to = from;
            to.0[A] = frame.scratch.as_ptr();
            self.split.run(frame, frame.scratch.as_ptr(), |task, _| {
                self.copy(partition(task, self.split.tasks, self.lines), &from, &to);
            })?;
            self.blocked.compute(frame, to, frame.scratch.as_ptr().add(self.bytes))
        }
    }

    fn scratch(&self) -> usize {
        self.bytes + self.blocked.scratch()
    }
}
