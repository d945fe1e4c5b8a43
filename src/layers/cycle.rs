//! Turns a cycle into a counted loop, in the form that the compiler batches: what enters and leaves does so by lists.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::chunk::Size::{self, Known};
use super::chunk::{Chunk, Past, by, join, pack, part};
use super::flatten::Origin;
use super::network::Lowering;
use super::schedule::Cycle;
use crate::builder::{Builder, Value};
use base::error::Result;
use graph::Attrs;

/// A tensor list, with the shape of its items.
#[derive(Clone, Copy)]
struct List {
    handle: Value,
    item: Value,
}

impl List {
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
enum Supply {
    /// From a series made before the loop.
    Outer(List),
    /// From this trip, with whether the source may be outside its row where the target is not.
    Direct(Origin, bool),
    /// From the delay line at this position.
    Delayed(usize),
}

/// What an edge holds from one trip to a later one. A delay of 1 is a matrix. A longer one is a list of the past and
/// then of every trip, so that nothing moves.
struct Line {
    from: Origin,
    past: Past,
    list: Option<List>,
}

/// The variables of the loop are its counter, then the lines, then the exports.
struct Loop<'a> {
    cycle: &'a Cycle,
    trips: Size,
    greatest_lag: i64,
    /// For each lag, the list that tells in which rows a leaf of that lag is at a valid step.
    masks: HashMap<i64, List>,
    /// For each leaf in order, its inputs.
    supplies: Vec<Vec<Supply>>,
    lines: Vec<Line>,
    exports: Vec<(Origin, List)>,
}

impl Loop<'_> {
    fn lag(&self, origin: Origin) -> i64 {
        origin.leaf.map_or(0, |leaf| self.cycle.lags[&leaf])
    }

    /// A series in the order of the trips, or back in the order of time.
    fn turned(&self, b: &mut Builder<'_>, series: Value) -> Result<Value> {
        if self.cycle.direction > 0 { Ok(series) } else { by(b, "ReverseV2", series, &[Known(0)]) }
    }

    /// The list of what a leaf of this lag sees of a series on each trip. It is zero outside the chunk.
    fn enter(&self, b: &mut Builder<'_>, chunk: &Chunk, series: Value, width: usize, lag: i64) -> Result<List> {
        let mut series = self.turned(b, series)?;
        if self.greatest_lag > 0 {
            let filler = b.scalar(false).and_then(|no| b.cast(no, b.dtype(series)?))?;
            let [before, after] = [lag, self.greatest_lag - lag].map(|len| chunk.filled(b, filler, Known(len), width));
            series = join(b, &[before?, series, after?], 0)?;
        }
        List::of(b, chunk, series, width)
    }

    /// `value`, which `origin` made in this trip, with `filler` in the rows where that was no valid step.
    fn masked(&self, b: &mut Builder<'_>, valid: &Valid, origin: Origin, value: Value, filler: Value) -> Result<Value> {
        b.call("SelectV2", &[valid[&self.lag(origin)], value, filler])
    }
}

/// The masks of one trip, by lag.
type Valid = HashMap<i64, Value>;

