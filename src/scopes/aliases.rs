//! libnd4j's names and numbers for ops, as TensorFlow's ops.

use super::function_builder::FunctionBuilder;
use base::error::{Result, bail, ensure};
use base::tensor::{DType, Tensor};
use graph::{Attrs, NodeId, OpSignature, Port};

/// What becomes of a node's arguments before its op gets them.
#[derive(Clone, Copy, Debug, PartialEq)]
enum OperandRewrite {
    Plain,
    /// They are swapped.
    Reversed,
    /// The operands are true where they are not zero.
    Logical,
    /// The operand gives way to this op of it.
    Of(&'static str),
    /// This op of the operand goes before the operand.
    After(&'static str),
    /// An operand that lies halfway between two integers moves to the one that is farther from zero.
    HalvesAway,
}

use OperandRewrite::{After, HalvesAway, Logical, Of, Plain, Reversed};

type NumberedOp = (i32, &'static str, OperandRewrite);

const NAMES: &[(&str, &str)] = &[
    ("add", "Add"),
    ("subtract", "Sub"),
    ("multiply", "Mul"),
    ("divide", "Div"),
    ("matmul", "MatMul"),
    ("lt_scalar", "Less"),
    ("gt_scalar", "Greater"),
];

/// The numbers of each of libnd4j's types.
#[rustfmt::skip]
const NUMBERS: &[(&[i32], &[NumberedOp])] = &[
    (&[0], &[(1, "Sqrt", Plain), (3, "Rsqrt", Plain)]),
    (&[1], &[
        (0, "Abs", Plain), (1, "Sign", Plain), (2, "OnesLike", Plain), (3, "Neg", Plain), (4, "Round", HalvesAway),
        (6, "Mul", After("Square")), (7, "Sub", After("OnesLike")), (11, "Reciprocal", Plain), (12, "Square", Plain),
        (15, "Identity", Plain), (17, "Ceil", Plain), (18, "Floor", Plain),
    ]),
    (&[2], &[(1, "IsInf", Plain), (2, "IsNan", Plain), (3, "IsFinite", Plain), (7, "LogicalNot", Logical)]),
    (&[3], &[
        (22, "Cos", Plain), (23, "Exp", Plain), (24, "Log", Plain), (26, "Sigmoid", Plain), (27, "Sin", Plain),
        (28, "Softplus", Plain), (29, "Tanh", Plain), (30, "Acos", Plain), (31, "Asin", Plain), (32, "Atan", Plain),
        (34, "Softsign", Plain), (39, "Sinh", Plain), (40, "Cosh", Plain), (41, "Tan", Plain), (44, "Log1p", Plain),
        (45, "Erf", Plain), (51, "Expm1", Plain),
    ]),
    (&[5], &[(0, "Mean", Plain), (2, "Sum", Of("Abs")), (3, "EuclideanNorm", Plain)]),
    (&[6], &[(0, "Sum", Plain), (1, "Max", Plain), (2, "Min", Plain), (3, "Prod", Plain)]),
    (&[8], &[(0, "Any", Logical), (1, "All", Logical)]),
    (&[9], &[(0, "ArgMax", Plain), (1, "ArgMin", Plain)]),
    (&[10, 12], &[
        (0, "Add", Plain), (1, "Sub", Plain), (2, "Mul", Plain), (3, "Div", Plain), (4, "Div", Reversed),
        (5, "Sub", Reversed), (13, "Minimum", Plain),
    ]),
    (&[10], &[(6, "Maximum", Plain), (20, "FloorDiv", Plain), (21, "FloorMod", Plain), (31, "Pow", Plain)]),
    (&[12], &[
        (7, "Pow", Plain), (14, "Maximum", Plain), (17, "SquaredDifference", Plain), (18, "FloorMod", Plain),
        (19, "FloorDiv", Plain),
    ]),
    (&[14], &[
        (0, "Add", Plain), (2, "Div", Plain), (3, "Mul", Plain), (4, "Pow", Plain), (5, "Sub", Reversed),
        (6, "Sub", Plain), (7, "Maximum", Plain), (8, "Minimum", Plain), (11, "Div", Reversed),
        (18, "FloorDiv", Plain), (19, "FloorMod", Plain), (20, "SquaredDifference", Plain),
    ]),
    (&[11, 13, 15], &[
        (0, "Equal", Plain), (1, "Greater", Plain), (2, "Less", Plain), (4, "GreaterEqual", Plain),
        (6, "NotEqual", Plain), (7, "LogicalAnd", Logical), (8, "LogicalOr", Logical), (9, "NotEqual", Logical),
        (11, "LessEqual", Plain),
    ]),
];

/// An op as a scope's node names it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Alias {
    pub signature: &'static OpSignature,
    rewrite: OperandRewrite,
}

impl Alias {
    fn new(op: &str, rewrite: OperandRewrite) -> Result<Self> {
        let signature = ops::signature(op).filter(|_| !op.starts_with('_'));
        let signature = signature.ok_or_else(|| ops::unknown(op))?;
        let is_variable = signature.inputs.is_empty() && signature.outputs.iter().any(|output| output.is_ref);
        ensure!(!is_variable, Unsupported, "{op} cannot be in a scope, where a variable is an argument of negative id");
        Ok(Self { signature, rewrite })
    }

    pub fn named(name: &str) -> Result<Self> {
        Self::new(NAMES.iter().find(|row| row.0 == name).map_or(name, |row| row.1), Plain)
    }

    pub fn numbered(kind: i32, number: i32) -> Result<Self> {
        let mut rows = NUMBERS.iter().filter(|(kinds, _)| kinds.contains(&kind)).flat_map(|(_, rows)| *rows);
        match rows.find(|row| row.0 == number) {
            Some(&(_, op, rewrite)) => Self::new(op, rewrite),
            None => bail!(Unsupported, "there is no op of type {kind} and number {number}"),
        }
    }

    /// Adds the op to `builder` as the node `name`, after whatever prepares its inputs.
    pub fn add(
        self,
        builder: &mut FunctionBuilder,
        name: &str,
        mut inputs: Vec<Port>,
        attrs: &Attrs,
    ) -> Result<NodeId> {
        let op = self.signature.name;
        let none = Attrs::new;
        let finds = matches!(op, "ArgMax" | "ArgMin");
        let reduces = finds || self.signature.inputs.get(1).is_some_and(|input| input.name == "reduction_indices");
        let reduces_all = reduces && inputs.len() == 1;
        if let After(_) = self.rewrite {
            ensure!(inputs.len() == 1, Graph, "it takes 1 input, not {}", inputs.len());
        } else if !reduces_all {
            self.signature.check_input_count(inputs.len()).map_err(|error| error.within(op))?;
        }
        match self.rewrite {
            Plain => {}
            Reversed => inputs.reverse(),
            Logical => {
                for input in inputs.iter_mut().take(if reduces { 1 } else { 2 }) {
                    *input = builder.add_generated(name, "Cast", &[*input], none().with("DstT", DType::Bool))?;
                }
            }
            Of(first) => inputs[0] = builder.add_generated(name, first, &inputs[..1], none())?,
            After(first) => inputs.insert(0, builder.add_generated(name, first, &inputs, none())?),
            HalvesAway => inputs[0] = halves_away(builder, name, inputs[0])?,
        }
        if reduces_all {
            let zero = builder.constant(name, Tensor::scalar(0)?)?;
            if finds {
                let flat = builder.constant(name, Tensor::new(&[1], &[-1])?)?;
                inputs = vec![builder.add_generated(name, "Reshape", &[inputs[0], flat], none())?, zero];
            } else {
                let range = [
                    zero,
                    builder.add_generated(name, "Rank", &inputs, none())?,
                    builder.constant(name, Tensor::scalar(1)?)?,
                ];
                inputs.push(builder.add_generated(name, "Range", &range, none())?);
            }
        }
        builder.add(name, op, &inputs, attrs.clone())
    }
}

/// `x`, but one further from zero than its rounded value where `Round` would take a half towards zero. Each step is exact.
fn halves_away(builder: &mut FunctionBuilder, owner: &str, x: Port) -> Result<Port> {
    let mut add = |op, inputs: &[Port]| builder.add_generated(owner, op, inputs, Attrs::new());
    let even = add("Round", &[x])?;
    let rest = add("Sub", &[x, even])?;
    let doubled = add("AddV2", &[rest, rest])?;
    let sign = add("Sign", &[x])?;
    let is_half = add("Equal", &[doubled, sign])?;
    let away = add("AddV2", &[x, rest])?;
    add("SelectV2", &[is_half, away, x])
}
