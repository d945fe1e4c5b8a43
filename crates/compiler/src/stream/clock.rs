//! How far each sequence has got.
//!
//! A sequence's *total* is its length in the whole model, a formula of the model's time symbol. What is *ready* is the
//! count of its frames that are certain once so many frames are fed, a formula of another symbol. That may be negative at
//! first, which counts as 0. Both gain the same amount in each period, so one period shows all that they do.

use foldhash::HashMap;

use base::error::{Result, ensure};
use base::tensor::{DType, Extent};
use ir::{Builder, Form, Size, Symbol, gcd};
use runtime::{Interval, Operator};

/// The longest period, and the most frames of a stream.
const MOST_PERIOD: i64 = 1 << 20;
pub const FRAMES: Interval = Interval::new(0, 1 << 52);

/// How a streamed output follows the feeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputTiming {
    /// Its time axis.
    pub axis: usize,
    /// It has `rate[0]` frames for every `rate[1]` that are fed.
    pub rate: [usize; 2],
    /// The most frames by which it lags behind that rate.
    pub latency: usize,
}

/// What one run does of a sequence.
#[derive(Clone, Copy)]
pub struct Progress {
    pub ready: Size,
    /// The frames that earlier runs have made.
    pub done: Size,
    pub count: Size,
}

pub struct Clock {
    time: Symbol,
    fed: Symbol,
    /// The frames that were fed before this run, unless it is the first.
    before: Option<Size>,
    /// The frames that this run is fed, unless it finishes the stream.
    chunk: Option<Size>,
    /// A count of frames fed from which every formula is periodic.
    warm_up: i64,
    /// The symbol that stands for each count of frames which only the run knows.
    counts: HashMap<Size, Size>,
}

/// `size`, or 0 if it is negative, in a form in which a multiple of a size gives that multiple of its result.
fn natural(size: Size) -> Size {
    let factor = size.content();
    size.exact_div(factor.into()).map_or(size, |part| part.greater(0) * factor)
}

impl Clock {
    pub fn new(b: &mut Builder, time: Symbol, before: Option<Size>, chunk: Option<Size>) -> Self {
        Self { time, fed: b.unknown_in(FRAMES), before, chunk, warm_up: 0, counts: HashMap::default() }
    }

    pub fn is_last(&self) -> bool {
        self.chunk.is_none()
    }

    pub fn follows(&self, size: Size) -> bool {
        size.symbols().contains(&self.time)
    }

    /// The frames that have been fed by the end of this run.
    pub fn now(&self) -> Size {
        self.before.unwrap_or(Size::ZERO) + self.chunk.unwrap_or(Size::ZERO)
    }

    /// A size of the whole model, if the sequence ended now.
    pub fn if_ended(&self, size: Size) -> Size {
        size.with(self.time, self.now())
    }

    /// The frames of a sequence that are sure to exist.
    pub fn existing(&self, total: Size) -> Size {
        total.with(self.time, self.fed.into())
    }

    /// How much a size of the whole model gains when the sequence doubles.
    pub fn growth(&self, size: Size) -> i64 {
        size.at(self.time, 2 * self.origin()) - size.at(self.time, self.origin())
    }

    /// A count of frames past any start.
    fn origin(&self) -> i64 {
        Size::from(self.time).present()
    }

    fn at(&self, size: Size, fed: i64) -> i64 {
        size.at(self.fed, fed)
    }

    /// A period of a formula of the frames fed, and what it gains in one.
    fn cycle(&self, size: Size) -> Result<(i64, i64)> {
        let period = match size.form() {
            Form::Number(_) | Form::Symbol(_) => 1,
            Form::Binary(Operator::Div, a, divisor) => {
                let (period, gain) = self.cycle(a)?;
                period * (divisor.present() / gcd(gain, divisor.present()))
            }
            Form::Binary(_, a, b) => {
                let [a, b] = [self.cycle(a)?.0, self.cycle(b)?.0];
                a / gcd(a, b) * b
            }
        };
        ensure!(period <= MOST_PERIOD, Unsupported, "its strides along time multiply to more than {MOST_PERIOD}");
        Ok((period, self.at(size, self.origin() + period) - self.at(size, self.origin())))
    }

