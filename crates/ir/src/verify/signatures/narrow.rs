//! The types of the narrow primitives.

use super::Verdict;
use crate::{IntegerSpec, Ir, NarrowPrim, Val};
use base::tensor::DType;
use kernels::{NarrowFormat, Role};
use runtime::SimdLevel;

fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::I8)
}

pub fn check(ir: &Ir, level: SimdLevel, prim: &NarrowPrim, inputs: &[Val], out: Val) -> Verdict {
    let x = inputs[0];
    let shape = ir.dims(out);
    match prim {
        NarrowPrim::Pack(format) => {
            require!(let &[matrices, k, n] = ir.dims(x));
            require!(ir.dtype(x).size() == format.encoding.bits().div_ceil(8) && inputs.len() == 1 + format.parameters);
            require!(format.block == k || format.block.is_multiple_of(format.encoding.per_word()));
            let blocks = [matrices, k.div_ceil(format.block), n];
            require!(inputs[1..].iter().all(|&input| ir.dtype(input) == DType::F32 && ir.dims(input) == blocks));
            require!(ir.dtype(out) == DType::U32 && shape == [matrices, format.packed_len(level, k, n)]);
        }
        NarrowPrim::ColumnSums => {
            require!(let &[matrices, _, n] = ir.dims(x));
            require!(is_byte(ir.dtype(x)) && ir.dtype(out) == DType::I32 && shape == [matrices, n]);
        }
        NarrowPrim::Grid => {
            require!(ir.dtype(x) == DType::F32 && ir.is_dense(x) && ir.dtype(out) == DType::F32 && shape == [2]);
        }
        NarrowPrim::Widening(format, window, _) => {
            require!(let ([_, weights, addends @ ..], [.., channels], [.., n]) = (inputs, ir.dims(x), shape));
            let k = channels * window.as_ref().map_or(1, |window| window.size.iter().product());
            require!(*n > 1 && ir.is_dense(*weights) && ir.len(*weights) == format.packed_len(level, k, *n));
            require!(ir.dtype(x) == DType::F32 && ir.dtype(out) == DType::F32);
            require!(addends.iter().all(|&addend| ir.ty(addend) == ir.ty(out)));
        }
        NarrowPrim::Requantise(..) => {
            require!(inputs.len() <= 2 && is_byte(ir.dtype(out)));
            require!(inputs.iter().all(|&input| is_byte(ir.dtype(input)) || ir.dtype(input) == DType::F32));
            require!(inputs.iter().all(|&input| ir.is_dense(input) && ir.len(input) == ir.len(out)));
        }
        NarrowPrim::Integer(spec) => return integer(ir, level, spec, inputs, out),
    }
    Ok(())
}

fn integer(ir: &Ir, level: SimdLevel, spec: &IntegerSpec, inputs: &[Val], out: Val) -> Verdict {
    require!(let &[x, weights, ref sides @ ..] = inputs);
    require!(let (&[groups, ref rows @ .., n], &[matrices, .., channels]) = (ir.dims(out), ir.dims(x)));
    require!(
        groups == matrices && ir.rank(x) == ir.rank(out) && rows.len() == if spec.window.is_some() { 4 } else { 1 }
    );
    require!(ir.dims(x)[1] == rows[0] && ir.has_adjacent_columns(x));
    require!(is_byte(ir.dtype(x)) || ir.dtype(x) == DType::F32 && spec.window.is_none());
    require!(is_byte(ir.dtype(out)) == spec.levels.is_some());
    let taps = spec.window.as_ref().map_or(1, |window| window.size.iter().product());
    let k = taps * channels;
    let fits = match ir.dtype(weights) {
        DType::I32 => ir.is_dense(weights) && ir.dims(weights) == [taps, n] && (groups, channels) == (1, n),
        DType::U32 => {
            ir.is_dense(weights)
                && ir.dims(weights) == [groups, NarrowFormat::of_integers(level, k).packed_len(level, k, n)]
        }
        dtype => is_byte(dtype) && ir.dims(weights) == [groups, k, n],
    };
    require!(fits && sides.len() == spec.roles.len());
    for (&role, &side) in spec.roles.iter().zip(sides) {
        let [by_row, by_column] = role.axes();
        let sizes = [Some(groups), by_row.then(|| rows.iter().product()), by_column.then_some(n)];
        require!(ir.dims(side).iter().copied().eq(sizes.into_iter().flatten()));
        require!(!by_column || ir.has_adjacent_columns(side));
        let is_integer = matches!(role, Role::ColumnSums | Role::WeightZero | Role::Bias);
        require!(ir.dtype(side) == if is_integer { DType::I32 } else { DType::F32 });
    }
    Ok(())
}
