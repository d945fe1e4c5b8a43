//! Small codes packed into words along an axis. A group of codes is the digits of one number, and the numbers follow
//! each other in a stream of bits, the least significant first.

use crate::Call;
use crate::array::scalar;
use base::error::{Result, bail, ensure};
use base::tensor::{self, DType};
use ir::{Builder, Kernel, Val};

#[derive(Clone, Copy)]
struct Packing {
    radix: u64,
    /// The codes of a group.
    group: usize,
    /// The count of numbers that a group can be.
    numbers: u64,
}

impl Packing {
    fn of(c: &Call<'_>) -> Result<Self> {
        let (radix, group) = match ["bits", "radix", "group_size"].map(|name| c.has(name)) {
            [true, false, false] => {
                let bits = c.int("bits")?;
                ensure!((1..=8).contains(&bits), InvalidArgument, "bits is {bits}, not from 1 to 8");
                (1 << bits, 1)
            }
            [false, true, true] => (c.int("radix")?, c.int("group_size")?),
            _ => bail!(InvalidArgument, "expected either \"bits\", or both \"radix\" and \"group_size\""),
        };
        ensure!((2..=256).contains(&radix), InvalidArgument, "radix {radix} is not from 2 to 256");
        let numbers = u32::try_from(group).ok().filter(|&group| group > 0).and_then(|group| radix.checked_pow(group));
        let Some(numbers) = numbers else {
            bail!(InvalidArgument, "group_size {group} is out of range for radix {radix}")
        };
        Ok(Self { radix: radix as u64, group: group as usize, numbers: numbers as u64 })
    }

    /// The bits of a group.
    fn width(self) -> u32 {
        (self.numbers - 1).ilog2() + 1
    }

    fn words(self, codes: usize, word: DType) -> Result<usize> {
        ensure!(matches!(word, DType::U8 | DType::U32), DType, "packed words are uint8 or uint32, not {word}");
        Ok(codes.div_ceil(self.group).saturating_mul(self.width() as usize).div_ceil(8 * word.size()))
    }

    /// `bytes` has room for the codes.
    fn pack(self, codes: &[u8], bytes: &mut [u8]) -> Result<()> {
        if let Some(code) = codes.iter().find(|&&code| u64::from(code) >= self.radix) {
            bail!(Failed, "code {code} is out of range for radix {}", self.radix);
        }
        let mut groups = codes.chunks(self.group);
        let (mut pending, mut bits) = (0u128, 0);
        for byte in bytes {
            while bits < 8 {
                let digits = groups.next().unwrap_or_default().iter().rev();
                let number = digits.fold(0, |number, &digit| number * self.radix + u64::from(digit));
                pending |= u128::from(number) << bits;
                bits += self.width();
            }
            *byte = pending as u8;
            pending >>= 8;
            bits -= 8;
        }
        Ok(())
    }

    fn unpack(self, bytes: &[u8], codes: &mut [u8]) -> Result<()> {
        let mut bytes = bytes.iter().copied();
        let (mut pending, mut bits) = (0u128, 0);
        for group in codes.chunks_mut(self.group) {
            while bits < self.width() {
                pending |= u128::from(bytes.next().unwrap_or(0)) << bits;
                bits += 8;
            }
            let mut number = pending as u64 & ((1 << self.width()) - 1);
            ensure!(
                number < self.numbers,
                Failed,
                "{number} is no group of {} codes of radix {}",
                self.group,
                self.radix
            );
            for code in group {
                *code = (number % self.radix) as u8;
                number /= self.radix;
            }
            pending >>= self.width();
            bits -= self.width();
        }
        Ok(())
    }
}

pub fn pack(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (packing, word) = (Packing::of(c)?, c.onnx_dtype("output_type")?);
    ensure!(b.dtype(c[0]) == DType::U8, DType, "codes are uint8, not {}", b.dtype(c[0]));
    let axis = tensor::axis(c.int("axis")?, b.rank(c[0]))?;
    let words = packing.words(b.size(c[0], axis).number(), word)?;
    map_rows(b, c[0], axis, word, words, move |codes, bytes| packing.pack(codes, bytes))
}

pub fn unpack(b: &mut Builder, c: &Call<'_>) -> Result<Val> {
    let (packing, axis) = (Packing::of(c)?, tensor::axis(c.int("axis")?, b.rank(c[0]))?);
    let count = scalar(b, c[1]).and_then(|count| crate::shared::numbers_in(b, count))?[0];
    let (needed, given) = (packing.words(count, b.dtype(c[0]))?, b.size(c[0], axis).number());
    ensure!(needed == given, Shape, "{count} codes take {needed} words, not {given}");
    map_rows(b, c[0], axis, DType::U8, count, move |bytes, codes| packing.unpack(bytes, codes))
}

/// Makes `len` elements of `dtype` from the bytes of each row of `x` along `axis`.
fn map_rows(
    b: &mut Builder,
    x: Val,
    axis: usize,
    dtype: DType,
    len: usize,
    convert: impl Fn(&[u8], &mut [u8]) -> Result<()> + Send + Sync + 'static,
) -> Result<Val> {
    let last = b.rank(x) - 1;
    let rows = b.move_axis(x, axis, last)?;
    let mut shape = b.sizes(rows);
    let row_bytes = std::mem::replace(&mut shape[last], len.into()).number() * b.dtype(x).size();
    let kernel = Kernel::new(move |io| {
        let sources = io.raw_input::<u8>(0)?.chunks(row_bytes.max(1));
        let targets = io.output::<u8>()?.chunks_mut((len * dtype.size()).max(1));
        sources.zip(targets).try_for_each(|(source, target)| convert(source, target))
    });
    let converted = b.kernel1(kernel, &[rows], dtype, &shape)?;
    b.move_axis(converted, last, axis)
}
