//! Work on constants, done when compiling with the kernels that plans use.
//!
//! Small results are worked out at once. Large ones wait until a program needs them, so that only the last form of a
//! weight is kept, and programs for different shapes use one copy.
#![allow(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{BlockId, Builder, Def, Kernel, Op, Prim, Ty, Val, Vals};
use base::error::{Result, bail};
use base::tensor::{Object, Tensor};
use runtime::{FlushDenormals, Frame, Loc, Operand, Place, Step, Target};

/// Results up to this many bytes are folded at once, and known by their contents.
const SMALL: usize = 1024;

fn digest_of(parts: impl Hash) -> u128 {
    let half = |salt: u8| {
        let mut hasher = DefaultHasher::new();
        (salt, &parts).hash(&mut hasher);
        u128::from(hasher.finish())
    };
    half(0) << 64 | half(1)
}

impl Builder {
    /// A result far larger than its inputs, such as a block of zeros, is cheaper to make in each run than to keep.
    pub(super) fn is_worth_folding(&self, prim: &Prim, inputs: &[Val], bytes: usize) -> bool {
        let read = |&input: &Val| self.bytes(self.base(input)).min(self.bytes(input));
        let spreads = matches!(prim, Prim::Copy | Prim::Concat(_) | Prim::Pad(_) | Prim::Scatter(..) | Prim::Map(_));
        self.may_fold(inputs, bytes) && (!spreads || bytes <= 16 * SMALL + 8 * inputs.iter().map(read).sum::<usize>())
    }

    /// Whether all the inputs are constants, and they and a result of so many bytes are within the bound on folding.
    pub(super) fn may_fold(&self, inputs: &[Val], bytes: usize) -> bool {
        let is_small_constant = |&input: &Val| self.is_const(input) && self.bytes(input) <= self.most_folded;
        bytes <= self.most_folded && inputs.iter().all(is_small_constant)
    }

    pub(super) fn fold(&mut self, prim: Prim, inputs: &[Val], ty: Ty, can_fail: bool) -> Result<Val> {
        let value = self.push(BlockId::CONSTANTS, Op::Prim(prim.clone()), inputs, &[ty])?[0];
        if can_fail || self.bytes(value) <= SMALL && !matches!(prim, Prim::Pack | Prim::Narrow(_)) {
            let tensor = self.evaluate(value)?;
            return Ok(self.constant(tensor));
        }
        let sources: Vec<_> = inputs.iter().map(|&input| self.digest(input)).collect();
        self.digests.insert(value, digest_of((prim, sources, self.ty(value), self.target.level)));
        Ok(value)
    }

    fn digest(&self, value: Val) -> u128 {
        match &self[value].def {
            Def::Const(tensor) if tensor.bytes().len() <= SMALL => digest_of(tensor.view()),
            Def::Const(tensor) => digest_of((self.ty(value), tensor.version())),
            Def::View { base, offset, strides } => digest_of((self.digest(*base), offset, strides, self.ty(value))),
            Def::Param | Def::Output(_) => self.digests[&value],
        }
    }

    /// The memory of a constant that is no view, for a program to hold.
    pub fn hold(&mut self, value: Val) -> Result<Arc<Tensor>> {
        let tensor = match self.digests.get(&value) {
            Some(&digest) => self.constants.clone().get_or_make(digest, || self.evaluate(value))?,
            None => return self.evaluate(value).map(Arc::new),
        };
        self.folded.insert(value, Tensor::clone(&tensor));
        Ok(tensor)
    }

    /// A tensor as a step sees it when its base lies at `base`.
    pub fn operand(&self, value: Val, base: Loc) -> Operand {
        let dtype = self.dtype(value);
        let (_, offset) = self.source(value);
        Operand {
            loc: base.plus(offset.get() as isize * dtype.size() as isize),
            dtype,
            layout: self.layout(value),
            padded: false,
        }
    }

    fn known(&self, value: Val) -> Option<&Tensor> {
        if let Def::Const(tensor) = &self[value].def { Some(tensor) } else { self.folded.get(&value) }
    }

    /// The elements of a constant.
    pub(super) fn evaluate(&mut self, value: Val) -> Result<Tensor> {
        let base = self.base(value);
        if self.known(base).is_none() {
            let tensor = self.work_out(base)?;
            self.folded.insert(base, tensor);
        }
        let tensor = self.known(base).expect("it was worked out above");
        if self.whole(value).is_some() {
            return tensor.reshaped(self.dims(value));
        }
        self.run_prim(&Prim::Copy, &[self.operand(value, Loc::absolute(tensor.bytes().as_ptr()))], value)
    }

