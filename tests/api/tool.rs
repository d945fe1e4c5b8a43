//! The `graphstate` tool, run as a user runs it.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use graphstate::State;
use serde_json::{Value, json};
use tempfile::TempDir;

const AFFINE: &str = include_str!("../data/tool/affine.pbtxt");
const RESULT: &str = "y: float32 [2,2]\n[[31.5, 0.0],\n [64.5, 0.0]]\n";

fn qemu() -> Option<OsString> {
    std::env::var_os("GRAPHSTATE_EMULATOR").filter(|_| !cfg!(windows))
}

/// A folder that holds `affine.pbtxt`, and the same model with a signature as the SavedModel `saved`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("affine.pbtxt", AFFINE);
        let state = State::new();
        state.import_file(folder.0.path().join("affine.pbtxt")).unwrap();
        state.variables().put("b", crate::support::tensor(&[], &[0.5f32]));
        let defined = state.build(|b| {
            b.define_signature("predict", &[("features", b.look().get("x")?)], &[("y", b.look().get("y")?)])
        });
        defined.unwrap();
        state.save_model(folder.0.path().join("saved")).unwrap();
        folder
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn write_npy(&self, name: &str, dtype: &str, fortran: &str, shape: &str, data: &[u8]) {
        let header = format!("{{'descr': '{dtype}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
        self.write(
            name,
            [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat(),
        );
    }

    /// A model whose output is its input.
    fn write_identity(&self, dtype: &str) {
        let input =
            format!(r#"node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: {dtype} }} }} }}"#);
        self.write("same.pbtxt", input + r#"node { name: "y" op: "Identity" input: "x" }"#);
    }

    fn command(&self, arguments: &str) -> Command {
        let tool = env!("CARGO_BIN_EXE_graphstate");
        // A program under qemu cannot start another for the same processor by itself.
        let emulator = qemu();
        let mut command = Command::new(emulator.as_deref().unwrap_or(tool.as_ref()));
        command.args(emulator.map(|_| tool));
        command.current_dir(&self.0).args(arguments.split(' '));
        command
    }

    /// The standard output of a command that succeeds.
    #[track_caller]
    fn ok(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn fails(&self, arguments: &str, code: i32, words: &str) {
        let output = self.command(arguments).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(code) && message.contains(words), "{}: {message}", output.status);
    }
}

#[test]
fn inspect_lists_what_a_model_takes_gives_and_lacks() {
    let folder = Folder::new();
    let text = folder.ok("inspect affine.pbtxt --all");
    for line in ["input   x: float32 [?,3]", "output  y: float32 [?,2]", "b: float32 [], no value", "2  Const"] {
        assert!(text.contains(line), "{text}");
    }
    let facts: Value = serde_json::from_str(&folder.ok("inspect saved --json")).unwrap();
    let input = json!([{"name": "features", "tensor": "x:0", "dtype": "float32", "shape": [null, 3]}]);
    assert_eq!(facts["signatures"]["predict"]["inputs"], input);
    assert_eq!((&facts["variables"][0]["has_value"], &facts["ops"]["MatMul"]), (&json!(true), &json!(1)));

    folder.write("odd.pbtxt", AFFINE.replace("\"Relu\"", "\"Frobnicate\"").replace("\"y\"", "\"\\033[2J\""));
    assert!(folder.ok("inspect odd.pbtxt").contains("Frobnicate, as in node \"\\u001b[2J\""));
    let facts: Value = serde_json::from_str(&folder.ok("inspect odd.pbtxt --json")).unwrap();
    assert_eq!(facts["unsupported_ops"], json!({"Frobnicate": "\u{1b}[2J"}));
    folder.fails("inspect absent.pb", 1, "absent.pb");
}

#[test]
fn inspect_leads_with_state_and_blockers_and_leaves_out_the_saver() {
    let folder = Folder::new();
    let (short, long) = (folder.ok("inspect saved"), folder.ok("inspect saved --all"));
    assert!(!short.contains("SaveV2") && !short.contains("MatMul") && !short.contains("state"), "{short}");
    assert!(long.contains("SaveV2, as in node") && long.contains("which no output needs"), "{long}");

    folder.write("adder.onnx", include_bytes!("../../examples_c/models/adder.onnx"));
    assert!(folder.ok("inspect adder.onnx").contains("state   h, probably: --feed-back hn=h"));
    let state = State::new();
    let counted = state.build(|b| {
        let total = b.variable("total", graphstate::builder::Variable::of(crate::support::tensor(&[], &[0f32])))?;
        let one = b.scalar(1f32)?;
        let next = b.assign_add(total, one)?;
        b.define_signature("count", &[], &[("total", next)])
    });
    counted.unwrap();
    state.initialise_all().unwrap();
    state.save_model(folder.0.path().join("counter")).unwrap();
    assert!(folder.ok("inspect counter").contains("state   total: float32 []"));

    folder.write_identity("DT_FLOAT8_E5M2");
    assert!(folder.ok("inspect same.pbtxt").contains("blocked by the dtype of input \"x\": float8_e5m2"));
}

#[test]
fn run_needs_no_names() {
    let folder = Folder::new();
    assert_eq!(folder.ok("run saved --feed [[1,2,3],[4,5,6]]"), RESULT);
    assert_eq!(folder.ok("run saved --feed features=[[1.,2,3],[4,5,6e0],] --fetch y"), RESULT);
    assert_eq!(folder.ok("run affine.pbtxt --init init --feed x:0=[1,2,3],[4,5,6]"), RESULT);
    assert_eq!(folder.ok("run saved --feed layer/sum=[[-1,2]]"), "y: float32 [1,2]\n[[0.0, 2.0]]\n");
}

#[test]
fn run_names_the_cause_and_the_choices() {
    let folder = Folder::new();
    folder.fails("run saved", 1, "give it --feed features=VALUE");
    folder.fails("run saved --feed z=1", 1, "the inputs are \"features\"");
    folder.fails("run saved --feed feature=1", 1, "(nearest: \"features\")");
    folder.fails("run saved --fetch layer/sun", 1, "(nearest: \"layer/sum\")");
    folder.fails("run saved --fetch z", 1, "the outputs are \"y\"");
    folder.fails("run saved --signature z", 1, "the signatures are \"predict\"");
    folder.fails("run saved --feed 1 --feed 2", 1, "2 of the feeds lack a name");
    folder.fails("run saved --feed [[1,2]]", 1, "takes shape [?,3], not [1,2]");
    folder.fails("run saved --feed [[1,2,3],[4]]", 1, "shapes [3] and [1]");
    folder.fails("run saved --feed [[1,2,3]", 1, "closing bracket");
    folder.fails("run affine.pbtxt --feed [[1,2,3]]", 1, "--init NODE");
    folder.fails("run", 2, "MODEL");
}

#[test]
fn literals_and_files_keep_every_dtype_exact() {
    let folder = Folder::new();
    for (dtype, typed, printed) in [
        ("DT_INT64", "-9007199254740993", "-9007199254740993"),
        ("DT_UINT64", "[18446744073709551615]", "[18446744073709551615]"),
        ("DT_BOOL", "True,false", "[true, false]"),
        ("DT_HALF", "[nan,-inf,.5]", "[NaN, -inf, 0.5]"),
        ("DT_COMPLEX64", "[1-2j]", "[1.0-2.0j]"),
        ("DT_DOUBLE", "[]", "[]"),
    ] {
        folder.write_identity(dtype);
        folder.ok(&format!("run same.pbtxt --feed {typed} -o y.npy"));
        assert_eq!(folder.ok("run same.pbtxt --feed y.npy").lines().nth(1), Some(printed));
        folder.ok(&format!("run same.pbtxt --feed {typed} --expect y.npy"));
    }
    folder.write_identity("DT_UINT8");
    folder.fails("run same.pbtxt --feed 256", 1, "\"256\" is no uint8");
}

#[test]
fn npy_files_come_in_either_order_of_axes_and_bytes() {
    let folder = Folder::new();
    let columns = [1f32, 4.0, 2.0, 5.0, 3.0, 6.0].map(f32::to_be_bytes).concat();
    folder.write_npy("x.npy", ">f4", "True", "(2, 3)", &columns);
    assert_eq!(folder.ok("run saved --feed x.npy"), RESULT);
    folder.write_npy("short.npy", ">f4", "False", "(3, 3)", &columns);
    folder.fails("run saved --feed short.npy", 1, "cut short");
    folder.write_npy("wide.npy", "<f8", "False", "(1, 3)", &columns);
    folder.fails("run saved --feed wide.npy", 1, "astype('float32')");
    folder.write_npy("text.npy", "<M8[s]", "False", "(3,)", &columns);
    folder.fails("run saved --feed text.npy", 1, "no number, bool or string");
    folder.fails("run saved --feed affine.pbtxt", 1, "not a .npy file");
    folder.write("pointer.npy", "version https://git-lfs.github.com/spec/v1\noid sha256:0123abcd\nsize 152\n");
    folder.fails("run saved --feed pointer.npy", 1, "Git LFS pointer");
}

#[test]
fn npy_headers_may_have_long_sizes_and_the_native_order() {
    let folder = Folder::new();
    let rows = [1f32, 2.0, 3.0, 4.0, 5.0, 6.0].map(f32::to_le_bytes).concat();
    for (dtype, shape) in [("<f4", "(2L, 3L)"), ("=f4", "(2, 3)")] {
        folder.write_npy("x.npy", dtype, "False", shape, &rows);
        assert_eq!(folder.ok("run saved --feed x.npy"), RESULT);
    }
    folder.write_identity("DT_UINT8");
    folder.write_npy("bytes.npy", "=u1", "False", "(3L,)", b"1L=");
    assert_eq!(folder.ok("run same.pbtxt --feed bytes.npy"), "y: uint8 [3]\n[49, 76, 61]\n");
}

#[test]
fn expect_compares_with_saved_results() {
    let folder = Folder::new();
    let run = "run saved --fetch y --fetch layer/sum --feed";
    folder.ok(&format!("{run} [[1,2,3]] -o results"));
    assert!(folder.ok(&format!("{run} [[1,2,3.00001]] --expect results")).contains("layer/sum is as expected"));
    let difference = "output \"layer/sum\" differs in 1 of 2 elements; at [0, 1] it is -26.5, not -27.5";
    folder.fails(&format!("{run} [[1,3,3]] --expect results"), 3, difference);
    folder.ok(&format!("{run} [[1,3,3]] --expect results --atol 2"));
    folder.ok(&format!("{run} [[1,3,3]] --expect y=results/y.npy"));
    folder.fails(&format!("{run} [[1,2,3],[1,2,3]] --expect results"), 3, "float32 [1,2] is expected");
    folder.fails(&format!("{run} [[1,2,3]] -o one.npy"), 1, "holds one array");
}

#[test]
fn bench_makes_up_inputs_and_profiles() {
    let folder = Folder::new();
    let text = folder.ok("bench saved --runs 7 --shape 4,3 --profile");
    let lines = ["features: float32 [4,3], random", "load", "first run", "median", "99th percentile", "worst"];
    for line in [&lines[..], &["plan memory", "profile of 7 runs", "7  layer/product (MatMul)", "+ y (Relu)"]].concat()
    {
        assert!(text.contains(line), "{text}");
    }
    assert!(folder.ok("bench saved --runs 1").contains("float32 [1,3], random"));
    folder.fails("bench saved --shape z=1,3", 1, "those are \"features\"");
    folder.write_identity("DT_FLOAT");
    folder.fails("bench same.pbtxt", 1, "--shape x=SIZE");
}

#[test]
fn bench_guesses_only_the_batch() {
    let folder = Folder::new();
    let graph = crate::onnx::model::Graph::new().input("x", graphstate::DType::F32, &[-1, -1, 3]);
    folder.write("open.onnx", graph.node("y = Relu(x)").outputs("y").file(13));
    folder.fails("bench open.onnx", 1, "give --shape x=1,SIZE,3");
    assert!(folder.ok("bench open.onnx --runs 1 --shape 2,5,3").contains("[2,5,3], random"));
    assert!(folder.ok("bench open.onnx --runs 1 --stream 1").contains("[1,64,3], random"));
    assert!(folder.ok("bench open.onnx --runs 1 --stream 0").contains("[64,1,3], random"));
}

#[test]
fn a_picture_too_large_for_graphviz_is_closed() {
    let folder = Folder::new();
    let name = |n: usize| format!("block{}/neg{n}", n / 1000);
    let node = |n| format!("node {{ name: '{}' op: 'Neg' input: '{}' }}", name(n), name(n - 1));
    let input = format!("node {{ name: '{}' op: 'Placeholder' }}", name(0));
    folder.write("long.pbtxt", input + &String::from_iter((1..9000).map(node)));
    // The note comes whether or not Graphviz is installed.
    let output = folder.command("draw long.pbtxt -o long.svg").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("drawn at --depth 0"));
}

#[test]
fn bench_compares_narrow_weights_with_exact_ones() {
    let folder = Folder::new();
    let weights = Vec::from_iter((0..128 * 128).map(|at| (at as f32).sin()));
    let graph = crate::onnx::model::Graph::new().input("x", graphstate::DType::F32, &[1, 128]);
    let graph = graph.constant("w", &crate::support::tensor(&[128, 128], &weights)).node("y = MatMul(x, w)");
    folder.write("dense.onnx", graph.node("z = Relu(x)").outputs("y, z").file(13));
    let text = folder.ok("bench dense.onnx --runs 3 --weights int8");
    for line in ["with int8 weights", "times as fast", "e-2, in values of up to", "largest error    z: none"] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn float32_files_stand_for_bfloat16() {
    let folder = Folder::new();
    folder.write_identity("DT_BFLOAT16");
    assert!(folder.ok("run same.pbtxt --feed x=[1.5,257]").contains("[1.5, 256"));
    folder.ok("run same.pbtxt --feed x=[1.5,257] -o y.npy");
    assert!(folder.ok("run same.pbtxt --feed x=y.npy --expect y.npy").contains("is as expected"));
}

#[test]
fn draw_follows_the_extension() {
    let folder = Folder::new();
    folder.ok("draw affine.pbtxt -o all.graphml");
    assert!(
        roxmltree::Document::parse(&folder.read("all.graphml"))
            .unwrap()
            .descendants()
            .any(|it| it.text() == Some("init"))
    );
    folder.ok("draw affine.pbtxt -o part.dot --fetch y --depth 0");
    assert!(folder.read("part.dot").contains("layer\\n4 nodes") && !folder.read("part.dot").contains("init"));
    folder.ok("draw saved -o run.dot --feed [[1,2,3]]");
    assert!(folder.read("run.dot").contains("[31.5, -27.5]"));
    folder.fails("draw saved -o picture.jpg", 1, ".graphml");

    folder.write("picture.svg", "old");
    // The other folders stay, as Windows finds libraries there.
    let path = std::env::var_os("PATH").unwrap();
    let lacks_dot = |folder: &PathBuf| !folder.join("dot").with_extension(std::env::consts::EXE_EXTENSION).exists();
    let path = std::env::join_paths(std::env::split_paths(&path).filter(lacks_dot)).unwrap();
    let output = folder.command("draw saved -o picture.svg").env("PATH", path).output().unwrap();
    // Under qemu a missing program seems to start, and ends with the shell's status for one.
    let cause = if qemu().is_some() { "exit status: 127" } else { "needs Graphviz" };
    assert!(String::from_utf8_lossy(&output.stderr).contains(cause) && folder.read("picture.svg") == "old");
    if Command::new("dot").arg("-V").output().is_ok() {
        folder.ok("draw saved -o picture.svg --fetch y");
        assert!(folder.read("picture.svg").contains(">product = (x @ w)</text>"));
    }
}

#[test]
fn convert_keeps_the_results() {
    let folder = Folder::new();
    folder.ok("convert saved -o frozen.pb --freeze");
    folder.ok("convert frozen.pb -o frozen.pbtxt");
    assert_eq!(folder.ok("run frozen.pbtxt --feed [[1,2,3],[4,5,6]]"), RESULT);
    folder.ok("convert affine.pbtxt -o part.pbtxt --fetch layer/product");
    assert_eq!(folder.read("part.pbtxt").matches("op:").count(), 3);

    let before = folder.read("part.pbtxt");
    folder.fails("convert affine.pbtxt -o part.pbtxt --freeze --prune", 1, "\"b\"");
    assert_eq!(folder.read("part.pbtxt"), before);
    folder.fails("convert saved -o model.onnx", 1, ".pb, .pbtxt or .txt");
}

#[test]
fn a_feed_inside_a_call_takes_the_place_of_the_models_input() {
    let folder = Folder::new();
    let state = State::new();
    state.import_file(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/keras")).unwrap();
    state.save_model(folder.0.path().join("keras")).unwrap();
    let call = "keras --feed functional/lstm/strided_slice_5=[[1,2]] --fetch output_2";
    assert_eq!(folder.ok(&format!("run {call}")), "output_2: float32 [1,2]\n[[2.0, 4.0]]\n");
    folder.ok(&format!("draw {call} -o run.dot"));
    assert!(folder.read("run.dot").contains("2.0, 4.0"));
}

#[test]
fn strings_are_typed_read_from_files_saved_and_compared() {
    let folder = Folder::new();
    folder.write_identity("DT_STRING");
    assert_eq!(folder.ok("run same.pbtxt --feed x=a=b"), "y: string []\n\"a=b\"\n");
    folder.write("bytes", b"\xff\n");
    assert_eq!(folder.ok("run same.pbtxt --feed @bytes"), "y: string []\n\"\\xff\\n\"\n");
    folder.ok(r#"run same.pbtxt --feed ["é=",""] --output y.npy"#);
    folder.write_npy("x.npy", ">U2", "False", "(2,)", &[0xe9u32, 0x3d, 0, 0].map(u32::to_be_bytes).concat());
    folder.ok("run same.pbtxt --feed x.npy --expect y.npy");
    folder.fails(r#"run same.pbtxt --feed ["é=","b"] --expect y.npy"#, 3, r#"at [1] it is "b", not """#);
    folder.fails("run same.pbtxt --feed [a,b]", 1, "JSON");
}

#[test]
fn a_model_is_streamed_and_fed_back() {
    let folder = Folder::new();
    folder.write("adder.onnx", include_bytes!("../../examples_c/models/adder.onnx"));
    let run = "run adder.onnx --feed bits=[[1,1],[0,1],[1,0],[0,0],[1,1]] --feed-back hn=h";
    folder.ok(&format!("{run} -o whole.npy"));
    for chunk in [1, 2, 64] {
        assert!(
            folder.ok(&format!("{run} --stream 0 --chunk {chunk} --expect whole.npy")).contains("sum is as expected")
        );
    }
    let timed = folder.ok("bench adder.onnx --stream bits=-2 --chunk 16 --runs 3");
    assert!(timed.contains("bits: float32 [16,2], random") && timed.contains("worst chunk"), "{timed}");
    let facts: Value = serde_json::from_str(&folder.ok("inspect adder.onnx --stream bits=0 --json")).unwrap();
    assert_eq!(facts["outputs"][1], json!({"name": "sum", "axis": 0, "rate": [1, 1], "latency": 0}));
    assert!(facts["outputs"][0]["axis"].is_null() && facts["state_bytes"].as_u64() > Some(8));
    folder.fails("bench adder.onnx --stream 0", 1, "needs the name of an input among");
    folder.fails("bench adder.onnx --stream bits=2", 1, "has 2 axes");
    folder.fails("bench adder.onnx --feed-back hn", 1, "OUT=IN");
    folder.fails("bench adder.onnx --chunk 4", 2, "--stream");
    folder.fails("inspect adder.onnx --fetch sum", 2, "--stream");
}