    /// The least and the greatest value, once started, of a formula of the frames fed, unless it keeps growing.
    pub fn range(&self, size: Size) -> Result<Option<Interval>> {
        let (period, gain) = self.cycle(size)?;
        let values = (self.origin()..self.origin() + period).map(|fed| Interval::point(self.at(size, fed)));
        Ok(values.reduce(|a, b| Interval::new(a.low.min(b.low), a.high.max(b.high))).filter(|_| gain == 0))
    }

    /// The less of two counts of ready frames.
    pub fn earlier(&self, a: Size, b: Size) -> Result<Size> {
        let is_always = |is_less: &dyn Fn(i64) -> bool| (0..=self.warm_up).all(|fed| is_less(self.at(a - b, fed)));
        Ok(match self.range(a - b)? {
            Some(lead) if lead.high <= 0 && is_always(&|lead| lead <= 0) => a,
            Some(lead) if lead.low >= 0 && is_always(&|lead| lead >= 0) => b,
            _ => a.lesser(b),
        })
    }

    /// `ready`, from when `input` has so many frames on, and nothing before.
    pub fn once(&mut self, input: Size, frames: i64, ready: Size) -> Size {
        let start = (0..self.origin()).find(|&fed| self.at(input, fed) >= frames).unwrap_or(0);
        self.warm_up = self.warm_up.max(start + 1);
        ready.lesser((Size::from(self.fed) - start + 1) * self.at(ready, start + 1).max(1))
    }

    /// The most that `made` can be ahead of `start + step * taken`, where both count frames that are ready.
    pub fn lead(&self, (made, width): (Size, i64), (taken, step): (Size, i64), start: i64) -> Result<i64> {
        let Some(steady) = self.range(made * width - taken * step)? else {
            base::error::bail!(Unsupported, "it takes frames more slowly than they come")
        };
        let early = (0..=self.warm_up).map(|fed| self.at(made, fed).max(0) * width - self.at(taken, fed).max(0) * step);
        Ok((early.fold(steady.high.max(0), i64::max) - start).max(0))
    }

    /// `size` as a symbol with a bound, if only the run knows it.
    fn bounded(&mut self, b: &mut Builder, size: Size, bound: impl FnOnce(&Self) -> Result<Size>) -> Result<Size> {
        if !size.is_measured() {
            return Ok(size);
        }
        let factor = size.content();
        let part = size.floor_div(factor);
        if !self.counts.contains_key(&part) {
            let integer = b.listed(DType::I64, &[], &[part])?;
            let symbol = b.measure(integer, FRAMES)?;
            b.ir.bounds.insert(symbol.symbols()[0], bound(self)?.ceil_div(factor));
            self.counts.insert(part, symbol);
        }
        Ok(self.counts[&part] * factor)
    }

    /// A size of the whole model that does not grow with the sequence, now that that ends.
    pub fn at_end(&mut self, b: &mut Builder, size: Size) -> Result<Size> {
        let Some(range) = self.range(self.existing(size))? else {
            base::error::bail!(Unsupported, "its margin grows with the sequence")
        };
        self.bounded(b, natural(self.if_ended(size)), |_| Ok(range.high.max(0).into()))
    }

    pub fn progress(&mut self, b: &mut Builder, ready: Size, total: Size) -> Result<Progress> {
        let done = self.before.map_or(Size::ZERO, |before| natural(ready.with(self.fed, before)));
        let end = if self.is_last() { self.if_ended(total) } else { ready.with(self.fed, self.now()) };
        let count = self.bounded(b, natural(end) - done, |clock| {
            let Some(chunk) = clock.chunk else {
                return Ok(clock.lead((clock.existing(total), 1), (ready, 1), 0)?.into());
            };
            let (period, gain) = clock.cycle(ready)?;
            let drift = clock.range(ready * period - Size::from(clock.fed) * gain)?.unwrap_or(Interval::point(0));
            let jump = if clock.warm_up > 0 { clock.at(ready, clock.warm_up).max(0) } else { 0 };
            Ok((chunk * gain + (drift.high - drift.low)).floor_div(period) + jump)
        })?;
        Ok(Progress { ready, done, count })
    }

    pub fn timing(&self, axis: usize, ready: Size) -> Result<OutputTiming> {
        let (period, gain) = self.cycle(ready)?;
        let due = (Size::from(self.fed) * gain).floor_div(period);
        let rate = [gain, period].map(|part| (part / gcd(gain, period)) as usize);
        Ok(OutputTiming { axis, rate, latency: self.lead((due, 1), (ready, 1), 0)? as usize })
    }
}
