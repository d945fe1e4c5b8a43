//! The distributions whose samples take any count of numbers from the stream: gamma, binomial and Poisson. Each sample
//! has a stretch of the stream to itself, which it uses as TensorFlow does.

use libm::lgamma;

use super::draw::{BLOCKS_A_VALUE, Drawn, Start, stream};
use super::philox::{Philox, normal_f64, unit_f64};
use crate::shared::joined;
use base::error::{Result, ensure, error};
use base::tensor::{DType, Dims};
use ir::{Builder, Kernel, Val};

/// The values of one distribution, of which each block gives two. The second is used first.
struct Source {
    of_block: fn([u32; 4]) -> [f64; 2],
    spare: Option<f64>,
}

impl Source {
    const UNIFORM: Self = Self { of_block: |[a, b, c, d]| [unit_f64(a, b), unit_f64(c, d)], spare: None };
    const NORMAL: Self = Self { of_block: normal_f64, spare: None };

    fn next(&mut self, stream: &mut Philox) -> f64 {
        self.spare.take().unwrap_or_else(|| {
            let [first, second] = (self.of_block)(stream.block());
            self.spare = Some(first);
            second
        })
    }
}

/// By Marsaglia and Tsang's method.
fn one_gamma(stream: Philox, number: usize, [alpha, _]: [f64; 2]) -> f64 {
    let stream = &mut stream.skip(number * BLOCKS_A_VALUE);
    let mut uniform = Source::UNIFORM;
    let mut normal = Source::NORMAL;
    if alpha == 1.0 {
        return -(-uniform.next(stream)).ln_1p();
    }
    if alpha < 0.0 || !alpha.is_finite() {
        return if alpha > 0.0 { alpha } else { f64::NAN };
    }
    // A shape under one is drawn as the next, and then scaled.
    let mode = alpha + if alpha < 1.0 { 2.0 / 3.0 } else { -1.0 / 3.0 };
    loop {
        let x = normal.next(stream);
        let cube = (1.0 + x / (3.0 * mode.sqrt())).powi(3);
        if cube <= 0.0 {
            continue;
        }
        let u = uniform.next(stream);
        if u < 1.0 - 0.0331 * x.powi(4) || u.ln() < 0.5 * x * x + mode * (1.0 - cube + cube.ln()) {
            return mode * cube * if alpha < 1.0 { uniform.next(stream).powf(alpha.recip()) } else { 1.0 };
        }
    }
}

/// From this mean on, a count is drawn by transformed rejection, and not event by event.
const MANY: f64 = 10.0;

/// Hörmann's transformed rejection. The fields have his names.
struct Hat {
    a: f64,
    b: f64,
    c: f64,
    v_r: f64,
    alpha: f64,
}

impl Hat {
    /// `log_weight` is that of a count, on the hat's scale.
    fn sample(&self, mut uniform: impl FnMut() -> f64, log_weight: impl Fn(f64) -> f64) -> f64 {
        loop {
            let (u, v) = (uniform() - 0.5, uniform());
            let edge = 0.5 - u.abs();
            let count = ((2.0 * self.a / edge + self.b) * u + self.c).floor();
            let height = v * self.alpha / (self.a / (edge * edge) + self.b);
            if edge >= 0.07 && v <= self.v_r || count >= 0.0 && height.ln() <= log_weight(count) {
                return count;
            }
        }
    }
}

fn one_binomial(stream: Philox, number: usize, [trials, chance]: [f64; 2]) -> f64 {
    /// The stretch of a sample that is drawn event by event.
    const FEWER_BLOCKS: usize = 42;
    if trials <= 0.0 || chance <= 0.0 {
        return 0.0;
    }
    if chance > 0.5 {
        return trials - one_binomial(stream, number, [trials, 1.0 - chance]);
    }
    let mean = trials * chance;
    let stream = &mut stream.skip(number * if mean < MANY { FEWER_BLOCKS } else { BLOCKS_A_VALUE });
    let mut uniform = Source::UNIFORM;
    if !mean.is_finite() {
        return mean;
    }
    if mean < MANY {
        let waits = std::iter::repeat_with(|| (uniform.next(stream).ln() / (-chance).ln_1p()).ceil());
        let times = waits.scan(0.0, |time, wait| {
            *time += wait;
            (*time <= trials).then_some(())
        });
        return times.count() as f64;
    }
    let deviation = (mean * (1.0 - chance)).sqrt();
    let b = 1.15 + 2.53 * deviation;
    let a = -0.0873 + 0.0248 * b + 0.01 * chance;
    let hat = Hat { a, b, c: mean + 0.5, v_r: 0.92 - 4.2 / b, alpha: (2.83 + 5.1 / b) * deviation };
    let log_odds = (chance / (1.0 - chance)).ln();
    let log_weight = |count: f64| count * log_odds - lgamma(count + 1.0) - lgamma(trials - count + 1.0);
    let at_mode = log_weight((mean + chance).floor());
    hat.sample(|| uniform.next(stream), |count| if count > trials { f64::NAN } else { log_weight(count) - at_mode })
}

