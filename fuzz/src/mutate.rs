//! Changes a graph so that it is still a graph, which changing its bytes seldom does.

use std::sync::Arc;

use fastrand::Rng;
use graphstate::formats::{Export, read_bytes};
use graphstate::graph::{ArgType, Attr, Attrs, Graph, Node, NodeId, OpSignature, Port};
use graphstate::tensor::PartialShape;
use graphstate::{DType, Tensor, ops};

const DTYPES: &[DType] = {
    use DType::*;
    &[
        F32, F32, F32, F64, I32, I32, I64, Bool, F16, BF16, QU8, U8, I8, I16, U32, U64, C64, C128, String, Variant,
        Resource,
    ]
};
const WORDS: &[&str] = &["SAME", "VALID", "EXPLICIT", "NCHW", "NHWC", "NCDHW", "REFLECT", "", "ij,jk->ik", "...ii->i"];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn integer(rng: &mut Rng) -> i64 {
    match rng.u8(..8) {
        0 => pick(rng, &[1 << 31, -1 << 31, 1 << 32, 1 << 62, i64::MIN]).wrapping_add(rng.i64(-1..=1)),
        1 => 1 << rng.u8(..40),
        2 => rng.i64(-70..70),
        _ => rng.i64(-2..5),
    }
}

pub fn float(rng: &mut Rng) -> f64 {
    match rng.u8(..4) {
        0 => pick(rng, &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e30, -1e30, 1e-30, 1e300, -0.0]),
        1 => integer(rng) as f64,
        _ => rng.f64() * 2.0 - 0.5,
    }
}

fn number(rng: &mut Rng, dtype: DType) -> f64 {
    if dtype.is_integer() { integer(rng) as f64 } else { float(rng) }
}

/// Changes, adds or drops one item.
fn alter<T: Clone>(rng: &mut Rng, items: &mut Vec<T>, new: impl FnOnce(&mut Rng) -> T) {
    let at = rng.usize(..=items.len());
    match rng.u8(..6) {
        0 if at < items.len() => drop(items.remove(at)),
        1 => items.insert(at, new(rng)),
        _ if items.is_empty() => items.push(new(rng)),
        _ => {
            let at = at % items.len();
            items[at] = new(rng);
        }
    }
}

/// Another shape, dtype or element.
fn tensor(rng: &mut Rng, old: &Tensor) -> Option<Tensor> {
    let (mut dtype, mut shape, mut values) = (old.dtype(), old.shape().to_vec(), old.view().to_f64s().ok()?);
    match rng.u8(..8) {
        0 => dtype = pick(rng, DTYPES),
        1..4 => alter(rng, &mut shape, |rng| pick(rng, &[0, 0, 1, 1, 2, 3, 4, 5, 17, 33])),
        _ if values.is_empty() => {}
        _ => {
            let at = rng.usize(..values.len());
            values[at] = number(rng, dtype);
        }
    }
    let len = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size)).filter(|&len| len <= 1024)?;
    if dtype == DType::String {
        return Tensor::from_strings(&shape, vec![b"text".to_vec(); len]).ok();
    }
    values.push(1.0);
    Tensor::from_f64s(dtype, &shape, &values.into_iter().cycle().take(len).collect::<Vec<_>>()).ok()
}

fn attr(rng: &mut Rng, old: &Attr) -> Attr {
    match old {
        Attr::Int(_) => integer(rng).into(),
        Attr::Float(_) => (float(rng) as f32).into(),
        Attr::Bool(flag) => (!flag).into(),
        Attr::Bytes(_) => pick(rng, WORDS).into(),
        Attr::Type(_) => pick(rng, DTYPES).into(),
        Attr::Shape(shape) => {
            let mut sizes = shape.sizes().unwrap_or_default().to_vec();
            alter(rng, &mut sizes, integer);
            PartialShape::new(&sizes).into()
        }
        Attr::Tensor(old) => tensor(rng, old).unwrap_or_else(|| old.clone()).into(),
        Attr::Func(function) => {
            let mut function = function.clone();
            graph(rng, &mut Arc::make_mut(&mut function).graph);
            function.into()
        }
        Attr::List(items) => {
            let (mut items, like) = (items.clone(), rng.choice(items).cloned().unwrap_or(Attr::Int(0)));
            alter(rng, &mut items, |rng| attr(rng, &like));
            Attr::List(items)
        }
    }
}

fn add(graph: &mut Graph, op: &str, inputs: &[Port], attrs: Attrs) -> Port {
    let name = graph.unique_name("new");
    graph.add(Node::new(name, op, inputs, attrs)).unwrap().output(0)
}

