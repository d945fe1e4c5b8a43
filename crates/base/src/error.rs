//! The one error type. Its kind is the C API's status.

use std::fmt::{self, Display};

/// What went wrong, broadly. The numbers are the C API's statuses and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum ErrorKind {
    /// An argument or an attribute has a value that makes no sense.
    InvalidArgument = 1,
    /// An id is stale, of another kind, or was never given out.
    InvalidId = 2,
    /// Nothing has that name or number.
    NotFound = 3,
    /// The name or number is taken.
    AlreadyExists = 4,
    /// An op, dtype, attribute or file kind that the library does not implement.
    Unsupported = 5,
    /// Shapes do not fit.
    Shape = 6,
    /// Dtypes do not fit.
    DType = 7,
    /// The graph is malformed: a cycle, a missing input, a missing feed.
    Graph = 8,
    /// A file is damaged or is no model.
    Format = 9,
    /// The operating system refused a file operation.
    Io = 10,
    /// A variable is read before it has a value.
    Uninitialised = 11,
    /// The data made a run fail: an assert, an index out of range, an integer division by zero.
    Failed = 12,
    /// The plan is running another call.
    Busy = 13,
    /// The run was cancelled.
    Cancelled = 14,
    /// A stated limit or budget was passed.
    Limit = 15,
    /// An allocation failed.
    OutOfMemory = 16,
    /// A bug in the library.
    Internal = 99,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
struct Detail {
    kind: ErrorKind,
    message: String,
    is_located: bool,
}

/// A failure, with a message that names its cause. It is one pointer wide, so a step returns it in a register.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Detail>);

/// The result of every fallible call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of `kind` that reads as `message`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Detail { kind, message: message.into(), is_located: false }))
    }

    /// Out of line, because thousands of places make an error.
    #[doc(hidden)]
    #[cold]
    #[inline(never)]
    pub fn formatted(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        Self::new(kind, fmt::format(message))
    }

    /// What went wrong, broadly.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause, in words.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The same error, with the place where it happened put in front.
    #[cold]
    pub fn within(self, place: impl Display) -> Self {
        self.prefixed(&place)
    }

    #[inline(never)]
    fn prefixed(mut self, place: &dyn Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self.0.is_located = false;
        self
    }

    /// As [`Error::within`], for the node whose work failed.
    #[doc(hidden)]
    #[cold]
    pub fn at_node(self, node: impl Display) -> Self {
        let mut error = self.within(node);
        error.0.is_located = true;
        error
    }

    /// Whether the message starts with the node whose work failed.
    #[doc(hidden)]
    pub fn is_located(&self) -> bool {
        self.0.is_located
    }
}

/// Builds an [`Error`]: `error!(Shape, "axis {axis} is out of range")`.
#[macro_export]
macro_rules! __error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::formatted($crate::error::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`Error`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error::error!($($error)+)) };
}

/// Returns an [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => $crate::error::bail!($($error)+),
        }
    };
}

pub use crate::nearest::nearest;
pub use crate::{__error as error, bail, ensure};

/// The valid choices for a message: the first few, quoted, then a count of the rest.
pub fn choices<T: Display>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 12;
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(SHOWN).map(|name| format!("\"{name}\"")).collect();
    match (shown.is_empty(), names.count()) {
        (true, _) => "none".into(),
        (false, 0) => shown.join(", "),
        (false, rest) => format!("{} and {rest} more", shown.join(", ")),
    }
}
