//! Feeds a model in chunks, and feeds its outputs back.

use graphstate::state::Model;
use graphstate::{Plan, Request, Tensor, TensorView};

use crate::Result;
use crate::call::{self, CallOptions, Invocation, NamedTensor};

#[derive(clap::Args)]
pub struct StreamOptions {
    /// Feeds an input in chunks along this axis. Without a name it is the only input
    #[arg(long, value_name = "[NAME=]AXIS", allow_hyphen_values = true)]
    pub stream: Vec<String>,
    /// The frames of a chunk
    #[arg(long, value_name = "N", default_value_t = 64, requires = "stream", value_parser = clap::value_parser!(u32).range(1..))]
    chunk: u32,
    /// Makes an output of each run an input of the next. It starts as its --feed, or else as zeros
    #[arg(long, value_name = "OUT=IN")]
    feed_back: Vec<String>,
}

impl StreamOptions {
    /// As [`CallOptions::call`], with the inputs that are streamed or fed back.
    pub fn call(
        &self,
        model: &Model,
        options: &CallOptions,
        supply: &mut dyn FnMut(&NamedTensor) -> Result<Tensor>,
    ) -> Result<Invocation> {
        let mut fed_back = Vec::new();
        for pair in &self.feed_back {
            fed_back.push(pair.split_once('=').ok_or(format!("--feed-back {pair} lacks the form OUT=IN"))?);
        }
        let mut call = options.call(model, &fed_back, supply)?;
        for (name, axis) in self.stream.iter().map(|it| call::split(it)) {
            let axis: i32 =
                axis.parse().map_err(|_| format!("--stream takes the number of an axis, not \"{axis}\""))?;
            let inputs = Vec::from_iter(call.inputs.iter().map(|(input, _)| input.clone()));
            let only = (inputs.len() == 1).then_some(0);
            let feed = name.map_or(only, |name| inputs.iter().position(|input| input.is_named(model, name)));
            let feed = feed.ok_or(format!("--stream needs the name of an input among {}", call::names(&inputs)))?;
            let (input, value) = &call.inputs[feed];
            let rank = value.shape().len();
            let counted =
                usize::try_from(if axis < 0 { axis + rank as i32 } else { axis }).ok().filter(|&axis| axis < rank);
            let counted =
                counted.ok_or(format!("input \"{}\" has {rank} axes, so none is number {axis}", input.name))?;
            call.request = Request::stream(call.request, &input.tensor_name(model), axis);
            call.time_axes[feed] = Some(counted);
        }
        Ok(call)
    }

    /// The results for the whole of the inputs.
    pub fn run(&self, plan: &mut Plan, call: &Invocation) -> Result<Vec<Tensor>> {
        let mut lengths =
            call.inputs.iter().zip(&call.time_axes).filter_map(|((_, value), &axis)| Some(value.shape()[axis?]));
        let Some(length) = lengths.next() else { return Ok(plan.run(&call.views())?.to_tensors()?) };
        if let Some(other) = lengths.find(|&other| other != length) {
            return Err(format!("one streamed input has {length} frames, and another {other}").into());
        }
        let mut runs = Vec::new();
        for start in (0..length.max(1)).step_by(self.chunk as usize) {
            let chunk = cut(call, start, (self.chunk as usize).min(length - start))?;
            runs.push(plan.run(&Vec::from_iter(chunk.iter().map(Tensor::view)))?.to_tensors()?);
        }
        let last = plan.finish()?.to_tensors()?;
        let whole = |(fetch, last): (usize, Tensor)| match plan.output_timing(fetch)? {
            Some(timing) => join(&Vec::from_iter(runs.iter().map(|run| &run[fetch]).chain([&last])), timing.axis),
            None => Ok(last),
        };
        last.into_iter().enumerate().map(whole).collect()
    }

    /// Leaves one chunk of each streamed input, and prepares the plan for it. It tells whether any is streamed.
    pub fn prepare(&self, plan: &mut Plan, call: &mut Invocation) -> Result<bool> {
        if self.stream.is_empty() {
            return Ok(false);
        }
        let chunk = cut(call, 0, self.chunk as usize)?;
        plan.prepare(&Vec::from_iter(chunk.iter().map(|value| (value.dtype(), value.shape()))))?;
        call.inputs.iter_mut().zip(chunk).for_each(|((_, value), chunk)| *value = chunk);
        Ok(true)
    }
}

/// The bytes of one frame of each row, if time is along `axis`.
fn frame_bytes(value: TensorView<'_>, axis: usize) -> Result<usize> {
    if !value.dtype().is_numeric() {
        return Err(format!("the tool streams numbers, not {}", value.dtype()).into());
    }
    Ok(value.shape()[axis + 1..].iter().product::<usize>() * value.dtype().size())
}

/// The inputs, with `count` frames from `start` of those that are streamed. One that is too short repeats.
fn cut(call: &Invocation, start: usize, count: usize) -> Result<Vec<Tensor>> {
    let part = |((_, whole), &axis): (&(_, Tensor), &Option<usize>)| {
        let Some(axis) = axis else { return Ok(whole.clone()) };
        let (width, length) = (frame_bytes(whole.view(), axis)?, whole.shape()[axis]);
        let mut shape = whole.shape().to_vec();
        shape[axis] = count;
        let mut part = Tensor::zeros(whole.dtype(), &shape)?;
        for (number, frame) in part.bytes_mut()?.chunks_mut(width.max(1)).enumerate().filter(|_| length > 0) {
            let source = number / count * length + (start + number % count) % length;
            frame.copy_from_slice(&whole.bytes()[source * width..][..width]);
        }
        Ok(part)
    };
    call.inputs.iter().zip(&call.time_axes).map(part).collect()
}

fn join(pieces: &[&Tensor], axis: usize) -> Result<Tensor> {
    let width = frame_bytes(pieces[0].view(), axis)?;
    let mut shape = pieces[0].shape().to_vec();
    shape[axis] = pieces.iter().map(|piece| piece.shape()[axis]).sum();
    let mut bytes = Vec::new();
    for row in 0..shape[..axis].iter().product() {
        for piece in pieces {
            let len = piece.shape()[axis] * width;
            bytes.extend(&piece.bytes()[row * len..][..len]);
        }
    }
    let mut whole = Tensor::zeros(pieces[0].dtype(), &shape)?;
    whole.bytes_mut()?.copy_from_slice(&bytes);
    Ok(whole)
}
