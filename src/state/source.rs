//! What a plan computes.

use std::sync::Arc;

use super::programs::ProgramCache;
use super::{Model, TRAINABLE_VARIABLES};
use base::error::{Result, ensure};
use compiler::Options;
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

impl Model {
    /// The programs of `source`, which plans with the same source and options share.
    pub(super) fn programs(&self, source: &dyn Source, inputs: usize, options: Options) -> Result<Arc<ProgramCache>> {
        self.program_caches().get_or_make((source.identity(), inputs, options), || {
            let function = source.function(self, inputs)?;
            ops::check_attr_names(function.graph.all_nodes())?;
            let function = graph::structure(function)?;
            function.graph.check_size()?;
            let feeds = function.params.len();
            ensure!(feeds == inputs, InvalidArgument, "the plan takes {feeds} inputs, not {inputs}");
            let trainable = self.collections.get(TRAINABLE_VARIABLES).into_iter().flatten();
            let trainable = trainable.map(|port| self.graph[port.node].variable_key().into()).collect();
            Ok(ProgramCache::new(function, options, self.constants.clone(), trainable))
        })
    }
}
