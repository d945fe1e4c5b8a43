//! Adds values, instructions and blocks, and puts each instruction where it runs least often.

use std::ops::Deref;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::size::SizeScope;
use super::symbols::check_shape;
use super::{Block, BlockId, BlockKind, Constants, Def, Inst, InstId, Ir, Op, Origin, Prim, Ty, Val, Vals, ValueData};
use super::{Contraction, Size, Sizes, Symbol, SymbolicLayout, ToSizes};
use base::error::{Result, bail, ensure};
use base::limits::Limit;
use base::tensor::{self, DType, Element, Tensor, TensorView};
use kernels::Func;
use runtime::{CancellationToken, Target};

/// The instructions that any graph may have, beyond four for each node that its limit allows.
const SPARE_INSTRUCTIONS: usize = 1 << 16;

/// Builds an [`Ir`]. Every method takes tensors, not objects, unless it says otherwise, and checks them.
pub struct Builder {
    pub ir: Ir,
    pub target: Target,
    /// Whether to simplify, deduplicate and hoist. Constants are folded either way, since shapes depend on them.
    pub optimise: bool,
    /// Whether each step is to be timed.
    pub profile: bool,
    /// The dtype that large float32 weights are stored in.
    pub weights: DType,
    /// Whether a size that the data decides becomes a symbol. If not, what has such a size is an object.
    pub measures: bool,
    /// Work on constants is left to the run if it reads or writes a tensor of more bytes than this.
    pub most_folded: usize,
    /// The block that instructions are added to.
    pub block: BlockId,
    /// The nodes that new instructions are charged to.
    pub origin: Origin,
    /// The value that a rule last asked for and could not have, because only a run knows it.
    pub wanted: Option<Val>,
    pub cancellation: CancellationToken,
    pub constants: Arc<Constants>,
    /// Constants that were worked out, which keep their definitions so that rewrites can look through them.
    pub(super) folded: HashMap<Val, Tensor>,
    pub(super) digests: HashMap<Val, u128>,
    pub(super) views: HashMap<(Val, Size, DType, SymbolicLayout), Val>,
    pub(super) lists: HashMap<(Ty, Sizes), Val>,
    pub(super) iotas: HashSet<Val>,
    pub(super) measurements: HashMap<Val, Symbol>,
    /// Those of the inputs of the rule that is being applied.
    pub(super) operand_shapes: Vec<Sizes>,
    /// The results of [`Builder::round_lazily`].
    pub(super) lazily_rounded: HashSet<Val>,
    /// The results of [`Builder::quantise_dynamically`], by their codes.
    pub(super) dynamic: HashMap<Val, super::Dynamic>,
    /// The results of convolutions, with their shapes.
    pub(super) convolutions: HashMap<Val, (Sizes, super::Convolved)>,
    scalars: HashMap<(DType, u128), Val>,
    subexpressions: HashMap<(Option<Prim>, Vals, Ty), Val>,
    _sizes: SizeScope,
}

impl Deref for Builder {
    type Target = Ir;

    fn deref(&self) -> &Ir {
        &self.ir
    }
}

impl Builder {
    /// A builder whose current block is a new root.
    pub fn new(target: Target, optimise: bool, constants: Arc<Constants>, cancellation: CancellationToken) -> Self {
        let mut builder = Self {
            ir: Ir::default(),
            target,
            optimise,
            profile: false,
            weights: DType::F32,
            measures: true,
            most_folded: usize::MAX,
            block: BlockId::CONSTANTS,
            origin: Origin::new(),
            wanted: None,
            cancellation,
            constants,
            folded: HashMap::default(),
            digests: HashMap::default(),
            views: HashMap::default(),
            lists: HashMap::default(),
            iotas: HashSet::default(),
            measurements: HashMap::default(),
            operand_shapes: Vec::new(),
            lazily_rounded: HashSet::default(),
            dynamic: HashMap::default(),
            convolutions: HashMap::default(),
            scalars: HashMap::default(),
            subexpressions: HashMap::default(),
            _sizes: SizeScope::begin(),
        };
        for _ in 0..3 {
            builder.block = builder.new_block(BlockKind::Once, builder.block);
        }
        builder
    }

    pub fn new_block(&mut self, kind: BlockKind, parent: BlockId) -> BlockId {
        let depth = self.blocks.get(parent.0 as usize).map_or(0, |parent| parent.depth + 1);
        self.ir.blocks.push(Block { kind, parent, depth, params: Vec::new(), insts: Vec::new(), results: Vec::new() });
        BlockId(self.blocks.len() as u32 - 1)
    }

