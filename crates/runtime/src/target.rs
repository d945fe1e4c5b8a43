//! What a program is compiled for.

use super::StepMemory;
use base::process::Lazy;

/// A set of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SimdLevel {
    /// What every processor of the architecture has: SSE2 on x86-64, plain code elsewhere.
    Portable,
    /// 128-bit vectors on aarch64.
    Neon,
    /// 256-bit vectors with fused multiply-add.
    Avx2,
    /// 512-bit vectors.
    Avx512,
}

impl SimdLevel {
    /// The levels that this machine has, best last.
    pub fn available() -> Vec<Self> {
        let found = fearless_simd::Level::new();
        #[cfg(target_arch = "x86_64")]
        let wide = [found.as_avx2().map(|_| Self::Avx2), found.as_avx512().map(|_| Self::Avx512)];
        #[cfg(target_arch = "aarch64")]
        let wide = [found.as_neon().map(|_| Self::Neon)];
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let wide = [found].map(|_| None);
        std::iter::once(Self::Portable).chain(wide.into_iter().flatten()).collect()
    }

    /// The level that plans use unless told otherwise: the best available, or the available one that the
    /// environment variable `GRAPHSTATE_SIMD` names.
    pub fn preferred() -> Self {
        static PREFERRED: Lazy<SimdLevel> = Lazy::new(|| {
            let (levels, asked) = (SimdLevel::available(), std::env::var("GRAPHSTATE_SIMD").unwrap_or_default());
            *levels.iter().find(|level| level.name() == asked).or(levels.last()).unwrap_or(&SimdLevel::Portable)
        });
        *PREFERRED
    }

    /// `portable`, `neon`, `avx2` or `avx512`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    /// The bytes of one vector.
    pub fn vector_bytes(self) -> usize {
        match self {
            Self::Portable | Self::Neon => 16,
            Self::Avx2 => 32,
            Self::Avx512 => 64,
        }
    }
}

/// The machine that steps are made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// One of [`SimdLevel::available`].
    pub level: SimdLevel,
    /// How many threads a step may split its work among, the caller's included.
    pub threads: usize,
    /// All that a step holds, or needs while it is planned, comes from here: it may be planned during a run.
    pub memory: StepMemory,
}

impl Default for Target {
    fn default() -> Self {
        Self { level: SimdLevel::preferred(), threads: 1, memory: StepMemory::HEAP }
    }
}
