//! Joins elementwise instructions that feed each other into single passes.
//!
//! A group stays open, and grows, until something outside it needs one of its values. It is then put in that place.

use foldhash::HashMap;

use super::uses::UseCounts;
use base::error::Result;
use base::sort::ColdSort;
use base::tensor::DType;
use ir::{Builder, Inst, InstId, Op, Origin, Prim, Sizes, Val, Vals};
use kernels::{Arg, Expr, Func, MOST_OPERANDS, MOST_TERMS, Term};

#[derive(Clone)]
struct FusionGroup {
    members: Vec<InstId>,
    shape: Sizes,
    /// The float that its chain computes in; bool while it has only logic.
    dtype: DType,
}

struct Fuser<'a> {
    b: &'a mut Builder,
    uses: &'a UseCounts,
    /// The open groups, by their latest member.
    groups: std::collections::BTreeMap<InstId, FusionGroup>,
    /// The open group that makes each value.
    producers: HashMap<Val, InstId>,
    done: Vec<InstId>,
}

pub fn fuse(b: &mut Builder, uses: &UseCounts) -> Result<()> {
    let mut fuser = Fuser { b, uses, groups: Default::default(), producers: HashMap::default(), done: Vec::new() };
    for &block in &uses.blocks {
        for id in fuser.b[block].insts.clone() {
            fuser.visit(id)?;
        }
        fuser.close_all()?;
        fuser.b.ir[block].insts = std::mem::take(&mut fuser.done);
    }
    Ok(())
}

