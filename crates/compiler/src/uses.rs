//! Use counts, which tell a rewrite whether it may change or drop a value.

use foldhash::HashMap;

use ir::{BlockId, Ir, Val};

pub struct UseCounts {
    /// The root and all the blocks inside it, each after its parent.
    pub blocks: Vec<BlockId>,
    counts: HashMap<Val, usize>,
}

/// The inputs of a block's own instructions, and its results.
pub fn used_in(ir: &Ir, block: BlockId) -> impl Iterator<Item = Val> {
    let inputs = ir[block].insts.iter().flat_map(|&id| &ir[id].inputs);
    inputs.chain(&ir[block].results).copied()
}

impl UseCounts {
    pub fn new(ir: &Ir, root: BlockId) -> Self {
        let mut blocks = vec![root];
        let mut counts = HashMap::default();
        let mut next = 0;
        while let Some(&block) = blocks.get(next) {
            blocks.extend(ir[block].insts.iter().flat_map(|&id| ir[id].op.blocks()));
            for value in used_in(ir, block) {
                *counts.entry(ir.base(value)).or_default() += 1;
            }
            next += 1;
        }
        Self { blocks, counts }
    }

    /// The inputs and results that are `base` or a view of it.
    pub fn of(&self, base: Val) -> usize {
        self.counts.get(&base).copied().unwrap_or(0)
    }
}
