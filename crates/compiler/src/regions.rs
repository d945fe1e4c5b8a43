//! Joins neighbouring instructions that wait for the run's shapes, so that they are compiled, and fused, together.

use std::sync::Arc;

use foldhash::HashMap;

use super::uses::UseCounts;
use base::error::Result;
use base::sort::ColdSort;
use base::tensor::Tensor;
use ir::{Builder, Def, Deferral, Deferred, Inst, InstId, Ir, Op, Origin, Val, Vals};

const MOST_MEMBERS: usize = 64;

pub fn join(b: &mut Builder, uses: &UseCounts) -> Result<()> {
    for &block in &uses.blocks {
        let insts = b[block].insts.clone();
        let runs: Vec<_> = insts
            .chunk_by(|&x, &y| follows_shapes(b, x) && follows_shapes(b, y))
            .flat_map(|run| run.chunks(MOST_MEMBERS))
            .collect();
        for run in runs.iter().filter(|run| run.len() > 1) {
            b.ir[run[0]] = joined(b, uses, run);
            for output in b[run[0]].outputs.clone() {
                b.ir[output].def = Def::Output(run[0]);
            }
        }
        b.ir[block].insts = runs.iter().map(|run| run[0]).collect();
    }
    Ok(())
}

fn follows_shapes(ir: &Ir, id: InstId) -> bool {
    matches!(ir[id].op, Op::Deferred(Deferred { kind: Deferral::ShapeDriven, .. })) && ir[id].origin.len() == 1
}

/// An instruction that waits for the run, apart from the builder that it was made in.
struct Member {
    deferred: Deferred,
    inputs: Vals,
    outputs: Vals,
    origin: Origin,
}

impl Member {
    fn of(Inst { op, inputs, outputs, origin }: Inst) -> Option<Self> {
        if let Op::Deferred(deferred) = op { Some(Self { deferred, inputs, outputs, origin }) } else { None }
    }
}

fn joined(ir: &Ir, uses: &UseCounts, run: &[InstId]) -> Inst {
    let members: Vec<Inst> = run.iter().map(|&id| ir[id].clone()).collect();
    let made: Vals = members.iter().flat_map(|member| &member.outputs).copied().collect();
    let read: Vals = members.iter().flat_map(|member| &member.inputs).copied().collect();
    let mut inputs: Vals = read.iter().copied().filter(|value| !made.contains(value)).collect();
    inputs.cold_sort();
    inputs.dedup();
    let escapes = |value: &Val| uses.of(*value) > read.iter().filter(|other| *other == value).count();
    let outputs: Vals = made.iter().copied().filter(escapes).collect();

    let params = inputs.clone();
    let results = outputs.clone();
    let members: Vec<Member> = members.into_iter().filter_map(Member::of).collect();
    let rule = move |b: &mut Builder, args: &[Val]| {
        let mut values: HashMap<Val, Val> = params.iter().copied().zip(args.iter().copied()).collect();
        for (position, member) in members.iter().enumerate() {
            let Deferred { rule, constants, .. } = member.deferred.clone();
            let mut varying = member.inputs.iter().map(|input| values[input]);
            let argument = |known: &Option<Tensor>| match known {
                Some(tensor) => Some(b.constant(tensor.clone())),
                None => varying.next(),
            };
            let args: Vals = constants.iter().filter_map(argument).collect();
            b.origin = member.origin.clone();
            // The first rule cannot wait again, or the same group would come back for ever.
            let made = if position == 0 {
                rule(b, &args)
            } else {
                b.apply(&args, member.outputs.len(), Deferral::ShapeDriven, move |b, args| rule(b, args))
            };
            let made = made.map_err(|error| b.describe(error, &args).at_node(&member.origin[0]))?;
            values.extend(member.outputs.iter().copied().zip(made));
        }
        Ok(results.iter().filter_map(|result| values.get(result).copied()).collect())
    };
    let deferred =
        Deferred { rule: Arc::new(rule), constants: vec![None; inputs.len()].into(), kind: Deferral::ValueDriven };
    Inst { op: Op::Deferred(deferred), inputs, outputs, origin: Origin::new() }
}
