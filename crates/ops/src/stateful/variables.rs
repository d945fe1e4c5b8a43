//! Reference and resource variables: naming, reading, and assigning to all or a part of one.

use crate::array::scatter;
use crate::lower::{CellId, Item, Items, Lowering, one};
use crate::{Call, OpDef, stateful};
use base::error::{Result, ensure};
use base::tensor::{DType, Dims, Object};
use graph::Attrs;
use ir::{Builder, Kernel, Op, Ty, Val};
use kernels::Func;

pub const OPS: &[OpDef] = &[
    stateful("Variable() -> (ref: &dtype) {shape, container='', shared_name=''}", reference),
    stateful("VariableV2() -> (ref: &dtype) {shape, container='', shared_name=''}", reference),
    stateful(
        "VarHandleOp() -> (resource: resource) {container='', shared_name='', debug_name='', dtype, shape, allowed_devices=[]}",
        |lw, c| one(Item::Handle(named(lw, c))),
    ),
    stateful("ReadVariableOp(resource: resource) -> (value: dtype)", |lw, c| one(lw.read(lw.cell(&c[0])?)?)),
    stateful("Assign(ref: &T, value: T) -> (output_ref: &T) {validate_shape=true, use_locking=true}", assign).writes(),
    stateful("AssignVariableOp(resource: resource, value: dtype) -> () {validate_shape=false}", assign).writes(),
    stateful("AssignAdd(ref: &T, value: T) -> (output_ref: &T) {use_locking=false}", |lw, c| adjust(lw, c, "AddV2"))
        .writes(),
    stateful("AssignSub(ref: &T, value: T) -> (output_ref: &T) {use_locking=false}", |lw, c| adjust(lw, c, "Sub"))
        .writes(),
    stateful("AssignAddVariableOp(resource: resource, value: dtype) -> ()", |lw, c| adjust(lw, c, "AddV2")).writes(),
    stateful("AssignSubVariableOp(resource: resource, value: dtype) -> ()", |lw, c| adjust(lw, c, "Sub")).writes(),
    stateful("IsVariableInitialized(ref: &dtype) -> (is_initialized: bool)", |lw, c| one(Item::Value(is_set(lw, c)?))),
    stateful("VarIsInitializedOp(resource: resource) -> (is_initialized: bool)", |lw, c| one(Item::Value(is_set(lw, c)?))),
    stateful("VariableShape(input: resource) -> (output: out_type) {out_type=int32}", |lw, c| on_value(lw, c, "Shape")),
    stateful("ResourceGather(resource: resource, indices: Tindices) -> (output: dtype) {batch_dims=0, validate_indices=true}", gather),
    stateful("ResourceGatherNd(resource: resource, indices: Tindices) -> (output: dtype)", |lw, c| on_value(lw, c, "GatherNd")),
    stateful("StridedSliceAssign(ref: &T, begin: Index, end: Index, strides: Index, value: T) -> (output_ref: &T) {begin_mask=0, end_mask=0, ellipsis_mask=0, new_axis_mask=0, shrink_axis_mask=0}", |lw, c| update(lw, c, "TensorStridedSliceUpdate")).writes(),
    stateful("ResourceStridedSliceAssign(ref: resource, begin: Index, end: Index, strides: Index, value: T) -> () {begin_mask=0, end_mask=0, ellipsis_mask=0, new_axis_mask=0, shrink_axis_mask=0}", |lw, c| update(lw, c, "TensorStridedSliceUpdate")).writes(),
    stateful("DisableCopyOnRead(resource: resource) -> ()", |_, _| Ok(Items::new())),
    stateful("CountUpTo(ref: &T) -> (output: T) {limit}", count_up).writes(),
    stateful("ResourceCountUpTo(resource: resource) -> (output: T) {limit}", count_up).writes(),
    stateful("DestroyResourceOp(resource: resource) -> () {ignore_lookup_error=true}", destroy).writes(),
    stateful("TemporaryVariable() -> (ref: &dtype) {shape, var_name=''}", temporary),
    stateful("DestroyTemporaryVariable(ref: &T) -> (value: T) {var_name}", |lw, c| one(lw.dereferenced(&c[0])?)),
];

