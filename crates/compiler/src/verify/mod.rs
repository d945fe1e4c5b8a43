//! Checks a placement, on which all unsafe code rests: every value lies inside the arena and is aligned, and nothing is
//! written over a value that is still needed. Only debug builds have it.
//!
//! It takes only addresses from the placer, and works out the rest by another method. One backward walk keeps the set
//! of live values, each of which holds a claim on its bytes; two claims that meet are a fault.

mod aliases;
mod claims;
#[cfg(test)]
mod tests;

use base::error::{Result, ensure};
use ir::{BlockId, Inst, Ir, Op, Prim, Val};
use kernels::Func;

use self::aliases::Aliases;
use self::claims::Claims;
use crate::place::Placement;

struct PlacementVerifier<'a> {
    ir: &'a Ir,
    placement: &'a Placement,
    aliases: &'a Aliases,
    claims: Claims<'a>,
    live: Vec<bool>,
    /// The values that have become live, in order, so that a branch can undo what one arm did.
    journal: Vec<Val>,
}

/// The IR is well formed.
pub fn placement(ir: &Ir, root: BlockId, placement: &Placement) -> Result<()> {
    ensure!(ir[root].results.iter().all(|&result| ir.is_dense(result)), Internal, "a result is not dense");
    let aliases = &Aliases::find(ir, root, placement)?;
    let claims = Claims::new(ir, placement, aliases)?;
    let live = vec![false; ir.values.len()];
    let mut verifier = PlacementVerifier { ir, placement, aliases, claims, live, journal: Vec::new() };
    verifier.revive_all(&ir[root].results)?;
    verifier.block(root)
}

impl PlacementVerifier<'_> {
    /// Makes the memory under a value live, going backwards from a use or a write.
    fn revive(&mut self, value: Val) -> Result<()> {
        let Some(owner) = self.aliases.owner(self.ir, value) else { return Ok(()) };
        self.claims.check_alignment(owner, self.ir.dtype(value))?;
        if !std::mem::replace(&mut self.live[owner.0 as usize], true) {
            self.journal.push(owner);
            self.claims.claim(owner)?;
        }
        Ok(())
    }

    fn revive_all(&mut self, values: &[Val]) -> Result<()> {
        values.iter().try_for_each(|&value| self.revive(value))
    }

    /// Before they are assigned, values are dead.
    fn kill(&mut self, values: &[Val]) -> Result<()> {
        for &value in values {
            if std::mem::take(&mut self.live[value.0 as usize]) {
                self.claims.release(value)?;
            }
        }
        Ok(())
    }

    /// Recurses once for each level of nested control flow, which is limited.
    fn block(&mut self, block: BlockId) -> Result<()> {
        for &id in self.ir[block].insts.iter().rev() {
            let inst = &self.ir[id];
            match &inst.op {
                Op::While { test, body, .. } => self.repeat(inst, *test, *body)?,
                Op::Branch(arms) => self.branch(inst, arms)?,
                Op::Row => self.revive_all(&inst.inputs)?,
                _ => self.step(inst)?,
            }
        }
        Ok(())
    }

    /// Outputs are written, used or not, while the inputs are still being read.
    fn step(&mut self, inst: &Inst) -> Result<()> {
        self.revive_all(&inst.outputs)?;
        if inst.op.works_in_place() || self.aliases.is_appended(inst) {
            self.revive_all(&inst.inputs[1..])?;
            self.kill(&inst.outputs[1..])?;
            return self.moves(&inst.inputs[..1], &inst.outputs[..1]);
        }
        for (number, &input) in inst.inputs.iter().enumerate() {
            if !self.is_overwritten_in_step(inst, number) {
                self.revive(input)?;
            }
        }
        self.kill(&inst.outputs)?;
        self.revive_all(&inst.inputs)
    }

    /// Whether an output lies element for element on this input, and the kernel reads each before it writes there.
    fn is_overwritten_in_step(&self, inst: &Inst, input: usize) -> bool {
        let ir = self.ir;
        let Some(base) = ir.whole(inst.inputs[input]) else { return false };
        let loc = |value: Val| self.placement.homes.get(&value).map(|home| home.loc);
        let coincides = |&output: &Val| loc(output) == loc(base) && ir.byte_count(output) == ir.byte_count(base);
        match &inst.op {
            Op::Prim(Prim::Map(func)) => *func != Func::Cast && coincides(&inst.outputs[0]),
            Op::Prim(Prim::Normalise(_)) => coincides(&inst.outputs[0]),
            Op::Prim(Prim::Fused(expr)) => {
                inst.outputs.iter().position(coincides).is_some_and(|output| kernels::overwrites(expr, output, input))
            }
            _ => false,
        }
    }

    /// Moves that happen at once. The emitter sets a source aside only if it is in the buffer of a target.
    fn moves(&mut self, from: &[Val], to: &[Val]) -> Result<()> {
        self.revive_all(to)?;
        for source in from.iter().filter_map(|&source| self.aliases.owner(self.ir, source)) {
            self.claims.check_move(source)?;
        }
        self.kill(to)?;
        self.revive_all(from)
    }

    /// Each arm starts from what is live after the branch. Before it, all that any arm needs is live.
    fn branch(&mut self, inst: &Inst, arms: &[BlockId]) -> Result<()> {
        self.kill(&inst.outputs)?;
        let mut needed = Vec::new();
        for &arm in arms {
            let mark = self.journal.len();
            self.moves(&self.ir[arm].results, &inst.outputs)?;
            self.block(arm)?;
            let mut revived = self.journal.split_off(mark);
            revived.retain(|value| self.live[value.0 as usize]);
            self.kill(&revived)?;
            needed.extend(revived);
        }
        self.revive_all(&needed)?;
        self.revive_all(&inst.inputs)
    }

    /// With single assignment, what is live at the end of a trip is known without iterating: the variables, what the
    /// loop reads from outside, and what is needed after it.
    fn repeat(&mut self, inst: &Inst, test: BlockId, body: BlockId) -> Result<()> {
        let ir = self.ir;
        let (variables, trip_number) = ir[test].params.split_at(inst.inputs.len());
        self.revive_all(&inst.outputs)?;
        self.kill(&inst.outputs)?;
        self.revive_all(self.aliases.captures(test))?;
        self.revive_all(variables)?;
        self.check_carried(variables, &ir[body].results, &inst.outputs)?;
        self.moves(&ir[body].results, variables)?;
        self.block(body)?;
        // The loop may end after its test, and the variables are then its outputs.
        self.revive_all(&ir[test].params)?;
        self.revive_all(&ir[test].results)?;
        self.block(test)?;
        self.kill(trip_number)?;
        self.moves(&inst.inputs, variables)
    }

    /// Nothing moves a variable to the loop's output, and a swap moves all that is in two slots.
    fn check_carried(&self, variables: &[Val], next: &[Val], outputs: &[Val]) -> Result<()> {
        let loc = |value: Val| self.placement.homes.get(&value).map(|home| home.loc);
        for ((&variable, &next), &output) in variables.iter().zip(next).zip(outputs) {
            ensure!(loc(variable) == loc(output), Internal, "the output {output:?} is not where its variable is");
            if self.placement.swaps.get(&variable) == Some(&next) {
                self.claims.check_swap(variable)?;
            }
        }
        Ok(())
    }
}
