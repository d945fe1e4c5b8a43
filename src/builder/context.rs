//! What surrounds the nodes that are being added: name scopes, variable scopes and control dependencies.

use super::blocks::{BlockSavepoint, OpenBlock};
use super::{Builder, Initialiser, Value};
use base::error::{Result, bail, ensure};

/// The scopes and blocks that one caller has open. Each thread has its own, so none sees another's.
#[derive(Default)]
pub struct Context {
    pub(super) scopes: Vec<OpenScope>,
    pub(super) blocks: Vec<OpenBlock>,
    pub(super) generated: bool,
}

/// Each scope holds all that it inherits, so only the innermost is read.
#[derive(Clone, Default)]
pub(super) struct OpenScope {
    /// What goes before a node's name, and before a variable's.
    pub prefix: String,
    pub variable_prefix: String,
    pub reuse: bool,
    pub initialiser: Option<Initialiser>,
    pub dependencies: Vec<Value>,
    /// The count of blocks that were open when it began.
    pub depth: usize,
}

/// How a variable scope differs from the one around it.
#[derive(Clone, Debug, Default)]
pub struct VariableScope {
    /// Whether asking for a variable that exists gives that one. Once on, it is on in the scopes inside too.
    pub reuse: bool,
    /// The initialiser of the variables that name none.
    pub initialiser: Option<Initialiser>,
}

pub(super) struct ContextSavepoint {
    scopes: usize,
    blocks: smallvec::SmallVec<[BlockSavepoint; 2]>,
}

impl Context {
    /// Whether nothing is open.
    pub fn is_empty(&self) -> bool {
        self.scopes.is_empty() && self.blocks.is_empty()
    }

    pub(super) fn savepoint(&self) -> ContextSavepoint {
        ContextSavepoint { scopes: self.scopes.len(), blocks: self.blocks.iter().map(OpenBlock::savepoint).collect() }
    }

    pub(super) fn roll_back(&mut self, savepoint: &ContextSavepoint) {
        self.scopes.truncate(savepoint.scopes);
        self.blocks.truncate(savepoint.blocks.len());
        for (block, savepoint) in self.blocks.iter_mut().zip(&savepoint.blocks) {
            block.roll_back(savepoint);
        }
    }

    fn push(&mut self) -> &mut OpenScope {
        let outer = self.scopes.last().cloned().unwrap_or_default();
        self.scopes.push_mut(OpenScope { depth: self.blocks.len(), ..outer })
    }

    /// Opens a scope whose nodes are called `name/...`.
    pub fn begin_name_scope(&mut self, name: &str) -> Result<()> {
        let part = part(name)?;
        self.push().prefix += &part;
        Ok(())
    }

    /// Opens a scope whose variables, and other nodes, are called `name/...`. An empty name adds nothing to them.
    pub fn begin_variable_scope(&mut self, name: &str, options: VariableScope) -> Result<()> {
        let part = part(name)?;
        let scope = self.push();
        scope.prefix += &part;
        scope.variable_prefix += &part;
        scope.reuse |= options.reuse;
        if options.initialiser.is_some() {
            scope.initialiser = options.initialiser;
        }
        Ok(())
    }

    /// Opens a scope whose nodes run after `dependencies`, and after those of the scopes around it.
    pub fn begin_dependencies(&mut self, dependencies: &[Value]) {
        self.push().dependencies.extend(dependencies);
    }

    /// Ends the innermost scope, of any of the three kinds.
    pub fn end_scope(&mut self) -> Result<()> {
        let Some(scope) = self.scopes.last() else { bail!(InvalidArgument, "no scope is open") };
        ensure!(scope.depth == self.blocks.len(), InvalidArgument, "a loop or a branch inside the scope is still open");
        self.scopes.pop();
        Ok(())
    }
}

/// Fails for a name that a GraphDef's inputs could not refer to.
pub(super) fn check_name(name: &str) -> Result<()> {
    let is_clear = !name.starts_with('^') && !name.contains([':', '\0']);
    ensure!(is_clear, InvalidArgument, "the name {name:?} starts with ^, or holds a colon or a NUL");
    Ok(())
}

fn part(name: &str) -> Result<String> {
    check_name(name)?;
    Ok(if name.is_empty() || name.ends_with('/') { name.into() } else { format!("{name}/") })
}

impl Builder<'_> {
    fn scoped<T>(
        &mut self,
        begin: impl FnOnce(&mut Context) -> Result<()>,
        code: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.atomically(|b| {
            begin(b.context)?;
            let result = code(b)?;
            b.context.end_scope()?;
            Ok(result)
        })
    }

    /// Runs `code` with `name/` before the names of its nodes.
    pub fn name_scope<T>(&mut self, name: &str, code: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scoped(|context| context.begin_name_scope(name), code)
    }

    /// Runs `code` with `name/` before the names of its variables and other nodes.
    pub fn variable_scope<T>(
        &mut self,
        name: &str,
        options: VariableScope,
        code: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.scoped(|context| context.begin_variable_scope(name, options), code)
    }

    /// Runs `code`, whose nodes run after the nodes of `dependencies`.
    pub fn after<T>(&mut self, dependencies: &[Value], code: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        dependencies.iter().try_for_each(|&value| self.look().depth(value).map(drop))?;
        let begin = |context: &mut Context| {
            context.begin_dependencies(dependencies);
            Ok(())
        };
        self.scoped(begin, code)
    }

    /// Runs `code`, whose nodes are marked as made by the library.
    pub fn generated<T>(&mut self, code: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.context.generated, true);
        let result = self.atomically(code);
        self.context.generated = outer;
        result
    }

    /// Runs `code` on the graph itself, outside every block, scope and dependency.
    pub fn outside<T>(&mut self, code: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let bare = Context { generated: self.context.generated, ..Context::default() };
        let outer = std::mem::replace(self.context, bare);
        let result = self.atomically(code);
        *self.context = outer;
        result
    }

    /// `name` with the open name scopes before it.
    pub fn scoped_name(&self, name: &str) -> String {
        [self.context.scopes.last().map_or("", |scope| &scope.prefix), name].concat()
    }
}
