//! All that forks of a state share.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::recipe::Recipes;
use crate::graph::{Graph, Port, Signature};
use crate::ir::Constants;

/// A graph, with what the ways in know about it.
#[derive(Clone, Default)]
pub struct Model {
    /// The named nodes.
    pub graph: Graph,
    /// Named sets of inputs and outputs.
    pub signatures: BTreeMap<String, Signature>,
    /// Named, ordered lists of tensors.
    pub collections: BTreeMap<String, Vec<Port>>,
    parts: HashMap<TypeId, Arc<dyn Any + Send + Sync>>,
    recipes: OnceLock<Arc<Recipes>>,
    pub(crate) constants: Arc<Constants>,
}

impl Model {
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

    pub(super) fn recipes(&self) -> &Recipes {
        self.recipes.get_or_init(Arc::default)
    }

    pub(super) fn forget_programs(&mut self) {
        self.recipes.take();
    }
}
