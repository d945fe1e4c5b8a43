//! Which op a node applies, in either vocabulary.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

/// A node's op. It displays as the op's plain name, and dereferences to a qualified name that no op of the other
/// vocabulary has: TensorFlow's `Add` is `Add`, and ONNX's is `ai.onnx.Add@13` in a file of opset 13.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum OpName {
    /// An op of TensorFlow, of the library or of the host.
    TensorFlow(Arc<str>),
    /// An op of one of ONNX's domains.
    Onnx(Arc<OnnxOp>),
}

/// An ONNX op as one node uses it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OnnxOp {
    qualified: Box<str>,
    domain_len: usize,
    name_len: usize,
    opset: i64,
    /// What stands at each position. The node's inputs are those that are not absent, then what its scopes capture.
    pub inputs: Vec<OnnxInput>,
    /// For each position, whether the node has that output.
    pub outputs: Vec<bool>,
    /// Whether it is one of the model's own functions, which the node holds as its attribute `f`.
    pub is_function: bool,
    /// What the library lacks for this node, such as `Conv with attribute "tilt"`.
    pub lacking: Option<Box<str>>,
}

/// One position among an ONNX node's inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OnnxInput {
    /// An optional input that is left out.
    Absent,
    /// A tensor, a sequence or an optional.
    Given,
    /// A constant of integers with this many bits, which an op sees as int8 or uint8.
    Narrow(u32),
}

impl OnnxOp {
    /// The domain of the standard ops, which files also write as the empty string.
    pub const DEFAULT_DOMAIN: &str = "ai.onnx";

    /// The op with no inputs and no outputs.
    pub fn new(domain: &str, name: &str, opset: i64) -> Self {
        Self {
            qualified: format!("{domain}.{name}@{opset}").into(),
            domain_len: domain.len(),
            name_len: name.len(),
            opset,
            inputs: Vec::new(),
            outputs: Vec::new(),
            is_function: false,
            lacking: None,
        }
    }

    /// Its domain.
    pub fn domain(&self) -> &str {
        &self.qualified[..self.domain_len]
    }

    /// Its name within its domain.
    pub fn name(&self) -> &str {
        &self.qualified[self.domain_len + 1..][..self.name_len]
    }

    /// The version of its domain that its file imports.
    pub fn opset(&self) -> i64 {
        self.opset
    }

    /// Whether it is the standard op of this name.
    pub fn is(&self, name: &str) -> bool {
        !self.is_function && self.domain() == Self::DEFAULT_DOMAIN && self.name() == name
    }

    /// Which of the node's inputs stands at `position`, if any does.
    pub fn input_index(&self, position: usize) -> Option<usize> {
        let is_given = |input: &&OnnxInput| **input != OnnxInput::Absent;
        self.inputs.get(position).filter(is_given)?;
        Some(self.inputs[..position].iter().filter(is_given).count())
    }

    /// The position of each of the node's inputs, up to its captures.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        (0..self.inputs.len()).filter(|&position| self.inputs[position] != OnnxInput::Absent)
    }
}

impl OpName {
    /// The op, if it is ONNX's.
    pub fn onnx(&self) -> Option<&OnnxOp> {
        if let Self::Onnx(op) = self { Some(op) } else { None }
    }

    /// The name that its file gives it.
    pub fn plain(&self) -> &str {
        self.onnx().map_or(self, OnnxOp::name)
    }
}

impl Deref for OpName {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::TensorFlow(name) => name,
            Self::Onnx(op) => &op.qualified,
        }
    }
}

impl fmt::Display for OpName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plain().fmt(f)
    }
}

impl<T: Into<Arc<str>>> From<T> for OpName {
    fn from(name: T) -> Self {
        Self::TensorFlow(name.into())
    }
}

impl From<OnnxOp> for OpName {
    fn from(op: OnnxOp) -> Self {
        Self::Onnx(Arc::new(op))
    }
}
