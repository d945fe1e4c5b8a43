//! Gathers and scatters of a few elements, as loads and stores. The table stays in memory.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value, types};

use super::{Translator, offsets};
use crate::jit::arithmetic::{apply, constant, type_of};
use base::error::Result;
use base::tensor::{DType, Layout};
use ir::{InstId, Val};
use kernels::{Func, IndexMode, Indexing};

/// An element of the table that an index names.
#[derive(Clone, Copy)]
struct Access {
    /// It lies in the table whatever the index is.
    address: Value,
    /// Whether the index is in range, unless the code has already left the loop if it is not.
    is_valid: Option<Value>,
}

impl Translator<'_, '_> {
    pub(super) fn gather(&mut self, id: InstId, indexing: Indexing, inputs: &[Val], out: Val) -> Result<()> {
        let dtype = self.emitter.ir().dtype(out);
        let mut elements = Vec::new();
        for access in self.accesses(id, indexing, [inputs[0], inputs[1], out])? {
            let element = self.f.ins().load(type_of(dtype), MemFlagsData::trusted(), access.address, 0);
            let zero = constant(self.f, dtype, &[0; 8][..dtype.size()]);
            elements.push(self.if_valid(access, element, zero));
        }
        self.write(out, &elements)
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
        self.moves(&inputs[..1], &[out], None)?;
        for (access, update) in accesses.into_iter().zip(self.read(inputs[2])?) {
            let old = self.f.ins().load(type_of(dtype), MemFlagsData::trusted(), access.address, 0);
            let new = combine.map_or(update, |func| apply(self.f, func, &[old, update], dtype));
            let new = self.if_valid(access, new, old);
            self.store_at(access.address, &[new]);
        }
        Ok(())
    }

    fn if_valid(&mut self, access: Access, valid: Value, otherwise: Value) -> Value {
        access.is_valid.map_or(valid, |is_valid| self.f.ins().select(is_valid, valid, otherwise))
    }

    /// The access to the table, which is not empty, for each element of the slices.
    fn accesses(&mut self, id: InstId, indexing: Indexing, [table, indices, slices]: [Val; 3]) -> Result<Vec<Access>> {
        let ir = self.emitter.ir();
        let is_narrow = ir.dtype(indices) == DType::I32;
        let tuples = Layout::dense(ir.dims(indices));
        let depth = tuples.shape[ir.rank(slices)];
        let layout = ir.layout(table);
        let [along_table, along_indices] = indexing.layouts(&layout, &tuples, ir.dims(slices));
        let element_bytes = ir.dtype(table).size() as isize;
        let start = self.emitter.operand(table)?.loc;

        // The bytes that each tuple adds to an address, and whether it is in range.
        let mut resolved = Vec::new();
        for tuple in self.read(indices)?.chunks(depth) {
            let mut offset = self.integer(0);
            let mut is_valid = self.f.ins().iconst(types::I8, 1);
            for (&index, (size, stride)) in tuple.iter().zip(layout.axes().skip(indexing.axis)) {
                let index = if is_narrow { self.f.ins().sextend(types::I64, index) } else { index };
                let position = self.position(indexing.mode, index, size);
                let size = self.integer(size as i64);
                let is_inside = self.f.ins().icmp(IntCC::UnsignedLessThan, position, size);
                is_valid = self.f.ins().band(is_valid, is_inside);
                let stride = self.integer((stride * element_bytes) as i64);
                let distance = self.f.ins().imul(position, stride);
                offset = self.f.ins().iadd(offset, distance);
            }
            resolved.push((offset, is_valid));
        }
        if indexing.mode.can_fail() {
            let all_valid =
                resolved[1..].iter().fold(resolved[0].1, |all, &(_, is_valid)| self.f.ins().band(all, is_valid));
            self.require(all_valid, id)?;
        }

        let mut accesses = Vec::new();
        for (element, first_index) in offsets(&along_table).into_iter().zip(offsets(&along_indices)) {
            let (offset, is_valid) = resolved[first_index as usize / depth];
            let is_valid = (!indexing.mode.can_fail()).then_some(is_valid);
            let at_zero = self.address(start.plus(element * element_bytes));
            let address = self.f.ins().iadd(at_zero, offset);
            let address = self.if_valid(Access { address, is_valid }, address, at_zero);
            accesses.push(Access { address, is_valid });
        }
        Ok(accesses)
    }

    /// As [`IndexMode::position`], before the check of the range.
    fn position(&mut self, mode: IndexMode, index: Value, size: usize) -> Value {
        if mode != IndexMode::FromEnd {
            return index;
        }
        let is_negative = self.f.ins().icmp_imm_s(IntCC::SignedLessThan, index, 0);
        let from_end = self.f.ins().iadd_imm_s(index, size as i64);
        self.f.ins().select(is_negative, from_end, index)
    }
}
