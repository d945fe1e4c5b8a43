//! The kinds of variable that a state holds, and how each is spelled as a key.

use std::fmt;

/// What a key means. Users' names hold no NUL, so the library's own keys start with one.
///
/// The spelling of `Numbered` is in stored files, as the `shared_name` of the variables that a scope layer reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VariableKey<'a> {
    /// A variable of the graph, or a named external variable.
    Named(&'a str),
    /// A scope's value by id and index: an external variable if the id is negative, and else a record of the last run.
    Numbered(i32, i32),
    /// The next value of the input of this name.
    FedBack(&'a str),
    /// What a stream keeps under this name. The number tells one plan's stream from another's.
    Past(u64, &'a str),
    /// How many blocks a random op has drawn. Its seeds and its path tell the op from all others.
    RandomCounter([i64; 2], &'a str),
    /// What the state's unseeded random ops take their seeds from.
    Entropy,
    /// The lookup table of this name.
    Table(&'a str),
    /// The content of the file of this name, which a state has only while it runs a model's init op.
    Asset(&'a str),
}

const FED_BACK: &str = "\0fed ";
const RANDOM_COUNTER: &str = "\0random ";
const PAST: &str = "\0past ";
const ENTROPY: &str = "\0entropy";
const TABLE: &str = "\0table ";
const ASSET: &str = "\0asset ";

impl<'a> VariableKey<'a> {
    /// The inverse of [`VariableKey::spelled`].
    pub fn parse(key: &'a str) -> Self {
        let numbered = || {
            let (id, index) = key.strip_prefix("\0(")?.strip_suffix(')')?.split_once(',')?;
            Some(Self::Numbered(id.parse().ok()?, index.parse().ok()?))
        };
        let counter = || {
            let (seeds, path) = key.strip_prefix(RANDOM_COUNTER)?.strip_prefix('[')?.split_once("] ")?;
            let (seed, seed2) = seeds.split_once(", ")?;
            Some(Self::RandomCounter([seed.parse().ok()?, seed2.parse().ok()?], path))
        };
        let past = || {
            let (owner, name) = key.strip_prefix(PAST)?.split_once(' ')?;
            Some(Self::Past(owner.parse().ok()?, name))
        };
        if let Some(input) = key.strip_prefix(FED_BACK) {
            Self::FedBack(input)
        } else if let Some(name) = key.strip_prefix(TABLE) {
            Self::Table(name)
        } else if let Some(name) = key.strip_prefix(ASSET) {
            Self::Asset(name)
        } else if key == ENTROPY {
            Self::Entropy
        } else {
            numbered().or_else(counter).or_else(past).unwrap_or(Self::Named(key))
        }
    }

    /// The key in a state's variables.
    pub fn spelled(self) -> String {
        match self {
            Self::Named(name) => name.into(),
            Self::Numbered(id, index) => format!("\0({id},{index})"),
            Self::FedBack(input) => [FED_BACK, input].concat(),
            Self::RandomCounter(seeds, path) => format!("{RANDOM_COUNTER}{seeds:?} {path}"),
            Self::Past(owner, name) => format!("{PAST}{owner} {name}"),
            Self::Entropy => ENTROPY.into(),
            Self::Table(name) => [TABLE, name].concat(),
            Self::Asset(name) => [ASSET, name].concat(),
        }
    }

    /// Whether runs only write it, so that it cannot lose an update.
    pub fn is_record(self) -> bool {
        matches!(self, Self::Numbered(0.., _))
    }

    /// Whether having no value is a state of its own, rather than a wait for an initialiser.
    pub fn starts_unset(self) -> bool {
        !matches!(self, Self::Named(_))
    }
}

/// What users know the variable as.
impl fmt::Display for VariableKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) | Self::FedBack(name) | Self::Past(_, name) | Self::Table(name) | Self::Asset(name) => {
                f.write_str(name)
            }
            Self::Numbered(id, index) => write!(f, "({id},{index})"),
            Self::RandomCounter(seeds, path) => write!(f, "random {seeds:?} {path}"),
            Self::Entropy => f.write_str("entropy"),
        }
    }
}
