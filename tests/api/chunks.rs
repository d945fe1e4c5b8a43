//! A model of whole sequences, run in chunks, gives what it gives for the whole.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use graphstate::graph::Attrs;
use graphstate::state::OutputTiming;
use graphstate::{DType, ErrorKind, Plan, Request, Result, State, Tensor};

use crate::allocations::counted;
use crate::onnx::model::{Graph, int};
use crate::sequence_models::{CHANNELS, Stack, noise};
use crate::sketch;
use crate::support::{assert_close, assert_fails, difference, seeds, tensor};

fn frames(whole: &Tensor, start: usize, count: usize) -> Tensor {
    let &[batch, channels, length] = whole.shape() else { panic!("{whole:?}") };
    let rows = whole.values::<f32>().unwrap().chunks(length);
    tensor(&[batch, channels, count], &Vec::from_iter(rows.flat_map(|row| &row[start..start + count]).copied()))
}

fn join(pieces: &[Tensor]) -> Tensor {
    let &[batch, channels, _] = pieces[0].shape() else { panic!("{pieces:?}") };
    let part = |row: usize, piece: &Tensor| {
        piece.values::<f32>().unwrap()[row * piece.shape()[2]..][..piece.shape()[2]].to_vec()
    };
    let values = Vec::from_iter((0..batch * channels).flat_map(|row| pieces.iter().flat_map(move |it| part(row, it))));
    tensor(&[batch, channels, values.len() / (batch * channels)], &values)
}

fn run(plan: &mut Plan, x: &Tensor) -> Result<Tensor> {
    Ok(plan.run(&[x.view()])?.to_tensors()?.remove(0))
}

fn plans(state: &State, stack: &Stack) -> [Plan; 2] {
    let request = Request::new().feed("x").fetch(&stack.top);
    [request.clone(), request.stream("x", -1)].map(|request| Plan::new(state, request))
}

/// What each chunk gives, and then the finish.
fn in_chunks(plan: &mut Plan, x: &Tensor, mut size: impl FnMut() -> usize) -> Result<Vec<Tensor>> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    while start < x.shape()[2] {
        let count = size().min(x.shape()[2] - start);
        pieces.push(run(plan, &frames(x, start, count))?);
        start += count;
    }
    pieces.extend(plan.finish()?.to_tensors()?);
    Ok(pieces)
}

/// Convolutions that look back, by 2 frames and by twice as many in each layer.
fn causal(layers: usize) -> Stack {
    let mut stack = Stack::new(0);
    (0..layers).for_each(|layer| stack.convolve(3, [2 << layer, 0], [1, 1 << layer, 1]));
    stack
}

#[test]
fn random_stacks_cut_at_random() {
    let check = |seed: u64, stack: &mut Stack| -> Result<Option<String>> {
        let mut rng = Rng::with_seed(seed);
        (0..rng.usize(1..4)).for_each(|_| stack.grow());
        let is_reduced = seed % 5 == 4;
        if is_reduced {
            stack.reduce(rng.choice(["ReduceSum", "ReduceMean", "ReduceMax"]).unwrap(), false);
        }
        let [mut whole, mut streamed] = plans(&stack.load(), stack);
        let batch = rng.usize(1..3);
        for most in [3, 90] {
            let length = rng.usize(160..200);
            let x = noise(&mut rng, &[batch, CHANNELS, length], 1.0);
            let mut pieces = in_chunks(&mut streamed, &x, || rng.usize(..most))?;
            let got = if is_reduced { pieces.pop().unwrap() } else { join(&pieces) };
            if let Some(difference) = difference(&got, &run(&mut whole, &x)?, 2e-4) {
                return Ok(Some(difference.chars().take(200).collect()));
            }
        }
        Ok(None)
    };
    let failure = |seed| {
        let mut stack = Stack::new(seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| check(seed, &mut stack))).unwrap_or(Ok(Some("a panic".into())));
        let cause = outcome.unwrap_or_else(|error| Some(error.to_string()))?;
        Some(format!("seed {seed}: {cause}\n  {}\n", stack.lines.join("\n  ")))
    };
    let failures: String = (0..seeds(80)).filter_map(failure).collect();
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn each_run_gives_the_frames_that_are_certain() {
    let x = noise(&mut Rng::with_seed(1), &[1, CHANNELS, 20], 1.0);
    for (pads, stride, counts, latency) in
        [([4, 0], 1, [5, 5, 5, 5, 0], 0), ([2, 2], 1, [3, 5, 5, 5, 2], 2), ([0, 0], 2, [1, 2, 3, 2, 0], 2)]
    {
        let mut stack = Stack::new(0);
        stack.convolve(5, pads, [stride, 1, 1]);
        let [_, mut plan] = plans(&stack.load(), &stack);
        let pieces = in_chunks(&mut plan, &x, || 5).unwrap();
        assert_eq!(Vec::from_iter(pieces.iter().map(|piece| piece.shape()[2])), counts);
        assert_eq!(plan.output_timing(0).unwrap(), Some(OutputTiming { axis: 2, rate: [1, stride], latency }));
    }
}

