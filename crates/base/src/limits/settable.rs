//! The limits that a state sets.

use std::fmt::Display;

use super::account::Account;
use crate::error::{Result, ensure};

/// A bound that `State::set_limit` moves. The numbers are the C API's and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum Limit {
    /// The bytes that the state holds at one time: constants, variables, its plans' memory, and open files.
    Memory = 0,
    /// The bytes of each file that it reads.
    FileBytes = 1,
    /// How deep the messages of a text file nest.
    MessageNesting = 2,
    /// How deep loops, branches and function calls nest.
    Nesting = 3,
    /// The nodes of a file, and those of a plan with every function inlined.
    Nodes = 4,
    /// The axes of a tensor.
    Rank = 5,
}

impl Limit {
    /// Every limit, in order of number.
    pub const ALL: [Self; 6] =
        [Self::Memory, Self::FileBytes, Self::MessageNesting, Self::Nesting, Self::Nodes, Self::Rank];

    /// What it counts, its value in a new state, and the most that it can be.
    const fn row(self) -> (&'static str, usize, usize) {
        const ANY: usize = i64::MAX as usize;
        match self {
            Self::Memory => ("bytes of memory", super::TENSOR_BYTES, ANY),
            Self::FileBytes => ("bytes a file", super::TENSOR_BYTES, ANY),
            Self::MessageNesting => ("nested messages", super::TEXT_NESTING, super::TEXT_NESTING),
            Self::Nesting => ("nested scopes", super::NESTING, super::NESTING),
            Self::Nodes => ("nodes", super::NODES / 4, super::NODES),
            Self::Rank => ("axes", super::RANK, super::RANK),
        }
    }

    /// Its value in a new state.
    pub const fn initial(self) -> usize {
        self.row().1
    }

    /// The most that it can be set to.
    pub const fn ceiling(self) -> usize {
        self.row().2
    }

    pub(super) fn unit(self) -> &'static str {
        self.row().0
    }

    /// Its value in the state that this thread is working for.
    #[doc(hidden)]
    pub fn now(self) -> usize {
        Account::with_current(|account| account.map_or(self.initial(), |account| account.limit(self)))
    }

    /// Fails if `amount` is past [`Limit::now`]. `what` is the subject of the message.
    #[doc(hidden)]
    pub fn check(self, amount: usize, what: impl Display) -> Result<()> {
        let most = self.now();
        ensure!(amount <= most, Limit, "{what} is past the limit of {most} {}", self.unit());
        Ok(())
    }
}

/// Fails for a tensor with more axes than [`Limit::Rank`].
pub fn check_rank(rank: usize) -> Result<()> {
    Limit::Rank.check(rank, format_args!("rank {rank}"))
}
