//! Turns a model of whole sequences into one run of a stream.
//!
//! The model is lowered with a symbol for its length. Each value that follows that symbol is a *sequence*, of which a run
//! makes the frames that have become certain. A value that is computed from all of a sequence is *running*: a run gives it
//! for the frames so far. Whatever later frames need is kept in variables.

mod access;
mod clock;
mod rules;
mod scan;

use foldhash::HashMap;

pub use clock::OutputTiming;
use clock::{Clock, FRAMES, Progress};

use super::{loops, prune};
use base::error::{Error, ErrorKind, Result, bail, ensure, error};
use base::tensor::{DType, Dims, Extent, Tensor};
use ir::{BlockId, Builder, Condition, Def, InstId, Op, Size, Sizes, Symbol, Ty, Val};
use runtime::Relation;

/// The length that a model is lowered for. It is past any receptive field, and the usual strides divide it.
const LONG: usize = 80_640;

/// A past of fewer bytes is quicker to copy than to append to.
const LEAST_APPENDED: i64 = 2048;

/// This run's frames of a value whose whole is `[rows, total, width]`.
#[derive(Clone, Copy)]
struct Sequence {
    /// Dense, as `[rows, progress.count, width]`.
    chunk: Val,
    rows: i64,
    total: Size,
    width: i64,
    progress: Progress,
}

/// Something that a stream keeps from run to run.
pub struct Memory {
    pub name: String,
    /// The input that receives it, unless it is unset.
    pub input: Option<Val>,
    /// What it holds after the run, unless that stays the same.
    pub output: Option<Val>,
    /// Whether the output is the input, appended to, without its oldest frames.
    pub slides: bool,
}

/// A memory that has been read.
struct Recalled {
    number: usize,
    value: Val,
    is_start: bool,
}

/// A model that has been lowered for whole sequences.
pub struct WholeModel<'a> {
    pub time: Symbol,
    /// Each streamed feed as the model saw it, and this run's chunk of it.
    pub feeds: Vec<(Val, Val)>,
    /// Its frames, unless this run finishes the stream.
    pub chunk: Option<Size>,
    /// Gives the value of a memory, if it has one.
    pub recall: &'a dyn Fn(&str) -> Option<Tensor>,
}

/// One run of a stream.
pub struct Streamed {
    /// Each result's frames of this run, or else its value so far.
    pub results: Vec<Val>,
    pub timings: Vec<Option<OutputTiming>>,
    pub memories: Vec<Memory>,
}

struct Streamer<'a> {
    b: &'a mut Builder,
    clock: Clock,
    recall: &'a dyn Fn(&str) -> Option<Tensor>,
    is_started: bool,
    sequences: HashMap<Val, Sequence>,
    /// For each running value, what has its value so far.
    running: HashMap<Val, Val>,
    /// For a loop's output that now has this run's frames, the value that stands for the whole.
    stand_ins: HashMap<Val, Val>,
    /// Each sequence with a past in front, the frames of that past, and what fills it at the start.
    extended: HashMap<Val, Vec<(Val, usize, f64)>>,
    /// The totals of the sequences, each with its frames so far.
    lengths: Vec<(Size, Size)>,
    memories: Vec<Memory>,
    /// How often each name has been given to a memory.
    names: HashMap<String, usize>,
}

/// The symbol to lower a model of whole sequences with. Where a stride makes the padding depend on the length, that is
/// taken to be `length`.
pub fn begin(b: &mut Builder, length: Option<usize>) -> Symbol {
    let time = b.given(LONG + length.unwrap_or(0) % LONG);
    b.ir.given_symbols.pop();
    b.ir.time = Some(time);
    b.ir.declared_length = length;
    time
}

/// Says of a refusal that it is about streaming.
pub fn refusal(error: Error) -> Error {
    if error.kind() == ErrorKind::Unsupported { error.within("it cannot be streamed") } else { error }
}

