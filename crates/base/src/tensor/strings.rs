//! The elements of string tensors.
//!
//! An element is an address and a length, so kernels move strings as they move any 16 bytes. A tensor outside a run owns
//! its text. Inside a run, text lies in a feed, a constant, a variable's snapshot or the run's [`TextArena`](super::TextArena),
//! and all of those last for as long as the run can read the string.
#![allow(unsafe_code)]

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::Deref;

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
