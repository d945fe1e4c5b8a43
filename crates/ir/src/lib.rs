//! The form that is compiled: single assignment, a few primitives, and for nearly every value a shape of numbers or
//! formulas.
//!
//! Slices, transposes, reshapes and broadcasts are views, not work. Variables and lists are ordinary values that loops
//! carry. The [`Builder`] folds, deduplicates and hoists each instruction as it is added.

mod affine;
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
mod listed;
mod narrow;
mod narrow_scatter;
mod order;
mod pad;
mod prim;
mod reduce;
mod row_tiled;
mod size;
mod strings;
mod symbols;
mod tables;
#[cfg(debug_assertions)]
mod verify;
mod views;
mod windows;

use std::ops::Index;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

pub use builder::Builder;
pub use constants::Constants;
pub use formula::Factor;
pub use kernel::{Deferral, Deferred, Kernel};
pub use narrow::{Codes, Dynamic, IntegerSpec, Levels, NarrowPrim};
pub use prim::{Clamp, Contraction, Prim};
pub use row_tiled::{RowTiled, RowView, Stage, StageOp, Storage};
pub use size::{Condition, Form, Size, Sizes, Symbol, SymbolicLayout, Symbols, ToSizes};
pub use size::{broadcast_sizes, gcd, numbers, peeking, product, require_same, symbolic};
pub use symbols::check_shape;
pub use views::reach;
pub use windows::Convolved;

use base::error::Error;
use base::tensor::{DType, Layout, Shape, Tensor};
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
    Tensor(DType, Sizes),
    /// A list object. Each item that is set has this type.
    List(Box<Ty>),
    /// An object of which nothing is known.
    Any,
    /// No value at all: the type of the items of an empty list.
    Never,
}

impl Ty {
    pub fn tensor(dtype: DType, shape: &(impl ToSizes + ?Sized)) -> Self {
        Self::Tensor(dtype, shape.to_sizes())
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
        offset: Size,
        strides: Sizes,
    },
}

