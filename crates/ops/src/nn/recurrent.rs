//! TensorFlow's fused LSTM and GRU cells, its whole-sequence LSTM, and their gradients.

use crate::shared::{axes_of, expect_shape, given_size};
use crate::{Call, OpDef, multi};
use base::error::{Result, ensure};
use base::tensor::DType;
use ir::{Builder, Size, Val, Vals, calc, require};
use kernels::{Func, Reducer};

pub const OPS: &[OpDef] = &[
    multi(
        "LSTMBlockCell(x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T) -> (i: T, cs: T, f: T, \
         o: T, ci: T, co: T, h: T) {forget_bias=1.0, cell_clip=3.0, use_peephole=false}",
        lstm_cell,
    ),
    multi(
        "LSTMBlockCellGrad(x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T, i: T, cs: T, f: T, \
         o: T, ci: T, co: T, cs_grad: T, h_grad: T) -> (cs_prev_grad: T, dicfo: T, wci_grad: T, wcf_grad: T, \
         wco_grad: T) {use_peephole}",
        lstm_cell_gradient,
    ),
    multi(
        "BlockLSTM(seq_len_max: int64, x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T) -> (i: T, \
         cs: T, f: T, o: T, ci: T, co: T, h: T) {forget_bias=1.0, cell_clip=3.0, use_peephole=false}",
        lstm_sequence,
    ),
    multi(
        "BlockLSTMV2(seq_len_max: int64, x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T) \
         -> (i: T, cs: T, f: T, o: T, ci: T, co: T, h: T) {cell_clip=0.0, use_peephole=false}",
        lstm_sequence,
    ),
    multi(
        "BlockLSTMGrad(seq_len_max: int64, x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T, i: T, \
         cs: T, f: T, o: T, ci: T, co: T, h: T, cs_grad: T, h_grad: T) -> (x_grad: T, cs_prev_grad: T, \
         h_prev_grad: T, w_grad: T, wci_grad: T, wcf_grad: T, wco_grad: T, b_grad: T) {use_peephole}",
        lstm_sequence_gradient,
    ),
    multi(
        "BlockLSTMGradV2(seq_len_max: int64, x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T, \
         i: T, cs: T, f: T, o: T, ci: T, co: T, h: T, cs_grad: T, h_grad: T) -> (x_grad: T, cs_prev_grad: T, \
         h_prev_grad: T, w_grad: T, wci_grad: T, wcf_grad: T, wco_grad: T, b_grad: T) {use_peephole}",
        lstm_sequence_gradient,
    ),
    multi("GRUBlockCell(x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T) -> (r: T, u: T, c: T, h: T)", gru_cell),
    multi(
        "GRUBlockCellGrad(x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T, r: T, u: T, c: T, d_h: T) \
         -> (d_x: T, d_h_prev: T, d_c_bar: T, d_r_bar_u_bar: T)",
        gru_cell_gradient,
    ),
];

/// What an LSTM applies an activation to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LstmPart {
    Gate,
    Candidate,
    Cell,
}

/// The elementwise part of an LSTM's step.
pub struct Gating {
    /// The weights from the cell to the input, forget and output gates.
    pub peepholes: Option<[Val; 3]>,
    /// Whether the forget gate is one less the input gate.
    pub is_coupled: bool,
    /// The bound on the new cell, if it is positive.
    pub cell_clip: f64,
}

impl Gating {
    /// `i, cs, f, o, ci, co, h`, from the sums for the input gate, the candidate, the forget gate and the output gate.
    pub fn step(
        &self,
        b: &mut Builder,
        [i, c, f, o]: [Val; 4],
        cell: Val,
        activate: impl Fn(&mut Builder, LstmPart, Val) -> Result<Val>,
    ) -> Result<[Val; 7]> {
        let gate = |b: &mut Builder, sum, cell, number| {
            let sum = peep(b, self.peepholes, sum, cell, number)?;
            activate(b, LstmPart::Gate, sum)
        };
        let i = gate(b, i, cell, 0)?;
        let f = if self.is_coupled { calc!(b, Sub(1.0, i))? } else { gate(b, f, cell, 1)? };
        let c = activate(b, LstmPart::Candidate, c)?;
        let mut cell = calc!(b, Add(Mul(i, c), Mul(f, cell)))?;
        if self.cell_clip > 0.0 {
            cell = calc!(b, Minimum(Maximum(cell, { -self.cell_clip }), { self.cell_clip }))?;
        }
        let o = gate(b, o, cell, 2)?;
        let squashed = activate(b, LstmPart::Cell, cell)?;
        Ok([i, cell, f, o, c, squashed, b.mul(o, squashed)?])
    }
}

