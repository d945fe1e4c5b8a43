//! Moves values to loop variables, to the results of branches and to the buffers that variables lend, and readies the
//! buffers outside the arena for what is written to them.

use foldhash::HashSet;

use super::Emitter;
use super::operands::Placed;
use crate::formulas::capacity;
use crate::lifetimes::Time;
use crate::place::Home;
use base::error::Result;
use base::tensor::ALIGN;
use executor::control::{self, Sequence};
use executor::ranged::{Announce, Dependents, MoveSizes, Reserve};
use executor::{Loan, Program};
use ir::{BlockId, Def, Origin, Size, Symbol, SymbolicLayout, Val, Vals};
use runtime::{Buffers, Loc, Quantity};

impl Emitter<'_> {
    /// The number of the buffer outside the arena that `loc` lies in.
    pub(super) fn outside(&self, loc: Loc) -> Option<usize> {
        self.buffers.get(&loc.slot).copied()
    }

    /// The number of the loan that `value` lies in.
    pub(super) fn loan_of(&mut self, value: Val) -> Result<Option<usize>> {
        let loc = self.home(value)?.loc;
        Ok(self.outside(loc).filter(|&buffer| buffer < self.loans.len()))
    }

    /// Sees to it that the buffer at `loc` has so many bytes, if it is one that grows.
    pub(super) fn reserve(&mut self, code: &mut Sequence, loc: Loc, bytes: Size) {
        let Some(buffer) = self.outside(loc) else { return };
        if let Some(loan) = self.loans.get_mut(buffer) {
            if bytes == loan.bytes {
                return;
            }
            loan.capacity = loan.capacity.zip(capacity(self.b, bytes)).map(|(a, b)| a.greater(b));
            // Whoever lends it sees to its room, and may start it anywhere in its buffer.
            if loan.slides {
                return;
            }
        }
        let bytes = self.formulas.quantity(bytes);
        self.add_own(code, Reserve { buffer, slot: loc.slot, bytes });
    }

    /// Counts what so many writes, of so many bytes in all, add to the undo log each time that this block runs.
    pub(super) fn count_log(&mut self, loan: usize, writes: Size, bytes: Size) {
        let entries = capacity(self.b, writes * Buffers::log_bytes(1, 0) + bytes);
        let logged = &mut self.loans[loan].logged;
        *logged = logged.zip(entries.zip(self.trips)).map(|(logged, (entries, trips))| logged + entries * trips);
    }

    /// Logs all of the buffer at `loc` before it is overwritten, if it is lent.
    pub(super) fn announce_whole(&mut self, code: &mut Sequence, loc: Loc) {
        if let Some(loan) = self.outside(loc).and_then(|buffer| self.loans.get_mut(buffer)) {
            loan.logged = None;
            self.add_own(code, Announce { loc: Loc { offset: 0, ..loc }, bytes: Quantity::Number(i64::MAX) });
        }
    }

    /// Memory that nothing else uses.
    fn spare(&mut self, bytes: Size) -> Loc {
        if let Some(bytes) = bytes.known() {
            let offset = self.memory.fixed;
            self.memory.fixed += (bytes as usize).next_multiple_of(ALIGN);
            return Loc { slot: Program::ARENA, offset };
        }
        let slot = self.formulas.new_slot();
        match capacity(self.b, bytes) {
            Some(most) => self.memory.regions.push((slot, most)),
            None => _ = self.buffers.insert(slot, self.buffers.len()),
        }
        Loc { slot, offset: 0 }
    }

    /// The root's results, after each that replaces a lent input is moved there, and every other is moved out of those.
    pub(super) fn settle_loans(&mut self, code: &mut Sequence, root: BlockId) -> Result<Vals> {
        let mut results = Vals::from_slice(&self.b[root].results);
        let (mut from, mut to) = (Vals::new(), Vals::new());
        for (number, result) in results.iter_mut().enumerate() {
            if !self.b.is_fixed(*result) {
                continue;
            }
            let home =
                match self.loans.iter().map(|loan| loan.replacement).find(|replacement| replacement.result == number) {
                    Some(replacement)
                        if self.b.sliding.contains(&self.b[BlockId::INPUTS].params[replacement.input]) =>
                    {
                        base::error::ensure!(
                            self.loan_of(*result)?.is_some(),
                            Internal,
                            "a past was not appended to in place"
                        );
                        continue;
                    }
                    Some(replacement) => self.homes[&self.b[BlockId::INPUTS].params[replacement.input]],
                    None if self.loan_of(*result)?.is_some() => {
                        Home { loc: self.spare(self.b.byte_count(*result)), buffer: usize::MAX - 1, alone: true }
                    }
                    None => continue,
                };
            from.push(*result);
            *result = self.b.new_value(self.b.ty(*result).clone(), Def::Param, root);
            self.homes.insert(*result, home);
            to.push(*result);
        }
        self.moves(code, &from, &to, 0)?;
        Ok(results)
    }

    /// The program's loans, and the most bytes that its undo log takes.
    pub(super) fn finish_loans(&mut self) -> (Vec<Loan>, Quantity) {
        let mut undo = Size::ZERO;
        let mut loans = Vec::new();
        for loan in &self.loans {
            let most = loan.bytes * 2 + Buffers::log_bytes(1, 0);
            // Once the entries take as much as the variable, it is logged whole.
            undo = undo
                + loan.logged.map_or(most, |logged| {
                    logged.lesser(most) + (logged - loan.bytes).greater(0).lesser(1) * loan.bytes
                });
            self.program.is_unbounded |= loan.capacity.is_none();
            let capacity = loan.capacity.map(|bytes| self.formulas.quantity(bytes));
            loans.push(Loan {
                input: loan.replacement.input,
                output: loan.replacement.result,
                slides: loan.slides,
                capacity,
            });
        }
        (loans, self.formulas.quantity(undo))
    }

    /// Moves each pair's first value to its second. At the end of a block, those that trade buffers do that instead.
    pub(super) fn carry(&mut self, code: &mut Sequence, pairs: Vec<(Val, Val)>, ending: Option<BlockId>) -> Result<()> {
        let trades = |(from, to): &(Val, Val)| ending.is_some() && self.swaps.get(to) == Some(from);
        let (swapped, copied): (Vec<_>, Vec<_>) = pairs.into_iter().partition(trades);
        let (from, to): (Vec<Val>, Vec<Val>) = copied.into_iter().unzip();
        let now = ending.map_or(0, |block| self.lifetimes.end(block));
        self.moves(code, &from, &to, now)?;
        for (from, to) in swapped {
            let swap = control::Swap(self.home(from)?.loc.slot, self.home(to)?.loc.slot);
            self.add_own(code, swap);
        }
        Ok(())
    }

    /// Moves all of `from` to `to` at once: a source that another move overwrites is set aside first.
    pub(super) fn moves(&mut self, code: &mut Sequence, from: &[Val], to: &[Val], now: Time) -> Result<()> {
        let mut tensors = Vec::new();
        let mut objects = Vec::new();
        for (&source, &target) in from.iter().zip(to) {
            if self.b.is_fixed(target) {
                let homes = [self.home(source)?, self.home(target)?];
                let is_there =
                    homes[0].loc == homes[1].loc && self.b.source(source).1 == Size::ZERO && self.b.is_dense(source);
                if !self.b.is_empty(source) && !is_there {
                    tensors.push((source, homes));
                }
            } else if source != target {
                let last_use = self.ends(source, from, now + 1);
                let from = self.object(source);
                let aside = self.new_object();
                self.add_own(code, control::MoveObject { from, to: aside, last_use });
                objects.push(control::MoveObject { from: aside, to: self.object(target), last_use: true });
            }
        }
        let overwritten: HashSet<usize> = tensors.iter().map(|(_, [_, to])| to.buffer).collect();
        let mut copies = Vec::new();
        for (source, [from, to]) in tensors {
            let mut read = self.placed(code, source)?;
            if overwritten.contains(&from.buffer) {
                let aside = self.spare(self.b.byte_count(source));
                read = self.copy(code, read, aside, true)?;
            }
            copies.push((read, to));
        }
        objects.into_iter().for_each(|step| self.add_own(code, step));
        for (read, to) in copies {
            self.announce_whole(code, to.loc);
            self.copy(code, read, to.loc, to.alone)?;
        }
        self.move_sizes(code, from, to);
        Ok(())
    }

    /// Makes a dense copy at `loc`.
    fn copy(&mut self, code: &mut Sequence, from: Placed, loc: Loc, padded: bool) -> Result<Placed> {
        let to = Placed { loc, dtype: from.dtype, layout: SymbolicLayout::dense(&from.layout.shape), padded };
        self.reserve(code, loc, to.layout.len() * to.dtype.size());
        self.plan(code, &[from, to.clone()], &Origin::new(), |target, operands| {
            Ok(target.memory.collect([kernels::copy(target, &operands[0], &operands[1])]))
        })?;
        Ok(to)
    }

    /// Gives the symbols that each of `to` owns the sizes of its source.
    pub(super) fn move_sizes(&mut self, code: &mut Sequence, from: &[Val], to: &[Val]) {
        let mut moves = Vec::new();
        let mut symbols = Vec::new();
        for (&source, &target) in from.iter().zip(to).filter(|(_, target)| self.b.is_fixed(**target)) {
            for (axis, symbol) in self.b.own_symbols(target) {
                moves.push((
                    self.formulas.quantity(self.b.size(source, axis)),
                    self.formulas.new_slot(),
                    self.formulas.symbol(symbol),
                ));
                symbols.push(symbol);
            }
        }
        if !moves.is_empty() {
            let dependents = self.dependents_of(symbols);
            self.add_own(code, MoveSizes { moves, dependents });
        }
    }

    pub(super) fn dependents_of(&mut self, symbols: Vec<Symbol>) -> Dependents {
        let dependents = Dependents::default();
        self.dependents.push((symbols, dependents.clone()));
        dependents
    }
}
