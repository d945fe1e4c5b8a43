//! What is done to the sums of a product before they are stored.

use fearless_simd::prelude::*;
use smallvec::SmallVec;

use super::operands::{Bases, ProductAxis};
use crate::elementwise::Scalar;
use crate::simd::{Float, Isa, Vector};
use base::error::{Result, bail};
use base::tensor::DType;
use runtime::{BoxedStep, Frame, Loc, Operand, Step, StepVec, Target};

/// Additions and then a clamp, applied to each element of a result.
#[derive(Clone, Debug, Default)]
pub struct Epilogue {
    /// Each has the output's shape, and is broadcast by strides of 0.
    pub addends: SmallVec<[Operand; 2]>,
    /// The least and the greatest value. NaN stays NaN.
    pub clamp: Option<(f64, f64)>,
}

impl Epilogue {
    /// Whether vector kernels can apply it as they store: it has at most two addends, whose columns are neighbours.
    pub(super) fn fits(&self) -> bool {
        let unit =
            |addend: &Operand| addend.layout.axes().next_back().is_none_or(|(size, stride)| size == 1 || stride == 1);
        self.addends.len() <= 2 && self.addends.iter().all(unit)
    }

    /// An addend that varies only from channel to channel, if there is one, and the epilogue without it, if that has
    /// other addends.
    pub(super) fn without_bias(&self) -> (Option<Operand>, Option<Self>) {
        let is_bias = |addend: &Operand| {
            let mut axes = addend.layout.axes().rev().enumerate();
            axes.all(|(axis, (size, stride))| size == 1 || stride == isize::from(axis == 0))
        };
        let mut rest = self.clone();
        let bias = self.addends.iter().position(is_bias).map(|position| rest.addends.remove(position));
        (bias, Some(rest).filter(|rest| !rest.addends.is_empty()))
    }

    /// The same for an output whose axes are rearranged as `rearrange` does.
    pub(super) fn mapped(&self, rearrange: impl Fn(&Operand) -> Operand) -> Self {
        Self { addends: self.addends.iter().map(rearrange).collect(), clamp: self.clamp }
    }

    /// Runs `step`, which computes `out` with no epilogue, and then applies this one in passes of its own.
    pub(super) fn after(&self, target: Target, step: BoxedStep, out: &Operand) -> Result<BoxedStep> {
        let pass = |addend: &Operand| {
            let axes = out.layout.axes().zip(&addend.layout.strides);
            let axes = axes.map(|((size, to), &from)| ProductAxis::new(size, [to, from, 0, 0, 0], out.dtype));
            (addend.loc, ProductAxis::merged(target.memory, axes))
        };
        let addends = target.memory.collect(self.addends.iter().map(pass));
        let clamp = self.clamp;
        let len = out.layout.len();
        let apply = match out.dtype {
            DType::F32 => UnfusedEpilogue::apply::<f32>,
            DType::F64 => UnfusedEpilogue::apply::<f64>,
            DType::I32 => UnfusedEpilogue::apply::<i32>,
            DType::I64 => UnfusedEpilogue::apply::<i64>,
            other => bail!(Unsupported, "a product of {other} is not supported"),
        };
        Ok(target.memory.boxed(UnfusedEpilogue { step, apply, addends, clamp, out: out.loc, len }))
    }
}

/// `value` within the bounds, or NaN if it is.
#[inline(always)]
pub fn clamped<S: Isa, T: Float>(value: Vector<S, T>, low: Vector<S, T>, high: Vector<S, T>) -> Vector<S, T> {
    // Of a NaN and a number, x86 gives the second operand, and aarch64 the NaN.
    if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        high.min(low.max(value))
    } else {
        value.is_nan().select(value, high.min(low.max(value)))
    }
}

struct UnfusedEpilogue {
    step: BoxedStep,
    apply: unsafe fn(&Self, &Frame),
    /// Each with its axes, whose strides are the output's and then its own.
    addends: StepVec<(Loc, StepVec<ProductAxis>)>,
    clamp: Option<(f64, f64)>,
    out: Loc,
    len: usize,
}

impl UnfusedEpilogue {
    /// # Safety
    /// As for [`Step::run`].
    unsafe fn apply<T: Scalar>(&self, frame: &Frame) {
        // SAFETY: `Epilogue::after` made axes that walk the dense output and an addend, which are valid and apart by
        // this function's contract.
        unsafe {
            for (loc, axes) in &self.addends {
                let bases = Bases::of(frame, &[self.out, *loc, *loc, *loc, *loc]);
                let ProductAxis { size, strides: [_, step, ..] } = axes[axes.len() - 1];
                for row in 0..self.len / size {
                    let [to, from, ..] = ProductAxis::offsets(&axes[..axes.len() - 1], row);
                    let to = std::slice::from_raw_parts_mut(bases.at::<T>(0, to), size);
                    let from = bases.at::<T>(1, from);
                    if step == 0 {
                        let addend = *from;
                        to.iter_mut().for_each(|sum| *sum = sum.plus(addend));
                    } else {
                        to.iter_mut().zip(0..).for_each(|(sum, at)| *sum = sum.plus(*from.byte_offset(at * step)));
                    }
                }
            }
            if let Some((low, high)) = self.clamp {
                let (low, high) = (T::from_f64(low), T::from_f64(high));
                for value in std::slice::from_raw_parts_mut(frame.at::<T>(self.out), self.len) {
                    *value = value.at_least(low).at_most(high);
                }
            }
        }
    }
}

impl Step for UnfusedEpilogue {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the inner step and the epilogue use only this step's operands, which are valid by the contract of
        // `Step::run`.
        unsafe {
            self.step.run(frame)?;
            (self.apply)(self, frame);
        }
        Ok(())
    }

    fn scratch(&self) -> usize {
        self.step.scratch()
    }
}
