//! What a node says of the table that it declares, and the table's contents as a checkpoint holds them.

use super::dense::Markers;
use super::table::{Repeats, Table, TableType};
use base::error::{Error, Result, bail, ensure, error};
use base::tensor::{DType, Shape, Tensor, byte_size};
use graph::{Attr, Node, VariableKey};

/// A lookup table of a graph. A state holds its contents in a variable, as a [resource](Tensor::resource).
#[derive(Clone, Debug)]
pub struct TableDecl {
    /// Its shared name, or else its node's.
    pub name: String,
    pub ty: TableType,
    /// A mutable table starts empty, and is saved. Another is initialised once.
    pub is_mutable: bool,
    /// Those of a table that TensorFlow keeps by open addressing.
    markers: Option<Markers>,
}

impl TableDecl {
    /// Whether the node declares a table.
    pub fn is_declared_by(node: &Node) -> bool {
        node.op.contains("HashTable")
            && crate::find(&node.op).is_some_and(|op| op.resource == Some(crate::Resource::Table))
    }

    /// The table that such a node declares. `inputs` are the values of the node's.
    pub fn new(node: &Node, inputs: &[Tensor]) -> Result<Self> {
        let dtype = |name: &str| match node.attrs.get(name) {
            Some(&Attr::Type(dtype)) if dtype.size() > 0 => Ok(dtype),
            _ => bail!(InvalidArgument, "attribute \"{name}\" is no dtype that a table can hold"),
        };
        let shape = match node.attrs.get("value_shape") {
            Some(Attr::Shape(shape)) => shape.known().ok_or_else(|| error!(Shape, "the values' shape is {shape}"))?,
            _ => Shape::new(),
        };
        let ty = TableType { key: dtype("key_dtype")?, value: dtype("value_dtype")?, shape };
        ensure!(ty.key.is_integer() || ty.key == DType::String, DType, "keys are integers or strings, not {}", ty.key);
        ensure!(byte_size(ty.value, &ty.shape)? > 0, Shape, "the values have no elements");
        let markers = (!inputs.is_empty()).then(|| Markers::new(&ty, inputs)).transpose()?;
        Ok(Self { name: node.variable_key().into(), ty, is_mutable: node.op.contains("Mutable"), markers })
    }

    /// The key of its variable.
    pub fn key(&self) -> String {
        VariableKey::Table(&self.name).spelled()
    }

    /// The table that its variable holds.
    pub fn contents<'a>(&self, held: Option<&'a Tensor>) -> Result<std::borrow::Cow<'a, Table>> {
        let name = &self.name;
        let Some(held) = held else {
            ensure!(self.is_mutable, Uninitialised, "table \"{name}\" is not initialised; run its initialiser first");
            return Ok(std::borrow::Cow::Owned(Table::new(self.ty.clone())));
        };
        if let Some(failure) = held.resource::<Error>() {
            return Err(failure.clone());
        }
        let table = held.resource::<Table>().filter(|table| table.ty == self.ty);
        table
            .map(std::borrow::Cow::Borrowed)
            .ok_or_else(|| error!(DType, "table \"{name}\" is declared with two types"))
    }

    /// Fails if the table cannot hold one of the keys.
    pub(super) fn admit(&self, keys: &Tensor) -> Result<()> {
        self.markers.as_ref().map_or(Ok(()), |markers| markers.refuse(keys))
    }

    /// The value of its variable for the keys and values that [`TableDecl::export`] gives.
    pub fn import(&self, keys: &Tensor, values: &Tensor) -> Result<Tensor> {
        let repeats = if self.is_mutable { Repeats::LastCounts } else { Repeats::MustAgree };
        let empty = Table::new(self.ty.clone());
        let table = match &self.markers {
            Some(markers) => {
                markers.entries(&self.ty, keys, values).and_then(|[keys, values]| empty.with(&keys, &values, repeats))
            }
            None => empty.with(keys, values, repeats),
        };
        Ok(Tensor::of_resource(table.map_err(|error| error.within(format_args!("table \"{}\"", self.name)))?))
    }

    /// The keys and the values, as TensorFlow exports them.
    pub fn export(&self, held: Option<&Tensor>) -> Result<[Tensor; 2]> {
        let [keys, values] = self.contents(held)?.entries()?;
        match &self.markers {
            Some(markers) => markers.buckets(&self.ty, &keys, &values),
            None => Ok([keys, values]),
        }
    }
}
