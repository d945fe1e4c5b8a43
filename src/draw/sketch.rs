//! Turns a function, and the scopes in it, into a picture.
//!
//! A scope's parameters are not drawn: what reads one has an edge from the tensor that is passed. Only the variables
//! that a loop changes have boxes. A scope's results lead to the node that owns it, which gives them to the rest.

use foldhash::HashMap;

use super::values::Place;
use super::{Edge, Group, Item, Link, Picture, Role, words};
use crate::infer::{Type, Types};
use base::error::{Result, ensure};
use base::limits;
use graph::{Attr, Function, Node, NodeId, Port};
use ops::onnx::{BodyInput, body_inputs};

/// A tensor, as the edges from it show it.
#[derive(Clone)]
struct Tap {
    from: usize,
    label: String,
    operand: String,
}

/// Where a scope is drawn.
#[derive(Clone, Copy, Default)]
struct Site<'a> {
    group: usize,
    /// The nodes that own it and the scopes around it, outermost first.
    owners: &'a [NodeId],
    /// The start of its nodes' names that only repeats the owner's.
    prefix: &'a str,
    args: &'a [Tap],
}

struct Sketch<'a> {
    picture: Picture,
    groups: HashMap<(usize, String, bool), usize>,
    values: &'a HashMap<Place, String>,
    visited: usize,
}

pub fn sketch(function: &Function, types: Types, values: &HashMap<Place, String>) -> Result<Picture> {
    let picture = Picture { boxes: Vec::new(), edges: Vec::new(), groups: vec![Group::default()] };
    let mut sketch = Sketch { picture, groups: HashMap::default(), values, visited: 0 };
    let results = sketch.scope(function, types, Site::default())?;
    if !results.is_empty() {
        let sink = sketch.add(Item::new(Role::Sink, 0, "out"));
        sketch.join(&results, sink);
    }
    Ok(sketch.picture)
}

pub fn is_call(node: &Node) -> bool {
    node.is_call()
}

pub fn check_size(nodes: usize, nesting: usize) -> Result<()> {
    let most = limits::PICTURE_NODES;
    ensure!(nodes <= most, Limit, "with each call drawn out the graph is past {most} nodes; choose fewer tensors");
    ensure!(nesting <= limits::NESTING, Limit, "scopes nest deeper than the limit of {}", limits::NESTING);
    Ok(())
}

fn role(node: &Node) -> Role {
    match &*node.op {
        _ if node.is_variable() => Role::Variable,
        "Placeholder" | "PlaceholderV2" | "PlaceholderWithDefault" | Function::PARAM => Role::Input,
        _ if node.constant().is_some() => Role::Constant { generated: node.generated },
        "Const" => Role::Constant { generated: node.generated },
        _ => Role::Op { generated: node.generated },
    }
}

/// Whether a loop's body hands back one of its variables as it got it.
fn is_unchanged(body: &Function, variable: usize) -> bool {
    let source =
        |port: &Port| body.graph[port.node].inputs.first().filter(|_| &*body.graph[port.node].op == "Identity");
    let mut copies = std::iter::successors(body.results.get(variable), |port| source(port)).take(4);
    copies.any(|port| Some(&port.node) == body.params.get(variable))
}

