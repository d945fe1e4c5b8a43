//! Turns a function, and the scopes in it, into a picture.
//!
//! A scope's parameters are not drawn: what reads one has an edge from the tensor that is passed. Only the variables
//! that a loop changes have boxes. A scope's results lead to the node that owns it, which gives them to the rest.

use foldhash::HashMap;

use super::values::TensorPath;
use super::{BoxKind, Edge, EdgeKind, Group, NodeBox, Picture, check_size, labels};
use crate::infer::{Type, Types};
use base::error::Result;
use base::limits;
use graph::{Attr, Function, Node, NodeId, Port};
use ops::onnx::{BodyInput, body_inputs};

/// A tensor, as the edges from it show it.
#[derive(Clone)]
struct EdgeSource {
    from: usize,
    label: String,
    operand: String,
}

/// Where a scope is drawn.
#[derive(Clone, Copy, Default)]
struct ScopeSite<'a> {
    group: usize,
    /// The nodes that own it and the scopes around it, outermost first.
    owners: &'a [NodeId],
    /// The start of its nodes' names that only repeats the owner's.
    prefix: &'a str,
    args: &'a [EdgeSource],
}

struct PictureBuilder<'a> {
    picture: Picture,
    groups: HashMap<(usize, String, bool), usize>,
    values: &'a HashMap<TensorPath, String>,
}

pub fn build(function: &Function, types: Types, values: &HashMap<TensorPath, String>) -> Result<Picture> {
    check_size(function)?;
    let picture = Picture { boxes: Vec::new(), edges: Vec::new(), groups: vec![Group::default()] };
    let mut builder = PictureBuilder { picture, groups: HashMap::default(), values };
    let results = builder.scope(function, types, ScopeSite::default())?;
    if !results.is_empty() {
        let sink = builder.add(NodeBox::new(BoxKind::Sink, 0, "out"));
        builder.join(&results, sink);
    }
    Ok(builder.picture)
}

fn kind(node: &Node) -> BoxKind {
    match &*node.op {
        _ if node.is_variable() => BoxKind::Variable,
        "Placeholder" | "PlaceholderV2" | "PlaceholderWithDefault" | Function::PARAM => BoxKind::Input,
        _ if node.constant().is_some() => BoxKind::Constant { generated: node.generated },
        "Const" => BoxKind::Constant { generated: node.generated },
        _ => BoxKind::Op { generated: node.generated },
    }
}

/// Whether a loop's body hands back one of its variables as it got it.
fn is_unchanged(body: &Function, variable: usize) -> bool {
    let copied =
        |port: &Port| body.graph[port.node].inputs.first().filter(|_| &*body.graph[port.node].op == "Identity");
    let mut copies = std::iter::successors(body.results.get(variable), |port| copied(port)).take(4);
    copies.any(|port| Some(&port.node) == body.params.get(variable))
}

