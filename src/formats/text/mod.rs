//! Protobuf's text format, translated to and from the binary one with a table of the schema.
//!
//! A reflection library would do it, but takes a tenth of the library's size, rejects fields that the schema lacks and
//! recurses without a bound.

mod parse;
mod print;
mod scalar;

pub use parse::{identify, to_binary};
pub use print::from_binary;

/// A message of the schema.
pub struct Message(&'static [Field]);

struct Field {
    name: &'static str,
    number: usize,
    repeated: bool,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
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

impl Kind {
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
    fn field(&self, name: &str) -> Option<&'static Field> {
        self.0.iter().find(|field| field.name == name)
    }
}

/// A static for each message and each enum of the schema.
#[allow(dead_code, non_upper_case_globals, reason = "build.rs writes them all, under the schema's names")]
pub mod table {
    use super::{Field, Kind, Message};

    include!(concat!(env!("OUT_DIR"), "/text_table.rs"));
}
