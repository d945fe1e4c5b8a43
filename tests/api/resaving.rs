//! Saving a model that was imported: what it keeps, and that the model's own saver can read it.

use std::fs;
use std::path::Path;

use graphstate::formats::{read_bytes, read_files, read_path};
use graphstate::{ErrorKind, Request, State};
use tempfile::TempDir;

use crate::reading::{files, refused};
use crate::saving::{from_bytes, imported, module_total, run, sharded_y, variable};
use crate::support::tensor;

const DATA: &str = "variables/variables.data-00000-of-00001";

pub fn opened(folder: &Path) -> State {
    let state = State::new();
    state.import_file(folder).unwrap();
    state
}

pub fn saved(state: &State) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    state.save_model(folder.path()).unwrap();
    folder
}

/// A fixture's graph and checkpoint, without its assets.
pub fn copied(name: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("variables")).unwrap();
    files(name).into_iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

fn holds(folder: &TempDir, file: &str, part: &[u8]) -> bool {
    fs::read(folder.path().join(file)).unwrap().windows(part.len()).any(|window| window == part)
}

/// A message's field of this number, with short text in it.
fn field(number: u8, text: &str) -> Vec<u8> {
    [&[number << 3 | 2, text.len() as u8], text.as_bytes()].concat()
}

#[test]
fn tables_and_assets_last_through_any_count_of_saves() {
    for name in ["classifier", "tables"] {
        let again = saved(&opened(saved(&imported(name)).path()));
        assert_eq!(fs::read(again.path().join("assets/words.txt")).unwrap(), b"red\ngreen\nblue\n");
        assert!(holds(&again, DATA, b"green") && holds(&again, DATA, &7i64.to_le_bytes()), "{name}");
        let model = read_path(again.path(), None).unwrap();
        let needed = model.graph.ancestors(model.init, |_, _| false);
        let init = model.graph.iter().filter(|(id, _)| needed[id.index()]).map(|(_, node)| node);
        assert!(graphstate::graph::with_nested(init).any(|node| &*node.op == "InitializeTableFromTextFileV2"));
    }
}

#[test]
fn what_the_init_op_did_to_a_variable_is_not_done_twice() {
    let again = opened(saved(&imported("classifier")).path());
    assert_eq!(run(&again, Request::new().feed("x").fetch("y"), &[tensor(&[], &[1f32])]).unwrap(), [10.0]);
}

#[test]
fn a_signature_keeps_its_method_and_follows_the_names_of_its_sparse_inputs() {
    let state = imported("classifier");
    state.build(|b| b.rename("tokens", b.look().get("words/values")?)).unwrap();
    let folder = saved(&state);
    let sparse = [field(1, "tokens:0"), field(2, "words/indices:0"), field(3, "words/shape:0")].concat();
    for part in [field(3, "tensorflow/serving/classify"), sparse, field(1, "colour")] {
        assert!(holds(&folder, "saved_model.pb", &part), "{}", String::from_utf8_lossy(&part));
    }
}

#[test]
fn an_asset_that_was_missing_fails_the_save_until_the_graph_is_reset() {
    let folder = copied("classifier");
    let state = opened(folder.path());
    refused(state.save_model(folder.path()), ErrorKind::Io, "assets/words.txt");
    state.reset().unwrap();
    assert!(!saved(&state).path().join("assets").exists());
}

