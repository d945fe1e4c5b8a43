//! Which variables of an imported model a step trains when it is given no list.

use graphstate::builder::{TRAINABLE_VARIABLES, Variable};
use graphstate::formats::Export;
use graphstate::graph::Attrs;
use graphstate::train::{Method, Optimiser};
use graphstate::{ErrorKind, Plan, Request, Result, State};

use crate::reading::{fixture, refused};
use crate::resaving::{opened, saved};
use crate::saving::{from_bytes, imported, run, serving};
use crate::support::tensor;

/// Adds a step of gradient descent at a rate of 1, and gives its name.
pub fn descend(state: &State, loss: &str, variables: &[&str]) -> Result<String> {
    state.build(|b| {
        let variables = variables.iter().map(|name| b.look().get(name)).collect::<Result<Vec<_>>>()?;
        let step =
            Optimiser::new(Method::GradientDescent, b.scalar(1f32)?).minimise(b, b.look().get(loss)?, &variables)?;
        Ok(b.look().node(step)?.name.to_string())
    })
}

fn trainable(state: &State) -> Vec<String> {
    let names = state.look(|look| look.collection(TRAINABLE_VARIABLES).into_iter().map(|it| look.name(it)).collect());
    let mut names: Vec<String> = names.unwrap();
    names.sort();
    names
}

#[test]
fn variables_that_share_a_name_each_keep_their_own_flag() {
    let first = imported("tables");
    let model = first.model();
    let product = model.graph.port_name(model.signatures["serving_default"].outputs["y"].port);
    for state in [opened(saved(&first).path()), first] {
        let step = descend(&state, &product, &[]).unwrap();
        Plan::new(&state, Request::new().target(&step)).run(&[]).unwrap();
        assert_eq!(run(&state, serving().fetch("y"), &[]).unwrap(), [(2.0 - 15.0) * 3.0 * (5.0 - 6.0)]);
    }
}

#[test]
fn frozen_layers_and_recurrent_state_of_keras_are_not_trainable() {
    let lstm = ["bias", "kernel", "recurrent_kernel"].map(|name| format!("lstm/lstm_cell/{name}:0"));
    assert_eq!(trainable(&imported("lstm")), lstm);
    assert_eq!(trainable(&opened(&fixture("../keras"))).len(), 4);
}

#[test]
fn a_local_variable_is_not_trained() {
    let state = from_bytes(format!(
        "meta_graphs {{ graph_def {{ {} }}
           collection_def {{ key: 'local_variables' value {{ bytes_list {{ value: '\\n\\007total:0' }} }} }} }}",
        crate::saving::variable("total", "DT_FLOAT", 1)
    ));
    refused(descend(&state, "total", &[]), ErrorKind::InvalidArgument, "depends on no variable to train");
}

#[test]
fn a_file_that_does_not_say_needs_the_list_however_it_is_saved() {
    let bare = from_bytes(crate::saving::variable("mean", "DT_FLOAT", 1));
    bare.variables().put("mean", tensor(&[1], &[1f32]));
    let built = bare.build(|b| {
        let w = b.variable("w", Variable::of(tensor(&[1], &[2f32])))?;
        let fixed = b.variable("fixed", Variable::of(tensor(&[1], &[3f32])).trainable(false))?;
        let own = b.op_named("own", "Mul", &[w, fixed], Attrs::new())?;
        b.op_named("loss", "Sub", &[own, b.look().get("mean")?], Attrs::new())
    });
    built.and_then(|_| bare.initialise_missing()).unwrap();
    let exported = |text| from_bytes(bare.export(Export { text, ..Export::default() }).unwrap());
    for state in [opened(saved(&opened(saved(&bare).path())).path()), exported(false), exported(true), bare] {
        refused(descend(&state, "loss", &[]), ErrorKind::InvalidArgument, "\"mean\" is trainable; pass the list");
        descend(&state, "loss", &["w"]).unwrap();
        state.initialise_missing().unwrap();
        let step = descend(&state, "own", &[]).unwrap();
        Plan::new(&state, Request::new().target(&step)).run(&[]).unwrap();
        assert_eq!(
            ["w", "fixed"].map(|key| state.variables().get(key).unwrap().view().to_f64s().unwrap()),
            [[-1.0], [3.0]]
        );
    }
}
