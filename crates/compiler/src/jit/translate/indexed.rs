//! Gathers and scatters of a few elements, as loads and stores. The table stays in memory.

use foldhash::HashMap;

use super::Translator;
use super::elements::{Element, Region, lanes_of, offsets};
use crate::jit::arithmetic::apply;
use crate::jit::code::{Kind, Op, Relation, Value};
use base::error::Result;
use base::tensor::{DType, Layout};
use ir::{InstId, Val};
use kernels::{Func, IndexMode, Indexing};

/// An element of the table that an index names.
#[derive(Clone, Copy)]
struct Access {
    /// It lies in the table whatever the index is.
    place: Region,
    /// Whether the index is in range, unless the code has already left the loop if it is not.
    is_valid: Option<Value>,
}

impl Translator<'_> {
    pub(super) fn gather(&mut self, id: InstId, indexing: Indexing, inputs: &[Val], out: Val) -> Result<()> {
        let dtype = self.emitter.ir().dtype(out);
        let mut elements = Vec::new();
        for access in self.accesses(id, indexing, [inputs[0], inputs[1], out])? {
            let element = self.scalar(dtype, Element::Memory(access.place));
            let zero = self.code.constant(element.ty, 0);
            elements.push(self.if_valid(access.is_valid, element, zero));
        }
        self.write(out, lanes_of(&elements))
    }

    /// `combine` cannot fail.
    pub(super) fn scatter(
        &mut self,
        id: InstId,
        indexing: Indexing,
        combine: Option<Func>,
        inputs: &[Val],
        out: Val,
    ) -> Result<()> {
        let dtype = self.emitter.ir().dtype(out);
        let accesses = self.accesses(id, indexing, [out, inputs[1], inputs[2]])?;
        self.moves(&inputs[..1], &[out], &HashMap::default(), None)?;
        for (access, update) in accesses.into_iter().zip(self.read_now(inputs[2])?) {
            let old = self.scalar(dtype, Element::Memory(access.place));
            let update = self.pack_plainly(dtype, &[update]);
            let new = combine.map_or(update, |func| apply(&mut self.code, func, &[old, update], dtype, dtype));
            let new = self.if_valid(access.is_valid, new, old);
            self.store(access.place, dtype, &Layout::dense(&[]), &lanes_of(&[new]));
        }
        Ok(())
    }

    fn if_valid(&mut self, is_valid: Option<Value>, valid: Value, otherwise: Value) -> Value {
        is_valid.map_or(valid, |is_valid| self.code.select(is_valid, valid, otherwise))
    }

    fn both(&mut self, first: Option<Value>, second: Value) -> Option<Value> {
        Some(first.map_or(second, |first| self.code.binary(Op::And, first, second)))
    }

    /// The access to the table, which is not empty, for each element of the slices.
    fn accesses(&mut self, id: InstId, indexing: Indexing, [table, indices, slices]: [Val; 3]) -> Result<Vec<Access>> {
        let ir = self.emitter.ir();
        let index_dtype: DType = ir.dtype(indices);
        let tuples = Layout::dense(ir.dims(indices));
        let depth = tuples.shape[ir.rank(slices)];
        let layout = ir.layout(table);
        let [along_table, along_indices] = indexing.layouts(&layout, &tuples, ir.dims(slices));
        let element_bytes = ir.dtype(table).size() as isize;
        let start = self.emitter.operand(table)?.loc;

        // The bytes that each tuple adds to an address, and whether it is in range.
        let mut resolved = Vec::new();
        let mut all_valid = None;
        for tuple in self.read(indices)?.chunks(depth) {
            let mut offset = self.code.integer(0);
            let mut is_valid = None;
            for (&index, (size, stride)) in tuple.iter().zip(layout.axes().skip(indexing.axis)) {
                let index = self.scalar(index_dtype, index);
                let index = self.code.convert(index, Kind::I64);
                let position = self.position(indexing.mode, index, size);
                let size = self.code.integer(size as i64);
                let is_inside = self.code.compare(Relation::BelowUnsigned, position, size);
                is_valid = self.both(is_valid, is_inside);
                all_valid = self.both(all_valid, is_inside);
                let distance = self.code.with(Op::Mul, position, (stride * element_bytes) as i64);
                offset = self.code.binary(Op::Add, offset, distance);
            }
            let is_valid = is_valid.filter(|_| !indexing.mode.can_fail());
            let zero = self.code.integer(0);
            resolved.push((self.if_valid(is_valid, offset, zero), is_valid));
        }
        if let Some(all_valid) = all_valid.filter(|_| indexing.mode.can_fail()) {
            self.require(all_valid, id)?;
        }

        let mut accesses = Vec::new();
        for (element, first_index) in offsets(&along_table).into_iter().zip(offsets(&along_indices)) {
            let (offset, is_valid) = resolved[first_index as usize / depth];
            let at_zero = self.region(start.plus(element * element_bytes), self.is_invariant(table));
            let base = self.code.binary(Op::Add, self.code.value(at_zero.base), offset);
            accesses.push(Access { place: Region::at(base.reg, at_zero.offset), is_valid });
        }
        Ok(accesses)
    }

    /// As [`IndexMode::position`], before the check of the range.
    fn position(&mut self, mode: IndexMode, index: Value, size: usize) -> Value {
        if mode != IndexMode::FromEnd {
            return index;
        }
        let zero = self.code.integer(0);
        let is_negative = self.code.compare(Relation::Below, index, zero);
        let from_end = self.code.with(Op::Add, index, size as i64);
        self.code.select(is_negative, from_end, index)
    }
}
