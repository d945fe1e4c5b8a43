//! Recurrent models, as Keras writes them and as they behave over long runs.

use std::hint::black_box;
use std::path::{Path, PathBuf};

use graphstate::{DType, Plan, Request, State, Tensor};

use crate::allocations::counted;
use crate::sketch::{check, function, run, state};
use crate::support::{assert_close, tensor};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/keras")
}

/// A plan of the Keras 3 export that fetches `output_k` for each of `keys`.
fn keras(keys: impl IntoIterator<Item = usize>) -> Plan {
    let state = State::new();
    state.import_file(folder()).unwrap();
    let request = Request::new().signature("serving_default").feed("tokens");
    Plan::new(&state, keys.into_iter().fold(request, |request, k| request.fetch(&format!("output_{k}"))))
}

fn on(plan: &mut Plan, tokens: &[i32]) -> Vec<Tensor> {
    plan.run(&[tensor(&[1, tokens.len()], tokens).view()]).unwrap().to_tensors().unwrap()
}

/// What Keras gives for the tokens 3, 5, times `factor`.
fn expected(factor: usize) -> Tensor {
    let text = std::fs::read_to_string(folder().join("state.txt")).unwrap();
    let values: Vec<f64> = text.split_whitespace().map(|word| word.parse::<f64>().unwrap() * factor as f64).collect();
    Tensor::from_f64s(DType::F32, &[1, 2], &values).unwrap()
}

#[test]
fn a_keras_3_export_has_all_its_weights_and_its_outputs_by_key() {
    for (k, output) in (1..=12).zip(on(&mut keras(1..=12), &[3, 5])) {
        assert_close(&output, &expected(k), 1e-6);
    }
}

#[test]
fn a_masked_token_leaves_the_state_alone() {
    assert_close(&on(&mut keras([1]), &[3, 0, 5])[0], &expected(1), 1e-6);
}

#[test]
fn lengths_that_were_seen_keep_no_more_memory() {
    let mut plan = keras([1]);
    let mut every_length = || (1..12).for_each(|length| _ = on(&mut plan, &vec![2; length]));
    every_length();
    assert_eq!(counted(every_length).1, 0);
}

#[test]
fn decaying_state_never_becomes_subnormal_and_the_hosts_numbers_still_can() {
    let cond = function("i Arg; h Arg; n 133; go Less i n", "go", &[]);
    let body = function("i Arg; h Arg; one 1; j AddV2 i one; half 0.5; next Mul h half", "j next", &[]);
    let state = state("h Placeholder; zero 0; w While zero h cond=cond body=body", &[("cond", cond), ("body", body)]);
    for width in [1, 40] {
        let decayed = run(&state, &format!("h=[{}] w:1", "1.0,".repeat(width))).unwrap();
        assert_eq!(decayed[0].bytes(), vec![0; 4 * width]);
    }
    assert!((black_box(f32::MIN_POSITIVE) * black_box(0.5)).is_subnormal());
}

#[test]
fn an_absent_attribute_has_its_default_inside_a_function() {
    let library = [("leaky", function("x Arg; y LeakyRelu x", "y", &[]))];
    check(&state("x Placeholder; y PartitionedCall x f=leaky", &library), "x=-1.0 y", "-0.2");
}

#[test]
fn work_on_shapes_that_the_data_decides_keeps_its_results_and_its_errors() {
    let text = "x Placeholder; other Placeholder; kept Unique x; doubled AddV2 kept kept; squared Mul doubled doubled
                sum AddV2 squared other";
    let state = state(text, &[]);
    check(&state, "x=[1.0,2.0,1.0] other=[1.0] doubled sum", "[2,4] [5,17]");
    let error = run(&state, "x=[1.0,2.0,3.0] other=[1.0,1.0] sum").unwrap_err();
    assert_eq!(error.message(), "node \"sum\" (AddV2): [3] x [2]: the shapes do not broadcast");
}

#[test]
fn products_of_embeddings_are_the_same_whether_looked_up_or_computed() {
    let text = "ids Placeholder; zero 0; time [1]; order [1,0,2]; table VariableV2; w VariableV2; bias VariableV2
                x GatherV2 table ids zero; back ReverseV2 x time; steps Transpose back order
                p BatchMatMulV2 steps w; biased AddV2 p bias; y Tanh biased; q BatchMatMulV2 x w; z Mul q q";
    let (state, mut rng) = (state(text, &[]), fastrand::Rng::with_seed(1));
    for (key, shape) in [("table", &[50, 32][..]), ("w", &[32, 70]), ("bias", &[70])] {
        state.variables().put(key, crate::programs::noise(&mut rng, shape, 0.3));
    }
    let [mut plain, mut optimised] = [false, true].map(|optimise| {
        let mut plan = Plan::new(&state, Request::new().feed("ids").fetch("y").fetch("z").fetch("x"));
        plan.set_optimised(optimise);
        plan
    });
    for shape in [[1, 6], [2, 3]] {
        let ids = tensor(&shape, &[49, 0, 7, 7, 3, 20]);
        let [want, got] =
            [&mut plain, &mut optimised].map(|plan| plan.run(&[ids.view()]).unwrap().to_tensors().unwrap());
        got.iter().zip(&want).for_each(|(got, want)| assert_close(got, want, 1e-6));
    }
    let mut plan = Plan::new(&state, Request::new().feed("ids").fetch("y"));
    let error = plan.run(&[tensor(&[1, 2], &[1, 50]).view()]).err().unwrap();
    assert!(error.message().starts_with("node \"x\" (GatherV2): index 50"), "{error}");
}

#[test]
fn a_loop_keeps_the_rows_that_it_does_not_write_or_reads_first() {
    let rows_after = |trips: usize, row: &str| {
        let cond = function(&format!("i Arg; list Arg; x Arg; n {trips}; go Less i n"), "go", &[]);
        let text = format!(
            "i Arg; list Arg; x Arg; one 1; j AddV2 i one; any -1; last 2
             old TensorListGetItem list last any element_dtype=float32; sum AddV2 x old
             next TensorListSetItem list i {row}"
        );
        let text_of_graph = "x Placeholder; shape [3,512]; seven 7.; full Fill shape seven; any -1; zero 0; axis 1
                             list TensorListFromTensor full any element_dtype=float32
                             w While zero list x cond=cond body=body
                             rows TensorListStack w:1 any element_dtype=float32; y Max rows axis";
        let state = state(text_of_graph, &[("cond", cond), ("body", function(&text, "j next x", &[]))]);
        let x = tensor(&[512], &[1f32; 512]);
        Plan::new(&state, Request::new().feed("x").fetch("y"))
            .run(&[x.view()])
            .unwrap()
            .get(0)
            .unwrap()
            .to_f64s()
            .unwrap()
    };
    assert_eq!(rows_after(3, "x"), [1.0, 1.0, 1.0]);
    assert_eq!(rows_after(2, "x"), [1.0, 1.0, 7.0]);
    assert_eq!(rows_after(3, "sum"), [8.0, 8.0, 8.0]);
}
