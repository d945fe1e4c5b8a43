//! Statuses, messages, and the guard that keeps panics from the host.

use std::cell::UnsafeCell;
use std::panic::{self, AssertUnwindSafe};

use libc::c_char;

use super::host;
use base::error::{Error, Result, error};
use runtime::StandardFloatMode;

/// What a call returns: `GS_OK`, or one of the `GS_ERROR_` numbers, with the cause in `gs_last_error`.
pub type gs_status = i32;

/// Success.
pub const GS_OK: gs_status = 0;
/// A pointer is null, a count is negative, or an argument or attribute makes no sense.
pub const GS_ERROR_INVALID_ARGUMENT: gs_status = 1;
/// An id is stale, of another kind, or was never given out.
pub const GS_ERROR_INVALID_ID: gs_status = 2;
/// Nothing has that name or number.
pub const GS_ERROR_NOT_FOUND: gs_status = 3;
/// The name or number is taken.
pub const GS_ERROR_ALREADY_EXISTS: gs_status = 4;
/// An op, dtype, attribute or file kind that the library does not implement.
pub const GS_ERROR_UNSUPPORTED: gs_status = 5;
/// Shapes do not fit.
pub const GS_ERROR_SHAPE: gs_status = 6;
/// Dtypes do not fit.
pub const GS_ERROR_DTYPE: gs_status = 7;
/// The graph is malformed: a cycle, a missing input, a missing feed.
pub const GS_ERROR_GRAPH: gs_status = 8;
/// A file is damaged or is no model.
pub const GS_ERROR_FORMAT: gs_status = 9;
/// The operating system refused a file operation.
pub const GS_ERROR_IO: gs_status = 10;
/// A variable is read before it has a value.
pub const GS_ERROR_UNINITIALISED: gs_status = 11;
/// The data made a run fail: an assert, an index out of range, an integer division by zero.
pub const GS_ERROR_FAILED: gs_status = 12;
/// The plan is running another call.
pub const GS_ERROR_BUSY: gs_status = 13;
/// The run was cancelled.
pub const GS_ERROR_CANCELLED: gs_status = 14;
/// A stated limit or budget was passed.
pub const GS_ERROR_LIMIT: gs_status = 15;
/// An allocation failed.
pub const GS_ERROR_OUT_OF_MEMORY: gs_status = 16;
/// A bug in the library. Please report it.
pub const GS_ERROR_INTERNAL: gs_status = 99;

const MESSAGE_BYTES: usize = 4096;

thread_local! {
    /// It has no destructor, so it works while the thread ends.
    static MESSAGE: UnsafeCell<[u8; MESSAGE_BYTES]> = const { UnsafeCell::new([0; MESSAGE_BYTES]) };
}

#[cold]
fn report(error: &Error) -> gs_status {
    let text = &error.message()[..error.message().floor_char_boundary(MESSAGE_BYTES - 1)];
    MESSAGE.with(|message| {
        // SAFETY: only this thread reaches its buffer, and it holds no other reference to it.
        let message = unsafe { &mut *message.get() };
        message.iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = if byte == 0 { b'?' } else { byte });
        message[text.len()] = 0;
    });
    error.kind() as gs_status
}

/// Runs the body of an export.
#[inline]
pub fn guard(body: impl FnOnce() -> Result<()>) -> gs_status {
    let _mode = StandardFloatMode::begin();
    guard_run(body)
}

/// As [`guard`], for the calls of a real-time thread, which set the floating-point mode themselves if they compute.
#[inline]
pub fn guard_run(body: impl FnOnce() -> Result<()>) -> gs_status {
    host::ensure_initialised();
    match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => GS_OK,
        Ok(Err(error)) => report(&error),
        Err(payload) => {
            let cause =
                payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
            report(&error!(Internal, "internal error: {}", cause.unwrap_or("a panic")))
        }
    }
}

/// The cause of this thread's last failure, in UTF-8; empty before the first. It is never null, and stays as it is until
/// this thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn gs_last_error() -> *const c_char {
    MESSAGE.with(|message| message.get().cast_const().cast())
}

/// The library's version, as `major.minor.patch`. The text lasts as long as the library is loaded.
#[unsafe(no_mangle)]
pub extern "C" fn gs_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// With 0, the library makes no more machine code in this process, and so asks for no executable memory. Loops then
/// take longer. What has been compiled already keeps its code, so call this before the first run.
#[unsafe(no_mangle)]
pub extern "C" fn gs_jit_set_enabled(on: i32) -> gs_status {
    guard(|| {
        compiler::set_jit_enabled(on != 0);
        Ok(())
    })
}
