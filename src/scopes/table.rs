//! What a model holds of its scopes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::{Alias, Arg, Logic};
use crate::state::Model;
use base::error::{Result, bail, ensure, error};
use base::limits;
use base::process::Lazy;
use graph::Attrs;

#[derive(Clone, Debug)]
pub(super) enum Action {
    Op(Alias, Attrs),
    Nested(Logic),
    Return,
}

impl Action {
    pub fn op(alias: Alias, mut attrs: Attrs) -> Result<Self> {
        alias.signature.check_attrs(&mut attrs).map_err(|error| error.within(alias.signature.name))?;
        Ok(Self::Op(alias, attrs))
    }
}

/// One node of a scope.
#[derive(Clone, Debug)]
pub struct ScopeNode {
    /// Its id.
    pub id: i32,
    /// What it reads.
    pub args: Vec<Arg>,
    /// Whether runs leave its values in the variable space.
    pub kept: bool,
    pub(super) action: Action,
}

impl ScopeNode {
    /// The op that gives its outputs, or `while`, `if`, `scope` or `return`.
    pub fn op(&self) -> &'static str {
        match &self.action {
            Action::Op(alias, _) => alias.signature.name,
            Action::Nested(Logic::While { .. }) => "while",
            Action::Nested(Logic::If { .. }) => "if",
            Action::Nested(Logic::Once { .. }) => "scope",
            Action::Return => "return",
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct ScopeTable {
    scopes: BTreeMap<i32, Arc<Vec<ScopeNode>>>,
    /// Each node's scope, and its position there.
    places: HashMap<i32, (i32, usize)>,
    /// The external variables that have names, both ways.
    pub names: HashMap<Arg, Arc<str>>,
    pub named: HashMap<Arc<str>, Arg>,
}

impl ScopeTable {
    pub fn of(model: &Model) -> &Self {
        static EMPTY: Lazy<ScopeTable> = Lazy::new(ScopeTable::default);
        model.part().unwrap_or(&EMPTY)
    }

    pub fn ids(&self) -> impl Iterator<Item = i32> {
        self.scopes.keys().copied()
    }

    pub fn nodes(&self, scope: i32) -> Result<&[ScopeNode]> {
        let missing = || error!(NotFound, "there is no scope {scope}: it was forgotten, or never registered");
        self.scopes.get(&scope).map(|nodes| &nodes[..]).ok_or_else(missing)
    }

    fn nodes_mut(&mut self, scope: i32) -> &mut Vec<ScopeNode> {
        Arc::make_mut(self.scopes.entry(scope).or_default())
    }

    fn place(&self, node: i32) -> Result<(i32, usize)> {
        self.places.get(&node).copied().ok_or_else(|| error!(NotFound, "no scope has a node {node}"))
    }

    pub fn owner(&self, node: i32) -> Option<i32> {
        self.places.get(&node).map(|place| place.0)
    }

    pub fn node(&self, node: i32) -> Result<&ScopeNode> {
        let (scope, position) = self.place(node)?;
        Ok(&self.nodes(scope)?[position])
    }

    /// Fails unless each scope that `logic` runs exists.
    pub fn check_logic(&self, logic: Logic) -> Result<()> {
        for scope in logic.scopes() {
            self.nodes(scope)?;
        }
        Ok(())
    }

    pub fn register(&mut self, scope: i32) -> Result<()> {
        ensure!(!self.scopes.contains_key(&scope), AlreadyExists, "scope {scope} is registered; forget it first");
        self.scopes.insert(scope, Arc::default());
        Ok(())
    }

    /// Removes a scope, and gives the ids of its nodes.
    pub fn forget(&mut self, scope: i32) -> Result<BTreeSet<i32>> {
        let nodes: BTreeSet<i32> = self.nodes(scope)?.iter().map(|node| node.id).collect();
        for node in &nodes {
            self.places.remove(node);
        }
        self.scopes.remove(&scope);
        Ok(nodes)
    }

    pub fn append(&mut self, scope: i32, id: i32, action: Action, args: &[Arg]) -> Result<()> {
        let nodes = self.nodes(scope)?;
        ensure!(id > 0, InvalidArgument, "a node's id is positive, and {id} is not");
        if let Some(owner) = self.owner(id) {
            bail!(AlreadyExists, "node id {id} is in use, in scope {owner}");
        }
        if let Some(ScopeNode { id: end, action: Action::Return, .. }) = nodes.last() {
            bail!(Graph, "scope {scope} has its return, node {end}, which must be its last node");
        }
        if let Action::Nested(logic) = action {
            self.check_logic(logic)?;
        }
        ensure!(args.len() <= limits::EDGES, Limit, "a node has at most {} arguments", limits::EDGES);
        let args = args.iter().map(|arg| arg.checked()).collect::<Result<_>>()?;
        self.places.insert(id, (scope, nodes.len()));
        self.nodes_mut(scope).push(ScopeNode { id, args, kept: false, action });
        Ok(())
    }

    pub fn keep(&mut self, node: i32, keep: bool) -> Result<()> {
        let (scope, position) = self.place(node)?;
        self.nodes_mut(scope)[position].kept = keep;
        Ok(())
    }
}
