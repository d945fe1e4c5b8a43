//! Work that is no primitive: closures, and rules that wait for the shapes or values of a run.

use std::sync::Arc;

use super::diagnostics::SHOWN;
use super::{Builder, Op, Size, ToSizes, Ty, Val, Vals, product};
use base::error::{Result, ensure};
use base::tensor::{DType, Tensor};
use runtime::{Closure, Io};

/// A closure over dense inputs. It may fail, and should allocate only through its [`Io`].
#[derive(Clone)]
pub struct Kernel {
    pub closure: Closure,
    pub scratch: Size,
    pub effect: bool,
    pub in_place: bool,
    /// If it works in place and [announces](Io::announce) each write, the most writes and the most bytes in all.
    pub log: Option<[Size; 2]>,
    /// A bit for each axis along which it treats every position on its own.
    pub separate_axes: u32,
    /// The axis along which it accumulates, and the value that leaves an accumulation as it is.
    pub accumulation: Option<(usize, f64)>,
    /// It is that of [`Builder::iota`].
    pub counts: bool,
}

impl Kernel {
    pub fn new(closure: impl Fn(&mut Io<'_>) -> Result<()> + Send + Sync + 'static) -> Self {
        Self {
            closure: Arc::new(closure),
            scratch: Size::ZERO,
            effect: false,
            in_place: false,
            log: None,
            separate_axes: 0,
            accumulation: None,
            counts: false,
        }
    }

    /// Declares the working memory that it asks [`Io::scratch`] for, with 16 bytes to spare for each request.
    pub fn scratch(self, bytes: impl Into<Size>) -> Self {
        Self { scratch: bytes.into(), ..self }
    }

    /// It runs where it stands, in order, even if its outputs are unused.
    pub fn effect(self) -> Self {
        Self { effect: true, ..self }
    }

    /// Output 0 starts with the values of the first input, and takes over its memory if nothing reads that later.
    /// The closure does not see that input: its input 0 is the second one.
    pub fn in_place(self) -> Self {
        Self { in_place: true, ..self }
    }

    /// Each position along these axes of its outputs depends only on that position along the same axes of those inputs
    /// that are not constant. It reads those sizes in the run, so it can be given a sequence in pieces.
    pub fn separately(self, axes: impl IntoIterator<Item = usize>) -> Self {
        Self { separate_axes: axes.into_iter().fold(0, |bits, axis| bits | 1 << axis), ..self }
    }

    /// Its one output is the running result of its one input along `axis`, from the first position up to and with each.
    /// It reads the sizes in the run.
    pub fn accumulating(self, axis: usize, identity: f64) -> Self {
        Self { accumulation: Some((axis, identity)), ..self }
    }

    /// As [`Kernel::in_place`], for a closure that changes only a part, and [announces](Io::announce) each write.
    pub fn in_part(self, writes: Size, bytes: Size) -> Self {
        Self { log: Some([writes, bytes]), ..self.in_place() }
    }
}

/// Adds the instructions for some work on tensors of known shape.
pub type Rule = Arc<dyn Fn(&mut Builder, &[Val]) -> Result<Vals> + Send + Sync>;

/// A rule that is compiled during the run, when the shapes and the values that it needs are known.
#[derive(Clone)]
pub struct Deferred {
    pub rule: Rule,
    /// For each of the rule's arguments, its value if it is constant. The others are the instruction's inputs.
    pub constants: Arc<[Option<Tensor>]>,
    pub kind: Deferral,
}

/// What is known of a rule that may have to wait for the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deferral {
    /// The shapes of its inputs should alone decide those of its outputs, so it can be compiled with its neighbours.
    /// A wrong guess only costs time, since the rule then waits for the run once more.
    ShapeDriven,
    /// It may ask for the values of its inputs.
    ValueDriven,
    /// It may add a kernel that has an effect.
    Effect,
}

