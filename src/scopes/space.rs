//! The variable space, by id and index or by name.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use super::{Arg, ScopeTable};
use crate::state::{Model, State};
use base::error::{Error, Result, bail, choices, ensure, error};
use base::sort::ColdSort;
use base::tensor::Tensor;
use graph::VariableKey;

/// An entry of the variable space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    /// An external variable, a variable of the last run, or a kept output of a node.
    Id(Arg),
    /// A named external variable, or a variable of the named graph: its `shared_name`, or else its node's name, after
    /// `container::` if it has a container.
    Name(&'a str),
}

impl From<Arg> for Key<'_> {
    fn from(arg: Arg) -> Self {
        Self::Id(arg)
    }
}

impl<'a> From<&'a str> for Key<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(arg) => arg.fmt(f),
            Self::Name(name) => write!(f, "\"{name}\""),
        }
    }
}

/// How much a variable space holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The count of values. One that has both an id and a name counts once.
    pub entries: usize,
    /// The bytes of their elements.
    pub bytes: usize,
}

impl ScopeTable {
    /// The key of the state's variable that holds `arg`.
    pub(super) fn key(&self, arg: Arg) -> Arc<str> {
        self.names.get(&arg).cloned().unwrap_or_else(|| VariableKey::Numbered(arg.id, arg.index).spelled().into())
    }

    /// The inverse of [`Self::key`].
    fn arg(&self, key: &str) -> Option<Arg> {
        match VariableKey::parse(key) {
            VariableKey::Numbered(id, index) => Some(Arg::new(id, index)),
            _ => self.named.get(key).copied(),
        }
    }
}

fn is_name(key: &str) -> bool {
    !key.is_empty() && !key.contains('\0')
}

/// The values that a state holds from run to run.
#[derive(Clone, Copy)]
pub struct VariableSpace<'a>(pub(super) &'a State);