    pub fn new_value(&mut self, ty: Ty, def: Def, block: BlockId) -> Val {
        let sizes = if let Ty::Tensor(_, sizes) = &ty { &sizes[..] } else { &[] };
        let dims = sizes.iter().map(|size| size.present().max(0) as usize).collect();
        self.ir.values.push(ValueData { ty, def, block, dims });
        Val(self.values.len() as u32 - 1)
    }

    /// Gives a value another type, which all that reads it must be changed to suit.
    pub fn retype(&mut self, value: Val, ty: Ty) {
        let ValueData { def, block, .. } = self[value].clone();
        self.new_value(ty, def, block);
        self.ir.values.swap_remove(value.0 as usize);
    }

    pub fn param(&mut self, block: BlockId, ty: Ty) -> Val {
        let value = self.new_value(ty, Def::Param, block);
        self.ir[block].params.push(value);
        value
    }

    /// Strings must own their text, as all do that no run made.
    pub fn constant(&mut self, tensor: Tensor) -> Val {
        let bits = |bytes: &[u8]| bytes.iter().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
        let is_scalar = tensor.shape().is_empty() && tensor.dtype().is_numeric();
        let key = is_scalar.then(|| (tensor.dtype(), bits(tensor.bytes())));
        if let Some(&known) = key.and_then(|key| self.scalars.get(&key)) {
            return known;
        }
        let value = self.new_value(Ty::tensor(tensor.dtype(), tensor.shape()), Def::Const(tensor), BlockId::CONSTANTS);
        if let Some(key) = key {
            self.scalars.insert(key, value);
        }
        value
    }

    /// A constant with these elements.
    pub fn array<T: Element>(&mut self, shape: &[usize], values: &[T]) -> Result<Val> {
        Ok(self.constant(Tensor::new(shape, values)?))
    }

    /// A constant of rank 0. The zero of strings is the empty one.
    pub fn scalar(&mut self, dtype: DType, value: f64) -> Result<Val> {
        if dtype == DType::String && value == 0.0 {
            return Ok(self.constant(Tensor::zeros(dtype, &[])?));
        }
        Ok(self.constant(Tensor::from_f64s(dtype, &[], &[value])?))
    }

    /// A constant of rank 0 with the dtype of `other`.
    pub fn like(&mut self, other: Val, value: f64) -> Result<Val> {
        self.scalar(self.dtype(other), value)
    }

    /// A constant whose elements are all `value`. It takes no memory.
    pub fn full(&mut self, dtype: DType, shape: &(impl ToSizes + ?Sized), value: f64) -> Result<Val> {
        let scalar = self.scalar(dtype, value)?;
        self.broadcast(scalar, shape)
    }

    /// A constant of `dtype` with these integers.
    pub fn integers(&mut self, dtype: DType, shape: &[usize], values: &[i64]) -> Result<Val> {
        let wide = self.array(shape, values)?;
        self.cast(wide, dtype)
    }

    /// The value of a constant. For any other value this fails in a way that makes [`Builder::apply`] try the rule
    /// again during the run, so a rule passes the error on; [`Ir::is_const`] asks without failing.
    pub fn tensor(&mut self, value: Val) -> Result<Tensor> {
        if self.is_empty(value) && self.dtype(value).size() > 0 {
            return Tensor::zeros(self.dtype(value), self.dims(value));
        }
        if let Some(Op::Listed(sizes)) = self.producer(value).map(|inst| &inst.op) {
            let numbers: Vec<i64> = sizes.iter().map(|size| size.get()).collect();
            let constant = self.integers(self.dtype(value), &self.shape(value), &numbers)?;
            return self.evaluate(constant);
        }
        if !self.is_const(value) {
            if self.has_symbols {
                self.pin_sources(value);
            }
            self.wanted = Some(value);
            bail!(Unsupported, "a value that decides a shape is only known during the run");
        }
        self.evaluate(value)
    }

    /// The elements of a constant of any integer dtype, as [`Builder::tensor`] gives them.
    pub fn ints(&mut self, value: Val) -> Result<Vec<i64>> {
        self.tensor(value)?.view().to_i64s()
    }

    /// The one element of an integer constant.
    pub fn int(&mut self, value: Val) -> Result<i64> {
        ensure!(self.len(value) == 1, Shape, "expected one integer, not {}", self.len(value));
        Ok(self.ints(value)?[0])
    }

    /// The one of `rank` axes that an integer constant names.
    pub fn axis(&mut self, value: Val, rank: usize) -> Result<usize> {
        tensor::axis(self.int(value)?, rank)
    }

