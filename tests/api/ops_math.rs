//! Arithmetic, reductions, searches, checks and random numbers.

use graphstate::graph::{Attrs, Node};
use graphstate::tensor::{Complex32, DType, Element, f16};
use graphstate::{ErrorKind, Plan, Request, State, Tensor, TensorView};

use crate::support::{assert_close, run_op, tensor};

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

fn vector<T: Element>(values: &[T]) -> Tensor {
    tensor(&[values.len()], values)
}

fn scalar<T: Element>(value: T) -> Tensor {
    tensor(&[], &[value])
}

#[track_caller]
fn gives_with(op: &str, attrs: Attrs, inputs: &[Tensor], want: &[Tensor]) {
    let got = run_op(op, attrs, inputs).unwrap();
    assert_eq!(got.len(), want.len());
    got.iter().zip(want).for_each(|(got, want)| assert_close(got, want, 1e-6));
}

#[track_caller]
fn gives(op: &str, inputs: &[Tensor], want: Tensor) {
    gives_with(op, Attrs::new(), inputs, &[want]);
}

#[track_caller]
fn fails(op: &str, attrs: Attrs, inputs: &[Tensor], cause: &str) {
    let error = run_op(op, attrs, inputs).unwrap_err();
    assert!(error.kind() != ErrorKind::Internal && error.message().contains(cause), "{error}");
}

#[test]
fn integer_division_rounds_wraps_and_fails_as_tensorflows() {
    gives("FloorDiv", &[scalar(-7), scalar(2)], scalar(-4));
    gives("FloorMod", &[scalar(7), scalar(-3)], scalar(-2));
    gives("Div", &[vector(&[9, i32::MIN]), vector(&[-2, -1])], vector(&[-4, i32::MIN]));
    fails("Div", Attrs::new(), &[scalar(1), scalar(0)], "division by zero");
}

#[test]
fn edge_values_are_right_in_vector_lanes_and_tails() {
    for len in [1, 37] {
        let all = |value: f32| vector(&vec![value; len]);
        gives("Sigmoid", &[all(89.0)], all(1.0));
        gives("Tanh", &[all(INF)], all(1.0));
        gives("Minimum", &[all(NAN), all(1.0)], all(NAN));
        gives("Round", &[all(2.5)], all(2.0));
        gives("LeakyRelu", &[all(-1.0)], all(-0.2));
        gives("LeakyRelu", &[all(INF)], all(INF));
        gives_with("LeakyRelu", Attrs::new().with("alpha", 3.0), &[all(-1.0)], &[all(-3.0)]);
        gives("Softplus", &[all(1e4)], all(1e4));
        gives("Xlogy", &[all(0.0), all(0.0)], all(0.0));
    }
}

#[test]
fn constant_exponents_give_what_a_general_power_gives() {
    let bases = [0.0, -0.0, INF, -INF, NAN, -2.0, 0.3];
    for exponent in [0.0, 1.0, 2.0, 3.0, 4.0, -1.0, -2.0, 0.5, -0.5] {
        gives("Pow", &[vector(&bases), scalar(exponent)], vector(&bases.map(|x| x.powf(exponent))));
    }
}

#[test]
fn narrow_integers_keep_their_own_width() {
    gives("LeftShift", &[scalar(1u8), scalar(9u8)], scalar(128u8));
    gives("Mean", &[vector(&[i32::MAX; 2]), scalar(0)], scalar(i32::MAX));
    gives("UnsortedSegmentMax", &[vector(&[3i8]), vector(&[1]), scalar(2)], vector(&[i8::MIN, 3]));
}

