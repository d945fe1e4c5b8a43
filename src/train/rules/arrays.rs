//! The ops that only move elements.

use crate::builder::{Builder, Value};
use crate::train::formula::formula;
use crate::train::site::{Gradients, NativeRule, RuleSite};
use base::error::Result;
use graph::{Attr, Attrs};

pub const RULES: &[&str] = &[
    "Identity|RefIdentity|Snapshot|DeepCopy|EnsureShape|PlaceholderWithDefault|ReadVariableOp(x) -> g",
    "CheckNumerics|CheckNumericsV2|Print|GuaranteeConst|XlaSharding(x) -> g",
    "Reshape|Squeeze|ExpandDims(x) -> Reshape(g, shape(x))",
    "BroadcastTo(x) -> unbroadcast(g, x)",
    "Transpose(x, order) -> Transpose(g, InvertPermutation(order))",
    "ConjugateTranspose(x, order) -> ConjugateTranspose(g, InvertPermutation(order))",
    "Reverse(x, axes) -> Reverse(g, axes)",
    "ReverseV2(x, axes) -> ReverseV2(g, axes)",
    "ReverseSequence(x, lengths) -> ReverseSequence@(g, lengths)",
    "Roll(x, shift, axes) -> Roll(g, -shift, axes)",
    "Tile(x, times) -> Sum(Reshape(g, flat(Pack(times, shape(x), axis=1))), Range(0, 2 * rank(x), 2))",
    "TileGrad(d, times) -> Tile(g, times)",
    "Pad|PadV2(x, margins) -> d = Slice(g, GatherV2(margins, 0, 1), shape(x)); d, _, total(g) - total(d)",
    "MirrorPad(x, margins) -> MirrorPadGrad@(g, margins)",
    "MirrorPadGrad(d, margins) -> MirrorPad@(g, margins)",
    "Slice(x, begin) -> StridedSliceGrad(shape(x), begin, begin + shape(g), OnesLike(shape(x)), g)",
    "StridedSlice(x, begin, end, steps) -> StridedSliceGrad@(shape(x), begin, end, steps, g)",
    "StridedSliceGrad(sizes, begin, end, steps) -> _, _, _, _, StridedSlice@(g, begin, end, steps)",
    "TensorStridedSliceUpdate(x, begin, end, steps, new) -> part = StridedSlice@(g, begin, end, steps);
        TensorStridedSliceUpdate@(g, begin, end, steps, zeros(part)), _, _, _, unbroadcast(part, new)",
    "Gather(x, ids) -> scattered(g, ids, x)",
    "GatherV2(x, ids, axis) -> ungathered(g, ids, x, axis)",
    "ResourceGather(x, ids) -> ungathered(g, ids, x, $batch_dims)",
    "GatherNd|ResourceGatherNd(x, at) -> ScatterNd(at, g, shape(x))",
    "ScatterNd(at) -> _, GatherNd(g, at)",
    "TensorScatterUpdate(x, at, new) -> TensorScatterUpdate(g, at, zeros(new)), _, GatherNd(g, at)",
    "TensorScatterAdd|ScatterNdNonAliasingAdd(x, at) -> g, _, GatherNd(g, at)",
    "TensorScatterSub(x, at) -> g, _, -GatherNd(g, at)",
    "TensorScatterMin|TensorScatterMax(x, at, new) -> kept = like(x == z, g); taken = like(new == GatherNd(z, at), g);
        share = g / TensorScatterAdd(kept, at, taken); kept * share, _, taken * GatherNd(share, at)",
    "InplaceUpdate(x, ids, new) -> InplaceUpdate(g, ids, zeros(new)), _, Gather(g, ids)",
    "InplaceAdd(x, ids) -> g, _, Gather(g, ids)",
    "InplaceSub(x, ids) -> g, _, -Gather(g, ids)",
    "SparseToDense(at, sizes, values) -> d = GatherNd(g, Reshape(at, [-1, Size(sizes)]));
        _, _, unbroadcast(d, values), total(g) - total(d)",
    "SparseTensorDenseAdd(at) -> _, GatherNd(g, at), _, g",
    "SparseTensorDenseMatMul(at, values, sizes, x) -> dense = $adjoint_b ? adjoint(x) : x;
        rows = GatherV2(at, $adjoint_a ? 1 : 0, 1); columns = GatherV2(at, $adjoint_a ? 0 : 1, 1);
        each = Sum(Gather(g, rows) * conj(Gather(dense, columns)), 1);
        all = UnsortedSegmentSum(column($adjoint_a ? values : conj(values)) * Gather(g, rows), columns, size(dense, 0));
        _, $adjoint_a ? conj(each) : each, _, $adjoint_b ? adjoint(all) : all",
    "OneHot(ids, depth) -> on = total(g * OneHot@(ids, depth, 1., 0.)); _, _, on, total(g) - on",
    "Fill() -> _, total(g)",
    "Range() -> total(g), _, total(g * like(Range(0, Size(g), 1), g))",
    "LinSpace(start, stop, n) -> d = total(g * LinSpace(0., 1., n)); total(g) - d, d",
    "SpaceToBatch(x, margins) -> BatchToSpace@(g, margins)",
    "BatchToSpace(x, margins) -> SpaceToBatch@(g, margins)",
    "SpaceToBatchND(x, block, margins) -> BatchToSpaceND(g, block, margins)",
    "BatchToSpaceND(x, block, margins) -> SpaceToBatchND(g, block, margins)",
    "SpaceToDepth(x) -> DepthToSpace@(g)",
    "DepthToSpace(x) -> SpaceToDepth@(g)",
    "Diag(x) -> DiagPart(g)",
    "DiagPart(x) -> Diag(g)",
    "MatrixDiag(x) -> MatrixDiagPart(g)",
    "MatrixDiagV2(x, k) -> d = MatrixDiagPartV2(g, k, 0); d, _, _, _, total(g) - total(d)",
    "MatrixDiagV3(x, k) -> d = MatrixDiagPartV3@(g, k, 0); d, _, _, _, total(g) - total(d)",
    "MatrixDiagPart(x) -> MatrixSetDiag(zeros(x), g)",
    "MatrixDiagPartV2(x, k) -> d = MatrixSetDiagV2(zeros(x), g, k); d, _, total(g) - total(d)",
    "MatrixDiagPartV3(x, k) -> d = MatrixSetDiagV3@(zeros(x), g, k); d, _, total(g) - total(d)",
    "MatrixSetDiag(x, new) -> MatrixSetDiag(g, zeros(new)), MatrixDiagPart(g)",
    "MatrixSetDiagV2(x, new, k) -> MatrixSetDiagV2(g, zeros(new), k), MatrixDiagPartV2(g, k, 0)",
    "MatrixSetDiagV3(x, new, k) -> MatrixSetDiagV3@(g, zeros(new), k), MatrixDiagPartV3@(g, k, 0)",
    "MatrixBandPart(x, below, above) -> MatrixBandPart(g, below, above)",
];

