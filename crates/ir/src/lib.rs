//! The form that is compiled: single assignment, a few primitives, and a known shape for nearly every value.
//!
//! Slices, transposes, reshapes and broadcasts are views, not work. Variables and lists are ordinary values that loops
//! carry. The [`Builder`] folds, deduplicates and hoists each instruction as it is added.

mod builder;
mod complex;
mod complex_functions;
mod constants;
mod contract;
mod diagnostics;
mod elementwise;
mod fold;
mod formula;
mod halves;
mod indexed;
mod kernel;
mod narrow;
mod order;
mod pad;
mod prim;
mod reduce;
mod row_tiled;
mod strings;
mod tables;
#[cfg(debug_assertions)]
mod verify;
mod views;
mod windows;

use std::ops::Index;
use std::sync::Arc;

use smallvec::SmallVec;

pub use builder::Builder;
pub use constants::Constants;
pub use formula::Factor;
pub use kernel::{Deferral, Deferred, Kernel};
pub use narrow::{Codes, Dynamic, IntegerSpec, Levels, NarrowPrim};
pub use prim::{Clamp, Contraction, Prim};
pub use row_tiled::{RowTiled, RowView, Stage, StageOp, Storage};

use base::error::Error;
use base::tensor::{DType, Layout, Shape, Strides, Tensor};
use graph::Node;

/// A value, assigned once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Val(pub u32);

/// A few values.
pub type Vals = SmallVec<[Val; 4]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockId(pub u32);

impl BlockId {
    /// Holds constants, and the work on them that is done once, when compiling.
    pub const CONSTANTS: Self = Self(0);
    /// Its parameters are what a run is given.
    pub const INPUTS: Self = Self(1);
}

/// What is known about a value when compiling.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Ty {
    /// A tensor in the arena.
    Tensor(DType, Shape),
    /// A list object. Each item that is set has this type.
    List(Box<Ty>),
    /// An object of which nothing is known.
    Any,
    /// No value at all: the type of the items of an empty list.
    Never,
}

impl Ty {
    pub fn tensor(dtype: DType, shape: &[usize]) -> Self {
        Self::Tensor(dtype, shape.into())
    }

    pub fn list(item: Self) -> Self {
        Self::List(Box::new(item))
    }

    /// The most that is known about a value that has either type.
    pub fn join(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Never, ty) | (ty, Self::Never) => ty.clone(),
            (Self::List(a), Self::List(b)) => Self::list(a.join(b)),
            (a, b) if a == b => a.clone(),
            _ => Self::Any,
        }
    }
}

/// Where a value comes from.
#[derive(Clone, Debug)]
pub enum Def {
    Const(Tensor),
    Param,
    Output(InstId),
    /// Elements of `base`, which is no view, or else all of another value under a new shape. The offset and the
    /// strides count elements of the view's own dtype.
    View {
        base: Val,
        offset: isize,
        strides: Strides,
    },
}

#[derive(Clone, Debug)]
pub struct ValueData {
    pub ty: Ty,
    pub def: Def,
    pub block: BlockId,
}

/// What an instruction does.
#[derive(Clone)]
pub enum Op {
    Prim(Prim),
    /// `(table, index)`: the memory from the start of one row of the table to its end, with nothing copied.
    Row,
    /// `(table, index, row)`: the table with one row replaced, in place if nothing reads the old one later.
    Update,
    Kernel(Kernel),
    Deferred(Deferred),
    /// The inputs start the variables, which are the parameters of `test`; the results of `body` replace them.
    /// `body` lies inside `test`, whose result, if it has one, says whether to go on. With a `limit` the loop makes
    /// at most that many trips, and `test` has the trip's number as one more parameter.
    While {
        test: BlockId,
        body: BlockId,
        limit: Option<usize>,
    },
    /// The input, a bool or an int32, chooses the block to run; the last one if it is out of range.
    Branch(Vec<BlockId>),
    /// An error that was found when compiling, and counts only if a run gets here.
    Fail(Error),
    /// Makes its inputs needed.
    Keep,
}

impl Op {
    pub fn blocks(&self) -> SmallVec<[BlockId; 2]> {
        match self {
            Self::While { test, body, .. } => [*test, *body].into(),
            Self::Branch(blocks) => blocks[..].into(),
            _ => SmallVec::new(),
        }
    }

    /// Whether it must run even if nothing reads its outputs.
    pub fn has_effect(&self) -> bool {
        match self {
            Self::Kernel(kernel) => kernel.effect,
            Self::Deferred(deferred) => deferred.kind == Deferral::Effect,
            Self::Fail(_) | Self::Keep => true,
            _ => false,
        }
    }

    /// Whether output 0 is input 0 with a part changed.
    pub fn works_in_place(&self) -> bool {
        matches!(self, Self::Update | Self::Prim(Prim::Scatter(..)) | Self::Kernel(Kernel { in_place: true, .. }))
    }
}