#[test]
fn integers_of_every_width_agree_with_scalar_code() {
    macro_rules! check {
        ($($T:ty)*) => {$(
            let mut rng = fastrand::Rng::with_seed(1);
            let mut draw = || (rng.i64(..) as $T) >> rng.u32(..<$T>::BITS);
            let (x, y): (Vec<$T>, Vec<$T>) = (0..1100).map(|_| (draw(), draw())).filter(|pair| pair.1 != 0).unzip();
            let functions: [(&str, fn($T, $T) -> $T); 7] = [
                ("Sub", <$T>::wrapping_sub),
                ("Mul", <$T>::wrapping_mul),
                ("Maximum", Ord::max),
                ("LeftShift", |x, y| x << y.clamp(0, <$T>::BITS as $T - 1)),
                ("RightShift", |x, y| x >> y.clamp(0, <$T>::BITS as $T - 1)),
                ("Div", <$T>::wrapping_div),
                ("FloorMod", |x, y| ((i128::from(x) % i128::from(y) + i128::from(y)) % i128::from(y)) as $T),
            ];
            for (op, function) in functions {
                let want = |pair: &dyn Fn(usize) -> $T| vector(&(0..x.len()).map(pair).collect::<Vec<_>>());
                gives(op, &[vector(&x), vector(&y)], want(&|i| function(x[i], y[i])));
                gives(op, &[vector(&x), scalar(y[0])], want(&|i| function(x[i], y[0])));
                gives(op, &[scalar(x[0]), vector(&y)], want(&|i| function(x[0], y[i])));
            }
            gives("Less", &[vector(&x), vector(&y)], vector(&x.iter().zip(&y).map(|(x, y)| x < y).collect::<Vec<_>>()));
            fails("FloorMod", Attrs::new(), &[scalar(x[0]), vector(&[&y[..], &[0], &y].concat())], "division by zero");
        )*};
    }
    check!(i8 u8 i16 u16 i32 u32 i64 u64);
}

#[test]
fn integer_products_wrap_in_every_layout() {
    let (x, y): (Vec<i32>, Vec<i32>) = (0..37 * 37).map(|i| (i * 7919, 1000 - i * i)).unzip();
    for (turn_x, turn_y) in [(false, false), (false, true), (true, false), (true, true)] {
        let at = |turned, row: usize, column: usize| if turned { column * 37 + row } else { row * 37 + column };
        let term = |i: usize, k| x[at(turn_x, i / 37, k)].wrapping_mul(y[at(turn_y, k, i % 37)]);
        let want: Vec<i32> = (0..37 * 37).map(|i| (0..37).map(|k| term(i, k)).fold(0, i32::wrapping_add)).collect();
        let attrs = Attrs::new().with("transpose_a", turn_x).with("transpose_b", turn_y);
        gives_with("MatMul", attrs, &[tensor(&[37, 37], &x), tensor(&[37, 37], &y)], &[tensor(&[37, 37], &want)]);
    }
}

#[test]
fn any_byte_but_zero_is_a_true_bool() {
    let state = State::new();
    let made = state.edit(|model| {
        let mut input =
            |name| model.graph.add(Node::new(name, "Placeholder", &[], Attrs::new().with("dtype", DType::Bool)));
        let ports = [input("x")?.output(0), input("y")?.output(0)];
        model.graph.add(Node::new("and", "LogicalAnd", &ports, Attrs::new()))?;
        model.graph.add(Node::new("or", "LogicalOr", &ports, Attrs::new()))?;
        model.graph.add(Node::new("not", "LogicalNot", &ports[..1], Attrs::new()))
    });
    made.unwrap();
    let (x, y) = ([0, 0, 2, 128].repeat(25), [0, 4, 0, 1].repeat(25));
    let feeds = [&x, &y].map(|bytes| TensorView::from_bytes(DType::Bool, &[100], bytes).unwrap());
    let mut plan = Plan::new(&state, Request::new().feed("x").feed("y").fetch("and").fetch("or").fetch("not"));
    let outputs = plan.run(&feeds).unwrap();
    for (index, want) in [[0, 0, 0, 1], [0, 1, 1, 1], [1, 1, 0, 0]].into_iter().enumerate() {
        assert_eq!(outputs.get(index).unwrap().bytes(), want.repeat(25));
    }
}

