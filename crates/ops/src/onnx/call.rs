//! What a rule can ask of an ONNX node, beside what [`Call`] tells of any node.

use crate::Call;
use crate::array::{sizes_from, vector};
use crate::shared::as_sizes;
use base::error::{Result, error};
use base::tensor::DType;
use graph::{Attr, OnnxInput};
use ir::{Builder, Sizes};

/// ONNX's dtypes in order of number, from 1.
const DTYPE_NAMES: [&str; 28] = [
    "float32",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "int32",
    "int64",
    "string",
    "bool",
    "float16",
    "float64",
    "uint32",
    "uint64",
    "complex64",
    "complex128",
    "bfloat16",
    "float8e4m3fn",
    "float8e4m3fnuz",
    "float8e5m2",
    "float8e5m2fnuz",
    "uint4",
    "int4",
    "float4e2m1",
    "float8e8m0",
    "uint2",
    "int2",
    "float6e2m3",
    "float6e3m2",
];

/// The name of the dtype that has this number in ONNX's files.
pub fn dtype_name(number: i64) -> String {
    let index = usize::try_from(number).ok().and_then(|number| number.checked_sub(1));
    index.and_then(|index| DTYPE_NAMES.get(index)).map_or_else(|| format!("dtype number {number}"), |&name| name.into())
}

/// That dtype, if tensors can have it.
pub fn dtype(number: i64) -> Result<DType> {
    let name = dtype_name(number);
    DType::from_name(&name).ok_or_else(|| error!(Unsupported, "{name} is not supported"))
}

/// For integers of fewer than 8 bits, the dtype that rules see them as, and their bits.
pub fn narrow_dtype(number: i64) -> Option<(DType, u32)> {
    Some(match number {
        21 => (DType::U8, 4),
        22 => (DType::I8, 4),
        25 => (DType::U8, 2),
        26 => (DType::I8, 2),
        _ => return None,
    })
}

impl<'a, T> Call<'a, T> {
    /// The version of the op's domain that the node's file imports.
    pub fn opset(&self) -> i64 {
        self.node.op.onnx().map_or(0, |op| op.opset())
    }

    /// The input at a position, unless the node leaves it out.
    pub fn get(&self, position: usize) -> Option<&'a T> {
        match self.node.op.onnx() {
            Some(op) => self.inputs.get(op.input_index(position)?),
            None => self.inputs.get(position),
        }
    }

    /// Whether the node has the output at a position.
    pub fn wants(&self, position: usize) -> bool {
        self.node.op.onnx().is_some_and(|op| op.outputs.get(position) == Some(&true))
    }

    /// The bits of each integer of an input that is stored with fewer than 8.
    pub fn bits(&self, position: usize) -> Option<u32> {
        if let OnnxInput::Narrow(bits) = self.node.op.onnx()?.inputs.get(position)? { Some(*bits) } else { None }
    }

    /// An integer attribute that stands for a flag.
    pub fn is_set(&self, name: &str) -> Result<bool> {
        Ok(self.int(name)? != 0)
    }

    /// An integer attribute that has no default, or that only some of a rule's opsets have.
    pub fn int_if_given(&self, name: &str) -> Result<Option<i64>> {
        self.has(name).then(|| self.int(name)).transpose()
    }

    /// As [`Call::int_if_given`], for a float.
    pub fn float_if_given(&self, name: &str) -> Result<Option<f64>> {
        self.has(name).then(|| self.float(name)).transpose()
    }

    /// An integer attribute that is the number of a dtype.
    pub fn onnx_dtype(&self, name: &str) -> Result<DType> {
        dtype(self.int(name)?)
    }

    /// An attribute that lists words.
    pub fn texts(&self, name: &str) -> Result<Vec<&'a str>> {
        let text = |attr: &'a Attr| if let Attr::Bytes(text) = attr { str::from_utf8(text).ok() } else { None };
        let texts = match self.attr(name)? {
            Attr::List(values) => values.iter().map(text).collect(),
            _ => None,
        };
        texts.ok_or_else(|| error!(InvalidArgument, "attribute \"{name}\" is no list of text"))
    }
}

impl<T: Copy> Call<'_, T> {
    /// As [`Call::get`], by value.
    pub fn optional(&self, position: usize) -> Option<T> {
        self.get(position).copied()
    }
}

impl Call<'_> {
    /// Integers that older opsets give as an attribute and newer ones as the input at `position`, if the node has them.
    pub fn ints_or_input(&self, b: &mut Builder, name: &str, position: usize) -> Result<Option<Vec<i64>>> {
        match self.optional(position) {
            Some(input) => vector(b, input).map(Some),
            None => self.has(name).then(|| self.ints(name)).transpose(),
        }
    }

    /// As [`Call::ints_or_input`], of integers that decide a shape.
    pub fn sizes_or_input(&self, b: &mut Builder, name: &str, position: usize) -> Result<Option<Sizes>> {
        match self.optional(position) {
            Some(input) => sizes_from(b, input).map(Some),
            None => self.has(name).then(|| Ok(as_sizes(&self.ints(name)?))).transpose(),
        }
    }
}