    /// Runs the waiting instructions that `goal` needs, and frees each result after its last use.
    fn work_out(&self, goal: Val) -> Result<Tensor> {
        let waiting = |value: Val| self.prim(value).map_or(&[][..], |(_, inputs)| inputs).iter().map(|&x| self.base(x));
        let mut needed = HashSet::default();
        let mut pending = vec![goal];
        while let Some(value) = pending.pop() {
            if self.known(value).is_none() && needed.insert(value) {
                pending.extend(waiting(value));
            }
        }
        let mut order: Vec<Val> = needed.into_iter().collect();
        order.sort_unstable();
        let last_use: HashMap<Val, Val> =
            order.iter().flat_map(|&user| waiting(user).map(move |x| (x, user))).collect();
        let mut made: HashMap<Val, Tensor> = HashMap::default();
        for value in order {
            let Some((prim, inputs)) = self.prim(value) else { bail!(Internal, "a constant has no definition") };
            let operand = |&input: &Val| {
                let tensor = self.known(self.base(input)).unwrap_or_else(|| &made[&self.base(input)]);
                self.operand(input, Loc::absolute(tensor.bytes().as_ptr()))
            };
            let tensor = self.run_prim(prim, &inputs.iter().map(operand).collect::<Vec<_>>(), value)?;
            for input in waiting(value).filter(|input| last_use[input] == value) {
                made.remove(&input);
            }
            made.insert(value, tensor);
        }
        Ok(made.remove(&goal).expect("the goal comes last"))
    }

    fn run_prim(&self, prim: &Prim, inputs: &[Operand], result: Val) -> Result<Tensor> {
        let (dtype, shape) = (self.dtype(result), self.dims(result));
        let mut tensor = Tensor::zeros(dtype, shape)?;
        let out = Operand::dense(Loc::absolute(tensor.recycle(dtype, shape)?.as_mut_ptr()), dtype, shape);
        let mut frame = Frame::default();
        for step in prim.steps(Target { threads: 1, ..self.target }, inputs, &[out])? {
            self.run_step(&*step, &mut frame)?;
        }
        tensor.own_text()?;
        Ok(tensor)
    }

    fn run_step(&self, step: &dyn Step, frame: &mut Frame) -> Result<()> {
        let mode = FlushDenormals::begin();
        frame.cancellation = self.cancellation.clone();
        frame.cancellation.host_mode.get_or_insert(mode.replaced());
        frame.scratch.reserve(step.scratch())?;
        // SAFETY: `run_prim` and `fold_kernel` make each operand from a tensor that they keep alive, and allocate the
        // outputs apart from the inputs. The scratch is reserved just above.
        unsafe { step.run(frame) }
    }

    pub(super) fn fold_kernel(&mut self, kernel: &Kernel, inputs: &[Val], outputs: &[Ty]) -> Result<Vals> {
        self.cancellation.check()?;
        let mut frame = Frame::default();
        for &input in inputs {
            frame.objects.push(Object::Tensor(self.evaluate(input)?));
        }
        let object = |index| Place::Object { index, last_use: false };
        let mut places = Vec::new();
        for (number, ty) in outputs.iter().enumerate() {
            let mut made = Object::Unset;
            places.push(match ty {
                Ty::Tensor(dtype, sizes) => {
                    let shape = &super::numbers(sizes);
                    let bytes = made.recycle(*dtype, shape)?;
                    if kernel.in_place && number == 0 {
                        bytes.copy_from_slice(frame.objects[0].tensor()?.bytes());
                    }
                    Place::Fixed { loc: Loc::absolute(bytes.as_mut_ptr()), dtype: *dtype, shape: shape.clone() }
                }
                _ => object(frame.objects.len()),
            });
            frame.objects.push(made);
        }
        let seen = (usize::from(kernel.in_place)..inputs.len()).map(object).collect();
        self.run_step(&*runtime::closure(kernel.closure.clone(), seen, places, kernel.scratch.number()), &mut frame)?;
        let constant = |made: &Object| {
            let mut tensor = made.tensor()?.clone();
            tensor.own_text()?;
            Ok(self.constant(tensor))
        };
        frame.objects[inputs.len()..].iter().map(constant).collect()
    }
}
