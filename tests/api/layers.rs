//! Wiring layers: the checks, and what can be asked of a graph layer.

use graphstate::builder::Initialiser;
use graphstate::graph::Attr;
use graphstate::layers::{Connection, Kind, Layer, Options, Parameter, Repository};
use graphstate::{DType, ErrorKind, Result, State};

pub type Wires<'a> = [(&'a str, &'a str, i64)];

pub fn connections(wires: &Wires<'_>) -> Vec<Connection> {
    wires.iter().map(|&(from, to, time)| Connection::new(from, to, time)).collect()
}

pub fn layer(id: &str, kind: Kind, inputs: &[usize], outputs: &[usize]) -> Layer {
    Layer::new(id, kind, inputs, outputs).unwrap()
}

pub fn graph(id: &str, widths: [&[usize]; 2], layers: &[Layer], wires: &Wires<'_>) -> Result<Layer> {
    Layer::graph(id, widths[0], widths[1], &Repository::of(layers.iter().cloned())?, &connections(wires))
}

/// `y[t] = x[t] + y[t - time]`.
pub fn adder(time: i64) -> Result<Layer> {
    let add = layer("add", Kind::Combiner(vec![1.0, 1.0]), &[1, 1], &[1, 1]);
    let wires = [("<input>[1]", "add[1]", 0), ("add[1]", "<output>[1]", 0), ("add[2]", "add[2]", time)];
    graph("adder", [&[1], &[1]], &[add], &wires)
}

/// Layers of one input and one output in a row, with a shift before each and one after the last.
pub fn chain(id: &str, layers: &[Layer], times: &[i64]) -> Result<Layer> {
    let ports = || layers.iter().map(|layer| format!("{}[1]", layer.id()));
    let (sources, targets) = (["<input>[1]".into()].into_iter().chain(ports()), ports().chain(["<output>[1]".into()]));
    let wires: Vec<_> =
        sources.zip(targets).zip(times).map(|((from, to), &time)| Connection::new(from, to, time)).collect();
    let (inputs, outputs) = (layers[0].inputs(), layers[layers.len() - 1].outputs());
    Layer::graph(id, inputs, outputs, &Repository::of(layers.iter().cloned())?, &wires)
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("it succeeded, where \"{words}\" was due") };
    assert!(error.kind() == kind && error.message().contains(words), "{:?}: {error}", error.kind());
}

fn ids(layer: &Layer) -> Vec<String> {
    layer.parameters().unwrap().iter().map(|parameter| parameter.id().into()).collect()
}

