//! TensorFlow 2's object graphs, which say by what path of attributes Python reaches each variable.

use std::collections::VecDeque;

use base::error::Result;
use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::checkpoint::Checkpoint;
use super::schema::{ObjectGraph, decode, object_graph::Object};

/// The tensor in which a checkpoint holds its object graph.
pub const OBJECT_GRAPH: &[u8] = b"_CHECKPOINTABLE_OBJECT_GRAPH";

const ROOT: u32 = 0;

const KERAS_API: &str = "keras_api";

/// The lists in which Keras repeats an object's variables. Their order changes when a layer is frozen.
const LISTS: [&str; 4] = ["variables", "trainable_variables", "non_trainable_variables", KERAS_API];

/// The encoded object graph of a checkpoint, if it has one.
pub fn read_encoded(checkpoint: &mut Checkpoint<'_>) -> Result<Option<Bytes>> {
    if !checkpoint.contains(OBJECT_GRAPH) {
        return Ok(None);
    }
    let tensor = checkpoint.read(OBJECT_GRAPH, "")?;
    Ok(tensor.strings().first().map(|string| Bytes::copy_from_slice(string)))
}

impl ObjectGraph {
    fn object(&self, id: u32) -> Option<&Object> {
        self.nodes.get(id as usize)
    }

    fn child(&self, id: u32, name: &str) -> Option<u32> {
        self.object(id)?.children.iter().find(|child| child.local_name == name).map(|child| child.node_id as u32)
    }

    fn items(&self, list: u32) -> impl Iterator<Item = u32> {
        self.object(list).into_iter().flat_map(|list| &list.children).map(|item| item.node_id as u32)
    }

    /// The name of a variable's tensor, in the graph of a checkpoint.
    fn tensor(&self, id: u32) -> Option<&[u8]> {
        let value = self.object(id)?.attributes.iter().find(|attribute| attribute.name == "VARIABLE_VALUE")?;
        Some(value.checkpoint_key.as_bytes())
    }

    fn ids(&self) -> impl Iterator<Item = u32> {
        0..self.nodes.len() as u32
    }

    /// For each object, the one of `other` that a path of the same names leads to.
    fn counterparts(&self, other: &Self) -> HashMap<u32, u32> {
        let mut children = HashMap::default();
        let mut slots = HashMap::default();
        for (id, object) in other.ids().zip(&other.nodes) {
            children.extend(object.children.iter().map(|child| ((id, &*child.local_name), child.node_id as u32)));
            for slot in &object.slot_variables {
                let key = (id, slot.original_variable_node_id as u32, &*slot.slot_name);
                slots.insert(key, slot.slot_variable_node_id as u32);
            }
        }
        let mut found = HashMap::default();
        let mut direct = VecDeque::from([(ROOT, ROOT)]);
        let mut listed = VecDeque::new();
        while let Some((ours, theirs)) = direct.pop_front().or_else(|| listed.pop_front()) {
            let Some(object) = self.object(ours).filter(|_| !found.contains_key(&ours)) else { continue };
            found.insert(ours, theirs);
            for child in &object.children {
                let queue = if LISTS.contains(&&*child.local_name) { &mut listed } else { &mut direct };
                queue.extend(children.get(&(theirs, &*child.local_name)).map(|&id| (child.node_id as u32, id)));
            }
        }
        for (optimiser, object) in self.ids().zip(&self.nodes) {
            for slot in &object.slot_variables {
                let owners = found.get(&optimiser).zip(found.get(&(slot.original_variable_node_id as u32)));
                if let Some(&theirs) = owners.and_then(|(&a, &b)| slots.get(&(a, b, &*slot.slot_name))) {
                    found.insert(slot.slot_variable_node_id as u32, theirs);
                }
            }
        }
        found
    }

    /// All objects but those that only Keras's loader reaches. A layer's recurrent state is one of those, and is no weight
    /// although its flag is set.
    fn outside_keras_api(&self) -> HashSet<u32> {
        let mut pending = vec![ROOT];
        let mut reached = HashSet::default();
        while let Some(id) = pending.pop() {
            let Some(object) = self.object(id) else { continue };
            if !reached.insert(id) {
                continue;
            }
            let children = object.children.iter();
            pending.extend(children.filter(|child| child.local_name != KERAS_API).map(|child| child.node_id as u32));
        }
        reached
    }

    /// Whether each variable of a SavedModel is trainable, by the name of its tensor in the model's checkpoint.
    pub fn trainability<'a>(&self, checkpoint: &'a Self) -> HashMap<&'a [u8], bool> {
        // Keras leaves the flag set on the variables of a frozen layer, and takes them out of the layer's list.
        let lists = |id| self.child(id, "variables").zip(self.child(id, "trainable_variables"));
        let mut frozen = HashSet::default();
        for (all, trainable) in self.ids().filter_map(lists).collect::<HashSet<_>>() {
            let trainable: HashSet<u32> = self.items(trainable).collect();
            frozen.extend(self.items(all).filter(|id| !trainable.contains(id)));
        }
        let weights = self.outside_keras_api();
        let flag = |(ours, theirs)| {
            let is_trainable =
                weights.contains(&ours) && !frozen.contains(&ours) && self.object(ours)?.variable.as_ref()?.trainable;
            Some((checkpoint.tensor(theirs)?, is_trainable))
        };
        self.counterparts(checkpoint).into_iter().filter_map(flag).collect()
    }
}

/// Where another checkpoint of the same objects holds what a model's own checkpoint does.
#[derive(Default)]
pub struct TensorRenaming {
    /// The other's name for each of the model's tensors that it has.
    pub names: HashMap<Vec<u8>, Vec<u8>>,
    /// The tensors of a Keras model that are not among its weights: its optimiser's, metrics' and recurrent state.
    pub optional: HashSet<Vec<u8>>,
}

impl TensorRenaming {
    pub fn add(&mut self, own: &Bytes, other: &Bytes) -> Result<()> {
        let (own, other): (ObjectGraph, ObjectGraph) = (decode(own)?, decode(other)?);
        let names = |(ours, theirs)| Some((own.tensor(ours)?.to_vec(), other.tensor(theirs)?.to_vec()));
        self.names.extend(own.counterparts(&other).into_iter().filter_map(names));
        if let (Some(_), Some(weights)) = (own.child(ROOT, KERAS_API), own.child(ROOT, "variables")) {
            let weights: HashSet<u32> = own.items(weights).collect();
            let others = own.ids().filter(|id| !weights.contains(id));
            self.optional.extend(others.filter_map(|id| own.tensor(id)).map(<[u8]>::to_vec));
        }
        Ok(())
    }
}
