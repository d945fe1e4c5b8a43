//! One chunk of a batch of sequences: its masks, its shifts, and what it hands on to the next.
//!
//! A series is a tensor `[steps, rows, width]`. What it holds past the end of a row is finite and never used.

use super::Options;
use crate::builder::{Builder, Initialiser, Value, Variable};
use base::error::Result;
use base::tensor::{PartialShape, Tensor};
use graph::Attrs;

/// An int32 that is known when the network is added, or only for each chunk.
#[derive(Clone, Copy)]
pub enum SymbolicSize {
    Known(i64),
    Of(Value),
}
use SymbolicSize::{Known, Of};

/// In the sizes of a slice: all that is left.
const REST: SymbolicSize = Known(-1);

impl SymbolicSize {
    pub fn value(self, b: &mut Builder<'_>) -> Result<Value> {
        match self {
            Known(size) => b.scalar(size as i32),
            Of(value) => Ok(value),
        }
    }

    /// `op` of two sizes.
    pub fn with(self, b: &mut Builder<'_>, op: &str, other: Self) -> Result<Self> {
        let inputs = [self.value(b)?, other.value(b)?];
        b.call(op, &inputs).map(Of)
    }
}

pub fn pack(b: &mut Builder<'_>, sizes: &[SymbolicSize]) -> Result<Value> {
    let known = sizes.iter().map(|size| if let Known(size) = size { Some(*size as i32) } else { None });
    if let Some(known) = known.collect::<Option<Vec<_>>>() {
        return b.vector(&known);
    }
    let values = sizes.iter().map(|size| size.value(b)).collect::<Result<Vec<_>>>()?;
    b.call("Pack", &values)
}

/// `op` of a tensor and a list of sizes or axes.
pub fn by(b: &mut Builder<'_>, op: &str, x: Value, sizes: &[SymbolicSize]) -> Result<Value> {
    let sizes = pack(b, sizes)?;
    b.call(op, &[x, sizes])
}

pub fn join(b: &mut Builder<'_>, pieces: &[Value], axis: i32) -> Result<Value> {
    let axis = b.scalar(axis)?;
    b.call("ConcatV2", &[pieces, &[axis]].concat())
}

/// `count` steps of a series, or rows if `axis` is 1, from `first` on.
pub fn part(
    b: &mut Builder<'_>,
    series: Value,
    axis: usize,
    first: SymbolicSize,
    count: SymbolicSize,
) -> Result<Value> {
    let mut begin = [Known(0); 3];
    let mut size = [REST; 3];
    begin[axis] = first;
    size[axis] = count;
    let inputs = [series, pack(b, &begin)?, pack(b, &size)?];
    b.call("Slice", &inputs)
}

fn sizes(b: &mut Builder<'_>, series: Value) -> Result<[SymbolicSize; 2]> {
    let shape = b.call("Shape", &[series])?;
    let sizes = b.op("Unpack", &[shape], Attrs::new().with("num", 3i64))?;
    Ok([Of(sizes), Of(sizes.output(1))])
}

fn range(b: &mut Builder<'_>, count: SymbolicSize) -> Result<Value> {
    let bounds = [b.scalar(0i32)?, count.value(b)?, b.scalar(1i32)?];
    b.call("Range", &bounds)
}

/// Whether two int32 tensors, of which `x` is a vector, compare by `op` everywhere.
fn all(b: &mut Builder<'_>, x: Value, op: &str, y: Value) -> Result<Value> {
    let each = b.call(op, &[x, y])?;
    by(b, "All", each, &[Known(0)])
}

/// `x` itself, in a run that fails with `message` unless the condition holds.
fn require(b: &mut Builder<'_>, x: Value, condition: Value, message: &str) -> Result<Value> {
    let message = b.constant(Tensor::from_strings(&[], vec![message.into()])?)?;
    let check = b.call("Assert", &[condition, message])?;
    b.after(&[check], |b| b.call("Identity", &[x]))
}

