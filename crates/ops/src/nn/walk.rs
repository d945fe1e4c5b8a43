//! How a closure walks over a window's taps, with the sizes of the run.

use std::ops::Range;

use super::sliding::Sliding;
use base::error::Result;
use base::tensor::DType;
use ir::{Builder, Kernel, Ty, Val, Vals};
use kernels::Window;
use runtime::{CancellationToken, Io};

/// A [`Sliding`] in numbers.
pub struct Walk {
    pub window: Window,
    pub batch: usize,
    pub input: [usize; 3],
    pub output: [usize; 3],
    pub channels: usize,
}

/// Taps of one window that lie side by side in the image. Each field counts in row-major order, without channels.
pub struct Run {
    /// The window's position, among those of the whole batch.
    pub position: usize,
    pub tap: usize,
    pub pixel: usize,
    pub len: usize,
}

impl Sliding {
    /// Runs a closure that gets these windows in numbers.
    pub fn walk(
        &self,
        b: &mut Builder,
        inputs: &[Val],
        outputs: &[Ty],
        work: impl Fn(&mut Io<'_>, &Walk) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Vals> {
        let before = [0, 1, 2].map(|axis| self.before(axis));
        let sizes = [before, self.input, self.output, [self.batch, self.channels, self.channels]];
        let sizes = b.listed(DType::I64, &[sizes.len(), 3], sizes.as_flattened())?;
        let window = self.window.clone();
        let kernel = Kernel::new(move |io| {
            let (sizes, _) = io.input::<i64>(io.input_count() - 1)?.as_chunks();
            let [before, input, output, [batch, channels, _]] =
                std::array::from_fn(|row| sizes[row].map(|size| size as usize));
            work(io, &Walk { window: Window { before, ..window }, batch, input, output, channels })
        });
        b.kernel(kernel, &[inputs, &[sizes]].concat(), outputs)
    }
}

impl Walk {
    /// The taps along `axis` that are not in the padding when the window is at `position`, and the first one's pixel.
    fn inside(&self, axis: usize, position: usize) -> (Range<usize>, usize) {
        let (before, dilation) = (self.window.before[axis], self.window.dilations[axis]);
        let start = position * self.window.strides[axis];
        let below = |edge: usize| {
            let distance = edge.saturating_sub(start);
            self.window.size[axis].min(if dilation == 1 { distance } else { distance.div_ceil(dilation) })
        };
        let taps = below(before)..below(before + self.input[axis]);
        let pixel = (start + taps.start * dilation).saturating_sub(before);
        (taps, pixel)
    }

    /// The positions along a line at which a tap is not in the padding, and its pixel at the first of them.
    pub fn reached(&self, tap: usize) -> (Range<usize>, usize) {
        let Window { strides: [.., stride], dilations: [.., dilation], before: [.., before], .. } = self.window;
        let below = |edge: usize| edge.saturating_sub(tap * dilation).div_ceil(stride).min(self.output[2]);
        let positions = below(before)..below(before + self.input[2]);
        let pixel = (positions.start * stride + tap * dilation).saturating_sub(before);
        (positions, pixel)
    }

    /// For each line of positions and each row of its taps that is not in the padding, calls `visit` with the first
    /// position, the first tap, and the first pixel of the image's row.
    pub fn for_each_line(
        &self,
        cancellation: &CancellationToken,
        mut visit: impl FnMut(usize, usize, usize) -> Result<()>,
    ) -> Result<()> {
        // An image without channels takes no memory, however many lines it has.
        if self.channels == 0 {
            return Ok(());
        }
        let [depth, height, width] = self.output;
        let Window { size, dilations, .. } = &self.window;
        let along = |axis: usize, position: usize| {
            let (taps, pixel) = self.inside(axis, position);
            taps.zip((pixel..).step_by(dilations[axis]))
        };
        for line in 0..if width == 0 { 0 } else { self.batch * depth * height } {
            cancellation.check()?;
            let image = line / height / depth;
            for (d, z) in along(0, line / height % depth) {
                for (h, y) in along(1, line % height) {
                    let pixel = ((image * self.input[0] + z) * self.input[1] + y) * self.input[2];
                    visit(line * width, (d * size[1] + h) * size[2], pixel)?;
                }
            }
        }
        Ok(())
    }

    /// Calls `visit` on all the taps that are not in the padding, in row-major order.
    pub fn for_each_run(&self, cancellation: &CancellationToken, mut visit: impl FnMut(Run)) -> Result<()> {
        let dilation = self.window.dilations[2];
        self.for_each_line(cancellation, |first, tap, pixel| {
            for column in 0..self.output[2] {
                poll(cancellation, column)?;
                let position = first + column;
                let (taps, x) = self.inside(2, column);
                let (runs, len) = if dilation == 1 { (taps.len().min(1), taps.len()) } else { (taps.len(), 1) };
                for run in 0..runs {
                    visit(Run { position, tap: tap + taps.start + run, pixel: pixel + x + run * dilation, len });
                }
            }
            Ok(())
        })
    }
}

/// Checks the cancellation token now and then along a line, whose work is the product of its positions and its taps.
#[inline(always)]
pub fn poll(cancellation: &CancellationToken, step: usize) -> Result<()> {
    const STEPS_A_CHECK: usize = 256;
    if (step + 1).is_multiple_of(STEPS_A_CHECK) { cancellation.check() } else { Ok(()) }
}
