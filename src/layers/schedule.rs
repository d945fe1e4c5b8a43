//! Finds the cycles of a network, and an order of steps that computes each.

use foldhash::HashMap;

use super::Kind;
use super::flatten::Flat;
use super::wiring::check_time;
use base::error::{Result, bail, ensure};
use base::limits;

pub enum NetworkStage {
    /// A leaf that runs on the whole chunk at once.
    Whole(usize),
    Cycle(Cycle),
}

/// Leaves that run step by step in one loop.
pub struct Cycle {
    /// 1 if the loop goes forward in time, and -1 if it goes backward.
    pub direction: i64,
    /// The leaves, in the order that one trip runs them.
    pub leaves: Vec<usize>,
    /// How many steps each leaf runs behind the loop, which lets another leaf read its own future. It is 0 unless the
    /// cycle has shifts of both signs.
    pub lags: HashMap<usize, i64>,
}

impl Cycle {
    /// How many trips pass between making a value in one of its leaves and reading it, at this shift, in another.
    pub fn delay(&self, from: usize, to: usize, time: i64) -> i64 {
        self.direction * time + self.lags[&to] - self.lags[&from]
    }
}

/// An edge between two leaves of one cycle.
#[derive(Clone, Copy)]
struct CycleEdge {
    from: usize,
    to: usize,
    port: usize,
    time: i64,
}

/// The work of a network, each stage after those that it reads.
pub fn stages(flat: &Flat<'_>) -> Result<Vec<NetworkStage>> {
    let stage = |leaves: Vec<usize>| {
        let mut cycle = Cycle { direction: 1, lags: leaves.iter().map(|&leaf| (leaf, 0)).collect(), leaves };
        let mut edges = Vec::new();
        for &to in &cycle.leaves {
            for (port, edge) in flat.leaves[to].inputs.iter().enumerate() {
                if let Some(from) = edge.from.leaf
                    && cycle.lags.contains_key(&from)
                {
                    edges.push(CycleEdge { from, to, port, time: edge.time });
                }
            }
        }
        // A function may mix the rows of its matrices, so it must see one step at a time.
        if edges.is_empty() && !matches!(flat.leaves[cycle.leaves[0]].kind, Kind::Function(_)) {
            return Ok(NetworkStage::Whole(cycle.leaves[0]));
        }
        let mut blocking = find_lags(&mut cycle, &edges)?;
        if blocking.is_none() {
            blocking = sort(&mut cycle, &edges);
        }
        if let Some(edge) = blocking {
            let port = flat.leaves[edge.to].input_name(edge.port);
            bail!(Graph, "no order of steps can compute the cycle through input {port}: its shifts can add up to 0");
        }
        Ok(NetworkStage::Cycle(cycle))
    };
    components(flat).into_iter().map(stage).collect()
}

/// The strongly connected components, sources first: Tarjan's algorithm along the inputs, with no recursion.
fn components(flat: &Flat<'_>) -> Vec<Vec<usize>> {
    const DONE: usize = usize::MAX;
    // For each leaf that was seen, the lowest position on `open` that it reaches.
    let mut lowest: Vec<Option<usize>> = vec![None; flat.leaves.len()];
    let mut open = Vec::new();
    let mut found = Vec::new();
    for root in 0..flat.leaves.len() {
        if lowest[root].is_some() {
            continue;
        }
        // Each has a leaf, its position on `open`, and the next input to follow.
        let mut path = vec![(root, open.len(), 0)];
        while let Some((leaf, position, port)) = path.pop() {
            if lowest[leaf].is_none() {
                lowest[leaf] = Some(position);
                open.push(leaf);
            }
            match flat.leaves[leaf].inputs.get(port).map(|edge| edge.from.leaf) {
                Some(Some(source)) if lowest[source].is_none() => {
                    path.extend([(leaf, position, port), (source, open.len(), 0)]);
                }
                Some(source) => {
                    lowest[leaf] = lowest[leaf].min(lowest[source.unwrap_or(leaf)]);
                    path.push((leaf, position, port + 1));
                }
                None if lowest[leaf] == Some(position) => {
                    open[position..].iter().for_each(|&member| lowest[member] = Some(DONE));
                    found.push(open.split_off(position));
                }
                None => {}
            }
        }
    }
    found
}

/// Chooses a direction and lags with which no delay is negative, by Bellman and Ford's method. If there are none, it
/// gives an edge that is in the way.
fn find_lags(cycle: &mut Cycle, edges: &[CycleEdge]) -> Result<Option<CycleEdge>> {
    let has = |sign| edges.iter().any(|edge| edge.time.signum() == sign);
    if !(has(1) && has(-1)) {
        cycle.direction = if has(-1) { -1 } else { 1 };
        return Ok(None);
    }
    let most = limits::MIXED_CYCLE;
    ensure!(cycle.leaves.len() <= most, Limit, "a cycle with shifts of both signs has at most {most} layers");
    let mut early = None;
    for direction in [1, -1] {
        cycle.direction = direction;
        cycle.lags.values_mut().for_each(|lag| *lag = 0);
        for _ in 0..cycle.leaves.len() {
            early = None;
            for edge in edges {
                if let delay @ ..0 = cycle.delay(edge.from, edge.to, edge.time) {
                    cycle.lags.entry(edge.to).and_modify(|lag| *lag -= delay);
                    early = Some(*edge);
                }
            }
            if early.is_none() {
                return cycle.lags.values().try_for_each(|&lag| check_time(lag)).map(|()| None);
            }
        }
    }
    Ok(early)
}

/// Puts each leaf after those that it reads in the same trip. If that cannot be done, it gives an edge of such a cycle.
fn sort(cycle: &mut Cycle, edges: &[CycleEdge]) -> Option<CycleEdge> {
    let direct: Vec<&CycleEdge> = edges.iter().filter(|edge| cycle.delay(edge.from, edge.to, edge.time) == 0).collect();
    let mut waiting = HashMap::<usize, usize>::default();
    let mut readers = HashMap::<usize, Vec<usize>>::default();
    for edge in &direct {
        *waiting.entry(edge.to).or_default() += 1;
        readers.entry(edge.from).or_default().push(edge.to);
    }
    cycle.leaves.retain(|leaf| !waiting.contains_key(leaf));
    let mut next = 0;
    while let Some(leaf) = cycle.leaves.get(next) {
        for reader in readers.remove(leaf).unwrap_or_default() {
            let count = waiting.entry(reader).and_modify(|count| *count -= 1).or_default();
            if *count == 0 {
                cycle.leaves.push(reader);
            }
        }
        next += 1;
    }
    // Walking back through the leaves that are left ends on a cycle, not on something that merely follows it.
    let left = direct.into_iter().filter(|edge| readers.contains_key(&edge.from));
    let mut edge = *left.clone().next()?;
    let mut before: HashMap<usize, CycleEdge> = left.map(|edge| (edge.to, *edge)).collect();
    while let Some(earlier) = before.remove(&edge.from) {
        edge = earlier;
    }
    Some(edge)
}
