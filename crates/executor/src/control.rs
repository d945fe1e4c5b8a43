//! The steps that choose, repeat and address other steps.

use crate::StepOrigin;
use base::error::{Error, Result};
use base::tensor::{DType, Object};
use runtime::{BoxedStep, Frame, Loc, Quantity, Step, in_range};

/// Steps that run in order. An error gains the name of the node that its step works for.
#[derive(Default)]
pub struct Sequence {
    steps: Vec<BoxedStep>,
    origins: Vec<StepOrigin>,
}

impl Sequence {
    pub fn push(&mut self, step: BoxedStep, origin: StepOrigin) {
        self.steps.push(step);
        self.origins.push(origin);
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn prepare(&self, frame: &mut Frame) -> Result<()> {
        self.steps.iter().try_for_each(|step| step.prepare(frame))
    }

    /// # Safety
    /// As [`Step::run`], for each step.
    #[inline(always)]
    pub unsafe fn run<const CANCELLABLE: bool>(&self, frame: &mut Frame) -> Result<()> {
        for (position, step) in self.steps.iter().enumerate() {
            if CANCELLABLE && position > 0 {
                frame.cancellation.check()?;
            }
            // SAFETY: `frame` meets the contract of `Step::run` for each step, by this function's contract.
            if let Err(error) = unsafe { step.run(frame) } {
                return Err(self.locate(error, step));
            }
        }
        Ok(())
    }

    #[cold]
    fn locate(&self, error: Error, step: &BoxedStep) -> Error {
        match self.steps.element_offset(step).and_then(|position| self.origins[position].first()) {
            Some(node) => error.at_node(node),
            None => error,
        }
    }
}

/// An integer or a bool in memory.
#[derive(Clone, Copy)]
pub struct Index {
    pub loc: Loc,
    pub dtype: DType,
}

impl Index {
    /// # Safety
    /// `self.loc` is the address in `frame` of an initialised scalar of `self.dtype`.
    #[inline(always)]
    pub(crate) unsafe fn read(self, frame: &Frame) -> i64 {
        // SAFETY: the scalar is valid in `frame`, by this function's contract, and is read as its own dtype.
        unsafe {
            match self.dtype {
                DType::I32 => (*frame.at::<i32>(self.loc)).into(),
                DType::Bool => (*frame.at::<u8>(self.loc) == 0).into(),
                _ => *frame.at::<i64>(self.loc),
            }
        }
    }
}

pub struct While {
    pub test: Sequence,
    /// A bool that `test` leaves, if anything but the limit can end the loop.
    pub go_on: Option<Loc>,
    /// The most trips, and the int32 that receives each trip's number.
    pub limit: Option<(Quantity, Loc)>,
    pub body: Sequence,
}

impl Step for While {
    fn prepare(&self, frame: &mut Frame) -> Result<()> {
        self.test.prepare(frame)?;
        self.body.prepare(frame)
    }

    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: both scalars and the operands of the nested steps are operands of this step, so the contract of
        // `Step::run` makes them valid in `frame`.
        unsafe {
            for trip in 0..self.limit.map_or(usize::MAX, |(limit, _)| limit.get(&frame.slots) as usize) {
                if let Some((_, number)) = self.limit {
                    *frame.at(number) = trip as i32;
                }
                self.test.run::<false>(frame)?;
                if self.go_on.is_some_and(|go_on| *frame.at::<u8>(go_on) == 0) {
                    break;
                }
                frame.cancellation.grant(1)?;
                self.body.run::<false>(frame)?;
            }
        }
        Ok(())
    }
}

pub struct Branch {
    pub choice: Index,
    pub arms: Vec<Sequence>,
}

impl Step for Branch {
    fn prepare(&self, frame: &mut Frame) -> Result<()> {
        self.arms.iter().try_for_each(|arm| arm.prepare(frame))
    }

    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the choice and the operands of the arms are operands of this step, so the contract of `Step::run`
        // makes them valid in `frame`.
        unsafe { self.arms[(self.choice.read(frame) as usize).min(self.arms.len() - 1)].run::<false>(frame) }
    }
}

