//! The transcendental functions of complex numbers that rest on the exponential, the logarithm and the root.

use super::{Builder, Val, calc};
use base::error::{Result, bail};
use kernels::Func;

impl Builder {
    pub(super) fn complex_function(&mut self, func: Func, z: Val) -> Result<Val> {
        let [a, b] = self.parts(z)?;
        let [re, im] = match func {
            Func::Sigmoid => return calc!(self, Add(Mul(Tanh(Mul(z, 0.5)), 0.5), 0.5)),
            Func::Sinh => [calc!(self, Mul(Sinh(a), Cos(b)))?, calc!(self, Mul(Cosh(a), Sin(b)))?],
            Func::Cosh => [calc!(self, Mul(Cosh(a), Cos(b)))?, calc!(self, Mul(Sinh(a), Sin(b)))?],
            Func::Tanh => self.complex_tanh(a, b)?,
            Func::Tan => swapped(self.complex_tanh(b, a)?),
            Func::Atanh => self.complex_atanh(a, b)?,
            Func::Atan => swapped(self.complex_atanh(b, a)?),
            Func::Asin => self.complex_asin(a, b)?,
            Func::Asinh => swapped(self.complex_asin(b, a)?),
            Func::Acos => {
                let [angle, size] = self.complex_acos(a, b)?;
                [angle, calc!(self, Neg(size))?]
            }
            Func::Acosh => {
                let [angle, size] = self.complex_acos(a, b)?;
                [calc!(self, Abs(size))?, self.with_sign_of(angle, b)?]
            }
            Func::Expm1 => {
                let half = calc!(self, Sin(Mul(b, 0.5)))?;
                let re = calc!(self, Sub(Mul(Expm1(a), Cos(b)), Mul(Mul(half, half), 2.0)))?;
                [re, calc!(self, Select(Equal(b, 0.0), b, Mul(Exp(a), Sin(b))))?]
            }
            Func::Log1p => [self.log_distance(a, b)?, calc!(self, Atan2(b, Add(a, 1.0)))?],
            _ => bail!(Unsupported, "{func:?} of {} is not supported", self.dtype(z)),
        };
        self.complex(re, im)
    }

    /// `size`, which is not negative, with the sign of `other`. The sign of a zero tells the sides of a branch cut apart.
    pub(super) fn with_sign_of(&mut self, size: Val, other: Val) -> Result<Val> {
        calc!(self, Select(Less(Add(other, Div(1.0, other)), 0.0), Neg(size), size))
    }

    /// `log |1 + a + bi|`, which keeps its digits near zero.
    fn log_distance(&mut self, a: Val, b: Val) -> Result<Val> {
        let shifted = calc!(self, Add(a, 1.0))?;
        let distance = self.hypot(shifted, b)?;
        let near = calc!(self, Mul(Log1p(Add(Mul(a, Add(a, 2.0)), Mul(b, b))), 0.5))?;
        calc!(self, Select(Less(Abs(Sub(distance, 1.0)), 0.5), near, Log(distance)))
    }

    /// The numerator and the denominator are both over `cosh² a`, so that neither overflows.
    fn complex_tanh(&mut self, a: Val, b: Val) -> Result<[Val; 2]> {
        let (tanh, cosh) = (calc!(self, Tanh(a))?, calc!(self, Cosh(a))?);
        let (sine, cosine) = (calc!(self, Div(Sin(b), cosh))?, calc!(self, Div(Cos(b), cosh))?);
        let below = calc!(self, Add(Mul(tanh, tanh), Mul(cosine, cosine)))?;
        Ok([self.div(tanh, below)?, calc!(self, Div(Mul(sine, cosine), below))?])
    }

    fn complex_atanh(&mut self, a: Val, b: Val) -> Result<[Val; 2]> {
        let gap = calc!(self, Sub(1.0, Abs(a)))?;
        let size = calc!(self, Mul(Log1p(Div(Mul(Abs(a), 4.0), Add(Mul(gap, gap), Mul(b, b)))), 0.25))?;
        let angle = calc!(self, Mul(Atan2(Add(b, b), Sub(Mul(Sub(1.0, a), Add(1.0, a)), Mul(b, b))), 0.5))?;
        Ok([self.with_sign_of(size, a)?, angle])
    }

    /// The roots of `1 - z` and of `1 + z`, from which Kahan's formulas give the inverse sine and cosine, and the
    /// imaginary part of the inverse sine.
    fn kahan_roots(&mut self, a: Val, b: Val) -> Result<([Val; 4], Val)> {
        let less = [calc!(self, Sub(1.0, a))?, calc!(self, Neg(b))?];
        let more = [calc!(self, Add(1.0, a))?, b];
        let ([p, q], [r, s]) = (self.root(less)?, self.root(more)?);
        Ok(([p, q, r, s], calc!(self, Asinh(Sub(Mul(p, s), Mul(q, r))))?))
    }

    fn complex_asin(&mut self, a: Val, b: Val) -> Result<[Val; 2]> {
        let ([p, q, r, s], size) = self.kahan_roots(a, b)?;
        Ok([calc!(self, Atan2(a, Sub(Mul(p, r), Mul(q, s))))?, size])
    }

    /// The conjugate of the inverse cosine.
    fn complex_acos(&mut self, a: Val, b: Val) -> Result<[Val; 2]> {
        let ([p, _, r, _], size) = self.kahan_roots(a, b)?;
        Ok([calc!(self, Mul(Atan2(p, r), 2.0))?, size])
    }
}

/// Swapping the parts of an odd function's argument and result turns a hyperbolic function into a circular one, and back.
fn swapped([re, im]: [Val; 2]) -> [Val; 2] {
    [im, re]
}
