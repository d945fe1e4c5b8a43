//! Past a limit comes a quick error that names it, and within the limits a small stack is enough.

use std::fmt::Write;
use std::sync::Arc;

use graphstate::draw::{Format, Picture};
use graphstate::formats::{Export, read_bytes};
use graphstate::graph::Function;
use graphstate::{ErrorKind, Limit, Result, State, limits, train};

use crate::allocations::counted;
use crate::sketch::{self, check, run};
use crate::support::assert_fails;

fn import(state: &State, file: impl AsRef<[u8]>) -> Result<()> {
    state.import(state.within_limits(|| read_bytes(file.as_ref()))?)
}

fn limited(state: State, limit: Limit, value: usize) -> State {
    state.set_limit(limit, value).unwrap();
    state
}

#[track_caller]
fn assert_past<T>(result: Result<T>, words: &str) {
    assert_fails(result, ErrorKind::Limit, &format!("past the limit of {words}"));
}

fn constant_of(elements: u64) -> String {
    let value = format!("tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: {elements} }} }} float_val: 1 }}");
    format!("node {{ name: 'c' op: 'Const' attr {{ key: 'value' value {{ {value} }} }} }}")
}

/// A function that adds 1 in each of `copies` calls, on each of `levels` levels.
fn calls(levels: usize, copies: usize) -> Arc<Function> {
    let innermost = sketch::function("x Arg T=float32; one 1.; y AddV2 x one T=float32", "y", &[]);
    (1..levels).fold(innermost, |inner, _| {
        let chain: String =
            (1..=copies).map(|n| format!("; y{n} PartitionedCall y{} f=f Tout=[float32]", n - 1)).collect();
        sketch::function(&format!("y0 Arg T=float32{chain}"), &format!("y{copies}"), &[("f", inner)])
    })
}

fn caller(levels: usize, copies: usize) -> State {
    sketch::state(
        "x Placeholder dtype=float32 shape=[]; y PartitionedCall x f=f Tout=[float32]",
        &[("f", calls(levels, copies))],
    )
}

#[test]
fn a_limit_has_a_ceiling_and_forks_inherit_it() {
    let state = State::new();
    for limit in Limit::ALL {
        assert_eq!(state.limit(limit), limit.initial());
        assert_fails(state.set_limit(limit, limit.ceiling() + 1), ErrorKind::InvalidArgument, "at most");
        state.set_limit(limit, 3).unwrap();
        assert_eq!(state.fork().unwrap().limit(limit), 3);
    }
}

#[test]
fn a_small_file_cannot_declare_a_huge_constant() {
    for elements in [1 << 38, 1 << 30] {
        assert!(counted(|| assert_past(import(&State::new(), constant_of(elements)), "")).1 < 1 << 20);
    }
    let state = limited(State::new(), Limit::Memory, 1 << 20);
    assert_past(import(&state, constant_of(1 << 18)), "1048576 bytes of memory");
    assert_eq!((state.memory_used(), state.model().graph.len()), (0, 0));
    import(&state, constant_of(1 << 17)).unwrap();
    assert!((1 << 19..1 << 20).contains(&state.memory_used()));
    state.reset().unwrap();
    assert_eq!(state.memory_used(), 0);
}

#[test]
fn runs_count_as_memory_and_give_it_back() {
    let text = "n Placeholder; one 1.; zero 0; ones Fill n one; sum Cumsum ones zero; last Max sum zero
                fixed [1000000]; many Fill fixed one; sums Cumsum many zero
                size Placeholder; list TensorListReserve n size element_dtype=float32; length TensorListLength list";
    let state = limited(sketch::state(text, &[]), Limit::Memory, 1 << 20);
    check(&state, "n=[1000] last", "1000");
    assert_past(run(&state, "n=[1000000] last"), "1048576 bytes of memory");
    assert_past(run(&state, "sums"), "1048576 bytes of memory");
    assert_past(run(&state, "n=[1] size=1000000 length"), "1048576 bytes of memory");
    assert_eq!(state.memory_used(), 0);
    check(&limited(state, Limit::Memory, 1 << 26), "n=[1000000] last", "1000000");
}

