//! The arithmetic of vectors of floats.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::arithmetic::{Arithmetic, FloatArithmetic};
use super::primitives::methods;
use crate::math::Real;

/// A vector, as a value that definitions compute on.
#[derive(Clone, Copy)]
pub struct Lanes<S, V> {
    pub vector: V,
    level: PhantomData<S>,
}

impl<S: Simd, V: Real<S>> Lanes<S, V> {
    #[inline(always)]
    pub fn new(vector: V) -> Self {
        Self { vector, level: PhantomData }
    }
}

impl<S: Simd, V: Real<S>> Arithmetic for Lanes<S, V> {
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

impl<S: Simd, V: Real<S>> FloatArithmetic for Lanes<S, V> {
    methods! {
        square_root(self) -> Self = Self::new(self.vector.sqrt());
        rounded_down(self) -> Self = Self::new(self.vector.floor());
        rounded_up(self) -> Self = Self::new(self.vector.ceil());
        rounded(self) -> Self = Self::new(self.vector.round_ties_even());
    }
}
