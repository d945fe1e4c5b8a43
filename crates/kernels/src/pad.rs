//! Concatenation and padding: one strided copy for each part of the output that was not made in its place.

use base::tensor::Layout;
use runtime::{BoxedStep, Operand, StepVec, Target};

use crate::copy::copy;

/// What fills the margins around `a b c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PadMode {
    /// A given scalar.
    Constant,
    /// `a a | a b c | c c`
    Edge,
    /// `c b | a b c | b a`
    Reflect,
    /// `b a | a b c | c b`
    Symmetric,
    /// `b c | a b c | a b`
    Wrap,
}

impl PadMode {
    /// The widest margin that is one evenly spaced run of an axis of this size, which is not 0.
    pub fn widest_margin(self, size: usize) -> usize {
        match self {
            Self::Constant | Self::Edge => usize::MAX,
            Self::Reflect => size - 1,
            Self::Symmetric | Self::Wrap => size,
        }
    }
}

/// Margins along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Padding {
    pub axis: usize,
    pub before: usize,
    pub after: usize,
    pub mode: PadMode,
}

impl Padding {
    /// The position along the input's axis, whose size is not 0, that a position of the output repeats. There is none
    /// in a constant margin. Margins of any width go on periodically.
    pub fn source(&self, size: usize, position: usize) -> Option<usize> {
        let position = position as isize - self.before as isize;
        let modulo = |period: usize| position.rem_euclid(period.max(1) as isize) as usize;
        let mirrored = |period: usize, turn: usize| modulo(period).min(turn - modulo(period));
        match self.mode {
            PadMode::Constant => usize::try_from(position).ok().filter(|&position| position < size),
            PadMode::Edge => Some(position.clamp(0, size as isize - 1) as usize),
            PadMode::Reflect => Some(mirrored(2 * size - 2, 2 * size - 2)),
            PadMode::Symmetric => Some(mirrored(2 * size, 2 * size - 1)),
            PadMode::Wrap => Some(modulo(size)),
        }
    }
}

/// Lays `pieces` side by side along `axis` of `out`. All may have any strides. A piece that starts at its place in
/// `out` is taken to fill it already.
pub fn concat(target: Target, axis: usize, pieces: &[Operand], out: &Operand) -> StepVec<BoxedStep> {
    let mut loc = out.loc;
    let mut steps = target.memory.vec();
    for piece in pieces.iter().filter(|piece| !piece.layout.is_empty()) {
        let layout = Layout { shape: piece.layout.shape.clone(), strides: out.layout.strides.clone() };
        if piece.loc != loc {
            steps.push(copy(target, piece, &Operand { loc, dtype: out.dtype, layout, padded: false }));
        }
        loc = loc.plus(out.layout.strides[axis] * (piece.layout.shape[axis] * out.dtype.size()) as isize);
    }
    steps
}

/// As [`concat`], of the first input and its margins, which are at most [`PadMode::widest_margin`]. In
/// [`PadMode::Constant`] the second input is the scalar.
pub fn pad(target: Target, padding: &Padding, inputs: &[Operand], out: &Operand) -> StepVec<BoxedStep> {
    let axis = padding.axis;
    let x = &inputs[0];
    let size = x.layout.shape[axis];
    let margin = |start: usize, len: usize| {
        let mut margin = Operand { padded: false, ..x.clone() };
        margin.layout.shape[axis] = len;
        let source = |position: usize| padding.source(size, position).map(|source| source as isize);
        if padding.mode == PadMode::Constant {
            margin.loc = inputs[1].loc;
            margin.layout.strides.fill(0);
        } else if let (Some(first), Some(second)) = (source(start), source(start + 1)) {
            margin.loc = x.loc.plus(first * x.layout.strides[axis] * x.dtype.size() as isize);
            margin.layout.strides[axis] *= second - first;
        }
        margin
    };
    let pieces = [margin(0, padding.before), x.clone(), margin(padding.before + size, padding.after)];
    concat(target, axis, &pieces, out)
}
