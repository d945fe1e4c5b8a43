//! Finds which tensor of a checkpoint belongs to which variable, by following a saver's restore op without running it.

use foldhash::HashMap;

use super::variables::{StoredTensor, VariableDecl};
use base::error::Result;
use base::limits;
use base::tensor::{DType, PartialShape, Tensor};
use graph::{Attr, Function, Graph, Node, NodeId, Port};

/// What restore ops do with a checkpoint.
#[derive(Default)]
pub struct Trace {
    /// Each variable that they assign, with the tensor that it gets.
    pub assigned: Vec<(VariableDecl, StoredTensor)>,
    /// Each tensor that they read, for a variable or for anything else.
    pub read: Vec<StoredTensor>,
}

pub fn trace(graph: &Graph, restores: &[NodeId]) -> Result<Trace> {
    let mut tracer = Tracer::default();
    tracer.call(&Function::extract(graph, &[], &[], restores)?, Vec::new())?;
    Ok(tracer.found)
}

/// The nodes that look like part of a saver's restore op, for a graph whose `SaverDef` is not at hand.
pub fn restore_nodes(graph: &Graph) -> Vec<NodeId> {
    let restores = |node: &Node| &*node.op == "RestoreV2";
    let source = |node: &Node, input: usize| node.inputs.get(input).map(|port| &graph[port.node]);
    let mut seen: HashMap<*const Function, bool> = HashMap::default();
    let mut belongs = |node: &Node| match &*node.op {
        "Assign" | "AssignVariableOp" | "LookupTableImport" | "LookupTableImportV2" => {
            source(node, 1).is_some_and(|value| restores(value) || source(value, 0).is_some_and(restores))
        }
        _ => node.functions().any(|callee| {
            *seen.entry(&raw const **callee).or_insert_with(|| callee.graph.iter().any(|(_, node)| restores(node)))
        }),
    };
    graph.iter().filter(|(_, node)| belongs(node)).map(|(id, _)| id).collect()
}

/// What is known of a tensor.
#[derive(Clone)]
enum SaverValue {
    Strings(Tensor),
    Variable(VariableDecl),
    /// The keys and the values of a mutable table.
    Table(Box<[VariableDecl; 2]>),
    Stored(StoredTensor),
}

#[derive(Default)]
struct Tracer {
    found: Trace,
    steps: usize,
}

impl Tracer {
    fn call(&mut self, function: &Function, args: Vec<Option<SaverValue>>) -> Result<Vec<Option<SaverValue>>> {
        self.steps += function.graph.len() + args.len() + 1;
        limits::Limit::Nodes.check(self.steps, "the saver")?;
        let params = function.params.iter().map(|id| id.output(0));
        let mut known: HashMap<Port, SaverValue> =
            params.zip(args).filter_map(|(port, arg)| Some((port, arg?))).collect();
        for id in function.order(|_| false)? {
            let node = &function.graph[id];
            let outputs = self.step(node, node.inputs.iter().map(|port| known.get(port).cloned()).collect())?;
            known.extend(outputs.into_iter().enumerate().filter_map(|(index, it)| Some((id.output(index), it?))));
        }
        Ok(function.results.iter().map(|port| known.get(port).cloned()).collect())
    }

    fn step(&mut self, node: &Node, inputs: Vec<Option<SaverValue>>) -> Result<Vec<Option<SaverValue>>> {
        use SaverValue::{Strings, Variable};
        Ok(match (&*node.op, &inputs[..]) {
            ("Identity" | "IdentityN", _) => inputs,
            ("Const", _) => {
                vec![node.constant().filter(|value| value.dtype() == DType::String).cloned().map(Strings)]
            }
            ("RestoreV2" | "RestoreSlice", [_, Some(Strings(names)), Some(Strings(slices))]) => {
                names.strings().iter().zip(slices.strings()).map(|(name, slice)| self.read(name, slice)).collect()
            }
            ("Restore", [_, Some(Strings(names))]) => names.strings().iter().map(|name| self.read(name, b"")).collect(),
            ("Reshape", [Some(SaverValue::Stored(source)), _]) => {
                vec![Some(SaverValue::Stored(StoredTensor { reshaped: true, ..source.clone() }))]
            }
            ("Assign" | "AssignVariableOp", [Some(Variable(variable)), Some(SaverValue::Stored(source))]) => {
                let mut variable = variable.clone();
                if &*node.op == "Assign" && node.attrs.get("validate_shape") == Some(&Attr::Bool(false)) {
                    variable.shape = PartialShape::unknown();
                }
                if super::values::is_storable(variable.dtype) {
                    self.found.assigned.push((variable, source.clone()));
                }
                Vec::new()
            }
            (
                "LookupTableImport" | "LookupTableImportV2",
                [Some(SaverValue::Table(parts)), Some(SaverValue::Stored(keys)), Some(SaverValue::Stored(values))],
            ) => {
                self.found.assigned.extend(parts.iter().cloned().zip([keys.clone(), values.clone()]));
                Vec::new()
            }
            ("PartitionedCall" | "StatefulPartitionedCall", _) => match node.functions().next() {
                Some(callee) => self.call(callee, inputs)?,
                None => Vec::new(),
            },
            _ if let Some(parts) = super::tables::parts(node) => vec![Some(SaverValue::Table(Box::new(parts)))],
            _ => vec![VariableDecl::by(node).map(Variable)],
        })
    }

    fn read(&mut self, name: &[u8], slice: &[u8]) -> Option<SaverValue> {
        let stored = StoredTensor { name: name.into(), slice: String::from_utf8_lossy(slice).into(), reshaped: false };
        self.found.read.push(stored.clone());
        Some(SaverValue::Stored(stored))
    }
}
