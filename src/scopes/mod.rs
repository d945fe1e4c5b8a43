//! Scopes: lists of numbered nodes that run as a loop, as a branch or straight through, as in libnd4j's GraphState.
//!
//! ```
//! use graphstate::graph::Attrs;
//! use graphstate::scopes::{Arg, Logic};
//! use graphstate::{Plan, State, Tensor};
//!
//! // while x < limit { x = x + x }
//! let (x, limit) = (Arg::variable(0), Arg::variable(1));
//! let state = State::new();
//! let scopes = state.scopes();
//! scopes.register(1)?;
//! scopes.attach(1, 10, "Less", &[x, limit], Attrs::new())?;
//! scopes.register(2)?;
//! scopes.attach(2, 20, "Add", &[x, x], Attrs::new())?;
//! scopes.define_return(2, 21, &[Arg::new(20, 0)])?;
//!
//! let mut plan = Plan::new(&state, Logic::While { cond: 1, body: 2 });
//! let outputs = plan.run(&[Tensor::scalar(3)?.view(), Tensor::scalar(100)?.view()])?;
//! assert_eq!(outputs.get(0)?.values::<i32>()?, [192]);
//! # Ok::<(), graphstate::Error>(())
//! ```

mod aliases;
mod arg;
mod control_flow;
mod convert;
mod function_builder;
mod logic;
mod space;
mod table;

pub use arg::Arg;
pub use logic::Logic;
pub use space::{Key, Totals, VariableSpace};
pub use table::ScopeNode;

use aliases::Alias;
use table::{Action, ScopeTable};

use crate::state::State;
use base::error::Result;
use graph::{Attrs, Function};

/// The scopes of a state. Scope ids are any numbers; node ids are positive, and unique in the state.
#[derive(Clone, Copy)]
pub struct Scopes<'a>(&'a State);

impl State {
    /// Its scopes.
    pub fn scopes(&self) -> Scopes<'_> {
        Scopes(self)
    }

    /// Its variables, as scopes know them: by id and index, or by name.
    pub fn space(&self) -> VariableSpace<'_> {
        VariableSpace(self)
    }
}

impl Scopes<'_> {
    fn read<T>(self, look: impl FnOnce(&ScopeTable) -> T) -> T {
        self.0.read(|model| look(ScopeTable::of(model)))
    }

    fn append(self, scope: i32, node: i32, action: Result<Action>, args: &[Arg]) -> Result<()> {
        let action = action.map_err(|error| error.within(format_args!("node {node} of scope {scope}")))?;
        self.0.edit(|model| model.part_mut::<ScopeTable>().append(scope, node, action, args))
    }

    /// Makes an empty scope. An id in use is an error.
    pub fn register(self, scope: i32) -> Result<()> {
        self.0.edit(|model| model.part_mut::<ScopeTable>().register(scope))
    }

    /// Whether a scope exists.
    pub fn has(self, scope: i32) -> bool {
        self.read(|table| table.nodes(scope).is_ok())
    }

    /// The ids of all the scopes, in order.
    pub fn ids(self) -> Vec<i32> {
        self.read(|table| table.ids().collect())
    }

    /// The count of a scope's nodes, its return included.
    pub fn size(self, scope: i32) -> Result<usize> {
        self.read(|table| table.nodes(scope).map(<[_]>::len))
    }

    /// A scope's nodes, in order.
    pub fn nodes(self, scope: i32) -> Result<Vec<ScopeNode>> {
        self.read(|table| table.nodes(scope).map(<[_]>::to_vec))
    }

    /// One node, whichever scope it is in.
    pub fn node(self, node: i32) -> Result<ScopeNode> {
        self.read(|table| table.node(node).cloned())
    }

    /// Removes a scope, its nodes and their kept values. Their ids are free again.
    pub fn forget(self, scope: i32) -> Result<()> {
        let nodes = self.0.edit(|model| model.part_mut::<ScopeTable>().forget(scope))?;
        self.0.space().drop_nodes(&nodes);
        Ok(())
    }

    /// Appends an op, by TensorFlow's name or by one of libnd4j's lower-case ones. Its arguments are checked when the
    /// scope runs. A reduction that is given no axes reduces them all.
    pub fn attach(self, scope: i32, node: i32, op: &str, args: &[Arg], attrs: Attrs) -> Result<()> {
        self.append(scope, node, Alias::named(op).and_then(|alias| Action::op(alias, attrs)), args)
    }

    /// Appends an op by libnd4j's type and number.
    pub fn attach_numbered(self, scope: i32, node: i32, op: (i32, i32), args: &[Arg], attrs: Attrs) -> Result<()> {
        self.append(scope, node, Alias::numbered(op.0, op.1).and_then(|alias| Action::op(alias, attrs)), args)
    }

    /// Appends a loop, a branch or a run of another scope. `args` are its variables, and its outputs are what they end
    /// as. The scopes that it runs may also read the nodes before it.
    pub fn attach_logic(self, scope: i32, node: i32, logic: Logic, args: &[Arg]) -> Result<()> {
        self.append(scope, node, Ok(Action::Nested(logic)), args)
    }

    /// Ends a scope: `args[e]` becomes variable `e`, all at once, and later variables keep their values.
    pub fn define_return(self, scope: i32, node: i32, args: &[Arg]) -> Result<()> {
        self.append(scope, node, Ok(Action::Return), args)
    }

    /// Makes runs leave the last value of each of a node's outputs in the variable space, or stops that and drops them.
    pub fn keep(self, node: i32, keep: bool) -> Result<()> {
        self.0.edit(|model| model.part_mut::<ScopeTable>().keep(node, keep))?;
        if !keep {
            self.0.space().drop_nodes(&[node].into());
        }
        Ok(())
    }

    /// One scope as a function from this many variables to what they end as. The scopes that it runs are functions in
    /// its nodes. The arguments beside it are the nodes of other scopes that it reads: its further parameters.
    pub fn function(self, scope: i32, variables: usize) -> Result<(Function, Vec<Arg>)> {
        self.read(|table| convert::Converter::new(table).function(scope, variables))
    }
}
