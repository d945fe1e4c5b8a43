//! The bounds on what a graph may ask for. Past one, a call fails with [`ErrorKind::Limit`](crate::ErrorKind::Limit).

/// The most axes that a tensor may have.
pub const RANK: usize = 32;

/// The most bytes that one tensor may hold.
pub const TENSOR_BYTES: usize = 1 << 34;

/// How deep loops, branches and function calls may nest.
pub const NESTING: usize = 64;

/// The most instructions that compiling one plan may make, with every function inlined.
pub const INSTRUCTIONS: usize = 1 << 24;
