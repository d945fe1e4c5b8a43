//! GraphDefs, meta graphs, SavedModels, checkpoints and ONNX models. Nothing outside this module knows protobuf.

mod atomic;
mod checkpoint;
mod dependence;
mod detect;
mod folder;
mod freeze;
mod gradients;
mod locate;
mod names;
mod onnx;
mod read_graph;
mod read_model;
mod restore_trace;
mod retired;
mod schema;
mod snapshot;
mod state;
mod text;
mod values;
mod variables;
mod wiring;
mod write_graph;
mod write_model;

pub use atomic::write_file;
pub use read_model::{Loaded, read_bytes, read_files, read_path};
pub use write_model::Export;
