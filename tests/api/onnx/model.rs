//! Writes ONNX models.
#![allow(dead_code, reason = "each family of ops uses a part")]

use graphstate::formats::read_bytes;
use graphstate::graph::{Attr, Attrs};
use graphstate::{DType, Plan, Request, Result, State, Tensor};
use prost::encoding::encode_varint;

use crate::support::assert_close;

/// A protobuf message, field by field.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn int(mut self, field: u64, value: i64) -> Self {
        encode_varint(field << 3, &mut self.0);
        encode_varint(value as u64, &mut self.0);
        self
    }

    pub fn float(mut self, field: u64, value: f32) -> Self {
        encode_varint(field << 3 | 5, &mut self.0);
        self.0.extend(value.to_le_bytes());
        self
    }

    pub fn bytes(mut self, field: u64, value: impl AsRef<[u8]>) -> Self {
        encode_varint(field << 3 | 2, &mut self.0);
        encode_varint(value.as_ref().len() as u64, &mut self.0);
        self.0.extend(value.as_ref());
        self
    }

    /// Repeats a field for each word of a list such as `x, , y`.
    pub fn names(self, field: u64, list: &str) -> Self {
        let names = list.split(',').map(str::trim).filter(|_| !list.is_empty());
        names.fold(self, |message, name| message.bytes(field, name))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// ONNX's number for a dtype.
pub fn number(dtype: DType) -> i64 {
    use DType::*;
    let dtypes = [F32, U8, I8, U16, I16, I32, I64, String, Bool, F16, F64, U32, U64, C64, C128, BF16];
    dtypes.iter().position(|&known| known == dtype).unwrap() as i64 + 1
}

/// A tensor's name, dtype and shape, without its values.
pub fn tensor_head(name: &str, dtype: i64, shape: &[usize]) -> Message {
    shape.iter().fold(Message::default(), |message, &size| message.int(1, size as i64)).int(2, dtype).bytes(8, name)
}

fn tensor_message(name: &str, tensor: &Tensor) -> Message {
    tensor_head(name, number(tensor.dtype()), tensor.shape()).bytes(9, tensor.bytes())
}

pub fn attribute(name: &str, value: &Attr) -> Message {
    let message = Message::default().bytes(1, name);
    let item = |message: Message, item: &Attr| match item {
        Attr::Float(x) => message.float(7, *x).int(20, 6),
        Attr::Int(x) => message.int(8, *x),
        Attr::Bytes(x) => message.bytes(9, x).int(20, 8),
        other => panic!("{other:?}"),
    };
    match value {
        Attr::Float(x) => message.float(2, *x).int(20, 1),
        Attr::Int(x) => message.int(3, *x).int(20, 2),
        Attr::Type(x) => message.int(3, number(*x)).int(20, 2),
        Attr::Bytes(x) => message.bytes(4, x).int(20, 3),
        Attr::Tensor(x) => message.bytes(5, tensor_message("", x)).int(20, 4),
        Attr::List(items) => items.iter().fold(message.int(20, 7), item),
        other => panic!("{other:?}"),
    }
}

/// A node from a line such as `y, , c = com.microsoft.Op(x, , w)`.
pub fn node(line: &str, attrs: Attrs) -> Message {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let (op, inputs) = call.strip_suffix(')').unwrap().split_once('(').unwrap();
    let (domain, op) = op.rsplit_once('.').unwrap_or(("", op));
    let message = Message::default().names(1, inputs).names(2, outputs).bytes(4, op).bytes(7, domain);
    attrs.iter().fold(message, |message, (name, value)| message.bytes(5, attribute(name, value)))
}

/// A graph, which may become a model or a node's attribute.
#[derive(Clone, Default)]
pub struct Graph(pub Message);

impl Graph {
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares an input. A negative size is open.
    pub fn input(self, name: &str, dtype: DType, sizes: &[i64]) -> Self {
        let none = Message::default;
        let dim = |size: i64| if size < 0 { none().bytes(2, "N") } else { none().int(1, size) };
        let shape = sizes.iter().fold(none(), |shape, &size| shape.bytes(1, dim(size)));
        let ty = none().bytes(1, none().int(1, number(dtype)).bytes(2, shape));
        Self(self.0.bytes(11, none().bytes(1, name).bytes(2, ty)))
    }

    /// Declares inputs with no types, as a loop's body may.
    pub fn inputs(self, names: &str) -> Self {
        self.untyped(11, names)
    }

    pub fn outputs(self, names: &str) -> Self {
        self.untyped(12, names)
    }

    fn untyped(self, field: u64, names: &str) -> Self {
        let value = |name: &str| Message::default().bytes(1, name.trim());
        Self(names.split(',').fold(self.0, |graph, name| graph.bytes(field, value(name))))
    }

    pub fn constant(self, name: &str, value: &Tensor) -> Self {
        Self(self.0.bytes(5, tensor_message(name, value)))
    }

    /// Adds a [`node`] with no attributes.
    pub fn node(self, line: &str) -> Self {
        self.node_with(line, Attrs::new())
    }

    pub fn node_with(self, line: &str, attrs: Attrs) -> Self {
        Self(self.0.bytes(1, node(line, attrs)))
    }

    /// Adds a [`node`] that owns graphs.
    pub fn scope(self, line: &str, attrs: Attrs, graphs: &[(&str, &Graph)]) -> Self {
        let attribute = |name: &str, graph: &Graph| Message::default().bytes(1, name).bytes(6, &graph.0).int(20, 5);
        let node = graphs.iter().fold(node(line, attrs), |node, (name, graph)| node.bytes(5, attribute(name, graph)));
        Self(self.0.bytes(1, node))
    }

    /// The file of a model that imports this opset, and ONNX Runtime's domain.
    pub fn file(&self, opset: i64) -> Message {
        let import = |domain: &str, version| Message::default().bytes(1, domain).int(2, version);
        Message::default().int(1, 10).bytes(7, &self.0).bytes(8, import("", opset)).bytes(8, import("com.microsoft", 1))
    }

    pub fn load(&self, opset: i64) -> Result<State> {
        load(&self.file(opset))
    }
}

pub fn load(file: &Message) -> Result<State> {
    crate::support::keep_file_as_seed("onnx", &file.0);
    let state = State::new();
    state.import(read_bytes(&file.0)?)?;
    Ok(state)
}

/// Fetches a list of tensors such as `y, z`.
pub fn run(state: &State, feeds: &[(&str, &Tensor)], fetches: &str) -> Result<Vec<Tensor>> {
    let request = feeds.iter().fold(Request::new(), |request, (name, _)| request.feed(name));
    let request = fetches.split(',').map(str::trim).filter(|name| !name.is_empty()).fold(request, Request::fetch);
    let views: Vec<_> = feeds.iter().map(|(_, value)| value.view()).collect();
    Plan::new(state, request).run(&views)?.to_tensors()
}

/// Runs one [`node`] twice, on fed inputs and on constant ones, and gives its outputs if the two runs agree. `inputs`
/// has a tensor for each input that the line names.
pub fn run_node(opset: i64, line: &str, attrs: Attrs, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let names = call.split(['(', ',', ')']).skip(1).map(str::trim).filter(|name| !name.is_empty());
    let feeds: Vec<_> = names.zip(inputs).collect();
    let graph = feeds.iter().fold(Graph::new(), |graph, (name, value)| graph.constant(name, value));
    let state = graph.node_with(line, attrs).load(opset)?;
    let (fed, folded) = (run(&state, &feeds, outputs), run(&state, &[], outputs));
    assert_eq!(fed.is_ok(), folded.is_ok(), "{line}: fed {fed:?}, constant {folded:?}");
    fed.iter().flatten().zip(folded.iter().flatten()).for_each(|(fed, folded)| assert_close(fed, folded, 1e-3));
    fed
}

/// A float32 vector.
pub fn floats(values: &[f32]) -> Tensor {
    Tensor::new(&[values.len()], values).unwrap()
}

/// An int64 scalar.
pub fn int(value: i64) -> Tensor {
    Tensor::scalar(value).unwrap()
}