fn constant(graph: &mut Graph, value: Tensor) -> Port {
    add(graph, "Const", &[], Attrs::new().with("dtype", value.dtype()).with("value", value))
}

fn any_op(rng: &mut Rng) -> &'static OpSignature {
    let families = ops::families();
    rng.choice(families.iter().flat_map(|(_, ops)| ops).collect::<Vec<_>>()).unwrap()
}

/// A tensor of the graph's, a new constant, or one that is huge or empty and takes no memory.
fn input(rng: &mut Rng, graph: &mut Graph, dtype: DType, like: Option<&Tensor>) -> Port {
    if rng.bool() && like.is_none() && !graph.is_empty() {
        return NodeId(rng.u32(..graph.len() as u32)).output(rng.usize(..8) / 7);
    }
    let dtype = like.map(Tensor::dtype).unwrap_or(dtype);
    let scalar = Tensor::from_f64s(if dtype.is_numeric() { dtype } else { DType::F32 }, &[], &[number(rng, dtype)]);
    let scalar = constant(graph, scalar.unwrap());
    let mut sizes: Vec<i64> = match like {
        Some(like) => like.shape().iter().map(|&size| size as i64).collect(),
        None => (0..rng.u8(..4)).map(|_| rng.i64(1..4)).collect(),
    };
    for _ in 0..rng.u8(..3) {
        alter(rng, &mut sizes, |rng| integer(rng).saturating_abs());
    }
    let sizes = constant(graph, Tensor::new(&[sizes.len()], &sizes).unwrap());
    add(graph, "Fill", &[sizes, scalar], Attrs::new())
}

/// Makes one change.
pub fn graph(rng: &mut Rng, graph: &mut Graph) {
    let change = if graph.is_empty() { 0 } else { rng.u8(..16) };
    if change == 0 {
        let op = any_op(rng);
        let dtype = |arg| if let ArgType::Fixed(dtype) = arg { dtype } else { DType::F32 };
        let inputs: Vec<_> = op.inputs.iter().map(|arg| input(rng, graph, dtype(arg.dtype), None)).collect();
        add(graph, op.name, &inputs, Attrs::new());
        return;
    }
    let id = NodeId(rng.u32(..graph.len() as u32));
    let mut node = graph[id].clone();
    match (change, node.attrs.get("value")) {
        (1, _) if !node.inputs.is_empty() => {
            // Neighbours in a family mostly take like inputs.
            let family = ops::families().into_iter().find(|(_, ops)| ops.iter().any(|op| op.name == &*node.op));
            node.op = pick(rng, &family.map_or_else(|| ops::families().remove(0).1, |(_, ops)| ops)).name.into();
        }
        (2..4, _) if !node.inputs.is_empty() => {
            let mut inputs = node.inputs.to_vec();
            alter(rng, &mut inputs, |rng| input(rng, graph, DType::F32, None));
            node.inputs = inputs.into();
        }
        (2..5, Some(Attr::Tensor(like))) => {
            let filled = input(rng, graph, like.dtype(), Some(like));
            node = Node::new(node.name.clone(), "Identity", &[filled], Attrs::new());
        }
        (4, _) => node.controls.push(NodeId(rng.u32(..graph.len() as u32))),
        (_, Some(Attr::Tensor(old))) => {
            let value = tensor(rng, old).unwrap_or_else(|| old.clone());
            node.attrs = Attrs::new().with("dtype", value.dtype()).with("value", value);
        }
        _ => {
            let defaults = ops::signature(&node.op).into_iter().flat_map(|op| &op.attrs);
            let defaults = defaults.map(|def| (def.name, def.default.as_ref().unwrap_or(&Attr::Int(0))));
            let absent = defaults.filter(|(name, _)| node.attrs.get(name).is_none());
            if let Some((name, old)) = rng.choice(node.attrs.iter().chain(absent).collect::<Vec<_>>()) {
                let (name, new) = (name.to_owned(), attr(rng, old));
                node.attrs.set(&name, new);
            }
        }
    }
    *graph.node_mut(id) = node;
}

/// A GraphDef, binary or text, with a few changes to its graph.
pub fn file(file: &[u8], text: bool, rng: &mut Rng) -> Option<Vec<u8>> {
    super::exercise::small_state().within_limits(|| {
        let mut loaded = read_bytes(file).ok()?;
        (0..rng.u8(1..4)).for_each(|_| graph(rng, &mut loaded.graph));
        loaded.to_graph_def(Export { text, ..Export::default() }).ok()
    })
}
