//! What a rule's inputs and outputs add to an error.

use base::error::{Error, ErrorKind, Result};
use base::limits;
use base::tensor::Dims;

use super::{Ir, Val};

/// The most inputs whose shapes an error shows.
pub(super) const SHOWN: usize = 6;

impl Ir {
    /// Fails if one of a node's outputs has too many axes. The views inside a rule may have more.
    pub fn check_ranks(&self, values: impl Iterator<Item = Val>) -> Result<()> {
        values.filter(|&value| self.is_fixed(value)).try_for_each(|value| limits::check_rank(self.rank(value)))
    }

    /// Puts the shapes of the inputs in front of an error about shapes.
    pub fn describe(&self, error: Error, inputs: &[Val]) -> Error {
        if error.kind() != ErrorKind::Shape || inputs.is_empty() || error.is_located() {
            return error;
        }
        let shape = |&input: &Val| if self.is_fixed(input) { Dims(&self.sizes(input)).to_string() } else { "?".into() };
        let shapes: Vec<String> = inputs.iter().take(SHOWN).map(shape).collect();
        error.within(shapes.join(" x "))
    }
}
