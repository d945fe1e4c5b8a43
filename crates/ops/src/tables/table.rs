//! The contents of a lookup table, as a value that never changes.
//!
//! It is a stack of segments, of which a later one overrides those before it. A write pushes a segment, and merges those
//! at the top until each is less than half of the one below. So the old table and the new share nearly all their memory,
//! a write costs a logarithm for each key, amortised, and a table that is filled once is one hash table.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use smallvec::SmallVec;

use super::segment::{Keys, Segment, collect};
use crate::shared::joined;
use crate::strings::output::Elements;
use base::error::{Result, ensure};
use base::limits;
use base::tensor::{DType, Dims, Shape, Tensor, TensorView};
use runtime::Io;

/// What a table maps from and to.
#[derive(Clone, Debug, PartialEq)]
pub struct TableType {
    pub key: DType,
    pub value: DType,
    /// That of each value.
    pub shape: Shape,
}

impl TableType {
    /// The count of one value's elements.
    pub fn width(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn check_keys(&self, dtype: DType) -> Result<()> {
        ensure!(dtype == self.key, DType, "the table's keys are {}, not {dtype}", self.key);
        Ok(())
    }

    fn check_values(&self, dtype: DType) -> Result<()> {
        ensure!(dtype == self.value, DType, "the table's values are {}, not {dtype}", self.value);
        Ok(())
    }
}

/// What a key that comes twice in one write means.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeats {
    LastCounts,
    MustAgree,
}

/// A key's segment, and its position there.
type Place = (usize, usize);

#[derive(Clone)]
pub struct Table {
    pub ty: TableType,
    segments: Vec<Arc<Segment>>,
    hasher: RandomState,
    len: usize,
}

