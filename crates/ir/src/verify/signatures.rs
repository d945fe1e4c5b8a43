//! What each instruction requires of its operands. Kernels find their elements by these shapes and check nothing, so
//! these rules keep every access inside its operand.

use base::error::{Result, bail};
use base::tensor::{DType, Layout};
use kernels::{Arg, Expr, Func, PadMode, Padding, Reducer, Window, Winograd, packed_len};
use runtime::SimdLevel;

use crate::{
    BlockId, BlockKind, Contraction, Inst, InstId, Ir, Op, Prim, RowTiled, RowView, StageOp, Storage, Ty, Val,
};

/// The condition that does not hold, if there is one.
type Verdict = Result<(), &'static str>;

macro_rules! require {
    (let $pattern:pat = $value:expr) => {
        let $pattern = $value else { return Err(stringify!($pattern = $value)) };
    };
    ($condition:expr) => {
        let holds: bool = $condition;
        if !holds {
            return Err(stringify!($condition));
        }
    };
}

mod narrow;

pub fn check(ir: &Ir, level: SimdLevel, id: InstId) -> Result<()> {
    let Err(condition) = signature(ir, level, &ir[id]) else { return Ok(()) };
    let types = |values: &[Val]| Vec::from_iter(values.iter().map(|&value| ir.ty(value)));
    let inputs = types(&ir[id].inputs);
    let outputs = types(&ir[id].outputs);
    bail!(Internal, "{id:?}, from {inputs:?} to {outputs:?}, is ill-typed: it needs `{condition}`")
}

fn signature(ir: &Ir, level: SimdLevel, inst: &Inst) -> Verdict {
    let inputs = &inst.inputs[..];
    let outputs = &inst.outputs[..];
    if inst.op.works_in_place() {
        require!(let ([old, ..], [new, ..]) = (inputs, outputs));
        require!(ir.is_fixed(*old) && ir.ty(*old) == ir.ty(*new));
    }
    match &inst.op {
        Op::Prim(prim) => {
            require!(inputs.iter().chain(outputs).all(|&value| ir.dtype(value).size() > 0));
            return primitive(ir, level, prim, inputs, outputs);
        }
        Op::Row => {
            require!(let (&[table, index], &[span]) = (inputs, outputs));
            require!(ir.rank(table) > 0 && is_index(ir, index) && ir.len(index) == 1);
            let row: Layout = ir.layout(table).axes().skip(1).collect();
            let (low, high) = row.reach();
            require!(ir.dtype(span) == ir.dtype(table) && low == 0);
            require!(ir.len(span) <= high as usize + 1 || row.is_empty());
        }
        Op::Update => {
            require!(let &[table, index, row] = inputs);
            require!(ir.rank(table) > 0 && is_index(ir, index) && ir.len(index) == 1);
            require!(ir.dtype(row) == ir.dtype(table) && ir.dims(row) == &ir.dims(table)[1..] && ir.is_dense(row));
        }
        Op::Kernel(kernel) => {
            require!(inputs[usize::from(kernel.in_place)..].iter().all(|&input| ir.is_dense(input)));
        }
        Op::Deferred(deferred) => {
            require!(inputs.len() == deferred.constants.iter().filter(|constant| constant.is_none()).count());
            require!(inputs.iter().all(|&input| ir.is_dense(input)));
            require!(outputs.iter().all(|&output| !ir.is_fixed(output)));
        }
        Op::While { test, body, limit } => return repeat(ir, inst, *test, *body, limit.is_some()),
        Op::Branch(arms) => {
            require!(let &[choice] = inputs);
            require!(ir.len(choice) == 1 && outputs.is_sorted());
            require!(matches!((ir.dtype(choice), arms.len()), (DType::Bool, 2) | (DType::I32, 1..)));
            require!(arms.iter().all(|&arm| ir[arm].kind == BlockKind::Once));
            require!(arms.iter().all(|&arm| can_move(ir, &ir[arm].results, outputs)));
        }
        Op::Fail(_) | Op::Keep | Op::Check { .. } => {
            require!(outputs.is_empty());
        }
        Op::Listed(sizes) => {
            require!(let &[list] = outputs);
            require!(!ir.is_ranged(list) && ir.len(list) == sizes.len());
        }
        Op::Measure(_) => {
            require!(let (&[integer], &[_]) = (inputs, outputs));
            require!(is_index(ir, integer) && ir.is_single(integer));
        }
    }
    Ok(())
}

fn is_index(ir: &Ir, value: Val) -> bool {
    matches!(ir.dtype(value), DType::I32 | DType::I64)
}

