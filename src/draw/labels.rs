//! The text on boxes and edges.

use crate::infer::Type;
use base::tensor::{DType, Dims, TensorView, with_number};
use graph::{Attr, Node, VariableKey};

/// The most elements of a value, and the most operands of a formula, that are spelt out.
const MOST_ELEMENTS: usize = 4;
const MOST_OPERANDS: usize = 8;

/// The label of a scope's node whose arguments are wrong. Its formula is the message.
pub const ERROR: &str = "error";

/// The longest value that stands for its constant in a formula.
pub const SHORT_VALUE: usize = 12;

/// `text`, or its end if it has more than `most` characters.
pub fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().rev().nth(most) {
        Some((at, character)) => format!("…{}", &text[at + character.len_utf8()..]),
        None => text.into(),
    }
}

/// What a node's box is called. A variable that a scope uses has its name, or else its numbers.
pub fn name(node: &Node) -> String {
    match VariableKey::parse(node.shared_name()) {
        _ if !(node.generated && node.is_variable()) => node.name.to_string(),
        VariableKey::Numbered(id, index) => format!("({id},{index})"),
        VariableKey::Named(name) | VariableKey::FedBack(name) => name.into(),
        _ => node.name.to_string(),
    }
}

/// What a box calls its op. The library's own ops are not in the manual, so they say what they do.
pub fn op(node: &Node) -> &str {
    match &*node.op {
        Node::INVALID => ERROR,
        "_Keep" => "keep",
        "_ReadOr" => "read",
        _ => node.op.plain(),
    }
}

/// A name without its scopes.
pub fn last_part(name: &str) -> &str {
    name.rsplit('/').find(|part| !part.is_empty()).unwrap_or(name)
}

/// Such as `float32 [2,4]`. A variable shows the type that it holds.
pub fn of_type(ty: &Type) -> String {
    let ty = ty.read();
    match (ty.dtype, ty.shape.rank()) {
        (Some(DType::Variant), _) => "list".into(),
        (Some(dtype), Some(0)) => format!("{dtype} scalar"),
        (None, None) => "?".into(),
        _ => ty.to_string(),
    }
}

/// A scalar, or the first elements of a tensor with its shape if they do not show it.
pub fn of_value(view: TensorView<'_>) -> String {
    let len = view.shape().iter().product::<usize>();
    let shown = len.min(MOST_ELEMENTS);
    let elements: Vec<String> = with_number!(view.dtype(), T => {
        view.values::<T>().unwrap_or_default().iter().take(shown).map(|element| format!("{element:?}")).collect()
    }, _ => view.strings().unwrap_or_default().iter().take(shown).map(|string| format!("{string:#?}")).collect());
    let elements = elements.join(", ");
    match view.shape() {
        [] => elements,
        [_] if shown == len => format!("[{elements}]"),
        shape => format!("[{elements}{}] of {}", if shown < len { ", …" } else { "" }, Dims(shape)),
    }
}

/// The value of a constant of numbers.
pub fn of_constant(node: &Node) -> Option<String> {
    node.constant().filter(|value| value.dtype().is_numeric()).map(|value| of_value(value.view()))
}

/// A loop variable's name, without the name of its loop, which TensorFlow puts in front.
pub fn variable_name<'a>(param: &'a str, owner: &str) -> &'a str {
    let prefix = owner.to_lowercase().replace('/', "_") + "_";
    Some(param.trim_start_matches(&prefix)).filter(|rest| !rest.is_empty()).unwrap_or(param)
}

/// Whether a node only hands on its input, under a name that says nothing.
pub fn is_plain_read(node: &Node) -> bool {
    &*node.op == "ReadVariableOp" && last_part(&node.name).starts_with("ReadVariableOp")
        || &*node.op == "Identity" && last_part(&node.name) == "read"
}

/// What formulas call one of a node's outputs: a short constant's value, or else the node's name.
pub fn operand(node: &Node, output: u32) -> String {
    of_constant(node).filter(|value| value.len() <= SHORT_VALUE).unwrap_or_else(|| {
        if let Some(own) = node.tensor_name(output as usize) {
            return shortened(last_part(own), 24);
        }
        let called = node.callee().filter(|callee| node.generated && !callee.name.is_empty());
        let name = called.map_or_else(|| name(node), |callee| callee.name.clone());
        let name = shortened(last_part(&name).trim_end_matches(":0"), 24);
        if output == 0 { name } else { format!("{name}:{output}") }
    })
}

/// A formula such as `(a + b)`, if the op has an operator.
pub fn infix(node: &Node, operands: &[&str]) -> Option<String> {
    let [a, b] = operands else { return None };
    let sign = match node.op.plain() {
        "Add" | "AddV2" | "BiasAdd" => "+",
        "Sub" => "-",
        "Mul" => "*",
        "Div" | "RealDiv" => "/",
        "FloorDiv" => "//",
        "FloorMod" => "%",
        "Pow" => "^",
        "MatMul" => "@",
        "Less" => "<",
        "LessEqual" => "<=",
        "Greater" => ">",
        "GreaterEqual" => ">=",
        "Equal" => "==",
        "NotEqual" => "!=",
        "LogicalAnd" => "&&",
        "LogicalOr" => "||",
        _ => return None,
    };
    let transposed = |flag| if node.attrs.get(flag) == Some(&Attr::Bool(true)) { ".T" } else { "" };
    Some(format!("({a}{} {sign} {b}{})", transposed("transpose_a"), transposed("transpose_b")))
}

/// A formula such as `Tanh(x)`.
pub fn call(node: &Node, operands: &[&str]) -> String {
    if let (Node::INVALID, Some(message)) = (&*node.op, node.attrs.text("message")) {
        message.into()
    } else if operands.len() > MOST_OPERANDS {
        format!("{}({}, …)", op(node), operands[..MOST_OPERANDS].join(", "))
    } else {
        format!("{}({})", op(node), operands.join(", "))
    }
}
