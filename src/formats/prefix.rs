//! Puts a prefix before a model's names, so that it can share a state with another.

use std::sync::Arc;

use foldhash::HashMap;

use super::loaded::Loaded;
use base::error::{Result, ensure};
use graph::{Attr, Function, Graph, Node, VariableKey};
use ops::tables::TableDecl;

impl Loaded {
    /// The model with `prefix/` before the name of each node, tensor, variable and signature.
    pub fn prefixed(mut self, prefix: &str) -> Result<Self> {
        let stem = prefix.strip_suffix('/').unwrap_or(prefix);
        let is_plain = !stem.is_empty() && !stem.starts_with('^') && !stem.contains([':', '\0']);
        ensure!(is_plain, InvalidArgument, "the prefix {prefix:?} is empty, starts with ^ or holds a colon or a NUL");
        let mut renamer = Prefixer { prefix: format!("{stem}/"), ..Prefixer::default() };
        let mut graph = Graph::default();
        for (_, node) in self.graph.iter() {
            let mut node = renamer.with_own_resources(node).unwrap_or_else(|| node.clone());
            node.name = renamer.name(&node.name).into();
            for name in node.tensor_names.iter_mut().filter(|name| !name.is_empty()) {
                *name = renamer.name(name).into();
            }
            graph.add(node)?;
        }
        self.graph = graph;
        for (key, _) in &mut self.variables {
            *key = renamer.key(key).into();
        }
        self.signatures = self.signatures.into_iter().map(|(name, it)| (renamer.name(&name), it)).collect();
        self.origins = self.origins.into_iter().map(|origin| origin.prefixed(&renamer.prefix)).collect();
        Ok(self)
    }
}

#[derive(Default)]
struct Prefixer {
    prefix: String,
    /// The new key of each variable.
    keys: HashMap<String, String>,
    /// The new form of each function, by the address of the old, which the model keeps alive.
    functions: HashMap<*const Function, Arc<Function>>,
}

impl Prefixer {
    fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn key(&self, key: &str) -> String {
        match VariableKey::parse(key) {
            VariableKey::RandomCounter(seeds, path) => VariableKey::RandomCounter(seeds, &self.name(path)).spelled(),
            VariableKey::Table(name) if !self.keys.contains_key(key) => VariableKey::Table(&self.name(name)).spelled(),
            _ => self.keys.get(key).cloned().unwrap_or_else(|| self.name(key)),
        }
    }

    /// The node with new names for what it shares with others by name: variables, tables and frames. None if it has none.
    fn with_own_resources(&mut self, node: &Node) -> Option<Node> {
        let mut changed: Option<Node> = None;
        let mut set = |name: &str, value: Attr| changed.get_or_insert_with(|| node.clone()).attrs.set(name, value);
        let shares_own_name = node.is_variable() || node.attrs.get("use_node_name_sharing") == Some(&true.into());
        if shares_own_name || node.attrs.text("shared_name").is_some() {
            set("shared_name", self.name(node.shared_name()).as_str().into());
        }
        if let Some(frame) = node.attrs.text("frame_name") {
            set("frame_name", self.name(frame).as_str().into());
        }
        for (name, attr) in node.attrs.iter().filter(|(_, attr)| attr.functions().next().is_some()) {
            let new = self.attr(attr);
            if new.functions().zip(attr.functions()).any(|(new, old)| !Arc::ptr_eq(new, old)) {
                set(name, new);
            }
        }
        match &changed {
            Some(new) if node.is_variable() => {
                _ = self.keys.insert(node.variable_key().into(), new.variable_key().into())
            }
            Some(new) if TableDecl::is_declared_by(node) => {
                let [old, new] = [node, new].map(|node| VariableKey::Table(&node.variable_key()).spelled());
                self.keys.insert(old, new);
            }
            _ => {}
        }
        changed
    }

    fn attr(&mut self, attr: &Attr) -> Attr {
        match attr {
            Attr::List(values) => Attr::List(values.iter().map(|value| self.attr(value)).collect()),
            Attr::Func(function) => self.function(function).into(),
            other => other.clone(),
        }
    }

    fn function(&mut self, old: &Arc<Function>) -> Arc<Function> {
        if let Some(known) = self.functions.get(&Arc::as_ptr(old)) {
            return known.clone();
        }
        let mut new = old.clone();
        for (id, node) in old.graph.iter() {
            if let Some(node) = self.with_own_resources(node) {
                *Arc::make_mut(&mut new).graph.node_mut(id) = node;
            }
        }
        self.functions.insert(Arc::as_ptr(old), new.clone());
        new
    }
}
