//! Protobuf's text format, translated to and from the binary one with a table of the schema.
//!
//! A reflection library would do it, but takes a tenth of the library's size and recurses without a bound.
//!
//! `schema.proto` has the fields that are translated. `descriptors.txt` has the name of every field that TensorFlow knows,
//! which tells one that the library does not use from a misspelt one.

mod parse;
mod print;
mod scalar;

pub use parse::{identify, to_binary};
pub use print::from_binary;

/// A message that a whole file can be.
pub struct Root(&'static Message, &'static Descriptor);

pub static GRAPH_DEF: Root = Root(&table::GraphDef, &descriptors::GraphDef);
pub static META_GRAPH_DEF: Root = Root(&table::MetaGraphDef, &descriptors::MetaGraphDef);
pub static SAVED_MODEL: Root = Root(&table::SavedModel, &descriptors::SavedModel);
pub static CHECKPOINT_STATE: Root = Root(&table::CheckpointState, &descriptors::CheckpointState);

/// A message as TensorFlow defines it.
struct Descriptor {
    name: &'static str,
    /// Each field's name, and its type if that is a message.
    fields: &'static [(&'static str, Option<&'static Descriptor>)],
}

/// A message of the schema.
pub struct Message(&'static [MessageField]);

struct MessageField {
    name: &'static str,
    number: usize,
    repeated: bool,
    /// Whether it is one of several fields of which a message has at most one.
    in_oneof: bool,
    kind: FieldKind,
}

#[derive(Clone, Copy)]
enum FieldKind {
    /// An integer from the first bound to the second.
    Integer(i64, u64),
    Bool,
    Float,
    Double,
    Bytes,
    Enum(&'static [(&'static str, i32)]),
    Message(&'static Message),
}

/// How a value lies in the binary format: the low three bits of its tag.
const VARINT: usize = 0;
const EIGHT_BYTES: usize = 1;
const COUNTED: usize = 2;
const FOUR_BYTES: usize = 5;

impl FieldKind {
    fn wire_type(self) -> usize {
        match self {
            Self::Integer(..) | Self::Bool | Self::Enum(_) => VARINT,
            Self::Float => FOUR_BYTES,
            Self::Double => EIGHT_BYTES,
            Self::Bytes | Self::Message(_) => COUNTED,
        }
    }
}

impl Message {
    fn field(&self, name: &str) -> Option<&'static MessageField> {
        self.0.iter().find(|field| field.name == name)
    }
}

/// A static for each line of `descriptors.txt`.
#[allow(non_upper_case_globals, reason = "the names are TensorFlow's")]
mod descriptors {
    use super::Descriptor;

    include!(concat!(env!("OUT_DIR"), "/text_descriptors.rs"));
}

/// A static for each message and each enum of the schema.
#[allow(dead_code, non_upper_case_globals, reason = "build.rs writes them all, under the schema's names")]
pub mod table {
    use super::{FieldKind, Message, MessageField};

    include!(concat!(env!("OUT_DIR"), "/text_table.rs"));
}
