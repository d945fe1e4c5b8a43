use std::fmt::Write;
use std::path::Path;

#[test]
fn the_table_of_ops_is_current() {
    let families = graphstate::ops::families();
    let mut page = String::from(
        "# Supported ops\n\nEach op has TensorFlow's name, inputs and attributes. An op that is not here matters only if a \
         plan needs it; one\nerror then lists every such op with a node's name. TensorFlow 1's Switch, Merge, Enter, Exit, \
         NextIteration and\nLoopCond are read too, and become loops and branches.\n\n\
         An attribute that its op lacks is an error in a plan that needs the node, unless it starts with `_`.\n\n\
         This page is generated from the op tables by `UPDATE_GENERATED=1 cargo test`.\n\n| family | ops |\n|---|---|\n",
    );
    for (family, ops) in families {
        let names: Vec<_> = ops.iter().map(|op| op.name).filter(|name| !name.starts_with('_')).collect();
        writeln!(page, "| {family} | {} |", names.join(", ")).unwrap();
    }
    crate::support::assert_current(&Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/ops.md"), &page);
}
