//! Puts today's ops in the place of those that TensorFlow has retired, and refuses in a file of our version.

use std::borrow::Cow;

use base::error::{Result, bail};
use base::tensor::{DType, Tensor};
use graph::{Attr, Attrs, Graph, Node, NodeId, Port};

/// The op, the inputs and the attributes of the node that takes the old one's place.
type Successor = (&'static str, Vec<Port>, Attrs);

type Replacement = fn(&mut Rewrite<'_>) -> Result<Successor>;

const RETIRED: &[(&str, Replacement)] = &[
    ("PlaceholderV2", |r| Ok(("Placeholder", Vec::new(), r.old.attrs.clone()))),
    ("TopK", top_k),
    ("TileGrad", tile_grad),
    ("BatchNormWithGlobalNormalization", batch_norm),
    ("Conv3DBackpropInput", |r| by_sizes(r, "Conv3DBackpropInputV2", 0)),
    ("Conv3DBackpropFilter", |r| by_sizes(r, "Conv3DBackpropFilterV2", 1)),
];

/// The graph without retired ops among its own nodes. Each node keeps its id and its name, and new ones come last.
pub fn replace_retired(graph: &Graph) -> Result<Cow<'_, Graph>> {
    let mut current = Cow::Borrowed(graph);
    for (id, old) in graph.iter() {
        if let Some((_, replacement)) = RETIRED.iter().find(|(op, _)| *op == &*old.op) {
            Rewrite { graph: current.to_mut(), old }.replace(id, *replacement).map_err(|cause| cause.within(old))?;
        }
    }
    Ok(current)
}

struct Rewrite<'a> {
    graph: &'a mut Graph,
    old: &'a Node,
}

impl Rewrite<'_> {
    fn replace(&mut self, id: NodeId, replacement: Replacement) -> Result<()> {
        if let Some(signature) = ops::signature(&self.old.op) {
            signature.check_input_count(self.old.inputs.len())?;
            signature.check_attr_names(&self.old.attrs)?;
        }
        let (op, inputs, attrs) = replacement(self)?;
        *self.graph.node_mut(id) = Node { op: op.into(), inputs: inputs.into(), attrs, ..self.old.clone() };
        Ok(())
    }

    /// Adds a node that waits for what the old one does.
    fn add(&mut self, op: &str, inputs: &[Port], attrs: Attrs) -> Result<Port> {
        let mut node = Node::new(self.graph.unique_name(&format!("{}/{op}", self.old.name)), op, inputs, attrs);
        node.controls.clone_from(&self.old.controls);
        Ok(self.graph.add(node)?.output(0))
    }

    fn constant(&mut self, value: Tensor) -> Result<Port> {
        let constant = self.add("Const", &[], Attrs::of_constant(value))?;
        // The edge puts it in the old node's loop frame.
        self.graph.node_mut(constant.node).controls.push(self.old.inputs[0].node);
        Ok(constant)
    }

    fn dtype(&self) -> Result<DType> {
        let Some(&Attr::Type(dtype)) = self.old.attrs.get("T") else { bail!(Graph, "attribute \"T\" is no dtype") };
        Ok(dtype)
    }
}

fn typed(dtype: DType) -> Attrs {
    Attrs::new().with("T", dtype)
}

/// The newer op takes the sizes of a tensor that the old one takes only for them.
fn by_sizes(r: &mut Rewrite<'_>, op: &'static str, input: usize) -> Result<Successor> {
    let mut inputs = r.old.inputs.to_vec();
    inputs[input] = r.add("Shape", &[inputs[input]], typed(r.dtype()?))?;
    Ok((op, inputs, r.old.attrs.clone()))
}

fn top_k(r: &mut Rewrite<'_>) -> Result<Successor> {
    let mut attrs = r.old.attrs.clone();
    let Some(Attr::Int(k @ 0..=0x7fff_ffff)) = attrs.remove("k") else { bail!(Graph, "attribute \"k\" is no count") };
    let k = r.constant(Tensor::scalar(k as i32)?)?;
    Ok(("TopKV2", vec![r.old.inputs[0], k], attrs))
}

/// Each axis splits into its tiles and a tile's size, and the tiles are summed.
fn tile_grad(r: &mut Rewrite<'_>) -> Result<Successor> {
    let (x, multiples) = (r.old.inputs[0], r.old.inputs[1]);
    let own = typed(r.dtype()?);
    let int = typed(DType::I32);
    let shape = r.add("Shape", &[x], own.clone())?;
    let tile = r.add("FloorDiv", &[shape, multiples], int.clone())?;
    let pairs = r.add("Pack", &[multiples, tile], int.clone().with("N", 2i64).with("axis", 1i64))?;
    let flat = r.constant(Tensor::new(&[1], &[-1i32])?)?;
    let sizes = r.add("Reshape", &[pairs, flat], int.clone())?;
    let split = r.add("Reshape", &[x, sizes], own.clone())?;
    let range = [r.constant(Tensor::scalar(0i32)?)?, r.add("Size", &[sizes], int)?, r.constant(Tensor::scalar(2i32)?)?];
    let axes = r.add("Range", &range, Attrs::new())?;
    Ok(("Sum", vec![split, axes], own))
}

fn batch_norm(r: &mut Rewrite<'_>) -> Result<Successor> {
    let [x, mean, variance, offset, scale] = std::array::from_fn(|input| r.old.inputs[input]);
    let dtype = r.dtype()?;
    let attrs = &r.old.attrs;
    let (Some(&Attr::Float(epsilon)), Some(&Attr::Bool(is_scaled))) =
        (attrs.get("variance_epsilon"), attrs.get("scale_after_normalization"))
    else {
        bail!(Graph, "it needs the float \"variance_epsilon\" and the bool \"scale_after_normalization\"")
    };
    let epsilon = r.constant(Tensor::from_f64s(dtype, &[], &[epsilon.into()])?)?;
    let padded = r.add("Add", &[variance, epsilon], typed(dtype))?;
    let mut factor = r.add("Rsqrt", &[padded], typed(dtype))?;
    if is_scaled {
        factor = r.add("Mul", &[factor, scale], typed(dtype))?;
    }
    let centred = r.add("Sub", &[x, mean], typed(dtype))?;
    let normalised = r.add("Mul", &[centred, factor], typed(dtype))?;
    Ok(("Add", vec![normalised, offset], typed(dtype)))
}
