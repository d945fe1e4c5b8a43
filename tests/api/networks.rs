//! The rewrites of dense and convolutional layers leave results as they are, with one thread or several.

use fastrand::Rng;
use graphstate::graph::{Attrs, Node, Port};
use graphstate::{Plan, Request, State, Tensor};

use crate::support::{assert_close, tensor};

/// A graph with random weights and one input.
struct Net {
    state: State,
    rng: Rng,
    input: Tensor,
    nodes: usize,
    request: Request,
}

impl Net {
    fn new(seed: u64, shape: &[usize]) -> (Self, Port) {
        let mut rng = Rng::with_seed(seed);
        let input = random(&mut rng, shape);
        let mut net = Self { state: State::new(), rng, input: input.clone(), nodes: 0, request: Request::new() };
        let x = net.constant(input);
        net.request = Request::new().feed("n1");
        (net, x)
    }

    fn with(&mut self, op: &str, inputs: &[Port], attrs: Attrs) -> Port {
        self.nodes += 1;
        let node = Node::new(&*format!("n{}", self.nodes), op, inputs, attrs);
        self.state.edit(|model| model.graph.add(node)).unwrap().output(0)
    }

    fn op(&mut self, op: &str, inputs: &[Port]) -> Port {
        self.with(op, inputs, Attrs::new())
    }

    fn constant(&mut self, value: Tensor) -> Port {
        self.with("Const", &[], Attrs::new().with("value", value))
    }

    fn ints(&mut self, shape: &[usize], values: &[usize]) -> Port {
        self.constant(tensor(shape, &Vec::from_iter(values.iter().map(|&value| value as i32))))
    }

    /// `op` of `x` and random weights.
    fn apply(&mut self, op: &str, x: Port, shape: &[usize], attrs: Attrs) -> Port {
        let weights = random(&mut self.rng, shape);
        let weights = self.constant(weights);
        self.with(op, &[x, weights], attrs)
    }

    /// A dense or a depthwise convolution that keeps the count of channels.
    fn convolve(&mut self, x: Port, [height, width]: [usize; 2], channels: usize, stride: i64, padding: &str) -> Port {
        let attrs = Attrs::new().with("strides", vec![1, stride, stride, 1]).with("padding", padding);
        let (op, outputs) = if self.rng.bool() { ("Conv2D", channels) } else { ("DepthwiseConv2dNative", 1) };
        self.apply(op, x, &[height, width, channels, outputs], attrs)
    }

    fn fetch(&mut self, x: Port) {
        self.op("Identity", &[x]);
        self.request = self.request.clone().fetch(&format!("n{}", self.nodes));
    }

    fn check(mut self, x: Port) {
        self.fetch(x);
        let run = |optimised: bool, threads: usize| {
            let mut plan = Plan::new(&self.state, self.request.clone());
            plan.set_optimised(optimised);
            plan.set_threads(threads).unwrap();
            plan.run(&[self.input.view()]).unwrap().to_tensors().unwrap()
        };
        let want = run(false, 1);
        for threads in [1, 3] {
            run(true, threads).iter().zip(&want).for_each(|(got, want)| assert_close(got, want, 1e-4));
        }
    }
}

fn random(rng: &mut Rng, shape: &[usize]) -> Tensor {
    tensor(shape, &Vec::from_iter((0..shape.iter().product()).map(|_: usize| rng.f32() * 2.0 - 1.0)))
}

#[test]
fn padding_factors_and_shifts_fold_into_convolutions() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(!seed);
        let channels = [1, 5, 5, 18][rng.usize(..4)];
        let (mut net, x) = Net::new(seed, &[rng.usize(1..3), 5, 5, channels]);
        let margins = [0, 0, rng.usize(..3), rng.usize(..3), rng.usize(..3), rng.usize(..3), 0, 0];
        let margins = net.ints(&[4, 2], &margins);
        let padded = net.op("Pad", &[x, margins]);
        let (size, padding) = ([rng.usize(1..4), rng.usize(1..4)], ["SAME", "VALID"][rng.usize(..2)]);
        let mut y = net.convolve(padded, size, channels, rng.i64(1..3), padding);
        for _ in 0..rng.usize(..6) {
            if rng.u8(..6) == 0 {
                net.fetch(y);
            }
            let shape = &[vec![channels], vec![channels], vec![channels], vec![], vec![2, 1, 1, 1]][rng.usize(..5)];
            y = net.apply(["AddV2", "Sub", "Mul", "Mul"][rng.usize(..4)], y, shape, Attrs::new());
        }
        let y = net.op("Relu", &[y]);
        net.check(y);
    }
}

