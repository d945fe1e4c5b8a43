//! Running sums and products along an axis.

use bytemuck::Pod;

use super::number::{Number, widen, with_wide};
use super::{by_parts, widely};
use crate::shared::with_type;
use crate::{Call, OpDef, op};
use base::error::Result;
use base::tensor::{Complex32, Complex64, DType, Element};
use ir::{Builder, Kernel, Val};

pub const OPS: &[OpDef] = &[
    op("Cumsum(x: T, axis: Tidx) -> (out: T) {exclusive=false, reverse=false, Tidx=int32}", |b, c| {
        Scan::of(b, c)?.sums(b, c[0])
    }),
    op("Cumprod(x: T, axis: Tidx) -> (out: T) {exclusive=false, reverse=false, Tidx=int32}", |b, c| {
        Scan::of(b, c)?.products(b, c[0])
    }),
    op("CumulativeLogsumexp(x: T, axis: Tidx) -> (out: T) {exclusive=false, reverse=false, Tidx=int32}", |b, c| {
        Scan::of(b, c)?.log_sum_exps(b, c[0])
    }),
];

/// Which elements each running result covers.
#[derive(Clone, Copy)]
pub struct Scan {
    pub axis: usize,
    pub exclusive: bool,
    pub reverse: bool,
}

impl Scan {
    fn of(b: &mut Builder, c: &Call<'_>) -> Result<Self> {
        Ok(Self { axis: b.axis(c[1], b.rank(c[0]))?, exclusive: c.flag("exclusive")?, reverse: c.flag("reverse")? })
    }

    pub fn sums(self, b: &mut Builder, x: Val) -> Result<Val> {
        by_parts(b, x, |b, x| self.run(b, x, 0.0, |dtype, walk| with_wide!(dtype, T => walk.kernel(T::plus))))
    }

    pub fn products(self, b: &mut Builder, x: Val) -> Result<Val> {
        self.run(b, x, 1.0, |dtype, walk| match dtype {
            DType::C64 => walk.kernel(|x: Complex32, y| x * y),
            DType::C128 => walk.kernel(|x: Complex64, y| x * y),
            dtype => with_wide!(dtype, T => walk.kernel(T::times)),
        })
    }

    pub fn log_sum_exps(self, b: &mut Builder, x: Val) -> Result<Val> {
        let kernel = |dtype, walk: Walk| {
            with_type!(dtype, T in [f32, f64] => {
                walk.kernel(|x: T, y: T| T::from_f64(log_add_exp(x.to_f64(), y.to_f64())))
            })
        };
        widely(b, x, |b, x| self.run(b, x, f64::NEG_INFINITY, kernel))
    }

    fn run(self, b: &mut Builder, x: Val, start: f64, kernel: fn(DType, Walk) -> Kernel) -> Result<Val> {
        if b.is_empty(x) {
            return Ok(x);
        }
        let shape = b.sizes(x);
        let len = shape[self.axis];
        // Only an inclusive scan can be continued, as a stream's is.
        let shifts = self.exclusive && !self.reverse && !len.is_known();
        let scan = Self { exclusive: self.exclusive && !shifts, ..self };
        let wide = if b.dtype(x).is_complex() { x } else { widen(b, x)? };
        let mut kernel =
            kernel(b.dtype(wide), Walk { scan, start }).separately((0..shape.len()).filter(|&axis| axis != self.axis));
        if !scan.exclusive && !scan.reverse {
            kernel = kernel.accumulating(self.axis, start);
        }
        let mut result = b.kernel1(kernel, &[wide], b.dtype(wide), &shape)?;
        if shifts {
            let amounts: Vec<_> = (0..shape.len()).map(|axis| (usize::from(axis == self.axis), 0)).collect();
            let first = b.like(result, start)?;
            let delayed = b.pad(result, &amounts, first)?;
            result = b.slice(delayed, self.axis, 0, len)?;
        }
        b.cast(result, b.dtype(x))
    }
}

pub fn log_add_exp(x: f64, y: f64) -> f64 {
    let gap = if x == y { 0.0 } else { (x - y).abs() };
    x.max(y) + (-gap).exp().ln_1p()
}

/// A scan, and the result that it starts from.
#[derive(Clone, Copy)]
struct Walk {
    scan: Scan,
    start: f64,
}

impl Walk {
    fn kernel<T: Element + Pod>(self, combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Kernel {
        let Scan { axis, exclusive, reverse } = self.scan;
        let start = T::from_f64(self.start);
        Kernel::new(move |io| {
            let shape = io.output_shape()?;
            if shape.contains(&0) {
                return Ok(());
            }
            let (len, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
            let blocks = io.input::<T>(0)?.chunks_exact(len * inner);
            for (x, out) in blocks.zip(io.output::<T>()?.chunks_exact_mut(len * inner)) {
                let steps = (0..len).map(|step| if reverse { len - 1 - step } else { step });
                if inner == 1 {
                    let mut before = start;
                    for at in steps {
                        let after = combine(before, x[at]);
                        out[at] = if exclusive { before } else { after };
                        before = after;
                    }
                    continue;
                }
                let mut last = None;
                for at in steps {
                    let row = |at: usize| at * inner..(at + 1) * inner;
                    match last.replace(at) {
                        None if exclusive => out[row(at)].fill(start),
                        None => out[row(at)].copy_from_slice(&x[row(at)]),
                        Some(last) => {
                            let [before, after] = out.get_disjoint_mut([row(last), row(at)]).expect("the rows differ");
                            let terms = &x[row(if exclusive { last } else { at })];
                            for ((after, &before), &term) in after.iter_mut().zip(&*before).zip(terms) {
                                *after = combine(before, term);
                            }
                        }
                    }
                }
            }
            Ok(())
        })
    }
}
