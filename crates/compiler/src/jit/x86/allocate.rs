//! Gives virtual registers physical ones, or places on the stack.
//!
//! Registers that are copied to each other are coalesced where their lifetimes allow. Then those that are used most
//! for their length choose first. A lifetime is never split, because an operand in memory costs x86 little.

use crate::jit::code::{Function, Instruction, Op, Reg};
use crate::lifetimes::{Spans, Time};
use base::sort::ColdSort;

/// The longest time from one term of a sum to the next.
const BRIEF: Time = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignment {
    /// Nothing reads it.
    Unused,
    Register(u8),
    /// The number of a place on the stack, among those of its class.
    Stack(u32),
    /// A constant that has no register.
    Constant,
}

/// The physical registers of one class, and its places on the stack, with the times at which each is taken.
pub struct Bank {
    registers: Vec<(u8, Spans)>,
    /// How many of the first registers a call leaves as they are.
    preserved: usize,
    stack: Vec<Spans>,
}

impl Bank {
    pub fn new(registers: impl IntoIterator<Item = u8>, preserved: usize) -> Self {
        let registers = registers.into_iter().map(|number| (number, Spans::default())).collect();
        Self { registers, preserved, stack: Vec::new() }
    }

    pub fn stack_len(&self) -> usize {
        self.stack.len()
    }

    /// The registers that the call at a position may overwrite, and that hold something after it.
    pub fn exposed(&self, position: usize) -> impl Iterator<Item = u8> {
        let after = 2 * position as Time + 1;
        self.registers[self.preserved..]
            .iter()
            .filter(move |(_, taken)| taken.meets(after, after + 1))
            .map(|pair| pair.0)
    }
}

/// Registers that share a place.
#[derive(Clone, Default)]
struct Group {
    /// An instruction reads at twice its position, and writes just after.
    spans: Spans,
    /// How often it is read or written.
    weight: f32,
}

impl Group {
    /// The time for which it is alive.
    fn len(&self) -> Time {
        self.spans.iter().map(|(from, to)| to - from).sum()
    }
}

fn frequency(instruction: &Instruction) -> f32 {
    (1u32 << (3 * instruction.depth.min(10))) as f32
}

fn overlap(a: &Spans, b: &Spans) -> bool {
    let (few, many) = if a.len() < b.len() { (a, b) } else { (b, a) };
    few.iter().any(|(from, to)| many.meets(from, to))
}

fn occupy(taken: &mut Spans, spans: &Spans) {
    spans.iter().for_each(|(from, to)| taken.add(from, to));
}

/// The first position of each basic block and of the end, and each block's predecessors.
fn blocks(function: &Function) -> (Vec<usize>, Vec<Vec<usize>>) {
    let code = &function.instructions;
    let ends = |position: usize| matches!(code[position].op, Op::Jump(_) | Op::JumpIf(..) | Op::Return);
    let starts = |&position: &usize| position == 0 || matches!(code[position].op, Op::Label(_)) || ends(position - 1);
    let starts: Vec<usize> = (0..code.len()).filter(starts).chain([code.len()]).collect();
    let count = starts.len() - 1;
    let mut labelled = vec![0; function.labels];
    for block in 0..count {
        if let Op::Label(label) = code[starts[block]].op {
            labelled[label.0 as usize] = block;
        }
    }
    let mut predecessors = vec![Vec::new(); count];
    for block in 0..count {
        let last = code[starts[block + 1] - 1].op;
        if let Op::Jump(label) | Op::JumpIf(_, _, label) = last {
            predecessors[labelled[label.0 as usize]].push(block);
        }
        if !matches!(last, Op::Jump(_) | Op::Return) {
            predecessors[block + 1].push(block);
        }
    }
    (starts, predecessors)
}

/// When each register is alive, found by walking back from each read to the writes that reach it. A constant is alive
/// from the start.
fn lifetimes(function: &Function, reads: &dyn Fn(Reg) -> Option<Reg>) -> Vec<Group> {
    let (starts, predecessors) = blocks(function);
    let mut groups = vec![Group::default(); function.registers.len()];
    let mut writes = vec![smallvec::SmallVec::<[u32; 4]>::new(); groups.len()];
    let mut uses = Vec::new();
    for block in 0..predecessors.len() {
        for position in starts[block]..starts[block + 1] {
            let instruction = &function.instructions[position];
            for reg in instruction.args.iter().filter_map(|&arg| reads(arg)) {
                groups[reg.0 as usize].weight += frequency(instruction);
                uses.push((reg.0 as usize, block, position));
            }
            if let Some(out) = instruction.out {
                let group = &mut groups[out.0 as usize];
                group.weight += frequency(instruction);
                group.spans.add(2 * position as Time + 1, 2 * position as Time + 2);
                writes[out.0 as usize].push(position as u32);
            }
        }
    }
    uses.cold_sort_by_key(|&(reg, ..)| reg);
    // The last register that was found to be alive at the end of each block.
    let mut visited = vec![usize::MAX; predecessors.len()];
    let mut pending = Vec::new();
    for (reg, block, position) in uses {
        pending.push((block, 2 * position as Time + 1));
        while let Some((block, until)) = pending.pop() {
            let start = 2 * starts[block] as Time;
            let written =
                writes[reg].iter().map(|position| 2 * position + 1).rfind(|time| (start..until).contains(time));
            groups[reg].spans.add(written.unwrap_or(start), until);
            for &before in if written.is_none() { &predecessors[block][..] } else { &[] } {
                if std::mem::replace(&mut visited[before], reg) != reg {
                    pending.push((before, 2 * starts[before + 1] as Time));
                }
            }
        }
    }
    groups
}