#[test]
fn float16_is_rounded_after_each_step_of_a_formula() {
    for (rows, columns) in [(1, 1), (1, 5), (7, 19), (3, 300)] {
        let x: Vec<f16> = (0..rows * columns).map(|i| f16::from_f32(i as f32 * 0.137 - 9.0)).collect();
        let y: Vec<f16> = (0..rows).map(|i| f16::from_f32(i as f32 + 0.001)).collect();
        let want: Vec<f16> = x.iter().enumerate().map(|(i, &x)| x - y[i / columns]).map(|d| d * d).collect();
        let inputs = [tensor(&[rows, columns], &x), tensor(&[rows, 1], &y)];
        assert_eq!(run_op("SquaredDifference", Attrs::new(), &inputs).unwrap(), [tensor(&[rows, columns], &want)]);
    }
    let halves = vector(&[-2.5, 2048.0].map(f16::from_f32));
    gives_with("Cast", Attrs::new().with("DstT", DType::I16), std::slice::from_ref(&halves), &[vector(&[-2i16, 2048])]);
    gives_with("Cast", Attrs::new().with("DstT", DType::F16), &[vector(&[-2.5, 2049.0])], &[halves]);
}

#[test]
fn reductions_of_no_axes_and_of_no_elements() {
    gives("Sum", &[vector(&[1, 2]), vector::<i32>(&[])], vector(&[1, 2]));
    gives("Max", &[vector::<i32>(&[]), scalar(0)], scalar(i32::MIN));
    gives("Mean", &[vector::<f32>(&[]), scalar(0)], scalar(NAN));
    gives("Softmax", &[tensor::<f32>(&[0, 3], &[])], tensor::<f32>(&[0, 3], &[]));
    fails("Sum", Attrs::new(), &[vector(&[1]), vector(&[0, -1])], "listed twice");
}

#[test]
fn select_picks_rows_and_its_second_version_picks_columns() {
    let inputs = [vector(&[false, true]), tensor(&[2, 2], &[1, 2, 3, 4]), tensor(&[2, 2], &[0; 4])];
    gives("Select", &inputs, tensor(&[2, 2], &[0, 0, 3, 4]));
    gives("SelectV2", &inputs, tensor(&[2, 2], &[0, 2, 0, 4]));
}

#[test]
fn equality_can_tolerate_shapes_that_do_not_broadcast() {
    let inputs = [vector(&[1, 2]), vector(&[1, 2, 3])];
    gives_with("Equal", Attrs::new().with("incompatible_shape_error", false), &inputs, &[scalar(false)]);
    fails("Equal", Attrs::new(), &inputs, "do not broadcast");
}

#[test]
fn complex_arithmetic_agrees_with_scalar_code() {
    let x = [Complex32::new(1.0, 2.0), Complex32::new(-3.0, -0.5), Complex32::new(0.25, -1.0)];
    let y = Complex32::new(0.5, -1.5);
    gives("Mul", &[vector(&x), scalar(y)], vector(&x.map(|x| x * y)));
    gives("Mul", &[vector(&x), vector(&x)], vector(&x.map(|x| x * x)));
    gives("Sub", &[vector(&x), vector(&[y; 3])], vector(&x.map(|x| x - y)));
    gives("RealDiv", &[vector(&x), scalar(y)], vector(&x.map(|x| x / y)));
    gives("Exp", &[vector(&x)], vector(&x.map(Complex32::exp)));
    gives("Sqrt", &[vector(&x)], vector(&x.map(Complex32::sqrt)));
    gives("Prod", &[vector(&x), scalar(0)], scalar(x[0] * x[1] * x[2]));
    let norm = tensor(&[1, 1], &[Complex32::from(x.iter().map(Complex32::norm_sqr).sum::<f32>())]);
    gives_with("BatchMatMulV2", Attrs::new().with("adj_y", true), &[tensor(&[1, 3], &x), tensor(&[1, 3], &x)], &[norm]);
    gives("ComplexAbs", &[scalar(Complex32::new(3e30, 4e30))], scalar(5e30f32));
}

