//! Things that ops assign to: a state's variables, and the stacks and arrays of one run.

use std::sync::Arc;

use foldhash::HashMap;

use super::item::CellId;
use super::joins::AbstractValue;
use super::roles::{VariableRole, VariableUsage};
use super::{Item, Lowering};
use base::error::{Result, bail, error};
use base::sort::ColdSort;
use base::tensor::{Object, Tensor};
use graph::VariableKey;
use ir::{BlockId, Builder, Kernel, Sizes, Ty, Val};

/// What a variable holds when a plan is compiled.
#[derive(Clone, Debug)]
pub enum Stored {
    Unset,
    /// A value that the program may treat as a constant, so that it is folded and packed.
    Frozen(Tensor),
    /// A value of which the program may rely only on the dtype and the shape.
    Volatile(Tensor),
}

/// The variables that a lowering reads.
pub trait VariableSource {
    fn get(&self, key: &str) -> Stored;

    /// The two integers that seed the state's unseeded random ops. Each fork has its own.
    fn entropy(&self) -> Result<Stored>;

    fn is_trainable(&self, key: &str) -> bool;

    /// Adds the input that receives a volatile variable, and gives it and the variable's value.
    fn input(&self, b: &mut Builder, _key: &str, value: &Tensor) -> [Val; 2] {
        [b.param(BlockId::INPUTS, Ty::tensor(value.dtype(), value.shape())); 2]
    }
}

/// How a program uses one of the state's variables.
pub struct Binding {
    pub key: Arc<str>,
    /// What the program assumes that it holds; nothing, if it is overwritten unread.
    pub assumed: Option<Stored>,
    /// The input that receives it, if it is [`Stored::Volatile`].
    pub input: Option<Val>,
    /// The shape that it was first read with, or that of what stood in for it while it is unset.
    pub read: Option<Sizes>,
    /// What it holds after the run, if that differs. An unset object leaves it uninitialised.
    pub output: Option<Val>,
    pub role: VariableRole,
}

struct CellState {
    name: Arc<str>,
    /// The cell whose making began this one's life: itself, its owner, or none for a variable.
    born: Option<CellId>,
    /// What it holds until it is written. A variable is only looked up when it is read.
    first: Option<Item>,
    written: Option<Item>,
    stored: Option<Stored>,
    input: Option<Val>,
    stand_in: Option<Val>,
    usage: VariableUsage,
}

pub(super) struct Cells<'a> {
    variables: &'a dyn VariableSource,
    slots: Vec<CellState>,
    keyed: HashMap<(Option<CellId>, Arc<str>), CellId>,
    /// Each write with what it replaced, so that a branch or a trial of a loop can be undone.
    log: Vec<(CellId, Option<Item>)>,
    /// How many cells there were when the function that is being lowered began.
    scope: usize,
}

/// A point to undo writes back to.
#[derive(Clone, Copy)]
pub(super) struct UndoPoint {
    log: usize,
    cells: usize,
}

impl<'a> Cells<'a> {
    pub fn new(variables: &'a dyn VariableSource) -> Self {
        Self { variables, slots: Vec::new(), keyed: HashMap::default(), log: Vec::new(), scope: 0 }
    }

    fn add(&mut self, name: Arc<str>, born: Option<CellId>, first: Option<Item>) -> CellId {
        self.slots.push(CellState {
            name,
            born,
            first,
            written: None,
            stored: None,
            input: None,
            stand_in: None,
            usage: VariableUsage::default(),
        });
        CellId(self.slots.len() - 1)
    }

    fn keyed(&mut self, owner: Option<CellId>, key: &str, first: Option<Item>) -> CellId {
        let key = (owner, Arc::<str>::from(key));
        if let Some(&known) = self.keyed.get(&key) {
            return known;
        }
        let cell = self.add(key.1.clone(), owner.and_then(|owner| self.slots[owner.0].born), first);
        self.keyed.insert(key, cell);
        cell
    }

    /// Starts a function, and gives what [`Cells::end_scope`] takes.
    pub fn begin_scope(&mut self) -> usize {
        std::mem::replace(&mut self.scope, self.slots.len())
    }

    pub fn end_scope(&mut self, outer: usize) {
        self.scope = outer;
    }

    pub fn mark(&self) -> UndoPoint {
        UndoPoint { log: self.log.len(), cells: self.slots.len() }
    }

    /// Whether the cell's life began before `mark`.
    pub fn is_older(&self, cell: CellId, mark: UndoPoint) -> bool {
        self.slots[cell.0].born.is_none_or(|born| born.0 < mark.cells)
    }

    /// The cells that were written since `mark`, in order, each once.
    pub fn written(&self, mark: UndoPoint) -> Vec<CellId> {
        let mut cells: Vec<CellId> = self.log[mark.log..].iter().map(|(cell, _)| *cell).collect();
        cells.cold_sort();
        cells.dedup();
        cells
    }

    /// Undoes the writes since `mark`, and gives what each of those cells held last.
    pub fn undo(&mut self, mark: UndoPoint) -> HashMap<CellId, Item> {
        let mut last = HashMap::default();
        for (cell, before) in self.log.drain(mark.log..).rev() {
            if let Some(after) = std::mem::replace(&mut self.slots[cell.0].written, before) {
                last.entry(cell).or_insert(after);
            }
        }
        last
    }
}

