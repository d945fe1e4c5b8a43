//! Rewrites loops and branches by adding all instructions again to a new root, so that what one rewrite finds out is
//! folded, deduplicated and hoisted like everything else.
//!
//! A loop whose trips can be counted loses its counters, and the work in it that does not depend on the carried state
//! is done before it, for all trips at once. A branch between a few cheap scalars becomes a select.

mod count;
mod scan;

use foldhash::HashMap;

use base::error::{ErrorKind, Result, error};
use base::tensor::DType;
use ir::{BlockId, BlockKind, Builder, Contraction, Def, Inst, InstId, Op, Prim, Size, Ty, Val, Vals, chosen_arm};
use kernels::Func;
use scan::{Counted, ScanInput};

struct Rewriter<'a> {
    b: &'a mut Builder,
    /// What each old value that is no view has become.
    renamed: HashMap<Val, Val>,
    /// The counted loops around the current block, outermost first.
    loops: Vec<Counted>,
    scan_inputs: HashMap<Val, ScanInput>,
}

/// The root that replaces `root`.
pub fn rewrite(b: &mut Builder, root: BlockId) -> Result<BlockId> {
    if b[root].insts.iter().all(|&id| b[id].op.blocks().is_empty()) {
        return Ok(root);
    }
    let new = b.new_block(BlockKind::Once, BlockId::INPUTS);
    Rewriter { b, renamed: HashMap::default(), loops: Vec::new(), scan_inputs: HashMap::default() }.fill(new, root)?;
    Ok(new)
}

