//! Normalisation and softmax.
