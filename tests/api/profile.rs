//! The time by node.

use graphstate::graph::Attrs;
use graphstate::tensor::PartialShape;
use graphstate::{DType, Plan, Request, State};

use crate::support::tensor;

/// Each entry's names, with its count of calls.
fn calls(plan: &Plan) -> Vec<(String, u64)> {
    let names = |entry: &graphstate::ProfileEntry| Vec::from_iter(entry.nodes.iter().map(|node| &*node.name)).join("+");
    plan.profile().entries.iter().map(|entry| (names(entry), entry.calls)).collect()
}

#[test]
fn fused_nodes_share_an_entry_across_shapes_and_plans_do_not_mix() {
    let state = State::new();
    let built = state.build(|b| {
        let x = b.placeholder("x", DType::F32, PartialShape::new(&[-1]))?;
        let square = b.op_named("square", "Mul", &[x, x], Attrs::new())?;
        b.op_named("y", "Sub", &[square, x], Attrs::new())
    });
    built.unwrap();
    let [mut plan, mut other] = [(); 2].map(|()| Plan::new(&state, Request::new().feed("x").fetch("y")));
    let (short, long) = (tensor(&[2], &[2f32; 2]), tensor(&[64], &[3f32; 64]));
    plan.run(&[short.view()]).unwrap();
    assert_eq!(calls(&plan), []);

    plan.set_profiled(true);
    other.set_profiled(true);
    other.run(&[short.view()]).unwrap();
    plan.run(&[long.view()]).unwrap();
    assert_eq!(plan.run(&[short.view()]).unwrap().get(0).unwrap().values::<f32>().unwrap(), [2.0; 2]);
    assert_eq!(calls(&plan), [("square+y".into(), 2)]);
    assert!(plan.profile().to_string().contains("+ y (Sub)"));

    plan.set_profiled(false);
    plan.run(&[short.view()]).unwrap();
    assert_eq!(calls(&plan), []);
}

#[test]
fn a_loop_and_the_steps_in_it_are_each_counted_once() {
    let state = State::new();
    let built = state.build(|b| {
        let x = b.placeholder("x", DType::I32, PartialShape::new(&[]))?;
        let (variables, limit) = (b.begin_while(&[x])?, b.scalar(100)?);
        let go_on = b.call("Less", &[variables[0], limit])?;
        b.while_condition(go_on)?;
        let next = b.op_named("double", "Add", &[variables[0], variables[0]], Attrs::new())?;
        b.end_block("loop", &[next])
    });
    built.unwrap();
    let mut plan = Plan::new(&state, Request::new().feed("x").fetch("loop"));
    plan.set_optimised(false);
    plan.set_profiled(true);
    let start = std::time::Instant::now();
    plan.run(&[tensor(&[], &[3]).view()]).unwrap();
    assert!(plan.profile().time() <= start.elapsed());
    let plain = calls(&plan);
    assert!(plain.contains(&("loop/double".into(), 6)) && plain.contains(&("loop".into(), 1)), "{plain:?}");

    let mut optimised = Plan::new(&state, Request::new().feed("x").fetch("loop"));
    optimised.set_profiled(true);
    optimised.run(&[tensor(&[], &[3]).view()]).unwrap();
    assert!(calls(&optimised).contains(&("loop".into(), 1)), "{:?}", calls(&optimised));
}

#[test]
fn a_node_in_a_call_has_its_layers_path_which_a_plan_can_fetch() {
    let call = |name: &str, input: &str| {
        format!(
            r#"node {{ name: "{name}/PartitionedCall" op: "PartitionedCall" input: "{input}"
                 attr {{ key: "f" value {{ func {{ name: "square" }} }} }}
                 attr {{ key: "Tin" value {{ list {{ type: DT_FLOAT }} }} }}
                 attr {{ key: "Tout" value {{ list {{ type: DT_FLOAT }} }} }} }}"#
        )
    };
    let rest = r#"node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        library { function {
            signature { name: "square" input_arg { name: "a" type: DT_FLOAT } output_arg { name: "b" type: DT_FLOAT } }
            node_def { name: "MatMul" op: "MatMul" input: "a" input: "a" }
            ret { key: "b" value: "MatMul:product:0" } } }"#;
    let file = [&call("model/first", "x"), &call("model/second", "model/first/PartitionedCall"), rest].concat();
    let state = State::new();
    state.import(graphstate::formats::read_bytes(file.as_bytes()).unwrap()).unwrap();
    let x = tensor(&[16, 16], &[1f32; 256]);
    let mut plan = Plan::new(&state, Request::new().feed("x").fetch("model/second/PartitionedCall"));
    plan.set_profiled(true);
    plan.run(&[x.view()]).unwrap();
    let entries = calls(&plan);
    for (name, element) in [("model/first/MatMul", 16.0), ("model/second/MatMul", 4096.0)] {
        assert!(entries.iter().any(|(entry, _)| entry == name), "{entries:?}");
        let mut inner = Plan::new(&state, Request::new().feed("x").fetch(name));
        assert_eq!(inner.run(&[x.view()]).unwrap().get(0).unwrap().values::<f32>().unwrap()[0], element);
    }
}

#[test]
fn nodes_that_are_compiled_together_in_the_run_keep_their_names() {
    let state = State::new();
    let built = state.build(|b| {
        let x = b.placeholder("x", DType::F32, PartialShape::new(&[3]))?;
        let distinct = b.call("Unique", &[x])?;
        let grown = b.op_named("grown", "Exp", &[distinct], Attrs::new())?;
        b.op_named("y", "Tanh", &[grown], Attrs::new())
    });
    built.unwrap();
    let mut plan = Plan::new(&state, Request::new().feed("x").fetch("y"));
    plan.set_profiled(true);
    plan.run(&[tensor(&[3], &[1f32, 2.0, 1.0]).view()]).unwrap();
    let profile = plan.profile();
    let names: Vec<_> = profile.entries.iter().flat_map(|entry| &entry.nodes).map(|node| &*node.name).collect();
    assert!(names.contains(&"grown") && names.contains(&"y"), "{names:?}");
}
