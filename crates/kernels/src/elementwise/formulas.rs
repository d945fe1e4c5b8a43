//! The definitions that take more than a line, other than the approximations in `math`.

use super::arithmetic::{Arithmetic, IntegerArithmetic};

/// Both zeros give zero, and a NaN stays.
#[inline(always)]
pub fn sign<X: Arithmetic>(x: X) -> X {
    let zero = x.constant(0);
    let one = x.constant(1);
    let unless_positive = X::choose(x.is_below(zero), one.negated(), x.plus(zero));
    X::choose(zero.is_below(x), one, unless_positive)
}

/// The quotient that is rounded towards zero, and its remainder.
#[inline(always)]
pub fn truncating_division<X: IntegerArithmetic>(a: X, b: X) -> (X, X) {
    let quotient = a.over(b);
    (quotient, a.minus(quotient.times(b)))
}

/// The quotient that is rounded down, and its remainder.
#[inline(always)]
pub fn flooring_division<X: IntegerArithmetic>(a: X, b: X) -> (X, X) {
    let (quotient, remainder) = truncating_division(a, b);
    // The two roundings differ when there is a remainder whose sign is not the divisor's.
    let adjusts = X::both(remainder.is_nonzero(), remainder.xor(b).is_negative_number());
    let zero = a.constant(0);
    let borrow = X::choose(adjusts, a.constant(1), zero);
    (quotient.minus(borrow), remainder.plus(X::choose(adjusts, b, zero)))
}

/// The remainder that has the divisor's sign.
pub fn floor_mod(a: f64, b: f64) -> f64 {
    let remainder = a % b;
    if remainder != 0.0 && (remainder < 0.0) != (b < 0.0) { remainder + b } else { remainder }
}

/// The nearest count of places that an integer can be shifted by.
#[inline(always)]
pub fn shift_count<X: IntegerArithmetic>(count: X) -> X {
    count.greater(count.constant(0)).lesser(count.constant(count.bit_width() - 1))
}

/// By repeated squaring.
#[inline(always)]
pub fn power<X: IntegerArithmetic<Truth = bool>>(mut base: X, mut exponent: X) -> X {
    let one = base.constant(1);
    let mut result = one;
    while one.is_not_above(exponent) {
        result = result.times(X::choose(exponent.and(one).is_nonzero(), base, one));
        base = base.times(base);
        exponent = exponent.shifted_right(one);
    }
    result
}
