//! The gamma distribution, by Marsaglia and Tsang's method, with TensorFlow's use of the stream.

use super::draw::{BLOCKS_A_VALUE, Drawn, Start, stream};
use super::philox::{Philox, normal_f64, unit_f64};
use crate::shared::joined;
use base::error::{Result, ensure};
use base::tensor::{DType, Dims};
use ir::{Builder, Kernel, Val};

/// The values of one distribution, which each block gives two of. The second is used first.
struct Pairs {
    make: fn([u32; 4]) -> [f64; 2],
    spare: Option<f64>,
}

impl Pairs {
    fn next(&mut self, stream: &mut Philox) -> f64 {
        self.spare.take().unwrap_or_else(|| {
            let [first, second] = (self.make)(stream.block());
            self.spare = Some(first);
            second
        })
    }
}

fn sample(mut stream: Philox, alpha: f64) -> f64 {
    let mut uniform = Pairs { make: |[a, b, c, d]| [unit_f64(a, b), unit_f64(c, d)], spare: None };
    let mut normal = Pairs { make: normal_f64, spare: None };
    if alpha == 1.0 {
        return -(-uniform.next(&mut stream)).ln_1p();
    }
    if alpha < 0.0 || !alpha.is_finite() {
        return if alpha > 0.0 { alpha } else { f64::NAN };
    }
    // A shape under one is drawn as the next, and then scaled.
    let mode = alpha + if alpha < 1.0 { 2.0 / 3.0 } else { -1.0 / 3.0 };
    loop {
        let x = normal.next(&mut stream);
        let cube = (1.0 + x / (3.0 * mode.sqrt())).powi(3);
        if cube <= 0.0 {
            continue;
        }
        let u = uniform.next(&mut stream);
        if u < 1.0 - 0.0331 * x.powi(4) || u.ln() < 0.5 * x * x + mode * (1.0 - cube + cube.ln()) {
            return mode * cube * if alpha < 1.0 { uniform.next(&mut stream).powf(alpha.recip()) } else { 1.0 };
        }
    }
}

fn filled(b: &mut Builder, start: Start, shape: &[usize], alphas: Val) -> Result<Drawn> {
    let dtype = b.dtype(alphas);
    ensure!(dtype.is_float(), DType, "expected floats, not {dtype}");
    let fits = shape.ends_with(b.dims(alphas));
    ensure!(fits, Shape, "shape {} does not end with that of the parameters, {}", Dims(shape), Dims(b.dims(alphas)));
    let kernel = Kernel::new(|io| {
        let (stream, alphas, out) = (stream(io)?, io.input::<f64>(2)?, io.output::<f64>()?);
        let each = out.len() / alphas.len().max(1);
        for (at, out) in out.iter_mut().enumerate() {
            io.cancellation().check()?;
            let (number, parameter) = (at / alphas.len(), at % alphas.len());
            *out = sample(stream.skip((parameter * each + number) * BLOCKS_A_VALUE), alphas[parameter]);
        }
        Ok(())
    });
    let inputs = [start[0], start[1], b.cast(alphas, DType::F64)?];
    let values = b.kernel1(kernel, &inputs, DType::F64, shape)?;
    Ok((b.cast(values, dtype)?, b.len(values) * BLOCKS_A_VALUE))
}

/// `inputs` are the shape of the result, and the parameters.
pub fn gamma(b: &mut Builder, start: Start, inputs: &[Val], _: Option<DType>) -> Result<Drawn> {
    let shape = b.sizes(inputs[0])?;
    filled(b, start, &shape, inputs[1])
}

/// `inputs` are the shape of the samples of one parameter, and the parameters.
pub fn gamma_of_each(b: &mut Builder, start: Start, inputs: &[Val], _: Option<DType>) -> Result<Drawn> {
    let shape = joined(&[&b.sizes(inputs[0])?, b.dims(inputs[1])]);
    filled(b, start, &shape, inputs[1])
}
