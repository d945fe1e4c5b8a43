//! If and Case.

use std::sync::Arc;

use super::joins::AbstractValue;
use super::{CellId, Item, Items, Lowering};
use base::error::{Result, ensure};
use base::sort::ColdSort;
use base::tensor::DType;
use graph::Function;
use ir::{BlockKind, Op, Val, chosen_arm};

impl Lowering<'_> {
    /// Runs one of `branches` on `args`. A bool chooses the first when it is true; an int32 chooses by position.
    pub fn branch(&mut self, choice: Val, branches: &[&Arc<Function>], args: &[Item]) -> Result<Items> {
        ensure!(!branches.is_empty(), InvalidArgument, "there are no branches");
        let count = branches[0].results.len();
        ensure!(
            branches.iter().all(|f| f.results.len() == count),
            Graph,
            "the branches return different counts of values"
        );
        if let Some(known) = self.b.splat(choice) {
            let arm = chosen_arm(known, self.b.dtype(choice) == DType::Bool, branches.len());
            return self.arm(branches, arm, args);
        }

        self.b.add_checks()?;
        let outer = self.b.block;
        let mut ends = Vec::new();
        for arm in 0..branches.len() {
            let block = self.b.new_block(BlockKind::Once, outer);
            let mark = self.cells.mark();
            self.b.block = block;
            let results = self.guarded(|lowering| {
                let results = lowering.arm(branches, arm, args)?;
                results.iter().map(|result| lowering.dereferenced(result)).collect::<Result<Vec<_>>>()
            });
            self.b.block = outer;
            let written = self.cells.undo(mark);
            ends.push((block, results?.map(|results| (results, written))));
        }

        // Each cell that any branch writes is one more result of them all.
        let mut cells: Vec<CellId> =
            ends.iter().flat_map(|(_, end)| end).flat_map(|end| end.1.keys().copied()).collect();
        cells.cold_sort();
        cells.dedup();
        let mut blocks = Vec::new();
        let mut paths: Vec<Vec<Item>> = Vec::new();
        for (block, end) in ends {
            blocks.push(block);
            paths.push(match end {
                Some((mut results, mut written)) => {
                    results.extend(cells.iter().map(|&cell| written.remove(&cell).unwrap_or_else(|| self.peek(cell))));
                    results
                }
                None => vec![Item::Never; count + cells.len()],
            });
        }
        let abstractions = (0..count + cells.len()).map(|k| self.meet(paths.iter().map(|path| &path[k])));
        let abstractions = abstractions.collect::<Result<Vec<AbstractValue>>>()?;
        for (&block, path) in blocks.iter().zip(&paths) {
            self.b.block = block;
            let results = self.carry_all(path, &abstractions);
            self.b.block = outer;
            self.b.ir[block].results = results?;
        }
        let types = self.carrier_types(&abstractions);
        let outputs = self.b.push(outer, Op::Branch(blocks), &[choice], &types)?;
        self.resume(&abstractions, &outputs, &cells)
    }

    /// The abstract value of one result over all the paths.
    fn meet<'i>(&self, items: impl Iterator<Item = &'i Item> + Clone) -> Result<AbstractValue> {
        let mut live = items.clone().filter(|item| **item != Item::Never);
        let first = live.next();
        if let Some(first) = first
            && live.all(|other| other == first)
        {
            let inside = |value: &Val| self.b.depth(*value) > self.b[self.b.block].depth;
            if !matches!(first, Item::Value(value) | Item::Rows(value, _) | Item::Repeats(_, value) if inside(value)) {
                return Ok(AbstractValue::Same(first.clone()));
            }
        }
        let mut joined = AbstractValue::Same(Item::Never);
        for item in items {
            joined = self.join(&joined, &self.abstract_value(item, self.b.block))?;
        }
        Ok(joined)
    }
}
