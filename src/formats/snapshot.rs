//! Saves and restores the variables of a graph that is already loaded.

use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::checkpoint::{self, Checkpoint};
use super::folder::Folder;
use super::locate;
use super::read_model::Loaded;
use super::restore_trace::{restore_nodes, trace};
use super::variables::{Declared, Stored, declarations, read_variables};
use base::error::{Result, bail, error};
use base::tensor::Tensor;
use graph::Graph;

/// A variable's place in a checkpoint.
struct Member {
    variable: Declared,
    /// What it is saved as: its shared name, unless several containers have that.
    name: Arc<str>,
    /// What the graph's own savers call it.
    aliases: Vec<Stored>,
    /// False if those savers leave it out although it is older than they are, as they do with local variables.
    required: bool,
}

fn members(graph: &Graph) -> Result<Vec<Member>> {
    let restores = restore_nodes(graph);
    let mut aliases: HashMap<Arc<str>, Vec<Stored>> = HashMap::default();
    for (variable, stored) in trace(graph, &restores)? {
        aliases.entry(variable.key).or_default().push(stored);
    }
    let declared = declarations(graph);
    let mut namesakes: HashMap<&str, usize> = HashMap::default();
    for (_, node, _) in &declared {
        *namesakes.entry(node.shared_name()).or_default() += 1;
    }
    let members = declared.into_iter().map(|(variable, node, id)| {
        let name = if namesakes[node.shared_name()] == 1 { node.shared_name().into() } else { variable.key.clone() };
        let aliases = aliases.remove(&variable.key).unwrap_or_default();
        let older = id.zip(restores.last()).is_some_and(|(id, &saver)| id < saver);
        Member { required: !older || !aliases.is_empty(), variable, name, aliases }
    });
    Ok(members.collect())
}

impl Loaded {
    /// Saves the values of the graph's variables, each under its key, as the checkpoint `prefix`.
    pub(super) fn write_checkpoint(&self, prefix: &Path) -> Result<()> {
        let mut unsaved: HashMap<_, _> = self.variables.iter().map(|(key, value)| (key, value)).collect();
        let mut values = Vec::new();
        for Member { variable, name, required, .. } in members(&self.graph)? {
            match unsaved.remove(&variable.key) {
                Some(value) => values.push((name, value.clone())),
                None if required => bail!(Uninitialised, "cannot save: variable \"{}\" has no value", variable.key),
                None => {}
            }
        }
        checkpoint::write(prefix, &values)
    }
}

/// The value of each of a graph's variables in the checkpoint `prefix`: under its key, else under the name that the
/// graph's own saver gives it.
pub fn read_checkpoint(graph: &Graph, prefix: &Path) -> Result<Vec<(Arc<str>, Tensor)>> {
    let prefix = &locate::checkpoint(prefix)?;
    let (folder, name) = Folder::around(prefix)?;
    let name = name.strip_suffix(".index").filter(|_| prefix.is_file()).unwrap_or(name);
    let index = format!("{name}.index");
    let folder = folder.with_main(&index);
    let read = || {
        let missing = || error!(Io, "there is no checkpoint: \"{name}.index\" is missing");
        let mut checkpoint = Checkpoint::open(folder, name)?.ok_or_else(missing)?;
        let mut sources = Vec::new();
        for Member { variable, name, aliases, required } in members(graph)? {
            let own = Stored { name: name.as_bytes().into(), ..Stored::default() };
            let found = [own.clone()].into_iter().chain(aliases).find(|stored| checkpoint.contains(&stored.name));
            sources.extend(found.or(required.then_some(own)).map(|stored| (variable, stored)));
        }
        read_variables(&mut checkpoint, &sources)
    };
    read().map_err(|cause| cause.within(format!("\"{}\"", prefix.display())))
}