/// `sum`, plus `x` times peephole `number` if there are any.
fn peep(b: &mut Builder, peepholes: Option<[Val; 3]>, sum: Val, x: Val, number: usize) -> Result<Val> {
    let Some(peepholes) = peepholes else { return Ok(sum) };
    calc!(b, Add(sum, Mul(x, { peepholes[number] })))
}

/// A GRU's next state: the old one where the update gate is 1, and the candidate where it is 0.
pub fn blend(b: &mut Builder, update: Val, hidden: Val, candidate: Val) -> Result<Val> {
    calc!(b, Add(Mul(update, Sub(hidden, candidate)), candidate))
}

/// The inputs that every LSTM op starts with, checked against each other.
struct Lstm {
    x: Val,
    cell: Val,
    hidden: Val,
    /// The rows of the weights that multiply the input, and those that multiply the hidden state.
    weights: [Val; 2],
    bias: Val,
    /// The weights from the cell to the input, forget and output gates.
    peepholes: Option<[Val; 3]>,
    units: Size,
    /// Which quarter of the columns has the input gate, the candidate, the forget gate and the output gate.
    /// The order is its own inverse.
    quarters: [usize; 4],
}

impl Lstm {
    /// `inputs` start at `x`, which has `rank` axes and ends in `[batch, features]`.
    fn new(b: &mut Builder, call: &Call<'_>, inputs: &[Val], rank: usize) -> Result<Self> {
        let [x, cell, hidden, weights, peepholes @ .., bias]: [Val; 8] = std::array::from_fn(|input| inputs[input]);
        ensure!(b.rank(x) == rank, Shape, "x must have rank {rank}, not {}", b.rank(x));
        let (batch, features) = (b.size(x, rank - 2), b.size(x, rank - 1));
        let [_, units] = axes_of(b, cell, "cs_prev")?;
        expect_shape(b, cell, "cs_prev", &[batch, units])?;
        expect_shape(b, hidden, "h_prev", &[batch, units])?;
        expect_shape(b, weights, "w", &[features + units, units * 4])?;
        expect_shape(b, bias, "b", &[units * 4])?;
        let peepholes = call.flag("use_peephole")?.then_some(peepholes);
        if let Some(peepholes) = peepholes {
            for peephole in peepholes {
                expect_shape(b, peephole, "a peephole", &[units])?;
            }
        }
        let weights = [b.slice(weights, 0, 0, features)?, b.slice(weights, 0, features, units)?];
        let forgets_first = matches!(call.signature.name, "BlockLSTMV2" | "BlockLSTMGradV2");
        let quarters = if forgets_first { [0, 2, 1, 3] } else { [0, 1, 2, 3] };
        Ok(Self { x, cell, hidden, weights, bias, peepholes, units, quarters })
    }

    /// The part of the gates that does not depend on the state, for all steps at once.
    fn project(&self, b: &mut Builder) -> Result<Val> {
        dense(b, self.x, self.weights[0], self.bias)
    }

    fn split(&self, b: &mut Builder, gates: Val) -> Result<[Val; 4]> {
        let axis = b.rank(gates) - 1;
        let [i, c, f, o] = self.quarters.map(|quarter| b.slice(gates, axis, self.units * quarter, self.units));
        Ok([i?, c?, f?, o?])
    }

    /// The seven outputs of one step: `i, cs, f, o, ci, co, h`.
    fn step(&self, b: &mut Builder, call: &Call<'_>, projected: Val, cell: Val, hidden: Val) -> Result<[Val; 7]> {
        let gates = dense(b, hidden, self.weights[1], projected)?;
        let [i, c, mut f, o] = self.split(b, gates)?;
        if call.has("forget_bias") {
            f = b.with(Func::Add, f, call.float("forget_bias")?)?;
        }
        let gating = Gating { peepholes: self.peepholes, is_coupled: false, cell_clip: call.float("cell_clip")? };
        gating.step(b, [i, c, f, o], cell, |b, role, x| {
            b.map(if role == LstmPart::Gate { Func::Sigmoid } else { Func::Tanh }, &[x])
        })
    }

    /// The gradients of the previous cell and of the gates. `saved` starts with the step's first six outputs.
    /// As in TensorFlow, clipping the cell does not stop its gradient.
    fn step_back(&self, b: &mut Builder, saved: &[Val], before: Val, cell_grad: Val, grad: Val) -> Result<(Val, Val)> {
        let [i, _, f, o, c, squashed] = std::array::from_fn(|output| saved[output]);
        let o_grad = through_sigmoid(b, o, grad, squashed)?;
        let through = through_tanh(b, squashed, grad, o)?;
        let cell_grad = b.add(through, cell_grad)?;
        let cell_grad = peep(b, self.peepholes, cell_grad, o_grad, 2)?;
        let (i_grad, f_grad) = (through_sigmoid(b, i, cell_grad, c)?, through_sigmoid(b, f, cell_grad, before)?);
        let gates = [i_grad, through_tanh(b, c, cell_grad, i)?, f_grad, o_grad];
        let before_grad = b.mul(cell_grad, f)?;
        let before_grad = peep(b, self.peepholes, before_grad, i_grad, 0)?;
        Ok((peep(b, self.peepholes, before_grad, f_grad, 1)?, b.concat(&self.quarters.map(|gate| gates[gate]), 1)?))
    }

