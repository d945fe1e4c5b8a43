//! Where the elements of values are, and how they move between memory and registers.
//!
//! A view, a concatenation or a padding only lists elements in a new order. Instructions are added when something needs
//! certain elements side by side in a register.

use super::Translator;
use crate::jit::arithmetic::{has_vectors, type_of};
use crate::jit::code::{Kind, Op, Reg, Value};
use crate::jit::cost_model::vectors;
use base::error::Result;
use base::tensor::{ALIGN, DType, Layout};
use ir::Val;

/// The most instructions before the loop, past which vectors that never change are still put together in it.
const MOST_HOISTED: usize = 256;

/// Memory from an address on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub base: Reg,
    pub offset: i32,
    /// The offset up to which the bytes belong to the same tensor, so that a vector may reach past its last element.
    pub end: i32,
    /// Whether it holds the same from before the loop to its end.
    pub is_invariant: bool,
}

impl Region {
    pub fn at(base: Reg, offset: i32) -> Self {
        Self { base, offset, end: i32::MIN, is_invariant: false }
    }

    pub fn plus(self, bytes: isize) -> Self {
        Self { offset: self.offset + bytes as i32, ..self }
    }

    /// The elements of a tensor that starts here, in row-major order.
    pub fn elements(self, dtype: DType, layout: &Layout) -> Vec<Element> {
        offsets(layout).into_iter().map(|offset| Element::Memory(self.plus(offset * dtype.size() as isize))).collect()
    }

    /// So many 32-bit lanes, or all those of their register if the tensor has them.
    fn widened(self, lanes: usize) -> usize {
        let width = Kind::F32.lanes(lanes).width();
        if self.offset + 4 * width as i32 <= self.end { width } else { lanes }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// Its bits.
    Constant(u64),
    /// Memory may be used again once its value is dead, so this lasts for one instruction unless it is invariant.
    Memory(Region),
    Lane(Reg, u8),
}

/// The offset of each element, in row-major order.
pub fn offsets(layout: &Layout) -> Vec<isize> {
    let along = |starts: Vec<isize>, (size, stride): (usize, isize)| {
        starts.into_iter().flat_map(|start| (0..size as isize).map(move |position| start + position * stride)).collect()
    };
    layout.axes().filter(|&(size, _)| size != 1).fold(vec![0], along)
}

/// The elements of these registers, one after another.
pub fn lanes_of(values: &[Value]) -> Vec<Element> {
    values.iter().flat_map(|value| (0..value.ty.lanes).map(|lane| Element::Lane(value.reg, lane))).collect()
}

/// The elements that these bytes hold.
pub fn constants(dtype: DType, bytes: &[u8]) -> Vec<Element> {
    let bits = |element: &[u8]| match element.len() {
        4 => bytemuck::pod_read_unaligned::<u32>(element).into(),
        8 => bytemuck::pod_read_unaligned::<u64>(element),
        _ => element[0].into(),
    };
    bytes.chunks(dtype.size()).map(|element| Element::Constant(bits(element))).collect()
}

impl Translator<'_> {
    /// A value's place in memory, and its layout there.
    pub(super) fn home(&mut self, value: Val) -> Result<(Region, Layout)> {
        let operand = self.emitter.operand(value)?;
        let mut region = self.region(operand.loc, self.is_invariant(value));
        let base = self.emitter.ir().base(value);
        if !self.emitter.ir().is_ranged(base) {
            let whole = self.emitter.operand(base)?;
            let bytes = self.emitter.ir().bytes(base);
            let bytes = if whole.padded { bytes.next_multiple_of(ALIGN) } else { bytes };
            let rest = (whole.loc.offset + bytes).wrapping_sub(operand.loc.offset);
            if whole.layout.is_dense() {
                region.end = region.offset + rest.min(1 << 30) as i32;
            }
        }
        Ok((region, operand.layout))
    }

    /// The elements that are at a value's place.
    pub(super) fn in_memory(&mut self, value: Val) -> Result<Vec<Element>> {
        let (region, layout) = self.home(value)?;
        Ok(region.elements(self.emitter.ir().dtype(value), &layout))
    }

    /// The elements of a value, for use in the present instruction.
    pub(super) fn read(&mut self, value: Val) -> Result<Vec<Element>> {
        let ir = self.emitter.ir();
        if ir.is_const(value) {
            return Ok(constants(ir.dtype(value), self.emitter.constant(value)?.bytes()));
        }
        let (base, start) = ir.source(value);
        let Some(held) = self.held.get(&base) else { return self.in_memory(value) };
        Ok(offsets(&ir.layout(value))
            .into_iter()
            .map(|offset| held[(start.get() as isize + offset) as usize])
            .collect())
    }

