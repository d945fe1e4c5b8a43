//! Treats subnormal floats as zero for the length of a run, as TensorFlow does. On many processors arithmetic on
//! them is a hundred times slower, and decaying state ends up there. It also keeps exceptions from trapping.

/// A thread's floating-point control settings.
#[derive(Clone, Copy, Debug)]
pub struct FloatMode(Mode);

/// While it lives, this thread flushes subnormals. Dropping it gives the thread its old mode back.
pub struct FlushDenormals(FloatMode);

impl FlushDenormals {
    #[inline]
    pub fn begin() -> Self {
        let mode = read();
        write(untrapped(mode) | FLUSH);
        Self(FloatMode(mode))
    }

    /// The mode that it replaced.
    #[inline]
    pub fn replaced(&self) -> FloatMode {
        self.0
    }
}

impl Drop for FlushDenormals {
    #[inline]
    fn drop(&mut self) {
        write(self.0.0);
    }
}

/// While it lives, no floating-point exception traps on this thread, as one may in a host that has asked for that.
pub struct MaskTraps(Option<Mode>);

impl MaskTraps {
    #[inline(always)]
    pub fn begin() -> Self {
        let mode = read();
        Self((untrapped(mode) != mode).then(|| write(untrapped(mode))).map(|()| mode))
    }
}

impl Drop for MaskTraps {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(mode) = self.0 {
            write(mode);
        }
    }
}

/// Calls the host's code in `host`, its own mode, if the library has replaced that.
pub fn in_host_mode<T>(host: Option<FloatMode>, code: impl FnOnce() -> T) -> T {
    let library = FlushDenormals(FloatMode(read()));
    write(host.unwrap_or(library.0).0);
    code()
}

cfg_select! {
    target_arch = "x86_64" => {
        type Mode = u32;
        /// Flush-to-zero and denormals-are-zero.
        const FLUSH: Mode = 0x8040;

        #[inline]
        fn untrapped(mode: Mode) -> Mode {
            mode | 0x1f80
        }

        #[inline]
        fn read() -> Mode {
            let mut mode = 0;
            // SAFETY: it stores four bytes in `mode`.
            unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags)) };
            mode
        }

        #[inline]
        fn write(mode: Mode) {
            // SAFETY: the mode is one that was read, with at most valid bits added.
            unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
        }
    }
    target_arch = "aarch64" => {
        type Mode = u64;
        const FLUSH: Mode = 1 << 24;

        #[inline]
        fn untrapped(mode: Mode) -> Mode {
            mode & !0x9f00
        }

        #[inline]
        fn read() -> Mode {
            let mode;
            // SAFETY: it reads a register that every thread may read.
            unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
            mode
        }

        #[inline]
        fn write(mode: Mode) {
            // SAFETY: the mode is one that was read, with only valid bits changed.
            unsafe { std::arch::asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
        }
    }
    _ => {
        type Mode = u8;
        const FLUSH: Mode = 0;

        fn untrapped(mode: Mode) -> Mode {
            mode
        }

        fn read() -> Mode {
            0
        }

        fn write(_: Mode) {}
    }
}
