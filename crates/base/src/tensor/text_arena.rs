//! The memory for the text that a run makes.
#![allow(unsafe_code)]

use super::{Buffer, Str};
use crate::error::Result;

/// A bump allocator for text. A string is pushed in pieces and then finished, and stays where it is until a reset or a
/// collection.
#[derive(Default)]
pub struct TextArena {
    chunk: Buffer,
    /// The unfinished string is `start..end` of the chunk.
    start: usize,
    end: usize,
    full: Vec<Buffer>,
    scopes: Vec<Scope>,
}

/// A part of a run whose text can be collected.
struct Scope {
    /// The count of the chunks that are older than it.
    older: usize,
    /// The size that the current chunk may reach before a collection pays.
    allowance: usize,
}

/// A collection in progress. The scope's chunks are freed when it is dropped.
pub struct Evacuation<'a> {
    arena: &'a mut TextArena,
    doomed: Vec<Buffer>,
    /// The bytes that were looked at or copied.
    work: usize,
}

impl Evacuation<'_> {
    /// Moves the text of those strings that lie in the scope's chunks. Other elements may hold anything.
    pub fn keep(&mut self, elements: &mut [u8]) -> Result<()> {
        self.work += elements.len();
        for [address, len] in bytemuck::cast_slice_mut::<u8, [usize; 2]>(elements) {
            let mut texts = self.doomed.iter().map(|chunk| {
                chunk.bytes().get(address.wrapping_sub(chunk.as_ptr().addr())..).and_then(|rest| rest.get(..*len))
            });
            if let Some(text) = texts.find_map(|text| text) {
                self.arena.push(text)?;
                self.work += text.len();
                // SAFETY: only its address is kept.
                *address = unsafe { self.arena.finish() }.as_ptr().expose_provenance();
            }
        }
        Ok(())
    }
}

impl Drop for Evacuation<'_> {
    fn drop(&mut self) {
        if let Some(scope) = self.arena.scopes.last_mut() {
            scope.allowance = TextArena::LEAST_ALLOWANCE.max(4 * self.work);
        }
    }
}

impl TextArena {
    const SMALLEST_CHUNK: usize = 4096;
    const LEAST_ALLOWANCE: usize = 1 << 16;

    /// Forgets every string. It keeps its largest chunk, so runs of one size soon stop allocating.
    #[inline]
    pub fn reset(&mut self) {
        self.full.clear();
        self.scopes.clear();
        self.start = 0;
        self.end = 0;
    }

    /// Begins a scope, inside any that is open.
    pub fn enter_scope(&mut self) {
        self.scopes.push(Scope { older: self.full.len() + 1, allowance: Self::LEAST_ALLOWANCE });
    }

    /// Ends the innermost scope. Its text stays.
    pub fn leave_scope(&mut self) {
        self.scopes.pop();
    }

    /// Whether the innermost scope has made enough text since its last collection.
    #[inline]
    pub fn is_worth_collecting(&self) -> bool {
        self.scopes.last().is_some_and(|scope| self.full.len() >= scope.older && self.chunk.len() > scope.allowance)
    }

    /// Starts to free the innermost scope's text, if that [is worth it](Self::is_worth_collecting). Each of its strings
    /// that is read later must be [kept](Evacuation::keep).
    pub fn collect(&mut self) -> Evacuation<'_> {
        let mut doomed = Vec::new();
        if let Some(scope) = self.scopes.last().filter(|_| self.is_worth_collecting()) {
            doomed = self.full.split_off(scope.older);
            doomed.push(std::mem::take(&mut self.chunk));
            self.start = 0;
            self.end = 0;
        }
        Evacuation { arena: self, doomed, work: 0 }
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
    /// The arena is not reset, collected or dropped during `'a`.
    #[inline]
    pub unsafe fn finish<'a>(&mut self) -> Str<'a> {
        let start = std::mem::replace(&mut self.start, self.end);
        // SAFETY: the range lies in the chunk, which lasts for `'a` by this function's contract, and is not written again.
        Str::new(unsafe { std::slice::from_raw_parts(self.chunk.as_ptr().add(start), self.end - start) })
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
