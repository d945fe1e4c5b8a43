//! How a view reads a sequence, and the view that reads the same frames of one run.

use super::clock::Progress;
use super::{Sequence, Streamer};
use base::error::{Error, Result, bail, ensure, error};
use base::tensor::Extent;
use ir::{Size, Sizes, SymbolicLayout, Val, product};

/// A view of a sequence whose memory is `[rows, frames, width]`. Distances are in bytes.
#[derive(Clone)]
pub struct Access {
    value: Val,
    /// Its time axis. Without one it reads the last frames.
    pub axis: Option<usize>,
    /// The rows that are merged into that axis, outside the frames.
    pub groups: usize,
    pub total: Size,
    /// From one of its frames to the next.
    pub step: i64,
    /// Where its first frame starts, in whole rows and then within one.
    start: (i64, i64),
    /// The bytes that a frame reads, from where it starts.
    pub reach: [i64; 2],
    /// What it reads before the sequence begins.
    pub fill: f64,
}

impl Access {
    /// The access of a window of `taps` of its frames, that moves by `stride` and starts so many `before` the first.
    pub fn windowed(&self, before: usize, taps: usize, stride: usize, fill: f64) -> Self {
        Self {
            start: (self.start.0, self.start.1 - before as i64 * self.step),
            reach: [self.reach[0], self.reach[1] + (taps as i64 - 1) * self.step],
            step: self.step * stride as i64,
            fill,
            ..self.clone()
        }
    }
}

fn as_a_whole() -> Error {
    error!(Unsupported, "it reads the sequence as a whole")
}