    /// The peepholes' gradients, from the gates' gradients and the cells before and after, at one step or at all.
    fn peephole_gradients(&self, b: &mut Builder, gates: Val, before: Val, after: Val) -> Result<Vals> {
        let [i, _, f, o] = self.split(b, gates)?;
        let gradient = |(gate, cell)| {
            if self.peepholes.is_none() {
                return b.full(b.dtype(gates), &[self.units], 0.0);
            }
            let products = b.mul(gate, cell)?;
            b.reduce(Reducer::Sum, products, &[0, 1][..b.rank(products) - 1], false)
        };
        [(i, before), (f, before), (o, after)].into_iter().map(gradient).collect()
    }
}

/// `x` times `weights`, plus `addend`.
pub fn dense(b: &mut Builder, x: Val, weights: Val, addend: Val) -> Result<Val> {
    let product = b.matmul(x, weights)?;
    b.add(product, addend)
}

/// `grad` times the transpose of `weights`.
fn dense_back(b: &mut Builder, grad: Val, weights: Val) -> Result<Val> {
    let transposed = b.transpose(weights, &[1, 0])?;
    b.matmul(grad, transposed)
}

/// The gradient of a sigmoid's input, given its output `y` and the gradient of `y * factor`.
fn through_sigmoid(b: &mut Builder, y: Val, grad: Val, factor: Val) -> Result<Val> {
    calc!(b, Mul(Mul(Mul(y, Sub(1.0, y)), grad), factor))
}

/// As [`through_sigmoid`], for tanh.
fn through_tanh(b: &mut Builder, y: Val, grad: Val, factor: Val) -> Result<Val> {
    calc!(b, Mul(Mul(Sub(1.0, Mul(y, y)), grad), factor))
}

fn expect_all(b: &Builder, values: &[Val], shape: &[Size]) -> Result<()> {
    values.iter().try_for_each(|&value| expect_shape(b, value, "each saved output and gradient", shape))
}

fn lstm_cell(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let lstm = Lstm::new(b, call, call.inputs, 2)?;
    let projected = lstm.project(b)?;
    Ok(lstm.step(b, call, projected, lstm.cell, lstm.hidden)?[..].into())
}

fn lstm_cell_gradient(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let lstm = Lstm::new(b, call, call.inputs, 2)?;
    let saved = &call.inputs[8..];
    expect_all(b, saved, &b.sizes(lstm.cell))?;
    let (cell_grad, gates) = lstm.step_back(b, saved, lstm.cell, saved[6], saved[7])?;
    Ok([cell_grad, gates].into_iter().chain(lstm.peephole_gradients(b, gates, lstm.cell, saved[1])?).collect())
}

/// The count of steps to take, as an int32. If only the run knows it, reading a step past the end fails there.
fn trips(b: &mut Builder, length: Val, steps: Size) -> Result<Val> {
    let length = b.reshape(length, &[])?;
    if let Some(length) = given_size(b, length)? {
        for bound in [length.at_least(0), length.at_most(steps)] {
            require!(bound, InvalidArgument, "seq_len_max {length} is not in 0 to {steps}");
        }
    }
    let length = b.with(Func::Minimum, length, i32::MAX.into())?;
    b.cast(length, DType::I32)
}

fn lstm_sequence(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let lstm = Lstm::new(b, call, &call.inputs[1..], 3)?;
    let [steps, batch, _] = axes_of(b, lstm.x, "x")?;
    let trips = trips(b, call[0], steps)?;
    let projected = lstm.project(b)?;
    let mut starts = [b.full(b.dtype(lstm.x), &[steps, batch, lstm.units], 0.0)?; 9];
    starts[7] = lstm.cell;
    starts[8] = lstm.hidden;
    let ends = b.counted_loop(trips, &starts, |b, time, variables| {
        let projected = b.row(projected, time)?;
        let outputs = lstm.step(b, call, projected, variables[7], variables[8])?;
        let tables = variables.iter().zip(outputs).map(|(&table, output)| b.update(table, time, output));
        tables.chain([Ok(outputs[1]), Ok(outputs[6])]).collect()
    })?;
    Ok(ends[..7].into())
}

