//! Gradients that a model's author wrote. harness/fixtures/gradients.py makes the models and prints the numbers.

use graphstate::formats::{Export, read_bytes};
use graphstate::graph::Port;
use graphstate::train::gradients;
use graphstate::{ErrorKind, Plan, Request, Result, State, Tensor};

use crate::support::{assert_close, assert_fails, tensor};

fn imported(name: &str) -> State {
    let state = State::new();
    state.import_file(format!("{}/tests/data/gradients/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    state
}

fn exported(state: &State, options: Export<'_>) -> State {
    let copy = State::new();
    copy.import(read_bytes(&state.export(options).unwrap()).unwrap()).unwrap();
    state.variables().all().into_iter().for_each(|(key, value)| copy.variables().put(&key, value));
    copy
}

/// The gradient of `y` with respect to `source`, where `x` is 0.75.
fn slope(state: &State, x: &str, y: &str, source: &str) -> Result<Tensor> {
    let name = state.build(|b| {
        let find = |name: &str| b.look().value(b.look().model().graph.find_port(name).unwrap());
        let (y, source) = (find(y), find(source));
        let found = gradients(b, &[y], &[source], &[])?;
        Ok(b.look().model().graph.port_name(found[0].port()))
    })?;
    let mut plan = Plan::new(state, Request::new().feed(x).fetch(&name));
    plan.run(&[tensor(&[], &[0.75f32]).view()])?.get(0)?.to_tensor()
}

/// The names of a SavedModel's input `x` and of one of its outputs.
fn ends(state: &State, output: &str) -> [String; 2] {
    let model = state.model();
    let signature = &model.signatures["serving_default"];
    [signature.inputs["x"].port, signature.outputs[output].port].map(|port: Port| model.graph.port_name(port))
}

#[test]
fn a_saved_gradient_is_used_and_survives_an_export() {
    let cases = [
        ("reversed", -3.0, 0.0),
        ("swish", 0.842_599_9, 0.0),
        ("skipped", 10.0, 0.0),
        ("scaled", 20.0, 7.0),
        ("looped", -8.0, 0.0),
    ];
    for (output, by_x, by_w) in cases {
        let state = imported("custom");
        let [x, y] = ends(&state, output);
        for state in [exported(&state, Export { text: true, ..Export::default() }), state] {
            assert_close(&slope(&state, &x, &y, &x).unwrap(), &tensor::<f32>(&[], &[by_x]), 1e-6);
            assert_close(&slope(&state, &x, &y, "w").unwrap(), &tensor::<f32>(&[], &[by_w]), 1e-6);
        }
    }
}

#[test]
fn a_gradient_that_reads_a_variable_does_not_prevent_freezing() {
    let state = imported("custom");
    let [x, y] = ends(&state, "scaled");
    let frozen = exported(&state, Export { frozen: true, fetches: &[&y], ..Export::default() });
    crate::sketch::check(&frozen, &format!("{x}=0.75 {y}"), "1.5");
    assert_fails(slope(&frozen, &x, &y, &x), ErrorKind::Unsupported, "custom gradient");
}

#[test]
fn an_override_and_a_librarys_table_choose_the_gradient() {
    let state = imported("overridden.pb");
    for state in [exported(&state, Export::default()), state] {
        for (y, want) in [("rounded", 1f32), ("squared", -1.0), ("stopped", 0.0), ("called", 3.0)] {
            assert_eq!(slope(&state, "x", y, "x").unwrap(), tensor(&[], &[want]), "{y}");
        }
    }
}

#[test]
fn a_gradient_that_the_file_only_names_is_refused() {
    let state = imported("overridden.pb");
    crate::sketch::check(&state, "x=0.75 reversed", "0.75");
    assert_fails(slope(&state, "x", "reversed", "x"), ErrorKind::Unsupported, "custom gradient \"CustomGradient-");
}
