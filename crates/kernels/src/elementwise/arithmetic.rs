//! The operations that definitions are written with. Each required one is about one machine instruction.

/// A number, a vector of numbers, or a register of generated code. Integers wrap.
pub trait Arithmetic: Copy {
    /// The result of a comparison.
    type Truth: Copy;

    /// A constant of the same type as `self`.
    fn constant(self, value: u8) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// Integers round towards zero, and give an unspecified value for a divisor of zero.
    fn over(self, divisor: Self) -> Self;
    fn negated(self) -> Self;
    fn magnitude(self) -> Self;
    fn equals(self, other: Self) -> Self::Truth;
    fn differs(self, other: Self) -> Self::Truth;
    fn is_below(self, other: Self) -> Self::Truth;
    fn is_not_above(self, other: Self) -> Self::Truth;
    fn choose(condition: Self::Truth, yes: Self, no: Self) -> Self;

    /// What a cast to bool gives.
    #[inline(always)]
    fn is_nonzero(self) -> Self::Truth {
        self.differs(self.constant(0))
    }

    #[inline(always)]
    fn is_zero(self) -> Self::Truth {
        self.equals(self.constant(0))
    }

    #[inline(always)]
    fn is_negative_number(self) -> Self::Truth {
        self.is_below(self.constant(0))
    }

    /// Whether it is a NaN.
    #[inline(always)]
    fn is_unordered(self) -> Self::Truth {
        self.differs(self)
    }

    /// A NaN in `self` stays, and one in `limit` is passed over.
    #[inline(always)]
    fn at_least(self, limit: Self) -> Self {
        Self::choose(self.is_below(limit), limit, self)
    }

    /// A NaN in `self` stays, and one in `limit` is passed over.
    #[inline(always)]
    fn at_most(self, limit: Self) -> Self {
        Self::choose(limit.is_below(self), limit, self)
    }

    /// The greater of the two, or a NaN if either is one. Of two zeros it may be either.
    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        Self::choose(other.is_unordered(), other, self.at_least(other))
    }

    /// The lesser of the two, or a NaN if either is one. Of two zeros it may be either.
    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        Self::choose(other.is_unordered(), other, self.at_most(other))
    }
}

/// The operations that only floats have.
pub trait FloatArithmetic: Arithmetic {
    fn square_root(self) -> Self;
    fn rounded_down(self) -> Self;
    fn rounded_up(self) -> Self;
    /// Halves go to the even neighbour.
    fn rounded(self) -> Self;
}

/// The operations that only integers have.
pub trait IntegerArithmetic: Arithmetic {
    fn bit_width(self) -> u8;
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn complement(self) -> Self;
    /// `count` is from zero to below the width.
    fn shifted_left(self, count: Self) -> Self;
    /// As [`Self::shifted_left`]. A signed integer keeps its sign.
    fn shifted_right(self, count: Self) -> Self;
    fn both(first: Self::Truth, second: Self::Truth) -> Self::Truth;
}
