//! The bytes that live values hold.

use std::collections::BTreeMap;

use base::error::{Result, bail, ensure};
use base::tensor::{ALIGN, DType};
use executor::Program;
use foldhash::HashMap;
use ir::{Ir, Val};
use runtime::Loc;
use smallvec::{SmallVec, smallvec};

use super::aliases::Aliases;
use crate::place::{Home, Placement};

/// The bytes `start..end` from a slot's pointer. Claims of one holder on the same bytes do not conflict.
#[derive(Clone, Copy, PartialEq)]
struct Claim {
    slot: usize,
    start: usize,
    end: usize,
    holder: Val,
}

/// Two slots that trade their parts of the arena. A value in either may lie in either part.
#[derive(Clone, Copy)]
struct DoubleBuffer {
    variable: Val,
    offsets: [usize; 2],
    bytes: usize,
}

pub struct Claims<'a> {
    ir: &'a Ir,
    placement: &'a Placement,
    aliases: &'a Aliases,
    /// By slot.
    double_buffers: HashMap<usize, DoubleBuffer>,
    /// Disjoint claims by their slot and start, each with the count of live values that make it.
    held: BTreeMap<(usize, usize), (Claim, usize)>,
}

impl<'a> Claims<'a> {
    pub fn new(ir: &'a Ir, placement: &'a Placement, aliases: &'a Aliases) -> Result<Self> {
        let mut claims = Self { ir, placement, aliases, double_buffers: HashMap::default(), held: BTreeMap::new() };
        let anchors: HashMap<usize, usize> = placement.memory.anchors.iter().copied().collect();
        for (&variable, &next) in &placement.swaps {
            let Some(next) = ir.whole(next) else { bail!(Internal, "{variable:?} is swapped with a partial view") };
            let locs = [claims.home(variable)?.loc, claims.home(next)?.loc];
            let region =
                |loc: Loc| placement.memory.regions.iter().find(|(slot, _)| *slot == loc.slot).map(|(_, bytes)| bytes);
            if let [Some(first), Some(second)] = locs.map(region) {
                ensure!(
                    first == second && locs[0] != locs[1],
                    Internal,
                    "{variable:?} is swapped with an unlike region"
                );
                continue;
            }
            let anchor = |loc: Loc| anchors.get(&loc.slot).filter(|_| loc.slot != Program::ARENA && loc.offset == 0);
            let [Some(&first), Some(&second)] = locs.map(anchor) else {
                bail!(Internal, "{variable:?} is swapped, but has no slots of its own")
            };
            let bytes = ir.bytes(variable).next_multiple_of(ALIGN);
            ensure!(first.is_multiple_of(ALIGN) && second.is_multiple_of(ALIGN), Internal, "a slot is misaligned");
            ensure!(first.abs_diff(second) >= bytes, Internal, "{variable:?} overlaps {next:?}, its next value");
            for loc in locs {
                let earlier =
                    claims.double_buffers.insert(loc.slot, DoubleBuffer { variable, offsets: [first, second], bytes });
                ensure!(earlier.is_none(), Internal, "slot {} is swapped with two others", loc.slot);
            }
        }
        Ok(claims)
    }

    fn home(&self, owner: Val) -> Result<Home> {
        let Some(&home) = self.placement.homes.get(&owner) else { bail!(Internal, "{owner:?} has no place") };
        Ok(home)
    }

    /// A nested piece claims its whole, in which the pieces are disjoint.
    fn footprint(&self, owner: Val) -> Result<SmallVec<[Claim; 3]>> {
        let holder = self.aliases.whole(owner);
        let Home { loc: Loc { slot, offset: start }, alone, .. } = self.home(holder)?;
        // A region, or a buffer outside the arena, holds one value at a time.
        let memory = &self.placement.memory;
        if memory.regions.iter().map(|(slot, _)| slot).chain(&memory.buffers).any(|&other| other == slot) {
            return Ok(smallvec![Claim { slot, start: 0, end: 1, holder }]);
        }
        // Kernels may write the last vector of a value that has its buffer to itself whole.
        let bytes = crate::formulas::capacity(self.ir, self.ir.byte_count(holder)).and_then(ir::Size::known);
        let Some(bytes) = bytes else { bail!(Internal, "{holder:?} varies in size, and has a fixed place") };
        if bytes == 0 {
            return Ok(SmallVec::new());
        }
        let bytes = (bytes as usize).next_multiple_of(if alone { ALIGN } else { 1 });
        let own = Claim { slot, start, end: start.saturating_add(bytes), holder };
        let mut claims: SmallVec<[Claim; 3]> = smallvec![own];
        if slot != Program::ARENA {
            let pair = self.double_buffers.get(&slot).filter(|pair| own.end <= pair.bytes);
            let Some(&DoubleBuffer { variable, offsets, bytes }) = pair else {
                bail!(Internal, "{holder:?} lies outside its slot's buffer")
            };
            claims.extend(offsets.map(|start| Claim {
                slot: Program::ARENA,
                start,
                end: start + bytes,
                holder: variable,
            }));
        }
        let is_inside = |claim: &Claim| claim.slot != Program::ARENA || claim.end <= self.placement.memory.fixed;
        ensure!(claims.iter().all(is_inside), Internal, "{holder:?} lies outside the arena");
        Ok(claims)
    }

    /// The other claims that meet this one.
    fn conflicts(&self, claim: Claim) -> impl Iterator<Item = Claim> {
        let before_end = self.held.range((claim.slot, 0)..(claim.slot, claim.end)).map(|(_, (held, _))| *held);
        before_end.rev().take_while(move |held| held.end > claim.start).filter(move |held| *held != claim)
    }

    pub fn claim(&mut self, owner: Val) -> Result<()> {
        for claim in self.footprint(owner)? {
            if let Some(other) = self.conflicts(claim).next() {
                bail!(Internal, "{owner:?} overlaps {:?} while both are live", other.holder);
            }
            self.held.entry((claim.slot, claim.start)).or_insert((claim, 0)).1 += 1;
        }
        Ok(())
    }

    pub fn release(&mut self, owner: Val) -> Result<()> {
        for claim in self.footprint(owner)? {
            let key = (claim.slot, claim.start);
            match self.held.get_mut(&key) {
                Some((_, count)) if *count > 1 => *count -= 1,
                _ => {
                    self.held.remove(&key);
                }
            }
        }
        Ok(())
    }

    /// `dtype` is that of a view of `owner`.
    pub fn check_alignment(&self, owner: Val, dtype: DType) -> Result<()> {
        let is_aligned = self.home(owner)?.loc.offset.is_multiple_of(dtype.align());
        ensure!(is_aligned, Internal, "{owner:?} is misaligned for {dtype}");
        Ok(())
    }

    /// Fails if the source of a move meets a target that the placer says is in another buffer.
    pub fn check_move(&self, source: Val) -> Result<()> {
        let buffer = self.home(source)?.buffer;
        for other in self.footprint(source)?.into_iter().flat_map(|claim| self.conflicts(claim)) {
            let is_known = self.home(other.holder)?.buffer == buffer;
            ensure!(is_known, Internal, "{source:?} overlaps {:?} in a move between buffers", other.holder);
        }
        Ok(())
    }

    /// Fails unless a live variable is all that is live in its double buffer.
    pub fn check_swap(&self, variable: Val) -> Result<()> {
        let is_only_claimant = |claim: &Claim| matches!(self.held.get(&(claim.slot, claim.start)), Some((_, 1)));
        ensure!(
            self.footprint(variable)?.iter().all(is_only_claimant),
            Internal,
            "swapping {variable:?} moves a live value"
        );
        Ok(())
    }
}
