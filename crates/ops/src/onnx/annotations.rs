//! The attributes that the reader adds to ONNX nodes. A file's own attribute of such a name is refused.

use graph::annotations::{FED_INSIDE, FETCHED_INSIDE};

/// On a `Constant` of narrow integers, in place of `value`: their bytes, the bits of each, and their shape.
pub const PACKED: &str = "_packed";
pub const BITS: &str = "_bits";
pub const SHAPE: &str = "_shape";

/// On a node that has a `body`: what the file declares of each of its results. Only a scan output with no items uses
/// them, and only if its items' type cannot be worked out.
pub const RESULT_DTYPES: &str = "_result_dtypes";
pub const RESULT_SHAPES: &str = "_result_shapes";

pub const ALL: [&str; 7] = [PACKED, BITS, SHAPE, RESULT_DTYPES, RESULT_SHAPES, FED_INSIDE, FETCHED_INSIDE];
