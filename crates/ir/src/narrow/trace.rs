//! Follows float32 back through views, copies and arithmetic to the narrow codes that it was made from.

use smallvec::SmallVec;

use crate::{Builder, Ir, Prim, Val};
use base::error::Result;
use base::tensor::{DType, Layout};
use kernels::Func;

/// The most instructions that are looked through.
pub const DEPTH: usize = 12;

/// A part of an axis of the traced value.
#[derive(Clone, Copy)]
struct Piece {
    axis: usize,
    size: usize,
    stride: isize,
}

/// For each element of the traced value, one of `base`. An axis is cut into pieces where one stride cannot follow it.
#[derive(Clone)]
pub struct IndexMap {
    base: Val,
    dtype: DType,
    offset: isize,
    pieces: SmallVec<[Piece; 6]>,
}

/// The traced value is `(codes - zero)` times each of the scales. Those and the zero are constants.
pub struct Traced {
    pub codes: IndexMap,
    pub zero: Option<IndexMap>,
    pub scales: Vec<IndexMap>,
}

impl Traced {
    /// The same for the first element alone.
    pub fn first(&self) -> Self {
        let first = |map: &IndexMap| IndexMap { pieces: SmallVec::new(), ..*map };
        Self {
            codes: first(&self.codes),
            zero: self.zero.as_ref().map(first),
            scales: self.scales.iter().map(first).collect(),
        }
    }
}

impl IndexMap {
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn is_uniform(&self) -> bool {
        self.pieces.iter().all(|piece| piece.stride == 0)
    }

    /// How many neighbouring rows of a matrix have the same elements.
    pub fn block(&self) -> usize {
        let rows = self.pieces.iter().rev().filter(|piece| piece.axis == 0);
        rows.take_while(|piece| piece.stride == 0).map(|piece| piece.size).product()
    }

    /// The same for one row in each `block`, which divides [`IndexMap::block`].
    fn by_blocks(&self, block: usize) -> Self {
        let mut map = self.clone();
        let rows = map.pieces.partition_point(|piece| piece.axis == 0);
        let varying = map.pieces[..rows].iter().rposition(|piece| piece.stride != 0).map_or(0, |last| last + 1);
        map.pieces.drain(varying..rows);
        map.pieces.insert(varying, Piece { axis: 0, size: self.block() / block, stride: 0 });
        map
    }
}

impl Ir {
    /// The elements of `input` that an elementwise instruction, or a copy, makes those of `map` from.
    fn through(&self, map: &IndexMap, input: Val) -> Option<IndexMap> {
        let (base, offset) = self.source(input);
        let mut offset = offset.get() as isize;
        let mut merged = [self.layout(input)];
        Layout::merge_axes(&mut merged);
        let [Layout { shape, strides }] = merged;
        let dense = Layout::dense(&shape).strides;
        // The least and the greatest index along each axis of the input.
        let mut reach = Vec::new();
        for axis in 0..shape.len() {
            let first = map.offset / dense[axis] % shape[axis] as isize;
            offset += first * strides[axis];
            reach.push([first; 2]);
        }
        let mut pieces = SmallVec::new();
        let mut pending = map.pieces.clone();
        while let Some(piece) = pending.pop() {
            let Some(axis) = dense.iter().position(|&unit| unit <= piece.stride.abs()) else {
                pieces.push(piece);
                continue;
            };
            let step = piece.stride / dense[axis];
            let size = piece.size.min(shape[axis].div_ceil(step.unsigned_abs()));
            if piece.stride % dense[axis] != 0 || piece.size % size != 0 || size == 1 {
                return None;
            }
            if size < piece.size {
                pending.push(Piece { size: piece.size / size, stride: piece.stride * size as isize, ..piece });
            }
            reach[axis][usize::from(step > 0)] += step * (size as isize - 1);
            pieces.push(Piece { size, stride: step * strides[axis], ..piece });
        }
        pieces.reverse();
        let never_carries = reach.iter().zip(&shape).all(|(&[low, high], &size)| low >= 0 && high < size as isize);
        never_carries.then_some(IndexMap { base, dtype: self.dtype(input), offset, pieces })
    }

