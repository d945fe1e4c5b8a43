//! A model's own functions. Each is converted once for each set of attributes and inputs that it is called with.

use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::attributes::Attributes;
use super::schema::{self, decode};
use super::scope::{ModelContext, Outline};
use super::types::ValueInfo;
use super::{Opsets, Reader, domain, opsets};
use base::error::{Result, ensure};
use base::limits::Limit;
use graph::{Function, OnnxInput};

pub struct Definition {
    number: usize,
    def: schema::Function,
    opsets: Opsets,
    /// The bytes of its message.
    size: usize,
}

/// How a function is called: with these attributes, and for each of its inputs whether it is given.
type Usage = (Attributes, Vec<bool>);

struct Instance {
    usage: Usage,
    function: Arc<Function>,
    /// How deep scopes nest in it, itself included.
    height: usize,
}

#[derive(Default)]
pub struct Library {
    /// By domain, name and overload.
    definitions: HashMap<[String; 3], Rc<Definition>>,
    /// By the definition's number and a hash of the usage.
    instances: HashMap<(usize, u64), Vec<Instance>>,
    /// The numbers of the definitions that are being converted.
    callers: Vec<usize>,
}

impl Library {
    pub fn new(functions: &[Bytes]) -> Result<Self> {
        Limit::Nodes.check(functions.len(), "the count of functions")?;
        let mut library = Self::default();
        for (number, bytes) in functions.iter().enumerate() {
            let def: schema::Function = decode(bytes)?;
            let key = [domain(&def.domain), &def.name, &def.overload].map(String::from);
            ensure!(!library.definitions.contains_key(&key), Format, "two functions are named \"{}\"", def.name);
            let definition = Definition { number, opsets: opsets(&def.opsets), def, size: bytes.len() };
            library.definitions.insert(key, Rc::new(definition));
        }
        Ok(library)
    }

    /// The function that a node calls, if its op is one.
    pub fn callee(&self, node: &schema::Node) -> Option<Rc<Definition>> {
        if self.definitions.is_empty() {
            return None;
        }
        self.definitions.get(&[domain(&node.domain), &node.op, &node.overload].map(String::from)).cloned()
    }
}

impl Reader<'_> {
    /// The function for a node that has these attributes and inputs. Its parameters are the inputs that are given.
    pub(super) fn instance(
        &mut self,
        callee: &Definition,
        given: Attributes,
        inputs: &[OnnxInput],
    ) -> Result<Arc<Function>> {
        let (name, most) = (&callee.def.name, callee.def.inputs.len());
        ensure!(inputs.len() <= most, Graph, "function \"{name}\" takes {most} inputs, not {}", inputs.len());
        ensure!(!self.library.callers.contains(&callee.number), Graph, "function \"{name}\" calls itself");
        let usage = (given, inputs.iter().map(|input| *input != OnnxInput::Absent).collect());
        let key = (callee.number, self.library.instances.hasher().hash_one(&usage));
        if let Some(known) = self.library.instances.get(&key).into_iter().flatten().find(|it| it.usage == usage) {
            self.deepest = self.deepest.max(self.depth + known.height);
            Limit::Nesting.check(self.deepest, format_args!("function \"{name}\""))?;
            return Ok(known.function.clone());
        }
        self.tensors.repeat(callee.size)?;
        let outer = std::mem::replace(&mut self.deepest, self.depth);
        self.library.callers.push(callee.number);
        let function = Arc::new(self.convert(callee, &usage)?);
        self.library.callers.pop();
        let instance = Instance { usage, function: function.clone(), height: self.deepest - self.depth };
        self.library.instances.entry(key).or_default().push(instance);
        self.deepest = self.deepest.max(outer);
        Ok(function)
    }

    fn convert(&mut self, callee: &Definition, (given, has_input): &Usage) -> Result<Function> {
        let (def, mut bound) = (&callee.def, given.clone());
        let defaults = self.attributes(&def.attribute_defaults, None, false)?;
        let names = defaults.values.iter().map(|(name, _)| name);
        let names =
            names.chain(defaults.lacking.iter().map(|it| &*it.0)).chain(defaults.graphs.iter().map(|it| &*it.0));
        for name in names.filter(|name| !given.has(name)) {
            bound.inherit(name, &defaults, name);
        }
        let mut outline = Outline { nodes: &def.nodes, ..Outline::default() };
        outline.outputs = def.outputs.iter().map(|name| ValueInfo::untyped(name)).collect();
        for (position, name) in def.inputs.iter().enumerate() {
            if has_input.get(position) == Some(&true) {
                outline.inputs.push(ValueInfo::untyped(name));
            } else {
                outline.absent.push(name);
            }
        }
        let context = ModelContext { opsets: Some(&callee.opsets), bound: Some(&bound) };
        let converted = self.nested(|reader| reader.scope(outline, context, None))?;
        Ok(Function { name: def.name.clone(), ..converted.function })
    }
}
