//! How a closure makes strings.

use std::fmt;

use base::error::Result;
use base::tensor::{Str, TextArena};

/// Makes strings that last until the run ends: each is pushed in pieces, and then finished.
pub struct TextWriter<'w, 'a> {
    arena: &'w mut TextArena,
    run: std::marker::PhantomData<Str<'a>>,
}

impl<'w, 'a> TextWriter<'w, 'a> {
    /// # Safety
    /// The arena is not reset, collected or dropped during `'a`.
    #[inline]
    pub(super) unsafe fn new(arena: &'w mut TextArena) -> Self {
        Self { arena, run: std::marker::PhantomData }
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.arena.push(bytes)
    }

    /// Pushes `len` bytes, and gives them to be overwritten.
    #[inline]
    pub fn extend(&mut self, len: usize) -> Result<&mut [u8]> {
        self.arena.extend(len)
    }

    /// Takes back the last `len` bytes that were pushed.
    #[inline]
    pub fn retract(&mut self, len: usize) {
        self.arena.retract(len);
    }

    #[inline]
    pub fn push_char(&mut self, character: char) -> Result<()> {
        self.push(character.encode_utf8(&mut [0; 4]).as_bytes())
    }

    /// Pushes the pieces with a separator between them.
    #[inline]
    pub fn push_joined(&mut self, pieces: impl IntoIterator<Item: AsRef<[u8]>>, separator: &[u8]) -> Result<()> {
        for (position, piece) in pieces.into_iter().enumerate() {
            if position > 0 {
                self.push(separator)?;
            }
            self.push(piece.as_ref())?;
        }
        Ok(())
    }

    /// What `write!` calls.
    pub fn write_fmt(&mut self, arguments: fmt::Arguments<'_>) -> Result<()> {
        struct Adapter<'w>(&'w mut TextArena, Result<()>);

        impl fmt::Write for Adapter<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.1 = self.0.push(text.as_bytes());
                if self.1.is_ok() { Ok(()) } else { Err(fmt::Error) }
            }
        }

        let mut adapter = Adapter(self.arena, Ok(()));
        _ = fmt::write(&mut adapter, arguments);
        adapter.1
    }

    /// All that was pushed since the last string.
    #[inline]
    pub fn finish(&mut self) -> Str<'a> {
        // SAFETY: the arena is not reset, collected or dropped during `'a`, by the contract of `new`.
        unsafe { self.arena.finish() }
    }

    /// A copy of `bytes`.
    #[inline]
    pub fn copy(&mut self, bytes: &[u8]) -> Result<Str<'a>> {
        self.push(bytes)?;
        Ok(self.finish())
    }
}
