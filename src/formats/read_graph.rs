//! Turns a GraphDef and the functions that it uses into a [`Graph`].

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::gradients::{Owner, SavedGradients};
use super::schema::attr_value::Value;
use super::schema::{self, decode};
use super::values::{ConstantReader, is_storable, read_dtype, read_shape};
use super::wiring::{Unwired, arg_dtypes, wire_function, wire_graph};
use base::error::{Error, Result, bail, ensure, error};
use base::limits::{self, Limit};
use base::tensor::{DType, PartialShape};
use graph::{Attr, Attrs, Function, Graph, Node, annotations};

/// Up to this version of the format, a placeholder's empty shape means an unknown one.
const LAST_WITHOUT_SCALAR_PLACEHOLDERS: i32 = 21;

/// The versions that this library's first exports claim. TensorFlow had no `If` or `While` then, and in those files a
/// predicate of one element means that element.
const FIRST_EXPORTS: [i32; 3] = [6, 8, 22];

/// The `shared_name` of a variable that shares with no other.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// With how many different sets of attributes one function may be called.
const MOST_INSTANCES: usize = 256;

/// `objects` is that of the graph's SavedModel, which says how its custom gradients are called.
pub fn read_graph(bytes: &Bytes, objects: Option<&schema::ObjectGraph>) -> Result<Graph> {
    let def: schema::GraphDef = decode(bytes)?;
    ensure!(!def.node.is_empty() || def.versions.is_some(), Format, "it holds no graph");
    let mut reader =
        GraphDefReader { producer: def.versions.map_or(def.version, |it| it.producer), ..Default::default() };
    let library = def.library.unwrap_or_default();
    let saved = SavedGradients::of(&library, objects);
    for mut function in library.function {
        let signature = Rc::new(function.signature.take().unwrap_or_default());
        reader.library.insert(signature.name.clone(), Rc::new(LibraryFunction { signature, function }));
    }
    if let Some(saved) = saved {
        let own = GraphDefReader { producer: reader.producer, library: reader.library.clone(), ..Default::default() };
        reader.gradients = Some(Box::new((saved, own)));
    }
    let mut graph = wire_graph(reader.nodes(&def.node, &Attrs::new())?)?;
    reader.attach_gradients(&mut graph, Owner::default());
    Ok(graph)
}

struct LibraryFunction {
    signature: Rc<schema::OpDef>,
    function: schema::FunctionDef,
}

/// A function of the library with its attributes bound.
struct Instantiation {
    bound: Attrs,
    function: Arc<Function>,
    /// How deep calls nest inside it, itself included.
    height: usize,
}

#[derive(Default)]
struct GraphDefReader {
    producer: i32,
    library: HashMap<String, Rc<LibraryFunction>>,
    instances: HashMap<String, Vec<Instantiation>>,
    /// The functions that are being converted, outermost first.
    callers: Vec<String>,
    /// How deep function attributes and calls nest at this point.
    depth: usize,
    /// The greatest height among the callees of the function that is being converted.
    tallest: usize,
    /// Whether the failure on its way up names its function already. The chain of callers would bury its cause.
    is_placed: bool,
    /// The nodes so far, with those of a function once for each instance.
    nodes: usize,
    ops: HashSet<Arc<str>>,
    constants: ConstantReader,
    /// They have a reader of their own, since one may call the function that it belongs to.
    gradients: Option<Box<(SavedGradients, GraphDefReader)>>,
}

impl GraphDefReader {
    fn place(&self, cause: Error, what: &str, name: &str) -> Error {
        if self.is_placed { cause } else { cause.within(format!("{what} \"{name}\"")) }
    }

    #[inline(never)] // Its frame would be paid at every level of nesting.
    fn attach_gradients(&mut self, graph: &mut Graph, owner: Owner<'_>) {
        let Some((saved, reader)) = self.gradients.as_deref_mut() else { return };
        saved.attach(graph, owner, &mut |name| {
            reader.depth = self.depth;
            reader.callers.clear();
            reader.library.contains_key(name).then(|| reader.function(name, &Attrs::new()).ok())?
        });
    }

    fn nodes(&mut self, defs: &[Bytes], bound: &Attrs) -> Result<Vec<Unwired>> {
        self.nodes += defs.len();
        Limit::Nodes.check(self.nodes, "the graph")?;
        let mut nodes = Vec::with_capacity(defs.len());
        for def in defs {
            let def: schema::NodeDef = decode(def)?;
            ensure!(!def.name.is_empty(), Format, "a node has no name");
            ensure!(!def.op.is_empty(), Format, "node \"{}\" has no op", def.name);
            let (node, callee) = self.node(&def, bound).map_err(|cause| self.place(cause, "node", &def.name))?;
            nodes.push(Unwired { node, inputs: def.input, callee });
        }
        Ok(nodes)
    }

