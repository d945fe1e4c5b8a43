//! The caller's numbers and pointers as checked values and references.

use std::ffi::CStr;

use libc::{c_char, c_void};

use base::error::{Error, Result, error};
use base::limits;
use base::tensor::{PartialShape, check_axes};

/// More bytes than any process can address.
const MOST_BYTES: usize = 1 << 56;

#[inline(always)]
pub fn count(count: i64, what: &str) -> Result<usize> {
    usize::try_from(count).map_err(|_| invalid("the count of ", what, " is negative"))
}

/// The item that the caller chose by number.
pub fn nth<T>(mut items: impl ExactSizeIterator<Item = T>, index: i64, what: &str) -> Result<T> {
    let len = items.len();
    let item = usize::try_from(index).ok().and_then(|index| items.nth(index));
    item.ok_or_else(|| error!(NotFound, "there are {len} {what}, so none is number {index}"))
}

/// Out of line, so that a warm run does not prepare the parts of a message.
#[cold]
#[inline(never)]
fn invalid(before: &str, what: &str, after: &str) -> Error {
    error!(InvalidArgument, "{before}{what}{after}")
}

#[cold]
#[inline(never)]
fn too_many(len: usize, most: usize, what: &str) -> Error {
    error!(Limit, "the count of {what} is {len}, which is past the limit of {most}")
}

#[inline(always)]
pub fn check<T>(pointer: *const T, what: &str) -> Result<()> {
    match () {
        _ if pointer.is_null() => Err(invalid("", what, " is a null pointer")),
        _ if !pointer.is_aligned() => Err(invalid("", what, " is not aligned")),
        _ => Ok(()),
    }
}

/// `len` values and at most `most`, whose pointer may be null if there are none.
#[inline(always)]
pub unsafe fn bounded<'a, T>(pointer: *const T, len: i64, most: usize, what: &str) -> Result<&'a [T]> {
    match count(len, what)? {
        0 => Ok(&[]),
        len if len > most => Err(too_many(len, most, what)),
        // SAFETY: the caller vouches that a pointer that is not null has `len` values.
        len => check(pointer, what).map(|()| unsafe { std::slice::from_raw_parts(pointer, len) }),
    }
}

/// A list of `len` values.
#[inline(always)]
pub unsafe fn array<'a, T>(pointer: *const T, len: i64, what: &str) -> Result<&'a [T]> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { bounded(pointer, len, limits::EDGES, what) }
}

/// The elements of a tensor, or the contents of a file.
#[inline(always)]
pub unsafe fn bytes<'a>(pointer: *const c_void, len: i64, what: &str) -> Result<&'a [u8]> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { bounded(pointer.cast(), len, MOST_BYTES, what) }
}

/// The sizes of a shape.
#[inline(always)]
pub unsafe fn sizes<'a>(pointer: *const i64, rank: i32, what: &str) -> Result<&'a [i64]> {
    check_axes(rank.max(0) as usize)?;
    // SAFETY: the caller vouches for the pointer.
    unsafe { array(pointer, rank.into(), what) }
}

/// A shape in which a negative size is unknown, as is all of it if `rank` is -1.
pub unsafe fn shape(pointer: *const i64, rank: i32) -> Result<PartialShape> {
    if rank == -1 {
        return Ok(PartialShape::unknown());
    }
    // SAFETY: the caller vouches for the pointer.
    unsafe { sizes(pointer, rank, "the sizes") }.map(PartialShape::new)
}

/// Where a result goes. An export takes it first, so that a null pointer fails before anything changes.
pub unsafe fn out<'a, T>(pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: the caller vouches for a pointer that is not null.
    check(pointer, "the result").map(|()| unsafe { &mut *pointer })
}

/// UTF-8 text that ends in a NUL.
pub unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<&'a str> {
    check(pointer, what)?;
    // SAFETY: the caller vouches that the text ends.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|_| error!(InvalidArgument, "{what} is not UTF-8"))
}

pub unsafe fn texts<'a>(pointer: *const *const c_char, count: i64, what: &str) -> Result<Vec<&'a str>> {
    // SAFETY: the caller vouches for the array and for each pointer in it.
    unsafe { array(pointer, count, what)?.iter().map(|&item| text(item, what)).collect() }
}