/// The arm of [`Op::Branch`] that a constant chooses.
pub fn chosen_arm(choice: f64, is_bool: bool, arms: usize) -> usize {
    let position = if is_bool { 1.0 - choice } else { choice };
    if position < 0.0 { arms - 1 } else { (position as usize).min(arms - 1) }
}

/// The user's nodes that an instruction does the work of.
pub type Origin = SmallVec<[Arc<Node>; 1]>;

#[derive(Clone)]
pub struct Inst {
    pub op: Op,
    pub inputs: Vals,
    /// Dense, each.
    pub outputs: Vals,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind {
    /// Runs at most once each time that its parent runs.
    Once,
    Test,
    /// `certain` when it is known to run at least once.
    Body {
        certain: bool,
    },
}

/// Instructions that run in order. They may read the values of the blocks around them.
#[derive(Clone, Debug)]
pub struct Block {
    pub kind: BlockKind,
    pub parent: BlockId,
    pub depth: usize,
    pub params: Vec<Val>,
    pub insts: Vec<InstId>,
    pub results: Vec<Val>,
}

/// All values, instructions and blocks. Only those that the root block reaches matter.
#[derive(Default)]
pub struct Ir {
    pub values: Vec<ValueData>,
    pub insts: Vec<Inst>,
    pub blocks: Vec<Block>,
}

macro_rules! tables {
    ($($id:ty => $item:ty, $table:ident;)*) => {$(
        impl Index<$id> for Ir {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$table[id.0 as usize]
            }
        }

        impl std::ops::IndexMut<$id> for Ir {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$table[id.0 as usize]
            }
        }
    )*};
}

tables! {
    Val => ValueData, values;
    InstId => Inst, insts;
    BlockId => Block, blocks;
}

impl Ir {
    pub fn ty(&self, value: Val) -> &Ty {
        &self[value].ty
    }

    /// Whether the value is a tensor of known shape.
    pub fn is_fixed(&self, value: Val) -> bool {
        matches!(self.ty(value), Ty::Tensor(..))
    }

    /// A tensor's dtype; `Variant` for an object.
    pub fn dtype(&self, value: Val) -> DType {
        if let Ty::Tensor(dtype, _) = self.ty(value) { *dtype } else { DType::Variant }
    }

    /// A tensor's sizes; none for an object.
    pub fn dims(&self, value: Val) -> &[usize] {
        if let Ty::Tensor(_, shape) = self.ty(value) { shape } else { &[] }
    }

    /// A tensor's sizes, owned, so that the builder can be used meanwhile.
    pub fn shape(&self, value: Val) -> Shape {
        self.dims(value).into()
    }

    pub fn rank(&self, value: Val) -> usize {
        self.dims(value).len()
    }

    /// The count of a tensor's elements.
    pub fn len(&self, value: Val) -> usize {
        self.dims(value).iter().product()
    }

    pub fn bytes(&self, value: Val) -> usize {
        self.len(value) * self.dtype(value).size()
    }

    /// The value whose memory this one reads, and the offset of its first element there.
    pub fn source(&self, value: Val) -> (Val, isize) {
        let offset = if let Def::View { offset, .. } = self[value].def { offset } else { 0 };
        (self.base(value), offset)
    }

    /// The value, which is no view, whose memory this one reads.
    pub fn base(&self, mut value: Val) -> Val {
        while let Def::View { base, .. } = self[value].def {
            value = base;
        }
        value
    }

    pub fn layout(&self, value: Val) -> Layout {
        match &self[value].def {
            Def::View { strides, .. } => Layout { shape: self.shape(value), strides: strides.clone() },
            _ => Layout::dense(self.dims(value)),
        }
    }

    pub fn is_dense(&self, value: Val) -> bool {
        !matches!(self[value].def, Def::View { .. }) || self.layout(value).is_dense()
    }

    /// The base, if the value is all of it in order, under whatever shape.
    pub fn whole(&self, value: Val) -> Option<Val> {
        let base = self.base(value);
        let same = self.dtype(base) == self.dtype(value) && self.len(base) == self.len(value) && self.is_dense(value);
        same.then_some(base)
    }

    /// The instruction that makes exactly this value.
    pub fn producer(&self, value: Val) -> Option<&Inst> {
        if let Def::Output(inst) = self[value].def { Some(&self[inst]) } else { None }
    }

    /// The primitive that makes exactly this value, and its inputs.
    pub fn prim(&self, value: Val) -> Option<(&Prim, &[Val])> {
        let inst = self.producer(value)?;
        if let Op::Prim(prim) = &inst.op { Some((prim, &inst.inputs)) } else { None }
    }

    /// The matrix that a contraction's second input was packed from, or that input itself.
    pub fn unpacked(&self, weights: Val) -> Val {
        if let Some((Prim::Pack, &[matrix])) = self.prim(weights) { matrix } else { weights }
    }

    pub fn is_const(&self, value: Val) -> bool {
        self[value].block == BlockId::CONSTANTS
    }

    /// How deep in blocks a value is made. The lower, the more seldom it changes.
    pub fn depth(&self, value: Val) -> usize {
        self[self[value].block].depth
    }
}