#[test]
fn a_text_model_in_memory_keeps_a_folder_of_assets_and_refuses_what_text_loses() {
    let import = |rest: &str| {
        let model = format!("meta_graphs {{ graph_def {{ node {{ name: 'path' op: 'Placeholder' }} }} {rest} }}");
        let state = State::new();
        let files = [("saved_model.pbtxt", model.as_bytes()), ("assets/words/a.txt", b"red")];
        state.import(read_files(&files, None).unwrap()).unwrap();
        state
    };
    let any = |name: &str, kind: &str, file: &str| {
        import(&format!(
            "collection_def {{ key: '{name}' value {{ any_list {{ value {{ [type.googleapis.com/tensorflow.{kind}] {{
               tensor_info {{ name: 'path:0' }} filename: '{file}' }} }} }} }} }}"
        ))
    };
    let folder = saved(&any("saved_model_assets", "AssetFileDef", "words"));
    assert_eq!(fs::read(folder.path().join("assets/words/a.txt")).unwrap(), b"red");
    let outside = any("saved_model_assets", "AssetFileDef", "../saved_model.pbtxt");
    refused(outside.save_model(folder.path()), ErrorKind::Format, "outside");
    refused(any("mine", "Other", "").save_model(folder.path()), ErrorKind::Unsupported, "\"mine\"");
    let ragged = import(
        "signature_def { key: 's' value { inputs { key: 'rows' value { composite_tensor {
           type_spec { type_spec_class: RAGGED_TENSOR_SPEC } components { name: 'path:0' } } } } } }",
    );
    refused(ragged.save_model(folder.path()), ErrorKind::Unsupported, "\"rows\"");
}

#[test]
fn a_checkpoint_saved_into_its_model_is_read_by_the_models_own_saver() {
    let update = |name: &str, key: &str, value| {
        let folder = copied(name);
        let state = opened(folder.path());
        state.variables().put(key, value);
        state.save_checkpoint(folder.path().join("variables/variables")).unwrap();
        folder
    };
    assert_eq!(module_total(&opened(update("module", "scale", tensor(&[], &[3f32])).path())), [333.0]);
    let partitioned = update("sharded", "table/part_1", tensor(&[2, 70], &[1f32; 140]));
    assert_eq!(sharded_y(&opened(partitioned.path())), [1140.5, 1002.5]);
    assert!(holds(&update("tables", "Variable_1", tensor(&[], &[1f32])), DATA, b"green"));
}

#[test]
fn a_checkpoint_of_a_partitioned_variable_serves_its_model_from_anywhere() {
    let (model, elsewhere, state) = (copied("sharded"), tempfile::tempdir().unwrap(), imported("sharded"));
    state.variables().put("table/part_0", tensor(&[2, 70], &[1f32; 140]));
    state.save_checkpoint(elsewhere.path().join("variables/variables")).unwrap();
    for file in ["variables/variables.index", DATA] {
        fs::copy(elsewhere.path().join(file), model.path().join(file)).unwrap();
    }
    assert_eq!(sharded_y(&opened(model.path())), [1002.5, 1418.5]);
}

#[test]
fn another_graphs_checkpoint_does_not_ruin_a_model() {
    let model = copied("sharded");
    let save = |key: &str| {
        let state = from_bytes(variable(key, "DT_FLOAT", 1));
        state.variables().put(key, tensor(&[1], &[1f32]));
        state.save_checkpoint(model.path().join("variables/variables"))
    };
    refused(save("offset"), ErrorKind::Shape, "\"offset\"");
    save("other").unwrap();
    assert_eq!(sharded_y(&opened(model.path())), [1140.5, 1418.5]);
}

#[test]
fn a_part_of_the_init_op_that_cannot_run_may_read_a_saved_variable_but_not_take_it() {
    let import = |input: &str| {
        let model = format!(
            "meta_graphs {{
               graph_def {{ {} node {{ name: 'read' op: 'Identity' input: 'v' }}
                            node {{ name: 'init' op: 'SomeTableOp' input: '{input}' }} }}
               collection_def {{ key: 'legacy_init_op' value {{ node_list {{ value: 'init' }} }} }} }}",
            variable("v", "DT_FLOAT", 1)
        );
        let mut loaded = read_bytes(model.as_bytes()).unwrap();
        loaded.variables.push(("v".into(), tensor(&[1], &[1f32])));
        State::new().import(loaded)
    };
    import("read").unwrap();
    refused(import("v"), ErrorKind::Unsupported, "SomeTableOp");
}