impl Streamer<'_> {
    fn sequence_of(&self, access: &Access) -> Sequence {
        self.sequences[&self.b.base(access.value)]
    }

    /// The bytes of a frame of the sequence that is read.
    fn width(&self, access: &Access) -> i64 {
        self.sequence_of(access).width * self.b.dtype(self.b.base(access.value)).size() as i64
    }

    /// The axis of a value whose size follows time.
    pub(super) fn time_axis(&self, value: Val) -> Result<Option<usize>> {
        let sizes = self.b.sizes(value);
        let mut axes = (0..sizes.len()).filter(|&axis| self.clock.follows(sizes[axis]));
        let axis = axes.next();
        ensure!(
            axes.next().is_none(),
            Unsupported,
            "it relates each frame to all the others, as attention over all of time does"
        );
        Ok(axis)
    }

    /// How `value` reads a sequence, if it does.
    pub(super) fn access(&self, value: Val) -> Result<Option<Access>> {
        let (base, offset) = self.b.source(value);
        let Some(sequence) = self.sequences.get(&base) else { return Ok(None) };
        let size = self.b.dtype(value).size() as i64;
        let row = sequence.total * sequence.width * self.b.dtype(base).size();
        let axis = self.time_axis(value)?;
        let layout = self.b.strided(value);
        let mut access =
            Access { value, axis, groups: 1, total: Size::ONE, step: 0, start: (0, 0), reach: [0, size], fill: 0.0 };
        access.start.0 = self.clock.growth(offset * size).checked_div(self.clock.growth(row)).unwrap_or(0);
        access.start.1 = (offset * size - row * access.start.0).known().ok_or_else(as_a_whole).map_err(|error| {
            if axis.is_some_and(|axis| layout.strides[axis].estimate() < 0) { backwards() } else { error }
        })?;
        for (number, (len, stride)) in layout.axes().enumerate().filter(|(_, (len, _))| *len != Size::ONE) {
            let stride = stride * size;
            if Some(number) == axis {
                access.step = stride.known().ok_or_else(as_a_whole)?;
                access.groups =
                    (len * stride).exact_div(row).and_then(Size::known).map_or(1, |rows| rows.max(1) as usize);
                access.total = len.floor_div(access.groups);
            } else if let Some(stride) = stride.known() {
                access.reach[usize::from(stride > 0)] += stride * (len.get() - 1);
            } else {
                stride.exact_div(row).and_then(Size::known).ok_or_else(as_a_whole)?;
            }
        }
        match (axis, access.step) {
            (Some(_), ..0) => Err(backwards()),
            (Some(_), 1..) if access.start.1 + access.reach[0] >= 0 => Ok(Some(access)),
            (Some(_), 1..) => bail!(Unsupported, "it counts frames from the end of the sequence"),
            (None, _) if access.start.1 + access.reach[1] <= 0 => Ok(Some(access)),
            (None, _) => bail!(Unsupported, "it picks frames from the start of the sequence"),
            (Some(_), 0) => bail!(Unsupported, "it spreads one frame over all of time"),
        }
    }

    /// How many of an access's frames have all that they read.
    pub(super) fn ready(&self, access: &Access) -> Size {
        let bytes = self.sequence_of(access).progress.ready * self.width(access);
        (bytes - access.start.1 - access.reach[1]).floor_div(access.step) + 1
    }

    /// What this run does of a sequence of `total` frames that is made from these accesses, frame by frame.
    pub(super) fn progress<'a>(
        &mut self,
        accesses: impl IntoIterator<Item = &'a Access>,
        total: Size,
    ) -> Result<Progress> {
        let mut ready = None;
        for own in accesses.into_iter().map(|access| self.ready(access)).chain([self.clock.existing(total)]) {
            ready = Some(ready.map_or(Ok(own), |ready| self.clock.earlier(ready, own))?);
        }
        self.clock.progress(self.b, ready.unwrap_or(total), total)
    }

    /// The frames of this run, for a reader that has made this progress.
    pub(super) fn frames(&mut self, access: &Access, progress: Progress) -> Result<Val> {
        self.span(access, progress, |_| progress.count)
    }

    /// The same, with as many positions along time as `len` makes of the count that there is. They are as far apart as
    /// the view has them, whatever the access's step.
    pub(super) fn span(&mut self, access: &Access, progress: Progress, len: impl FnOnce(Size) -> Size) -> Result<Val> {
        let sequence = self.sequence_of(access);
        let width = self.width(access);
        let first = access.start.1 + access.reach[0];
        let lead = self.clock.lead((sequence.progress.ready, width), (progress.ready, access.step), first)?;
        let (extended, kept) =
            self.with_past(self.b.base(access.value), (lead as u64).div_ceil(width as u64) as usize, access.fill)?;
        let row = (sequence.progress.count + kept) * width;
        let within = progress.done * access.step + access.start.1 - (sequence.progress.done - kept) * width;
        self.view(access, extended, row, within, |stride| len((row - within).floor_div(stride)))
    }

    /// The last frames so far.
    pub(super) fn last_frames(&mut self, access: &Access) -> Result<Val> {
        let width = self.width(access);
        let frames = (access.start.1 + access.reach[0]).unsigned_abs().div_ceil(width as u64);
        let (extended, kept) = self.with_past(self.b.base(access.value), frames as usize, 0.0)?;
        let row = (self.sequence_of(access).progress.count + kept) * width;
        self.view(access, extended, row, access.start.1.into(), |_| Size::ONE)
    }

    /// The view in memory whose rows have `row` bytes. `len` gives its size along time from its stride there.
    fn view(
        &mut self,
        access: &Access,
        memory: Val,
        row: Size,
        within: Size,
        len: impl FnOnce(Size) -> Size,
    ) -> Result<Val> {
        let dtype = self.b.dtype(access.value);
        let size = dtype.size();
        let whole_row = self.sequence_of(access).total * self.width(access);
        let mut layout = self.b.strided(access.value);
        for (&len, stride) in layout.shape.iter().zip(&mut layout.strides).filter(|(_, stride)| !stride.is_known()) {
            let rows = (*stride * size).exact_div(whole_row).filter(|_| len != Size::ONE);
            *stride = (rows.unwrap_or(Size::ZERO) * row).floor_div(size);
        }
        let mut merged = layout.shape.clone();
        if let Some(axis) = access.axis {
            layout.shape[axis] = len(layout.strides[axis] * size);
            merged[axis] = layout.shape[axis] * access.groups;
            layout.shape.insert(axis, access.groups.into());
            layout.strides.insert(axis, row.floor_div(size));
        }
        let (base, offset) = self.b.source(memory);
        let offset = (offset * self.b.dtype(memory).size() + row * access.start.0 + within).floor_div(size);
        let view = self.b.view_as(base, offset, dtype, layout)?;
        self.b.reshape(view, &merged)
    }

    /// A sequence's new frames after at least so many of those before, dense, and the count of those.
    fn with_past(&mut self, base: Val, frames: usize, fill: f64) -> Result<(Val, usize)> {
        let sequence = self.sequences[&base];
        let is_enough = |&&(_, kept, own_fill): &&(Val, usize, f64)| kept >= frames && own_fill == fill;
        if let Some(&(extended, kept, _)) =
            self.extended.get(&base).into_iter().flatten().find(is_enough).filter(|_| frames > 0)
        {
            return Ok((extended, kept));
        }
        if frames == 0 {
            return Ok((sequence.chunk, 0));
        }
        let shape = |frames: Size| [sequence.rows.into(), frames, sequence.width.into()];
        let start = self.b.full(self.b.dtype(base), &shape(frames.into()), fill)?;
        let past = self.recall("past", start)?;
        let chunk = self.b.view(sequence.chunk, 0, SymbolicLayout::dense(&shape(sequence.progress.count)))?;
        let extended = self.b.concat(&[past.value, chunk], 1)?;
        let extended = self.b.dense(extended)?;
        let latest = self.b.slice(extended, 1, sequence.progress.count, frames)?;
        self.remember(past, latest);
        self.extended.entry(base).or_default().push((extended, frames, fill));
        Ok((extended, frames))
    }

    /// The part for this run of a value that has a time axis, and yet repeats or slices something that has none.
    pub(super) fn timeless_frames(
        &mut self,
        value: Val,
        axis: usize,
        groups: usize,
        progress: Progress,
    ) -> Result<Val> {
        let (base, offset) = self.b.source(value);
        let mut layout = self.b.strided(value);
        let stride = layout.strides[axis];
        let is_plain = layout.axes().all(|(len, stride)| len == Size::ONE || stride.is_known()) && offset.is_known();
        if !is_plain || groups > 1 && stride != Size::ZERO {
            return Err(as_a_whole());
        }
        layout.shape[axis] = progress.count * groups;
        layout.strides.iter_mut().filter(|stride| !stride.is_known()).for_each(|stride| *stride = Size::ZERO);
        self.b.view_as(base, offset + progress.done * stride, self.b.dtype(value), layout)
    }

    /// Notes that `chunk` has this run's frames of `value`, which is no view, and whose time axis has `groups` rows in it.
    pub(super) fn define(&mut self, value: Val, groups: usize, progress: Progress, chunk: Val) -> Result<()> {
        let sizes: Sizes = self.b.sizes(value);
        let axis = self.time_axis(value)?.ok_or_else(as_a_whole)?;
        let sequence = Sequence {
            chunk: self.b.dense(chunk)?,
            rows: product(&sizes[..axis]).get() * groups as i64,
            total: sizes[axis].floor_div(groups),
            width: product(&sizes[axis + 1..]).get(),
            progress,
        };
        self.lengths.push((sequence.total, progress.done + progress.count));
        self.sequences.insert(value, sequence);
        Ok(())
    }
}

fn backwards() -> Error {
    error!(Unsupported, "it goes backwards through time, as a backward or bidirectional layer does")
}