/// A number that a step holds, or reads from the frame.
pub trait Count: Copy + Send + Sync + 'static {
    fn get(self, frame: &Frame) -> isize;
}

impl Count for isize {
    #[inline(always)]
    fn get(self, _: &Frame) -> isize {
        self
    }
}

impl Count for Quantity {
    #[inline(always)]
    fn get(self, frame: &Frame) -> isize {
        Quantity::get(self, &frame.slots) as isize
    }
}

/// One of `len` rows that lie `stride` bytes apart.
#[derive(Clone, Copy)]
pub struct DynamicRow<N> {
    pub table: Loc,
    pub index: Index,
    pub len: N,
    pub stride: N,
}

impl DynamicRow<Quantity> {
    /// The same, if nothing in it varies.
    pub fn fixed(self) -> Option<DynamicRow<isize>> {
        let (Quantity::Number(len), Quantity::Number(stride)) = (self.len, self.stride) else { return None };
        Some(DynamicRow { table: self.table, index: self.index, len: len as isize, stride: stride as isize })
    }
}

impl<N: Count> DynamicRow<N> {
    /// # Safety
    /// `self.table` and `self.index` are valid in `frame`.
    #[inline(always)]
    unsafe fn address(&self, frame: &Frame) -> Result<*mut u8> {
        // SAFETY: the table and the index are valid in `frame`, by this function's contract, and `in_range` keeps the
        // row inside the table.
        unsafe {
            let position = in_range(self.index.read(frame), self.len.get(frame) as usize)?;
            Ok(frame.at::<u8>(self.table).wrapping_offset(position as isize * self.stride.get(frame)))
        }
    }
}

/// Points a slot at a row.
pub struct SelectRow<N> {
    pub row: DynamicRow<N>,
    pub slot: usize,
}

impl<N: Count> Step for SelectRow<N> {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the table and the index are operands of this step, so the contract of `Step::run` makes them valid in
        // `frame`.
        frame.slots[self.slot] = unsafe { self.row.address(frame) }?.expose_provenance();
        Ok(())
    }
}

/// Overwrites a row of a dense table.
pub struct StoreRow<N> {
    pub row: DynamicRow<N>,
    pub from: Loc,
}

impl<N: Count> Step for StoreRow<N> {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the contract of `Step::run` makes the operands valid in `frame`, and keeps the source apart from the
        // table. The compiler gives the step a dense source that is as long as a row.
        unsafe {
            let (from, to) = (frame.at::<u8>(self.from), self.row.address(frame)?);
            match self.row.stride.get(frame) {
                4 => to.copy_from_nonoverlapping(from, 4),
                8 => to.copy_from_nonoverlapping(from, 8),
                bytes => to.copy_from_nonoverlapping(from, bytes as usize),
            }
        }
        Ok(())
    }
}

/// Exchanges two buffers by exchanging the slots that point at them.
pub struct Swap(pub usize, pub usize);

impl Step for Swap {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        frame.slots.swap(self.0, self.1);
        Ok(())
    }
}

/// Moves one object at its last use, or else clones it.
pub struct MoveObject {
    pub from: usize,
    pub to: usize,
    pub last_use: bool,
}

impl Step for MoveObject {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        if !self.last_use {
            frame.objects[self.to] = frame.objects[self.from].clone();
            return Ok(());
        }
        // The old tensor's memory goes back to be used again. An old list must go, or it could pin the new one.
        frame.objects.swap(self.from, self.to);
        if let list @ Object::List(_) = &mut frame.objects[self.from] {
            *list = Object::Unset;
        }
        Ok(())
    }
}

pub struct Fail(pub Error);

impl Step for Fail {
    unsafe fn run(&self, _: &mut Frame) -> Result<()> {
        Err(self.0.clone())
    }
}
