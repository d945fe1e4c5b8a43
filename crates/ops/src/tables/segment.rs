//! An immutable run of a table's entries, with its index.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use base::error::{Result, ensure};
use base::limits::{self, Charge};
use base::tensor::{DType, Str, Tensor, TensorView};

/// The elements of a tensor as byte strings: a string's text, or a number's bytes.
#[derive(Clone, Copy)]
pub enum Keys<'a> {
    Strings(&'a [Str<'a>]),
    Numbers(&'a [u8], usize),
}

impl<'a> Keys<'a> {
    pub fn of(view: TensorView<'a>) -> Self {
        match view.dtype() {
            DType::String => Self::Strings(view.strings().unwrap_or_default()),
            dtype => Self::Numbers(view.bytes(), dtype.size().max(1)),
        }
    }

    pub fn len(self) -> usize {
        match self {
            Self::Strings(strings) => strings.len(),
            Self::Numbers(bytes, size) => bytes.len() / size,
        }
    }

    #[inline]
    pub fn get(self, position: usize) -> &'a [u8] {
        match self {
            Self::Strings(strings) => strings[position].bytes(),
            Self::Numbers(bytes, size) => &bytes[position * size..][..size],
        }
    }
}

/// A tensor of `shape` whose elements are given as [`Keys`] gives them.
pub fn collect<'a>(dtype: DType, shape: &[usize], elements: impl Iterator<Item = &'a [u8]> + Clone) -> Result<Tensor> {
    if dtype == DType::String {
        return Tensor::collect_strings(shape, elements);
    }
    let mut tensor = Tensor::zeros(dtype, shape)?;
    tensor.bytes_mut()?.chunks_exact_mut(dtype.size()).zip(elements).for_each(|(out, own)| out.copy_from_slice(own));
    Ok(tensor)
}

pub struct Segment {
    pub keys: Tensor,
    /// A row for each of the first keys. The keys after those are removed from the table.
    pub values: Tensor,
    /// The last position of each distinct key.
    index: HashTable<u32>,
    _charge: Charge,
}

impl Segment {
    /// `on_repeat` sees the earlier and the later position of a key that comes twice.
    pub fn new(
        keys: Tensor,
        values: Tensor,
        hasher: &RandomState,
        on_repeat: &mut dyn FnMut(usize, usize) -> Result<()>,
    ) -> Result<Self> {
        let all = Keys::of(keys.view());
        let count = all.len();
        ensure!(u32::try_from(count).is_ok(), Limit, "{count} keys are past the limit of {}", u32::MAX);
        // The index has a position and a control byte for each bucket, and at most seven in eight are used.
        let bytes = (count * 8 / 7 + 1).next_power_of_two() * (size_of::<u32>() + 1);
        let charge = Charge::new(bytes)?;
        let key = |&position: &u32| all.get(position as usize);
        let hash = |position: &u32| hasher.hash_one(key(position));
        let mut index = HashTable::new();
        index.try_reserve(count, hash).map_err(|_| limits::out_of_memory(bytes))?;
        for position in 0..count as u32 {
            match index.entry(hash(&position), |other| key(other) == key(&position), hash) {
                Entry::Vacant(vacant) => _ = vacant.insert(position),
                Entry::Occupied(mut held) => {
                    on_repeat(std::mem::replace(held.get_mut(), position) as usize, position as usize)?;
                }
            }
        }
        Ok(Self { keys, values, index, _charge: charge })
    }

    /// The count of its distinct keys.
    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn has_value(&self, position: usize) -> bool {
        position < self.values.shape()[0]
    }

    /// Where it has a key. `own` is its keys.
    #[inline]
    pub fn position(&self, own: Keys<'_>, hash: u64, key: &[u8]) -> Option<usize> {
        self.index.find(hash, |&position| own.get(position as usize) == key).map(|&position| position as usize)
    }
}