impl VariableSpace<'_> {
    fn resolve(self, key: Key<'_>) -> Result<Arc<str>> {
        match key {
            Key::Id(arg) => arg.checked().map(|arg| self.0.scopes().read(|table| table.key(arg))),
            Key::Name(name) if is_name(name) => self.0.read(|model| self.key_of_name(model, name)),
            Key::Name(_) => bail!(InvalidArgument, "a variable's name is not empty and has no NUL"),
        }
    }

    /// A variable of the graph also answers to the name of its node, and of its tensor.
    fn key_of_name(self, model: &Model, name: &str) -> Result<Arc<str>> {
        if model.declaration(name).is_some() || self.0.variables().get(name).is_some() {
            return Ok(name.into());
        }
        let stem = name.strip_suffix(":0").and_then(|key| model.declaration(key));
        match stem.or_else(|| model.graph.find_port(name).map(|port| &model.graph[port.node])) {
            Some(node) if node.is_variable() => Ok(node.variable_key().into()),
            Some(node) if *node.name != *name && !ScopeTable::of(model).named.contains_key(name) => {
                bail!(NotFound, "\"{name}\" is an output of {node}, which is no variable")
            }
            _ => Ok(name.into()),
        }
    }

    fn missing(self, key: Key<'_>) -> Error {
        let hint = match key {
            Key::Name(_) => format!("; the names are {}", choices(self.names())),
            Key::Id(Arg { id, .. }) => match self.0.scopes().node(id) {
                Ok(node) if node.kept => format!(": node {id} has not run since it was kept, or has no such output"),
                Ok(_) => format!(": to keep node {id}'s values, call gs_scope_keep (Scopes::keep) before the run"),
                Err(_) => String::new(),
            },
        };
        error!(NotFound, "the variable space has no {key}{hint}")
    }

    /// Gives an entry a value, once no run is updating it. That of a variable of the graph must have its declared type;
    /// any other may have any. Scopes read the entries of negative id.
    pub fn put<'k>(self, key: impl Into<Key<'k>>, value: Tensor) -> Result<()> {
        let key = self.resolve(key.into())?;
        self.0.read(|model| model.check_value(&key, value.dtype(), value.shape()))?;
        self.0.variables().put(&key, value);
        Ok(())
    }

    /// An entry's value. Later writes do not change it.
    pub fn get<'k>(self, key: impl Into<Key<'k>>) -> Result<Tensor> {
        let key = key.into();
        self.0.variables().get(&self.resolve(key)?).ok_or_else(|| self.missing(key))
    }

    /// Whether an entry has a value.
    pub fn has<'k>(self, key: impl Into<Key<'k>>) -> bool {
        self.resolve(key.into()).is_ok_and(|key| self.0.variables().get(&key).is_some())
    }

    /// Drops an entry's value, and gives it back. An external variable keeps its name.
    pub fn remove<'k>(self, key: impl Into<Key<'k>>) -> Result<Tensor> {
        let key = key.into();
        self.0.variables().remove(&self.resolve(key)?).ok_or_else(|| self.missing(key))
    }

    /// Makes an external variable and a name one entry, for good. Either may have a value, as a variable of an imported
    /// graph does, but not both.
    pub fn set_name(self, arg: Arg, name: &str) -> Result<()> {
        self.0.check_editable()?;
        let name = self.resolve(name.into())?;
        let variables = self.0.variables();
        ensure!(arg.checked()?.id < 0, InvalidArgument, "only an external variable has a name, and {arg} is none");
        self.0.edit(|model| {
            if let Some(value) = variables.get(&ScopeTable::of(model).key(arg)) {
                model.check_value(&name, value.dtype(), value.shape())?;
            }
            let table = model.part_mut::<ScopeTable>();
            match (table.names.get(&arg), table.named.get(&name)) {
                (Some(known), _) if *known == name => return Ok(()),
                (Some(known), _) => bail!(AlreadyExists, "{arg} is named \"{known}\""),
                (_, Some(other)) => bail!(AlreadyExists, "\"{name}\" is the name of {other}"),
                (None, None) => {}
            }
            let old = table.key(arg);
            if let Some(value) = variables.get(&old) {
                ensure!(variables.get(&name).is_none(), AlreadyExists, "{arg} and \"{name}\" both have values");
                variables.put_all([(name.clone(), Some(value)), (old.clone(), None)]);
                variables.remove(&old);
            }
            table.names.insert(arg, name.clone());
            table.named.insert(name, arg);
            Ok(())
        })
    }

    /// The name of an external variable, if it has one.
    pub fn name(self, arg: Arg) -> Option<Arc<str>> {
        self.0.scopes().read(|table| table.names.get(&arg).cloned())
    }

    /// The entries that have an id and a value, in order.
    pub fn ids(self) -> Vec<Arg> {
        let model = self.0.model();
        let all = self.0.variables().all();
        let mut ids: Vec<Arg> = all.iter().filter_map(|(key, _)| ScopeTable::of(&model).arg(key)).collect();
        ids.cold_sort();
        ids
    }

    /// The entries that have a name and a value, in order.
    pub fn names(self) -> Vec<Arc<str>> {
        self.0.variables().all().into_iter().map(|(key, _)| key).filter(|key| is_name(key)).collect()
    }

    /// The count and the size of the entries that [`Self::ids`] or [`Self::names`] lists.
    pub fn totals(self) -> Totals {
        let model = self.0.model();
        let all = self.0.variables().all();
        let listed = all.iter().filter(|(key, _)| is_name(key) || ScopeTable::of(&model).arg(key).is_some());
        listed.fold(Totals::default(), |sum, (_, value)| Totals {
            entries: sum.entries + 1,
            bytes: sum.bytes + value.total_bytes(),
        })
    }

    pub(super) fn drop_nodes(self, nodes: &BTreeSet<i32>) {
        for arg in self.ids().into_iter().filter(|arg| nodes.contains(&arg.id)) {
            // Another thread may have just dropped it.
            _ = self.remove(arg);
        }
    }
}