impl PictureBuilder<'_> {
    fn add(&mut self, node_box: NodeBox) -> usize {
        self.picture.boxes.push(node_box);
        self.picture.boxes.len() - 1
    }

    fn add_edge(&mut self, source: &EdgeSource, to: usize, kind: EdgeKind) {
        self.picture.edges.push(Edge { from: source.from, to, kind, label: source.label.clone() });
    }

    /// Adds an edge from each of a box's inputs.
    fn join(&mut self, inputs: &[EdgeSource], to: usize) {
        for (position, source) in inputs.iter().enumerate() {
            self.add_edge(source, to, if position == 0 { EdgeKind::FirstInput } else { EdgeKind::OtherInput });
        }
    }

    /// The group of this title in `parent`, or `parent` itself if that lies as deep as groups go.
    fn group(&mut self, parent: usize, title: &str, is_default: bool) -> usize {
        let groups = &mut self.picture.groups;
        let depth = groups[parent].depth + 1;
        if depth > limits::NESTING {
            return parent;
        }
        *self.groups.entry((parent, title.into(), is_default)).or_insert_with(|| {
            groups.push(Group { title: title.into(), parent, depth, is_default, is_call_wrapper: false });
            groups.len() - 1
        })
    }

    /// The group of a node. One that owns scopes lies with them, in a group of its own name.
    fn group_of(&mut self, node: &Node, site: ScopeSite<'_>) -> usize {
        let path = match node.functions().next() {
            Some(callee) if node.generated && node.is_call() && !callee.name.is_empty() => &callee.name,
            Some(_) => &*node.name,
            None => node.name.trim_end_matches('/').rsplit_once('/').map_or("", |(scopes, _)| scopes),
        };
        let inner = path.strip_prefix(site.prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let titles = inner.filter(|_| node.name.contains('/')).unwrap_or(path).split('/').filter(|it| !it.is_empty());
        let mut group = site.group;
        for title in titles {
            group = self.group(group, title, false);
        }
        if group != site.group && node.scope_name().len() < node.name.len() && !node.generated {
            self.picture.groups[group].is_call_wrapper = true;
        }
        match group {
            0 => self.group(0, if kind(node) == BoxKind::Variable { "variable" } else { "program" }, true),
            group => group,
        }
    }

    /// Draws what a function needs, and gives its results.
    fn scope(&mut self, function: &Function, mut types: Types, site: ScopeSite<'_>) -> Result<Vec<EdgeSource>> {
        let graph = &function.graph;
        let needed = function.needed();
        let values = self.values;
        let passed: HashMap<NodeId, &EdgeSource> = function.params.iter().copied().zip(site.args).collect();
        let drawn = || graph.iter().filter(|(id, _)| needed[id.index()] && !passed.contains_key(id));
        let value = |port: Port| values.get(&(site.owners.to_vec(), port)).cloned();

        let mut boxes = vec![0; graph.len()];
        for (id, node) in drawn() {
            let mut node_box = NodeBox::new(kind(node), self.group_of(node, site), &labels::name(node));
            node_box.value = value(id.output(0)).or_else(|| labels::of_constant(node)).unwrap_or_default();
            boxes[id.index()] = self.add(node_box);
        }
        let source_of = |types: &mut Types, port: Port| match passed.get(&port.node) {
            Some(&source) => source.clone(),
            None => EdgeSource {
                from: boxes[port.node.index()],
                label: value(port).unwrap_or_else(|| labels::of_type(&types.get(graph, port))),
                operand: match graph[port.node].inputs.first().filter(|_| labels::is_plain_read(&graph[port.node])) {
                    Some(read) => passed
                        .get(&read.node)
                        .map_or_else(|| labels::operand(&graph[read.node], read.index), |it| it.operand.clone()),
                    None => labels::operand(&graph[port.node], port.index),
                },
            },
        };
        for (id, node) in drawn() {
            let to = boxes[id.index()];
            let inputs = Vec::from_iter(node.inputs.iter().map(|&port| source_of(&mut types, port)));
            let node_box = &mut self.picture.boxes[to];
            if let BoxKind::Op { .. } = node_box.kind {
                let operands: Vec<&str> = inputs.iter().map(|source| &*source.operand).collect();
                let infix = labels::infix(node, &operands);
                node_box.label = labels::op(node).into();
                node_box.is_identity = node.op.plain() == "Identity";
                node_box.hands_on = node_box.is_identity || &*node.op == "ReadVariableOp";
                node_box.writes = ops::find(&node.op).is_some_and(|op| op.writes) && node.functions().next().is_none();
                node_box.is_infix = infix.is_some();
                node_box.formula = infix.unwrap_or_else(|| labels::call(node, &operands));
            }
            if node.functions().next().is_none() {
                self.join(&inputs, to);
            } else {
                let given: Vec<Type> = match node.attrs.get("body") {
                    Some(_) if node.op.onnx().is_none() => types.outputs(graph, id).to_vec(),
                    _ => node.inputs.iter().map(|&port| types.get(graph, port)).collect(),
                };
                let group = node_box.group;
                let owners = &[site.owners, &[id]].concat();
                let site = ScopeSite { group, owners, prefix: &node.name, args: &inputs };
                match body_inputs(node) {
                    Some(roles) => self.onnx_loop(node, to, &roles, &types.of_body(node, &given), site)?,
                    None => self.owned_scopes(node, to, &given, site)?,
                }
            }
            for control in &node.controls {
                let from = passed.get(control).map_or(boxes[control.index()], |source| source.from);
                self.picture.edges.push(Edge { from, to, kind: EdgeKind::Control, label: String::new() });
            }
        }
        Ok(function.results.iter().map(|&port| source_of(&mut types, port)).collect())
    }

    /// As [`Self::owned_scopes`], for an ONNX node whose body's parameters have these roles and types.
    fn onnx_loop(
        &mut self,
        node: &Node,
        owner: usize,
        roles: &[BodyInput],
        types: &[Type],
        site: ScopeSite<'_>,
    ) -> Result<()> {
        let Some(Attr::Func(body)) = node.attrs.get("body") else { return Ok(()) };
        let mut args = Vec::new();
        let mut is_passed = vec![false; site.args.len()];
        for (number, (role, &param)) in roles.iter().zip(&body.params).enumerate() {
            let input = match *role {
                BodyInput::Number => None,
                BodyInput::Carried { input, .. } => input,
                BodyInput::Scanned(input) | BodyInput::Captured(input) => Some(input),
            };
            if let Some(input) = input {
                is_passed[input] = true;
            }
            if let BodyInput::Captured(input) = *role {
                args.push(site.args[input].clone());
                continue;
            }
            let from = self.add(NodeBox::new(BoxKind::Input, site.group, &body.graph[param].name));
            if let Some(input) = input {
                self.add_edge(&site.args[input], from, EdgeKind::FirstInput);
            }
            let label = types.get(number).map_or_else(String::new, labels::of_type);
            args.push(EdgeSource { from, label, operand: labels::operand(&body.graph[param], 0) });
        }
        let group = self.group(site.group, "body", false);
        let results = self.scope(body, Types::of_function(body, types), ScopeSite { group, args: &args, ..site })?;
        for (role, variable) in roles.iter().zip(&args) {
            if let BodyInput::Carried { result, .. } = *role {
                self.add_edge(&results[result], variable.from, EdgeKind::Back);
            }
        }
        let own = site.args.iter().zip(is_passed).filter(|(_, is_passed)| !is_passed).map(|(source, _)| source.clone());
        self.join(&Vec::from_iter(own.chain(results)), owner);
        Ok(())
    }

    /// Draws the scopes of a node, whose inputs are `site.args` and whose box is `owner`.
    fn owned_scopes(&mut self, node: &Node, owner: usize, types: &[Type], site: ScopeSite<'_>) -> Result<()> {
        let first_edge = self.picture.edges.len();
        let mut args = site.args.to_vec();
        let body = node.attrs.get("body").and_then(|body| body.functions().next());
        let mut changes = vec![false; args.len()];
        for (number, (arg, &param)) in args.iter_mut().zip(body.map_or(&[][..], |body| &body.params)).enumerate() {
            let Some(body) = body.filter(|body| !is_unchanged(body, number)) else { continue };
            let name = &body.graph[param].name;
            let label = labels::variable_name(&body.graph[param].name, &node.name);
            let from = self.add(NodeBox { label: label.into(), ..NodeBox::new(BoxKind::Input, site.group, name) });
            let operand = labels::shortened(label, 24);
            self.add_edge(arg, from, EdgeKind::FirstInput);
            let label = types.get(number).map_or_else(String::new, labels::of_type);
            *arg = EdgeSource { from, label, operand };
            changes[number] = true;
        }
        for (title, attr) in node.attrs.iter() {
            for (number, function) in attr.functions().enumerate() {
                let group = match attr {
                    _ if node.is_call() => site.group,
                    Attr::List(_) => self.group(site.group, &format!("branch {number}"), false),
                    _ => self.group(site.group, title.trim_end_matches("_branch"), false),
                };
                // A branch takes the inputs after the one that chooses it.
                let skipped = args.len().saturating_sub(function.params.len());
                let types = Types::of_function(function, types.get(skipped..).unwrap_or_default());
                let mut results = self.scope(function, types, ScopeSite { group, args: &args[skipped..], ..site })?;
                if title == "body" {
                    let carried = results.into_iter().zip(&args).zip(&changes);
                    results = Vec::new();
                    for ((next, variable), &changes) in
                        carried.filter(|((next, variable), _)| next.from != variable.from)
                    {
                        if changes {
                            self.add_edge(&next, variable.from, EdgeKind::Back);
                        }
                        results.push(next);
                    }
                }
                self.join(&results, owner);
            }
        }
        let read: foldhash::HashSet<usize> = self.picture.edges[first_edge..].iter().map(|edge| edge.from).collect();
        let chooses = |position: usize| position == 0 && body.is_none() && !node.is_call();
        for (position, source) in
            site.args.iter().enumerate().filter(|(at, source)| chooses(*at) || !read.contains(&source.from))
        {
            self.add_edge(source, owner, if position == 0 { EdgeKind::FirstInput } else { EdgeKind::OtherInput });
        }
        Ok(())
    }
}