impl Rewriter<'_> {
    /// An old value's replacement. A view keeps its strides, so its base must be dense.
    fn get(&mut self, old: Val) -> Result<Val> {
        let (base, offset) = self.b.source(old);
        let new = self.renamed.get(&base).copied();
        let Def::View { .. } = self.b[old].def else { return Ok(new.unwrap_or(old)) };
        let dtype = self.b.dtype(old);
        let layout = self.b.strided(old);
        // Where its layout is measured may have moved.
        let Some(new) = new else {
            return if self.b.is_measured(old) { self.b.view_as(base, offset, dtype, layout) } else { Ok(old) };
        };
        let dense = if self.b.is_dense(new) { new } else { self.prim(&Prim::Copy, &[new], &self.b.ty(new).clone())? };
        if dtype == self.b.dtype(dense) {
            return self.b.view(dense, offset, layout);
        }
        let flat = self.b.bitcast(dense, dtype, &[self.b.byte_count(dense).floor_div(dtype.size())])?;
        self.b.view(flat, offset, layout)
    }

    fn get_all(&mut self, old: &[Val]) -> Result<Vals> {
        old.iter().map(|&value| self.get(value)).collect()
    }

    fn rename(&mut self, old: &[Val], new: &[Val]) {
        for (&old, &new) in old.iter().zip(new) {
            self.renamed.insert(old, new);
            let measured = self
                .b
                .producer(old)
                .and_then(|inst| if let Op::Measure(symbol) = inst.op { Some(symbol) } else { None });
            let symbols: Vec<_> = self.b.own_symbols(old).map(|(_, symbol)| symbol).chain(measured).collect();
            self.b.ir.definitions.extend(symbols.into_iter().map(|symbol| (symbol, new)));
        }
    }

    /// Whether any of these old values has sizes that only a move to it sets, so that it must stay as it is.
    fn owns_symbols(&self, old: &[Val]) -> bool {
        old.iter().any(|&value| self.b.own_symbols(value).next().is_some())
    }

    /// Adds the instructions of `old` to the current block, and gives its results.
    fn inline(&mut self, old: BlockId) -> Result<Vals> {
        let owner = self.b.origin.clone();
        for id in self.b[old].insts.clone() {
            self.b.cancellation.check()?;
            let outputs = self.inst(id)?;
            self.rename(&self.b[id].outputs.clone(), &outputs);
        }
        self.b.origin = owner;
        let results = self.get_all(&self.b[old].results.clone())?;
        self.b.add_checks()?;
        Ok(results)
    }

    fn fill(&mut self, new: BlockId, old: BlockId) -> Result<()> {
        let outer = std::mem::replace(&mut self.b.block, new);
        self.b.ir[new].results = self.inline(old)?.into_vec();
        self.b.block = outer;
        Ok(())
    }

    fn inst(&mut self, id: InstId) -> Result<Vals> {
        let Inst { op, inputs: old, outputs, origin } = self.b[id].clone();
        let types: Vec<Ty> = outputs.iter().map(|&output| self.b.ty(output).clone()).collect();
        self.b.origin = origin;
        let mut inputs = self.get_all(&old)?;
        let one = |value: Result<Val>| value.map(|value| Vals::from_slice(&[value]));
        let simplified = match &op {
            Op::While { test, body, .. } => return self.repeat(*test, *body, &inputs, &types),
            Op::Branch(arms) => return self.branch(arms, inputs[0], &types, self.owns_symbols(&outputs)),
            Op::Prim(Prim::Contract(Contraction::MatMul { .. }, None)) if self.b.rank(old[0]) == 2 => {
                let weights = self.get(self.b.unpacked(old[1]))?;
                return one(self.matmul(inputs[0], weights));
            }
            Op::Prim(prim) => one(self.prim(prim, &inputs, &types[0])),
            Op::Row => {
                // The views of the row keep the old table's strides.
                if self.b.strided(inputs[0]) != self.b.strided(old[0]) {
                    inputs[0] = self.b.dense(inputs[0])?;
                }
                one(self.row(inputs[0], inputs[1], &types[0]))
            }
            Op::Kernel(kernel) => self.b.kernel(kernel.clone(), &inputs, &types),
            Op::Update => one(self.plain_index(inputs[1]).and_then(|index| self.b.update(inputs[0], index, inputs[2]))),
            Op::Fail(_) | Op::Keep | Op::Check { .. } => return self.b.push(self.b.block, op, &inputs, &types),
            Op::Measure(_) => return self.b.emit(op, &inputs, &types),
            Op::Listed(sizes) => one(self.b.listed(self.b.dtype(outputs[0]), &self.b.shape(outputs[0]), sizes)),
            Op::Deferred(_) => Err(error!(Unsupported, "it is compiled during the run")),
        };
        match simplified {
            Ok(values) if values.iter().zip(&types).all(|(&value, ty)| self.b.ty(value) == ty) => Ok(values),
            Err(error)
                if matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::OutOfMemory | ErrorKind::Internal) =>
            {
                Err(error)
            }
            // Inputs that are now constant made it fail, or gave it a shape. Either is for the run to find.
            _ => {
                for input in inputs.iter_mut().skip(usize::from(matches!(op, Op::Row))) {
                    *input = self.b.dense(*input)?;
                }
                self.b.push(self.b.block, op, &inputs, &types)
            }
        }
    }

    fn branch(&mut self, arms: &[BlockId], choice: Val, types: &[Ty], must_stay: bool) -> Result<Vals> {
        let is_bool = self.b.dtype(choice) == DType::Bool;
        if let Some(known) = self.b.splat(choice).filter(|_| !must_stay) {
            return self.inline(arms[chosen_arm(known, is_bool, arms.len())]);
        }
        if is_bool && arms.iter().all(|&arm| self.is_trivial(arm)) {
            let yes = self.inline(arms[0])?;
            let no = self.inline(arms[1])?;
            return yes.iter().zip(&no).map(|(&yes, &no)| self.b.select(choice, yes, no)).collect();
        }
        let blocks: Vec<BlockId> = arms.iter().map(|_| self.b.new_block(BlockKind::Once, self.b.block)).collect();
        blocks.iter().zip(arms).try_for_each(|(&new, &old)| self.fill(new, old))?;
        self.b.push(self.b.block, Op::Branch(blocks), &[choice], types)
    }

    /// Whether running the arm when it is not wanted costs less than a branch that is mispredicted.
    fn is_trivial(&self, arm: BlockId) -> bool {
        const MOST_WORK: usize = 4;
        let b = &*self.b;
        let scalar = |&value: &Val| b.is_fixed(value) && b.is_single(value);
        let cheap = |&id: &InstId| {
            use Func::*;
            let Op::Prim(Prim::Map(func)) = b[id].op else { return false };
            let is_shift = |divisor: f64| divisor >= 1.0 && (divisor as u64).is_power_of_two();
            let is_quick = match func {
                Abs | Add | Cast | Maximum | Minimum | Mul | Neg | Select | Sub => true,
                And | Equal | Less | LessEqual | LeftShift | Not | NotEqual | Or | RightShift | Xor => true,
                FloorDiv | FloorMod => {
                    b.dtype(b[id].inputs[1]).is_integer() && b.splat(b[id].inputs[1]).is_some_and(is_shift)
                }
                _ => false,
            };
            is_quick && scalar(&b[id].outputs[0])
        };
        b[arm].insts.len() <= MOST_WORK && b[arm].insts.iter().all(cheap) && b[arm].results.iter().all(scalar)
    }

    fn repeat(&mut self, old_test: BlockId, old_body: BlockId, starts: &[Val], types: &[Ty]) -> Result<Vals> {
        let params = self.b[old_test].params.clone();
        let count = self.count(old_test, old_body, starts)?;
        let exact = count.as_ref().filter(|count| count.others.is_empty()).map(|count| count.trips);
        let must_stay = self.owns_symbols(&params);
        if count.as_ref().is_some_and(|count| count.trips == Size::ZERO) && !must_stay {
            return Ok(starts.into());
        }
        if exact == Some(Size::ONE) && !must_stay {
            self.rename(&params, starts);
            self.inline(old_test)?;
            return self.inline(old_body);
        }

        let outer = self.b.block;
        let test = self.b.new_block(BlockKind::Test, outer);
        let body = self
            .b
            .new_block(BlockKind::Body { certain: exact.is_some_and(|trips| trips.at_least(1).is_certain()) }, test);
        let mut variables: Vals = params.iter().map(|&old| self.b.param(test, self.b.ty(old).clone())).collect();
        self.b.block = test;
        for (k, variable) in variables.iter_mut().enumerate() {
            let is_invariant = self.b[old_body].results[k] == params[k] && !self.owns_symbols(&params[k..=k]);
            if is_invariant {
                *variable = starts[k];
            }
        }
        if let Some(count) = &count {
            self.enter(count.trips, test, outer)?;
            for counter in &count.counters {
                variables[counter.variable] = self.counter(counter, &types[counter.variable])?;
            }
        }
        self.rename(&params, &variables);
        let mut go_on = self.inline(old_test)?.into_vec();
        if let Some(count) = &count {
            let others = self.get_all(&count.others)?;
            go_on = Vec::from_iter(others.first().copied());
            for &other in others.iter().skip(1) {
                go_on[0] = self.b.and(go_on[0], other)?;
            }
        }
        self.b.ir[test].results = go_on;
        self.fill(body, old_body)?;
        self.b.block = outer;
        if count.is_some() {
            self.loops.pop();
        }

        let limit = count.as_ref().map(|count| count.trips);
        let mut outputs = self.b.push(outer, Op::While { test, body, limit }, starts, types)?;
        let Some((trips, count)) = exact.zip(count) else { return Ok(outputs) };
        for counter in &count.counters {
            let output = outputs[counter.variable];
            let last = counter.start + trips * counter.step;
            outputs[counter.variable] = self.b.listed(self.b.dtype(output), &self.b.shape(output), &[last])?;
        }
        Ok(outputs)
    }
}