#[test]
fn a_bad_wiring_is_named() {
    use ErrorKind::{Graph, InvalidArgument, Limit, NotFound, Shape};
    let layers = [layer("a", Kind::Affine, &[2], &[3]), layer("b.1_x", Kind::Duplicate, &[3], &[3, 3])];
    let wire = |wires: &Wires<'_>| graph("g", [&[2], &[3, 3]], &layers, wires);
    let good = [
        ("<input>[1]", "a[1]", 0),
        ("a[1]", "b.1_x[1]", 0),
        ("b.1_x[1]", "<output>[1]", 0),
        ("b.1_x[2]", "<output>[2]", -2),
    ];
    assert_eq!(wire(&good).unwrap().connections(), connections(&good));
    for port in ["a", "a[]", "a[1] ", " a[1]", "a[1][1]", "a[-1]", "a[+1]", "a-b[1]", "[1]", "<in>[1]", "é[1]"] {
        assert_fails(wire(&[("<input>[1]", port, 0)]), InvalidArgument, "is no port");
    }
    for (extra, kind, words) in [
        (("c[1]", "b.1_x[1]", 0), NotFound, "layer \"g\": connection c[1] -> b.1_x[1]: no layer \"c\""),
        (("a[0]", "b.1_x[1]", 0), Graph, "a[0] is out of range: a has outputs 1 to 1, of widths [3]"),
        (("a[1]", "b.1_x[2]", 0), Graph, "b.1_x[2] is out of range: b.1_x has inputs 1 to 1"),
        (("a[99999999999999999999]", "b.1_x[1]", 0), Graph, "out of range"),
        (("a[1]", "<output>[3]", 0), Graph, "<output>[3] is out of range"),
        (("<output>[1]", "b.1_x[1]", 0), Graph, "<output>[1] cannot be a source"),
        (("a[1]", "<input>[1]", 0), Graph, "<input>[1] cannot be a target"),
        (("<input>[1]", "b.1_x[1]", 0), Graph, "<input>[1] is already attached"),
        (("a[1]", "a[1]", 1), Graph, "input a[1] is already attached"),
        (("a[1]", "b.1_x[1]", i64::MIN), Limit, "past the limit"),
    ] {
        assert_fails(wire(&[good[0], extra]), kind, words);
    }
    assert_fails(wire(&[("<input>[1]", "b.1_x[1]", 0)]), Shape, "<input>[1] has 2, and b.1_x[1] has 3");
    assert_fails(graph("g", [&[1], &[1]], &[], &[("<input>[1]", "<output>[1]", 1)]), Graph, "straight");
    assert_fails(wire(&good[1..]), Graph, "input a[1], of width 2, is dangling");
    assert_fails(wire(&good[..3]), Graph, "output b.1_x[2], of width 3, is dangling");
    assert_fails(graph("g", [&[2, 5], &[3, 3]], &layers, &good), Graph, "<input>[2], of width 5, is dangling");
    assert_fails(graph("g", [&[2], &[3, 3, 4]], &layers, &good), Graph, "<output>[3], of width 4, is dangling");
}

#[test]
fn a_bad_layer_is_named() {
    assert_fails(Layer::new("a b", Kind::Tanh, &[1], &[1]), ErrorKind::InvalidArgument, "\"a b\" is no id");
    assert_fails(Layer::new("t", Kind::Tanh, &[], &[1]), ErrorKind::InvalidArgument, "it has no input");
    assert_fails(Layer::new("t", Kind::Tanh, &[0], &[0]), ErrorKind::InvalidArgument, "input 1 has width 0");
    for kind in
        [Kind::Tanh, Kind::Concat, Kind::Split, Kind::Product, Kind::Combiner(vec![1.0]), Kind::MeanSquaredError]
    {
        assert_fails(
            Layer::new("t", kind, &[2, 2], &[3]),
            ErrorKind::Shape,
            "\"t\": it has inputs [2, 2] and outputs [3]",
        );
    }
    let twice = [(); 2].map(|()| layer("t", Kind::Tanh, &[1], &[1]));
    assert_fails(Repository::of(twice), ErrorKind::AlreadyExists, "already a layer \"t\"");
}

#[test]
fn a_cycle_needs_an_order_of_steps() {
    assert_fails(adder(0), ErrorKind::Graph, "cycle through input add[2]");
    let add = layer("add", Kind::Combiner(vec![1.0; 3]), &[1; 3], &[1; 3]);
    let around = |inner: i64, outer: i64, other: i64| {
        let wires = [
            ("<input>[1]", "add[1]", 0),
            ("add[1]", "<output>[1]", 0),
            ("add[2]", "wait[1]", outer),
            ("wait[1]", "add[2]", 0),
            ("add[3]", "add[3]", other),
        ];
        let wait = chain("wait", &[layer("same", Kind::Identity, &[1], &[1])], &[0, inner])?;
        graph("g", [&[1], &[1]], &[add.clone(), wait], &wires)
    };
    assert_fails(around(1, -1, 1), ErrorKind::Graph, "no order of steps");
    assert_fails(around(0, -1, 1), ErrorKind::Graph, "no order of steps");
    assert_fails(around(2, -1, 1).unwrap().reversed(), ErrorKind::Graph, "no order of steps");
    around(-2, 1, -1).unwrap();
}

