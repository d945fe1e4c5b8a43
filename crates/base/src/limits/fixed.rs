//! The limits that hold for every state.

/// The most axes that a tensor may have.
pub const RANK: usize = 32;

/// The most bytes that one tensor may hold.
pub const TENSOR_BYTES: usize = 1 << 34;

/// The most pixels along one side of an image that is resized: as many as a float32 can number.
pub const IMAGE_SIDE: usize = 1 << 24;

/// The most points of a Fourier transform along one axis.
pub const FFT_LENGTH: usize = 1 << 24;

/// How deep loops, branches and function calls may nest.
pub const NESTING: usize = 64;

/// How deep the loops and branches that a gradient goes through may nest. Calls inside them do not count.
pub const GRADIENT_NESTING: usize = 12;

/// How deep numbered scopes may nest. Each is a call inside a loop or a branch, so it takes two levels of [`NESTING`].
pub const SCOPE_NESTING: usize = NESTING / 2 - 1;

/// The most inputs of a custom op, and the most outputs.
pub const CUSTOM_ARGUMENTS: usize = 64;

/// The most nodes that ids can tell apart in one graph.
pub const NODES: usize = 1 << 24;

/// The most nodes in one picture, where a function counts once for each call.
pub const PICTURE_NODES: usize = 1 << 20;

/// The most loop trips of a model's init op, which has no plan to give a budget.
pub const INIT_TRIPS: u64 = 1 << 24;

/// The most bytes of a GraphDef, a `saved_model.pb` or an ONNX model, which is also protobuf's limit. Checkpoints and
/// external data may be larger.
pub const MESSAGE_BYTES: usize = (1 << 31) - 1;

/// The most bytes that one file's constants may take beyond the values that the file spells out.
pub const REPEATED_BYTES: usize = 1 << 30;

/// How deep the messages of a text file may nest.
pub const TEXT_NESTING: usize = 24;

/// The most attributes that a file may give one node.
pub const ATTRIBUTES: usize = 256;

/// The most parameters or results of a function in a file, and the most inputs of one of its nodes or of a scope's.
pub const EDGES: usize = 1 << 20;

/// The most characters in the id of a layer or a parameter.
pub const LAYER_ID: usize = 1024;

/// The greatest width of a layer's port.
pub const LAYER_WIDTH: usize = 1 << 28;

/// The most ports of a layer, with those of all the layers under it.
pub const LAYER_PORTS: usize = 1 << 16;

/// The most layers in a cycle that has both positive and negative time shifts.
pub const MIXED_CYCLE: usize = 1 << 10;

/// The most steps that a connection may shift by, either way, with the shifts at nested boundaries added up.
pub const TIME_SHIFT: i64 = 1 << 24;
