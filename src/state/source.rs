//! What a plan computes.

use std::sync::Arc;

use super::chunks::Chunking;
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

    /// The count of its inputs, if some of them arrive in chunks.
    fn streamed_inputs(&self) -> Option<usize> {
        None
    }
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

/// The function in the form that is lowered: structured, and without the needless work in its calls.
pub(super) fn runnable(function: Function) -> Result<Function> {
    ops::check_attr_names(function.graph.all_nodes().filter(|node| node.op.flow().is_some()))?;
    let function = graph::structure(function)?;
    function.graph.check_size()?;
    let function = ops::prune_calls(function)?;
    ops::check_attr_names(function.graph.all_nodes())?;
    Ok(function)
}

impl Model {
    /// The programs of `source`, which plans with the same source and options share.
    pub(super) fn programs(&self, source: &dyn Source, inputs: usize, options: Options) -> Result<Arc<ProgramCache>> {
        let identity = source.identity();
        self.program_caches().get_or_make((identity.clone(), inputs, options), || {
            let function = runnable(source.function(self, inputs)?)?;
            let feeds = function.params.len();
            ensure!(feeds == inputs, InvalidArgument, "the plan takes {feeds} inputs, not {inputs}");
            let trainable = self.collections.get(TRAINABLE_VARIABLES).into_iter().flatten();
            let trainable = trainable.map(|port| self.graph[port.node].variable_key().into()).collect();
            let chunking = Chunking::of(&function, &identity);
            // A stream is made from loops that have been rewritten.
            let options = Options { optimise: options.optimise || chunking.is_some(), ..options };
            Ok(ProgramCache::new(function, options, self.constants.clone(), trainable, chunking))
        })
    }
}
