//! Every op that the library knows, by family, and the lowering of a [`Function`](graph::Function) to the IR.
//!
//! An op is one row of its family's table: its signature, and a rule that adds instructions for inputs whose shapes
//! are known. Nearly all rules only combine primitives, so that fusion sees through them.

mod custom;
mod def;
mod found;
pub mod lower;
mod prune;
mod shared;

mod array;
mod image;
mod linalg;
mod math;
mod nn;
pub mod onnx;
mod parsing;
mod signal;
mod sparse;
mod stateful;
mod strings;
pub mod tables;

use std::collections::BTreeMap;

use foldhash::HashMap;

pub use custom::lock_custom;
pub use custom::{Output, register};
pub use def::{Call, ListOutput, LoweringRule, OpDef, OpInfo, Resource, multi, op, stateful};
pub use prune::prune_calls;

use base::error::Result;
use base::process::Lazy;
use base::sort::ColdSort;
use graph::{Function, Graph, Node, OpSignature};

/// Ops that the manual lists together.
struct Family {
    title: &'static str,
    /// That of each row which does not say.
    list_output: Option<ListOutput>,
    tables: &'static [&'static [OpDef]],
}

impl Family {
    const fn new(title: &'static str, tables: &'static [&'static [OpDef]]) -> Self {
        Self { title, list_output: None, tables }
    }

    const fn of_lists(self) -> Self {
        Self { list_output: Some(ListOutput::Other), ..self }
    }

    fn rows(&self) -> impl Iterator<Item = &'static OpDef> {
        self.tables.iter().copied().flatten()
    }
}

const FAMILIES: &[Family] = &[
    Family::new("Elementwise", math::ELEMENTWISE),
    Family::new("Reductions and matrix products", math::REDUCTIONS),
    Family::new("Searches and sets", math::SEARCHES),
    Family::new("Checks", &[math::check::OPS]),
    Family::new("Random numbers", &[math::random::OPS, math::random::generator::OPS]),
    Family::new("Control flow", &[stateful::flow::OPS, stateful::frames::OPS, stateful::scoped::OPS]),
    Family::new("Variables", &[stateful::variables::OPS, stateful::variables::SCATTERS]),
    Family::new("Optimisers", &[stateful::optimisers::OPS, stateful::optimisers::RESOURCE_OPS]),
    Family::new("Lists", &[stateful::tensor_lists::OPS, stateful::arrays::OPS]).of_lists(),
    Family::new("Arrays", array::TABLES),
    Family::new("Sparse and ragged tensors", sparse::TABLES),
    Family::new("Linear algebra", linalg::TABLES),
    Family::new(
        "Neural networks",
        &[
            nn::conv::OPS,
            nn::pool::OPS,
            nn::patches::OPS,
            nn::norm::OPS,
            nn::recurrent::OPS,
            nn::fused::OPS,
            nn::ctc::OPS,
        ],
    ),
    Family::new("Images", image::TABLES),
    Family::new("Signals", &[signal::fourier::OPS, signal::audio::OPS]),
    Family::new("Strings", strings::TABLES),
    Family::new("Parsing", parsing::TABLES),
    Family::new("Lookup tables", tables::TABLES),
];

static OPS: Lazy<HashMap<&'static str, OpInfo>> = Lazy::new(|| {
    let ops = FAMILIES.iter().flat_map(|family| family.rows().map(|row| OpInfo::new(row, family.list_output)));
    ops.map(|op| (op.signature.name, op)).collect()
});

/// What names an op: a node's [`OpName`](graph::OpName), or text, which means one of TensorFlow's or the host's.
pub trait OpKey {
    #[doc(hidden)]
    fn row(&self) -> Option<&'static OpInfo>;
}

impl OpKey for str {
    fn row(&self) -> Option<&'static OpInfo> {
        OPS.get(self).or_else(|| custom::find(self))
    }
}

impl<T: OpKey + ?Sized> OpKey for &T {
    fn row(&self) -> Option<&'static OpInfo> {
        T::row(self)
    }
}

impl OpKey for String {
    fn row(&self) -> Option<&'static OpInfo> {
        self.as_str().row()
    }
}

impl OpKey for graph::OpName {
    fn row(&self) -> Option<&'static OpInfo> {
        match self {
            Self::TensorFlow(name) => name.row(),
            Self::Onnx(op) => onnx::find(op).map(|entry| &entry.op),
        }
    }
}

pub fn find(op: &(impl OpKey + ?Sized)) -> Option<&'static OpInfo> {
    op.row()
}

/// The signature of an op that the library knows.
pub fn signature(op: &(impl OpKey + ?Sized)) -> Option<&'static OpSignature> {
    find(op).map(|op| &op.signature)
}

/// The signatures of all the ops that the library knows, by family and then by name.
pub fn families() -> Vec<(&'static str, Vec<&'static OpSignature>)> {
    let members = |family: &Family| {
        let mut members: Vec<_> = family.rows().map(|row| &OPS[row.name()].signature).collect();
        members.cold_sort_by_key(|signature| signature.name);
        members
    };
    FAMILIES.iter().map(|family| (family.title, members(family))).collect()
}

/// The error for the name of an op that the library lacks, with the nearest names that it has.
pub fn unknown(op: &str) -> base::error::Error {
    let known = FAMILIES.iter().flat_map(Family::rows).map(|row| row.name()).filter(|name| !name.starts_with('_'));
    base::error::error!(Unsupported, "there is no op \"{op}\"{}", base::error::nearest(op, known))
}

/// Fails for the first of `nodes` that has an attribute which its op lacks.
pub fn check_attr_names<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Result<()> {
    // A custom op's own rule checks its attributes, and a parameter has those of the tensor that it stands for.
    for node in nodes.into_iter().filter(|node| &*node.op != Function::PARAM && node.op.onnx().is_none()) {
        if let Some(op) = find(&node.op).filter(|op| !op.is_custom) {
            op.signature.check_attr_names(&node.attrs).map_err(|error| error.at_node(node))?;
        }
    }
    Ok(())
}

/// What the library lacks for a node that it cannot run.
fn lacking(node: &Node) -> &str {
    node.op.onnx().and_then(|op| op.lacking.as_deref()).unwrap_or(node.op.plain())
}

/// Each op of `graph`, or of a scope in it, that the library lacks, or lacks in that form, with the name of one node that uses it.
pub fn missing(graph: &Graph) -> BTreeMap<&str, &str> {
    let mut missing = BTreeMap::new();
    let mut seen = foldhash::HashSet::default();
    let mut pending = vec![graph];
    while let Some(graph) = pending.pop() {
        for (_, node) in graph.iter() {
            if find(&node.op).is_none() {
                missing.entry(lacking(node)).or_insert(&*node.name);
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
        assert_eq!(OPS.len(), FAMILIES.iter().flat_map(Family::rows).count());
    }

    #[test]
    fn the_ops_that_are_classed_as_giving_a_reference_are_those_whose_signatures_do() {
        for (&name, op) in OPS.iter() {
            // The first version of Stack gives its handle as a reference, but to no variable, and so do tables.
            let is_other = matches!(op.resource, Some(Resource::Array | Resource::Table));
            let gives_ref = op.signature.outputs.iter().any(|arg| arg.is_ref) && !is_other;
            assert_eq!(graph::OpName::from(name).ref_output().is_some(), gives_ref, "{name}");
        }
    }
}
