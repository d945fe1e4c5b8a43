//! The steps that choose, repeat and address other steps.

use crate::Origin;
use base::error::{Error, Result};
use base::tensor::{DType, Object};
use runtime::{Frame, Loc, Step, in_range};

/// Steps that run in order. An error gains the name of the node that its step works for.
#[derive(Default)]
pub struct Sequence {
    steps: Vec<Box<dyn Step>>,
    origins: Vec<Origin>,
}

impl Sequence {
    pub fn push(&mut self, step: Box<dyn Step>, origin: Origin) {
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
            // SAFETY: the caller vouches for the frame.
            if let Err(error) = unsafe { step.run(frame) } {
                return Err(self.locate(error, step));
            }
        }
        Ok(())
    }

    #[cold]
    #[allow(clippy::borrowed_box, reason = "the box's address is its position")]
    fn locate(&self, error: Error, step: &Box<dyn Step>) -> Error {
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
    #[inline(always)]
    unsafe fn read(self, frame: &Frame) -> i64 {
        // SAFETY: the caller vouches that the scalar is valid in the frame.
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
    pub limit: Option<(usize, Loc)>,
    pub body: Sequence,
}

impl Step for While {
    fn prepare(&self, frame: &mut Frame) -> Result<()> {
        self.test.prepare(frame).and_then(|()| self.body.prepare(frame))
    }

    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the nested steps and both scalars belong to the same program as this step.
        unsafe {
            for trip in 0..self.limit.map_or(usize::MAX, |(limit, _)| limit) {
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
        // SAFETY: the nested steps and the scalar belong to the same program as this step.
        unsafe { self.arms[(self.choice.read(frame) as usize).min(self.arms.len() - 1)].run::<false>(frame) }
    }
}

/// One of `len` rows that lie `stride` bytes apart.
pub struct Row {
    pub table: Loc,
    pub index: Index,
    pub len: usize,
    pub stride: isize,
}

impl Row {
    #[inline(always)]
    unsafe fn address(&self, frame: &Frame) -> Result<*mut u8> {
        // SAFETY: the caller vouches for the table and the index, and the row is checked to be inside.
        unsafe {
            let position = in_range(self.index.read(frame), self.len)?;
            Ok(frame.at::<u8>(self.table).wrapping_offset(position as isize * self.stride))
        }
    }
}

/// Points a slot at a row.
pub struct Point {
    pub row: Row,
    pub slot: usize,
}

impl Step for Point {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the row's operands are this step's.
        frame.slots[self.slot] = unsafe { self.row.address(frame) }?.expose_provenance();
        Ok(())
    }
}

/// Overwrites a row of a dense table.
pub struct Store {
    pub row: Row,
    pub from: Loc,
}

impl Step for Store {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the source is dense, as long as a row, and no part of the table.
        unsafe {
            let (from, to) = (frame.at::<u8>(self.from), self.row.address(frame)?);
            match self.row.stride {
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

/// Moves or shares one object.
pub struct Pass {
    pub from: usize,
    pub to: usize,
    pub last_use: bool,
}

impl Step for Pass {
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
