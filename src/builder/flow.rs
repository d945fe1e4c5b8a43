//! Loops, branches and functions, whose bodies simply use outer values.
//!
//! In a body, whatever has an effect runs, and each variable sees its reads and writes in the order that they were added.

use std::sync::Arc;

use super::blocks::{Construct, OpenBlock};
use super::{Builder, Value};
use crate::infer::Type;
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use graph::{Attrs, Function};

impl Builder<'_> {
    /// Runs `body` on `initial`, and then on its own results, while `cond` holds. It gives the last values.
    ///
    /// The closures see the shapes that the variables start with. If those change, use [`Builder::while_loop_typed`].
    pub fn while_loop(
        &mut self,
        initial: &[Value],
        cond: impl FnOnce(&mut Self, &[Value]) -> Result<Value>,
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        self.while_loop_typed(initial, &self.first_types(initial)?, cond, body)
    }

    /// As [`Builder::while_loop`], with the types that the variables have on every trip.
    pub fn while_loop_typed(
        &mut self,
        initial: &[Value],
        types: &[Type],
        cond: impl FnOnce(&mut Self, &[Value]) -> Result<Value>,
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        self.atomically(|b| {
            let variables = b.begin_while_typed(initial, types)?;
            let go_on = cond(b, &variables)?;
            b.while_condition(go_on)?;
            let next = body(b, &variables)?;
            b.end_block("", &next).map(|(_, outputs)| outputs)
        })
    }

    /// Runs `then` if `condition` holds, else `otherwise`, and gives its results.
    pub fn cond(
        &mut self,
        condition: Value,
        then: impl FnOnce(&mut Self) -> Result<Vec<Value>>,
        otherwise: impl FnOnce(&mut Self) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        self.atomically(|b| {
            b.begin_cond(condition)?;
            let results = then(b)?;
            b.next_branch(&results)?;
            let results = otherwise(b)?;
            b.end_block("", &results).map(|(_, outputs)| outputs)
        })
    }

    /// Runs the one of `count` branches that the int32 `index` chooses, or the last if it is out of range. `branch` is
    /// called with the number of each.
    pub fn case(
        &mut self,
        index: Value,
        count: usize,
        mut branch: impl FnMut(&mut Self, usize) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        ensure!(count > 0, InvalidArgument, "a case needs at least one branch");
        self.atomically(|b| {
            b.begin_case(index)?;
            for number in 0..count - 1 {
                let results = branch(b, number)?;
                b.next_branch(&results)?;
            }
            let results = branch(b, count - 1)?;
            b.end_block("", &results).map(|(_, outputs)| outputs)
        })
    }

    /// Builds a function. The outer values that `body` uses are given back: they are its arguments after `params`.
    pub fn function(
        &mut self,
        name: &str,
        params: &[Type],
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<(Arc<Function>, Vec<Value>)> {
        self.atomically(|b| {
            let params = b.open(Construct::Function, Vec::new(), params)?;
            let results = body(b, &params)?;
            b.close_arm(&results)?;
            let block = b.innermost(&[Construct::Function], "function")?;
            let function = block.function(name.into(), 0, &[])?;
            let captures = block.captures.iter().map(|capture| capture.0).collect();
            b.context.blocks.pop();
            Ok((function, captures))
        })
    }

    /// Copies the nodes that a function needs here, on `args`. It gives the copy of each node by its id, in which a
    /// parameter is its argument, and the results.
    pub fn inline(&mut self, function: &Function, args: &[Value]) -> Result<(Vec<Option<Value>>, Vec<Value>)> {
        let name = &function.name;
        let params = function.params.len();
        let graph = &function.graph;
        ensure!(args.len() == params, Graph, "function \"{name}\" takes {params} arguments, not {}", args.len());
        let mut copies = vec![None; graph.len()];
        for (param, &arg) in function.params.iter().zip(args) {
            copies[param.index()] = Some(arg);
        }
        let at = |copies: &[Option<Value>], port: &graph::Port| {
            copies[port.node.index()].map(|copy| if port.index == 0 { copy } else { copy.output(port.index as usize) })
        };
        self.atomically(|b| {
            for id in function.order(|node| ops::find(&node.op).is_some_and(|op| op.writes))? {
                if copies[id.index()].is_none() {
                    let inputs: Vec<_> = graph[id].inputs.iter().filter_map(|port| at(&copies, port)).collect();
                    let controls: Vec<_> = graph[id].controls.iter().filter_map(|id| copies[id.index()]).collect();
                    copies[id.index()] = Some(b.copy(&graph[id], &inputs, &controls)?);
                }
            }
            Ok(())
        })?;
        let results = function.results.iter().filter_map(|port| at(&copies, port)).collect();
        Ok((copies, results))
    }

    fn first_types(&self, initial: &[Value]) -> Result<Vec<Type>> {
        initial.iter().map(|&value| Ok(self.ty(value)?.read().varying())).collect()
    }

    fn read_all(&mut self, values: &[Value]) -> Result<Vec<Value>> {
        values.iter().map(|&value| self.read(value)).collect()
    }

    /// Opens a loop, and gives its variables. The condition comes next, then [`Builder::while_condition`], the body,
    /// and [`Builder::end_block`].
    pub fn begin_while(&mut self, initial: &[Value]) -> Result<Vec<Value>> {
        self.begin_while_typed(initial, &self.first_types(initial)?)
    }

    fn begin_while_typed(&mut self, initial: &[Value], types: &[Type]) -> Result<Vec<Value>> {
        ensure!(
            initial.len() == types.len(),
            InvalidArgument,
            "{} variables have {} types",
            initial.len(),
            types.len()
        );
        self.atomically(|b| {
            let initial = b.read_all(initial)?;
            b.open(Construct::While, initial, types)
        })
    }

    /// Ends the open loop's condition, which is a bool of one element, and begins its body.
    pub fn while_condition(&mut self, condition: Value) -> Result<()> {
        let block = self.innermost(&[Construct::While], "loop")?;
        ensure!(block.arms.is_empty(), InvalidArgument, "the loop has its condition already");
        self.atomically(|b| {
            let condition = b.choice(condition, DType::Bool)?;
            b.close_arm(&[condition])
        })
    }

    /// Opens the branch that runs if `condition` holds. [`Builder::next_branch`] begins the other.
    pub fn begin_cond(&mut self, condition: Value) -> Result<()> {
        self.atomically(|b| {
            let choice = b.choice(condition, DType::Bool)?;
            b.open(Construct::If, vec![choice], &[]).map(drop)
        })
    }

    /// Opens the first of the branches that the int32 `index` chooses between.
    pub fn begin_case(&mut self, index: Value) -> Result<()> {
        self.atomically(|b| {
            let choice = b.choice(index, DType::I32)?;
            b.open(Construct::Case, vec![choice], &[]).map(drop)
        })
    }

    fn choice(&mut self, value: Value, want: DType) -> Result<Value> {
        let ty = self.ty(value)?.read();
        let node = self.look().node(value)?;
        let is_one = ty.shape.sizes().is_none_or(|sizes| sizes.iter().all(|&size| size == 1 || size < 0));
        ensure!(ty.dtype.is_none_or(|dtype| dtype == want), DType, "{node} is {ty}, but a choice must be {want}");
        ensure!(is_one, Shape, "{node} is {ty}, but a choice must be one element");
        let value = self.read(value)?;
        if ty.shape.rank() == Some(0) {
            return Ok(value);
        }
        // To `If` and `While`, any other tensor is true when it is not empty.
        self.generated(|b| {
            let no_axes = b.sizes(&[])?;
            b.call("Reshape", &[value, no_axes])
        })
    }

    /// Ends the open branch with these results, and begins the next.
    pub fn next_branch(&mut self, results: &[Value]) -> Result<()> {
        let block = self.innermost(&[Construct::If, Construct::Case], "cond or case")?;
        ensure!(
            block.kind == Construct::Case || block.arms.is_empty(),
            InvalidArgument,
            "a cond has only two branches"
        );
        self.atomically(|b| {
            let results = b.read_all(results)?;
            b.close_arm(&results)
        })
    }

    fn innermost(&self, kinds: &[Construct], what: &str) -> Result<&OpenBlock> {
        match self.context.blocks.last() {
            Some(block) if kinds.contains(&block.kind) => Ok(block),
            _ => bail!(InvalidArgument, "no {what} is open, or another block inside it still is"),
        }
    }

    /// Ends the open loop with its variables' next values, or the last branch with its results, and adds the node
    /// under `name`. It gives the node and its outputs. If it fails, the block is still open.
    pub fn end_block(&mut self, name: &str, results: &[Value]) -> Result<(Value, Vec<Value>)> {
        let block = self.innermost(&[Construct::While, Construct::If, Construct::Case], "loop or branch")?;
        let kind = block.kind;
        let own = block.own;
        let count = results.len();
        ensure!(kind != Construct::While || !block.arms.is_empty(), InvalidArgument, "the loop has no condition yet");
        ensure!(
            kind != Construct::While || own == count,
            Graph,
            "the loop has {own} variables, but its body gives {count}"
        );
        ensure!(kind != Construct::If || !block.arms.is_empty(), InvalidArgument, "the cond has only one branch yet");
        self.atomically(|b| {
            let results = b.read_all(results)?;
            b.close_arm(&results)?;
            let Some(block) = b.context.blocks.pop() else { bail!(Internal, "the block is gone") };
            let added = b.add_block(name, &block);
            if added.is_err() {
                b.context.blocks.push(block);
            }
            let node = added?;
            Ok((node, (0..count).map(|index| node.output(index)).collect()))
        })
    }

    fn add_block(&mut self, name: &str, block: &OpenBlock) -> Result<Value> {
        let function = |name: &str, arm, more: &[_]| block.function(name.into(), arm, more);
        let (op, attrs) = match block.kind {
            Construct::While => {
                let unchanged: Vec<_> = block.captures.iter().map(|(_, param)| param.output(0)).collect();
                let attrs = Attrs::new().with("cond", function("cond", 0, &[])?);
                ("While", attrs.with("body", function("body", 1, &unchanged)?))
            }
            Construct::If => {
                let attrs = Attrs::new().with("then_branch", function("then", 0, &[])?);
                ("If", attrs.with("else_branch", function("else", 1, &[])?))
            }
            Construct::Case | Construct::Function => {
                let branches = (0..block.arms.len()).map(|arm| function("branch", arm, &[]));
                ("Case", Attrs::new().with("branches", branches.collect::<Result<Vec<_>>>()?))
            }
        };
        let inputs: Vec<_> =
            block.inputs.iter().copied().chain(block.captures.iter().map(|capture| capture.0)).collect();
        self.after(&block.controls, |b| b.op_named(name, op, &inputs, attrs))
    }

    /// Drops the innermost loop or branch, with all that was added to it.
    pub fn abandon_block(&mut self) -> Result<()> {
        self.innermost(&[Construct::While, Construct::If, Construct::Case], "loop or branch")?;
        self.context.blocks.pop();
        let depth = self.depth();
        self.context.scopes.retain(|scope| scope.depth <= depth);
        Ok(())
    }
}
