//! GraphDefs, meta graphs, SavedModels, checkpoints and ONNX models. Nothing outside this module knows protobuf.

mod assets;
mod atomic;
mod checkpoint;
mod counters;
mod dependence;
mod detect;
mod folder;
mod freeze;
mod gradients;
mod init;
mod locate;
mod names;
mod objects;
mod onnx;
mod origin;
mod read_graph;
mod read_model;
mod restore_trace;
mod retired;
mod saver;
mod schema;
mod snapshot;
mod state;
mod text;
mod trainable;
mod values;
mod variables;
mod wiring;
mod write_graph;
mod write_meta;
mod write_model;

pub use atomic::write_file;
pub use origin::Origin;
pub use read_model::{Loaded, read_bytes, read_files, read_path};
pub use write_model::Export;
