//! The meaning of each elementwise function, defined once for everything that computes one.
//!
//! A function is a row of the table behind [`Func`], written with the operations of [`Arithmetic`]. Scalars, vectors and
//! the JIT's registers implement those operations. The scalar loops, the chain and the JIT are backends: each asks the
//! table for a function's definition, and instantiates it for its own kind of value.

mod arithmetic;
mod backend;
mod formulas;
mod lanes;
mod primitives;
mod scalar;
mod table;

pub use crate::math::{Choice, Real};
pub use arithmetic::{Arithmetic, FloatArithmetic, IntegerArithmetic};
pub use backend::VectorFormula;
pub use backend::{Comparison, Domain, FloatBackend, FloatFormula, FuncDefinition, IntegerBackend, IntegerFormula};
pub(crate) use backend::{IntegerLoop, ScalarFormula};
pub(crate) use lanes::{FloatVector, Lanes};
pub(crate) use primitives::to_int32;
pub use scalar::Scalar;
pub use table::Func;
pub(crate) use table::{TableCell, column, definition};
