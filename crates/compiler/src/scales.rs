//! Folds the constant factors and shifts of each output channel, such as a batch norm's, into the weights and the
//! bias that come before them.

use foldhash::HashMap;

use super::uses::UseCounts;
use base::error::Result;
use base::tensor::Extent;
use ir::{BlockId, Builder, Def, InstId, Op, Prim, Size, SymbolicLayout, Val};
use kernels::Func;

/// A factor outside this range could make a weight overflow or vanish where the product would not.
const SAFE: std::ops::RangeInclusive<f64> = 1e-12..=1e12;

/// A value that is a contraction with constant weights, perhaps plus or minus a constant for each channel.
#[derive(Clone, Copy)]
struct Affine {
    contraction: InstId,
    /// That addition or subtraction, whose second input is the constant.
    shift: Option<InstId>,
}

/// It leaves unused instructions behind.
pub fn fold(b: &mut Builder, uses: &UseCounts) -> Result<()> {
    let mut known: HashMap<Val, Affine> = HashMap::default();
    // Each result that an earlier value now holds, with that value and its block.
    let mut moved: HashMap<Val, (Val, BlockId)> = HashMap::default();
    for &block in &uses.blocks {
        b.block = block;
        for id in b[block].insts.clone() {
            match (&b[id].op, &b[id].inputs[..], &b[id].outputs[..]) {
                (Op::Prim(Prim::Contract(_, None)), &[_, weights], &[out])
                    if b.is_const(weights) && b.rank(b.unpacked(weights)) == 2 && b.dtype(out).is_float() =>
                {
                    known.insert(out, Affine { contraction: id, shift: None });
                }
                (&Op::Prim(Prim::Map(func @ (Func::Add | Func::Sub | Func::Mul))), &[x, y], &[out]) => {
                    let (x, constant) = if func != Func::Sub && b.reads_const(x) { (y, x) } else { (x, y) };
                    let is_sole_use = |&value: &Val| b.reads_const(constant) && uses.of(value) == 1;
                    let Some(value) = b.whole(x).filter(is_sole_use) else { continue };
                    let Some(&affine) = known.get(&value) else { continue };
                    let Some(row) = affine.row(b, constant)? else { continue };
                    if func != Func::Mul && affine.shift.is_none() {
                        b.ir[id].inputs = [x, constant].into_iter().collect();
                        known.insert(out, Affine { shift: Some(id), ..affine });
                    } else if affine.absorb(b, func, row)? {
                        known.insert(out, affine);
                        let holder = moved.get(&value).copied().unwrap_or((value, b[value].block));
                        moved.insert(out, holder);
                    }
                }
                _ => {}
            }
        }
    }
    let blocks: HashMap<Val, BlockId> = moved.keys().map(|&result| (result, b[result].block)).collect();
    for value in &mut b.ir.values {
        if let Def::View { base, .. } = &mut value.def
            && let Some(&(earlier, block)) = moved.get(base)
        {
            // A view whose layout is measured further in stays there.
            if value.block == blocks[base] {
                value.block = block;
            }
            *base = earlier;
        }
    }
    for (result, (base, block)) in moved {
        b.ir[result].def =
            Def::View { base, offset: Size::ZERO, strides: SymbolicLayout::dense(&b.sizes(result)).strides };
        b.ir[result].block = block;
    }
    Ok(())
}

impl Affine {
    /// A broadcast constant's value for each channel, if it depends on nothing else.
    fn row(self, b: &mut Builder, constant: Val) -> Result<Option<Val>> {
        let n = b.size(b.unpacked(b[self.contraction].inputs[1]), 1);
        match b.count(constant).exact_div(n).and_then(|rows| b.strided(constant).reshaped(&[rows, n])) {
            Some(SymbolicLayout { shape, strides }) if shape[0] == Size::ONE || strides[0] == Size::ZERO => {
                let row = b.view(constant, 0, [(n, strides[1])].into_iter().collect())?;
                Ok(b.is_const(row).then_some(row))
            }
            _ => Ok(None),
        }
    }

    /// Changes the constants so that the value is `func` of what it was and `row`, and tells whether it could.
    fn absorb(self, b: &mut Builder, mut func: Func, row: Val) -> Result<bool> {
        let mut changes = Vec::new();
        if func == Func::Mul {
            if !b.tensor(row)?.view().to_f64s()?.iter().all(|factor| SAFE.contains(&factor.abs())) {
                return Ok(false);
            }
            let weights = b[self.contraction].inputs[1];
            let scaled = b.mul(b.unpacked(weights), row)?;
            let scaled = if b.unpacked(weights) == weights { b.dense(scaled)? } else { b.pack(scaled)? };
            changes.push((self.contraction, scaled));
        }
        if let Some(shift) = self.shift {
            if func != Func::Mul && matches!(b[shift].op, Op::Prim(Prim::Map(Func::Sub))) {
                func = if func == Func::Add { Func::Sub } else { Func::Add };
            }
            let constant = b[shift].inputs[1];
            let Some(old) = self.row(b, constant)? else { return Ok(false) };
            let new = b.map(func, &[old, row])?;
            let spread = b.broadcast(new, &[b.count(constant).floor_div(b.count(row)), b.count(row)])?;
            changes.push((shift, b.reshape(spread, &b.sizes(constant))?));
        }
        let folded = changes.iter().all(|&(_, constant)| b.reads_const(constant));
        if folded {
            for (id, constant) in changes {
                b.ir[id].inputs[1] = constant;
            }
        }
        Ok(folded)
    }
}
