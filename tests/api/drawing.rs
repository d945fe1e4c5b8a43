//! Pictures, read back by an XML parser.

use std::collections::{HashMap, HashSet};

use graphstate::draw::{Format, Picture};
use graphstate::graph::{Attrs, Node};
use graphstate::layers::{Connection, Kind, Layer, Options, Repository};
use graphstate::scopes::{Arg, Logic};
use graphstate::tensor::PartialShape;
use graphstate::{DType, ErrorKind, Request, State};

use crate::support::tensor;

/// A node's data by key, with its groups' titles under `groups` and its fill under `fill`.
type Data = HashMap<String, String>;

struct Drawn {
    nodes: Vec<Data>,
    /// The names at both ends, the label, the colour and the kind of line, with spaces between.
    edges: Vec<String>,
}

impl Drawn {
    /// Fails unless the GraphML is well formed, has unique ids, and has a node at each end of each edge.
    fn of(picture: &Picture) -> Self {
        let text = picture.to_text(Format::GraphMl);
        let document = roxmltree::Document::parse(&text).unwrap();
        let mut ids = HashSet::new();
        assert!(document.descendants().filter_map(|it| it.attribute("id")).all(|id| ids.insert(id)));
        let data = |element: roxmltree::Node<'_, '_>| -> Data {
            let pairs = element.children().filter_map(|it| Some((it.attribute("key")?, it.text().unwrap_or(""))));
            pairs.map(|(key, value)| (key.into(), value.into())).collect()
        };
        let style = |element: roxmltree::Node<'_, '_>, tag: &str, name: &str| {
            element.descendants().find(|it| it.tag_name().name() == tag).unwrap().attribute(name).unwrap().to_owned()
        };
        let tagged = |tag: &'static str| document.descendants().filter(move |it| it.tag_name().name() == tag);
        let (mut nodes, mut names) = (Vec::new(), HashMap::new());
        for node in tagged("node").filter(|it| !it.has_attribute("yfiles.foldertype")) {
            let groups = node.ancestors().filter(|it| it.has_attribute("yfiles.foldertype"));
            let mut titles: Vec<_> = groups.map(|group| data(group)["d0"].clone()).collect();
            titles.reverse();
            let mut all = data(node);
            all.extend([("groups".into(), titles.join(" > ")), ("fill".into(), style(node, "Fill", "color"))]);
            names.insert(node.attribute("id").unwrap(), all["d4"].clone());
            nodes.push(all);
        }
        let edge = |edge: roxmltree::Node<'_, '_>| {
            let [from, to] = ["source", "target"].map(|end| &names[edge.attribute(end).unwrap()]);
            let [colour, line] = ["color", "type"].map(|name| style(edge, "LineStyle", name));
            format!("{from} {to} {} {colour} {line}", data(edge)["d12"])
        };
        Self { nodes, edges: tagged("edge").map(edge).collect() }
    }

    #[track_caller]
    fn node<const N: usize>(&self, name: &str, keys: [&str; N]) -> [&str; N] {
        let node = self.nodes.iter().find(|node| node["d4"] == name).unwrap();
        keys.map(|key| &*node[key])
    }

    #[track_caller]
    fn assert_edge(&self, start: &str) {
        assert!(self.edges.iter().any(|edge| edge.starts_with(start)), "no {start} in {:#?}", self.edges);
    }
}

/// `a/b/sum = x + w`, which waits for `first`; and a node that it does not need.
fn sum() -> State {
    let state = State::new();
    let built = state.build(|b| {
        let x = b.placeholder("x", DType::F32, PartialShape::new(&[-1]))?;
        let w = b.variable("w", graphstate::builder::Variable::of(tensor(&[], &[10f32])))?;
        let read = b.op_named("read", "ReadVariableOp", &[w], Attrs::new().with("dtype", DType::F32))?;
        let first = b.op_named("first", "NoOp", &[], Attrs::new())?;
        let sum = b.after(&[first], |b| b.op_named("a/b/sum", "Add", &[x, read], Attrs::new()))?;
        b.op_named("update", "AssignAddVariableOp", &[w, read], Attrs::new())?;
        b.op_named("unneeded", "Neg", &[sum], Attrs::new())
    });
    built.unwrap();
    state.initialise_all().unwrap();
    state
}

