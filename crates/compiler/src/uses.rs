//! Use counts, which tell a rewrite whether it may change or drop a value.

use foldhash::HashMap;

use ir::{BlockId, Ir, Val};

pub struct UseCounts {
    /// The root and all the blocks inside it, each after its parent.
    pub blocks: Vec<BlockId>,
    counts: HashMap<Val, usize>,
}

impl UseCounts {
    pub fn new(ir: &Ir, root: BlockId) -> Self {
        let (mut blocks, mut counts, mut next) = (vec![root], HashMap::default(), 0);
        while let Some(&block) = blocks.get(next) {
            let insts = ir[block].insts.iter().map(|&id| &ir[id]);
            blocks.extend(insts.clone().flat_map(|inst| inst.op.blocks()));
            for &value in insts.flat_map(|inst| &inst.inputs).chain(&ir[block].results) {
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