    fn trace_map(&self, map: &IndexMap, depth: usize) -> Option<Traced> {
        let (prim, inputs) = self.prim(map.base).filter(|_| self.dtype(map.base) == map.dtype)?;
        let follow = |input: Val| self.trace_map(&self.through(map, input)?, depth.checked_sub(1)?);
        let constant = |input: Val| self.through(map, input).filter(|_| self.is_const(input));
        match (prim, inputs) {
            (Prim::Copy, &[input]) => follow(input),
            (Prim::Map(Func::Cast), &[codes])
                if matches!(self.dtype(codes), DType::F16 | DType::BF16 | DType::U8 | DType::I8) =>
            {
                Some(Traced { codes: self.through(map, codes)?, zero: None, scales: Vec::new() })
            }
            (Prim::Map(Func::Sub), &[input, zero]) => {
                let traced = follow(input)?;
                let is_bare = traced.codes.dtype.is_integer() && traced.zero.is_none() && traced.scales.is_empty();
                Some(Traced { zero: Some(constant(zero).filter(|_| is_bare)?), ..traced })
            }
            (Prim::Map(Func::Mul), &[x, y]) => {
                let [input, scale] = if self.len(self.base(x)) >= self.len(self.base(y)) { [x, y] } else { [y, x] };
                let scale = constant(scale)?;
                let mut traced = follow(input)?;
                traced.scales.push(scale);
                Some(traced)
            }
            _ => None,
        }
    }

    pub(super) fn trace(&self, value: Val) -> Option<Traced> {
        let (base, offset) = self.source(value);
        let offset = offset.get() as isize;
        let layout = self.layout(value);
        let pieces = layout.axes().enumerate().map(|(axis, (size, stride))| Piece { axis, size, stride });
        let map = IndexMap { base, dtype: DType::F32, offset, pieces: pieces.filter(|piece| piece.size > 1).collect() };
        self.trace_map(&map, DEPTH).filter(|_| self.dtype(value) == DType::F32 && self.len(value) > 0)
    }
}

impl Builder {
    /// Whether each of the bytes is a field of at most 4 bits that was taken out of another.
    pub(super) fn has_four_bits(&self, codes: &IndexMap) -> bool {
        let mut pending = vec![(codes.base, DEPTH)];
        while let Some((base, depth)) = pending.pop() {
            let is_field = match self.prim(base).filter(|_| self.dtype(base) == codes.dtype && depth > 0) {
                Some((Prim::Copy | Prim::Concat(_), inputs)) => {
                    // Only one concatenation is looked through, which keeps the search short.
                    pending.extend(
                        inputs.iter().map(|&input| (self.base(input), if inputs.len() > 1 { 1 } else { depth - 1 })),
                    );
                    true
                }
                Some((Prim::Map(Func::RightShift), &[_, by])) => self.splat(by).is_some_and(|by| by >= 4.0),
                Some((Prim::Map(Func::And), &[_, mask])) => {
                    codes.dtype == DType::U8 && self.splat(mask).is_some_and(|mask| mask < 16.0)
                }
                _ => false,
            };
            if !is_field {
                return false;
            }
        }
        true
    }

    /// The elements of the map, under a shape that has as many.
    pub(super) fn mapped(&mut self, map: &IndexMap, shape: &[usize]) -> Result<Val> {
        let layout = map.pieces.iter().map(|piece| (piece.size.into(), piece.stride.into())).collect();
        let view = self.view_as(map.base, map.offset.into(), map.dtype, layout)?;
        self.reshape(view, shape)
    }

    /// The zero points and the scales of a traced matrix of that shape, for each `block` of rows and each column.
    pub(super) fn parameters(&mut self, traced: &Traced, [k, n]: [usize; 2], block: usize) -> Result<[Option<Val>; 2]> {
        let shape = [k / block, n];
        let zero = traced.zero.as_ref().map(|zero| self.mapped(&zero.by_blocks(block), &shape)).transpose()?;
        let mut product = None;
        for scale in &traced.scales {
            let scale = self.mapped(&scale.by_blocks(block), &shape)?;
            product = Some(product.map_or(Ok(scale), |product| self.mul(product, scale))?);
        }
        Ok([zero, product])
    }
}
