//! Ranges, random numbers and windows.
