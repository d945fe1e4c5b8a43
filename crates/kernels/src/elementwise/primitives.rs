//! The arithmetic of Rust's own number types.

use std::hint::select_unpredictable;

use super::arithmetic::{Arithmetic, FloatArithmetic, IntegerArithmetic};

/// Methods that are one expression each.
macro_rules! methods {
    ($($name:ident($($parameter:tt)*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($parameter)*) -> $result {
            $body
        }
    )*};
}

pub(super) use methods;

/// What floats and integers write alike.
macro_rules! comparisons {
    () => {
        type Truth = bool;

        methods! {
            constant(self, value: u8) -> Self = value as Self;
            equals(self, other: Self) -> bool = self == other;
            differs(self, other: Self) -> bool = self != other;
            is_below(self, other: Self) -> bool = self < other;
            is_not_above(self, other: Self) -> bool = self <= other;
            choose(condition: bool, yes: Self, no: Self) -> Self = select_unpredictable(condition, yes, no);
        }
    };
}

macro_rules! floats {
    ($($T:ty),*) => {$(
        impl Arithmetic for $T {
            comparisons!();
            methods! {
                plus(self, other: Self) -> Self = self + other;
                minus(self, other: Self) -> Self = self - other;
                times(self, other: Self) -> Self = self * other;
                over(self, divisor: Self) -> Self = self / divisor;
                negated(self) -> Self = -self;
                magnitude(self) -> Self = self.abs();
            }
        }

        impl FloatArithmetic for $T {
            methods! {
                square_root(self) -> Self = self.sqrt();
                rounded_down(self) -> Self = self.floor();
                rounded_up(self) -> Self = self.ceil();
                rounded(self) -> Self = self.round_ties_even();
            }
        }
    )*};
}

floats!(f32, f64);

macro_rules! integers {
    ($($T:ty),*: |$a:ident, $b:ident| $quotient:expr) => {$(
        impl Arithmetic for $T {
            comparisons!();
            methods! {
                plus(self, other: Self) -> Self = self.wrapping_add(other);
                minus(self, other: Self) -> Self = self.wrapping_sub(other);
                times(self, other: Self) -> Self = self.wrapping_mul(other);
                negated(self) -> Self = self.wrapping_neg();
                magnitude(self) -> Self = if self.is_negative_number() { self.negated() } else { self };
                greater(self, other: Self) -> Self = self.max(other);
                lesser(self, other: Self) -> Self = self.min(other);
            }

            #[inline(always)]
            fn over(self, $b: Self) -> Self {
                let $a = self;
                $quotient
            }
        }

        impl IntegerArithmetic for $T {
            methods! {
                bit_width(self) -> u8 = Self::BITS as u8;
                and(self, other: Self) -> Self = self & other;
                or(self, other: Self) -> Self = self | other;
                xor(self, other: Self) -> Self = self ^ other;
                complement(self) -> Self = !self;
                shifted_left(self, count: Self) -> Self = self << count;
                shifted_right(self, count: Self) -> Self = self >> count;
                both(first: bool, second: bool) -> bool = first & second;
            }
        }
    )*};
}

integers!(i8, u8, i16, u16, u32, i64, u64: |a, b| a.checked_div(b).unwrap_or(a));
// Vectors divide only floats. A float64 quotient never rounds up to an integer that the true one is below.
integers!(i32: |a, b| to_int32(f64::from(a) / f64::from(b)));

/// TensorFlow leaves a float that is out of range to the processor. This follows x86, on every machine.
#[inline(always)]
pub fn to_int32(a: f64) -> i32 {
    let fitting = if a.abs() < 2147483648.0 { a } else { f64::from(i32::MIN) };
    // SAFETY: the line above replaces NaN and every value whose integer part an `i32` cannot hold.
    unsafe { fitting.to_int_unchecked() }
}