#[test]
fn a_picture_has_the_ancestors_with_their_groups_formulas_and_types() {
    let drawn = Drawn::of(&Picture::of_graph(&sum(), &["a/b/sum"]).unwrap());
    assert_eq!(drawn.nodes.len(), 6);
    let keys = ["d0", "d1", "d2", "fill", "groups"];
    assert_eq!(drawn.node("a/b/sum", keys), ["Add", "(x + read)", "blue", "#99CC00", "a > b"]);
    assert_eq!(drawn.node("w", ["d0", "d2", "fill", "groups"]), ["w", "green", "#33CCCC", "variable"]);
    assert_eq!(drawn.node("x", ["fill", "groups"]), ["#FFCC00", "program"]);
    assert_eq!(drawn.node("out", ["fill"]), ["#FF0000"]);
    drawn.assert_edge("x a/b/sum float32 [?] #FF0000 line");
    drawn.assert_edge("read a/b/sum float32 scalar #0000FF line");
    drawn.assert_edge("first a/b/sum  #808080 dashed");
    drawn.assert_edge("a/b/sum out");
    assert_eq!(Drawn::of(&Picture::of_graph(&sum(), &[]).unwrap()).node("unneeded", ["d1"]), ["Neg(sum)"]);
    assert_eq!(Picture::of_graph(&sum(), &["nothing"]).err().unwrap().kind(), ErrorKind::NotFound);
}

#[test]
fn a_run_shows_its_values_and_changes_no_variable() {
    let (state, x) = (sum(), tensor(&[5], &[1f32, 2.0, 3.0, 4.0, 5.0]));
    let request = Request::new().feed("x").fetch("a/b/sum").target("update");
    let drawn = Drawn::of(&Picture::of_run(&state, &request, &[x.view()]).unwrap());
    assert_eq!(drawn.node("a/b/sum", ["d3"]), ["[11.0, 12.0, 13.0, 14.0, …] of [5]"]);
    drawn.assert_edge("read a/b/sum 10.0");
    assert_eq!(state.variables().get("w").unwrap(), tensor(&[], &[10f32]));
}

#[test]
fn a_cut_closes_the_deeper_groups() {
    let cut = |depth| Drawn::of(&Picture::of_graph(&sum(), &["unneeded"]).unwrap().cut(depth));
    assert_eq!(cut(0).node("a", ["d1", "groups"]), ["3 nodes", ""]);
    cut(0).assert_edge("a unneeded float32 [?]");
    assert_eq!(cut(1).node("b", ["groups"]), ["a"]);
    assert_eq!(cut(2).node("a/b/sum", ["groups"]), ["a > b"]);

    let helped = Picture::of_graph(&chain(&["op/helper".into(), "op".into()]), &["op"]).unwrap();
    assert_eq!(Drawn::of(&helped.cut(0)).node("op", ["d1"]), ["2 nodes"]);
}

#[test]
fn a_weight_is_drawn_in_the_op_that_uses_it_unless_it_is_written() {
    let dot = |fetches| Picture::of_graph(&sum(), fetches).unwrap().to_text(Format::Dot);
    let (read, written) = (dot(&["a/b/sum"]), dot(&["a/b/sum", "update"]));
    assert!(read.contains("(x + read)\\nw: float32 scalar") && !read.contains("#33CCCC"), "{read}");
    assert!(!written.contains("w: float32") && written.contains("#33CCCC"), "{written}");
}

