//! Finds how many trips a loop makes at most, from its counters and their constant bounds.

use super::Rewriter;
use base::error::Result;
use base::tensor::DType;
use ir::{BlockId, Op, Prim, Val};
use kernels::Func;

/// Each counter becomes a table with an entry a trip, so longer loops keep theirs. A loop that may end early pays for
/// the trips that it does not make, and so is held to less.
const MOST_TRIPS: usize = 1 << 16;
const MOST_UNCERTAIN_TRIPS: usize = 1 << 12;

/// A variable that starts at a constant and gains a constant each trip.
pub struct Counter {
    pub variable: usize,
    pub start: i64,
    pub step: i64,
}

pub struct Count {
    pub trips: usize,
    pub counters: Vec<Counter>,
    /// The old values that must also be true for the loop to go on.
    pub others: Vec<Val>,
}

impl Rewriter<'_> {
    fn map_of(&self, value: Val) -> Option<(Func, Val, Val)> {
        let (&Prim::Map(func), &[x, y]) = self.b.prim(self.b.whole(value)?)? else { return None };
        Some((func, x, y))
    }

    /// The integer that an old value from outside the loop has become, if it is constant and fits 32 bits.
    fn constant(&mut self, old: Val, test: BlockId) -> Result<Option<i64>> {
        if self.b.depth(old) >= self.b[test].depth {
            return Ok(None);
        }
        let new = self.get(old)?;
        Ok(self.small_integer(new))
    }

    fn small_integer(&self, value: Val) -> Option<i64> {
        let counts = matches!(self.b.dtype(value), DType::I32 | DType::I64) && self.b.len(value) == 1;
        self.b.splat(value).filter(|number| counts && number.abs() <= i32::MAX.into()).map(|number| number as i64)
    }

    pub(super) fn count(&mut self, test: BlockId, body: BlockId, starts: &[Val]) -> Result<Option<Count>> {
        if self.b[test].insts.iter().any(|&id| !matches!(self.b[id].op, Op::Prim(_) | Op::Row)) {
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
            if let (Some(start), Some(step)) = (self.small_integer(starts[variable]), self.constant(change, test)?) {
                counters.push(Counter { variable, start, step: sign * step });
            }
        }

        let mut trips = usize::MAX;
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
                    (distance.max(0) as usize).div_ceil(counter.step.unsigned_abs() as usize)
                }),
                None => None,
            };
            match known {
                Some(known) => trips = trips.min(known),
                None => others.push(self.b.reshape(condition, &[])?),
            }
        }
        let stays_small = |counter: &Counter| i32::try_from(counter.start + counter.step * trips as i64).is_ok();
        let most = if others.is_empty() { MOST_TRIPS } else { MOST_UNCERTAIN_TRIPS };
        Ok((trips <= most && counters.iter().all(stays_small)).then_some(Count { trips, counters, others }))
    }
}
