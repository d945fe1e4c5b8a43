//! Reads an ONNX model as a graph whose nodes keep their names and ops.

mod schema;

use bytes::Bytes;
use foldhash::HashMap;

use super::Loaded;
use super::folder::Folder;
use base::error::{Result, bail, error};
use base::tensor::{DType, PartialShape, Tensor};
use graph::{Attr, Attrs, Endpoint, Graph, Node, NodeId, OnnxInput, OnnxOp, Port, Signature};
use schema::decode;

fn domain(name: &str) -> &str {
    if name.is_empty() { OnnxOp::DEFAULT_DOMAIN } else { name }
}

pub fn read(file: &Bytes, _folder: Folder<'_>) -> Result<Loaded> {
    let model: schema::Model = decode(file)?;
    let def: schema::Graph = decode(&model.graph.unwrap_or_default())?;
    let opsets: HashMap<_, _> = model.opsets.iter().map(|opset| (domain(&opset.domain), opset.version)).collect();
    let (mut graph, mut signature) = (Graph::default(), Signature::default());
    let add = |graph: &mut Graph, name: &str, node: Node, tensors: &[String]| {
        let tensor_names = tensors.iter().map(|name| name.as_str().into()).collect();
        let name = graph.unique_name(name);
        graph.add(Node { name, tensor_names, ..node })
    };
    for bytes in &def.initialisers {
        let stored: schema::Tensor = decode(bytes)?;
        let node = Node::new("", "Const", &[], Attrs::of_constant(tensor(&stored)?));
        add(&mut graph, &stored.name, node, std::slice::from_ref(&stored.name))?;
    }
    for bytes in &def.inputs {
        let value: schema::Value = decode(bytes)?;
        if graph.find(&value.name).is_none() {
            let (dtype, shape) = declared(&value);
            let node =
                Node::new("", "Placeholder", &[], Attrs::new().with("dtype", dtype).with("shape", shape.clone()));
            let port = add(&mut graph, &value.name, node, std::slice::from_ref(&value.name))?.output(0);
            signature.inputs.insert(value.name, Endpoint { port, dtype, shape });
        }
    }
    let mut wiring: Vec<(NodeId, Vec<String>)> = Vec::new();
    for bytes in &def.nodes {
        let mut def: schema::Node = decode(bytes)?;
        for names in [&mut def.inputs, &mut def.outputs] {
            while names.pop_if(|name| name.is_empty()).is_some() {}
        }
        let mut op = OnnxOp::new(domain(&def.domain), &def.op, opsets.get(domain(&def.domain)).copied().unwrap_or(1));
        let input = |name: &String| if name.is_empty() { OnnxInput::Absent } else { OnnxInput::Given };
        op.inputs = def.inputs.iter().map(input).collect();
        op.outputs = def.outputs.iter().map(|name| !name.is_empty()).collect();
        let mut attrs = Attrs::new();
        for bytes in &def.attributes {
            let attr: schema::Attribute = decode(bytes)?;
            let (name, value) = (attr.name.as_str(), attribute(&attr)?);
            match (name, &value) {
                ("value_int", &Attr::Int(x)) => attrs.set("value", Tensor::scalar(x)?),
                ("value_float", &Attr::Float(x)) => attrs.set("value", Tensor::scalar(x)?),
                ("value_ints", _) => attrs.set("value", Tensor::new(&[attr.ints.len()], &attr.ints)?),
                ("value_floats", _) => attrs.set("value", Tensor::new(&[attr.floats.len()], &attr.floats)?),
                _ => attrs.set(name, value),
            }
        }
        let name = std::iter::once(&def.name).chain(&def.outputs).find(|name| !name.is_empty()).unwrap_or(&def.op);
        wiring.push((add(&mut graph, name, Node::new("", op, &[], attrs), &def.outputs)?, def.inputs));
    }
    let find = |graph: &Graph, name: &str| -> Result<Port> {
        graph.find_port(name).ok_or_else(|| error!(Graph, "there is no tensor \"{name}\""))
    };
    for (id, names) in wiring {
        let inputs = names.iter().filter(|name| !name.is_empty()).map(|name| find(&graph, name));
        graph.node_mut(id).inputs = inputs.collect::<Result<_>>()?;
    }
    for bytes in &def.outputs {
        let value: schema::Value = decode(bytes)?;
        let (port, (dtype, shape)) = (find(&graph, &value.name)?, declared(&value));
        signature.outputs.insert(value.name, Endpoint { port, dtype, shape });
    }
    Ok(Loaded { graph, signatures: [("serving_default".into(), signature)].into(), ..Loaded::default() })
}

fn declared(value: &schema::Value) -> (DType, PartialShape) {
    let Some(tensor) = value.r#type.as_ref().and_then(|ty| ty.tensor.as_ref()) else {
        return (DType::Variant, PartialShape::unknown());
    };
    let sizes = |shape: &schema::Shape| shape.dims.iter().map(|dim| dim.size.unwrap_or(-1)).collect::<Vec<_>>();
    let shape = tensor.shape.as_ref().map(|shape| PartialShape::new(&sizes(shape))).unwrap_or_default();
    (ops::onnx::dtype(tensor.dtype.into()).unwrap_or(DType::Other(0)), shape)
}

fn attribute(attr: &schema::Attribute) -> Result<Attr> {
    Ok(match attr.kind {
        1 => Attr::Float(attr.float.unwrap_or_default()),
        2 => Attr::Int(attr.int.unwrap_or_default()),
        3 => Attr::Bytes(attr.text.clone().unwrap_or_default().into()),
        4 => Attr::Tensor(tensor(&decode(&attr.tensor.clone().unwrap_or_default())?)?),
        6 => attr.floats.clone().into(),
        7 => attr.ints.clone().into(),
        8 => Attr::List(attr.texts.iter().map(|text| Attr::Bytes(text.to_vec())).collect()),
        kind => bail!(Unsupported, "attribute \"{}\" is of kind {kind}, which is not supported", attr.name),
    })
}

fn tensor(stored: &schema::Tensor) -> Result<Tensor> {
    let dtype = ops::onnx::dtype(stored.dtype.into())?;
    let shape: Vec<usize> = stored.dims.iter().map(|&size| size as usize).collect();
    let narrowed = |values: &mut dyn Iterator<Item = u64>| -> Vec<u8> {
        values.flat_map(|value| value.to_le_bytes().into_iter().take(dtype.size())).collect()
    };
    let bytes = match (&stored.raw, dtype.real()) {
        (Some(raw), _) => raw.clone(),
        (_, DType::F32) => bytemuck::cast_slice(&stored.floats).to_vec().into(),
        (_, DType::F64) => bytemuck::cast_slice(&stored.doubles).to_vec().into(),
        (_, DType::I64) => bytemuck::cast_slice(&stored.int64s).to_vec().into(),
        (_, DType::U32 | DType::U64) => narrowed(&mut stored.uint64s.iter().copied()).into(),
        _ => narrowed(&mut stored.int32s.iter().map(|&value| value as u64)).into(),
    };
    if bytes.len() != base::tensor::byte_size(dtype, &shape)? {
        bail!(Format, "the values of \"{}\" do not fill its shape", stored.name);
    }
    let mut tensor = Tensor::zeros(dtype, &shape)?;
    tensor.bytes_mut()?.copy_from_slice(&bytes);
    Ok(tensor)
}
