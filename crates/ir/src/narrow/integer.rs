//! Exact products and convolutions of bytes.

use super::{IntegerSpec, NarrowPrim};
use crate::{Builder, Def, Size, Sizes, Val, Vals, broadcast_sizes, calc, require};
use base::error::{Result, bail, ensure};
use base::sort::ColdSort;
use base::tensor::{DType, Shape};
use kernels::{Encoding, Func, NarrowFormat, Reducer, Role, Window};

/// With this many rows, copying each panel of weights before its use costs a few hundredths of the time. Weights of
/// this many bytes are then read where the model has them, and not kept twice.
const LEAST_ROWS_IN_PLACE: usize = 16;
const LEAST_BYTES_IN_PLACE: usize = 128 << 10;

/// Bytes, with the whole number among them that stands for zero.
#[derive(Clone, Copy)]
pub struct Codes {
    pub codes: Val,
    /// Of any real dtype. It broadcasts to the codes, and does not vary within a sum.
    pub zero: Option<Val>,
}

/// Float32 numbers on the 256 levels that span them and zero.
#[derive(Clone, Copy)]
pub struct Dynamic {
    /// Uint8, as the zero point is.
    pub codes: Val,
    pub zero: Val,
    pub scale: Val,
    real: Val,
    float_zero: Val,
}

/// An integer product's inputs, as they are gathered.
pub(super) struct IntegerInputs {
    pub spec: IntegerSpec,
    pub inputs: Vals,
}

impl IntegerInputs {
    pub fn push(&mut self, role: Role, value: Val) {
        self.spec.roles.push(role);
        self.inputs.push(value);
    }
}

impl Builder {
    pub fn quantise_dynamically(&mut self, real: Val) -> Result<Dynamic> {
        ensure!(self.dtype(real) == DType::F32, DType, "expected float32, not {}", self.dtype(real));
        let strides = self.strided(real).strides;
        let mut order: Shape = (0..strides.len()).collect();
        order.cold_sort_by_key(|&axis| std::cmp::Reverse(strides[axis].estimate().abs()));
        let as_stored = self.transpose(real, &order)?;
        let grid = self.emit_narrow(NarrowPrim::Grid, &[as_stored], DType::F32, &[2])?;
        let scale = self.pick(grid, 0, 0)?;
        let float_zero = self.pick(grid, 0, 1)?;
        let codes = calc!(self, Minimum(Maximum(Add(Round(Div(real, scale)), float_zero), 0.0), 255.0))?;
        let codes = self.cast(codes, DType::U8)?;
        let dynamic = Dynamic { codes, zero: self.cast(float_zero, DType::U8)?, scale, real, float_zero };
        if self.optimise {
            self.dynamic.insert(codes, dynamic);
        }
        Ok(dynamic)
    }

    /// `[.., m, k]` by `[.., k, n]`, whose leading axes broadcast, as int32.
    pub fn integer_matmul(&mut self, left: Codes, right: Codes) -> Result<Val> {
        let sizes = [self.sizes(left.codes), self.sizes(right.codes)];
        let (&[ref left_batch @ .., m, k], &[ref right_batch @ .., inner, n]) = (&sizes[0][..], &sizes[1][..]) else {
            bail!(Shape, "a matrix has at least two axes")
        };
        require!(k.equals(inner), Shape, "inner sizes differ");
        let batch = broadcast_sizes(left_batch, right_batch)?;
        let with = |rows: Size, columns: Size| batch.iter().copied().chain([rows, columns]).collect::<Sizes>();
        if with(m, n).contains(&Size::ZERO) || k.equals(0).holds() {
            return self.full(DType::I32, &with(m, n), 0.0);
        }
        let matrices = crate::product(&batch);
        let is_shared = right_batch.iter().all(|&size| size == Size::ONE);
        let (groups, rows) = if is_shared { (Size::ONE, matrices * m) } else { (matrices, m) };
        let right_shape = if is_shared { sizes[1].clone() } else { with(k, n) };
        let weights = self.regrouped(right.codes, &right_shape, &[groups, k, n])?;
        let zero = right.zero.map(|zero| self.outside_sum(zero, &right_shape, 2, &[groups, n])).transpose()?;

        // Floats that were quantised for this product are quantised by it, so their codes are never stored.
        let dynamic = self.dynamic.get(&left.codes).copied().filter(|dynamic| left.zero == Some(dynamic.zero));
        let x = self.regrouped(dynamic.map_or(left.codes, |dynamic| dynamic.real), &with(m, k), &[groups, rows, k])?;
        let mut product = self.integer_inputs(x, Codes { codes: weights, zero }, rows)?;
        if let Some(dynamic) = dynamic {
            product.push(Role::Scale, self.broadcast(dynamic.scale, &[groups, rows])?);
        }
        if let Some(zero) = dynamic.map(|dynamic| dynamic.float_zero).or(left.zero) {
            let zero = self.cast(zero, DType::F32)?;
            product.push(Role::Zero, self.outside_sum(zero, &with(m, k), 1, &[groups, rows])?);
        }
        let sums =
            self.emit_narrow(NarrowPrim::Integer(product.spec), &product.inputs, DType::I32, &[groups, rows, n])?;
        self.reshape(sums, &with(m, n))
    }

