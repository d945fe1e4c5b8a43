//! Fourier transforms, and the features that speech models take from audio.

pub mod audio;
pub mod fourier;
mod transform;