    /// The element of a constant that has one, or repeats one.
    pub fn splat(&self, value: Val) -> Option<f64> {
        let (base, offset) = self.source(value);
        let Def::Const(tensor) = &self[base].def else { return None };
        let dtype = self.dtype(value);
        let size = self.dtype(value).size();
        let repeats = self.strided(value).axes().all(|(size, stride)| size == Size::ONE || stride == Size::ZERO);
        if dtype.is_complex() || size == 0 || self.is_empty(value) || !repeats {
            return None;
        }
        let bytes = tensor.bytes().get(offset.known()? as usize * size..)?.get(..size)?;
        TensorView::from_bytes(dtype, &[], bytes).ok()?.to_f64s().ok()?.pop()
    }

    /// The outermost block that work on `inputs` can move to without leaving a branch.
    pub fn home(&self, inputs: &[Val], can_fail: bool) -> BlockId {
        let deepest = inputs.iter().map(|&input| self.depth(input)).max().unwrap_or(0);
        self.home_at(deepest, can_fail)
    }

    /// As [`Builder::home`], for an instruction. One on measured sizes stays behind the checks of them, as if it failed.
    fn home_of(&self, op: &Op, inputs: &[Val], outputs: &[Ty], can_fail: bool) -> BlockId {
        if self.definitions.is_empty() {
            return self.home(inputs, can_fail);
        }
        let sizes = op.sizes().into_iter().chain(outputs.iter().flat_map(Ty::sizes).copied());
        let read: Vals = inputs.iter().copied().chain(self.definers(sizes)).collect();
        self.home(&read, can_fail || read.len() > inputs.len() || inputs.iter().any(|&input| self.is_measured(input)))
    }

    pub(super) fn home_at(&self, deepest: usize, can_fail: bool) -> BlockId {
        let mut block = self.block;
        loop {
            let test = match self[block].kind {
                BlockKind::Test => block,
                BlockKind::Body { certain } if certain || !can_fail => self[block].parent,
                _ => return block,
            };
            if !self.optimise || deepest >= self[test].depth {
                return block;
            }
            block = self[test].parent;
        }
    }

    /// Whether the value is the same on every trip of the innermost loop, or on every run.
    pub fn is_loop_invariant(&self, value: Val) -> bool {
        self.is_const(value) || self.home(&[value], false) != self.block
    }

    pub(super) fn is_visible(&self, value: Val) -> bool {
        let home = self[value].block;
        let mut block = self.block;
        while self[block].depth > self[home].depth {
            block = self[block].parent;
        }
        block == home
    }

    /// Fails if the work must stop, or `more` instructions would pass the graph's limit. A rule asks before it makes
    /// as many pieces as a size says, since views and constants are not counted.
    pub fn afford(&self, more: usize) -> Result<()> {
        self.cancellation.check()?;
        let count = (self.insts.len() + more).saturating_sub(SPARE_INSTRUCTIONS);
        Limit::Nodes.check(count / 4, "with its ops expanded, the graph")
    }

    /// Appends an instruction to `block`, exactly as given.
    pub fn push(&mut self, block: BlockId, op: Op, inputs: &[Val], outputs: &[Ty]) -> Result<Vals> {
        self.afford(0)?;
        for ty in outputs {
            if let Ty::Tensor(dtype, shape) = ty {
                ensure!(dtype.size() > 0, Unsupported, "computing with {dtype} is not supported");
                check_shape(*dtype, shape)?;
            }
        }
        self.add_checks()?;
        let id = InstId(self.insts.len() as u32);
        let outputs: Vals = outputs.iter().map(|ty| self.new_value(ty.clone(), Def::Output(id), block)).collect();
        let inst = Inst { op, inputs: inputs.into(), outputs: outputs.clone(), origin: self.origin.clone() };
        self.ir.insts.push(inst);
        self.ir[block].insts.push(id);
        Ok(outputs)
    }

    /// Adds an instruction that may fail, outside the loops that it need not be in.
    pub fn emit(&mut self, op: Op, inputs: &[Val], outputs: &[Ty]) -> Result<Vals> {
        for &input in inputs.iter().filter(|&&input| self.is_fixed(input)) {
            ensure!(self.dtype(input).size() > 0, Unsupported, "computing with {} is not supported", self.dtype(input));
        }
        let stays = op.has_effect() || !op.blocks().is_empty() || outputs.iter().any(|ty| matches!(ty, Ty::List(_)));
        let block = if stays { self.block } else { self.home_of(&op, inputs, outputs, true) };
        self.push(block, op, inputs, outputs)
    }

    /// Adds a primitive, unless its result is empty, constant or already there.
    pub fn emit_prim(
        &mut self,
        prim: Prim,
        inputs: &[Val],
        dtype: DType,
        shape: &(impl ToSizes + ?Sized),
    ) -> Result<Val> {
        self.add_prim(prim, inputs, dtype, &shape.to_sizes())
    }

