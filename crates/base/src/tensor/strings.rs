//! The elements of string tensors, and the memory for the text that a run makes.
//!
//! An element is an address and a length, so kernels move strings as they move any 16 bytes. A tensor outside a run owns
//! its text. Inside a run, text lies in a feed, a constant, a variable's snapshot or the run's [`TextArena`], and all of
//! those last until the run ends.
#![allow(unsafe_code)]

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::Deref;

use super::Buffer;
use crate::error::Result;

/// One element of a string tensor: borrowed bytes, which need not be UTF-8. It is laid out as C's `gs_string`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Str<'a> {
    /// Anything if there are no bytes, so that zeros are an empty string.
    address: usize,
    len: usize,
    text: PhantomData<&'a [u8]>,
}

impl<'a> Str<'a> {
    /// The string of these bytes.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { address: bytes.as_ptr().expose_provenance(), len: bytes.len(), text: PhantomData }
    }

    /// Its bytes.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: a string that has bytes comes from `new`, or from elements that `cast`'s caller vouches for.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.len) }
    }

    /// # Safety
    /// `elements` is an aligned array of strings whose text lasts for `'a`.
    #[inline]
    pub(super) unsafe fn cast(elements: &'a [u8]) -> &'a [Self] {
        if elements.is_empty() {
            return &[];
        }
        // SAFETY: the elements are aligned strings, by this function's contract.
        unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), elements.len() / size_of::<Self>()) }
    }

    /// The strings as the bytes that a tensor holds for them.
    #[inline]
    pub(super) fn elements(strings: &'a [Self]) -> &'a [u8] {
        // SAFETY: a string is two integers, with no padding.
        unsafe { std::slice::from_raw_parts(strings.as_ptr().cast(), size_of_val(strings)) }
    }

    /// Fills a tensor's elements with empty strings, and gives them to be overwritten.
    #[doc(hidden)]
    #[inline]
    pub fn blank(elements: &mut [[usize; 2]]) -> &mut [Self] {
        elements.fill([0; 2]);
        // SAFETY: a string is two such integers, and zeros are a valid one.
        unsafe { std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), elements.len()) }
    }
}

impl Deref for Str<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes()
    }
}

impl AsRef<[u8]> for Str<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Str<'a> {
    #[inline]
    fn from(text: &'a T) -> Self {
        Self::new(text.as_ref())
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for Str<'_> {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        self.bytes() == other.as_ref()
    }
}

impl Eq for Str<'_> {}

impl Hash for Str<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.bytes().hash(hasher);
    }
}

/// The text, with a replacement character for what is not UTF-8.
impl fmt::Display for Str<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(self))
    }
}

/// The text in quotes, with escapes. The alternate form cuts a long one short, for a message.
impl fmt::Debug for Str<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_SHOWN: usize = 60;
        let shown = if f.alternate() { &self[..self.len.min(MOST_SHOWN)] } else { self };
        f.write_str("\"")?;
        for chunk in shown.utf8_chunks() {
            let quoted = format!("{:?}", chunk.valid());
            write!(f, "{}{}", &quoted[1..quoted.len() - 1], chunk.invalid().escape_ascii())?;
        }
        f.write_str(if shown.len() < self.len { "\"..." } else { "\"" })
    }
}

/// A bump allocator for text. A string is pushed in pieces and then finished, and stays where it is until a reset.
#[derive(Default)]
pub struct TextArena {
    chunk: Buffer,
    /// The unfinished string is `start..end` of the chunk.
    start: usize,
    end: usize,
    full: Vec<Buffer>,
}

impl TextArena {
    const SMALLEST_CHUNK: usize = 4096;

    /// Forgets every string. It keeps its largest chunk, so runs of one size soon stop allocating.
    #[inline]
    pub fn reset(&mut self) {
        self.full.clear();
        self.start = 0;
        self.end = 0;
    }

    /// Appends `len` bytes to the unfinished string, and gives them to be overwritten.
    #[inline]
    pub fn extend(&mut self, len: usize) -> Result<&mut [u8]> {
        if len > self.chunk.len() - self.end {
            self.grow(len)?;
        }
        self.end += len;
        // SAFETY: the range lies in the chunk, after every finished string.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.chunk.as_ptr().add(self.end - len), len) })
    }

    /// Appends to the unfinished string.
    #[inline]
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.extend(bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    /// Takes the last `len` bytes off the unfinished string.
    #[inline]
    pub fn retract(&mut self, len: usize) {
        self.end -= len.min(self.end - self.start);
    }

    #[cold]
    fn grow(&mut self, len: usize) -> Result<()> {
        let unfinished = self.end - self.start;
        let needed = unfinished.saturating_add(len);
        let doubled = (2 * self.chunk.len()).clamp(Self::SMALLEST_CHUNK, crate::limits::TENSOR_BYTES);
        let mut chunk = Buffer::zeroed(needed.max(doubled))?;
        chunk.bytes_mut()[..unfinished].copy_from_slice(&self.chunk.bytes()[self.start..self.end]);
        let old = std::mem::replace(&mut self.chunk, chunk);
        if self.start > 0 {
            self.full.push(old);
        }
        self.start = 0;
        self.end = unfinished;
        Ok(())
    }

    /// Ends the unfinished string.
    ///
    /// # Safety
    /// The arena is neither reset nor dropped during `'a`.
    #[inline]
    pub unsafe fn finish<'a>(&mut self) -> Str<'a> {
        let start = std::mem::replace(&mut self.start, self.end);
        Str { address: self.chunk.as_ptr().expose_provenance() + start, len: self.end - start, text: PhantomData }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finished_strings_stay_whole_while_the_arena_grows() {
        let mut arena = TextArena::default();
        let mut strings = Vec::new();
        for count in 0..200 {
            (0..count).try_for_each(|_| arena.push(&[count as u8; 7])).unwrap();
            // SAFETY: the arena outlives the strings, and is not reset.
            strings.push(unsafe { arena.finish() });
        }
        for (count, string) in strings.iter().enumerate() {
            assert_eq!(*string, vec![count as u8; 7 * count]);
        }
    }
}
