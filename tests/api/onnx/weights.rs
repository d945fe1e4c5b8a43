//! The forms that stored tensors take.

use std::fs;

use graphstate::formats::{read_bytes, read_files};
use graphstate::graph::Attrs;
use graphstate::tensor::f16;
use graphstate::{DType, ErrorKind, Result, State, Tensor};

use super::model::{Graph, Message, floats, load, node, run, tensor_head};
use crate::support::{assert_fails, tensor};

fn with_initialisers(tensors: &[Message]) -> Graph {
    Graph(tensors.iter().fold(Message::default(), |graph, tensor| graph.bytes(5, tensor)))
}

fn sparse(name: &str, indices: &Tensor) -> Message {
    let values = tensor_head(name, 1, &[2]).float(4, 5.0).float(4, 6.0);
    let indices = tensor_head("", 7, indices.shape()).bytes(9, indices.bytes());
    Message::default().bytes(1, values).bytes(2, indices).int(3, 2).int(3, 2)
}

pub fn in_every_form() -> Message {
    let graph = with_initialisers(&[
        tensor_head("int8", 3, &[2]).int(5, -128).int(5, 7),
        tensor_head("half", 10, &[]).int(5, f16::from_f32(1.5).to_bits().into()),
        tensor_head("uint32", 12, &[1]).int(11, u32::MAX.into()),
        tensor_head("bool", 9, &[2]).bytes(9, [0, 2]),
        tensor_head("int4", 22, &[3]).bytes(9, [0x8f, 0x07]),
        tensor_head("uint2", 25, &[1, 3]).int(5, 0b10_01_11),
    ]);
    let graph = graph.0.bytes(15, sparse("flat", &tensor(&[2], &[1i64, 2])));
    let graph = Graph(graph.bytes(15, sparse("paired", &tensor(&[2, 2], &[0i64, 1, 1, 0]))));
    let graph = graph.node_with("ints = Constant()", Attrs::new().with("value_ints", vec![4i64]));
    graph
        .node_with("float = Constant()", Attrs::new().with("value_float", 0.5f32))
        .node("sum = Add(flat, paired)")
        .file(21)
}

#[test]
fn typed_fields_packed_integers_sparse_tensors_and_constants() {
    let state = load(&in_every_form()).unwrap();
    let dense = tensor(&[2, 2], &[0f32, 5., 6., 0.]);
    for (name, want) in [
        ("int8", tensor(&[2], &[-128i8, 7])),
        ("half", tensor(&[], &[f16::from_f32(1.5)])),
        ("uint32", tensor(&[1], &[u32::MAX])),
        ("bool", tensor(&[2], &[false, true])),
        ("int4", tensor(&[3], &[-1i8, -8, 7])),
        ("uint2", tensor(&[1, 3], &[3u8, 1, 2])),
        ("flat", dense.clone()),
        ("paired", dense),
        ("ints", tensor(&[1], &[4i64])),
        ("float", tensor(&[], &[0.5f32])),
    ] {
        assert_eq!(run(&state, &[], name).unwrap(), [want], "{name}");
    }
}

#[test]
fn values_that_do_not_fit_their_shape_are_refused_before_they_take_memory() {
    let huge = with_initialisers(&[tensor_head("w", 1, &[1 << 31]).float(4, 1.0)]);
    assert_fails(huge.load(13), ErrorKind::Format, "tensor \"w\": it has 4 bytes");
    let outside = Graph(Message::default().bytes(15, sparse("w", &tensor(&[2], &[1i64, 4]))));
    assert_fails(outside.load(13), ErrorKind::Format, "index [4] is out of range");
}

fn ramp(len: usize) -> Tensor {
    floats(&Vec::from_iter((0..len).map(|value| value as f32)))
}

