//! Fourier transforms and filter banks.
