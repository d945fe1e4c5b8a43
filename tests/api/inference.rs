//! What is known of types before a run.

use graphstate::builder::{Builder, Value};
use graphstate::graph::{Attrs, Node};
use graphstate::tensor::PartialShape;
use graphstate::{DType, ErrorKind, Result, State};

use crate::support::{assert_fails, tensor};

fn input(b: &mut Builder<'_>, sizes: &[i64]) -> Result<Value> {
    b.placeholder("", DType::F32, PartialShape::new(sizes))
}

/// The shape that an op gives for floats of these shapes, followed by int32 constants.
fn infer(op: &str, attrs: Attrs, shapes: &[&[i64]], constants: &[(&[usize], &[i32])]) -> Result<String> {
    State::new().build(|b| {
        let mut inputs = shapes.iter().map(|sizes| input(b, sizes)).collect::<Result<Vec<_>>>()?;
        for (shape, values) in constants {
            inputs.push(b.constant(tensor(shape, values))?);
        }
        let output = b.op(op, &inputs, attrs)?;
        Ok(b.shape(output)?.to_string())
    })
}

#[test]
fn unknown_sizes_stay_unknown_and_the_rest_is_found() {
    let plain = |op, shapes: &[&[i64]]| infer(op, Attrs::new(), shapes, &[]).unwrap();
    assert_eq!(plain("AddV2", &[&[-1, 3], &[3]]), "[?,3]");
    assert_eq!(plain("AddV2", &[&[-1, -1], &[5, 1]]), "[5,?]");
    assert_eq!(plain("MatMul", &[&[-1, -1], &[3, 3]]), "[?,3]");
    assert_eq!(plain("BatchMatMulV2", &[&[-1, -1, -1], &[-1, 3, 4]]), "[?,?,4]");
    assert_eq!(plain("AddN", &[&[-1, -1], &[3, 4]]), "[3,4]");
    let with = |op, shapes: &[&[i64]], constants: &[_]| infer(op, Attrs::new(), shapes, constants).unwrap();
    assert_eq!(with("ConcatV2", &[&[-1, 3], &[-1, 4]], &[(&[][..], &[1][..])]), "[?,7]");
    assert_eq!(with("Reshape", &[&[-1, 7]], &[(&[2], &[-1, 11])]), "[?,11]");
    assert_eq!(with("Slice", &[&[-1, 5]], &[(&[2], &[2000, 1]), (&[2], &[-1, 2])]), "[?,2]");
    assert_eq!(with("StridedSlice", &[&[-1]], &[(&[1], &[2000]), (&[1], &[2005]), (&[1], &[1])]), "[?]");
    assert_eq!(with("SpaceToBatchND", &[&[4, -1, 2]], &[(&[1], &[2]), (&[1, 2], &[0, 1])]), "[8,?,2]");
    let plain_conv = Attrs::new().with("strides", vec![1i64; 4]).with("padding", "VALID");
    assert_eq!(infer("Conv2D", plain_conv, &[&[-1, -1, 2, 4], &[-1, 1, 4, -1]], &[]).unwrap(), "[?,?,2,?]");
    let volume = Attrs::new().with("strides", vec![1i64; 5]).with("padding", "VALID");
    assert_eq!(infer("Conv3D", volume, &[&[-1; 5], &[-1, -1, 2, 2, -1]], &[]).unwrap(), "[?,?,?,?,?]");
    let conv = Attrs::new().with("strides", vec![1i64, 2, 2, 1]).with("padding", "VALID");
    assert_eq!(infer("Conv2D", conv, &[&[-1, -1, 9, 3], &[3, 3, 3, 8]], &[]).unwrap(), "[?,?,4,8]");
}

#[test]
fn a_window_that_fits_few_sizes_leaves_them_open() {
    let valid = || Attrs::new().with("strides", vec![1i64; 4]).with("padding", "VALID");
    for channels in [3, -1] {
        let shapes: [&[i64]; 2] = [&[-1, -1, -1, channels], &[32, 32, 3, 16]];
        assert_eq!(infer("Conv2D", valid(), &shapes, &[]).unwrap(), "[?,?,?,16]");
    }
    let pool = valid().with("ksize", vec![1i64, 100, 2, 1]);
    assert_eq!(infer("MaxPool", pool, &[&[-1, -1, 5, 3]], &[]).unwrap(), "[?,?,4,3]");
}

#[test]
fn a_guess_gives_no_size_and_no_rank_that_depends_on_it() {
    assert_eq!(infer("Squeeze", Attrs::new(), &[&[-1, 1, 3]], &[]).unwrap(), "?");
    let shapes = State::new().build(|b| {
        let x = input(b, &[2, 3, 4])?;
        [&[][..], &[2], &[-1]]
            .map(|sizes| {
                let axes = b.placeholder("", DType::I32, PartialShape::new(sizes))?;
                b.call("Sum", &[x, axes]).and_then(|sum| Ok(b.shape(sum)?.to_string()))
            })
            .into_iter()
            .collect::<Result<Vec<_>>>()
    });
    assert_eq!(shapes.unwrap(), ["[?,?]", "[?]", "?"]);
}

