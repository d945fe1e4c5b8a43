//! A transposed convolution as ordinary ones. The pixels that lie a stride apart are one phase, which only some of the
//! taps reach, so each phase is a convolution with those taps, and the phases are interleaved.

use std::array;

use super::Convolution;
use crate::nn::sliding::Sliding;
use crate::shared::joined;
use base::error::Result;
use base::sort::ColdSort;
use ir::{Builder, Size, ToSizes, Val, Vals};
use kernels::Window;

/// Neighbouring phases along one axis that one convolution gives, since they read the same pixels.
#[derive(Clone, Copy)]
struct Phases {
    count: usize,
    /// The first phase's first tap. Each later phase starts at the next tap.
    first: usize,
    /// It is 0 for phases that no tap reaches.
    taps: usize,
    /// How far back the first tap reads.
    delay: usize,
}

/// One axis of a transposed convolution.
struct PhasedAxis {
    runs: Vec<Phases>,
    /// The distance between a phase's taps in the filter, and between the pixels that they read.
    period: usize,
    dilation: usize,
    /// The whole strides at the start that the padding crops, and that are not computed.
    skipped: usize,
    /// The strides that are.
    len: Size,
}

impl PhasedAxis {
    fn new(b: &Builder, sliding: &Sliding, axis: usize) -> Result<Self> {
        let Window { size, strides, dilations, before } = &sliding.window;
        let (size, stride, spacing) = (size[axis], strides[axis], dilations[axis]);
        let period = stride / greatest_common_divisor(stride, spacing);
        let dilation = period * spacing / stride;
        b.afford(if spacing == 1 { 0 } else { period.min(size) })?;
        let mut reached = base::limits::collect((0..period.min(size)).map(|first| (first * spacing % stride, first)))?;
        reached.cold_sort();
        let unreached = |count: usize| (count > 0).then_some(Phases { count, first: 0, taps: 0, delay: 0 });
        let mut runs = Vec::<Phases>::new();
        let mut end = 0;
        for (phase, first) in reached {
            runs.extend(unreached(phase - end));
            end = phase + 1;
            let (taps, delay) = ((size - first).div_ceil(period), first * spacing / stride);
            match runs.last_mut() {
                Some(run) if (run.first + run.count, run.taps, run.delay) == (first, taps, delay) => run.count += 1,
                _ => runs.push(Phases { count: 1, first, taps, delay }),
            }
        }
        runs.extend(unreached(stride - end));
        let pasts = runs.iter().filter(|run| run.taps > 0).map(|run| run.past(dilation));
        let skipped = pasts.fold(before[axis] / stride, usize::min);
        let len = (sliding.before(axis) + sliding.input[axis]).ceil_div(stride) - skipped;
        Ok(Self { runs, period, dilation, skipped, len })
    }
}

impl Phases {
    /// How far back the last tap reads.
    fn past(&self, dilation: usize) -> usize {
        self.delay + (self.taps - 1) * dilation
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// The axes of the phases that [`Convolution::phases`] gives, which follow the batch, the strides and the groups.
const FIRST_PHASE_AXIS: usize = 5;

impl Convolution {
    /// The transpose, for a filter of `[taps, inputs, groups, outputs]`.
    pub(super) fn transposed_by_phases(&self, b: &mut Builder, grad: Val, filter: Val) -> Result<Val> {
        let Self { sliding, groups, inputs, outputs } = self;
        let axes = [0, 1, 2].map(|axis| PhasedAxis::new(b, sliding, axis)).into_iter().collect::<Result<Vec<_>>>()?;
        let filter = b.reshape(filter, &joined(&[&sliding.window.size, &[*inputs, *groups, *outputs]]))?;
        let phases = self.phases(b, [grad, filter], &axes, &[])?;
        let interleaved = b.transpose(phases, &[0, 1, 5, 2, 6, 3, 7, 4, 8])?;
        let strides = sliding.window.strides;
        let sides: [Size; 3] = array::from_fn(|axis| axes[axis].len * strides[axis]);
        let image = b.reshape(interleaved, &joined(&[&[sliding.batch], &sides, &[(groups * inputs).into()]]))?;
        (0..3).try_fold(image, |image, axis| {
            b.slice(image, axis + 1, sliding.before(axis) - axes[axis].skipped * strides[axis], sliding.input[axis])
        })
    }

    /// The `chosen` phases along the first axes, with all those along the others: the batch, three axes of strides, the
    /// groups, three axes of phases, and a group's channels.
    fn phases(&self, b: &mut Builder, [grad, filter]: [Val; 2], axes: &[PhasedAxis], chosen: &[Phases]) -> Result<Val> {
        if let Some(next) = axes.get(chosen.len()) {
            let pieces = next.runs.iter().map(|&run| self.phases(b, [grad, filter], axes, &[chosen, &[run]].concat()));
            let pieces = pieces.collect::<Result<Vals>>()?;
            return b.concat(&pieces, FIRST_PHASE_AXIS + chosen.len());
        }
        let &Self { ref sliding, groups, inputs, outputs } = self;
        let counts: [usize; 3] = array::from_fn(|axis| chosen[axis].count);
        let output: [Size; 3] = array::from_fn(|axis| axes[axis].len);
        let shape = joined(&[&[sliding.batch], &output, &joined(&[&[groups], &counts, &[inputs]]).to_sizes()]);
        if chosen.iter().any(|run| run.taps == 0) {
            return b.full(b.dtype(grad), &shape, 0.0);
        }

        let whole = b.strided(filter);
        let of_filter = |axis: usize| (whole.shape[axis], whole.strides[axis]);
        let flipped = (0..3).map(|axis| (chosen[axis].taps.into(), -whole.strides[axis] * axes[axis].period));
        let phases = (0..3).map(|axis| (counts[axis].into(), whole.strides[axis]));
        let layout = flipped.chain([of_filter(5), of_filter(4)]).chain(phases).chain([of_filter(3)]).collect();
        let last_tap = |axis: usize| chosen[axis].first + (chosen[axis].taps - 1) * axes[axis].period;
        let start = (0..3).fold(Size::ZERO, |start, axis| start + whole.strides[axis] * last_tap(axis));
        let filter = b.view(filter, start, layout)?;

        let dilations = array::from_fn(|axis| axes[axis].dilation);
        let window = Window {
            size: array::from_fn(|axis| chosen[axis].taps),
            strides: [1; 3],
            dilations,
            before: array::from_fn(|axis| chosen[axis].past(dilations[axis]) - axes[axis].skipped),
        };
        let sliding = Sliding::over(b, grad, sliding.format, window, output);
        let mirrored = Self { sliding, groups, inputs: outputs, outputs: counts.iter().product::<usize>() * inputs };
        let y = mirrored.apply(b, grad, filter)?;
        b.reshape(y, &shape)
    }
}
