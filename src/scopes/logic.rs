//! The ways in which scopes run: as a loop, as a branch or straight through.

use std::fmt;

use crate::state::State;
use base::error::{Result, bail};

/// How scopes run. A [`Plan`](crate::Plan) of it takes the variables `(0, e)` as its inputs and gives them back, and
/// leaves them in the variable space.
///
/// A condition's predicate is output 0 of its last node: one element, true when it is not zero. The other scopes may
/// read the condition's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logic {
    /// Tests, runs the body, and tests again. A variable may change its shape between trips, but not its dtype.
    While {
        /// The scope that tests.
        cond: i32,
        /// The scope that repeats.
        body: i32,
    },
    /// Runs the chosen branch only. One that has no return yields its last node's outputs.
    If {
        /// The scope that chooses.
        cond: i32,
        /// The scope for a true predicate.
        then_scope: i32,
        /// The scope for a false one.
        else_scope: i32,
    },
    /// Runs one scope straight through, as a branch.
    Once {
        /// That scope.
        scope: i32,
    },
}

impl Logic {
    /// What libnd4j means by a logic number and a list of scopes, all of which must exist in `state`: 0 is a while of
    /// condition and body, 20 is an if of condition, false branch and true branch, and 10 runs nothing.
    pub fn numbered(state: &State, number: i32, scopes: &[i32]) -> Result<Option<Self>> {
        let logic = match (number, scopes) {
            (0, &[cond, body]) => Some(Self::While { cond, body }),
            (20, &[cond, else_scope, then_scope]) => Some(Self::If { cond, then_scope, else_scope }),
            (10, _) => None,
            (0, _) => bail!(InvalidArgument, "a while takes 2 scopes (condition, body), not {}", scopes.len()),
            (20, _) => bail!(InvalidArgument, "an if takes 3 scopes (condition, false, true), not {}", scopes.len()),
            _ => bail!(Unsupported, "there is no logic number {number}; 0 is while, 20 is if, and 10 checks scopes"),
        };
        scopes.iter().try_for_each(|&scope| state.scopes().size(scope).map(drop))?;
        Ok(logic)
    }

    /// Fails unless `state` has its scopes.
    pub fn check(self, state: &State) -> Result<()> {
        state.scopes().read(|table| table.check_logic(self))
    }

    pub(super) fn scopes(self) -> Vec<i32> {
        match self {
            Self::While { cond, body } => vec![cond, body],
            Self::If { cond, then_scope, else_scope } => vec![cond, then_scope, else_scope],
            Self::Once { scope } => vec![scope],
        }
    }
}

impl fmt::Display for Logic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::While { cond, body } => write!(f, "while scope {cond} do scope {body}"),
            Self::If { cond, then_scope, else_scope } => {
                write!(f, "if scope {cond} then scope {then_scope} else scope {else_scope}")
            }
            Self::Once { scope } => write!(f, "run scope {scope}"),
        }
    }
}
