//! Ops that the host computes. They are registered for the whole process, and stay.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{Call, OpInfo, multi};
use base::error::{Result, bail, ensure, error};
use base::limits;
use base::process::Global;
use base::tensor::{DType, Element, Shape, TensorView};
use graph::Attr;
use ir::{Builder, Kernel, Ty, Vals};
use runtime::in_host_mode;

/// Where a custom op leaves one result.
pub struct Output<'a> {
    /// The dtype that the shape rule gave.
    pub dtype: DType,
    /// The shape that the shape rule gave.
    pub shape: &'a [usize],
    /// The elements, which start as zeros.
    pub bytes: &'a mut [u8],
}

impl Output<'_> {
    /// The elements, if they are of type `T`.
    pub fn values<T: Element>(&mut self) -> Result<&mut [T]> {
        ensure!(self.dtype == T::DTYPE, DType, "the output holds {}, not {}", self.dtype, T::DTYPE);
        if self.bytes.is_empty() {
            return Ok(&mut []);
        }
        bytemuck::checked::try_cast_slice_mut(self.bytes)
            .map_err(|_| error!(InvalidArgument, "a bool is neither 0 nor 1"))
    }
}

type ShapeRule = dyn Fn(&[(DType, Shape)]) -> Result<Vec<(DType, Shape)>> + Send + Sync;
type Compute = dyn Fn(&[TensorView<'_>], &mut [Output<'_>]) -> Result<()> + Send + Sync;

struct Custom {
    op: OpInfo,
    shapes: Box<ShapeRule>,
    compute: Box<Compute>,
}

static CUSTOM: Global<BTreeMap<&'static str, &'static Custom>> = Global::new(BTreeMap::new());

pub fn lock_custom() -> impl Sized + 'static {
    CUSTOM.write()
}

pub(super) fn find(name: &str) -> Option<&'static OpInfo> {
    CUSTOM.read().get(name).map(|&custom| &custom.op)
}

/// Adds an op that every graph and scope can use by `name`. It has no attributes: pass parameters as inputs.
///
/// `shapes` gives the outputs' types for the inputs' types. While a graph is built it is also tried on made-up sizes in
/// place of unknown ones. `compute` is called on the thread that runs the plan, in the host's floating-point mode, each
/// time that a run reaches the node. Neither may use the state that it is called for.
pub fn register(
    name: &str,
    inputs: usize,
    outputs: usize,
    shapes: impl Fn(&[(DType, Shape)]) -> Result<Vec<(DType, Shape)>> + Send + Sync + 'static,
    compute: impl Fn(&[TensorView<'_>], &mut [Output<'_>]) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let is_word = name.starts_with(|first: char| first.is_ascii_uppercase())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    ensure!(is_word, InvalidArgument, "an op's name is a capital, then letters, digits or _; {name:?} is not");
    let most = limits::CUSTOM_ARGUMENTS;
    ensure!(inputs <= most && outputs <= most, Limit, "a custom op has at most {most} inputs, and as many outputs");
    let mut known = CUSTOM.write();
    ensure!(
        !super::OPS.contains_key(name) && !known.contains_key(name),
        AlreadyExists,
        "there is an op {name} already"
    );
    let list = |count, kind| (0..count).map(|n| format!("{kind}{n}: T{kind}{n}")).collect::<Vec<_>>().join(", ");
    let signature = format!("{name}({}) -> ({})", list(inputs, "in"), list(outputs, "out")).leak();
    let op = OpInfo { is_custom: true, ..OpInfo::new(&multi(signature, lower).effect(), None) };
    let custom = Box::leak(Box::new(Custom { op, shapes: Box::new(shapes), compute: Box::new(compute) }));
    known.insert(custom.op.signature.name, custom);
    Ok(())
}

fn lower(b: &mut Builder, c: &Call<'_>) -> Result<Vals> {
    let Some(&custom) = CUSTOM.read().get(c.signature.name) else { bail!(Internal, "the op is not registered") };
    if let Some((name, _)) =
        c.node.attrs.iter().find(|(name, attr)| !name.starts_with('_') && !matches!(attr, Attr::Type(_)))
    {
        bail!(Unsupported, "a custom op cannot be given attribute \"{name}\"");
    }
    let inputs: Vec<_> = c.inputs.iter().map(|&input| (b.dtype(input), b.shape(input))).collect();
    let declared = in_host_mode(b.cancellation.host_mode, || (custom.shapes)(&inputs))?;
    ensure!(
        declared.len() == c.outputs,
        InvalidArgument,
        "its shape rule gives {} outputs, not {}",
        declared.len(),
        c.outputs
    );
    ensure!(declared.iter().all(|(dtype, _)| *dtype != DType::String), Unsupported, "a custom op cannot give strings");
    let types: Vec<_> = declared.iter().map(|(dtype, shape)| Ty::tensor(*dtype, shape)).collect();
    let kernel = Kernel::new(move |io| {
        let inputs = (0..io.input_count()).map(|input| io.view(input)).collect::<Result<SmallVec<[_; 8]>>>()?;
        let mut outputs = SmallVec::<[Output<'_>; 8]>::new();
        for (dtype, shape) in &declared {
            let bytes = io.output::<u8>()?;
            bytes.fill(0);
            outputs.push(Output { dtype: *dtype, shape, bytes });
        }
        in_host_mode(io.cancellation().host_mode, || (custom.compute)(&inputs, &mut outputs))?;
        let flags = outputs.iter_mut().filter(|output| output.dtype == DType::Bool);
        flags.flat_map(|output| output.bytes.iter_mut()).for_each(|byte| *byte = u8::from(*byte != 0));
        Ok(())
    });
    // The library cannot know that the host's function is pure, so it is never folded, shared or hoisted.
    b.kernel(kernel.effect(), c.inputs, &types)
}