impl Fuser<'_> {
    /// The group of this instruction alone, if it could be fused. Scalars are quicker on their own.
    fn single(&self, id: InstId) -> Option<FusionGroup> {
        let (&Op::Prim(Prim::Map(func)), &[.., last], &[out]) =
            (&self.b[id].op, &self.b[id].inputs[..], &self.b[id].outputs[..])
        else {
            return None;
        };
        let dtype =
            kernels::chain_dtype(func, self.b.dtype(last), self.b.dtype(out)).filter(|_| !self.b.is_single(out))?;
        Some(FusionGroup { members: vec![id], shape: self.b.sizes(out), dtype })
    }

    fn visit(&mut self, id: InstId) -> Result<()> {
        let inputs = self.b[id].inputs.clone();
        let op = &self.b[id].op;
        let Some(mut group) = self.single(id) else {
            // Nested blocks read what they like, and a read that slipped past an update would make it copy its table.
            let is_table = |&x: &Val| self.b.base(x) == self.b.base(inputs[0]);
            let reads_tables =
                |group: &FusionGroup| group.members.iter().flat_map(|&id| &self.b[id].inputs).any(is_table);
            if !op.blocks().is_empty() || op.works_in_place() && self.groups.values().any(reads_tables) {
                self.close_all()?;
            }
            inputs.iter().try_for_each(|&input| self.close_producer(input))?;
            self.done.push(id);
            return Ok(());
        };
        for &input in &inputs {
            if self.b.whole(input).is_none() {
                self.close_producer(input)?;
            }
        }
        for &input in &inputs {
            let Some(key) =
                self.producers.get(&self.b.base(input)).copied().filter(|key| self.groups.contains_key(key))
            else {
                continue;
            };
            match self.joined(&self.groups[&key], &group) {
                Some(joined) => {
                    self.groups.remove(&key);
                    group = joined;
                }
                None => self.close(key)?,
            }
        }
        self.producers.extend(group.members.iter().map(|&member| (self.b[member].outputs[0], id)));
        self.groups.insert(id, group);
        // Few groups are open at once in real graphs, and a bound keeps the work linear in any.
        const MOST_OPEN: usize = 64;
        if self.groups.len() > MOST_OPEN
            && let Some((&oldest, _)) = self.groups.first_key_value()
        {
            self.close(oldest)?;
        }
        Ok(())
    }

    /// The values that the group reads and does not make, and those that it makes and others read.
    fn boundary(&self, members: &[InstId]) -> (Vals, Vals) {
        let b = &*self.b;
        let made: Vec<Val> = members.iter().map(|&id| b[id].outputs[0]).collect();
        let (mut inputs, mut inner_uses) = (Vals::new(), vec![0; made.len()]);
        for &input in members.iter().flat_map(|&id| &b[id].inputs) {
            match made.iter().position(|&value| value == b.base(input)) {
                Some(position) => inner_uses[position] += 1,
                None if !inputs.contains(&input) => inputs.push(input),
                None => {}
            }
        }
        let escaping = made.into_iter().zip(inner_uses).filter(|&(value, inner)| self.uses.of(value) > inner);
        (inputs, escaping.map(|(value, _)| value).collect())
    }

    fn joined(&self, first: &FusionGroup, second: &FusionGroup) -> Option<FusionGroup> {
        let dtype = if first.dtype == DType::Bool { second.dtype } else { first.dtype };
        let members = [&first.members[..], &second.members[..]].concat();
        if members.len() > MOST_TERMS || second.dtype != dtype && second.dtype != DType::Bool {
            return None;
        }
        let (inputs, outputs) = self.boundary(&members);
        let fits = |shape: &&Sizes| {
            inputs
                .iter()
                .all(|&input| self.b.sizes(input) == **shape || self.b.strided(input).reshaped(shape).is_some())
        };
        if inputs.len() + outputs.len() > MOST_OPERANDS {
            return None;
        }
        let shape = [&first.shape, &second.shape].into_iter().find(fits)?;
        Some(FusionGroup { members, shape: shape.clone(), dtype })
    }

    fn close_producer(&mut self, value: Val) -> Result<()> {
        let Some(&key) = self.producers.get(&self.b.base(value)) else { return Ok(()) };
        self.close(key)
    }

    fn close_all(&mut self) -> Result<()> {
        while let Some((&key, _)) = self.groups.first_key_value() {
            self.close(key)?;
        }
        Ok(())
    }

    fn close(&mut self, key: InstId) -> Result<()> {
        let Some(FusionGroup { mut members, shape, .. }) = self.groups.remove(&key) else { return Ok(()) };
        for &member in &members {
            self.producers.remove(&self.b[member].outputs[0]);
        }
        self.done.push(key);
        if members.len() == 1 {
            return Ok(());
        }
        members.cold_sort();
        let (mut inputs, mut outputs) = self.boundary(&members);
        let mut expr = Expr::default();
        let mut terms = HashMap::default();
        let delays = self.delays(&members);
        let mut by_delay = outputs.clone();
        by_delay.cold_sort_by_key(|output| std::cmp::Reverse(delays[output]));
        by_delay.into_iter().for_each(|output| self.term(output, &inputs, &delays, &mut terms, &mut expr));
        expr.outputs.extend(outputs.iter().map(|output| terms[output]));
        let mut origin: Origin = members.iter().flat_map(|&member| self.b[member].origin.iter().cloned()).collect();
        origin.dedup_by(|a, b| std::sync::Arc::ptr_eq(a, b));
        for input in &mut inputs {
            *input = self.b.reshape(*input, &shape)?;
        }
        for output in &mut outputs {
            *output = self.b.remake(*output, &shape, key);
        }
        self.b.ir[key] = Inst { op: Op::Prim(Prim::Fused(Box::new(expr))), inputs, outputs, origin };
        Ok(())
    }

    /// Roughly how long after the group's inputs each member's value is ready, in additions. The members are in order.
    fn delays(&self, members: &[InstId]) -> HashMap<Val, usize> {
        let mut delays = HashMap::default();
        for inst in members.iter().map(|&id| &self.b[id]) {
            let is_slow = matches!(inst.op, Op::Prim(Prim::Map(Func::Sigmoid | Func::Tanh | Func::Exp)));
            let before = inst.inputs.iter().filter_map(|&input| delays.get(&self.b.base(input))).max();
            delays.insert(inst.outputs[0], before.unwrap_or(&0) + if is_slow { 12 } else { 1 });
        }
        delays
    }

    /// Adds the terms of a member's value depth first, with the slowest argument last, so that the longest path stays
    /// in registers.
    fn term(
        &self,
        value: Val,
        inputs: &[Val],
        delays: &HashMap<Val, usize>,
        terms: &mut HashMap<Val, usize>,
        expr: &mut Expr,
    ) {
        if terms.contains_key(&value) {
            return;
        }
        let (func, args): (Func, &[Val]) = match self.b.prim(value) {
            Some((Prim::Map(func), args)) => (*func, args),
            _ => unreachable!("a member is a map"),
        };
        let mut made: Vals = args.iter().filter(|arg| !inputs.contains(arg)).map(|&arg| self.b.base(arg)).collect();
        made.cold_sort_by_key(|arg| delays[arg]);
        made.into_iter().for_each(|arg| self.term(arg, inputs, delays, terms, expr));
        let arg = |&arg: &Val| match inputs.iter().position(|&input| input == arg) {
            Some(position) => Arg::Input(position),
            None => Arg::Term(terms[&self.b.base(arg)]),
        };
        let args = args.iter().map(arg).collect();
        expr.terms.push(Term { func, args, dtype: self.b.dtype(value) });
        terms.insert(value, expr.terms.len() - 1);
    }
}
