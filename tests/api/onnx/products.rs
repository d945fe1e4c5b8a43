//! Matrix products and determinants.
