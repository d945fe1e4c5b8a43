//! Matrix products and convolutions.

use super::elementwise::widened;
use super::symbols::check_shape;
use super::{Builder, Contraction, Prim, Size, Sizes, Val, broadcast_sizes, product};
use crate::require;
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use kernels::{Func, Window};

impl Builder {
    /// `[.., m, k]` by `[.., k, n]`, whose leading axes broadcast. Transpose an operand with a view.
    pub fn matmul(&mut self, a: Val, b: Val) -> Result<Val> {
        let dtype = self.same_dtype(&[a, b])?;
        let left = self.sizes(a);
        let right = self.sizes(b);
        let ([batch_a @ .., m, k], [batch_b @ .., inner, n]) = (&left[..], &right[..]) else {
            bail!(Shape, "a matrix has at least two axes")
        };
        require!(k.equals(*inner), Shape, "inner sizes differ");
        if k != inner {
            let k = if inner.is_known() { *inner } else { *k };
            let a = self.conform(a, &[batch_a, &[*m, k]].concat())?;
            let b = self.conform(b, &[batch_b, &[k, *n]].concat())?;
            return self.matmul(a, b);
        }
        if dtype.is_complex() {
            return self.matmul_complex(a, b);
        }
        ensure!(dtype.is_float() || dtype.is_integer(), DType, "a matrix product does not apply to {dtype}");
        if let Some(product) = self.matmul_of_dequantised(a, b)? {
            return Ok(product);
        }
        let (a, b) = self.with_smaller_scaled(a, b)?;
        let batch = broadcast_sizes(batch_a, batch_b)?;
        let with = |rows: Size, columns: Size| batch.iter().copied().chain([rows, columns]).collect::<Sizes>();
        let wide = if dtype == DType::U64 { DType::I64 } else { widened(dtype) };
        let a = self.cast(a, wide)?;
        let b = self.cast(b, wide)?;
        check_shape(wide, &with(*m, *n))?;
        // The kernel's tables grow with the inner size, so memory must bound it, which a broadcast does not take.
        let a = if self.strided(a).strides.last() == Some(&Size::ZERO) && !k.at_most(1 << 20).is_certain() {
            self.copy(a)?
        } else {
            a
        };
        let rows = product(batch_a) * *m;
        let product = if *k == Size::ZERO {
            self.full(wide, &with(*m, *n), 0.0)?
        } else if batch_b.iter().all(|&size| size == Size::ONE) {
            let a = self.reshape(a, &[rows, *k])?;
            let b = self.reshape(b, &[*k, *n])?;
            self.matrix_product(a, b)?
        } else {
            let inputs = [self.broadcast(a, &with(*m, *k))?, self.broadcast(b, &with(*k, *n))?];
            self.emit_prim(Prim::Contract(Contraction::MatMul { packed: false }, None), &inputs, wide, &with(*m, *n))?
        };
        let product = self.reshape(product, &with(*m, *n))?;
        self.cast(product, dtype)
    }

    /// The operands with their constant factors all on the smaller, so that attention makes no scaled copy of its cache.
    fn with_smaller_scaled(&mut self, a: Val, b: Val) -> Result<(Val, Val)> {
        let is_first_smaller =
            self.count(a).estimate() <= self.count(b).estimate() || self.is_ranged(b) && !self.is_ranged(a);
        let (small, large) = if is_first_smaller { (a, b) } else { (b, a) };
        if !self.optimise || self.reads_const(small) || self.depth(large) < self.depth(small) {
            return Ok((a, b));
        }
        let Some((large, factor)) = self.unscaled(large)? else { return Ok((a, b)) };
        let (small, own) = self.unscaled(small)?.unwrap_or((small, 1.0));
        let small = self.with(Func::Mul, small, factor * own)?;
        Ok(if is_first_smaller { (small, large) } else { (large, small) })
    }

