//! Runs stateful dataflow graphs: loops, branches, variables and recurrent state.
//!
//! Each module imports only those declared before it.

mod error;
mod process;

pub mod limits;

pub mod tensor;

mod kernels;

pub mod graph;

mod ir;

pub mod ops;

pub mod infer;

mod exec;

mod compile;

pub mod state;

pub mod scopes;

pub mod builder;

pub mod train;

pub mod layers;

pub mod formats;

pub mod draw;

mod ffi;

pub use error::{Error, ErrorKind, Result, choices};
pub use exec::profile::{Profile, ProfileEntry};
pub use kernels::{Budget, Canceller, SimdLevel};
pub use limits::Limit;
pub use state::{Plan, Request, State};
pub use tensor::{DType, Tensor, TensorView};
