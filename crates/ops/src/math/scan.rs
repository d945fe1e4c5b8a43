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
        by_parts(b, x, |b, x| self.run(b, x, |dtype, walk| with_wide!(dtype, T => walk.kernel(0.0, T::plus))))
    }

    pub fn products(self, b: &mut Builder, x: Val) -> Result<Val> {
        self.run(b, x, |dtype, walk| match dtype {
            DType::C64 => walk.kernel(1.0, |x: Complex32, y| x * y),
            DType::C128 => walk.kernel(1.0, |x: Complex64, y| x * y),
            dtype => with_wide!(dtype, T => walk.kernel(1.0, T::times)),
        })
    }

    pub fn log_sum_exps(self, b: &mut Builder, x: Val) -> Result<Val> {
        let kernel = |dtype, walk: Walk| {
            with_type!(dtype, T in [f32, f64] => {
                walk.kernel(f64::NEG_INFINITY, |x: T, y: T| T::from_f64(log_add_exp(x.to_f64(), y.to_f64())))
            })
        };
        widely(b, x, |b, x| self.run(b, x, kernel))
    }

    fn run(self, b: &mut Builder, x: Val, kernel: fn(DType, Walk) -> Kernel) -> Result<Val> {
        if b.len(x) == 0 {
            return Ok(x);
        }
        let Self { axis, exclusive, reverse } = self;
        let shape = b.shape(x);
        let walk = Walk { len: shape[axis], inner: shape[axis + 1..].iter().product(), exclusive, reverse };
        let wide = if b.dtype(x).is_complex() { x } else { widen(b, x)? };
        let result = b.kernel1(kernel(b.dtype(wide), walk), &[wide], b.dtype(wide), &shape)?;
        b.cast(result, b.dtype(x))
    }
}

pub fn log_add_exp(x: f64, y: f64) -> f64 {
    let gap = if x == y { 0.0 } else { (x - y).abs() };
    x.max(y) + (-gap).exp().ln_1p()
}

/// The way through blocks of `[len, inner]`.
#[derive(Clone, Copy)]
struct Walk {
    len: usize,
    inner: usize,
    exclusive: bool,
    reverse: bool,
}

impl Walk {
    fn kernel<T: Element + Pod>(self, start: f64, combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Kernel {
        let Self { len, inner, exclusive, reverse } = self;
        let start = T::from_f64(start);
        Kernel::new(move |io| {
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
