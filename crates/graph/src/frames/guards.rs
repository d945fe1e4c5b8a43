//! The conditions under which nodes are alive.

use std::rc::Rc;

use foldhash::HashMap;

use crate::Port;
use base::error::{Result, ensure};
use base::limits;

/// A predicate with the value that it must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Test {
    pub predicate: Port,
    pub holds: bool,
}

impl Test {
    fn negated(self) -> Self {
        Self { holds: !self.holds, ..self }
    }
}

/// Tests that must all pass. Each predicate is alive once the tests before it have passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Guard(usize);

impl Guard {
    /// No tests at all.
    pub const ALWAYS: Self = Self(0);
}

/// Which of several guards is the first to pass.
pub(super) enum Decision {
    /// Under this guard it is the one at this position, or none.
    Known(Guard, Option<usize>),
    /// Under this guard it depends on a predicate: first the case that it holds, then the other.
    Split(Guard, Port, Box<[Decision; 2]>),
}

impl Decision {
    /// Whether one of the guards always passes.
    pub fn is_total(&self) -> bool {
        match self {
            Self::Known(_, winner) => winner.is_some(),
            Self::Split(_, _, cases) => cases.iter().all(Self::is_total),
        }
    }
}

/// Every guard of one function. An operation gives `None` for tests that contradict each other.
pub(super) struct Guards {
    tests: Vec<Rc<[Test]>>,
    longer: HashMap<(Guard, Test), Guard>,
    joined: HashMap<(Guard, Guard), Option<Guard>>,
}

impl Guards {
    pub fn new() -> Self {
        Self { tests: vec![Rc::new([])], longer: HashMap::default(), joined: HashMap::default() }
    }

    pub fn tests(&self, guard: Guard) -> &[Test] {
        &self.tests[guard.0]
    }

    /// The guard with one more test.
    pub fn with(&mut self, guard: Guard, test: Test) -> Result<Option<Guard>> {
        match self.tests(guard).iter().find(|known| known.predicate == test.predicate) {
            Some(&known) => Ok((known == test).then_some(guard)),
            None => self.push(guard, test).map(Some),
        }
    }

    /// The guard with a test of a predicate that it does not test yet.
    fn push(&mut self, guard: Guard, test: Test) -> Result<Guard> {
        let tests = &self.tests[guard.0];
        ensure!(tests.len() < limits::NESTING, Limit, "branches nest more than {} deep", limits::NESTING);
        let longer = *self.longer.entry((guard, test)).or_insert(Guard(self.tests.len()));
        if longer.0 == self.tests.len() {
            self.tests.push(tests.iter().copied().chain([test]).collect());
        }
        Ok(longer)
    }

    /// The guard that passes when both do.
    pub fn both(&mut self, a: Guard, b: Guard) -> Result<Option<Guard>> {
        if a == b || b == Guard::ALWAYS {
            return Ok(Some(a));
        }
        if let Some(&known) = self.joined.get(&(a, b)) {
            return Ok(known);
        }
        let (long, short) = if self.tests(a).len() < self.tests(b).len() { (b, a) } else { (a, b) };
        let mut joined = Some(long);
        for &test in self.tests[short.0].clone().iter() {
            let Some(guard) = joined else { break };
            joined = self.with(guard, test)?;
        }
        self.joined.insert((a, b), joined);
        Ok(joined)
    }

    /// The tests that all of `guards` share.
    pub fn common(&mut self, guards: &[Guard]) -> Result<Guard> {
        let mut shared = guards.first().map_or_else(Vec::new, |&first| self.tests(first).to_vec());
        shared.retain(|test| guards.iter().all(|&guard| self.tests(guard).contains(test)));
        shared.into_iter().try_fold(Guard::ALWAYS, |guard, test| self.push(guard, test))
    }

    /// Decides between `guards`, where `given` is known to pass.
    pub fn decide(&mut self, given: Guard, guards: &[Guard]) -> Result<Decision> {
        // Unrelated predicates can double the cases with each guard; those of nested branches never do.
        let mut budget = 4 * guards.iter().map(|&guard| self.tests(guard).len() + 4).sum::<usize>();
        self.decide_among(given, guards.iter().copied().enumerate().collect(), &mut budget)
    }

    fn decide_among(&mut self, given: Guard, open: Vec<(usize, Guard)>, budget: &mut usize) -> Result<Decision> {
        let Some(&(position, first)) = open.first() else { return Ok(Decision::Known(given, None)) };
        let Some(&test) = self.tests(first).iter().find(|test| !self.tests(given).contains(test)) else {
            return Ok(Decision::Known(given, Some(position)));
        };
        ensure!(*budget > 0, Limit, "its inputs depend on too many unrelated predicates");
        *budget -= 1;
        let mut case = |holds| {
            let test = Test { holds, ..test };
            let open =
                open.iter().copied().filter(|&(_, guard)| !self.tests(guard).contains(&test.negated())).collect();
            let given = self.push(given, test)?;
            self.decide_among(given, open, budget)
        };
        Ok(Decision::Split(given, test.predicate, Box::new([case(true)?, case(false)?])))
    }
}
