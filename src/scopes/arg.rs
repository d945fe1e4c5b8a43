//! The argument of a scope's node.

use std::fmt;

use base::error::{Result, ensure};

/// What a node reads. Id 0 is the variables of the running loop or branch, a positive id is a node, and a negative one
/// is an external variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arg {
    /// Whose value it is.
    pub id: i32,
    /// Which of that id's values.
    pub index: i32,
}

impl Arg {
    /// The pair `(id, index)`.
    pub const fn new(id: i32, index: i32) -> Self {
        Self { id, index }
    }

    /// One of the running loop's or branch's variables.
    pub const fn variable(index: i32) -> Self {
        Self::new(0, index)
    }

    pub(super) fn checked(self) -> Result<Self> {
        ensure!(self.index >= 0, InvalidArgument, "{self} has a negative index");
        Ok(self)
    }
}

impl fmt::Display for Arg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({},{})", self.id, self.index)
    }
}
