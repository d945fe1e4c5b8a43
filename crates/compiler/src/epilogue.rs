//! Moves the additions and the clamp that follow a matmul or a convolution into its kernel.

use super::uses::UseCounts;
use base::error::Result;
use ir::{Builder, Clamp, InstId, Op, Prim, Size, Val};
use kernels::Func;

const MOST_ADDENDS: usize = 2;

/// The contraction takes the place of the last instruction that it absorbs. Its old place is left for pruning.
pub fn absorb(b: &mut Builder, uses: &UseCounts) -> Result<()> {
    // For the output of an absorbing instruction, the value that the reads were counted for.
    let mut counted = foldhash::HashMap::<Val, Val>::default();
    for &block in &uses.blocks {
        for id in b[block].insts.clone() {
            let (&Op::Prim(Prim::Map(func)), &[x, y], &[out]) = (&b[id].op, &b[id].inputs[..], &b[id].outputs[..])
            else {
                continue;
            };
            // Of two products, the later is the one that the sum waits for.
            for (product, other) in if b.base(x) > b.base(y) { [(x, y), (y, x)] } else { [(y, x), (x, y)] } {
                let alone = |product: &Val| {
                    b[*product].block == block && uses.of(*counted.get(product).unwrap_or(product)) == 1
                };
                if let Some(product) = b.whole(product).filter(alone)
                    && try_absorb(b, id, func, product, other)?
                {
                    counted.insert(b[id].outputs[0], out);
                    break;
                }
            }
        }
    }
    Ok(())
}

fn try_absorb(b: &mut Builder, id: InstId, func: Func, product: Val, other: Val) -> Result<bool> {
    let Some(mut inst) = b.producer(product).filter(|_| b.dtype(product).is_float()).cloned() else { return Ok(false) };
    let Op::Prim(Prim::Contract(_, clamp)) = &mut inst.op else { return Ok(false) };
    let (low, high) = clamp.map_or((f64::NEG_INFINITY, f64::INFINITY), Clamp::bounds);
    match (func, b.splat(other)) {
        (Func::Add, _) if clamp.is_none() && inst.inputs.len() < 2 + MOST_ADDENDS => {
            let layout = b.strided(other).reshaped(&b.sizes(product));
            let adjacent = |(size, stride): (Size, Size)| size == Size::ONE || matches!(stride.known(), Some(0 | 1));
            let Some(layout) = layout.filter(|layout| layout.axes().next_back().is_some_and(adjacent)) else {
                return Ok(false);
            };
            inst.inputs.push(b.view(other, 0, layout)?);
        }
        (Func::Maximum, Some(bound)) if bound <= high => *clamp = Some(Clamp::new(bound.max(low), high)),
        (Func::Minimum, Some(bound)) if bound >= low => *clamp = Some(Clamp::new(low, bound.min(high))),
        _ => return Ok(false),
    }
    inst.origin.extend(b[id].origin.iter().cloned());
    inst.outputs[0] = b.remake(b[id].outputs[0], &b.sizes(product), id);
    b.ir[id] = inst;
    Ok(true)
}