/// The rows for both kinds of variable: first the ops that name rows, then those that name tuples of indices.
macro_rules! scatters {
    ($($name:literal $locks:literal $combine:expr),*; $($tuples:literal $guards:literal),*) => {&[
        $(
            stateful(concat!("Scatter", $name, "(ref: &T, indices: Tindices, updates: T) -> (output_ref: &T) {use_locking=", $locks, "}"), |lw, c| scatter(lw, c, $combine)).writes(),
            stateful(concat!("ResourceScatter", $name, "(resource: resource, indices: Tindices, updates: dtype) -> ()"), |lw, c| scatter(lw, c, $combine)).writes(),
        )*
        $(
            stateful(concat!("ScatterNd", $tuples, "(ref: &T, indices: Tindices, updates: T) -> (output_ref: &T) {use_locking=", $guards, ", bad_indices_policy=''}"), |lw, c| update(lw, c, concat!("TensorScatter", $tuples))).writes(),
            stateful(concat!("ResourceScatterNd", $tuples, "(ref: resource, indices: Tindices, updates: T) -> () {use_locking=true, bad_indices_policy=''}"), |lw, c| update(lw, c, concat!("TensorScatter", $tuples))).writes(),
        )*
    ]};
}

pub const SCATTERS: &[OpDef] = scatters![
    "Update" true None, "Add" false Some(Func::Add), "Sub" false Some(Func::Sub), "Mul" false Some(Func::Mul), "Div" false Some(Func::Div), "Min" false Some(Func::Minimum), "Max" false Some(Func::Maximum);
    "Update" true, "Add" false, "Sub" false, "Min" false, "Max" false
];