/// A tensor moves only to its own type. An object says at run time what it is.
fn can_move(ir: &Ir, from: &[Val], to: &[Val]) -> bool {
    let fits = |(&from, &to): (&Val, &Val)| ir.ty(from) == ir.ty(to) || !ir.is_fixed(from) && !ir.is_fixed(to);
    from.len() == to.len() && from.iter().zip(to).all(fits)
}

fn repeat(ir: &Ir, inst: &Inst, test: BlockId, body: BlockId, is_counted: bool) -> Verdict {
    require!(ir[test].kind == BlockKind::Test && matches!(ir[body].kind, BlockKind::Body { .. }));
    require!(ir[test].params.len() == inst.inputs.len() + usize::from(is_counted));
    let (variables, trip_number) = ir[test].params.split_at(inst.inputs.len());
    require!(trip_number.iter().all(|&number| *ir.ty(number) == Ty::tensor(DType::I32, &[])));
    require!(can_move(ir, &inst.inputs, variables));
    require!(can_move(ir, &ir[body].results, variables));
    require!(can_move(ir, variables, &inst.outputs) && inst.outputs.is_sorted());
    let is_condition = |value: Val| ir.dtype(value) == DType::Bool && ir.len(value) == 1;
    let conditions = &ir[test].results[..];
    require!(matches!(conditions, &[go_on] if is_condition(go_on)) || is_counted && conditions.is_empty());
    Ok(())
}

/// The dtype and the shape of an operand, or of a row tile's view.
type Typed<'a> = (DType, &'a [usize]);

fn primitive(ir: &Ir, level: SimdLevel, prim: &Prim, inputs: &[Val], outputs: &[Val]) -> Verdict {
    require!(let (&[x, ..], &[out, ..]) = (inputs, outputs));
    require!(outputs.len() == 1 || matches!(prim, Prim::Fused(_) | Prim::RowTiled(_)));
    let typed = |values: &[Val]| Vec::from_iter(values.iter().map(|&value| (ir.dtype(value), ir.dims(value))));
    let dtype = ir.dtype(out);
    let shape = ir.dims(out);
    match prim {
        Prim::Map(func) => {
            let arguments: Vec<DType> = inputs.iter().map(|&input| ir.dtype(input)).collect();
            require!(inputs.iter().all(|&input| ir.dims(input) == shape));
            function(*func, &arguments, dtype)
        }
        Prim::Fused(expr) => expression(expr, &typed(inputs), &typed(outputs)),
        Prim::Reduce(reducer) => reduction(*reducer, &typed(inputs), &typed(outputs)),
        Prim::Normalise(_) => {
            require!(ir.rank(x) == 2 && ir.len(x) == ir.len(out) && inputs.len() <= 3);
            require!(inputs.iter().all(|&input| ir.dtype(input) == dtype && ir.dims(input) == ir.dims(x)));
            require!(inputs.iter().all(|&input| ir.dims(x)[1] < 2 || ir.layout(input).strides[1] == 1));
            Ok(())
        }
        Prim::RowTiled(tiled) => row_tiled(ir, tiled, inputs, outputs),
        Prim::Narrow(prim) => narrow::check(ir, level, prim, inputs, out),
        Prim::Copy => copy(&typed(inputs), &typed(outputs)),
        Prim::Concat(axis) => {
            require!(inputs.iter().all(|&piece| ir.dtype(piece) == dtype));
            require!(inputs.iter().all(|&piece| agree_off_axis(ir.dims(piece), shape, *axis)));
            require!(inputs.iter().map(|&piece| ir.dims(piece)[*axis]).sum::<usize>() == shape[*axis]);
            Ok(())
        }
        Prim::Pad(padding) => pad(ir, padding, inputs, out),
        Prim::Gather(indexing) => {
            require!(let &[table, indices] = inputs);
            indexed(ir, indexing.axis, table, indices, out)
        }
        Prim::Scatter(indexing, combine) => {
            require!(let &[table, indices, updates] = inputs);
            require!(combine.is_none_or(|func| kernels::can_combine(func, dtype)));
            indexed(ir, indexing.axis, table, indices, updates)
        }
        Prim::Pack => {
            require!(let &[k, n] = ir.dims(x));
            require!(ir.dtype(x) == dtype && ir.len(out) == packed_len(level, dtype, k, n));
            Ok(())
        }
        Prim::Pool(_, _) => {
            require!(let (&[batch, _, _, _, channels], &[made, _, _, _, kept]) = (ir.dims(x), shape));
            require!(ir.dtype(x) == dtype && ir.is_dense(x) && (batch, channels) == (made, kept));
            Ok(())
        }
        Prim::Contract(contraction, _) => {
            require!(let [_, weights, addends @ ..] = inputs);
            require!(inputs.iter().all(|&input| ir.dtype(input) == dtype));
            require!(addends.iter().all(|&addend| ir.dims(addend) == shape));
            match contraction {
                Contraction::MatMul { packed } => matmul(ir, level, *packed, x, *weights, shape),
                Contraction::Conv(window) | Contraction::Winograd(window) | Contraction::Grouped(window) => {
                    convolution(ir, level, contraction, window, x, *weights, shape)
                }
            }
        }
    }
}

