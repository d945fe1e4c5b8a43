//! Runs several steps on one tile of rows at a time, so that what passes between them stays in cache, and so that
//! threads can take different tiles.

use parking_lot::Mutex;

use base::error::Result;
use runtime::{BoxedStep, Frame, Loc, Split, Step, StepVec};

/// Steps on rows that do not depend on each other. They address a frame of their own, by [`RowTiles::TEMPORARIES`] and
/// [`RowTiles::operand`].
pub struct RowTiles {
    /// Where each operand's first tile is, and the bytes from tile to tile.
    pub operands: StepVec<(Loc, isize)>,
    /// The steps for every tile but the last, and those for the last.
    pub steps: [StepVec<BoxedStep>; 2],
    /// A task is a tile, and its scratch holds the temporaries.
    pub split: Split,
}

impl RowTiles {
    /// Memory that lasts for one tile.
    pub const TEMPORARIES: Loc = Loc { slot: 1, offset: 0 };

    /// The tile of the operand with this index.
    pub fn operand(index: usize) -> Loc {
        Loc { slot: Self::TEMPORARIES.slot + 1 + index, offset: 0 }
    }
}

impl Step for RowTiles {
    /// Gives each thread a frame that suits the steps. Only the first run allocates.
    fn prepare(&self, frame: &mut Frame) -> Result<()> {
        // Spare slots keep the frames of two threads off one cache line.
        let slots = Self::operand(self.operands.len()).slot + 16;
        let scratch = self.steps.iter().flatten().map(|step| step.scratch()).max().unwrap_or(0);
        frame.tile_frames.resize_with(frame.tile_frames.len().max(self.split.threads), Mutex::default);
        for inner in frame.tile_frames[..self.split.threads].iter_mut().map(Mutex::get_mut) {
            inner.slots.resize(inner.slots.len().max(slots), 0);
            inner.scratch.reserve(scratch)?;
        }
        Ok(())
    }

    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        self.prepare(frame)?;
        let slots = &frame.slots;
        let frames = &frame.tile_frames;
        let failure = Mutex::new(Ok(()));
        let scratch = frame.scratch.as_ptr().expose_provenance();
        self.split.each(frame, |tile, thread| {
            let inner = &mut *frames[thread].lock();
            inner.slots[Self::TEMPORARIES.slot] = self.split.scratch_of(scratch, thread).addr();
            for (slot, (loc, stride)) in inner.slots[Self::operand(0).slot..].iter_mut().zip(&self.operands) {
                *slot = slots[loc.slot].wrapping_add(loc.plus(tile as isize * stride).offset);
            }
            let steps = &self.steps[usize::from(tile + 1 == self.split.tasks)];
            // SAFETY: placement makes the operands valid in `frame`, and the slots now point at one tile of each. The
            // fusion pass admits only steps that write within their own rows, so threads do not meet.
            if let Err(error) = steps.iter().try_for_each(|step| unsafe { step.run(inner) }) {
                *failure.lock() = Err(error);
            }
        })?;
        failure.into_inner()
    }

    fn scratch(&self) -> usize {
        self.split.scratch()
    }
}
