//! The shapes that a plan is prepared for, in which an open size is a symbol with a greatest value.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Variables;
use super::compiled::{FeedTypes, InputKey};
use base::error::Result;
use base::tensor::{DType, Shape, Tensor};
use compiler::{Linear, Pattern};
use runtime::Interval;

/// A dtype, and the values that each size can have: one, or all from 0 on.
pub(super) type TypeRange = (DType, Vec<Interval>);

/// What the variables that a plan writes can hold at the start of a run. Nothing stands for no value.
pub(super) type VariableRanges = BTreeMap<Arc<str>, Option<TypeRange>>;

pub(super) fn exactly(dtype: DType, shape: &[usize]) -> TypeRange {
    (dtype, shape.iter().map(|&size| Interval::point(size as i64)).collect())
}

/// The least range that holds both, or else the second.
pub(super) fn hull(a: Option<TypeRange>, b: TypeRange) -> TypeRange {
    let Some(a) = a.filter(|a| a.0 == b.0 && a.1.len() == b.1.len()) else { return b };
    let sizes = a.1.iter().zip(&b.1).map(|(&x, &y)| if x == y { x } else { Interval::new(0, x.high.max(y.high)) });
    (b.0, sizes.collect())
}

pub(super) struct OpenShapes {
    inputs: BTreeMap<InputKey, (DType, Vec<Linear>)>,
    unset: Vec<Arc<str>>,
    /// Of each symbol.
    pub greatest: Vec<usize>,
}

impl OpenShapes {
    pub fn new(feeds: &[TypeRange], variables: &VariableRanges) -> Self {
        let mut greatest = Vec::new();
        // Sizes that are at most 1, as a batch often is, share a symbol.
        let mut at_most_one = None;
        let mut axis = |range: &Interval| {
            let mut new_symbol = || {
                greatest.push(range.high as usize);
                greatest.len() - 1
            };
            match range.high {
                _ if range.is_point() => Linear::number(range.high as usize),
                1 => Linear::symbol(*at_most_one.get_or_insert_with(new_symbol)),
                _ => Linear::symbol(new_symbol()),
            }
        };
        let set = variables.iter().filter_map(|(key, range)| Some((InputKey::Variable(key.clone()), range.as_ref()?)));
        let all = feeds.iter().enumerate().map(|(number, range)| (InputKey::Feed(number), range)).chain(set);
        let inputs = all.map(|(key, (dtype, sizes))| (key, (*dtype, sizes.iter().map(&mut axis).collect()))).collect();
        let unset = variables.iter().filter(|(_, range)| range.is_none()).map(|(key, _)| key.clone()).collect();
        Self { inputs, unset, greatest }
    }

    /// Where a model needs one size to be a sum of others, makes it so. It tells whether anything changed.
    pub fn apply_ties(&mut self, ties: &[Linear]) -> bool {
        let mut ties = ties.to_vec();
        let mut has_changed = false;
        while let Some(tie) = ties.pop() {
            let solutions = tie.terms.iter().filter_map(|&(symbol, _)| Some((symbol, tie.solved_for(symbol)?)));
            let Some((symbol, value)) = solutions.max_by_key(|&(symbol, _)| (self.greatest[symbol], symbol)) else {
                continue;
            };
            let axes = self.inputs.values_mut().flat_map(|(_, axes)| axes);
            axes.chain(&mut ties).for_each(|linear| linear.substitute(symbol, &value));
            self.greatest[symbol] = 0;
            has_changed = true;
        }
        has_changed
    }

    /// What to compile for where the symbols have these values: the pattern, the feeds, and a copy of `variables` in which
    /// those that are written have values of the right types.
    pub fn at(&self, point: &[usize], variables: &Variables) -> Result<(Pattern<InputKey>, FeedTypes, Variables)> {
        let mut pattern = Pattern { values: point.to_vec(), ..Pattern::default() };
        pattern.pinned = self.greatest.iter().map(|&most| most <= 1).collect();
        let mut feeds = FeedTypes::new();
        let mut values: Vec<_> = self.unset.iter().map(|key| (key.clone(), None)).collect();
        for (key, (dtype, axes)) in &self.inputs {
            let shape: Shape = axes.iter().map(|axis| axis.at(point) as usize).collect();
            match key {
                InputKey::Feed(_) => feeds.push((*dtype, shape)),
                InputKey::Variable(key) if dtype.size() > 0 => {
                    values.push((key.clone(), Some(Tensor::zeros(*dtype, &shape)?)))
                }
                InputKey::Variable(_) => {}
            }
            if !point.is_empty() {
                pattern.inputs.insert(key.clone(), axes.clone());
            }
        }
        let variables = variables.fork();
        variables.put_all(values);
        Ok((pattern, feeds, variables))
    }
}
