//! Eager mode: each node is computed as it is added, by a plan of that one op, cached for the next like it.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Builder, BuilderState, Lookup, Value};
use crate::infer::Type;
use crate::state::{Outputs, Plan, State};
use base::cache::Cache;
use base::error::{Result, bail, ensure, error};
use base::tensor::Tensor;
use graph::{Attrs, Function, Graph, Node, NodeId, Port, with_nested};
use ops::{OpInfo, Resource};

/// The value of each output of a node. A handle, a list and a string have none: their producers run again when needed.
type OutputValues = SmallVec<[Option<Tensor>; 1]>;

/// The values of the nodes that have run, and the plans that ran them.
#[derive(Default)]
pub(super) struct EagerState {
    values: Vec<Option<OutputValues>>,
    /// The variables that each loop, branch or call has read, with their versions then.
    reads: BTreeMap<NodeId, Vec<(String, Option<u64>)>>,
    /// Only the holder of the graph's write lock uses it. The mutex makes it `Sync`.
    plans: Mutex<EagerPlans>,
}

impl Clone for EagerState {
    fn clone(&self) -> Self {
        Self { values: self.values.clone(), reads: self.reads.clone(), plans: Mutex::default() }
    }
}

#[derive(Default)]
struct EagerPlans {
    /// What they run against.
    state: Option<State>,
    entries: Cache<u64, CachedPlan>,
}

/// A plan of one op, with all that it depends on.
struct CachedPlan {
    op: &'static OpInfo,
    attrs: Attrs,
    inputs: Vec<Type>,
    /// The nodes of the inputs that are variables.
    variables: Vec<Arc<Node>>,
    outputs: Arc<[Type]>,
    plan: Plan,
}

/// The plans of ops on more bytes than this are not cached, since each holds memory for its outputs.
const MOST_CACHED_BYTES: usize = 1 << 22;

impl EagerState {
    fn keep(&mut self, id: NodeId, values: OutputValues) {
        self.values.resize(id.index(), None);
        self.values.push(Some(values));
    }

    pub fn truncate(&mut self, nodes: usize) {
        self.values.truncate(nodes);
        self.reads.split_off(&NodeId(nodes as u32));
    }

    fn has_run(&self, id: NodeId) -> bool {
        self.values.get(id.index()).is_some_and(Option::is_some)
    }

    fn get<'a>(&'a self, graph: &'a Graph, port: Port) -> Option<&'a Tensor> {
        match self.values.get(port.node.index()) {
            Some(Some(values)) => values.get(port.index as usize)?.as_ref(),
            _ => graph[port.node].constant().filter(|value| port.index == 0 && value.dtype().size() > 0),
        }
    }
}

fn is_plain(ty: &Type) -> bool {
    !ty.is_ref && ty.dtype.is_none_or(|dtype| dtype.size() > 0)
}

/// Whether running a node a second time changes nothing, and gives what the first time gave.
fn is_repeatable(node: &Node) -> bool {
    // An array or a stack would be made anew, without what was written to it.
    let is_array = ops::find(&node.op).is_some_and(|op| op.resource == Some(Resource::Array));
    !is_array && !with_nested([node]).any(|inner| ops::find(&inner.op).is_some_and(OpInfo::changes_state))
}

/// `last` and the ancestors that it needs as a function of those that have a `known` value, which it also gives.
fn extract<'a>(
    graph: &'a Graph,
    last: &Node,
    fetches: impl Iterator<Item = usize>,
    known: impl Fn(Port) -> Option<&'a Tensor>,
    has_run: impl Fn(NodeId) -> bool,
) -> Result<(Function, Vec<Tensor>)> {
    let mut function = Function::default();
    let mut feeds = Vec::new();
    let mut ids = HashMap::default();
    let mut order = Vec::new();
    let mut pending = vec![last];
    while let Some(node) = pending.pop() {
        order.push(node);
        let inputs = node.inputs.iter().filter(|&&port| known(port).is_none()).map(|port| port.node);
        for id in inputs.chain(node.controls.iter().copied().filter(|&id| !has_run(id))) {
            if let std::collections::hash_map::Entry::Vacant(slot) = ids.entry(id) {
                let is_sound = !has_run(id) || is_repeatable(&graph[id]);
                ensure!(
                    is_sound,
                    Unsupported,
                    "{} cannot run again for a list or an array, as eager mode needs",
                    graph[id]
                );
                let bare = Node::new(graph[id].name.clone(), graph[id].op.clone(), &[], graph[id].attrs.clone());
                slot.insert(function.graph.add(bare)?);
                pending.push(&graph[id]);
            }
        }
    }
    let name = function.graph.unique_name(&last.name);
    let own = function.graph.add(Node::new(name, last.op.clone(), &[], last.attrs.clone()))?;
    for (position, node) in order.into_iter().enumerate() {
        let id = if position == 0 { own } else { function.graph.find(&node.name).unwrap_or(own) };
        for &port in &node.inputs {
            let input = match known(port) {
                Some(value) => {
                    feeds.push(value.clone());
                    let name = function.graph.unique_name("input");
                    function.add_param(&name, Attrs::new())?
                }
                None => Port { node: ids[&port.node], ..port },
            };
            function.graph.node_mut(id).inputs.push(input);
        }
        function.graph.node_mut(id).controls = node.controls.iter().filter_map(|id| ids.get(id).copied()).collect();
    }
    function.results = fetches.map(|index| own.output(index)).collect();
    function.effects = vec![own];
    Ok((function, feeds))
}

