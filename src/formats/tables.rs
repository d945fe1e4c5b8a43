//! Lookup tables in files. A checkpoint holds a mutable table as two tensors, its keys and its values, and the code that
//! saves and restores variables treats those as variables. Any other table is filled by nodes of its graph.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::names::NamePool;
use super::variables::VariableDecl;
use base::error::{Result, bail, ensure};
use base::tensor::{PartialShape, Tensor};
use graph::{Attrs, Graph, Node, NodeId, Port};
use ops::tables::TableDecl;

/// A table, with a node that declares it.
pub struct Declared<'a> {
    pub node: &'a Node,
    /// That node's id, unless it lies inside a function.
    pub id: Option<NodeId>,
    /// The values of the node's inputs, if they are all constants.
    pub inputs: Option<Vec<Tensor>>,
}

impl Declared<'_> {
    /// The table, unless the library cannot hold such a one.
    pub fn table(&self) -> Option<TableDecl> {
        TableDecl::new(self.node, self.inputs.as_ref()?).ok()
    }
}

/// Each table once.
pub fn declared(graph: &Graph) -> Vec<Declared<'_>> {
    let mut functions = HashSet::default();
    let nested = graph.all_nodes().flat_map(Node::functions).filter(|function| functions.insert(Arc::as_ptr(function)));
    let mut keys = HashSet::default();
    let mut all = Vec::new();
    for (depth, graph) in [graph].into_iter().chain(nested.map(|function| &function.graph)).enumerate() {
        for (id, node) in graph.iter().filter(|(_, node)| TableDecl::is_declared_by(node)) {
            if keys.insert(node.variable_key()) {
                let inputs = node.inputs.iter().map(|port| graph[port.node].constant().cloned()).collect();
                all.push(Declared { node, id: (depth == 0).then_some(id), inputs });
            }
        }
    }
    all
}

/// The keys and the values of the mutable table that a node declares, if it does.
pub fn parts(node: &Node) -> Option<[VariableDecl; 2]> {
    let table = TableDecl::is_declared_by(node).then(|| TableDecl::new(node, &[]).ok())?.filter(|it| it.is_mutable)?;
    Some([("keys", table.ty.key), ("values", table.ty.value)].map(|(part, dtype)| VariableDecl {
        key: format!("{}-{part}", table.key()).into(),
        name: format!("{}-{part}", table.name).into(),
        dtype,
        shape: PartialShape::unknown(),
    }))
}

type Values = Vec<(Arc<str>, Tensor)>;

fn by_key(variables: &Values) -> HashMap<&str, &Tensor> {
    variables.iter().map(|(key, value)| (&**key, value)).collect()
}

fn mutable(graph: &Graph) -> impl Iterator<Item = (TableDecl, [Arc<str>; 2])> {
    declared(graph).into_iter().filter_map(|it| Some((it.table()?, parts(it.node)?.map(|part| part.key))))
}

/// Adds the parts of each mutable table to a state's variables.
pub fn split(graph: &Graph, variables: &mut Values) -> Result<()> {
    let values = by_key(variables);
    let mut added = Vec::new();
    for (table, keys) in mutable(graph) {
        added.extend(keys.into_iter().zip(table.export(values.get(&*table.key()).copied())?));
    }
    variables.extend(added);
    Ok(())
}

/// Replaces the parts that were read from a checkpoint by their tables.
pub fn assemble(graph: &Graph, variables: &mut Values) -> Result<()> {
    let values = by_key(variables);
    let mut tables = Vec::new();
    let mut used = HashSet::default();
    for (table, keys) in mutable(graph) {
        match keys.each_ref().map(|key| values.get(&**key)) {
            [Some(keys), Some(values)] => tables.push((table.key().into(), table.import(keys, values)?)),
            [None, None] => {}
            _ => bail!(Format, "the checkpoint has only half of table \"{}\"", table.name),
        }
        used.extend(keys);
    }
    variables.retain(|(key, _)| !used.contains(key));
    variables.extend(tables);
    Ok(())
}

