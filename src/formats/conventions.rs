//! The names that TensorFlow gives to the files, signatures and collections of a SavedModel.

/// The names that a SavedModel's graph may have in its folder.
pub const MODEL_FILES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];

/// The prefix of a SavedModel's checkpoint.
pub const VARIABLES: &str = "variables/variables";

/// The tag of the meta graph that serves a model.
pub const SERVE: &str = "serve";

/// The signatures that only name an op.
pub const INIT_SIGNATURE: &str = "__saved_model_init_op";
pub const TRAIN_SIGNATURE: &str = "__saved_model_train_op";

/// The collections that name the init op in older files, the preferred one first.
pub const INIT_COLLECTIONS: [&str; 2] = ["saved_model_main_op", "legacy_init_op"];

/// Whether the messages in the collection of this name describe variables.
pub fn holds_variables(collection: &str) -> bool {
    collection.ends_with("variables") || collection == "global_step"
}