/// Replaces the builder's current block, whose loops it rewrites, by one that does a run of the stream.
pub fn rewrite(b: &mut Builder, model: WholeModel<'_>, results: &[Val]) -> Result<Streamed> {
    let mut root = b.block;
    b.add_checks()?;
    b.ir[root].results = results.to_vec();
    let guards = b.take_guards(model.time);
    prune::prune(b, root);
    root = loops::rewrite(b, root)?;
    prune::prune(b, root);
    b.ir.time = None;
    b.block = root;
    b.origin.clear();
    let insts = std::mem::take(&mut b.ir[root].insts);

    let position =
        (model.recall)("position").map(|value| b.param(BlockId::INPUTS, Ty::tensor(value.dtype(), value.shape())));
    ensure!(
        position.is_none_or(|position| *b.ty(position) == Ty::tensor(DType::I64, &[])),
        DType,
        "a stream's position is an int64 scalar"
    );
    let before = position.map(|position| b.measure(position, FRAMES)).transpose()?;
    let chunk = b.sized_scalar(DType::I64, model.chunk.unwrap_or(Size::ZERO))?;
    let next = position.map_or(Ok(chunk), |position| b.add(position, chunk))?;
    let mut streamer = Streamer {
        clock: Clock::new(b, model.time, before, model.chunk),
        recall: model.recall,
        is_started: position.is_some(),
        sequences: HashMap::default(),
        running: HashMap::default(),
        stand_ins: HashMap::default(),
        extended: HashMap::default(),
        lengths: Vec::new(),
        memories: vec![Memory {
            name: "position".into(),
            input: position,
            output: model.chunk.map(|_| next),
            slides: false,
        }],
        names: HashMap::default(),
        b,
    };
    let streamed = streamer.run(&model, &guards, &insts, root);
    let guards = b.take_guards(model.time);
    let streamed = streamed?;
    // What settled a padding holds only for lengths like the file's.
    require_guards(b, &guards, model.time, before.unwrap_or(Size::ZERO), model.chunk)?;
    Ok(streamed)
}

/// Has the run check what the lowering assumed of the length, unless every long sequence meets that.
fn require_guards(
    b: &mut Builder,
    guards: &[Condition],
    time: Symbol,
    before: Size,
    chunk: Option<Size>,
) -> Result<()> {
    let long = Size::from(time).present();
    let samples = || (long..long + 1024).chain([2, 3, 16].map(|factor| factor * long + 1));
    let is_real = |guard: &&Condition| !samples().all(|length| guard.relation.holds(guard.size.at(time, length)));
    let length = before + chunk.unwrap_or(Size::ZERO);
    for guard in guards.iter().filter(is_real) {
        // A bound on the length is checked in every run, and the length itself at the finish.
        let is_bound = guard.relation == Relation::NonNegative && !guard.relation.holds(guard.size.at(time, 16 * long));
        if is_bound || chunk.is_none() && length != Size::ZERO {
            let condition = Condition { size: guard.size.with(time, length), ..*guard };
            ir::require!(condition, Shape, "the model does not take a sequence of this length");
        }
    }
    b.add_checks()
}

