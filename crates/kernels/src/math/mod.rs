//! Transcendental functions of vectors, accurate to a few units in the last place over the whole range.
//!
//! The coefficients are Taylor's or Padé's, except where a comment calls them fitted.

mod circular;
mod exponential;
mod real;
mod special;

pub use self::circular::{acos, asin, atan2, cos, sin, tan};
pub use self::exponential::{acosh, asinh, atanh, cosh, exp, expm1, log, log1p, pow, sigmoid, sinh, tanh};
pub use self::real::{Choice, Real};
pub use self::special::{BERNOULLI, digamma, erf, erfc, lgamma};
