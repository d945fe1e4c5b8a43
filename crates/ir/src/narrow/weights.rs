//! Gives a float32 contraction narrow weights: those that its own were made from, or new ones if the plan asks for them.

use super::trace::{IndexMap, Traced};
use super::{Codes, NarrowPrim};
use crate::{Builder, Contraction, InstId, Op, Prim, Val, Vals, calc};
use base::error::Result;
use base::tensor::DType;
use kernels::{Encoding, Func, NarrowFormat, Reducer, Role};

/// Weights of no more bytes stay in the nearest cache as float32, where widening them would only cost time.
const CACHED_BYTES: usize = 32 << 10;

/// With fewer columns most of a vector would be idle, and with fewer rows in a block its scales would be most of it.
const LEAST_COLUMNS: usize = 4;
const LEAST_BLOCK: usize = 16;

/// A matrix as `(codes - zero) * scale`. The scales and the zero points are `[blocks, n]`.
struct NarrowMatrix {
    encoding: Encoding,
    block: usize,
    codes: Val,
    zero: Option<Val>,
    scale: Option<Val>,
}

impl Builder {
    /// Changes the instruction if it is a contraction that gains by it. It may leave unused instructions behind.
    pub fn narrow_weights(&mut self, id: InstId) -> Result<()> {
        let Op::Prim(Prim::Contract(contraction, clamp)) = self[id].op.clone() else { return Ok(()) };
        let window = match contraction {
            Contraction::MatMul { packed: true } => None,
            Contraction::Conv(window) => Some(window),
            _ => return Ok(()),
        };
        let matrix = self.unpacked(self[id].inputs[1]);
        if !self.is_const(matrix) {
            return Ok(());
        }
        let &[k, n] = self.dims(matrix) else { return Ok(()) };
        if self.dtype(matrix) != DType::F32 || self.bytes(matrix) <= CACHED_BYTES || n < LEAST_COLUMNS {
            return Ok(());
        }
        let given = self.trace(matrix).map(|traced| self.as_given(&traced, [k, n])).transpose()?.flatten();
        let narrow = match given {
            Some(given) if self.weights != DType::I8 || given.encoding == Encoding::Int4 => given,
            _ if self.weights == DType::F32 => return Ok(()),
            _ => {
                let narrow = self.narrowed(matrix)?;
                if narrow.encoding == Encoding::Int8 && window.is_none() && self.multiply_in_bytes(id, &narrow)? {
                    return Ok(());
                }
                narrow
            }
        };
        let (format, packed) = self.packed(narrow)?;
        if self.is_const(packed) {
            self.ir[id].op = Op::Prim(NarrowPrim::Widening(format, window, clamp).into());
            self.ir[id].inputs[1] = packed;
        }
        Ok(())
    }

    fn as_given(&mut self, traced: &Traced, [k, n]: [usize; 2]) -> Result<Option<NarrowMatrix>> {
        let encoding = match traced.codes.dtype() {
            DType::F16 => Encoding::Float16,
            DType::BF16 => Encoding::BFloat16,
            _ if self.has_four_bits(&traced.codes) => Encoding::Int4,
            _ => Encoding::Int8,
        };
        let blocks = || traced.zero.iter().chain(&traced.scales).map(IndexMap::block);
        let block = blocks().min().unwrap_or(k);
        let has_whole_words = block == k || block >= LEAST_BLOCK && block.is_multiple_of(encoding.per_word());
        if !has_whole_words || blocks().any(|other| !other.is_multiple_of(block)) {
            return Ok(None);
        }
        let [zero, scale] = self.parameters(traced, [k, n], block)?;
        Ok(Some(NarrowMatrix { encoding, block, codes: self.mapped(&traced.codes, &[k, n])?, zero, scale }))
    }

