//! Small graphs written as text: `name Op input ^control key=value`, one node a line or between semicolons.
//!
//! An op that is a number or a list such as `[1,2]` is a constant, of float32 if it has a point and else of int32.
//! `Arg` is a parameter. A value is an integer, a bool, a dtype, `[dtype]`, a shape such as `[2,-1]`, a function, or
//! text.

use std::sync::Arc;

use graphstate::graph::{Attr, Attrs, Function, Node, NodeId};
use graphstate::tensor::PartialShape;
use graphstate::{DType, Plan, Request, Result, State, Tensor};

/// Named functions that attributes may refer to.
pub type Library<'a> = &'a [(&'a str, Arc<Function>)];

fn numbers(text: &str) -> Option<Vec<f64>> {
    text.trim_matches(['[', ']']).split(',').filter(|item| !item.is_empty()).map(|item| item.parse().ok()).collect()
}

/// The constant that `text` spells.
pub fn literal(text: &str) -> Option<Tensor> {
    let (values, dtype) = (numbers(text)?, if text.contains('.') { DType::F32 } else { DType::I32 });
    Tensor::from_f64s(dtype, text.starts_with('[').then_some(values.len()).as_slice(), &values).ok()
}

fn attr(text: &str, library: Library<'_>) -> Attr {
    let shape = || Some(PartialShape::new(&numbers(text)?.iter().map(|&size| size as i64).collect::<Vec<_>>()));
    (library.iter().find(|(name, _)| *name == text).map(|(_, function)| function.clone().into()))
        .or_else(|| text.parse().ok().map(Attr::Int))
        .or_else(|| text.parse().ok().map(Attr::Bool))
        .or_else(|| DType::from_name(text).map(Attr::Type))
        .or_else(|| DType::from_name(text.trim_matches(['[', ']'])).map(|dtype| vec![dtype].into()))
        .or_else(|| shape().map(Attr::Shape))
        .unwrap_or_else(|| text.into())
}

/// A function of the nodes in `text`, which returns `results` and runs those of them that start with `^`.
pub fn function(text: &str, results: &str, library: Library<'_>) -> Arc<Function> {
    let lines = text.split(['\n', ';']).map(|line| line.split_whitespace().collect::<Vec<_>>());
    let lines: Vec<_> = lines.filter(|words| !words.is_empty()).collect();
    let mut function = Function::default();
    for words in &lines {
        let given = words.iter().filter_map(|word| word.split_once('='));
        let attrs = given.fold(Attrs::new(), |attrs, (key, value)| attrs.with(key, attr(value, library)));
        match (words[1], literal(words[1])) {
            ("Arg", _) => function.add_param(words[0], attrs).map(drop),
            (_, Some(value)) => {
                function.graph.add(Node::new(words[0], "Const", &[], attrs.with("value", value))).map(drop)
            }
            (op, None) => function.graph.add(Node::new(words[0], op, &[], attrs)).map(drop),
        }
        .unwrap();
    }
    let edges = |function: &Function, words: &[&str]| -> (Vec<_>, Vec<_>) {
        let port = |word: &str| function.graph.find_port(word).expect(word);
        let inputs = words.iter().filter(|word| !word.contains(['^', '='])).map(|word| port(word)).collect();
        (inputs, words.iter().filter_map(|word| Some(port(word.strip_prefix('^')?).node)).collect())
    };
    for (id, words) in (0..).map(NodeId).zip(&lines) {
        let (inputs, controls) = edges(&function, &words[2..]);
        let node = function.graph.node_mut(id);
        (node.inputs, node.controls) = (inputs.into(), controls);
    }
    (function.results, function.effects) = edges(&function, &results.split_whitespace().collect::<Vec<_>>());
    Arc::new(function)
}

/// A state whose graph is `text`.
pub fn state(text: &str, library: Library<'_>) -> State {
    let (state, graph) = (State::new(), function(text, "", library).graph.clone());
    state.edit(|model| Ok(std::mem::replace(&mut model.graph, graph))).unwrap();
    crate::support::keep_as_seed(&state);
    state
}

/// Feeds `name=literal`, targets `^name` and fetches every other word.
pub fn run(state: &State, words: &str) -> Result<Vec<Tensor>> {
    let (mut request, mut feeds) = (Request::new(), Vec::new());
    for word in words.split_whitespace() {
        request = match (word.split_once('='), word.strip_prefix('^')) {
            (Some((name, value)), _) => {
                feeds.push(literal(value).unwrap());
                request.feed(name)
            }
            (_, Some(name)) => request.target(name),
            _ => request.fetch(word),
        };
    }
    Plan::new(state, request).run(&feeds.iter().map(Tensor::view).collect::<Vec<_>>())?.to_tensors()
}

/// Checks that the fetches in `words` have the elements that the literals in `wanted` spell.
#[track_caller]
pub fn check(state: &State, words: &str, wanted: &str) {
    let got: Vec<_> = run(state, words).unwrap().iter().map(|tensor| tensor.view().to_f64s().unwrap()).collect();
    let wanted: Vec<_> = wanted.split_whitespace().map(|word| numbers(word).unwrap()).collect();
    let close =
        |(a, b): (&Vec<f64>, &Vec<f64>)| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(got.len() == wanted.len() && got.iter().zip(&wanted).all(close), "{words}: got {got:?}, want {wanted:?}");
}

/// Checks that a run fails with `cause` in its message.
#[track_caller]
pub fn check_fails(state: &State, words: &str, cause: &str) {
    let error = run(state, words).unwrap_err();
    assert!(error.message().contains(cause), "{words}: {error}");
}

/// TensorFlow 1's nodes for a loop whose counter `i` runs from 0 up to `n`. The counter's next value waits for `effects`.
pub fn frame(effects: &str) -> String {
    format!(
        "n Placeholder; start 0; enter Enter start; bound Enter n; merge Merge enter next; less Less merge bound
         go LoopCond less; switch Switch merge go; i Identity switch:1; step 1 ^i; count AddV2 i step
         next NextIteration count {effects}; exit Exit switch;"
    )
}