fn named(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> CellId {
    lw.variable(&c.node.variable_key())
}

fn reference(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    one(Item::Ref(named(lw, c), None))
}

/// Writes `new` to the variable that input 0 means, and gives the op's outputs: the reference, if it has one.
pub fn store(lw: &mut Lowering<'_>, c: &Call<'_, Item>, new: &Item) -> Result<Items> {
    let cell = lw.cell(&c[0])?;
    let value = lw.value(new)?;
    lw.write(cell, Item::Value(value));
    Ok(std::iter::repeat_n(Item::Ref(cell, Some(value)), c.outputs).collect())
}

/// Fails if both types are known and `new` could not replace `old` in place.
fn check_same(old: &Ty, new: &Ty) -> Result<()> {
    if let (Ty::Tensor(held, shape), Ty::Tensor(dtype, sizes)) = (old, new) {
        ensure!(held == dtype, DType, "the variable holds {held}, not {dtype}");
        ir::require_same(shape, sizes, &|| {
            base::error::error!(Shape, "the variable has shape {}, not {}", Dims(shape), Dims(sizes))
        })?;
    }
    Ok(())
}

/// `new`, once it is known that it could replace `old` in place.
fn same_as(lw: &mut Lowering<'_>, old: Val, new: Val) -> Result<Val> {
    if lw.b.is_fixed(old) && lw.b.is_fixed(new) {
        check_same(lw.b.ty(old), lw.b.ty(new))?;
        return Ok(new);
    }
    let check = Kernel::new(|io| match (io.view(0), io.view(1)?) {
        (Ok(old), new) if old.dtype() != new.dtype() || old.shape() != new.shape() => {
            check_same(&Ty::tensor(old.dtype(), old.shape()), &Ty::tensor(new.dtype(), new.shape()))
        }
        _ => Ok(()),
    });
    lw.b.kernel(check.effect(), &[old, new], &[])?;
    // The variable's shape stays known, so that what reads it next is compiled ahead.
    if lw.b.is_fixed(old) { lw.b.convert(new, &lw.b.ty(old).clone()) } else { Ok(new) }
}

fn assign(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let mut new = lw.value(&c[1])?;
    if c.flag("validate_shape")?
        && let Item::Value(old) = lw.peek(lw.cell(&c[0])?)
    {
        new = same_as(lw, old, new)?;
    }
    store(lw, c, &Item::Value(new))
}

/// The op's inputs, with what the variable holds in place of the first.
fn values(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let held = lw.read(lw.cell(&c[0])?)?;
    Ok([held].into_iter().chain(c.inputs[1..].iter().cloned()).collect())
}

/// Applies the op on tensors that has the same inputs and attributes.
fn on_value(lw: &mut Lowering<'_>, c: &Call<'_, Item>, op: &str) -> Result<Items> {
    let inputs = values(lw, c)?;
    lw.op(op, c.node.attrs.clone(), &inputs)
}

fn update(lw: &mut Lowering<'_>, c: &Call<'_, Item>, op: &str) -> Result<Items> {
    let new = on_value(lw, c, op)?;
    store(lw, c, &new[0])
}

fn adjust(lw: &mut Lowering<'_>, c: &Call<'_, Item>, op: &str) -> Result<Items> {
    let inputs = values(lw, c)?;
    let (held, change) = (lw.value(&inputs[0])?, lw.value(&inputs[1])?);
    let operands = [held, same_as(lw, held, change)?].map(Item::Value);
    let new = lw.op(op, Attrs::new(), &operands)?;
    store(lw, c, &new[0])
}

fn scatter(lw: &mut Lowering<'_>, c: &Call<'_, Item>, combine: Option<Func>) -> Result<Items> {
    let inputs = values(lw, c)?;
    let new = lw.apply(&inputs, 1, false, move |b, x| {
        Ok([scatter::scatter(b, combine, x[0], x[1], x[2])?].into_iter().collect())
    })?;
    store(lw, c, &new[0])
}

fn gather(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let mut inputs = values(lw, c)?;
    let batch = c.int("batch_dims")?;
    ensure!(batch >= 0, InvalidArgument, "batch_dims is {batch}, which is negative");
    inputs.push(Item::Value(lw.b.array(&[], &[batch])?));
    lw.op("GatherV2", Attrs::new().with("batch_dims", batch), &inputs)
}

fn is_set(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Val> {
    match lw.peek(lw.cell(&c[0])?) {
        Item::Value(held) if !lw.b.is_fixed(held) => {
            let test = Kernel::new(|io| {
                io.output::<u8>()?[0] = u8::from(!matches!(io.object(0)?, Object::Unset));
                Ok(())
            });
            lw.b.kernel1(test, &[held], DType::Bool, &[])
        }
        held => lw.b.array(&[], &[held != Item::Unset]),
    }
}

fn count_up(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let cell = lw.cell(&c[0])?;
    let limit = c.int("limit")?;
    let old = lw.read(cell)?;
    let count = lw.scalar(&old, DType::I64)?;
    let check = Kernel::new(move |io| {
        ensure!(io.input::<i64>(0)?[0] < limit, Failed, "the count has reached its limit of {limit}");
        Ok(())
    });
    lw.b.kernel(check.effect(), &[count], &[])?;
    let add = |b: &mut Builder, x: &[Val]| Ok([b.with(Func::Add, x[0], 1.0)?].into_iter().collect());
    let new = lw.apply(std::slice::from_ref(&old), 1, false, add)?;
    lw.write(cell, new[0].clone());
    one(old)
}

fn destroy(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let cell = lw.cell(&c[0])?;
    if !c.flag("ignore_lookup_error")?
        && let Item::Value(held) = lw.read(cell)?
        && !lw.b.is_fixed(held)
    {
        lw.b.push(lw.b.block, Op::Keep, &[held], &[])?;
    }
    lw.write(cell, Item::Unset);
    Ok(Items::new())
}

fn temporary(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let first = match c.shape("shape")?.known() {
        Some(shape) => Item::Value(lw.b.full(c.dtype("dtype")?, &shape, 0.0)?),
        None => Item::Unset,
    };
    one(Item::Ref(lw.local(&c.node.name, first), None))
}
