//! Lends a run the memory of the variables that it changes in part, and takes that back.

use base::error::Result;
use base::tensor::{ALIGN, Shape, Tensor};
use executor::Machine;
use runtime::Frame;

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

/// Takes the lent memory out of the machine, with what a run has written there, and where in it each value now starts.
pub(super) fn keep_writes(
    machine: &mut Machine,
    compiled: &Compiled,
    values: &mut [Tensor],
    skipped: &mut [usize],
) -> Result<()> {
    for (buffer, (loan, value)) in compiled.program.loans.iter().zip(values).enumerate() {
        let output = machine.output(loan.output)?;
        let shape = Shape::from_slice(output.shape());
        skipped[buffer] = output.bytes().as_ptr().addr() - machine.frame.buffers.all[buffer].as_ptr().addr();
        value.trade(&mut machine.frame.buffers.all[buffer], &shape);
        value.recycle(value.dtype(), &shape)?;
    }
    machine.frame.buffers.end_loans();
    Ok(())
}

/// The room that a value which slides along its memory gets, if a run takes so many bytes. It is then moved back to the
/// start only once for each time that it is wholly replaced.
pub(super) fn sliding_room(bytes: usize) -> usize {
    2 * bytes + ALIGN
}

impl Plan {
    /// Gives the loaded machine the memory of the lent values.
    pub(super) fn pass_loans(&mut self) -> Result<()> {
        let Some(BoundProgram { compiled, .. }) = self.active.as_ref().filter(|_| self.loan_stage == LoanStage::Taken)
        else {
            return Ok(());
        };
        let Frame { buffers, slots, .. } = &mut self.machine.frame;
        for (buffer, position) in compiled.lent_snapshots().enumerate() {
            let value = &mut self.snapshots[position];
            buffers.borrow(self.skipped[buffer] + value.bytes().len());
            value.trade(&mut buffers.all[buffer], &Shape::from_slice(value.shape()));
        }
        self.loan_stage = LoanStage::InMachine;
        for (buffer, loan) in compiled.program.loans.iter().enumerate().filter(|(_, loan)| loan.slides) {
            let needed = loan.capacity.map_or(0, |bytes| bytes.get(slots) as usize);
            let skipped = &mut self.skipped[buffer];
            if *skipped + needed + ALIGN > buffers.all[buffer].len() {
                let value = &self.snapshots[loan.input - compiled.feed_count()];
                let start = std::mem::take(skipped);
                buffers.all[buffer].bytes_mut().copy_within(start..start + value.len() * value.dtype().size(), 0);
                buffers.grow(buffer, sliding_room(needed))?;
            }
            self.addresses[loan.input] = buffers.all[buffer].as_ptr().expose_provenance() + *skipped;
        }
        Ok(())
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
            variable.take_back(value, self.skipped[buffer]);
        }
    }
}
