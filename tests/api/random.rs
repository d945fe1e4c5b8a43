//! Which random ops share a sequence of numbers.

use graphstate::builder::Variable;
use graphstate::train::{Method, Optimiser};
use graphstate::{Plan, Request, State, formats};

use crate::support::{fetch, tensor};

const SHAPE: &str = r#"name: "shape" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
    attr { key: "value" value { tensor { dtype: DT_INT32 tensor_shape { dim { size: 1 } } int_val: 1 } } }"#;

fn uniform(name: &str, shape: &str, seeds: [i64; 2]) -> String {
    format!(
        r#"name: "{name}" op: "RandomUniform" input: "{shape}" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
        attr {{ key: "seed" value {{ i: {} }} }} attr {{ key: "seed2" value {{ i: {} }} }}"#,
        seeds[0], seeds[1]
    )
}

fn import(text: &str) -> State {
    let state = State::new();
    state.import(formats::read_bytes(text.as_bytes()).unwrap()).unwrap();
    state
}

#[test]
fn each_fork_and_each_unseeded_op_has_its_own_numbers() {
    let [r, s] = ["r", "s"].map(|name| uniform(name, "shape", [0, 0]));
    let state = import(&format!("node {{ {SHAPE} }} node {{ {r} }} node {{ {s} }}"));
    let request = Request::new().fetch("r").fetch("s");
    let (mut plans, mut drawn) = (vec![Plan::new(&state, request.clone())], Vec::new());
    for _ in 0..3 {
        plans.push(Plan::new(&state.fork().unwrap(), request.clone()));
        for plan in &mut plans {
            drawn.extend(plan.run(&[]).unwrap().to_tensors().unwrap().iter().map(|number| number.bytes().to_vec()));
        }
    }
    // Two of 18 numbers of 23 bits are equal once in 50,000 tries; a third never is.
    let distinct = std::collections::BTreeSet::from_iter(&drawn).len();
    assert!(distinct + 1 >= drawn.len(), "{drawn:?}");
}

#[test]
fn seeded_namesakes_in_other_calls_each_give_tensorflows_numbers() {
    let op = uniform("r", "shape:output:0", [1, 2]);
    let function = |name| {
        format!(
            r#"function {{ signature {{ name: "{name}" output_arg {{ name: "y" type: DT_FLOAT }} }}
            node_def {{ {SHAPE} }} node_def {{ {op} }} ret {{ key: "y" value: "r:output:0" }} }}"#
        )
    };
    let call = |(name, function)| {
        format!(
            r#"node {{ name: "{name}" op: "StatefulPartitionedCall" attr {{ key: "f" value {{ func {{ name: "{function}" }} }} }}
            attr {{ key: "Tin" value {{ list {{ }} }} }} attr {{ key: "Tout" value {{ list {{ type: DT_FLOAT }} }} }} }}"#
        )
    };
    let calls = [("a", "f"), ("b", "f"), ("c", "g")].map(call).concat();
    let state = import(&format!("{calls} library {{ {} }}", ["f", "g"].map(function).concat()));
    let mut plan = Plan::new(&state, Request::new().fetch("a").fetch("b").fetch("c"));
    for want in [0.406_396_75f32, 0.431_598_42] {
        assert_eq!(plan.run(&[]).unwrap().to_tensors().unwrap(), vec![tensor(&[1], &[want]); 3]);
    }
    assert_eq!(fetch(&state, "b"), [f64::from(0.603_865_4f32)]);
}

#[test]
fn training_with_seeded_dropout_resumes_exactly() {
    let model = || {
        let state = State::new();
        let built = state.build(|b| {
            let w = b.variable("w", Variable::of(tensor(&[32], &[1f32; 32])))?;
            let (half, rate) = (b.scalar(0.5f32)?, b.scalar(0.1f32)?);
            let loss = b.dropout(w, half, 7).and_then(|kept| b.call("Square", &[kept]))?;
            let train = Optimiser::new(Method::ADAM, rate).minimise(b, loss, &[])?;
            b.put("step", train)
        });
        built.and_then(|_| state.initialise_all()).map(|()| state).unwrap()
    };
    let train = |state: &State| {
        let mut plan = Plan::new(state, Request::new().target("step"));
        (0..3).for_each(|_| _ = plan.run(&[]).unwrap());
        state.variables().get("w").unwrap()
    };
    let (state, folder) = (model(), tempfile::tempdir().unwrap());
    let [start, middle, saved] = ["start", "middle", "saved"].map(|name| folder.path().join(name));
    state.save_checkpoint(&start).unwrap();
    let at_middle = train(&state);
    state.save_checkpoint(&middle).and_then(|()| state.save_model(&saved)).unwrap();
    let at_end = train(&state);

    let (resumed, loaded) = (model(), State::new());
    resumed.restore_checkpoint(&middle).and_then(|()| loaded.import_file(&saved)).unwrap();
    assert_eq!([train(&resumed), train(&loaded)], [at_end.clone(), at_end]);
    // This checkpoint has no counter.
    state.restore_checkpoint(&start).unwrap();
    assert_eq!(train(&state), at_middle);
}
