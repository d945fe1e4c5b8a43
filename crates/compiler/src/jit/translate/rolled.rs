//! Elementwise primitives and copies that are too large for registers, as loops from memory to memory.

use super::Translator;
use super::elements::{Element, Region, constants};
use super::maps::Map;
use crate::jit::code::{Op, Relation, Value};
use crate::jit::cost_model::{expression, vectors};
use base::error::Result;
use base::tensor::{DType, Layout};
use ir::{Inst, Prim, Val};
use kernels::Expr;

/// An operand of a loop over memory.
#[derive(Clone)]
struct Stream {
    dtype: DType,
    /// The first element. Only an input whose elements are all the same is not in memory.
    first: Element,
    layout: Layout,
}

impl Stream {
    /// The same, so many places further along an axis.
    fn advanced(&self, axis: usize, places: usize) -> Self {
        let Element::Memory(region) = self.first else { return self.clone() };
        Self { first: Element::Memory(region.plus(self.step(axis) * places as isize)), ..self.clone() }
    }

    /// The bytes between neighbours along an axis.
    fn step(&self, axis: usize) -> isize {
        self.layout.strides[axis] * self.dtype.size() as isize
    }
}

impl Translator<'_> {
    fn stream(&mut self, value: Val) -> Result<Stream> {
        let ir = self.emitter.ir();
        let (dtype, layout) = (ir.dtype(value), ir.layout(value));
        let (base, start) = ir.source(value);
        if layout.reach() == (0, 0) {
            if let Some(held) = self.held.get(&base) {
                return Ok(Stream { dtype, first: held[start.get() as usize], layout });
            }
            if ir.is_const(value) && ir.len(base) == 1 && ir.dtype(base) == dtype {
                return Ok(Stream { dtype, first: constants(dtype, self.emitter.constant(base)?.bytes())[0], layout });
            }
        }
        self.spill(value)?;
        let (region, layout) = self.home(value)?;
        Ok(Stream { dtype, first: Element::Memory(Region::at(region.base, region.offset)), layout })
    }

    pub(super) fn rolled(&mut self, prim: &Prim, inst: &Inst) -> Result<()> {
        let operands = inst.inputs.iter().chain(&inst.outputs);
        let mut streams = operands.map(|&value| self.stream(value)).collect::<Result<Vec<_>>>()?;
        if let Some(expr) = expression(self.emitter.ir(), inst) {
            self.sweep(Some(&expr), streams);
            return Ok(());
        }
        let mut out = streams.remove(inst.inputs.len());
        let axis = match *prim {
            Prim::Concat(axis) => axis,
            Prim::Pad(padding) => {
                let margin = |len: usize| {
                    let mut layout = streams[0].layout.clone();
                    layout.shape[padding.axis] = len;
                    layout.strides.fill(0);
                    Stream { layout, ..streams[1].clone() }
                };
                streams = vec![margin(padding.before), streams[0].clone(), margin(padding.after)];
                padding.axis
            }
            _ => 0,
        };
        for piece in streams {
            out.layout.shape.clone_from(&piece.layout.shape);
            let next = out.advanced(axis, piece.layout.shape[axis]);
            // A piece that starts at its place was made there.
            if !piece.layout.is_empty() && piece.first != out.first {
                self.sweep(None, vec![piece, out]);
            }
            out = next;
        }
        Ok(())
    }

    /// Computes an expression of the first streams into the others, or copies one to another.
    fn sweep(&mut self, expr: Option<&Expr>, mut streams: Vec<Stream>) {
        let mut layouts: Vec<Layout> = streams.iter().map(|stream| stream.layout.clone()).collect();
        Layout::merge_axes(&mut layouts);
        streams.iter_mut().zip(layouts).for_each(|(stream, layout)| stream.layout = layout);
        self.sweep_from(0, expr, &streams);
    }

    fn sweep_from(&mut self, axis: usize, expr: Option<&Expr>, streams: &[Stream]) {
        let shape = &streams[0].layout.shape;
        let len = shape[axis];
        if axis + 1 < shape.len() {
            return self.repeat(len, axis, 1, streams, &|t, streams| t.sweep_from(axis + 1, expr, streams));
        }
        let group = 4 * self.model.lanes;
        let groups = if len < 2 * group { 0 } else { len / group };
        if groups > 0 {
            self.repeat(groups, axis, group, streams, &|t, streams| t.sweep_line(expr, streams, group));
        }
        let rest: Vec<Stream> = streams.iter().map(|stream| stream.advanced(axis, groups * group)).collect();
        if len > groups * group {
            self.sweep_line(expr, &rest, len - groups * group);
        }
    }

    /// Straight code for so many elements along the last axis. All loads come first, since an output may be an input.
    fn sweep_line(&mut self, expr: Option<&Expr>, streams: &[Stream], len: usize) {
        let line = |stream: &Stream| Layout::from_iter([(len, stream.layout.strides[stream.layout.strides.len() - 1])]);
        let elements = |stream: &Stream| match stream.first {
            Element::Memory(region) => region.elements(stream.dtype, &line(stream)),
            only => vec![only; len],
        };
        let (inputs, outputs) = streams.split_at(streams.len() - expr.map_or(1, |expr| expr.outputs.len()));
        let results = match expr {
            Some(expr) => {
                let map = Map { expr: expr.clone(), inputs: inputs.iter().map(|x| (x.dtype, elements(x))).collect() };
                let positions = Vec::from_iter(vectors(&[len], self.model.lanes).into_iter().map(Vec::from_iter));
                self.evaluate(&map, &positions).iter().map(|values| super::lanes_of(values)).collect()
            }
            None => vec![elements(&inputs[0])],
        };
        for (output, elements) in outputs.iter().zip(results) {
            let Element::Memory(region) = output.first else { unreachable!("an output is in memory") };
            self.store(region, output.dtype, &line(output), &elements);
        }
    }

    /// Adds a loop of at least one trip, each of which moves the streams so many places along an axis.
    fn repeat(
        &mut self,
        trips: usize,
        axis: usize,
        places: usize,
        streams: &[Stream],
        body: &dyn Fn(&mut Self, &[Stream]),
    ) {
        // Streams that move together share a pointer.
        let mut pointers: Vec<(Value, isize, Value)> = Vec::new();
        let mut moving = streams.to_vec();
        for stream in &mut moving {
            let step = stream.step(axis) * places as isize;
            let (Element::Memory(region), true) = (&mut stream.first, step != 0) else { continue };
            let start = self.code.value(region.base);
            let shared = pointers.iter().position(|pointer| (pointer.0, pointer.1) == (start, step));
            if shared.is_none() {
                pointers.push((start, step, self.code.variable_from(start)));
            }
            region.base = pointers[shared.unwrap_or(pointers.len() - 1)].2.reg;
        }
        let (start, step, last) = pointers[pointers.len() - 1];
        let end = self.code.with(Op::Add, start, step as i64 * trips as i64);
        let top = self.code.label();
        let scope = self.code.enter_scope();
        self.code.depth += 1;
        self.code.control(Op::Label(top));
        body(self, &moving);
        let advance =
            |&(_, step, pointer): &(Value, isize, Value)| (pointer, self.code.with(Op::Add, pointer, step as i64));
        let advanced: Vec<(Value, Value)> = pointers.iter().map(advance).collect();
        self.code.assign(&advanced);
        let is_over = self.code.compare(Relation::Equal, last, end);
        self.code.jump_if(is_over, false, top);
        self.code.depth -= 1;
        self.code.leave_scope(scope);
    }
}
