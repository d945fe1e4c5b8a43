//! Attention and position embeddings.
