//! The named builder: names, scopes, collections, variables, dependencies and the conveniences.

use graphstate::builder::{Context, Initialiser, TRAINABLE_VARIABLES, VARIABLES, Variable, VariableScope};
use graphstate::graph::{Attr, Attrs};
use graphstate::tensor::PartialShape;
use graphstate::{DType, ErrorKind, Plan, Request, State, Tensor};

use crate::support::{assert_fails, fetch, tensor};

fn names(state: &State) -> Vec<String> {
    state.model().graph.iter().map(|(_, node)| node.name.to_string()).collect()
}

fn add_named(state: &State, name: &str) {
    state.build(|b| b.constant_named(name, tensor(&[], &[1f32]))).unwrap();
}

#[test]
fn a_taken_name_gets_the_first_free_suffix() {
    let state = State::new();
    ["c", "c", "c_1", "c_3", "c", "c"].iter().for_each(|name| add_named(&state, name));
    assert_eq!(names(&state), ["c", "c_1", "c_1_1", "c_3", "c_2", "c_4"]);
    assert_fails(state.build(|b| b.op_named("c:0", "NoOp", &[], Attrs::new())), ErrorKind::InvalidArgument, "colon");
}

#[test]
fn a_million_clashes_end() {
    let state = State::new();
    state.build(|b| (0..1_000_000).try_for_each(|_| b.op_named("n", "NoOp", &[], Attrs::new()).map(drop))).unwrap();
    assert_eq!(state.model().graph.find("n_999999").unwrap().index(), 999_999);
}

#[test]
fn name_scopes_nest() {
    let state = State::new();
    let c = |b: &mut graphstate::builder::Builder<'_>| b.op_named("c", "NoOp", &[], Attrs::new());
    state
        .build(|b| c(b).and_then(|_| b.name_scope("nested", |b| c(b).and_then(|_| b.name_scope("inner", c)))))
        .unwrap();
    assert_eq!(names(&state), ["c", "nested/c", "nested/inner/c"]);
}

#[test]
fn what_one_context_opens_no_other_sees() {
    let (state, mut context) = (State::new(), Context::default());
    context.begin_name_scope("mine").unwrap();
    add_named(&state, "a");
    state.build_in(&mut context, |b| b.op_named("b", "NoOp", &[], Attrs::new())).unwrap();
    assert_eq!(names(&state), ["a", "mine/b"]);
    assert_fails(state.build(|_| state.build(|_| Ok(()))), ErrorKind::Busy, "middle of building");
}

#[test]
fn a_plan_that_would_wait_for_its_own_threads_build_is_busy() {
    let state = State::new();
    add_named(&state, "a");
    let mut plan = Plan::new(&state, Request::new().target("a"));
    assert_fails(state.build(|_| plan.run(&[]).map(drop)), ErrorKind::Busy, "middle of building");
    assert!(plan.run(&[]).unwrap().is_empty());
}

#[test]
fn look_up_gives_ops_inputs_attributes_and_types() {
    let state = State::new();
    let test = state.build(|b| {
        let x = b.placeholder("x", DType::F64, PartialShape::new(&[-1, 3]))?;
        let w = b.constant(tensor(&[2, 3], &[0f64; 6]))?;
        let y = b.op_named("y", "MatMul", &[x, w], Attrs::new().with("transpose_b", true))?;
        let look = b.look();
        assert_eq!(
            (look.find("y"), look.find("y:0"), look.find("y:1"), look.find("z")),
            (Some(y), Some(y), None, None)
        );
        assert_eq!(look.nodes().collect::<Vec<_>>(), [x, w, y]);
        assert_eq!((&*look.node(y)?.op, look.inputs(y)?), ("MatMul", vec![x, w]));
        assert_eq!((look.attr(y, "T")?, look.attr(y, "transpose_a")?), (&Attr::Type(DType::F64), &Attr::Bool(false)));
        assert_eq!(look.ty(y)?.to_string(), "float64 [?,2]");
        assert_eq!((look.graph_inputs(), look.graph_outputs()), (vec![x], vec![y]));
        b.put("x", w)?;
        assert_eq!((b.look().get("x")?, b.look().get("x_1")?), (w, x));
        Ok(())
    });
    test.unwrap();
}

