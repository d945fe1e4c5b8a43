//! Does to a graph all that a user might. Any error is fine but an internal one.

use std::time::Duration;

use graphstate::builder::Value;
use graphstate::draw::{Format, Picture};
use graphstate::formats::{Export, Loaded};
use graphstate::graph::Attr;
use graphstate::{Budget, ErrorKind, Limit, Plan, Request, Result, SimdLevel, State, Tensor, train};

/// How many of a graph's ends are run.
const MOST_ENDS: usize = 4;

/// The result of a call, unless it failed.
#[track_caller]
pub fn checked<T>(result: Result<T>) -> Option<T> {
    if let Err(error) = &result {
        assert!(error.kind() != ErrorKind::Internal && !error.message().is_empty(), "{error}");
    }
    result.ok()
}

/// A state whose limits keep every input quick, so that a slow or a large run is a finding.
pub fn small_state() -> State {
    let state = State::new();
    state.set_limit(Limit::Memory, 16 << 20).unwrap();
    state.set_limit(Limit::Nodes, 4096).unwrap();
    state
}

/// Imports a model and exercises it. `choice` picks among the ways to do so.
pub fn model(read: impl FnOnce() -> Result<Loaded>, choice: usize) -> Option<State> {
    let state = small_state();
    checked(state.within_limits(read).and_then(|loaded| state.import(loaded)))?;
    graph(&state, choice);
    Some(state)
}

/// Runs a state's graph, then differentiates, draws or exports it.
pub fn graph(state: &State, choice: usize) {
    let ends = state.look(|look| Ok(look.graph_outputs())).unwrap();
    let ends = &ends[ends.len().saturating_sub(MOST_ENDS)..];
    let has_run = run(state, ends, choice);
    match choice / 16 % 4 {
        0 => _ = checked(Picture::of_graph(state, &[])).map(|picture| picture.to_text(Format::GraphMl)),
        1 => _ = checked(state.export(Export { text: choice & 1 == 0, frozen: choice & 2 == 0, fetches: &[] })),
        _ if has_run => _ = differentiate(state, ends).map(|gradients| run(state, &gradients, choice)),
        _ => {}
    }
}

fn differentiate(state: &State, ends: &[Value]) -> Option<Vec<Value>> {
    checked(state.build(|b| {
        let look = b.look();
        let is_float = |value: &Value| look.dtype(*value).is_ok_and(|dtype| dtype.is_float());
        let leaves = look.nodes().filter(|&value| look.node(value).is_ok_and(|node| node.inputs.is_empty()));
        let xs: Vec<_> = leaves.filter(is_float).take(MOST_ENDS).collect();
        let ys: Vec<_> = ends.iter().copied().filter(is_float).collect();
        train::gradients(b, &ys, &xs, &[])
    }))
}

/// A value for each placeholder, and for the constants that the bits of `constants` pick, which then do not fold.
fn feeds(state: &State, constants: usize) -> Vec<(String, Tensor)> {
    let model = state.model();
    let feeds = model.graph.iter().filter_map(|(id, node)| {
        let value = match (&*node.op, node.attrs.get("value")) {
            ("Const", Some(Attr::Tensor(value))) if constants >> (id.index() % 4) & 1 == 1 => value.clone(),
            ("Placeholder", _) => {
                let ty = model.type_of(id.output(0));
                let sizes = ty.shape.sizes().unwrap_or_default();
                let shape: Vec<_> = sizes.iter().map(|&size| usize::try_from(size).unwrap_or(2)).collect();
                checked(Tensor::zeros(ty.dtype?, &shape))?
            }
            _ => return None,
        };
        (value.dtype().size() > 0).then(|| (model.graph.port_name(id.output(0)), value))
    });
    state.within_limits(|| feeds.collect())
}

/// Runs each end twice, and tells whether any run succeeded.
pub fn run(state: &State, ends: &[Value], choice: usize) -> bool {
    let feeds = feeds(state, [0, 15, 1, choice / 64][choice % 4]);
    let views: Vec<_> = feeds.iter().map(|(_, value)| value.view()).collect();
    let mut has_run = false;
    for &end in ends {
        let named = state.look(|look| Ok((look.name(end)?, look.node(end)?.name.clone(), look.outputs(end))));
        let Some((name, node, outputs)) = checked(named) else { continue };
        let mut request = feeds.iter().fold(Request::new().target(&node), |request, (name, _)| request.feed(name));
        if checked(outputs).is_none_or(|outputs| !outputs.is_empty()) {
            request = request.fetch(&name);
        }
        let (mut plan, levels) = (Plan::new(state, request), SimdLevel::available());
        plan.set_budget(Budget { trips: Some(100), time: Some(Duration::from_millis(500)) });
        plan.set_optimised(choice / 4 % 4 < 3);
        plan.set_simd(levels[choice / 16 % levels.len()]).unwrap();
        has_run |= (0..2).all(|_| checked(plan.run(&views).and_then(|outputs| outputs.to_tensors())).is_some());
    }
    has_run
}
