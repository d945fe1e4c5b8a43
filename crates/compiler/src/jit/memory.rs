//! Memory that holds machine code, where the host and the system allow it.

use wasmtime_jit_icache_coherence::{clear_cache, pipeline_flush_mt};

/// A function's code, which every thread can run.
pub struct ExecutableMemory(system::Mapping);

impl ExecutableMemory {
    /// Whether code is worth making. The system may still refuse the memory.
    pub fn is_allowed() -> bool {
        cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))
            && crate::is_jit_enabled()
            && system::is_safe_to_ask()
    }

    /// A copy of `code`, which must not depend on its address, at the start of a page. Gives nothing if the system
    /// refuses, as a sandbox may.
    pub fn new(code: &[u8]) -> Option<Self> {
        let memory = Self(Self::is_allowed().then(|| system::map(code))??);
        // SAFETY: the range is the mapping's.
        unsafe { clear_cache(memory.start().cast(), code.len()) }.ok()?;
        // On Arm this is `membarrier`. Without it another core could run what was at this address before.
        pipeline_flush_mt().ok()?;
        Some(memory)
    }

    pub fn start(&self) -> *const u8 {
        self.0.as_ptr()
    }
}

/// Under the hardened runtime, running code from an ordinary mapping kills the process. Asking for `MAP_JIT` merely
/// fails there, unless the host has the entitlement `com.apple.security.cs.allow-jit`.
#[cfg(target_os = "macos")]
mod system {
    use libc::{MAP_ANON, MAP_FAILED, MAP_JIT, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};

    pub struct Mapping {
        start: *mut libc::c_void,
        len: usize,
    }

    // SAFETY: nothing writes to the mapping once `map` has returned it, and any thread may unmap it.
    unsafe impl Send for Mapping {}
    // SAFETY: as for `Send`.
    unsafe impl Sync for Mapping {}

    impl Mapping {
        pub fn as_ptr(&self) -> *const u8 {
            self.start.cast()
        }
    }

    impl Drop for Mapping {
        fn drop(&mut self) {
            // SAFETY: `map` made this mapping, and the step that runs the code owns it.
            unsafe { libc::munmap(self.start, self.len) };
        }
    }

    pub fn is_safe_to_ask() -> bool {
        true
    }

    pub fn map(code: &[u8]) -> Option<Mapping> {
        let (protection, flags) = (PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON | MAP_JIT);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), code.len(), protection, flags, -1, 0) };
        if start == MAP_FAILED {
            return None;
        }
        // SAFETY: the mapping has room for the code. Apple silicon lets a thread either write or run such mappings,
        // and this one runs none during the copy.
        unsafe {
            #[cfg(target_arch = "aarch64")]
            libc::pthread_jit_write_protect_np(0);
            start.cast::<u8>().copy_from_nonoverlapping(code.as_ptr(), code.len());
            #[cfg(target_arch = "aarch64")]
            libc::pthread_jit_write_protect_np(1);
        }
        Some(Mapping { start, len: code.len() })
    }
}

#[cfg(not(target_os = "macos"))]
mod system {
    pub type Mapping = memmap2::Mmap;

    /// Apple's other systems kill a process that runs unsigned code. Android, before its API level 29, may kill one
    /// that calls `membarrier`.
    pub fn is_safe_to_ask() -> bool {
        cfg_select! {
            target_os = "android" => {
                let mut value = [0_u8; libc::PROP_VALUE_MAX as usize];
                // SAFETY: the name ends in a NUL, and `value` has room for any property.
                let len = unsafe { libc::__system_property_get(c"ro.build.version.sdk".as_ptr(), value.as_mut_ptr().cast()) };
                String::from_utf8_lossy(&value[..len as usize]).parse().is_ok_and(|level: u32| level >= 29)
            }
            _ => {
                !cfg!(target_vendor = "apple")
            }
        }
    }

    pub fn map(code: &[u8]) -> Option<Mapping> {
        let mut mapping = memmap2::MmapMut::map_anon(code.len()).ok()?;
        mapping.copy_from_slice(code);
        mapping.make_exec().ok()
    }
}
