//! Convolution as a matrix product whose rows are the input's windows, read where they lie.

use std::ops::Range;

use super::blocked::Blocked;
use super::channelwise::depthwise;
use super::epilogue::Epilogue;
use super::matmul::matmul;
use super::operands::{A, Bases, EmptyOutput};
use super::pack::{Packing, Panels};
use super::planes::{Combination, Planes};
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
    convolve(target, x, Filter { operand: filter, packing, groups: 1 }, window, epilogue, out)
}

/// As [`conv`] for channels in groups, with the dense filter `[taps * a group's input channels, all output channels]`.
pub fn grouped_conv(
    target: Target,
    x: &Operand,
    filter: &Operand,
    window: &Window,
    epilogue: &Epilogue,
    out: &Operand,
) -> Result<BoxedStep> {
    let channels = x.layout.shape[4];
    let inputs = filter.layout.shape[0].checked_div(window.size.iter().product()).unwrap_or(1);
    if inputs == 1 && out.layout.shape[4] == channels {
        return depthwise(target, x, filter, window, epilogue, out);
    }
    let filter = Filter { operand: filter, packing: Packing::None, groups: channels / inputs };
    convolve(target, x, filter, window, epilogue, out)
}

#[derive(Clone, Copy)]
struct Filter<'a> {
    operand: &'a Operand,
    packing: Packing,
    groups: usize,
}

impl Filter<'_> {
    /// The method that runs its vectors along the pixels, if the channels of a group leave enough of them idle.
    fn by_planes(&self, target: Target, geometry: &Geometry, out: &Operand) -> Option<Planes> {
        let channels = out.layout.shape[4];
        let panels = Panels::new(target.level, out.dtype, channels);
        let pitch = match self.packing {
            Packing::None => channels,
            Packing::Panels if panels.usual == 0 => panels.pitch(channels),
            _ => return None,
        };
        let inputs = geometry.channels / self.groups;
        let vectors = (channels / self.groups).div_ceil(panels.lanes) as f64;
        let cycles = self.groups as f64 * (vectors / 2.0 + 0.06) * (geometry.taps() as f64 * inputs as f64 + 8.0);
        let weighted = Combination::Weighted { filter: self.operand.loc, pitch, inputs };
        Planes::if_quicker(target, geometry, weighted, out, cycles)
    }
}

fn convolve(
    target: Target,
    x: &Operand,
    filter: Filter<'_>,
    window: &Window,
    epilogue: &Epilogue,
    out: &Operand,
) -> Result<BoxedStep> {
    require_float(out.dtype)?;
    if out.layout.is_empty() {
        return Ok(target.memory.boxed(EmptyOutput));
    }
    let geometry = Geometry::new(x, window, out)?;
    if let Some(planes) = filter.by_planes(target, &geometry, out) {
        return planes.step(target, x, epilogue, out);
    }
    if !epilogue.fits() {
        return epilogue.after(target, convolve(target, x, filter, window, &Epilogue::default(), out)?, out);
    }
    let Filter { operand: filter, packing, groups } = filter;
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
    let inputs = geometry.channels / groups;
    let mut run = inputs;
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
    if !padded && runs.len() == 1 && packing != Packing::None {
        let axes = out.layout.shape.iter().copied().zip(rows).chain([(run, 1)]);
        let windows = Operand { layout: axes.collect(), padded: false, ..x.clone() };
        return matmul(target, &windows, filter, packing, &epilogue, &out);
    }
    let product = if packing == Packing::None {
        // The groups become an axis before the batch.
        let outputs = out.layout.shape[4] / groups;
        let by_group = |operand: &Operand| {
            let apart = outputs as isize * operand.layout.strides[4];
            let pixels = operand.layout.axes().take(4);
            let layout = [(groups, apart)].into_iter().chain(pixels).chain([(outputs, 1)]).collect();
            Operand { layout, padded: false, ..operand.clone() }
        };
        let [batch, depth, height, width] = rows;
        let matrix = [(filter.layout.shape[0], (groups * outputs) as isize), (outputs, 1)];
        let layout = [(groups, outputs as isize), (1, 0), (1, 0), (1, 0)].into_iter().chain(matrix).collect();
        let filter = Operand { layout, ..filter.clone() };
        let rows = [inputs as isize, batch, depth, height, width];
        Product::new(target.memory, x, &rows, &filter, packing, &epilogue.mapped(by_group), &by_group(&out))
    } else {
        Product::new(target.memory, x, &rows, filter, packing, &epilogue, &out)
    };
    let blocked = Blocked::new(target, Product { run, runs, ..product });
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