/// Runs a plan that fetches the plain ones of `outputs`, and gives all their values.
fn run(plan: &mut Plan, feeds: &[&Tensor], outputs: &[Type]) -> Result<OutputValues> {
    let mut values = OutputValues::new();
    plan.run_with(feeds, &mut |results: Outputs<'_>| {
        let mut fetch = 0;
        for ty in outputs {
            if is_plain(ty) {
                values.push(Some(results.get(fetch)?.to_tensor()?));
                fetch += 1;
            } else {
                values.push(None);
            }
        }
        Ok(())
    })?;
    Ok(values)
}

/// The types that the values have, where there are values.
fn refined(outputs: &Arc<[Type]>, values: &OutputValues) -> Arc<[Type]> {
    let is_exact = |(ty, value): (&Type, &Option<Tensor>)| {
        value.as_ref().is_none_or(|value| ty.shape.sizes() == Some(bytemuck::cast_slice(value.shape())))
    };
    if outputs.iter().zip(values).all(is_exact) {
        return outputs.clone();
    }
    outputs.iter().zip(values).map(|(ty, value)| value.as_ref().map_or_else(|| ty.clone(), Type::of)).collect()
}

impl<'a> Lookup<'a> {
    /// Whether eager mode is on.
    pub fn is_eager(self) -> bool {
        self.model.part::<BuilderState>().is_some_and(|builder_state| builder_state.is_eager)
    }

    /// The value of a constant, or of a tensor that was computed eagerly.
    fn known_value(self, value: Value) -> Result<Option<&'a Tensor>> {
        let builder_state = self.model.part::<BuilderState>().filter(|_| self.port(value).is_ok());
        let constant = self.node(value)?.constant().filter(|_| value.port.index == 0);
        Ok(constant.or_else(|| builder_state?.eager.get(&self.model.graph, value.port)))
    }

    /// The value of a constant or an eager tensor, or what a variable holds now in `state`. Any other tensor of the graph
    /// is computed for the call, and must need no placeholder.
    pub fn eval(self, state: &State, value: Value) -> Result<Tensor> {
        if let Some(known) = self.known_value(value)? {
            return Ok(known.clone());
        }
        let port = self.port(value)?;
        // An output that its node lacks has no type.
        self.ty(value)?;
        let node = &self.model.graph[port.node];
        if node.is_variable() {
            return variable_value(state, node);
        }
        let (function, feeds) = self.extract(node, &mut std::iter::once(port.index as usize))?;
        let feeds: Vec<_> = feeds.iter().map(Tensor::view).collect();
        Plan::inner(&state.detached(), function).run(&feeds)?.get(0)?.to_tensor()
    }

    fn extract(self, node: &Node, fetches: &mut dyn Iterator<Item = usize>) -> Result<(Function, Vec<Tensor>)> {
        let graph = &self.model.graph;
        let store = self.model.part::<BuilderState>().map(|builder_state| &builder_state.eager);
        extract(graph, node, fetches, |port| store?.get(graph, port), |id| store.is_some_and(|store| store.has_run(id)))
    }

    /// Runs a node and all that it needs from the start, whatever has run before.
    pub(super) fn run_again(self, state: &State, id: NodeId) -> Result<()> {
        let graph = &self.model.graph;
        let (function, _) = extract(graph, &graph[id], 0..0, |_| None, |_| false)?;
        Plan::inner(&state.detached(), function).run(&[]).map(drop)
    }
}