#[test]
fn a_failed_build_leaves_nothing() {
    let state = State::new();
    add_named(&state, "c");
    let failed = state.build(|b| {
        let c = b.constant_named("c", tensor(&[2], &[1f32, 2.0]))?;
        b.put("c", c)?;
        b.variable("v", Variable::new(DType::F32, &[3]))?;
        b.define_signature("s", &[], &[("c", c)])?;
        let three = b.vector(&[1f32, 2.0, 3.0])?;
        b.op_named("sum", "AddV2", &[c, three], Attrs::new())
    });
    assert_fails(failed, ErrorKind::Shape, "node \"sum\" (AddV2): [2] x [3]");
    add_named(&state, "c");
    assert_eq!(names(&state), ["c", "c_1"]);
    assert!(state.model().collections.is_empty() && state.model().signatures.is_empty());
}

#[test]
fn a_build_that_fails_after_a_rewind_leaves_nothing_in_collections() {
    let state = State::new();
    let failed = state.build(|b| {
        let (stays, goes) = (b.scalar(1)?, b.scalar(2)?);
        b.collect("mine", stays)?;
        b.collect("mine", goes)?;
        b.atomically(|b| b.rewind(1).and_then(|()| b.call("NoSuchOp", &[])))
    });
    assert_fails(failed, ErrorKind::Unsupported, "NoSuchOp");
    assert!(names(&state).is_empty() && state.model().collections.is_empty());
}

#[test]
fn bad_ops_are_refused_by_name() {
    let state = State::new();
    let (x, i) = state.build(|b| Ok((b.scalar(1f32)?, b.scalar(1i32)?))).unwrap();
    let try_op = |op: &str, inputs: &[_], attrs| state.build(|b| b.op(op, inputs, attrs));
    assert_fails(try_op("Nope", &[], Attrs::new()), ErrorKind::Unsupported, "Nope");
    assert_fails(try_op("Mul", &[x], Attrs::new()), ErrorKind::Graph, "2 inputs");
    assert_fails(try_op("Mul", &[x, i], Attrs::new()), ErrorKind::DType, "\"y\" is int32");
    assert_fails(try_op("Relu", &[x], Attrs::new().with("alfa", 1f32)), ErrorKind::InvalidArgument, "alfa");
    assert_fails(try_op("LeakyRelu", &[x], Attrs::new().with("alpha", "x")), ErrorKind::InvalidArgument, "alpha");
    assert_fails(try_op("Cast", &[x], Attrs::new()), ErrorKind::InvalidArgument, "DstT");
    assert_fails(try_op("Neg", &[x.output(1)], Attrs::new()), ErrorKind::NotFound, "number 1");
    assert_fails(State::new().build(|b| b.call("Neg", &[x])), ErrorKind::InvalidId, "another graph");
    assert_eq!(names(&state).len(), 2);
}

#[test]
fn variables_join_collections_and_are_shared_by_reuse() {
    let state = State::new();
    let test = state.build(|b| {
        let spec = Variable::new(DType::F32, &[2]);
        let ones = VariableScope { reuse: false, initialiser: Some(Initialiser::Ones) };
        let reuse = VariableScope { reuse: true, initialiser: None };
        let inner = |b: &mut graphstate::builder::Builder<'_>, spec| {
            b.variable_scope("inner", VariableScope::default(), |b| b.name_scope("ignored", |b| b.variable("w", spec)))
        };
        let w = b.variable_scope("outer", ones, |b| inner(b, spec.clone()))?;
        let step = b.variable("step", Variable::new(DType::I64, &[]).trainable(false))?;
        assert_fails(b.variable("outer/inner/w", spec.clone()), ErrorKind::AlreadyExists, "reuse");
        b.variable_scope("outer", reuse, |b| {
            assert_fails(inner(b, Variable::new(DType::F32, &[3])), ErrorKind::Shape, "outer/inner/w");
            assert_fails(inner(b, Variable::new(DType::F64, &[2])), ErrorKind::DType, "float32");
            assert_eq!(inner(b, spec)?, w);
            Ok(())
        })?;
        b.collect("mine", step).and_then(|()| b.collect("mine", w))?;
        let members = |name| b.look().collection(name);
        assert_eq!([VARIABLES, TRAINABLE_VARIABLES, "mine"].map(members), [vec![w, step], vec![w], vec![step, w]]);
        Ok(())
    });
    test.unwrap();
    assert_fails(Plan::new(&state, Request::new().fetch("step")).run(&[]), ErrorKind::Uninitialised, "\"step\"");
    state.variables().put("step", tensor(&[], &[7i64]));
    state.initialise_missing().unwrap();
    assert_eq!((fetch(&state, "outer/inner/w"), fetch(&state, "step")), (vec![1.0, 1.0], vec![7.0]));
    state.initialise_all().unwrap();
    assert_eq!(fetch(&state, "step"), [0.0]);
}

