//! The ops that handle scopes, variables and lists.

pub mod flow;
pub mod lists;
pub mod variables;

use super::lower::{Item, Items};
use crate::error::Result;

/// The result of a rule that has one output.
pub fn one(item: Item) -> Result<Items> {
    Ok([item].into())
}