impl Streamer<'_> {
    fn run(
        &mut self,
        model: &WholeModel<'_>,
        guards: &[Condition],
        insts: &[InstId],
        root: BlockId,
    ) -> Result<Streamed> {
        require_guards(self.b, guards, model.time, self.clock.now() - model.chunk.unwrap_or(Size::ZERO), model.chunk)?;
        let progress = self.progress([], model.time.into())?;
        for &(whole, chunk) in &model.feeds {
            self.define(whole, 1, progress, chunk)?;
        }
        for &id in insts {
            self.b.cancellation.check()?;
            self.b.origin = self.b[id].origin.clone();
            self.inst(id).map_err(|error| match self.b[id].origin.first() {
                Some(node) => refusal(error).at_node(node),
                None => refusal(error),
            })?;
        }
        self.b.origin.clear();
        let mut streamed = Streamed { results: Vec::new(), timings: Vec::new(), memories: Vec::new() };
        for (number, result) in self.b[root].results.clone().into_iter().enumerate() {
            let (value, timing) =
                self.result(result).map_err(|error| refusal(error).within(format_args!("output {number}")))?;
            streamed.results.push(value);
            streamed.timings.push(timing);
        }
        self.b.add_checks()?;
        streamed.memories = std::mem::take(&mut self.memories);
        Ok(streamed)
    }

    /// Whether a value is a sequence, a view of one, or anything else whose layout follows time.
    fn is_timed(&self, value: Val) -> bool {
        self.sequences.contains_key(&self.b.base(value)) || self.b.all_sizes(value).any(|size| self.clock.follows(size))
    }

    fn keep(&mut self, id: InstId) {
        let block = self.b.block;
        self.b.ir[block].insts.push(id);
    }

    fn inst(&mut self, id: InstId) -> Result<()> {
        let (blocks, mut insts) = scan::nested(self.b, &self.b[id].op.blocks());
        insts.push(id);
        let stand_ins = self.stand_ins.clone();
        self.rewire(insts.iter().copied(), &blocks, |this, value| Ok(this.restored(value, &stand_ins)))?;
        let inst = self.b[id].clone();
        let results = blocks.iter().flat_map(|&block| &self.b[block].results);
        let read: Vec<Val> = insts.iter().flat_map(|&inner| &self.b[inner].inputs).chain(results).copied().collect();
        let has_frames = |&value: &Val| self.b.ty(value).sizes().iter().any(|&size| self.clock.follows(size));
        let makes_trips = matches!(inst.op, Op::While { limit: Some(trips), .. } if self.clock.follows(trips));
        match inst.op {
            Op::Keep => {
                let is_timeless =
                    |input: &Val| !self.is_timed(*input) && !self.running.contains_key(&self.b.base(*input));
                self.b.ir[id].inputs = inst.inputs.into_iter().filter(is_timeless).collect();
                self.keep(id);
                return Ok(());
            }
            Op::While { .. } if makes_trips || read.iter().any(has_frames) => return self.scan(id),
            _ if read.iter().chain(&inst.outputs).any(has_frames) => return self.stream(&inst),
            _ => {}
        }
        let mut is_running =
            read.iter().any(|&value| self.is_timed(value) || self.running.contains_key(&self.b.base(value)));
        self.rewire(insts.iter().copied(), &blocks, Self::so_far)?;
        for &inner in &insts {
            let sizes = self.b[inner].op.sizes();
            if sizes.iter().any(|&size| self.clock.follows(size)) {
                ensure!(
                    matches!(self.b[inner].op, Op::Listed(_)),
                    Unsupported,
                    "it depends on the length of the sequence"
                );
                self.b.ir[inner].op = Op::Listed(sizes.iter().map(|&size| self.size_so_far(size)).collect());
                is_running = true;
            }
        }
        if is_running {
            self.running.extend(inst.outputs.iter().map(|&output| (output, output)));
        }
        // An assertion about the whole sequence waits for the whole sequence.
        if self.clock.is_last() || !is_running || !inst.outputs.is_empty() {
            self.keep(id);
        }
        Ok(())
    }

    /// A multiple of a sequence's length counts that sequence's frames so far, as a mean over them needs.
    fn size_so_far(&self, size: Size) -> Size {
        let multiple = |&(total, frames): &(Size, Size)| Some(frames * size.exact_div(total)?.known()?);
        self.lengths
            .iter()
            .rev()
            .find_map(multiple)
            .filter(|_| !size.is_known())
            .unwrap_or_else(|| self.clock.if_ended(size))
    }

    /// A value without a time axis, for the frames so far.
    fn so_far(&mut self, value: Val) -> Result<Val> {
        if let Some(access) = self.access(value)? {
            let last = self.last_frames(&access)?;
            return if self.b.is_dense(value) { self.b.dense(last) } else { Ok(last) };
        }
        ensure!(!self.is_timed(value), Unsupported, "it depends on the length of the sequence");
        let running = std::mem::take(&mut self.running);
        let rebased = self.rebased(value, &running);
        self.running = running;
        rebased
    }

    /// The same view of what its base has become.
    fn rebased(&mut self, value: Val, renamed: &HashMap<Val, Val>) -> Result<Val> {
        let (base, offset) = self.b.source(value);
        let Some(&new) = renamed.get(&base).filter(|&&new| new != base) else { return Ok(value) };
        let dense = self.b.dense(new)?;
        let (memory, start) = self.b.source(dense);
        let dtype = self.b.dtype(value);
        let start = (start * self.b.dtype(dense).size()).floor_div(dtype.size());
        self.b.view_as(memory, start + offset, dtype, self.b.strided(value))
    }

    /// A view of a loop's output as it was before the loop was streamed.
    fn restored(&mut self, value: Val, stand_ins: &HashMap<Val, Val>) -> Val {
        let Some(&whole) = stand_ins.get(&self.b.base(value)) else { return value };
        match self.b[value].def.clone() {
            Def::View { offset, strides, .. } => {
                self.b.new_value(self.b.ty(value).clone(), Def::View { base: whole, offset, strides }, self.b.block)
            }
            _ => whole,
        }
    }

    /// Replaces the inputs of instructions, and the results of blocks.
    fn rewire(
        &mut self,
        insts: impl Iterator<Item = InstId>,
        blocks: &[BlockId],
        mut replace: impl FnMut(&mut Self, Val) -> Result<Val>,
    ) -> Result<()> {
        for id in insts {
            self.b.ir[id].inputs =
                self.b[id].inputs.clone().into_iter().map(|input| replace(self, input)).collect::<Result<_>>()?;
        }
        for &block in blocks {
            self.b.ir[block].results =
                self.b[block].results.clone().into_iter().map(|result| replace(self, result)).collect::<Result<_>>()?;
        }
        Ok(())
    }

    fn result(&mut self, value: Val) -> Result<(Val, Option<OutputTiming>)> {
        let value = self.restored(value, &self.stand_ins.clone());
        let Some(axis) = self.time_axis(value)? else { return Ok((self.so_far(value)?, None)) };
        let access = self.framewise(value)?;
        ensure!(access.iter().all(|access| access.groups == 1), Unsupported, "it has time and an outer axis in one");
        let progress = self.progress(&access, self.b.size(value, axis))?;
        let frames = match &access {
            Some(access) => self.frames(access, progress)?,
            None => self.timeless_frames(value, axis, 1, progress)?,
        };
        Ok((frames, Some(self.clock.timing(axis, progress.ready)?)))
    }

    /// What a new memory of the current node holds: `start` in the first run.
    fn recall(&mut self, kind: &str, start: Val) -> Result<Recalled> {
        let stem = format!("{}/{kind}", self.b.origin.first().map_or("output", |node| &node.name));
        let uses = self.names.entry(stem.clone()).or_default();
        let name = if *uses == 0 { stem } else { format!("{stem}_{uses}") };
        *uses += 1;
        let stored = (self.recall)(&name).filter(|_| self.is_started);
        let (dtype, sizes): (DType, Sizes) = (self.b.dtype(start), self.b.sizes(start));
        let input = match stored {
            Some(value) if Ty::tensor(value.dtype(), value.shape()) == *self.b.ty(start) => {
                Some(self.b.param(BlockId::INPUTS, Ty::Tensor(dtype, sizes)))
            }
            Some(value) => bail!(
                Shape,
                "the stream has kept {}{} as \"{name}\", and these inputs need {dtype}{}; finish or reset it first",
                value.dtype(),
                Dims(value.shape()),
                Dims(&sizes)
            ),
            None if self.is_started => {
                return Err(error!(Uninitialised, "the stream has begun, and yet has kept no \"{name}\""));
            }
            None => None,
        };
        self.memories.push(Memory { name, input, output: None, slides: false });
        Ok(Recalled { number: self.memories.len() - 1, value: input.unwrap_or(start), is_start: input.is_none() })
    }

    fn remember(&mut self, recalled: Recalled, value: Val) {
        let memory = &mut self.memories[recalled.number];
        memory.output = Some(value).filter(|_| !self.clock.is_last());
        let joined = self.b.prim(self.b.base(value)).filter(|(prim, _)| matches!(prim, ir::Prim::Concat(_)));
        memory.slides = joined.is_some_and(|(_, pieces)| Some(pieces[0]) == memory.input)
            && memory.output.is_some()
            && self.b.is_dense(value)
            && self.b.size(value, 0) == Size::ONE
            && self.b.byte_count(value).estimate() >= LEAST_APPENDED;
        self.b.ir.sliding.extend(memory.input.filter(|_| memory.slides));
    }
}
