//! The C API. Each export checks its arguments, calls the Rust API and writes the results, inside [`guard`].
#![allow(unsafe_code, non_camel_case_types)]
#![allow(clippy::missing_safety_doc, reason = "the header states the rules for pointers once")]

mod arguments;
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
