//! What a graph declares of its inputs and outputs.

use bytes::Bytes;

use super::schema::{self, decode};
use base::error::Result;
use base::limits::check_rank;
use base::tensor::{DType, PartialShape};

/// The dtype of a value that is declared with none.
pub const UNDECLARED: DType = DType::Other(0);

/// An input or an output of a graph. A sequence or a map has the dtype `Variant`.
#[derive(Clone)]
pub struct ValueInfo {
    pub name: String,
    pub dtype: DType,
    pub shape: PartialShape,
    pub is_optional: bool,
}

impl ValueInfo {
    pub fn untyped(name: &str) -> Self {
        Self { name: name.into(), dtype: UNDECLARED, shape: PartialShape::unknown(), is_optional: false }
    }

    pub fn read(bytes: &Bytes) -> Result<Self> {
        let def: schema::Value = decode(bytes)?;
        let mut value = Self::untyped(&def.name);
        let Some(mut ty) = def.r#type else { return Ok(value) };
        if let Some(optional) = &ty.optional {
            value.is_optional = true;
            ty = decode(&optional.item)?;
        }
        let Some(tensor) = ty.tensor else { return Ok(Self { dtype: DType::Variant, ..value }) };
        value.dtype = ops::onnx::dtype(tensor.dtype.into()).unwrap_or_else(|_| mentioned(tensor.dtype));
        if let Some(shape) = tensor.shape {
            check_rank(shape.dims.len()).map_err(|cause| cause.within(format_args!("\"{}\"", def.name)))?;
            value.shape = PartialShape::new(&Vec::from_iter(shape.dims.iter().map(|dim| dim.size.unwrap_or(-1))));
        }
        Ok(value)
    }
}

/// A dtype that nothing computes with, under TensorFlow's number for it.
fn mentioned(number: i32) -> DType {
    DType::Other(match number {
        17 => 25,
        18 => 26,
        19 => 24,
        20 => 28,
        21 => 30,
        22 => 29,
        _ => return UNDECLARED,
    })
}
