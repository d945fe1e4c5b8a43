//! Slices. One whose shape is known is a view, even if only the run knows where it starts.

use super::gather::take;
use super::indices::Indices;
use super::region::{self, Bounds, Region};
use super::shape_from;
use crate::{Call, OpDef, op};
use base::error::{Result, ensure, error};
use base::tensor::DType::I64;
use base::tensor::{Layout, Shape, byte_size};
use ir::{Builder, Ty, Val};
use kernels::Func;
use runtime::in_range;

pub const OPS: &[OpDef] = &[
    op("Slice(input: T, begin: Index, size: Index) -> (output: T)", |b, c| slice(b, c[0], c[1], c[2])),
    op(
        "StridedSlice(input: T, begin: Index, end: Index, strides: Index) -> (output: T) \
         {begin_mask=0, end_mask=0, ellipsis_mask=0, new_axis_mask=0, shrink_axis_mask=0}",
        |b, c| strided_slice(b, c[0], [c[1], c[2], c[3]], Masks::of(c)?),
    ),
    op(
        "StridedSliceGrad(shape: Index, begin: Index, end: Index, strides: Index, dy: T) -> (output: T) \
         {begin_mask=0, end_mask=0, ellipsis_mask=0, new_axis_mask=0, shrink_axis_mask=0}",
        |b, c| {
            let shape = shape_from(b, c[0])?;
            let zeros = b.full(b.dtype(c[4]), &shape, 0.0)?;
            assign_slice(b, zeros, [c[1], c[2], c[3]], Masks::of(c)?, c[4])
        },
    ),
    op(
        "TensorStridedSliceUpdate(input: T, begin: Index, end: Index, strides: Index, value: T) -> (output: T) \
         {begin_mask=0, end_mask=0, ellipsis_mask=0, new_axis_mask=0, shrink_axis_mask=0}",
        |b, c| assign_slice(b, c[0], [c[1], c[2], c[3]], Masks::of(c)?, c[4]),
    ),
];

/// `len` neighbouring positions along `axis`, from a `start` that may be known only in the run.
pub fn window(b: &mut Builder, x: Val, axis: usize, start: Val, len: usize) -> Result<Val> {
    let mut layout = b.layout(x);
    let (size, stride) = (layout.shape[axis], layout.strides[axis]);
    ensure!(len <= size, Shape, "{len} positions are too many for an axis of size {size}");
    let starts = size - len + 1;
    if b.is_const(start) {
        let start = b.int(start)?;
        ensure!(start >= 0, InvalidArgument, "the slice begins at {start}");
        return b.slice(x, axis, start as usize, len);
    }
    layout.shape[axis] = len;
    let all: Layout = [(starts, stride)].into_iter().chain(layout.axes()).collect();
    if byte_size(b.dtype(x), &all.shape).is_ok() {
        let windows = b.view(x, 0, ir::symbolic(&all))?;
        return b.row(windows, start);
    }
    // The windows overlap, so all of them together can be past the limit on a tensor when `x` is not.
    region::read(b, x, &[start], Ty::tensor(b.dtype(x), &layout.shape), move |layout, bounds| {
        let mut layout = layout.clone();
        layout.shape[axis] = len;
        Ok(Region { offset: in_range(bounds.get(0)?.get(0), starts)? as isize * layout.strides[axis], layout })
    })
}

/// The block of `x` that starts at `begin` and has the sizes `size`, where -1 means all that is left.
fn slice(b: &mut Builder, x: Val, begin: Val, size: Val) -> Result<Val> {
    let shape = b.shape(x);
    let fits = b.dims(begin) == [shape.len()] && b.dims(size) == [shape.len()];
    ensure!(fits, Shape, "expected one begin and one size for each axis");
    let mut cuts = Vec::new();
    for (axis, &whole) in shape.iter().enumerate() {
        let (start, len) = (b.pick(begin, 0, axis)?, b.pick(size, 0, axis)?);
        let len = match (known(b, start)?, known(b, len)?) {
            (Some(start), Some(len)) => block_len(start, len, whole)?,
            (None, Some(len)) if len != -1 => block_len(0, len, whole)?,
            _ => return region::read(b, x, &[begin, size], Ty::Any, locate_block),
        };
        cuts.push((axis, start, len));
    }
    // The known cuts go first, which leaves a table that is the same on every trip of a loop.
    cuts.sort_by_key(|&(_, start, _)| b.depth(start));
    cuts.into_iter().try_fold(x, |x, (axis, start, len)| window(b, x, axis, start, len))
}

fn known(b: &mut Builder, value: Val) -> Result<Option<i64>> {
    b.is_const(value).then(|| b.int(value)).transpose()
}

