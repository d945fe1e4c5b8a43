//! Lends a run the memory of the variables that it changes in part, and takes that back.

use base::error::Result;
use base::tensor::{Shape, Tensor};
use executor::Machine;

use super::Plan;
use super::compiled::{Assumption, Compiled};
use super::plan::BoundProgram;

/// How far a plan is with the loans of one run.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum LoanStage {
    #[default]
    None,
    /// The values are among the plan's snapshots.
    Taken,
    /// Their memory is in the machine.
    InMachine,
}

impl Compiled {
    /// The position among a run's snapshots of each lent value, in the order of the loans.
    fn lent_snapshots(&self) -> impl Iterator<Item = usize> {
        self.program.loans.iter().map(|loan| loan.input - self.feed_count())
    }
}

/// Takes the lent memory out of the machine, with what a run has written there.
pub(super) fn keep_writes(machine: &mut Machine, compiled: &Compiled, values: &mut [Tensor]) -> Result<()> {
    for (buffer, (loan, value)) in compiled.program.loans.iter().zip(values).enumerate() {
        let shape = Shape::from_slice(machine.output(loan.output)?.shape());
        value.trade(&mut machine.frame.buffers.all[buffer], &shape);
        value.recycle(value.dtype(), &shape)?;
    }
    machine.frame.buffers.end_loans();
    Ok(())
}

impl Plan {
    /// Gives the loaded machine the memory of the lent values.
    pub(super) fn pass_loans(&mut self) {
        let Some(active) = &self.active else { return };
        let buffers = &mut self.machine.frame.buffers;
        for (buffer, position) in active.compiled.lent_snapshots().enumerate() {
            let value = &mut self.snapshots[position];
            buffers.borrow(value.bytes().len());
            value.trade(&mut buffers.all[buffer], &Shape::from_slice(value.shape()));
            self.loan_stage = LoanStage::InMachine;
        }
    }

    /// Drops the snapshots, and sets the lent values apart in the order of the loans.
    pub(super) fn set_loans_apart(&mut self) {
        let Some(BoundProgram { compiled, .. }) = self.active.as_ref().filter(|_| !self.snapshots.is_empty()) else {
            return;
        };
        let is_lent = |input: usize| compiled.program.loans.iter().any(|loan| loan.input == input);
        let numbered = (compiled.feed_count()..).zip(self.snapshots.drain(..));
        self.lent.extend(numbered.filter(|(input, _)| is_lent(*input)).map(|(_, value)| value));
    }

    /// Gives each lent value back as it was.
    pub(super) fn cancel_loans(&mut self) {
        self.set_loans_apart();
        let stage = std::mem::take(&mut self.loan_stage);
        let Some(BoundProgram { compiled, variables, .. }) = &self.active else { return };
        let buffers = &mut self.machine.frame.buffers;
        buffers.undo();
        buffers.end_loans();
        let lenders = compiled.uses.iter().zip(&**variables).filter_map(|(used, variable)| match used.assumes {
            Assumption::Passed { loan: Some(_), .. } => Some(variable),
            _ => None,
        });
        for (buffer, (variable, mut value)) in lenders.zip(self.lent.drain(..)).enumerate() {
            if stage == LoanStage::InMachine {
                let shape = Shape::from_slice(value.shape());
                value.trade(&mut buffers.all[buffer], &shape);
            }
            variable.take_back(value);
        }
    }
}
