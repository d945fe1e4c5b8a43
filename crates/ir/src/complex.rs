//! Complex numbers, as work on views of their real and imaginary parts.

use std::ops::{Add, Mul, Sub};

use bytemuck::Pod;

use super::{Builder, Kernel, Prim, Size, Sizes, SymbolicLayout, Val, calc};
use base::error::{Result, bail, ensure};
use base::tensor::{Complex32, Complex64, DType};
use kernels::{Func, Reducer};

/// The real part, then the imaginary one.
type Parts = [Val; 2];

/// A sum, difference or product of pairs as they lie, where taking them apart would cost more than the arithmetic.
fn interleaved<T: Pod + Add<Output = T> + Sub<Output = T> + Mul<Output = T>>(func: Func) -> Kernel {
    Kernel::new(move |io| {
        let pairs = io.raw_input::<T>(0)?.iter().zip(io.raw_input::<T>(1)?).zip(io.output::<T>()?);
        match func {
            Func::Add => pairs.for_each(|((&x, &y), out)| *out = x + y),
            Func::Sub => pairs.for_each(|((&x, &y), out)| *out = x - y),
            _ => pairs.for_each(|((&x, &y), out)| *out = x * y),
        }
        Ok(())
    })
}

impl Builder {
    /// The real and the imaginary parts. Those of a real tensor are itself and zeros.
    pub fn parts(&mut self, x: Val) -> Result<Parts> {
        let real = self.dtype(x).real();
        let shape = self.sizes(x);
        if !self.dtype(x).is_complex() {
            return Ok([x, self.full(real, &shape, 0.0)?]);
        }
        if let Some([re, im]) = self.made_from(x) {
            return Ok([self.reshape(re, &shape)?, self.reshape(im, &shape)?]);
        }
        let (base, offset) = self.source(x);
        let layout: SymbolicLayout = self.strided(x).axes().map(|(size, stride)| (size, stride * 2)).collect();
        Ok([self.view_as(base, offset * 2, real, layout.clone())?, self.view_as(base, offset * 2 + 1, real, layout)?])
    }

    /// The parts that `x` was put together from, if it was.
    fn made_from(&self, x: Val) -> Option<Parts> {
        let base = self.base(x);
        let (&Prim::Concat(axis), &[re, im]) = self.prim(base)? else { return None };
        let paired = self.dtype(base) == self.dtype(x).real() && self.axes(base)[axis..] == [Size::from(2)];
        (paired && self.count(x) == self.count(re) && self.is_dense(x)).then_some([re, im])
    }

    /// The complex tensor with these parts, which broadcast against each other.
    pub fn complex(&mut self, re: Val, im: Val) -> Result<Val> {
        let dtype = match self.same_dtype(&[re, im])? {
            DType::F32 => DType::C64,
            DType::F64 => DType::C128,
            other => bail!(DType, "a complex number's parts are float32 or float64, not {other}"),
        };
        let shape = self.common_shape(&[re, im])?;
        let parts = [self.broadcast(re, &shape)?, self.broadcast(im, &shape)?];
        let pairs = self.stack(&parts, shape.len())?;
        self.view_as(pairs, Size::ZERO, dtype, SymbolicLayout::dense(&shape))
    }

    /// The complex conjugate. A real tensor is its own.
    pub fn conj(&mut self, x: Val) -> Result<Val> {
        if !self.dtype(x).is_complex() {
            return Ok(x);
        }
        let [re, im] = self.parts(x)?;
        let im = calc!(self, Neg(im))?;
        self.complex(re, im)
    }

    /// `sqrt(x² + y²)`, without squaring values whose squares would overflow or vanish.
    pub fn hypot(&mut self, x: Val, y: Val) -> Result<Val> {
        let x = calc!(self, Abs(x))?;
        let y = calc!(self, Abs(y))?;
        let small = self.min(x, y)?;
        let large = self.max(x, y)?;
        let ratio = calc!(self, Select(Less(small, large), Div(small, large), 1.0))?;
        calc!(self, Mul(large, Sqrt(Add(Mul(ratio, ratio), 1.0))))
    }

