//! What the files that have no collections of variables say about training: GraphDefs, and TensorFlow 2's models.

use std::collections::BTreeMap;

use base::error::Result;
use bytes::Bytes;
use foldhash::HashMap;
use graph::{Graph, Node, NodeId, Port};

use super::schema::attr_value::Value;
use super::schema::{AttrValue, GraphDef, NodeDef, ObjectGraph, decode};
use super::variables::{StoredTensor, VariableDecl};
use crate::builder::{TRAINABLE_VARIABLES, VARIABLES, trainability};

/// The attribute with which an exported GraphDef says whether a variable is trainable. TensorFlow ignores it.
pub const MARK: &str = "_graphstate_trainable";

type Collections = BTreeMap<String, Vec<Port>>;

/// The graph with a [`MARK`] on each variable of which the collections tell.
pub fn marked(graph: &Graph, collections: &Collections) -> Graph {
    let known = trainability(graph, collections);
    let mut marked = graph.clone();
    for (id, node) in graph.iter().filter(|(_, node)| node.is_variable()) {
        if let Some(&is_trainable) = known.get(&*node.variable_key()) {
            marked.node_mut(id).attrs.set(MARK, is_trainable);
        }
    }
    marked
}

/// The collections that the marks in the GraphDef `file`, which `graph` was read from, stand for.
pub fn from_marks(graph: &Graph, file: &Bytes) -> Result<Collections> {
    if !graph.iter().any(|(_, node)| node.is_variable()) {
        return Ok(Collections::new());
    }
    let defs = decode::<GraphDef>(file)?.node;
    Ok(sort(graph, |id, _| {
        let def: NodeDef = decode(defs.get(id.index())?).ok()?;
        let mark: AttrValue = decode(&def.attr.iter().find(|attr| attr.key == MARK)?.value).ok()?;
        Some(mark.value == Some(Value::B(true)))
    }))
}

/// The collections that a SavedModel's objects stand for. Names need not be unique among those, so a variable is found
/// through the tensor that the saver gives it.
pub fn from_objects(
    graph: &Graph,
    objects: &ObjectGraph,
    checkpoint: &ObjectGraph,
    sources: &[(VariableDecl, StoredTensor)],
) -> Collections {
    let by_tensor = objects.trainability(checkpoint);
    let mut by_key: HashMap<&str, bool> = HashMap::default();
    for (variable, stored) in sources {
        if let Some(&is_trainable) = by_tensor.get(&stored.name[..]) {
            *by_key.entry(&variable.key).or_insert(true) &= is_trainable;
        }
    }
    sort(graph, |_, node| by_key.get(&*node.variable_key()).copied())
}

fn sort(graph: &Graph, is_trainable: impl Fn(NodeId, &Node) -> Option<bool>) -> Collections {
    let mut collections = Collections::new();
    for (id, node) in graph.iter().filter(|(_, node)| node.is_variable()) {
        let names = match is_trainable(id, node) {
            Some(true) => &[VARIABLES, TRAINABLE_VARIABLES][..],
            Some(false) => &[VARIABLES],
            None => &[],
        };
        for &name in names {
            collections.entry(name.into()).or_default().push(id.output(0));
        }
    }
    collections
}
