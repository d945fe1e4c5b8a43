//! A row of ONNX's table.
//!
//! ```text
//! Conv@1(X, W, B?) -> (Y) {auto_pad='NOTSET', dilations, group=1}
//! Split@2-12(input) -> (outputs*) {axis=0, split}
//! com.microsoft.Range@1(#start, #limit, #delta?) -> (Y)
//! ```
//!
//! After `@` are the first opset that the row covers and, unless that is the newest, the last. `?` marks an optional
//! argument and `*` any number of them. `#` marks an input whose values the rule asks for, or an output whose shape
//! depends on values. The attributes are written as in an [`OpSignature`](graph::OpSignature).

use std::ops::RangeInclusive;

use crate::lower::{Item, Items, Lowering};
use crate::{Call, LoweringRule, OpInfo};
use base::error::{Result, bail, ensure};
use graph::{OnnxInput, OnnxOp};
use ir::{Builder, Val, Vals};

/// An op in a range of opsets.
pub struct Row {
    text: &'static str,
    rule: LoweringRule,
    effect: bool,
    takes_narrow: bool,
}

/// As [`crate::op`].
pub const fn op(text: &'static str, rule: fn(&mut Builder, &Call<'_>) -> Result<Val>) -> Row {
    Row::new(text, LoweringRule::One(rule))
}

/// As [`crate::multi`]. The rule gives a value for each position up to the node's last output, and may give more.
pub const fn multi(text: &'static str, rule: fn(&mut Builder, &Call<'_>) -> Result<Vals>) -> Row {
    Row::new(text, LoweringRule::Many(rule))
}

/// As [`crate::stateful`], with the outputs of [`multi`].
pub const fn stateful(text: &'static str, rule: fn(&mut Lowering<'_>, &Call<'_, Item>) -> Result<Items>) -> Row {
    Row::new(text, LoweringRule::Items(rule))
}

impl Row {
    const fn new(text: &'static str, rule: LoweringRule) -> Self {
        Self { text, rule, effect: false, takes_narrow: false }
    }

    /// Its rule may add a kernel that has an effect.
    pub const fn effect(self) -> Self {
        Self { effect: true, ..self }
    }

    /// Its inputs may be constants of 2 or 4 bits, which [`Call::bits`] tells.
    pub const fn narrow(self) -> Self {
        Self { takes_narrow: true, ..self }
    }
}

/// An input or an output of a row.
pub struct Argument {
    pub name: &'static str,
    pub is_optional: bool,
    pub is_variadic: bool,
    /// Whether values, and not shapes alone, decide the shapes that the rule gives.
    pub is_value_driven: bool,
}

/// A row with its text read.
pub struct Entry {
    pub family: &'static str,
    pub domain: &'static str,
    pub name: &'static str,
    pub opsets: RangeInclusive<i64>,
    pub inputs: Vec<Argument>,
    pub outputs: Vec<Argument>,
    pub takes_narrow: bool,
    /// Its signature holds the attributes alone, under a name that none of TensorFlow's ops has.
    pub op: OpInfo,
}

fn arguments(list: &'static str) -> Vec<Argument> {
    let argument = |text: &'static str| Argument {
        name: text.trim_matches(['#', '?', '*']),
        is_optional: text.ends_with('?'),
        is_variadic: text.ends_with('*'),
        is_value_driven: text.starts_with('#'),
    };
    list.split(',').map(str::trim).filter(|text| !text.is_empty()).map(argument).collect()
}

impl Entry {
    /// Reads a row, or gives `None` if it is malformed.
    fn parse(family: &'static str, row: &Row) -> Option<Self> {
        let (head, rest) = row.text.split_once('(')?;
        let (inputs, rest) = rest.split_once(") -> (")?;
        let (outputs, attrs) = rest.split_once(')')?;
        let (path, opsets) = head.split_once('@')?;
        let (domain, name) = path.rsplit_once('.').unwrap_or((OnnxOp::DEFAULT_DOMAIN, path));
        let opsets = match opsets.split_once('-') {
            Some((first, last)) => first.parse().ok()?..=last.parse().ok()?,
            None => opsets.parse().ok()?..=super::newest_opset(domain),
        };
        let signature = format!("{head}() -> (){attrs}").leak();
        let def = match row.rule {
            LoweringRule::One(rule) => crate::op(signature, rule),
            LoweringRule::Many(rule) => crate::multi(signature, rule),
            LoweringRule::Items(rule) => crate::stateful(signature, rule),
        };
        let op = OpInfo::new(&if row.effect { def.effect() } else { def }, None);
        let (inputs, outputs) = (arguments(inputs), arguments(outputs));
        Some(Self { family, domain, name, opsets, inputs, outputs, takes_narrow: row.takes_narrow, op })
    }

    pub(super) fn new(family: &'static str, row: &Row) -> Self {
        Self::parse(family, row).unwrap_or_else(|| panic!("malformed: {}", row.text))
    }

    /// The argument that an input at `position` belongs to.
    pub fn input(&self, position: usize) -> Option<&Argument> {
        self.inputs.get(position).or(self.inputs.last().filter(|last| last.is_variadic))
    }

    /// Whether `position` is that of a variadic argument which follows others, and stands for no input.
    fn takes_none(&self, position: usize, used: &OnnxOp) -> bool {
        position > 0 && position >= used.inputs.len() && self.inputs[position].is_variadic
    }

    /// Fails unless the node has the inputs that the op needs, and no argument that the op lacks.
    pub(super) fn check_arguments(&self, used: &OnnxOp) -> Result<()> {
        for position in 0..used.inputs.len().max(self.inputs.len()) {
            let Some(argument) = self.input(position) else {
                bail!(Graph, "it takes at most {} inputs, not {}", self.inputs.len(), used.inputs.len())
            };
            let is_given = used.inputs.get(position).is_some_and(|input| *input != OnnxInput::Absent);
            let is_spare = argument.is_optional || used.is_function || self.takes_none(position, used);
            ensure!(is_given || is_spare, Graph, "its input \"{}\" is missing", argument.name);
        }
        let (most, count) = (self.outputs.len(), used.outputs.len());
        let fits = count <= most || self.outputs.iter().any(|output| output.is_variadic);
        ensure!(fits, Graph, "it has at most {most} outputs, not {count}");
        Ok(())
    }
}