#[test]
fn a_call_wrapper_is_no_level_of_a_cut() {
    let state = State::new();
    state.import_file("examples_c/models/adder").unwrap();
    let output = state.model().signatures["serving_default"].outputs["sum"].port;
    let picture = Picture::of_graph(&state, &[&state.model().graph.port_name(output)]).unwrap();
    assert_eq!(picture.clone().cut(picture.depth()).to_text(Format::Dot), picture.to_text(Format::Dot));
    let drawn = Drawn::of(&picture.cut(0));
    let closed = Vec::from_iter(drawn.nodes.iter().filter(|node| node["fill"] == "#99CCFF").map(|node| &node["d4"]));
    assert!(closed.iter().any(|name| name.contains("scan")), "{closed:?}");
    assert!(closed.iter().all(|name| !name.contains("PartitionedCall")), "{closed:?}");
}

#[test]
fn a_scope_shows_its_own_numbers_and_its_errors() {
    let (state, x) = (State::new(), Arg::variable(0));
    let scopes = state.scopes();
    [1, 2].into_iter().for_each(|scope| scopes.register(scope).unwrap());
    state.space().set_name(Arg::new(-2, 0), "bias").unwrap();
    scopes.attach(1, 10, "Mul", &[x, Arg::new(-1, 0)], Attrs::new()).unwrap();
    scopes.attach(1, 11, "Add", &[Arg::new(10, 0), Arg::new(-2, 0)], Attrs::new()).unwrap();
    scopes.attach(2, 20, "Neg", &[Arg::new(99, 0)], Attrs::new()).unwrap();
    let drawn = |scope| Drawn::of(&Picture::of_source(&state, &Logic::Once { scope }, 1).unwrap());
    assert_eq!(drawn(1).node("10 of scope 1", ["d1"]), ["((0,0) * (-1,0))"]);
    assert_eq!(drawn(1).node("11 of scope 1", ["d1"]), ["(10 of scope 1 + bias)"]);
    let cause = "it reads (99,0), but no scope has a node 99";
    assert_eq!(drawn(2).node("20 of scope 2", ["d0", "d1"]), ["error", cause]);
    let mut plan = graphstate::Plan::new(&state, Logic::Once { scope: 2 });
    let error = plan.run(&[tensor(&[], &[1]).view()]).err().unwrap();
    assert_eq!(error.message(), format!("node \"20 of scope 2\": {cause}"));
}

#[test]
fn wired_layers_are_drawn_under_their_network() {
    let layers = Repository::of([Layer::new("scale", Kind::Combiner(vec![2.0]), &[1], &[1]).unwrap()]).unwrap();
    let wires = [Connection::new("<input>[1]", "scale[1]", 0), Connection::new("scale[1]", "<output>[1]", 0)];
    let (state, layer) = (State::new(), Layer::graph("doubler", &[1], &[1], &layers, &wires).unwrap());
    state.add_network("net", &layer, Options::default()).unwrap();
    let (request, x) = (Request::new().feed("net/input1").fetch("net/output1"), tensor(&[1, 1, 1], &[4f32]));
    let drawn = Drawn::of(&Picture::of_run(&state, &request, &[x.view()]).unwrap());
    assert_eq!(drawn.node("net/output1", ["groups", "d3"]), ["net", "[8.0] of [1,1,1]"]);
}

#[test]
fn a_loop_has_groups_and_a_box_for_each_variable_that_changes() {
    let state = State::new();
    let built = state.build(|b| {
        let x = b.placeholder("x", DType::I32, PartialShape::new(&[]))?;
        let limit = b.placeholder("limit", DType::I32, PartialShape::new(&[]))?;
        let variables = b.begin_while(&[x])?;
        let go_on = b.op_named("less", "Less", &[variables[0], limit], Attrs::new())?;
        b.while_condition(go_on)?;
        let next = b.op_named("double", "Add", &[variables[0], variables[0]], Attrs::new())?;
        b.end_block("loop", &[next])
    });
    built.unwrap();
    let drawn = Drawn::of(&Picture::of_graph(&state, &["loop"]).unwrap());
    assert_eq!(drawn.nodes.len(), 7);
    assert_eq!(drawn.node("less", ["groups"]), ["loop > cond"]);
    assert_eq!(drawn.node("double", ["groups"]), ["loop > body"]);
    ["limit less int32 scalar", "less loop bool scalar", "double loop"].iter().for_each(|edge| drawn.assert_edge(edge));
    assert_eq!(drawn.edges.iter().filter(|edge| edge.starts_with("double") && edge.contains("#008000")).count(), 1);
}