fn lstm_sequence_gradient(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let lstm = Lstm::new(b, call, &call.inputs[1..], 3)?;
    let saved = &call.inputs[9..];
    let [steps, batch, features] = axes_of(b, lstm.x, "x")?;
    let units = lstm.units;
    let dtype = b.dtype(lstm.x);
    expect_all(b, saved, &[steps, batch, units])?;
    let mut delayed = |start: Val, states: Val| {
        let start = b.expand(start, 0)?;
        let all = b.concat(&[start, states], 0)?;
        b.slice(all, 0, 0, steps)
    };
    let (cells, hiddens) = (delayed(lstm.cell, saved[1])?, delayed(lstm.hidden, saved[6])?);
    let trips = trips(b, call[0], steps)?;
    let zeros = b.full(dtype, &[batch, units], 0.0)?;
    let starts = [zeros, zeros, b.full(dtype, &[steps, batch, units * 4], 0.0)?];
    let ends = b.counted_loop(trips, &starts, |b, trip, variables| {
        let last = b.with(Func::Sub, trips, 1.0)?;
        let time = b.sub(last, trip)?;
        let rows = saved.iter().chain([&cells]).map(|&table| b.row(table, time)).collect::<Result<Vals>>()?;
        let (cell_grad, grad) = (b.add(variables[0], rows[7])?, b.add(variables[1], rows[8])?);
        let (cell_grad, gates) = lstm.step_back(b, &rows, rows[9], cell_grad, grad)?;
        Ok(vec![cell_grad, dense_back(b, gates, lstm.weights[1])?, b.update(variables[2], time, gates)?])
    })?;
    let gates = ends[2];
    let read = b.concat(&[lstm.x, hiddens], 2)?;
    let read = b.reshape(read, &[steps * batch, features + units])?;
    let read = b.transpose(read, &[1, 0])?;
    let rows = b.reshape(gates, &[steps * batch, units * 4])?;
    let mut outputs = Vals::from([dense_back(b, gates, lstm.weights[0])?, ends[0], ends[1], b.matmul(read, rows)?]);
    outputs.extend(lstm.peephole_gradients(b, gates, cells, saved[1])?);
    outputs.push(b.reduce(Reducer::Sum, rows, &[0], false)?);
    Ok(outputs)
}

/// The counts of a GRU's features and units, with the inputs that both of its ops start with checked.
fn gru_sizes(b: &Builder, call: &Call<'_>) -> Result<(Size, Size)> {
    let ([batch, features], [_, units]) = (axes_of(b, call[0], "x")?, axes_of(b, call[1], "h_prev")?);
    expect_shape(b, call[1], "h_prev", &[batch, units])?;
    expect_shape(b, call[2], "w_ru", &[features + units, units * 2])?;
    expect_shape(b, call[3], "w_c", &[features + units, units])?;
    expect_shape(b, call[4], "b_ru", &[units * 2])?;
    expect_shape(b, call[5], "b_c", &[units])?;
    Ok((features, units))
}

fn gru_cell(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let (_, units) = gru_sizes(b, call)?;
    let x = call[0];
    let hidden = call[1];
    let read = b.concat(&[x, hidden], 1)?;
    let gates = dense(b, read, call[2], call[4])?;
    let gates = b.map(Func::Sigmoid, &[gates])?;
    let (reset, update) = (b.slice(gates, 1, 0, units)?, b.slice(gates, 1, units, units)?);
    let kept = b.mul(hidden, reset)?;
    let read = b.concat(&[x, kept], 1)?;
    let candidate = dense(b, read, call[3], call[5])?;
    let candidate = b.map(Func::Tanh, &[candidate])?;
    Ok([reset, update, candidate, blend(b, update, hidden, candidate)?].into())
}

fn gru_cell_gradient(b: &mut Builder, call: &Call<'_>) -> Result<Vals> {
    let (features, units) = gru_sizes(b, call)?;
    let hidden = call[1];
    expect_all(b, &call.inputs[6..], &b.sizes(hidden))?;
    let (reset, update, candidate, grad) = (call[6], call[7], call[8], call[9]);
    let taken = calc!(b, Sub(1.0, update))?;
    let gap = b.sub(hidden, candidate)?;
    let candidate_grad = through_tanh(b, candidate, grad, taken)?;
    let second = dense_back(b, candidate_grad, call[3])?;
    let kept_grad = b.slice(second, 1, features, units)?;
    let gates = [through_sigmoid(b, reset, kept_grad, hidden)?, through_sigmoid(b, update, grad, gap)?];
    let gates = b.concat(&gates, 1)?;
    let first = dense_back(b, gates, call[2])?;
    let x_grads = (b.slice(first, 1, 0, features)?, b.slice(second, 1, 0, features)?);
    let by_gates = b.slice(first, 1, features, units)?;
    let by_reset = b.mul(kept_grad, reset)?;
    let indirect = b.add(by_gates, by_reset)?;
    let direct = b.mul(grad, update)?;
    Ok([b.add(x_grads.0, x_grads.1)?, b.add(indirect, direct)?, candidate_grad, gates].into())
}
