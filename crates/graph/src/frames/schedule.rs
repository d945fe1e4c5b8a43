//! Groups the items of one scope into `If` nodes.
//!
//! One `If` for each predicate would form cycles: a gradient's branch reads the forward branch and also follows its
//! `Merge`. So the items that a predicate guards form clusters along their edges, and a cluster waits until all that
//! it reads is there. Only when nothing else can run does the part of a cluster that is ready go ahead alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use base::sort::ColdSort;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::DisjointSets;
use super::liveness::{Guarded, ItemRole};
use crate::{NodeId, Port};

/// One node of a scope.
pub(super) enum Scheduled {
    /// An item that the scope runs itself.
    Item(NodeId),
    /// An `If` on a predicate, with the items in its branches and the choices that it returns.
    If(Port, Vec<NodeId>),
}

/// Orders `members`, whose guards all start with the `depth` tests of their scope.
pub(super) fn schedule(guarded: &Guarded, members: &[NodeId], depth: usize) -> Vec<Scheduled> {
    let mut queue = ReadyQueue::new(guarded, members, depth);
    let mut steps = Vec::new();
    loop {
        if let Some(Reverse(member)) = queue.plain.pop() {
            steps.push(Scheduled::Item(members[member]));
            queue.release(member);
        } else if let Some((predicate, clusters)) = queue.whole.pop_first().or_else(|| queue.earliest()) {
            let group = queue.drain(&clusters);
            if !group.is_empty() {
                steps.push(Scheduled::If(predicate, group.into_iter().map(|member| members[member]).collect()));
            }
        } else {
            return steps;
        }
    }
}

/// What is known of one member, which is named by its position.
#[derive(Clone, Default)]
struct MemberState {
    /// The predicate of the `If` that it belongs in.
    predicate: Option<Port>,
    cluster: usize,
    /// Its successors that may share its `If`.
    within: SmallVec<[usize; 2]>,
    /// Its successors that must wait for the end of its `If`.
    beyond: SmallVec<[usize; 2]>,
    waiting: usize,
    taken: bool,
}

#[derive(Clone, Default)]
struct Cluster {
    /// How many edges into it still wait.
    waiting: usize,
    ready: Vec<usize>,
}

#[derive(Default)]
struct ReadyQueue {
    members: Vec<MemberState>,
    clusters: Vec<Cluster>,
    /// The ready members that belong in no `If`.
    plain: BinaryHeap<Reverse<usize>>,
    /// The other ready members.
    guarded: BinaryHeap<Reverse<usize>>,
    /// The clusters that wait for nothing, by predicate.
    whole: BTreeMap<Port, Vec<usize>>,
}

impl ReadyQueue {
    fn new(guarded: &Guarded, ids: &[NodeId], depth: usize) -> Self {
        let positions: HashMap<NodeId, usize> = ids.iter().copied().zip(0..).collect();
        let mut members = vec![MemberState::default(); ids.len()];
        let mut sets = DisjointSets::new(ids.len());
        let mut is_output = vec![false; ids.len()];
        let mut entering = Vec::new();
        for (to, item) in ids.iter().map(|id| &guarded.items[id.index()]).enumerate() {
            let tests = &guarded.guards.tests(item.guard)[depth..];
            is_output[to] = tests.is_empty() && item.role == ItemRole::Choice;
            let predicate = if is_output[to] { Some(item.node.inputs[0]) } else { tests.first().map(|t| t.predicate) };
            members[to].predicate = predicate;
            let before = item.node.predecessors().chain(tests.iter().map(|test| test.predicate.node));
            for &from in before.filter_map(|id| positions.get(&id)) {
                members[to].waiting += 1;
                if predicate.is_some() && members[from].predicate == predicate && !is_output[from] {
                    members[from].within.push(to);
                    sets.join(from, to);
                } else {
                    members[from].beyond.push(to);
                    entering.push(to);
                }
            }
        }
        let mut queue = Self { members, clusters: vec![Cluster::default(); ids.len()], ..Self::default() };
        for member in entering {
            queue.clusters[sets.find(member)].waiting += 1;
        }
        for member in 0..ids.len() {
            queue.members[member].cluster = sets.find(member);
            queue.offer(member);
        }
        queue
    }

    /// Queues a member and its cluster, as far as they wait for nothing.
    fn offer(&mut self, member: usize) {
        let MemberState { predicate, cluster, waiting, .. } = self.members[member];
        match predicate {
            None if waiting == 0 => self.plain.push(Reverse(member)),
            None => {}
            Some(predicate) => {
                if waiting == 0 {
                    self.clusters[cluster].ready.push(member);
                    self.guarded.push(Reverse(member));
                }
                if self.clusters[cluster].waiting == 0 {
                    self.whole.entry(predicate).or_default().push(cluster);
                }
            }
        }
    }

    fn release(&mut self, member: usize) {
        for next in std::mem::take(&mut self.members[member].beyond) {
            self.members[next].waiting -= 1;
            self.clusters[self.members[next].cluster].waiting -= 1;
            self.offer(next);
        }
    }

    /// The cluster of the earliest member that is ready.
    fn earliest(&mut self) -> Option<(Port, Vec<usize>)> {
        let mut ready = std::iter::from_fn(|| self.guarded.pop()).map(|Reverse(member)| &self.members[member]);
        let member = ready.find(|member| !member.taken)?;
        Some((member.predicate?, vec![member.cluster]))
    }

    /// Takes all of `clusters` that one `If` can run now, in order.
    fn drain(&mut self, clusters: &[usize]) -> Vec<usize> {
        let mut group: Vec<usize> =
            clusters.iter().flat_map(|&k| std::mem::take(&mut self.clusters[k].ready)).collect();
        let mut position = 0;
        while let Some(&member) = group.get(position) {
            position += 1;
            self.members[member].taken = true;
            for next in std::mem::take(&mut self.members[member].within) {
                self.members[next].waiting -= 1;
                if self.members[next].waiting == 0 {
                    group.push(next);
                }
            }
        }
        group.cold_sort();
        for &member in &group {
            self.release(member);
        }
        group
    }
}
