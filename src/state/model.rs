//! All that forks of a state share.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::programs::ProgramCaches;
use crate::infer::{SharedTypes, Type};
use base::error::{Result, ensure};
use base::tensor::{DType, Dims};
use graph::{Endpoint, Graph, Node, NodeId, Port, Signature};
use ir::Constants;

/// The collection of the variables that training changes.
pub const TRAINABLE_VARIABLES: &str = "trainable_variables";

/// A graph, with what the ways in know about it.
#[derive(Clone, Default)]
pub struct Model {
    /// The named nodes.
    pub graph: Graph,
    /// Named sets of inputs and outputs.
    pub signatures: BTreeMap<String, Signature>,
    /// Named, ordered lists of tensors.
    pub collections: BTreeMap<String, Vec<Port>>,
    pub(crate) imports: Vec<Import>,
    parts: HashMap<TypeId, Arc<dyn Any + Send + Sync>>,
    pub(crate) types: SharedTypes,
    serial: Serial,
    /// The first node after each rewind or fork, with the serial that the tensors have from there on.
    generations: Vec<(usize, Serial)>,
    programs: OnceLock<Arc<ProgramCaches>>,
    /// The node that declares each variable, by key.
    declarations: OnceLock<Arc<HashMap<Arc<str>, Node>>>,
    pub(crate) constants: Arc<Constants>,
}

/// An imported model, for as long as the graph has its nodes.
#[derive(Clone)]
pub(crate) struct Import {
    pub nodes: Range<usize>,
    /// What its files hold beside the graph. Only the module that reads and writes them knows the type.
    pub origins: Vec<Arc<dyn Any + Send + Sync>>,
}

/// A number that tells one graph's tensors from another's. The default is a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Serial(pub u32);

impl Serial {
    pub const BITS: u32 = 23;
}

impl Default for Serial {
    fn default() -> Self {
        static DRAWN: AtomicU32 = AtomicU32::new(0);
        Self(DRAWN.fetch_add(1, Ordering::Relaxed) % ((1 << Self::BITS) - 1) + 1)
    }
}

impl Model {
    /// What is known of a tensor before a run. It is worked out on first use, and kept.
    pub fn type_of(&self, port: Port) -> Type {
        self.types.0.lock().get(&self.graph, port)
    }

    /// The type of one of a signature's tensors. The outputs of an ONNX model have those that inference finds, since
    /// files often declare stale ones.
    pub fn endpoint_type(&self, end: &Endpoint) -> Type {
        let node = &self.graph[end.port.node];
        if node.tensor_names.is_empty() || end.shape.rank().is_some() {
            return Type::new(end.dtype, end.shape.clone());
        }
        let found = self.type_of(end.port);
        Type::new(found.dtype.unwrap_or(end.dtype), found.shape)
    }

    /// As [`Model::type_of`], for each output of a node.
    pub fn output_types(&self, node: NodeId) -> Arc<[Type]> {
        self.types.0.lock().outputs(&self.graph, node)
    }

    /// The serial of a node's tensors.
    pub(crate) fn serial_of(&self, node: NodeId) -> Serial {
        let later = self.generations.partition_point(|&(first, _)| first <= node.index());
        later.checked_sub(1).map_or(self.serial, |generation| self.generations[generation].1)
    }

    /// Gives the nodes that are added from now on a serial that no other graph's tensors have.
    pub(crate) fn begin_generation(&mut self) {
        let nodes = self.graph.len();
        self.generations.retain(|&(first, _)| first < nodes);
        self.generations.push((nodes, Serial::default()));
    }

    /// What one way in keeps beside the graph, such as the scopes.
    pub(crate) fn part<T: Any>(&self) -> Option<&T> {
        self.parts.get(&TypeId::of::<T>())?.downcast_ref()
    }

    /// That part to change. It is made on first use, and copied if a fork shares it.
    pub(crate) fn part_mut<T: Any + Clone + Default + Send + Sync>(&mut self) -> &mut T {
        let part = self.parts.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default()));
        if Arc::get_mut(part).is_none() {
            *part = Arc::new(part.downcast_ref::<T>().cloned().unwrap_or_default());
        }
        Arc::get_mut(part).and_then(|part| part.downcast_mut()).expect("the part is unique, and filed by its type")
    }

    pub(super) fn program_caches(&self) -> &ProgramCaches {
        self.programs.get_or_init(Arc::default)
    }

    /// The node that declares the variable of this key, if the graph has one.
    pub(crate) fn declaration(&self, key: &str) -> Option<&Node> {
        // Most variables have their node's name, and are found without indexing the graph after each edit.
        let namesake = self.graph.find(key).map(|id| &self.graph[id]);
        namesake.filter(|node| node.is_variable() && node.variable_key() == key).or_else(|| {
            let index = || {
                let variables = self.graph.all_nodes().filter(|node| node.is_variable());
                Arc::new(variables.map(|node| (node.variable_key().into(), node.clone())).collect())
            };
            self.declarations.get_or_init(index).get(key)
        })
    }

    /// Fails if the graph declares the variable of this key with another type.
    pub(crate) fn check_value(&self, key: &str, dtype: DType, shape: &[usize]) -> Result<()> {
        let Some((held, sizes)) = self.declaration(key).and_then(Node::declared_type) else { return Ok(()) };
        ensure!(dtype == held, DType, "variable \"{key}\" holds {held}, not {dtype}");
        ensure!(sizes.admits(shape), Shape, "variable \"{key}\" has shape {sizes}, not {}", Dims(shape));
        Ok(())
    }

    /// Drops what was worked out from the graph before an edit.
    pub(super) fn forget_derived(&mut self) {
        self.programs.take();
        self.declarations.take();
    }
}
