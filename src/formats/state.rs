//! Files into a [`State`], and a state into files.

use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;

use super::loaded::Loaded;
use super::origin::Origin;
use super::read_model::read_path;
use super::snapshot::read_checkpoint;
use super::variables::declarations;
use super::write_model::Export;
use super::{assets, counters, tables};
use crate::state::{Import, Model, Plan, Request, State};
use base::error::{Result, bail};
use base::limits;
use graph::VariableKey;
use runtime::Budget;

impl State {
    /// Adds an ONNX model, a GraphDef, a `.meta` file or a SavedModel. [`read_path`] has the details.
    pub fn import_file(&self, path: impl AsRef<Path>) -> Result<()> {
        self.import(self.within_limits(|| read_path(path.as_ref(), None))?)
    }

    /// As [`State::import_file`], under the names that [`Loaded::prefixed`] gives.
    pub fn import_file_prefixed(&self, path: impl AsRef<Path>, prefix: &str) -> Result<()> {
        self.import(self.within_limits(|| read_path(path.as_ref(), None)?.prefixed(prefix))?)
    }

    /// Adds a model, with its variables as its init op leaves them. If anything fails, or the name of a node, a variable
    /// or a signature is taken, the state stays as it was.
    pub fn import(&self, mut loaded: Loaded) -> Result<()> {
        loaded.initialise(&self.scratch()).map_err(|cause| cause.within("the model's init op"))?;
        self.edit(|model| {
            self.check_names(model, &loaded)?;
            let first = model.graph.len() as u32;
            if first == 0 {
                model.graph = loaded.graph;
            } else {
                model.graph.append(&loaded.graph, |_| true)?;
            }
            let ends =
                loaded.signatures.values_mut().flat_map(|it| it.inputs.values_mut().chain(it.outputs.values_mut()));
            let ports = ends.map(|end| &mut end.port).chain(loaded.collections.values_mut().flatten());
            for port in ports {
                port.node.0 += first;
            }
            model.signatures.extend(loaded.signatures);
            for (name, ports) in loaded.collections {
                model.collections.entry(name).or_default().extend(ports);
            }
            let origins = loaded.origins.into_iter().map(|origin| Arc::new(origin.after(first)) as _).collect();
            model.imports.push(Import { nodes: first as usize..model.graph.len(), origins });
            self.variables().put_all(loaded.variables.into_iter().map(|(key, value)| (key, Some(value))));
            Ok(())
        })
    }

    fn check_names(&self, model: &Model, loaded: &Loaded) -> Result<()> {
        let keys = |graph| declarations(graph).into_iter().map(|(variable, ..)| variable.key);
        let declared: HashSet<_> = keys(&model.graph).collect();
        let mut valued =
            loaded.variables.iter().map(|(key, _)| key.clone()).filter(|key| self.variables().get(key).is_some());
        if let Some((_, node)) = loaded.graph.iter().find(|(_, node)| model.graph.find(&node.name).is_some()) {
            bail!(AlreadyExists, "the state already has a node named \"{}\"", node.name);
        }
        let own_names =
            |graph: &graph::Graph| Vec::from_iter(graph.iter().flat_map(|(_, node)| node.tensor_names.clone()));
        for (names, graph) in [(&loaded.graph, &model.graph), (&model.graph, &loaded.graph)] {
            let names = if graph.is_empty() { Vec::new() } else { own_names(names) };
            if let Some(name) = names.iter().find(|name| graph.find_port(name).is_some()) {
                bail!(AlreadyExists, "the state already has a tensor named \"{name}\"");
            }
        }
        if let Some(key) = valued.next().or_else(|| keys(&loaded.graph).find(|key| declared.contains(key))) {
            bail!(AlreadyExists, "the state already has a variable named \"{}\"", VariableKey::parse(&key));
        }
        if let Some(name) = loaded.signatures.keys().find(|name| model.signatures.contains_key(*name)) {
            bail!(AlreadyExists, "the state already has a signature named \"{name}\"");
        }
        Ok(())
    }

