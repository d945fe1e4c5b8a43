//! Cuts a joint function in two, and decides which forward values are kept for the backward half.

use foldhash::{HashMap, HashSet};

use super::joint::JointFunction;
use super::{contains, is_pure, trips};
use crate::infer::Type;
use crate::train::copies::origin;
use base::error::{Result, ensure};
use base::tensor::DType;
use graph::{Function, Graph, NodeId, Port};

/// Where a parameter of the backward half comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// The gradient of this result.
    Seed(usize),
    /// This argument.
    Input(usize),
    /// The value of the variable that this argument is.
    Read(usize),
    /// This loop variable, to which each trip adds the given step.
    Counter(usize, i64),
    /// This one of the kept values.
    Kept(usize),
}

pub struct Halves {
    /// The function as it was, apart from its own scopes. It still holds the nodes of the other half.
    pub forward: Function,
    /// The tensors of `forward` that must be kept.
    pub kept: Vec<(Port, Type)>,
    pub backward: Function,
    pub needs: Vec<Need>,
}

/// On how much a forward value depends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Constant,
    Arguments,
    Counters,
    Anything,
}

struct Partitioner<'a> {
    joint: &'a mut JointFunction,
    graph: Graph,
    is_forward: Vec<bool>,
    levels: Vec<Level>,
    /// The nodes whose values the backward half can have without their being kept or computed.
    given: HashMap<NodeId, Need>,
}

impl Halves {
    pub fn new(joint: &mut JointFunction) -> Result<Self> {
        let whole = joint.function.clone();
        let order = whole.order(|_| false)?;
        let mut is_seeded = vec![false; whole.graph.len()];
        for id in &whole.params[joint.args..] {
            is_seeded[id.index()] = true;
        }
        for &id in &order {
            is_seeded[id.index()] |= whole.graph[id].predecessors().any(|before| is_seeded[before.index()]);
        }
        let mut forward = whole.clone();
        forward.params.truncate(joint.args);
        forward.results.truncate(joint.results);
        forward.effects.retain(|id| !is_seeded[id.index()]);

        let is_forward = forward.needed();
        let levels = vec![Level::Anything; whole.graph.len()];
        let mut partitioner = Partitioner { joint, graph: whole.graph, is_forward, levels, given: HashMap::default() };
        partitioner.classify(&order);
        let gradients = &whole.results[forward.results.len()..];
        partitioner.cut(forward, gradients)
    }
}

impl Partitioner<'_> {
    fn classify(&mut self, order: &[NodeId]) {
        let writers = self
            .graph
            .iter()
            .filter(|(id, node)| self.is_forward[id.index()] && contains(node, ops::OpInfo::writes_variable));
        let touched = writers.flat_map(|(_, node)| &node.inputs).map(|&port| self.joint.ty(port));
        let written: HashSet<Type> = touched.filter(Type::is_variable).map(|ty| ty.read()).collect();
        // Two handles may mean one variable, unless they hold different types.
        let may_change = |ty: Type| {
            let fits = |other: &Type| other.dtype.zip(ty.dtype).is_none_or(|(a, b)| a == b);
            written.iter().any(|other| fits(other) && other.shape.merge(&ty.shape).is_some())
        };
        for (k, id) in self.joint.function.params.clone().into_iter().enumerate() {
            let ty = self.joint.ty(id.output(0));
            let (level, need) = match k.checked_sub(self.joint.args) {
                Some(result) => (Level::Anything, Some(Need::Seed(result))),
                None if ty.is_ref && may_change(ty.read()) => (Level::Anything, None),
                None if self.joint.is_invariant(k) => (Level::Arguments, Some(Need::Input(k))),
                None => match trips::step(self.joint, k) {
                    Some(step) => (Level::Counters, Some(Need::Counter(k, step))),
                    None => (Level::Anything, None),
                },
            };
            self.levels[id.index()] = level;
            self.is_forward[id.index()] = true;
            if let Some(need) = need {
                self.given.insert(id, need);
            }
        }
        for &id in order.iter().filter(|&&id| *self.graph[id].op != *Function::PARAM) {
            let node = &self.graph[id];
            let first = node.inputs.first().map(|&port| origin(&self.graph, port));
            if let ("ReadVariableOp", Some(k)) = (&*node.op, first.and_then(|handle| self.joint.param(handle)))
                && !may_change(self.joint.ty(id.output(0)))
            {
                self.given.insert(id, Need::Read(k));
                self.levels[id.index()] = Level::Arguments;
            } else if is_pure(node) {
                let levels = node.inputs.iter().map(|port| self.levels[port.node.index()]);
                self.levels[id.index()] = levels.max().unwrap_or(Level::Constant);
            }
            // A list's length is far cheaper to keep than the list.
            self.is_forward[id.index()] |=
                &*node.op == "TensorListLength" && self.is_forward[node.inputs[0].node.index()];
        }
    }

    /// Whether the backward half computes a tensor itself.
    fn is_computed(&mut self, port: Port) -> bool {
        let node = &self.graph[port.node];
        let is_cheap = match self.levels[port.node.index()] {
            Level::Constant => true,
            Level::Arguments => self.joint.is_loop || &*node.op == "TensorListLength",
            Level::Counters => self.joint.ty(port).dtype.is_some_and(DType::is_integer),
            Level::Anything => false,
        };
        !self.is_forward[port.node.index()] || is_cheap && !self.given.contains_key(&port.node)
    }

    /// The tensor that stands for `port`. An Identity that reads a reference is no mere copy.
    fn resolve(&mut self, port: Port) -> Port {
        let first = origin(&self.graph, port);
        if self.joint.ty(first).is_ref { port } else { first }
    }

    fn cut(mut self, forward: Function, gradients: &[Port]) -> Result<Halves> {
        let gradients: Vec<Port> = gradients.iter().map(|&port| self.resolve(port)).collect();
        let mut pending = gradients.clone();
        let mut seen = HashSet::default();
        let mut visited = HashSet::default();
        let mut feeds = Vec::new();
        let mut needs = Vec::new();
        let mut kept = Vec::new();
        let mut rewired = self.graph.clone();
        while let Some(port) = pending.pop() {
            if !seen.insert(port) {
                continue;
            }
            if !self.is_computed(port) {
                feeds.push(port);
                if let Some(&need) = self.given.get(&port.node) {
                    needs.push(need);
                } else {
                    needs.push(Need::Kept(kept.len()));
                    kept.push((port, self.joint.ty(port)));
                }
            } else if visited.insert(port.node) {
                let node = rewired.node_mut(port.node);
                node.controls.clear();
                for input in &mut node.inputs {
                    *input = self.resolve(*input);
                }
                pending.extend(&node.inputs);
            }
        }
        for (port, ty) in &kept {
            let is_plain = ty.dtype.is_some_and(|dtype| dtype != DType::Resource);
            ensure!(is_plain, Unsupported, "it needs {}, which cannot leave its scope", self.graph[port.node]);
        }
        Ok(Halves { forward, kept, backward: Function::extract(&rewired, &feeds, &gradients, &[])?, needs })
    }
}
