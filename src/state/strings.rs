//! Where strings and tables enter and leave a run.

use super::Plan;
use base::error::{Result, ensure};
use base::tensor::{DType, Object};
use ir::{Builder, Kernel, Ty, Val};
use runtime::Place;

/// Fails unless each of a caller's strings has a length, and an address if that is not 0.
pub(crate) fn check_elements(elements: &[u8]) -> Result<()> {
    for (position, element) in elements.chunks_exact(DType::String.size()).enumerate() {
        let [address, length]: [i64; 2] = bytemuck::pod_read_unaligned(element);
        ensure!(length >= 0, InvalidArgument, "string {position} has the length {length}");
        ensure!(address != 0 || length == 0, InvalidArgument, "string {position} is a null pointer");
    }
    Ok(())
}

/// Has the program check a feed of strings before anything reads it.
pub(super) fn admit(b: &mut Builder, feed: Val, number: usize) -> Result<()> {
    if b.dtype(feed) != DType::String {
        return Ok(());
    }
    let check = Kernel::new(move |io| {
        check_elements(io.view(0)?.bytes()).map_err(|error| error.within(format_args!("input {number}")))
    });
    b.kernel(check.effect(), &[feed], &[]).map(drop)
}

/// A result of strings or a table is an object, so that it can come to own what it refers to.
pub(super) fn result(b: &mut Builder, value: Val) -> Result<Val> {
    if b.dtype(value).is_numeric() { Ok(value) } else { b.convert(value, &Ty::Any) }
}

impl Plan {
    /// Frees the last run's text, and passes the tables among the variables.
    pub(super) fn begin_dynamic_run(&mut self) {
        let frame = &mut self.machine.frame;
        frame.text.reset();
        frame.resources.clear();
        let numbered = (self.addresses.len() - self.snapshots.len()..).zip(&self.snapshots);
        let resources = numbered.filter(|(_, value)| value.dtype() == DType::Resource);
        frame.resources.extend(resources.map(|(input, value)| (input, value.clone())));
    }

    /// Gives each result of strings its own text. The plan holds that through the next run, whose input it may be.
    pub(super) fn own_text(&mut self) -> Result<()> {
        let Some(active) = &self.active else { return Ok(()) };
        let mut lent = Vec::new();
        for place in &active.compiled.program.outputs {
            if let Place::Object { index, .. } = place
                && let Object::Tensor(tensor) = &mut self.machine.frame.objects[*index]
                && tensor.dtype() == DType::String
            {
                tensor.own_text()?;
                lent.push(tensor.clone());
            }
        }
        self.lent_strings = lent;
        Ok(())
    }
}