#[test]
fn scopes_are_drawn_with_the_values_of_their_run() {
    let (state, x) = (State::new(), Arg::variable(0));
    let scopes = state.scopes();
    [1, 2].into_iter().for_each(|scope| scopes.register(scope).unwrap());
    scopes.attach(1, 10, "Less", &[x, Arg::variable(1)], Attrs::new()).unwrap();
    scopes.attach(2, 20, "Add", &[x, x], Attrs::new()).unwrap();
    scopes.define_return(2, 21, &[Arg::new(20, 0)]).unwrap();
    let inputs = [tensor(&[], &[3]), tensor(&[], &[100])];
    let picture = Picture::of_run(&state, &Logic::While { cond: 1, body: 2 }, &[inputs[0].view(), inputs[1].view()]);
    let drawn = Drawn::of(&picture.unwrap());
    assert_eq!(drawn.node("20 of scope 2", ["groups"]), ["while scope 1 do scope 2 > body > scope 2"]);
    drawn.assert_edge("while scope 1 do scope 2 out 192");
}

fn chain(names: &[String]) -> State {
    let state = State::new();
    let built = state.edit(|model| {
        let first = Node::new("start", "Placeholder", &[], Attrs::new().with("dtype", DType::F32));
        let first = model.graph.add(first)?;
        names
            .iter()
            .try_fold(first, |id, name| model.graph.add(Node::new(&**name, "Neg", &[id.output(0)], Attrs::new())))
    });
    built.unwrap();
    state
}

#[test]
fn any_name_stays_text() {
    let names = ["a/b", "a-b", "out", "n0", "<html><b>&amp;/]]>", "\"];x->y[\"/'\\N\\", "größe/名前"].map(String::from);
    let controls = "bell\u{7}\n\0\u{FFFF}";
    let state = chain(&[&names[..], &[controls.into(), "deep/".repeat(10_000)]].concat());
    let picture = Picture::of_graph(&state, &[&"deep/".repeat(10_000)]).unwrap();
    let drawn = Drawn::of(&picture);
    names.iter().for_each(|name| assert!(drawn.nodes.iter().any(|node| node["d4"] == *name), "{name}"));
    assert_eq!(drawn.node("bell[U+0007][U+000A][U+0000][U+FFFF]", ["d0"]), ["Neg"]);
    assert!(picture.to_text(Format::GraphMl).contains(">\u{200B}&lt;html&gt;&lt;b&gt;&amp;amp;</y:NodeLabel>"));

    assert!(picture.to_text(Format::Dot).contains(r"'\\\\N\\\\ Neg("), "a tooltip's backslashes are escaped twice");
    let dot = picture.to_text(Format::Dot).replace("\\\\", "").replace("\\\"", "");
    let syntax: String = dot.split('"').step_by(2).collect();
    assert_eq!(syntax.matches("->").count(), drawn.edges.len());
    assert!(syntax.is_ascii() && !syntax.contains(['<', '&', '\'', '\\']) && !dot.contains(['\0', '\u{7}']));
    assert!(dot.contains("&amp;amp;") && dot.contains("名前"));
}

#[test]
fn a_long_chain_draws_without_recursion() {
    let names: Vec<String> = (0..100_000).map(|number| format!("layer{}/n{number}", number / 10)).collect();
    let picture = Picture::of_graph(&chain(&names), &[&names[names.len() - 1]]).unwrap();
    assert_eq!(picture.to_text(Format::GraphMl).matches("<edge ").count(), 100_001);
    assert_eq!(picture.cut(0).to_text(Format::Dot).matches(" -> ").count(), 10_001);
}
