//! Elementwise work on strings, and the values that stand for resources.

use base::error::{Result, bail, error};
use base::tensor::{DType, Object};
use kernels::Func;
use runtime::Io;

use super::{BlockId, Builder, Ir, Kernel, Op, Ty, Val, Vals};

impl Ir {
    /// Whether a closure in the block, or in one inside it, takes or gives strings.
    pub fn makes_text(&self, block: BlockId) -> bool {
        self[block].insts.iter().map(|&id| &self[id]).any(|inst| match inst.op.blocks() {
            blocks if !blocks.is_empty() => blocks.iter().any(|&inner| self.makes_text(inner)),
            _ if matches!(inst.op, Op::Prim(_) | Op::Row | Op::Update) => false,
            _ => inst.inputs.iter().chain(&inst.outputs).any(|&value| self.dtype(value) == DType::String),
        })
    }
}

impl Builder {
    /// As [`Builder::map`]. Adding strings joins them.
    pub(super) fn map_strings(&mut self, func: Func, args: &[Val]) -> Result<Val> {
        let (kernel, dtype) = match func {
            Func::Equal | Func::NotEqual => (Kernel::new(move |io| compare(io, func == Func::Equal)), DType::Bool),
            Func::Select => (Kernel::new(select), DType::String),
            Func::Add => (Kernel::new(add), DType::String),
            _ => bail!(DType, "{func:?} does not apply to string"),
        };
        let shape = self.common_shape(args)?;
        let spread = |&arg: &Val| if self.is_single(arg) { Ok(arg) } else { self.broadcast(arg, &shape) };
        let inputs = args.iter().map(spread).collect::<Result<Vals>>()?;
        self.kernel1(kernel, &inputs, dtype, &shape)
    }

    /// A resource, which is a constant or an input of the program, as an object.
    pub(super) fn resource_object(&mut self, resource: Val) -> Result<Val> {
        let kernel = match self[BlockId::INPUTS].params.iter().position(|&param| param == resource) {
            Some(input) => Kernel::new(move |io| {
                let resource = io.resource(input).ok_or_else(|| error!(Internal, "a resource was not passed"))?;
                io.put(Object::Tensor(resource))
            }),
            None => {
                let object = Object::Tensor(self.tensor(resource)?);
                Kernel::new(move |io| io.put(object.clone()))
            }
        };
        Ok(self.emit(Op::Kernel(kernel), &[], &[Ty::Any])?[0])
    }
}

fn compare(io: &mut Io<'_>, if_equal: bool) -> Result<()> {
    let pairs = io.strings(0)?.iter().cycle().zip(io.strings(1)?.iter().cycle());
    for (out, (x, y)) in io.output::<u8>()?.iter_mut().zip(pairs) {
        *out = u8::from((x == y) == if_equal);
    }
    Ok(())
}

fn select(io: &mut Io<'_>) -> Result<()> {
    let conditions = io.raw_input::<u8>(0)?.iter().cycle();
    let pairs = io.strings(1)?.iter().cycle().zip(io.strings(2)?.iter().cycle());
    for (out, (&holds, (yes, no))) in io.string_output()?.iter_mut().zip(conditions.zip(pairs)) {
        *out = if holds != 0 { *yes } else { *no };
    }
    Ok(())
}

fn add(io: &mut Io<'_>) -> Result<()> {
    let pairs = io.strings(0)?.iter().cycle().zip(io.strings(1)?.iter().cycle());
    let outs = io.string_output()?;
    let mut text = io.text();
    for (out, (x, y)) in outs.iter_mut().zip(pairs) {
        text.push(x)?;
        text.push(y)?;
        *out = text.finish();
    }
    Ok(())
}
