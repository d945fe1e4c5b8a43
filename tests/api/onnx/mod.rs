//! ONNX files, made here in a few lines each.

mod model;

mod arrays;
mod attention;
mod convolution;
mod elementwise;
mod flow;
mod generators;
mod images;
mod indexing;
mod losses;
mod microsoft;
mod normalisation;
mod pooling;
mod products;
mod quantised;
mod recurrent;
mod reductions;
mod sequences;
mod signal;
