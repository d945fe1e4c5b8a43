//! The prefix beam search of one sequence. All scores are logarithms of probabilities, and the last class is the blank.
//!
//! Prefixes enter and leave the beam in the order that they do in TensorFlow, which decides the paths of a narrow beam.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::math::number::Number;
use crate::math::scan::log_add_exp;
use base::error::{Result, bail};
use base::limits::{self, Charge, Table};

const NONE: usize = usize::MAX;
const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

/// A node of the trie of the prefixes that have been in the beam.
#[derive(Clone, Copy)]
struct Prefix {
    parent: usize,
    label: usize,
    first_child: usize,
    next_sibling: usize,
    /// Its position in the beam, if it is there.
    rank: usize,
}

/// A prefix with the scores of the alignments that spell it.
#[derive(Clone, Copy)]
struct Hypothesis {
    /// Its node, unless it is new in this step.
    node: usize,
    parent: usize,
    label: usize,
    ends_in_blank: f64,
    ends_in_label: f64,
    total: f64,
}

impl Hypothesis {
    /// The score of the alignments that `label` may follow as a new label.
    fn before(&self, label: usize) -> f64 {
        if label == self.label { self.ends_in_blank } else { self.total }
    }
}

pub struct Search {
    width: usize,
    trie: Table<Prefix>,
    /// The best first.
    beam: Table<Hypothesis>,
    /// The next beam. A place starts with the hypothesis of that rank, until a better one takes it.
    next: Table<Hypothesis>,
    /// The places of `next`, with the worst on top.
    worst: BinaryHeap<Reverse<(i64, usize)>>,
    _charge: Charge,
    /// For each label, the rank of the child of the prefix that is being extended.
    child_ranks: Table<usize>,
}

impl Search {
    pub fn new(width: usize, steps: usize, classes: usize) -> Result<Self> {
        let width = width.min(classes.saturating_pow(steps.min(64) as u32));
        let mut worst = Vec::new();
        let charge = limits::make_room(&mut worst, width)?;
        Ok(Self {
            width,
            trie: Table::with_room(width.saturating_mul(steps).saturating_add(1))?,
            beam: Table::with_room(width)?,
            next: Table::with_room(width)?,
            worst: worst.into(),
            _charge: charge,
            child_ranks: Table::of((0..classes).map(|_| NONE))?,
        })
    }

    /// Leaves only the empty prefix.
    pub fn restart(&mut self) {
        self.trie.items.clear();
        self.trie.items.push(Prefix { parent: NONE, label: NONE, first_child: NONE, next_sibling: NONE, rank: 0 });
        self.beam.items.clear();
        let (parent, label) = (NONE, NONE);
        self.beam.items.push(Hypothesis {
            node: 0,
            parent,
            label,
            ends_in_blank: 0.0,
            ends_in_label: IMPOSSIBLE,
            total: 0.0,
        });
    }

    /// Takes one step, whose classes have these scores.
    pub fn advance(&mut self, scores: &[f64]) {
        let Some((&blank, labels)) = scores.split_last() else { return };
        self.next.items.clear();
        self.worst.clear();
        for (place, old) in self.beam.iter().enumerate() {
            let parent = self.trie.get(old.parent).and_then(|parent| self.beam.get(parent.rank));
            let arrived = parent.map_or(IMPOSSIBLE, |parent| parent.before(old.label));
            let ends_in_label = log_add_exp(old.ends_in_label, arrived) + labels.get(old.label).unwrap_or(&0.0);
            let ends_in_blank = old.total + blank;
            let total = log_add_exp(ends_in_blank, ends_in_label);
            self.next.items.push(Hypothesis { ends_in_blank, ends_in_label, total, ..*old });
            self.worst.push(Reverse((total.key(), place)));
        }
        for rank in 0..self.beam.len() {
            if self.admits(self.beam[rank].total) {
                self.extend(self.beam[rank], labels);
            }
        }
        self.settle();
    }

    fn admits(&self, total: f64) -> bool {
        let beats = |&Reverse((_, place)): &Reverse<(i64, usize)>| total > self.next[place].total;
        total > IMPOSSIBLE && (self.next.len() < self.width || self.worst.peek().is_some_and(beats))
    }

    fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        let linked = |node: usize| (node != NONE).then_some(node);
        std::iter::successors(linked(self.trie[node].first_child), move |&child| linked(self.trie[child].next_sibling))
    }

    /// Offers the next beam each prefix that has one label more than `old`.
    fn extend(&mut self, old: Hypothesis, labels: &[f64]) {
        let mut child = self.trie[old.node].first_child;
        while let Some(prefix) = self.trie.get(child) {
            self.child_ranks.items[prefix.label] = prefix.rank;
            child = prefix.next_sibling;
        }
        for (label, score) in labels.iter().enumerate() {
            let rank = std::mem::replace(&mut self.child_ranks.items[label], NONE);
            if rank != NONE && self.next[rank].node != NONE {
                continue;
            }
            let total = old.before(label) + score;
            if self.admits(total) {
                let (node, parent) = (NONE, old.node);
                self.admit(Hypothesis { node, parent, label, ends_in_blank: IMPOSSIBLE, ends_in_label: total, total });
            } else if rank != NONE {
                // It has lost its place and cannot win it back, so it is not extended.
                self.beam.items[rank].total = IMPOSSIBLE;
            }
        }
    }

    fn admit(&mut self, new: Hypothesis) {
        if self.next.len() < self.width {
            self.worst.push(Reverse((new.total.key(), self.next.len())));
            self.next.items.push(new);
        } else if let Some(mut worst) = self.worst.peek_mut() {
            let Reverse((key, place)) = &mut *worst;
            *key = new.total.key();
            self.next.items[*place] = new;
        }
    }

    /// Makes the next beam the current one, and gives its new prefixes their nodes.
    fn settle(&mut self) {
        for old in &*self.beam {
            self.trie.items[old.node].rank = NONE;
        }
        std::mem::swap(&mut self.beam, &mut self.next);
        self.beam.items.sort_unstable_by_key(|it| (Reverse(it.total.key()), it.parent, it.label));
        for rank in 0..self.beam.len() {
            let Hypothesis { mut node, parent, label, .. } = self.beam[rank];
            if node == NONE {
                let known = self.children(parent).find(|&child| self.trie[child].label == label);
                node = known.unwrap_or_else(|| self.add_child(parent, label));
            }
            self.beam.items[rank].node = node;
            self.trie.items[node].rank = rank;
        }
    }

    fn add_child(&mut self, parent: usize, label: usize) -> usize {
        let node = self.trie.len();
        let next_sibling = std::mem::replace(&mut self.trie.items[parent].first_child, node);
        self.trie.items.push(Prefix { parent, label, first_child: NONE, next_sibling, rank: NONE });
        node
    }

    /// Writes the labels of the path of this rank, and gives its score.
    pub fn write_path(&self, rank: usize, merges: bool, path: &mut [i64]) -> Result<f64> {
        let Some(end) = self.beam.get(rank) else { bail!(Failed, "the search found only {} paths", self.beam.len()) };
        let mut len = 0;
        let mut node = end.node;
        while let Prefix { parent, label, .. } = self.trie[node]
            && parent != NONE
        {
            if !(merges && len > 0 && path[len - 1] == label as i64) {
                path[len] = label as i64;
                len += 1;
            }
            node = parent;
        }
        path[..len].reverse();
        Ok(end.total)
    }
}
