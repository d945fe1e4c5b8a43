//! The counters of seeded random ops, which a checkpoint holds beside the variables so that training resumes exactly.

use std::sync::Arc;

use super::checkpoint::{Checkpoint, Contents};
use base::error::{Result, ensure};
use base::tensor::{DType, Tensor};
use graph::VariableKey;

/// What goes before an op's seeds and path in the name of its counter.
const PREFIX: &str = "_random_counter/";

/// An unseeded op has other numbers in each state, so its counter means nothing in another.
fn saved_name(key: &str) -> Option<String> {
    match VariableKey::parse(key) {
        VariableKey::RandomCounter([seed, seed2], path) if [seed, seed2] != [0, 0] => {
            Some(format!("{PREFIX}{seed}/{seed2}/{path}"))
        }
        _ => None,
    }
}

/// The inverse of [`saved_name`].
pub fn key_of(name: &[u8]) -> Option<String> {
    let (seed, rest) = str::from_utf8(name).ok()?.strip_prefix(PREFIX)?.split_once('/')?;
    let (seed2, path) = rest.split_once('/')?;
    Some(VariableKey::RandomCounter([seed.parse().ok()?, seed2.parse().ok()?], path).spelled())
}

pub fn is_saved(key: &str) -> bool {
    saved_name(key).is_some()
}

/// Adds the counters that are among `variables`.
pub fn write(variables: &[(Arc<str>, Tensor)], contents: &mut Contents) -> Result<()> {
    for (key, value) in variables {
        if let Some(name) = saved_name(key) {
            contents.insert(name.as_bytes(), value)?;
        }
    }
    Ok(())
}

pub fn read(checkpoint: &mut Checkpoint<'_>) -> Result<Vec<(Arc<str>, Tensor)>> {
    let found: Vec<_> = checkpoint.names().filter_map(|name| Some((name.to_vec(), key_of(name)?))).collect();
    let mut counters = Vec::new();
    for (name, key) in found {
        let value = checkpoint.read(&name, "")?;
        let is_count = value.dtype() == DType::I64 && value.shape().is_empty();
        ensure!(is_count, Format, "the counter \"{}\" is no int64 scalar", String::from_utf8_lossy(&name));
        counters.push((key.into(), value));
    }
    Ok(counters)
}
