//! Convolutions and pools with too few channels to fill a vector, whose vectors run along the pixels instead.
//!
//! A task stages a block of the image as one plane for each channel and each phase of the strides, with the padding. Its
//! outputs are a plane of the same pitch, so each tap is one shift of the whole block, and a tile runs on from line to line.

use std::ops::Range;

use super::epilogue::{Epilogue, clamped};
use super::window::{Geometry, MAX, SUM, Span, WEIGHTED, combined};
use crate::Reducer;
use crate::copy::{CopyBlock, CopyFn, CopySide};
use crate::simd::{Float, Isa, Routine, lanes, lanes_of, with_isa};
use base::error::Result;
use base::tensor::DType;
use runtime::{BoxedStep, Frame, Loc, Operand, SimdLevel, Split, Step, StepMemory, StepVec, Target};

const UNIT: isize = size_of::<f32>() as isize;

/// The elements of scratch that a task takes if it can, and at most.
const SCRATCH: usize = 12 << 10;
const MOST_SCRATCH: usize = 96 << 10;

/// The most if sizes vary, which is the margin that a prepared plan has for sizes that it has not tried.
const MOST_SCRATCH_IF_REPLANNED: usize = 15 << 10;

/// The most that this method may cost of the other, since both costs are rough.
const MOST_RELATIVE_COST: f64 = 0.7;

/// What is made of a window.
#[derive(Clone, Copy)]
pub enum Combination {
    /// A filter `[taps, inputs, groups, outputs]`, with so many elements from one input's weights to the next's.
    Weighted {
        filter: Loc,
        pitch: usize,
        inputs: usize,
    },
    Pooled(Reducer),
}

/// How a block lies along the height or the width.
#[derive(Clone, Copy)]
struct BlockAxis {
    /// Its outputs.
    len: usize,
    /// The phases of the stride that the taps meet are the multiples of this.
    spacing: usize,
    phases: usize,
    /// The staged positions past its last output.
    halo: usize,
}

impl BlockAxis {
    fn new(span: &Span) -> Self {
        let reach = (span.size - 1).saturating_mul(span.dilation);
        let (mut spacing, mut rest) = (span.stride, if span.size > 1 { span.dilation } else { 0 });
        while rest > 0 {
            (spacing, rest) = (rest, spacing % rest);
        }
        Self {
            len: 1,
            spacing,
            phases: span.stride.min(reach.saturating_add(1)).div_ceil(spacing),
            halo: reach / span.stride,
        }
    }

    /// With the outputs cut evenly into blocks of at most `most`.
    fn cut(self, span: &Span, most: usize) -> Self {
        Self { len: span.output.div_ceil(span.output.div_ceil(most.max(1))), ..self }
    }

    fn staged(&self) -> usize {
        self.len.saturating_add(self.halo)
    }

    /// The staged positions of a phase that are not padding, in the block that starts at the output `first`, and where
    /// the first of them is in the input.
    fn inside(&self, span: &Span, first: usize, phase: usize) -> (Range<usize>, usize) {
        let start = span.start(first) + (phase * self.spacing) as isize;
        let before = |edge: isize| ((edge - start).max(0) as usize).div_ceil(span.stride).min(self.staged());
        let inside = before(0)..before(span.input as isize);
        let position = (start + (inside.start * span.stride) as isize) as usize;
        (inside, position)
    }
}

/// The vectors of a tile, and the most outputs.
const fn tile_shape(registers: usize) -> (usize, usize) {
    if registers >= 32 { (4, 6) } else { (3, 4) }
}

pub struct Planes {
    combination: Combination,
    batch: usize,
    spans: [Span; 3],
    axes: [BlockAxis; 2],
    groups: usize,
    /// The channels that a group reads and writes.
    inputs: usize,
    outputs: usize,
    /// The groups of a task.
    together: usize,
    /// The elements of a tile's row, and the most rows.
    tile: (usize, usize),
}