    /// Convolves `[N, D, H, W, C]`, which has one zero point, with `[D*H*W*C/groups, O]`, for `sizes` windows along D, H
    /// and W. The result is int32.
    pub fn integer_conv(
        &mut self,
        x: Codes,
        filter: Codes,
        window: &Window,
        sizes: [Size; 3],
        groups: usize,
    ) -> Result<Val> {
        let (&[batch, d, h, w, channels], &[k, columns]) = (self.axes(x.codes), self.axes(filter.codes)) else {
            bail!(Shape, "a convolution takes ranks 5 and 2")
        };
        let shape = [batch, sizes[0], sizes[1], sizes[2], columns];
        if shape.contains(&Size::ZERO) || self.count(x.codes).equals(0).holds() || k == Size::ZERO {
            return self.full(DType::I32, &shape, 0.0);
        }
        let rows = crate::product(&shape[..4]);
        let zero = filter.zero.map(|zero| self.outside_sum(zero, &[k, columns], 2, &[columns])).transpose()?;
        let is_depthwise = groups > 1 && groups == channels.number();
        let (groups, n) = if is_depthwise { (Size::ONE, columns) } else { (groups.into(), columns.floor_div(groups)) };
        let mut product = if is_depthwise {
            let image = self.expand(x.codes, 5)?;
            let image = self.regrouped(
                image,
                &[batch, d, h, w, channels, n.floor_div(channels)],
                &[Size::ONE, batch, d, h, w, n],
            )?;
            self.depthwise_inputs(image, Codes { zero, ..filter })?
        } else {
            let image = self.reshape(x.codes, &[batch, d, h, w, groups, channels.floor_div(groups)])?;
            let image = self.move_axis(image, 4, 0)?;
            let codes = self.reshape(filter.codes, &[k, groups, n])?;
            let codes = self.move_axis(codes, 1, 0)?;
            let zero = zero.map(|zero| self.reshape(zero, &[groups, n])).transpose()?;
            self.integer_inputs(image, Codes { codes, zero }, rows)?
        };
        product.spec.window = Some(window.clone());
        if let Some(zero) = x.zero {
            let zero = self.cast(zero, DType::F32)?;
            let zero = self.reshape(zero, &[])?;
            product.push(Role::Zero, self.broadcast(zero, &[groups, rows])?);
        }
        let by_group = [groups, batch, sizes[0], sizes[1], sizes[2], n];
        let sums = self.emit_narrow(NarrowPrim::Integer(product.spec), &product.inputs, DType::I32, &by_group)?;
        let sums = self.move_axis(sums, 0, 4)?;
        self.reshape(sums, &shape)
    }

    fn regrouped(&mut self, x: Val, spread: &[Size], shape: &[Size]) -> Result<Val> {
        let x = self.broadcast(x, spread)?;
        self.reshape(x, shape)
    }

    /// The zero points of matrices of shape `spread`, without the axis that is `summed` from the end.
    fn outside_sum(&mut self, zero: Val, spread: &[Size], summed: usize, shape: &[Size]) -> Result<Val> {
        let zero = self.broadcast(zero, spread)?;
        let zero = self.pick(zero, spread.len() - summed, 0)?;
        self.reshape(zero, shape)
    }

    /// The inputs for weights `[groups, k, n]`, with zero points `[groups, n]`, that meet so many rows.
    pub(super) fn integer_inputs(&mut self, x: Val, Codes { codes, zero }: Codes, rows: Size) -> Result<IntegerInputs> {
        let shape = self.sizes(codes);
        let is_stored = matches!(self[self.base(codes)].def, Def::Const(_)) && self.has_adjacent_columns(codes);
        let is_worth_sharing = is_stored
            && rows.estimate() as usize >= LEAST_ROWS_IN_PLACE
            && self.byte_count(codes).estimate() as usize >= LEAST_BYTES_IN_PLACE;
        let weights = match self.is_loop_invariant(codes) && !self.is_ranged(codes) && !is_worth_sharing {
            true => self.pack_narrow(NarrowFormat::of_integers(self.target.level, shape[1].number()), &[codes])?,
            false => codes,
        };
        let mut product = IntegerInputs { spec: IntegerSpec::default(), inputs: Vals::from_slice(&[x, weights]) };
        let sums = self.emit_narrow(NarrowPrim::ColumnSums, &[codes], DType::I32, &[shape[0], shape[2]])?;
        product.push(Role::ColumnSums, sums);
        let zero = zero.map_or(self.full(DType::I32, &self.sizes(sums), 0.0), |zero| self.cast(zero, DType::I32))?;
        let zero = self.with(Func::Sub, zero, Encoding::Int8.excess(self.dtype(codes)).into())?;
        if !self.is_const(zero) || self.tensor(zero)?.values::<i32>()?.iter().any(|&zero| zero != 0) {
            product.push(Role::WeightZero, zero);
        }
        Ok(product)
    }

    fn depthwise_inputs(&mut self, image: Val, filter: Codes) -> Result<IntegerInputs> {
        let mut weights = self.cast(filter.codes, DType::I32)?;
        if let Some(zero) = filter.zero {
            let zero = self.cast(zero, DType::I32)?;
            weights = self.sub(weights, zero)?;
        }
        let mut product = IntegerInputs { spec: IntegerSpec::default(), inputs: Vals::from_slice(&[image, weights]) };
        product.push(Role::ColumnSums, self.reduce(Reducer::Sum, weights, &[0], true)?);
        Ok(product)
    }
}