#[test]
fn einsum_agrees_with_a_sum_over_every_index() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let sizes = [(); 4].map(|()| rng.usize(1..4));
        let mut labels =
            |from: &[usize]| -> Vec<usize> { (0..rng.usize(..4)).filter_map(|_| rng.choice(from).copied()).collect() };
        let (left, right) = (labels(&[0, 1, 2, 3]), labels(&[0, 1, 2, 3]));
        let output = labels(&[&left[..], &right].concat());
        let shape = |labels: &[usize]| labels.iter().map(|&label| sizes[label]).collect::<Vec<_>>();
        let [x, y] = [&left, &right]
            .map(|labels| -> Vec<f32> { (0..shape(labels).iter().product()).map(|_| rng.i8(-9..9).into()).collect() });
        let mut want = vec![0.0; shape(&output).iter().product()];
        for index in ndarray::indices(&sizes[..]) {
            let at = |labels: &[usize]| labels.iter().fold(0, |at, &label| at * sizes[label] + index[label]);
            let used = |label: usize| left.contains(&label) || right.contains(&label);
            if (0..4).all(|label| used(label) || index[label] == 0) {
                want[at(&output)] += x[at(&left)] * y[at(&right)];
            }
        }
        let spell = |labels: &[usize]| labels.iter().map(|&label| char::from(b'a' + label as u8)).collect::<String>();
        let equation =
            Attrs::new().with("equation", &*format!("{},{}->{}", spell(&left), spell(&right), spell(&output)));
        let inputs = [tensor(&shape(&left), &x), tensor(&shape(&right), &y)];
        gives_with("Einsum", equation, &inputs, &[tensor(&shape(&output), &want)]);
    }
}

#[test]
fn top_k_is_the_start_of_a_stable_sort() {
    let mut rng = fastrand::Rng::with_seed(2);
    for k in [0, 1, 7, 90, 300] {
        let values: Vec<i32> = (0..300).map(|at| rng.i32(-20..20) + at / 30).collect();
        let mut order: Vec<i32> = (0..300).collect();
        order.sort_by_key(|&at| -values[at as usize]);
        let greatest: Vec<i32> = order[..k].iter().map(|&at| values[at as usize]).collect();
        gives_with(
            "TopKV2",
            Attrs::new(),
            &[vector(&values), scalar(k as i32)],
            &[vector(&greatest), vector(&order[..k])],
        );
    }
}

#[test]
fn both_zeros_are_one_value_and_each_nan_is_its_own() {
    let want = [vector(&[0.0, NAN, NAN, 2.0]), vector(&[0, 1, 0, 2, 3]), vector(&[2, 1, 1, 1])];
    gives_with("UniqueWithCounts", Attrs::new(), &[vector(&[0.0, NAN, -0.0, NAN, 2.0])], &want);
}

#[test]
fn segments_fill_gaps_and_check_their_ids() {
    let data = vector(&[1f32, 2.0, 4.0]);
    gives("SegmentMean", &[data.clone(), vector(&[1, 1, 3])], vector(&[0f32, 1.5, 0.0, 4.0]));
    gives("SparseSegmentSqrtN", &[data.clone(), vector(&[2, 2, 0, 0]), vector(&[0; 4])], vector(&[5f32]));
    fails("SegmentSum", Attrs::new(), &[data.clone(), vector(&[1, 0, 2])], "increasing order");
    fails("UnsortedSegmentSum", Attrs::new(), &[data, vector(&[0, 5, -1]), scalar(2)], "a segment id");
    fails("SparseSoftmaxCrossEntropyWithLogits", Attrs::new(), &[tensor(&[1, 2], &[0f32; 2]), vector(&[2])], "a label");
}