    pub(super) fn cast_complex(&mut self, x: Val, dtype: DType) -> Result<Val> {
        let [re, im] = self.parts(x)?;
        let re = self.cast(re, dtype.real())?;
        if !dtype.is_complex() {
            return Ok(re);
        }
        let im = self.cast(im, dtype.real())?;
        self.complex(re, im)
    }

    pub(super) fn map_complex(&mut self, func: Func, args: &[Val]) -> Result<Val> {
        if let (Func::Add | Func::Sub | Func::Mul, &[x, y]) = (func, args)
            && self.axes(x) == self.axes(y)
            && args.iter().all(|&arg| self.is_dense(arg) && self.made_from(arg).is_none())
        {
            let kernel = if self.dtype(x) == DType::C64 { interleaved::<Complex32> } else { interleaved::<Complex64> };
            return self.kernel1(kernel(func), args, self.dtype(x), &self.sizes(x));
        }
        let first = args[usize::from(func == Func::Select)];
        let x = self.parts(first)?;
        let y = self.parts(args[args.len() - 1])?;
        let [a, b] = x;
        let [c, d] = y;
        let [re, im] = match func {
            Func::Equal => return calc!(self, And(Equal(a, c), Equal(b, d))),
            Func::NotEqual => return calc!(self, Or(NotEqual(a, c), NotEqual(b, d))),
            Func::Select => [self.select(args[0], a, c)?, self.select(args[0], b, d)?],
            Func::Neg => [calc!(self, Neg(a))?, calc!(self, Neg(b))?],
            Func::Add | Func::Sub => [self.map(func, &[a, c])?, self.map(func, &[b, d])?],
            Func::Mul => self.complex_product(x, y, Self::mul)?,
            Func::Div => self.quotient(x, y)?,
            Func::Exp => self.exponential(x)?,
            Func::Log => self.logarithm(x)?,
            Func::Sqrt => self.root(x)?,
            Func::Rsqrt => return calc!(self, Div(1.0, Sqrt(first))),
            Func::Sin => [calc!(self, Mul(Sin(a), Cosh(b)))?, calc!(self, Mul(Cos(a), Sinh(b)))?],
            Func::Cos => [calc!(self, Mul(Cos(a), Cosh(b)))?, calc!(self, Neg(Mul(Sin(a), Sinh(b))))?],
            Func::Sign => {
                let size = self.hypot(a, b)?;
                let size = calc!(self, Select(Equal(size, 0.0), 1.0, size))?;
                [self.div(a, size)?, self.div(b, size)?]
            }
            Func::Pow => {
                let base = args[0];
                let power = args[1];
                let base_or_one = calc!(self, Select(Equal(power, 0.0), 1.0, base))?;
                return calc!(self, Select(Equal(base_or_one, 0.0), 0.0, Exp(Mul(power, Log(base_or_one)))));
            }
            _ => return self.complex_function(func, first),
        };
        self.complex(re, im)
    }

    /// A product of complex tensors, given that of real ones.
    pub fn complex_product(
        &mut self,
        [a, b]: Parts,
        [c, d]: Parts,
        by: impl Fn(&mut Self, Val, Val) -> Result<Val>,
    ) -> Result<Parts> {
        let ac = by(self, a, c)?;
        let bd = by(self, b, d)?;
        let ad = by(self, a, d)?;
        let bc = by(self, b, c)?;
        Ok([self.sub(ac, bd)?, self.add(ad, bc)?])
    }

    fn quotient(&mut self, [a, b]: Parts, [c, d]: Parts) -> Result<Parts> {
        // Scaling the divisor keeps its square in range.
        let scale = calc!(self, Maximum(Abs(c), Abs(d)))?;
        let u = self.div(c, scale)?;
        let v = self.div(d, scale)?;
        let norm = calc!(self, Add(Mul(c, u), Mul(d, v)))?;
        Ok([calc!(self, Div(Add(Mul(a, u), Mul(b, v)), norm))?, calc!(self, Div(Sub(Mul(b, u), Mul(a, v)), norm))?])
    }