impl Sketch<'_> {
    fn add(&mut self, item: Item) -> usize {
        self.picture.boxes.push(item);
        self.picture.boxes.len() - 1
    }

    fn link(&mut self, tap: &Tap, to: usize, link: Link) {
        self.picture.edges.push(Edge { from: tap.from, to, link, label: tap.label.clone() });
    }

    /// Adds an edge from each of a box's inputs.
    fn join(&mut self, inputs: &[Tap], to: usize) {
        for (position, tap) in inputs.iter().enumerate() {
            self.link(tap, to, if position == 0 { Link::FirstInput } else { Link::OtherInput });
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
            groups.push(Group { title: title.into(), parent, depth, is_default });
            groups.len() - 1
        })
    }

    /// The group of a node. One that owns scopes lies with them, in a group of its own name.
    fn home(&mut self, node: &Node, site: Site<'_>) -> usize {
        let path = match node.functions().next() {
            Some(callee) if node.generated && is_call(node) && !callee.name.is_empty() => &callee.name,
            Some(_) => &*node.name,
            None => node.name.trim_end_matches('/').rsplit_once('/').map_or("", |(scopes, _)| scopes),
        };
        let inner = path.strip_prefix(site.prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let titles = inner.filter(|_| node.name.contains('/')).unwrap_or(path).split('/').filter(|it| !it.is_empty());
        match titles.fold(site.group, |group, title| self.group(group, title, false)) {
            0 => self.group(0, if role(node) == Role::Variable { "variable" } else { "program" }, true),
            group => group,
        }
    }

    /// Draws what a function needs, and gives its results.
    fn scope(&mut self, function: &Function, mut types: Types, site: Site<'_>) -> Result<Vec<Tap>> {
        let (graph, needed, values) = (&function.graph, function.needed(), self.values);
        self.visited += needed.iter().filter(|&&needed| needed).count();
        check_size(self.visited, site.owners.len())?;
        let passed: HashMap<NodeId, &Tap> = function.params.iter().copied().zip(site.args).collect();
        let drawn = || graph.iter().filter(|(id, _)| needed[id.index()] && !passed.contains_key(id));
        let value = |port: Port| values.get(&(site.owners.to_vec(), port)).cloned();

        let mut boxes = vec![0; graph.len()];
        for (id, node) in drawn() {
            let mut item = Item::new(role(node), self.home(node, site), &node.name);
            item.value = value(id.output(0)).or_else(|| words::of_constant(node)).unwrap_or_default();
            boxes[id.index()] = self.add(item);
        }
        let tap = |types: &mut Types, port: Port| match passed.get(&port.node) {
            Some(&tap) => tap.clone(),
            None => Tap {
                from: boxes[port.node.index()],
                label: value(port).unwrap_or_else(|| words::of_type(&types.get(graph, port))),
                operand: match graph[port.node].inputs.first().filter(|_| words::is_plain_read(&graph[port.node])) {
                    Some(read) => passed
                        .get(&read.node)
                        .map_or_else(|| words::operand(&graph[read.node], read.index), |it| it.operand.clone()),
                    None => words::operand(&graph[port.node], port.index),
                },
            },
        };
        for (id, node) in drawn() {
            let (to, inputs) =
                (boxes[id.index()], Vec::from_iter(node.inputs.iter().map(|&port| tap(&mut types, port))));
            let item = &mut self.picture.boxes[to];
            if let Role::Op { .. } = item.role {
                item.label = node.op.to_string();
                item.formula = words::formula(node, &Vec::from_iter(inputs.iter().map(|tap| &*tap.operand)));
            }
            if node.functions().next().is_none() {
                self.join(&inputs, to);
            } else {
                let given: Vec<Type> = match node.attrs.get("body") {
                    Some(_) if node.op.onnx().is_none() => types.outputs(graph, id).to_vec(),
                    _ => node.inputs.iter().map(|&port| types.get(graph, port)).collect(),
                };
                let (group, owners) = (item.group, &[site.owners, &[id]].concat());
                let site = Site { group, owners, prefix: &node.name, args: &inputs };
                match body_inputs(node) {
                    Some(roles) => self.onnx_loop(node, to, &roles, &types.of_body(node, &given), site)?,
                    None => self.owned(node, to, &given, site)?,
                }
            }
            for control in &node.controls {
                let from = passed.get(control).map_or(boxes[control.index()], |tap| tap.from);
                self.picture.edges.push(Edge { from, to, link: Link::Control, label: String::new() });
            }
        }
        Ok(function.results.iter().map(|&port| tap(&mut types, port)).collect())
    }

    /// As [`Sketch::owned`], for an ONNX node whose body's parameters have these roles and types.
    fn onnx_loop(
        &mut self,
        node: &Node,
        owner: usize,
        roles: &[BodyInput],
        types: &[Type],
        site: Site<'_>,
    ) -> Result<()> {
        let Some(Attr::Func(body)) = node.attrs.get("body") else { return Ok(()) };
        let (mut args, mut is_passed) = (Vec::new(), vec![false; site.args.len()]);
        for (number, (role, &param)) in roles.iter().zip(&body.params).enumerate() {
            let input = match *role {
                BodyInput::Number => None,
                BodyInput::Carried { input, .. } => input,
                BodyInput::Scanned(input) | BodyInput::Captured(input) => Some(input),
            };
            input.into_iter().for_each(|input| is_passed[input] = true);
            if let BodyInput::Captured(input) = *role {
                args.push(site.args[input].clone());
                continue;
            }
            let from = self.add(Item::new(Role::Input, site.group, &body.graph[param].name));
            input.into_iter().for_each(|input| self.link(&site.args[input], from, Link::FirstInput));
            let label = types.get(number).map_or_else(String::new, words::of_type);
            args.push(Tap { from, label, operand: words::operand(&body.graph[param], 0) });
        }
        let group = self.group(site.group, "body", false);
        let results = self.scope(body, Types::of_function(body, types), Site { group, args: &args, ..site })?;
        for (role, variable) in roles.iter().zip(&args) {
            if let BodyInput::Carried { result, .. } = *role {
                self.link(&results[result], variable.from, Link::Back);
            }
        }
        let own = site.args.iter().zip(is_passed).filter(|(_, is_passed)| !is_passed).map(|(tap, _)| tap.clone());
        self.join(&Vec::from_iter(own.chain(results)), owner);
        Ok(())
    }

    /// Draws the scopes of a node, whose inputs are `site.args` and whose box is `owner`.
    fn owned(&mut self, node: &Node, owner: usize, types: &[Type], site: Site<'_>) -> Result<()> {
        let (first_edge, mut args) = (self.picture.edges.len(), site.args.to_vec());
        let body = node.attrs.get("body").and_then(|body| body.functions().next());
        let mut changes = vec![false; args.len()];
        for (number, (arg, &param)) in args.iter_mut().zip(body.map_or(&[][..], |body| &body.params)).enumerate() {
            let Some(body) = body.filter(|body| !is_unchanged(body, number)) else { continue };
            let (name, label) = (&body.graph[param].name, words::variable_name(&body.graph[param].name, &node.name));
            let (from, operand) = (
                self.add(Item { label: label.into(), ..Item::new(Role::Input, site.group, name) }),
                words::shortened(label, 24),
            );
            self.link(arg, from, Link::FirstInput);
            let label = types.get(number).map_or_else(String::new, words::of_type);
            (*arg, changes[number]) = (Tap { from, label, operand }, true);
        }
        for (title, attr) in node.attrs.iter() {
            for (number, function) in attr.functions().enumerate() {
                let group = match attr {
                    _ if is_call(node) => site.group,
                    Attr::List(_) => self.group(site.group, &format!("branch {number}"), false),
                    _ => self.group(site.group, title.trim_end_matches("_branch"), false),
                };
                // A branch takes the inputs after the one that chooses it.
                let skipped = args.len().saturating_sub(function.params.len());
                let types = Types::of_function(function, types.get(skipped..).unwrap_or_default());
                let mut results = self.scope(function, types, Site { group, args: &args[skipped..], ..site })?;
                if title == "body" {
                    let carried = results.into_iter().zip(&args).zip(&changes);
                    results = Vec::new();
                    for ((next, variable), &changes) in
                        carried.filter(|((next, variable), _)| next.from != variable.from)
                    {
                        if changes {
                            self.link(&next, variable.from, Link::Back);
                        }
                        results.push(next);
                    }
                }
                self.join(&results, owner);
            }
        }
        let read: foldhash::HashSet<usize> = self.picture.edges[first_edge..].iter().map(|edge| edge.from).collect();
        let chooses = |position: usize| position == 0 && body.is_none() && !is_call(node);
        for (position, tap) in
            site.args.iter().enumerate().filter(|(at, tap)| chooses(*at) || !read.contains(&tap.from))
        {
            self.link(tap, owner, if position == 0 { Link::FirstInput } else { Link::OtherInput });
        }
        Ok(())
    }
}
