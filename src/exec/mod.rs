//! Programs, and the machines that run them.
#![allow(unsafe_code)]

pub mod control;
mod machine;
pub mod profile;

pub use machine::{Machine, Program};