#[test]
fn gamma_relatives_match_closed_forms() {
    let decay = (-5f64).exp();
    gives("Digamma", &[vector(&[1.0, -0.5])], vector(&[-0.577_215_664_9, 0.036_489_974]));
    let want = [-0.577_215_7, 0.036_489_97, 4.600_162, -1e10, NAN, NAN, INF];
    gives("Digamma", &[vector(&[1.0, -0.5, 100.0, 1e-10, 0.0, -3.0, INF])], vector(&want));
    gives("Zeta", &[scalar(2.0), scalar(1.0)], scalar(std::f64::consts::PI.powi(2) / 6.0));
    gives("Igammac", &[scalar(2.0), vector(&[5.0, 1.0])], vector(&[6.0 * decay, 2.0 / 1f64.exp()]));
    gives("Betainc", &[scalar(2.0), scalar(1.0), vector(&[0.3, 0.9])], vector(&[0.09, 0.81]));
}

#[test]
fn checks_say_what_they_saw() {
    let assert =
        |holds| [scalar(holds), Tensor::from_strings(&[], vec!["too big".into()]).unwrap(), vector(&[1, 2, 3, 4])];
    gives_with("Assert", Attrs::new(), &assert(true), &[]);
    fails("Assert", Attrs::new(), &assert(false), "assertion failed: [too big] [1 2 3...]");
    fails("CheckNumerics", Attrs::new().with("message", "loss"), &[vector(&[1.0, NAN])], "loss: the tensor has NaN");
}

/// A state whose node `op` is a random op of one constant input.
fn random(op: &str, attrs: Attrs, input: Tensor) -> State {
    let state = State::new();
    let made = state.edit(|model| {
        let input = model.graph.add(Node::new("input", "Const", &[], Attrs::new().with("value", input)))?;
        let attrs = if op == "RandomShuffle" { attrs } else { attrs.with("dtype", DType::F32) };
        model.graph.add(Node::new("op", op, &[input.output(0)], attrs))
    });
    made.map(|_| state).unwrap()
}

fn draw(state: &State) -> Tensor {
    Plan::new(state, Request::new().fetch("op")).run(&[]).unwrap().to_tensors().unwrap().remove(0)
}

#[test]
fn seeded_ops_give_tensorflows_numbers_on_every_run_and_in_every_fork() {
    let seeds = Attrs::new().with("seed", 1).with("seed2", 2);
    let uniform = [[0.4063967f32, 0.8575996, 0.0553958], [0.1684073, 0.8891062, 0.535497]];
    let normal = [[-1.046779f32, 0.8397046, 1.235836], [-1.211301, 1.447581, 0.025218]];
    let cases = [
        ("RandomUniform", vector(&[3]), uniform.map(|run| vector(&run))),
        ("RandomStandardNormal", vector(&[3]), normal.map(|run| vector(&run))),
        ("RandomShuffle", vector(&[0, 1, 2, 3, 4]), [vector(&[4, 0, 2, 1, 3]), vector(&[1, 3, 0, 4, 2])]),
    ];
    for (op, input, [first, second]) in cases {
        let state = random(op, seeds.clone(), input);
        assert_close(&draw(&state), &first, 1e-6);
        let fork = state.fork().unwrap();
        assert_close(&draw(&state), &second, 1e-6);
        assert_close(&draw(&fork), &second, 1e-6);
    }
    gives("StatelessRandomUniform", &[vector(&[2]), vector(&[1, 2])], vector(&[0.8440604f32, 0.1920453]));
}

#[test]
fn unseeded_ops_differ_between_states_and_between_runs() {
    let [one, other] = [(); 2].map(|()| random("RandomUniform", Attrs::new(), vector(&[8])));
    let first = draw(&one);
    assert_ne!(first, draw(&other));
    assert_ne!(first, draw(&one));
}
