//! Sources, pass-throughs, calls, branches and loops.

use crate::lower::{Item, Items, Lowering, one};
use crate::{Call, OpDef, op, stateful};
use base::error::{Result, bail};
use base::tensor::DType;
use graph::Attr;

pub const OPS: &[OpDef] = &[
    op("Const() -> (output: dtype) {value}", |b, c| match c.node.attrs.get("dtype") {
        Some(Attr::Type(dtype @ (DType::Other(_) | DType::Resource | DType::Variant))) => {
            bail!(Unsupported, "constants of {dtype} are not supported")
        }
        _ => Ok(b.constant(c.tensor("value")?.clone())),
    }),
    op("Placeholder() -> (output: dtype) {shape=?}", |_, _| bail!(Graph, "it is needed, but is not fed")),
    op("PlaceholderV2() -> (output: dtype) {shape}", |_, _| bail!(Graph, "it is needed, but is not fed")),
    op("_Arg() -> (output: T)", |_, _| bail!(Graph, "it is no parameter of its scope")),
    stateful("PlaceholderWithDefault(input: dtype) -> (output: dtype) {shape}", snapshot),
    stateful("FakeParam() -> (output: dtype) {shape}", |_, _| one(Item::Never)),
    stateful("NoOp() -> ()", |_, _| Ok(Items::new())),
    stateful("Identity(input: T) -> (output: T)", identity),
    stateful("RefIdentity(input: &T) -> (output: &T)", identity),
    stateful("IdentityN(input: *T) -> (output: *T)", snapshot),
    stateful("Snapshot(input: T) -> (output: T)", snapshot),
    stateful("DeepCopy(x: T) -> (y: T)", snapshot),
    stateful("GuaranteeConst(input: T) -> (output: T)", snapshot),
    stateful("XlaSharding(input: T) -> (output: T) {sharding='', unspecified_dims=[]}", snapshot),
    stateful("ToBool(input: T) -> (output: bool)", |lw, c| one(Item::Value(lw.predicate(c.node, &c[0])?))),
    op("DeviceIndex() -> (index: int32) {device_names}", |b, c| {
        let before_cpu = c.texts("device_names")?.into_iter().take_while(|&name| name != "CPU").count();
        b.array(&[], &[before_cpu as i32])
    }),
    // A server gathers many requests into one call, which gives each the results that it would get alone.
    stateful(
        "BatchFunction(in_tensors: *Tin, captured_tensors: *Tcaptured) -> (out_tensors: *Tout) {f, num_batch_threads, \
         max_batch_size, batch_timeout_micros, max_enqueued_batches=10, allowed_batch_sizes=[], container='', \
         shared_name='', batching_queue='', low_priority_max_batch_size=0, low_priority_batch_timeout_micros=0, \
         low_priority_allowed_batch_sizes=[], low_priority_max_enqueued_batches=0, \
         mixed_priority_policy='low_priority_padding_with_max_batch_size', batch_padding_policy='PAD_UP', \
         enable_large_batch_splitting=false}",
        call,
    )
    .writes(),
    stateful("StopGradient(input: T) -> (output: T)", snapshot),
    stateful("PreventGradient(input: T) -> (output: T) {message=''}", snapshot),
    stateful("PartitionedCall(args: *Tin) -> (output: *Tout) {f, config='', config_proto='', executor_type=''}", call),
    stateful(
        "StatefulPartitionedCall(args: *Tin) -> (output: *Tout) {f, config='', config_proto='', executor_type=''}",
        call,
    )
    .writes(),
    stateful("If(cond: Tcond, input: *Tin) -> (output: *Tout) {then_branch, else_branch, output_shapes=[]}", choose)
        .writes(),
    stateful(
        "StatelessIf(cond: Tcond, input: *Tin) -> (output: *Tout) {then_branch, else_branch, output_shapes=[]}",
        choose,
    ),
    stateful("Case(branch_index: int32, input: *Tin) -> (output: *Tout) {branches, output_shapes=[]}", case).writes(),
    stateful("StatelessCase(branch_index: int32, input: *Tin) -> (output: *Tout) {branches, output_shapes=[]}", case),
    stateful("While(input: *T) -> (output: *T) {cond, body, output_shapes=[], parallel_iterations=10}", repeat)
        .writes(),
    stateful(
        "StatelessWhile(input: *T) -> (output: *T) {cond, body, output_shapes=[], parallel_iterations=10}",
        repeat,
    ),
];

fn identity(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    one(match c[0] {
        Item::Ref(cell, _) => Item::Ref(cell, if let Item::Value(now) = lw.peek(cell) { Some(now) } else { None }),
        ref other => other.clone(),
    })
}

fn snapshot(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    c.inputs.iter().map(|input| lw.dereferenced(input)).collect()
}

fn call(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    lw.function(c.function("f")?, c.inputs)
}

fn choose(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let choice = lw.predicate(c.node, &c[0])?;
    lw.branch(choice, &[c.function("then_branch")?, c.function("else_branch")?], &c.inputs[1..])
}

fn case(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    let choice = lw.scalar(&c[0], DType::I32)?;
    lw.branch(choice, &c.functions("branches")?, &c.inputs[1..])
}

fn repeat(lw: &mut Lowering<'_>, c: &Call<'_, Item>) -> Result<Items> {
    lw.repeat(c.node, c.function("cond")?, c.function("body")?, c.inputs)
}
