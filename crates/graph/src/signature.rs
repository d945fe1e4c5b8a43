//! What an op takes and gives, written on one line.
//!
//! ```text
//! Split(split_dim: int32, value: T) -> (output: num_split*T)
//! Assign(ref: &T, value: T) -> (output_ref: &T) {validate_shape=true, use_locking=true}
//! If(cond: Tcond, input: *Tin) -> (output: *Tout) {then_branch, else_branch, output_shapes=[]}
//! ```
//!
//! An argument's type is a dtype or the attribute that holds it; `N*T` is `N` tensors, `*T` is one for each dtype in
//! the list `T`, and `&T` refers to a variable. The braces hold the other attributes, and any default: an integer, a
//! float, `true`, `false`, a dtype, `'text'`, `?` for an unknown shape, or a list in brackets.

use std::mem::discriminant;

use super::{Attr, Attrs};
use base::error::{Result, bail, choices, ensure};
use base::tensor::{DType, PartialShape};

/// Where an argument's dtype comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArgType {
    /// It is always this.
    Fixed(DType),
    /// The attribute of this name holds it.
    Attr(&'static str),
    /// The attribute of this name lists one dtype for each of the argument's tensors.
    List(&'static str),
}

/// An input or an output of an op.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArgDef {
    /// Its name.
    pub name: &'static str,
    /// Its dtype.
    pub dtype: ArgType,
    /// The attribute that counts its tensors, if it has several of one dtype.
    pub count: Option<&'static str>,
    /// Whether it refers to a variable.
    pub is_ref: bool,
}

impl ArgDef {
    /// Whether it is a variable or another resource itself, rather than a value.
    #[doc(hidden)]
    pub fn is_handle(&self) -> bool {
        self.is_ref || self.dtype == ArgType::Fixed(DType::Resource)
    }

    /// Whether it stands for any number of tensors.
    pub fn is_variadic(&self) -> bool {
        self.count.is_some() || matches!(self.dtype, ArgType::List(_))
    }
}

/// An attribute of an op.
#[derive(Clone, Debug, PartialEq)]
pub struct AttrDef {
    /// Its name.
    pub name: &'static str,
    /// Its value when a node has none.
    pub default: Option<Attr>,
}

/// An op's name, inputs, outputs and attributes, as TensorFlow defines them.
#[derive(Clone, Debug, PartialEq)]
pub struct OpSignature {
    /// The op's name.
    pub name: &'static str,
    /// Its inputs.
    pub inputs: Vec<ArgDef>,
    /// Its outputs.
    pub outputs: Vec<ArgDef>,
    /// All its attributes, also those that its arguments name.
    pub attrs: Vec<AttrDef>,
}

/// The most tensors that one argument may stand for.
const MOST_TENSORS: i64 = 1 << 20;

impl OpSignature {
    /// Reads a signature, or gives `None` if it is malformed.
    #[doc(hidden)]
    pub fn parse(text: &'static str) -> Option<Self> {
        let (name, rest) = text.split_once('(')?;
        let (inputs, rest) = rest.split_once(") -> (")?;
        let (outputs, rest) = rest.split_once(')')?;
        let args = |list| items(list).map(parse_arg).collect::<Option<Vec<_>>>();
        let mut signature = Self { name, inputs: args(inputs)?, outputs: args(outputs)?, attrs: Vec::new() };
        for item in items(rest.trim().trim_start_matches('{').trim_end_matches('}')) {
            signature.attrs.push(match item.split_once('=') {
                Some((name, default)) => AttrDef { name, default: Some(parse_default(default)?) },
                None => AttrDef { name: item, default: None },
            });
        }
        for arg in signature.inputs.iter().chain(&signature.outputs) {
            let typed = if let ArgType::Attr(name) | ArgType::List(name) = arg.dtype { Some(name) } else { None };
            for name in typed.into_iter().chain(arg.count) {
                if !signature.has_attr(name) {
                    signature.attrs.push(AttrDef { name, default: None });
                }
            }
        }
        Some(signature)
    }

    /// Whether the op has an attribute of this name.
    #[doc(hidden)]
    pub fn has_attr(&self, name: &str) -> bool {
        self.attrs.iter().any(|attr| attr.name == name)
    }

    /// The value of an attribute: the one given, else the default.
    pub fn attr<'a>(&'a self, attrs: &'a Attrs, name: &str) -> Option<&'a Attr> {
        attrs.get(name).or_else(|| self.attrs.iter().find(|attr| attr.name == name)?.default.as_ref())
    }

    /// How many tensors an argument stands for, if the attributes say.
    pub fn arg_len(&self, arg: &ArgDef, attrs: &Attrs) -> Result<Option<usize>> {
        let name = match (arg.count, arg.dtype) {
            (Some(name), _) | (None, ArgType::List(name)) => name,
            _ => return Ok(Some(1)),
        };
        match self.attr(attrs, name) {
            None => Ok(None),
            Some(Attr::List(dtypes)) if arg.count.is_none() => Ok(Some(dtypes.len())),
            Some(&Attr::Int(count)) if (0..=MOST_TENSORS).contains(&count) => Ok(Some(count as usize)),
            Some(_) => bail!(InvalidArgument, "attribute \"{name}\" is no count of tensors from 0 to {MOST_TENSORS}"),
        }
    }

