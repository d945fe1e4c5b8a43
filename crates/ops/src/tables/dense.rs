//! The layout in which TensorFlow exports a `MutableDenseHashTable`: its buckets, used or not, each where probing puts it.

use super::segment::{Keys, collect};
use super::table::TableType;
use crate::shared::joined;
use crate::strings::hash::murmur64;
use base::error::{Result, bail, ensure};
use base::limits;
use base::tensor::{DType, Dims, Tensor};

/// Far more than a table that is a fifth empty needs.
const MOST_PROBES: usize = 256;

/// The keys that mark a bucket as empty, and then as deleted.
#[derive(Clone, Debug)]
pub struct Markers(Vec<Tensor>);

/// The buckets that TensorFlow tries for a key, in order. `count` is a power of two.
fn probes(dtype: DType, key: &[u8], count: usize) -> impl Iterator<Item = usize> {
    let hash = match (dtype, key.try_into()) {
        (DType::String, _) => murmur64(key),
        (_, Ok(bytes)) => i32::from_ne_bytes(bytes) as u64,
        _ => key.try_into().map_or(0, u64::from_ne_bytes),
    };
    (0..count).scan(hash as usize, move |bucket, step| {
        *bucket = bucket.wrapping_add(step);
        Some(*bucket % count)
    })
}

impl Markers {
    pub fn new(ty: &TableType, keys: &[Tensor]) -> Result<Self> {
        for key in keys {
            ty.check_keys(key.dtype())?;
            ensure!(key.shape().is_empty(), Unsupported, "keys of shape {} are not supported", Dims(key.shape()));
        }
        Ok(Self(keys.to_vec()))
    }

    fn has(&self, key: &[u8]) -> bool {
        self.0.iter().any(|marker| Keys::of(marker.view()).get(0) == key)
    }

    pub fn refuse(&self, keys: &Tensor) -> Result<()> {
        let keys = Keys::of(keys.view());
        match (0..keys.len()).find(|&position| self.has(keys.get(position))) {
            Some(position) => bail!(Failed, "key {position} is the table's empty key or its deleted key"),
            None => Ok(()),
        }
    }

    /// The keys and the values of the buckets that are in use.
    pub fn entries(&self, ty: &TableType, keys: &Tensor, values: &Tensor) -> Result<[Tensor; 2]> {
        let width = ty.width();
        let fits = (keys.dtype(), values.dtype()) == (ty.key, ty.value) && values.len() == keys.len() * width;
        ensure!(fits, Shape, "the buckets' keys and values do not fit it");
        let (keys, values) = (Keys::of(keys.view()), Keys::of(values.view()));
        // After a removal TensorFlow may hold a key twice, and it then reads the one that it probes first.
        let is_hidden = |bucket: usize| {
            let near = probes(ty.key, keys.get(bucket), keys.len()).take(MOST_PROBES);
            near.take_while(|&other| other != bucket).any(|other| keys.get(other) == keys.get(bucket))
        };
        let used = (0..keys.len()).filter(|&bucket| !self.has(keys.get(bucket)) && !is_hidden(bucket));
        let count = used.clone().count();
        let elements = used.clone().flat_map(|bucket| bucket * width..(bucket + 1) * width);
        Ok([
            collect(ty.key, &[count], used.map(|bucket| keys.get(bucket)))?,
            collect(ty.value, &joined(&[&[count], &ty.shape]), elements.map(|at| values.get(at)))?,
        ])
    }

    /// The buckets for these entries, of which at most half are in use.
    pub fn buckets(&self, ty: &TableType, keys: &Tensor, values: &Tensor) -> Result<[Tensor; 2]> {
        const FEWEST: usize = 4;
        let count = (2 * keys.len()).next_power_of_two().max(FEWEST);
        let (keys, values) = (Keys::of(keys.view()), Keys::of(values.view()));
        let mut buckets = limits::Table::of(std::iter::repeat_n(None, count))?;
        for entry in 0..keys.len() {
            if let Some(free) = probes(ty.key, keys.get(entry), count).find(|&bucket| buckets[bucket].is_none()) {
                buckets.items[free] = Some(entry);
            }
        }
        let empty = Keys::of(self.0[0].view()).get(0);
        let zero = Tensor::zeros(ty.value, &[])?;
        let zero = Keys::of(zero.view()).get(0);
        let width = ty.width();
        let row =
            |&entry: &Option<usize>| (0..width).map(move |at| entry.map_or(zero, |it| values.get(it * width + at)));
        Ok([
            collect(ty.key, &[count, 1], buckets.iter().map(|entry| entry.map_or(empty, |it| keys.get(it))))?,
            collect(ty.value, &[count, width], buckets.iter().flat_map(row))?,
        ])
    }
}