#[test]
fn attributes_reach_every_layer_below() {
    let inner = chain("inner", &[layer("t", Kind::Tanh, &[1], &[1])], &[0, 3]).unwrap();
    let outer = chain("outer", std::slice::from_ref(&inner), &[1, 0]).unwrap();
    let reversed = outer.reversed().unwrap();
    outer.set_attribute("colour", 7i64);
    for layer in [outer.clone(), inner.sublayer("t").unwrap(), outer.sublayer("inner").unwrap()] {
        assert_eq!(layer.attribute("colour"), Some(Attr::Int(7)));
    }
    for id in ["t", "<input>", "<output>"] {
        assert_fails(outer.sublayer(id), ErrorKind::NotFound, "its sublayers are \"inner\"");
    }
    let copy = reversed.sublayer("inner").unwrap();
    assert_eq!([&outer, &reversed].map(|layer| layer.connections()[0].time), [1, -1]);
    assert_eq!((copy.connections()[1].time, copy.attribute("colour")), (3, None));
}

#[test]
fn each_use_of_a_template_has_its_own_parameters() {
    let common = Parameter::new("common", &[2], Initialiser::Ones).unwrap();
    let first = layer("a", Kind::Affine, &[2], &[2]).sharing("a.bias", &common).unwrap();
    let tied = first.parameter("a.weights1").unwrap();
    let second = layer("b", Kind::Affine, &[2], &[2]).sharing("b.weights1", &tied).unwrap();
    assert_fails(second.sharing("b.bias", &tied), ErrorKind::Shape, "has shape [2], but \"a.weights1\" has [2,2]");
    let template = Repository::of([first, second]).unwrap();
    let wires = connections(&[("<input>[1]", "a[1]", 0), ("a[1]", "b[1]", 0), ("b[1]", "<output>[1]", 0)]);
    let uses = ["x", "y"].map(|id| Layer::from_template(id, &[2], &[2], &template, &wires).unwrap());
    assert_eq!(uses[1].connections()[0], Connection::new("<input>[1]", "y.a[1]", 0));
    let both = chain("both", &uses, &[0; 3]).unwrap();
    assert_eq!(ids(&both), ["common", "x.a.weights1", "x.b.bias", "y.a.weights1", "y.b.bias"]);
    assert_eq!(ids(&both.reversed().unwrap()), ids(&both));
    assert_eq!(ids(&uses[0].prefixed("z").unwrap()), ["common", "z.x.a.weights1", "z.x.b.bias"]);
}

#[test]
fn two_parameters_cannot_have_one_id() {
    let [one, other] = ["one", "other"].map(|id| chain(id, &[layer("b", Kind::Bias, &[1], &[1])], &[0, 0]).unwrap());
    let both = chain("both", &[one.clone(), other.clone()], &[0; 3]).unwrap();
    assert_fails(both.parameters(), ErrorKind::AlreadyExists, "two different parameters \"b.bias\"");
    let (state, options) = (State::new(), Options::default());
    let networks = ["first", "second"].map(|name| state.add_network(name, &one, options).unwrap());
    assert_eq!(networks[0].parameters, networks[1].parameters);
    let nodes = state.model().graph.len();
    assert_fails(
        state.add_network("third", &other, options),
        ErrorKind::AlreadyExists,
        "different parameter \"b.bias\"",
    );
    assert_fails(state.add_network("first", &one, options), ErrorKind::AlreadyExists, "its name is taken");
    assert_fails(state.add_network("whole", &one, Options { dtype: DType::I32, ..options }), ErrorKind::DType, "float");
    assert_eq!(state.model().graph.len(), nodes);
}

#[test]
fn size_is_bounded_and_length_needs_no_stack() {
    let same = |number: usize| layer(&format!("l{number}"), Kind::Identity, &[1], &[1]);
    let long = chain("long", &(0..20_000).map(same).collect::<Vec<_>>(), &[0; 20_001]).unwrap();
    assert_fails(chain("longer", &[long.prefixed("a").unwrap(), long], &[0; 3]), ErrorKind::Limit, "ports");
    let deep = (0..100).try_fold(same(0), |inner, _| chain("deep", &[inner], &[0, 0]));
    assert_fails(deep, ErrorKind::Limit, "nest deeper");
}
