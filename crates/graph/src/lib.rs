//! The one graph that every way in builds: named nodes in the op vocabularies of TensorFlow and ONNX.
//!
//! Loops, branches and calls are nodes whose attributes hold [`Function`]s.

pub mod annotations;
mod attr;
mod frames;
mod function;
mod inner;
mod interface;
mod key;
mod nodes;
mod op_class;
mod op_name;
mod signature;
mod size;

pub use attr::{Attr, Attrs};
pub use frames::{outermost_merges, structure};
pub use function::Function;
#[doc(hidden)]
pub use inner::{InnerTensor, path_of};
pub use interface::{Endpoint, Signature};
#[doc(hidden)]
pub use key::VariableKey;
pub use nodes::{Graph, Node, NodeId, Port, nearest, with_nested};
#[doc(hidden)]
pub use op_class::{FlowOp, RefOutput};
pub use op_name::{OnnxInput, OnnxOp, OpName};
pub use signature::{ArgDef, ArgType, AttrDef, OpSignature};
