//! Finds which tensor of a checkpoint belongs to which variable, by following a saver's restore op without running it.

use std::sync::Arc;

use foldhash::HashMap;

use super::checkpoint::Checkpoint;
use crate::error::{Result, ensure};
use crate::graph::{Attr, Function, Graph, Node, NodeId, Port};
use crate::limits;
use crate::tensor::{DType, Dims, PartialShape, Tensor};

/// A variable, as its node declares it.
#[derive(Clone, Debug)]
pub struct Declared {
    /// Its key in the variable space.
    pub key: Arc<str>,
    pub dtype: DType,
    pub shape: PartialShape,
}

impl Declared {
    /// The variable that a node declares, if it does.
    pub fn by(node: &Node) -> Option<Self> {
        let ("Variable" | "VariableV2" | "VarHandleOp", Some(&Attr::Type(dtype))) =
            (&*node.op, node.attrs.get("dtype"))
        else {
            return None;
        };
        let key = match node.attrs.get("shared_name") {
            Some(Attr::Bytes(name)) if !name.is_empty() => String::from_utf8_lossy(name).into(),
            _ => node.name.clone(),
        };
        let shape = match node.attrs.get("shape") {
            // The oldest op cannot tell a scalar from an unknown shape.
            Some(Attr::Shape(shape)) if &*node.op != "Variable" || shape.sizes() != Some(&[]) => shape.clone(),
            _ => PartialShape::unknown(),
        };
        Some(Self { key, dtype, shape })
    }
}

/// A tensor of a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stored {
    pub name: Vec<u8>,
    /// The part of it, in a restore op's notation; empty for all of it.
    pub slice: String,
    /// Whether it takes its variable's shape.
    pub reshaped: bool,
}

/// The value of each variable, checked against its declaration.
pub fn read_variables(
    checkpoint: &mut Checkpoint<'_>,
    sources: &[(Declared, Stored)],
) -> Result<Vec<(Arc<str>, Tensor)>> {
    let mut read: HashMap<&Stored, Tensor> = HashMap::default();
    let mut values = Vec::new();
    for (Declared { key, dtype, shape }, stored) in sources {
        let mut value = match read.get(stored) {
            Some(value) => value.clone(),
            None => checkpoint.read(&stored.name, &stored.slice)?,
        };
        read.insert(stored, value.clone());
        if let Some(shape) = shape.known().filter(|_| stored.reshaped) {
            value = value.reshaped(&shape)?;
        }
        let (got, sizes) = (value.dtype(), value.shape());
        ensure!(got == *dtype, DType, "variable \"{key}\" is {dtype}, but the checkpoint has {got}");
        ensure!(shape.admits(sizes), Shape, "variable \"{key}\" is {shape}, but the checkpoint has {}", Dims(sizes));
        values.push((key.clone(), value));
    }
    Ok(values)
}

/// Each variable that the node `restore` assigns from a checkpoint, with the tensor that it gets.
pub fn trace(graph: &Graph, restore: NodeId) -> Result<Vec<(Declared, Stored)>> {
    let mut tracer = Tracer::default();
    tracer.call(&Function::extract(graph, &[], &[], &[restore])?, Vec::new())?;
    Ok(tracer.found)
}

/// What is known of a tensor.
#[derive(Clone)]
enum Known {
    Strings(Tensor),
    Variable(Declared),
    Stored(Stored),
}

#[derive(Default)]
struct Tracer {
    found: Vec<(Declared, Stored)>,
    steps: usize,
}

impl Tracer {
    fn call(&mut self, function: &Function, args: Vec<Option<Known>>) -> Result<Vec<Option<Known>>> {
        self.steps += function.graph.len() + args.len() + 1;
        ensure!(self.steps <= limits::INSTRUCTIONS, Limit, "the saver has more than {} nodes", limits::INSTRUCTIONS);
        let params = function.params.iter().map(|id| id.output(0));
        let mut known: HashMap<Port, Known> = params.zip(args).filter_map(|(port, arg)| Some((port, arg?))).collect();
        for id in function.order(|_| false)? {
            let node = &function.graph[id];
            let outputs = self.step(node, node.inputs.iter().map(|port| known.get(port).cloned()).collect())?;
            known.extend(outputs.into_iter().enumerate().filter_map(|(index, it)| Some((id.output(index), it?))));
        }
        Ok(function.results.iter().map(|port| known.get(port).cloned()).collect())
    }

    fn step(&mut self, node: &Node, inputs: Vec<Option<Known>>) -> Result<Vec<Option<Known>>> {
        use Known::{Strings, Variable};
        Ok(match (&*node.op, &inputs[..]) {
            ("Identity" | "IdentityN", _) => inputs,
            ("Const", _) => match node.attrs.get("value") {
                Some(Attr::Tensor(value)) if value.dtype() == DType::String => vec![Some(Strings(value.clone()))],
                _ => Vec::new(),
            },
            ("RestoreV2" | "RestoreSlice", [_, Some(Strings(names)), Some(Strings(slices))]) => {
                names.strings().iter().zip(slices.strings()).map(|(name, slice)| stored(name, slice)).collect()
            }
            ("Restore", [_, Some(Strings(names))]) => names.strings().iter().map(|name| stored(name, b"")).collect(),
            ("Reshape", [Some(Known::Stored(source)), _]) => {
                vec![Some(Known::Stored(Stored { reshaped: true, ..source.clone() }))]
            }
            ("Assign" | "AssignVariableOp", [Some(Variable(variable)), Some(Known::Stored(source))]) => {
                let mut variable = variable.clone();
                if &*node.op == "Assign" && node.attrs.get("validate_shape") == Some(&Attr::Bool(false)) {
                    variable.shape = PartialShape::unknown();
                }
                if super::values::is_storable(variable.dtype) {
                    self.found.push((variable, source.clone()));
                }
                Vec::new()
            }
            ("PartitionedCall" | "StatefulPartitionedCall", _) => match node.functions().next() {
                Some(callee) => self.call(callee, inputs)?,
                None => Vec::new(),
            },
            _ => vec![Declared::by(node).map(Variable)],
        })
    }
}

fn stored(name: &[u8], slice: &[u8]) -> Option<Known> {
    Some(Known::Stored(Stored { name: name.into(), slice: String::from_utf8_lossy(slice).into(), reshaped: false }))
}
