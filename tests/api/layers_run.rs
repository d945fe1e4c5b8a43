//! What wired networks compute.

use graphstate::graph::Attrs;
use graphstate::layers::{DROPOUT_RATE, Kind, Layer, Network, Options};
use graphstate::scopes::Arg;
use graphstate::train::{Method, Optimiser, gradients};
use graphstate::{DType, ErrorKind, Plan, Request, Result, State, Tensor};

use crate::layers::{adder, assert_fails, chain, graph, layer};
use crate::support::{assert_close, tensor};

pub const WHOLE: Options = Options { dtype: DType::F32, default_activation: 0.0, stream: false };
pub const STREAM: Options = Options { stream: true, ..WHOLE };

/// A network called `net` in a state of its own.
pub struct Runner {
    pub state: State,
    pub network: Network,
}

impl Runner {
    pub fn new(layer: &Layer, options: Options) -> Self {
        let state = State::new();
        Self { network: state.add_network("net", layer, options).unwrap(), state }
    }

    /// Runs one chunk, on the inputs and then on the named ones, and gives the named tensors of the network.
    pub fn fetch(&self, inputs: &[Tensor], more: &[(&str, Tensor)], fetches: &[&str]) -> Result<Vec<Tensor>> {
        let names = (1..=inputs.len()).map(|port| format!("input{port}")).chain(more.iter().map(|it| it.0.into()));
        let request = names.fold(Request::new(), |request, name| request.feed(&format!("net/{name}")));
        let request = fetches.iter().fold(request, |request, name| request.fetch(&format!("net/{name}")));
        let views: Vec<_> = inputs.iter().chain(more.iter().map(|it| &it.1)).map(Tensor::view).collect();
        Plan::new(&self.state, request).run(&views)?.to_tensors()
    }

    pub fn run(&self, inputs: &[Tensor], more: &[(&str, Tensor)]) -> Result<Tensor> {
        self.fetch(inputs, more, &["output1"]).map(|mut outputs| outputs.remove(0))
    }

    fn samples(&self, samples: &[f32]) -> Vec<f32> {
        self.run(&[sequence(samples)], &[]).unwrap().values().unwrap().to_vec()
    }

    /// Adds `gradient0` for the first input, and `gradient1` and so on for the parameters, of the first output's sum.
    pub fn with_gradients(self) -> Self {
        let sources = [&self.network.inputs[..1], &self.network.parameters].concat();
        let add = self.state.build(|b| {
            let all = gradients(b, &self.network.outputs[..1], &sources, &[])?;
            (0..).zip(all).try_for_each(|(number, gradient)| {
                b.op_named(&format!("net/gradient{number}"), "Identity", &[gradient], Attrs::new()).map(drop)
            })
        });
        add.map(|()| self).unwrap()
    }
}

fn sequence(samples: &[f32]) -> Tensor {
    tensor(&[samples.len(), 1, 1], samples)
}

#[test]
fn the_adder_gives_the_known_answers() {
    let (x, adder) = ([1.0, 2.0, 3.0, 4.0], |time| adder(time).unwrap());
    for options in [WHOLE, STREAM] {
        assert_eq!(Runner::new(&adder(1), options).samples(&x), [1.0, 3.0, 6.0, 10.0]);
        assert_eq!(Runner::new(&adder(2), options).samples(&x), [1.0, 2.0, 4.0, 6.0]);
        assert_eq!(Runner::new(&adder(9), options).samples(&x), x);
        assert_eq!(
            Runner::new(&adder(1), Options { default_activation: 0.5, ..options }).samples(&x),
            [1.5, 3.5, 6.5, 10.5]
        );
    }
    let reversed = adder(1).reversed().unwrap();
    assert_eq!(Runner::new(&reversed, WHOLE).samples(&x), [10.0, 9.0, 7.0, 4.0]);
    assert_fails(State::new().add_network("net", &reversed, STREAM), ErrorKind::Graph, "cannot stream: add[2]");

    let stream = Runner::new(&adder(1), STREAM);
    assert_eq!(stream.samples(&x[..2]), [1.0, 3.0]);
    let fork = Runner { state: stream.state.fork().unwrap(), network: stream.network.clone() };
    assert_eq!((stream.samples(&[]), stream.samples(&x[2..])), (vec![], vec![6.0, 10.0]));
    assert_eq!(fork.run(&[sequence(&x[2..])], &[("restarts", tensor(&[1], &[true]))]).unwrap(), sequence(&[3.0, 7.0]));
}

