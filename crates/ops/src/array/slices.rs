//! Slices. One whose steps are known is a view, even if only the run knows where it starts and ends.

use super::gather::take;
use super::region::{self, Region};
use super::shape_from;
use crate::shared::given_size;
use crate::{Call, OpDef, op};
use base::error::{Result, ensure, error};
use base::sort::ColdSort;
use base::tensor::DType::I64;
use base::tensor::{Shape, byte_size};
use ir::{BlockId, Builder, Def, Size, SymbolicLayout, ToSizes, Val, calc, require};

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
pub fn window(b: &mut Builder, x: Val, axis: usize, start: Val, len: Size) -> Result<Val> {
    let mut layout = b.strided(x);
    let (size, stride) = (layout.shape[axis], layout.strides[axis]);
    require!(len.at_most(size), Shape, "{len} positions are too many for an axis of size {size}");
    let starts = size - len + 1;
    if let Some(start) = given_size(b, start)? {
        require!(start.at_least(0), InvalidArgument, "the slice begins at {start}");
        return b.slice(x, axis, start, len);
    }
    layout.shape[axis] = len;
    let all: SymbolicLayout = [(starts, stride)].into_iter().chain(layout.axes()).collect();
    // The windows overlap, so all of them together can be past the limit on a tensor when `x` is not.
    if byte_size(b.dtype(x), &Shape::from_iter(all.shape.iter().map(|size| size.estimate().max(0) as usize))).is_ok() {
        let windows = b.view(x, 0, all)?;
        return b.row(windows, start);
    }
    let start = b.size_in(start)?;
    let start = position(b, start, starts, false)?;
    view(b, x, Region { offset: start * stride, layout })
}

/// A region of `x`, as [`Region::of`] lays it out.
fn view(b: &mut Builder, x: Val, region: Region) -> Result<Val> {
    let view = b.view(x, region.offset, region.layout)?;
    // A part that outlived an update of its table would force that update to copy the whole table.
    let table = b.base(x);
    let may_change =
        b.written.contains(&table) || matches!(b[table].def, Def::Param) && b[table].block != BlockId::INPUTS;
    if may_change && b.is_measured(view) && !b.is_measured(x) { b.copy(view) } else { Ok(view) }
}

/// The region of `x` that `locate` cuts out of the whole of it with these steps.
pub fn part(
    b: &mut Builder,
    x: Val,
    steps: &[Size],
    locate: impl FnOnce(&mut Builder, Region) -> Result<Region>,
) -> Result<Val> {
    if steps.iter().all(|step| step.is_known()) {
        let region = locate(b, Region::of(b, x))?;
        return view(b, x, region);
    }
    let region = locate(b, Region::of_dense(b, x))?;
    region::read(b, x, &region)
}

/// An index, checked against the size of its axis. If it `wraps`, a negative one counts from the end.
fn position(b: &mut Builder, index: Size, size: Size, wraps: bool) -> Result<Size> {
    let checked = b.derive(&[index, size], 1, move |given| {
        let (index, size) = (given[0], given[1]);
        let position = if index.below(0).holds() && wraps { index + size } else { index };
        for bound in [position.at_least(0), position.below(size)] {
            require!(bound, Failed, "index {index} is out of range for size {size}");
        }
        Ok([position].to_sizes())
    })?;
    Ok(checked[0])
}

/// The block of `x` that starts at `begin` and has the sizes `size`, where -1 means all that is left.
fn slice(b: &mut Builder, x: Val, begin: Val, size: Val) -> Result<Val> {
    let shape = b.sizes(x);
    let fits = b.dims(begin) == [shape.len()] && b.dims(size) == [shape.len()];
    ensure!(fits, Shape, "expected one begin and one size for each axis");
    let mut region = Region::of(b, x);
    let mut windows = Vec::new();
    for (axis, (whole, len)) in shape.into_iter().zip(b.sizes_in(size)?).enumerate() {
        let start = b.pick(begin, 0, axis)?;
        if !b.is_static(start) && !len.is_measured() && len.differs_from(-1).holds() {
            windows.push((axis, start, block([Size::ZERO, len, whole])?[1]));
            continue;
        }
        let given = [b.size_in(start)?, len, whole];
        let cut = b.derive(&given, 2, |given| Ok(block([given[0], given[1], given[2]])?.to_sizes()))?;
        if cut[1] != len {
            b.bound(cut[1], whole);
        }
        region.cut(axis, [cut[0], cut[1]], Size::ONE);
    }
    // The known cuts go first, which leaves a table that is the same on every trip of a loop.
    let table = view(b, x, region)?;
    windows.cold_sort_by_key(|&(_, start, _)| b.depth(start));
    windows.into_iter().try_fold(table, |x, (axis, start, len)| window(b, x, axis, start, len))
}