    /// The graph as a GraphDef.
    pub fn export(&self, options: Export<'_>) -> Result<Vec<u8>> {
        self.within_limits(|| self.snapshot()?.to_graph_def(options))
    }

    /// Writes the graph as a GraphDef. The file is replaced in one step.
    pub fn export_file(&self, path: impl AsRef<Path>, options: Export<'_>) -> Result<()> {
        super::atomic::write_file(path.as_ref(), &self.export(options)?)
    }

    /// Writes the graph's variables as a checkpoint: `PREFIX.index` and `PREFIX.data-00000-of-00001`. If it fails or is
    /// killed, the old or the new checkpoint is whole.
    pub fn save_checkpoint(&self, prefix: impl AsRef<Path>) -> Result<()> {
        self.within_limits(|| self.snapshot()?.with_tables_split()?.write_checkpoint(prefix.as_ref()))
    }

    /// Gives the graph's variables their values in a checkpoint. If one is missing or does not fit, none changes.
    pub fn restore_checkpoint(&self, prefix: impl AsRef<Path>) -> Result<()> {
        let restored = {
            let model = self.lock_model()?.clone();
            self.within_limits(|| read_checkpoint(&model.graph, &Origin::all(&model), prefix.as_ref()))?
        };
        let put = || {
            // A counter that the checkpoint lacks had not started.
            let counters = self.variables().keys().into_iter().filter(|key| counters::is_saved(key));
            let values = restored.variables.into_iter().map(|(key, value)| (key, Some(value)));
            self.variables().put_all(counters.map(|key| (key, None)).chain(values));
        };
        if restored.tables.iter().all(Option::is_none) {
            put();
            return Ok(());
        }
        self.edit(|model| {
            let origins = Origin::all(model);
            let held = model.imports.iter_mut().flat_map(|import| &mut import.origins);
            for ((held, mut origin), tables) in held.zip(origins).zip(restored.tables) {
                if let Some(tables) = tables {
                    origin.tables = Ok(Arc::new(tables));
                    *held = Arc::new(origin);
                }
            }
            put();
            Ok(())
        })
    }

    /// Writes the graph, its signatures and its variables as a SavedModel, tagged `serve`. If it fails or is killed, the
    /// old or the new model is whole.
    pub fn save_model(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.within_limits(|| self.snapshot()?.with_tables_split()?.write_saved_model(folder.as_ref()))
    }

    fn snapshot(&self) -> Result<Loaded> {
        // The lock keeps an import or a reset from coming between the graph and its variables.
        let locked = self.lock_model()?;
        let variables = self.variables().all();
        let model = locked.clone();
        drop(locked);
        Ok(Loaded {
            graph: model.graph.clone(),
            signatures: model.signatures.clone(),
            collections: model.collections.clone(),
            origins: Origin::all(&model),
            variables,
            init: Vec::new(),
        })
    }
}

impl Loaded {
    fn with_tables_split(mut self) -> Result<Self> {
        tables::split(&self.graph, &mut self.variables).map(|()| self)
    }

    /// Runs the init op on an empty state, and takes over the values that it leaves.
    fn initialise(&mut self, scratch: &State) -> Result<()> {
        let parts = self.runnable_init()?;
        if parts.is_empty() {
            return Ok(());
        }
        scratch.edit(|model| {
            model.graph = self.graph.pruned(&parts)?;
            Ok(())
        })?;
        let assets =
            scratch.within_limits(|| assets::as_variables(self.origins.iter().map(|origin| &*origin.assets)))?;
        for (key, value) in self.variables.drain(..).chain(assets) {
            scratch.variables().put(&key, value);
        }
        let request = parts.iter().fold(Request::new(), |request, &id| request.target(&self.graph[id].name));
        let mut plan = Plan::inner(scratch, request);
        plan.set_budget(Budget { trips: Some(limits::INIT_TRIPS), time: None });
        plan.run(&[])?;
        self.variables = scratch.variables().all();
        self.variables.retain(|(key, _)| !matches!(VariableKey::parse(key), VariableKey::Asset(_)));
        Ok(())
    }
}