/// An input that need not be fed.
fn optional(b: &mut Builder<'_>, name: &str, default: Value, shape: &[i64]) -> Result<Value> {
    b.op_named(name, "PlaceholderWithDefault", &[default], Attrs::new().with("shape", PartialShape::new(shape)))
}

/// The values that a connection read before this chunk began.
pub struct Past {
    /// `[count, rows, width]`, the oldest first.
    pub values: Value,
    pub count: SymbolicSize,
    /// In a stream: the variable that carries them, and its rows that this chunk lacks.
    carried: Option<(Value, Value)>,
}

pub struct Chunk {
    pub options: Options,
    pub steps: SymbolicSize,
    pub rows: SymbolicSize,
    /// The inputs `lengths`, `restarts` and `training`.
    pub optional: [Value; 3],
    /// The default activation, and 0.
    pub default: Value,
    pub zero: Value,
    /// `[steps, rows, 1]`: whether a step is within its row.
    pub valid: Value,
    /// Whether all steps are. It is a constant unless lengths are fed, and every mask then vanishes from the program.
    pub is_full: Value,
    /// The carried variables, and the assignments to them.
    pub variables: Vec<Value>,
    pub updates: Vec<Value>,
    lengths: Value,
    restarts: Value,
}

impl Chunk {
    /// A chunk with the steps and the rows of `first`.
    pub fn new(b: &mut Builder<'_>, first: Value, options: Options) -> Result<Self> {
        let [steps, rows] = sizes(b, first)?;
        let count = steps.value(b)?;
        let no = b.scalar(false)?;
        let full = by(b, "BroadcastTo", count, &[rows])?;
        let never = by(b, "BroadcastTo", no, &[rows])?;
        let optional = [
            optional(b, "lengths", full, &[-1])?,
            optional(b, "restarts", never, &[-1])?,
            optional(b, "training", no, &[])?,
        ];

        // The names of these nodes are what an error shows.
        let vector = pack(b, &[rows])?;
        let column = pack(b, &[rows, Known(1)])?;
        let lengths = b.op_named("one_length_for_each_row", "Reshape", &[optional[0], vector], Attrs::new())?;
        let restarts = b.op_named("one_restart_for_each_row", "Reshape", &[optional[1], column], Attrs::new())?;
        let bounds = [lengths, b.scalar(0i32)?];
        let nearest = Of(b.call("Maximum", &bounds)?).with(b, "Minimum", steps)?.value(b)?;
        let in_range = all(b, lengths, "Equal", nearest)?;
        let lengths = require(b, lengths, in_range, "a length must be from 0 to the steps of the chunk")?;

        let is_full = all(b, lengths, "Equal", count)?;
        let lengths = b.call("Reshape", &[lengths, column])?;
        let numbers = range(b, steps)?;
        let numbers = by(b, "Reshape", numbers, &[steps, Known(1), Known(1)])?;
        let choices = [is_full, b.scalar(true)?, b.call("Less", &[numbers, lengths])?];
        let valid = b.call("SelectV2", &choices)?;
        let default = b.number(options.dtype, options.default_activation)?;
        let zero = b.number(options.dtype, 0.0)?;
        Ok(Self {
            options,
            steps,
            rows,
            optional,
            default,
            zero,
            valid,
            is_full,
            variables: Vec::new(),
            updates: Vec::new(),
            lengths,
            restarts,
        })
    }

    pub fn training(&self) -> Value {
        self.optional[2]
    }

    /// Input `number` of the network, checked against the first, with zeros for whatever pads its rows.
    pub fn input(&self, b: &mut Builder<'_>, number: usize, mut series: Value) -> Result<Value> {
        if number > 1 {
            let message = format!("input {number} must have the steps and the rows of input 1");
            let own = sizes(b, series)?;
            let own = pack(b, &own)?;
            let first = pack(b, &[self.steps, self.rows])?;
            let fits = all(b, own, "Equal", first)?;
            series = require(b, series, fits, &message)?;
        }
        self.masked(b, series, self.zero)
    }

    /// The series with `filler` past the end of each row.
    pub fn masked(&self, b: &mut Builder<'_>, series: Value, filler: Value) -> Result<Value> {
        b.call("SelectV2", &[self.valid, series, filler])
    }

