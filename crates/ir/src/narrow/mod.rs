//! Narrow numbers: products of bytes, and products whose weights stay narrow in memory.

mod dequantised;
mod integer;
mod trace;
mod weights;

use crate::{Size, ToSizes};
use smallvec::SmallVec;

pub use integer::{Codes, Dynamic};

use super::{Builder, Clamp, Ir, Prim, Val, Vals};
use base::error::Result;
use base::tensor::DType;
use kernels::{Epilogue, IntegerOperands, NarrowFormat, Packing, Requantisation, Role, Window};
use runtime::{BoxedStep, Operand, Target};

/// The longest sum of products of bytes that an int32 is sure to hold.
const LONGEST_SUM: usize = 1 << 15;

/// A [`Requantisation`], kept as bits so that primitives can be compared and hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Levels([u32; 4]);

impl Levels {
    pub fn new(Requantisation { divisor, zero, bounds: [least, greatest] }: Requantisation) -> Self {
        Self([divisor, zero, least, greatest].map(f32::to_bits))
    }

    fn requantisation(self) -> Requantisation {
        let [divisor, zero, least, greatest] = self.0.map(f32::from_bits);
        Requantisation { divisor, zero, bounds: [least, greatest] }
    }
}

/// An integer product of its first two inputs, which [`IntegerOperands`] describes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct IntegerSpec {
    pub window: Option<Window>,
    /// Those of the other inputs.
    pub roles: SmallVec<[Role; 8]>,
    pub clamp: Option<Clamp>,
    pub levels: Option<Levels>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NarrowPrim {
    /// See [`kernels::pack_narrow`].
    Pack(NarrowFormat),
    /// See [`kernels::column_sums`].
    ColumnSums,
    /// See [`kernels::grid`].
    Grid,
    Integer(IntegerSpec),
    /// See [`kernels::requantise`], whose grids are kept as bits.
    Requantise([[u32; 2]; 2], Option<Clamp>, Levels),
    /// As [`Prim::Contract`] for a matrix product or a convolution, whose second input is packed in this format.
    Widening(NarrowFormat, Option<Window>, Option<Clamp>),
}

impl From<NarrowPrim> for Prim {
    fn from(prim: NarrowPrim) -> Self {
        Self::Narrow(Box::new(prim))
    }
}

fn single_bounds(clamp: Clamp) -> [f32; 2] {
    let (low, high) = clamp.bounds();
    [low as f32, high as f32]
}

impl NarrowPrim {
    pub(crate) fn step(&self, target: Target, inputs: &[Operand], out: &Operand) -> Result<BoxedStep> {
        let x = &inputs[0];
        match self {
            Self::Pack(format) => Ok(kernels::pack_narrow(target, *format, inputs, out)),
            Self::ColumnSums => Ok(kernels::column_sums(target, x, out)),
            Self::Grid => Ok(kernels::grid(target, x, out)),
            Self::Integer(spec) => {
                let operands = IntegerOperands {
                    x,
                    weights: &inputs[1],
                    window: spec.window.as_ref(),
                    sides: &target.memory.collect(spec.roles.iter().copied().zip(&inputs[2..])),
                    clamp: spec.clamp.map(single_bounds),
                    requantisation: spec.levels.map(Levels::requantisation),
                };
                kernels::integer_product(target, &operands, out)
            }
            Self::Requantise(grids, clamp, levels) => {
                let grids = grids.map(|grid| grid.map(f32::from_bits));
                Ok(kernels::requantise(target, inputs, grids, clamp.map(single_bounds), levels.requantisation(), out))
            }
            Self::Widening(format, window, clamp) => {
                let packing = Packing::Narrow(*format);
                let epilogue =
                    Epilogue { addends: inputs[2..].iter().cloned().collect(), clamp: clamp.map(Clamp::bounds) };
                match window {
                    Some(window) => kernels::conv(target, x, &inputs[1], packing, window, &epilogue, out),
                    None => kernels::matmul(target, x, &inputs[1], packing, &epilogue, out),
                }
            }
        }
    }
}

impl NarrowPrim {
    /// Whether each row of its result depends only on that row of its first input.
    pub fn is_by_rows(&self) -> bool {
        matches!(self, Self::Integer(spec) if spec.window.is_none())
    }
}

impl Ir {
    /// Whether the elements along the last axis are neighbours in memory.
    pub fn has_adjacent_columns(&self, x: Val) -> bool {
        self.strided(x).axes().next_back().is_none_or(|(size, stride)| size == Size::ONE || stride == Size::ONE)
    }
}

impl Builder {
    /// Adds a narrow primitive, with its operands in the layouts that it needs.
    pub fn emit_narrow(
        &mut self,
        prim: NarrowPrim,
        inputs: &[Val],
        dtype: DType,
        shape: &(impl ToSizes + ?Sized),
    ) -> Result<Val> {
        let mut inputs = Vals::from_slice(inputs);
        match &prim {
            NarrowPrim::Grid => inputs[0] = self.dense(inputs[0])?,
            NarrowPrim::Integer(spec) => {
                let by_column = [true, false].into_iter().chain(spec.roles.iter().map(|role| role.axes()[1]));
                for (input, by_column) in inputs.iter_mut().zip(by_column) {
                    if by_column && !self.has_adjacent_columns(*input) {
                        *input = self.copy(*input)?;
                    }
                }
                if self.dtype(inputs[1]).size() > 1 {
                    inputs[1] = self.dense(inputs[1])?;
                }
            }
            _ => {}
        }
        self.emit_prim(prim.into(), &inputs, dtype, shape)
    }

    /// Packs the matrices of codes in the first input, which the format's parameters follow.
    fn pack_narrow(&mut self, format: NarrowFormat, inputs: &[Val]) -> Result<Val> {
        let shape = self.shape(inputs[0]);
        let len = format.packed_len(self.target.level, shape[1], shape[2]);
        self.emit_narrow(NarrowPrim::Pack(format), inputs, DType::U32, &[shape[0], len])
    }
}
