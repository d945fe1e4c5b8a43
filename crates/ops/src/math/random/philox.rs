//! The Philox 4x32-10 generator, and the ways in which TensorFlow turns its words into numbers.

use std::f64::consts::TAU;

use half::{bf16, f16};

/// A stream of 32-bit words. Each value of the counter gives a block of four.
#[derive(Clone, Copy)]
pub struct Philox {
    key: u64,
    counter: u128,
    block: [u32; 4],
    used: usize,
}

impl Philox {
    /// The counter's low half comes first.
    pub fn new(key: u64, [low, high]: [u64; 2]) -> Self {
        Self { key, counter: u128::from(high) << 64 | u128::from(low), block: [0; 4], used: 4 }
    }

    /// The stream that starts `blocks` blocks later.
    pub fn skip(self, blocks: usize) -> Self {
        Self { counter: self.counter.wrapping_add(blocks as u128), used: 4, ..self }
    }

    #[inline]
    pub fn block(&mut self) -> [u32; 4] {
        let mut x = [0, 32, 64, 96].map(|shift| (self.counter >> shift) as u32);
        let mut key = [self.key as u32, (self.key >> 32) as u32];
        for _ in 0..10 {
            let (p, q) = (0xD251_1F53 * u64::from(x[0]), 0xCD9E_8D57 * u64::from(x[2]));
            x = [(q >> 32) as u32 ^ x[1] ^ key[0], q as u32, (p >> 32) as u32 ^ x[3] ^ key[1], p as u32];
            key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
        }
        self.counter = self.counter.wrapping_add(1);
        x
    }

    pub fn word(&mut self) -> u32 {
        if self.used == 4 {
            self.block = self.block();
            self.used = 0;
        }
        self.used += 1;
        self.block[self.used - 1]
    }

    /// Fills `out` with the `N` values that each block gives.
    pub fn fill<T: Copy, const N: usize>(mut self, out: &mut [T], values: impl Fn([u32; 4]) -> [T; N]) {
        let (whole, rest) = out.as_chunks_mut::<N>();
        whole.iter_mut().for_each(|group| *group = values(self.block()));
        rest.copy_from_slice(&values(self.block())[..rest.len()]);
    }
}

/// A block as two integers.
pub fn wide_words([a, b, c, d]: [u32; 4]) -> [u64; 2] {
    [u64::from(b) << 32 | u64::from(a), u64::from(d) << 32 | u64::from(c)]
}

pub fn unit_f16(word: u32) -> f16 {
    f16::from_f32((word & 0x3ff) as f32 / 1024.0)
}

pub fn unit_bf16(word: u32) -> bf16 {
    bf16::from_f32((word & 0x7f) as f32 / 128.0)
}

pub fn unit_f32(word: u32) -> f32 {
    f32::from_bits(word & 0x7f_ffff | 1f32.to_bits()) - 1.0
}

pub fn unit_f64(high: u32, low: u32) -> f64 {
    f64::from_bits(u64::from(high & 0xf_ffff) << 32 | u64::from(low) | 1f64.to_bits()) - 1.0
}

/// Four standard normal values, by Box and Muller's transform.
pub fn normal_f32([a, b, c, d]: [u32; 4]) -> [f32; 4] {
    let [[a, b], [c, d]] = [(a, b), (c, d)].map(|(size, angle)| {
        let radius = (-2.0 * unit_f32(size).max(1e-7).ln()).sqrt();
        let (sin, cos) = ((TAU * f64::from(unit_f32(angle))) as f32).sin_cos();
        [radius * sin, radius * cos]
    });
    [a, b, c, d]
}

pub fn normal_f64([a, b, c, d]: [u32; 4]) -> [f64; 2] {
    let radius = (-2.0 * unit_f64(a, b).max(1e-7).ln()).sqrt();
    let (sin, cos) = (TAU * unit_f64(c, d)).sin_cos();
    [radius * sin, radius * cos]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_the_generators_known_answers() {
        assert_eq!(Philox::new(0, [0, 0]).block(), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        let ones = Philox::new(u64::MAX, [u64::MAX; 2]).block();
        assert_eq!(ones, [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
    }
}