fn drawn(initialiser: Option<Initialiser>, graph_seed: i64) -> [Vec<f64>; 2] {
    let state = State::new();
    let spec = Variable { initialiser, ..Variable::new(DType::F32, &[100, 50]) };
    let build = state.build(|b| {
        b.set_seed(graph_seed);
        b.variable("a", spec.clone()).and_then(|_| b.variable("b", spec))
    });
    build.and_then(|_| state.initialise_all()).unwrap();
    ["a", "b"].map(|name| fetch(&state, name))
}

#[test]
fn initialisers_have_their_distributions_and_repeat_with_a_seed() {
    let glorot = (6f64 / 150.0).sqrt();
    let kinds = [
        (None, 0.0, glorot / 3f64.sqrt(), glorot),
        (Some(Initialiser::Uniform { low: 1.0, high: 3.0, seed: 0 }), 2.0, 1.0 / 3f64.sqrt(), 1.0),
        (Some(Initialiser::Normal { mean: 5.0, stddev: 2.0, seed: 0 }), 5.0, 2.0, f64::INFINITY),
        (Some(Initialiser::TruncatedNormal { mean: -1.0, stddev: 0.5, seed: 0 }), -1.0, 0.44, 1.0),
    ];
    for (initialiser, mean, deviation, reach) in kinds {
        let [a, b] = drawn(initialiser.clone(), 3);
        let average = |each: &dyn Fn(f64) -> f64| a.iter().map(|&x| each(x - mean)).sum::<f64>() / a.len() as f64;
        assert!(
            average(&|x| x).abs() < 0.06 * deviation && (average(&|x| x * x).sqrt() / deviation - 1.0).abs() < 0.05
        );
        assert!(a.iter().all(|x| (x - mean).abs() <= reach + 1e-6) && a != b);
        assert_eq!(drawn(initialiser.clone(), 3), [a.clone(), b]);
        assert_ne!(drawn(initialiser, 0)[0], a);
    }
    let own = || drawn(Some(Initialiser::Glorot { seed: 9 }), 0);
    assert_eq!(own(), own());
}

#[test]
fn an_initialiser_may_read_an_earlier_variable() {
    let state = State::new();
    let build = state.build(|b| {
        let a = b.variable("a", Variable::of(tensor(&[], &[3f32])))?;
        let square = b.call("Square", &[a])?;
        let c = b.variable("c", Variable::new(DType::F32, &[]).initialiser(Initialiser::Tensor(square)))?;
        b.put("renamed", c)?;
        b.variable("c", Variable::of(tensor(&[], &[1f32])))
    });
    build.and_then(|_| state.initialise_all()).unwrap();
    assert_eq!((fetch(&state, "renamed"), fetch(&state, "c")), (vec![9.0], vec![1.0]));
}

#[test]
fn a_read_under_a_dependency_sees_the_write() {
    let state = State::new();
    let build = state.build(|b| {
        let x = b.placeholder("x", DType::F32, PartialShape::new(&[]))?;
        let (y, one) = (b.variable("y", Variable::of(tensor(&[], &[2f32])))?, b.scalar(1f32)?);
        let z = b.variable("z", Variable::of(tensor(&[], &[0f32])))?;
        let (up, down) = (b.assign_add(y, one)?, b.assign_sub(z, one)?);
        b.after(&[up], |b| b.after(&[down], |b| b.op_named("product", "Mul", &[x, y], Attrs::new())))
    });
    build.and_then(|_| state.initialise_all()).unwrap();
    let mut plan = Plan::new(&state, Request::new().feed("x").fetch("product"));
    let one = tensor(&[], &[1f32]);
    let runs = [(); 3].map(|()| plan.run(&[one.view()]).unwrap().get(0).unwrap().values::<f32>().unwrap()[0]);
    assert_eq!((runs, fetch(&state, "z")), ([3.0, 4.0, 5.0], vec![-3.0]));
}

#[test]
fn a_run_names_what_is_missing_or_wrong() {
    let state = State::new();
    let build = state.build(|b| {
        let x = b.placeholder("x", DType::F32, PartialShape::new(&[2]))?;
        let negated = b.op_named("negated", "Neg", &[x], Attrs::new())?;
        b.op_named("y", "Square", &[negated], Attrs::new())
    });
    build.unwrap();
    let run = |request: Request, feeds: &[Tensor]| {
        Plan::new(&state, request.fetch("y")).run(&feeds.iter().map(Tensor::view).collect::<Vec<_>>())?.to_tensors()
    };
    assert_fails(run(Request::new(), &[]), ErrorKind::Graph, "\"x\"");
    assert_fails(run(Request::new().feed("x"), &[tensor(&[2], &[1, 2])]), ErrorKind::DType, "\"x:0\"");
    assert_fails(run(Request::new().feed("x"), &[tensor(&[1], &[1f32])]), ErrorKind::Shape, "\"x:0\"");
    assert_eq!(run(Request::new().feed("negated"), &[tensor(&[1], &[3f32])]).unwrap(), [tensor(&[1], &[9f32])]);
}