/// The first position and the count of a block along one axis.
fn block([start, asked, size]: [Size; 3]) -> Result<[Size; 2]> {
    let misfit = || error!(Shape, "{asked} positions from {start} are out of range for size {size}");
    let len = if asked != size && asked.equals(-1).holds() { size - start } else { asked };
    if start.below(0).holds() {
        return Err(misfit());
    }
    [len, size - start - len].iter().try_for_each(|slack| slack.at_least(0).require(&misfit))?;
    Ok([start, len])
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
pub fn span(b: &mut Builder, bounds: [Option<Size>; 2], step: Size, size: Size) -> Result<[Size; 2]> {
    let is_given = bounds.map(|bound| bound.is_some());
    let [begin, end] = bounds.map(|bound| bound.unwrap_or(Size::ZERO));
    let found = b.derive(&[begin, end, step, size], 2, move |given| {
        Ok(python_span([0, 1].map(|at| is_given[at].then_some(given[at])), given[2], given[3])?.to_sizes())
    })?;
    if found[1] != end {
        b.bound(found[1], size);
    }
    Ok([found[0], found[1]])
}

fn python_span([begin, end]: [Option<Size>; 2], step: Size, size: Size) -> Result<[Size; 2]> {
    /// A bound so far out is past any axis, which the range of a measured size does not show.
    const FAR: i64 = 1 << 61;
    ensure!(step.differs_from(0).holds(), InvalidArgument, "a stride is 0");
    let is_forward = step.at_least(0).holds();
    let (low, high) = if is_forward { (Size::ZERO, size) } else { (-Size::ONE, size - 1) };
    let clamped = |bound: Size| match bound.known() {
        Some(FAR..) => high,
        Some(number) if number <= -FAR => low,
        _ if is_forward && (bound == low || bound == high) => bound,
        _ if bound.at_least(0).holds() => bound.min(high),
        _ => (bound + size).max(low),
    };
    let (first, last, sign) = if is_forward { (low, high, 1) } else { (high, low, -1) };
    let (begin, end) = (begin.map_or(first, clamped), end.map_or(last, clamped));
    let distance = (end - begin) * sign;
    let distance = if begin == first || end == last { distance } else { distance.max(0) };
    Ok([if distance == Size::ZERO { Size::ZERO } else { begin }, distance.ceil_div(step * sign)])
}

/// A subscript, as far as sizes can say it.
struct Subscript {
    cuts: Vec<Cut>,
    bounds: [Val; 3],
    /// Those of the ranges, in order.
    steps: Vec<Size>,
}

impl Subscript {
    fn new(b: &mut Builder, x: Val, bounds: [Val; 3], masks: Masks) -> Result<Self> {
        let cuts = masks.cuts(b, x, bounds)?;
        let mut steps = Vec::new();
        for cut in &cuts {
            if let Cut::Range { step, .. } = *cut {
                steps.push(entry(b, bounds[2], step)?);
            }
        }
        Ok(Self { cuts, bounds, steps })
    }

    /// What is left of `region`. An axis on which the run picks a position is left whole, and joins `picks` with it.
    fn locate(&self, b: &mut Builder, mut region: Region, picks: &mut Vec<(usize, Val)>) -> Result<Region> {
        let [begins, ends, strides] = self.bounds;
        let mut steps = self.steps.iter().copied();
        let mut axis = 0;
        for &cut in &self.cuts {
            match cut {
                Cut::Whole => {}
                Cut::New => {
                    region.layout.shape.insert(axis, Size::ONE);
                    region.layout.strides.insert(axis, Size::ZERO);
                }
                Cut::Pick(at) => {
                    let (index, stride) = (b.pick(begins, 0, at)?, b.pick(strides, 0, at)?);
                    if let Some(stride) = given_size(b, stride)? {
                        require!(stride.at_least(1), InvalidArgument, "the stride of a single index must be positive");
                    }
                    if let Some(index) = given_size(b, index)? {
                        region.pick(axis, position(b, index, region.layout.shape[axis], true)?);
                        continue;
                    }
                    picks.push((axis, index));
                }
                Cut::Range { begin, end, .. } => {
                    let step = steps.next().unwrap_or(Size::ONE);
                    let [begin, end] = [(begins, begin), (ends, end)].map(|(all, at)| at.map(|at| entry(b, all, at)));
                    let bounds = [begin.transpose()?, end.transpose()?];
                    region.cut(axis, span(b, bounds, step, region.layout.shape[axis])?, step);
                }
            }
            axis += 1;
        }
        Ok(region)
    }
}

fn entry(b: &mut Builder, vector: Val, at: usize) -> Result<Size> {
    let element = b.pick(vector, 0, at)?;
    b.size_in(element)
}

/// An index that counts from the end if it is negative, as one that counts from the start.
pub fn wrapped(b: &mut Builder, index: Val, size: Size) -> Result<Val> {
    let is_narrow = size.at_most(i32::MAX).decide() == Some(true);
    let index = if is_narrow { b.indices(index)? } else { b.cast(index, I64)? };
    let size = b.sized_scalar(b.dtype(index), size)?;
    calc!(b, Select(Less(index, 0.0), Add(index, size), index))
}

/// `x[begin:end:strides]`, for `bounds` in that order.
fn strided_slice(b: &mut Builder, x: Val, bounds: [Val; 3], masks: Masks) -> Result<Val> {
    let subscript = Subscript::new(b, x, bounds, masks)?;
    let mut picks = Vec::new();
    let table = part(b, x, &subscript.steps, |b, whole| subscript.locate(b, whole, &mut picks))?;
    picks.iter().enumerate().try_fold(table, |x, (dropped, &(axis, index))| {
        let index = wrapped(b, index, b.size(x, axis - dropped))?;
        take(b, x, axis - dropped, index)
    })
}

/// `x` with `value` broadcast into the part that [`strided_slice`] reads; in place if nothing reads `x` later.
fn assign_slice(b: &mut Builder, x: Val, bounds: [Val; 3], masks: Masks, value: Val) -> Result<Val> {
    let whole = Region::of_dense(b, x);
    let mut picks = Vec::new();
    let mut region = Subscript::new(b, x, bounds, masks)?.locate(b, whole.clone(), &mut picks)?;
    if let [(0, index)] = picks[..]
        && region.layout == whole.layout
        && b.rank(value) < b.rank(x)
    {
        let index = wrapped(b, index, b.size(x, 0))?;
        let row = b.broadcast(value, &whole.layout.shape[1..])?;
        return b.update(x, index, row);
    }
    for &(axis, index) in picks.iter().rev() {
        let index = b.size_in(index)?;
        region.pick(axis, position(b, index, region.layout.shape[axis], true)?);
    }
    region::write(b, x, value, &region)
}