#[test]
fn an_output_without_time_is_that_of_the_frames_so_far() {
    let mut stack = causal(2);
    stack.reduce("ReduceMean", false);
    let [mut whole, mut streamed] = plans(&stack.load(), &stack);
    let x = noise(&mut Rng::with_seed(1), &[2, CHANNELS, 21], 1.0);
    for (number, got) in in_chunks(&mut streamed, &x, || 7).unwrap()[..3].iter().enumerate() {
        assert_close(got, &run(&mut whole, &frames(&x, 0, 7 * number + 7)).unwrap(), 1e-5);
    }
    assert_eq!(streamed.output_timing(0).unwrap(), None);
}

#[test]
fn what_needs_the_future_is_refused() {
    let refusal = |layers: fn(&mut Stack), cause: &str| {
        let mut stack = causal(1);
        layers(&mut stack);
        let [_, mut plan] = plans(&stack.load(), &stack);
        let error = plan.prepare(&[(DType::F32, &[1, CHANNELS, 8])]).unwrap_err();
        let message = error.to_string();
        assert!(error.kind() == ErrorKind::Unsupported && message.contains("cannot be streamed"), "{message}");
        assert!(message.contains(cause) && message.contains("node \""), "{message}");
    };
    refusal(|stack| stack.recur("GRU", "reverse"), "backward");
    let centred = |stack: &mut Stack| {
        let frames = stack.top.clone();
        stack.reduce("ReduceMean", true);
        stack.apply("Sub", &[&frames], Attrs::new());
    };
    refusal(centred, "normalisation over all of time");
    let attending = |stack: &mut Stack| {
        let keys = stack.top.clone();
        stack.transpose(&[0, 2, 1]);
        stack.apply("MatMul", &[&keys], Attrs::new());
    };
    refusal(attending, "attention over all of time");
    let stack = causal(1);
    assert_fails(
        plans(&stack.load(), &stack)[0].finish(),
        ErrorKind::InvalidArgument,
        "no feed of the plan is streamed",
    );
}

#[test]
fn the_past_is_stream_state() {
    let mut stack = causal(9);
    stack.recur("LSTM", "forward");
    let state = stack.load();
    let [_, mut plan] = plans(&state, &stack);
    let [first, second] = [1, 2].map(|seed| noise(&mut Rng::with_seed(seed), &[1, CHANNELS, 300], 1.0));
    let opening = run(&mut plan, &first).unwrap();
    let (kept, [_, mut forked]) = (plan.stream_state().unwrap(), plans(&state.fork().unwrap(), &stack));
    let sequel = run(&mut plan, &second).unwrap();
    assert_eq!(run(&mut forked, &second).unwrap(), sequel);
    plan.reset_stream().unwrap();
    assert_close(&run(&mut plan, &first).unwrap(), &opening, 1e-6);
    run(&mut plan, &first).unwrap();
    kept.iter().for_each(|(name, value)| plan.set_stream_value(name, value.view()).unwrap());
    assert_close(&run(&mut plan, &second).unwrap(), &sequel, 1e-6);
    let wider = noise(&mut Rng::with_seed(3), &[2, CHANNELS, 5], 1.0);
    assert_fails(run(&mut plan, &wider), ErrorKind::Shape, "finish or reset it first");
}

