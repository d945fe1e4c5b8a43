//! If and Case.

use std::sync::Arc;

use super::item::Form;
use super::{Cell, Item, Items, Lowering};
use base::error::{Result, ensure};
use base::tensor::DType;
use graph::Function;
use ir::{BlockKind, Op, Ty, Val, chosen_arm};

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

        let outer = self.b.block;
        let mut ends = Vec::new();
        for arm in 0..branches.len() {
            let (block, mark) = (self.b.new_block(BlockKind::Once, outer), self.cells.mark());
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
        let mut cells: Vec<Cell> = ends.iter().flat_map(|(_, end)| end).flat_map(|end| end.1.keys().copied()).collect();
        cells.sort_unstable();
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
        let forms = (0..count + cells.len()).map(|k| self.meet(paths.iter().map(|path| &path[k])));
        let forms = forms.collect::<Result<Vec<Form>>>()?;
        for (&block, path) in blocks.iter().zip(&paths) {
            self.b.block = block;
            let results = self.carry_all(path, &forms);
            self.b.block = outer;
            self.b.ir[block].results = results?;
        }
        let types: Vec<Ty> = forms.iter().filter_map(Form::carrier).cloned().collect();
        let outputs = self.b.push(outer, Op::Branch(blocks), &[choice], &types)?;
        Ok(self.resume(&forms, &outputs, &cells))
    }

    /// The form of one result over all the paths.
    fn meet<'i>(&self, items: impl Iterator<Item = &'i Item> + Clone) -> Result<Form> {
        let mut live = items.clone().filter(|item| **item != Item::Never);
        if let Some(first) = live.next().filter(|first| live.all(|other| other == *first)) {
            let inside = |value: &Val| self.b.depth(*value) > self.b[self.b.block].depth;
            if !matches!(first, Item::Value(value) | Item::Rows(value, _) | Item::Repeats(_, value) if inside(value)) {
                return Ok(Form::Same(first.clone()));
            }
        }
        items.into_iter().try_fold(Form::Same(Item::Never), |form, item| form.join(&self.form(item)))
    }

    pub(super) fn carry_all(&mut self, items: &[Item], forms: &[Form]) -> Result<Vec<Val>> {
        items.iter().zip(forms).filter_map(|(item, form)| self.carry(item, form).transpose()).collect()
    }

    /// The items that `carriers` stand for. The last ones go to `cells`, and the others are returned.
    pub(super) fn resume(&mut self, forms: &[Form], carriers: &[Val], cells: &[Cell]) -> Items {
        let mut carriers = carriers.iter();
        let mut items: Items = forms.iter().map(|form| form.item(|_| *carriers.next().expect("one a form"))).collect();
        let held: Vec<Item> = items.drain(forms.len() - cells.len()..).collect();
        for (&cell, item) in cells.iter().zip(held) {
            self.write(cell, item);
        }
        items
    }
}
