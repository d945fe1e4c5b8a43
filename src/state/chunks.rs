//! Runs a model of whole sequences on chunks of them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::compiled::{Environment, InputKey};
use super::run::{Outputs, Receiver};
use super::variable::{Assignment, commit};
use super::{Plan, strings};
use base::error::{Error, ErrorKind, Result, bail, ensure, error};
use base::tensor::{self, DType, Shape, TensorView};
use compiler::stream::{self, Memory, OutputTiming, WholeModel};
use graph::{Attr, Function, VariableKey};
use ir::{BlockId, Builder, Def, Size, ToSizes, Ty, Val};
use ops::lower::{self, Binding, Lowered, Stored, VariableRole};

/// The attribute by which a function's parameter names the axis along which it arrives in chunks.
pub(super) const TIME_AXIS: &str = "time_axis";

/// Which feeds of a function arrive in chunks.
pub(super) struct Chunking {
    /// For each feed. It may count from the end.
    axes: Vec<Option<i64>>,
    /// Tells the stream's variables from those of other plans.
    owner: u64,
}

/// A lowered run, with what only a stream has.
pub(super) struct LoweredRun {
    pub lowered: Lowered,
    pub has_open_feeds: bool,
    pub timings: Vec<Option<OutputTiming>>,
    /// The inputs that are appended to, and lose their oldest frames.
    pub sliding: Vec<Val>,
}

impl Chunking {
    /// None if no feed arrives in chunks.
    pub fn of(function: &Function, identity: &str) -> Option<Self> {
        let axis = |&param| {
            if let Some(&Attr::Int(axis)) = function.graph[param].attrs.get(TIME_AXIS) { Some(axis) } else { None }
        };
        let axes: Vec<_> = function.params.iter().map(axis).collect();
        let mut hasher = DefaultHasher::new();
        identity.hash(&mut hasher);
        axes.iter().any(Option::is_some).then(|| Self { axes, owner: hasher.finish() })
    }

    /// The time axis of a feed of this rank, if it has one.
    pub fn axis(&self, feed: usize, rank: usize) -> Result<Option<usize>> {
        self.axes[feed].map(|axis| tensor::axis(axis, rank)).transpose()
    }

    fn key(&self, name: &str) -> Arc<str> {
        VariableKey::Past(self.owner, name).spelled().into()
    }
}

fn feed_name(function: &Function, feed: usize) -> &str {
    let param = &function.graph[function.params[feed]];
    param.tensor_name(0).unwrap_or(&param.name)
}

/// A feed of a stream that has had none, as far as its declaration tells.
fn unfed(function: &Function, chunking: &Chunking, feed: usize) -> Result<(DType, Shape)> {
    let attrs = &function.graph[function.params[feed]].attrs;
    if let (Some(&Attr::Type(dtype)), Some(Attr::Shape(shape)), Some(_)) =
        (attrs.get("T"), attrs.get("shape"), chunking.axes[feed])
        && let Some(sizes) = shape.sizes()
    {
        let time = chunking.axis(feed, sizes.len())?;
        let size = |(axis, &size): (usize, &i64)| if Some(axis) == time { 0 } else { size.max(0) as usize };
        return Ok((dtype, sizes.iter().enumerate().map(size).collect()));
    }
    bail!(
        InvalidArgument,
        "the stream has not begun, so input \"{}\" has no value to finish with",
        feed_name(function, feed)
    )
}

/// The length that the function declares for its streamed feeds.
fn declared_length(function: &Function, chunking: &Chunking) -> Option<usize> {
    (0..function.params.len()).find_map(|feed| {
        let Attr::Shape(shape) = function.graph[function.params[feed]].attrs.get("shape")? else { return None };
        let sizes = shape.sizes()?;
        sizes[chunking.axis(feed, sizes.len()).ok()??].try_into().ok()
    })
}

