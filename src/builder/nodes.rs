//! Adds one node, names it, and files it in collections and signatures.

use std::sync::Arc;

use smallvec::SmallVec;

use super::context::check_name;
use super::{Builder, Undo, Value};
use crate::infer::{self, Type};
use base::error::{Error, ErrorKind, Result, bail, ensure};
use base::limits::Limit;
use base::sort::ColdSort;
use base::tensor::DType;
use graph::{ArgType, Attr, Attrs, Endpoint, Graph, Node, NodeId, Signature};
use ops::{OpInfo, Resource};

impl Builder<'_> {
    /// Adds any op, and gives its first output, which also stands for the node. Counts and dtypes that the inputs imply
    /// (`T`, `N`...) need not be in `attrs`. A variable among the inputs is read here, unless the op takes the variable.
    pub fn op(&mut self, op: &str, inputs: &[Value], attrs: Attrs) -> Result<Value> {
        self.op_named("", op, inputs, attrs)
    }

    /// As [`Builder::op`], for an op that needs no attributes.
    pub fn call(&mut self, op: &str, inputs: &[Value]) -> Result<Value> {
        self.op_named("", op, inputs, Attrs::new())
    }

    /// As [`Builder::op`], giving all the outputs.
    pub fn multi(&mut self, op: &str, inputs: &[Value], attrs: Attrs) -> Result<Vec<Value>> {
        let first = self.op(op, inputs, attrs)?;
        self.look().outputs(first)
    }

    /// As [`Builder::op`], under `name` in the open name scopes. A name that is taken gets a suffix, and an empty one is
    /// the op's.
    pub fn op_named(&mut self, name: &str, op: &str, inputs: &[Value], attrs: Attrs) -> Result<Value> {
        check_name(name)?;
        let found = ops::find(op).ok_or_else(|| ops::unknown(op))?;
        let name = if name.is_empty() { op } else { name };
        let added = self.atomically(|b| match b.context.scopes.last() {
            None => b.add_checked(name, found, inputs, attrs),
            Some(_) => b.add_checked(&b.scoped_name(name), found, inputs, attrs),
        });
        added.map_err(|error| self.locate(error, name, op, inputs))
    }

    #[cold]
    fn locate(&self, mut error: Error, name: &str, op: &str, inputs: &[Value]) -> Error {
        const SHOWN: usize = 6;
        if error.is_located() {
            return error;
        }
        if error.kind() == ErrorKind::Shape && !inputs.is_empty() {
            let shapes = inputs.iter().take(SHOWN).map(|&input| self.shape(input).unwrap_or_default().to_string());
            error = error.within(shapes.collect::<Vec<_>>().join(" x "));
        }
        error.at_node(format_args!("node \"{}\" ({op})", self.scoped_name(name)))
    }

    fn add_checked(&mut self, name: &str, op: &'static OpInfo, inputs: &[Value], mut attrs: Attrs) -> Result<Value> {
        let signature = &op.signature;
        signature.check_attrs(&mut attrs)?;
        let has_scopes = attrs.scopes().next().is_some();
        let mut values = SmallVec::<[Value; 4]>::new();
        let mut types = SmallVec::<[Type; 3]>::new();
        for (mut input, arg) in inputs.iter().copied().zip(infer::arguments(signature, &attrs, inputs.len())?) {
            let mut ty = self.ty(input)?;
            let takes_handle = match arg.dtype {
                ArgType::Fixed(dtype) => dtype == DType::Resource,
                ArgType::Attr(name) => attrs.get(name) == Some(&Attr::Type(DType::Resource)),
                ArgType::List(_) => has_scopes,
            };
            let is_ref = ty.is_ref || !arg.is_ref;
            ensure!(is_ref, DType, "input \"{}\" must be a reference variable, which only a file can hold", arg.name);
            if ty.dtype == Some(DType::Resource) && !takes_handle {
                input = self.read(input)?;
                ty = self.ty(input)?;
            }
            values.push(input);
            types.push(ty);
        }
        infer::complete_inputs(signature, &mut attrs, &types)?;
        self.seed(op, &mut attrs);
        let node = Node::new(self.unique_name(name), op.name.clone(), &[], attrs);
        self.insert(op, node, &values, &types)
    }

    /// Adds a node like `node`, which may be of another graph, on other inputs. No variable is read for it.
    pub fn copy(&mut self, node: &Node, inputs: &[Value], controls: &[Value]) -> Result<Value> {
        let Some(op) = ops::find(&node.op) else { bail!(Unsupported, "the op of {node} is not supported") };
        let copied = self.after(controls, |b| {
            let types = inputs.iter().map(|&input| b.ty(input)).collect::<Result<Vec<_>>>()?;
            let mut attrs = node.attrs.clone();
            if node.is_variable() {
                attrs.set("shared_name", node.shared_name());
            }
            infer::complete_inputs(&op.signature, &mut attrs, &types)?;
            let copy = Node::new(b.unique_name(&b.scoped_name(&node.name)), node.op.clone(), &[], attrs);
            b.insert(op, copy, inputs, &types)
        });
        copied.map_err(|error| self.locate(error, &node.name, &node.op, inputs))
    }

    /// Gives a random op that has no seeds of its own the next pair from the graph's seed.
    fn seed(&mut self, op: &OpInfo, attrs: &mut Attrs) {
        let is_unseeded = op.resource == Some(Resource::RandomStream)
            && ["seed", "seed2"].iter().all(|name| attrs.get(name).is_none());
        if is_unseeded && self.builder_state().is_some_and(|builder_state| builder_state.seed != 0) {
            let is_eager = self.runs_at_once();
            let builder_state = self.builder_state_mut();
            attrs.set("seed", builder_state.seed);
            // Eager ops draw from one stream, and so need one program.
            if !is_eager {
                builder_state.draws += 1;
                attrs.set("seed2", builder_state.draws);
                self.undo.push(Undo::SeedDrawn);
            }
        }
    }

    /// Makes the random ops and initialisers that are added from now on repeatable. 0 turns that off.
    pub fn set_seed(&mut self, seed: i64) {
        let builder_state = self.builder_state_mut();
        builder_state.seed = seed;
        builder_state.draws = 0;
    }

    pub(super) fn graph_mut(&mut self, depth: usize) -> &mut Graph {
        depth.checked_sub(1).map_or(&mut self.model.graph, |block| &mut self.context.blocks[block].graph)
    }

    fn unique_name(&mut self, name: &str) -> Arc<str> {
        self.graph_mut(self.depth()).unique_name(name)
    }

    /// Wires `node` to its inputs and the open dependencies, checks it, and appends it to the innermost graph.
    fn insert(&mut self, op: &'static OpInfo, mut node: Node, inputs: &[Value], types: &[Type]) -> Result<Value> {
        let depth = self.depth();
        Limit::Nodes.check(self.look().graph_at(depth).len() + 1, "the graph")?;
        node.generated = self.context.generated;
        for &input in inputs {
            node.inputs.push(self.capture(input)?.port);
        }
        if depth > 0 {
            // A parameter that was just made for an input may have taken the name.
            node.name = self.unique_name(&node.name);
        }
        for position in 0..self.context.scopes.last().map_or(0, |scope| scope.dependencies.len()) {
            let dependency = self.context.scopes[self.context.scopes.len() - 1].dependencies[position];
            match self.look().depth(dependency)? {
                own if own == depth => node.controls.push(dependency.port.node),
                outer => self.context.blocks[outer].await_outer(dependency),
            }
        }
        if let Some(block) = self.context.blocks.last() {
            node.controls.extend(block.hazards(op, &node));
        }
        node.controls.cold_sort();
        node.controls.dedup();

        let (outputs, values) = if self.runs_at_once() {
            self.run_new(op, &node, types)?
        } else {
            (self.model.types.0.get_mut().check(op, &node, types)?, None)
        };
        infer::complete_outputs(&op.signature, &mut node.attrs, &outputs)?;
        if types.iter().all(|ty| ty.dtype.is_some()) {
            let missing =
                op.signature.attrs.iter().find(|attr| attr.default.is_none() && node.attrs.get(attr.name).is_none());
            if let Some(attr) = missing {
                bail!(InvalidArgument, "attribute \"{}\" is missing", attr.name);
            }
        }
        let id = match self.context.blocks.last_mut() {
            Some(block) => block.add(op, node, outputs)?,
            None => {
                let id = self.model.graph.add(node)?;
                self.model.types.0.get_mut().set(&self.model.graph, id, outputs);
                if let Some(values) = values {
                    self.keep_values(id, values);
                }
                id
            }
        };
        Ok(self.look().value_at(depth, id.output(0)))
    }

    /// Puts `node` in the place of a tensor's node. Its edges are of the same graph, and it must give what the old one
    /// gave, with perhaps more outputs after them.
    pub fn replace(&mut self, value: Value, mut node: Node) -> Result<()> {
        let depth = self.look().depth(value)?;
        let id = value.port.node;
        let Some(op) = ops::find(&node.op) else { bail!(Unsupported, "the op of {node} is not supported") };
        let len = self.look().graph_at(depth).len();
        ensure!(node.predecessors().all(|before| before.index() < len), Graph, "an edge of {node} ends at no node");
        let types = node.inputs.iter().map(|&port| self.ty(self.look().value_at(depth, port)));
        let types = types.collect::<Result<Vec<_>>>()?;
        let old = self.look().node(value)?.clone();
        // What was derived for the old node is derived again.
        let lists = op.signature.inputs.iter().chain(&op.signature.outputs).filter(|arg| arg.is_variadic());
        for name in lists.filter_map(|arg| if let ArgType::List(name) = arg.dtype { Some(name) } else { None }) {
            node.attrs.remove(name);
        }
        if node.attrs.get("output_shapes") == old.attrs.get("output_shapes") {
            node.attrs.remove("output_shapes");
        }
        infer::complete_inputs(&op.signature, &mut node.attrs, &types).map_err(|error| error.at_node(&node))?;
        let outputs = self.model.types.0.get_mut().check(op, &node, &types).map_err(|error| error.at_node(&node))?;
        infer::complete_outputs(&op.signature, &mut node.attrs, &outputs)?;
        self.swap(depth, id, node, outputs)
    }

    fn swap(&mut self, depth: usize, id: NodeId, node: Node, outputs: Arc<[Type]>) -> Result<()> {
        let old = self.graph_mut(depth).replace(id, Arc::new(node))?;
        match depth.checked_sub(1) {
            Some(block) => self.context.blocks[block].types[id.index()] = outputs,
            None => {
                self.model.types.0.get_mut().set(&self.model.graph, id, outputs);
                self.undo.push(Undo::Replaced(id, old));
            }
        }
        Ok(())
    }

    /// Gives a tensor's node exactly this name. A node that has it moves to the first free `name_1`, `name_2`...
    pub fn put(&mut self, name: &str, value: Value) -> Result<()> {
        check_name(name)?;
        ensure!(!name.is_empty(), InvalidArgument, "the name is empty");
        let depth = self.look().depth(value)?;
        self.atomically(|b| {
            if let Some(holder) = b.look().graph_at(depth).find(name).filter(|&holder| holder != value.port.node) {
                let other = b.graph_mut(depth).unique_name(name);
                b.set_name(b.look().value_at(depth, holder.output(0)), other)?;
            }
            b.set_name(value, name.into())
        })
    }

    /// Renames a tensor's node as [`Builder::op_named`] would have named it. An empty name changes nothing.
    pub fn rename(&mut self, name: &str, value: Value) -> Result<Value> {
        check_name(name)?;
        let depth = self.look().depth(value)?;
        let scoped = self.scoped_name(name);
        if !name.is_empty() && *self.look().node(value)?.name != *scoped {
            let name = self.graph_mut(depth).unique_name(&scoped);
            self.set_name(value, name)?;
        }
        Ok(value)
    }

    fn set_name(&mut self, value: Value, name: Arc<str>) -> Result<()> {
        let old = self.look().node(value)?;
        let outputs = self.look().output_types(value)?;
        let mut node = Node { name, ..Node::clone(old) };
        if old.is_variable() {
            node.attrs.set("shared_name", old.shared_name());
        }
        self.swap(self.look().depth(value)?, value.port.node, node, outputs)
    }

    /// Appends a tensor of the graph itself to a collection, which is made if there is none.
    pub fn collect(&mut self, collection: &str, value: Value) -> Result<()> {
        let port = self.look().port(value)?;
        self.model.collections.entry(collection.into()).or_default().push(port);
        self.undo.push(Undo::Collected(collection.into(), port));
        Ok(())
    }

    /// Names a way to call the graph. A variable among the outputs is read.
    pub fn define_signature(&mut self, name: &str, inputs: &[(&str, Value)], outputs: &[(&str, Value)]) -> Result<()> {
        ensure!(!self.model.signatures.contains_key(name), AlreadyExists, "there is already a signature \"{name}\"");
        let signature = self.outside(|b| {
            let mut signature = Signature::default();
            for (given, ends, is_fed) in
                [(inputs, &mut signature.inputs, true), (outputs, &mut signature.outputs, false)]
            {
                for &(key, value) in given {
                    let is_handle = b.ty(value)?.dtype == Some(DType::Resource);
                    ensure!(
                        !(is_fed && is_handle),
                        InvalidArgument,
                        "input \"{key}\" is a variable, which cannot be fed"
                    );
                    let value = b.read(value)?;
                    let end = Endpoint { port: b.look().port(value)?, dtype: b.dtype(value)?, shape: b.shape(value)? };
                    let replaced = ends.insert(key.into(), end);
                    ensure!(replaced.is_none(), AlreadyExists, "the key \"{key}\" is given twice");
                }
            }
            Ok(signature)
        })?;
        self.model.signatures.insert(name.into(), signature);
        self.undo.push(Undo::Signature(name.into()));
        Ok(())
    }
}