/// The ops that take or give any number of tensors.
pub const VARIADIC: &[(&str, NativeRule)] = &[
    ("IdentityN", |_, site| Ok(site.seeds.clone())),
    ("AddN|AccumulateNV2", |_, site| Ok(vec![site.seeds[0]; site.inputs.len()])),
    ("Concat", |b, site| Ok([vec![None], pieces(b, site, &site.inputs[1..], site.inputs[0])?].concat())),
    ("ConcatV2", |b, site| pieces(b, site, &site.inputs[..site.inputs.len() - 1], site.inputs[site.inputs.len() - 1])),
    ("ParallelConcat", |b, site| b.scalar(0i32).and_then(|axis| pieces(b, site, site.inputs, axis))),
    ("Split", |b, site| Ok(vec![None, Some(joined(b, site, site.inputs[0])?)])),
    ("SplitV", |b, site| Ok(vec![Some(joined(b, site, site.inputs[2])?)])),
    ("Pack", |b, site| {
        let seed = site.seed(b, 0)?;
        let attrs = same_axis(site).with("num", site.inputs.len() as i64);
        Ok(b.multi("Unpack", &[seed], attrs)?.into_iter().map(Some).collect())
    }),
    ("Unpack", |b, site| {
        let seeds = site.all_seeds(b)?;
        Ok(vec![Some(b.op("Pack", &seeds, same_axis(site))?)])
    }),
    ("DynamicPartition", partition),
    ("DynamicStitch|ParallelDynamicStitch", stitch),
];

fn same_axis(site: &RuleSite<'_>) -> Attrs {
    Attrs::new().with("axis", site.attr("axis").cloned().unwrap_or(Attr::Int(0)))
}

/// The output's gradient, split as `parts` were joined.
fn pieces(b: &mut Builder<'_>, site: &RuleSite<'_>, parts: &[Value], axis: Value) -> Result<Gradients> {
    let axis = formula(b, "int(axis)", &[("axis", axis)])?;
    let sizes = parts.iter().map(|&x| formula(b, "size(x, axis)", &[("x", x), ("axis", axis)]));
    let sizes = sizes.collect::<Result<Vec<_>>>()?;
    let inputs = [site.seed(b, 0)?, b.call("Pack", &sizes)?, axis];
    Ok(b.multi("SplitV", &inputs, Attrs::new().with("num_split", parts.len() as i64))?.into_iter().map(Some).collect())
}

fn joined(b: &mut Builder<'_>, site: &RuleSite<'_>, axis: Value) -> Result<Value> {
    let inputs = [site.all_seeds(b)?, vec![axis]].concat();
    if inputs.len() == 2 { Ok(inputs[0]) } else { b.call("ConcatV2", &inputs) }
}

fn partition(b: &mut Builder<'_>, site: &mut RuleSite<'_>) -> Result<Gradients> {
    let (x, ids) = (site.inputs[0], site.inputs[1]);
    let positions = formula(b, "numbered(shape(ids), 0)", &[("ids", ids)])?;
    let attrs = Attrs::new().with("num_partitions", site.seeds.len() as i64);
    let inputs = [b.multi("DynamicPartition", &[positions, ids], attrs)?, site.all_seeds(b)?].concat();
    let rows = b.call("DynamicStitch", &inputs)?;
    Ok(vec![Some(formula(b, "Reshape(rows, shape(x))", &[("rows", rows), ("x", x)])?)])
}

/// Where several rows go to one place, stitching their serial numbers tells which one stayed.
fn stitch(b: &mut Builder<'_>, site: &mut RuleSite<'_>) -> Result<Gradients> {
    let places = &site.inputs[..site.inputs.len() / 2];
    let mut first = b.scalar(0i32)?;
    let mut serials = Vec::new();
    for &ids in places {
        serials.push(formula(b, "numbered(shape(ids), first)", &[("ids", ids), ("first", first)])?);
        first = formula(b, "first + count(ids)", &[("ids", ids), ("first", first)])?;
    }
    let stayed = b.call("DynamicStitch", &[places, &serials].concat())?;
    let g = site.seed(b, 0)?;
    let mut gradients = vec![None; places.len()];
    for (&ids, own) in places.iter().zip(serials) {
        let text = "rows = Gather(g, ids); where(leading(Gather(stayed, ids) == own, rows), rows, 0)";
        gradients.push(Some(formula(b, text, &[("g", g), ("ids", ids), ("stayed", stayed), ("own", own)])?));
    }
    Ok(gradients)
}
