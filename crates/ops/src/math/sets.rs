//! Distinct values and set differences.

use crate::found::{finding, found};
use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;

use super::number::{Number, put_indices, widen_ordered, with_wide};
use super::room;
use crate::{Call, OpDef, multi};
use base::error::{Result, bail, ensure};
use base::tensor::{self, DType, Shape, with_width};
use ir::{Builder, Kernel, Size, Ty, Val, Vals};
use runtime::Io;

pub const OPS: &[OpDef] = &[
    multi("Unique(x: T) -> (y: T, idx: out_idx) {out_idx=int32}", unique),
    multi("UniqueV2(x: T, axis: Taxis) -> (y: T, idx: out_idx) {Taxis=int64, out_idx=int32}", unique),
    multi("UniqueWithCounts(x: T) -> (y: T, idx: out_idx, count: out_idx) {out_idx=int32}", unique),
    multi(
        "UniqueWithCountsV2(x: T, axis: Taxis) -> (y: T, idx: out_idx, count: out_idx) {Taxis=int64, out_idx=int32}",
        unique,
    ),
    multi("ListDiff(x: T, y: T) -> (out: T, idx: out_idx) {out_idx=int32}", difference),
];

const VACANT: usize = usize::MAX;

/// A hash set of some of a matrix's rows, in a kernel's scratch memory.
struct RowSet<'a, T> {
    rows: &'a [T],
    width: usize,
    slots: &'a mut [usize],
    hasher: RandomState,
}

fn slots_for(rows: usize) -> usize {
    (2 * rows).next_power_of_two()
}

/// The scratch memory for a set of `members` rows and for `lists` lists of `len` positions.
fn scratch_for(members: Size, lists: usize, len: Size) -> Result<Size> {
    Ok(room::<usize>(len)? * lists + room::<usize>(members * 4 + 1)?)
}

impl<'a, T: Number> RowSet<'a, T> {
    fn new(io: &mut Io<'a>, input: usize, count: usize, width: usize) -> Result<Self> {
        let slots = io.scratch(slots_for(count))?;
        slots.fill(VACANT);
        Ok(Self { rows: io.input(input)?, width, slots, hasher: RandomState::default() })
    }

    /// The slot that holds the number of a row equal to `row`, or else the vacant one where it belongs.
    fn slot(&self, row: &[T]) -> usize {
        let mut hasher = self.hasher.build_hasher();
        row.iter().for_each(|x| hasher.write_i64(x.key()));
        let mut slot = hasher.finish() as usize;
        loop {
            slot &= self.slots.len() - 1;
            if self.slots[slot] == VACANT || self.row(self.slots[slot]).iter().eq(row) {
                return slot;
            }
            slot += 1;
        }
    }

    fn row(&self, number: usize) -> &'a [T] {
        &self.rows[number * self.width..][..self.width]
    }

    /// Adds a row, and gives the number of the first row that equals it.
    fn insert(&mut self, number: usize) -> usize {
        let row = self.row(number);
        // A row with a NaN equals no other. Keeping such rows out keeps the probes short.
        if row.iter().any(|x| x.partial_cmp(x).is_none()) {
            return number;
        }
        let slot = &mut self.slots[self.slot(row)];
        *slot = number.min(*slot);
        *slot
    }
}

/// Makes the next output the chosen positions of input 0 along an axis.
pub fn put_chosen(io: &mut Io<'_>, axis: usize, chosen: &[usize]) -> Result<()> {
    let x = io.view(0)?;
    let mut shape = Shape::from_slice(x.shape());
    let len = shape[axis];
    let inner: usize = shape[axis + 1..].iter().product();
    shape[axis] = chosen.len();
    with_width!(x.dtype().size(), T => {
        let from = io.raw_input::<T>(0)?;
        let out = io.sized_output::<T>(x.dtype(), &shape)?;
        let rows = (0..).flat_map(|block| chosen.iter().map(move |at| (block * len + at) * inner));
        out.chunks_mut(inner.max(1)).zip(rows).for_each(|(to, start)| to.copy_from_slice(&from[start..][..inner]));
    });
    Ok(())
}

/// The type of what [`put_chosen`] makes of `x`.
pub fn chosen_type(b: &Builder, x: Val, axis: usize) -> Ty {
    let mut shape = b.sizes(x);
    shape[axis] = found(0);
    Ty::Tensor(b.dtype(x), shape)
}

/// `x` as a [`Number`] that is equal and ordered as it is.
pub fn comparable(b: &mut Builder, x: Val) -> Result<Val> {
    if b.dtype(x) == DType::String { crate::strings::ranks(b, x) } else { widen_ordered(b, x) }
}

