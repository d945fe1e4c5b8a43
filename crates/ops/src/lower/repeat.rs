//! While. The body is lowered on the most that could be known of each variable, and again on less if it proves that
//! wrong: a shape changes, a list gets its first item, a variable is assigned.

use super::cells::UndoPoint;
use super::joins::AbstractValue;
use super::{CellId, Item, Items, Lowering};
use base::error::{Result, ensure};
use graph::{Function, Node};
use ir::{BlockId, BlockKind, Op, Size, Val};

/// The cells that each body assigned when it was last given these handles. Starting from them saves a trial, which in
/// nested loops would double the work with each level.
pub(super) type Assigned = foldhash::HashMap<(*const Function, Vec<CellId>), Vec<CellId>>;

/// Lowers one part of a loop, given its variables.
type LoopPart<'f, T> = &'f dyn Fn(&mut Lowering<'_>, &[Item]) -> Result<T>;

/// What a loop does on each trip.
#[derive(Clone, Copy)]
pub struct Trip<'f> {
    /// The function that `next` runs, which tells this loop from others.
    pub body: &'f Function,
    /// Gives a bool in the arena: whether the trip is made.
    pub condition: LoopPart<'f, Val>,
    /// Gives the variables after the trip.
    pub next: LoopPart<'f, Items>,
}

struct LoopState<'f> {
    trip: Trip<'f>,
    /// The count of variables.
    count: usize,
    /// Whether the condition writes to cells. It then runs before the loop and at the end of the body, and its answer
    /// is one more variable, so that the loop ends with what it wrote.
    rotated: bool,
    /// The block that the loop is in.
    outer: BlockId,
    /// The variables at the start, then what `cells` hold at the start.
    starts: Vec<Item>,
    cells: Vec<CellId>,
    abstractions: Vec<AbstractValue>,
}

/// Fails unless the functions make a loop of `count` variables.
pub fn check_loop(cond: &Function, body: &Function, count: usize) -> Result<()> {
    let fits = body.params.len() == count && body.results.len() == count && cond.results.len() == 1;
    ensure!(fits, Graph, "the body must take and return all {count} variables, and the condition return one value");
    Ok(())
}

/// Whether a result of the body is one of its parameters, unchanged.
pub fn hands_back(body: &Function, param: usize, result: usize) -> bool {
    let is_identity = |node: &Node| {
        matches!(&*node.op, "Identity" | "RefIdentity") || node.op.onnx().is_some_and(|op| op.is("Identity"))
    };
    let mut port = body.results[result];
    for _ in 0..body.graph.len() {
        match &body.graph[port.node] {
            node if is_identity(node) && node.inputs.len() == 1 => port = node.inputs[0],
            _ => break,
        }
    }
    port == body.params[param].output(0)
}

