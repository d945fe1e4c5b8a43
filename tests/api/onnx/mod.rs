//! ONNX files, made here in a few lines each.

pub mod model;

mod calls;
mod reading;
mod usage;
mod weights;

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
mod narrow;
mod normalisation;
mod pooling;
mod products;
mod quantised;
mod random;
mod records;
mod recurrent;
mod reductions;
mod sequences;
mod signal;
mod varying;

/// Models that between them have each kind of scope and sequence, for mutants to start from.
pub fn samples() -> Vec<model::Message> {
    let graphs = [flow::counted(), flow::scanning(), flow::branching(), sequences::edited(), sequences::mapped()];
    graphs.iter().map(|graph| graph.file(18)).chain([calls::nested(), weights::in_every_form()]).collect()
}
