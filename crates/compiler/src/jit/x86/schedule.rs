//! Interleaves independent chains of vector instructions, since a processor looks only about a hundred ahead.
//!
//! Each stretch of straight code is ordered from its end. It keeps its order, except where that would leave the
//! arithmetic units waiting and there are registers for other work.

use smallvec::SmallVec;

use crate::jit::code::{Function, Instruction, Op};

/// The most instructions that are weighed for each place.
const WINDOW: usize = 24;

/// The units that an instruction can run on. There are two of each kind.
#[derive(Clone, Copy)]
enum Unit {
    Multiplier,
    Other,
}

/// The unit and the cycles of an instruction, unless it costs the vector units nothing.
fn cost(instruction: &Instruction) -> Option<(Unit, u32)> {
    Some(match instruction.op {
        _ if instruction.ty.kind.is_general() => return None,
        Op::Load(_) | Op::Broadcast(_) => return None,
        Op::Mul | Op::MulAdd | Op::Convert(_) | Op::Round(_) => (Unit::Multiplier, 4),
        Op::Div | Op::Sqrt => (Unit::Multiplier, 12),
        Op::Select(_) | Op::Splat | Op::ShuffleQuarters(_) | Op::Permute | Op::PermuteTwo => (Unit::Other, 5),
        _ => (Unit::Other, 2),
    })
}

#[derive(Clone, Default)]
struct Node {
    /// The instructions that must come before it.
    before: SmallVec<[u32; 4]>,
    /// Those of them whose results it reads from vector registers.
    reads: SmallVec<[u32; 3]>,
    /// How many must come after it and have no place yet.
    waits_for: u32,
    /// The half cycles from the end before which it must start.
    deadline: u32,
    /// Whether something that has its place reads its result.
    is_live: bool,
}

/// `registers` is how many results may be alive at once.
pub fn schedule(function: &mut Function, registers: usize) {
    let mut last_reads = vec![0; function.registers.len()];
    let mut reads = vec![0u32; function.registers.len()];
    for (position, instruction) in function.instructions.iter().enumerate() {
        for arg in &instruction.args {
            last_reads[arg.0 as usize] = position;
            reads[arg.0 as usize] += 1;
        }
    }
    // A copy assigns a variable, so nothing moves past it.
    let is_fixed = |instruction: &Instruction| {
        matches!(instruction.op, Op::Copy | Op::Call(_) | Op::Label(_) | Op::Jump(_) | Op::JumpIf(..) | Op::Return)
    };
    let mut writers = vec![None; function.registers.len()];
    let mut start = 0;
    for stretch in function.instructions.split_mut(is_fixed) {
        let end = start + stretch.len();
        if stretch.len() > WINDOW && stretch[0].depth > 0 {
            let mut nodes = vec![Node::default(); stretch.len()];
            // The latest store, and the loads since.
            let mut store = None;
            let mut loads = Vec::new();
            for (number, instruction) in stretch.iter().enumerate() {
                let node = &mut nodes[number];
                for arg in &instruction.args {
                    let Some(writer) = writers[arg.0 as usize].and_then(|at: usize| at.checked_sub(start)) else {
                        continue;
                    };
                    let is_sunk = matches!(stretch[writer].op, Op::Load(_)) && reads[arg.0 as usize] == 1;
                    node.before.push(writer as u32);
                    if !stretch[writer].ty.kind.is_general() && !is_sunk && !node.reads.contains(&(writer as u32)) {
                        node.reads.push(writer as u32);
                    }
                }
                if let Some(out) = instruction.out {
                    writers[out.0 as usize] = Some(start + number);
                    node.is_live = last_reads[out.0 as usize] >= end && !instruction.ty.kind.is_general();
                    if matches!(instruction.op, Op::Load(_) | Op::Broadcast(_) | Op::LoadByte(_)) {
                        node.before.extend(store);
                        loads.push(number as u32);
                    }
                } else {
                    node.before.extend(store.replace(number as u32).into_iter().chain(loads.drain(..)));
                }
            }
            let ordered: Vec<Instruction> =
                order(stretch, nodes, registers).map(|number| stretch[number].clone()).collect();
            stretch.clone_from_slice(&ordered);
        }
        start = end + 1;
    }
}

fn order(stretch: &[Instruction], mut nodes: Vec<Node>, registers: usize) -> impl Iterator<Item = usize> {
    for number in 0..nodes.len() {
        nodes[number].before.clone().into_iter().for_each(|earlier| nodes[earlier as usize].waits_for += 1);
    }
    let costs: Vec<_> = stretch.iter().map(cost).collect();
    let mut ready: Vec<usize> = (0..nodes.len()).filter(|&number| nodes[number].waits_for == 0).collect();
    let mut live = nodes.iter().filter(|node| node.is_live).count();
    let mut now = 0;
    let mut free_from = [0; 2];
    let mut backwards = Vec::new();
    while !ready.is_empty() {
        let added = |node: &Node| node.reads.iter().filter(|&&read| !nodes[read as usize].is_live).count();
        let mut best = (u32::MAX, 0);
        for (place, &number) in ready.iter().enumerate().rev().take(WINDOW) {
            let node = &nodes[number];
            let time = costs[number].map_or(now, |(unit, _)| node.deadline.max(free_from[unit as usize]).max(now));
            let growth = added(node).saturating_sub(node.is_live.into());
            if time < best.0 && (place + 1 == ready.len() || growth == 0 || live + growth <= registers) {
                best = (time, place);
            }
            if best.0 == now {
                break;
            }
        }
        let number = ready.remove(best.1);
        now = best.0;
        live = live + added(&nodes[number]) - usize::from(nodes[number].is_live);
        costs[number].inspect(|&(unit, _)| free_from[unit as usize] = now + 1);
        let node = std::mem::take(&mut nodes[number]);
        node.reads.iter().for_each(|&read| nodes[read as usize].is_live = true);
        for earlier in node.before.into_iter().map(|earlier| earlier as usize) {
            let cycles = costs[earlier].map_or(0, |cost| cost.1);
            nodes[earlier].deadline = nodes[earlier].deadline.max(now + 2 * cycles);
            nodes[earlier].waits_for -= 1;
            if nodes[earlier].waits_for == 0 {
                ready.insert(ready.partition_point(|&other| other < earlier), earlier);
            }
        }
        backwards.push(number);
    }
    backwards.into_iter().rev()
}
