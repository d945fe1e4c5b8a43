//! An immutable program, and the memory that one caller runs it in.

use std::sync::Arc;

use super::Domain;
use super::control::Sequence;
use base::error::{Result, bail};
use base::limits::{Account, out_of_memory};
use base::tensor::{Buffer, Object, Tensor, TensorView};
use runtime::{Formula, Frame, Interval, Place, Quantity};

/// An input whose memory the program changes in place. It is one of the frame's first buffers.
#[derive(Clone, Copy, Debug)]
pub struct Loan {
    pub input: usize,
    /// The output that lies there after a run.
    pub output: usize,
    /// Whether the output lies further on than the input, whose lender must leave room for that.
    pub slides: bool,
    /// The most bytes that it takes during a run, if the inputs' shapes tell.
    pub capacity: Option<Quantity>,
}

/// Flat steps for the input shapes of its domain, with every buffer placed. Any number of machines may run it.
#[derive(Default)]
pub struct Program {
    pub code: Sequence,
    pub domain: Domain,
    /// The slot of each of the domain's symbols.
    pub symbols: Vec<usize>,
    /// What sets the other sizes from those.
    pub formulas: Vec<Formula>,
    /// The bytes of its arena.
    pub arena: Quantity,
    pub scratch: usize,
    pub slots: usize,
    /// The slots that start at an offset in the arena, with that offset.
    pub anchors: Vec<(usize, Quantity)>,
    /// The count of the steps that are planned during runs.
    pub planned: usize,
    /// The slots of the buffers outside the arena, the lent ones among them.
    pub buffers: Vec<usize>,
    pub loans: Vec<Loan>,
    /// The most bytes that the undo log takes.
    pub undo: Quantity,
    /// Whether a run may allocate even after [`Machine::reserve`], for sizes that nothing bounds.
    pub is_unbounded: bool,
    /// The count of its instructions.
    pub weight: usize,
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

    /// Whether it has objects, so that a run may allocate.
    #[inline]
    pub fn is_dynamic(&self) -> bool {
        self.objects > 0
    }

    /// Whether it serves more than one set of shapes.
    #[inline]
    pub fn is_ranged(&self) -> bool {
        !self.symbols.is_empty()
    }

    /// What each slot's size can be while the symbols are in these ranges.
    pub fn bounds(&self, symbols: &[Interval]) -> Vec<Interval> {
        let mut slots = vec![Interval::new(0, i64::MAX); self.slots];
        self.symbols.iter().zip(symbols).for_each(|(&slot, &range)| slots[slot] = range);
        Formula::bound(&self.formulas, &mut slots);
        slots
    }
}

/// The memory of runs. It only grows, so going back to an earlier program allocates nothing.
#[derive(Default)]
pub struct Machine {
    pub frame: Frame,
    arena: Buffer,
    /// The part of the scratch that [`Machine::add_margin`] added.
    margin: usize,
    program: Option<Arc<Program>>,
}

impl Machine {
    /// Makes `program` the one that runs, with these values of its symbols. If either is new, the last run's outputs are
    /// gone, except those that are constants of the old program, which is given back.
    pub fn load(&mut self, program: &Arc<Program>, symbols: &[usize]) -> Result<Option<Arc<Program>>> {
        if self.has_loaded(program) {
            if program.symbols.iter().zip(symbols).any(|(&slot, &value)| self.frame.slots[slot] != value) {
                self.resize(program, symbols).inspect_err(|_| self.program = None)?;
            }
            return Ok(None);
        }
        let old = self.program.take();
        let frame = &mut self.frame;
        frame.scratch.reserve(program.scratch)?;
        frame.slots.resize(program.slots, 0);
        // An empty value may lie in a buffer that no step has reserved, and still needs an aligned address.
        program.buffers.iter().for_each(|&slot| frame.slots[slot] = base::tensor::ALIGN);
        frame.planned.clear();
        frame.planned.resize_with(program.planned, || None);
        frame.buffers.all.resize_with(program.buffers.len().max(frame.buffers.all.len()), Buffer::default);
        frame.objects.resize(program.objects, Object::Unset);
        frame.locals.clear();
        frame.locals.resize_with(program.locals, || None);
        self.resize(program, symbols)?;
        self.program = Some(program.clone());
        Ok(old)
    }

    fn resize(&mut self, program: &Program, symbols: &[usize]) -> Result<()> {
        let slots = &mut self.frame.slots;
        program.symbols.iter().zip(symbols).for_each(|(&slot, &value)| slots[slot] = value);
        Formula::evaluate(&program.formulas, slots);
        self.frame.generation += 1;
        let bytes = program.arena.get(slots) as usize;
        if bytes > self.arena.len() {
            let _entered = self.frame.buffers.account.as_ref().map(Account::enter);
            let roomy = if program.is_ranged() { bytes.max(self.arena.len() / 2 * 3) } else { bytes };
            self.arena
                .reserve(roomy)
                .or_else(|error| if roomy > bytes { self.arena.reserve(bytes) } else { Err(error) })?;
        }
        for &(slot, offset) in &program.anchors {
            slots[slot] = self.arena.as_ptr().expose_provenance() + offset.get(slots) as usize;
        }
        Ok(())
    }

    /// Makes room for the runs of a program whose sizes have these [bounds](Program::bounds). Nothing is loaded afterwards.
    pub fn reserve(&mut self, program: &Program, bounds: &[Interval]) -> Result<()> {
        self.program = None;
        self.frame.planned.clear();
        self.arena.reserve(program.arena.bound(bounds).high as usize)?;
        self.frame.buffers.reserve_log(program.loans.len(), program.undo.bound(bounds).high as usize)
    }

    /// Adds a margin to the memory that steps have taken when they were planned, for the sizes between those tried.
    pub fn add_margin(&mut self, threads: usize) -> Result<()> {
        const MARGIN: usize = 64 << 10;
        let Some(pool) = &self.frame.pool else { return Ok(()) };
        let bytes = pool.bytes().min(16 * MARGIN) + MARGIN;
        pool.reserve(bytes).map_err(|_| out_of_memory(bytes))?;
        let needed = self.frame.scratch.len().saturating_sub(self.margin);
        self.margin = needed.min(16 * MARGIN) + threads * MARGIN;
        self.frame.scratch.reserve(needed + self.margin)?;
        self.frame.tile_frames.iter_mut().try_for_each(|inner| inner.get_mut().scratch.reserve(MARGIN))
    }

    #[inline(always)]
    pub fn has_loaded(&self, program: &Arc<Program>) -> bool {
        self.program.as_ref().is_some_and(|loaded| Arc::ptr_eq(loaded, program))
    }

    /// As [`Machine::load`], and makes what the steps would otherwise make in their first run.
    pub fn prepare(&mut self, program: &Arc<Program>, symbols: &[usize]) -> Result<Option<Arc<Program>>> {
        let old = self.load(program, symbols)?;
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
            + self.frame.buffers.bytes()
            + self.frame.pool.as_ref().map_or(0, |pool| pool.bytes())
            + self.frame.tile_frames.iter().map(|inner| inner.lock().scratch.len()).sum::<usize>()
    }

    /// Whether the machine may own any of these addresses. It is quick, and says no only if it owns none.
    #[inline(always)]
    pub fn may_own(&self, addresses: &[usize]) -> bool {
        let (start, len) = (self.arena.as_ptr().addr(), self.arena.len());
        !(self.frame.objects.is_empty() && self.frame.buffers.all.is_empty())
            || addresses.iter().any(|address| address.wrapping_sub(start) < len)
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
            || self.frame.buffers.all.iter().any(|buffer| inside(buffer.bytes()))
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
