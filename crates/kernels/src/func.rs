//! The vocabulary of elementwise work and reductions.

use smallvec::SmallVec;

use base::tensor::DType;

/// A function of one, two or three elements, with the meaning of the TensorFlow op of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Func {
    Neg,
    Abs,
    Sign,
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Sqrt,
    Rsqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Tanh,
    Sigmoid,
    Erf,
    Erfc,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Lgamma,
    Digamma,
    /// Logical on bools, bitwise on integers, as are `And`, `Or` and `Xor`.
    Not,
    /// To the dtype of the result, from any real dtype. Float16 goes only to and from float32.
    Cast,
    Add,
    Sub,
    Mul,
    /// Integers round towards zero. An integer divisor of zero fails, here and in the next three.
    Div,
    FloorDiv,
    FloorMod,
    TruncateMod,
    Pow,
    /// Of uint8 it may give a bool, which says that the result is not zero. So may `Minimum`.
    Maximum,
    Minimum,
    Atan2,
    And,
    Or,
    Xor,
    LeftShift,
    RightShift,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    /// The second argument where the first, a bool, is true; else the third.
    Select,
}

impl Func {
    /// Whether the result is a bool whatever the arguments are.
    pub fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual | Self::Less | Self::LessEqual)
    }

    /// Whether some arguments of `dtype` make it fail.
    pub fn can_fail(self, dtype: DType) -> bool {
        dtype.is_integer()
            && matches!(self, Self::Div | Self::FloorDiv | Self::FloorMod | Self::TruncateMod | Self::Pow)
    }
}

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
    pub terms: Vec<Term>,
    /// The term that each output receives.
    pub outputs: Vec<usize>,
}

impl Expr {
    /// One function of so many inputs, in order, whose result has `dtype`.
    pub fn of(func: Func, inputs: usize, dtype: DType) -> Self {
        let args = (0..inputs).map(Arg::Input).collect();
        Self { terms: vec![Term { func, args, dtype }], outputs: vec![0] }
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
