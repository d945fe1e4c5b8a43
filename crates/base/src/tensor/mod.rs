//! Tensors: dtypes, shapes, strided layouts and the buffers that hold their values.

mod buffer;
mod dtype;
mod layout;
mod object;
mod shape;
mod strings;
mod text_arena;
mod value;

pub use crate::{with_number, with_width};
pub use buffer::{ALIGN, Buffer};
pub use dtype::{DType, Element};
pub use half::{bf16, f16};
pub use layout::{Extent, Layout, Strided, Strides};
pub use num_complex::{Complex32, Complex64};
pub use object::{List, Object};
pub use shape::{Dims, INLINE_RANK, axis, broadcast, byte_size, check_axes};
pub use shape::{PartialShape, Shape};
pub use strings::Str;
pub use text_arena::{Evacuation, TextArena};
pub use value::{Tensor, TensorView};
