//! Checks that the IR is well formed, in one walk: blocks nest, each value is assigned once and before its uses, views
//! stay inside their bases, and operands have the types and layouts that kernels assume. Only debug builds have it.
//!
//! Given sizes are checked at their present values. Of measured ones it checks only that they are defined where they are used.

mod signatures;
#[cfg(test)]
mod tests;

use base::error::{Result, bail, ensure};
use runtime::SimdLevel;

use crate::{BlockId, BlockKind, Builder, Def, InstId, Ir, Op, Size, Val};

#[derive(Clone, Copy, PartialEq)]
enum Visibility {
    Unassigned,
    Visible,
    /// The walk has left its block.
    Expired,
}

struct Verifier<'a> {
    ir: &'a Ir,
    level: SimdLevel,
    values: Vec<Visibility>,
    entered: Vec<bool>,
}

impl Builder {
    /// Fails, with an internal error that names the fault, unless all that `root` reaches is well formed.
    pub fn verify(&self, root: BlockId) -> Result<()> {
        let mut verifier = Verifier {
            ir: self,
            level: self.target.level,
            values: vec![Visibility::Unassigned; self.values.len()],
            entered: vec![false; self.blocks.len()],
        };
        crate::peeking(|| {
            verifier.contents(BlockId::CONSTANTS)?;
            verifier.contents(BlockId::INPUTS)?;
            verifier.block(root, BlockId::INPUTS)
        })
    }
}

impl Verifier<'_> {
    /// Recurses once for each level of nested control flow, which is limited.
    fn block(&mut self, block: BlockId, parent: BlockId) -> Result<()> {
        self.enter(block, parent)?;
        self.contents(block)?;
        self.leave(block);
        Ok(())
    }

    fn enter(&mut self, block: BlockId, parent: BlockId) -> Result<()> {
        let ir = self.ir;
        let was_entered = std::mem::replace(&mut self.entered[block.0 as usize], true);
        ensure!(!was_entered, Internal, "{block:?} has two owners");
        let is_nested = ir[block].parent == parent && ir[block].depth == ir[parent].depth + 1;
        ensure!(is_nested, Internal, "{block:?} is not nested in {parent:?}");
        let may_have_params = ir[block].kind == BlockKind::Test;
        ensure!(may_have_params || ir[block].params.is_empty(), Internal, "nothing sets the parameters of {block:?}");
        Ok(())
    }

    fn leave(&mut self, block: BlockId) {
        let outputs = self.ir[block].insts.iter().flat_map(|&id| &self.ir[id].outputs);
        for value in self.ir[block].params.iter().chain(outputs) {
            self.values[value.0 as usize] = Visibility::Expired;
        }
    }

    fn contents(&mut self, block: BlockId) -> Result<()> {
        let ir = self.ir;
        for &param in &ir[block].params {
            self.assign(param, block, None)?;
        }
        for &id in &ir[block].insts {
            self.inst(id, block)?;
        }
        self.read_all(&ir[block].results)
    }

    fn inst(&mut self, id: InstId, block: BlockId) -> Result<()> {
        let inst = &self.ir[id];
        self.read_all(&inst.inputs)?;
        self.read_sizes(inst.op.sizes().into_iter())?;
        match inst.op {
            Op::While { test, body, .. } => {
                self.enter(test, block)?;
                self.contents(test)?;
                self.block(body, test)?;
                self.leave(test);
            }
            Op::Branch(ref arms) => {
                for &arm in arms {
                    self.block(arm, block)?;
                }
            }
            _ => {}
        }
        for &output in &inst.outputs {
            self.assign(output, block, Some(id))?;
        }
        inst.outputs
            .iter()
            .filter(|&&output| self.ir.is_fixed(output))
            .try_for_each(|&output| self.read_sizes(self.ir.all_sizes(output)))?;
        let is_measured = |value: &Val| self.ir.is_measured(*value);
        let results = inst.op.blocks().into_iter().flat_map(|block| &self.ir[block].results);
        if inst.inputs.iter().chain(&inst.outputs).chain(results).any(is_measured) {
            return Ok(());
        }
        signatures::check(self.ir, self.level, id)
    }

    fn read_sizes(&self, sizes: impl Iterator<Item = Size>) -> Result<()> {
        for symbol in sizes.flat_map(Size::symbols).filter(|symbol| symbol.is_measured) {
            let definer = self.ir.definitions.get(&symbol);
            let dominates = definer.is_some_and(|definer| self.values[definer.0 as usize] == Visibility::Visible);
            ensure!(dominates, Internal, "the definition of {symbol:?} does not dominate a use");
        }
        Ok(())
    }

    /// A value with no producer is a parameter.
    fn assign(&mut self, value: Val, block: BlockId, producer: Option<InstId>) -> Result<()> {
        let before = std::mem::replace(&mut self.values[value.0 as usize], Visibility::Visible);
        ensure!(before == Visibility::Unassigned, Internal, "{value:?} is assigned twice");
        let agrees = match self.ir[value].def {
            Def::Param => producer.is_none(),
            Def::Output(id) => producer == Some(id),
            Def::Const(_) | Def::View { .. } => false,
        };
        ensure!(agrees && self.ir[value].block == block, Internal, "{value:?} is not assigned where it says");
        Ok(())
    }

    fn read_all(&self, values: &[Val]) -> Result<()> {
        values.iter().try_for_each(|&value| self.read(value))
    }

    fn read(&self, value: Val) -> Result<()> {
        let ir = self.ir;
        let base = ir.base(value);
        if let Def::Const(tensor) = &ir[base].def {
            let agrees = tensor.dtype() == ir.dtype(base) && tensor.shape() == ir.dims(base);
            ensure!(agrees && ir.is_const(base), Internal, "the constant {base:?} is not what its type says");
        } else {
            let dominates = self.values[base.0 as usize] == Visibility::Visible;
            ensure!(dominates, Internal, "the definition of {base:?} does not dominate a use");
        }
        if ir.is_fixed(value) {
            self.read_sizes(ir.all_sizes(value))?;
        }
        if base == value { Ok(()) } else { self.view(value, base) }
    }

    fn view(&self, view: Val, base: Val) -> Result<()> {
        let ir = self.ir;
        let Def::View { base: mut inner, offset, ref strides } = ir[view].def else {
            bail!(Internal, "{view:?} is no view")
        };
        ensure!(ir.is_fixed(view) && strides.len() == ir.rank(view), Internal, "the view {view:?} has no layout");
        ensure!(
            ir[view].block == ir[base].block || ir.is_ranged(view),
            Internal,
            "the view {view:?} is not in the block of its base"
        );
        let offset = offset.get() as isize;
        let (low, high) = ir.layout(view).reach();
        let end = (offset + high + 1) * ir.dtype(view).size() as isize;
        let is_inside = offset + low >= 0 && end <= ir.bytes(base) as isize;
        ensure!(
            is_inside || ir.len(view) == 0 || ir.is_measured(view),
            Internal,
            "the view {view:?} reaches outside its base"
        );
        // `Ir::source` heeds only the outermost offset and strides.
        while let Def::View { base: next, offset, .. } = ir[inner].def {
            ensure!(
                offset == Size::ZERO && ir.whole(inner).is_some(),
                Internal,
                "{view:?} is a view of a partial view"
            );
            inner = next;
        }
        Ok(())
    }
}
