//! What each instruction does to the time axis.

use super::Streamer;
use super::access::Access;
use super::clock::Progress;
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use ir::{Contraction, Inst, Kernel, Op, Prim, Size, Ty, Val, Vals, calc};
use kernels::{Func, IndexMode, PadMode, Padding, Reducer, Window};

/// The inputs of an instruction that works frame by frame, for one run.
struct Frames {
    inputs: Vals,
    groups: usize,
    progress: Progress,
}

impl Streamer<'_> {
    /// Adds this run's part of an instruction that reads or makes a sequence.
    pub(super) fn stream(&mut self, inst: &Inst) -> Result<()> {
        let Inst { op, inputs, outputs, .. } = inst;
        let axis = outputs.first().map(|&output| self.time_axis(output)).transpose()?.flatten();
        match (op, axis) {
            (Op::Prim(Prim::Concat(along)), Some(axis)) if *along == axis => self.join(inputs, axis, outputs[0]),
            (Op::Prim(Prim::Pad(padding)), Some(axis)) if padding.axis == axis => self.pad(padding, inputs, outputs[0]),
            (
                Op::Prim(
                    prim @ (Prim::Pool(_, window)
                    | Prim::Contract(Contraction::Conv(window) | Contraction::Grouped(window), _)),
                ),
                Some(axis @ 1..=3),
            ) => self.slide(prim, window, inputs, axis, outputs[0]),
            (Op::Prim(Prim::Gather(indexing)), _) if self.is_indexed_by_time(indexing.axis, inputs)? => {
                bail!(Unsupported, "it picks frames by their positions")
            }
            (Op::Prim(Prim::Scatter(..) | Prim::Pack) | Op::Row | Op::Update, _) => {
                bail!(Unsupported, "it indexes the sequence as a whole")
            }
            (Op::Prim(Prim::Narrow(narrow)), _) if axis.is_none() || !narrow.is_by_rows() => {
                bail!(Unsupported, "its integer arithmetic spans frames")
            }
            (Op::Prim(prim), Some(axis)) => {
                let frames = self.frames_of(inputs, self.b.size(outputs[0], axis))?;
                let chunk = self.prim(prim, &frames.inputs, outputs[0], frames.progress.count * frames.groups)?;
                self.define(outputs[0], frames.groups, frames.progress, chunk)
            }
            (Op::Prim(prim @ Prim::Reduce(reducer)), None) => self.accumulate(prim, *reducer, inputs, outputs[0]),
            (Op::Prim(prim @ Prim::Contract(Contraction::MatMul { .. }, _)), None) => {
                self.accumulate(prim, Reducer::Sum, inputs, outputs[0])
            }
            (Op::Kernel(kernel), Some(axis)) => self.closure(kernel, inputs, axis, outputs),
            (Op::Branch(_), _) => bail!(Unsupported, "the sequence passes through a branch"),
            (Op::Deferred(_), _) => bail!(Unsupported, "its shape depends on the data"),
            _ => bail!(Unsupported, "it needs the whole sequence"),
        }
    }

    fn is_indexed_by_time(&self, first: usize, inputs: &[Val]) -> Result<bool> {
        let depth = self.b.size(inputs[1], self.b.rank(inputs[1]) - 1).number();
        Ok(self.time_axis(inputs[0])?.is_some_and(|axis| (first..first + depth).contains(&axis)))
    }

    /// The sizes of `value`, with `len` along time.
    fn chunk_sizes(&self, value: Val, len: Size) -> ir::Sizes {
        self.b.sizes(value).into_iter().map(|size| if self.clock.follows(size) { len } else { size }).collect()
    }

    fn prim(&mut self, prim: &Prim, inputs: &[Val], output: Val, len: Size) -> Result<Val> {
        let (dtype, shape) = (self.b.dtype(output), self.chunk_sizes(output, len));
        self.b.add_again(prim, inputs, dtype, &shape)
    }

    /// The inputs, whose time axes have `len` positions, at the frames that are ready in all of them. An input that is
    /// ahead of another is delayed.
    fn frames_of(&mut self, inputs: &[Val], len: Size) -> Result<Frames> {
        let accesses = inputs.iter().map(|&input| self.framewise(input)).collect::<Result<Vec<_>>>()?;
        let groups = accesses.iter().flatten().map(|access| access.groups).max().unwrap_or(1);
        let is_aligned = accesses.iter().flatten().all(|access| access.groups == groups);
        ensure!(is_aligned, Unsupported, "its inputs have their frames in different orders");
        let progress = self.progress(accesses.iter().flatten(), len.floor_div(groups))?;
        let mut chunks = Vals::new();
        for (&input, access) in inputs.iter().zip(&accesses) {
            chunks.push(match (access, self.time_axis(input)?) {
                (Some(access), _) => self.frames(access, progress)?,
                (None, Some(axis)) => self.timeless_frames(input, axis, groups, progress)?,
                (None, None) => input,
            });
        }
        Ok(Frames { inputs: chunks, groups, progress })
    }

    /// The access of a sequence frame by frame. It fails for what is only known when the sequence ends.
    pub(super) fn framewise(&self, value: Val) -> Result<Option<Access>> {
        let access = self.access(value)?;
        let is_final = self.running.contains_key(&self.b.base(value))
            || access.as_ref().is_some_and(|access| access.axis.is_none());
        ensure!(
            !is_final,
            Unsupported,
            "its frames depend on the end of the sequence, as a normalisation over all of time does"
        );
        Ok(access)
    }

    /// The access of a sequence that is all of `value`, with nothing before its first frame or after its last.
    fn whole_sequence(&mut self, value: Val) -> Result<Access> {
        let mut own = value;
        if self.b.whole(value).is_none_or(|base| !self.sequences.contains_key(&base)) {
            let Some(axis) = self.time_axis(value)? else {
                bail!(Unsupported, "its length along time is not that of its input")
            };
            let frames = self.frames_of(&[value], self.b.size(value, axis))?;
            own = self.b.new_value(self.b.ty(value).clone(), ir::Def::Param, self.b.block);
            self.define(own, frames.groups, frames.progress, frames.inputs[0])?;
        }
        match self.framewise(own)? {
            Some(access) if access.groups == 1 => Ok(access),
            _ => bail!(Unsupported, "it runs on from one sequence of the batch into the next"),
        }
    }

    /// A convolution or a pool, which keeps the frames that later windows see.
    fn slide(&mut self, prim: &Prim, window: &Window, inputs: &[Val], axis: usize, output: Val) -> Result<()> {
        ensure!(inputs[1..].iter().all(|&filter| !self.is_timed(filter)), Unsupported, "its filter follows time");
        let taps = (window.size[axis - 1] - 1) * window.dilations[axis - 1] + 1;
        let stride = window.strides[axis - 1];
        let fill = if matches!(prim, Prim::Pool(Reducer::Max, _)) { f64::NEG_INFINITY } else { 0.0 };
        let access = self.whole_sequence(inputs[0])?.windowed(window.before[axis - 1], taps, stride, fill);
        let progress = self.progress([&access], self.b.size(output, axis))?;
        // The kernel pads what the end of the sequence leaves short.
        let covered = (progress.count - 1) * stride + taps;
        let image = self.span(&access, progress, |there| covered.lesser(there).greater(0))?;
        let mut prim = prim.clone();
        if let Prim::Pool(_, window) | Prim::Contract(Contraction::Conv(window) | Contraction::Grouped(window), _) =
            &mut prim
        {
            window.before[axis - 1] = 0;
        }
        let chunk = self.prim(&prim, &[&[image], &inputs[1..]].concat(), output, progress.count)?;
        self.define(output, 1, progress, chunk)
    }

    /// A sequence with other frames before and after it. Those after it come at the finish.
    fn join(&mut self, pieces: &[Val], axis: usize, output: Val) -> Result<()> {
        let is_long = |&piece: &Val| self.clock.growth(self.b.size(piece, axis)) > 0;
        let mut long = pieces.iter().enumerate().filter(|(_, piece)| is_long(piece)).map(|(position, _)| position);
        let (Some(position), None) = (long.next(), long.next()) else {
            bail!(Unsupported, "it puts one sequence after another")
        };
        let frames = self.frames_of(&pieces[position..=position], self.b.size(pieces[position], axis))?;
        ensure!(frames.groups == 1, Unsupported, "it runs on from one sequence of the batch into the next");
        let mut leading = Vals::new();
        for &piece in &pieces[..position] {
            self.framewise(piece)?;
            let len = self.b.size(piece, axis);
            let is_settled = self.clock.range(self.clock.existing(len))?.is_some_and(|range| range.is_point())
                || self.b.declared_length.is_some();
            ensure!(
                is_settled,
                Unsupported,
                "the padding before its first frame depends on the length of the whole sequence"
            );
            leading.push(self.margin(piece, axis, len.get().into())?);
        }
        let lead = leading.iter().fold(Size::ZERO, |lead, &piece| lead + self.b.size(piece, axis));
        let progress = self.clock.progress(self.b, frames.progress.ready + lead, self.b.size(output, axis))?;
        let mut parts = Vals::new();
        if !leading.is_empty() {
            let all = self.b.concat(&leading, axis)?;
            let [start, end] = [progress.done, progress.done + progress.count].map(|frame| frame.lesser(lead));
            parts.push(self.b.slice(all, axis, start, (end - start).greater(0))?);
        }
        parts.push(frames.inputs[0]);
        for &piece in pieces[position + 1..].iter().filter(|_| self.clock.is_last()).collect::<Vec<_>>() {
            let len = self.clock.at_end(self.b, self.b.size(piece, axis))?;
            parts.push(self.margin(piece, axis, len)?);
        }
        let chunk = self.b.concat(&parts, axis)?;
        self.define(output, 1, progress, chunk)
    }

    /// A piece that is no sequence, with `len` positions along `axis`.
    fn margin(&mut self, piece: Val, axis: usize, len: Size) -> Result<Val> {
        if !self.clock.follows(self.b.size(piece, axis)) {
            return self.so_far(piece);
        }
        let progress = Progress { ready: len, done: Size::ZERO, count: len };
        ensure!(self.framewise(piece)?.is_none(), Unsupported, "it puts one sequence after another");
        self.timeless_frames(piece, axis, 1, progress)
    }

    fn pad(&mut self, padding: &Padding, inputs: &[Val], output: Val) -> Result<()> {
        let &Padding { axis, before, after, mode } = padding;
        let (skipped, needed) = match mode {
            PadMode::Constant => {
                let mut sizes = self.b.sizes(output);
                let mut margin = |len: usize| {
                    sizes[axis] = len.into();
                    self.b.broadcast(inputs[1], &sizes)
                };
                let pieces = [margin(before)?, inputs[0], margin(after)?];
                return self.join(&pieces, axis, output);
            }
            PadMode::Wrap => bail!(Unsupported, "it wraps the end of the sequence around to its start"),
            PadMode::Edge => (0, 1),
            PadMode::Reflect => (1, before + 1),
            PadMode::Symmetric => (0, before.max(1)),
        };
        // Each frame is gathered from a span that starts a whole margin before the input's next frame.
        let kept = before.max(after) + 1;
        let input = self.whole_sequence(inputs[0])?;
        let own = self.progress([&input], input.total)?;
        let ready = self.clock.once(own.ready, needed as i64, own.ready + before);
        let progress = self.clock.progress(self.b, ready, self.b.size(output, axis))?;
        let span = self.span(&input.windowed(kept, 1, 1, 0.0), own, |_| own.count + kept)?;
        let b = &mut *self.b;
        let [first, last, origin] = [progress.done - before, own.done + own.count - 1, own.done - kept]
            .map(|size| b.sized_scalar(DType::I64, size));
        let (first, last, origin) = (first?, last?, origin?);
        let positions = b.iota(DType::I64, progress.count)?;
        let mut at = b.add(positions, first)?;
        if mode != PadMode::Edge {
            let turn = f64::from(skipped - 1);
            at = calc!(b, Maximum(at, Sub(turn, at)))?;
            at = calc!(b, Minimum(at, Sub(Sub(Add(last, last), turn), at)))?;
        }
        let at = calc!(b, Sub(Minimum(Maximum(at, 0.0), last), origin))?;
        let chunk = b.gather(span, at, axis, 0, IndexMode::Lenient)?;
        self.define(output, 1, progress, chunk)
    }

    /// A reduction over time, which keeps its result so far. Sums of floats are kept in float64.
    fn accumulate(&mut self, prim: &Prim, reducer: Reducer, inputs: &[Val], output: Val) -> Result<()> {
        let combine = match reducer {
            Reducer::Sum => Func::Add,
            Reducer::Prod => Func::Mul,
            Reducer::Max => Func::Maximum,
            Reducer::Min => Func::Minimum,
            Reducer::ArgMax | Reducer::ArgMin => bail!(Unsupported, "it searches all of time for a position"),
        };
        let Some(axis) = self.time_axis(inputs[0])? else { bail!(Unsupported, "it needs the whole sequence") };
        let frames = self.frames_of(inputs, self.b.size(inputs[0], axis))?;
        let dtype = self.b.dtype(output);
        let part = self.prim(prim, &frames.inputs, output, Size::ZERO)?;
        let part = self.b.cast(part, if dtype.is_float() && combine == Func::Add { DType::F64 } else { dtype })?;
        let earlier = self.recall("total", part)?;
        let total = if earlier.is_start { part } else { self.b.map(combine, &[earlier.value, part])? };
        self.remember(earlier, total);
        self.lengths.push((
            self.b.size(inputs[0], axis).floor_div(frames.groups),
            frames.progress.done + frames.progress.count,
        ));
        let total = self.b.cast(total, dtype)?;
        self.running.insert(output, total);
        Ok(())
    }

    fn closure(&mut self, kernel: &Kernel, inputs: &[Val], axis: usize, outputs: &[Val]) -> Result<()> {
        let len = self.b.size(outputs[0], axis);
        if kernel.counts {
            let progress = self.progress([], len)?;
            let positions = self.b.iota(DType::I64, progress.count)?;
            let first = self.b.sized_scalar(DType::I64, progress.done)?;
            let chunk = self.b.add(positions, first)?;
            return self.define(outputs[0], 1, progress, chunk);
        }
        let accumulation = kernel.accumulation.filter(|(along, _)| *along == axis);
        let mut is_separate = accumulation.is_some() || kernel.separate_axes >> axis & 1 == 1;
        for &value in inputs.iter().chain(outputs) {
            is_separate &= self
                .time_axis(value)?
                .map_or(!outputs.contains(&value), |own| own == axis && self.b.size(value, own) == len);
        }
        ensure!(is_separate, Unsupported, "it needs the whole sequence");
        let Frames { inputs: mut chunks, groups, progress } = self.frames_of(inputs, len)?;
        let mut count = progress.count * groups;
        let mut earlier = None;
        if let Some((_, identity)) = accumulation {
            ensure!(groups == 1, Unsupported, "it runs on from one sequence of the batch into the next");
            let start = self.b.full(self.b.dtype(inputs[0]), &self.chunk_sizes(inputs[0], Size::ONE), identity)?;
            let last = self.recall("total", start)?;
            chunks[0] = self.b.concat(&[last.value, chunks[0]], axis)?;
            count = count + 1;
            earlier = Some(last);
        }
        // Scratch follows the length, which this run has in place of the whole sequence's.
        let scratch = self.in_terms_of(kernel.scratch, len, count)?;
        let types: Vec<Ty> =
            outputs.iter().map(|&output| Ty::Tensor(self.b.dtype(output), self.chunk_sizes(output, count))).collect();
        let mut made = self.b.kernel(Kernel { scratch, ..kernel.clone() }, &chunks, &types)?;
        if let Some(earlier) = earlier {
            let last = self.b.slice(made[0], axis, progress.count, 1)?;
            self.remember(earlier, last);
            made[0] = self.b.slice(made[0], axis, 1, progress.count)?;
        }
        outputs.iter().zip(made).try_for_each(|(&output, chunk)| self.define(output, groups, progress, chunk))
    }

    /// `size`, which is a constant plus a multiple of `whole`, with `part` in place of that.
    fn in_terms_of(&self, size: Size, whole: Size, part: Size) -> Result<Size> {
        let factor = self.clock.growth(size).checked_div(self.clock.growth(whole)).unwrap_or(0);
        let Some(rest) = (size - whole * factor).known() else { bail!(Unsupported, "it needs the whole sequence") };
        Ok(part * factor + rest)
    }
}