impl Lowering<'_> {
    /// The state's variable of this key.
    pub fn variable(&mut self, key: &str) -> CellId {
        self.cells.keyed(None, key, None)
    }

    /// What a variable holds that no program depends on, since only one run ever sees it.
    pub fn stored(&self, key: &str) -> Stored {
        self.cells.variables.get(key)
    }

    /// The two integers that seed the state's unseeded random ops.
    pub fn entropy(&mut self) -> Result<Item> {
        let cell = self.variable(&VariableKey::Entropy.spelled());
        let stored = &mut self.cells.slots[cell.0].stored;
        if stored.is_none() {
            *stored = Some(self.cells.variables.entropy()?);
        }
        self.read(cell)
    }

    /// A new cell that lasts for this run.
    pub fn local(&mut self, name: &str, first: Item) -> CellId {
        let cell = self.cells.add(name.into(), Some(CellId(self.cells.slots.len())), Some(Item::Never));
        self.write(cell, first);
        cell
    }

    /// The cell that `owner` has under `key`, such as an array's gradient. Until it is written it holds `first`, which
    /// must be valid wherever the owner is.
    pub fn companion(&mut self, owner: CellId, key: &str, first: Item) -> CellId {
        self.cells.keyed(Some(owner), key, Some(first))
    }

    /// The cell that a handle or a reference means.
    pub fn cell(&self, item: &Item) -> Result<CellId> {
        match item {
            Item::Handle(cell) | Item::Ref(cell, _) => Ok(*cell),
            _ => bail!(Unsupported, "expected a variable or a resource, not a value"),
        }
    }

    /// Whether the function that is being lowered made the cell.
    pub fn is_own(&self, cell: CellId) -> bool {
        !self.cells.is_older(cell, UndoPoint { log: 0, cells: self.cells.scope })
    }

    pub fn cell_name(&self, cell: CellId) -> &Arc<str> {
        &self.cells.slots[cell.0].name
    }

    /// What the cell holds, which may be [`Item::Unset`], or an object that is unset on some runs.
    pub fn peek(&mut self, cell: CellId) -> Item {
        let slot = &mut self.cells.slots[cell.0];
        slot.usage.read(&mut self.position, || self.cells.variables.is_trainable(&slot.name));
        if let Some(item) = slot.written.as_ref().or(slot.first.as_ref()) {
            return item.clone();
        }
        let item = match slot.stored.get_or_insert_with(|| self.cells.variables.get(&slot.name)) {
            Stored::Unset => Item::Unset,
            Stored::Frozen(tensor) => Item::Value(self.b.constant(tensor.clone())),
            Stored::Volatile(tensor) => {
                let [input, value] = self.cells.variables.input(self.b, &slot.name, tensor);
                slot.input = Some(input);
                Item::Value(value)
            }
        };
        slot.first.insert(item).clone()
    }

    /// What the cell holds; an error if that is nothing.
    pub fn read(&mut self, cell: CellId) -> Result<Item> {
        let name = VariableKey::parse(self.cell_name(cell)).to_string();
        let unset = move || error!(Uninitialised, "variable \"{name}\" is uninitialised");
        match self.peek(cell) {
            Item::Unset => Err(unset()),
            Item::Value(value) if *self.b.ty(value) == Ty::Any && self.cells.slots[cell.0].born.is_none() => {
                let check = Kernel::new(move |io| match io.object(0)? {
                    Object::Unset => Err(unset()),
                    object => io.put(object),
                });
                Ok(Item::Value(self.b.kernel(check, &[value], &[Ty::Any])?[0]))
            }
            item => Ok(item),
        }
    }

    /// Notes what is read in place of a variable that is unset.
    pub fn stand_in(&mut self, cell: CellId, value: Val) {
        self.cells.slots[cell.0].stand_in = Some(value);
    }

    pub fn write(&mut self, cell: CellId, item: Item) {
        self.cells.slots[cell.0].usage.write(&self.position);
        let before = self.cells.slots[cell.0].written.replace(item);
        self.cells.log.push((cell, before));
    }

    pub(super) fn bindings(&mut self) -> Result<Vec<Binding>> {
        let mut slots = std::mem::take(&mut self.cells.slots);
        slots.retain(|slot| slot.born.is_none());
        let trains = slots.iter().any(|slot| slot.usage.trains(|| self.cells.variables.is_trainable(&slot.name)));
        let mut bindings = Vec::new();
        for slot in slots {
            let role = match VariableKey::parse(&slot.name) {
                VariableKey::Named(_) | VariableKey::Numbered(..) if trains => slot.usage.role(),
                _ => VariableRole::Stream,
            };
            let output = match slot.written.filter(|item| Some(item) != slot.first.as_ref()) {
                Some(Item::Value(value)) if !matches!(self.b.ty(value), Ty::List(_)) => Some(value),
                Some(Item::Unset) => self.carry(&Item::Unset, &AbstractValue::Value(Ty::Any))?,
                None | Some(Item::Never) => None,
                Some(_) => bail!(Unsupported, "variable \"{}\" can only hold a tensor", slot.name),
            };
            let read = slot.first.and_then(|first| first.as_value()).or(slot.stand_in).map(|value| self.b.sizes(value));
            if slot.stored.is_some() || output.is_some() {
                bindings.push(Binding { key: slot.name, assumed: slot.stored, input: slot.input, read, output, role });
            }
        }
        Ok(bindings)
    }
}
