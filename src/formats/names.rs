//! Names that TensorFlow accepts.

use std::sync::Arc;

use foldhash::HashMap;

use graph::{Graph, Port};

/// Hands out names, each once.
#[derive(Default)]
pub struct NamePool {
    /// Each name that is taken, with the last suffix that was tried on it.
    taken: HashMap<Arc<str>, usize>,
}

impl NamePool {
    /// A legal name for each node, and the pool that knows them. A name that is legal already stays.
    pub fn for_nodes(graph: &Graph) -> (Vec<Arc<str>>, Self) {
        let kept = graph.iter().map(|(_, node)| &node.name).filter(|name| is_legal(name));
        let mut pool = Self { taken: kept.map(|name| (name.clone(), 0)).collect() };
        // Without its suffix, a node named `x:0` is still found as `x:0`.
        let mut rename = |name: &str| pool.fresh(&legalise(name.strip_suffix(":0").unwrap_or(name), "./->"));
        let names = graph.iter().map(|(_, it)| if is_legal(&it.name) { it.name.clone() } else { rename(&it.name) });
        (names.collect(), pool)
    }

    /// `wanted`, or it with a number that makes it new.
    pub fn fresh(&mut self, wanted: &str) -> Arc<str> {
        let mut name: Arc<str> = wanted.into();
        while self.taken.contains_key(&name) {
            let suffix = self.taken.entry(wanted.into()).or_default();
            *suffix += 1;
            name = format!("{wanted}_{suffix}").into();
        }
        self.taken.insert(name.clone(), 0);
        name
    }
}

/// A tensor as a meta graph names it, given the name of each node.
pub fn tensor_name(names: &[Arc<str>], port: Port) -> String {
    format!("{}:{}", names[port.node.index()], port.index)
}

fn is_legal(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '.')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_./->".contains(letter))
}

/// Starts with a letter or a digit, and has `_` for every other character that is not among `also`.
pub fn legalise(name: &str, also: &str) -> String {
    let start = if name.starts_with(|first: char| first.is_ascii_alphanumeric()) { "" } else { "n" };
    let legal = |letter: char| if letter.is_ascii_alphanumeric() || also.contains(letter) { letter } else { '_' };
    start.chars().chain(name.chars().map(legal)).collect()
}
