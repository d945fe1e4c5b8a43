//! The ops that TensorFlow has retired still run, and an export holds their successors.

use graphstate::formats::{Export, read_bytes};
use graphstate::graph::Attrs;
use graphstate::tensor::PartialShape;
use graphstate::{DType, Plan, Request, State, Tensor};

use crate::support::{assert_close, tensor};

fn counting(shape: &[usize]) -> Tensor {
    tensor(shape, &Vec::from_iter((1..=shape.iter().product::<usize>()).map(|number| number as f32)))
}

fn cases() -> Vec<(&'static str, Attrs, Vec<Tensor>)> {
    let window = Attrs::new().with("strides", vec![1i64; 5]).with("padding", "VALID");
    let volumes = [[1, 2, 2, 3, 1], [1, 2, 2, 1, 2], [1, 2, 1, 2, 2]].map(|shape| counting(&shape)).to_vec();
    let norm = |is_scaled| Attrs::new().with("variance_epsilon", 0.5f32).with("scale_after_normalization", is_scaled);
    let channels =
        [vec![counting(&[1, 1, 2, 2])], [0.5, 3.0, -1.0, 2f32].map(|x| tensor(&[2], &[x, 2.0 * x])).to_vec()];
    vec![
        ("Conv3DBackpropInput", window.clone(), volumes.clone()),
        ("Conv3DBackpropFilter", window, volumes),
        ("TileGrad", Attrs::new(), vec![counting(&[4, 6]), tensor(&[2], &[2, 3])]),
        ("TopK", Attrs::new().with("k", 2i64), vec![counting(&[2, 3])]),
        ("BatchNormWithGlobalNormalization", norm(true), channels.concat()),
        ("BatchNormWithGlobalNormalization", norm(false), channels.concat()),
    ]
}

#[test]
fn an_export_replaces_retired_ops_and_computes_the_same() {
    for (op, attrs, inputs) in cases() {
        let state = State::new();
        let built = state.build(|b| {
            let flag = Attrs::new().with("dtype", DType::Bool).with("shape", PartialShape::new(&[]));
            let flag = b.op_named("flag", "PlaceholderV2", &[], flag)?;
            let inputs = inputs.iter().map(|input| b.constant(input.clone())).collect::<Result<Vec<_>, _>>()?;
            let outer = b.op_named("outer", op, &inputs, attrs.clone())?;
            let inner = b.cond(flag, |b| Ok(vec![b.op(op, &inputs, attrs.clone())?]), |_| Ok(vec![outer]))?;
            b.rename("inner", inner[0])
        });
        built.unwrap();
        let copy = State::new();
        copy.import(read_bytes(&state.export(Export::default()).unwrap()).unwrap()).unwrap();
        assert!(copy.model().graph.all_nodes().all(|node| ![op, "PlaceholderV2"].contains(&&*node.op)), "{op}");
        let [want, got] = [state, copy].map(|state| {
            let mut plan = Plan::new(&state, Request::new().feed("flag").fetch("outer").fetch("inner"));
            plan.run(&[tensor(&[], &[true]).view()]).unwrap().to_tensors().unwrap()
        });
        got.iter().zip(&want).for_each(|(got, want)| assert_close(got, want, 1e-6));
    }
}
