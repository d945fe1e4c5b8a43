//! Keeps the host's floating-point mode from the library, and the library's from the host.
//!
//! The library works in the standard mode: it rounds to nearest, keeps subnormals, and nothing traps. Steps also treat
//! subnormals as zero, as TensorFlow does. On many processors arithmetic on them is a hundred times slower, and decaying
//! state ends up there.
//!
//! # Safety
//!
//! Rust compiles all code for the standard mode, and promises nothing in another. The mode is changed in three ways.
//!
//! - [`StandardFloatMode`] establishes what Rust assumes, for a host that has left it. Every export begins with it,
//!   but for a run and a stream's reset. Those compute no float outside steps, unless they compile, which begins with it.
//! - [`FlushDenormals`] departs from the standard mode in flushing alone. The compiler may then work out an operation on
//!   a subnormal that the processor would have flushed, or the reverse, so such a value may read as itself or as zero.
//!   No memory access rests on which: the kernels compute addresses from integers, and an integer that comes from a float
//!   is checked against its bounds as an integer.
//! - [`in_host_mode`] gives the host its own mode for a call of its own code. Only its arguments are passed meanwhile.
//!
//! The compiler moves no arithmetic across a change. Each write is assembly that may touch any memory, and what runs under
//! it loads its operands from memory, stores its results there, or is an indirect call.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

/// A thread's floating-point control settings.
#[derive(Clone, Copy, Debug)]
pub struct FloatMode(ControlBits);

impl FloatMode {
    /// The standard mode, with the exceptions that this one has recorded.
    #[inline(always)]
    fn standard(self) -> ControlBits {
        self.0 & STATUS | STANDARD
    }

    #[inline(always)]
    fn is_standard(self) -> bool {
        self.0 == self.standard()
    }
}

/// Gives the thread this mode when it is dropped.
struct ModeRestorer(FloatMode);

impl Drop for ModeRestorer {
    #[inline]
    fn drop(&mut self) {
        write(self.0.0);
    }
}

/// While it lives, this thread is in the mode of steps: the standard one, with subnormals flushed. Dropping it gives the
/// thread its old mode back.
pub struct FlushDenormals(ModeRestorer);

impl FlushDenormals {
    #[inline]
    pub fn begin() -> Self {
        let old = FloatMode(read());
        write(old.standard() | FLUSH);
        Self(ModeRestorer(old))
    }

    /// The mode that it replaced.
    #[inline]
    pub fn replaced(&self) -> FloatMode {
        self.0.0
    }
}

thread_local! {
    /// The host's mode, while [`StandardFloatMode`] has replaced it.
    static HOST: Cell<Option<FloatMode>> = const { Cell::new(None) };
}

/// Whether any thread has used [`HOST`]. Its first use on a thread may allocate, so it is left alone where possible.
static HOST_IS_USED: AtomicBool = AtomicBool::new(false);

/// Gives [`HOST`] its old value back when it is dropped.
struct HostModeRestorer(Option<FloatMode>);

impl Drop for HostModeRestorer {
    fn drop(&mut self) {
        HOST.set(self.0);
    }
}

/// While it lives, this thread is in the standard mode, whichever the host has chosen.
pub struct StandardFloatMode {
    _restorers: Option<(ModeRestorer, HostModeRestorer)>,
}

impl StandardFloatMode {
    #[inline(always)]
    pub fn begin() -> Self {
        let mode = FloatMode(read());
        Self { _restorers: (!mode.is_standard()).then(|| Self::replace(mode)) }
    }

    #[cold]
    fn replace(mode: FloatMode) -> (ModeRestorer, HostModeRestorer) {
        write(mode.standard());
        HOST_IS_USED.store(true, Ordering::Relaxed);
        (ModeRestorer(mode), HostModeRestorer(HOST.replace(Some(mode))))
    }
}

/// Calls the host's code in its own mode. `replaced` is what [`FlushDenormals`] has replaced, if it is in force.
pub fn in_host_mode<T>(replaced: Option<FloatMode>, code: impl FnOnce() -> T) -> T {
    let library = ModeRestorer(FloatMode(read()));
    let earlier = replaced.unwrap_or(library.0);
    let may_stand_in = earlier.is_standard() && HOST_IS_USED.load(Ordering::Relaxed);
    let host = may_stand_in.then(|| HostModeRestorer(HOST.take()));
    write(host.as_ref().and_then(|host| host.0).unwrap_or(earlier).0);
    code()
}

cfg_select! {
    target_arch = "x86_64" => {
        /// The register MXCSR. Rust's floats never use the x87 unit, which has settings of its own.
        type ControlBits = u32;
        /// Every exception masked, and rounding to nearest.
        const STANDARD: ControlBits = 0x1f80;
        /// The exceptions that have occurred. Changing them is slow, so they are kept.
        const STATUS: ControlBits = 0x3f;
        /// Flush-to-zero and denormals-are-zero.
        const FLUSH: ControlBits = 0x8040;

        #[inline]
        fn read() -> ControlBits {
            let mut mode = 0;
            // SAFETY: the instruction stores four bytes, and `mode` is a local of that size.
            unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags)) };
            mode
        }

        #[inline]
        fn write(mode: ControlBits) {
            // SAFETY: no reserved bit is set, since this module writes only what it has read and the constants above.
            // Its documentation says why Rust code may run in the new mode.
            unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
        }
    }
    target_arch = "aarch64" => {
        /// The register FPCR.
        type ControlBits = u64;
        /// No trap, rounding to nearest, and IEEE's NaNs and float16.
        const STANDARD: ControlBits = 0;
        /// Another register records the exceptions.
        const STATUS: ControlBits = 0;
        const FLUSH: ControlBits = 1 << 24;

        #[inline]
        fn read() -> ControlBits {
            let mode;
            // SAFETY: the architecture lets every thread read this register.
            unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
            mode
        }

        #[inline]
        fn write(mode: ControlBits) {
            // SAFETY: no reserved bit is set, since this module writes only what it has read and the constants above.
            // Its documentation says why Rust code may run in the new mode.
            unsafe { std::arch::asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
        }
    }
    _ => {
        type ControlBits = u8;
        const STANDARD: ControlBits = 0;
        const STATUS: ControlBits = 0;
        const FLUSH: ControlBits = 0;

        fn read() -> ControlBits {
            0
        }

        fn write(_: ControlBits) {}
    }
}
