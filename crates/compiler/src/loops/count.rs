//! Finds how many trips a loop makes at most, from its counters and their constant bounds.

use super::Rewriter;
use base::error::Result;
use base::tensor::DType;
use ir::{BlockId, Op, Prim, Size, Val};
use kernels::Func;

/// Each counter becomes a table with an entry a trip, so longer loops keep theirs. A loop that may end early pays for
/// the trips that it does not make, and so is held to less.
const MOST_TRIPS: usize = 1 << 16;
const MOST_UNCERTAIN_TRIPS: usize = 1 << 12;
/// Where the trips follow a size of the inputs, the tables are made in the run, and only grow with those.
const MOST_RANGED_TRIPS: usize = 1 << 24;

/// A variable that starts at a known value and gains a constant each trip.
pub struct Counter {
    pub variable: usize,
    pub start: Size,
    pub step: i64,
}

pub struct Count {
    pub trips: Size,
    pub counters: Vec<Counter>,
    /// The old values that must also be true for the loop to go on.
    pub others: Vec<Val>,
}

impl Rewriter<'_> {
    fn map_of(&self, value: Val) -> Option<(Func, Val, Val)> {
        let (&Prim::Map(func), &[x, y]) = self.b.prim(self.b.whole(value)?)? else { return None };
        Some((func, x, y))
    }

    /// The integer that an old value from outside the loop has become, as [`Self::small_integer`] gives it.
    fn constant(&mut self, old: Val, test: BlockId) -> Result<Option<Size>> {
        if self.b.depth(old) >= self.b[test].depth {
            return Ok(None);
        }
        let new = self.get(old)?;
        self.small_integer(new)
    }

    /// A constant that fits 32 bits, or a formula of the inputs' sizes.
    pub(super) fn small_integer(&mut self, value: Val) -> Result<Option<Size>> {
        if !matches!(self.b.dtype(value), DType::I32 | DType::I64) || !self.b.is_single(value) {
            return Ok(None);
        }
        let is_small = |size: &Size| size.known().map_or(!size.is_measured(), |number| number.abs() <= i32::MAX.into());
        Ok(self.b.elements(value)?.map(|sizes| sizes[0]).filter(is_small))
    }

    /// The length of a streamed sequence that the body reads by rows, if `trips` only restates that.
    fn as_length(&self, trips: Size, body: BlockId) -> Size {
        let reads = self.b[body].insts.iter().map(|&id| &self.b[id]).filter(|inst| matches!(inst.op, Op::Row));
        let mut lengths = reads.map(|read| self.b.size(read.inputs[0], 0));
        lengths.find(|&length| self.b.restates(trips, length)).unwrap_or(trips)
    }

    pub(super) fn count(&mut self, test: BlockId, body: BlockId, starts: &[Val]) -> Result<Option<Count>> {
        if self.b[test].insts.iter().any(|&id| !matches!(self.b[id].op, Op::Prim(_) | Op::Row | Op::Listed(_))) {
            return Ok(None);
        }
        let params = self.b[test].params.clone();
        let mut counters = Vec::new();
        for (variable, &param) in params.iter().enumerate() {
            let is_param = |value| self.b.whole(value) == Some(param);
            let (change, sign) = match self.map_of(self.b[body].results[variable]) {
                Some((Func::Add, x, y)) if is_param(x) => (y, 1),
                Some((Func::Add, x, y)) if is_param(y) => (x, 1),
                Some((Func::Sub, x, y)) if is_param(x) => (y, -1),
                _ => continue,
            };
            let step = self.constant(change, test)?.and_then(Size::known);
            if let (Some(start), Some(step)) = (self.small_integer(starts[variable])?, step) {
                counters.push(Counter { variable, start, step: sign * step });
            }
        }

        let mut trips: Option<Size> = None;
        let mut others = Vec::new();
        let mut pending = self.b[test].results.clone();
        let mut seen = foldhash::HashSet::default();
        while let Some(condition) = pending.pop() {
            let counter = |value| counters.iter().find(|counter| self.b.whole(value) == Some(params[counter.variable]));
            let bounded = match self.map_of(condition) {
                Some((Func::And, x, y)) => {
                    pending.extend([x, y].into_iter().filter(|&part| seen.insert(part)));
                    continue;
                }
                Some((func @ (Func::Less | Func::LessEqual), x, y)) => {
                    let rising = counter(x).filter(|counter| counter.step > 0).map(|counter| (counter, y));
                    let falling = counter(y).filter(|counter| counter.step < 0).map(|counter| (counter, x));
                    rising.or(falling).map(|(counter, bound)| (counter, bound, func == Func::LessEqual))
                }
                _ => None,
            };
            let known = match bounded {
                Some((counter, bound, inclusive)) => self.constant(bound, test)?.map(|bound| {
                    let distance = (bound - counter.start) * counter.step.signum() + i64::from(inclusive);
                    distance.max(0).ceil_div(counter.step.abs())
                }),
                None => None,
            };
            match known.map(|known| self.as_length(known, body)) {
                Some(known) => trips = Some(trips.map_or(known, |trips| trips.min(known))),
                None => others.push(self.b.reshape(condition, &[])?),
            }
        }
        let Some(trips) = trips else { return Ok(None) };
        let stays_small = |counter: &Counter| {
            let ends = [counter.start, counter.start + trips * counter.step];
            ends.iter().all(|end| end.at_least(i32::MIN).holds() && end.at_most(i32::MAX).holds())
        };
        let most = match (others.is_empty(), trips.is_known()) {
            (false, _) => MOST_UNCERTAIN_TRIPS,
            (true, true) => MOST_TRIPS,
            (true, false) => MOST_RANGED_TRIPS,
        };
        Ok((trips.at_most(most).holds() && counters.iter().all(stays_small)).then_some(Count {
            trips,
            counters,
            others,
        }))
    }
}
