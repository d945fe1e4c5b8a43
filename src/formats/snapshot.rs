//! Saves and restores the variables of a graph that is already loaded.

use std::path::Path;
use std::sync::Arc;

use base::error::{Result, bail, ensure, error};
use base::tensor::Tensor;
use foldhash::{HashMap, HashSet};
use graph::Graph;

use super::checkpoint::{self, Checkpoint, Contents, Entries};
use super::conventions::VARIABLES;
use super::counters;
use super::folder::{Folder, parent};
use super::loaded::Loaded;
use super::locate;
use super::lock::FolderLock;
use super::objects::{self, OBJECT_GRAPH, TensorRenaming};
use super::origin::Origin;
use super::restore_trace::{restore_nodes, trace};
use super::tables;
use super::variables::{StoredTensor, VariableDecl, declarations, read_variables};

/// A variable's place in a checkpoint.
struct CheckpointMember {
    variable: VariableDecl,
    /// What the graph's own savers call it.
    aliases: Vec<StoredTensor>,
    /// False for a part of a table, and if those savers leave it out although it is older than they are, as they do
    /// with local variables.
    required: bool,
}

fn members(graph: &Graph) -> Result<Vec<CheckpointMember>> {
    let restores = restore_nodes(graph);
    let mut aliases: HashMap<Arc<str>, Vec<StoredTensor>> = HashMap::default();
    for (variable, stored) in trace(graph, &restores)?.assigned {
        aliases.entry(variable.key).or_default().push(stored);
    }
    let mut members = Vec::new();
    for (variable, _, id) in declarations(graph) {
        let aliases = aliases.remove(&variable.key).unwrap_or_default();
        let older = id.zip(restores.last()).is_some_and(|(id, &saver)| id < saver);
        members.push(CheckpointMember { required: !older || !aliases.is_empty(), variable, aliases });
    }
    for variable in tables::declared(graph).iter().filter_map(|table| tables::parts(table.node)).flatten() {
        let aliases = aliases.remove(&variable.key).unwrap_or_default();
        members.push(CheckpointMember { required: false, variable, aliases });
    }
    Ok(members)
}

fn unset(variable: &VariableDecl) -> base::error::Error {
    error!(Uninitialised, "cannot save: variable \"{}\" has no value", variable.key)
}

impl Loaded {
    /// Saves the values of the graph's variables as the checkpoint `prefix`.
    pub(super) fn write_checkpoint(&self, prefix: &Path) -> Result<()> {
        let members = members(&self.graph)?;
        let valued: HashSet<_> = self.variables.iter().map(|(key, _)| key).collect();
        if let Some(member) = members.iter().find(|it| it.required && !valued.contains(&it.variable.key)) {
            return Err(unset(&member.variable));
        }
        let Some(model) = checkpoint::model_of(prefix) else {
            return checkpoint::write(prefix, &self.lay_out(&members, &[])?);
        };
        let mut contents = self.lay_out(&members, &Vec::from_iter(&self.origins))?;
        let _lock = FolderLock::exclusive(parent(&model));
        // Nothing can be kept of a checkpoint that is missing or damaged, and a save is the way to mend it.
        if let Ok(Some(mut old)) = Checkpoint::open(Folder::Disk(&model), VARIABLES) {
            let kept = keep_loadable(&mut old, &members, &mut contents);
            kept.map_err(|cause| cause.within(format!("the checkpoint of the model \"{}\"", model.display())))?;
        }
        checkpoint::write(prefix, &contents)
    }

    /// The checkpoint of a SavedModel, which the savers of the `readers` can restore too.
    pub(super) fn checkpoint_for(&self, readers: &[&Origin]) -> Result<Contents> {
        self.lay_out(&members(&self.graph)?, readers)
    }

    /// Each value under its variable's name, and under the names that the graph's savers give it where those are free.
    /// For the savers of the `readers` they must be.
    fn lay_out(&self, members: &[CheckpointMember], readers: &[&Origin]) -> Result<Contents> {
        let values: HashMap<_, _> = self.variables.iter().map(|(key, value)| (key, value)).collect();
        let mut contents = Contents::default();
        let mut entries = HashMap::default();
        for CheckpointMember { variable, .. } in members {
            if let Some(value) = values.get(&variable.key) {
                variable.check(value.dtype(), value.shape()).map_err(|cause| cause.within("cannot save"))?;
                let entry = contents.insert(variable.name.as_bytes(), value)?;
                entries.insert(&variable.key, entry);
            }
        }
        counters::write(&self.variables, &mut contents)?;
        let mut alias = |variable: &VariableDecl, stored: &StoredTensor| {
            let entry = entries.get(&variable.key).ok_or_else(|| unset(variable))?;
            let added = contents.alias(&stored.name, &stored.slice, entry);
            added.map_err(|cause| cause.within(format!("variable \"{}\"", variable.key)))
        };
        let restores: Vec<_> = readers.iter().filter_map(|origin| origin.restore_op()).collect();
        for (variable, stored) in trace(&self.graph, &restores)?.assigned {
            let is_added = alias(&variable, &stored)?;
            ensure!(
                is_added,
                Unsupported,
                "cannot save: the model's saver reads variable \"{}\" from \"{}\", which is another variable's name",
                variable.key,
                String::from_utf8_lossy(&stored.name)
            );
        }
        for CheckpointMember { variable, aliases, .. } in
            members.iter().filter(|it| values.contains_key(&it.variable.key))
        {
            for stored in aliases {
                alias(variable, stored)?;
            }
        }
        for origin in &self.origins {
            let tables = origin.tables.clone().map_err(|cause| cause.within("cannot save the model's tables"))?;
            if let Some(name) = tables.keys().find(|name| contents.get(name).is_some()) {
                bail!(AlreadyExists, "cannot save: a table's name \"{}\" is taken", String::from_utf8_lossy(name));
            }
            contents.copy(&tables);
        }
        if let Some(objects) = self.origins.iter().find_map(|origin| origin.objects.as_ref()) {
            contents.insert(OBJECT_GRAPH, &Tensor::from_strings(&[], vec![objects.to_vec()])?)?;
        }
        Ok(contents)
    }
}

