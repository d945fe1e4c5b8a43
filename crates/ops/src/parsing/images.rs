//! The library decodes no images. This finds the tensor that a host can feed in a decoder's place.

use graph::{Graph, Node, NodeId, with_nested};

fn decodes_image(node: &Node) -> bool {
    let format = node.op.plain().strip_prefix("Decode").unwrap_or_default();
    matches!(format, "Image" | "Jpeg" | "AndCropJpeg" | "Png" | "Gif" | "Bmp" | "WebP" | "Jxl")
        || node.op.onnx().is_some_and(|op| op.name() == "ImageDecoder")
}

/// What stacks the results of a loop, as `tf.map_fn` does.
fn stacker(graph: &Graph, of: NodeId) -> Option<NodeId> {
    let after = |id: NodeId| graph.iter().filter(move |(_, node)| node.inputs.iter().any(|port| port.node == id));
    let passed_on = after(of).filter(|(_, node)| &*node.op == "Identity").flat_map(|(id, _)| after(id));
    let stacks = |node: &Node| matches!(&*node.op, "TensorListStack" | "TensorArrayGatherV3");
    after(of).chain(passed_on).find(|(_, node)| stacks(node)).map(|(id, _)| id)
}

/// The name of the first decoder's result. No tensor inside a loop or a branch can be fed, so there it is theirs.
pub fn tensor_to_feed(mut graph: &Graph) -> Option<String> {
    loop {
        let (id, node) = graph.iter().find(|&(_, node)| with_nested([node]).any(decodes_image))?;
        match node.functions().next() {
            Some(callee) if node.is_call() => graph = &callee.graph,
            Some(_) => return Some(graph.port_name(stacker(graph, id).unwrap_or(id).output(0))),
            None => return Some(graph.port_name(id.output(0))),
        }
    }
}
