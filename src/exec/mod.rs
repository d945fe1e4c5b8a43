//! Programs, and the machines that run them.
#![allow(unsafe_code)]

pub mod control;
mod machine;

pub use machine::{Machine, Program};