impl Planes {
    /// The method for `out`, if it is clearly quicker than one that takes so many cycles for each position.
    pub fn if_quicker(
        Target { level, memory, .. }: Target,
        geometry: &Geometry,
        combination: Combination,
        out: &Operand,
        cycles_a_position: f64,
    ) -> Option<Self> {
        let &Geometry { batch, spans: spans @ [depth, height, width], channels, .. } = geometry;
        let inputs = if let Combination::Weighted { inputs, .. } = combination { inputs } else { 1 };
        let lanes = lanes_of(level, DType::F32);
        if out.dtype != DType::F32 || channels == 0 || geometry.taps() == 0 || height.output * width.output < lanes {
            return None;
        }
        let groups = channels / inputs;
        let outputs = out.layout.shape[4] / groups;
        let together = (lanes / inputs.min(outputs)).clamp(1, groups);
        let [down, across] = [&height, &width].map(BlockAxis::new);
        let planes = [inputs, depth.size, down.phases, across.phases].into_iter().fold(together, usize::saturating_mul);
        let area = (SCRATCH / planes.saturating_add(together * outputs)).max(256);
        let across = across.cut(&width, (area / height.output.min(8)).max(across.halo.saturating_mul(4)));
        let down = down.cut(&height, (area / across.staged()).max(down.halo.saturating_add(1)));
        let (vectors, tallest) = with_isa!(level, S => tile_shape(S::REGISTERS));
        let tile = (vectors * lanes, tallest);
        let method = Self { combination, batch, spans, axes: [down, across], groups, inputs, outputs, together, tile };
        let staged = planes.saturating_mul(down.staged()).saturating_mul(across.staged());
        let most = if memory == StepMemory::HEAP { MOST_SCRATCH } else { MOST_SCRATCH_IF_REPLANNED };
        if staged > most || staged + together * outputs * method.span() > most {
            return None;
        }

        // The cycles to move an element between pixels and planes.
        let moving = |channels: usize, all: usize, stride: usize| match channels {
            1 if all * stride == 1 => 0.15,
            2..=4 if channels == all && stride == 1 => 0.3,
            1 | 2 => 1.0,
            _ => 3.5 / channels.min(lanes) as f64,
        };
        let lines = (planes / (together * inputs) * down.staged() + down.len) as f64;
        let a_tap = (vectors as f64 * (outputs as f64 / 2.0)).max((vectors * outputs.div_ceil(tallest)) as f64);
        let tiles = (together * method.span() / tile.0) as f64;
        let cycles = 200.0
            + 25.0 * lines
            + staged as f64 * moving(together * inputs, channels, width.stride)
            + tiles * ((geometry.taps() * inputs) as f64 * a_tap + 10.0 * outputs as f64)
            + (together * outputs * down.len * across.len) as f64 * moving(together * outputs, groups * outputs, 1);
        let positions = (out.layout.len() / (groups * outputs)) as f64;
        (cycles * (method.tasks() as f64) < MOST_RELATIVE_COST * cycles_a_position * positions).then_some(method)
    }

    /// The elements of an output's plane, as whole tiles.
    fn span(&self) -> usize {
        let [down, across] = self.axes;
        ((down.len - 1) * across.staged() + across.len).next_multiple_of(self.tile.0)
    }

    fn plane(&self) -> usize {
        self.axes[0].staged() * self.axes[1].staged()
    }

    /// The elements from one staged channel to the next.
    fn channel(&self) -> usize {
        self.spans[0].size * self.axes[0].phases * self.axes[1].phases * self.plane()
    }

    /// The blocks along the groups, the width, the height and the depth.
    fn blocks(&self) -> [usize; 4] {
        let [depth, height, width] = self.spans.map(|span| span.output);
        [
            self.groups.div_ceil(self.together),
            width.div_ceil(self.axes[1].len),
            height.div_ceil(self.axes[0].len),
            depth,
        ]
    }

    fn tasks(&self) -> usize {
        self.batch * self.blocks().iter().product::<usize>()
    }

