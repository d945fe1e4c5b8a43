//! Integer products, on codes from the whole range of a byte.

use std::ops::RangeInclusive;

use super::*;

fn range_of(dtype: DType) -> RangeInclusive<i32> {
    if dtype == DType::U8 { 0..=255 } else { -128..=127 }
}

fn any_bytes(rng: &mut Rng) -> DType {
    [DType::U8, DType::I8][rng.usize(..2)]
}

/// Replaces the values by ones in `range`, which are often its ends.
fn redraw(rng: &mut Rng, array: &mut GuardedArray, range: RangeInclusive<i32>) {
    for at in 0..array.operand.layout.len() {
        array.set(at, [*range.start(), *range.end(), rng.i32(range.clone())][rng.usize(..3)].into());
    }
}

fn drawn(rng: &mut Rng, dtype: DType, shape: &[usize], range: RangeInclusive<i32>) -> GuardedArray {
    let mut array = GuardedArray::blank(dtype, Layout::dense(shape));
    redraw(rng, &mut array, range);
    array
}

/// A product's weights, and the operands that follow them.
struct IntegerCase {
    weights: GuardedArray,
    /// Less their zero points.
    centred: Vec<f64>,
    sides: Vec<(Role, GuardedArray)>,
}

impl IntegerCase {
    fn new(rng: &mut Rng, target: Target, shape @ [groups, k, n]: [usize; 3]) -> Self {
        let dtype = any_bytes(rng);
        let mut weights = GuardedArray::strided(rng, dtype, &shape);
        redraw(rng, &mut weights, range_of(dtype));
        let sums = GuardedArray::blank(DType::I32, Layout::dense(&[groups, n]));
        sums.fill(&*column_sums(target, &weights.operand, &sums.operand));
        let mut sides = vec![(Role::ColumnSums, sums)];
        let excess = f64::from(Encoding::Int8.excess(dtype));
        let mut centred = Vec::from_iter(weights.values().iter().map(|code| code - excess));
        if rng.bool() {
            let zeros = drawn(rng, DType::I32, &[groups, n], -128..=127);
            let values = zeros.values();
            centred.iter_mut().enumerate().for_each(|(at, code)| *code -= values[at / (k * n) * n + at % n]);
            sides.push((Role::WeightZero, zeros));
        }
        if rng.bool() {
            let format = NarrowFormat::of_integers(target.level, k);
            let packed =
                GuardedArray::blank(DType::U32, Layout::dense(&[groups, format.packed_len(target.level, k, n)]));
            packed.fill(&*pack_narrow(target, format, std::slice::from_ref(&weights.operand), &packed.operand));
            weights = packed;
        }
        Self { weights, centred, sides }
    }

    /// Adds a random epilogue, and compares the result with that of the exact sums.
    fn check(
        mut self,
        rng: &mut Rng,
        target: Target,
        (x, window): (&Operand, Option<&Window>),
        shape: &[usize],
        sum: impl Fn(&[f64], usize) -> f64,
        case: &str,
    ) {
        let dtype = [DType::I32, DType::F32, DType::U8, DType::I8][rng.usize(..4)];
        let (groups, n) = (shape[0], shape[shape.len() - 1]);
        let m = shape.iter().product::<usize>() / (groups * n);
        let roles = [Role::Bias, Role::RowFactor, Role::ColumnFactor, Role::Addend, Role::Residual];
        for &role in &roles[..if dtype == DType::I32 { 1 } else { 5 }] {
            let [by_row, by_column] = role.axes();
            let sizes =
                Vec::from_iter([Some(groups), by_row.then_some(m), by_column.then_some(n)].into_iter().flatten());
            if rng.bool() {
                let dtype = if role == Role::Bias { DType::I32 } else { DType::F32 };
                self.sides.push((role, drawn(rng, dtype, &sizes, -2..=3)));
            }
        }
        let clamp = (dtype != DType::I32 && rng.bool()).then_some([-9000.0, 70000.0]);
        let bounds = [*range_of(dtype).start() as f32, *range_of(dtype).end() as f32];
        let requantisation = (dtype.size() == 1).then_some(Requantisation { divisor: 1000.0, zero: 7.0, bounds });
        let sides = &Vec::from_iter(self.sides.iter().map(|(role, array)| (*role, &array.operand)));
        let operands = IntegerOperands { x, weights: &self.weights.operand, window, sides, clamp, requantisation };
        let out = GuardedArray::blank(dtype, Layout::dense(shape));
        out.fill(&*integer_product(target, &operands, &out.operand).unwrap());
        let sides = Vec::from_iter(self.sides.iter().map(|(role, array)| (*role, array.values())));
        for (at, got) in out.values().into_iter().enumerate() {
            let side = |role: Role, index: usize, otherwise: f64| {
                sides.iter().find(|side| side.0 == role).map_or(otherwise, |side| side.1[index])
            };
            let column = at / (m * n) * n + at % n;
            let exact = sum(&self.centred, at) + side(Role::Bias, column, 0.0);
            let factor = side(Role::RowFactor, at / n, 1.0) * side(Role::ColumnFactor, column, 1.0);
            let mut real = exact as f32 * factor as f32;
            real += side(Role::Addend, at, 0.0) as f32;
            real += side(Role::Residual, at, 0.0) as f32;
            real = clamp.map_or(real, |[low, high]| real.clamp(low, high));
            if requantisation.is_some() {
                real = ((real / 1000.0).round_ties_even() + 7.0).clamp(bounds[0], bounds[1]);
            }
            assert_eq!(got, if dtype == DType::I32 { exact } else { real.into() }, "{case}: element {at} of {shape:?}");
        }
    }
}

