//! Turns one scope into a function.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::function_builder::{Capture, FunctionBuilder, passed_on};
use super::{Action, Alias, Arg, ScopeNode, ScopeTable};
use base::error::{ErrorKind, Result, bail, ensure, error};
use base::limits;
use graph::{ArgDef, Attrs, Function, Node, Port};

/// What a scope's function returns.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum ScopeRole {
    /// The predicate, and then these outputs of its nodes.
    Condition(Vec<Arg>),
    /// The variables, which only a return changes.
    Body,
    /// The variables and any new ones. Without a return, the first are the last node's outputs.
    Branch,
}

/// A scope as a function of its variables and then its captures.
pub(super) struct ScopeFunction {
    pub function: Arc<Function>,
    pub captures: Vec<Capture>,
    /// Whether running it twice in a row is the same as running it once.
    pub repeatable: bool,
    /// Whether its arguments are wrong, so that running it only gives that error.
    pub invalid: bool,
    /// How deep scopes nest in it, itself included.
    depth: usize,
}

impl ScopeFunction {
    /// Adds a call on `variables` to `builder`, and gives its results. `exports` has the captures that it lacks.
    pub fn call(
        &self,
        builder: &mut FunctionBuilder,
        variables: &[Port],
        exports: &HashMap<Arg, Port>,
    ) -> Result<Vec<Port>> {
        let mut inputs = variables.to_vec();
        for capture in &self.captures {
            match exports.get(&capture.arg) {
                Some(&port) => inputs.push(port),
                None => inputs.push(builder.capture(*capture)?),
            }
        }
        let attrs = Attrs::new().with("f", self.function.clone());
        let call = builder.add_generated(&self.function.name, "StatefulPartitionedCall", &inputs, attrs)?.node;
        // A loop need not carry a variable that is seen to pass through.
        let result = |k| passed_on(&self.function, k).map_or(call.output(k), |param| inputs[param]);
        Ok((0..self.function.results.len()).map(result).collect())
    }
}

pub(super) struct Converter<'a> {
    pub table: &'a ScopeTable,
    functions: HashMap<(i32, usize, ScopeRole), Rc<ScopeFunction>>,
    /// The scopes that are being converted, outermost first, each with the greatest depth of those that it runs.
    open: Vec<(i32, usize)>,
}

/// The name of a scope's node in its function, which is what messages call it.
fn node_name(scope: i32, node: i32) -> String {
    format!("{node} of scope {scope}")
}

impl<'a> Converter<'a> {
    pub fn new(table: &'a ScopeTable) -> Self {
        Self { table, functions: HashMap::default(), open: Vec::new() }
    }

    pub fn function(&mut self, scope: i32, variables: usize) -> Result<(Function, Vec<Arg>)> {
        let converted = self.function_of(scope, variables, ScopeRole::Branch)?;
        Ok((Function::clone(&converted.function), converted.captures.iter().map(|capture| capture.arg).collect()))
    }

    /// A scope's function, which is made once however many nodes run it.
    pub fn function_of(&mut self, scope: i32, variables: usize, role: ScopeRole) -> Result<Rc<ScopeFunction>> {
        ensure!(self.open.iter().all(|open| open.0 != scope), Graph, "scope {scope} reaches itself");
        let key = (scope, variables, role);
        let known = self.functions.get(&key).cloned();
        let most = limits::SCOPE_NESTING;
        let depth = self.open.len() + known.as_ref().map_or(1, |converted| converted.depth);
        ensure!(depth <= most, Limit, "at scope {scope}, scopes nest deeper than the limit of {most}");
        let converted = match known {
            Some(converted) => converted,
            None => {
                self.open.push((scope, 0));
                let converted = self.convert(scope, variables, &key.2);
                let (_, deepest) = self.open.pop().unwrap_or_default();
                let converted = Rc::new(ScopeFunction { depth: 1 + deepest, ..converted? });
                self.functions.entry(key).or_insert(converted).clone()
            }
        };
        if let Some((_, deepest)) = self.open.last_mut() {
            *deepest = converted.depth.max(*deepest);
        }
        Ok(converted)
    }

