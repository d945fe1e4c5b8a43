//! Gathers, scatters and other ops on indices.
