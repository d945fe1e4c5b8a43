//! Finds shapes by trying an op's own lowering rule on a scratch builder.
//!
//! A rule needs every size, so the unknown ones are given substitutes, in several ways. What all the tries that succeed
//! agree on does not depend on the substitutes.

mod onnx;

pub use onnx::probe_onnx;

use std::sync::Arc;
use std::time::Duration;

use super::{MOST_INTS, Type, arguments};
use base::error::{Error, ErrorKind, Result};
use base::limits::Account;
use base::tensor::{DType, PartialShape, Shape, Tensor, byte_size};
use graph::{ArgType, Attr, Attrs, Function, Node};
use ir::{BlockId, Builder, Constants, Ty, Val, Vals};
use ops::lower::{self, Stored};
use ops::{Call, LoweringRule, OpInfo, Shapes};
use runtime::{Budget, CancellationToken, Target};

/// Ops that only move integers, so that an unknown one stays unknown and the others stay known.
const MOVERS: &[&str] = &[
    "Shape",
    "ShapeN",
    "Size",
    "Rank",
    "Pack",
    "Unpack",
    "ConcatV2",
    "StridedSlice",
    "Slice",
    "Gather",
    "GatherV2",
    "Cast",
    "ExpandDims",
    "Squeeze",
];

/// Arguments that hold sizes, for which any positive substitute makes sense.
const SIZES: &[&str] = &["shape", "dims", "multiples", "size", "input_sizes", "filter_sizes", "num_segments"];

/// Beside the elementwise ops, those that only ask for a size to be 1, large, or equal to another. If no mix of such
/// substitutes fits one of them, nothing does.
const MATCHERS: &[&str] = &[
    "MatMul",
    "BatchMatMul",
    "BatchMatMulV2",
    "BatchMatMulV3",
    "BiasAdd",
    "AddN",
    "ConcatV2",
    "Pack",
    "Transpose",
    "ExpandDims",
    "Sum",
    "Mean",
    "Prod",
    "Max",
    "Min",
    "ArgMax",
    "ArgMin",
    "SoftmaxCrossEntropyWithLogits",
    "SparseSoftmaxCrossEntropyWithLogits",
];

/// What working out a node's constants may take. The type of one that needs more is left open.
const MOST_BYTES: usize = 64 << 20;
const MOST_TIME: Duration = Duration::from_secs(1);

/// The most tries of mixed substitutes for one node.
const MOST_MIXES: usize = 1024;

/// The most unknowns of one node that are each tried larger than all the others.
const MOST_ALONE: usize = 16;

struct Prober<'a> {
    op: &'static OpInfo,
    node: &'a Node,
    inputs: Vec<Type>,
    /// The value of each input that is a known constant, if it is small or the rule asks for it.
    values: Vec<Option<Tensor>>,
    outputs: usize,
    constants: Arc<Constants>,
    cancellation: CancellationToken,
    /// What the successful tries agree on.
    agreed: Option<Vec<Type>>,
    failure: Option<Error>,
    /// Whether a try stopped for a reason that says nothing about the node.
    inconclusive: bool,
}

/// Refines `outputs`, which have their declared dtypes. It fails only if no run could succeed.
#[inline(never)] // Its frame would be paid at every level of nesting.
pub fn probe(op: &'static OpInfo, node: &Node, given: &[Type], outputs: &mut [Type]) -> Result<()> {
    let name = op.signature.name;
    let args = arguments(&op.signature, &node.attrs, given.len())?;
    let gathers_ints = matches!(name, "Pack" | "ConcatV2") && given.iter().any(|input| input.ints.is_some());
    let takes_any = args.iter().map(|arg| SIZES.contains(&arg.name) || gathers_ints && arg.name == "values");
    let is_mover = MOVERS.contains(&name);
    let Some(inputs) = prepared(given, takes_any, is_mover) else { return Ok(()) };
    let _entered = Account::enter_small(MOST_BYTES);
    Prober::new(op, node, inputs, outputs.len())?.refine(outputs, is_mover)
}

/// The inputs as the tries see them, unless too little is known. Unknown integers get substitutes where an input
/// `takes_any`, and in the first input of an op that only moves them.
fn prepared(given: &[Type], takes_any: impl Iterator<Item = bool>, is_mover: bool) -> Option<Vec<Type>> {
    let mut inputs = Vec::new();
    for (input, takes_any) in given.iter().zip(takes_any) {
        let mut input = input.read();
        if input.dtype.is_none_or(|dtype| dtype.size() == 0) || input.shape.rank().is_none() {
            return None;
        }
        if input.known_ints().is_none() {
            input.ints = input.ints.take().filter(|_| takes_any || is_mover && inputs.is_empty());
            if takes_any && input.ints.is_none() {
                input.ints = input.small_len().map(|len| vec![None; len].into());
            }
        }
        inputs.push(input);
    }
    Some(inputs)
}