    /// The step for the dense `x` and `out`.
    pub fn step(self, target: Target, x: &Operand, epilogue: &Epilogue, out: &Operand) -> Result<BoxedStep> {
        let (bias, rest) = epilogue.without_bias();
        let Self { spans: [depth, height, width], axes: [down, across], groups, inputs, outputs, together, .. } = self;
        let shifts = |axis: BlockAxis, span: Span| {
            let reaches = (0..span.size).map(move |tap| tap * span.dilation);
            reaches.map(move |reach| (reach % span.stride / axis.spacing, reach / span.stride))
        };
        let mut taps = target.memory.vec();
        for d in 0..depth.size {
            for (row, y) in shifts(down, height) {
                let plane = |column: usize| ((d * down.phases + row) * across.phases + column) * self.plane();
                taps.extend(shifts(across, width).map(|(column, x)| plane(column) + y * across.staged() + x));
            }
        }
        let elements = |count: usize| count as isize * UNIT;
        let stage = Transfer::new(
            target.level,
            together * inputs,
            [[UNIT, elements(groups * inputs * width.stride)], [elements(self.channel()), UNIT]],
        );
        let unstage = Transfer::new(
            target.level,
            together * outputs,
            [[elements(self.span()), UNIT], [UNIT, elements(groups * outputs)]],
        );
        let height = outputs.div_ceil(outputs.div_ceil(self.tile.1));
        let tiles = [height, (outputs - 1) % height + 1].map(|rows| routine(target.level, self.combination, rows));
        // The last tile reads past the last plane.
        let staged = (together * inputs * self.channel() + self.tile.0).next_multiple_of(self.tile.0);
        let cycles = out.layout.len().saturating_mul(taps.len() * inputs + 8) / 24;
        let scratch = (staged + together * outputs * self.span()) * UNIT as usize;
        let split = Split::new(self.tasks(), Split::threads_for(target, cycles), scratch);
        let (low, high) = epilogue.clamp.filter(|_| rest.is_none()).unwrap_or((f64::NEG_INFINITY, f64::INFINITY));
        let step = target.memory.boxed(PlanesStep {
            planes: self,
            x: x.loc,
            out: out.loc,
            bias: bias.map(|bias| bias.loc),
            clamp: [low as f32, high as f32],
            taps,
            stage,
            unstage,
            tiles,
            height,
            staged,
            split,
        });
        match rest {
            Some(rest) => rest.after(target, step, out),
            None => Ok(step),
        }
    }
}

/// The copy of one line between pixels and planes.
struct Transfer {
    kernel: CopyFn,
    /// The bytes from channel to channel and from pixel to pixel, in the source and in the destination.
    strides: [[isize; 2]; 2],
    /// Whether a block's rows are the channels.
    is_by_channel: bool,
}

impl Transfer {
    fn new(level: SimdLevel, channels: usize, strides: [[isize; 2]; 2]) -> Self {
        let is_by_channel = channels == 1 || strides[1][1] == UNIT;
        let mut transfer = Self { kernel: |_| (), strides, is_by_channel };
        let nowhere = std::ptr::null_mut();
        transfer.kernel = transfer.block([nowhere; 2], channels, 64).kernel(level, UNIT as usize).0;
        transfer
    }

    fn block(&self, firsts: [*mut f32; 2], channels: usize, pixels: usize) -> CopyBlock {
        let [from, to] = [0, 1].map(|side| {
            let [channel, pixel] = self.strides[side];
            let (row, column) = if self.is_by_channel { (channel, pixel) } else { (pixel, channel) };
            CopySide { first: firsts[side].cast(), row, column }
        });
        let (rows, columns) = if self.is_by_channel { (channels, pixels) } else { (pixels, channels) };
        CopyBlock { from, to, rows, columns }
    }

    /// # Safety
    /// Both sides have so many channels of so many pixels. They are all that `new` was told of, if those make a pixel.
    unsafe fn run(&self, firsts: [*mut f32; 2], channels: usize, pixels: usize) {
        // SAFETY: the block lies in both sides by this function's contract, and the kernel was chosen for its strides.
        unsafe { (self.kernel)(&self.block(firsts, channels, pixels)) }
    }
}

struct PlanesStep {
    planes: Planes,
    x: Loc,
    out: Loc,
    bias: Option<Loc>,
    clamp: [f32; 2],
    /// Each tap's shift within a staged channel.
    taps: StepVec<usize>,
    stage: Transfer,
    unstage: Transfer,
    /// For `height` outputs, and for a group's last.
    tiles: [unsafe fn(&PlaneTiles); 2],
    height: usize,
    /// The elements of scratch before the outputs' planes.
    staged: usize,
    split: Split,
}

/// The image of the batch, the output's plane, the first line and position, and the groups.
struct Block {
    image: usize,
    plane: usize,
    corner: [usize; 2],
    groups: Range<usize>,
}

