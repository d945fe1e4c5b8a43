//! The arithmetic of vectors of floats.

use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Neg, Sub};

use fearless_simd::prelude::*;

use super::arithmetic::{Arithmetic, FloatArithmetic};
use super::primitives::methods;
use crate::math::{self, Real};
use crate::simd::Float;
use base::tensor::Element;

/// Whether the processor's `min` and `max` give their second argument when either is a NaN.
const GIVES_SECOND: bool = cfg!(target_arch = "x86_64");

/// A vector of `f32` or `f64`.
pub trait FloatVector<S: Simd>: SimdFloat<S, Element: Float> {
    /// A constant in every lane.
    #[inline(always)]
    fn of(self, value: f64) -> Self {
        Self::splat(self.token(), Element::from_f64(value))
    }

    /// The greater of the two. A NaN in `self` stays, and one in `limit` is passed over.
    #[inline(always)]
    fn raised_to(self, limit: Self) -> Self {
        if GIVES_SECOND { limit.max(self) } else { self.simd_lt(limit).select(limit, self) }
    }

    /// The lesser of the two. A NaN in `self` stays, and one in `limit` is passed over.
    #[inline(always)]
    fn lowered_to(self, limit: Self) -> Self {
        if GIVES_SECOND { limit.min(self) } else { self.simd_gt(limit).select(limit, self) }
    }
}

impl<S: Simd, V: SimdFloat<S, Element: Float>> FloatVector<S> for V {}

/// A vector, as a value that definitions compute on.
#[derive(Clone, Copy)]
pub struct Lanes<S, V> {
    pub vector: V,
    level: PhantomData<S>,
}

impl<S: Simd, V: FloatVector<S>> Lanes<S, V> {
    #[inline(always)]
    pub fn new(vector: V) -> Self {
        Self { vector, level: PhantomData }
    }
}

impl<S: Simd, V: FloatVector<S>> Arithmetic for Lanes<S, V> {
    type Truth = V::Mask;

    methods! {
        constant(self, value: u8) -> Self = Self::new(self.vector.of(value.into()));
        plus(self, other: Self) -> Self = Self::new(self.vector + other.vector);
        minus(self, other: Self) -> Self = Self::new(self.vector - other.vector);
        times(self, other: Self) -> Self = Self::new(self.vector * other.vector);
        over(self, divisor: Self) -> Self = Self::new(self.vector / divisor.vector);
        negated(self) -> Self = Self::new(-self.vector);
        magnitude(self) -> Self = Self::new(self.vector.abs());
        equals(self, other: Self) -> V::Mask = self.vector.simd_eq(other.vector);
        differs(self, other: Self) -> V::Mask = !self.equals(other);
        is_below(self, other: Self) -> V::Mask = self.vector.simd_lt(other.vector);
        is_not_above(self, other: Self) -> V::Mask = self.vector.simd_le(other.vector);
        choose(condition: V::Mask, yes: Self, no: Self) -> Self = Self::new(condition.select(yes.vector, no.vector));
        is_unordered(self) -> V::Mask = self.vector.is_nan();
        at_least(self, limit: Self) -> Self = Self::new(self.vector.raised_to(limit.vector));
        at_most(self, limit: Self) -> Self = Self::new(self.vector.lowered_to(limit.vector));
    }
}

impl<S: Simd, V: FloatVector<S>> FloatArithmetic for Lanes<S, V> {
    methods! {
        square_root(self) -> Self = Self::new(self.vector.sqrt());
        rounded_down(self) -> Self = Self::new(self.vector.floor());
        rounded_up(self) -> Self = Self::new(self.vector.ceil());
        rounded(self) -> Self = Self::new(self.vector.round_ties_even());
    }
}

macro_rules! operators {
    ($($Operator:ident::$name:ident($($other:ident)?) = $method:ident;)*) => {$(
        impl<S: Simd, V: FloatVector<S>> $Operator for Lanes<S, V> {
            type Output = Self;

            methods! { $name(self $(, $other: Self)?) -> Self = self.$method($($other)?); }
        }
    )*};
}

operators! {
    Add::add(other) = plus;
    Sub::sub(other) = minus;
    Mul::mul(other) = times;
    Div::div(other) = over;
    Neg::neg() = negated;
}

impl<S: Simd, V: FloatVector<S>, M: Select<V>> math::Choice<Lanes<S, V>> for M {
    methods! {
        select(self, yes: Lanes<S, V>, no: Lanes<S, V>) -> Lanes<S, V> =
            Lanes::new(Select::select(self, yes.vector, no.vector));
    }
}

impl<S: Simd, V: FloatVector<S>> Real for Lanes<S, V> {
    type Bits = V::Bits;

    const SINGLE: bool = size_of::<V::Element>() == 4;
    const FUSES: bool = size_of::<V>() > 16;

    // The compiler does not inline `to_bits` and `from_bits`, so the bits are cast.
    methods! {
        of(self, value: f64) -> Self = Self::new(self.vector.of(value));
        mul_add(self, factor: Self, addend: Self) -> Self = Self::new(self.vector.mul_add(factor.vector, addend.vector));
        copysign(self, sign: Self) -> Self = Self::new(self.vector.copysign(sign.vector));
        bits(self) -> V::Bits = self.vector.bitcast();
        of_bits(bits: V::Bits) -> Self = Self::new(bits.bitcast());
        are_same(first: V::Bits, second: V::Bits) -> V::Mask = first.simd_eq(second);
        may_hold(truth: V::Mask) -> bool = truth.any_true();
    }

    #[inline(always)]
    fn patched(mut self, rare: V::Mask, [a, b]: [Self; 2], exact: fn(f64, f64) -> f64) -> Self {
        if rare.any_true() {
            let marks = rare.select(self.vector.of(1.0), self.vector.of(0.0));
            for lane in (0..V::LEN).filter(|&lane| marks[lane].to_f64() != 0.0) {
                self.vector[lane] = Element::from_f64(exact(a.vector[lane].to_f64(), b.vector[lane].to_f64()));
            }
        }
        self
    }
}
