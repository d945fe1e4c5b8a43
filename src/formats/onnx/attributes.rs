//! A node's attributes.

use bytes::Bytes;

use super::Reader;
use super::schema::{self, decode};
use super::tensors::FileTensor;
use base::error::{Result, bail, ensure};
use base::limits;
use base::tensor::Tensor;
use graph::{Attr, Attrs};
use ops::onnx::annotations;

/// What a node's attributes come to.
#[derive(Clone, Default, PartialEq, Hash)]
pub struct Attributes {
    pub values: Attrs,
    /// The messages of those that are graphs.
    pub graphs: Vec<(String, Bytes)>,
    /// Those that the library cannot hold, each with what it is.
    pub lacking: Vec<(String, String)>,
}

impl Attributes {
    /// Those of the `Constant` that gives a tensor.
    pub fn of_constant(stored: FileTensor) -> Self {
        let mut attributes = Self::default();
        attributes.set_tensor("value", stored, true);
        attributes
    }

    fn set_tensor(&mut self, name: &str, stored: FileTensor, may_be_packed: bool) {
        match stored {
            FileTensor::Plain(tensor) => self.values.set(name, tensor),
            FileTensor::Packed { bytes, bits, shape } if may_be_packed => {
                self.values.set(annotations::PACKED, bytes);
                self.values.set(annotations::BITS, i64::from(bits));
                self.values.set(annotations::SHAPE, Attr::Shape(shape[..].into()));
            }
            FileTensor::Packed { bits, .. } => self.lacking.push((name.into(), format!("{bits}-bit integers"))),
            FileTensor::Lacking(what) => self.lacking.push((name.into(), what)),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.values.get(name).is_some() || self.lacks(name).is_some() || self.graphs.iter().any(|it| it.0 == name)
    }

    /// What an attribute is, if it cannot be passed to a function. A graph would lose the tensors that it captures.
    fn lacks(&self, name: &str) -> Option<&str> {
        let graph = self.graphs.iter().find(|(known, _)| known == name).map(|_| "a graph from a function's caller");
        graph.or_else(|| self.lacking.iter().find(|(known, _)| known == name).map(|(_, what)| &**what))
    }

    /// Takes the attribute that `other` calls `source`, if it has one. It gives the bytes that were copied.
    pub fn inherit(&mut self, name: &str, other: &Self, source: &str) -> usize {
        self.lacking.extend(other.lacks(source).map(|what| (name.into(), what.into())));
        let Some(value) = other.values.get(source) else { return 0 };
        self.values.set(name, value.clone());
        footprint(value)
    }

    /// Gives a `Constant` its tensor as `value`, whichever attribute held it.
    fn unify_constant(&mut self) -> Result<()> {
        let names: Vec<String> = self.values.iter().map(|(name, _)| name.into()).collect();
        for name in names.iter().filter(|name| name.starts_with("value_") || *name == "sparse_value") {
            ensure!(names.len() == 1, Format, "it has more than one value");
            let (shape, items) = match self.values.get(name) {
                Some(Attr::List(items)) => (vec![items.len()], &items[..]),
                other => (Vec::new(), other.map(std::slice::from_ref).unwrap_or_default()),
            };
            macro_rules! all {
                ($kind:ident) => {
                    Vec::from_iter(
                        items.iter().filter_map(|it| if let Attr::$kind(x) = it { Some(x.clone()) } else { None }),
                    )
                };
            }
            let tensor = match (name.trim_end_matches('s'), items) {
                ("value_int", _) => Tensor::new(&shape, &all!(Int))?,
                ("value_float", _) => Tensor::new(&shape, &all!(Float))?,
                ("value_string", _) => Tensor::from_strings(&shape, all!(Bytes))?,
                ("sparse_value", [Attr::Tensor(tensor)]) => tensor.clone(),
                _ => continue,
            };
            self.values = Attrs::new().with("value", tensor);
        }
        Ok(())
    }
}

/// About the bytes that a copy of an attribute takes.
fn footprint(attr: &Attr) -> usize {
    size_of::<Attr>()
        + match attr {
            Attr::List(items) => items.iter().map(footprint).sum(),
            Attr::Bytes(text) => text.len(),
            _ => 0,
        }
}

/// The kinds of attribute, by the format's numbers.
mod kind {
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const STRING: i32 = 3;
    pub const TENSOR: i32 = 4;
    pub const GRAPH: i32 = 5;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const STRINGS: i32 = 8;
    pub const SPARSE_TENSOR: i32 = 11;
    pub const TYPE: i32 = 13;
}

/// The oldest files leave an attribute's kind to its fields.
fn kind_of(def: &schema::Attribute) -> i32 {
    let filled = [
        (def.kind, def.kind != 0),
        (kind::FLOAT, def.float.is_some()),
        (kind::INT, def.int.is_some()),
        (kind::STRING, def.text.is_some()),
        (kind::TENSOR, def.tensor.is_some()),
        (kind::GRAPH, def.graph.is_some()),
        (kind::FLOATS, !def.floats.is_empty()),
        (kind::INTS, !def.ints.is_empty()),
        (kind::STRINGS, !def.texts.is_empty()),
    ];
    filled.iter().find(|(_, is_filled)| *is_filled).map_or(0, |(kind, _)| *kind)
}

impl Reader<'_> {
    /// `bound` has those of the function that the node lies in, to which its own may refer.
    pub(super) fn attributes(
        &mut self,
        defs: &[Bytes],
        bound: Option<&Attributes>,
        is_constant: bool,
    ) -> Result<Attributes> {
        let most = limits::ATTRIBUTES;
        ensure!(defs.len() <= most, Limit, "it has more attributes than the limit of {most}");
        let mut attributes = Attributes::default();
        for bytes in defs {
            let def: schema::Attribute = decode(bytes)?;
            let name = &*def.name;
            ensure!(!attributes.has(name), Format, "it has attribute \"{name}\" twice");
            if annotations::ALL.contains(&name) {
                attributes.lacking.push((name.into(), format!("attribute \"{name}\"")));
            } else if def.reference.is_empty() {
                let added = self.attribute(&def, is_constant, &mut attributes);
                added.map_err(|cause| cause.within(format_args!("attribute \"{name}\"")))?;
            } else {
                let Some(bound) = bound else {
                    bail!(Format, "attribute \"{name}\" refers to a function's, outside any")
                };
                self.tensors.repeat(attributes.inherit(name, bound, &def.reference))?;
            }
        }
        if is_constant {
            attributes.unify_constant()?;
        }
        Ok(attributes)
    }