/// A node of the op `LookupTable{action}`, in the form that takes the handle which `declaration` gives.
pub fn accessor(name: Arc<str>, action: &str, declaration: &Node, inputs: &[Port]) -> Node {
    let is_first_form = ops::signature(&declaration.op).is_some_and(|op| op.outputs[0].is_ref);
    let op = format!("LookupTable{action}{}", if is_first_form { "" } else { "V2" });
    let names = if action == "Export" { ["Tkeys", "Tvalues"] } else { ["Tin", "Tout"] };
    let mut attrs = Attrs::new();
    for (name, source) in names.into_iter().zip(["key_dtype", "value_dtype"]) {
        declaration.attrs.get(source).into_iter().for_each(|dtype| attrs.set(name, dtype.clone()));
    }
    Node::new(name, &*op, inputs, attrs)
}

/// Adds a node that gives a table its contents from constants.
fn add_filler(graph: &mut Graph, names: &mut NamePool, id: NodeId, contents: [Tensor; 2]) -> Result<NodeId> {
    let declaration = graph[id].clone();
    let mut inputs = vec![id.output(0)];
    for (part, tensor) in ["keys", "values"].into_iter().zip(contents) {
        let name = names.fresh(&format!("{}/{part}", declaration.name));
        inputs.push(graph.add(Node::new(name, "Const", &[], Attrs::of_constant(tensor)))?.output(0));
    }
    graph.add(accessor(names.fresh(&format!("{}/fill", declaration.name)), "Import", &declaration, &inputs))
}

/// Each table that has contents, with its node's id.
fn filled(graph: &Graph, variables: &Values) -> Vec<(TableDecl, Option<NodeId>, Tensor)> {
    let values = by_key(variables);
    let with_contents = |declared: Declared<'_>| {
        let table = declared.table()?;
        let held = Tensor::clone(values.get(&*table.key())?);
        Some((table, declared.id, held))
    };
    declared(graph).into_iter().filter_map(with_contents).collect()
}

/// Adds a node for each static table that has contents which `init` does not give it, and gives those nodes.
pub fn add_initialisers(
    graph: &mut Graph,
    names: &mut NamePool,
    variables: &Values,
    init: &[NodeId],
) -> Result<Vec<NodeId>> {
    let is_covered = graph.ancestors(init.iter().copied(), |_, _| false);
    let mut fillers = Vec::new();
    for (table, id, held) in filled(graph, variables) {
        if let Some(id) = id.filter(|id| !table.is_mutable && !is_covered[id.index()]) {
            fillers.push(add_filler(graph, names, id, table.export(Some(&held))?)?);
        }
    }
    Ok(fillers)
}

/// Makes a frozen graph fill each table before it first uses it.
pub fn freeze(graph: &mut Graph, variables: &Values) -> Result<()> {
    let changes = |node: &Node| ["LookupTableInsert", "LookupTableRemove"].iter().any(|op| node.op.starts_with(op));
    let has_changes = graph.all_nodes().any(changes);
    let mut names = NamePool::for_nodes(graph).1;
    let old: Vec<NodeId> = graph.iter().map(|(id, _)| id).collect();
    let mut fillers = HashMap::default();
    for (table, id, held) in filled(graph, variables) {
        if table.is_mutable && table.contents(Some(&held))?.size() == 0 {
            continue;
        }
        ensure!(
            !table.is_mutable || id.is_some() && !has_changes,
            Graph,
            "cannot freeze: the graph may change table \"{}\", and a frozen model cannot keep its contents; save a \
             SavedModel",
            table.name
        );
        if let Some(id) = id {
            fillers.insert(id, add_filler(graph, &mut names, id, table.export(Some(&held))?)?);
        }
    }
    for id in old {
        let before = Vec::from_iter(graph[id].inputs.iter().filter_map(|port| fillers.get(&port.node).copied()));
        if !before.is_empty() {
            graph.node_mut(id).controls.extend(before);
        }
    }
    Ok(())
}
