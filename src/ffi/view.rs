//! Tensors as C sees them.

use libc::{c_char, c_void};

use super::arguments::{array, bytes, sizes};
use crate::state::strings::check_elements;
use base::error::{Result, ensure, error};
use base::tensor::{DType, TensorView, byte_size};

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
/// A `gs_string`.
pub const GS_STRING: i32 = 7;
/// Two 32-bit floats: real, imaginary.
pub const GS_COMPLEX64: i32 = 8;
/// `int64_t`.
pub const GS_INT64: i32 = 9;
/// One byte, true when it is not zero.
pub const GS_BOOL: i32 = 10;
/// A 16-bit float that is the upper half of a 32-bit one.
pub const GS_BFLOAT16: i32 = 14;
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

/// One element of a tensor of strings. The bytes may be anything, NUL included, and no NUL need follow them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct gs_string {
    /// The bytes. It may be null if there are none.
    pub data: *const c_char,
    /// The count of bytes.
    pub length: i64,
}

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
    #[inline(always)]
    pub fn new(dtype: DType, shape: &[usize], data: *const c_void) -> Self {
        Self { data, shape: shape.as_ptr().cast(), rank: shape.len() as i32, dtype: dtype.code() }
    }

    /// The sizes, if none is negative.
    ///
    /// # Safety
    /// `self.shape` holds `self.rank` sizes.
    #[inline]
    pub unsafe fn sizes<'a>(&self) -> Result<&'a [usize]> {
        // SAFETY: `self.shape` holds `self.rank` sizes, by this function's contract.
        let shape = unsafe { sizes(self.shape, self.rank, "a view's shape") }?;
        ensure!(shape.iter().all(|&size| size >= 0), Shape, "a view's shape {shape:?} has a negative size");
        Ok(bytemuck::cast_slice(shape))
    }

    /// # Safety
    /// `self` is a *valid view*: `shape` holds `rank` sizes, and `data` holds the elements of that shape and dtype.
    /// Each string's `data` holds its `length` bytes.
    pub unsafe fn tensor<'a>(&self) -> Result<TensorView<'a>> {
        // SAFETY: the view is valid, by this function's contract, and its strings are checked before anything reads them.
        let view = unsafe { self.unread() }?;
        if view.dtype() == DType::String {
            check_elements(view.bytes())?;
        }
        Ok(view)
    }

    /// As [`gs_view::tensor`], with no look at the elements.
    ///
    /// # Safety
    /// `shape` holds `rank` sizes, and `data` has room for the elements. No string is read before it is checked.
    #[inline]
    pub unsafe fn unread<'a>(&self) -> Result<TensorView<'a>> {
        // SAFETY: `self.shape` holds `self.rank` sizes, by this function's contract.
        let (dtype, shape) = (dtype(self.dtype)?, unsafe { self.sizes() }?);
        // SAFETY: `self.data` holds the elements of that dtype and shape, by this function's contract.
        let bytes = unsafe { bytes(self.data, byte_size(dtype, shape)? as i64, "a view's data") }?;
        let aligned = bytes.is_empty() || bytes.as_ptr().addr() & (dtype.align() - 1) == 0;
        ensure!(aligned, InvalidArgument, "a view's data is not aligned for {dtype}");
        // SAFETY: `byte_size` gave `bytes` the shape's length, and the test above found it aligned.
        Ok(unsafe { TensorView::from_bytes_unchecked(dtype, shape, bytes) })
    }
}

/// A valid view, as [`gs_view::tensor`] defines it. Only `plan::run` makes these, from its caller's inputs.
/// cbindgen:ignore
#[repr(transparent)]
pub struct CallerView(gs_view);

impl crate::state::RunInput for CallerView {
    #[inline(never)]
    fn view(&self) -> Result<TensorView<'_>> {
        // SAFETY: a `CallerView` is a valid view, by the contract of `plan::run`, which makes it. A program checks its
        // strings first.
        unsafe { self.0.unread() }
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
        // SAFETY: the shape of a valid view holds `rank` sizes. The tests above found that `rank` is `shape.len()`, and
        // that the pointer is neither null nor misaligned.
        if (0..shape.len()).any(|axis| unsafe { *sizes.add(axis) } != shape[axis] as i64) {
            return None;
        }
        if data.is_null() || data.addr() & (dtype.size() - 1) != 0 {
            return self.view().ok().map(|view| view.bytes().as_ptr());
        }
        Some(data.cast())
    }
}

impl From<TensorView<'_>> for gs_view {
    #[inline(always)]
    fn from(view: TensorView<'_>) -> Self {
        Self::new(view.dtype(), view.shape(), view.bytes().as_ptr().cast())
    }
}

/// The tensor that a pointer to one view shows.
///
/// # Safety
/// `pointer` is readable, and points to a valid view.
pub unsafe fn view<'a>(pointer: *const gs_view) -> Result<TensorView<'a>> {
    // SAFETY: by this function's contract, `pointer` points to a valid view.
    unsafe { array(pointer, 1, "the view")?[0].tensor() }
}

/// The dtype of a view that has this number.
#[inline]
pub fn dtype(code: i32) -> Result<DType> {
    let plain = DType::from_code(code).filter(|dtype| dtype.size() > 0);
    plain.ok_or_else(|| error!(DType, "dtype number {code} is not one that a view can have"))
}
