//! The steps of a program whose sizes vary. Sizes lie in the frame's slots, and formulas keep them up to date.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::control::Index;
use base::error::{Error, Result, ensure};
use base::limits::Account;
use base::sort::ColdSort;
use base::tensor::{DType, Dims, Layout, byte_size};
use runtime::{
    BoxedStep, Formula, Frame, Interval, Loc, Operand, PlannedSteps, Quantity, Relation, Step, StepVec, Target,
};

/// An operand whose sizes and strides may vary.
pub struct RangedOperand {
    pub loc: Loc,
    pub dtype: DType,
    pub axes: SmallVec<[[Quantity; 2]; 4]>,
    pub padded: bool,
}

impl RangedOperand {
    fn at(&self, slots: &[usize]) -> Result<Operand> {
        let axis = |[size, stride]: &[Quantity; 2]| (size.get(slots) as usize, stride.get(slots) as isize);
        let layout: Layout = self.axes.iter().map(axis).collect();
        byte_size(self.dtype, &layout.shape)?;
        Ok(Operand { loc: self.loc, dtype: self.dtype, layout, padded: self.padded })
    }
}

/// Makes the steps for some operands, in the target's memory.
pub type Planner = Box<dyn Fn(Target, &[Operand]) -> Result<StepVec<BoxedStep>> + Send + Sync>;

/// Plans its steps again whenever a size of its operands has changed, so that each size gets the kernels that a program
/// for that size alone would choose.
pub struct Replanned {
    /// Its entry of [`Frame::planned`].
    entry: usize,
    operands: Vec<RangedOperand>,
    /// The slots that the operands' layouts read.
    sizes: SmallVec<[usize; 4]>,
    /// Whether they hold sizes that fit each other even before a run has measured them.
    is_predictable: bool,
    target: Target,
    planner: Planner,
}

impl Replanned {
    pub fn new(
        entry: usize,
        operands: Vec<RangedOperand>,
        is_predictable: bool,
        target: Target,
        planner: Planner,
    ) -> Self {
        let quantities = operands.iter().flat_map(|operand| operand.axes.iter().flatten());
        let mut sizes: SmallVec<_> = quantities
            .filter_map(|quantity| if let Quantity::Slot(slot) = quantity { Some(*slot) } else { None })
            .collect();
        sizes.cold_sort();
        sizes.dedup();
        Self { entry, operands, sizes, is_predictable, target, planner }
    }

    #[inline(never)]
    fn update(&self, frame: &mut Frame) -> Result<()> {
        let sizes = self.sizes.iter().map(|&slot| frame.slots[slot]);
        let entry = &mut frame.planned[self.entry];
        if let Some(planned) = entry.as_mut().filter(|planned| planned.sizes.iter().copied().eq(sizes.clone())) {
            planned.generation = frame.generation;
            return Ok(());
        }
        *entry = None;
        // SAFETY: the steps go to `Frame::planned`, which is dropped before the pool, and the pool is boxed.
        let memory = unsafe { frame.pool.get_or_insert_default().memory() };
        let sizes = memory.collect(sizes);
        let operands = memory.try_collect(self.operands.iter().map(|operand| operand.at(&frame.slots)))?;
        let steps = (self.planner)(Target { memory, ..self.target }, &operands)?;
        for step in &steps {
            reserve_scratch(frame, step.scratch())?;
            step.prepare(frame)?;
        }
        frame.planned[self.entry] = Some(PlannedSteps { generation: frame.generation, sizes, steps });
        Ok(())
    }
}

#[inline]
fn reserve_scratch(frame: &mut Frame, bytes: usize) -> Result<()> {
    if bytes > frame.scratch.len() {
        let _entered = frame.buffers.account.as_ref().map(Account::enter);
        frame.scratch.grow(bytes)?;
    }
    Ok(())
}

impl Step for Replanned {
    fn prepare(&self, frame: &mut Frame) -> Result<()> {
        if self.is_predictable { self.update(frame) } else { Ok(()) }
    }

    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        if frame.planned[self.entry].as_ref().is_none_or(|planned| planned.generation != frame.generation) {
            self.update(frame)?;
        }
        let steps = frame.planned[self.entry].as_ref().map_or(&[][..], |planned| &planned.steps);
        // SAFETY: the steps lie in the pool, and only this step replaces them. They were planned for the present sizes,
        // for which the compiler's guards and checks make the operands valid, and `update` reserved their scratch.
        unsafe { (*std::ptr::from_ref(steps)).iter().try_for_each(|step| step.run(frame)) }
    }
}

/// Points a slot at an operand whose offset varies, which then needs no new steps.
pub struct Shift {
    pub slot: usize,
    pub base: Loc,
    pub bytes: Quantity,
}

