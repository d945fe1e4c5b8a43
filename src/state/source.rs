//! What a plan computes.

use super::Model;
use base::error::Result;
use graph::Function;

/// Says what a plan computes. Each way in has its own.
pub trait Source: Send + Sync {
    /// Equal for sources that give the same function, so that their plans share programs.
    fn identity(&self) -> String;

    /// The function in `model`, for a run with this many inputs. A parameter's attributes `T` and `shape`, where it has
    /// them, say what it accepts.
    fn function(&self, model: &Model, inputs: usize) -> Result<Function>;
}

/// A function that is no part of the graph. Its plans share no programs.
impl Source for Function {
    fn identity(&self) -> String {
        format!("function {}", super::fresh_id())
    }

    fn function(&self, _: &Model, _: usize) -> Result<Function> {
        Ok(self.clone())
    }
}