    fn attribute(&mut self, def: &schema::Attribute, is_constant: bool, into: &mut Attributes) -> Result<()> {
        let (name, message) = (&def.name, |field: &Option<Bytes>| field.clone().unwrap_or_default());
        let value = match kind_of(def) {
            kind::FLOAT => Attr::Float(def.float.unwrap_or_default()),
            kind::INT => Attr::Int(def.int.unwrap_or_default()),
            kind::STRING => Attr::Bytes(message(&def.text).into()),
            kind::FLOATS => Attr::List(limits::collect(def.floats.iter().copied().map(Attr::Float))?),
            kind::INTS => Attr::List(limits::collect(def.ints.iter().copied().map(Attr::Int))?),
            kind::STRINGS => Attr::List(limits::collect(def.texts.iter().map(|text| Attr::Bytes(text.to_vec())))?),
            // It only declares what an empty optional would hold.
            kind::TYPE => Attr::Bytes(Vec::new()),
            kind::TENSOR => {
                into.set_tensor(name, self.tensors.dense(&message(&def.tensor))?.1, is_constant && name == "value");
                return Ok(());
            }
            kind::SPARSE_TENSOR => {
                into.set_tensor(name, self.tensors.sparse(&message(&def.sparse_tensor))?.1, false);
                return Ok(());
            }
            kind::GRAPH => {
                into.graphs.push((name.clone(), message(&def.graph)));
                return Ok(());
            }
            kind => {
                into.lacking.push((name.clone(), format!("attribute \"{name}\" of kind {kind}")));
                return Ok(());
            }
        };
        into.values.set(name, value);
        Ok(())
    }
}
