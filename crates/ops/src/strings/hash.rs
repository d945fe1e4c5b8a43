//! TensorFlow's hashes, bit for bit. Models are trained on their buckets, so they never change.

pub use farmhash2::fingerprint64;
use siphasher::sip::SipHasher24;

use super::{measure, only_string};
use crate::{Call, OpDef, op};
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use ir::{Builder, Kernel, Val};

pub const OPS: &[OpDef] = &[
    op("StringToHashBucket(string_tensor: string) -> (output: int64) {num_buckets}", |b, c| bucket(b, c, murmur64)),
    op("StringToHashBucketFast(input: string) -> (output: int64) {num_buckets}", |b, c| bucket(b, c, fingerprint64)),
    op("StringToHashBucketStrong(input: string) -> (output: int64) {num_buckets, key}", |b, c| {
        let hasher = keyed(&c.ints("key")?)?;
        bucket(b, c, move |string| hasher.hash(string))
    }),
    op("Fingerprint(data: T, method: string) -> (fingerprint: uint8)", fingerprint),
];

const MULTIPLIER: u64 = 0xc6a4_a793_5bd1_e995;

fn shift_mix(x: u64) -> u64 {
    x ^ x >> 47
}

/// Takes a word into a hash, as MurmurHash64A does.
fn absorb(hash: u64, word: u64) -> u64 {
    (hash ^ shift_mix(word.wrapping_mul(MULTIPLIER)).wrapping_mul(MULTIPLIER)).wrapping_mul(MULTIPLIER)
}

fn avalanche(hash: u64) -> u64 {
    shift_mix(shift_mix(hash).wrapping_mul(MULTIPLIER))
}

/// TensorFlow's `FingerprintCat64`.
pub fn combine(first: u64, second: u64) -> u64 {
    avalanche(absorb(first ^ MULTIPLIER, second))
}

/// TensorFlow's `Hash64`, which is MurmurHash64A with its seed.
pub fn murmur64(bytes: &[u8]) -> u64 {
    const SEED: u64 = 0xDE_CAFC_AFFE;
    let (words, tail) = bytes.as_chunks();
    let start = SEED ^ (bytes.len() as u64).wrapping_mul(MULTIPLIER);
    let hash = words.iter().map(|&word| u64::from_le_bytes(word)).fold(start, absorb);
    let last = tail.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    avalanche(if tail.is_empty() { hash } else { (hash ^ last).wrapping_mul(MULTIPLIER) })
}

/// TensorFlow's `StrongKeyedHash`.
pub fn keyed(key: &[i64]) -> Result<SipHasher24> {
    let &[low, high] = key else { bail!(InvalidArgument, "a hash's key is 2 integers, not {}", key.len()) };
    Ok(SipHasher24::new_with_keys(low as u64, high as u64))
}

fn bucket(b: &mut Builder, c: &Call<'_>, hash: impl Fn(&[u8]) -> u64 + Send + Sync + 'static) -> Result<Val> {
    let buckets = c.int("num_buckets")?;
    ensure!(buckets > 0, InvalidArgument, "num_buckets is {buckets}, and must be positive");
    measure(b, c[0], DType::I64, move |string| Ok(hash(string) % buckets as u64))
}

/// Eight bytes for each row. Several strings in a row are hashed one by one, and then their hashes are.
fn fingerprint(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let [rows, ref inner @ ..] = *b.sizes(c[0]) else { bail!(Shape, "a scalar has no rows") };
    let is_one_string = b.dtype(c[0]) == DType::String && ir::product(inner).equals(1).holds();
    let data = match b.dtype(c[0]) {
        DType::String => measure(b, c[0], DType::U64, |string| Ok(fingerprint64(string)))?,
        _ => c[0],
    };
    let kernel = Kernel::new(move |io| {
        let method = only_string(io, 1, "the method")?;
        ensure!(method == b"farmhash64", InvalidArgument, "the only method is farmhash64");
        let bytes = io.raw_input::<u8>(0)?;
        let width = bytes.len() / io.output_shape()?[0].max(1);
        for (row, out) in io.output::<[u8; 8]>()?.iter_mut().enumerate() {
            let row = &bytes[row * width..][..width];
            if is_one_string {
                out.copy_from_slice(row);
            } else {
                *out = fingerprint64(row).to_le_bytes();
            }
        }
        Ok(())
    });
    b.kernel1(kernel, &[data, c[1]], DType::U8, &[rows, 8.into()])
}
