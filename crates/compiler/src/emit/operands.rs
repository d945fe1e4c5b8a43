//! Where steps find their operands, whose sizes and offsets may vary.

use super::{Emitter, OUTSIDE};
use crate::formulas::capacity;
use crate::lifetimes::Time;
use crate::place::Home;
use base::error::Result;
use base::tensor::{DType, INLINE_RANK, Layout};
use executor::control::{self, Sequence};
use executor::ranged::{RangedOperand, Replanned, Shift};
use ir::{Origin, Size, SymbolicLayout, Val, numbers};
use runtime::{BoxedStep, Loc, Operand, Place, StepVec, Target};

/// An operand whose layout may be formulas.
#[derive(Clone)]
pub struct Placed {
    pub loc: Loc,
    pub dtype: DType,
    pub layout: SymbolicLayout,
    pub padded: bool,
}

impl Placed {
    fn sizes(&self) -> impl Iterator<Item = Size> {
        self.layout.shape.iter().chain(&self.layout.strides).copied()
    }

    fn fixed(&self) -> Operand {
        let layout: Layout = self.layout.axes().map(|(size, stride)| (size.number(), stride.get() as isize)).collect();
        Operand { loc: self.loc, dtype: self.dtype, layout, padded: self.padded }
    }
}

impl Emitter<'_> {
    pub(super) fn home(&mut self, value: Val) -> Result<Home> {
        let base = self.b.base(value);
        if let Some(&home) = self.homes.get(&base) {
            return Ok(home);
        }
        let constant = self.b.hold(base)?;
        let home = Home { loc: Loc::absolute(constant.bytes().as_ptr()), buffer: OUTSIDE, alone: true };
        self.program.constants.push(constant);
        self.homes.insert(base, home);
        Ok(home)
    }

    /// The first element of a value. If its offset varies, a step in `code` finds it.
    pub(super) fn loc(&mut self, code: &mut Sequence, value: Val) -> Result<Loc> {
        let base = self.home(value)?.loc;
        let bytes = self.b.source(value).1 * self.b.dtype(value).size();
        if let Some(bytes) = bytes.known() {
            return Ok(base.plus(bytes as isize));
        }
        let slot = self.formulas.new_slot();
        let bytes = self.formulas.quantity(bytes);
        self.add_own(code, Shift { slot, base, bytes });
        Ok(Loc { slot, offset: 0 })
    }

    pub(super) fn placed(&mut self, code: &mut Sequence, value: Val) -> Result<Placed> {
        let mut layout = self.b.strided(value);
        if let Some(strides) = self.gapped.get(&value) {
            layout.strides.clone_from(strides);
        }
        let padded = self.home(value)?.alone && self.b.whole(value).is_some();
        Ok(Placed { loc: self.loc(code, value)?, dtype: self.b.dtype(value), layout, padded })
    }

    /// A value in which nothing varies.
    #[cfg(feature = "jit")]
    pub(super) fn operand(&mut self, value: Val) -> Result<Operand> {
        base::error::ensure!(self.b.source(value).1.is_known(), Internal, "an operand's offset varies");
        Ok(self.placed(&mut Sequence::default(), value)?.fixed())
    }

    /// Adds the steps that `planner` makes: now, or in the run if a layout varies.
    pub(super) fn plan(
        &mut self,
        code: &mut Sequence,
        operands: &[Placed],
        origin: &Origin,
        planner: impl Fn(Target, &[Operand]) -> Result<StepVec<BoxedStep>> + Send + Sync + 'static,
    ) -> Result<()> {
        let target = self.b.target;
        if operands.iter().flat_map(Placed::sizes).all(Size::is_known) {
            let steps = planner(target, &Vec::from_iter(operands.iter().map(Placed::fixed)));
            let steps = steps.map_err(|error| match origin.first() {
                Some(node) => error.at_node(node),
                None => error,
            })?;
            steps.into_iter().for_each(|step| self.add(code, step, origin));
            return Ok(());
        }
        let is_predictable =
            operands.iter().flat_map(|operand| &operand.layout.shape).all(|&size| capacity(self.b, size).is_some());
        self.program.is_unbounded |=
            !is_predictable || operands.iter().any(|operand| operand.layout.shape.len() > INLINE_RANK);
        let ranged = |&Placed { loc, dtype, ref layout, padded }: &Placed| {
            let axes =
                layout.axes().map(|(size, stride)| [size, stride].map(|size| self.formulas.quantity(size))).collect();
            RangedOperand { loc, dtype, axes, padded }
        };
        let operands = operands.iter().map(ranged).collect();
        let step = Replanned::new(self.program.planned, operands, is_predictable, target, Box::new(planner));
        self.program.planned += 1;
        self.add(code, target.memory.boxed(step), origin);
        Ok(())
    }

    pub(super) fn new_object(&mut self) -> usize {
        self.program.objects += 1;
        self.program.objects - 1
    }

    pub(super) fn object(&mut self, value: Val) -> usize {
        self.objects.get(&value).copied().unwrap_or_else(|| {
            let index = self.new_object();
            self.objects.insert(value, index);
            index
        })
    }

    /// Where dense values are. An object is marked if it occurs once and is not alive at the time `after`.
    pub(super) fn places(&mut self, code: &mut Sequence, values: &[Val], after: Option<Time>) -> Result<Vec<Place>> {
        let place = |&value: &Val| {
            if !self.b.is_fixed(value) {
                let last_use = after.is_some_and(|at| self.ends(value, values, at));
                return Ok(Place::Object { index: self.object(value), last_use });
            }
            let loc = self.loc(code, value)?;
            let dtype = self.b.dtype(value);
            let sizes = self.b.sizes(value);
            if sizes.iter().all(|size| size.is_known()) {
                return Ok(Place::Fixed { loc, dtype, shape: numbers(&sizes) });
            }
            let rank = sizes.len();
            let shape = *self.shapes.entry(sizes).or_insert_with_key(|sizes| {
                let slots: Vec<usize> = sizes.iter().map(|_| self.formulas.new_slot()).collect();
                slots.iter().zip(sizes).for_each(|(&slot, &size)| self.formulas.mirror(slot, size));
                slots[0]
            });
            Ok(Place::Ranged { loc, dtype, shape, rank })
        };
        values.iter().map(place).collect()
    }

    pub(super) fn ends(&self, value: Val, among: &[Val], after: Time) -> bool {
        !self.lifetimes.spans(value).meets(after, after + 1)
            && among.iter().filter(|&&other| other == value).count() == 1
    }

    pub(super) fn index(&mut self, code: &mut Sequence, value: Val) -> Result<control::Index> {
        Ok(control::Index { loc: self.loc(code, value)?, dtype: self.b.dtype(value) })
    }

    /// The count of a table's rows, and the bytes from one to the next.
    pub(super) fn rows(&mut self, table: Val) -> [runtime::Quantity; 2] {
        let layout = self.b.strided(table);
        [layout.shape[0], layout.strides[0] * self.b.dtype(table).size()].map(|size| self.formulas.quantity(size))
    }

    pub(super) fn row(
        &mut self,
        code: &mut Sequence,
        table: Val,
        index: Val,
    ) -> Result<control::DynamicRow<runtime::Quantity>> {
        let [len, stride] = self.rows(table);
        Ok(control::DynamicRow { table: self.loc(code, table)?, index: self.index(code, index)?, len, stride })
    }
}