fn variable_value(state: &State, variable: &Node) -> Result<Tensor> {
    let key = variable.variable_key();
    state.variables().get(&key).ok_or_else(|| error!(Uninitialised, "variable \"{key}\" is uninitialised"))
}

impl Builder<'_> {
    /// Turns eager mode on or off. While it is on, each op is computed as it is added, and a loop or a branch when it
    /// ends. The nodes and their values stay until [`Builder::rewind`] or [`State::reset`].
    pub fn set_eager(&mut self, is_eager: bool) {
        self.builder_state_mut().is_eager = is_eager;
    }

    pub(super) fn runs_at_once(&self) -> bool {
        self.depth() == 0 && self.look().is_eager()
    }

    /// Short for [`Lookup::eval`].
    pub fn eval(&self, value: Value) -> Result<Tensor> {
        self.look().eval(self.state, value)
    }

    /// Notes that a node has run, and gave these values.
    pub(super) fn keep_values(&mut self, id: NodeId, values: OutputValues) {
        let graph = &self.model.graph;
        if graph[id].functions().next().is_some() {
            let inputs = graph[id].inputs.iter().map(|port| &graph[port.node]);
            let variables = with_nested([&graph[id]]).chain(inputs).filter(|node| node.is_variable());
            let keys = variables.map(|variable| variable.variable_key().into_owned());
            let reads = keys.map(|key| (key.clone(), self.version_of(&key))).collect();
            self.builder_state_mut().eager.reads.insert(id, reads);
        }
        self.builder_state_mut().eager.keep(id, values);
    }

    fn version_of(&self, key: &str) -> Option<u64> {
        self.values().get(key).map(|value| value.version())
    }

    /// Fails if a loop, a branch or a call that has run would now see other values of its variables.
    pub(crate) fn check_can_run_again(&self, id: NodeId) -> Result<()> {
        let reads = self.builder_state().and_then(|state| state.eager.reads.get(&id));
        if let Some((key, _)) = reads.into_iter().flatten().find(|(key, version)| self.version_of(key) != *version) {
            let node = &self.model.graph[id];
            bail!(
                Unsupported,
                "in eager mode {node} would have to run again, and variable \"{key}\" has changed since"
            );
        }
        Ok(())
    }

    /// Checks and computes a node that is about to be added.
    pub(super) fn run_new(
        &mut self,
        op: &'static OpInfo,
        node: &Node,
        inputs: &[Type],
    ) -> Result<(Arc<[Type]>, Option<OutputValues>)> {
        if let Some((outputs, values)) = self.run_cached(op, node, inputs)? {
            return Ok((outputs, Some(values)));
        }
        let is_input = matches!(&*node.op, "Placeholder" | "PlaceholderV2");
        ensure!(!is_input, InvalidArgument, "in eager mode nothing can be fed; use a constant");
        let outputs = self.model.types.0.get_mut().check(op, node, inputs)?;
        let is_lazy = !outputs.is_empty() && !outputs.iter().any(is_plain) && !inputs.iter().any(Type::is_variable);
        if is_lazy || node.constant().is_some() {
            return Ok((outputs, None));
        }
        let (function, feeds) =
            self.look().extract(node, &mut (0..outputs.len()).filter(|&index| is_plain(&outputs[index])))?;
        for id in function.graph.iter().filter_map(|(_, needed)| self.model.graph.find(&needed.name)) {
            self.check_can_run_again(id)?;
        }
        let mut plan = Plan::inner(&self.state.detached(), function);
        let values = run(&mut plan, &feeds.iter().collect::<Vec<_>>(), &outputs)?;
        Ok((refined(&outputs, &values), Some(values)))
    }

    /// Computes a node whose inputs are all values or variables, through a cached plan.
    fn run_cached(
        &self,
        op: &'static OpInfo,
        node: &Node,
        inputs: &[Type],
    ) -> Result<Option<(Arc<[Type]>, OutputValues)>> {
        let Some(BuilderState { eager: store, .. }) = self.builder_state() else { return Ok(None) };
        let graph = &self.model.graph;
        let is_ready = |&id: &NodeId| store.has_run(id);
        if inputs.is_empty() || node.functions().next().is_some() || !node.controls.iter().all(is_ready) {
            return Ok(None);
        }
        let mut feeds = SmallVec::<[&Tensor; 4]>::new();
        let mut variables = SmallVec::<[&Arc<Node>; 2]>::new();
        for &port in &node.inputs {
            match store.get(graph, port) {
                Some(value) => feeds.push(value),
                None if graph[port.node].is_variable() => variables.push(graph.shared(port.node)),
                None => return Ok(None),
            }
        }
        if let ("ReadVariableOp", [variable]) = (&*node.op, &variables[..]) {
            let value = variable_value(self.state, variable)?;
            return Ok(Some(([Type::of(&value).varying()].into(), [Some(value)].into())));
        }

        let plans = &mut *store.plans.lock();
        // A fork may inherit the plans of its parent.
        if plans.state.as_ref().is_none_or(|state| !std::ptr::eq(state.variables(), self.values())) {
            *plans = EagerPlans { state: Some(self.state.detached()), entries: Cache::default() };
        }
        let mut hasher = foldhash::fast::FixedState::default().build_hasher();
        (op.signature.name, &node.attrs).hash(&mut hasher);
        inputs.iter().for_each(|ty| ty.shape.hash(&mut hasher));
        variables.iter().for_each(|variable| variable.name.hash(&mut hasher));
        let key = hasher.finish();
        let fits = |cached: &&mut CachedPlan| {
            std::ptr::eq(cached.op, op)
                && cached.attrs == node.attrs
                && cached
                    .inputs
                    .iter()
                    .map(|ty| (ty.dtype, &ty.shape))
                    .eq(inputs.iter().map(|ty| (ty.dtype, &ty.shape)))
                && cached.variables.iter().map(Arc::as_ptr).eq(variables.iter().copied().map(Arc::as_ptr))
        };
        if let Some(cached) = plans.entries.get(&key).filter(fits) {
            let values = run(&mut cached.plan, &feeds, &cached.outputs)?;
            return Ok(Some((refined(&cached.outputs, &values), values)));
        }

        // The plan serves any values, so its types must not rest on these.
        let inputs: Vec<Type> = inputs.iter().map(Type::varying).collect();
        let outputs = self.model.types.0.lock().check(op, node, &inputs)?;
        if outputs.iter().any(|ty| !is_plain(ty) && !ty.is_ref) {
            return Ok(None);
        }
        let outputs: Arc<[Type]> = outputs.iter().map(Type::read).collect();
        let general = Node { name: node.op.plain().into(), ..node.clone() };
        let (function, _) = self.look().extract(&general, &mut (0..outputs.len()))?;
        let Some(state) = &plans.state else { bail!(Internal, "the plans have no state") };
        let mut plan = Plan::inner(&state.detached(), function);
        let values = run(&mut plan, &feeds, &outputs)?;
        let types = refined(&outputs, &values);
        if values.iter().flatten().map(|value| value.bytes().len()).sum::<usize>() <= MOST_CACHED_BYTES {
            let variables = variables.into_iter().cloned().collect();
            plans.entries.insert(
                key,
                CachedPlan { op, attrs: node.attrs.clone(), inputs, variables, outputs, plan },
                1,
            );
        }
        Ok(Some((types, values)))
    }

    /// Drops all but the first `nodes` nodes, with their values, so that an eager loop runs in bounded memory. Variables
    /// keep their values. It fails if one of those nodes is a variable, or is used by a node that stays or a signature.
    ///
    /// A build that fails later does not bring them back.
    pub fn rewind(&mut self, nodes: usize) -> Result<()> {
        let graph = &self.model.graph;
        ensure!(self.context.is_empty(), InvalidArgument, "a scope, a loop or a branch is open");
        ensure!(nodes <= graph.len(), InvalidArgument, "the graph has only {} nodes, not {nodes}", graph.len());
        let goes = |id: NodeId| id.index() >= nodes;
        let ends = self.model.signatures.values().flat_map(|own| own.inputs.values().chain(own.outputs.values()));
        let used =
            graph.iter().take(nodes).flat_map(|(_, node)| node.predecessors()).chain(ends.map(|end| end.port.node));
        let variables = graph.iter().skip(nodes).filter(|(_, node)| node.is_variable()).map(|(id, _)| id);
        if let Some(id) = used.chain(variables).find(|&id| goes(id)) {
            bail!(InvalidArgument, "{} cannot be dropped: it is a variable, or still in use", graph[id]);
        }
        self.model.collections.values_mut().for_each(|members| members.retain(|port| !goes(port.node)));
        self.model.imports.retain(|import| import.nodes.end <= nodes);
        self.truncate(nodes);
        self.model.begin_generation();
        Ok(())
    }
}