fn unique(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let axis = match *c.inputs.get(1).map(|&axes| b.ints(axes)).transpose()?.unwrap_or_default() {
        [axis] => tensor::axis(axis, b.rank(c[0]))?,
        [] if b.rank(c[0]) == 1 => 0,
        _ => bail!(Shape, "expected a vector, or exactly one axis"),
    };
    Distinct { axis, sorted: false, index_type: c.dtype("out_idx")? }.find(b, c[0], c.outputs)
}

/// A search for the distinct slices along an axis.
pub struct Distinct {
    pub axis: usize,
    /// Whether they come in ascending order, and not in that of their first appearance.
    pub sorted: bool,
    pub index_type: DType,
}

impl Distinct {
    /// The first `outputs` of: the distinct slices, which of them each slice is, their counts, their first positions.
    pub fn find(self, b: &mut Builder, x: Val, outputs: usize) -> Result<Vals> {
        let Self { axis, sorted, index_type } = self;
        let len = b.size(x, axis);
        let rows = b.move_axis(x, axis, 0)?;
        let rows = comparable(b, rows)?;
        let kernel = with_wide!(b.dtype(rows), T => Kernel::new(move |io| {
            let shape = io.view(1)?.shape();
            let (len, width) = (shape[0], shape[1..].iter().product());
            let mut seen = RowSet::<T>::new(io, 1, len, width)?;
            let (firsts, groups) = (io.scratch::<usize>(len)?, io.scratch::<usize>(len)?);
            let mut distinct = 0;
            for (number, first) in groups.iter_mut().enumerate() {
                *first = seen.insert(number);
                firsts[distinct] = number;
                distinct += usize::from(*first == number);
            }
            let firsts = &mut firsts[..distinct];
            if sorted {
                let keys = |number| seen.row(number).iter().map(|x| x.key());
                firsts.sort_unstable_by(|&x, &y| keys(x).cmp(keys(y)).then(x.cmp(&y)));
            }
            let counts = number_groups(groups, firsts, io.scratch(len)?);
            put_chosen(io, axis, firsts)?;
            let lists = [&*groups, counts, &*firsts];
            lists[..outputs - 1].iter().try_for_each(|list| put_indices(io, index_type, &[list.len()], list))
        }));
        let each = Ty::tensor(index_type, &[found(0)]);
        let types = [chosen_type(b, x, axis), Ty::tensor(index_type, &[len]), each.clone(), each];
        finding(b, kernel.scratch(scratch_for(len, 3, len)?), &[x, rows], &types[..outputs], &[len])
    }
}

/// Replaces each of `groups`, which is one of `firsts`, by its position there, and gives the size of each group.
fn number_groups<'a>(groups: &mut [usize], firsts: &[usize], scratch: &'a mut [usize]) -> &'a [usize] {
    firsts.iter().enumerate().for_each(|(position, &first)| scratch[first] = position);
    groups.iter_mut().for_each(|group| *group = scratch[*group]);
    let counts = &mut scratch[..firsts.len()];
    counts.fill(0);
    groups.iter().for_each(|&group| counts[group] += 1);
    counts
}

fn difference(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    ensure!(b.rank(c[0]) == 1 && b.rank(c[1]) == 1, Shape, "both inputs must be vectors");
    b.same_dtype(c.inputs)?;
    let len = b.count(c[0]);
    let removed = b.count(c[1]);
    let dtype = c.dtype("out_idx")?;
    let both = b.concat(c.inputs, 0)?;
    let both = comparable(b, both)?;
    let inputs = [c[0], b.slice(both, 0, 0, len)?, b.slice(both, 0, len, removed)?];
    let kernel = with_wide!(b.dtype(inputs[1]), T => Kernel::new(move |io| {
        let (len, removed) = (io.view(1)?.shape()[0], io.view(2)?.shape()[0]);
        let mut set = RowSet::<T>::new(io, 2, removed, 1)?;
        let kept = io.scratch::<usize>(len)?;
        let mut count = 0;
        for number in 0..removed {
            set.insert(number);
        }
        for (at, &x) in io.input::<T>(1)?.iter().enumerate() {
            kept[count] = at;
            count += usize::from(set.slots[set.slot(&[x])] == VACANT);
        }
        put_chosen(io, 0, &kept[..count])?;
        put_indices(io, dtype, &[count], kept)
    }));
    let types = [chosen_type(b, c[0], 0), Ty::tensor(dtype, &[found(0)])];
    finding(b, kernel.scratch(scratch_for(removed, 1, len)?), &inputs, &types, &[len])
}