    fn node(&mut self, def: &schema::NodeDef, bound: &Attrs) -> Result<(Node, Option<Rc<schema::OpDef>>)> {
        ensure!(
            def.op != "XlaCallModule",
            Unsupported,
            "this is a JAX export, which holds StableHLO in place of TensorFlow ops; export it with \
             jax2tf.convert(native_serialization=False, enable_xla=False), or from Keras on the TensorFlow backend"
        );
        let mut attrs = self.attrs(&def.attr, bound)?;
        // Python gives this name, with a number, to a call's ordinary gradient.
        if attrs.text(annotations::GRADIENT_NAME).is_some_and(|name| name.starts_with("PartitionedCall")) {
            attrs.remove(annotations::GRADIENT_NAME);
        }
        if let Some(callee) = self.library.get(&def.op).map(|callee| callee.signature.clone()) {
            let bound = self.bind(&callee, &attrs)?;
            let dtypes = |args: &[schema::op_def::Arg]| -> Result<Attr> {
                Ok(Attr::List(args.iter().map(|arg| arg_dtypes(arg, &bound)).collect::<Result<Vec<_>>>()?.concat()))
            };
            for (name, _) in bound.iter() {
                attrs.remove(name);
            }
            let attrs = attrs.with("f", self.function(&def.op, &bound)?);
            let attrs = attrs.with("Tin", dtypes(&callee.input_arg)?).with("Tout", dtypes(&callee.output_arg)?);
            return Ok((Node::new(&*def.name, "PartitionedCall", &[], attrs), Some(callee)));
        }
        self.modernise(&def.op, &mut attrs);
        let op = self.intern(&def.op);
        Ok((Node::new(&*def.name, op, &[], attrs), None))
    }

    /// The one copy of an op's name.
    fn intern(&mut self, op: &str) -> Arc<str> {
        if let Some(known) = self.ops.get(op) {
            return known.clone();
        }
        let op: Arc<str> = op.into();
        self.ops.insert(op.clone());
        op
    }

    /// Says what older writers meant in the way that today's do.
    fn modernise(&self, op: &str, attrs: &mut Attrs) {
        if matches!(op, "Const" | "Placeholder" | "Variable" | "VariableV2") && attrs.get("dtype").is_none() {
            match (attrs.get("T"), attrs.get("value")) {
                (Some(&Attr::Type(dtype)), _) => {
                    attrs.remove("T");
                    attrs.set("dtype", dtype);
                }
                (_, Some(Attr::Tensor(value))) => attrs.set("dtype", value.dtype()),
                _ => {}
            }
        }
        let vague = op == "Placeholder" && self.producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS;
        if vague && attrs.get("shape") == Some(&Attr::Shape(PartialShape::new(&[]))) {
            attrs.set("shape", PartialShape::unknown());
        }
        if matches!(op, "If" | "While") && FIRST_EXPORTS.contains(&self.producer) {
            attrs.set(annotations::ONE_ELEMENT, true);
        }
        if op == "VarHandleOp" && attrs.get("shared_name") == Some(&ANONYMOUS.into()) {
            attrs.set("shared_name", "");
        }
    }

    fn attrs(&mut self, entries: &[schema::AttrEntry], bound: &Attrs) -> Result<Attrs> {
        let count = entries.len();
        ensure!(count <= limits::ATTRIBUTES, Limit, "{count} attributes are past the limit of {}", limits::ATTRIBUTES);
        let kept =
            entries.iter().filter(|entry| !entry.key.starts_with('_') || annotations::ALL.contains(&&*entry.key));
        let mut attrs = Attrs::with_capacity(kept.clone().count());
        for entry in kept {
            let value = self.attr(&entry.value, bound, entries);
            attrs.set(&entry.key, value.map_err(|cause| self.place(cause, "attribute", &entry.key))?);
        }
        Ok(attrs)
    }

    fn attr(&mut self, value: &Bytes, bound: &Attrs, siblings: &[schema::AttrEntry]) -> Result<Attr> {
        match decode::<schema::AttrValue>(value)?.value {
            None => Ok(Attr::List(Vec::new())),
            Some(value) => self.value(value, bound, siblings),
        }
    }

    fn value(&mut self, value: Value, bound: &Attrs, siblings: &[schema::AttrEntry]) -> Result<Attr> {
        Ok(match value {
            Value::S(bytes) => Attr::Bytes(bytes.to_vec()),
            Value::I(value) => value.into(),
            Value::F(value) => value.into(),
            Value::B(value) => value.into(),
            Value::Type(code) => read_dtype(code)?.into(),
            Value::Shape(shape) => read_shape(&shape)?.into(),
            Value::Tensor(bytes) => self.tensor(&bytes, siblings)?,
            Value::Func(callee) => self.callee(&callee, bound)?,
            Value::Placeholder(name) => {
                bound.get(&name).cloned().ok_or_else(|| error!(Graph, "the call gives no value for \"{name}\""))?
            }
            Value::List(list) => {
                let values = items(list).into_iter().map(|item| self.value(item, bound, siblings));
                Attr::List(values.collect::<Result<_>>()?)
            }
        })
    }

