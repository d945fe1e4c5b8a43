//! A recurrence along the first axis of some tensors.

use crate::shared::joined;
use base::error::Result;
use base::tensor::DType;
use ir::{Builder, Size, Val, Vals, require};

/// A loop that carries states through the rows of its inputs.
pub struct Recurrence<'a> {
    pub starts: &'a [Val],
    /// At least one. Each has a row for each step.
    pub inputs: &'a [Val],
    /// The shape of a row of each output. They have the dtype of the first state.
    pub output_rows: &'a [&'a [Size]],
}

impl Recurrence<'_> {
    /// The last states, followed by the outputs. `step` takes the states and a row of each input, and gives the next
    /// states, followed by a row of each output. A single step makes no loop.
    pub fn run(&self, b: &mut Builder, step: impl Fn(&mut Builder, &[Val], &[Val]) -> Result<Vals>) -> Result<Vals> {
        let (steps, states) = (b.size(self.inputs[0], 0), self.starts.len());
        let step_at = |b: &mut Builder, time: Val, states: &[Val]| {
            let rows = self.inputs.iter().map(|&input| b.row(input, time)).collect::<Result<Vals>>()?;
            step(b, states, &rows)
        };
        if steps == Size::ONE {
            let first = b.scalar(DType::I32, 0.0)?;
            let mut results = step_at(b, first, self.starts)?;
            for output in &mut results[states..] {
                *output = b.expand(*output, 0)?;
            }
            return Ok(results);
        }

        let mut variables = Vals::from_slice(self.starts);
        for row in self.output_rows {
            variables.push(b.full(b.dtype(self.starts[0]), &joined(&[&[steps], row]), 0.0)?);
        }
        if variables.iter().all(|&variable| b.is_empty(variable)) {
            return Ok(variables);
        }
        require!(steps.at_most(i32::MAX), Limit, "{steps} steps are past the limit of {}", i32::MAX);
        let trips = b.sized_scalar(DType::I32, steps)?;
        b.counted_loop(trips, &variables, |b, time, variables| {
            let mut results = step_at(b, time, &variables[..states])?;
            for (result, &table) in results.iter_mut().zip(variables).skip(states) {
                *result = b.update(table, time, *result)?;
            }
            Ok(results.into_vec())
        })
    }
}
