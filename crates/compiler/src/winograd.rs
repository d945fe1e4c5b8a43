//! Gives convolutions with constant filters Winograd's method, where it is clearly faster.

use super::uses::UseCounts;
use base::error::Result;
use base::tensor::{ALIGN, DType};
use ir::{Builder, Contraction, InstId, Op, Prim, Val};
use kernels::Winograd;

/// The most that the method may cost of the direct one, which is a little more exact and can skip zeros.
const WORTHWHILE: f64 = 0.7;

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
    let (x, packed, out) = (b[id].inputs[0], b[id].inputs[1], b[id].outputs[0]);
    let pays = |tiling: &Winograd| {
        let [cycles, direct] = tiling.cycles(b.target.level, b.dtype(x));
        cycles < WORTHWHILE * direct && b.is_const(packed) && b.unpacked(packed) != packed
    };
    let Some(tiling) = Winograd::new(b.dims(x), window, b.dims(out)).filter(pays) else { return Ok(()) };
    let op = Op::Prim(Prim::Contract(Contraction::Winograd(window.clone()), *clamp));
    let filters = filters(b, &tiling, packed, b.dims(x)[4])?;
    if b.is_const(filters) {
        (b.ir[id].op, b.ir[id].inputs[1]) = (op, filters);
    }
    Ok(())
}

/// The packed filter, followed by its packed value at each point. Those are worked out in float64.
fn filters(b: &mut Builder, tiling: &Winograd, packed: Val, channels: usize) -> Result<Val> {
    let (filter, dtype, points) = (b.unpacked(packed), b.dtype(packed), tiling.points());
    let (taps, outputs) = (b.dims(filter)[0] / channels, b.dims(filter)[1]);
    let wide = b.cast(filter, DType::F64)?;
    let (evaluation, by_tap) =
        (b.array(&[points, taps], &tiling.evaluation())?, b.reshape(wide, &[taps, channels * outputs])?);
    let values = b.matmul(evaluation, by_tap)?;
    let values = b.cast(values, dtype)?;
    let values = b.reshape(values, &[points, channels, outputs])?;
    let mut matrices = vec![packed];
    for point in 0..points {
        let matrix = b.pick(values, 0, point)?;
        matrices.push(b.pack(matrix)?);
    }
    let mut pieces = Vec::new();
    for matrix in matrices {
        let gap = b.bytes(matrix).next_multiple_of(ALIGN) - b.bytes(matrix);
        pieces.extend([matrix, b.full(dtype, &[gap / dtype.size()], 0.0)?]);
    }
    b.concat(&pieces, 0)
}
