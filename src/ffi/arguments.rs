//! The caller's pointers as checked references, and tensors as C sees them.

use std::ffi::CStr;

use libc::{c_char, c_void};

use crate::error::{Result, ensure, error};
use crate::limits;
use crate::tensor::{DType, TensorView, byte_size};

const _: () = assert!(size_of::<usize>() == size_of::<i64>(), "shapes pass between int64_t and usize unchanged");

/// The dtypes, with TensorFlow's `DataType` numbers: a 32-bit float.
pub const GS_FLOAT32: i32 = 1;
/// A 64-bit float.
pub const GS_FLOAT64: i32 = 2;
/// `int32_t`.
pub const GS_INT32: i32 = 3;
/// `uint8_t`.
pub const GS_UINT8: i32 = 4;
/// `int16_t`.
pub const GS_INT16: i32 = 5;
/// `int8_t`.
pub const GS_INT8: i32 = 6;
/// Two 32-bit floats: real, imaginary.
pub const GS_COMPLEX64: i32 = 8;
/// `int64_t`.
pub const GS_INT64: i32 = 9;
/// One byte, true when it is not zero.
pub const GS_BOOL: i32 = 10;
/// `uint16_t`.
pub const GS_UINT16: i32 = 17;
/// Two 64-bit floats: real, imaginary.
pub const GS_COMPLEX128: i32 = 18;
/// An IEEE 754 16-bit float.
pub const GS_FLOAT16: i32 = 19;
/// `uint32_t`.
pub const GS_UINT32: i32 = 22;
/// `uint64_t`.
pub const GS_UINT64: i32 = 23;

/// A dense row-major tensor in memory that the view does not own.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct gs_view {
    /// The elements, aligned for their type. It may be null if there are none.
    pub data: *const c_void,
    /// `rank` sizes. It may be null for a scalar.
    pub shape: *const i64,
    /// The count of axes.
    pub rank: i32,
    /// `GS_FLOAT32` or another dtype.
    pub dtype: i32,
}

impl gs_view {
    /// The sizes, if none is negative.
    #[inline]
    pub unsafe fn sizes<'a>(&self) -> Result<&'a [usize]> {
        ensure!(self.rank <= limits::RANK as i32, Limit, "rank {} is past the limit of {}", self.rank, limits::RANK);
        // SAFETY: the caller vouches for the pointer.
        let shape = unsafe { array(self.shape, self.rank.into(), "a view's shape") }?;
        ensure!(shape.iter().all(|&size| size >= 0), Shape, "a view's shape {shape:?} has a negative size");
        Ok(bytemuck::cast_slice(shape))
    }

    #[inline]
    pub unsafe fn tensor<'a>(&self) -> Result<TensorView<'a>> {
        // SAFETY: the caller vouches for both pointers.
        let (dtype, shape) = (dtype(self.dtype)?, unsafe { self.sizes() }?);
        // SAFETY: as above.
        let bytes = unsafe { array(self.data.cast::<u8>(), byte_size(dtype, shape)? as i64, "a view's data") }?;
        let aligned = bytes.is_empty() || bytes.as_ptr().addr() & (dtype.real().size() - 1) == 0;
        ensure!(aligned, InvalidArgument, "a view's data is not aligned for {dtype}");
        Ok(TensorView { dtype, shape, bytes })
    }
}

/// A view whose pointers the caller of an export vouches for.
/// cbindgen:ignore
#[repr(transparent)]
pub struct Vouched(gs_view);

impl crate::state::Input for Vouched {
    #[inline(never)]
    fn view(&self) -> Result<TensorView<'_>> {
        // SAFETY: that is what the type stands for.
        unsafe { self.0.tensor() }
    }

    /// A type that a program was compiled for is valid, so only the pointers are left to check.
    #[inline(always)]
    fn address_if(&self, dtype: DType, shape: &[usize]) -> Option<*const u8> {
        let gs_view { data, shape: sizes, rank, dtype: code } = self.0;
        if code != dtype.code() || rank as usize != shape.len() {
            return None;
        }
        if !shape.is_empty() && (sizes.is_null() || !sizes.is_aligned()) {
            return None;
        }
        // SAFETY: the view has `rank` sizes.
        if (0..shape.len()).any(|axis| unsafe { *sizes.add(axis) } != shape[axis] as i64) {
            return None;
        }
        if data.is_null() || data.addr() & (dtype.size() - 1) != 0 {
            return self.view().ok().map(|view| view.bytes.as_ptr());
        }
        Some(data.cast())
    }
}