fn agree_off_axis(a: &[usize], b: &[usize], axis: usize) -> bool {
    a.len() == b.len() && axis < a.len() && a[..axis] == b[..axis] && a[axis + 1..] == b[axis + 1..]
}

fn function(func: Func, arguments: &[DType], result: DType) -> Verdict {
    let values = if func == Func::Select {
        require!(let [DType::Bool, values @ ..] = arguments);
        values
    } else {
        arguments
    };
    require!(let (&[dtype] | &[dtype, _]) = values);
    require!(values.iter().all(|&other| other == dtype));
    require!(func == Func::Cast || kernels::supports(func, dtype));
    let is_logic_of_bytes = matches!((func, dtype, result), (Func::Maximum | Func::Minimum, DType::U8, DType::Bool));
    let usual = if func.compares() { DType::Bool } else { dtype };
    require!(func == Func::Cast || is_logic_of_bytes || result == usual);
    Ok(())
}

fn expression(expr: &Expr, inputs: &[Typed<'_>], outputs: &[Typed<'_>]) -> Verdict {
    require!(!outputs.is_empty() && outputs.len() == expr.outputs.len());
    require!(inputs.iter().chain(outputs).all(|(_, shape)| *shape == outputs[0].1));
    for (number, term) in expr.terms.iter().enumerate() {
        let dtype = |arg: &Arg| match *arg {
            Arg::Input(input) => inputs.get(input).map(|(dtype, _)| *dtype),
            Arg::Term(earlier) => expr.terms[..number].get(earlier).map(|term| term.dtype),
        };
        require!(let Some(arguments) = term.args.iter().map(dtype).collect::<Option<Vec<_>>>());
        function(term.func, &arguments, term.dtype)?;
    }
    for (&term, &(dtype, _)) in expr.outputs.iter().zip(outputs) {
        require!(expr.terms.get(term).is_some_and(|term| term.dtype == dtype));
    }
    Ok(())
}

fn reduction(reducer: Reducer, inputs: &[Typed<'_>], outputs: &[Typed<'_>]) -> Verdict {
    require!(let (&[(dtype, &[outer, _, inner])], &[(result, shape)]) = (inputs, outputs));
    let finds = matches!(reducer, Reducer::ArgMax | Reducer::ArgMin);
    require!(shape == [outer, inner] && result == if finds { DType::I64 } else { dtype });
    Ok(())
}

fn copy(inputs: &[Typed<'_>], outputs: &[Typed<'_>]) -> Verdict {
    require!(inputs.len() == 1 && inputs == outputs);
    Ok(())
}

fn pad(ir: &Ir, padding: &Padding, inputs: &[Val], out: Val) -> Verdict {
    let &Padding { axis, before, after, mode } = padding;
    require!(inputs.len() == 1 + usize::from(mode == PadMode::Constant));
    require!(inputs.iter().all(|&input| ir.dtype(input) == ir.dtype(out)));
    require!(inputs[1..].iter().all(|&fill| ir.len(fill) == 1));
    require!(agree_off_axis(ir.dims(inputs[0]), ir.dims(out), axis));
    let size = ir.dims(inputs[0])[axis];
    require!(before + size + after == ir.dims(out)[axis]);
    require!(mode == PadMode::Constant || size > 0 && before.max(after) <= mode.widest_margin(size));
    Ok(())
}

/// `slices` is a gather's result or a scatter's updates.
fn indexed(ir: &Ir, axis: usize, table: Val, indices: Val, slices: Val) -> Verdict {
    require!(is_index(ir, indices) && ir.dtype(table) == ir.dtype(slices));
    require!(let Some((&depth, tuples)) = ir.dims(indices).split_last());
    let shape = ir.dims(slices);
    let sizes = ir.dims(table);
    require!(tuples.len() == shape.len() && axis < shape.len() && sizes.len() + 1 == shape.len() + depth);
    require!(tuples.iter().zip(shape).all(|(&size, &full)| size == full || size == 1));
    let covers = |sizes: &[usize], shape: &[usize]| sizes.iter().zip(shape).all(|(size, used)| size >= used);
    require!(covers(&sizes[..axis], &shape[..axis]) && covers(&sizes[axis + depth..], &shape[axis + 1..]));
    Ok(())
}

