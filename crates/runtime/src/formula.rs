//! The arithmetic of sizes that vary, on numbers and on intervals. It saturates, so that a size past every limit stays so.

/// The integers from `low` to `high`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub low: i64,
    pub high: i64,
}

impl Interval {
    pub const ALL: Self = Self::new(i64::MIN, i64::MAX);

    pub const fn new(low: i64, high: i64) -> Self {
        Self { low, high }
    }

    pub const fn point(number: i64) -> Self {
        Self::new(number, number)
    }

    pub fn contains(self, number: i64) -> bool {
        (self.low..=self.high).contains(&number)
    }

    pub fn is_point(self) -> bool {
        self.low == self.high
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Add,
    Mul,
    /// Rounds down. It gives 0 unless the divisor is positive.
    Div,
    Min,
    Max,
}

impl Operator {
    #[inline]
    pub fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Add => a.saturating_add(b),
            Self::Mul => a.saturating_mul(b),
            Self::Div if b > 0 => a.div_euclid(b),
            Self::Div => 0,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        }
    }

    /// An interval that holds every result.
    pub fn bound(self, a: Interval, b: Interval) -> Interval {
        let may_give_zero = self == Self::Div && b.low <= 0;
        let b = if may_give_zero { Interval::new(1, b.high.max(1)) } else { b };
        let corners = [(a.low, b.low), (a.low, b.high), (a.high, b.low), (a.high, b.high)];
        let results = corners.map(|(a, b)| self.apply(a, b));
        let first = Interval::point(if may_give_zero { 0 } else { results[0] });
        results.iter().fold(first, |hull, &result| Interval::new(hull.low.min(result), hull.high.max(result)))
    }
}

/// What is asked of a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Zero,
    NonZero,
    NonNegative,
}

impl Relation {
    /// The answer, if it is the same throughout the interval.
    #[inline]
    pub fn holds_in(self, range: Interval) -> Option<bool> {
        let (always, never) = match self {
            Self::Zero => (range == Interval::point(0), !range.contains(0)),
            Self::NonZero => (!range.contains(0), range == Interval::point(0)),
            Self::NonNegative => (range.low >= 0, range.high < 0),
        };
        (always || never).then_some(always)
    }

    #[inline]
    pub fn holds(self, number: i64) -> bool {
        self.holds_in(Interval::point(number)) == Some(true)
    }
}

/// A number, or the slot that holds one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quantity {
    Number(i64),
    Slot(usize),
}

impl Default for Quantity {
    fn default() -> Self {
        Self::Number(0)
    }
}

impl Quantity {
    #[inline(always)]
    pub fn get(self, slots: &[usize]) -> i64 {
        match self {
            Self::Number(number) => number,
            Self::Slot(slot) => slots[slot] as i64,
        }
    }

    pub fn bound(self, slots: &[Interval]) -> Interval {
        match self {
            Self::Number(number) => Interval::point(number),
            Self::Slot(slot) => slots[slot],
        }
    }
}

/// Sets a slot from two quantities.
#[derive(Clone, Copy, Debug)]
pub struct Formula {
    pub slot: usize,
    pub operator: Operator,
    pub operands: [Quantity; 2],
}

impl Formula {
    #[inline]
    pub fn evaluate(formulas: &[Self], slots: &mut [usize]) {
        for &Self { slot, operator, operands: [a, b] } in formulas {
            slots[slot] = operator.apply(a.get(slots), b.get(slots)) as usize;
        }
    }

    pub fn bound(formulas: &[Self], slots: &mut [Interval]) {
        for &Self { slot, operator, operands: [a, b] } in formulas {
            slots[slot] = operator.bound(a.bound(slots), b.bound(slots));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_holds_every_result() {
        let ranges = || (-4..5).flat_map(|low| (low..5).map(move |high| Interval::new(low, high)));
        for operator in [Operator::Add, Operator::Mul, Operator::Div, Operator::Min, Operator::Max] {
            for (a, b) in ranges().flat_map(|a| ranges().map(move |b| (a, b))) {
                let mut pairs = (a.low..=a.high).flat_map(|x| (b.low..=b.high).map(move |y| (x, y)));
                assert!(
                    pairs.all(|(x, y)| operator.bound(a, b).contains(operator.apply(x, y))),
                    "{operator:?} {a:?} {b:?}"
                );
            }
        }
    }
}
