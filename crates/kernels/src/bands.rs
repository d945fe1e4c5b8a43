//! Runs several steps on one band of rows at a time, so that what passes between them stays in cache, and so that
//! threads can take different bands.

use parking_lot::Mutex;

use base::error::Result;
use runtime::{Frame, Loc, Split, Step};

/// Steps on rows that do not depend on each other. They address a frame of their own, by [`Bands::TEMPORARIES`] and
/// [`Bands::operand`].
pub struct Bands {
    /// Where each operand's first band is, and the bytes from band to band.
    pub operands: Vec<(Loc, isize)>,
    /// The steps for every band but the last, and those for the last.
    pub steps: [Vec<Box<dyn Step>>; 2],
    /// A task is a band, and its scratch holds the temporaries.
    pub split: Split,
}

impl Bands {
    /// Memory that lasts for one band.
    pub const TEMPORARIES: Loc = Loc { slot: 1, offset: 0 };

    /// The band of the operand with this index.
    pub fn operand(index: usize) -> Loc {
        Loc { slot: Self::TEMPORARIES.slot + 1 + index, offset: 0 }
    }
}

impl Step for Bands {
    /// Gives each thread a frame that suits the steps. Only the first run allocates.
    fn prepare(&self, frame: &mut Frame) -> Result<()> {
        // Spare slots keep the frames of two threads off one cache line.
        let slots = Self::operand(self.operands.len()).slot + 16;
        let scratch = self.steps.iter().flatten().map(|step| step.scratch()).max().unwrap_or(0);
        frame.bands.resize_with(frame.bands.len().max(self.split.threads), Mutex::default);
        frame.bands[..self.split.threads].iter_mut().map(Mutex::get_mut).try_for_each(|inner| {
            inner.slots.resize(inner.slots.len().max(slots), 0);
            inner.scratch.reserve(scratch)
        })
    }

    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        self.prepare(frame)?;
        let (slots, frames, failure) = (&frame.slots, &frame.bands, Mutex::new(Ok(())));
        let scratch = frame.scratch.as_ptr().expose_provenance();
        self.split.each(frame, |band, thread| {
            let inner = &mut *frames[thread].lock();
            inner.slots[Self::TEMPORARIES.slot] = self.split.scratch_of(scratch, thread).addr();
            for (slot, (loc, stride)) in inner.slots[Self::operand(0).slot..].iter_mut().zip(&self.operands) {
                *slot = slots[loc.slot].wrapping_add(loc.plus(band as isize * stride).offset);
            }
            let steps = &self.steps[usize::from(band + 1 == self.split.tasks)];
            // SAFETY: the slots point at this band of operands that the caller vouches for, and bands do not overlap.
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
