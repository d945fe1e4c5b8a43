//! What a reduction kernel is called with.

/// Some lines of elements, each of which becomes one of consecutive results. Distances are in bytes.
#[derive(Clone, Copy)]
pub struct ReducedLines {
    pub first: *const u8,
    pub results: *mut u8,
    pub size: LineLayout,
}

#[derive(Clone, Copy)]
pub struct LineLayout {
    pub count: usize,
    /// From one line to the next.
    pub apart: isize,
    pub len: usize,
    /// From one element of a line to the next.
    pub step: isize,
}

/// Reduces lines whose type and strides are the ones that it was chosen for.
pub type ReduceFn = unsafe fn(&ReducedLines);
