//! A model's entry points.

use std::collections::BTreeMap;

use super::Port;
use base::tensor::{DType, PartialShape};

/// A tensor that a signature takes or gives.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    /// The tensor.
    pub port: Port,
    /// Its dtype.
    pub dtype: DType,
    /// What is known about its shape.
    pub shape: PartialShape,
}

/// One way to call a model: its inputs and outputs, each under a key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature {
    /// What the caller feeds.
    pub inputs: BTreeMap<String, Endpoint>,
    /// What the caller may fetch.
    pub outputs: BTreeMap<String, Endpoint>,
}
