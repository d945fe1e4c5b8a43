//! Builds the nested `If` nodes of an acyclic function.

use std::sync::Arc;

use foldhash::HashMap;

use super::liveness::{Guarded, ItemRole, analyse};
use super::schedule::{Scheduled, schedule};
use super::{Nesting, add, add_param, generated};
use crate::annotations::ONE_ELEMENT;
use crate::{Attrs, Function, Node, NodeId, Port};
use base::error::Result;
use base::sort::ColdSort;

/// The needed part of `function`, with `If` in place of `Switch` and `Merge`.
pub(super) fn build(function: &Function, nesting: &mut Nesting) -> Result<Function> {
    let guarded = analyse(function)?;
    let root = BranchScope {
        function: Function { name: function.name.clone(), ..Function::default() },
        ..BranchScope::default()
    };
    let homes = vec![(ROOT, Guarded::NO_VALUE); guarded.items.len()];
    let mut tree =
        ScopeTree { guarded: &guarded, scopes: vec![root], ifs: Vec::new(), homes, known: HashMap::default() };
    let ids = (0..guarded.items.len() as u32).map(NodeId);
    let members: Vec<NodeId> = ids.filter(|id| guarded.items[id.index()].role != ItemRole::Leaf).collect();
    tree.place(ROOT, &members)?;
    tree.connect(&members)?;
    tree.finish(nesting)
}

const ROOT: usize = 0;

/// The whole function, or a branch.
#[derive(Default)]
struct BranchScope {
    function: Function,
    /// The `If` nodes around it, outermost first, each with the branch that leads here.
    path: Vec<(usize, usize)>,
}

#[derive(Clone, Copy)]
struct If {
    scope: usize,
    node: NodeId,
    predicate: Port,
    /// The scope of its first branch. That of the other is the next.
    then: usize,
}

struct ScopeTree<'a> {
    guarded: &'a Guarded,
    scopes: Vec<BranchScope>,
    ifs: Vec<If>,
    /// The scope of each item, and its first output there.
    homes: Vec<(usize, Port)>,
    /// What stands for an item's output in a scope that is not its home.
    known: HashMap<(usize, Port), Port>,
}

