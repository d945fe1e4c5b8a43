//! Aligned bytes whose allocation can fail. All tensor memory comes from here.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use crate::error::{Result, ensure, error};
use crate::limits;

/// The alignment of every buffer: a cache line, and the widest vector.
pub const ALIGN: usize = 64;

/// Zero-initialised bytes that start on a multiple of [`ALIGN`] and are allocated up to the next one.
#[derive(Debug)]
pub struct Buffer {
    allocation: NonNull<u8>,
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a buffer owns its bytes, as a `Vec<u8>` does.
unsafe impl Send for Buffer {}
// SAFETY: shared access only reads.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Alignment is done by hand, because only a plain zeroed allocation gets untouched pages from the system.
    fn layout(len: usize) -> Layout {
        Layout::array::<u8>(len.next_multiple_of(ALIGN) + ALIGN).expect("the length is within the limit")
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        ensure!(len <= limits::TENSOR_BYTES, Limit, "{len} bytes are past the limit of {}", limits::TENSOR_BYTES);
        if len == 0 {
            return Ok(Self::default());
        }
        // SAFETY: the layout's size is not zero.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(Self::layout(len)) })
            .ok_or_else(|| error!(OutOfMemory, "out of memory: could not allocate {len} bytes"))?;
        // SAFETY: the allocation has `ALIGN` spare bytes.
        let start = unsafe { allocation.add(allocation.addr().get().wrapping_neg() % ALIGN) };
        Ok(Self { allocation, start, len })
    }

    /// Makes the buffer at least `len` bytes long. When it has to grow, its contents are lost.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Result<()> {
        if len > self.len {
            *self = Self::zeroed(len)?;
        }
        Ok(())
    }

    /// Zeroes it, so that no later write stops for the system to supply a page.
    pub fn touch(&mut self) {
        std::hint::black_box(self.bytes_mut()).fill(0);
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `len` initialised bytes follow `start`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Default for Buffer {
    fn default() -> Self {
        let start = NonNull::without_provenance(ALIGN.try_into().expect("the alignment is not zero"));
        Self { allocation: start, start, len: 0 }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: `zeroed` made this allocation with this layout.
            unsafe { alloc::dealloc(self.allocation.as_ptr(), Self::layout(self.len)) }
        }
    }
}
