//! What the whole process shares, in forms that the child of a `fork` can go on using.
//!
//! The child has only the thread that forked, so it must never wait for something that another had begun.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use once_cell::race::OnceBox;

/// A value that is made on first use. Threads that race each make one, and none waits.
pub struct Lazy<T> {
    value: OnceBox<T>,
    make: fn() -> T,
}

impl<T> Lazy<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self { value: OnceBox::new(), make }
    }
}

impl<T> Deref for Lazy<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value.get_or_init(|| Box::new((self.make)()))
    }
}

/// A table that changes. The C boundary holds each one's lock across a fork.
///
/// The lock is the standard library's, because one of `parking_lot`'s could be handed to a waiter that the child lacks.
pub struct Global<T>(RwLock<T>);

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(RwLock::new(value))
    }

    #[inline(always)]
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// A number that differs from that of every process that this one was forked from.
pub fn generation() -> usize {
    GENERATION.load(Ordering::Relaxed)
}

#[cfg(unix)]
pub fn begin_generation() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
}
