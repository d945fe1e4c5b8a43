//! Programs, and the machines that run them.
#![allow(unsafe_code)]

pub mod control;
mod domain;
mod machine;
pub mod profile;
pub mod ranged;
pub mod text;

pub use domain::{Domain, Guards, SymbolSource};
pub use machine::{Loan, Machine, Program};

/// The user's nodes that a step does the work of.
pub type StepOrigin = smallvec::SmallVec<[std::sync::Arc<graph::Node>; 1]>;
