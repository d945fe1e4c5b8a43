//! Builds graphs by name: any op, checked as it is added, with variables, loops and branches.
//!
//! ```
//! use graphstate::{DType, Plan, Request, State, Tensor, graph::Attrs, tensor::PartialShape};
//!
//! let state = State::new();
//! state.build(|b| {
//!     let x = b.placeholder("x", DType::F32, PartialShape::new(&[-1]))?;
//!     let two = b.scalar(2f32)?;
//!     b.op_named("y", "Mul", &[x, two], Attrs::new())
//! })?;
//! let mut plan = Plan::new(&state, Request::new().feed("x").fetch("y"));
//! let x = Tensor::new(&[2], &[1f32, 3.0])?;
//! assert_eq!(plan.run(&[x.view()])?.get(0)?.values::<f32>()?, [2.0, 6.0]);
//! # Ok::<(), graphstate::Error>(())
//! ```

mod blocks;
mod context;
mod default;
mod eager;
mod flow;
mod initialiser;
mod lookup;
mod nodes;
mod shorthand;
mod state_pairs;
mod value;
mod variables;

use std::sync::Arc;

pub use context::{Context, VariableScope};
pub(crate) use default::Defaults;
pub use initialiser::Initialiser;
pub use lookup::Lookup;
pub use value::Value;
pub use variables::{TRAINABLE_VARIABLES, VARIABLES, Variable};
pub(crate) use variables::{UNKNOWN_TRAINABILITY, trainability};

use crate::state::{Inside, Model, State};
use base::error::Result;
use graph::{Node, NodeId, Port, VariableKey};

/// Adds nodes to a state's graph, or to the loop, branch or function that is open. [`State::build`] lends one.
///
/// A call that fails adds nothing.
pub struct Builder<'a> {
    state: &'a State,
    model: &'a mut Model,
    context: &'a mut Context,
    undo: Vec<Undo>,
}

/// What the builder keeps beside a graph.
#[derive(Clone, Default)]
struct BuilderState {
    is_eager: bool,
    eager: eager::EagerState,
    seed: i64,
    /// The count of random ops that have taken a seed from `seed`.
    draws: i64,
}

/// A change other than a new node, with what it replaced.
enum Undo {
    Collected(String, Port),
    Replaced(NodeId, Arc<Node>),
    Signature(String),
    Initialised(Arc<str>, Option<base::tensor::Tensor>),
    /// A random op took the next seed.
    SeedDrawn,
}

/// A point that the graph can go back to.
struct Savepoint {
    nodes: usize,
    undo: usize,
    context: context::ContextSavepoint,
}

impl State {
    /// Lends a builder to `code`. If that fails the graph is as it was, though eager assignments stay made.
    ///
    /// Builds take turns, and plans of this state wait for them. One that `code` itself runs fails as busy if it has to
    /// compile, and so does an import, a restore, a save, an export or an edit of this state. `code` must not otherwise
    /// use the state's graph, as a fork does.
    pub fn build<T>(&self, code: impl FnOnce(&mut Builder<'_>) -> Result<T>) -> Result<T> {
        self.build_in(&mut Context::default(), code)
    }

    /// As [`State::build`], with scopes and blocks that stay open in `context` from call to call.
    pub fn build_in<T>(&self, context: &mut Context, code: impl FnOnce(&mut Builder<'_>) -> Result<T>) -> Result<T> {
        let inside = Inside::enter(self)?;
        inside.edit(|model| Builder { state: self, model, context, undo: Vec::new() }.atomically(code))
    }

    /// Lends a view of the graph. Unlike a build, it does not make plans recompile. An import or an edit of this state
    /// inside `code` fails as busy.
    pub fn look<T>(&self, code: impl FnOnce(Lookup<'_>) -> Result<T>) -> Result<T> {
        self.look_in(&Context::default(), code)
    }

    /// As [`State::look`], with the blocks that are open in `context`.
    pub fn look_in<T>(&self, context: &Context, code: impl FnOnce(Lookup<'_>) -> Result<T>) -> Result<T> {
        let _inside = Inside::enter(self)?;
        self.read(|model| code(Lookup { model, blocks: &context.blocks }))
    }

    /// Clears the nodes, collections, signatures and values of the named graph. Eager mode stays as it is.
    pub fn reset(&self) -> Result<()> {
        let inside = Inside::enter(self)?;
        inside.edit(|model| {
            (model.graph, model.collections, model.signatures, model.imports) = Default::default();
            model.types = Default::default();
            model.begin_generation();
            let builder_state = model.part_mut::<BuilderState>();
            *builder_state = BuilderState { is_eager: builder_state.is_eager, ..BuilderState::default() };
            let mut cleared = self.variables().keys();
            cleared.retain(|key| !matches!(VariableKey::parse(key), VariableKey::Numbered(..)));
            self.variables().put_all(cleared.iter().map(|key| (key.clone(), None)));
            for key in &cleared {
                self.variables().remove(key);
            }
            Ok(())
        })
    }
}

impl Builder<'_> {
    /// Runs `code`, and takes back all that it added if it fails.
    pub fn atomically<T>(&mut self, code: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let savepoint =
            Savepoint { nodes: self.model.graph.len(), undo: self.undo.len(), context: self.context.savepoint() };
        let result = code(self);
        if result.is_err() {
            self.roll_back(&savepoint);
        }
        result
    }

    #[cold]
    fn roll_back(&mut self, savepoint: &Savepoint) {
        for undo in self.undo.split_off(savepoint.undo).into_iter().rev() {
            match undo {
                Undo::Collected(name, port) => {
                    // A rewind may have taken it out already.
                    if let Some(list) = self.model.collections.get_mut(&name)
                        && list.last() == Some(&port)
                    {
                        list.pop();
                        if list.is_empty() {
                            self.model.collections.remove(&name);
                        }
                    }
                }
                Undo::Replaced(id, node) if id.index() < self.model.graph.len() => {
                    // A node that took the name since is one of those that go.
                    if let Some(holder) = self.model.graph.find(&node.name).filter(|holder| *holder != id) {
                        let name = self.model.graph.unique_name(&node.name);
                        let renamed = Node { name, ..self.model.graph[holder].clone() };
                        _ = self.model.graph.replace(holder, Arc::new(renamed));
                    }
                    _ = self.model.graph.replace(id, node);
                }
                Undo::Replaced(..) => {}
                Undo::Signature(name) => _ = self.model.signatures.remove(&name),
                Undo::Initialised(key, old) => variables::restore(self.state, &key, old),
                Undo::SeedDrawn => self.builder_state_mut().draws -= 1,
            }
        }
        self.truncate(savepoint.nodes);
        self.context.roll_back(&savepoint.context);
    }

    fn truncate(&mut self, nodes: usize) {
        if nodes < self.model.graph.len() {
            self.model.graph.truncate(nodes);
            self.model.types.0.get_mut().truncate(nodes);
            self.builder_state_mut().eager.truncate(nodes);
        }
    }

    fn builder_state(&self) -> Option<&BuilderState> {
        self.model.part()
    }

    fn builder_state_mut(&mut self) -> &mut BuilderState {
        self.model.part_mut()
    }

    /// What a way in that builds on this one keeps beside the graph. A failed build does not undo changes to it.
    pub(crate) fn part_mut<T: std::any::Any + Clone + Default + Send + Sync>(&mut self) -> &mut T {
        self.model.part_mut()
    }

    /// The state's variable space.
    pub fn values(&self) -> &crate::state::Variables {
        self.state.variables()
    }
}
