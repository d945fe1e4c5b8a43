//! Turns a function into instructions by running it on symbols.
//!
//! Calls are inlined. Variables, stacks and arrays are cells whose contents are tracked here, so that the IR only
//! sees values: a loop that assigns a variable carries it, and a run reads variables first and writes them last.

pub(crate) mod arrays;
mod branch;
mod cells;
mod declared;
mod item;
mod joins;
pub(crate) mod lists;
pub(crate) mod objects;
mod repeat;
mod roles;

use std::sync::Arc;

pub use cells::{Binding, Stored, VariableSource};
pub use declared::DeclaredShape;
pub use item::{CellId, Item, Items, ReservedList, one};
pub use repeat::{Trip, check_loop, hands_back};
pub use roles::VariableRole;
use roles::{Downstream, FlowPosition, Trail, Upstream};

use self::arrays::{Arrays, push_arrays};
use self::lists::{Lists, is_list};
use super::{Call, LoweringRule, OpInfo};
use base::error::{Error, ErrorKind, Result, bail, ensure, error};
use base::limits::{self, Limit};
use base::tensor::{DType, Dims};
use graph::{ArgDef, ArgType, Attrs, Function, Node, Port};
use ir::{Builder, Deferral, Ty, Val, Vals};

/// The state of one lowering.
pub struct Lowering<'a> {
    pub b: &'a mut Builder,
    pub lists: Lists,
    pub(crate) arrays: Arrays,
    /// What each table's cell was declared as.
    pub(crate) tables: foldhash::HashMap<CellId, Arc<crate::tables::TableDecl>>,
    cells: cells::Cells<'a>,
    loops: repeat::Assigned,
    root: &'a Function,
    nesting: usize,
    lowered: usize,
    /// The node being lowered, after those whose functions it lies in, each with the number of its branch.
    callers: Vec<(Arc<Node>, usize)>,
    may_train: bool,
    /// That of the node being lowered.
    position: FlowPosition,
}

/// What a function became.
pub struct Lowered {
    pub results: Vec<Val>,
    /// The variables that it touches.
    pub bindings: Vec<Binding>,
}

/// Adds `function` on `args` to the builder's current block.
pub fn lower(b: &mut Builder, function: &Function, args: &[Val], variables: &dyn VariableSource) -> Result<Lowered> {
    let mut lowering = Lowering {
        b,
        lists: Lists::default(),
        arrays: Arrays::default(),
        tables: Default::default(),
        loops: Default::default(),
        cells: cells::Cells::new(variables),
        root: function,
        nesting: 0,
        lowered: 0,
        callers: Vec::new(),
        may_train: roles::may_train(function),
        position: FlowPosition {
            upstream: Upstream { feed: true, gradient: false },
            downstream: Downstream { fetch: true, gradient: false },
            ..FlowPosition::default()
        },
    };
    let items = lowering.function(function, &args.iter().map(|&arg| Item::Value(arg)).collect::<Items>())?;
    let fetch = |(item, &port): (&Item, &Port)| {
        let value = lowering.fetched(item).and_then(|value| {
            let (ty, dtype) = (lowering.b.ty(value), lowering.b.dtype(value));
            ensure!(!matches!(ty, Ty::List(_)), Unsupported, "it is a list; fetch what stacks it");
            ensure!(*ty == Ty::Any || dtype.size() > 0, Unsupported, "a tensor of {dtype} cannot be fetched");
            Ok(value)
        });
        value.map_err(|error| error.within(format_args!("fetch \"{}\"", function.graph.port_name(port))))
    };
    let results = items.iter().zip(&function.results).map(fetch).collect::<Result<_>>()?;
    Ok(Lowered { results, bindings: lowering.bindings()? })
}

