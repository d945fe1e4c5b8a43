//! Gives convolutions with constant filters Winograd's method, where it is clearly faster.

use super::uses::UseCounts;
use base::error::Result;
use base::tensor::{ALIGN, DType, Shape};
use ir::{Builder, Contraction, InstId, Op, Prim, Val};
use kernels::{Func, Reducer, Winograd};

/// The most that the method may cost of the direct one, which is a little more exact and can skip zeros.
const MOST_RELATIVE_COST: f64 = 0.7;

/// A filter grows to a value at each point, which costs memory and slows the first run. One that grows past this many
/// bytes, and to more than twice its size, must earn that by halving the time.
const SMALL_FILTER_BYTES: usize = 1 << 20;
const MOST_RELATIVE_COST_IF_LARGE: f64 = 0.5;

/// It leaves unused instructions behind.
pub fn choose(b: &mut Builder, uses: &UseCounts) -> Result<()> {
    for &block in &uses.blocks {
        b.block = block;
        b[block].insts.clone().into_iter().try_for_each(|id| convert(b, id))?;
    }
    Ok(())
}

fn convert(b: &mut Builder, id: InstId) -> Result<()> {
    let Op::Prim(Prim::Contract(Contraction::Conv(window), clamp)) = &b[id].op else { return Ok(()) };
    let x = b[id].inputs[0];
    let packed = b[id].inputs[1];
    let out = b[id].outputs[0];
    let typical = |value: Val| Shape::from_iter(b.sizes(value).iter().map(|size| size.estimate().max(1) as usize));
    if !b.is_const(packed) {
        return Ok(());
    }
    let [image, result] = [x, out].map(typical);
    let is_profitable = |tiling: &Winograd| {
        let [cycles, direct] = tiling.cycles(b.target.level, b.dtype(x));
        let filter = b.unpacked(packed);
        let transformed = tiling.points() * image[4] * result[4] * b.dtype(x).size();
        let is_large = transformed > SMALL_FILTER_BYTES.max(2 * b.bytes(filter));
        let most = if is_large { MOST_RELATIVE_COST_IF_LARGE } else { MOST_RELATIVE_COST };
        cycles < most * direct && filter != packed
    };
    let Some(tiling) = Winograd::new(&image, window, &result).filter(is_profitable) else { return Ok(()) };
    let op = Op::Prim(Prim::Contract(Contraction::Winograd(window.clone()), *clamp));
    let filters = filters(b, &tiling, packed, image[4])?;
    if b.is_const(filters) {
        b.ir[id].op = op;
        b.ir[id].inputs[1] = filters;
    }
    Ok(())
}

/// The operand that [`Winograd::step`] takes. The filter's values at the points are worked out in float64.
fn filters(b: &mut Builder, tiling: &Winograd, packed: Val, channels: usize) -> Result<Val> {
    let filter = b.unpacked(packed);
    let dtype = b.dtype(packed);
    let points = tiling.points();
    let taps = b.dims(filter)[0] / channels;
    let outputs = b.dims(filter)[1];
    let wide = b.cast(filter, DType::F64)?;
    let evaluation = b.array(&[points, taps], &tiling.evaluation())?;
    let by_tap = b.reshape(wide, &[taps, channels * outputs])?;
    let values = b.matmul(evaluation, by_tap)?;
    let values = b.cast(values, dtype)?;
    let values = b.reshape(values, &[points, channels, outputs])?;
    let mut parts = vec![packed];
    for point in 0..points {
        let matrix = b.pick(values, 0, point)?;
        parts.push(b.pack(matrix)?);
    }
    let squares = b.mul(values, values)?;
    let energies = b.reduce(Reducer::Sum, squares, &[0, 2], false)?;
    parts.push(b.with(Func::Div, energies, points as f64)?);
    let mut pieces = Vec::new();
    for part in parts {
        let gap = b.bytes(part).next_multiple_of(ALIGN) - b.bytes(part);
        pieces.push(part);
        pieces.push(b.full(dtype, &[gap / dtype.size()], 0.0)?);
    }
    b.concat(&pieces, 0)
}
