//! Turns a cycle into a counted loop, in the form that the compiler batches: what enters and leaves does so by lists.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::chunk::SymbolicSize::{self, Known};
use super::chunk::{Chunk, Past, by, join, pack, part};
use super::flatten::Producer;
use super::network::NetworkLowering;
use super::schedule::Cycle;
use crate::builder::{Builder, Value};
use base::error::Result;
use graph::Attrs;

/// A tensor list, with the shape of its items.
#[derive(Clone, Copy)]
struct TensorList {
    handle: Value,
    item: Value,
}

impl TensorList {
    fn of(b: &mut Builder<'_>, chunk: &Chunk, series: Value, width: usize) -> Result<Self> {
        let item = pack(b, &[chunk.rows, Known(width as i64)])?;
        Ok(Self { handle: b.call("TensorListFromTensor", &[series, item])?, item })
    }

    /// An op that reads the list, with `index` between the list and the shape.
    fn read(self, b: &mut Builder<'_>, op: &str, index: &[Value]) -> Result<Value> {
        let attrs = match b.ty(self.handle)?.content.and_then(|item| item.dtype) {
            Some(dtype) => Attrs::new().with("element_dtype", dtype),
            None => Attrs::new(),
        };
        b.op(op, &[&[self.handle], index, &[self.item]].concat(), attrs)
    }

    fn get(self, b: &mut Builder<'_>, index: Value) -> Result<Value> {
        self.read(b, "TensorListGetItem", &[index])
    }

    /// The items of `handle`, which is what the loop made of this list, as a series.
    fn stack(self, b: &mut Builder<'_>, handle: Value) -> Result<Value> {
        Self { handle, ..self }.read(b, "TensorListStack", &[])
    }
}

/// How a leaf in the loop gets one input.
#[derive(Clone, Copy)]
enum LoopInput {
    /// From a series made before the loop.
    Outer(TensorList),
    /// From this trip, with whether the source may be outside its row where the target is not.
    Direct(Producer, bool),
    /// From the delay line at this position.
    Delayed(usize),
}

/// What an edge holds from one trip to a later one. A delay of 1 is a matrix. A longer one is a list of the past and
/// then of every trip, so that nothing moves.
struct DelayLine {
    from: Producer,
    past: Past,
    list: Option<TensorList>,
}

/// The variables of the loop are its counter, then the lines, then the exports.
struct CycleLoop<'a> {
    cycle: &'a Cycle,
    trips: SymbolicSize,
    greatest_lag: i64,
    /// For each lag, the list that tells in which rows a leaf of that lag is at a valid step.
    masks: HashMap<i64, TensorList>,
    /// For each leaf in order, its inputs.
    loop_inputs: Vec<Vec<LoopInput>>,
    lines: Vec<DelayLine>,
    exports: Vec<(Producer, TensorList)>,
}

impl CycleLoop<'_> {
    fn lag(&self, producer: Producer) -> i64 {
        producer.leaf.map_or(0, |leaf| self.cycle.lags[&leaf])
    }

    /// A series in the order of the trips, or back in the order of time.
    fn in_trip_order(&self, b: &mut Builder<'_>, series: Value) -> Result<Value> {
        if self.cycle.direction > 0 { Ok(series) } else { by(b, "ReverseV2", series, &[Known(0)]) }
    }

    /// The list of what a leaf of this lag sees of a series on each trip. It is zero outside the chunk.
    fn enter(&self, b: &mut Builder<'_>, chunk: &Chunk, series: Value, width: usize, lag: i64) -> Result<TensorList> {
        let mut series = self.in_trip_order(b, series)?;
        if self.greatest_lag > 0 {
            let no = b.scalar(false)?;
            let filler = b.cast(no, b.dtype(series)?)?;
            let before = chunk.filled(b, filler, Known(lag), width)?;
            let after = chunk.filled(b, filler, Known(self.greatest_lag - lag), width)?;
            series = join(b, &[before, series, after], 0)?;
        }
        TensorList::of(b, chunk, series, width)
    }

    /// `value`, which `producer` made in this trip, with `filler` in the rows where that was no valid step.
    fn masked(
        &self,
        b: &mut Builder<'_>,
        valid: &TripMasks,
        producer: Producer,
        value: Value,
        filler: Value,
    ) -> Result<Value> {
        b.call("SelectV2", &[valid[&self.lag(producer)], value, filler])
    }
}

/// The masks of one trip, by lag.
type TripMasks = HashMap<i64, Value>;

