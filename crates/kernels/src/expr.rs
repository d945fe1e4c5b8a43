//! Expressions of elementwise functions, and the kinds of reduction.

use smallvec::{SmallVec, smallvec};

use crate::elementwise::Func;
use base::tensor::DType;
use runtime::Operand;

/// The most terms of one [`Expr`].
pub const MOST_TERMS: usize = 48;

/// The most inputs and outputs, together, of one [`Expr`].
pub const MOST_OPERANDS: usize = 24;

/// An argument of a [`Term`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arg {
    /// The expression's input of this index.
    Input(usize),
    /// The result of an earlier term.
    Term(usize),
}

/// One function applied to its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub func: Func,
    pub args: SmallVec<[Arg; 3]>,
    /// The dtype of the result.
    pub dtype: DType,
}

/// Elementwise work on inputs of one shape, done in one pass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Expr {
    pub terms: SmallVec<[Term; 1]>,
    /// The term that each output receives.
    pub outputs: SmallVec<[usize; 2]>,
}

impl Expr {
    /// One function of so many inputs, in order, whose result has `dtype`.
    pub fn of(func: Func, inputs: usize, dtype: DType) -> Self {
        let args = (0..inputs).map(Arg::Input).collect();
        Self { terms: [Term { func, args, dtype }].into(), outputs: smallvec![0] }
    }

    /// The dtype that a term computes on, which is that of its last argument.
    pub(crate) fn argument_dtype(&self, term: &Term, inputs: &[Operand]) -> DType {
        match term.args.last() {
            Some(&Arg::Input(index)) => inputs[index].dtype,
            Some(&Arg::Term(index)) => self.terms[index].dtype,
            None => term.dtype,
        }
    }
}

/// How the elements along an axis become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reducer {
    Sum,
    Prod,
    /// Of bools: any.
    Max,
    /// Of bools: all.
    Min,
    /// The first position of the greatest element, as int64.
    ArgMax,
    /// The first position of the least element, as int64.
    ArgMin,
}