impl Builder {
    /// Runs a closure that gives outputs of these types. An output whose shape depends on the data is [`Ty::Any`],
    /// which no builder call accepts but [`Builder::typed`].
    pub fn kernel(&mut self, kernel: Kernel, inputs: &[Val], outputs: &[Ty]) -> Result<Vals> {
        let inputs = inputs.iter().map(|&input| self.dense(input)).collect::<Result<Vals>>()?;
        let makes_lists = outputs.iter().any(|ty| matches!(ty, Ty::List(_)));
        let is_known = outputs.iter().flat_map(Ty::sizes).chain([&kernel.scratch]).all(|size| size.is_known());
        let bytes =
            |ty: &Ty| if let Ty::Tensor(dtype, sizes) = ty { product(sizes) * dtype.size() } else { Size::ZERO };
        let written = || outputs.iter().fold(kernel.scratch, |total, ty| total + bytes(ty)).number();
        // A guessed size may contradict a check that is left to the run, and the closure relies on that check.
        if is_known
            && !self.has_guessed()
            && !kernel.effect
            && !makes_lists
            && !inputs.is_empty()
            && self.may_fold(&inputs, written())
        {
            return self.fold_kernel(&kernel, &inputs, outputs);
        }
        self.emit(Op::Kernel(kernel), &inputs, outputs)
    }

    /// Runs a closure that gives one tensor of this dtype and shape.
    pub fn kernel1(
        &mut self,
        kernel: Kernel,
        inputs: &[Val],
        dtype: DType,
        shape: &(impl ToSizes + ?Sized),
    ) -> Result<Val> {
        Ok(self.kernel(kernel, inputs, &[Ty::tensor(dtype, shape)])?[0])
    }

    /// The value as type `ty`: a tensor becomes an object, or an object is checked to be such a tensor.
    pub fn convert(&mut self, value: Val, ty: &Ty) -> Result<Val> {
        if self.ty(value) == ty || !self.is_fixed(value) && !matches!(ty, Ty::Tensor(..)) {
            return Ok(value);
        }
        if self.dtype(value) == DType::Resource {
            return self.resource_object(value);
        }
        if matches!(ty, Ty::Tensor(dtype, _) if *dtype == self.dtype(value)) && self.is_ranged(value) {
            return self.conform(value, ty.sizes());
        }
        let value = self.dense(value)?;
        let kernel = Kernel::new(|io| io.put_view(io.view(0)?));
        Ok(self.emit(Op::Kernel(kernel), &[value], std::slice::from_ref(ty))?[0])
    }

    /// Applies `rule` now if the shapes and values that it needs are known, and otherwise during the run, which makes
    /// its `outputs` objects.
    pub fn apply(
        &mut self,
        inputs: &[Val],
        outputs: usize,
        kind: Deferral,
        rule: impl Fn(&mut Builder, &[Val]) -> Result<Vals> + Send + Sync + 'static,
    ) -> Result<Vals> {
        if inputs.iter().all(|&input| self.is_fixed(input)) {
            let shapes =
                inputs.iter().take(if self.has_symbols { SHOWN } else { 0 }).map(|&input| self.sizes(input)).collect();
            let outer_shapes = std::mem::replace(&mut self.operand_shapes, shapes);
            let outcome = self.attempt(|b| rule(b, inputs));
            self.operand_shapes = outer_shapes;
            if let Some(result) = outcome {
                let values = result?;
                ensure!(values.len() == outputs, InvalidArgument, "it gives {} outputs, not {outputs}", values.len());
                return Ok(values);
            }
        }
        let mut constants = Vec::new();
        let mut varying = Vals::new();
        for &input in inputs {
            if self.is_const(input) {
                constants.push(Some(self.tensor(input)?));
            } else {
                constants.push(None);
                varying.push(self.dense(input)?);
            }
        }
        let deferred = Deferred { rule: Arc::new(rule), constants: constants.into(), kind };
        self.emit(Op::Deferred(deferred), &varying, &vec![Ty::Any; outputs])
    }
}
