//! Every op that the library knows.

use crate::graph::OpSignature;

/// The signature of an op that the library knows.
pub fn signature(_op: &str) -> Option<&'static OpSignature> {
    let _ = OpSignature::parse;
    None
}
