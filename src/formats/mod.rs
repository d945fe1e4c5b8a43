//! TensorFlow's files: GraphDefs, meta graphs, SavedModels and checkpoints. Nothing outside this module knows protobuf.

mod checkpoint;
mod detect;
mod folder;
mod read_graph;
mod read_model;
mod restore_trace;
mod schema;
mod text;
mod values;
mod wiring;

pub use read_model::{Loaded, read_bytes, read_files, read_path};
