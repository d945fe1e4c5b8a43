//! Drops the instructions, loop variables and branch results that nothing needs.

use foldhash::HashMap;

use ir::{BlockId, Builder, Def, InstId, Ir, Op, Val};

struct Marks<'a> {
    ir: &'a Ir,
    values: Vec<bool>,
    insts: Vec<bool>,
    /// The position of each loop variable, as a parameter, with its loop.
    variables: HashMap<Val, (InstId, usize)>,
    pending: Vec<Val>,
}

impl Marks<'_> {
    /// Marks the effects in a block, and tells whether it has any.
    fn effects(&mut self, block: BlockId) -> bool {
        let mut found = false;
        for &id in &self.ir[block].insts {
            let op = &self.ir[id].op;
            if let Op::While { test, .. } = op {
                let variables = self.ir[*test].params.iter().take(self.ir[id].inputs.len());
                self.variables.extend(variables.enumerate().map(|(k, &param)| (param, (id, k))));
            }
            let mut has_effect = op.has_effect();
            for inner in op.blocks() {
                has_effect |= self.effects(inner);
            }
            if has_effect {
                self.inst(id);
                found = true;
            }
        }
        found
    }

    fn inst(&mut self, id: InstId) {
        if !std::mem::replace(&mut self.insts[id.0 as usize], true) {
            let inst = &self.ir[id];
            let needed = if let Op::While { test, .. } = inst.op { &self.ir[test].results[..] } else { &inst.inputs };
            self.pending.extend(needed);
            if let Op::Check { shapes, .. } = &inst.op {
                self.pending.extend(self.ir.definers(shapes.iter().flatten().copied()));
            }
            self.pending.extend(self.ir.definers(inst.op.sizes().into_iter()));
            if inst.op.blocks().is_empty() {
                let sizes = inst
                    .outputs
                    .iter()
                    .filter(|&&output| self.ir.is_fixed(output))
                    .flat_map(|&output| self.ir.all_sizes(output));
                self.pending.extend(self.ir.definers(sizes));
            }
        }
    }

    fn value(&mut self, value: Val) {
        let ir = self.ir;
        if std::mem::replace(&mut self.values[value.0 as usize], true) {
            return;
        }
        self.pending.extend(ir.definers(ir.all_sizes(value)));
        match ir[value].def {
            Def::View { base, .. } => self.pending.push(base),
            Def::Output(id) if !ir.is_const(value) => {
                self.inst(id);
                let k = ir[id].outputs.partition_point(|&output| output < value);
                match &ir[id].op {
                    Op::While { test, .. } => self.pending.push(ir[*test].params[k]),
                    Op::Branch(arms) => self.pending.extend(arms.iter().map(|&arm| ir[arm].results[k])),
                    _ => {}
                }
            }
            Def::Param => {
                if let Some(&(id, k)) = self.variables.get(&value)
                    && let Op::While { body, .. } = ir[id].op
                {
                    self.pending.extend([ir[id].inputs[k], ir[body].results[k]]);
                }
            }
            _ => {}
        }
    }
}

pub fn prune(b: &mut Builder, root: BlockId) {
    b.forget_subexpressions();
    let ir = &mut b.ir;
    let mut marks = Marks {
        ir,
        values: vec![false; ir.values.len()],
        insts: vec![false; ir.insts.len()],
        variables: HashMap::default(),
        pending: ir[root].results.clone(),
    };
    marks.effects(root);
    while let Some(value) = marks.pending.pop() {
        marks.value(value);
    }
    let Marks { values, insts, .. } = marks;
    sweep(ir, root, &values, &insts);
}

fn sweep(ir: &mut Ir, block: BlockId, values: &[bool], insts: &[bool]) {
    ir[block].insts.retain(|id| insts[id.0 as usize]);
    for id in ir[block].insts.clone() {
        let blocks = ir[id].op.blocks();
        if blocks.is_empty() {
            continue;
        }
        let deciding = if let Op::While { test, .. } = ir[id].op { &ir[test].params[..] } else { &ir[id].outputs };
        let kept: Vec<bool> =
            deciding.iter().take(ir[id].outputs.len()).map(|value| values[value.0 as usize]).collect();
        let filter = |list: &[Val]| -> Vec<Val> {
            list.iter()
                .enumerate()
                .filter(|(k, _)| kept.get(*k).is_none_or(|kept| *kept))
                .map(|(_, value)| *value)
                .collect()
        };
        ir[id].outputs = filter(&ir[id].outputs).into();
        if let Op::While { test, body, .. } = ir[id].op {
            ir[id].inputs = filter(&ir[id].inputs).into();
            ir[test].params = filter(&ir[test].params);
            ir[body].results = filter(&ir[body].results);
        } else {
            blocks.iter().for_each(|&arm| ir[arm].results = filter(&ir[arm].results));
        }
        blocks.iter().for_each(|&inner| sweep(ir, inner, values, insts));
    }
}
