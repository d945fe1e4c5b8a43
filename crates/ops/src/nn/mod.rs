//! The layers of neural networks: convolution, pooling, normalisation and recurrent cells, with their gradient ops.

pub mod conv;
pub mod ctc;
pub mod fused;
pub mod norm;
pub mod patches;
pub mod pool;
pub mod recurrent;
pub mod sliding;
pub mod walk;