impl PlanesStep {
    fn block(&self, mut task: usize) -> Block {
        let Planes { axes, groups, together, .. } = self.planes;
        let [group, column, row, plane] = self.planes.blocks().map(|count| {
            let digit = task % count;
            task /= count;
            digit
        });
        let groups = group * together..groups.min((group + 1) * together);
        Block { image: task, plane, corner: [row * axes[0].len, column * axes[1].len], groups }
    }

    /// # Safety
    /// `x` is the input, and `staged` has the room that `Planes::step` asked for.
    unsafe fn stage(&self, block: &Block, x: *mut f32, staged: *mut f32) {
        let Planes { spans: [depth, height, width], axes: [down, across], groups, inputs, .. } = self.planes;
        let channels = block.groups.len() * inputs;
        let planes = depth.taps(block.plane);
        let is_whole = |axis: BlockAxis, span: &Span, first: usize| {
            [0, axis.phases - 1].iter().all(|&phase| axis.inside(span, first, phase).0.len() == axis.staged())
        };
        // SAFETY: `inside` keeps each line within the input and within its plane, which are valid by this function's
        // contract.
        unsafe {
            if planes.len() < depth.size
                || !is_whole(down, &height, block.corner[0])
                || !is_whole(across, &width, block.corner[1])
            {
                let is_max = matches!(self.planes.combination, Combination::Pooled(Reducer::Max));
                let all = std::slice::from_raw_parts_mut(staged, channels * self.planes.channel());
                if is_max { all.fill(f32::NEG_INFINITY) } else { all.fill(0.0) }
            }
            for d in planes {
                let z = (depth.start(block.plane) + (d * depth.dilation) as isize) as usize;
                for phase in 0..down.phases * across.phases {
                    let (lines, y) = down.inside(&height, block.corner[0], phase / across.phases);
                    let (pixels, left) = across.inside(&width, block.corner[1], phase % across.phases);
                    let plane = staged.add((d * down.phases * across.phases + phase) * self.planes.plane());
                    for (number, line) in lines.enumerate().filter(|_| !pixels.is_empty()) {
                        let row = (block.image * depth.input + z) * height.input + y + number * height.stride;
                        let from = x.add(((row * width.input + left) * groups + block.groups.start) * inputs);
                        self.stage.run(
                            [from, plane.add(line * across.staged() + pixels.start)],
                            channels,
                            pixels.len(),
                        );
                    }
                }
            }
        }
    }

    /// # Safety
    /// The slots have the operands, and the scratch has the room that `Planes::step` asked for.
    unsafe fn compute(&self, slots: &[usize], block: &Block, staged: *mut f32) {
        let at = |loc: Loc| std::ptr::with_exposed_provenance_mut::<f32>(slots[loc.slot].wrapping_add(loc.offset));
        let Planes { spans: [depth, height, width], axes: [down, across], groups, inputs, outputs, .. } = self.planes;
        let (filter, pitch) = match self.planes.combination {
            Combination::Weighted { filter, pitch, .. } => (filter, pitch),
            Combination::Pooled(_) => (self.x, 0),
        };
        let lines = down.len.min(height.output - block.corner[0]);
        let pixels = across.len.min(width.output - block.corner[1]);
        let (channel, span) = (self.planes.channel(), self.planes.span());
        // SAFETY: the operands and the scratch are valid by this function's contract, and the block lies in the output.
        unsafe {
            self.stage(block, at(self.x), staged);
            let results = staged.add(self.staged);
            for (number, group) in block.groups.clone().enumerate() {
                for first in (0..outputs).step_by(self.height) {
                    let column = group * outputs + first;
                    self.tiles[usize::from(first + self.height >= outputs)](&PlaneTiles {
                        from: staged.add(number * inputs * channel),
                        inputs,
                        channel,
                        taps: &self.taps[..],
                        weights: at(filter).wrapping_add(column),
                        pitch,
                        bias: self.bias.map(|bias| at(bias).add(column).cast_const()),
                        clamp: self.clamp,
                        to: results.add((number * outputs + first) * span),
                        span,
                        len: (lines - 1) * across.staged() + pixels,
                    });
                }
            }
            for line in 0..lines {
                let row = (block.image * depth.output + block.plane) * height.output + block.corner[0] + line;
                let to =
                    at(self.out).add(((row * width.output + block.corner[1]) * groups + block.groups.start) * outputs);
                self.unstage.run([results.add(line * across.staged()), to], block.groups.len() * outputs, pixels);
            }
        }
    }
}