#[test]
fn gradients_stop_at_the_edge_of_a_chunk() {
    let stream = Runner::new(&adder(1).unwrap(), STREAM).with_gradients();
    let gradient = |x: &[f32]| stream.fetch(&[sequence(x)], &[], &["gradient0", "output1"]).unwrap().remove(0);
    assert_eq!(gradient(&[1.0, 2.0, 3.0, 4.0]), sequence(&[4.0, 3.0, 2.0, 1.0]));
    assert_eq!([gradient(&[1.0, 2.0]), gradient(&[3.0, 4.0])], [(); 2].map(|()| sequence(&[2.0, 1.0])));
}

#[test]
fn shifts_add_up_across_boundaries() {
    let inner = chain("inner", &[layer("same", Kind::Identity, &[1], &[1])], &[2, -1]).unwrap();
    let outer = chain("outer", &[inner], &[-1, 1]).unwrap();
    assert_eq!(Runner::new(&outer, STREAM).samples(&[1.0, 2.0, 3.0]), [0.0, 1.0, 2.0]);
}

#[test]
fn a_stream_keeps_the_rows_that_a_chunk_lacks() {
    let stream = Runner::new(&adder(1).unwrap(), STREAM);
    let step =
        |rows: &[f32]| stream.run(&[tensor(&[1, rows.len(), 1], rows)], &[]).unwrap().values::<f32>().unwrap().to_vec();
    assert_eq!([step(&[1.0, 2.0]), step(&[1.0]), step(&[1.0; 3])], [vec![1.0, 2.0], vec![2.0], vec![3.0, 3.0, 1.0]]);
}