#[test]
fn products_of_bytes_are_exact() {
    cases(400, |rng, target, _, case| {
        let groups = rng.usize(1..3);
        let m = [1, rng.usize(1..16), rng.usize(1..110)][rng.usize(..3)];
        let k = if rng.u8(..16) == 0 { 600 } else { rng.usize(1..80) };
        let n = if m == 1 { rng.usize(1..700) } else { rng.usize(1..140) };
        let dtype = any_bytes(rng);
        let mut x = drawn(rng, dtype, &[groups, m, k], range_of(dtype));
        let zeros = drawn(rng, DType::F32, &[groups, m], range_of(dtype));
        // Most codes may be near their zero point, at the edge of what an int16 holds of one, two or four words.
        let spread = [255, 64, 32, 16][rng.usize(..4)];
        for (at, zero) in zeros.values().into_iter().flat_map(|zero| std::iter::repeat_n(zero as i32, k)).enumerate() {
            let near = zero + [spread, -spread, spread - 1, rng.i32(-spread..spread)][rng.usize(..12).min(3)];
            if rng.u8(..60) > 0 {
                x.set(at, near.clamp(*range_of(dtype).start(), *range_of(dtype).end()).into());
            }
        }
        let (codes, zero) = (x.values(), zeros.values());
        let mut product = IntegerCase::new(rng, target, [groups, k, n]);
        product.sides.push((Role::Zero, zeros));
        let sum = |weights: &[f64], at: usize| {
            let row = at / n;
            (0..k).map(|i| (codes[row * k + i] - zero[row]) * weights[(row / m * k + i) * n + at % n]).sum()
        };
        product.check(rng, target, (&x.operand, None), &[groups, m, n], sum, case);
    });
}

#[test]
fn floats_are_quantised_on_their_way_into_a_product() {
    cases(100, |rng, target, _, case| {
        let [m, k, n] = [9, 150, 70].map(|most| rng.usize(1..most));
        let x = drawn(rng, DType::F32, &[1, m, k], -700..=1300);
        let values = x.values();
        let found = GuardedArray::blank(DType::F32, Layout::dense(&[2]));
        found.fill(&*grid(target, &x.operand, &found.operand));
        let least = values.iter().fold(0f64, |least, &x| least.min(x)) as f32;
        let span = values.iter().fold(0f64, |most, &x| most.max(x)) as f32 - least;
        let scale = if span == 0.0 { 1.0 } else { span / 255.0 };
        let zero = (-least / scale).round_ties_even();
        assert_eq!(found.values(), [scale, zero].map(f64::from), "{case}");
        let mut product = IntegerCase::new(rng, target, [1, k, n]);
        for (role, value) in [(Role::Scale, scale), (Role::Zero, zero)] {
            let mut each = GuardedArray::blank(DType::F32, [(1, 0), (m, 0)].into_iter().collect());
            each.set(0, value.into());
            product.sides.push((role, each));
        }
        let steps = |x: f64| f64::from(((x as f32 / scale).round_ties_even() + zero).clamp(0.0, 255.0) - zero);
        let sum =
            |weights: &[f64], at: usize| (0..k).map(|i| steps(values[at / n * k + i]) * weights[i * n + at % n]).sum();
        product.check(rng, target, (&x.operand, None), &[1, m, n], sum, case);
    });
}

#[test]
fn convolutions_of_bytes_are_exact() {
    cases(200, |rng, target, _, case| {
        let is_depthwise = rng.bool();
        let c =
            if is_depthwise { rng.usize(1..90) } else { [rng.usize(1..6), 17, 40][rng.usize(..6).saturating_sub(3)] };
        let n = if is_depthwise { c } else { rng.usize(1..70) };
        let image = WindowedImage::new(rng, DType::F32, c);
        let dtype = any_bytes(rng);
        let x = drawn(rng, dtype, &[&[1], &image.x.operand.layout.shape[..]].concat(), range_of(dtype));
        let mut product = if is_depthwise {
            let weights = drawn(rng, DType::I32, &[image.taps(), c], -255..=255);
            let centred = weights.values();
            let mut sums = GuardedArray::blank(DType::I32, Layout::dense(&[1, c]));
            (0..c).for_each(|channel| sums.set(channel, centred[channel..].iter().step_by(c).sum()));
            IntegerCase { weights, centred, sides: vec![(Role::ColumnSums, sums)] }
        } else {
            IntegerCase::new(rng, target, [1, image.taps() * c, n])
        };
        let zero = f64::from(rng.i32(range_of(dtype)));
        let mut zeros =
            GuardedArray::blank(DType::F32, [(1, 0), (image.positions.iter().product(), 0)].into_iter().collect());
        zeros.set(0, zero);
        product.sides.push((Role::Zero, zeros));
        let codes = x.values();
        let sum = |weights: &[f64], at: usize| {
            let dot = |(tap, start): (usize, usize)| match is_depthwise {
                true => (codes[start + at % c] - zero) * weights[tap * c + at % c],
                false => (0..c).map(|i| (codes[start + i] - zero) * weights[(tap * c + i) * n + at % n]).sum(),
            };
            image.under(at / n).map(dot).sum()
        };
        product.check(rng, target, (&x.operand, Some(&image.window)), &[&[1], &image.shape(n)[..]].concat(), sum, case);
    });
}