#[test]
fn large_weights_are_read_wherever_they_lie_and_the_file_is_not_kept() {
    let (w, v) = (ramp(50_000), ramp(1024));
    let branch = Graph::new().constant("u", &v).node_with("t = Constant()", Attrs::new().with("value", w.clone()));
    let branch = branch.outputs("t, u");
    let graph = Graph::new().constant("w", &w).constant("c", &tensor(&[], &[true]));
    let file =
        graph.scope("y, z = If(c)", Attrs::new(), &[("then_branch", &branch), ("else_branch", &branch)]).file(13);
    let state = State::new();
    state.import(state.within_limits(|| read_bytes(&file.0)).unwrap()).unwrap();
    assert!(state.memory_used() < file.0.len() + 4096);
    assert_eq!(run(&state, &[], "w, y, z").unwrap(), [w.clone(), w, v]);
}

/// A model whose weight `w` has `len` floats at an offset of a file.
fn external(location: &str, offset: usize, len: usize) -> Message {
    let entry = |key: &str, value: &str| Message::default().bytes(1, key).bytes(2, value);
    let stored = tensor_head("w", 1, &[len]).int(14, 1).bytes(13, entry("location", location));
    let graph = with_initialisers(&[stored.bytes(13, entry("offset", &offset.to_string()))]);
    Graph(graph.0.bytes(1, node("y = Relu(w)", Attrs::new()))).file(13)
}

fn import(folder: &std::path::Path, file: &Message) -> Result<State> {
    let (state, path) = (State::new(), folder.join("model.onnx"));
    fs::write(&path, file).unwrap();
    state.import_file(path).map(|()| state)
}

#[test]
fn external_data_is_read_at_any_offset_from_disk_and_from_memory() {
    for (offset, len) in [(0, 3), (5, 3), (192, (1 << 18) + 1), (4, 1 << 18)] {
        let (folder, w, file) = (tempfile::tempdir().unwrap(), ramp(len), external("./data", offset, len));
        let data = [&vec![0xff; offset], w.bytes()].concat();
        fs::write(folder.path().join("data"), &data).unwrap();
        let (on_disk, in_memory) = (import(folder.path(), &file).unwrap(), State::new());
        in_memory.import(read_files(&[("data", &data), ("model.onnx", &file.0)], None).unwrap()).unwrap();
        #[cfg(target_os = "linux")]
        assert_eq!(
            fs::read_to_string("/proc/self/maps").unwrap().contains(folder.path().to_str().unwrap()),
            offset == 192
        );
        drop(folder);
        for state in [on_disk, in_memory] {
            assert_eq!(run(&state, &[], "y").unwrap()[0], w);
        }
    }
}

#[test]
fn external_data_must_be_whole_and_beside_the_model() {
    let outer = tempfile::tempdir().unwrap();
    let (folder, other) = (outer.path().join("model"), outer.path().join("other"));
    fs::create_dir(&folder).unwrap();
    fs::write(&other, [0; 4]).unwrap();
    fs::write(folder.join("short"), [0; 4]).unwrap();
    for location in ["../other", other.to_str().unwrap(), ""] {
        assert_fails(import(&folder, &external(location, 0, 1)), ErrorKind::Io, "no file in the model's folder");
    }
    assert_fails(import(&folder, &external("absent", 0, 1)), ErrorKind::Io, "\"absent\"");
    assert_fails(import(&folder, &external("short", 0, 1 << 20)), ErrorKind::Format, "cut short");
    assert_fails(load(&external("short", 0, 1)), ErrorKind::Io, "\"short\"");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&other, folder.join("link")).unwrap();
        assert_fails(import(&folder, &external("link", 0, 1)), ErrorKind::Io, "leads out");
    }
}

#[test]
fn an_initialiser_that_is_an_input_is_a_default() {
    let graph = Graph::new().input("w", DType::F32, &[1]).constant("w", &floats(&[2.])).node("y = Add(w, w)");
    let state = graph.outputs("y").load(9).unwrap();
    assert_eq!(run(&state, &[("w", &floats(&[5.]))], "y").unwrap(), [floats(&[10.])]);
    assert_eq!(run(&state, &[], "y").unwrap(), [floats(&[4.])]);
    assert!(state.model().signature("serving_default").unwrap().inputs.is_empty());
}