#[test]
fn a_prepared_stream_never_allocates() {
    let mut stack = causal(9);
    stack.convolve(4, [1, 2], [3, 1, 1]);
    stack.recur("GRU", "forward");
    let [_, mut plan] = plans(&stack.load(), &stack);
    assert!(plan.prepare_up_to(&[(DType::F32, &[1, CHANNELS, 40])]).unwrap().is_allocation_free);
    let mut rng = Rng::with_seed(0);
    let chunks = Vec::from_iter((0..=40).map(|size| noise(&mut rng, &[1, CHANNELS, size], 1.0)));
    let stream = || {
        for _ in 0..3 {
            (0..1000).for_each(|_| _ = plan.run(&[rng.choice(&chunks).unwrap().view()]).unwrap());
            plan.finish().unwrap();
        }
    };
    assert_eq!(counted(stream).0, 0);
}

#[test]
fn a_loop_that_restates_the_declared_length_follows_the_stream() {
    let cond = sketch::function("i Arg; sum Arg; xs Arg; ys Arg; n 5; go Less i n", "go", &[]);
    let text = "i Arg; sum Arg; xs Arg; ys Arg; one 1; j AddV2 i one; any -1; x TensorListGetItem xs i any
                next AddV2 sum x; more TensorListSetItem ys i next";
    let body = sketch::function(text, "j next xs more", &[]);
    let text = "x Placeholder dtype=float32 shape=[5]; any -1; n 5; zero 0; none 0.0; xs TensorListFromTensor x any
                ys TensorListReserve any n element_dtype=float32; w While zero none xs ys cond=cond body=body
                y TensorListStack w:3 any num_elements=5";
    let state = sketch::state(text, &[("cond", cond), ("body", body)]);
    let mut plan = Plan::new(&state, Request::new().feed("x").fetch("y").stream("x", 0));
    assert_eq!(run(&mut plan, &tensor(&[3], &[1f32; 3])).unwrap(), tensor(&[3], &[1f32, 2.0, 3.0]));
    assert_eq!(run(&mut plan, &tensor(&[4], &[2f32; 4])).unwrap(), tensor(&[4], &[5f32, 7.0, 9.0, 11.0]));
}

#[test]
fn two_streamed_feeds_and_one_that_is_not() {
    let text = "x Placeholder; y Placeholder; gain Placeholder; time 0; zeros ZerosLike x; none Sum zeros time
                total Cumsum x time; mixed AddV2 total y; shifted AddV2 mixed none; z Mul shifted gain";
    let request = Request::new().feed("x").feed("y").feed("gain").fetch("z").stream("x", 0).stream("y", 0);
    let mut plan = Plan::new(&sketch::state(text, &[]), request);
    let mut step = |feeds: [&str; 3]| {
        let feeds = feeds.map(|text| sketch::literal(text).unwrap());
        plan.run(&feeds.each_ref().map(Tensor::view)).and_then(|outputs| outputs.get(0)?.to_f64s())
    };
    assert_eq!(step(["[1.,2.]", "[10.,20.]", "1."]).unwrap(), [11.0, 23.0]);
    assert_fails(step(["[1.,2.]", "[10.,20.,30.]", "1."]), ErrorKind::Shape, "frames, and another");
    assert_eq!(step(["[3.]", "[30.]", "2."]).unwrap(), [72.0]);
}

#[test]
fn a_short_time_fourier_transform() {
    let graph = Graph::new().input("x", DType::F32, &[1, 1, -1]).constant("hop", &int(3)).constant("size", &int(8));
    let graph = graph.constant("flat", &tensor(&[3], &[1i64, -1, 1])).constant("bins", &tensor(&[3], &[1i64, -1, 10]));
    let graph = graph.node("signal = Reshape(x, flat)").node("spectra = STFT(signal, hop, , size)");
    let graph = graph.node("rows = Reshape(spectra, bins)");
    let state = graph.node_with("y = Transpose(rows)", Attrs::new().with("perm", vec![0i64, 2, 1])).load(19).unwrap();
    let request = Request::new().feed("x").fetch("y");
    let [mut whole, mut streamed] = [request.clone(), request.stream("x", 2)].map(|it| Plan::new(&state, it));
    let x = noise(&mut Rng::with_seed(0), &[1, 1, 50], 1.0);
    for size in [1, 7] {
        assert_close(&join(&in_chunks(&mut streamed, &x, || size).unwrap()), &run(&mut whole, &x).unwrap(), 1e-5);
    }
}
