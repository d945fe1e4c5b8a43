//! Hands ids, lists, text, types and values to the caller.

use std::fmt::Display;

use libc::{c_char, c_void};

use super::arguments::{check, count, out};
use super::registry::{self, Registered};
use super::view::gs_string;
use super::{gs_status, guard};
use base::error::{Result, ensure};
use base::tensor::{DType, PartialShape, Tensor};

/// The body of an export that gives a new id.
///
/// # Safety
/// `id` is writable.
pub unsafe fn create<T: Registered>(id: *mut i64, make: &dyn Fn() -> Result<T>) -> gs_status {
    guard(|| {
        // SAFETY: by this function's contract, `id` is writable.
        let id = unsafe { out(id) }?;
        *id = registry::insert(make()?);
        Ok(())
    })
}

/// Copies `values` to a buffer that has room for `capacity`, and may be null if there are none.
///
/// # Safety
/// Unless it is null or misaligned, `buffer` *has room for* `capacity` items: they lie in one allocation, and may be
/// overwritten.
#[inline]
pub unsafe fn fill<T: Copy>(values: &[T], buffer: *mut T, capacity: i64) -> Result<()> {
    let (needed, room) = (values.len(), count(capacity, "the buffer's values")?);
    ensure!(needed <= room, InvalidArgument, "the buffer has room for {room}, and {needed} are needed");
    if needed > 0 {
        check(buffer, "the buffer")?;
        // SAFETY: `buffer` has room for `capacity` items, by this function's contract, and `needed` is no more. `check`
        // found it neither null nor misaligned. The copy allows it to overlap `values`.
        unsafe { buffer.copy_from(values.as_ptr(), needed) };
    }
    Ok(())
}

/// Sets `length` to `len`, also if the buffer is too small for `values`. A null buffer asks for no more.
///
/// # Safety
/// `buffer` has room for `capacity` items and `length` is writable.
unsafe fn give<T: Copy>(values: &[T], len: usize, buffer: *mut T, capacity: i64, length: *mut i64) -> Result<()> {
    // SAFETY: by this function's contract, `buffer` has room for `capacity` items and `length` is writable.
    unsafe {
        *out(length)? = len as i64;
        if buffer.is_null() { Ok(()) } else { fill(values, buffer, capacity) }
    }
}

/// # Safety
/// `buffer` has room for `capacity` items and `length` is writable.
pub unsafe fn give_list<T: Copy>(values: &[T], buffer: *mut T, capacity: i64, length: *mut i64) -> Result<()> {
    // SAFETY: by this function's contract, `buffer` has room for `capacity` items and `length` is writable.
    unsafe { give(values, values.len(), buffer, capacity, length) }
}

/// A NUL follows the text, which needs room and which `length` leaves out.
///
/// # Safety
/// `buffer` has room for `capacity` bytes and `length` is writable.
pub unsafe fn give_text(text: &str, buffer: *mut c_char, capacity: i64, length: *mut i64) -> Result<()> {
    // SAFETY: by this function's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    unsafe { give([text, "\0"].concat().as_bytes(), text.len(), buffer.cast(), capacity, length) }
}

/// The names are one text, in which a NUL ends each.
///
/// # Safety
/// `buffer` has room for `capacity` bytes and `length` is writable.
pub unsafe fn give_names(
    names: impl IntoIterator<Item = impl AsRef<str>>,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> Result<()> {
    let text = names.into_iter().fold(String::new(), |text, name| text + name.as_ref() + "\0");
    // SAFETY: by this function's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    unsafe { give_text(&text, buffer, capacity, length) }
}

/// An unknown rank is -1.
///
/// # Safety
/// `sizes` has room for `capacity` sizes and `rank` is writable.
pub unsafe fn give_shape(shape: &PartialShape, sizes: *mut i64, capacity: i64, rank: *mut i64) -> Result<()> {
    // SAFETY: by this function's contract, `sizes` has room for `capacity` sizes and `rank` is writable.
    unsafe {
        match shape.sizes() {
            Some(known) => give_list(known, sizes, capacity, rank)?,
            None => *out(rank)? = -1,
        }
    }
    Ok(())
}

/// An unknown dtype is 0.
///
/// # Safety
/// `dtype` and `rank` are writable, and `sizes` has room for `capacity` sizes.
pub unsafe fn give_type(
    own: Option<DType>,
    shape: &PartialShape,
    dtype: *mut i32,
    sizes: *mut i64,
    capacity: i64,
    rank: *mut i64,
) -> Result<()> {
    // SAFETY: by this function's contract, `dtype` and `rank` are writable, and `sizes` has room for `capacity` sizes.
    unsafe {
        *out(dtype)? = own.map_or(0, DType::code);
        give_shape(shape, sizes, capacity, rank)
    }
}

/// The type of a value, and the bytes that [`give_elements`] needs for it.
///
/// # Safety
/// `dtype`, `bytes` and `rank` are writable, and `sizes` has room for `capacity` sizes.
pub unsafe fn give_info(
    value: &Tensor,
    dtype: *mut i32,
    bytes: *mut i64,
    sizes: *mut i64,
    capacity: i64,
    rank: *mut i64,
) -> Result<()> {
    // SAFETY: by this function's contract, `dtype`, `bytes` and `rank` are writable, and `sizes` has room for
    // `capacity` sizes.
    unsafe {
        let dtype = out(dtype)?;
        let bytes = out(bytes)?;
        give_list(bytemuck::cast_slice(value.shape()), sizes, capacity, rank)?;
        *dtype = value.dtype().code();
        *bytes = value.total_bytes() as i64;
    }
    Ok(())
}

/// Copies the elements of the value that messages call `what`. The text of strings follows them, and they point to it.
///
/// # Safety
/// `buffer` has room for `bytes` bytes.
pub unsafe fn give_elements(value: &Tensor, what: impl Display, buffer: *mut c_void, bytes: i64) -> Result<()> {
    let dtype = value.dtype();
    let needed = value.total_bytes();
    let room = count(bytes, "the buffer's bytes")?;
    ensure!(dtype.size() > 0, Unsupported, "{what} holds {dtype}, which cannot be copied out");
    ensure!(needed <= room, InvalidArgument, "{what} has {needed} bytes, and the buffer has room for {room}");
    if dtype != DType::String {
        // SAFETY: by this function's contract, `buffer` has room for `bytes` bytes.
        return unsafe { fill(value.bytes(), buffer.cast(), bytes) };
    }
    let elements = buffer.cast::<gs_string>();
    let mut text = elements.wrapping_add(value.len()).cast::<u8>();
    for (position, string) in value.strings().iter().enumerate() {
        let length = string.len() as i64;
        // SAFETY: by this function's contract, `buffer` has room for `bytes` bytes, and the test above found that the
        // elements and all their text need no more. The first `fill` refuses a null or misaligned buffer.
        unsafe {
            fill(&[gs_string { data: text.cast(), length }], elements.wrapping_add(position), 1)?;
            fill(string, text, length)?;
        }
        text = text.wrapping_add(string.len());
    }
    Ok(())
}
