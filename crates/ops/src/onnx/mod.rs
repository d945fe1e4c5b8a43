//! ONNX's ops: a second table, keyed by domain, name and opset. Its rules call the same builder and helpers as
//! TensorFlow's.

mod activation;
pub mod annotations;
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
mod strings;

use foldhash::HashMap;

pub use call::{dtype, dtype_name, narrow_dtype};
pub use flow::{BodyInput, body_inputs};
pub use row::{Argument, Entry, Row, multi, op, stateful};

use base::error::{Result, bail};
use base::process::Lazy;
use graph::{Attr, Attrs, Node, OnnxInput, OnnxOp};

/// Each family's title and its table.
const FAMILIES: &[(&str, &[Row])] = &[
    ("Elementwise", elementwise::OPS),
    ("Reductions", reductions::OPS),
    ("Matrix products", products::OPS),
    ("Arrays", arrays::OPS),
    ("Indexing", indexing::OPS),
    ("Generators", generators::OPS),
    ("Convolution", convolution::OPS),
    ("Pooling", pooling::OPS),
    ("Normalisation", normalisation::OPS),
    ("Attention", attention::OPS),
    ("Losses", losses::OPS),
    ("Recurrent cells", recurrent::OPS),
    ("Images", images::OPS),
    ("Signals", signal::OPS),
    ("Strings and labels", strings::OPS),
    ("Quantised", quantised::OPS),
    ("ONNX Runtime's own", microsoft::OPS),
    ("Control flow", flow::OPS),
    ("Sequences and optionals", sequences::OPS),
];

/// The newest opset of the default domain that is understood.
pub const NEWEST_OPSET: i64 = 29;

fn newest_opset(domain: &str) -> i64 {
    match domain {
        OnnxOp::DEFAULT_DOMAIN => NEWEST_OPSET,
        "ai.onnx.ml" => 5,
        _ => 1,
    }
}

/// The rows of each name, in any domain.
static ROWS: Lazy<HashMap<&'static str, Vec<Entry>>> = Lazy::new(|| {
    let mut rows = HashMap::<_, Vec<_>>::default();
    for entry in FAMILIES.iter().flat_map(|&(title, table)| table.iter().map(move |row| Entry::new(title, row))) {
        rows.entry(entry.name).or_default().push(entry);
    }
    rows
});

/// Every row of the table, in no order.
pub fn rows() -> impl Iterator<Item = &'static Entry> {
    ROWS.values().flatten()
}

static CALL: Lazy<Entry> = Lazy::new(|| Entry::new("", &flow::CALL));

/// The attributes that hold the number of an output's dtype.
const DTYPE_ATTRS: [&str; 4] = ["to", "dtype", "output_dtype", "output_datatype"];

/// The rows of an op, whatever their opsets.
fn versions(op: &OnnxOp) -> impl Iterator<Item = &'static Entry> {
    ROWS.get(op.name()).into_iter().flatten().filter(|entry| entry.domain == op.domain())
}

fn row(op: &OnnxOp) -> Option<&'static Entry> {
    if op.is_function { Some(&CALL) } else { versions(op).find(|entry| entry.opsets.contains(&op.opset())) }
}

/// The row that covers an op, unless the library lacks something for it.
pub fn find(op: &OnnxOp) -> Option<&'static Entry> {
    row(op).filter(|_| op.lacking.is_none())
}

/// What a node has that its row cannot take.
fn excess(entry: &Entry, op: &OnnxOp, attrs: &Attrs) -> Vec<String> {
    let mut excess = Vec::new();
    for (name, value) in attrs.iter().filter(|(name, _)| !annotations::ALL.contains(name)) {
        if !entry.op.signature.has_attr(name) {
            excess.push(format!("attribute \"{name}\""));
        } else if let (true, &Attr::Int(number @ 1..)) = (DTYPE_ATTRS.contains(&name), value) {
            let is_known = dtype(number).is_ok() || entry.takes_narrow && narrow_dtype(number).is_some();
            excess.extend((!is_known).then(|| dtype_name(number)));
        }
    }
    let narrow = op.inputs.iter().find_map(|input| if let OnnxInput::Narrow(bits) = input { Some(bits) } else { None });
    excess.extend(narrow.filter(|_| !entry.takes_narrow).map(|bits| format!("{bits}-bit integers")));
    excess
}

/// Completes the op of a node that was read: drops the absent outputs at its end, and notes what the library lacks for
/// it. That includes what the reader could not hold, which `unread` lists.
pub fn resolve(op: &mut OnnxOp, attrs: &Attrs, unread: impl Iterator<Item = String>) {
    let name = match op.domain() {
        OnnxOp::DEFAULT_DOMAIN => op.name().into(),
        domain => format!("{domain}.{}", op.name()),
    };
    let Some(entry) = row(op) else {
        let is_known = versions(op).next().is_some();
        op.lacking = Some(match op.opset() {
            0 if is_known => format!("{name}, whose domain the file does not import").into(),
            opset if is_known => format!("{name} of opset {opset}").into(),
            _ => name.into(),
        });
        return;
    };
    // The count of a variadic output has a meaning of its own.
    if !entry.outputs.iter().any(|output| output.is_variadic) {
        while op.outputs.pop_if(|is_present| !*is_present).is_some() {}
    }
    let lacking: Vec<String> = excess(entry, op, attrs).into_iter().chain(unread).collect();
    op.lacking = (!lacking.is_empty()).then(|| format!("{name} with {}", lacking.join(" and ")).into());
}

/// Fails unless a node fits its op's row. It gives the count of the node's outputs.
pub fn check(node: &Node, op: &OnnxOp) -> Result<usize> {
    let Some(entry) = find(op) else { bail!(Unsupported, "the op is not supported") };
    if let Some(what) = excess(entry, op, &node.attrs).first() {
        bail!(Unsupported, "it does not support {what}");
    }
    entry.check_arguments(op)?;
    Ok(op.outputs.len())
}

/// Whether shapes alone decide the shapes that a node gives. `is_const` tells which of its inputs are constants.
pub(crate) fn is_shape_driven(op: &OnnxOp, mut is_const: impl Iterator<Item = bool>) -> bool {
    let Some(entry) = find(op) else { return false };
    let is_data = |position| entry.input(position).is_some_and(|input| !input.is_value_driven);
    op.positions().all(|position| is_const.next().is_some_and(|is_const| is_const || is_data(position)))
        && is_const.next().is_none()
        && entry.outputs.iter().all(|output| !output.is_value_driven)
}

/// An ONNX op that the library knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Supported {
    /// Its domain.
    pub domain: &'static str,
    /// Its name.
    pub name: &'static str,
    /// The first and the last opset in which it is known.
    pub opsets: (i64, i64),
}

/// ONNX's ops that the library knows, by family and then by name.
pub fn families() -> Vec<(&'static str, Vec<Supported>)> {
    let members = |family| {
        let mut opsets = std::collections::BTreeMap::new();
        for entry in ROWS.values().flatten().filter(|entry| entry.family == family) {
            let (start, end) = entry.opsets.clone().into_inner();
            let (first, last) = opsets.entry((entry.domain, entry.name)).or_insert((start, end));
            (*first, *last) = (start.min(*first), end.max(*last));
        }
        opsets.into_iter().map(|((domain, name), opsets)| Supported { domain, name, opsets }).collect()
    };
    FAMILIES.iter().map(|&(title, ..)| (title, members(title))).collect()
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