    fn exponential(&mut self, [a, b]: Parts) -> Result<Parts> {
        let size = calc!(self, Exp(a))?;
        Ok([calc!(self, Mul(size, Cos(b)))?, calc!(self, Select(Equal(b, 0.0), b, Mul(size, Sin(b))))?])
    }

    fn logarithm(&mut self, [a, b]: Parts) -> Result<Parts> {
        let size = self.hypot(a, b)?;
        Ok([calc!(self, Log(size))?, calc!(self, Atan2(b, a))?])
    }

    pub(super) fn root(&mut self, [a, b]: Parts) -> Result<Parts> {
        let size = self.hypot(a, b)?;
        let large = calc!(self, Sqrt(Mul(Add(size, Abs(a)), 0.5)))?;
        let small = calc!(self, Select(Equal(large, 0.0), 0.0, Div(b, Add(large, large))))?;
        let left = calc!(self, Less(a, 0.0))?;
        let signed = self.with_sign_of(large, b)?;
        Ok([calc!(self, Select(left, Abs(small), large))?, self.select(left, signed, small)?])
    }

    /// `table` with elements multiplied or divided by `factors`, in order. `targets` number them from 1; 0 is none.
    pub(super) fn scale_complex(&mut self, func: Func, table: Val, targets: Val, factors: Val) -> Result<Val> {
        let kernel = Kernel::new(move |io| {
            let table = io.output::<Complex64>()?;
            for (&target, &factor) in io.input::<i64>(0)?.iter().zip(io.input::<Complex64>(1)?) {
                if let Some(element) = table.get_mut((target as usize).wrapping_sub(1)) {
                    *element = if func == Func::Mul { *element * factor } else { *element / factor };
                }
            }
            Ok(())
        });
        let inputs = [self.cast(table, DType::C128)?, targets, self.cast(factors, DType::C128)?];
        let scaled = self.kernel1(kernel.in_place(), &inputs, DType::C128, &self.shape(table))?;
        self.cast(scaled, self.dtype(table))
    }

    pub(super) fn matmul_complex(&mut self, a: Val, b: Val) -> Result<Val> {
        let x = self.parts(a)?;
        let y = self.parts(b)?;
        let [re, im] = self.complex_product(x, y, Self::matmul)?;
        self.complex(re, im)
    }

    pub(super) fn reduce_complex(&mut self, reducer: Reducer, x: Val, axes: &[usize], keep: bool) -> Result<Val> {
        if reducer == Reducer::Sum {
            let [re, im] = self.parts(x)?;
            let re = self.reduce(reducer, re, axes, keep)?;
            let im = self.reduce(reducer, im, axes, keep)?;
            return self.complex(re, im);
        }
        ensure!(reducer == Reducer::Prod, DType, "{reducer:?} does not apply to {}", self.dtype(x));
        let product = axes.iter().try_fold(x, |x, &axis| self.multiply_halves(x, axis))?;
        let kept = (0..self.rank(x)).filter(|axis| keep || !axes.contains(axis));
        self.reshape(product, &kept.map(|axis| self.size(product, axis)).collect::<Sizes>())
    }

    /// The product along an axis, which stays with size 1.
    fn multiply_halves(&mut self, mut x: Val, axis: usize) -> Result<Val> {
        let mut shape = self.shape(x);
        if std::mem::replace(&mut shape[axis], 1) == 0 {
            return self.full(self.dtype(x), &shape, 1.0);
        }
        while let size @ 2.. = self.dims(x)[axis] {
            let half = size / 2;
            let low = self.slice(x, axis, 0, half)?;
            let high = self.slice(x, axis, half, half)?;
            let pieces = [self.mul(low, high)?, self.slice(x, axis, 2 * half, size % 2)?];
            x = self.concat(&pieces, axis)?;
        }
        Ok(x)
    }
}
