//! Hands ids, lists, text, types and values to the caller.

use std::fmt::Display;

use libc::{c_char, c_void};

use super::arguments::{check, count, out};
use super::registry::{self, Kind};
use super::{gs_status, guard};
use base::error::{Result, ensure};
use base::tensor::{DType, PartialShape, Tensor};

/// The body of an export that gives a new id.
pub unsafe fn create<T: Kind>(id: *mut i64, make: &dyn Fn() -> Result<T>) -> gs_status {
    // SAFETY: the caller vouches for the pointer.
    guard(|| unsafe { out(id) }.and_then(|id| make().map(|made| *id = registry::insert(made))))
}

/// Copies `values` to a buffer that has room for `capacity`, and may be null if there are none.
#[inline]
pub unsafe fn fill<T: Copy>(values: &[T], buffer: *mut T, capacity: i64) -> Result<()> {
    let (needed, room) = (values.len(), count(capacity, "the buffer's values")?);
    ensure!(needed <= room, InvalidArgument, "the buffer has room for {room}, and {needed} are needed");
    if needed > 0 {
        check(buffer, "the buffer")?;
        // SAFETY: the caller vouches for the room. It may overlap `values`, which the copy allows.
        unsafe { buffer.copy_from(values.as_ptr(), needed) };
    }
    Ok(())
}

/// Sets `length` to `len`, also if the buffer is too small for `values`. A null buffer asks for no more.
unsafe fn give<T: Copy>(values: &[T], len: usize, buffer: *mut T, capacity: i64, length: *mut i64) -> Result<()> {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        *out(length)? = len as i64;
        if buffer.is_null() { Ok(()) } else { fill(values, buffer, capacity) }
    }
}

pub unsafe fn give_list<T: Copy>(values: &[T], buffer: *mut T, capacity: i64, length: *mut i64) -> Result<()> {
    // SAFETY: the caller vouches for the pointers.
    unsafe { give(values, values.len(), buffer, capacity, length) }
}

/// A NUL follows the text, which needs room and which `length` leaves out.
pub unsafe fn give_text(text: &str, buffer: *mut c_char, capacity: i64, length: *mut i64) -> Result<()> {
    // SAFETY: the caller vouches for the pointers.
    unsafe { give([text, "\0"].concat().as_bytes(), text.len(), buffer.cast(), capacity, length) }
}

/// The names are one text, in which a NUL ends each.
pub unsafe fn give_names(
    names: impl IntoIterator<Item = impl AsRef<str>>,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> Result<()> {
    let text = names.into_iter().fold(String::new(), |text, name| text + name.as_ref() + "\0");
    // SAFETY: the caller vouches for the pointers.
    unsafe { give_text(&text, buffer, capacity, length) }
}

/// An unknown rank is -1.
pub unsafe fn give_shape(shape: &PartialShape, sizes: *mut i64, capacity: i64, rank: *mut i64) -> Result<()> {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        shape.sizes().map_or_else(|| out(rank).map(|rank| *rank = -1), |own| give_list(own, sizes, capacity, rank))
    }
}

/// An unknown dtype is 0.
pub unsafe fn give_type(
    own: Option<DType>,
    shape: &PartialShape,
    dtype: *mut i32,
    sizes: *mut i64,
    capacity: i64,
    rank: *mut i64,
) -> Result<()> {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        *out(dtype)? = own.map_or(0, DType::code);
        give_shape(shape, sizes, capacity, rank)
    }
}

/// The type of a value, and the bytes of its elements.
pub unsafe fn give_info(
    value: &Tensor,
    dtype: *mut i32,
    bytes: *mut i64,
    sizes: *mut i64,
    capacity: i64,
    rank: *mut i64,
) -> Result<()> {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        let (dtype, bytes) = (out(dtype)?, out(bytes)?);
        give_list(bytemuck::cast_slice(value.shape()), sizes, capacity, rank)?;
        (*dtype, *bytes) = (value.dtype().code(), value.bytes().len() as i64);
    }
    Ok(())
}

/// Copies the elements of the value that messages call `what`.
pub unsafe fn give_elements(value: &Tensor, what: impl Display, buffer: *mut c_void, bytes: i64) -> Result<()> {
    let (dtype, needed, room) = (value.dtype(), value.bytes().len(), count(bytes, "the buffer's bytes")?);
    ensure!(dtype.size() > 0, Unsupported, "{what} holds {dtype}, which cannot be copied out");
    ensure!(needed <= room, InvalidArgument, "{what} has {needed} bytes, and the buffer has room for {room}");
    // SAFETY: the caller vouches for the pointer.
    unsafe { fill(value.bytes(), buffer.cast(), bytes) }
}
