//! Runs stateful dataflow graphs: loops, branches, variables and recurrent state.
//!
//! Each module imports only those declared before it.

mod error;
pub mod limits;

pub mod tensor;

mod kernels;

pub mod graph;

mod ir;

pub mod ops;

pub mod formats;

pub use error::{Error, ErrorKind, Result};
pub use tensor::{DType, Tensor, TensorView};
