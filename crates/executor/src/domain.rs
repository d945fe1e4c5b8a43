//! The shapes of inputs that a program serves.

use base::tensor::DType;
use runtime::{Formula, Interval, Quantity, Relation};

/// Where a symbol gets its value.
#[derive(Clone, Copy, Debug)]
pub enum SymbolSource {
    /// The size of an input's axis, less `offset`.
    Axis { input: usize, axis: usize, offset: i64 },
    /// No input depends on it.
    Number(i64),
}

/// Conditions on symbols, which lie in the first slots.
#[derive(Clone, Debug, Default)]
pub struct Guards {
    pub slots: usize,
    pub formulas: Vec<Formula>,
    pub conditions: Vec<(Relation, Quantity)>,
}

impl Guards {
    /// How many are not found to hold throughout these ranges of the symbols, unless one holds nowhere in them.
    pub fn unsettled(&self, symbols: &[Interval]) -> Option<usize> {
        let mut slots = symbols.to_vec();
        slots.resize(self.slots.max(symbols.len()), Interval::ALL);
        Formula::bound(&self.formulas, &mut slots);
        let answers = self.conditions.iter().map(|(relation, size)| relation.holds_in(size.bound(&slots)));
        answers.map(|answer| answer.map_or(Some(1), |holds| holds.then_some(0))).sum()
    }
}

/// A program for one set of shapes has no symbols.
#[derive(Clone, Debug, Default)]
pub struct Domain {
    pub symbols: Vec<SymbolSource>,
    pub guards: Guards,
    pub inputs: Vec<(DType, Vec<Quantity>)>,
}

impl Domain {
    /// The most that a symbol can be.
    pub const MOST: usize = i32::MAX as usize;

    /// Whether it serves the inputs whose shapes `shape` gives, dtypes aside. If so, `slots` starts with the symbols.
    #[inline]
    pub fn admits<'a>(&self, shape: impl Fn(usize) -> &'a [usize], slots: &mut Vec<usize>) -> bool {
        slots.resize(self.guards.slots, 0);
        for (slot, source) in slots.iter_mut().zip(&self.symbols) {
            *slot = match *source {
                SymbolSource::Number(number) => number as usize,
                SymbolSource::Axis { input, axis, offset } => match shape(input).get(axis) {
                    Some(&size) => (size as i64).saturating_sub(offset) as usize,
                    None => return false,
                },
            };
            if *slot > Self::MOST {
                return false;
            }
        }
        Formula::evaluate(&self.guards.formulas, slots);
        let fits = |(input, (_, sizes)): (usize, &(DType, Vec<Quantity>))| {
            shape(input).iter().copied().eq(sizes.iter().map(|size| size.get(slots) as usize))
        };
        self.inputs.iter().enumerate().all(fits)
            && self.guards.conditions.iter().all(|(relation, size)| relation.holds(size.get(slots)))
    }
}
