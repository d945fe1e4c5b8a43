//! A row of an op table, and what its rule is given.

use std::ops::Index;
use std::sync::Arc;

use super::lower::{Item, Items, Lowering};
use base::error::{Result, bail, error};
use base::tensor::{DType, PartialShape, Tensor};
use graph::{ArgDef, Attr, Function, Node, OpSignature};
use ir::{Builder, Val, Vals};

/// How an op becomes instructions.
#[derive(Clone, Copy)]
pub enum LoweringRule {
    One(fn(&mut Builder, &Call<'_>) -> Result<Val>),
    Many(fn(&mut Builder, &Call<'_>) -> Result<Vals>),
    Items(fn(&mut Lowering<'_>, &Call<'_, Item>) -> Result<Items>),
}

/// What lasts from one node to the next, and an op uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Variable,
    /// A TensorArray or a stack, which lasts for one run.
    Array,
    /// A lookup table.
    Table,
    /// The counter of a random op, which each draw advances.
    RandomStream,
}

/// What an op on a list or an array gives beside lists, counts and flows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListOutput {
    Item,
    /// Items along a new first axis.
    Stacked,
    /// Nothing whose shape is known.
    Other,
    /// It works on a stack or an optional, whose contents inference does not follow.
    Untracked,
}

/// A row of an op table.
pub struct OpDef {
    signature: &'static str,
    rule: LoweringRule,
    on_lists: Option<LoweringRule>,
    effect: bool,
    writes: bool,
    resource: Option<Resource>,
    list_output: Option<ListOutput>,
    is_optimiser: bool,
}

/// An op on tensors that has one output. The rule sees tensors of known rank only, and the right count of inputs. It
/// is called during the run if a rank, or a number or a value that it asks the builder for, is not known before.
pub const fn op(signature: &'static str, rule: fn(&mut Builder, &Call<'_>) -> Result<Val>) -> OpDef {
    OpDef::new(signature, LoweringRule::One(rule))
}

/// As [`op`], with any count of outputs.
pub const fn multi(signature: &'static str, rule: fn(&mut Builder, &Call<'_>) -> Result<Vals>) -> OpDef {
    OpDef::new(signature, LoweringRule::Many(rule))
}

/// An op that handles variables, lists, scopes or tensors of unknown shape itself.
pub const fn stateful(signature: &'static str, rule: fn(&mut Lowering<'_>, &Call<'_, Item>) -> Result<Items>) -> OpDef {
    OpDef::new(signature, LoweringRule::Items(rule))
}

impl OpDef {
    const fn new(signature: &'static str, rule: LoweringRule) -> Self {
        Self {
            signature,
            rule,
            on_lists: None,
            effect: false,
            writes: false,
            is_optimiser: false,
            resource: None,
            list_output: None,
        }
    }

    pub(super) fn name(&self) -> &'static str {
        self.signature.split_once('(').map_or(self.signature, |(name, _)| name)
    }

    /// Its handles are those of TensorArrays or stacks. An op's are those of variables unless it says.
    pub const fn on_arrays(self) -> Self {
        Self { resource: Some(Resource::Array), ..self }
    }

    /// Its handles are those of lookup tables.
    pub const fn on_tables(self) -> Self {
        Self { resource: Some(Resource::Table), ..self }
    }

    /// It is an op on a list or an array that gives this.
    pub const fn gives(self, output: ListOutput) -> Self {
        Self { list_output: Some(output), ..self }
    }

    /// It follows another rule when its first input is a list.
    pub const fn on_lists(self, rule: fn(&mut Lowering<'_>, &Call<'_, Item>) -> Result<Items>) -> Self {
        Self { on_lists: Some(LoweringRule::Items(rule)), ..self }
    }

    /// Its rule may add a kernel that has an effect.
    pub const fn effect(self) -> Self {
        Self { effect: true, ..self }
    }

    /// It writes to a variable or a list, so it runs after every node that no edge puts behind it. Readers then see
    /// the old value, and the write can be in place.
    pub const fn writes(self) -> Self {
        Self { writes: true, ..self }
    }

    /// It is a step of training, on a weight and its slots.
    pub const fn optimises(self) -> Self {
        Self { is_optimiser: true, ..self.writes() }
    }
}

