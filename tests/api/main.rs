//! Tests through the public Rust API.

mod sketch;
mod support;

mod allocations;
mod attributes;
mod building;
mod building_flow;
mod custom_gradients;
mod drawing;
mod flow;
mod freezing;
mod gradients;
mod header;
mod inference;
mod layering;
mod layers;
mod layers_random;
mod layers_run;
mod limits;
mod locating;
mod mutants;
mod networks;
mod onnx;
mod op_table;
mod ops_array;
mod ops_edges;
mod ops_extremes;
mod ops_image;
mod ops_linalg;
mod ops_math;
mod ops_nn;
mod ops_signal;
mod optimiser;
mod out_of_memory;
mod predicates;
mod profile;
mod programs;
mod reading;
mod recurrent;
mod retired_ops;
mod saving;
mod scopes;
mod streams;
#[cfg(feature = "cli")]
mod tool;
mod training;