fn one_poisson(stream: Philox, number: usize, [rate, _]: [f64; 2]) -> f64 {
    let mut uniform = Source::UNIFORM;
    let stream = &mut stream.skip(number * BLOCKS_A_VALUE);
    if !rate.is_finite() {
        return rate;
    }
    if rate < MANY {
        let (mut count, mut product) = (0.0, uniform.next(stream));
        while product > (-rate).exp() {
            count += 1.0;
            product *= uniform.next(stream);
        }
        return count;
    }
    let b = 0.931 + 2.53 * rate.sqrt();
    let a = -0.059 + 0.02483 * b;
    let hat = Hat { a, b, c: rate + 0.43, v_r: 0.9277 - 3.6224 / (b - 2.0), alpha: 1.1239 + 1.1328 / (b - 3.4) };
    hat.sample(|| uniform.next(stream), |count| count * rate.ln() - rate - lgamma(count + 1.0))
}

/// One value, given the stream, its number among all values, and its parameters.
type Sampler = fn(Philox, usize, [f64; 2]) -> f64;

/// `inputs` are the shape of the result, and one or two parameters, which broadcast to its last axes.
fn filled(b: &mut Builder, start: Start, inputs: &[Val], dtype: DType, sampler: Sampler) -> Result<Drawn> {
    let shape = b.shape_in(inputs[0])?;
    let given = [inputs[1], inputs[inputs.len() - 1]];
    let sizes = b.common_shape(&given)?;
    let misfit = || error!(Shape, "shape {} does not end with that of the parameters, {}", Dims(&shape), Dims(&sizes));
    ir::require_same(&shape[shape.len().saturating_sub(sizes.len())..], &sizes, &misfit)?;
    let kernel = Kernel::new(move |io| {
        let (stream, first, second) = (stream(io)?, io.input::<f64>(2)?, io.input::<f64>(3)?);
        let out = io.output::<f64>()?;
        let each = out.len() / first.len().max(1);
        for (at, out) in out.iter_mut().enumerate() {
            io.cancellation().check()?;
            let (number, set) = (at / first.len(), at % first.len());
            *out = sampler(stream, set * each + number, [first[set], second[set]]);
        }
        Ok(())
    });
    let [first, second] = given.map(|x| b.cast(x, DType::F64).and_then(|x| b.broadcast(x, &sizes)));
    let values = b.kernel1(kernel, &[start[0], start[1], first?, second?], DType::F64, &shape)?;
    Ok((b.cast(values, dtype)?, b.count(values) * BLOCKS_A_VALUE))
}

pub fn gamma(b: &mut Builder, start: Start, inputs: &[Val], _: Option<DType>) -> Result<Drawn> {
    let dtype = b.dtype(inputs[1]);
    ensure!(dtype.is_float(), DType, "expected floats, not {dtype}");
    filled(b, start, inputs, dtype, one_gamma)
}

pub fn binomial(b: &mut Builder, start: Start, inputs: &[Val], dtype: Option<DType>) -> Result<Drawn> {
    let (values, _) = filled(b, start, inputs, dtype.unwrap_or(DType::I64), one_binomial)?;
    let sets = ir::product(&b.common_shape(&inputs[1..3])?);
    Ok((values, (b.count(values) + sets * 3) * 50 * BLOCKS_A_VALUE))
}

pub fn poisson(b: &mut Builder, start: Start, inputs: &[Val], dtype: Option<DType>) -> Result<Drawn> {
    filled(b, start, inputs, dtype.unwrap_or(DType::I64), one_poisson)
}

/// The inputs of a stateful op, whose shape is that of the samples of one parameter, as a stateless one has them.
pub fn for_each_parameter(b: &mut Builder, inputs: &[Val]) -> Result<[Val; 2]> {
    let shape = joined(&[&b.shape_in(inputs[0])?, &b.sizes(inputs[1])]);
    Ok([b.listed(DType::I64, &[shape.len()], &shape)?, inputs[1]])
}
