//! The variables that a graph declares, and their values in a checkpoint.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::checkpoint::Checkpoint;
use base::error::{Result, ensure};
use base::tensor::{DType, Dims, PartialShape, Tensor};
use graph::{Graph, Node, NodeId};

/// A variable, as its node declares it.
#[derive(Clone, Debug)]
pub struct VariableDecl {
    /// Its key in the variable space.
    pub key: Arc<str>,
    /// What it is saved as. Among [`declarations`], that is its shared name unless several containers have it.
    pub name: Arc<str>,
    pub dtype: DType,
    pub shape: PartialShape,
}

impl VariableDecl {
    /// The variable that a node declares, if it does.
    pub fn by(node: &Node) -> Option<Self> {
        let (dtype, shape) = node.declared_type()?;
        let key: Arc<str> = node.variable_key().into();
        Some(Self { name: key.clone(), key, dtype, shape })
    }

    /// Fails unless the variable can hold a value of this dtype and these sizes.
    pub fn check(&self, got: DType, sizes: &[usize]) -> Result<()> {
        let Self { key, dtype, shape, .. } = self;
        ensure!(got == *dtype, DType, "variable \"{key}\" is {dtype}, but the saved value is {got}");
        ensure!(shape.admits(sizes), Shape, "variable \"{key}\" is {shape}, but the saved value is {}", Dims(sizes));
        Ok(())
    }
}

/// Each variable once, with a node that declares it, and that node's id unless it lies inside a function.
pub fn declarations(graph: &Graph) -> Vec<(VariableDecl, &Node, Option<NodeId>)> {
    let mut keys = HashSet::default();
    let mut all = Vec::new();
    for (position, node) in graph.all_nodes().enumerate() {
        let Some(variable) = VariableDecl::by(node) else { continue };
        if keys.insert(variable.key.clone()) {
            let id = (position < graph.len()).then_some(NodeId(position as u32));
            all.push((variable, node, id));
        }
    }
    let mut namesakes: HashMap<&str, usize> = HashMap::default();
    for &(_, node, _) in &all {
        *namesakes.entry(node.shared_name()).or_default() += 1;
    }
    for (variable, node, _) in all.iter_mut().filter(|(_, node, _)| namesakes[node.shared_name()] == 1) {
        variable.name = node.shared_name().into();
    }
    all
}

/// A tensor of a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StoredTensor {
    pub name: Vec<u8>,
    /// The part of it, in a restore op's notation; empty for all of it.
    pub slice: String,
    /// Whether it takes its variable's shape.
    pub reshaped: bool,
}

/// The value of each variable, checked against its declaration.
pub fn read_variables(
    checkpoint: &mut Checkpoint<'_>,
    sources: &[(VariableDecl, StoredTensor)],
) -> Result<Vec<(Arc<str>, Tensor)>> {
    let mut read: HashMap<&StoredTensor, Tensor> = HashMap::default();
    let mut values = Vec::new();
    for (variable, stored) in sources {
        let mut value = match read.get(stored) {
            Some(value) => value.clone(),
            None => checkpoint.read(&stored.name, &stored.slice)?,
        };
        read.insert(stored, value.clone());
        if let Some(shape) = variable.shape.known().filter(|_| stored.reshaped) {
            value = value.reshaped(&shape)?;
        }
        variable.check(value.dtype(), value.shape())?;
        values.push((variable.key.clone(), value));
    }
    Ok(values)
}
