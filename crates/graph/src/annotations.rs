//! The attributes that belong to no op, and yet change what a node means. Like all that belong to no op, they start with `_`.

/// On an `If` or a `While`: its predicate must have one element, and holds when that is not zero. Without it a predicate
/// that is no scalar holds when it is not empty, as in TensorFlow.
pub const ONE_ELEMENT: &str = "_one_element";

/// The name of the gradient that takes the place of the op's own: another op's, or one that Python registered.
pub const GRADIENT_NAME: &str = "_gradient_op_type";

/// The function that computes that gradient, if the file held it.
pub const GRADIENT: &str = "_gradient";

/// What each parameter of [`GRADIENT`] receives: a position among the node's inputs, followed by its outputs' gradients.
pub const GRADIENT_ARGS: &str = "_gradient_args";

/// For each result of [`GRADIENT`], the input whose gradient it is.
pub const GRADIENT_RESULTS: &str = "_gradient_results";

/// Files keep these.
pub const ALL: [&str; 5] = [ONE_ELEMENT, GRADIENT_NAME, GRADIENT, GRADIENT_ARGS, GRADIENT_RESULTS];

/// On a call in a plan's own copy of the graph: the plan feeds a tensor inside it.
pub const FED_INSIDE: &str = "_fed_inside";

/// As [`FED_INSIDE`], for a tensor that the plan fetches.
pub const FETCHED_INSIDE: &str = "_fetched_inside";