#[test]
fn a_large_constant_has_a_shape_without_being_worked_out() {
    let shape = State::new().build(|b| {
        let inputs = [b.constant(tensor(&[1, 1, 1, 1], &[1f32]))?, b.vector(&[20_000, 20_000])?];
        b.call("ResizeBilinear", &inputs).and_then(|resized| b.shape(resized))
    });
    assert_eq!(shape.unwrap().to_string(), "[1,20000,20000,1]");
}

#[test]
fn an_error_means_that_no_sizes_fit() {
    assert_fails(infer("MatMul", Attrs::new(), &[&[-1, 3], &[4, 5]], &[]), ErrorKind::Shape, "[?,3] x [4,5]");
    assert_fails(infer("Mul", Attrs::new(), &[&[-1, 3], &[-1, 4]], &[]), ErrorKind::Shape, "broadcast");
    assert_fails(infer("Sum", Attrs::new(), &[&[-1, 3]], &[(&[], &[2])]), ErrorKind::InvalidArgument, "axis 2");
    let declared = Attrs::new().with("shape", PartialShape::new(&[3]));
    assert!(infer("AccumulateNV2", declared, &[&[-1], &[-1]], &[]).is_ok());
    let split = Attrs::new().with("num_split", 2i64);
    assert!(infer("SplitV", split, &[&[-1]], &[(&[2], &[6, 7]), (&[], &[0])]).is_ok());
}

#[test]
fn sizes_pass_through_shape_arithmetic() {
    let shape = State::new().build(|b| {
        let x = input(b, &[-1, 6, 4])?;
        let slice = [b.call("Shape", &[x])?, b.vector(&[0])?, b.vector(&[1])?, b.vector(&[1])?];
        let parts = [b.op("StridedSlice", &slice, Attrs::new().with("shrink_axis_mask", 1i64))?, b.scalar(24)?];
        let inputs = [b.call("Pack", &parts)?, b.scalar(0f32)?];
        b.call("Fill", &inputs).and_then(|filled| b.shape(filled))
    });
    assert_eq!(shape.unwrap().to_string(), "[?,24]");
}

#[test]
fn a_long_chain_and_a_cycle_need_no_deep_stack() {
    let state = State::new();
    let (last, cyclic) = state
        .edit(|model| {
            let value = Attrs::new().with("value", tensor(&[2], &[1f32, 2.0]));
            let first = model.graph.add(Node::new("x", "Const", &[], value))?;
            let mut add = |name: String, input| model.graph.add(Node::new(name, "Neg", &[input], Attrs::new()));
            let last = (0..100_000).try_fold(first, |last, number| add(format!("n{number}"), last.output(0)))?;
            Ok((last, add("cyclic".into(), graphstate::graph::NodeId(last.0 + 1).output(0))?))
        })
        .unwrap();
    let types = [last, cyclic].map(|id| state.model().type_of(id.output(0)).to_string());
    assert_eq!(types, ["float32 [2]", "? ?"]);
}

#[test]
fn a_frame_keeps_the_shapes_that_its_loop_keeps() {
    let exit_type = |body: &str, more: &str| {
        let text = format!(
            r#"node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
                       attr {{ key: "shape" value {{ shape {{ dim {{ size: 2 }} dim {{ size: 3 }} }} }} }} }}
               node {{ name: "go" op: "Unknown" }}
               node {{ name: "axis" op: "Const" attr {{ key: "value" value {{ tensor {{ dtype: DT_INT32 }} }} }} }}
               node {{ name: "enter" op: "Enter" input: "x" attr {{ key: "frame_name" value {{ s: "f" }} }} }}
               node {{ name: "merge" op: "Merge" input: ["enter", "next"] }}
               node {{ name: "switch" op: "Switch" input: ["merge", "go"] }}
               node {{ name: "body" op: "{body}" input: ["switch:1", "switch:1"{more}] }}
               node {{ name: "next" op: "NextIteration" input: "body" }}
               node {{ name: "exit" op: "Exit" input: "switch" }}"#
        );
        let state = State::new();
        state.import(graphstate::formats::read_bytes(text.as_bytes()).unwrap()).unwrap();
        state.look(|look| look.ty(look.get("exit")?)).unwrap().to_string()
    };
    assert_eq!([exit_type("Mul", ""), exit_type("ConcatV2", r#", "axis""#)], ["float32 [2,3]", "float32 [?,3]"]);
}