impl From<TensorView<'_>> for gs_view {
    #[inline(always)]
    fn from(view: TensorView<'_>) -> Self {
        let (data, shape) = (view.bytes.as_ptr().cast(), view.shape.as_ptr().cast());
        Self { data, shape, rank: view.shape.len() as i32, dtype: view.dtype.code() }
    }
}

/// The tensor that a pointer to one view shows.
pub unsafe fn view<'a>(pointer: *const gs_view) -> Result<TensorView<'a>> {
    // SAFETY: the caller vouches for the pointer, and for those in the view.
    unsafe { array(pointer, 1, "the view")?[0].tensor() }
}

/// The dtype of plain data that has this number.
#[inline]
pub fn dtype(code: i32) -> Result<DType> {
    let plain = DType::from_code(code).filter(|dtype| dtype.size() > 0);
    plain.ok_or_else(|| error!(DType, "dtype number {code} is not one that a view can have"))
}

#[inline(always)]
pub fn count(count: i64, what: &str) -> Result<usize> {
    usize::try_from(count).map_err(|_| invalid("the count of ", what, " is negative"))
}

/// Out of line, so that a warm run does not prepare the parts of a message.
#[cold]
#[inline(never)]
fn invalid(before: &str, what: &str, after: &str) -> crate::Error {
    error!(InvalidArgument, "{before}{what}{after}")
}

#[inline(always)]
fn check<T>(pointer: *const T, len: usize, what: &str) -> Result<()> {
    match () {
        _ if pointer.is_null() => Err(invalid("", what, " is a null pointer")),
        _ if !pointer.is_aligned() => Err(invalid("", what, " is not aligned")),
        _ if len > isize::MAX as usize / size_of::<T>() => Err(invalid("the count of ", what, " is too large")),
        _ => Ok(()),
    }
}

/// `len` values, whose pointer may be null if there are none.
#[inline(always)]
pub unsafe fn array<'a, T>(pointer: *const T, len: i64, what: &str) -> Result<&'a [T]> {
    match count(len, what)? {
        0 => Ok(&[]),
        // SAFETY: the caller vouches that a pointer that is not null has `len` values.
        len => check(pointer, len, what).map(|()| unsafe { std::slice::from_raw_parts(pointer, len) }),
    }
}

/// Room for `len` values, whose pointer may be null if there are none.
#[inline]
pub unsafe fn array_mut<'a, T>(pointer: *mut T, len: i64, what: &str) -> Result<&'a mut [T]> {
    match count(len, what)? {
        0 => Ok(&mut []),
        // SAFETY: the caller vouches that a pointer that is not null has room for `len` values.
        len => check(pointer, len, what).map(|()| unsafe { std::slice::from_raw_parts_mut(pointer, len) }),
    }
}

/// Where a result goes. An export takes it first, so that a null pointer fails before anything changes.
pub unsafe fn out<'a, T>(pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: the caller vouches for a pointer that is not null.
    check(pointer, 1, "the result").map(|()| unsafe { &mut *pointer })
}

/// UTF-8 text that ends in a NUL.
pub unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<&'a str> {
    check(pointer, 1, what)?;
    // SAFETY: the caller vouches that the text ends.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|_| error!(InvalidArgument, "{what} is not UTF-8"))
}

/// Writes `values` and then `end` to the caller's buffer, unless that is null, and the count of `values` to `length`.
unsafe fn give<T: Copy>(values: &[T], end: &[T], buffer: *mut T, capacity: i64, length: *mut i64) -> Result<()> {
    // SAFETY: the caller vouches for the pointer.
    *unsafe { out(length) }? = values.len() as i64;
    if buffer.is_null() {
        return Ok(());
    }
    // SAFETY: the caller vouches for the pointer.
    let (room, needed) = (unsafe { array_mut(buffer, capacity, "the buffer") }?, values.len() + end.len());
    ensure!(needed <= room.len(), InvalidArgument, "the buffer has room for {capacity}, and {needed} are needed");
    room[..values.len()].copy_from_slice(values);
    room[values.len()..needed].copy_from_slice(end);
    Ok(())
}

/// Hands a list to the caller. `length` gets its count, also if `buffer` is too small; a null `buffer` asks for no more.
pub unsafe fn give_list<T: Copy>(values: &[T], buffer: *mut T, capacity: i64, length: *mut i64) -> Result<()> {
    // SAFETY: the caller vouches for the pointers.
    unsafe { give(values, &[], buffer, capacity, length) }
}

/// Hands text to the caller as [`give_list`] does. A NUL follows it, which needs room and which `length` leaves out.
pub unsafe fn give_text(text: &str, buffer: *mut c_char, capacity: i64, length: *mut i64) -> Result<()> {
    // SAFETY: the caller vouches for the pointers.
    unsafe { give(text.as_bytes(), &[0], buffer.cast(), capacity, length) }
}