    /// The same, of a value whose elements each fill a vector. Past a few, loads do that better than shuffles.
    pub(super) fn read_to_spread(&mut self, value: Val) -> Result<Vec<Element>> {
        // AVX2 has too few registers to keep many.
        let most = if self.model.lanes > 8 { 64 } else { 8 };
        let ir = self.emitter.ir();
        let is_many = |held: &Vec<Element>| held.len() > most && ir.len(value) > most;
        if ir.dtype(value) == DType::Bool
            || ir.layout(value).reach() == (0, 0)
            || !self.held.get(&ir.base(value)).is_some_and(is_many)
        {
            return self.read(value);
        }
        self.spill(value)?;
        self.in_memory(value)
    }

    /// The elements of a value, none of them in memory that may change.
    pub(super) fn read_now(&mut self, value: Val) -> Result<Vec<Element>> {
        let elements = self.read(value)?;
        if !matches!(elements[0], Element::Memory(Region { is_invariant: false, .. })) {
            return Ok(elements);
        }
        let ir = self.emitter.ir();
        let dtype = ir.dtype(value);
        let ranges = vectors(ir.dims(value), self.model.lanes_for(dtype, elements.len()));
        Ok(lanes_of(&Vec::from_iter(ranges.into_iter().map(|range| self.pack(dtype, &elements[range])))))
    }

    pub(super) fn read_scalar(&mut self, value: Val) -> Result<Value> {
        let element = self.read(value)?[0];
        Ok(self.scalar(self.emitter.ir().dtype(value), element))
    }

    /// Gives a value that is no view its elements, which do not lie in memory that may change.
    pub(super) fn write(&mut self, base: Val, elements: Vec<Element>) -> Result<()> {
        if !self.model.registers.contains(&base) {
            return self.store_home(base, &elements);
        }
        self.held.insert(base, elements);
        Ok(())
    }

    /// Puts a value in its place in the arena, if it is in registers.
    pub(super) fn spill(&mut self, value: Val) -> Result<()> {
        let base = self.emitter.ir().base(value);
        self.held.get(&base).cloned().map_or(Ok(()), |elements| self.store_home(base, &elements))
    }

    pub(super) fn store_home(&mut self, base: Val, elements: &[Element]) -> Result<()> {
        let (region, layout) = self.home(base)?;
        self.store(region, self.emitter.ir().dtype(base), &layout, elements);
        Ok(())
    }

    /// Stores a tensor's elements in order. A vector may reach into the next, or up to the region's end.
    pub(super) fn store(&mut self, region: Region, dtype: DType, layout: &Layout, elements: &[Element]) {
        let places = offsets(layout);
        let is_apart = |pair: &[Element]| matches!(pair, [Element::Lane(a, _), Element::Lane(b, _)] if a != b);
        let is_scalar =
            dtype == DType::Bool || !has_vectors(dtype) || elements.len() <= 4 && elements.windows(2).all(is_apart);
        for range in vectors(&layout.shape, if is_scalar { 1 } else { self.model.lanes }) {
            let mut start = range.start;
            for run in places[range].chunk_by(|a, b| a + 1 == *b) {
                let place = region.plus(run[0] * dtype.size() as isize);
                let mut value = self.pack_plainly(dtype, &elements[start..][..run.len()]);
                if run.len() > 1 {
                    value.ty.lanes = place.widened(run.len()) as u8;
                }
                let op = if dtype == DType::Bool { Op::StoreByte } else { Op::Store };
                self.code.effect(op(place.offset), value.ty, &[place.base, value.reg]);
                start += run.len();
            }
        }
    }

    /// One element in a register. A bool may be a mask.
    pub(super) fn scalar(&mut self, dtype: DType, element: Element) -> Value {
        let ty = type_of(dtype, 1);
        match element {
            Element::Constant(bits) => self.code.constant(ty, bits),
            Element::Memory(Region { base, offset, is_invariant, .. }) => {
                let op = if dtype == DType::Bool { Op::LoadByte } else { Op::Load };
                self.code.load(op(offset), ty, base, is_invariant)
            }
            Element::Lane(reg, _) if self.code.value(reg).ty.kind.is_general() => Value { reg, ty },
            Element::Lane(reg, lane) => {
                let reg = self.shuffle(&[Some((reg, lane))]);
                match dtype {
                    DType::Bool => Value { reg, ty: self.code.value(reg).ty.words().kind.scalar() },
                    DType::I32 => self.code.compute(Op::Transfer, ty, &[reg]),
                    _ => Value { reg, ty },
                }
            }
        }
    }

