//! A graph with its variables, and the plans that run it.

mod arrange;
mod chunks;
mod compiled;
mod cover;
mod feedback;
mod id;
mod inner;
mod input;
mod inside;
mod lease;
mod limits;
mod loans;
mod model;
mod named;
mod open_shapes;
mod plan;
mod prepare;
mod programs;
mod run;
mod source;
mod standby;
mod stream;
pub(crate) mod strings;
mod variable;
mod variables;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::RwLock;

pub use compiler::stream::OutputTiming;
use id::Id;
pub(crate) use id::{fresh_id, lock_ids};
pub(crate) use input::RunInput;
pub(crate) use inside::Inside;
pub(crate) use model::{Import, Serial};
pub use model::{Model, TRAINABLE_VARIABLES};
pub use named::Request;
pub(crate) use named::tensor as find_tensor;
pub use plan::Plan;
pub use prepare::Prepared;
pub use run::Outputs;
pub(crate) use run::Receiver;
pub use source::Source;
pub use variables::Variables;

use base::error::Result;
use base::limits::Account;
use runtime::Canceller;

struct Shared {
    id: Id,
    model: RwLock<Arc<Model>>,
    /// Counts edits, so that a run sees with one load whether its program is still the graph's.
    revision: AtomicU64,
    /// What a fork adds must not pass for what its parent adds.
    is_unedited_fork: AtomicBool,
    variables: Arc<Variables>,
    account: Arc<Account>,
    /// Ends the plans that the library makes for itself.
    closer: Canceller,
}

impl Shared {
    fn new(id: Id, model: Arc<Model>, variables: Arc<Variables>) -> Self {
        let (revision, account, closer) = Default::default();
        Self { id, model: RwLock::new(model), revision, is_unedited_fork: false.into(), variables, account, closer }
    }
}

/// One graph and one variable space. Clones are handles to the same state, and every call is safe from any thread.
#[derive(Clone)]
pub struct State(Arc<Shared>);

impl Default for State {
    fn default() -> Self {
        Self::empty(Id(fresh_id()))
    }
}

impl State {
    /// An empty state.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty state whose id is the caller's. One that is in use, or that the library once chose, is an error.
    pub fn with_id(id: i64) -> Result<Self> {
        Id::chosen(id).map(Self::empty)
    }

    /// Its id, which is positive and which no other live state has. The library's own start at 2^32.
    pub fn id(&self) -> i64 {
        self.0.id.0
    }

    fn empty(id: Id) -> Self {
        Self(Arc::new(Shared::new(id, Arc::default(), Arc::default())))
    }

    /// A state with the same graph and the same values, and variables of its own from here on. The two share programs
    /// and weights; a variable is copied when one of them first writes it. Inside a build of this state, it fails as busy.
    pub fn fork(&self) -> Result<Self> {
        let (model, variables) = self.forked_parts()?;
        let shared = Shared::new(Id(fresh_id()), model, Arc::new(variables));
        let account = Arc::new(self.0.account.fork());
        Ok(Self(Arc::new(Shared { account, is_unedited_fork: true.into(), ..shared })))
    }

    /// A state that works for this one: within its limits, and until it is closed.
    fn helper(&self, model: Arc<Model>, variables: Arc<Variables>) -> Self {
        let (account, closer) = (self.0.account.clone(), self.0.closer.clone());
        Self(Arc::new(Shared { account, closer, ..Shared::new(Id(fresh_id()), model, variables) }))
    }

    /// A helper with these very variables and an empty graph, whose plans can run while this one is being edited.
    pub(crate) fn detached(&self) -> Self {
        self.helper(Arc::default(), self.0.variables.clone())
    }

    /// A helper with this graph and a copy of these variables.
    pub(crate) fn forked_helper(&self) -> Result<Self> {
        let (model, variables) = self.forked_parts()?;
        Ok(self.helper(model, Arc::new(variables)))
    }

    /// The graph, and a fork of the variables that go with it. No import or reset comes between the two.
    fn forked_parts(&self) -> Result<(Arc<Model>, Variables)> {
        let model = self.lock_model()?;
        Ok((model.clone(), self.0.variables.fork()))
    }

    /// A helper that is empty.
    pub(crate) fn scratch(&self) -> Self {
        self.helper(Arc::default(), Arc::default())
    }

    /// Ends, now and from now on, the runs that have no plan of the caller's to cancel: eager ops, initialisers, a model's
    /// init op, and the run that a picture shows.
    pub fn close(&self) {
        self.0.closer.close();
    }

    /// Reads the graph. Unlike holding [`State::model`], this never makes an edit copy it.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Model) -> T) -> T {
        self.within_limits(|| read(&self.0.model.read()))
    }

    /// The graph as it is now. An edit while this is held has to copy the list of nodes.
    pub fn model(&self) -> Arc<Model> {
        self.0.model.read().clone()
    }

    /// Changes the graph. Runs in progress finish on the old one, and plans recompile on their next.
    /// `change` must leave the model as it was if it fails, and must not call back into this state's model.
    /// Inside a build or a look of this state, it fails as busy.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Model) -> Result<T>) -> Result<T> {
        self.check_editable()?;
        self.lock_and_edit(change)
    }

    fn lock_and_edit<T>(&self, change: impl FnOnce(&mut Model) -> Result<T>) -> Result<T> {
        let mut model = self.0.model.write();
        let model = Arc::make_mut(&mut model);
        if self.0.is_unedited_fork.swap(false, Ordering::Relaxed) {
            model.begin_generation();
        }
        let result = self.within_limits(|| change(model))?;
        model.forget_derived();
        self.0.revision.fetch_add(1, Ordering::Release);
        Ok(result)
    }

    /// The variable space.
    pub fn variables(&self) -> &Variables {
        &self.0.variables
    }

    /// Whether both are handles to one state.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline]
    fn account(&self) -> &Arc<Account> {
        &self.0.account
    }

    #[inline]
    fn revision(&self) -> u64 {
        self.0.revision.load(Ordering::Acquire)
    }
}
