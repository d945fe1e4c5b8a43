//! Products with narrow weights. Codes are small and scales are powers of two, so the sums are exact.

use super::*;

struct NarrowWeights {
    packed: GuardedArray,
    packing: Packing,
    values: Vec<f64>,
}

impl NarrowWeights {
    fn new(rng: &mut Rng, target: Target, k: usize, n: usize) -> Self {
        let (encoding, dtype, range) = [
            (Encoding::Float16, DType::F16, -9..=9),
            (Encoding::BFloat16, DType::BF16, -9..=9),
            (Encoding::Int8, DType::I8, -128..=127),
            (Encoding::Int8, DType::U8, 0..=255),
            (Encoding::Int4, DType::I8, -8..=7),
            (Encoding::Int4, DType::U8, 0..=15),
        ][rng.usize(..6)]
        .clone();
        let parameters = rng.usize(..=1 + usize::from(dtype.is_integer()));
        let format =
            NarrowFormat { encoding, block: [k, 16, 40][rng.usize(..3)].min(k), parameters, is_unsigned: false };
        let mut codes = GuardedArray::strided(rng, dtype, &[1, k, n]);
        (0..k * n).for_each(|at| codes.set(at, rng.i32(range.clone()).into()));
        if dtype.is_float() && parameters == 0 && rng.u8(..4) == 0 {
            codes.set(0, f64::INFINITY);
        }
        let blocks = k.div_ceil(format.block);
        let [mut scales, zeros] = [(); 2].map(|()| GuardedArray::strided(rng, DType::F32, &[1, blocks, n]));
        (0..blocks * n).for_each(|at| scales.set(at, [0.5, 1.0, -2.0][rng.usize(..3)]));
        let inputs = [&codes, &scales, &zeros].map(|array| array.operand.clone());
        let packed = GuardedArray::blank(DType::U32, Layout::dense(&[1, format.packed_len(target.level, k, n)]));
        packed.fill(&*pack_narrow(target, format, &inputs[..=parameters], &packed.operand));
        let (scales, zeros) = (scales.values(), zeros.values());
        let weight = |(at, code): (usize, f64)| {
            let place = at / n / format.block * n + at % n;
            let zero = f64::from(encoding.excess(dtype)) + if parameters > 1 { zeros[place] } else { 0.0 };
            (code - zero) * if parameters > 0 { scales[place] } else { 1.0 }
        };
        let values = codes.values().into_iter().enumerate().map(weight).collect();
        Self { packed, packing: Packing::Narrow(format), values }
    }
}

#[test]
fn products_with_narrow_weights_match_plain_loops() {
    cases(400, |rng, target, _, case| {
        let m = [1, 1, rng.usize(2..20), 60][rng.usize(..4)];
        let k = if rng.u8(..12) == 0 { 1100 } else { rng.usize(1..100) };
        let n = rng.usize(2..140);
        let mut a = GuardedArray::strided(rng, DType::F32, &[m, k]);
        a.thin(rng);
        let b = NarrowWeights::new(rng, target, k, n);
        let out = CheckedOutput::new(rng, DType::F32, &[m, n]);
        let step = matmul(target, &a.operand, &b.packed.operand, b.packing, &out.epilogue, &out.array.operand);
        let a = a.values();
        let sum = |at: usize| (0..k).map(|i| a[at / n * k + i] * b.values[i * n + at % n]).sum();
        out.check(step, sum, &format!("{case}, {m}x{k}x{n}, {:?}", b.packing));
    });
}

#[test]
fn convolutions_with_narrow_weights_match_plain_loops() {
    cases(60, |rng, target, _, case| {
        let (c, n) = [(rng.usize(1..6), rng.usize(2..110)), (70, 40)][rng.usize(..5) / 4];
        let image = WindowedImage::new(rng, DType::F32, c);
        let filter = NarrowWeights::new(rng, target, image.taps() * c, n);
        if filter.values.iter().any(|weight| weight.is_infinite()) {
            return;
        }
        let out = CheckedOutput::new(rng, DType::F32, &image.shape(n));
        let weights = &filter.packed.operand;
        let step =
            conv(target, &image.x.operand, weights, filter.packing, &image.window, &out.epilogue, &out.array.operand);
        let x = image.x.values();
        let dot = |at: usize, tap: usize, start: usize| {
            (0..c).map(|i| x[start + i] * filter.values[(tap * c + i) * n + at % n]).sum::<f64>()
        };
        out.check(step, |at| image.under(at / n).map(|(tap, start)| dot(at, tap, start)).sum(), case);
    });
}
