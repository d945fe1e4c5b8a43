//! What every other crate stands on: the error type, limits, tensors, and the tables that a process shares.

pub mod cache;
pub mod error;
pub mod limits;
mod nearest;
pub mod process;
pub mod sort;
pub mod tensor;
