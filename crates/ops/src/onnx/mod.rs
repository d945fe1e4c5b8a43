//! ONNX's ops: a second table, keyed by domain, name and opset. Its rules call the same builder and helpers as
//! TensorFlow's.

mod call;
mod row;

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

use foldhash::HashMap;

pub use call::dtype;
pub use row::{Argument, Entry, Row, multi, op, stateful};

use crate::Shapes::{self, Arbitrary, Matching, Windowed};
use base::error::{Result, bail};
use base::process::Lazy;
use graph::{Node, OnnxInput, OnnxOp};

/// Each family's title, the way that its shapes follow, and its table.
const FAMILIES: &[(&str, Shapes, &[Row])] = &[
    ("Elementwise", Matching, elementwise::OPS),
    ("Reductions", Arbitrary, reductions::OPS),
    ("Matrix products", Matching, products::OPS),
    ("Arrays", Arbitrary, arrays::OPS),
    ("Indexing", Arbitrary, indexing::OPS),
    ("Generators", Arbitrary, generators::OPS),
    ("Convolution", Windowed, convolution::OPS),
    ("Pooling", Windowed, pooling::OPS),
    ("Normalisation", Windowed, normalisation::OPS),
    ("Attention", Arbitrary, attention::OPS),
    ("Losses", Arbitrary, losses::OPS),
    ("Recurrent cells", Windowed, recurrent::OPS),
    ("Images", Arbitrary, images::OPS),
    ("Signals", Arbitrary, signal::OPS),
    ("Quantised", Arbitrary, quantised::OPS),
    ("ONNX Runtime's own", Arbitrary, microsoft::OPS),
    ("Control flow", Arbitrary, flow::OPS),
    ("Sequences and optionals", Arbitrary, sequences::OPS),
];

/// The opsets of the default domain that are understood.
pub const OLDEST_OPSET: i64 = 7;
pub const NEWEST_OPSET: i64 = 29;

fn newest_opset(domain: &str) -> i64 {
    if domain == OnnxOp::DEFAULT_DOMAIN { NEWEST_OPSET } else { 1 }
}

/// The rows of each name, in any domain.
static ROWS: Lazy<HashMap<&'static str, Vec<Entry>>> = Lazy::new(|| {
    let mut rows = HashMap::<_, Vec<_>>::default();
    for entry in FAMILIES.iter().flat_map(|&(_, shapes, table)| table.iter().map(move |row| Entry::new(row, shapes))) {
        rows.entry(entry.name).or_default().push(entry);
    }
    rows
});

/// The row that covers an op.
pub fn find(op: &OnnxOp) -> Option<&'static Entry> {
    ROWS.get(op.name())?.iter().find(|entry| entry.domain == op.domain() && entry.opsets.contains(&op.opset()))
}

/// Fails unless a node fits its op's row. It gives the count of the node's outputs.
pub fn check(node: &Node, op: &OnnxOp) -> Result<usize> {
    let Some(entry) = find(op) else { bail!(Unsupported, "the op is not supported") };
    if let Some((name, _)) = node.attrs.iter().find(|(name, _)| !entry.op.signature.has_attr(name)) {
        bail!(Unsupported, "attribute \"{name}\" is not supported");
    }
    if !entry.takes_narrow && op.inputs.iter().any(|input| matches!(input, OnnxInput::Narrow(_))) {
        bail!(Unsupported, "integers of fewer than 8 bits are not supported");
    }
    entry.check_arguments(op)?;
    Ok(op.outputs.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_parses_and_no_two_cover_the_same_opset() {
        for rows in ROWS.values() {
            for (number, row) in rows.iter().enumerate() {
                let mut others = rows[..number].iter().filter(|other| other.domain == row.domain);
                let is_apart =
                    |other: &Entry| other.opsets.end() < row.opsets.start() || row.opsets.end() < other.opsets.start();
                assert!(others.all(is_apart), "{}", row.name);
            }
        }
    }
}
