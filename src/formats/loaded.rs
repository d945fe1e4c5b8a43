//! A model in memory, as the readers give it and the writers take it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::origin::Origin;
use base::tensor::Tensor;
use graph::{Graph, NodeId, Port, Signature};

/// All that a model's files hold.
#[derive(Clone, Debug, Default)]
pub struct Loaded {
    /// The graph, as it was written.
    pub graph: Graph,
    /// Its entry points, by name.
    pub signatures: BTreeMap<String, Signature>,
    /// The values in its checkpoint, each under its variable's key.
    pub variables: Vec<(Arc<str>, Tensor)>,
    /// The nodes to run once, after the variables have their values.
    pub init: Vec<NodeId>,
    /// Its named lists of tensors, such as `trainable_variables`.
    pub collections: BTreeMap<String, Vec<Port>>,
    /// The rest of its files, which a save writes back. A GraphDef has none.
    pub origins: Vec<Origin>,
}