#[test]
fn reset_clears_all_but_the_eager_flag() {
    let state = State::new();
    let build = |state: &State| {
        state.build(|b| {
            b.set_eager(true);
            b.variable("v", Variable::of(tensor(&[], &[1f32])))
        })
    };
    let old = build(&state).unwrap();
    state.reset().unwrap();
    assert!(names(&state).is_empty() && state.model().collections.is_empty() && state.variables().all().is_empty());
    assert!(state.look(|look| Ok(look.is_eager())).unwrap());
    build(&state).unwrap();
    assert_fails(state.look(|look| look.ty(old)), ErrorKind::InvalidId, "dropped");
}

#[test]
fn each_thread_has_its_own_default_graph() {
    let (own, other) = (State::thread_default(), State::new());
    assert!(own.is(&State::thread_default()) && !own.is(&std::thread::spawn(State::thread_default).join().unwrap()));
    other.push_default();
    assert!(other.is(&State::thread_default()) && other.is(&State::pop_default().unwrap()));
    assert!(own.is(&State::thread_default()) && State::pop_default().is_err());
    other.replace_default();
    assert!(other.is(&State::thread_default()));
}

#[test]
fn the_conveniences_compute() {
    let test = State::new().build(|b| {
        let eye = b.eye(DType::I32, 2, 3)?;
        assert_eq!(b.eval(eye)?, tensor(&[2, 3], &[1, 0, 0, 0, 1, 0]));
        let (ids, zeros) = (b.vector(&[1i64, 1, 0])?, b.zeros(DType::Bool, &[2])?);
        let rows = b.embedding_lookup(eye, ids)?;
        assert_eq!(b.eval(rows)?, tensor(&[3, 3], &[0, 1, 0, 0, 1, 0, 1, 0, 0]));
        assert_eq!(b.eval(zeros)?, tensor(&[2], &[false; 2]));
        let (ones, rate, all) = (b.ones(DType::F32, &[4000])?, b.scalar(0.75f32)?, b.scalar(1f32)?);
        let kept = b.dropout(ones, rate, 5).and_then(|dropped| b.eval(dropped))?.view().to_f64s()?;
        assert!(kept.iter().all(|x| [0.0, 4.0].contains(x)) && (kept.iter().sum::<f64>() - 4000.0).abs() < 400.0);
        assert_fails(b.dropout(ones, all, 0), ErrorKind::InvalidArgument, "rate");
        Ok(())
    });
    test.unwrap();
}

#[test]
fn an_imported_graph_is_extended_and_exported() {
    let state = State::new();
    let text = r#"node { name: "v" op: "VariableV2" attr { key: "dtype" value { type: DT_FLOAT } }
                         attr { key: "shape" value { shape {} } } }"#;
    state.import(graphstate::formats::read_bytes(text.as_bytes()).unwrap()).unwrap();
    let build = state.build(|b| {
        let (v, four) = (b.look().get("v")?, b.scalar(4f32)?);
        let set = b.assign(v, four)?;
        let group = b.group(&[set])?;
        b.after(&[group], |b| b.op_named("root", "Sqrt", &[v], Attrs::new()))
    });
    build.unwrap();
    let again = State::new();
    again.import(graphstate::formats::read_bytes(&state.export(Default::default()).unwrap()).unwrap()).unwrap();
    assert_eq!((fetch(&state, "root"), fetch(&again, "root")), (vec![2.0], vec![2.0]));
}

#[test]
fn an_unknown_name_gets_the_nearest() {
    let state = State::new();
    state.build(|b| b.placeholder("model/audio", DType::F32, PartialShape::new(&[]))).unwrap();
    let near = "(nearest: \"model/audio\")";
    assert_fails(state.look(|look| look.get("model/adio")), ErrorKind::NotFound, near);
    assert_fails(Plan::new(&state, Request::new().fetch("audio:0")).run(&[]), ErrorKind::NotFound, near);
    assert_fails(state.build(|b| b.call("Sigmod", &[])), ErrorKind::Unsupported, "(nearest: \"Sigmoid\"");
    let attached = state.scopes().attach(1, 1, "SoftMax", &[], Attrs::new());
    assert_fails(attached, ErrorKind::Unsupported, "(nearest: \"Softmax\"");
}