impl Step for PlanesStep {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let slots = &frame.slots[..];
        // SAFETY: the operands and the scratch are valid by the contract of `Step::run`. `Split` gives out each task
        // once, and tasks write different elements.
        self.split.run(frame, frame.scratch.as_ptr(), |task, scratch| unsafe {
            self.compute(slots, &self.block(task), scratch.cast());
        })
    }

    fn scratch(&self) -> usize {
        self.split.scratch()
    }
}

/// A few output planes of one group. Distances are in elements.
struct PlaneTiles {
    from: *const f32,
    inputs: usize,
    channel: usize,
    taps: *const [usize],
    weights: *const f32,
    pitch: usize,
    bias: Option<*const f32>,
    clamp: [f32; 2],
    to: *mut f32,
    /// From one output's plane to the next.
    span: usize,
    /// The elements of each that are needed.
    len: usize,
}

struct PlaneKernel<const KIND: u8, const OUTPUTS: usize>;

fn routine(level: SimdLevel, combination: Combination, outputs: usize) -> unsafe fn(&PlaneTiles) {
    fn weighted<S: Isa, const OUTPUTS: usize>() -> unsafe fn(&PlaneTiles) {
        if const { OUTPUTS <= tile_shape(S::REGISTERS).1 } {
            S::call::<PlaneKernel<WEIGHTED, OUTPUTS>, f32>
        } else {
            unreachable!("no tile is taller than its level allows")
        }
    }
    with_isa!(level, S => match combination {
        Combination::Pooled(Reducer::Max) => S::call::<PlaneKernel<MAX, 1>, f32>,
        Combination::Pooled(_) => S::call::<PlaneKernel<SUM, 1>, f32>,
        Combination::Weighted { .. } => [
            weighted::<S, 1>, weighted::<S, 2>, weighted::<S, 3>, weighted::<S, 4>, weighted::<S, 5>, weighted::<S, 6>,
        ][outputs - 1](),
    })
}

impl<const KIND: u8, const OUTPUTS: usize> Routine for PlaneKernel<KIND, OUTPUTS> {
    type Args = PlaneTiles;

    #[inline(always)]
    unsafe fn run<S: Isa, T: Float>(simd: S, tiles: &PlaneTiles) {
        let &PlaneTiles { from, inputs, channel, taps, weights, pitch, bias, clamp: [low, high], to, span, len } =
            tiles;
        let lanes = lanes::<S, f32>();
        let vectors = const { tile_shape(S::REGISTERS).0 };
        let identity = if KIND == MAX { f32::NEG_INFINITY } else { 0.0 };
        // SAFETY: `PlanesStep::compute` passes planes with room for whole tiles at every shift, and the weights and the
        // bias of these outputs.
        unsafe {
            for at in (0..len).step_by(vectors * lanes) {
                let mut sums = [[simd.splat(identity); 4]; OUTPUTS];
                if let Some(bias) = bias {
                    for o in 0..OUTPUTS {
                        sums[o] = [simd.splat(*bias.add(o)); 4];
                    }
                }
                for input in 0..inputs {
                    let plane = from.add(input * channel + at);
                    let mut weights = weights.wrapping_add(input * pitch);
                    for &shift in &*taps {
                        let mut x = [simd.splat(0f32); 4];
                        for v in 0..vectors {
                            x[v] = simd.load(plane.add(shift + v * lanes));
                        }
                        for o in 0..OUTPUTS {
                            let weight = simd.splat(if KIND == WEIGHTED { *weights.add(o) } else { 0.0 });
                            for v in 0..vectors {
                                sums[o][v] = combined::<S, f32, KIND>(sums[o][v], x[v], weight);
                                if const { OUTPUTS == 4 && S::REGISTERS < 32 } {
                                    sums[o][v] = simd.fence::<f32>(sums[o][v]);
                                }
                            }
                        }
                        weights = weights.wrapping_add(inputs * pitch);
                    }
                }
                for o in 0..OUTPUTS {
                    for v in 0..vectors {
                        let value = clamped::<S, f32>(sums[o][v], simd.splat(low), simd.splat(high));
                        simd.store(to.add(o * span + at + v * lanes), value);
                    }
                }
            }
        }
    }
}
