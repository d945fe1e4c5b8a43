//! Reductions, scans and searches along an axis.