/// A shape of the same rank, with no known size.
fn without_sizes(shape: &PartialShape) -> PartialShape {
    shape.rank().map(|rank| PartialShape::new(&vec![-1; rank])).unwrap_or_default()
}

impl<'a> Prober<'a> {
    fn new(op: &'static OpInfo, node: &'a Node, inputs: Vec<Type>, outputs: usize) -> Result<Self> {
        let values = Vec::new();
        let constants = Arc::default();
        let mut cancellation = CancellationToken::default();
        cancellation.set_budget(Budget { trips: None, time: Some(MOST_TIME) });
        cancellation.begin()?;
        Ok(Self {
            op,
            node,
            inputs,
            values,
            outputs,
            constants,
            cancellation,
            agreed: None,
            failure: None,
            inconclusive: false,
        })
    }

    fn refine(&mut self, outputs: &mut [Type], is_mover: bool) -> Result<()> {
        let (is_exact, is_decisive) = self.search();
        match (self.agreed.take(), self.failure.take()) {
            (Some(agreed), _) => {
                for (output, found) in outputs.iter_mut().zip(agreed) {
                    let ints = found.ints.filter(|_| is_exact || is_mover);
                    let bytes = found.bytes.filter(|_| is_exact);
                    *output = Type { dtype: output.dtype.or(found.dtype), ints, bytes, ..found };
                }
                Ok(())
            }
            (None, Some(error)) if !self.inconclusive && (is_decisive || error.kind() == ErrorKind::DType) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// 1, 2 and the sizes that the inputs have, in order.
    fn nearby_sizes(&self) -> Vec<usize> {
        let sizes = self.inputs.iter().flat_map(|input| input.shape.sizes().unwrap_or_default());
        let mut nearby: Vec<usize> = sizes.filter_map(|&size| size.try_into().ok()).chain([1, 2]).collect();
        nearby.sort_unstable();
        nearby.dedup();
        nearby
    }

    fn builder(&self) -> Builder {
        let mut b = Builder::new(Target::default(), false, self.constants.clone(), self.cancellation.clone());
        b.measures = false;
        b
    }

    /// Makes the tries. It says whether nothing was unknown, and whether their all failing proves the node wrong.
    fn search(&mut self) -> (bool, bool) {
        let sizes = |input: &'_ Type| input.shape.sizes().unwrap_or_default().to_vec();
        let open_sizes: Vec<usize> =
            self.inputs.iter().map(|input| sizes(input).iter().filter(|&&size| size < 0).count()).collect();
        let ints = self.inputs.iter().flat_map(|input| input.ints.iter().flat_map(|ints| ints.iter().copied()));
        let open_ints = ints.clone().filter(Option::is_none).count();
        let unknowns = open_sizes.iter().sum::<usize>() + open_ints;
        if unknowns == 0 {
            self.attempt(|_| 0);
            return (true, true);
        }

        // The large substitutes have many divisors, lie past any bound that a slice names, and still fit in a tensor.
        let step = if open_sizes.iter().any(|&count| count > 2) || open_ints > 2 { 24 } else { 720 };
        let bound = ints.flatten().map(|int| int.unsigned_abs() as usize).filter(|&int| int < 1 << 20).max();
        let large = (bound.unwrap_or(0) + 1).next_multiple_of(step);
        let mut nearby = self.nearby_sizes();

        self.attempt(|_| 1);
        let takes_large = self.attempt(|_| large) && self.attempt(|_| 2 * large);
        if takes_large {
            // Unknowns that are always equal would make their differences and ratios look known.
            self.attempt(|number| large << (number % 4));
            self.attempt(|number| large << (3 - number % 4));
            for alone in 0..unknowns.min(MOST_ALONE) {
                self.attempt(|number| if number == alone { large } else { 1 });
                self.attempt(|number| if number == alone { 2 * large } else { large });
            }
            return (false, false);
        }
        nearby.push(large);
        let mixes = u32::try_from(unknowns).ok().and_then(|unknowns| nearby.len().checked_pow(unknowns));
        let mixes = mixes.filter(|&mixes| mixes <= MOST_MIXES);
        let names_sizes = self.node.attrs.iter().any(|(_, attr)| matches!(attr, Attr::Shape(_)));
        let is_matcher =
            !names_sizes && (self.op.shapes == Shapes::Matching || MATCHERS.contains(&self.op.signature.name));
        let mut successes = 0;
        for mix in 0..mixes.unwrap_or(0) {
            let fits = self.attempt(|number| nearby[mix / nearby.len().pow(number as u32) % nearby.len()]);
            successes += usize::from(fits);
        }
        if mixes.is_none() {
            for &size in &nearby {
                self.attempt(|_| size);
            }
        }
        // Where an op may ask for more than equal sizes, such as a multiple, the few tries that fit agree by chance.
        let is_trusted = is_matcher || self.op.shapes == Shapes::Windowed && successes > 1;
        if mixes.is_none() || open_ints > 0 || !is_trusted {
            for output in self.agreed.iter_mut().flatten() {
                output.shape = without_sizes(&output.shape);
                output.ints = None;
            }
        }
        (false, is_matcher && mixes.is_some() && open_ints == 0)
    }

    /// One try, in which unknown number `n` is `substitute(n)`.
    fn attempt(&mut self, substitute: impl Fn(usize) -> usize) -> bool {
        let mut b = self.builder();
        match self.lower(&mut b, &substitute) {
            Ok(found) => {
                self.agreed = Some(match self.agreed.take() {
                    Some(agreed) => agreed.iter().zip(&found).map(|(a, b)| a.join(b)).collect(),
                    None => found,
                });
                true
            }
            Err(error) => {
                use ErrorKind::{DType, InvalidArgument, Shape, Unsupported};
                let is_fault = matches!(error.kind(), DType | InvalidArgument | Shape | Unsupported);
                self.inconclusive |= !is_fault || b.wanted.is_some() || matches!(self.op.rule, LoweringRule::Items(_));
                self.failure.get_or_insert(error);
                false
            }
        }
    }

    fn lower(&self, b: &mut Builder, substitute: &dyn Fn(usize) -> usize) -> Result<Vec<Type>> {
        let mut numbers = 0..;
        let mut next = || substitute(numbers.next().unwrap_or(0));
        let mut inputs = Vals::new();
        for (number, input) in self.inputs.iter().enumerate() {
            let dtype = input.dtype.unwrap_or(DType::Variant);
            let sizes = input.shape.sizes().unwrap_or_default();
            let shape: Shape = sizes.iter().map(|&size| size.try_into().unwrap_or_else(|_| next())).collect();
            byte_size(dtype, &shape)?;
            inputs.push(match &input.ints {
                Some(ints) => {
                    let ints: Vec<i64> = ints.iter().map(|int| int.unwrap_or_else(|| next() as i64)).collect();
                    b.integers(dtype, &shape, &ints)?
                }
                None if let Some(Some(value)) = self.values.get(number) => b.constant(value.clone()),
                None => b.param(BlockId::INPUTS, Ty::tensor(dtype, &shape)),
            });
        }
        self.apply(b, &inputs)
    }

    fn apply(&self, b: &mut Builder, inputs: &[Val]) -> Result<Vec<Type>> {
        let call = Call { node: self.node, signature: &self.op.signature, inputs, outputs: self.outputs };
        let results = match self.op.rule {
            LoweringRule::One(rule) => vec![rule(b, &call)?],
            LoweringRule::Many(rule) => rule(b, &call)?.into_vec(),
            LoweringRule::Items(_) => lower::lower(b, &self.function()?, inputs, &NoVariables)?.results,
        };
        results.into_iter().map(|result| type_of(b, result, self.node.op.onnx().is_some())).collect()
    }

    /// The node as a function of its inputs, in which each variable is first given one of them.
    fn function(&self) -> Result<Function> {
        let mut function = Function::default();
        let mut node = Node::new("op", self.node.op.clone(), &[], self.node.attrs.clone());
        let args = match node.op.onnx() {
            Some(_) => Default::default(),
            None => arguments(&self.op.signature, &node.attrs, self.inputs.len())?,
        };
        for number in 0..self.inputs.len() {
            let mut input = function.add_param(&format!("input{number}"), Attrs::new())?;
            if args.get(number).is_some_and(|arg| arg.dtype == ArgType::Fixed(DType::Resource)) {
                let handle =
                    function.graph.add(Node::new(format!("handle{number}"), "VarHandleOp", &[], Attrs::new()))?;
                let inputs = [handle.output(0), input];
                let assign = Node::new(format!("assign{number}"), "AssignVariableOp", &inputs, Attrs::new());
                node.controls.push(function.graph.add(assign)?);
                input = handle.output(0);
            }
            node.inputs.push(input);
        }
        let id = function.graph.add(node)?;
        function.results = (0..self.outputs).map(|index| id.output(index)).collect();
        Ok(function)
    }
}

fn type_of(b: &mut Builder, value: Val, keeps_bytes: bool) -> Result<Type> {
    let Ty::Tensor(dtype, shape) = b.ty(value) else { return Ok(Type::default()) };
    let ty = Type::new(*dtype, ir::numbers(shape)[..].into());
    if keeps_bytes && ty.small_len().is_none() && b.is_const(value) && b.len(value) <= MOST_INTS {
        return Ok(Type { bytes: Some(b.tensor(value)?.bytes().into()), ..ty });
    }
    Ok(if ty.small_len().is_some() && b.is_const(value) { Type::of(&b.tensor(value)?) } else { ty })
}

struct NoVariables;

impl lower::VariableSource for NoVariables {
    fn get(&self, _: &str) -> Stored {
        Stored::Unset
    }

    fn entropy(&self) -> Result<Stored> {
        base::tensor::Tensor::zeros(DType::I64, &[2]).map(Stored::Volatile)
    }

    fn is_trainable(&self, _: &str) -> bool {
        false
    }
}