/// Sees to it that `contents` serves every graph that the `old` checkpoint of a SavedModel does.
fn keep_loadable(old: &mut Checkpoint<'_>, members: &[CheckpointMember], contents: &mut Contents) -> Result<()> {
    for CheckpointMember { variable, aliases, .. } in members {
        let whole = aliases.iter().filter(|stored| stored.slice.is_empty() && !stored.reshaped);
        for name in whole.map(|stored| &stored.name[..]).chain([variable.name.as_bytes()]) {
            if let Some((dtype, shape)) = old.describe(name)? {
                variable.check(dtype, &shape)?;
            }
        }
    }
    let is_kept = |name: &&[u8]| contents.get(name).is_none() && counters::key_of(name).is_none();
    let others: Vec<_> = old.names().filter(is_kept).map(<[u8]>::to_vec).collect();
    contents.copy(&old.entries(&others)?);
    Ok(())
}

/// What a checkpoint holds for a graph.
pub struct Restored {
    pub variables: Vec<(Arc<str>, Tensor)>,
    /// For each origin, what [`Origin::tables`] is to be, if the checkpoint has that and it has changed.
    pub tables: Vec<Option<Entries>>,
}

/// Reads the checkpoint `prefix` for a graph, and for the models that were imported into it.
pub fn read_checkpoint(graph: &Graph, origins: &[Origin], prefix: &Path) -> Result<Restored> {
    let is_index = prefix.is_file() && prefix.as_os_str().as_encoded_bytes().ends_with(b".index");
    let prefix = &locate::checkpoint(prefix)?;
    let index = if is_index { prefix.clone() } else { checkpoint::index_path(prefix) };
    let (folder, index_name) = Folder::around(&index)?;
    let name = checkpoint::prefix_of(index_name);
    let members = members(graph)?;
    let read = || {
        let missing = || error!(Io, "there is no checkpoint: \"{index_name}\" is missing");
        let mut checkpoint = Checkpoint::open(folder.with_main(index_name), name)?.ok_or_else(missing)?;
        let sources = sources(&mut checkpoint, &members, origins)?;
        let mut variables = read_variables(&mut checkpoint, &sources)?;
        tables::assemble(graph, &mut variables)?;
        variables.extend(counters::read(&mut checkpoint)?);
        let tables = origins.iter().map(|origin| changed_tables(&mut checkpoint, origin)).collect::<Result<_>>()?;
        Ok(Restored { variables, tables })
    };
    let restored = checkpoint::between_saves(&[parent(&index).join(name)], read);
    restored.map_err(|cause| cause.within(format!("\"{}\"", prefix.display())))
}

/// Where each variable's value is: under its name, else at its place in the object graph, else under the name that one
/// of the graph's savers gives it.
fn sources(
    checkpoint: &mut Checkpoint<'_>,
    members: &[CheckpointMember],
    origins: &[Origin],
) -> Result<Vec<(VariableDecl, StoredTensor)>> {
    let mut renaming = TensorRenaming::default();
    for own in origins.iter().filter_map(|origin| origin.objects.as_ref()) {
        if let Some(other) = objects::read_encoded(checkpoint)? {
            renaming.add(own, &other)?;
        }
    }
    let translate = |stored: &StoredTensor| {
        Some(StoredTensor { name: renaming.names.get(&stored.name)?.clone(), ..stored.clone() })
    };
    let mut sources = Vec::new();
    for CheckpointMember { variable, aliases, required } in members {
        let own = StoredTensor { name: variable.name.as_bytes().into(), ..StoredTensor::default() };
        let translated = aliases.iter().filter_map(translate);
        let mut places = [own.clone()].into_iter().chain(translated).chain(aliases.iter().cloned());
        let found = places.find(|stored| checkpoint.contains(&stored.name));
        let required = *required && !aliases.iter().any(|stored| renaming.optional.contains(&stored.name));
        sources.extend(found.or(required.then_some(own)).map(|stored| (variable.clone(), stored)));
    }
    Ok(sources)
}

fn changed_tables(checkpoint: &mut Checkpoint<'_>, origin: &Origin) -> Result<Option<Entries>> {
    let Ok(old) = &origin.tables else { return Ok(None) };
    if !old.keys().all(|name| checkpoint.contains(name)) {
        return Ok(None);
    }
    Ok(Some(checkpoint.entries(old.keys())?).filter(|new| *new != **old))
}