#[test]
fn a_loop_that_keeps_every_value_ends_at_the_memory_limit() {
    let cond = sketch::function("l Arg; zero 0; yes Equal zero zero", "yes", &[]);
    let body = sketch::function(
        "l Arg; n TensorListLength l; x Cast n DstT=float32; more TensorListPushBack l x",
        "more",
        &[],
    );
    let text = "shape []; most -1; l EmptyTensorList shape most element_dtype=float32; w While l cond=c body=b
                n TensorListStack w shape element_dtype=float32";
    let state = limited(sketch::state(text, &[("c", cond), ("b", body)]), Limit::Memory, 1 << 20);
    assert_past(run(&state, "n"), "1048576 bytes of memory");
}

#[test]
fn files_have_a_size_and_a_depth() {
    let file = constant_of(2);
    assert_past(import(&limited(State::new(), Limit::FileBytes, 50), &file), "50 bytes a file");
    assert_past(import(&limited(State::new(), Limit::MessageNesting, 3), &file), "3 nested messages");
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/formats/module");
    assert_past(limited(State::new(), Limit::FileBytes, 50).import_file(folder), "50 bytes a file");
    assert_past(limited(State::new(), Limit::Nodes, 5).import_file(folder), "5 nodes");
}

#[test]
fn calls_have_a_depth_and_a_size_when_inlined() {
    let state = caller(4, 2);
    check(&state, "x=0. y", "8");
    assert_past(run(&limited(state.fork().unwrap(), Limit::Nesting, 3), "x=0. y"), "3 nested scopes");
    assert_past(run(&limited(state.fork().unwrap(), Limit::Nodes, 30), "x=0. y"), "30 nodes");
    let file = state.export(Export::default()).unwrap();
    assert_past(import(&limited(State::new(), Limit::Nesting, 3), file), "3 nested scopes");

    let doubling = caller(60, 2);
    assert!(counted(|| assert_past(run(&doubling, "x=0. y"), "4194304 nodes")).0 < 100_000);
}

#[test]
fn tensors_have_a_rank() {
    let text = "x Placeholder; zero 0; y ExpandDims x zero; shape Placeholder; z Reshape x shape";
    let state = limited(sketch::state(text, &[]), Limit::Rank, 1);
    check(&state, "x=1. y", "[1]");
    assert_past(run(&state, "x=[1.] y"), "1 axes");
    assert_past(run(&state, "x=1. shape=[1,1] z"), "1 axes");
    assert_past(import(&limited(State::new(), Limit::Rank, 0), constant_of(2)), "0 axes");
}

#[test]
fn closing_a_state_ends_an_endless_eager_loop() {
    let cond = sketch::function("x Arg T=float32; yes Equal x x", "yes", &[]);
    let body = sketch::function("x Arg T=float32; y Neg x", "y", &[]);
    let state = sketch::state("x 1.; w While x cond=c body=b", &[("c", cond), ("b", body)]);
    std::thread::scope(|scope| {
        scope.spawn(|| state.close());
        assert_fails(state.look(|look| look.eval(&state, look.get("w")?)), ErrorKind::Cancelled, "cancelled");
    });
}

fn gradient_name(state: &State) -> Result<String> {
    state.build(|b| {
        let gradients = train::gradients(b, &[b.look().get("y")?], &[b.look().get("x")?], &[])?;
        b.look().name(gradients[0])
    })
}

/// Runs, infers, draws, exports, imports, differentiates and frees the graph of `y` from `x`.
fn on_a_small_stack(make: impl FnOnce() -> State + Send + 'static, y: &'static str, gradient: Option<&'static str>) {
    let work = move || {
        let state = make();
        check(&state, "x=0. y", y);
        assert!(Picture::of_graph(&state, &[]).unwrap().to_text(Format::Dot).len() > 100);
        let copy = State::new();
        import(&copy, state.export(Export { frozen: true, ..Export::default() }).unwrap()).unwrap();
        assert!(!copy.model().graph.is_empty());
        let Some(gradient) = gradient else { return };
        check(&state, &format!("x=0. {}", gradient_name(&state).unwrap()), gradient);
    };
    crate::support::with_little_stack(work);
}

