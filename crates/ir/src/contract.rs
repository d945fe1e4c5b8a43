//! Matrix products and convolutions.

use super::elementwise::widened;
use super::{Builder, Contraction, Prim, Val};
use base::error::{Result, bail, ensure};
use base::tensor::{self, DType, Shape};
use kernels::Window;

impl Builder {
    /// `[.., m, k]` by `[.., k, n]`, whose leading axes broadcast. Transpose an operand with a view.
    pub fn matmul(&mut self, a: Val, b: Val) -> Result<Val> {
        let dtype = self.same_dtype(&[a, b])?;
        let left = self.shape(a);
        let right = self.shape(b);
        let ([batch_a @ .., m, k], [batch_b @ .., inner, n]) = (&left[..], &right[..]) else {
            bail!(Shape, "a matrix has at least two axes")
        };
        ensure!(k == inner, Shape, "inner sizes differ");
        if dtype.is_complex() {
            return self.matmul_complex(a, b);
        }
        ensure!(dtype.is_float() || dtype.is_integer(), DType, "a matrix product does not apply to {dtype}");
        let batch = tensor::broadcast(batch_a, batch_b)?;
        if let Some(product) = self.matmul_of_dequantised(a, b)? {
            return Ok(product);
        }
        let with = |rows: usize, columns: usize| batch.iter().copied().chain([rows, columns]).collect::<Shape>();
        let wide = if dtype == DType::U64 { DType::I64 } else { widened(dtype) };
        let a = self.cast(a, wide)?;
        let b = self.cast(b, wide)?;
        tensor::byte_size(wide, &with(*m, *n))?;
        // The kernel's tables grow with the inner size, so memory must bound it, which a broadcast does not take.
        let a = if *k > 1 << 20 && self.layout(a).strides.last() == Some(&0) { self.copy(a)? } else { a };
        let product = if *k == 0 {
            self.full(wide, &with(*m, *n), 0.0)?
        } else if batch_b.iter().all(|&size| size == 1) {
            let a = self.reshape(a, &[self.len(a) / k, *k])?;
            let b = self.reshape(b, &[*k, *n])?;
            self.matrix_product(a, b)?
        } else {
            let inputs = [self.broadcast(a, &with(*m, *k))?, self.broadcast(b, &with(*k, *n))?];
            self.emit_prim(Prim::Contract(Contraction::MatMul { packed: false }, None), &inputs, wide, &with(*m, *n))?
        };
        let product = self.reshape(product, &with(*m, *n))?;
        self.cast(product, dtype)
    }

    /// Packs the operand that stays the same, so that the packing is done once or outside the loop.
    fn matrix_product(&mut self, a: Val, b: Val) -> Result<Val> {
        let m = self.dims(a)[0];
        let k = self.dims(a)[1];
        let n = self.dims(b)[1];
        let dtype = self.dtype(a);
        let tuned = self.optimise && dtype.is_float();
        let packed = tuned && n > 1 && self.is_loop_invariant(b) && self.depth(b) < self.depth(a);
        // The tile is the quicker way to write wide rows, as the projection of a sequence of samples has.
        if tuned && k == 1 && !(packed && n >= 32) {
            return self.mul(a, b);
        }
        if tuned && n == 1 && m > 1 && self.is_loop_invariant(a) && self.depth(a) < self.depth(b) {
            let row = self.reshape(b, &[1, k])?;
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

    /// Convolves `[N, D, H, W, C]` with `[D*H*W*C, O]`, for `sizes` windows along D, H and W.
    pub fn conv(&mut self, x: Val, filter: Val, window: &Window, sizes: [usize; 3]) -> Result<Val> {
        self.convolve(x, filter, window, sizes, false)
    }

    /// Convolves each channel of `[N, D, H, W, C]` with its own column of `[D*H*W, C]`.
    pub fn depthwise(&mut self, x: Val, filter: Val, window: &Window, sizes: [usize; 3]) -> Result<Val> {
        self.convolve(x, filter, window, sizes, true)
    }

    pub(super) fn convolve(
        &mut self,
        x: Val,
        filter: Val,
        window: &Window,
        sizes: [usize; 3],
        depthwise: bool,
    ) -> Result<Val> {
        let dtype = self.same_dtype(&[x, filter])?;
        let (&[batch, d, h, w, channels], &[rows, columns]) = (self.dims(x), self.dims(filter)) else {
            bail!(Shape, "a convolution takes ranks 5 and 2")
        };
        let taps: usize = window.size.iter().product();
        let fits = if depthwise { (rows, columns) == (taps, channels) } else { rows == taps * channels };
        ensure!(fits, Shape, "the filter does not fit the input's channels");
        let shape = [batch, sizes[0], sizes[1], sizes[2], columns];
        if self.len(x) == 0 || self.len(filter) == 0 {
            return self.full(dtype, &shape, 0.0);
        }
        if !depthwise && taps == 1 && window.strides == [1; 3] && window.before == [0; 3] && sizes == [d, h, w] {
            return self.matmul(x, filter);
        }
        let wide = if widened(dtype) == DType::F32 { DType::F32 } else { DType::F64 };
        let x = self.cast(x, wide)?;
        let filter = self.cast(filter, wide)?;
        let (x, window) = self.unpadded(x, window)?;
        let (kind, filter) = match depthwise {
            true => (Contraction::Depthwise(window), self.dense(filter)?),
            false => (Contraction::Conv(window), self.pack(filter)?),
        };
        let inputs = [self.dense(x)?, filter];
        let result = self.emit_prim(Prim::Contract(kind, None), &inputs, wide, &shape)?;
        self.cast(result, dtype)
    }
}