/// A row with its signature read.
pub struct OpInfo {
    /// The signature's name, for nodes to share.
    pub name: Arc<str>,
    /// Whether the host registered it.
    pub is_custom: bool,
    pub resource: Option<Resource>,
    /// What it gives, if it is an op on a list or an array.
    pub list_output: Option<ListOutput>,
    pub signature: OpSignature,
    pub rule: LoweringRule,
    pub on_lists: Option<LoweringRule>,
    pub effect: bool,
    /// As [`OpDef::writes`] says.
    pub writes: bool,
    pub is_optimiser: bool,
}

impl OpInfo {
    /// `list_output` is that of the row's family.
    pub(super) fn new(def: &OpDef, list_output: Option<ListOutput>) -> Self {
        let signature = OpSignature::parse(def.signature).unwrap_or_else(|| panic!("malformed: {}", def.signature));
        let takes_handle = signature.inputs.iter().any(ArgDef::is_handle);
        let variable = takes_handle.then_some(Resource::Variable);
        let stream = signature.has_attr("seed").then_some(Resource::RandomStream);
        Self {
            name: signature.name.into(),
            is_custom: false,
            resource: def.resource.or(variable).or(stream),
            list_output: def.list_output.or(list_output),
            signature,
            rule: def.rule,
            on_lists: def.on_lists,
            effect: def.effect,
            writes: def.writes,
            is_optimiser: def.is_optimiser,
        }
    }

    pub fn writes_variable(&self) -> bool {
        self.writes && self.resource == Some(Resource::Variable)
    }

    /// Whether running it changes what a later run sees.
    pub fn changes_state(&self) -> bool {
        let writes_table = self.writes && self.resource == Some(Resource::Table);
        self.writes_variable() || writes_table || self.resource == Some(Resource::RandomStream)
    }
}

/// One node, with its inputs as a rule sees them. `call[i]` is input `i`. An absent attribute has its op's default.
pub struct Call<'a, T = Val> {
    pub node: &'a Node,
    pub signature: &'static OpSignature,
    pub inputs: &'a [T],
    /// How many outputs the node has.
    pub outputs: usize,
}

impl<T> Index<usize> for Call<'_, T> {
    type Output = T;

    fn index(&self, input: usize) -> &T {
        self.get(input).expect("the node has the inputs that its row requires")
    }
}

/// Each line makes a method that reads one value, and perhaps another that reads a list of them.
macro_rules! getters {
    ($($one:ident $(, $many:ident)?: $t:ty, $what:literal, $read:expr;)*) => {$(
        pub fn $one(&self, name: &str) -> Result<$t> {
            $read(self.attr(name)?).ok_or_else(|| error!(InvalidArgument, "attribute \"{name}\" is not {}", $what))
        }

        $(pub fn $many(&self, name: &str) -> Result<Vec<$t>> {
            let values = match self.attr(name)? {
                Attr::List(values) => values.iter().map($read).collect(),
                _ => None,
            };
            values.ok_or_else(|| error!(InvalidArgument, "attribute \"{name}\" is no list of {}", $what))
        })?
    )*};
}

macro_rules! case {
    ($($pattern:pat => $value:expr),*) => { |attr: &'a Attr| match attr { $($pattern => Some($value),)* _ => None } };
}

impl<'a, T> Call<'a, T> {
    pub fn has(&self, name: &str) -> bool {
        self.signature.attr(&self.node.attrs, name).is_some()
    }

    pub fn attr(&self, name: &str) -> Result<&'a Attr> {
        match self.signature.attr(&self.node.attrs, name) {
            Some(attr) => Ok(attr),
            None => bail!(InvalidArgument, "attribute \"{name}\" is missing"),
        }
    }

    /// The text of an attribute that only some of a rule's ops have.
    pub fn text_or(&self, name: &str, absent: &'a str) -> Result<&'a str> {
        if self.has(name) { self.text(name) } else { Ok(absent) }
    }

    getters! {
        int, ints: i64, "an integer", case!(Attr::Int(x) => *x);
        float, floats: f64, "a float", case!(Attr::Float(x) => f64::from(*x), Attr::Int(x) => *x as f64);
        flag: bool, "a bool", case!(Attr::Bool(x) => *x);
        text: &'a str, "text", case!(Attr::Bytes(x) => str::from_utf8(x).ok()?);
        dtype: DType, "a dtype", case!(Attr::Type(x) => *x);
        shape: &'a PartialShape, "a shape", case!(Attr::Shape(x) => x);
        tensor: &'a Tensor, "a tensor", case!(Attr::Tensor(x) => x);
        function, functions: &'a Arc<Function>, "a function", case!(Attr::Func(x) => x);
    }
}
