//! Aligned bytes whose allocation can fail. All tensor memory comes from here.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::fs::File;
use std::ptr::NonNull;

use memmap2::{MmapMut, MmapOptions};

use crate::error::{Result, ensure, error};
use crate::limits::{self, Charge};

/// The alignment of every buffer: a cache line, and the widest vector.
pub const ALIGN: usize = 64;

/// About the bytes that keep track of a buffer, which a list of scalars mostly consists of.
const BOOKKEEPING: usize = 128;

/// Bytes, zeros at first or a file's, that start on a multiple of [`ALIGN`] and are allocated up to the next one.
#[derive(Debug)]
pub struct Buffer {
    allocation: NonNull<u8>,
    start: NonNull<u8>,
    len: usize,
    /// What holds the bytes, if they are a file's and no allocation.
    mapping: Option<Box<MmapMut>>,
    _charge: Charge,
}

// SAFETY: a buffer owns its bytes, as a `Vec<u8>` does.
unsafe impl Send for Buffer {}
// SAFETY: shared access only reads.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Alignment is done by hand, because only a zeroed allocation with `malloc`'s own gets untouched pages from the system.
    fn layout(len: usize) -> Layout {
        Layout::array::<u128>((len.next_multiple_of(ALIGN) + ALIGN) / size_of::<u128>())
            .expect("the length is within the limit")
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        ensure!(len <= limits::TENSOR_BYTES, Limit, "{len} bytes are past the limit of {}", limits::TENSOR_BYTES);
        if len == 0 {
            return Ok(Self::default());
        }
        let layout = Self::layout(len);
        let charge = Charge::new(layout.size() + BOOKKEEPING)?;
        // SAFETY: the layout's size is not zero.
        let allocation =
            NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(|| limits::out_of_memory(len))?;
        // SAFETY: the allocation has `ALIGN` spare bytes.
        let start = unsafe { allocation.add(allocation.addr().get().wrapping_neg() % ALIGN) };
        Ok(Self { allocation, start, len, mapping: None, _charge: charge })
    }

    /// The `len` bytes that a file has at `offset`, which is a multiple of [`ALIGN`]. Writing them leaves the file as it is.
    pub fn mapped(file: &File, offset: u64, len: usize) -> Result<Self> {
        ensure!(len > 0 && offset.is_multiple_of(ALIGN as u64), Internal, "a mapping is empty or not aligned");
        let charge = Charge::new(len + BOOKKEEPING)?;
        // SAFETY: the manual requires of the host that a model's external data stays as it is while the model is in use.
        let mapping = unsafe { MmapOptions::new().offset(offset).len(len).map_copy(file) };
        let mut mapping = Box::new(mapping.map_err(|cause| error!(Io, "it cannot be mapped: {cause}"))?);
        // The bytes up to the next multiple of `ALIGN` lie in the last page, so they can be read.
        let start = NonNull::from(&mut mapping[..]).cast();
        Ok(Self { allocation: start, start, len, mapping: Some(mapping), _charge: charge })
    }

    /// Makes the buffer at least `len` bytes long. When it has to grow, its contents are lost.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Result<()> {
        if len > self.len {
            *self = Self::default();
            *self = Self::zeroed(len)?;
        }
        Ok(())
    }

    /// Makes the buffer at least `len` bytes long, and keeps its contents. It doubles if the limits allow, so that
    /// growing a little at a time takes linear time in all.
    pub fn grow(&mut self, len: usize) -> Result<()> {
        if len > self.len {
            let mut grown = Self::zeroed(len.max(2 * self.len)).or_else(|_| Self::zeroed(len))?;
            grown.bytes_mut()[..self.len].copy_from_slice(self.bytes());
            *self = grown;
        }
        Ok(())
    }

    /// Zeroes it, so that no later write stops for the system to supply a page.
    pub fn touch(&mut self) {
        std::hint::black_box(self.bytes_mut()).fill(0);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `len` initialised bytes follow `start`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl Default for Buffer {
    fn default() -> Self {
        let start = NonNull::without_provenance(ALIGN.try_into().expect("the alignment is not zero"));
        Self { allocation: start, start, len: 0, mapping: None, _charge: Charge::default() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.len > 0 && self.mapping.is_none() {
            // SAFETY: `zeroed` made this allocation with this layout.
            unsafe { alloc::dealloc(self.allocation.as_ptr(), Self::layout(self.len)) }
        }
    }
}
