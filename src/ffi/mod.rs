//! The C API. Each export checks its arguments, calls the Rust API and writes the results, inside [`guard`].
//!
//! # The header's contract
//!
//! The header makes the C caller answer for each pointer that it passes, until the call returns. The safety comments
//! use these terms, and the helper beside each has the rule in its `# Safety` section. Every term also allows a pointer
//! that is null or misaligned, which the helper turns into an error.
//!
//! | a pointer | helper |
//! |---|---|
//! | is a C string | [`text`] |
//! | holds `n` items, or is readable for one | [`array`] |
//! | is a valid view | [`view::gs_view::tensor`] |
//! | is writable | [`out`] |
//! | has room for `n` items | [`results::fill`] |
#![allow(unsafe_code, non_camel_case_types)]
#![allow(clippy::missing_safety_doc, reason = "the header states the rules for pointers once")]

mod arguments;
mod contexts;
mod entries;
mod host;
mod registry;
mod results;
#[allow(dead_code, reason = "its constants are for the header")]
mod status;
#[allow(dead_code, reason = "its constants are for the header")]
mod view;

mod attrs;
mod build;
mod build_blocks;
mod build_variables;
mod custom;
mod default;
mod files;
mod graph;
mod layers;
#[allow(dead_code, reason = "its constants are for the header")]
mod limits;
mod node;
mod picture;
mod plan;
mod profile;
#[allow(dead_code, reason = "its constants are for the header")]
mod scopes;
mod state;
mod stream;
mod tensor;
mod train;
mod variables;

use arguments::{array, count, out, text};
use status::{gs_status, guard};