    fn convert(&mut self, scope: i32, variables: usize, role: &ScopeRole) -> Result<ScopeFunction> {
        let nodes = self.table.nodes(scope)?;
        let start = || FunctionBuilder::new(format!("scope {scope}"), variables, &[]);
        let mut builder = start()?;
        let mut outputs = Vec::new();
        // Wrong arguments are an error of the run that reaches them, so they must not fail the conversion.
        let invalid = |name: &str, cause: &str| {
            let mut builder = start()?;
            let never = builder.add(name, Node::INVALID, &[], Attrs::new().with("message", cause))?.output(0);
            let count = if let ScopeRole::Condition(exports) = role { 1 + exports.len() } else { variables.max(1) };
            let function = Arc::new(builder.finish(vec![never; count]));
            Ok(ScopeFunction { function, captures: Vec::new(), repeatable: true, invalid: true, depth: 0 })
        };
        for node in nodes {
            let name = node_name(scope, node.id);
            let first_capture = builder.captures.len();
            let added = self.add(&mut builder, &name, node);
            match added.and_then(|ports| self.check_captures(scope, &builder.captures[first_capture..]).map(|()| ports))
            {
                Err(error) if error.kind() == ErrorKind::InvalidArgument => return invalid(&name, error.message()),
                ports => outputs = ports?,
            }
            for (index, &port) in outputs.iter().enumerate() {
                let arg = Arg::new(node.id, index as i32);
                builder.values.insert(arg, port);
                if node.kept {
                    builder.write(&name, "_Keep", &self.table.key(arg), port)?;
                }
            }
        }
        let last = nodes.last();
        let results = match results(&builder, role, last, outputs) {
            Ok(results) => results,
            Err(error) => {
                let name = last.map_or(format!("scope {scope}"), |node| node_name(scope, node.id));
                return invalid(&name, error.message());
            }
        };
        let captures = builder.captures.clone();
        let repeatable = nodes.iter().all(is_repeatable);
        Ok(ScopeFunction {
            function: Arc::new(builder.finish(results)),
            captures,
            repeatable,
            invalid: false,
            depth: 0,
        })
    }

    /// Fails unless each is of another scope.
    fn check_captures(&self, scope: i32, captures: &[Capture]) -> Result<()> {
        for Capture { arg, .. } in captures {
            let Some(owner) = self.table.owner(arg.id) else {
                bail!(InvalidArgument, "it reads {arg}, but no scope has a node {}", arg.id)
            };
            ensure!(owner != scope, InvalidArgument, "it reads {arg}, which is no output of an earlier node");
        }
        Ok(())
    }

    /// Adds a node, and gives its outputs.
    fn add(&mut self, builder: &mut FunctionBuilder, name: &str, node: &ScopeNode) -> Result<Vec<Port>> {
        let defs = if let Action::Op(alias, _) = &node.action { &alias.signature.inputs[..] } else { &[] };
        let mut defs = defs.iter().take_while(|def| !def.is_variadic());
        let mut inputs = Vec::new();
        for &arg in &node.args {
            let takes_handle = defs.next().is_some_and(ArgDef::is_handle);
            inputs.push(match arg.id {
                0 => *builder.variables.get(arg.index as usize).ok_or_else(|| {
                    error!(InvalidArgument, "it reads {arg}, but there are {} variables", builder.variables.len())
                })?,
                1.. => builder.capture(Capture { arg, reader: node.id })?,
                _ if takes_handle => builder.handle(name, &self.table.key(arg))?,
                _ => builder.read(name, &self.table.key(arg))?,
            });
        }
        match &node.action {
            Action::Return => Ok(inputs),
            Action::Nested(logic) => logic.add(self, builder, name, &inputs),
            Action::Op(alias, attrs) => {
                add_op(builder, name, *alias, inputs, attrs).map_err(|error| error!(InvalidArgument, "{error}"))
            }
        }
    }
}

fn add_op(
    builder: &mut FunctionBuilder,
    name: &str,
    alias: Alias,
    inputs: Vec<Port>,
    attrs: &Attrs,
) -> Result<Vec<Port>> {
    let count = alias.signature.output_count(attrs, inputs.len())?;
    let id = alias.add(builder, name, inputs, attrs)?;
    let is_ref = |index: usize| alias.signature.outputs.get(index).is_some_and(|output| output.is_ref);
    (0..count).map(|k| if is_ref(k) { builder.snapshot(name, id.output(k)) } else { Ok(id.output(k)) }).collect()
}

fn is_repeatable(node: &ScopeNode) -> bool {
    match &node.action {
        _ if node.kept => false,
        Action::Return => true,
        Action::Nested(_) => false,
        Action::Op(Alias { signature, .. }, _) => {
            let makes_handle = signature.outputs.iter().any(ArgDef::is_handle);
            !(makes_handle || ops::find(signature.name).is_some_and(|op| op.writes || op.resource.is_some()))
        }
    }
}

/// What a scope returns, given its last node and that node's outputs.
fn results(
    builder: &FunctionBuilder,
    role: &ScopeRole,
    last: Option<&ScopeNode>,
    mut outputs: Vec<Port>,
) -> Result<Vec<Port>> {
    let given = outputs.len();
    let held = builder.variables.len();
    match role {
        ScopeRole::Condition(exports) => {
            ensure!(given > 0, Graph, "a condition must end in a node that has an output");
            outputs.truncate(1);
            for arg in exports {
                let missing = || error!(Graph, "{arg} is read, but node {} has no such output", arg.id);
                outputs.push(*builder.values.get(arg).ok_or_else(missing)?);
            }
            return Ok(outputs);
        }
        ScopeRole::Body if !last.is_some_and(|node| matches!(node.action, Action::Return)) => outputs.clear(),
        ScopeRole::Body => {
            ensure!(given <= held, Graph, "it returns {given} values, but the loop has {held} variables")
        }
        ScopeRole::Branch => {}
    }
    outputs.extend(builder.variables.iter().skip(outputs.len()));
    Ok(outputs)
}