impl Lowering<'_> {
    /// Inlines a function.
    pub fn function(&mut self, function: &Function, args: &[Item]) -> Result<Items> {
        let name = &function.name;
        let params = function.params.len();
        ensure!(args.len() == params, Graph, "function \"{name}\" takes {params} arguments, not {}", args.len());
        ensure!(self.nesting <= limits::NESTING, Limit, "scopes nest deeper than the limit of {}", limits::NESTING);
        let origin = self.b.origin.clone();
        self.nesting += 1;
        let outer_stacked = std::mem::take(&mut self.arrays.scope);
        let outer_cells = self.cells.begin_scope();
        let caller = self.position;
        let results = self.body(function, args);
        if results.is_err() {
            self.position = caller;
        }
        self.cells.end_scope(outer_cells);
        let stacked = std::mem::replace(&mut self.arrays.scope, outer_stacked);
        self.nesting -= 1;
        self.b.origin = origin;
        let results = results?;
        push_arrays(self, stacked)?;
        Ok(results)
    }

    fn body(&mut self, function: &Function, args: &[Item]) -> Result<Items> {
        let graph = &function.graph;
        let mut outputs: Vec<Option<Items>> = vec![None; graph.len()];
        for (param, arg) in function.params.iter().zip(args) {
            outputs[param.index()] = Some([arg.clone()].into());
        }
        let mut awaited = vec![false; graph.len()];
        for id in graph.iter().flat_map(|(_, node)| &node.controls) {
            awaited[id.index()] = true;
        }
        let at = |outputs: &[Option<Items>], port: Port| {
            let items = outputs[port.node.index()].as_deref().unwrap_or_default();
            let missing = || {
                error!(NotFound, "{} has {} outputs, so none is number {}", graph[port.node], items.len(), port.index)
            };
            items.get(port.index as usize).cloned().ok_or_else(missing)
        };
        let order = function.order(|node| super::find(&node.op).is_some_and(|op| op.writes))?;
        let mut trail = self.may_train.then(|| Trail::new(function, &order, self.position));
        for id in order {
            if outputs[id.index()].is_some() {
                continue;
            }
            let node = graph.shared(id);
            let mut inputs = node.inputs.iter().map(|&port| at(&outputs, port)).collect::<Result<Items>>()?;
            // An Identity of a reference shares the variable's memory, unless an edge fixes when it reads.
            if &*node.op == "Identity" && (awaited[id.index()] || !node.controls.is_empty()) {
                inputs = inputs.iter().map(|input| self.dereferenced(input)).collect::<Result<_>>()?;
            }
            if let Some(trail) = &trail {
                self.position = trail.position(id, &inputs);
            }
            outputs[id.index()] = Some(self.node(node, &inputs)?);
            if let Some(trail) = &mut trail {
                trail.record(id, self.position);
            }
        }
        if let Some(trail) = &trail {
            self.position = trail.caller();
        }
        if self.nesting == 1 {
            let targets = function.effects.iter().flat_map(|id| outputs[id.index()].iter().flatten());
            let values: Vals = targets.filter_map(Item::as_value).collect();
            self.b.push(self.b.block, ir::Op::Keep, &values, &[])?;
        }
        function.results.iter().map(|&port| at(&outputs, port)).collect()
    }

    fn node(&mut self, node: &Arc<Node>, inputs: &[Item]) -> Result<Items> {
        self.b.cancellation.check()?;
        self.lowered += 1;
        // A loop's body is lowered again until the types of its variables settle.
        Limit::Nodes.check(self.lowered / 4, "with its loops' types worked out, the graph")?;
        let Some(op) = super::find(&node.op) else { return Err(self.lacking(node)) };
        self.b.origin = [self.as_origin(node)].into();
        self.callers.push((node.clone(), 0));
        let outputs = self.dispatch(op, node, inputs);
        self.callers.pop();
        let outputs = outputs.and_then(|outputs| {
            self.b.add_checks()?;
            self.b.check_time()?;
            let values = outputs.iter().filter_map(Item::as_value);
            self.b.check_ranks(values).map(|()| outputs)
        });
        outputs.map_err(|error| match node.functions().next() {
            Some(_) if error.is_located() || error.kind() == ErrorKind::Unsupported => error,
            _ => self.b.describe(error, &inputs.iter().filter_map(Item::as_value).collect::<Vals>()).at_node(node),
        })
    }

    /// The node that its instructions are charged to. In a profile it has its whole path for a name.
    fn as_origin(&self, node: &Arc<Node>) -> Arc<Node> {
        if !self.b.profile || self.callers.is_empty() {
            return node.clone();
        }
        let name = graph::path_of(self.callers.iter().map(|(owner, _)| &**owner), node).into();
        Arc::new(Node { name, ..Node::clone(node) })
    }

    /// What tells the node being lowered from its namesakes in other functions, and from itself in other calls.
    pub fn node_path(&self) -> String {
        // The branches that are made from TensorFlow 1's frames differ from plan to plan, and their nodes' names are unique.
        let given = self.callers.iter().filter(|(node, _)| !(node.generated && &*node.op == "If"));
        let step = |(node, branch): &(Arc<Node>, usize)| match branch {
            0 => node.name.to_string(),
            branch => format!("{}:{branch}", node.name),
        };
        given.map(step).collect::<Vec<_>>().join("/")
    }

    /// Whether the node being lowered lies in a function, a loop or a branch.
    pub fn is_in_function(&self) -> bool {
        self.nesting > 1
    }

    /// Inlines one of the branches of the node being lowered.
    fn arm(&mut self, branches: &[&Arc<Function>], arm: usize, args: &[Item]) -> Result<Items> {
        if let Some((_, branch)) = self.callers.last_mut() {
            *branch = arm;
        }
        self.function(branches[arm], args)
    }

    /// One error for all the ops that the library lacks.
    fn lacking(&self, node: &Node) -> Error {
        let mut missing = super::missing(&self.root.graph);
        missing.insert(super::lacking(node), &node.name);
        let list: Vec<_> = missing.iter().map(|(op, name)| format!("{op} (node \"{name}\")")).collect();
        let advice = crate::parsing::images::tensor_to_feed(&self.root.graph)
            .map(|tensor| format!(". Images are not decoded here: feed their pixels as \"{tensor}\""));
        error!(Unsupported, "these ops are not supported: {}{}", list.join(", "), advice.unwrap_or_default())
    }

    /// Adds another op by name, for an op that is composed of others.
    pub fn op(&mut self, name: &str, attrs: Attrs, inputs: &[Item]) -> Result<Items> {
        let Some(op) = super::find(name) else { bail!(Internal, "there is no op {name}") };
        self.dispatch(op, &Arc::new(Node::new("", name, &[], attrs)), inputs)
    }

    fn dispatch(&mut self, op: &'static OpInfo, node: &Arc<Node>, inputs: &[Item]) -> Result<Items> {
        let signature = &op.signature;
        let outputs = match node.op.onnx() {
            Some(op) => crate::onnx::check(node, op)?,
            None => {
                signature.check_input_count(inputs.len())?;
                signature.output_count(&node.attrs, inputs.len())?
            }
        };
        // A gradient keeps the values of both branches, and makes zeros for them, though only one branch has run.
        if matches!(signature.name, "ZerosLike" | "TensorListSetItem" | "TensorListPushBack")
            && inputs.last() == Some(&Item::Never)
        {
            return Ok([inputs[0].clone()].into());
        }
        let holds_lists = || node.attrs.get("T") == Some(&DType::Variant.into()) || is_list(self, &inputs[0]);
        if let LoweringRule::Items(rule) = op.on_lists.filter(|_| holds_lists()).unwrap_or(op.rule) {
            return rule(self, &Call { node, signature, inputs, outputs });
        }
        self.apply_rule(op, node.clone(), inputs, outputs)
    }

    /// Inlined, its locals would stay on the stack for each level of nested functions.
    #[inline(never)]
    fn apply_rule(&mut self, op: &'static OpInfo, node: Arc<Node>, inputs: &[Item], outputs: usize) -> Result<Items> {
        let (rule, signature) = (op.rule, &op.signature);
        self.apply(inputs, outputs, op.effect, move |b, inputs| {
            let call = Call { node: &node, signature, inputs, outputs };
            let mut values = match rule {
                LoweringRule::One(rule) => [rule(b, &call)?].into_iter().collect(),
                LoweringRule::Many(rule) => rule(b, &call)?,
                LoweringRule::Items(_) => bail!(Internal, "a stateful rule cannot wait for the run"),
            };
            if node.op.onnx().is_some() {
                values.truncate(outputs);
            }
            Ok(values)
        })
    }

    /// Applies a rule on tensors to items, as [`Builder::apply`] does.
    pub fn apply(
        &mut self,
        inputs: &[Item],
        outputs: usize,
        effect: bool,
        rule: impl Fn(&mut Builder, &[Val]) -> Result<Vals> + Send + Sync + 'static,
    ) -> Result<Items> {
        let values = inputs.iter().map(|input| self.value(input)).collect::<Result<Vals>>()?;
        ensure!(values.iter().all(|&value| !matches!(self.b.ty(value), Ty::List(_))), DType, "an input is a list");
        let kind = if effect { Deferral::Effect } else { self.deferral(&values) };
        Ok(self.b.apply(&values, outputs, kind, rule)?.into_iter().map(Item::Value).collect())
    }

    /// Shapes drive the node that is being lowered if its signature has no index, size or axis that varies.
    fn deferral(&self, inputs: &[Val]) -> Deferral {
        if let Some(op) = self.b.origin.first().and_then(|node| node.op.onnx()) {
            let is_shape_driven = crate::onnx::is_shape_driven(op, inputs.iter().map(|&input| self.b.is_const(input)));
            return if is_shape_driven { Deferral::ShapeDriven } else { Deferral::ValueDriven };
        }
        let Some(op) = self.b.origin.first().and_then(|node| super::signature(&node.op)) else {
            return Deferral::ValueDriven;
        };
        let is_data = |arg: &ArgDef| matches!(arg.dtype, ArgType::Attr("T") | ArgType::Fixed(DType::Bool));
        let takes_data = op.inputs.len() == inputs.len()
            && op.inputs.iter().zip(inputs).all(|(arg, &input)| is_data(arg) || self.b.is_const(input));
        if takes_data && op.outputs.iter().all(is_data) { Deferral::ShapeDriven } else { Deferral::ValueDriven }
    }

    /// An item of one element as a scalar of `dtype` in the arena, such as an index. A bool is true when not zero.
    pub fn scalar(&mut self, item: &Item, dtype: DType) -> Result<Val> {
        let scalar = self.apply(std::slice::from_ref(item), 1, false, move |b, x| {
            ir::require!(b.count(x[0]).equals(1), Shape, "expected one element, not {}", Dims(&b.sizes(x[0])));
            let scalar = b.reshape(x[0], &[])?;
            Ok([b.cast(scalar, dtype)?].into_iter().collect())
        })?;
        let scalar = self.value(&scalar[0])?;
        self.b.convert(scalar, &Ty::tensor(dtype, &[]))
    }

    /// The predicate of `node`, which is an `If` or a `While`, as a bool in the arena.
    pub fn predicate(&mut self, node: &Node, item: &Item) -> Result<Val> {
        let truth = |b: &mut Builder, x: &[Val]| match (b.rank(x[0]), b.dtype(x[0])) {
            (0, DType::String) => {
                let empty = b.like(x[0], 0.0)?;
                Ok([b.map(kernels::Func::NotEqual, &[x[0], empty])?].into_iter().collect())
            }
            (0, _) => Ok(x.into()),
            _ => {
                let count = b.sized_scalar(DType::I64, b.count(x[0]))?;
                Ok([b.with(kernels::Func::NotEqual, count, 0.0)?].into_iter().collect())
            }
        };
        let mut element: Items = [item.clone()].into();
        if !node.tests_one_element() {
            element = self.apply(&element, 1, false, truth)?;
        }
        self.scalar(&element[0], DType::Bool).map_err(|error| error.within("the condition"))
    }

    /// Lowers code that a run may never reach. An error that depends on the data becomes an instruction that fails,
    /// and then there are no results.
    fn guarded<T>(&mut self, code: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        use ErrorKind::{Failed, InvalidArgument, Shape, Uninitialised};
        let block = self.b.block;
        match code(self) {
            Err(error) if matches!(error.kind(), InvalidArgument | Shape | Uninitialised | Failed) => {
                self.b.block = block;
                self.b.push(block, ir::Op::Fail(error), &[], &[])?;
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}
