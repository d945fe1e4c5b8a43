//! Recurrent layers. The inputs of all steps are projected by one product, and a counted loop does the rest.

mod cells;
mod recurrence;

pub use recurrence::Recurrence;

use super::activation::Activation;
use super::quantised::Weights;
use super::{Row, multi};
use crate::Call;
use crate::array::shapes::reverse;
use crate::math::{cast_all, indices, wide_float};
use crate::shared::{axes_of, expect_shape, sizes_of};
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use cells::{Cell, CellKind};
use ir::{Builder, Kernel, Size, ToSizes, Val, Vals, calc};

pub const OPS: &[Row] = &[
    multi(
        "RNN@7-13(X, W, R, B?, sequence_lens?, initial_h?) -> (Y?, Y_h?) {activation_alpha, activation_beta, \
         activations, clip, direction='forward', hidden_size}",
        rnn,
    ),
    multi(
        "RNN@14(X, W, R, B?, sequence_lens?, initial_h?) -> (Y?, Y_h?) {activation_alpha, activation_beta, \
         activations, clip, direction='forward', hidden_size, layout=0}",
        rnn,
    ),
    multi(
        "GRU@7-13(X, W, R, B?, sequence_lens?, initial_h?) -> (Y?, Y_h?) {activation_alpha, activation_beta, \
         activations, clip, direction='forward', hidden_size, linear_before_reset=0}",
        gru,
    ),
    multi(
        "GRU@14(X, W, R, B?, sequence_lens?, initial_h?) -> (Y?, Y_h?) {activation_alpha, activation_beta, \
         activations, clip, direction='forward', hidden_size, layout=0, linear_before_reset=0}",
        gru,
    ),
    multi(
        "LSTM@7-13(X, W, R, B?, sequence_lens?, initial_h?, initial_c?, P?) -> (Y?, Y_h?, Y_c?) {activation_alpha, \
         activation_beta, activations, clip, direction='forward', hidden_size, input_forget=0}",
        lstm,
    ),
    multi(
        "LSTM@14(X, W, R, B?, sequence_lens?, initial_h?, initial_c?, P?) -> (Y?, Y_h?, Y_c?) {activation_alpha, \
         activation_beta, activations, clip, direction='forward', hidden_size, input_forget=0, layout=0}",
        lstm,
    ),
    multi(
        "com.microsoft.DynamicQuantizeLSTM@1(X, W, R, B?, sequence_lens?, initial_h?, initial_c?, P?, W_scale, \
         W_zero_point, R_scale, R_zero_point) -> (Y?, Y_h?, Y_c?) {activation_alpha, activation_beta, activations, \
         clip, direction='forward', hidden_size, input_forget=0}",
        lstm,
    ),
];

fn rnn(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    RecurrentLayer::new(b, c, CellKind::Rnn)?.run(b)
}

fn gru(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    RecurrentLayer::new(b, c, CellKind::Gru { resets_product: c.is_set("linear_before_reset")? })?.run(b)
}

fn lstm(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    RecurrentLayer::new(b, c, CellKind::Lstm { is_coupled: c.is_set("input_forget")? })?.run(b)
}

/// The positions of the inputs.
const W: usize = 1;
const R: usize = 2;
const BIAS: usize = 3;
const LENGTHS: usize = 4;
const FIRST_STATE: usize = 5;
const PEEPHOLES: usize = 7;
const W_SCALE: usize = 8;
const R_SCALE: usize = 10;

/// A node, with what its directions share.
struct RecurrentLayer<'a> {
    call: &'a Call<'a>,
    kind: CellKind,
    /// `[steps, batch, features]`, in the dtype of the work.
    x: Val,
    units: usize,
    /// Whether each direction goes backwards.
    directions: &'static [bool],
    is_batch_major: bool,
    /// Those of each direction in turn.
    activations: Vec<Activation>,
}

impl<'a> RecurrentLayer<'a> {
    fn new(b: &mut Builder, c: &'a Call<'a>, kind: CellKind) -> Result<Self> {
        let directions: &[bool] = match c.text("direction")? {
            "forward" => &[false],
            "reverse" => &[true],
            "bidirectional" => &[false, true],
            other => bail!(InvalidArgument, "direction \"{other}\" is none of forward, reverse and bidirectional"),
        };
        let layout = c.int_if_given("layout")?.unwrap_or(0);
        ensure!(matches!(layout, 0 | 1), InvalidArgument, "attribute \"layout\" is {layout}, not 0 or 1");
        axes_of::<3>(b, c[0], "X")?;
        let x = b.move_axis(c[0], layout as usize, 0)?;
        let x = wide_float(b, x)?;
        let [_, rows, columns] = sizes_of(b, c[R], "R")?;
        let units = if c.optional(R_SCALE).is_some() { rows } else { columns };
        if let Some(size) = c.int_if_given("hidden_size")? {
            ensure!(size == units as i64, Shape, "attribute \"hidden_size\" is {size}, but R has {units} units");
        }
        let activations = activations(c, kind, directions.len())?;
        Ok(Self { call: c, kind, x, units, directions, is_batch_major: layout == 1, activations })
    }

