//! Indices that are sums of multiples of their own positions, as those that cut a signal into frames are. A gather by them
//! is a view.

use kernels::Func;

use super::{Builder, Prim, Size, Sizes, SymbolicLayout, Val, reach};
use base::error::Result;
use base::tensor::DType;

/// How many operations back an index is followed.
const MOST_DEPTH: usize = 8;

/// A tensor of integers whose first element is `first`, and whose neighbours along each axis differ by its step.
struct Affine {
    first: Size,
    steps: Sizes,
}

impl Affine {
    fn is_uniform(&self) -> bool {
        self.steps.iter().all(|&step| step == Size::ZERO)
    }

    fn times(&self, factor: Size) -> Self {
        Self { first: self.first * factor, steps: self.steps.iter().map(|&step| step * factor).collect() }
    }
}

impl Builder {
    /// The positions `indices` along `axis` as a view, if the count of those varies, and they are affine and in range.
    pub(super) fn gather_as_view(&mut self, x: Val, indices: Val, axis: usize) -> Result<Option<Val>> {
        if !self.is_ranged(indices) {
            return Ok(None);
        }
        let Some(Affine { first, steps }) = self.affine(indices, MOST_DEPTH)? else { return Ok(None) };
        let named = SymbolicLayout { shape: self.sizes(indices), strides: steps };
        let (low, high) = reach(&named);
        let bounds = [(first + low).at_least(0), (first + high).below(self.size(x, axis))];
        if !named.strides.iter().all(|step| step.is_known()) || bounds.iter().any(|bound| bound.decide() != Some(true))
        {
            return Ok(None);
        }
        let from = self.strided(x);
        let stride = from.strides[axis];
        let gathered = named.axes().map(|(size, step)| (size, step * stride));
        let layout = from.axes().take(axis).chain(gathered).chain(from.axes().skip(axis + 1)).collect();
        self.view(x, first * stride, layout).map(Some)
    }

    fn affine(&mut self, value: Val, depth: usize) -> Result<Option<Affine>> {
        if depth == 0 || !matches!(self.dtype(value), DType::I32 | DType::I64) {
            return Ok(None);
        }
        if self.is_static(value) {
            return self.progression_along_one_axis(value);
        }
        if self.base(value) != value {
            return self.affine_view(value, depth);
        }
        if self.iotas.contains(&value) {
            return Ok(Some(Affine { first: Size::ZERO, steps: Sizes::from_elem(Size::ONE, 1) }));
        }
        let Some((&Prim::Map(func @ (Func::Add | Func::Mul)), &[x, y])) = self.prim(value) else { return Ok(None) };
        let (Some(x), Some(y)) = (self.affine(x, depth - 1)?, self.affine(y, depth - 1)?) else { return Ok(None) };
        Ok(match func {
            Func::Add => {
                let steps = x.steps.iter().zip(&y.steps).map(|(&a, &b)| a + b).collect();
                Some(Affine { first: x.first + y.first, steps })
            }
            _ if x.is_uniform() => Some(y.times(x.first)),
            _ => y.is_uniform().then(|| x.times(y.first)),
        })
    }

    fn progression_along_one_axis(&mut self, value: Val) -> Result<Option<Affine>> {
        let shape = self.sizes(value);
        if self.is_empty(value) || shape.iter().filter(|&&size| size != Size::ONE).count() > 1 {
            return Ok(None);
        }
        let elements = self.sizes_in(value)?;
        let step = elements.get(1).map_or(Size::ZERO, |&second| second - elements[0]);
        let steps = shape.iter().map(|&size| if size == Size::ONE { Size::ZERO } else { step }).collect();
        Ok(elements.windows(2).all(|pair| pair[1] - pair[0] == step).then(|| Affine { first: elements[0], steps }))
    }

    /// Of a view that only adds, repeats and reorders whole axes.
    fn affine_view(&mut self, value: Val, depth: usize) -> Result<Option<Affine>> {
        let (base, offset) = self.source(value);
        if offset != Size::ZERO || self.dtype(base) != self.dtype(value) {
            return Ok(None);
        }
        let Some(Affine { first, steps }) = self.affine(base, depth)? else { return Ok(None) };
        let memory = self.strided(base);
        let step = |axis: (Size, Size)| match axis {
            (Size::ONE, _) | (_, Size::ZERO) => Some(Size::ZERO),
            _ => memory.axes().position(|own| own == axis).map(|own| steps[own]),
        };
        Ok(self.strided(value).axes().map(step).collect::<Option<_>>().map(|steps| Affine { first, steps }))
    }
}