fn block_len(start: i64, len: i64, size: usize) -> Result<usize> {
    let left = usize::try_from(start).ok().and_then(|start| size.checked_sub(start));
    let fitting =
        left.and_then(|left| if len == -1 { Some(left) } else { usize::try_from(len).ok().filter(|&len| len <= left) });
    fitting.ok_or_else(|| error!(Shape, "{len} positions from {start} are out of range for size {size}"))
}

fn locate_block(whole: &Layout, bounds: Bounds<'_, '_>) -> Result<Region> {
    let begin = bounds.get(0)?;
    let size = bounds.get(1)?;
    let mut region = Region { offset: 0, layout: whole.clone() };
    for (axis, (whole, stride)) in whole.axes().enumerate() {
        region.layout.shape[axis] = block_len(begin.get(axis), size.get(axis), whole)?;
        region.offset += begin.get(axis) as isize * stride;
    }
    Ok(region)
}

/// How a strided slice reads its bounds. Bit `i` of each mask is about entry `i`.
#[derive(Clone, Copy, Default)]
pub struct Masks {
    pub begin: i64,
    pub end: i64,
    pub ellipsis: i64,
    pub new_axis: i64,
    pub shrink_axis: i64,
}

/// What one entry of a subscript does. The numbers are positions in the vectors of bounds.
#[derive(Clone, Copy, PartialEq)]
enum Cut {
    Whole,
    New,
    Pick(usize),
    Range { begin: Option<usize>, end: Option<usize>, step: usize },
}

impl Masks {
    /// The masks in a node's attributes.
    pub fn of<T>(c: &Call<'_, T>) -> Result<Self> {
        Ok(Self {
            begin: c.int("begin_mask")?,
            end: c.int("end_mask")?,
            ellipsis: c.int("ellipsis_mask")?,
            new_axis: c.int("new_axis_mask")?,
            shrink_axis: c.int("shrink_axis_mask")?,
        })
    }

    /// The subscript with its ellipsis written out: one cut for each axis of `x`, and for each new one.
    fn cuts(self, b: &Builder, x: Val, bounds: [Val; 3]) -> Result<Vec<Cut>> {
        let entries = b.len(bounds[0]);
        let fits = entries <= 32 && bounds.iter().all(|&bound| b.dims(bound) == [entries]);
        ensure!(fits, Shape, "begin, end and strides must be vectors of one length, at most 32");
        ensure!((self.ellipsis as u32).count_ones() <= 1, InvalidArgument, "a slice has at most one ellipsis");
        let mut cuts = Vec::new();
        let mut ellipsis = None;
        for entry in 0..entries {
            let has = |mask: i64| mask >> entry & 1 == 1;
            let unless = |mask: i64| (!has(mask)).then_some(entry);
            if has(self.ellipsis) {
                ellipsis = Some(cuts.len());
            } else if has(self.new_axis) {
                cuts.push(Cut::New);
            } else if has(self.shrink_axis) {
                cuts.push(Cut::Pick(entry));
            } else {
                cuts.push(Cut::Range { begin: unless(self.begin), end: unless(self.end), step: entry });
            }
        }
        let named = cuts.iter().filter(|&&cut| cut != Cut::New).count();
        let rank = b.rank(x);
        ensure!(named <= rank, Shape, "{named} subscripts are too many for rank {rank}");
        let at = ellipsis.unwrap_or(cuts.len());
        cuts.splice(at..at, std::iter::repeat_n(Cut::Whole, rank - named));
        Ok(cuts)
    }
}

/// The first position and the count of `begin:end:step` on an axis of `size`, as Python has them.
pub fn span(begin: Option<i64>, end: Option<i64>, step: i64, size: i64) -> Result<(i64, usize)> {
    ensure!(step != 0, InvalidArgument, "a stride is 0");
    let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
    let clamped = |bound: i64| (if bound < 0 { bound + size } else { bound }).clamp(low, high);
    let (first, last) = if step > 0 { (low, high) } else { (high, low) };
    let (begin, end) = (begin.map_or(first, clamped), end.map_or(last, clamped));
    let distance = ((end - begin) * step.signum()).max(0);
    Ok((begin, distance.unsigned_abs().div_ceil(step.unsigned_abs()) as usize))
}