    /// An input of floats, which is called `what` and must have this shape.
    fn floats(&self, b: &mut Builder, input: Val, what: &str, shape: &(impl ToSizes + ?Sized)) -> Result<Val> {
        expect_shape(b, input, what, shape)?;
        b.same_dtype(&[self.call[0], input])?;
        wide_float(b, input)
    }

    /// As [`RecurrentLayer::floats`], for the optional input at `position`.
    fn optional(
        &self,
        b: &mut Builder,
        position: usize,
        what: &str,
        shape: &(impl ToSizes + ?Sized),
    ) -> Result<Option<Val>> {
        self.call.optional(position).map(|input| self.floats(b, input, what, shape)).transpose()
    }

    /// One direction's weights for `inner` inputs. `positions` are those of the matrices and of their scales.
    fn weights(
        &self,
        b: &mut Builder,
        direction: usize,
        [matrices, scales]: [usize; 2],
        what: &str,
        inner: Size,
    ) -> Result<Weights> {
        let (c, count, sums) = (self.call, self.directions.len(), self.units.saturating_mul(self.kind.gates()));
        if c.optional(scales).is_some() {
            expect_shape(b, c[matrices], what, &[count.into(), inner, sums.into()])?;
            let [codes, scale, zero] = [matrices, scales, scales + 1].map(|input| b.pick(c[input], 0, direction));
            return Weights::quantised(b, codes?, scale?, Some(zero?));
        }
        let all = self.floats(b, c[matrices], what, &[count.into(), sums.into(), inner])?;
        let matrix = b.pick(all, 0, direction)?;
        Ok(Weights::plain(b.transpose(matrix, &[1, 0])?))
    }

