//! One step of an RNN, a GRU or an LSTM.

use super::super::activation::Activation;
use super::super::quantised::Weights;
use crate::nn::recurrent::{Gating, LstmPart, blend, dense};
use base::error::Result;
use ir::{Builder, Val, Vals, calc};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CellKind {
    Rnn,
    /// The reset gate multiplies the hidden state, or else, if `resets_product`, its product with the weights.
    Gru {
        resets_product: bool,
    },
    Lstm {
        is_coupled: bool,
    },
}

impl CellKind {
    /// How many sums a unit has.
    pub fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    /// The count of tensors that pass from step to step. The hidden state is the first.
    pub fn states(self) -> usize {
        if matches!(self, Self::Lstm { .. }) { 2 } else { 1 }
    }

    pub fn default_activations(self) -> &'static [&'static str] {
        match self {
            Self::Rnn => &["Tanh"],
            Self::Gru { .. } => &["Sigmoid", "Tanh"],
            Self::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
        }
    }
}

/// The parameters of one direction.
pub struct Cell<'a> {
    pub kind: CellKind,
    pub units: usize,
    /// `[features, gates * units]`.
    pub input_weights: Weights,
    /// `[units, gates * units]`.
    pub hidden_weights: Weights,
    pub input_bias: Val,
    pub hidden_bias: Val,
    /// For the input, output and forget gates, side by side.
    pub peepholes: Option<Val>,
    pub activations: &'a [Activation],
    /// The bound on each sum.
    pub clip: Option<f64>,
}

impl Cell<'_> {
    /// The part of the sums that does not depend on the state, for all steps at once.
    pub fn project(&self, b: &mut Builder, x: Val) -> Result<Val> {
        let bias = match self.kind {
            CellKind::Gru { resets_product: true } => self.input_bias,
            _ => b.add(self.input_bias, self.hidden_bias)?,
        };
        self.input_weights.apply(b, x, Some(bias))
    }

    /// The next states, from one step's part of [`Cell::project`].
    pub fn step(&self, b: &mut Builder, states: &[Val], projected: Val) -> Result<Vals> {
        let hidden = states[0];
        Ok(match self.kind {
            CellKind::Rnn => {
                let sum = self.hidden_weights.apply(b, hidden, Some(projected))?;
                Vals::from_slice(&[self.activate(b, 0, sum)?])
            }
            CellKind::Gru { resets_product: true } => {
                Vals::from_slice(&[self.gru_resetting_product(b, hidden, projected)?])
            }
            CellKind::Gru { resets_product: false } => {
                Vals::from_slice(&[self.gru_resetting_state(b, hidden, projected)?])
            }
            CellKind::Lstm { is_coupled } => self.lstm(b, hidden, states[1], projected, is_coupled)?,
        })
    }

    /// The first runs of `units` along the last axis.
    fn split<const COUNT: usize>(&self, b: &mut Builder, x: Val) -> Result<[Val; COUNT]> {
        let mut parts = [x; COUNT];
        for (number, part) in parts.iter_mut().enumerate() {
            *part = b.slice(x, b.rank(x) - 1, number * self.units, self.units)?;
        }
        Ok(parts)
    }

    fn activate(&self, b: &mut Builder, number: usize, mut sum: Val) -> Result<Val> {
        if let Some(clip) = self.clip {
            sum = calc!(b, Minimum(Maximum(sum, { -clip }), clip))?;
        }
        self.activations[number].apply(b, sum)
    }

    fn gru_resetting_product(&self, b: &mut Builder, hidden: Val, projected: Val) -> Result<Val> {
        let recurrent = self.hidden_weights.apply(b, hidden, Some(self.hidden_bias))?;
        let [x_update, x_reset, x_candidate] = self.split(b, projected)?;
        let [h_update, h_reset, h_candidate] = self.split(b, recurrent)?;
        let update = b.add(x_update, h_update).and_then(|sum| self.activate(b, 0, sum))?;
        let reset = b.add(x_reset, h_reset).and_then(|sum| self.activate(b, 0, sum))?;
        let candidate = calc!(b, Add(Mul(reset, h_candidate), x_candidate))?;
        let candidate = self.activate(b, 1, candidate)?;
        blend(b, update, hidden, candidate)
    }

    fn gru_resetting_state(&self, b: &mut Builder, hidden: Val, projected: Val) -> Result<Val> {
        let sums = |b: &mut Builder, x: Val, first: usize, count: usize| {
            let weights = b.slice(self.hidden_weights.matrix, 1, first * self.units, count * self.units)?;
            let addend = b.slice(projected, 1, first * self.units, count * self.units)?;
            dense(b, x, weights, addend)
        };
        let gates = sums(b, hidden, 0, 2)?;
        let [update, reset] = self.split(b, gates)?;
        let reset = self.activate(b, 0, reset)?;
        let kept = b.mul(reset, hidden)?;
        let candidate = sums(b, kept, 2, 1)?;
        let candidate = self.activate(b, 1, candidate)?;
        let update = self.activate(b, 0, update)?;
        blend(b, update, hidden, candidate)
    }

    fn lstm(&self, b: &mut Builder, hidden: Val, cell: Val, projected: Val, is_coupled: bool) -> Result<Vals> {
        let sums = self.hidden_weights.apply(b, hidden, Some(projected))?;
        let [i, o, f, c] = self.split(b, sums)?;
        let peepholes = self.peepholes.map(|all| self.split(b, all)).transpose()?;
        let gating = Gating { peepholes: peepholes.map(|[i, o, f]| [i, f, o]), is_coupled, cell_clip: 0.0 };
        let [_, cell, .., hidden] = gating.step(b, [i, c, f, o], cell, |b, role, x| match role {
            LstmPart::Gate => self.activate(b, 0, x),
            LstmPart::Candidate => self.activate(b, 1, x),
            // As in ONNX Runtime, the cell is not clipped.
            LstmPart::Cell => self.activations[2].apply(b, x),
        })?;
        Ok(Vals::from_slice(&[hidden, cell]))
    }
}
