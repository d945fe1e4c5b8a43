//! Runs stateful dataflow graphs: loops, branches, variables and recurrent state.
//!
//! This crate has states, plans and the ways in and out. Each module imports only those declared before it, and the
//! crates under `crates/`, whose items are public only where they are named here.
#![warn(missing_docs)]

pub mod infer;

pub mod state;

pub mod scopes;

pub mod builder;

pub mod train;

pub mod layers;

pub mod formats;

pub mod draw;

mod ffi;

pub use base::error::{Error, ErrorKind, Result, choices, nearest};
pub use base::limits::Limit;
pub use base::tensor::{DType, Str, Tensor, TensorView};
pub use compiler::set_jit_enabled;
pub use executor::profile::{Profile, ProfileEntry};
pub use runtime::{Budget, Canceller, SimdLevel};
pub use state::{Plan, Request, State};

/// The bounds on what a graph may ask for. A state sets each [`Limit`]; the constants hold for every state.
pub mod limits {
    pub use base::limits::Limit;
    pub use base::limits::fixed::*;
}

/// Tensors, their dtypes and their shapes.
pub mod tensor {
    pub use base::tensor::{
        Complex32, Complex64, DType, Element, PartialShape, Shape, Str, Tensor, TensorView, bf16, f16,
    };
}

/// The one graph that every way in builds: named nodes, of which loops, branches and calls hold functions.
pub mod graph {
    pub use ::graph::*;
}

/// The ops that the library knows, and those that a program adds.
pub mod ops {
    pub use ::ops::onnx::{Supported, families as onnx_families};
    pub use ::ops::{OpKey, Output, families, missing, prune_calls, register, signature};
}
