//! What the tests share.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use graphstate::formats::Export;
use graphstate::graph::{Attrs, Node, Port};
use graphstate::tensor::Element;
use graphstate::{ErrorKind, Plan, Request, Result, State, Tensor, ops};

pub fn tensor<T: Element>(shape: &[usize], values: &[T]) -> Tensor {
    Tensor::new(shape, values).unwrap()
}

/// With `GRAPHSTATE_CORPUS` set to a folder, leaves a small graph there for the fuzzers to start from.
pub fn keep_as_seed(state: &State) {
    if std::env::var_os("GRAPHSTATE_CORPUS").is_none() {
        return;
    }
    for (text, target) in [(false, "graph_binary"), (true, "graph_text")] {
        if let Ok(file) = state.export(Export { text, ..Export::default() }) {
            keep_file_as_seed(target, &file);
        }
    }
}

/// The same for a file, which the fuzz target of this name reads.
pub fn keep_file_as_seed(target: &str, file: &[u8]) {
    let Some(folder) = std::env::var_os("GRAPHSTATE_CORPUS").filter(|_| file.len() < 8192) else { return };
    let name = format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(file));
    std::fs::write(Path::new(&folder).join(target).join(name), file).unwrap();
}

/// Runs one op twice, on fed inputs and on constant ones, and gives the first result if the two agree.
pub fn run_op(op: &str, attrs: Attrs, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let run = |fed: bool| {
        let state = State::new();
        let mut request = Request::new();
        state.edit(|model| {
            let mut ports: Vec<Port> = Vec::new();
            for (number, input) in inputs.iter().enumerate() {
                let name = format!("input{number}");
                let constant = Node::new(&*name, "Const", &[], Attrs::new().with("value", input.clone()));
                ports.push(model.graph.add(constant)?.output(0));
                if fed && input.dtype().size() > 0 {
                    request = request.clone().feed(&name);
                }
            }
            model.graph.add(Node::new("op", op, &ports, attrs.clone()))
        })?;
        keep_as_seed(&state);
        let outputs = ops::signature(op).map_or(Ok(0), |signature| signature.output_count(&attrs, inputs.len()))?;
        let request = (0..outputs).fold(request.target("op"), |request, index| request.fetch(&format!("op:{index}")));
        let feeds: Vec<_> = inputs.iter().filter(|input| fed && input.dtype().size() > 0).map(Tensor::view).collect();
        Plan::new(&state, request).run(&feeds)?.to_tensors()
    };
    let (fed, folded) = (run(true), run(false));
    assert_eq!(fed.is_ok(), folded.is_ok(), "{op}: fed {fed:?}, constant {folded:?}");
    fed.iter().flatten().zip(folded.iter().flatten()).for_each(|(fed, folded)| assert_close(fed, folded, 1e-3));
    fed
}

/// How `got` differs from `want`, if it does. Floats match within `tolerance`, absolute plus relative, and NaN matches
/// NaN. All else matches exactly.
pub fn difference(got: &Tensor, want: &Tensor, tolerance: f64) -> Option<String> {
    let dtype = got.dtype().real();
    if !dtype.is_float() || (got.dtype(), got.shape()) != (want.dtype(), want.shape()) {
        return (got != want).then(|| format!("got {got:?}, want {want:?}"));
    }
    let numbers = |tensor: &Tensor| {
        let shape = [tensor.bytes().len() / dtype.size()];
        graphstate::TensorView::from_bytes(dtype, &shape, tensor.bytes()).unwrap().to_f64s().unwrap()
    };
    let close = |a: f64, b: f64| {
        a == b || (a.is_nan() && b.is_nan()) || b.is_finite() && (a - b).abs() <= tolerance * (1.0 + b.abs())
    };
    let (position, (a, b)) =
        numbers(got).into_iter().zip(numbers(want)).enumerate().find(|&(_, (a, b))| !close(a, b))?;
    Some(format!("at {position}: got {a}, want {b}\ngot {got:?}\nwant {want:?}"))
}

/// There is no [`difference`].
#[track_caller]
pub fn assert_close(got: &Tensor, want: &Tensor, tolerance: f64) {
    if let Some(difference) = difference(got, want, tolerance) {
        panic!("{difference}");
    }
}

/// Checks a generated file that is checked in. With `UPDATE_GENERATED` set, it rewrites the file.
pub fn assert_current(path: &Path, generated: &str) {
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(path, generated).unwrap();
    }
    let kept = std::fs::read_to_string(path).unwrap_or_default();
    assert!(kept.lines().eq(generated.lines()), "{} is stale; run UPDATE_GENERATED=1 cargo test", path.display());
}

/// The call failed with this kind of error, whose message has these words.
#[track_caller]
pub fn assert_fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("it succeeded, and should have failed with {words:?}") };
    assert!(error.kind() == kind && error.message().contains(words), "{:?}: {error}", error.kind());
}

/// The elements of a tensor that needs no feed.
#[track_caller]
pub fn fetch(state: &State, name: &str) -> Vec<f64> {
    keep_as_seed(state);
    Plan::new(state, Request::new().fetch(name)).run(&[]).and_then(|outputs| outputs.get(0)?.to_f64s()).unwrap()
}

/// Runs `work` within the stack that the manual promises is enough for the optimised library. Unoptimised frames are
/// several times as large, so CI also runs the tests whose names end in `little_stack` on the release build.
pub fn with_little_stack(work: impl FnOnce() + Send + 'static) {
    let bytes = if cfg!(debug_assertions) { 1536 << 10 } else { 256 << 10 };
    std::thread::Builder::new().stack_size(bytes).spawn(work).unwrap().join().unwrap();
}

/// How many seeds a property test tries. `GRAPHSTATE_SEEDS` asks for more than the few that a test run has time for.
pub fn seeds(few: u64) -> u64 {
    std::env::var("GRAPHSTATE_SEEDS").map_or(few, |count| count.parse().unwrap())
}
