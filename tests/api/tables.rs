//! Lookup tables: their vocabularies, forks, memory and files.

use std::collections::HashMap;
use std::fs;

use fastrand::Rng;
use graphstate::formats::{Export, read_files};
use graphstate::{ErrorKind, Limit, Plan, Request, Result, State, Tensor};

use crate::reading::fixture;
use crate::resaving::{copied, opened, saved};
use crate::saving::{from_bytes, imported};
use crate::strings::{graph, texts};
use crate::support::{assert_fails, tensor};

fn integers(state: &State, request: Request, inputs: &[Tensor]) -> Result<Vec<i64>> {
    let views: Vec<_> = inputs.iter().map(Tensor::view).collect();
    Plan::new(state, request).run(&views)?.get(0)?.to_i64s()
}

/// What the `tables` fixture's table of this name has for green, blue and pink.
fn colours(state: &State, signature: &str, table: &str) -> Result<Vec<i64>> {
    let request = Request::new().signature(signature).feed("words").fetch(table);
    integers(state, request, &[texts(&[3], &["green", "blue", "pink"])])
}

/// A table from strings to int64, of the op `declaration`.
fn model(declaration: &str) -> State {
    from_bytes(graph(&format!(
        "keys Placeholder dtype=DT_STRING
         values Placeholder dtype=DT_INT64
         empty Const value=
         deleted Const value=-
         table {declaration} key_dtype=DT_STRING value_dtype=DT_INT64
         fill LookupTableImportV2 table keys values
         insert LookupTableInsertV2 table keys values
         remove LookupTableRemoveV2 table keys
         found LookupTableFindV2 table keys values
         size LookupTableSizeV2 table"
    )))
}

fn change(state: &State, target: &str, keys: &[&str], values: &[i64]) -> Result<()> {
    let inputs = [texts(&[keys.len()], keys), tensor(&[values.len()], values)];
    let request = Request::new().feed("keys").feed("values").target(target);
    Plan::new(state, request).run(&inputs.each_ref().map(Tensor::view)).map(drop)
}

fn find(state: &State, keys: &[&str]) -> Vec<i64> {
    let request = Request::new().feed("keys").feed("values").fetch("found");
    integers(state, request, &[texts(&[keys.len()], keys), tensor(&[], &[-1i64])]).unwrap()
}

/// The op reads the first two lines of a vocabulary whose path TensorFlow 1 left in a constant.
pub fn check_columns(op: &str) {
    let form = op.trim_start_matches("InitializeTableFromTextFile");
    let nodes = graph(&format!(
        "path Const value=/elsewhere/words.csv
         keys Placeholder dtype=DT_STRING
         values Placeholder dtype=DT_INT64
         table HashTable{form} key_dtype=DT_STRING value_dtype=DT_INT64
         init {op} table path key_index=1 value_index=0 vocab_size=2 delimiter=,
         found LookupTableFind{form} table keys values"
    ));
    let model = format!(
        "meta_graphs {{ graph_def {{ {nodes} }}
           collection_def {{ key: 'legacy_init_op' value {{ node_list {{ value: 'init' }} }} }}
           asset_file_def {{ tensor_info {{ name: 'path:0' }} filename: 'words.csv' }} }}"
    );
    let files = [("saved_model.pbtxt", model.as_bytes()), ("assets/words.csv", b"5,red\n 6 ,blue,x\n7,pink\n")];
    let state = State::new();
    state.import(read_files(&files, None).unwrap()).unwrap();
    assert_eq!(find(&state, &["blue", "pink", "red"]), [6, -1, 5], "{op}");
}

#[test]
fn an_import_fills_tables_from_assets_and_from_the_checkpoint_and_so_does_that_of_a_save() {
    for state in [imported("tables"), opened(saved(&imported("tables")).path())] {
        assert_eq!(colours(&state, "look_up", "lines").unwrap(), [1, 2, -1]);
        assert_eq!(colours(&state, "look_up", "counts").unwrap(), [7, 0, 0]);
    }
}

#[test]
fn two_models_with_tables_share_a_state_and_a_save() {
    let state = imported("tables");
    state.import_file_prefixed(fixture("tables"), "second").unwrap();
    let again = opened(saved(&state).path());
    assert_eq!(colours(&again, "second/look_up", "lines").unwrap(), [1, 2, -1]);
    assert_eq!(colours(&again, "second/look_up", "counts").unwrap(), [7, 0, 0]);
}

