//! What works on any graph, on ONNX's.

use graphstate::draw::{Format, Picture};
use graphstate::formats::Export;
use graphstate::graph::Attrs;
use graphstate::{DType, ErrorKind, Plan, Request, State, train};

use super::model::{Graph, floats};
use super::{flow, sequences};
use crate::support::assert_fails;

fn accumulator() -> State {
    let graph = Graph::new().input("x", DType::F32, &[1]).input("h", DType::F32, &[2]);
    graph.node("hn = Add(h, x)").node("y = Relu(hn)").outputs("y, hn").load(13).unwrap()
}

#[test]
fn types_follow_from_the_inputs() {
    let type_of = |graph: Graph, name: &str| {
        let model = graph.load(18).unwrap().model();
        model.endpoint_type(&model.signature("serving_default").unwrap().outputs[name]).to_string()
    };
    let open = Graph::new().input("x", DType::F64, &[-1, 1]).input("w", DType::F64, &[3]).node("y = Add(x, w)");
    assert_eq!(type_of(open.outputs("y"), "y"), "float64 [?,3]");
    assert_eq!(type_of(flow::branching(), "y"), "float32 [?]");
    assert_eq!(type_of(flow::counted(), "y"), "float32 [2]");
    assert_eq!(type_of(flow::counted(), "history"), "float32 [?,2]");
    assert_eq!(type_of(flow::counted(), "numbers"), "int64 [?]");
    assert_eq!(type_of(sequences::mapped(), "y"), "float32 ?");
}

#[test]
fn inference_follows_shape_arithmetic_and_finds_dtypes_without_shapes() {
    let to = |dtype: DType| Attrs::new().with("to", dtype);
    let graph = Graph::new().input("x", DType::F16, &[2, 1]).input("sizes", DType::I64, &[-1]);
    let graph = graph.constant("gain", &floats(&[1., 2.5])).node("shape = Shape(x)");
    let graph = graph.node_with("real = Cast(shape)", to(DType::F32)).node("scaled = Mul(real, gain)");
    let graph = graph.node_with("whole = Cast(scaled)", to(DType::I64)).node("wide = Expand(x, whole)");
    let graph = graph.node("any = Reshape(x, sizes)").node("less = Less(any, any)").node("places = NonZero(x)");
    let state = graph.load(13).unwrap();
    for (name, want) in [("wide", "float16 [2,2]"), ("less", "bool ?"), ("places", "int64 [2,?]")] {
        assert_eq!(state.look(|look| look.ty(look.get(name)?)).unwrap().to_string(), want);
    }
}

#[test]
fn an_output_feeds_back_and_each_fork_has_its_own() {
    let (state, x) = (accumulator(), floats(&[1.]));
    let plan = |state: &State| Plan::new(state, Request::new().feed("x").fetch("y").feed_back("hn", "h", None));
    let step = |plan: &mut Plan| plan.run(&[x.view()]).unwrap().get(0).unwrap().to_f64s().unwrap()[0];
    let mut first = plan(&state);
    assert_eq!([step(&mut first), step(&mut first)], [1.0, 2.0]);
    let mut second = plan(&state.fork().unwrap());
    assert_eq!([step(&mut second), step(&mut second), step(&mut first)], [3.0, 4.0, 3.0]);
    assert_eq!(first.stream_value("h").unwrap(), floats(&[3., 3.]));
}

#[test]
fn profiles_and_pictures_show_plain_names() {
    let state = accumulator();
    let mut plan = Plan::new(&state, Request::new().feed("x").feed("h").fetch("hn"));
    plan.set_profiled(true);
    plan.run(&[floats(&[1.]).view(), floats(&[1., 2.]).view()]).unwrap();
    assert!(plan.profile().to_string().contains("hn (Add)"), "{}", plan.profile());
    let picture = Picture::of_graph(&flow::counted().load(13).unwrap(), &[]).unwrap().to_text(Format::Dot);
    assert!(picture.contains("Loop") && picture.contains("next = (v + ") && !picture.contains("ai.onnx"), "{picture}");
}

#[test]
fn built_nodes_may_follow_but_gradients_and_exports_refuse() {
    let state = accumulator();
    let ends = state.build(|b| Ok((b.look().get("x")?, b.op_named("y", "Neg", &[b.look().get("y")?], Attrs::new())?)));
    let (x, negated) = ends.unwrap();
    assert_eq!(
        state.look(|look| Ok((look.name(negated)?, look.ty(negated)?.to_string()))).unwrap(),
        ("y_1:0".into(), "float32 [2]".into())
    );
    let gradient = state.build(|b| train::gradients(b, &[negated], &[x], &[]));
    assert_fails(gradient, ErrorKind::Unsupported, "ONNX's op Relu has no gradient");
    for frozen in [false, true] {
        let file = state.export(Export { frozen, ..Export::default() });
        assert_fails(file, ErrorKind::Unsupported, "node \"hn\" (Add) is an ONNX op");
    }
    let folder = tempfile::tempdir().unwrap();
    assert_fails(state.save_model(folder.path().join("model")), ErrorKind::Unsupported, "ONNX op");
}