impl Step for Shift {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let Loc { slot, offset } = self.base.plus(self.bytes.get(&frame.slots) as isize);
        frame.slots[self.slot] = frame.slots[slot].wrapping_add(offset);
        Ok(())
    }
}

/// Makes one of [`Frame::buffers`] large enough, and points its slot at it.
pub struct Reserve {
    pub buffer: usize,
    pub slot: usize,
    pub bytes: Quantity,
}

impl Step for Reserve {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let bytes = self.bytes.get(&frame.slots) as usize;
        if bytes > frame.buffers.all[self.buffer].len() {
            frame.buffers.grow(self.buffer, bytes)?;
        }
        frame.slots[self.slot] = frame.buffers.all[self.buffer].as_ptr().expose_provenance();
        Ok(())
    }
}

/// Makes the scratch large enough for the next step.
pub struct ReserveScratch(pub Quantity);

impl Step for ReserveScratch {
    fn prepare(&self, frame: &mut Frame) -> Result<()> {
        reserve_scratch(frame, self.0.get(&frame.slots).max(0) as usize)
    }

    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        self.prepare(frame)
    }
}

/// Logs bytes of a lent buffer before they are overwritten.
pub struct Announce {
    pub loc: Loc,
    pub bytes: Quantity,
}

impl Step for Announce {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the frame has the slot, by the contract of `Step::run`.
        frame.buffers.save(unsafe { frame.at(self.loc) }, self.bytes.get(&frame.slots) as usize)
    }
}

/// The formulas that depend on some symbols. They are known only when the whole program is.
pub type Dependents = Arc<OnceLock<Vec<Formula>>>;

fn propagate(frame: &mut Frame, dependents: &Dependents) {
    Formula::evaluate(dependents.get().map_or(&[], Vec::as_slice), &mut frame.slots);
    frame.generation += 1;
}

/// Gives a symbol the value of an integer.
pub struct Measure {
    pub integer: Index,
    pub slot: usize,
    pub range: Interval,
    pub dependents: Dependents,
}

impl Step for Measure {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        // SAFETY: the integer is an operand of this step, so the contract of `Step::run` makes it valid in `frame`.
        let value = unsafe { self.integer.read(frame) };
        ensure!(self.range.contains(value), Failed, "{value} is out of range for a size");
        if std::mem::replace(&mut frame.slots[self.slot], value as usize) != value as usize {
            propagate(frame, &self.dependents);
        }
        Ok(())
    }
}

/// Gives symbols the values of other sizes, all at once.
pub struct MoveSizes {
    /// Each size, a slot to hold it meanwhile, and the symbol's slot.
    pub moves: Vec<(Quantity, usize, usize)>,
    pub dependents: Dependents,
}

impl Step for MoveSizes {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let slots = &mut frame.slots;
        self.moves.iter().for_each(|&(size, aside, _)| slots[aside] = size.get(slots) as usize);
        if self.moves.iter().any(|&(_, aside, symbol)| slots[aside] != slots[symbol]) {
            self.moves.iter().for_each(|&(_, aside, symbol)| slots[symbol] = slots[aside]);
            propagate(frame, &self.dependents);
        }
        Ok(())
    }
}

/// Fails unless a size is as required.
pub struct Check {
    pub relation: Relation,
    pub size: Quantity,
    pub error: Error,
    /// The shapes to put in front of the error.
    pub shapes: Vec<Vec<Quantity>>,
}

impl Step for Check {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        if self.relation.holds(self.size.get(&frame.slots)) {
            return Ok(());
        }
        let shown =
            |shape: &Vec<Quantity>| Dims(&Vec::from_iter(shape.iter().map(|size| size.get(&frame.slots)))).to_string();
        let shapes: Vec<String> = self.shapes.iter().map(shown).collect();
        Err(if shapes.is_empty() { self.error.clone() } else { self.error.clone().within(shapes.join(" x ")) })
    }
}

/// Writes sizes as the elements of a tensor.
pub struct WriteSizes {
    pub sizes: Vec<Quantity>,
    pub to: Loc,
    pub dtype: DType,
}

impl Step for WriteSizes {
    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        for (position, size) in self.sizes.iter().enumerate() {
            let size = size.get(&frame.slots);
            ensure!(self.dtype != DType::I32 || i32::try_from(size).is_ok(), Failed, "the size {size} needs int64");
            // SAFETY: the output has an element of its dtype for each size, and is valid by the contract of `Step::run`.
            unsafe {
                match self.dtype {
                    DType::I32 => *frame.at::<i32>(self.to).add(position) = size as i32,
                    DType::F32 => *frame.at::<f32>(self.to).add(position) = size as f32,
                    DType::F64 => *frame.at::<f64>(self.to).add(position) = size as f64,
                    _ => *frame.at::<i64>(self.to).add(position) = size,
                }
            }
        }
        Ok(())
    }
}