#[test]
fn a_bad_chunk_is_refused() {
    let runner = Runner::new(&layer("p", Kind::Product, &[1, 1], &[1]), WHOLE);
    let x = [(); 2].map(|()| tensor(&[2, 2, 1], &[1f32; 4]));
    for (more, words) in [
        (("lengths", tensor(&[2], &[1, 3])), "a length must be from 0"),
        (("lengths", tensor(&[2], &[-1, 2])), "a length must be from 0"),
        (("lengths", tensor(&[1], &[2])), "one_length_for_each_row"),
    ] {
        let error = runner.run(&x, &[more]).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
    assert_fails(
        runner.run(&[x[0].clone(), sequence(&[1.0, 2.0])], &[]),
        ErrorKind::Failed,
        "input 2 must have the steps",
    );
}

#[test]
fn each_kind_of_layer_computes_its_formula() {
    let row = |values: &[f32]| tensor(&[1, 1, values.len()], values);
    let (x, y, class) = (&[0f32, -1.0][..], &[0.25f32, 0.75][..], &[1f32][..]);
    type Row<'a> = &'a [f32];
    let cases: [(Kind, &[Row<'_>], Row<'_>); 13] = [
        (Kind::Affine, &[x, class], &[0.0, 0.0]),
        (Kind::Bias, &[x], &[0.5, -0.5]),
        (Kind::Window, &[x], &[0.0, -0.5]),
        (Kind::Sigmoid, &[x], &[0.5, 0.268941]),
        (Kind::Tanh, &[x], &[0.0, -0.761594]),
        (Kind::Relu, &[x], &[0.0, 0.0]),
        (Kind::Softmax, &[x], &[0.731059, 0.268941]),
        (Kind::Combiner(vec![2.0, -4.0]), &[x, y], &[-1.0, -5.0]),
        (Kind::Product, &[x, y, y], &[0.0, -0.5625]),
        (Kind::Concat, &[x, class], &[0.0, -1.0, 1.0]),
        (Kind::SoftmaxCrossEntropy, &[x, y], &[1.063262]),
        (Kind::SoftmaxCrossEntropy, &[x, class], &[1.313262]),
        (Kind::MeanSquaredError, &[x, y], &[1.5625]),
    ];
    for (kind, inputs, want) in cases {
        let offset = if kind == Kind::Affine { 0.5 } else { 0.0 };
        let layer = layer("l", kind, &inputs.iter().map(|input| input.len()).collect::<Vec<_>>(), &[want.len()]);
        let runner = Runner::new(&layer, WHOLE);
        for parameter in layer.parameters().unwrap() {
            let halves = vec![0.5f32; parameter.shape().iter().product()];
            runner.state.variables().put(parameter.id(), tensor(parameter.shape(), &halves));
        }
        let got = runner.run(&inputs.iter().map(|input| row(input)).collect::<Vec<_>>(), &[]).unwrap();
        assert_close(&got, &row(&want.iter().map(|value| value + offset).collect::<Vec<_>>()), 1e-5);
    }
}

#[test]
fn dropout_acts_only_in_training() {
    let network = chain("g", &[layer("drop", Kind::Dropout, &[1], &[1])], &[0, 0]).unwrap();
    network.set_attribute(DROPOUT_RATE, 0.75f32);
    let (runner, ones) = (Runner::new(&network, WHOLE), [1.0; 1000]);
    assert_eq!(runner.samples(&ones), ones);
    let thinned = runner.run(&[sequence(&ones)], &[("training", tensor(&[], &[true]))]).unwrap();
    let count = |value: f32| thinned.values::<f32>().unwrap().iter().filter(|&&x| x == value).count();
    assert!((150..350).contains(&count(4.0)) && count(4.0) + count(0.0) == 1000);
    network.set_attribute(DROPOUT_RATE, 1f32);
    assert_fails(State::new().add_network("net", &network, WHOLE), ErrorKind::InvalidArgument, "layer \"drop\"");
}

#[test]
fn a_scope_sees_one_step_at_a_time() {
    let (state, x) = (State::new(), Arg::variable(0));
    let scopes = state.scopes();
    scopes.register(1).unwrap();
    scopes.attach(1, 10, "Sum", &[x], Attrs::new()).unwrap();
    scopes.attach(1, 11, "Mul", &[x, Arg::new(10, 0)], Attrs::new()).unwrap();
    scopes.attach(1, 12, "Mul", &[Arg::new(11, 0), Arg::new(-1, 0)], Attrs::new()).unwrap();
    state.space().put(Arg::new(-1, 0), tensor(&[], &[10f32])).unwrap();
    let scope = Layer::scope("s", &state, 1, &[1], &[1]).unwrap();
    let runner = Runner { network: state.add_network("net", &scope, WHOLE).unwrap(), state }.with_gradients();
    let got = runner.fetch(&[tensor(&[2, 2, 1], &[1f32, 2.0, 3.0, 4.0])], &[], &["output1", "gradient0"]).unwrap();
    assert_eq!(
        got,
        [[30f32, 60.0, 210.0, 280.0], [60.0, 60.0, 140.0, 140.0]].map(|values| tensor(&[2, 2, 1], &values))
    );
}

/// An array that harness/fixtures/layers.py wrote.
fn keras(name: &str) -> Tensor {
    let line =
        include_str!("../data/layers/keras.txt").lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(" |"));
    let (shape, values) = line.unwrap().split_once('|').unwrap();
    let shape: Vec<usize> = shape.split_whitespace().map(|size| size.parse().unwrap()).collect();
    tensor(&shape, &values.split_whitespace().map(|value| value.parse().unwrap()).collect::<Vec<f32>>())
}

#[test]
fn recurrent_layers_match_keras() {
    for (name, kind) in [("rnn", Kind::Rnn), ("lstm", Kind::Lstm { peepholes: false }), ("gru", Kind::Gru)] {
        let [kernel, recurrent, bias] = ["kernel", "recurrent", "bias"].map(|role| keras(&format!("{name} {role}")));
        let half = |half: usize| tensor(&[9], &bias.values::<f32>().unwrap()[9 * half..][..9]);
        let weights = match kind {
            Kind::Rnn => vec![("affine.weights1", kernel), ("affine.weights2", recurrent), ("affine.bias", bias)],
            Kind::Gru => vec![
                ("gates.weights1", kernel),
                ("gates.bias", half(0)),
                ("recurrent.weights1", recurrent),
                ("recurrent.bias", half(1)),
            ],
            _ => vec![("gates.weights1", kernel), ("gates.weights2", recurrent), ("gates.bias", bias)],
        };
        let run = |layer: &Layer, more: &[_]| {
            let runner = Runner::new(layer, WHOLE);
            weights.iter().for_each(|(id, value)| runner.state.variables().put(&format!("cell.{id}"), value.clone()));
            runner.run(&[keras("x")], more).unwrap()
        };
        let cell = layer("cell", kind, &[2], &[3]);
        assert_close(&run(&cell, &[]), &keras(&format!("{name} forward")), 1e-5);

        let back = chain("back", &[cell.reversed().unwrap()], &[0, 0]).unwrap();
        let layers =
            [layer("fan", Kind::Duplicate, &[2], &[2, 2]), cell, back, layer("join", Kind::Concat, &[3, 3], &[6])];
        let wires = [
            ("<input>[1]", "fan[1]", 0),
            ("fan[1]", "cell[1]", 0),
            ("fan[2]", "back[1]", 0),
            ("cell[1]", "join[1]", 0),
            ("back[1]", "join[2]", 0),
            ("join[1]", "<output>[1]", 0),
        ];
        let got = run(&graph("both", [&[2], &[6]], &layers, &wires).unwrap(), &[("lengths", tensor(&[2], &[5, 3]))]);
        assert_close(&got, &keras(&format!("{name} bidirectional")), 1e-5);
    }
}

#[test]
fn peepholes_see_the_cell() {
    let runner = Runner::new(&layer("l", Kind::Lstm { peepholes: true }, &[1], &[1]), WHOLE);
    let put = |id: &str, shape: &[usize], values: &[f32]| runner.state.variables().put(id, tensor(shape, values));
    put("l.gates.weights1", &[1, 4], &[1.0; 4]);
    put("l.gates.weights2", &[1, 4], &[0.5; 4]);
    for (gate, factor) in [("input", 2.0), ("forget", -1.0), ("output", 3.0)] {
        put(&format!("l.{gate}_peephole.window"), &[1], &[factor]);
    }
    let (x, sigmoid, mut cell, mut hidden) = ([1f32, -0.5, 0.25], |x: f32| 1.0 / (1.0 + (-x).exp()), 0.0, 0.0);
    let want = x.map(|x| {
        let sum: f32 = x + 0.5 * hidden;
        cell = sigmoid(sum - cell) * cell + sigmoid(sum + 2.0 * cell) * sum.tanh();
        hidden = sigmoid(sum + 3.0 * cell) * cell.tanh();
        hidden
    });
    assert_close(&runner.run(&[sequence(&x)], &[]).unwrap(), &sequence(&want), 1e-5);
}

#[test]
fn a_stream_trains_on_chunks() {
    let layers = [
        layer("add", Kind::Combiner(vec![1.0, 1.0]), &[1, 1], &[1, 1]),
        layer("gain", Kind::Window, &[1], &[1]),
        layer("loss", Kind::MeanSquaredError, &[1, 1], &[1]),
    ];
    let wires = [
        ("<input>[1]", "add[1]", 0),
        ("add[2]", "gain[1]", 2),
        ("gain[1]", "add[2]", 0),
        ("add[1]", "loss[1]", 0),
        ("<input>[2]", "loss[2]", 0),
        ("loss[1]", "<output>[1]", 0),
    ];
    let Runner { state, network } = Runner::new(&graph("echo", [&[1, 1], &[1]], &layers, &wires).unwrap(), STREAM);
    let train = state.build(|b| {
        let step = Optimiser::new(Method::ADAM, b.scalar(0.03f32)?).minimise(b, network.outputs[0], &[])?;
        b.put("train", step)
    });
    train.unwrap();
    let mut plan = Plan::new(&state, Request::new().feed("net/input1").feed("net/input2").target("train"));
    let (mut rng, mut y) = (fastrand::Rng::with_seed(1), [0f32; 2]);
    for _ in 0..300 {
        // A chunk is as long as the delay, so only what is carried can teach the gain.
        let x = [(); 2].map(|()| rng.f32() - 0.5);
        y = [0, 1].map(|step| x[step] + 0.5 * y[step]);
        plan.run(&[sequence(&x).view(), sequence(&y).view()]).unwrap();
    }
    assert_close(&state.variables().get("gain.window").unwrap(), &tensor(&[1], &[0.5f32]), 1e-2);
}