    /// The nearest matrix in the dtype that the plan asks for.
    fn narrowed(&mut self, matrix: Val) -> Result<NarrowMatrix> {
        let block = self.dims(matrix)[0];
        if self.weights == DType::BF16 {
            let codes = self.cast(matrix, DType::BF16)?;
            return Ok(NarrowMatrix { encoding: Encoding::BFloat16, block, codes, zero: None, scale: None });
        }
        let magnitudes = self.map(Func::Abs, &[matrix])?;
        let greatest = self.reduce(Reducer::Max, magnitudes, &[0], true)?;
        let (encoding, scale) = if self.weights == DType::F16 {
            // A power of two brings each column into float16's range, and rounds nothing.
            let shape = self.shape(greatest);
            let bits = self.bitcast(greatest, DType::U32, &shape)?;
            let exponent = self.with(Func::And, bits, f32::INFINITY.to_bits().into())?;
            (Encoding::Float16, self.bitcast(exponent, DType::F32, &shape)?)
        } else {
            (Encoding::Int8, self.with(Func::Div, greatest, i8::MAX.into())?)
        };
        let scale = calc!(self, Maximum(scale, { f64::from(f32::MIN_POSITIVE) }))?;
        let mut codes = self.div(matrix, scale)?;
        if encoding == Encoding::Int8 {
            codes = self.map(Func::Round, &[codes])?;
        }
        Ok(NarrowMatrix { encoding, block, codes: self.cast(codes, self.weights)?, zero: None, scale: Some(scale) })
    }

    fn packed(
        &mut self,
        NarrowMatrix { encoding, block, codes, zero, scale }: NarrowMatrix,
    ) -> Result<(NarrowFormat, Val)> {
        let shape = [self.dims(codes)[0] / block, self.dims(codes)[1]];
        let zero = zero.map_or(self.full(DType::F32, &shape, 0.0), Ok)?;
        let zero = self.with(Func::Sub, zero, encoding.excess(self.dtype(codes)).into())?;
        let has_zero = self.splat(zero) != Some(0.0);
        let parameters = if has_zero { 2 } else { usize::from(scale.is_some()) };
        let scale = scale.map_or(self.full(DType::F32, &shape, 1.0), Ok)?;
        let inputs =
            [codes, scale, zero][..=parameters].iter().map(|&input| self.expand(input, 0)).collect::<Result<Vals>>()?;
        let format = NarrowFormat { encoding, block, parameters, is_unsigned: false };
        Ok((format, self.pack_narrow(format, &inputs)?))
    }

    /// Makes a matrix product quantise each of its rows and multiply bytes, and tells whether its operands allow that.
    fn multiply_in_bytes(&mut self, id: InstId, matrix: &NarrowMatrix) -> Result<bool> {
        let inst = self[id].clone();
        let (Op::Prim(Prim::Contract(_, clamp)), &[x, _, ref addends @ ..]) = (inst.op, &inst.inputs[..]) else {
            return Ok(false);
        };
        let (&[m, n], Some(scale)) = (self.axes(inst.outputs[0]), matrix.scale) else { return Ok(false) };
        let is_adjacent = addends.iter().chain([&x, &scale]).all(|&input| self.has_adjacent_columns(input));
        if !is_adjacent || matrix.block > super::LONGEST_SUM {
            return Ok(false);
        }
        let x = self.expand(x, 0)?;
        let codes = self.expand(matrix.codes, 0)?;
        let mut product = self.integer_inputs(x, Codes { codes, zero: None }, m)?;
        product.push(Role::ColumnFactor, scale);
        for (role, &addend) in [Role::Addend, Role::Residual].into_iter().zip(addends) {
            product.push(role, self.expand(addend, 0)?);
        }
        product.spec.clamp = clamp;
        self.ir[id].op = Op::Prim(NarrowPrim::Integer(product.spec).into());
        self.ir[id].inputs = product.inputs;
        self.ir[id].outputs[0] = self.remake(inst.outputs[0], &[crate::Size::ONE, m, n], id);
        Ok(true)
    }
}