impl Lowering<'_> {
    /// Runs `body` on `inputs`, and then on its own results, while `cond` holds.
    pub fn repeat(&mut self, node: &Node, cond: &Function, body: &Function, inputs: &[Item]) -> Result<Items> {
        check_loop(cond, body, inputs.len())?;
        let condition = |lowering: &mut Lowering<'_>, variables: &[Item]| {
            let answer = lowering.function(cond, variables)?;
            lowering.predicate(node, &answer[0])
        };
        let next = |lowering: &mut Lowering<'_>, variables: &[Item]| lowering.function(body, variables);
        let invariant: Vec<bool> = (0..inputs.len()).map(|k| hands_back(body, k, k)).collect();
        self.repeat_with(Trip { body, condition: &condition, next: &next }, inputs, &invariant)
    }

    /// The length of a streamed sequence among `lists`, if `len` only restates that.
    pub fn as_length(&self, len: Size, lists: &[Item]) -> Size {
        let length = |list: &Item| if let Item::Rows(rows, _) = *list { Some(self.b.size(rows, 0)) } else { None };
        lists.iter().filter_map(length).find(|&length| self.b.restates(len, length)).unwrap_or(len)
    }

    /// Makes trips from `inputs` on. A variable that is `invariant` is one that no trip changes.
    pub fn repeat_with(&mut self, trip: Trip<'_>, inputs: &[Item], invariant: &[bool]) -> Result<Items> {
        let mut state = self.start_loop(trip, inputs, invariant)?;
        let (count, outer) = (state.count, state.outer);
        let key = (std::ptr::from_ref(trip.body), inputs.iter().filter_map(|input| self.cell(input).ok()).collect());
        let assigned = self.loops.get(&key).cloned().unwrap_or_default();
        self.carry_cells(&mut state, &assigned);
        let (test, body) = loop {
            let mark = self.cells.mark();
            let trial = self.try_loop(&mut state);
            self.b.block = outer;
            self.cells.undo(mark);
            match trial? {
                Trial::Holds(test, body) => break (test, body),
                Trial::Widened => {}
                Trial::ConditionWrites => {
                    let first = self.condition(&state, inputs)?;
                    state.abstractions.truncate(count);
                    state.abstractions.push(self.abstract_value(&first, outer));
                    state.starts.truncate(count);
                    state.starts.push(first);
                    state.cells.clear();
                    state.rotated = true;
                }
            }
        };
        self.loops.insert(key, state.cells.clone());
        self.end_loop(&state, test, body)
    }

    // This and the other functions that are never inlined keep their locals off the stack while nested loops are lowered.
    #[inline(never)]
    fn start_loop<'f>(&mut self, trip: Trip<'f>, inputs: &[Item], invariant: &[bool]) -> Result<LoopState<'f>> {
        let count = inputs.len();
        self.b.add_checks()?;
        let outer = self.b.block;
        let mut state = LoopState {
            trip,
            count,
            outer,
            rotated: false,
            starts: Vec::new(),
            cells: Vec::new(),
            abstractions: Vec::new(),
        };
        for (input, &invariant) in inputs.iter().zip(invariant) {
            let mut start = if invariant { input.clone() } else { self.dereferenced(input)? };
            if let Item::Reserved(list) = &mut start {
                list.len = self.as_length(list.len, inputs);
            }
            state.abstractions.push(if invariant {
                AbstractValue::Same(start.clone())
            } else {
                self.abstract_value(&start, state.outer)
            });
            state.starts.push(start);
        }
        Ok(state)
    }

    #[inline(never)]
    fn end_loop(&mut self, state: &LoopState<'_>, test: BlockId, body: BlockId) -> Result<Items> {
        let starts = self.carry_all(&state.starts, &state.abstractions)?;
        let types = self.carrier_types(&state.abstractions);
        let outputs = self.b.push(state.outer, Op::While { test, body, limit: None }, &starts, &types)?;
        let mut items = self.resume(&state.abstractions, &outputs, &state.cells)?;
        items.truncate(state.count);
        Ok(items)
    }

    fn carry_cells(&mut self, state: &mut LoopState<'_>, cells: &[CellId]) {
        for &cell in cells {
            let start = self.peek(cell);
            state.abstractions.push(self.abstract_value(&start, state.outer));
            state.starts.push(start);
            state.cells.push(cell);
        }
    }

    fn condition(&mut self, state: &LoopState<'_>, variables: &[Item]) -> Result<Item> {
        (state.trip.condition)(self, variables).map(Item::Value)
    }

    fn try_loop(&mut self, state: &mut LoopState<'_>) -> Result<Trial> {
        let count = state.count;
        let test = self.b.new_block(BlockKind::Test, self.b.block);
        self.b.block = test;
        let params: Vec<_> =
            self.carrier_types(&state.abstractions).into_iter().map(|ty| self.b.param(test, ty)).collect();
        let variables = self.resume(&state.abstractions, &params, &state.cells)?;
        let mark = self.cells.mark();
        let go_on = if state.rotated { variables[count].clone() } else { self.condition(state, &variables)? };
        if self.cells.written(mark).iter().any(|&cell| self.cells.is_older(cell, mark)) {
            return Ok(Trial::ConditionWrites);
        }
        self.b.ir[test].results = vec![self.value(&go_on)?];

        let body = self.b.new_block(BlockKind::Body { certain: false }, test);
        self.b.block = body;
        let ends = self.guarded(|lowering| {
            let mut ends = (state.trip.next)(lowering, &variables[..count])?.into_vec();
            for (end, abstraction) in ends.iter_mut().zip(&state.abstractions) {
                *end = match abstraction {
                    AbstractValue::Same(same @ Item::Ref(..)) => same.clone(),
                    _ => lowering.dereferenced(end)?,
                };
            }
            if state.rotated {
                ends.push(lowering.condition(state, &ends)?);
            }
            Ok(ends)
        })?;
        let Some(ends) = ends else {
            self.b.ir[body].results = params;
            return Ok(Trial::Holds(test, body));
        };
        let Some(results) = self.close_trip(state, ends, mark)? else { return Ok(Trial::Widened) };
        self.b.ir[body].results = results;
        Ok(Trial::Holds(test, body))
    }

    /// The body's results, or none if its `ends` or its writes since `mark` widen the abstract values.
    #[inline(never)]
    fn close_trip(
        &mut self,
        state: &mut LoopState<'_>,
        mut ends: Vec<Item>,
        mark: UndoPoint,
    ) -> Result<Option<Vec<Val>>> {
        let known: foldhash::HashSet<CellId> = state.cells.iter().copied().collect();
        let is_new = |cell: &CellId| self.cells.is_older(*cell, mark) && !known.contains(cell);
        let new: Vec<CellId> = self.cells.written(mark).into_iter().filter(is_new).collect();
        ends.extend(state.cells.iter().chain(&new).map(|&cell| self.peek(cell)));
        self.cells.undo(mark);
        self.carry_cells(state, &new);
        let mut widened = !new.is_empty();
        for (abstraction, end) in state.abstractions.iter_mut().zip(&ends) {
            if !matches!(abstraction, AbstractValue::Same(same) if same == end) {
                let own = if let AbstractValue::Same(same) = abstraction {
                    self.abstract_value(same, state.outer)
                } else {
                    abstraction.clone()
                };
                let wider = self.join(&own, &self.abstract_value(end, state.outer))?.growing();
                widened |= wider != *abstraction;
                *abstraction = wider;
            }
        }
        if widened {
            return Ok(None);
        }
        self.carry_all(&ends, &state.abstractions).map(Some)
    }
}

enum Trial {
    /// The abstract values hold from trip to trip, and these are the loop's blocks.
    Holds(BlockId, BlockId),
    Widened,
    ConditionWrites,
}