#[test]
fn a_gradient_through_scopes_that_double_at_each_level_is_refused_at_once() {
    let below = sketch::function("x Arg T=float32; go Less x x", "go", &[]);
    let library = |inner| [("f", inner), ("below", below.clone())];
    let loops = "z While x cond=below body=f T=[float32]; y While z cond=below body=f T=[float32]";
    let wrap = |inner, _| sketch::function(&format!("x Arg T=float32; {loops}"), "y", &library(inner));
    let inner = (0..40).fold(sketch::function("x Arg T=float32", "x", &[]), wrap);
    let state = sketch::state(&format!("x Placeholder dtype=float32 shape=[]; {loops}"), &library(inner));
    assert_past(gradient_name(&state), "4194304 nodes");

    let framed = "x Placeholder dtype=float32 shape=[]; z PartitionedCall x f=f Tout=[float32]; go Less x x
                  switch Switch z go; y Merge switch switch:1 T=float32";
    assert_past(gradient_name(&sketch::state(framed, &[("f", calls(60, 2))])), "4194304 nodes");
}

#[test]
fn a_small_file_cannot_return_a_huge_list_many_times() {
    let file = "node { name: 'y' op: 'f' }
        library { function {
            signature { name: 'f' output_arg { name: 'a' type: DT_FLOAT } output_arg { name: 'b' type: DT_FLOAT } }
            node_def { name: 'parts' op: 'Unpack' attr { key: 'num' value { i: 1048576 } } }
            ret { key: 'a' value: 'parts:output' } ret { key: 'b' value: 'parts:output' } } }";
    assert_fails(read_bytes(file.as_bytes()), ErrorKind::Limit, "more than 1048576 results");
}

#[test]
fn a_chain_of_100_000_nodes_needs_little_stack() {
    let mut text = String::from("x Placeholder dtype=float32 shape=[]; one 1.; n1 AddV2 x one");
    (1..99_999).for_each(|n| write!(text, "; n{} AddV2 n{n} one", n + 1).unwrap());
    on_a_small_stack(move || sketch::state(&(text + "; y AddV2 n99999 one"), &[]), "100000", Some("1"));
}

#[test]
fn the_deepest_calls_need_little_stack() {
    on_a_small_stack(|| caller(limits::NESTING, 1), "1", Some("1"));
    assert_past(run(&caller(limits::NESTING + 1, 1), "x=0. y"), "64 nested scopes");
}

#[test]
fn the_deepest_loops_and_branches_need_little_stack() {
    let nested = |node: &'static str, depth: usize| {
        move || {
            let below = sketch::function("x Arg T=float32; one 1.; go Less x one", "go", &[]);
            let same = sketch::function("x Arg T=float32", "x", &[]);
            let library = |inner| [("f", inner), ("below", below.clone()), ("same", same.clone())];
            let text = |x: &str| format!("{x}; one 1.; go Less x one; y {node}");
            let wrap = |inner, _| sketch::function(&text("x Arg T=float32"), "y", &library(inner));
            let inner = (1..depth).fold(calls(1, 1), wrap);
            sketch::state(&text("x Placeholder dtype=float32 shape=[]"), &library(inner))
        }
    };
    for node in ["If go x then_branch=f else_branch=same Tout=[float32]", "While x cond=below body=f T=[float32]"] {
        on_a_small_stack(nested(node, limits::NESTING), "1", None);
        on_a_small_stack(nested(node, limits::GRADIENT_NESTING), "1", Some("1"));
        assert_past(gradient_name(&nested(node, limits::GRADIENT_NESTING + 1)()), "12 nested loops and branches");
    }
}

#[test]
fn what_compiling_works_out_counts_as_memory() {
    let text = "zero 0; one 1; most 2147483647; range Range zero most one; shape [1,1,1,1]; pixel 1.
                image Fill shape pixel; size [16777216,1]; resized ResizeBicubic image size
                wide [2,100000000]; ones Fill wide pixel; product MatMul ones ones transpose_b=true
                points [16777213]; signal Fill points pixel; complex Complex signal signal; spectrum FFT complex";
    let state = limited(sketch::state(text, &[]), Limit::Memory, 1 << 20);
    assert_eq!(state.look(|look| look.shape(look.get("range")?)).unwrap().known(), None);
    for fetch in ["range", "resized", "product", "spectrum"] {
        assert_past(run(&state, fetch), "1048576 bytes of memory");
    }
}