    /// A tensor of a dtype that nothing here holds stays encoded, so that it matters only to a plan that needs it.
    #[inline(never)] // Its frame would be paid at every level of nesting.
    fn tensor(&mut self, bytes: &Bytes, siblings: &[schema::AttrEntry]) -> Result<Attr> {
        let tensor: schema::Tensor = decode(bytes)?;
        let declared = |key: &str| match decode::<schema::AttrValue>(&siblings.iter().find(|it| it.key == key)?.value) {
            Ok(schema::AttrValue { value: Some(Value::Type(code)) }) => Some(code),
            _ => None,
        };
        let code = Some(tensor.dtype).filter(|&code| code != 0).or_else(|| declared("dtype")).or_else(|| declared("T"));
        let dtype: DType = read_dtype(code.ok_or_else(|| error!(Format, "the tensor has no dtype"))?)?;
        Ok(if is_storable(dtype) { self.constants.read(&tensor, dtype)?.into() } else { Attr::Bytes(bytes.to_vec()) })
    }

    /// A name that the library lacks stays a name: `SymbolicGradient` refers to ops in this way.
    fn callee(&mut self, callee: &schema::FunctionRef, bound: &Attrs) -> Result<Attr> {
        if !self.library.contains_key(&callee.name) {
            return Ok(callee.name.as_str().into());
        }
        self.descend(1)?;
        let given = self.attrs(&callee.attr, bound)?;
        self.depth -= 1;
        Ok(self.function(&callee.name, &given)?.into())
    }

    fn descend(&mut self, levels: usize) -> Result<()> {
        self.depth += levels;
        Limit::Nesting.check(self.depth, "a call")
    }

    fn function(&mut self, name: &str, given: &Attrs) -> Result<Arc<Function>> {
        let definition = self.library[name].clone();
        let bound = self.bind(&definition.signature, given)?;
        let known = self.instances.get(name).map_or(&[][..], Vec::as_slice);
        let same = |it: &&Instantiation| it.bound.iter().zip(bound.iter()).all(|((_, a), (_, b))| identical(a, b));
        let (function, height) = match known.iter().find(same) {
            Some(instance) => (instance.function.clone(), instance.height),
            None if known.len() < MOST_INSTANCES => self.instantiate(&definition, bound)?,
            None => bail!(Limit, "function \"{name}\" is called with more than {MOST_INSTANCES} sets of attributes"),
        };
        self.descend(height)?;
        self.depth -= height;
        self.tallest = self.tallest.max(height);
        Ok(function)
    }

    /// The value of each attribute that a function declares.
    fn bind(&mut self, signature: &schema::OpDef, given: &Attrs) -> Result<Attrs> {
        let mut bound = Attrs::new();
        for attr in &signature.attr {
            let value = match given.get(&attr.name) {
                Some(value) => value.clone(),
                None if attr.default_value.is_empty() => {
                    bail!(Graph, "function \"{}\" needs the attribute \"{}\"", signature.name, attr.name)
                }
                None => {
                    self.descend(1)?;
                    let default = self.attr(&attr.default_value, &Attrs::new(), &[])?;
                    self.depth -= 1;
                    default
                }
            };
            bound.set(&attr.name, value);
        }
        Ok(bound)
    }

    fn instantiate(&mut self, definition: &LibraryFunction, bound: Attrs) -> Result<(Arc<Function>, usize)> {
        let name = &definition.signature.name;
        ensure!(!self.callers.contains(name), Unsupported, "function \"{name}\" calls itself");
        self.descend(1)?;
        self.callers.push(name.clone());
        let beside = std::mem::take(&mut self.tallest);
        let wired = self
            .nodes(&definition.function.node_def, &bound)
            .and_then(|nodes| wire_function(nodes, &definition.signature, &definition.function, &bound))
            .map_err(|cause| self.place(cause, "function", name));
        self.is_placed |= wired.is_err();
        let mut function = wired?;
        self.attach_gradients(&mut function.graph, Owner { name, params: &function.params });
        let function = Arc::new(function);
        let height = std::mem::replace(&mut self.tallest, beside) + 1;
        self.callers.pop();
        self.depth -= 1;
        self.instances.entry(name.clone()).or_default().push(Instantiation {
            bound,
            function: function.clone(),
            height,
        });
        Ok((function, height))
    }
}

fn items(list: schema::attr_value::List) -> Vec<Value> {
    let mut items: Vec<Value> = list.s.into_iter().map(Value::S).collect();
    items.extend(list.i.into_iter().map(Value::I));
    items.extend(list.f.into_iter().map(Value::F));
    items.extend(list.b.into_iter().map(Value::B));
    items.extend(list.r#type.into_iter().map(Value::Type));
    items.extend(list.shape.into_iter().map(Value::Shape));
    items.extend(list.tensor.into_iter().map(Value::Tensor));
    items.extend(list.func.into_iter().map(Value::Func));
    items
}

/// Equality that does not look inside functions, which are shared.
fn identical(a: &Attr, b: &Attr) -> bool {
    match (a, b) {
        (Attr::Func(a), Attr::Func(b)) => Arc::ptr_eq(a, b),
        (Attr::List(a), Attr::List(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| identical(a, b)),
        _ => a == b,
    }
}
