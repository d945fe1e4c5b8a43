//! What generated code needs of the emitter: where values are, and the ordinary steps of all that it does not compile.

use crate::lifetimes::Lifetimes;
use base::error::Result;
use base::tensor::Tensor;
use executor::control::Sequence;
use ir::{BlockId, Builder, InstId, Size, Val};
use runtime::{Loc, Operand, Quantity};

pub trait StepEmitter {
    fn ir(&self) -> &Builder;

    fn lifetimes(&self) -> &Lifetimes;

    /// The elements of a constant.
    fn constant(&mut self, value: Val) -> Result<Tensor>;

    /// Where a value is placed whose layout does not vary.
    fn operand(&mut self, value: Val) -> Result<Operand>;

    fn quantity(&mut self, size: Size) -> Quantity;

    /// Where the memory under any value starts, and the bytes from there to its first element.
    fn start(&mut self, value: Val) -> Result<(Loc, Quantity)>;

    /// Whether a value lies in a buffer that only ordinary steps may write, since it grows or is lent.
    fn is_outside(&self, value: Val) -> bool;

    /// The buffer of a value that lies in the arena, or in an input.
    fn buffer(&self, value: Val) -> Option<usize>;

    /// Whether a loop variable trades buffers with its next value.
    fn trades(&self, variable: Val) -> bool;

    /// Adds the ordinary steps of an instruction to `code`.
    fn emit(&mut self, code: &mut Sequence, id: InstId) -> Result<()>;

    /// Adds the steps that move each pair's first value to its second. At the end of a block, they may swap buffers.
    fn carry(&mut self, code: &mut Sequence, pairs: Vec<(Val, Val)>, ending: Option<BlockId>) -> Result<()>;

    /// Adds the steps that give the symbols of each of `to` the sizes of its source.
    fn move_sizes(&mut self, code: &mut Sequence, from: &[Val], to: &[Val]);
}