/// A table with its tensors taken apart, for many look-ups.
struct Reader<'a> {
    table: &'a Table,
    keys: SmallVec<[Keys<'a>; 4]>,
    values: SmallVec<[Keys<'a>; 4]>,
}

impl<'a> Reader<'a> {
    /// The last word on a key, which may be its removal.
    #[inline]
    fn latest(&self, key: &[u8]) -> Option<Place> {
        let hash = self.table.hasher.hash_one(key);
        let mut segments = self.table.segments.iter().enumerate().rev();
        segments.find_map(|(number, segment)| Some((number, segment.position(self.keys[number], hash, key)?)))
    }

    #[inline]
    fn has_value(&self, &(segment, position): &Place) -> bool {
        self.table.segments[segment].has_value(position)
    }

    #[inline]
    fn find(&self, key: &[u8]) -> Option<Place> {
        self.latest(key).filter(|place| self.has_value(place))
    }

    /// The places of the last word on each key in the segments from `first` on, oldest first.
    fn places(&self, first: usize) -> Result<limits::Table<Place>> {
        let mut places = limits::Table::with_room(self.table.segments[first..].iter().map(|it| it.len()).sum())?;
        for (segment, keys) in self.keys.iter().enumerate().skip(first) {
            let is_latest = |place: &Place| self.latest(keys.get(place.1)) == Some(*place);
            places.items.extend((0..keys.len()).map(|position| (segment, position)).filter(is_latest));
        }
        Ok(places)
    }

    /// The keys at these places, and the values of those that have one, which come first.
    fn tensors(&self, places: &[Place]) -> Result<[Tensor; 2]> {
        let ty = &self.table.ty;
        let width = ty.width();
        let valued = &places[..places.partition_point(|place| self.has_value(place))];
        let row = |&(segment, row): &Place| (0..width).map(move |at| self.values[segment].get(row * width + at));
        Ok([
            collect(ty.key, &[places.len()], places.iter().map(|&(segment, at)| self.keys[segment].get(at)))?,
            collect(ty.value, &joined(&[&[valued.len()], &ty.shape]), valued.iter().flat_map(row))?,
        ])
    }
}

impl Table {
    pub fn new(ty: TableType) -> Self {
        Self { ty, segments: Vec::new(), hasher: RandomState::default(), len: 0 }
    }

    /// The count of its keys.
    pub fn size(&self) -> usize {
        self.len
    }

    fn reader(&self) -> Reader<'_> {
        let all = |part: fn(&Segment) -> &Tensor| self.segments.iter().map(|it| Keys::of(part(it).view())).collect();
        Reader { table: self, keys: all(|segment| &segment.keys), values: all(|segment| &segment.values) }
    }

    /// The table with these entries too. It shares the tensors, unless their strings borrow their text.
    pub fn with(&self, keys: &Tensor, values: &Tensor, repeats: Repeats) -> Result<Self> {
        self.ty.check_values(values.dtype())?;
        let shape = joined(&[keys.shape(), &self.ty.shape]);
        let (want, got) = (Dims(&shape), Dims(values.shape()));
        ensure!(want.0 == got.0, Shape, "the values of {} keys have shape {want}, not {got}", Dims(keys.shape()));
        self.pushed(keys, values.reshaped(&joined(&[&[keys.len()], &self.ty.shape]))?, repeats)
    }

    /// The table without these keys.
    pub fn without(&self, keys: &Tensor) -> Result<Self> {
        self.pushed(keys, Tensor::zeros(self.ty.value, &joined(&[&[0], &self.ty.shape]))?, Repeats::LastCounts)
    }

    fn pushed(&self, keys: &Tensor, mut values: Tensor, repeats: Repeats) -> Result<Self> {
        self.ty.check_keys(keys.dtype())?;
        let mut keys = keys.reshaped(&[keys.len()])?;
        keys.own_text()?;
        values.own_text()?;
        let mut check_repeat = |earlier: usize, later: usize| {
            let value = |row| values.view().part(row * self.ty.width(), &self.ty.shape);
            let is_allowed = repeats == Repeats::LastCounts || value(earlier)? == value(later)?;
            let key = keys.view().part(later, &[])?;
            ensure!(is_allowed, Failed, "entries {earlier} and {later} give the key {key:?} different values");
            Ok(())
        };
        let segment = Segment::new(keys.clone(), values.clone(), &self.hasher, &mut check_repeat)?;
        let known = self.known_among(&segment);
        let mut table = self.clone();
        table.len = table.len - known + if segment.has_value(0) { segment.len() } else { 0 };
        table.segments.push(Arc::new(segment));
        table.merge_top()?;
        Ok(table)
    }

    /// How many of a new segment's distinct keys it has.
    fn known_among(&self, segment: &Segment) -> usize {
        let (reader, keys) = (self.reader(), Keys::of(segment.keys.view()));
        let is_known = |&position: &usize| {
            let key = keys.get(position);
            reader.find(key).is_some() && segment.position(keys, self.hasher.hash_one(key), key) == Some(position)
        };
        if self.len == 0 { 0 } else { (0..keys.len()).filter(is_known).count() }
    }

    fn merge_top(&mut self) -> Result<()> {
        let top = self.segments.len() - 1;
        let mut first = top;
        let mut above = self.segments[top].len();
        while first > 0 && self.segments[first - 1].len() <= 2 * above {
            first -= 1;
            above += self.segments[first].len();
        }
        if first == top {
            return Ok(());
        }
        let reader = self.reader();
        let mut places = reader.places(first)?;
        // A removal matters only while there is a segment below it.
        places.items.retain(|place| first > 0 || reader.has_value(place));
        places.items.sort_unstable_by_key(|place| (!reader.has_value(place), *place));
        let [keys, values] = reader.tensors(&places)?;
        drop(reader);
        self.segments.truncate(first);
        self.segments.push(Arc::new(Segment::new(keys, values, &self.hasher, &mut |_, _| Ok(()))?));
        Ok(())
    }

    /// Its keys and their values, from the oldest write to the newest.
    pub fn entries(&self) -> Result<[Tensor; 2]> {
        let reader = self.reader();
        let mut places = reader.places(0)?;
        places.items.retain(|place| reader.has_value(place));
        reader.tensors(&places)
    }

    /// Makes the next output the value of each key. The default is one value, or one for each key.
    pub fn look_up<'a>(&self, io: &mut Io<'a>, keys: TensorView<'a>, default: TensorView<'a>) -> Result<()> {
        self.ty.check_keys(keys.dtype())?;
        self.ty.check_values(default.dtype())?;
        let shape = joined(&[keys.shape(), &self.ty.shape]);
        let width = self.ty.width();
        let stride = if *default.shape() == *shape { width } else { 0 };
        let fits = stride > 0 || *default.shape() == *self.ty.shape || width == 1 && Keys::of(default).len() == 1;
        ensure!(fits, Shape, "a default of shape {} does not fit values of {}", Dims(default.shape()), Dims(&shape));
        let (reader, keys, defaults) = (self.reader(), Keys::of(keys), Keys::of(default));
        let mut out = Elements::output(io, self.ty.value, &shape)?;
        let mut text = io.text();
        for position in 0..keys.len() {
            let (source, start) = match reader.find(keys.get(position)) {
                Some((segment, row)) => (reader.values[segment], row * width),
                None => (defaults, position * stride),
            };
            match (&mut out, source) {
                (Elements::Numbers(out, _), Keys::Numbers(bytes, size)) => {
                    out[position * width * size..][..width * size]
                        .copy_from_slice(&bytes[start * size..][..width * size]);
                }
                // The table may be replaced, and freed, before the run ends.
                _ => {
                    (0..width).try_for_each(|at| out.parse(position * width + at, source.get(start + at), &mut text))?
                }
            }
        }
        Ok(())
    }
}
