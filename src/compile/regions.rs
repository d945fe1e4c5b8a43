//! Joins neighbouring instructions that wait for the run's shapes, so that they are compiled, and fused, together.

use std::sync::Arc;

use foldhash::HashMap;

use super::reads::Reads;
use crate::error::Result;
use crate::graph::{ArgDef, ArgType};
use crate::ir::{Builder, Def, Deferred, Inst, InstId, Ir, Op, Origin, Val, Vals};
use crate::ops::{self, lower::describe};
use crate::tensor::DType;

const MOST_MEMBERS: usize = 64;

pub fn join(b: &mut Builder, reads: &Reads) -> Result<()> {
    for &block in &reads.blocks {
        let insts = b[block].insts.clone();
        let runs: Vec<_> = insts
            .chunk_by(|&x, &y| follows_shapes(b, x) && follows_shapes(b, y))
            .flat_map(|run| run.chunks(MOST_MEMBERS))
            .collect();
        for run in runs.iter().filter(|run| run.len() > 1) {
            b.ir[run[0]] = joined(b, reads, run);
            for output in b[run[0]].outputs.clone() {
                b.ir[output].def = Def::Output(run[0]);
            }
        }
        b.ir[block].insts = runs.iter().map(|run| run[0]).collect();
    }
    Ok(())
}

/// Whether the op's signature suggests that shapes alone decide its shapes: it has no index, size or axis that varies.
/// A wrong guess only costs time, since the rule then waits for the run once more.
fn follows_shapes(ir: &Ir, id: InstId) -> bool {
    let (Op::Deferred(Deferred { constants, effect: false, .. }), [node]) = (&ir[id].op, &ir[id].origin[..]) else {
        return false;
    };
    let is_data = |arg: &ArgDef| matches!(arg.dtype, ArgType::Attr("T") | ArgType::Fixed(DType::Bool));
    ops::signature(&node.op).is_some_and(|op| {
        let takes_data =
            op.inputs.iter().zip(constants.iter()).all(|(arg, constant)| is_data(arg) || constant.is_some());
        op.inputs.len() == constants.len() && takes_data && op.outputs.iter().all(is_data)
    })
}

fn joined(ir: &Ir, reads: &Reads, run: &[InstId]) -> Inst {
    let members: Vec<Inst> = run.iter().map(|&id| ir[id].clone()).collect();
    let made: Vals = members.iter().flat_map(|member| &member.outputs).copied().collect();
    let read: Vals = members.iter().flat_map(|member| &member.inputs).copied().collect();
    let mut inputs: Vals = read.iter().copied().filter(|value| !made.contains(value)).collect();
    inputs.sort_unstable();
    inputs.dedup();
    let escapes = |value: &Val| reads.of(*value) > read.iter().filter(|other| *other == value).count();
    let outputs: Vals = made.iter().copied().filter(escapes).collect();

    let (params, results) = (inputs.clone(), outputs.clone());
    let rule = move |b: &mut Builder, args: &[Val]| {
        let mut values: HashMap<Val, Val> = params.iter().copied().zip(args.iter().copied()).collect();
        for (position, member) in members.iter().enumerate() {
            let Op::Deferred(Deferred { rule, constants, .. }) = member.op.clone() else { continue };
            let mut varying = member.inputs.iter().map(|input| values[input]);
            let args: Vals = constants
                .iter()
                .filter_map(|known| known.clone().map(|known| b.constant(known)).or_else(|| varying.next()))
                .collect();
            b.origin = member.origin.clone();
            // The first rule cannot wait again, or the same group would come back for ever.
            let made = if position == 0 {
                rule(b, &args)
            } else {
                b.apply(&args, member.outputs.len(), false, move |b, args| rule(b, args))
            };
            let made = made.map_err(|error| describe(error, b, &args).within(&member.origin[0]))?;
            values.extend(member.outputs.iter().copied().zip(made));
        }
        Ok(results.iter().filter_map(|result| values.get(result).copied()).collect())
    };
    let deferred = Deferred { rule: Arc::new(rule), constants: vec![None; inputs.len()].into(), effect: false };
    Inst { op: Op::Deferred(deferred), inputs, outputs, origin: Origin::new() }
}