fn matmul(ir: &Ir, level: SimdLevel, packed: bool, x: Val, weights: Val, shape: &[usize]) -> Verdict {
    require!(let ([batch @ .., m, k], [.., n]) = (ir.dims(x), shape));
    require!(shape == [batch, &[*m, *n]].concat());
    if packed {
        require!(ir.is_dense(weights) && ir.len(weights) == packed_len(level, ir.dtype(x), *k, *n));
    } else {
        require!(ir.dims(weights) == [batch, &[*k, *n]].concat());
    }
    Ok(())
}

fn convolution(
    ir: &Ir,
    level: SimdLevel,
    kind: &Contraction,
    window: &Window,
    x: Val,
    filter: Val,
    shape: &[usize],
) -> Verdict {
    require!(let (&[batch, _, _, _, channels], &[made, _, _, _, columns]) = (ir.dims(x), shape));
    require!(batch == made && ir.is_dense(x) && ir.is_dense(filter));
    let taps: usize = window.size.iter().product();
    let packed = |rows: usize| packed_len(level, ir.dtype(x), rows, columns);
    match kind {
        Contraction::Grouped(_) => {
            require!(let &[rows, outputs] = ir.dims(filter));
            let inputs = rows / taps.max(1);
            require!(outputs == columns && rows == taps * inputs && channels.is_multiple_of(inputs));
            require!(columns.is_multiple_of(channels / inputs.max(1)));
        }
        Contraction::Winograd(_) => {
            let points = Winograd::new(ir.dims(x), window, shape).map_or(0, |tiling| tiling.points());
            require!(ir.len(filter) >= packed(taps * channels) + points * packed(channels));
        }
        _ => {
            require!(ir.len(filter) == packed(taps * channels));
        }
    }
    Ok(())
}

fn row_tiled(ir: &Ir, tiled: &RowTiled, inputs: &[Val], outputs: &[Val]) -> Verdict {
    fn typed(views: &[RowView]) -> Vec<Typed<'_>> {
        views.iter().map(|view| (view.dtype, &view.layout.shape[..])).collect()
    }
    for stage in &tiled.stages {
        for view in stage.inputs.iter().chain(&stage.outputs) {
            row_view(ir, tiled, view, inputs, outputs)?;
        }
        let is_input = |view: &RowView| matches!(view.storage, Storage::Operand(index) if index < inputs.len());
        require!(!stage.outputs.iter().any(is_input));
        let read = typed(&stage.inputs);
        let written = typed(&stage.outputs);
        match &stage.op {
            StageOp::Map(expr) => expression(expr, &read, &written)?,
            StageOp::Reduce(reducer) => {
                require!(let [(dtype, shape)] = written[..]);
                let flat = [1, shape[1..].iter().product()];
                reduction(*reducer, &read, &[(dtype, &flat)])?;
            }
            StageOp::Copy => copy(&read, &written)?,
        }
    }
    Ok(())
}

/// A view of an input is all of that input. Any other stays in its own row, since other rows belong to other threads.
fn row_view(ir: &Ir, tiled: &RowTiled, view: &RowView, inputs: &[Val], outputs: &[Val]) -> Verdict {
    require!(view.layout.shape.first() == Some(&1));
    let rows = ir.len(outputs[0]) / tiled.row_len;
    if rows == 0 {
        return Ok(());
    }
    let row_bytes = match view.storage {
        Storage::Operand(index) if index < inputs.len() => {
            let input = inputs[index];
            require!(view.offset == 0 && view.dtype == ir.dtype(input));
            let all = Layout::from_iter([(rows, view.layout.strides[0])].into_iter().chain(view.layout.axes().skip(1)));
            require!(all.reach() == ir.layout(input).reach());
            return Ok(());
        }
        Storage::Operand(index) => outputs.get(index - inputs.len()).map(|&output| ir.bytes(output) / rows),
        Storage::Temporary(index) => tiled.temporaries.get(index).copied(),
    };
    let size = view.dtype.size() as isize;
    let row = view.layout.strides[0];
    let (low, high) = Layout::from_iter(view.layout.axes().skip(1)).reach();
    require!(row_bytes == Some((row * size) as usize));
    require!(view.offset + low >= 0 && view.offset + high < row);
    Ok(())
}
