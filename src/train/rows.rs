//! The gradient of a table that was only gathered from, as the rows that were gathered.

use super::formula::formula;
use crate::builder::{Builder, Lookup, Value};
use base::error::Result;
use base::tensor::DType;
use graph::{Attr, Attrs};

/// A gradient that is zero but for some rows. Those that share an id add up.
#[derive(Clone, Copy)]
pub struct RowGradient {
    pub ids: Value,
    pub rows: Value,
}

impl RowGradient {
    /// The `gradient` of `table` in this form, if its nodes only add rows to zeros.
    pub fn of(b: &mut Builder<'_>, gradient: Value, table: Value) -> Result<Option<Self>> {
        let Some(terms) = terms(b.look(), gradient)? else { return Ok(None) };
        let mut all_ids = Vec::new();
        let mut all_rows = Vec::new();
        for Self { ids, rows } in terms {
            // A segment sum drops the rows whose ids are negative.
            let text =
                "each = Reshape(rows, [Size(ids), ..row_shape(x)]); where(leading(flat(ids) < 0, each), 0, each)";
            all_rows.push(formula(b, text, &[("rows", rows), ("ids", ids), ("x", table)])?);
            let ids = formula(b, "Maximum(flat(ids), 0)", &[("ids", ids)])?;
            all_ids.push(b.cast(ids, DType::I64)?);
        }
        Ok(Some(Self { ids: joined(b, all_ids)?, rows: joined(b, all_rows)? }))
    }

    /// The same gradient with one row for each id.
    pub fn merged(self, b: &mut Builder<'_>) -> Result<Self> {
        let distinct = b.multi("Unique", &[self.ids], Attrs::new())?;
        let count = b.call("Size", &[distinct[0]])?;
        Ok(Self { ids: distinct[0], rows: b.call("UnsortedSegmentSum", &[self.rows, distinct[1], count])? })
    }
}

/// The ids, of any shape, and the rows of each term of the gradient.
fn terms(look: Lookup<'_>, gradient: Value) -> Result<Option<Vec<RowGradient>>> {
    let mut terms = Vec::new();
    let mut pending = vec![gradient];
    let mut seen = foldhash::HashSet::default();
    while let Some(sum) = pending.pop() {
        let (node, inputs) = (look.node(sum)?, look.inputs(sum)?);
        let names_rows = |tuples: Value| look.shape(tuples).is_ok_and(|shape| matches!(shape.sizes(), Some([_, 1])));
        let is_checked =
            !matches!(node.attrs.get("bad_indices_policy"), Some(Attr::Bytes(policy)) if !policy.is_empty());
        match &*node.op {
            // A sum that is shared could be reached by more paths than the graph has nodes.
            _ if !seen.insert(sum) => return Ok(None),
            "AddN" => pending.extend(inputs),
            "UnsortedSegmentSum" => terms.push(RowGradient { ids: inputs[1], rows: inputs[0] }),
            "TensorScatterAdd" if is_checked && names_rows(inputs[1]) => {
                terms.push(RowGradient { ids: inputs[1], rows: inputs[2] });
                pending.push(inputs[0]);
            }
            _ => return Ok(None),
        }
    }
    Ok(Some(terms))
}

fn joined(b: &mut Builder<'_>, mut pieces: Vec<Value>) -> Result<Value> {
    if let [only] = pieces[..] {
        return Ok(only);
    }
    pieces.push(b.scalar(0i32)?);
    b.call("ConcatV2", &pieces)
}
