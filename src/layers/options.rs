//! The options of a network.

use super::kind;
use base::error::{Result, bail};
use base::tensor::DType;
use graph::{Attr, Attrs};

/// How a network runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Options {
    /// The dtype of its values and parameters: a float, and float32 unless set.
    pub dtype: DType,
    /// What a shifted connection reads outside a sequence.
    pub default_activation: f64,
    /// Whether each chunk continues the one before. Otherwise each holds whole sequences, as negative shifts need.
    pub stream: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { dtype: DType::F32, default_activation: 0.0, stream: false }
    }
}

impl Options {
    /// The options that attributes of the same names give.
    pub fn from_attrs(attrs: &Attrs) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in attrs.iter() {
            match (name, value) {
                ("dtype", &Attr::Type(dtype)) => options.dtype = dtype,
                ("default_activation", _) => options.default_activation = kind::number(name, value)?,
                ("stream", &Attr::Bool(stream)) => options.stream = stream,
                _ => bail!(
                    InvalidArgument,
                    "a network takes a type \"dtype\", a float \"default_activation\" and a flag \"stream\", not {name} = {value:?}"
                ),
            }
        }
        Ok(options)
    }
}
