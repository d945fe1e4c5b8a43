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
///
/// # Safety
/// Unless it is null or misaligned, `pointer` *holds* `len` items: they are initialised, lie in one allocation, and are
/// not written while the slice is in use.
#[inline(always)]
pub unsafe fn bounded<'a, T>(pointer: *const T, len: i64, most: usize, what: &str) -> Result<&'a [T]> {
    match count(len, what)? {
        0 => Ok(&[]),
        len if len > most => Err(too_many(len, most, what)),
        // SAFETY: `check` found `pointer` neither null nor misaligned, so by this function's contract it holds `len`
        // items.
        len => check(pointer, what).map(|()| unsafe { std::slice::from_raw_parts(pointer, len) }),
    }
}

/// A list of `len` values.
///
/// # Safety
/// `pointer` holds `len` items, as [`bounded`] defines that.
#[inline(always)]
pub unsafe fn array<'a, T>(pointer: *const T, len: i64, what: &str) -> Result<&'a [T]> {
    // SAFETY: by this function's contract, `pointer` holds `len` items.
    unsafe { bounded(pointer, len, limits::EDGES, what) }
}

/// The elements of a tensor, or the contents of a file.
///
/// # Safety
/// `pointer` holds `len` bytes, as [`bounded`] defines that.
#[inline(always)]
pub unsafe fn bytes<'a>(pointer: *const c_void, len: i64, what: &str) -> Result<&'a [u8]> {
    // SAFETY: by this function's contract, `pointer` holds `len` bytes.
    unsafe { bounded(pointer.cast(), len, MOST_BYTES, what) }
}

/// The sizes of a shape.
///
/// # Safety
/// `pointer` holds `rank` sizes, as [`bounded`] defines that.
#[inline(always)]
pub unsafe fn sizes<'a>(pointer: *const i64, rank: i32, what: &str) -> Result<&'a [i64]> {
    check_axes(rank.max(0) as usize)?;
    // SAFETY: by this function's contract, `pointer` holds `rank` sizes.
    unsafe { array(pointer, rank.into(), what) }
}

/// A shape in which a negative size is unknown, as is all of it if `rank` is -1.
///
/// # Safety
/// `pointer` holds `rank` sizes, unless `rank` is -1.
pub unsafe fn shape(pointer: *const i64, rank: i32) -> Result<PartialShape> {
    if rank == -1 {
        return Ok(PartialShape::unknown());
    }
    // SAFETY: by this function's contract, `pointer` holds `rank` sizes.
    unsafe { sizes(pointer, rank, "the sizes") }.map(PartialShape::new)
}

/// Where a result goes. An export takes it first, so that a null pointer fails before anything changes.
///
/// # Safety
/// Unless it is null or misaligned, `pointer` is *writable*: it points to a `T` that may be overwritten, and that
/// nothing else reads or writes while the reference is in use.
pub unsafe fn out<'a, T>(pointer: *mut T) -> Result<&'a mut T> {
    check(pointer, "the result")?;
    // SAFETY: `check` found `pointer` neither null nor misaligned, so by this function's contract it is writable.
    Ok(unsafe { &mut *pointer })
}

/// UTF-8 text that ends in a NUL.
///
/// # Safety
/// Unless it is null, `pointer` is a *C string*: a NUL ends its bytes, which are not written while the text is in use.
pub unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<&'a str> {
    check(pointer, what)?;
    // SAFETY: `check` found `pointer` not null, so by this function's contract a NUL ends its bytes.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|_| error!(InvalidArgument, "{what} is not UTF-8"))
}

/// # Safety
/// `pointer` holds `count` pointers, each of which is a C string.
pub unsafe fn texts<'a>(pointer: *const *const c_char, count: i64, what: &str) -> Result<Vec<&'a str>> {
    // SAFETY: by this function's contract, `pointer` holds `count` C strings.
    unsafe { array(pointer, count, what)?.iter().map(|&item| text(item, what)).collect() }
}