impl ScopeTree<'_> {
    fn function(&mut self, scope: usize) -> &mut Function {
        &mut self.scopes[scope].function
    }

    /// Gives each of `members` a node in `scope` or below it, with no edges yet.
    fn place(&mut self, scope: usize, members: &[NodeId]) -> Result<()> {
        for step in schedule(self.guarded, members, self.scopes[scope].path.len()) {
            match step {
                Scheduled::Item(id) => {
                    let node = &self.guarded.items[id.index()].node;
                    let node = Node { inputs: Default::default(), controls: Vec::new(), ..node.clone() };
                    let placed = add(&mut self.function(scope).graph, node)?;
                    self.homes[id.index()] = (scope, placed.output(0));
                }
                Scheduled::If(predicate, group) => self.place_if(scope, predicate, &group)?,
            }
        }
        Ok(())
    }

    fn place_if(&mut self, scope: usize, predicate: Port, group: &[NodeId]) -> Result<()> {
        let Guarded { items, guards, .. } = self.guarded;
        let depth = self.scopes[scope].path.len();
        let [mut then, mut otherwise, mut choices] = [const { Vec::new() }; 3];
        for &id in group {
            match guards.tests(items[id.index()].guard).get(depth) {
                Some(test) if test.holds => then.push(id),
                Some(_) => otherwise.push(id),
                None => choices.push(id),
            }
        }
        let name = match choices.first() {
            Some(choice) => items[choice.index()].node.name.clone(),
            None => format!("{}/if", items[predicate.node.index()].node.name).into(),
        };
        // The place of the predicate is kept, as are those of the choices among the results.
        let node = generated(name.clone(), "If", &[Guarded::NO_VALUE], Attrs::new().with(ONE_ELEMENT, true));
        let node = add(&mut self.function(scope).graph, Node { generated: choices.is_empty(), ..node })?;
        for (slot, choice) in choices.iter().enumerate() {
            self.homes[choice.index()] = (scope, node.output(slot));
        }
        let first = self.scopes.len();
        for side in ["then", "else"] {
            let path = self.scopes[scope].path.iter().copied().chain([(self.ifs.len(), self.scopes.len())]).collect();
            let results = vec![Guarded::NO_VALUE; choices.len()];
            let function = Function { name: format!("{name}/{side}"), results, ..Function::default() };
            self.scopes.push(BranchScope { function, path });
        }
        self.ifs.push(If { scope, node, predicate, then: first });
        self.place(first, &then)?;
        self.place(first + 1, &otherwise)
    }

    /// Adds every edge.
    fn connect(&mut self, members: &[NodeId]) -> Result<()> {
        let mut branches = HashMap::default();
        for If { scope, node, predicate, then } in self.ifs.clone() {
            let predicate = self.read(predicate, scope)?;
            self.function(scope).graph.node_mut(node).inputs[0] = predicate;
            branches.insert((scope, node), then);
        }
        for &id in members {
            let node = &self.guarded.items[id.index()].node;
            let (scope, home) = self.homes[id.index()];
            if let Some(&then) = branches.get(&(scope, home.node)) {
                for (branch, &input) in (then..).zip(&node.inputs[1..]) {
                    let result = self.read(input, branch)?;
                    self.function(branch).results[home.index as usize] = result;
                }
            } else {
                let inputs = node.inputs.iter().map(|&input| self.read(input, scope)).collect::<Result<_>>()?;
                self.function(scope).graph.node_mut(home.node).inputs = inputs;
            }
            for &before in &node.controls {
                self.order(before, id);
            }
        }
        let Guarded { params, results, effects, .. } = self.guarded;
        let results = results.iter().map(|&port| self.read(port, ROOT)).collect::<Result<_>>()?;
        let outermost = |ids: &[NodeId]| ids.iter().map(|&id| self.around(id, 0).1).collect();
        let (params, effects) = (outermost(params), outermost(effects));
        let root = self.function(ROOT);
        root.params = params;
        root.results = results;
        root.effects = effects;
        Ok(())
    }

    /// The node of an item if it is `depth` deep, else the `If` at that depth which holds it; each with its scope.
    fn around(&self, item: NodeId, depth: usize) -> (usize, NodeId) {
        let (scope, home) = self.homes[item.index()];
        self.scopes[scope].path.get(depth).map_or((scope, home.node), |&(k, _)| (self.ifs[k].scope, self.ifs[k].node))
    }

    /// Puts a control edge into the innermost scope that holds both items.
    fn order(&mut self, before: NodeId, after: NodeId) {
        let path = |item: NodeId| &self.scopes[self.homes[item.index()].0].path;
        let depth = path(before).iter().zip(path(after)).take_while(|(a, b)| a == b).count();
        let ((scope, before), (_, after)) = (self.around(before, depth), self.around(after, depth));
        if before != after {
            self.function(scope).graph.node_mut(after).controls.push(before);
        }
    }

    /// An item's output as `scope` sees it: returned from the branches below, or passed in from the scopes around.
    fn read(&mut self, port: Port, scope: usize) -> Result<Port> {
        if let Some(&known) = self.known.get(&(scope, port)) {
            return Ok(known);
        }
        let item = &self.guarded.items[port.node.index()];
        let (home, first) = self.homes[port.node.index()];
        let (path, to_home) = (&self.scopes[scope].path, &self.scopes[home].path);
        let seen = if item.role == ItemRole::Leaf {
            add(&mut self.function(scope).graph, item.node.clone())?.output(0)
        } else if home == scope {
            return Ok(Port { index: first.index + port.index, ..first });
        } else if let Some(&(owner, _)) = path.last().filter(|_| !to_home.starts_with(path)) {
            let If { scope: outer, node, then, .. } = self.ifs[owner];
            let argument = self.read(port, outer)?;
            self.function(outer).graph.node_mut(node).inputs.push(argument);
            for branch in [then, then + 1] {
                let param = add_param(self.function(branch), &item.node, port.index, Attrs::new())?;
                self.known.insert((branch, port), param);
            }
            self.known[&(scope, port)]
        } else {
            let (owner, source) = to_home[path.len()];
            let If { node, then, .. } = self.ifs[owner];
            let slot = self.function(then).results.len();
            for branch in [then, then + 1] {
                let result = self.read(if branch == source { port } else { Guarded::NO_VALUE }, branch)?;
                self.function(branch).results.push(result);
            }
            node.output(slot)
        };
        self.known.insert((scope, port), seen);
        Ok(seen)
    }

    /// Hands each branch to its `If`, innermost first.
    fn finish(mut self, nesting: &mut Nesting) -> Result<Function> {
        while let Some(If { scope, node, then, .. }) = self.ifs.pop() {
            for (branch, name) in (then..).zip(["then_branch", "else_branch"]) {
                let attr = nesting.nest(Arc::new(self.close(branch)))?;
                self.function(scope).graph.node_mut(node).attrs.set(name, attr);
            }
        }
        Ok(self.close(ROOT))
    }

    fn close(&mut self, scope: usize) -> Function {
        let mut function = std::mem::take(self.function(scope));
        for id in (0..function.graph.len() as u32).map(NodeId) {
            let controls = &mut function.graph.node_mut(id).controls;
            controls.cold_sort();
            controls.dedup();
        }
        // TensorFlow runs every node that is alive, read or not.
        function.keep_unread();
        function
    }
}