    /// As [`Self::pack`], with exactly the type that [`type_of`] gives.
    pub(super) fn pack_plainly(&mut self, dtype: DType, elements: &[Element]) -> Value {
        let value = self.pack(dtype, elements);
        if dtype == DType::Bool && elements.len() == 1 { self.code.as_integer(value) } else { value }
    }

    /// A register whose first lanes are these elements.
    pub(super) fn pack(&mut self, dtype: DType, elements: &[Element]) -> Value {
        let ty = type_of(dtype, elements.len());
        if let &[element] = elements {
            return self.scalar(dtype, element);
        }
        if let (Element::Memory(first), true) = (elements[0], dtype != DType::Bool) {
            let lies_at =
                |step: isize| (0..).zip(elements).all(|(lane, x)| *x == Element::Memory(first.plus(lane * step)));
            if lies_at(0) {
                return self.code.load(Op::Broadcast(first.offset), ty, first.base, false);
            }
            if lies_at(4) {
                let whole = ty.kind.lanes(first.widened(elements.len()));
                return Value { ty, ..self.code.load(Op::Load(first.offset), whole, first.base, false) };
            }
        }
        let word = |element: &Element| match *element {
            Element::Constant(bits) if dtype == DType::Bool => Some((bits as u32).wrapping_neg()),
            Element::Constant(bits) => Some(bits as u32),
            _ => None,
        };
        let constant = elements.iter().find_map(word).map(|some| {
            self.code.vector_constant(ty.kind, &Vec::from_iter(elements.iter().map(|x| word(x).unwrap_or(some))))
        });
        let mut lanes = vec![None; elements.len()];
        for (position, &element) in elements.iter().enumerate() {
            lanes[position] = match element {
                _ if lanes[position].is_some() => continue,
                Element::Constant(_) => constant.map(|constant| (constant.reg, position as u8)),
                Element::Lane(reg, lane) if !self.code.value(reg).ty.kind.is_general() => Some((reg, lane)),
                Element::Memory(region) if dtype != DType::Bool => {
                    self.load_around(region, elements, ty.kind, &mut lanes);
                    continue;
                }
                _ => {
                    let integer = self.scalar(dtype, element);
                    let word = match dtype {
                        DType::Bool => self.code.as_mask(integer, Kind::W32.scalar()),
                        _ => self.code.compute(Op::Transfer, Kind::W32.scalar(), &[integer.reg]),
                    };
                    Some((word.reg, 0))
                }
            };
        }
        Value { reg: self.shuffle(&lanes), ty }
    }

    /// Loads a vector that holds the element at `region`, and notes where in it each of `elements` is that it holds.
    fn load_around(&mut self, region: Region, elements: &[Element], kind: Kind, lanes: &mut [Option<(Reg, u8)>]) {
        let bytes = 4 * self.model.lanes as i32;
        let offset_of = |position: usize| match elements[position] {
            Element::Memory(other)
                if lanes[position].is_none() && other == Region { offset: other.offset, ..region } =>
            {
                Some((position, other.offset))
            }
            _ => None,
        };
        let mut near: Vec<(usize, i32)> = (0..elements.len()).filter_map(offset_of).collect();
        // Without an end, the memory between two elements may be another tensor's, but it can be read.
        let start = near
            .iter()
            .map(|pair| pair.1)
            .filter(|&offset| region.offset - offset < bytes)
            .min()
            .unwrap_or(region.offset);
        near.retain(|&(_, offset)| (start..start + bytes).contains(&offset));
        let count = near.iter().map(|&(_, offset)| (offset - start) as usize / 4 + 1).max().unwrap_or(1);
        let is_hoisted = region.is_invariant && self.code.hoisted() < MOST_HOISTED;
        let (op, loaded) = match count {
            1 => (Op::Broadcast(start), elements.len()),
            _ => (Op::Load(start), Region { offset: start, ..region }.widened(count)),
        };
        let vector = self.code.load(op, kind.lanes(loaded), region.base, is_hoisted);
        for (position, offset) in near {
            lanes[position] =
                Some((vector.reg, if count == 1 { position as u8 } else { ((offset - start) / 4) as u8 }));
        }
    }
}