    /// A series of `count` steps that all hold the scalar `filler`.
    pub fn filled(&self, b: &mut Builder<'_>, filler: Value, count: SymbolicSize, width: usize) -> Result<Value> {
        by(b, "BroadcastTo", filler, &[count, self.rows, Known(width as i64)])
    }

    /// What a connection of this shift delivers. `name` is for the variable that carries its past.
    pub fn shifted(
        &mut self,
        b: &mut Builder<'_>,
        series: Value,
        width: usize,
        time: i64,
        name: &str,
    ) -> Result<Value> {
        if time == 0 {
            return Ok(series);
        }
        let past = self.past(b, time.abs(), self.steps, width, name)?;
        if time < 0 {
            let masked = self.masked(b, series, self.default)?;
            let joined = join(b, &[masked, past.values], 0)?;
            return part(b, joined, 0, past.count, self.steps);
        }
        let joined = join(b, &[past.values, series], 0)?;
        self.carry_end(b, &past, joined)?;
        part(b, joined, 0, Known(0), self.steps)
    }

    /// The `delay` steps before the chunk. Outside a stream they are all alike, and no more than `most` are made.
    pub fn past(
        &mut self,
        b: &mut Builder<'_>,
        delay: i64,
        most: SymbolicSize,
        width: usize,
        name: &str,
    ) -> Result<Past> {
        if !self.options.stream {
            let count = most.with(b, "Minimum", Known(delay))?;
            return Ok(Past { values: self.filled(b, self.default, count, width)?, count, carried: None });
        }
        let dtype = self.options.dtype;
        let count = Known(delay);
        let initialiser = Some(Initialiser::Value(Tensor::zeros(dtype, &[delay as usize, 0, width])?));
        let shape = PartialShape::new(&[delay, -1, width as i64]);
        let variable = b.outside(|b| b.variable(name, Variable { dtype, shape, initialiser, trainable: false }))?;
        self.variables.push(variable);

        let held = b.read(variable)?;
        let [_, held_rows] = sizes(b, held)?;
        let new_rows = self.rows.with(b, "Sub", held_rows)?.with(b, "Maximum", Known(0))?;
        let fresh = by(b, "BroadcastTo", self.default, &[count, new_rows, Known(width as i64)])?;
        let all = join(b, &[held, fresh], 1)?;
        let own = part(b, all, 1, Known(0), self.rows)?;
        let others = part(b, all, 1, self.rows, REST)?;
        let values = b.call("SelectV2", &[self.restarts, self.default, own])?;
        Ok(Past { values, count, carried: Some((variable, others)) })
    }

    /// In a stream, makes `values` the past of the next chunk.
    pub fn carry(&mut self, b: &mut Builder<'_>, past: &Past, values: Value) -> Result<()> {
        let Some((variable, others)) = past.carried else { return Ok(()) };
        let all = join(b, &[values, others], 1)?;
        self.updates.push(b.call("AssignVariableOp", &[variable, all])?);
        Ok(())
    }

    /// The same for the last steps within each row of `joined`, which is the past and then the chunk.
    pub fn carry_end(&mut self, b: &mut Builder<'_>, past: &Past, joined: Value) -> Result<()> {
        if past.carried.is_none() {
            return Ok(());
        }
        let ragged = |b: &mut Builder<'_>| {
            let swap = [Known(1), Known(0), Known(2)];
            let offsets = range(b, past.count)?;
            let inputs = [by(b, "Transpose", joined, &swap)?, b.call("AddV2", &[self.lengths, offsets])?, b.scalar(1)?];
            let by_row = b.op("GatherV2", &inputs, Attrs::new().with("batch_dims", 1i64))?;
            Ok(vec![by(b, "Transpose", by_row, &swap)?])
        };
        let end = b.cond(self.is_full, |b| Ok(vec![part(b, joined, 0, self.steps, past.count)?]), ragged)?;
        self.carry(b, past, end[0])
    }
}
