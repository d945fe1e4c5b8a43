//! An immutable program, and the memory that one caller runs it in.

use std::sync::Arc;

use super::control::Sequence;
use base::error::{Result, bail};
use base::tensor::{Buffer, Object, Tensor, TensorView};
use runtime::{Frame, Place};

/// Flat steps for one set of input shapes, with every buffer placed. Any number of machines may run it.
#[derive(Default)]
pub struct Program {
    pub code: Sequence,
    /// The bytes of its arena.
    pub arena: usize,
    pub scratch: usize,
    pub slots: usize,
    /// The slots that start at an offset in the arena, with that offset.
    pub anchors: Vec<(usize, usize)>,
    pub objects: usize,
    pub locals: usize,
    pub outputs: Vec<Place>,
    /// The constants that its steps point into.
    pub constants: Vec<Arc<Tensor>>,
}

impl Program {
    /// The slot that points at the arena.
    pub const ARENA: usize = 1;
    /// The slot of input 0; the other inputs follow it.
    pub const INPUTS: usize = 2;

    /// Whether it has values whose size depends on the data, so that a run may allocate.
    #[inline]
    pub fn is_dynamic(&self) -> bool {
        self.objects > 0
    }
}

/// The memory of runs. It only grows, so going back to an earlier program allocates nothing.
#[derive(Default)]
pub struct Machine {
    pub frame: Frame,
    arena: Buffer,
    program: Option<Arc<Program>>,
}

impl Machine {
    /// Makes `program` the one that runs. If that replaces another, the last run's outputs are gone, except those that
    /// are constants of the old program, which is given back.
    pub fn load(&mut self, program: &Arc<Program>) -> Result<Option<Arc<Program>>> {
        if self.has_loaded(program) {
            return Ok(None);
        }
        let old = self.program.take();
        self.arena.reserve(program.arena)?;
        let frame = &mut self.frame;
        frame.scratch.reserve(program.scratch)?;
        frame.slots.resize(program.slots, 0);
        for &(slot, offset) in &program.anchors {
            frame.slots[slot] = self.arena.as_ptr().expose_provenance() + offset;
        }
        frame.objects.resize(program.objects, Object::Unset);
        frame.locals.clear();
        frame.locals.resize_with(program.locals, || None);
        self.program = Some(program.clone());
        Ok(old)
    }

    #[inline(always)]
    pub fn has_loaded(&self, program: &Arc<Program>) -> bool {
        self.program.as_ref().is_some_and(|loaded| Arc::ptr_eq(loaded, program))
    }

    /// As [`Machine::load`], and makes what the steps would otherwise make in their first run.
    pub fn prepare(&mut self, program: &Arc<Program>) -> Result<Option<Arc<Program>>> {
        if self.has_loaded(program) {
            return Ok(None);
        }
        let old = self.load(program)?;
        if let Err(error) = program.code.prepare(&mut self.frame) {
            self.program = None;
            return Err(error);
        }
        Ok(old)
    }

    /// Writes to every page, so that the first run does not stop for the system to supply them.
    pub fn touch(&mut self) {
        self.arena.touch();
        self.frame.scratch.touch();
        self.frame.tile_frames.iter_mut().for_each(|inner| inner.get_mut().scratch.touch());
    }

    /// The bytes of the arena and the scratch.
    pub fn bytes(&self) -> usize {
        self.arena.len()
            + self.frame.scratch.len()
            + self.frame.tile_frames.iter().map(|inner| inner.lock().scratch.len()).sum::<usize>()
    }

    /// Whether the machine may own any of these addresses. It is quick, and says no only if it owns none.
    #[inline(always)]
    pub fn may_own(&self, addresses: &[usize]) -> bool {
        let (start, len) = (self.arena.as_ptr().addr(), self.arena.len());
        !self.frame.objects.is_empty() || addresses.iter().any(|address| address.wrapping_sub(start) < len)
    }

    /// Whether `address` is in memory that the next run may overwrite or free.
    pub fn owns(&self, address: *const u8) -> bool {
        let inside = |bytes: &[u8]| bytes.as_ptr_range().contains(&address);
        let in_object = |place: &Place| match place {
            Place::Object { index, .. } => {
                matches!(&self.frame.objects[*index], Object::Tensor(tensor) if inside(tensor.bytes()))
            }
            _ => false,
        };
        inside(self.arena.bytes())
            || self
                .program
                .as_ref()
                .is_some_and(|program| program.is_dynamic() && program.outputs.iter().any(in_object))
    }

    /// Runs the loaded program.
    ///
    /// # Safety
    /// `inputs` gives the address of each of its inputs: dense, of the type that it was compiled for, and unchanged
    /// until the run ends.
    #[inline(always)]
    pub unsafe fn run(&mut self, inputs: &[usize]) -> Result<()> {
        let Some(program) = &self.program else { bail!(Internal, "no program is loaded") };
        match (&mut self.frame.slots[Program::INPUTS..][..inputs.len()], inputs) {
            ([slot], [input]) => *slot = *input,
            (slots, _) => slots.copy_from_slice(inputs),
        }
        // SAFETY: `load` gave the frame all that the program asks for, and the input slots are valid by this function's
        // contract.
        unsafe { program.code.run::<true>(&mut self.frame) }
    }

    /// An output of the last run, which must have succeeded.
    #[inline(always)]
    pub fn output(&self, output: usize) -> Result<TensorView<'_>> {
        let Some(program) = &self.program else { bail!(Internal, "no program is loaded") };
        // SAFETY: outputs lie in the arena, in a constant or in an object, all of which `self` holds.
        unsafe { program.outputs[output].view(&self.frame) }
    }

    /// An output that is an object.
    #[inline]
    pub fn object(&self, output: usize) -> Option<&Object> {
        match self.program.as_ref()?.outputs[output] {
            Place::Object { index, .. } => Some(&self.frame.objects[index]),
            _ => None,
        }
    }
}
