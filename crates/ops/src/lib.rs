//! Every op that the library knows, by family, and the lowering of a [`Function`](graph::Function) to the IR.
//!
//! An op is one row of its family's table: its signature, and a rule that adds instructions for inputs whose shapes
//! are known. Nearly all rules only combine primitives, so that fusion sees through them.

mod custom;
mod def;
pub mod lower;
mod shared;

mod array;
mod image;
mod linalg;
mod math;
mod nn;
mod signal;
mod stateful;

use std::collections::BTreeMap;

use foldhash::HashMap;

pub use custom::lock_custom;
pub use custom::{Output, register};
pub use def::{Call, Op, OpDef, Rule, multi, op, stateful};

use base::process::Lazy;
use graph::{Graph, OpSignature};

/// Each family's title and table.
const FAMILIES: &[(&str, &[&[OpDef]])] = &[
    ("Elementwise", math::ELEMENTWISE),
    ("Reductions and matrix products", math::REDUCTIONS),
    ("Searches and sets", math::SEARCHES),
    ("Checks", &[math::check::OPS]),
    ("Random numbers", &[math::random::OPS]),
    ("Control flow", &[stateful::flow::OPS, stateful::frames::OPS, stateful::scoped::OPS]),
    ("Variables", &[stateful::variables::OPS, stateful::variables::SCATTERS]),
    ("Optimisers", &[stateful::optimisers::OPS, stateful::optimisers::RESOURCE_OPS]),
    ("Lists", &[stateful::tensor_lists::OPS, stateful::arrays::OPS]),
    ("Arrays", array::TABLES),
    ("Linear algebra", linalg::TABLES),
    ("Neural networks", &[nn::conv::OPS, nn::pool::OPS, nn::patches::OPS, nn::norm::OPS, nn::recurrent::OPS]),
    ("Images", &[image::resize::OPS, image::boxes::OPS, image::colour::OPS]),
    ("Signals", &[signal::fourier::OPS, signal::audio::OPS]),
];

static OPS: Lazy<HashMap<&'static str, Op>> = Lazy::new(|| {
    let rows =
        FAMILIES.iter().flat_map(|&(family, tables)| tables.iter().copied().flatten().map(move |def| (family, def)));
    rows.map(|(family, def)| Op::new(family, def)).map(|op| (op.signature.name, op)).collect()
});

pub fn find(op: &str) -> Option<&'static Op> {
    OPS.get(op).or_else(|| custom::find(op))
}

/// The signature of an op that the library knows.
pub fn signature(op: &str) -> Option<&'static OpSignature> {
    find(op).map(|op| &op.signature)
}

/// The signatures of all the ops that the library knows, by family and then by name.
pub fn families() -> Vec<(&'static str, Vec<&'static OpSignature>)> {
    let members = |family| {
        let mut members: Vec<_> = OPS.values().filter(|op| op.family == family).map(|op| &op.signature).collect();
        members.sort_by_key(|signature| signature.name);
        members
    };
    FAMILIES.iter().map(|&(family, _)| (family, members(family))).collect()
}

/// Each op of `graph`, or of a scope in it, that the library lacks, with the name of one node that uses it.
pub fn missing(graph: &Graph) -> BTreeMap<&str, &str> {
    let (mut missing, mut seen, mut pending) = (BTreeMap::new(), foldhash::HashSet::default(), vec![graph]);
    while let Some(graph) = pending.pop() {
        for (_, node) in graph.iter() {
            if find(&node.op).is_none() {
                missing.entry(&*node.op).or_insert(&*node.name);
            }
            pending.extend(node.functions().filter(|f| seen.insert(std::sync::Arc::as_ptr(f))).map(|f| &f.graph));
        }
    }
    missing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signature_parses_and_no_op_is_listed_twice() {
        let rows: usize = FAMILIES.iter().flat_map(|(_, tables)| *tables).map(|table| table.len()).sum();
        assert_eq!(OPS.len(), rows);
    }
}