#[test]
fn a_bad_vocabulary_is_named_by_the_plans_that_use_its_table() {
    let folder = copied("tables");
    let lines = || colours(&opened(folder.path()), "look_up", "lines");
    assert_fails(lines(), ErrorKind::Io, "\"assets/words.txt\" was missing");
    fs::create_dir(folder.path().join("assets")).unwrap();
    let write = |content: &str| fs::write(folder.path().join("assets/words.txt"), content).unwrap();
    write("red\n\nblue\n");
    assert_fails(lines(), ErrorKind::Format, "\"assets/words.txt\": line 2 is empty");
    write("red\nblue\nred\n");
    assert_fails(lines(), ErrorKind::Failed, "\"red\"");
    write("blue\r\npink");
    assert_eq!(lines().unwrap(), [-1, 0, 1]);
}

#[test]
fn only_the_init_op_reads_a_file() {
    let state = from_bytes(graph(
        "path Const value=Cargo.toml
         table HashTableV2 key_dtype=DT_STRING value_dtype=DT_INT64
         init InitializeTableFromTextFileV2 table path key_index=-2 value_index=-1",
    ));
    assert_fails(
        Plan::new(&state, Request::new().target("init")).run(&[]),
        ErrorKind::Io,
        "\"Cargo.toml\": the only files",
    );
}

#[test]
fn any_order_of_writes_gives_what_a_map_does() {
    let (state, mut rng) = (model("MutableHashTableV2"), Rng::with_seed(1));
    let all: Vec<String> = (0..60).map(|number| format!("key {number}")).collect();
    let all: Vec<&str> = all.iter().map(String::as_str).collect();
    let mut map = HashMap::new();
    for step in 0..300 {
        let keys: Vec<&str> =
            (0..rng.usize(..[3, 30][usize::from(step % 50 == 0)])).map(|_| all[rng.usize(..60)]).collect();
        let values: Vec<i64> = keys.iter().map(|_| rng.i64(0..)).collect();
        if rng.bool() {
            change(&state, "insert", &keys, &values).unwrap();
            map.extend(keys.into_iter().zip(values));
        } else {
            change(&state, "remove", &keys, &values).unwrap();
            map.retain(|key, _| !keys.contains(key));
        }
        assert_eq!(find(&state, &all), Vec::from_iter(all.iter().map(|key| map.get(key).copied().unwrap_or(-1))));
        assert_eq!(integers(&state, Request::new().fetch("size"), &[]).unwrap(), [map.len() as i64]);
    }
}

#[test]
fn a_fork_shares_a_table_and_holds_only_what_it_adds() {
    let state = model("MutableHashTableV2");
    let words: Vec<String> = (0..20_000).map(|number| format!("word {number}")).collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    change(&state, "insert", &words, &Vec::from_iter(0..20_000)).unwrap();
    assert!(state.memory_used() > 600_000);

    let fork = state.fork().unwrap();
    fork.set_limit(Limit::Memory, 100_000).unwrap();
    change(&fork, "insert", &["word 7", "new"], &[-7, 1]).unwrap();
    assert_fails(change(&fork, "insert", &words, &[0; 20_000]), ErrorKind::Limit, "memory");
    assert_eq!(find(&fork, &["word 7", "word 8", "new"]), [-7, 8, 1]);
    assert_eq!(find(&state, &["word 7", "word 8", "new"]), [7, 8, -1]);
}

#[test]
fn a_mutable_table_is_saved_and_restored() {
    for declaration in ["MutableHashTableV2", "MutableDenseHashTableV2 empty deleted"] {
        let (state, folder) = (model(declaration), tempfile::tempdir().unwrap());
        change(&state, "insert", &["a", "b", "c"], &[1, 2, 3]).unwrap();
        change(&state, "remove", &["b"], &[]).unwrap();
        state.save_checkpoint(folder.path().join("table")).unwrap();
        assert_eq!(find(&opened(saved(&opened(saved(&state).path())).path()), &["a", "b", "c"]), [1, -1, 3]);
        change(&state, "insert", &["a", "b"], &[8, 9]).unwrap();
        state.restore_checkpoint(folder.path().join("table")).unwrap();
        assert_eq!(find(&state, &["a", "b", "c"]), [1, -1, 3]);
    }
}

#[test]
fn a_table_that_a_plan_filled_is_kept_by_a_save_and_by_freezing() {
    for declaration in ["HashTableV2", "MutableHashTableV2"] {
        let state = model(declaration);
        change(&state, "fill", &["a", "b"], &[1, 2]).unwrap();
        let frozen = from_bytes(state.export(Export { frozen: true, fetches: &["found"], text: false }).unwrap());
        for copy in [&frozen, &frozen, &opened(saved(&state).path())] {
            assert_eq!(find(copy, &["b", "c"]), [2, -1]);
        }
    }
    let state = model("MutableHashTableV2");
    change(&state, "fill", &["a"], &[1]).unwrap();
    assert_fails(state.export(Export { frozen: true, ..Export::default() }), ErrorKind::Graph, "table \"table\"");
}