#[test]
fn moves_between_space_and_batch_become_a_dilation() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(!seed);
        let (block, size) = ([rng.usize(1..4), rng.usize(1..4)], [rng.usize(1..4), rng.usize(1..4)]);
        let margins = [(); 4].map(|()| rng.usize(..3));
        let [height, width] = [0, 1].map(|axis| 5 * block[axis] - margins[2 * axis] - margins[2 * axis + 1]);
        let (mut net, x) = Net::new(seed, &[rng.usize(1..3), height, width, 3]);
        // The same product of other sides is no dilation.
        let back = if rng.u8(..5) == 0 { [block[1], block[0]] } else { block };
        let [block, back] = [block, back].map(|sides| net.ints(&[2], &sides));
        let [margins, crops] = [margins, [(); 4].map(|()| rng.usize(..2))].map(|sizes| net.ints(&[2, 2], &sizes));
        let moved = net.op("SpaceToBatchND", &[x, block, margins]);
        let y = net.convolve(moved, size, 3, 1, ["SAME", "VALID"][rng.usize(..2)]);
        let y = net.op("BatchToSpaceND", &[y, back, crops]);
        net.check(y);
    }
}

#[test]
fn large_reductions_of_rows_join_the_work_around_them() {
    for seed in 0..16 {
        let rng = &mut Rng::with_seed(!seed);
        let side = rng.usize(260..330);
        let (mut net, x) = Net::new(seed, &[side, side]);
        let scaled = net.apply("Mul", x, &[side], Attrs::new());
        let (axis, order) = (net.ints(&[], &[1]), net.ints(&[2], &[1, 0]));
        // Without its axis, a mean is subtracted from a column, and not from its own row.
        let mean = net.with("Mean", &[scaled, axis], Attrs::new().with("keep_dims", seed % 4 > 0));
        let mut y = net.op("Sub", &[scaled, mean]);
        if rng.bool() {
            net.fetch([scaled, mean][rng.usize(..2)]);
        }
        if rng.bool() {
            let turned = net.op("Transpose", &[y, order]);
            y = net.op("AddV2", &[y, turned]);
        }
        let y = net.op("LogSoftmax", &[y]);
        net.check(y);
    }
}

#[test]
fn winograd_matches_the_direct_convolution() {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(!seed);
        let (size, channels) = ([[3, 3], [3, 3], [5, 5], [4, 3], [1, 3], [3, 1]][rng.usize(..6)], rng.usize(50..70));
        let (mut net, x) = Net::new(seed, &[rng.usize(1..3), rng.usize(18..24), rng.usize(18..24), channels]);
        if seed % 5 == 0 {
            let mut values = net.input.view().to_f64s().unwrap();
            values[1000] = f64::INFINITY;
            net.input = tensor(net.input.shape(), &Vec::from_iter(values.into_iter().map(|value| value as f32)));
        }
        let (dilation, padding) = ([1, 1, 2][rng.usize(..3)], ["SAME", "VALID"][rng.usize(..2)]);
        let attrs = Attrs::new().with("strides", vec![1i64; 4]).with("dilations", vec![1i64, dilation, dilation, 1]);
        let y = net.apply("Conv2D", x, &[size[0], size[1], channels, channels], attrs.with("padding", padding));
        let y = net.apply("Mul", y, &[], Attrs::new());
        let y = net.apply("AddV2", y, &[channels], Attrs::new());
        let y = if padding == "SAME" { net.op("AddV2", &[y, x]) } else { y };
        let y = net.op("Relu", &[y]);
        net.check(y);
    }
}