    fn cell(&self, b: &mut Builder, direction: usize) -> Result<Cell<'_>> {
        let (c, count, units) = (self.call, self.directions.len(), self.units);
        let input_weights = self.weights(b, direction, [W, W_SCALE], "W", b.size(self.x, 2))?;
        let hidden_weights = self.weights(b, direction, [R, R_SCALE], "R", units.into())?;
        let sums = units * self.kind.gates();
        let biases = match self.optional(b, BIAS, "B", &[count, 2 * sums])? {
            Some(all) => b.pick(all, 0, direction)?,
            None => b.full(b.dtype(self.x), &[2 * sums], 0.0)?,
        };
        let peepholes = self.optional(b, PEEPHOLES, "P", &[count, 3 * units])?;
        let clip = c.float_if_given("clip")?;
        ensure!(clip.is_none_or(|clip| clip > 0.0), InvalidArgument, "attribute \"clip\" must be positive");
        let each = self.activations.len() / count;
        Ok(Cell {
            kind: self.kind,
            units,
            input_weights,
            hidden_weights,
            input_bias: b.slice(biases, 0, 0, sums)?,
            hidden_bias: b.slice(biases, 0, sums, sums)?,
            peepholes: peepholes.map(|all| b.pick(all, 0, direction)).transpose()?,
            activations: &self.activations[direction * each..][..each],
            clip,
        })
    }

    /// The axis of a state's input and output that counts the directions.
    fn direction_axis(&self) -> usize {
        self.is_batch_major.into()
    }

    fn starts(&self, b: &mut Builder, direction: usize) -> Result<Vals> {
        let batch = b.size(self.x, 1);
        let mut shape = vec![batch, self.units.into()];
        shape.insert(self.direction_axis(), self.directions.len().into());
        let start =
            |state: usize| match self.optional(b, FIRST_STATE + state, ["initial_h", "initial_c"][state], &shape)? {
                Some(all) => b.pick(all, self.direction_axis(), direction),
                None => b.full(b.dtype(self.x), &[batch, self.units.into()], 0.0),
            };
        (0..self.kind.states()).map(start).collect()
    }

    /// `[steps, batch, 1]`: whether each step lies within its sequence. There is none if all are known to.
    fn within_lengths(&self, b: &mut Builder) -> Result<Option<Val>> {
        let Some(lengths) = self.call.optional(LENGTHS) else { return Ok(None) };
        let [steps, batch, _] = axes_of(b, self.x, "X")?;
        expect_shape(b, lengths, "sequence_lens", &[batch])?;
        // Exporters repeat the count of steps for each member of the batch.
        let repeated = if b.is_static(lengths) { lengths } else { b.base(lengths) };
        if b.is_static(repeated) && b.sizes_in(repeated)?.iter().all(|&length| length == steps) {
            return Ok(None);
        }
        let lengths = indices(b, lengths)?;
        let kernel = Kernel::new(|io| {
            let (steps, batch) = (io.output_shape()?[0], io.output_shape()?[1]);
            let (lengths, within) = (io.input::<i64>(0)?, io.output::<u8>()?);
            for (member, &length) in lengths.iter().enumerate() {
                ensure!((0..=steps as i64).contains(&length), Failed, "length {length} is not in 0 to {steps}");
                (0..steps).for_each(|step| within[step * batch + member] = u8::from(step < length as usize));
            }
            Ok(())
        });
        b.kernel1(kernel, &[lengths], DType::Bool, &[steps, batch, Size::ONE]).map(Some)
    }

    /// One direction's last states, followed by its hidden state at each step.
    fn sweep(&self, b: &mut Builder, direction: usize, within: Option<Val>) -> Result<Vals> {
        let [steps, batch, _] = axes_of(b, self.x, "X")?;
        let in_order = |b: &mut Builder, sequence: Val| match self.directions[direction] {
            true => reverse(b, sequence, 0),
            false => Ok(sequence),
        };
        let cell = self.cell(b, direction)?;
        let starts = self.starts(b, direction)?;
        let projected = cell.project(b, self.x)?;
        let inputs = [projected].into_iter().chain(within).map(|input| in_order(b, input)).collect::<Result<Vals>>()?;
        let scan = Recurrence { starts: &starts, inputs: &inputs, output_rows: &[&[batch, self.units.into()]] };
        let mut results = scan.run(b, |b, states, rows| {
            let mut next = cell.step(b, states, rows[0])?;
            if let Some(&within) = rows.get(1) {
                for (next, &state) in next.iter_mut().zip(states) {
                    *next = b.select(within, *next, state)?;
                }
            }
            next.push(next[0]);
            Ok(next)
        })?;
        let (states, sequence) = results.split_at_mut(starts.len());
        sequence[0] = in_order(b, sequence[0])?;
        if let Some(within) = within.filter(|_| steps != Size::ZERO) {
            sequence[0] = calc!(b, Select(within, { sequence[0] }, 0.0))?;
            // As in ONNX Runtime, a sequence of length zero ends with zeros.
            let lengths = indices(b, self.call[LENGTHS])?;
            let least = b.sized_scalar(DType::I64, steps.lesser(1))?;
            let has_steps = calc!(b, LessEqual(least, { b.expand(lengths, 1)? }))?;
            for state in states {
                *state = calc!(b, Select(has_steps, { *state }, 0.0))?;
            }
        }
        Ok(results)
    }

    fn run(&self, b: &mut Builder) -> Result<Vals> {
        let within = self.within_lengths(b)?;
        let sweeps = (0..self.directions.len()).map(|direction| self.sweep(b, direction, within));
        let sweeps = sweeps.collect::<Result<Vec<_>>>()?;
        let of_each = |result: usize| sweeps.iter().map(|sweep| sweep[result]).collect::<Vals>();
        // The directions lie side by side in memory, as the next layer wants them.
        let sequence = b.stack(&of_each(self.kind.states()), 2)?;
        let order = if self.is_batch_major { [1, 0, 2, 3] } else { [0, 2, 1, 3] };
        let mut outputs = Vals::from_slice(&[b.transpose(sequence, &order)?]);
        for state in 0..self.kind.states() {
            outputs.push(b.stack(&of_each(state), self.direction_axis())?);
        }
        cast_all(b, &outputs, b.dtype(self.call[0]))
    }
}

/// The activations of all directions. Each takes the next alpha and the next beta only if it has such a parameter.
fn activations(c: &Call<'_>, kind: CellKind, directions: usize) -> Result<Vec<Activation>> {
    let defaults = kind.default_activations().repeat(directions);
    let count = defaults.len();
    let names = if c.has("activations") { c.texts("activations")? } else { defaults };
    // ONNX's own default for an RNN names two, whatever the direction.
    let fits = names.len() == count || kind == CellKind::Rnn && names.len() == 2;
    ensure!(fits, InvalidArgument, "attribute \"activations\" has {} names, not {count}", names.len());
    let list = |name: &str| if c.has(name) { c.floats(name) } else { Ok(Vec::new()) };
    let mut parameters = [list("activation_alpha")?.into_iter(), list("activation_beta")?.into_iter()];
    names[..count].iter().map(|name| Activation::named(name, |number| parameters[number].next())).collect()
}