    /// How many outputs a node has. Where its attributes do not count them, it has as many as its scope returns, or
    /// as its own variadic input has.
    pub fn output_count(&self, attrs: &Attrs, inputs: usize) -> Result<usize> {
        let returned = attrs.scopes().filter(|(name, _)| *name != "cond").flat_map(|(_, attr)| attr.functions()).next();
        if let Some(function) = returned {
            return Ok(function.results.len());
        }
        let singles = self.inputs.iter().filter(|arg| !arg.is_variadic()).count();
        self.outputs.iter().try_fold(0, |total, arg| {
            let same = |input: &ArgDef| input.count == arg.count && (arg.count.is_some() || input.dtype == arg.dtype);
            match self.arg_len(arg, attrs)? {
                Some(len) => Ok(total + len),
                None if self.inputs.iter().any(same) => Ok(total + inputs.saturating_sub(singles)),
                None => bail!(InvalidArgument, "attribute \"{}\" is missing", arg.count.unwrap_or(arg.name)),
            }
        })
    }

    /// The dtype of one of a node's outputs, if its own attributes say.
    pub fn output_dtype(&self, attrs: &Attrs, mut index: usize) -> Option<DType> {
        for arg in &self.outputs {
            let len = self.arg_len(arg, attrs).ok()??;
            if index >= len {
                index -= len;
                continue;
            }
            let attr = match arg.dtype {
                ArgType::Fixed(dtype) => return Some(dtype),
                ArgType::Attr(name) => self.attr(attrs, name)?,
                ArgType::List(name) => {
                    if let Attr::List(dtypes) = self.attr(attrs, name)? {
                        &dtypes[index]
                    } else {
                        return None;
                    }
                }
            };
            return if let Attr::Type(dtype) = attr { Some(*dtype) } else { None };
        }
        None
    }

    /// Fails for an attribute that the op lacks. One that starts with `_` belongs to no op.
    pub fn check_attr_names(&self, attrs: &Attrs) -> Result<()> {
        let Some((name, _)) = attrs.iter().find(|(name, _)| !name.starts_with('_') && !self.has_attr(name)) else {
            return Ok(());
        };
        let known = choices(self.attrs.iter().map(|def| def.name));
        bail!(InvalidArgument, "it has no attribute \"{name}\"; its attributes are {known}")
    }

    /// Fails for an attribute that the op lacks, or of another kind than its default. An integer may stand for a float.
    #[doc(hidden)]
    pub fn check_attrs(&self, attrs: &mut Attrs) -> Result<()> {
        self.check_attr_names(attrs)?;
        let mut floats = Vec::new();
        for def in &self.attrs {
            let name = def.name;
            let Some(value) = attrs.get(name) else { continue };
            match (&def.default, value) {
                (Some(Attr::Float(_)), &Attr::Int(value)) => floats.push((def.name, value as f32)),
                (Some(default), _) if discriminant(default) != discriminant(value) => {
                    bail!(InvalidArgument, "attribute \"{name}\" is of another kind than its default, {default:?}")
                }
                _ => {}
            }
        }
        floats.into_iter().for_each(|(name, value)| attrs.set(name, value));
        Ok(())
    }

    /// Fails unless the op can take `count` inputs.
    pub fn check_input_count(&self, count: usize) -> Result<()> {
        let is_none_by_default = |name| self.attr(&Attrs::new(), name) == Some(&Attr::Int(0));
        let is_needed =
            |arg: &&ArgDef| !matches!(arg.dtype, ArgType::List(_)) && !arg.count.is_some_and(is_none_by_default);
        let least = self.inputs.iter().filter(is_needed).count();
        let open = self.inputs.iter().any(ArgDef::is_variadic);
        let bound = if open { "at least " } else { "" };
        ensure!(count == least || (open && count > least), Graph, "it takes {bound}{least} inputs, not {count}");
        Ok(())
    }
}

/// The items of a list, which `, ` separates. A default list has no space after its commas.
fn items(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.split(", ").map(str::trim).filter(|item| !item.is_empty())
}

fn parse_arg(text: &'static str) -> Option<ArgDef> {
    let (name, kind) = text.split_once(": ")?;
    let (is_ref, kind) = kind.strip_prefix('&').map_or((false, kind), |rest| (true, rest));
    let single = |kind| DType::from_name(kind).map_or(ArgType::Attr(kind), ArgType::Fixed);
    let (dtype, count) = match kind.split_once('*') {
        Some(("", list)) => (ArgType::List(list), None),
        Some((count, kind)) => (single(kind), Some(count)),
        None => (single(kind), None),
    };
    Some(ArgDef { name, dtype, count, is_ref })
}

fn parse_default(text: &str) -> Option<Attr> {
    if let Some(list) = text.strip_prefix('[') {
        let values = list.strip_suffix(']')?.split(',').filter(|item| !item.is_empty());
        return values.map(parse_default).collect::<Option<_>>().map(Attr::List);
    }
    if let Some(quoted) = text.strip_prefix('\'') {
        return quoted.strip_suffix('\'').map(Attr::from);
    }
    (text == "?")
        .then(|| Attr::Shape(PartialShape::unknown()))
        .or_else(|| text.parse().ok().map(Attr::Bool))
        .or_else(|| text.parse().ok().map(Attr::Int))
        .or_else(|| text.parse().ok().map(Attr::Float))
        .or_else(|| DType::from_name(text).map(Attr::Type))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_and_counts_come_from_the_line() {
        let op =
            OpSignature::parse("Op(x: N*T, i: int32) -> (y: N*T, z: k*T) {a=0.2, d=[1,2], f='NHWC', k=3}").unwrap();
        let none = Attrs::new();
        assert_eq!(op.attr(&none, "a"), Some(&Attr::Float(0.2)));
        assert_eq!(op.attr(&none, "d"), Some(&vec![1i64, 2].into()));
        assert_eq!(op.attr(&none, "f"), Some(&"NHWC".into()));
        assert_eq!(op.output_count(&none, 3).unwrap(), 5);
        assert!(op.check_input_count(1).is_err());
    }
}