impl NetworkLowering<'_> {
    /// Adds the loop, and records the series that later stages read.
    pub fn cycle(&mut self, b: &mut Builder<'_>, cycle: &Cycle) -> Result<()> {
        let greatest_lag = cycle.lags.values().copied().max().unwrap_or(0);
        let trips = self.chunk.steps.with(b, "AddV2", Known(greatest_lag))?;
        let mut plan = CycleLoop {
            cycle,
            trips,
            greatest_lag,
            masks: HashMap::default(),
            loop_inputs: Vec::new(),
            lines: Vec::new(),
            exports: Vec::new(),
        };
        let mut starts = vec![b.scalar(0i32)?];
        for &leaf in &cycle.leaves {
            self.plan_inputs(b, &mut plan, leaf, &mut starts)?;
        }
        let count = trips.value(b)?;
        for &leaf in &cycle.leaves {
            for (port, &width) in self.flat.leaves[leaf].layer.outputs().iter().enumerate() {
                let producer = Producer { leaf: Some(leaf), port };
                if self.readers[&producer].is_none_or(|reader| !cycle.lags.contains_key(&reader)) {
                    let item = pack(b, &[self.chunk.rows, Known(width as i64)])?;
                    let attrs = Attrs::new().with("element_dtype", self.chunk.options.dtype);
                    let handle = b.op("TensorListReserve", &[item, count], attrs)?;
                    plan.exports.push((producer, TensorList { handle, item }));
                    starts.push(handle);
                }
            }
        }

        let ends =
            b.while_loop(&starts, |b, now| b.call("Less", &[now[0], count]), |b, now| self.trip(b, &plan, now))?;

        if self.chunk.options.stream {
            for (line, &end) in plan.lines.iter().zip(&ends[1..]) {
                if let Some(list) = line.list {
                    let joined = list.stack(b, end)?;
                    self.chunk.carry_end(b, &line.past, joined)?;
                } else {
                    let last = by(b, "ExpandDims", end, &[Known(0)])?;
                    self.chunk.carry(b, &line.past, last)?;
                }
            }
        }
        for (&(producer, list), &end) in plan.exports.iter().zip(&ends[1 + plan.lines.len()..]) {
            let mut series = list.stack(b, end)?;
            if greatest_lag > 0 {
                series = part(b, series, 0, Known(plan.lag(producer)), self.chunk.steps)?;
            }
            self.series.insert(producer, plan.in_trip_order(b, series)?);
        }
        Ok(())
    }

    /// Plans how a leaf gets its inputs, and appends the first value of each line that this takes to `starts`.
    fn plan_inputs(
        &mut self,
        b: &mut Builder<'_>,
        plan: &mut CycleLoop<'_>,
        leaf: usize,
        starts: &mut Vec<Value>,
    ) -> Result<()> {
        let lag = plan.cycle.lags[&leaf];
        let own = &self.flat.leaves[leaf];
        if !plan.masks.contains_key(&lag) {
            plan.masks.insert(lag, plan.enter(b, &self.chunk, self.chunk.valid, 1, lag)?);
        }
        let mut loop_inputs = Vec::new();
        for (port, (edge, &width)) in own.inputs.iter().zip(own.layer.inputs()).enumerate() {
            let source = edge.from.leaf.filter(|source| plan.cycle.lags.contains_key(source));
            loop_inputs.push(match source.map(|source| plan.cycle.delay(source, leaf, edge.time)) {
                None => {
                    let series = self.delivered(b, leaf, port)?;
                    LoopInput::Outer(plan.enter(b, &self.chunk, series, width, lag)?)
                }
                Some(0) => LoopInput::Direct(edge.from, edge.time != 0),
                Some(delay) => {
                    let name = self.past_name(&own.name(), port);
                    // A matrix must exist even in a chunk of no steps.
                    let past =
                        self.chunk.past(b, delay, if delay == 1 { Known(1) } else { plan.trips }, width, &name)?;
                    let list = if delay == 1 {
                        starts.push(by(b, "Reshape", past.values, &[self.chunk.rows, Known(width as i64)])?);
                        None
                    } else {
                        let room = self.chunk.filled(b, self.chunk.zero, plan.trips, width)?;
                        let all = join(b, &[past.values, room], 0)?;
                        let list = TensorList::of(b, &self.chunk, all, width)?;
                        starts.push(list.handle);
                        Some(list)
                    };
                    plan.lines.push(DelayLine { from: edge.from, past, list });
                    LoopInput::Delayed(plan.lines.len() - 1)
                }
            });
        }
        plan.loop_inputs.push(loop_inputs);
        Ok(())
    }

    /// The body of the loop.
    fn trip(&self, b: &mut Builder<'_>, plan: &CycleLoop<'_>, now: &[Value]) -> Result<Vec<Value>> {
        let chunk = &self.chunk;
        let trip = now[0];
        let (lines, exports) = now[1..].split_at(plan.lines.len());
        let mut valid = TripMasks::default();
        let mut made = HashMap::<Producer, Value>::default();
        for (&leaf, loop_inputs) in plan.cycle.leaves.iter().zip(&plan.loop_inputs) {
            let lag = plan.cycle.lags[&leaf];
            if let Entry::Vacant(entry) = valid.entry(lag) {
                let mut mask = plan.masks[&lag].get(b, trip)?;
                if plan.greatest_lag == 0 {
                    let yes = b.scalar(true)?;
                    mask = b.call("SelectV2", &[chunk.is_full, yes, mask])?;
                }
                entry.insert(mask);
            }
            let input = |input: &LoopInput| match *input {
                LoopInput::Outer(list) => list.get(b, trip),
                LoopInput::Direct(from, false) => Ok(made[&from]),
                LoopInput::Direct(from, true) => plan.masked(b, &valid, from, made[&from], chunk.default),
                LoopInput::Delayed(line) => match plan.lines[line].list {
                    Some(list) => TensorList { handle: lines[line], ..list }.get(b, trip),
                    None => Ok(lines[line]),
                },
            };
            let inputs = loop_inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
            made.extend(self.step(b, leaf, inputs, valid[&lag])?);
        }

        let mut next = vec![SymbolicSize::Of(trip).with(b, "AddV2", Known(1))?.value(b)?];
        for (line, &held) in plan.lines.iter().zip(lines) {
            // In a stream a matrix stops at the end of its row, and so is left as the next chunk needs it.
            let filler = if chunk.options.stream && line.list.is_none() { held } else { chunk.default };
            let value = plan.masked(b, &valid, line.from, made[&line.from], filler)?;
            next.push(match line.list {
                Some(_) => {
                    let index = line.past.count.with(b, "AddV2", SymbolicSize::Of(trip))?.value(b)?;
                    b.call("TensorListSetItem", &[held, index, value])?
                }
                None => value,
            });
        }
        for ((producer, _), &list) in plan.exports.iter().zip(exports) {
            next.push(b.call("TensorListSetItem", &[list, trip, made[producer]])?);
        }
        Ok(next)
    }
}