    fn add_prim(&mut self, prim: Prim, inputs: &[Val], dtype: DType, shape: &[Size]) -> Result<Val> {
        let bytes = check_shape(dtype, shape)?;
        // A scatter into an empty table still checks its indices.
        if shape.contains(&Size::ZERO) && !matches!(prim, Prim::Scatter(..)) {
            return self.empty(dtype, shape);
        }
        if let Some(listed) = self.fold_lists(&prim, inputs, dtype, shape)? {
            return Ok(listed);
        }
        self.deduplicate(Some(prim.clone()), inputs, Ty::tensor(dtype, shape), |b, ty| {
            if let Some(looked_up) = b.tabulated(&prim, inputs, dtype, shape)? {
                return Ok(looked_up);
            }
            let can_fail = prim.can_fail(b, inputs);
            if shape.iter().all(|size| size.is_known()) && b.is_worth_folding(&prim, inputs, bytes) {
                return b.fold(prim, inputs, ty, can_fail);
            }
            let op = Op::Prim(prim);
            let types = [ty];
            Ok(b.push(b.home_of(&op, inputs, &types, can_fail), op, inputs, &types)?[0])
        })
    }

    /// Adds a primitive that another instruction has, on new inputs, in the layouts that it needs.
    pub fn add_again(&mut self, prim: &Prim, inputs: &[Val], dtype: DType, shape: &[Size]) -> Result<Val> {
        let mut inputs = Vals::from_slice(inputs);
        match prim {
            Prim::Map(func) => return self.map_as(*func, inputs, dtype),
            Prim::Narrow(narrow) => return self.emit_narrow((**narrow).clone(), &inputs, dtype, shape),
            Prim::Contract(Contraction::MatMul { .. }, _)
            | Prim::Reduce(_)
            | Prim::Copy
            | Prim::Concat(_)
            | Prim::Pad(_)
            | Prim::Gather(_)
            | Prim::Scatter(..)
            | Prim::Pack => {}
            _ => inputs = inputs.iter().map(|&input| self.dense(input)).collect::<Result<_>>()?,
        }
        self.emit_prim(prim.clone(), &inputs, dtype, shape)
    }

    /// A loop that replaces its variables `trips` times by what `step` makes of the trip's number and of them.
    pub fn counted_loop(
        &mut self,
        trips: Val,
        starts: &[Val],
        step: impl FnOnce(&mut Self, Val, &[Val]) -> Result<Vec<Val>>,
    ) -> Result<Vals> {
        if self.splat(trips) == Some(0.0) {
            return Ok(starts.into());
        }
        self.add_checks()?;
        let outer = self.block;
        let first_trip = self.like(trips, 0.0)?;
        let starts = [&[first_trip], starts].concat();
        let types: Vec<Ty> = starts.iter().map(|&start| self.ty(start).clone()).collect();
        let certain = self.splat(trips).is_some_and(|trips| trips > 0.0);
        let test = self.new_block(BlockKind::Test, outer);
        let body = self.new_block(BlockKind::Body { certain }, test);
        let variables: Vec<Val> = types.iter().map(|ty| self.param(test, ty.clone())).collect();
        let fill = || {
            self.block = test;
            self.ir[test].results = vec![self.less(variables[0], trips)?];
            self.block = body;
            let ends = step(self, variables[0], &variables[1..])?;
            let next_trip = self.with(Func::Add, variables[0], 1.0)?;
            let ends = ends.into_iter().zip(&types[1..]).map(|(end, ty)| self.conform(end, ty.sizes()));
            let ends = ends.collect::<Result<Vec<Val>>>()?;
            self.ir[body].results = [vec![next_trip], ends].concat();
            self.add_checks()
        };
        let filled: Result<()> = fill();
        self.block = outer;
        filled?;
        Ok(self.push(outer, Op::While { test, body, limit: None }, &starts, &types)?[1..].into())
    }

    /// Keeps later work from being given a result that is there now, which a rewrite may drop or change.
    pub fn forget_subexpressions(&mut self) {
        self.subexpressions.retain(|_, value| self.ir.is_const(*value));
        self.lists.clear();
        self.measurements.clear();
    }

    /// Eliminates common subexpressions: gives the visible result of the same work on the same inputs, else the one
    /// that `make` adds. No primitive means [`Op::Row`].
    pub(super) fn deduplicate(
        &mut self,
        prim: Option<Prim>,
        inputs: &[Val],
        ty: Ty,
        make: impl FnOnce(&mut Self, Ty) -> Result<Val>,
    ) -> Result<Val> {
        let key = (prim, Vals::from(inputs), ty);
        if let Some(&known) = self.subexpressions.get(&key).filter(|&&known| self.optimise && self.is_visible(known)) {
            return Ok(known);
        }
        let value = make(self, key.2.clone())?;
        self.subexpressions.insert(key, value);
        Ok(value)
    }
}