impl Environment<'_> {
    /// A run of the stream: on the request's feeds, or the finish if it has none.
    pub(super) fn lower_chunk(&self, b: &mut Builder, function: &Function, chunking: &Chunking) -> Result<LoweredRun> {
        let recall = |name: &str| self.variables.get(&chunking.key(name));
        let is_last = self.request.feeds.is_empty();
        let is_started = recall("position").is_some();
        let length = declared_length(function, chunking);
        let time = stream::begin(b, length);
        let mut model = WholeModel { time, feeds: Vec::new(), chunk: None, recall: &recall };
        let mut memories = Vec::new();
        let mut args = Vec::new();
        for feed in 0..function.params.len() {
            // The finish has no feeds, so each run keeps them: those that come in chunks without their frames.
            let mut memory = Memory {
                name: format!("feed/{}", feed_name(function, feed)),
                input: None,
                output: None,
                slides: false,
            };
            let (value, dtype) = match (is_last, recall(&memory.name).filter(|_| is_started)) {
                (false, _) => self.chunk_of(b, chunking, feed, &mut model.chunk)?,
                (true, Some(kept)) => (
                    *memory.input.insert(b.param(BlockId::INPUTS, Ty::tensor(kept.dtype(), kept.shape()))),
                    kept.dtype(),
                ),
                (true, None) => unfed(function, chunking, feed)
                    .and_then(|(dtype, shape)| Ok((b.full(dtype, &shape, 0.0)?, dtype)))?,
            };
            let mut whole = value;
            if let Some(axis) = chunking.axis(feed, b.rank(value))? {
                let mut sizes = b.sizes(value);
                sizes[axis] = time.into();
                whole = b.new_value(Ty::tensor(b.dtype(value), &sizes), Def::Param, BlockId::INPUTS);
                model.feeds.push((whole, value));
                sizes[axis] = Size::ZERO;
                memory.output = (!is_started && !is_last).then(|| b.full(dtype, &sizes, 0.0)).transpose()?;
            }
            args.push(b.cast(whole, dtype)?);
            memory.output = memory.output.or(args.last().copied().filter(|_| whole == value && !is_last));
            memories.push(memory);
        }
        let has_open_feeds = model.chunk.is_some_and(|frames| !frames.is_known());
        let Lowered { mut results, mut bindings } =
            lower::lower(b, function, &args, self).map_err(of_whole_sequence)?;
        let fetches = results.len();
        // The model's own assignments are those of one run on the whole sequence, and so are made at the finish.
        results.extend(bindings.iter().filter_map(|binding| binding.output).filter(|_| is_last));
        let mut streamed = stream::rewrite(b, model, &results)?;
        let is_of_frames = streamed.timings.split_off(fetches).iter().any(Option::is_some);
        ensure!(!is_of_frames, Unsupported, "it cannot be streamed: it assigns a whole sequence to a variable");
        let mut assigned = streamed.results.split_off(fetches).into_iter();
        for binding in &mut bindings {
            binding.output = binding.output.and_then(|_| assigned.next());
            binding.read = None;
        }
        memories.extend(streamed.memories);
        let sliding = memories.iter().filter(|memory| memory.slides).filter_map(|memory| memory.input).collect();
        for Memory { name, input, output, .. } in memories {
            let stored = input.and_then(|_| recall(&name)).map(Stored::Volatile);
            // Whether the stream has begun is all that a program assumes of what it does not read.
            let assumed = stored.or((name == "position" || output.is_some() && !is_started).then_some(Stored::Unset));
            let assumed = assumed.filter(|assumed| !matches!(assumed, Stored::Unset) || recall(&name).is_none());
            if assumed.is_some() || output.is_some() {
                bindings.push(Binding {
                    key: chunking.key(&name),
                    assumed,
                    input,
                    read: None,
                    output,
                    role: VariableRole::Stream,
                });
            }
        }
        Ok(LoweredRun {
            lowered: Lowered { results: streamed.results, bindings },
            has_open_feeds,
            timings: streamed.timings,
            sliding,
        })
    }

    /// The input that receives a feed, and the feed's dtype. Only its size along time varies, and `frames` is that size.
    fn chunk_of(
        &self,
        b: &mut Builder,
        chunking: &Chunking,
        feed: usize,
        frames: &mut Option<Size>,
    ) -> Result<(Val, DType)> {
        let (dtype, shape) = &self.request.feeds[feed];
        let mut sizes = shape.to_sizes();
        if let Some(axis) = chunking.axis(feed, shape.len())? {
            let own = self.pattern.sizes(&InputKey::Feed(feed), shape)[axis];
            let common = *frames.get_or_insert(own);
            ir::require!(own.equals(common), Shape, "one streamed input has {common} frames, and another {own}");
            sizes[axis] = own;
        }
        let input = super::compiled::feed_input(b, *dtype, sizes);
        strings::admit(b, input, feed)?;
        Ok((input, *dtype))
    }
}

/// The model is lowered for a long sequence, whose length may show in an error.
fn of_whole_sequence(error: Error) -> Error {
    if error.kind() == ErrorKind::Shape {
        error.within("streamed, the model must take sequences of any length")
    } else {
        error
    }
}

impl Plan {
    /// Ends the sequence of a plan whose feeds [arrive in chunks](super::Request::stream). It gives the frames that were
    /// waiting for the end, and the final value of each output without a time axis. The next run starts a new sequence.
    pub fn finish(&mut self) -> Result<Outputs<'_>> {
        let mut len = 0;
        self.finish_with(&mut |outputs: Outputs<'_>| {
            len = outputs.len();
            Ok(())
        })?;
        Ok(self.outputs(len))
    }

    pub(crate) fn finish_with(&mut self, receiver: &mut impl Receiver) -> Result<()> {
        ensure!(self.source.streamed_inputs().is_some(), InvalidArgument, "no feed of the plan is streamed");
        self.is_finishing = true;
        let outcome = self.run_with(&[] as &[TensorView<'_>], receiver);
        self.is_finishing = false;
        outcome?;
        let pasts = self.stream.iter().flat_map(|stream| stream.variables.values()).map(|own| &*own.variable);
        let pasts = pasts.filter(|variable| matches!(VariableKey::parse(&variable.key), VariableKey::Past(..)));
        self.write_locks.extend(pasts.clone().map(|variable| variable.write_lock.lock_arc()));
        let cleared = commit(pasts, &mut self.storage_locks, self.state.account(), |_| Ok(Assignment::Clear));
        self.write_locks.clear();
        cleared
    }

    /// How an output of a plan that was prepared or has run follows the streamed feeds. There is none for an output
    /// without a time axis.
    pub fn output_timing(&self, fetch: usize) -> Result<Option<OutputTiming>> {
        let unknown = || error!(InvalidArgument, "an output's timing is not known until the plan is prepared or run");
        let compiled = &self.active.as_ref().ok_or_else(unknown)?.compiled;
        ensure!(
            fetch < compiled.fetches,
            InvalidArgument,
            "the plan has {} outputs, so none is number {fetch}",
            compiled.fetches
        );
        compiled.timings.get(fetch).copied().ok_or_else(|| error!(InvalidArgument, "no feed of the plan is streamed"))
    }
}
