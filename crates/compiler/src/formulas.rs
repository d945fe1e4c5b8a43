//! Turns sizes into the formulas that a run evaluates.

use foldhash::HashMap;

use executor::{Domain, Guards, SymbolSource};
use ir::{BlockId, Builder, Condition, Form, Ir, Size, Symbol, Symbols};
use runtime::{Formula, Operator, Quantity};

/// Gives each size a slot, once.
#[derive(Default)]
pub struct FormulaWriter {
    /// The count of slots, which it shares with its owner.
    pub slots: usize,
    known: HashMap<Size, usize>,
    /// In an order to evaluate them in, each with the measured symbols that it depends on.
    formulas: Vec<(Formula, Symbols)>,
}

impl FormulaWriter {
    pub fn new(slots: usize) -> Self {
        Self { slots, ..Self::default() }
    }

    pub fn new_slot(&mut self) -> usize {
        self.slots += 1;
        self.slots - 1
    }

    pub fn symbol(&mut self, symbol: Symbol) -> usize {
        let size = symbol.into();
        self.known.get(&size).copied().unwrap_or_else(|| {
            let slot = self.new_slot();
            self.known.insert(size, slot);
            slot
        })
    }

    pub fn quantity(&mut self, size: Size) -> Quantity {
        if let Some(&slot) = self.known.get(&size) {
            return Quantity::Slot(slot);
        }
        match size.form() {
            Form::Number(number) => Quantity::Number(number),
            Form::Symbol(symbol) => Quantity::Slot(self.symbol(symbol)),
            Form::Binary(operator, a, b) => {
                let operands = [self.quantity(a), self.quantity(b)];
                let slot = self.new_slot();
                self.known.insert(size, slot);
                self.formulas.push((Formula { slot, operator, operands }, size.symbols()));
                Quantity::Slot(slot)
            }
        }
    }

    /// Keeps `slot` equal to `size`.
    pub fn mirror(&mut self, slot: usize, size: Size) {
        let operands = [self.quantity(size), Quantity::Number(0)];
        self.formulas.push((Formula { slot, operator: Operator::Add, operands }, size.symbols()));
    }

    pub fn all(&self) -> Vec<Formula> {
        self.formulas.iter().map(|(formula, _)| *formula).collect()
    }

    /// The formulas whose values change with any of these symbols.
    pub fn dependents(&self, symbols: &[Symbol]) -> Vec<Formula> {
        let depends = |(_, own): &&(Formula, Symbols)| own.iter().any(|symbol| symbols.contains(symbol));
        self.formulas.iter().filter(depends).map(|(formula, _)| *formula).collect()
    }

    fn over(symbols: &[Symbol]) -> Self {
        let mut writer = Self::default();
        symbols.iter().for_each(|&symbol| _ = writer.symbol(symbol));
        writer
    }

    fn into_guards(mut self, conditions: &[Condition]) -> Guards {
        let conditions =
            conditions.iter().map(|condition| (condition.relation, self.quantity(condition.size))).collect();
        Guards { slots: self.slots, formulas: self.all(), conditions }
    }
}

pub fn guards(b: &Builder, conditions: &[Condition]) -> Guards {
    FormulaWriter::over(&b.given_symbols).into_guards(conditions)
}

/// The inputs for which all the builder's work so far holds.
pub fn domain(b: &Builder) -> Domain {
    let mut writer = FormulaWriter::over(&b.given_symbols);
    let params = &b[BlockId::INPUTS].params;
    let input = |&param| (b.dtype(param), b.sizes(param).iter().map(|&size| writer.quantity(size)).collect());
    let inputs = params.iter().map(input).collect();
    let symbols = b.given_symbols.iter().map(|&symbol| source(b, symbol.into())).collect();
    Domain { symbols, inputs, guards: writer.into_guards(&b.guards()) }
}

fn source(ir: &Ir, symbol: Size) -> SymbolSource {
    let axes = ir[BlockId::INPUTS].params.iter().enumerate().flat_map(|(input, &param)| {
        ir.sizes(param).into_iter().enumerate().map(move |(axis, size)| (input, axis, size))
    });
    let source = |(input, axis, size): (usize, usize, Size)| {
        Some(SymbolSource::Axis { input, axis, offset: (size - symbol).known()? })
    };
    axes.filter(|(.., size)| !size.is_known()).find_map(source).unwrap_or(SymbolSource::Number(symbol.present()))
}

/// Bounds are loose, and multiply. Memory past this is taken when a run needs it.
const MOST_SET_ASIDE: i64 = 16 << 20;

/// What to set aside for a size: the most that it can be, unless that is unknown, or large and unlikely to be needed.
pub fn capacity(ir: &Ir, size: Size) -> Option<Size> {
    bound(ir, size).filter(|most| !size.is_measured() || most.estimate() <= MOST_SET_ASIDE)
}

/// The most that a size can be, in given symbols alone, if its measured symbols have bounds.
fn bound(ir: &Ir, size: Size) -> Option<Size> {
    if !size.is_measured() {
        return Some(size);
    }
    let is_natural = |size: Size| size.at_least(0).is_certain();
    match size.form() {
        Form::Number(_) => Some(size),
        Form::Symbol(symbol) => bound(ir, *ir.bounds.get(&symbol)?),
        Form::Binary(operator, a, b) => match (operator, b.known()) {
            (Operator::Add, _) => Some(bound(ir, a)? + bound(ir, b)?),
            (Operator::Max, _) => Some(bound(ir, a)?.greater(bound(ir, b)?)),
            (Operator::Min, _) => bound(ir, a).or_else(|| bound(ir, b)),
            (Operator::Mul, Some(..0)) => is_natural(a).then_some(Size::ZERO),
            (Operator::Mul, _) if is_natural(a) && is_natural(b) || b.is_known() => Some(bound(ir, a)? * bound(ir, b)?),
            (Operator::Div, Some(_)) => Some(bound(ir, a)?.floor_div(b)),
            _ => None,
        },
    }
}
