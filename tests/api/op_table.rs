use std::fmt::Write;
use std::path::Path;

#[test]
fn the_table_of_ops_is_current() {
    let families = graphstate::ops::families();
    let mut page = String::from(
        "# Supported ops\n\nAn op that is not here matters only if a plan needs it; one error then lists every such op with \
         a node's name.\nThis page is generated from the op tables by `UPDATE_GENERATED=1 cargo test`.\n\n\
         ## TensorFlow\n\nEach op has TensorFlow's name, inputs and attributes. TensorFlow 1's Switch, Merge, Enter, Exit, \
         NextIteration and\nLoopCond are read too, and become loops and branches.\n\n\
         An attribute that its op lacks is an error in a plan that needs the node, unless it starts with `_`.\n\n\
         | family | ops |\n|---|---|\n",
    );
    for (family, ops) in families {
        let names: Vec<_> = ops.iter().map(|op| op.name).filter(|name| !name.starts_with('_')).collect();
        writeln!(page, "| {family} | {} |", names.join(", ")).unwrap();
    }
    let families = graphstate::ops::onnx_families();
    let ops = || families.iter().flat_map(|(_, ops)| ops);
    let newest = ops().map(|op| op.opsets.1).max().unwrap();
    write!(
        page,
        "\n## ONNX\n\nEach op has the meaning of the opset that [its file](onnx.md) imports, from 7 to {newest}. Brackets give \
         the opsets of one that\nis not in them all.\n\n| family | ops |\n|---|---|\n"
    )
    .unwrap();
    let describe = |op: &graphstate::ops::Supported| match op.opsets {
        _ if op.domain != "ai.onnx" => format!("{}.{}", op.domain, op.name),
        (..=7, last) if last == newest => op.name.into(),
        (first, last) if last == newest => format!("{} ({first}+)", op.name),
        (first, last) => format!("{} ({}-{last})", op.name, first.max(7)),
    };
    for (family, ops) in &families {
        writeln!(page, "| {family} | {} |", Vec::from_iter(ops.iter().map(describe)).join(", ")).unwrap();
    }
    crate::support::assert_current(&Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/ops.md"), &page);
}
