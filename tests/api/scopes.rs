//! What only the Rust API of scopes has. c_tests covers their behaviour.

use graphstate::graph::Attrs;
use graphstate::scopes::{Arg, Logic, Totals};
use graphstate::{DType, ErrorKind, Plan, State, Tensor};

use crate::allocations::counted;
use crate::support::tensor;

#[test]
fn a_chosen_id_is_taken_while_its_state_lives() {
    let state = State::with_id(41).unwrap();
    assert_eq!(state.id(), 41);
    assert_ne!(state.fork().unwrap().id(), 41);
    for taken in [41, State::new().id()] {
        assert_eq!(State::with_id(taken).err().map(|error| error.kind()), Some(ErrorKind::AlreadyExists));
    }
    drop(state);
    assert!(State::with_id(41).is_ok());
}

#[test]
fn a_scope_becomes_a_function_of_its_variables_and_of_what_it_reads() {
    let state = State::new();
    let scopes = state.scopes();
    scopes.register(1).unwrap();
    scopes.attach(1, 10, "Neg", &[Arg::variable(0)], Attrs::new()).unwrap();
    scopes.register(2).unwrap();
    scopes.attach(2, 20, "add", &[Arg::variable(0), Arg::new(10, 0)], Attrs::new()).unwrap();

    let (function, read) = scopes.function(2, 2).unwrap();
    assert_eq!(read, [Arg::new(10, 0)]);
    let [x, y, negated] = function.params[..] else { panic!("{:?}", function.params) };
    let sum = &function.graph[function.results[0].node];
    assert_eq!((&*sum.op, &sum.inputs[..]), ("Add", &[x.output(0), negated.output(0)][..]));
    assert_eq!(function.results[1], y.output(0));
}

#[test]
fn the_librarys_own_variables_are_not_listed() {
    let state = State::new();
    let (scopes, space) = (state.scopes(), state.space());
    scopes.register(1).unwrap();
    scopes.attach(1, 1, "RandomUniform", &[Arg::variable(0)], Attrs::new().with("dtype", DType::F32)).unwrap();
    Plan::new(&state, Logic::Once { scope: 1 }).run(&[tensor(&[1], &[3]).view()]).unwrap();

    assert_eq!(state.variables().all().len(), 2);
    assert_eq!((space.ids(), space.names()), (vec![Arg::variable(0)], vec![]));
    assert_eq!(space.totals(), Totals { entries: 1, bytes: 12 });
    assert_eq!(space.get("\0(0,0)").unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn a_long_scope_needs_no_deep_stack() {
    const NODES: i32 = 20_000;
    let state = State::new();
    let scopes = state.scopes();
    scopes.register(1).unwrap();
    for node in 1..=NODES {
        scopes.attach(1, node, "Add", &[Arg::new(node - 1, 0), Arg::variable(0)], Attrs::new()).unwrap();
    }
    let mut plan = Plan::new(&state, Logic::Once { scope: 1 });
    let outputs = plan.run(&[tensor(&[], &[1]).view()]).unwrap();
    assert_eq!(outputs.get(0).unwrap().values::<i32>().unwrap(), [NODES + 1]);
}

#[test]
fn a_warm_loop_allocates_nothing() {
    let state = State::new();
    let (scopes, total) = (state.scopes(), Arg::new(-1, 0));
    state.space().put(total, tensor(&[], &[0])).unwrap();
    scopes.register(1).unwrap();
    scopes.attach(1, 10, "Less", &[Arg::variable(0), Arg::variable(1)], Attrs::new()).unwrap();
    scopes.register(2).unwrap();
    scopes.attach(2, 20, "Add", &[Arg::variable(0), Arg::variable(0)], Attrs::new()).unwrap();
    scopes.attach(2, 21, "AssignAdd", &[total, Arg::new(20, 0)], Attrs::new()).unwrap();
    scopes.define_return(2, 22, &[Arg::new(20, 0)]).unwrap();

    let (mut plan, inputs) = (Plan::new(&state, Logic::While { cond: 1, body: 2 }), [1, 8].map(|x| tensor(&[], &[x])));
    let mut run = || _ = plan.run(&[inputs[0].view(), inputs[1].view()]).unwrap();
    run();
    assert_eq!(counted(|| (0..9).for_each(|_| run())).0, 0);
    assert_eq!(state.space().get(total).unwrap(), tensor(&[], &[10 * (2 + 4 + 8)]));
}

#[test]
fn the_numbered_round_takes_halves_away_from_zero() {
    let state = State::new();
    state.scopes().register(1).unwrap();
    state.scopes().attach_numbered(1, 10, (1, 4), &[Arg::variable(0)], Attrs::new()).unwrap();
    let round = |x: Tensor| {
        let mut plan = Plan::new(&state, Logic::Once { scope: 1 });
        plan.run(&[x.view()]).unwrap().get(0).unwrap().to_tensor().unwrap()
    };
    let x = [0.5, 1.5, 2.5, -0.5, -2.5, 0.499_999_97, 8_388_609.0, 0.0, f32::INFINITY];
    let want = [1.0, 2.0, 3.0, -1.0, -3.0, 0.0, 8_388_609.0, 0.0, f32::INFINITY];
    assert_eq!(round(Tensor::new(&[9], &x).unwrap()), Tensor::new(&[9], &want).unwrap());
    for dtype in [DType::I32, DType::U8, DType::U64] {
        let whole = Tensor::from_f64s(dtype, &[2], &[0.0, 3.0]).unwrap();
        assert_eq!(round(whole.clone()), whole);
    }
}