    /// What a view of a product with a constant of moderate size is without it, and that constant.
    fn unscaled(&mut self, view: Val) -> Result<Option<(Val, f64)>> {
        let (base, offset) = self.source(view);
        let Some((Prim::Map(Func::Mul), &[x, y])) = self.prim(base) else { return Ok(None) };
        let (x, factor) = if self.reads_const(x) { (y, x) } else { (x, y) };
        let is_plain = matches!(self.dtype(view), DType::F32 | DType::F64) && self.dtype(x) == self.dtype(view);
        let is_dequantised = matches!(self.prim(self.base(x)), Some((Prim::Map(Func::Cast | Func::Sub), _)));
        let factor = self.splat(factor).filter(|factor| (1.0 / 64.0..=64.0).contains(&factor.abs()));
        let Some(factor) = factor.filter(|_| is_plain && !is_dequantised && !self.reads_const(x)) else {
            return Ok(None);
        };
        if self.is_dense(x) {
            return Ok(Some((self.view(x, offset, self.strided(view))?, factor)));
        }
        // Otherwise each axis of the view must be one of the product's, and no two the same.
        let mut unused = Vec::from_iter(self.strided(base).axes().zip(self.strided(x).strides));
        let follow = |axis: (Size, Size)| match axis {
            (size, stride) if size == Size::ONE || stride == Size::ZERO => Some((size, Size::ZERO)),
            _ => Some((axis.0, unused.remove(unused.iter().position(|&(made, _)| made == axis)?).1)),
        };
        let layout = self.strided(view).axes().map(follow).collect::<Option<_>>().filter(|_| offset == Size::ZERO);
        layout.map(|layout| Ok((self.view(x, 0, layout)?, factor))).transpose()
    }

    /// Packs the operand that stays the same, so that the packing is done once or outside the loop.
    fn matrix_product(&mut self, a: Val, b: Val) -> Result<Val> {
        let m = self.size(a, 0);
        let k = self.size(a, 1);
        let n = self.size(b, 1);
        let dtype = self.dtype(a);
        let tuned = self.optimise && dtype.is_float();
        let is_wide = |size: Size, least: i64| k.is_known() && size.known().is_some_and(|size| size >= least);
        let packed = tuned && is_wide(n, 2) && self.is_loop_invariant(b) && self.depth(b) < self.depth(a);
        // The tile is the quicker way to write wide rows, as the projection of a sequence of samples has.
        if tuned && k == Size::ONE && !(packed && is_wide(n, 32)) {
            return self.mul(a, b);
        }
        if tuned && n == Size::ONE && is_wide(m, 2) && self.is_loop_invariant(a) && self.depth(a) < self.depth(b) {
            let row = self.reshape(b, &[Size::ONE, k])?;
            let columns = self.transpose(a, &[1, 0])?;
            return self.matrix_product(row, columns);
        }
        let b = if packed { self.pack(b)? } else { b };
        self.emit_prim(Prim::Contract(Contraction::MatMul { packed }, None), &[a, b], dtype, &[m, n])
    }

    pub fn pack(&mut self, matrix: Val) -> Result<Val> {
        let dtype = self.dtype(matrix);
        let k = self.dims(matrix)[0];
        let n = self.dims(matrix)[1];
        self.emit_prim(Prim::Pack, &[matrix], dtype, &[kernels::packed_len(self.target.level, dtype, k, n)])
    }

    /// Convolves `[N, D, H, W, C]` with `[D*H*W*I, O]`, for `sizes` windows along D, H and W. Each group reads I of the
    /// channels, and makes its share of the O.
    pub fn conv(&mut self, x: Val, filter: Val, window: &Window, sizes: [Size; 3], groups: usize) -> Result<Val> {
        let dtype = self.same_dtype(&[x, filter])?;
        let (&[batch, d, h, w, channels], &[rows, columns]) = (self.axes(x), self.axes(filter)) else {
            bail!(Shape, "a convolution takes ranks 5 and 2")
        };
        let taps: usize = window.size.iter().product();
        require!((rows * groups).equals(channels * taps), Shape, "the filter does not fit the input's channels");
        let channels = (rows * groups).floor_div(taps);
        let x = if taps > 0 { self.conform(x, &[batch, d, h, w, channels])? } else { x };
        let shape = [batch, sizes[0], sizes[1], sizes[2], columns];
        if self.is_empty(x) || self.is_empty(filter) {
            return self.full(dtype, &shape, 0.0);
        }
        if groups == 1 && taps == 1 && window.strides == [1; 3] && window.before == [0; 3] && sizes == [d, h, w] {
            return self.matmul(x, filter);
        }
        let wide = if widened(dtype) == DType::F32 { DType::F32 } else { DType::F64 };
        let x = self.cast(x, wide)?;
        let filter = self.cast(filter, wide)?;
        let (x, window) = self.unpadded(x, window)?;
        let (kind, filter) = match groups > 1 || [channels, columns] == [Size::ONE; 2] {
            true => (Contraction::Grouped(window), self.dense(filter)?),
            false => (Contraction::Conv(window), self.pack(filter)?),
        };
        let inputs = [self.dense(x)?, filter];
        let result = self.emit_prim(Prim::Contract(kind, None), &inputs, wide, &shape)?;
        self.cast(result, dtype)
    }
}
