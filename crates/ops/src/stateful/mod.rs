//! The ops that handle scopes, variables and lists.

pub mod arrays;
pub mod flow;
pub mod frames;
pub mod optimisers;
pub mod scoped;
pub mod tensor_lists;
pub mod variables;