impl Lowering<'_> {
    /// Adds the loop, and records the series that later stages read.
    pub fn cycle(&mut self, b: &mut Builder<'_>, cycle: &Cycle) -> Result<()> {
        let greatest_lag = cycle.lags.values().copied().max().unwrap_or(0);
        let trips = self.chunk.steps.with(b, "AddV2", Known(greatest_lag))?;
        let (masks, supplies, lines, exports) = Default::default();
        let mut plan = Loop { cycle, trips, greatest_lag, masks, supplies, lines, exports };
        let mut starts = vec![b.scalar(0i32)?];
        for &leaf in &cycle.leaves {
            self.supply(b, &mut plan, leaf, &mut starts)?;
        }
        let count = trips.value(b)?;
        for &leaf in &cycle.leaves {
            for (port, &width) in self.flat.leaves[leaf].layer.outputs().iter().enumerate() {
                let origin = Origin { leaf: Some(leaf), port };
                if self.readers[&origin].is_none_or(|reader| !cycle.lags.contains_key(&reader)) {
                    let item = pack(b, &[self.chunk.rows, Known(width as i64)])?;
                    let attrs = Attrs::new().with("element_dtype", self.chunk.options.dtype);
                    let handle = b.op("TensorListReserve", &[item, count], attrs)?;
                    plan.exports.push((origin, List { handle, item }));
                    starts.push(handle);
                }
            }
        }

        let ends =
            b.while_loop(&starts, |b, now| b.call("Less", &[now[0], count]), |b, now| self.trip(b, &plan, now))?;

        for (line, &end) in plan.lines.iter().zip(&ends[1..]).filter(|_| self.chunk.options.stream).collect::<Vec<_>>()
        {
            match line.list {
                Some(list) => list.stack(b, end).and_then(|joined| self.chunk.carry_end(b, &line.past, joined))?,
                None => by(b, "ExpandDims", end, &[Known(0)]).and_then(|last| self.chunk.carry(b, &line.past, last))?,
            }
        }
        for (&(origin, list), &end) in plan.exports.iter().zip(&ends[1 + plan.lines.len()..]) {
            let mut series = list.stack(b, end)?;
            if greatest_lag > 0 {
                series = part(b, series, 0, Known(plan.lag(origin)), self.chunk.steps)?;
            }
            self.series.insert(origin, plan.turned(b, series)?);
        }
        Ok(())
    }

    /// Plans how a leaf gets its inputs, and appends the first value of each line that this takes to `starts`.
    fn supply(&mut self, b: &mut Builder<'_>, plan: &mut Loop<'_>, leaf: usize, starts: &mut Vec<Value>) -> Result<()> {
        let (lag, own) = (plan.cycle.lags[&leaf], &self.flat.leaves[leaf]);
        if !plan.masks.contains_key(&lag) {
            plan.masks.insert(lag, plan.enter(b, &self.chunk, self.chunk.valid, 1, lag)?);
        }
        let mut supplies = Vec::new();
        for (port, (edge, &width)) in own.inputs.iter().zip(own.layer.inputs()).enumerate() {
            let source = edge.from.leaf.filter(|source| plan.cycle.lags.contains_key(source));
            supplies.push(match source.map(|source| plan.cycle.delay(source, leaf, edge.time)) {
                None => {
                    let series = self.delivered(b, leaf, port)?;
                    Supply::Outer(plan.enter(b, &self.chunk, series, width, lag)?)
                }
                Some(0) => Supply::Direct(edge.from, edge.time != 0),
                Some(delay) => {
                    let name = self.past_name(&own.name(), port);
                    // A matrix must exist even in a chunk of no steps.
                    let past =
                        self.chunk.past(b, delay, if delay == 1 { Known(1) } else { plan.trips }, width, &name)?;
                    let mut list = None;
                    starts.push(if delay == 1 {
                        by(b, "Reshape", past.values, &[self.chunk.rows, Known(width as i64)])?
                    } else {
                        let room = self.chunk.filled(b, self.chunk.zero, plan.trips, width)?;
                        let all = join(b, &[past.values, room], 0)?;
                        list.insert(List::of(b, &self.chunk, all, width)?).handle
                    });
                    plan.lines.push(Line { from: edge.from, past, list });
                    Supply::Delayed(plan.lines.len() - 1)
                }
            });
        }
        plan.supplies.push(supplies);
        Ok(())
    }

    /// The body of the loop.
    fn trip(&self, b: &mut Builder<'_>, plan: &Loop<'_>, now: &[Value]) -> Result<Vec<Value>> {
        let (chunk, trip, (lines, exports)) = (&self.chunk, now[0], now[1..].split_at(plan.lines.len()));
        let (mut valid, mut made) = (Valid::default(), HashMap::<Origin, Value>::default());
        for (&leaf, supplies) in plan.cycle.leaves.iter().zip(&plan.supplies) {
            let lag = plan.cycle.lags[&leaf];
            if let Entry::Vacant(entry) = valid.entry(lag) {
                let mut mask = plan.masks[&lag].get(b, trip)?;
                if plan.greatest_lag == 0 {
                    mask = b.scalar(true).and_then(|yes| b.call("SelectV2", &[chunk.is_full, yes, mask]))?;
                }
                entry.insert(mask);
            }
            let input = |supply: &Supply| match *supply {
                Supply::Outer(list) => list.get(b, trip),
                Supply::Direct(from, false) => Ok(made[&from]),
                Supply::Direct(from, true) => plan.masked(b, &valid, from, made[&from], chunk.default),
                Supply::Delayed(line) => match plan.lines[line].list {
                    Some(list) => List { handle: lines[line], ..list }.get(b, trip),
                    None => Ok(lines[line]),
                },
            };
            let inputs = supplies.iter().map(input).collect::<Result<Vec<_>>>()?;
            made.extend(self.step(b, leaf, inputs, valid[&lag])?);
        }

        let mut next = vec![Size::Of(trip).with(b, "AddV2", Known(1))?.value(b)?];
        for (line, &held) in plan.lines.iter().zip(lines) {
            // In a stream a matrix stops at the end of its row, and so is left as the next chunk needs it.
            let filler = if chunk.options.stream && line.list.is_none() { held } else { chunk.default };
            let value = plan.masked(b, &valid, line.from, made[&line.from], filler)?;
            next.push(match line.list {
                Some(_) => {
                    let index = line.past.count.with(b, "AddV2", Size::Of(trip))?.value(b)?;
                    b.call("TensorListSetItem", &[held, index, value])?
                }
                None => value,
            });
        }
        for ((origin, _), &list) in plan.exports.iter().zip(exports) {
            next.push(b.call("TensorListSetItem", &[list, trip, made[origin]])?);
        }
        Ok(next)
    }
}
