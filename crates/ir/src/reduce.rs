//! Reductions along axes and over windows.

use super::elementwise::widened;
use super::{Builder, Prim, Size, Sizes, Val, product};
use crate::require;
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use kernels::{Reducer, Window};

impl Builder {
    /// Reduces the given axes, which stay with size 1 if `keep`. ArgMax and ArgMin take one axis and give int64.
    pub fn reduce(&mut self, reducer: Reducer, x: Val, axes: &[usize], keep: bool) -> Result<Val> {
        let dtype = self.dtype(x);
        let mut shape = self.sizes(x);
        let finds = matches!(reducer, Reducer::ArgMax | Reducer::ArgMin);
        ensure!(axes.iter().all(|&axis| axis < shape.len()), InvalidArgument, "an axis is out of range");
        if finds {
            let searched = if let &[axis] = axes { shape[axis] } else { Size::ZERO };
            require!(searched.at_least(1), InvalidArgument, "the axis to search is empty");
        }
        if dtype.is_complex() {
            return self.reduce_complex(reducer, x, axes, keep);
        }
        let numeric = dtype.is_numeric();
        let logical = matches!(reducer, Reducer::Max | Reducer::Min);
        ensure!(numeric && (dtype != DType::Bool || logical || finds), DType, "{reducer:?} does not apply to {dtype}");
        // Keras makes a layer's first state so, which must not seem to depend on the sequence.
        if reducer == Reducer::Sum && self.is_ranged(x) && self.splat(x) == Some(0.0) {
            let kept = (0..shape.len()).filter(|axis| keep || !axes.contains(axis));
            let size = |axis: usize| if axes.contains(&axis) { Size::ONE } else { shape[axis] };
            return self.full(dtype, &kept.map(size).collect::<Sizes>(), 0.0);
        }
        if let Some(reduced) = self.reduce_displaced(reducer, x, axes)? {
            let kept = (0..shape.len()).filter(|axis| keep || !axes.contains(axis));
            return self.reshape(reduced, &kept.map(|axis| self.size(reduced, axis)).collect::<Sizes>());
        }

        let mut value = self.cast(x, if finds && dtype == DType::Bool { DType::I32 } else { widened(dtype) })?;
        let works = |shape: &Sizes, axis: usize| axes.contains(&axis) && (finds || shape[axis] != Size::ONE);
        let mut end = shape.len();
        while let Some(last) = (0..end).rfind(|&axis| works(&shape, axis)) {
            end = (0..last).rfind(|&axis| !axes.contains(&axis) && shape[axis] != Size::ONE).map_or(0, |axis| axis + 1);
            let [outer, n, inner] = [&shape[..end], &shape[end..=last], &shape[last + 1..]].map(product);
            let rows = self.reshape(value, &[outer, n, inner])?;
            let result = if finds { DType::I64 } else { self.dtype(rows) };
            value = self.emit_prim(Prim::Reduce(reducer), &[rows], result, &[outer, inner])?;
            shape[end..=last].fill(Size::ONE);
        }
        let kept = (0..shape.len()).filter(|axis| keep || !axes.contains(axis));
        value = self.reshape(value, &kept.map(|axis| shape[axis]).collect::<Sizes>())?;
        if finds {
            return Ok(value);
        }
        if logical && dtype.is_integer() && widened(dtype) != dtype && self.count(x).equals(0).holds() {
            let bits = 8 * dtype.size() as i32 - i32::from(!dtype.is_unsigned());
            let least = if dtype.is_unsigned() { 0.0 } else { -2f64.powi(bits) };
            let bound = if reducer == Reducer::Max { least } else { 2f64.powi(bits) - 1.0 };
            return self.full(dtype, &self.sizes(value), bound);
        }
        self.cast(value, dtype)
    }

    /// The greatest element or the sum in each window of `[N, D, H, W, C]`, for `sizes` windows along D, H and W.
    pub fn pool(&mut self, reducer: Reducer, x: Val, window: &Window, sizes: [Size; 3]) -> Result<Val> {
        let dtype = self.dtype(x);
        let &[batch, _, _, _, channels] = self.axes(x) else { bail!(Shape, "expected rank 5") };
        // A few planes are pooled where they lie, each as an image.
        if self.optimise && !self.is_ranged(x) && (2..=4).contains(&channels.estimate()) && !self.is_dense(x) {
            let planes = self.move_axis(x, 4, 1)?;
            if self.is_dense(planes) {
                let [depth, height, width] = [1, 2, 3].map(|axis| self.size(x, axis));
                let images = self.reshape(planes, &[batch * channels, depth, height, width, Size::ONE])?;
                let pooled = self.pool(reducer, images, window, sizes)?;
                let pooled = self.reshape(pooled, &[batch, channels, sizes[0], sizes[1], sizes[2]])?;
                return self.move_axis(pooled, 1, 4);
            }
        }
        let wide = self.cast(x, if dtype.is_half() || dtype == DType::F32 { DType::F32 } else { DType::F64 })?;
        let mut wide = self.dense(wide)?;
        let mut window = window.clone();
        // A large window is a window along the lines, and then one across them.
        let [deep, tall, long] = window.size;
        let lines = window.strides[0].min(deep) * window.strides[1].min(tall);
        if self.optimise
            && lines.saturating_mul(long + 8).saturating_add(deep * tall) < (deep * tall).saturating_mul(long) / 2
        {
            let only = |[.., last]: [usize; 3], other: usize| [other, other, last];
            let without = |[first, second, _]: [usize; 3], last: usize| [first, second, last];
            let split = |part: &dyn Fn([usize; 3], usize) -> [usize; 3]| Window {
                size: part(window.size, 1),
                strides: part(window.strides, 1),
                dilations: part(window.dilations, 1),
                before: part(window.before, 0),
            };
            let shape = [batch, self.size(x, 1), self.size(x, 2), sizes[2], channels];
            wide = self.emit_prim(Prim::Pool(reducer, split(&only)), &[wide], self.dtype(wide), &shape)?;
            window = split(&without);
        }
        let shape = [batch, sizes[0], sizes[1], sizes[2], channels];
        let pooled = self.emit_prim(Prim::Pool(reducer, window), &[wide], self.dtype(wide), &shape)?;
        self.cast(pooled, dtype)
    }
}
