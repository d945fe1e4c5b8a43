//! Joins elementwise instructions that feed each other into single passes.
//!
//! A group stays open, and grows, until something outside it needs one of its values. It is then put in that place.

use foldhash::HashMap;

use super::uses::UseCounts;
use base::error::Result;
use base::tensor::{DType, Shape};
use ir::{Builder, Inst, InstId, Op, Origin, Prim, Val, Vals};
use kernels::{Arg, Expr, Func, MOST_OPERANDS, MOST_TERMS, Term};

#[derive(Clone)]
struct Group {
    members: Vec<InstId>,
    shape: Shape,
    /// The float that its chain computes in; bool while it has only logic.
    dtype: DType,
}

struct Fuser<'a> {
    b: &'a mut Builder,
    uses: &'a UseCounts,
    /// The open groups, by their latest member.
    groups: std::collections::BTreeMap<InstId, Group>,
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
    fn single(&self, id: InstId) -> Option<Group> {
        let (&Op::Prim(Prim::Map(func)), &[.., last], &[out]) =
            (&self.b[id].op, &self.b[id].inputs[..], &self.b[id].outputs[..])
        else {
            return None;
        };
        let dtype =
            kernels::chain_dtype(func, self.b.dtype(last), self.b.dtype(out)).filter(|_| self.b.len(out) > 1)?;
        Some(Group { members: vec![id], shape: self.b.shape(out), dtype })
    }

    fn visit(&mut self, id: InstId) -> Result<()> {
        let (inputs, op) = (self.b[id].inputs.clone(), &self.b[id].op);
        let Some(mut group) = self.single(id) else {
            // Nested blocks read what they like, and a read that slipped past an update would make it copy its table.
            let reads_tables = |group: &Group| {
                group
                    .members
                    .iter()
                    .flat_map(|&id| &self.b[id].inputs)
                    .any(|&x| self.b.base(x) == self.b.base(inputs[0]))
            };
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
                Some(joined) => (group, _) = (joined, self.groups.remove(&key)),
                None => self.close(key)?,
            }
        }
        self.producers.extend(group.members.iter().map(|&member| (self.b[member].outputs[0], id)));
        self.groups.insert(id, group);
        // Few groups are open at once in real graphs, and a bound keeps the work linear in any.
        const MOST_OPEN: usize = 64;
        match self.groups.first_key_value().filter(|_| self.groups.len() > MOST_OPEN) {
            Some((&oldest, _)) => self.close(oldest),
            None => Ok(()),
        }
    }

    /// The values that the group reads and does not make, and those that it makes and others read.
    fn boundary(&self, members: &[InstId]) -> (Vals, Vals) {
        let b = &*self.b;
        let made: Vec<Val> = members.iter().map(|&id| b[id].outputs[0]).collect();
        let (mut inputs, mut inner_reads) = (Vals::new(), vec![0; made.len()]);
        for &input in members.iter().flat_map(|&id| &b[id].inputs) {
            match made.iter().position(|&value| value == b.base(input)) {
                Some(position) => inner_reads[position] += 1,
                None if !inputs.contains(&input) => inputs.push(input),
                None => {}
            }
        }
        (
            inputs,
            made.iter()
                .zip(inner_reads)
                .filter(|(value, inner)| self.uses.of(**value) > *inner)
                .map(|(value, _)| *value)
                .collect(),
        )
    }

    fn joined(&self, first: &Group, second: &Group) -> Option<Group> {
        let dtype = if first.dtype == DType::Bool { second.dtype } else { first.dtype };
        let members = [&first.members[..], &second.members[..]].concat();
        if members.len() > MOST_TERMS || second.dtype != dtype && second.dtype != DType::Bool {
            return None;
        }
        let (inputs, outputs) = self.boundary(&members);
        let fits = |shape: &&Shape| {
            inputs
                .iter()
                .all(|&input| self.b.dims(input) == &shape[..] || self.b.layout(input).reshaped(shape).is_some())
        };
        let shape = [&first.shape, &second.shape]
            .into_iter()
            .find(fits)
            .filter(|_| inputs.len() + outputs.len() <= MOST_OPERANDS)?;
        Some(Group { members, shape: shape.clone(), dtype })
    }

    fn close_producer(&mut self, value: Val) -> Result<()> {
        self.producers.get(&self.b.base(value)).copied().map_or(Ok(()), |key| self.close(key))
    }

    fn close_all(&mut self) -> Result<()> {
        self.groups.keys().copied().collect::<Vec<_>>().into_iter().try_for_each(|key| self.close(key))
    }

    fn close(&mut self, key: InstId) -> Result<()> {
        let Some(Group { mut members, shape, .. }) = self.groups.remove(&key) else { return Ok(()) };
        members.iter().for_each(|&member| _ = self.producers.remove(&self.b[member].outputs[0]));
        self.done.push(key);
        if members.len() == 1 {
            return Ok(());
        }
        members.sort_unstable();
        let (mut inputs, mut outputs) = self.boundary(&members);
        let (mut expr, mut terms, delays) = (Expr::default(), HashMap::default(), self.delays(&members));
        let mut by_delay = outputs.clone();
        by_delay.sort_by_key(|output| std::cmp::Reverse(delays[output]));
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
        made.sort_by_key(|arg| delays[arg]);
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
