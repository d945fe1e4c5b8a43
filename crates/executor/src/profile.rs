//! Timers around steps, and what they add up to. Only a program that is compiled for profiling has any.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::StepOrigin;
use base::error::Result;
use base::sort::ColdSort;
use graph::Node;
use runtime::{BoxedStep, Frame, Step, StepMemory};

/// The time that went to one node, or to several that were fused into the same steps.
#[derive(Clone, Debug)]
pub struct ProfileEntry {
    /// The nodes. There are none for the copies that the library adds.
    pub nodes: Vec<Arc<Node>>,
    /// How often one of their steps ran.
    pub calls: u64,
    /// The time in those steps. That of a loop or a branch leaves out the steps inside it.
    pub time: Duration,
}

/// Where the time of a plan's runs went. It displays as a table.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The slowest first. A node that cost no step, such as a constant or a reshape, is in none.
    pub entries: Vec<ProfileEntry>,
}

/// What a frame keeps while it is profiled.
#[derive(Default)]
struct Tally {
    /// By a hash of the names and ops of their nodes, which are the same in each program of a plan.
    entries: HashMap<u64, ProfileEntry>,
    /// The time in the timers that have ended, so that one around them can leave it out.
    counted: Duration,
}

fn tally(frame: &mut Frame) -> &mut Tally {
    frame.tally.get_or_insert_with(|| Box::<Tally>::default()).downcast_mut().expect("only this module sets the tally")
}

struct Timed {
    step: BoxedStep,
    nodes: Vec<Arc<Node>>,
    key: u64,
}

/// The same step, charging its time to `origin`.
pub fn timed(step: BoxedStep, origin: &StepOrigin) -> BoxedStep {
    let mut seen = foldhash::HashSet::default();
    let mut nodes = Vec::new();
    for node in origin {
        let is_new = seen.insert((&node.name, &node.op));
        if is_new {
            nodes.push(node.clone());
        }
    }
    let names = Vec::from_iter(nodes.iter().map(|node| (&node.name, &node.op)));
    let key = BuildHasherDefault::<DefaultHasher>::default().hash_one(names);
    StepMemory::HEAP.boxed(Timed { step, nodes, key })
}

impl Step for Timed {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let before = tally(frame).counted;
        let start = Instant::now();
        // SAFETY: a timer has the operands and the scratch of its step, so the contract of `Step::run` carries over.
        let outcome = unsafe { self.step.run(frame) };
        let elapsed = start.elapsed();
        let tally = tally(frame);
        let empty = || ProfileEntry { nodes: self.nodes.clone(), calls: 0, time: Duration::ZERO };
        let entry = tally.entries.entry(self.key).or_insert_with(empty);
        entry.calls += 1;
        entry.time += elapsed.saturating_sub(tally.counted - before);
        tally.counted = before + start.elapsed();
        outcome
    }

    fn prepare(&self, frame: &mut Frame) -> Result<()> {
        self.step.prepare(frame)
    }

    fn scratch(&self) -> usize {
        self.step.scratch()
    }
}

impl Profile {
    #[doc(hidden)]
    pub fn of(frame: &Frame) -> Self {
        let tally = frame.tally.as_ref().and_then(|tally| tally.downcast_ref::<Tally>());
        let mut entries: Vec<_> = tally.iter().flat_map(|tally| tally.entries.values().cloned()).collect();
        entries.cold_sort_by_key(|entry| std::cmp::Reverse(entry.time));
        Self { entries }
    }

    /// The time of all the entries.
    pub fn time(&self) -> Duration {
        self.entries.iter().map(|entry| entry.time).sum()
    }
}

impl fmt::Display for Profile {
    /// A precision, as in `{:.10}`, is the most entries to show.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.time().as_secs_f64().max(1e-9);
        let shown = f.precision().unwrap_or(usize::MAX);
        writeln!(f, " share    time, us      calls  nodes (+ marks one that is fused with the one above)")?;
        for ProfileEntry { nodes, calls, time } in self.entries.iter().take(shown) {
            let seconds = time.as_secs_f64();
            write!(f, "{:5.1}% {:11.1} {calls:10}  ", 100.0 * seconds / total, seconds * 1e6)?;
            if nodes.is_empty() {
                writeln!(f, "(copies)")?;
            }
            for (position, node) in nodes.iter().enumerate() {
                let (indent, mark) = if position == 0 { (0, "") } else { (33, "+ ") };
                writeln!(f, "{mark:>indent$}{} ({})", node.name.escape_debug(), node.op)?;
            }
        }
        match self.entries.len().saturating_sub(shown) {
            0 => Ok(()),
            rest => writeln!(f, "and {rest} more"),
        }
    }
}