/// For each register, the one whose group it has joined.
fn coalesce(function: &Function, groups: &mut [Group]) -> Vec<usize> {
    fn find(parents: &mut [usize], mut reg: usize) -> usize {
        while parents[reg] != reg {
            parents[reg] = parents[parents[reg]];
            reg = parents[reg];
        }
        reg
    }
    // Copies come first, the most frequent before the others. Then come the arguments that an instruction overwrites.
    let mut wishes = Vec::new();
    for instruction in &function.instructions {
        let Some(out) = instruction.out else { continue };
        let (rank, arg) = match instruction.op {
            Op::Copy => (instruction.depth + 1, 0),
            // A sum that waits long before or after its terms would lose its register for all of them.
            Op::MulAdd if [out, instruction.args[2]].iter().all(|reg| groups[reg.0 as usize].len() <= BRIEF) => (0, 2),
            Op::Select(_) if instruction.ty.kind.is_general() => (0, 3),
            Op::Sub | Op::Mul | Op::And | Op::Or | Op::Xor if instruction.ty.kind.is_general() => (0, 0),
            _ => continue,
        };
        wishes.push((std::cmp::Reverse(rank), out, instruction.args[arg]));
    }
    wishes.cold_sort_by_key(|wish| wish.0);
    let mut parents: Vec<usize> = (0..groups.len()).collect();
    for (_, out, arg) in wishes {
        let kept = find(&mut parents, arg.0 as usize);
        let gone = find(&mut parents, out.0 as usize);
        let is_free = function.constant(arg).is_none() && groups[kept].spans.len() > 0;
        if is_free && kept != gone && !overlap(&groups[kept].spans, &groups[gone].spans) {
            let joined = std::mem::take(&mut groups[gone]);
            occupy(&mut groups[kept].spans, &joined.spans);
            groups[kept].weight += joined.weight;
            parents[gone] = kept;
        }
    }
    (0..groups.len()).map(|reg| find(&mut parents, reg)).collect()
}

/// `reads` gives the register that an argument needs, if any. The banks are of general and of vector registers.
pub fn allocate(function: &Function, reads: &dyn Fn(Reg) -> Option<Reg>, banks: &mut [Bank; 2]) -> Vec<Assignment> {
    let mut groups = lifetimes(function, reads);
    let parents = coalesce(function, &mut groups);
    let positioned = function.instructions.iter().enumerate();
    let calls = positioned.filter(|(_, instruction)| matches!(instruction.op, Op::Call(_)) && instruction.depth > 0);
    let calls: Vec<(Time, f32)> = calls.map(|(position, call)| (2 * position as Time, frequency(call))).collect();

    let density = |group: &Group| group.weight / group.len() as f32;
    let alive = groups.iter().enumerate().filter(|(_, group)| group.spans.len() > 0);
    let mut order: Vec<(f32, usize)> = alive.map(|(reg, group)| (density(group), reg)).collect();
    order.cold_sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut assignments = vec![Assignment::Unused; groups.len()];
    for (_, reg) in order {
        let Group { spans, weight } = &groups[reg];
        let bank = &mut banks[usize::from(!function.registers[reg].ty.kind.is_general())];
        let crossed = calls.iter().filter(|&&(time, _)| spans.meets(time, time + 1) && spans.meets(time + 1, time + 2));
        let saves = 2.0 * crossed.map(|call| call.1).sum::<f32>();
        let (preserved, exposed) = bank.registers.split_at_mut(bank.preserved);
        let (first, second) = if saves > 0.0 { (preserved, exposed) } else { (exposed, preserved) };
        let second = if saves < *weight { second } else { &mut [] };
        assignments[reg] = match first.iter_mut().chain(second).find(|(_, taken)| !overlap(taken, spans)) {
            Some((number, taken)) => {
                occupy(taken, spans);
                Assignment::Register(*number)
            }
            None if function.constant(Reg(reg as u32)).is_some() => Assignment::Constant,
            None => {
                let place = bank.stack.iter().position(|taken| !overlap(taken, spans)).unwrap_or(bank.stack.len());
                bank.stack.resize(bank.stack.len().max(place + 1), Spans::default());
                occupy(&mut bank.stack[place], spans);
                Assignment::Stack(place as u32)
            }
        };
    }
    parents.into_iter().map(|parent| assignments[parent]).collect()
}