#[derive(Clone, Debug)]
pub struct ValueData {
    pub ty: Ty,
    pub def: Def,
    /// For a view, the deeper of its base's block and that in which its layout is known.
    pub block: BlockId,
    /// The present values of a tensor's sizes.
    dims: Shape,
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
        limit: Option<Size>,
    },
    /// The input, a bool or an int32, chooses the block to run; the last one if it is out of range.
    Branch(Vec<BlockId>),
    /// An error that was found when compiling, and counts only if a run gets here.
    Fail(Error),
    /// Makes its inputs needed.
    Keep,
    /// The tensor whose elements are these sizes.
    Listed(Sizes),
    /// Gives a symbol the value of the input, an integer. The output is empty, and stands for the symbol.
    Measure(Symbol),
    /// Fails unless the condition holds. The shapes are those that the error is about.
    Check {
        condition: Condition,
        error: Error,
        shapes: Vec<Sizes>,
    },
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
            Self::Fail(_) | Self::Keep | Self::Check { .. } => true,
            _ => false,
        }
    }

    /// The sizes that it reads, beside those of its operands.
    pub fn sizes(&self) -> Sizes {
        match self {
            Self::Listed(sizes) => sizes.clone(),
            Self::While { limit, .. } => limit.iter().copied().collect(),
            Self::Kernel(kernel) => [kernel.scratch].to_sizes(),
            Self::Check { condition, .. } => [condition.size].to_sizes(),
            _ => Sizes::new(),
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
    /// The inputs that are variables which the program may write.
    pub written: HashSet<Val>,
    /// Those of them that are appended to and lose their oldest rows, though their shape is fixed.
    pub sliding: HashSet<Val>,
    /// While a model that is to be streamed is lowered, the length of its sequences.
    pub time: Option<Symbol>,
    /// That length as the model's file has it, if it is fixed there.
    pub declared_length: Option<usize>,
    pub has_symbols: bool,
    pub given_symbols: Vec<Symbol>,
    /// The most that a measured symbol can be, where that is known.
    pub bounds: HashMap<Symbol, Size>,
    /// For each measured symbol, the output of its [`Op::Measure`], or the value that [owns](Ir::own_symbols) it.
    pub definitions: HashMap<Symbol, Val>,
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

    /// Whether the value is a tensor of known dtype and rank, and no object.
    pub fn is_fixed(&self, value: Val) -> bool {
        matches!(self.ty(value), Ty::Tensor(..))
    }

    /// A tensor's dtype; `Variant` for an object.
    pub fn dtype(&self, value: Val) -> DType {
        if let Ty::Tensor(dtype, _) = self.ty(value) { *dtype } else { DType::Variant }
    }

    /// A tensor's sizes; none for an object.
    pub fn sizes(&self, value: Val) -> Sizes {
        Sizes::from_slice(self.axes(value))
    }

    fn axes(&self, value: Val) -> &[Size] {
        if let Ty::Tensor(_, sizes) = self.ty(value) { sizes } else { &[] }
    }

    /// The size of one of a tensor's axes.
    pub fn size(&self, value: Val, axis: usize) -> Size {
        self.axes(value)[axis]
    }

    /// The count of a tensor's elements.
    pub fn count(&self, value: Val) -> Size {
        product(self.axes(value))
    }

    pub fn byte_count(&self, value: Val) -> Size {
        self.count(value) * self.dtype(value).size()
    }

    /// Whether it has no elements, whatever the symbols are.
    pub fn is_empty(&self, value: Val) -> bool {
        self.axes(value).contains(&Size::ZERO)
    }

    /// Whether it has one element, whatever the symbols are.
    pub fn is_single(&self, value: Val) -> bool {
        self.axes(value).iter().all(|&size| size == Size::ONE)
    }

    /// A tensor's sizes as numbers. This, and each method below that gives numbers, is a [`Size::get`] of them.
    pub fn dims(&self, value: Val) -> &[usize] {
        if self.has_symbols {
            self.axes(value).iter().for_each(|size| _ = size.get());
        }
        &self[value].dims
    }

    /// The same, owned, so that the builder can be used meanwhile.
    pub fn shape(&self, value: Val) -> Shape {
        self.dims(value).into()
    }

    pub fn rank(&self, value: Val) -> usize {
        self.axes(value).len()
    }

    pub fn len(&self, value: Val) -> usize {
        self.dims(value).iter().product()
    }

    pub fn bytes(&self, value: Val) -> usize {
        self.len(value) * self.dtype(value).size()
    }

    pub fn layout(&self, value: Val) -> Layout {
        self.strided(value).axes().map(|(size, stride)| (size.number(), stride.get() as isize)).collect()
    }

    /// The value whose memory this one reads, and the offset of its first element there.
    pub fn source(&self, value: Val) -> (Val, Size) {
        let offset = if let Def::View { offset, .. } = self[value].def { offset } else { Size::ZERO };
        (self.base(value), offset)
    }

    /// The value, which is no view, whose memory this one reads.
    pub fn base(&self, mut value: Val) -> Val {
        while let Def::View { base, .. } = self[value].def {
            value = base;
        }
        value
    }

    /// A tensor's sizes and strides.
    pub fn strided(&self, value: Val) -> SymbolicLayout {
        match &self[value].def {
            Def::View { strides, .. } => SymbolicLayout { shape: self.sizes(value), strides: strides.clone() },
            _ => SymbolicLayout::dense(self.axes(value)),
        }
    }

    pub fn is_dense(&self, value: Val) -> bool {
        !matches!(self[value].def, Def::View { .. }) || self.strided(value).is_dense()
    }

    /// The base, if the value is all of it in order, under whatever shape.
    pub fn whole(&self, value: Val) -> Option<Val> {
        let (base, offset) = self.source(value);
        let is_same =
            || self.dtype(base) == self.dtype(value) && self.count(base) == self.count(value) && self.is_dense(value);
        (base == value || offset == Size::ZERO && is_same()).then_some(base)
    }

    /// The values, none a view, that `value` is made from, and its own base.
    pub fn sources(&self, value: Val) -> HashSet<Val> {
        let mut seen = HashSet::default();
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            pending.extend(self.definers(self.all_sizes(value)).filter(|definer| !seen.contains(definer)));
            if seen.insert(self.base(value)) {
                let Some(inst) = self.producer(self.base(value)) else { continue };
                pending.extend(inst.inputs.iter().copied().chain(self.definers(inst.op.sizes().into_iter())));
            }
        }
        seen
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

    /// Whether it is a constant, or a view of one whose layout varies.
    pub fn reads_const(&self, value: Val) -> bool {
        self.is_const(self.base(value))
    }

    /// How deep in blocks a value is made. The lower, the more seldom it changes.
    pub fn depth(&self, value: Val) -> usize {
        self[self[value].block].depth
    }
}
