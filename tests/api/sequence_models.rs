//! Random stacks of the layers that sequence models have, as ONNX graphs of `x`, which is `[batch, channels, time]`.

use fastrand::Rng;
use graphstate::graph::Attrs;
use graphstate::{DType, State, Tensor};

use crate::onnx::model::Graph;
use crate::support::tensor;

pub const CHANNELS: usize = 4;

pub fn noise(rng: &mut Rng, shape: &[usize], scale: f32) -> Tensor {
    let values: Vec<f32> = (0..shape.iter().product()).map(|_| (rng.f32() * 2.0 - 1.0) * scale).collect();
    tensor(shape, &values)
}

pub struct Stack {
    pub rng: Rng,
    graph: Graph,
    /// The name of the last value, which has `CHANNELS` channels.
    pub top: String,
    names: usize,
    /// What the layers are, for a failure's message.
    pub lines: Vec<String>,
}

fn ints<const N: usize>(values: [usize; N]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

impl Stack {
    pub fn new(seed: u64) -> Self {
        let graph = Graph::new().input("x", DType::F32, &[-1, CHANNELS as i64, -1]);
        Self { rng: Rng::with_seed(seed), graph, top: "x".into(), names: 0, lines: Vec::new() }
    }

    pub fn load(&self) -> State {
        self.graph.clone().outputs(&self.top).load(19).unwrap()
    }

    fn constant(&mut self, value: &Tensor) -> String {
        self.names += 1;
        let name = format!("c{}", self.names);
        self.graph = std::mem::take(&mut self.graph).constant(&name, value);
        name
    }

    pub fn list(&mut self, values: &[i64]) -> String {
        self.lines.push(format!("c{} = {values:?}", self.names + 1));
        self.constant(&tensor(&[values.len()], values))
    }

    fn weights(&mut self, shape: &[usize]) -> String {
        let value = noise(&mut self.rng, shape, 0.4);
        self.constant(&value)
    }

    /// Applies an op to the last value and to `others`.
    pub fn apply(&mut self, op: &str, others: &[&str], attrs: Attrs) -> String {
        self.names += 1;
        let inputs = [&[&self.top[..]], others].concat().join(", ");
        self.top = format!("v{}", self.names);
        let line = format!("{} = {op}({inputs})", self.top);
        self.lines.push(format!("{line} {attrs:?}"));
        self.graph = std::mem::take(&mut self.graph).node_with(&line, attrs);
        self.top.clone()
    }

    pub fn transpose(&mut self, order: &[i64]) {
        self.apply("Transpose", &[], Attrs::new().with("perm", order.to_vec()));
    }

    fn reshape(&mut self, shape: &[i64]) {
        let shape = self.list(shape);
        self.apply("Reshape", &[&shape], Attrs::new());
    }

    pub fn convolve(&mut self, taps: usize, pads: [usize; 2], [stride, dilation, groups]: [usize; 3]) {
        let (filter, bias) = (self.weights(&[CHANNELS, CHANNELS / groups, taps]), self.weights(&[CHANNELS]));
        let attrs = Attrs::new().with("pads", ints(pads)).with("strides", ints([stride])).with("group", groups as i64);
        self.apply("Conv", &[&filter, &bias], attrs.with("dilations", ints([dilation])));
        self.apply("Tanh", &[], Attrs::new());
    }

    /// `op` is RNN, GRU or LSTM.
    pub fn recur(&mut self, op: &str, direction: &str) {
        let gates = CHANNELS * [("GRU", 3), ("LSTM", 4)].iter().find(|(name, _)| *name == op).map_or(1, |it| it.1);
        let [input, state] = [(); 2].map(|()| self.weights(&[1, gates, CHANNELS]));
        self.transpose(&[2, 0, 1]);
        self.apply(
            op,
            &[&input, &state],
            Attrs::new().with("hidden_size", CHANNELS as i64).with("direction", direction),
        );
        let axis = self.list(&[1]);
        self.apply("Squeeze", &[&axis], Attrs::new());
        self.transpose(&[1, 2, 0]);
    }

    pub fn reduce(&mut self, op: &str, keep: bool) -> String {
        let axis = self.list(&[2]);
        self.apply(op, &[&axis], Attrs::new().with("keepdims", i64::from(keep)))
    }

    /// Adds a layer that can be streamed. It keeps more than a third of the frames, less 12.
    pub fn grow(&mut self) {
        let (taps, stride, dilation) = (self.rng.usize(1..5), self.rng.usize(1..4), self.rng.usize(1..4));
        let pads = [(); 2].map(|()| self.rng.usize(..taps));
        let groups = self.rng.choice([1, 1, 2, CHANNELS]).unwrap();
        let window =
            Attrs::new().with("kernel_shape", ints([taps])).with("strides", ints([stride])).with("pads", ints(pads));
        match self.rng.usize(..14) {
            0 | 1 => self.convolve(taps, pads.map(|pad| pad * 2), [stride, dilation, groups]),
            2 => {
                let (before, reach) = (self.top.clone(), (taps - 1) * dilation);
                let early = self.rng.usize(..=reach);
                self.convolve(taps, [early, reach - early], [1, dilation, groups]);
                self.apply("Add", &[&before], Attrs::new());
            }
            3 => drop(self.apply("MaxPool", &[], window)),
            4 => {
                let counts_padding = self.rng.i64(0..2);
                self.apply("AveragePool", &[], window.with("count_include_pad", counts_padding));
            }
            5 => {
                let filter = self.weights(&[CHANNELS, CHANNELS / groups, taps]);
                self.apply("ConvTranspose", &[&filter], window.with("group", groups as i64));
            }
            6 => {
                let scales = self.constant(&tensor(&[3], &[1.0, 1.0, stride as f32 + 1.0]));
                let mode = self.rng.choice(["nearest", "linear"]).unwrap();
                self.apply("Resize", &["", &scales], Attrs::new().with("mode", mode));
            }
            7 => {
                let pads = self.list(&ints([0, 0, pads[0], 0, 0, pads[1]]));
                let mode = self.rng.choice(["constant", "edge", "reflect"]).unwrap();
                self.apply("Pad", &[&pads], Attrs::new().with("mode", mode));
            }
            8 => {
                let end = if pads[1] == 0 { i64::MAX } else { -(pads[1] as i64) };
                let bounds = [pads[0] as i64, end, 2, stride as i64].map(|bound| self.list(&[bound]));
                self.apply("Slice", &bounds.each_ref().map(String::as_str), Attrs::new());
            }
            9 => {
                let (axis, exclusive) = (self.constant(&tensor(&[], &[2i64])), self.rng.i64(0..2));
                self.apply("CumSum", &[&axis], Attrs::new().with("exclusive", exclusive));
                self.apply("Softsign", &[], Attrs::new());
            }
            10 => {
                let op = self.rng.choice(["RNN", "GRU", "LSTM"]).unwrap();
                self.recur(op, "forward");
            }
            11 => {
                let (matrix, scale) = (self.weights(&[CHANNELS, CHANNELS]), self.weights(&[CHANNELS]));
                self.transpose(&[0, 2, 1]);
                self.apply("MatMul", &[&matrix], Attrs::new());
                self.apply("LayerNormalization", &[&scale], Attrs::new().with("epsilon", 0.1f32));
                self.transpose(&[0, 2, 1]);
            }
            12 => drop(self.apply("Softmax", &[], Attrs::new().with("axis", 1i64))),
            _ => {
                let filter = self.weights(&[2, 2, 3, taps]);
                self.reshape(&[0, 2, CHANNELS as i64 / 2, -1]);
                let attrs =
                    Attrs::new().with("pads", ints([1, pads[0], 1, pads[1]])).with("strides", ints([1, stride]));
                self.apply("Conv", &[&filter], attrs);
                self.reshape(&[0, CHANNELS as i64, -1]);
            }
        }
    }
}