fn locate(cuts: &[Cut], whole: &Layout, [begins, ends, steps]: [Indices<'_>; 3]) -> Result<Region> {
    let mut offset = 0;
    let mut layout = Layout::dense(&[]);
    let mut axes = whole.axes();
    for &cut in cuts {
        let (size, stride) = if cut == Cut::New { None } else { axes.next() }.unwrap_or((1, 0));
        let (len, step) = match cut {
            Cut::Whole | Cut::New => (size, 1),
            Cut::Pick(entry) => {
                let index = begins.get(entry);
                ensure!(steps.get(entry) > 0, InvalidArgument, "the stride of a single index must be positive");
                let wrapped = if (-(size as i64)..0).contains(&index) { index + size as i64 } else { index };
                offset += in_range(wrapped, size)? as isize * stride;
                continue;
            }
            Cut::Range { begin, end, step } => {
                let begin = begin.map(|at| begins.get(at));
                let end = end.map(|at| ends.get(at));
                let step = steps.get(step);
                let (first, len) = span(begin, end, step, size as i64)?;
                offset += first as isize * stride;
                (len, if len > 1 { step as isize } else { 1 })
            }
        };
        layout.shape.push(len);
        layout.strides.push(stride * step);
    }
    Ok(Region { offset, layout })
}

fn locator(cuts: Vec<Cut>) -> impl Fn(&Layout, Bounds<'_, '_>) -> Result<Region> + Send + Sync + 'static {
    move |whole, bounds| locate(&cuts, whole, [bounds.get(0)?, bounds.get(1)?, bounds.get(2)?])
}

/// A subscript whose result has a known shape.
struct Fixed {
    /// What is left after the cuts that are known.
    region: Region,
    /// The axes of the region on which the run picks one position, with that position.
    picks: Vec<(usize, Val)>,
}

impl Fixed {
    fn new(b: &mut Builder, whole: &Layout, cuts: &[Cut], bounds: [Val; 3]) -> Result<Option<Self>> {
        let mut values = [const { Vec::new() }; 3];
        for (values, bound) in values.iter_mut().zip(bounds) {
            for entry in 0..b.len(bound) {
                let value = b.pick(bound, 0, entry)?;
                values.push(known(b, value)?);
            }
        }
        let mut cuts = cuts.to_vec();
        let mut picks = Vec::new();
        let mut axis = 0;
        for cut in &mut cuts {
            match *cut {
                Cut::Pick(entry) if values[0][entry].is_some() => continue,
                Cut::Pick(entry) => {
                    picks.push((axis, b.pick(bounds[0], 0, entry)?));
                    *cut = Cut::Whole;
                }
                Cut::Range { begin, end, step } => {
                    let mut used = [begin, end, Some(step)].into_iter().zip(&values);
                    if used.any(|(entry, values)| entry.is_some_and(|entry| values[entry].is_none())) {
                        return Ok(None);
                    }
                }
                Cut::Whole | Cut::New => {}
            }
            axis += 1;
        }
        let values = values.map(|values| values.iter().map(|value| value.unwrap_or(1)).collect::<Vec<_>>());
        let region = locate(&cuts, whole, values.each_ref().map(|values| Indices::Wide(values)))?;
        for (axis, index) in &mut picks {
            *index = wrapped(b, *index, region.layout.shape[*axis])?;
        }
        Ok(Some(Self { region, picks }))
    }
}

/// An index that counts from the end if it is negative, as one that counts from the start.
pub fn wrapped(b: &mut Builder, index: Val, size: usize) -> Result<Val> {
    let index = if size > i32::MAX as usize { b.cast(index, I64)? } else { b.indices(index)? };
    let negative = b.with(Func::Less, index, 0.0)?;
    let from_end = b.with(Func::Add, index, size as f64)?;
    b.select(negative, from_end, index)
}

/// `x[begin:end:strides]`, for `bounds` in that order.
fn strided_slice(b: &mut Builder, x: Val, bounds: [Val; 3], masks: Masks) -> Result<Val> {
    let cuts = masks.cuts(b, x, bounds)?;
    let Some(Fixed { region, picks }) = Fixed::new(b, &b.layout(x), &cuts, bounds)? else {
        return region::read(b, x, &bounds, Ty::Any, locator(cuts));
    };
    let table = b.view(x, region.offset, ir::symbolic(&region.layout))?;
    picks.iter().enumerate().try_fold(table, |x, (dropped, &(axis, index))| take(b, x, axis - dropped, index))
}

/// `x` with `value` broadcast into the part that [`strided_slice`] reads; in place if nothing reads `x` later.
fn assign_slice(b: &mut Builder, x: Val, bounds: [Val; 3], masks: Masks, value: Val) -> Result<Val> {
    let cuts = masks.cuts(b, x, bounds)?;
    let whole = Layout::dense(b.dims(x));
    match Fixed::new(b, &whole, &cuts, bounds)? {
        Some(Fixed { region, picks }) if picks.is_empty() => {
            region::write(b, x, value, &[], move |_, _| Ok(region.clone()))
        }
        Some(Fixed { region, picks })
            if region.layout == whole && matches!(picks[..], [(0, _)]) && b.rank(value) < b.rank(x) =>
        {
            let row = b.broadcast(value, &Shape::from_slice(&whole.shape[1..]))?;
            b.update(x, picks[0].1, row)
        }
        _ => region::write(b, x, value, &bounds, locator(cuts)),
    }
}
