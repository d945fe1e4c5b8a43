//! The model that a command works on.

use std::path::PathBuf;

use graphstate::{Plan, Request, State, formats};

use crate::{Result, terminal};

#[derive(clap::Args)]
pub struct ModelOptions {
    /// An ONNX model, a GraphDef (binary or text), a .meta file or its prefix, or the folder of a SavedModel, of its versions or of checkpoints
    model: PathBuf,
    /// The tags of the SavedModel's meta graph [default: the only one, else serve]
    #[arg(long, value_delimiter = ',', value_name = "TAG,...")]
    tags: Vec<String>,
    /// Runs this node first, such as the one that initialises the variables
    #[arg(long, value_name = "NODE")]
    init: Vec<String>,
    /// Then gives the variables their values in this checkpoint, or in the latest one of this folder
    #[arg(long, value_name = "PREFIX")]
    checkpoint: Option<PathBuf>,
}

impl ModelOptions {
    pub fn load(&self) -> Result<State> {
        terminal::busy("loading", || {
            let state = State::new();
            let tags = strs(&self.tags);
            state.import(formats::read_path(&self.model, Some(&tags[..]).filter(|tags| !tags.is_empty()))?)?;
            for node in &self.init {
                Plan::new(&state, Request::new().target(node)).run(&[])?;
            }
            if let Some(prefix) = &self.checkpoint {
                state.restore_checkpoint(prefix)?;
            }
            Ok(state)
        })
    }
}

pub fn strs(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}
