//! Loops and branches over scopes, as While and If nodes.

use std::sync::Arc;

use foldhash::HashMap;

use super::convert::{Converter, ScopeFunction, ScopeRole};
use super::function_builder::{Capture, FunctionBuilder, passed_on};
use super::{Arg, Logic, ScopeTable};
use crate::state::{Model, Source};
use base::error::{Result, bail};
use base::sort::ColdSort;
use graph::annotations::ONE_ELEMENT;
use graph::{Attrs, Function, Port};

impl Logic {
    /// Adds it to `builder` as the node `name`, and gives what the variables end as.
    pub(super) fn add(
        self,
        converter: &mut Converter,
        builder: &mut FunctionBuilder,
        name: &str,
        inputs: &[Port],
    ) -> Result<Vec<Port>> {
        let count = inputs.len();
        match self {
            Self::Once { scope } => {
                converter.function_of(scope, count, ScopeRole::Branch)?.call(builder, inputs, &HashMap::default())
            }
            Self::While { cond, body } => {
                let body = converter.function_of(body, count, ScopeRole::Body)?;
                let exports = exports_of(converter.table, cond, &[&body]);
                let cond = converter.function_of(cond, count, ScopeRole::Condition(exports.clone()))?;
                add_while(builder, name, inputs, &cond, &exports, &body)
            }
            Self::If { cond, then_scope, else_scope } => {
                let then_function = converter.function_of(then_scope, count, ScopeRole::Branch)?;
                let else_function = converter.function_of(else_scope, count, ScopeRole::Branch)?;
                let exports = exports_of(converter.table, cond, &[&then_function, &else_function]);
                let cond = converter.function_of(cond, count, ScopeRole::Condition(exports.clone()))?;
                add_if(builder, name, inputs, &cond, &exports, [&then_function, &else_function])
            }
        }
    }
}

impl Source for Logic {
    fn identity(&self) -> String {
        self.to_string()
    }

    fn function(&self, model: &Model, inputs: usize) -> Result<Function> {
        let table = ScopeTable::of(model);
        let name = self.to_string();
        let mut builder = FunctionBuilder::new(name.clone(), inputs, &[])?;
        let variables = builder.variables.clone();
        let results = self.add(&mut Converter::new(table), &mut builder, &name, &variables)?;
        if let Some(Capture { arg, reader }) = builder.captures.first() {
            let [here, there] = [*reader, arg.id].map(|node| table.owner(node).unwrap_or_default());
            bail!(
                Graph,
                "node {reader} of scope {here} reads {arg}, but scope {there} is not its condition or around it"
            );
        }
        for (index, &result) in results.iter().enumerate() {
            builder.write(&name, "AssignVariableOp", &table.key(Arg::variable(index as i32)), result)?;
        }
        Ok(builder.finish(results))
    }
}

/// A condition's exports: the outputs of the nodes of scope `cond` that `readers` read, in order.
fn exports_of(table: &ScopeTable, cond: i32, readers: &[&ScopeFunction]) -> Vec<Arg> {
    let read = readers.iter().flat_map(|converted| &converted.captures).map(|capture| capture.arg);
    let mut exports: Vec<Arg> = read.filter(|arg| table.owner(arg.id) == Some(cond)).collect();
    exports.cold_sort();
    exports.dedup();
    exports
}

/// The captures of `functions` that the condition does not export, each once.
fn from_outside(functions: &[&ScopeFunction], exports: &[Arg]) -> Vec<Capture> {
    let all = functions.iter().flat_map(|converted| &converted.captures).copied();
    let mut outside: Vec<Capture> = all.filter(|capture| exports.binary_search(&capture.arg).is_err()).collect();
    outside.cold_sort_by_key(|capture| capture.arg);
    outside.dedup_by_key(|capture| capture.arg);
    outside
}

/// What a condition exports, by argument, given its results.
fn exported_ports(exports: &[Arg], cond_results: &[Port]) -> HashMap<Arg, Port> {
    exports.iter().copied().zip(cond_results[1..].iter().copied()).collect()
}

/// A While's body cannot see into its condition. If the condition is repeatable, the body runs it again, and the
/// compiler merges the two as common subexpressions. If not, the loop is rotated: the condition runs before it and at
/// the end of each trip, and its results are more variables.
fn add_while(
    builder: &mut FunctionBuilder,
    name: &str,
    inputs: &[Port],
    cond: &ScopeFunction,
    exports: &[Arg],
    body: &ScopeFunction,
) -> Result<Vec<Port>> {
    let count = inputs.len();
    let outside = from_outside(&[cond, body], exports);
    let none = HashMap::default();
    let rotated = !exports.is_empty() && !cond.repeatable;
    let mut starts = inputs.to_vec();
    if rotated {
        starts.extend(cond.call(builder, inputs, &none)?);
    }
    let scope =
        |converted: &ScopeFunction| FunctionBuilder::new(converted.function.name.clone(), starts.len(), &outside);
    let cond_results = |scope: &mut FunctionBuilder| match scope.variables.clone() {
        variables if rotated => Ok(variables[count..].to_vec()),
        variables => cond.call(scope, &variables, &none),
    };

    let mut test = scope(cond)?;
    let predicate = cond_results(&mut test)?[0];

    let mut trip = scope(body)?;
    let exported = if exports.is_empty() { none.clone() } else { exported_ports(exports, &cond_results(&mut trip)?) };
    let variables = trip.variables[..count].to_vec();
    let mut ends = body.call(&mut trip, &variables, &exported)?;
    ends.truncate(count);
    if rotated {
        ends.extend(cond.call(&mut trip, &ends, &none)?);
    }
    ends.extend(trip.capture_all(&outside)?);
    let trip = Arc::new(trip.finish(ends));

    starts.extend(builder.capture_all(&outside)?);
    let attrs = Attrs::new().with("cond", Arc::new(test.finish(vec![predicate]))).with("body", trip.clone());
    let node = builder.add(name, "While", &starts, attrs.with(ONE_ELEMENT, true))?;
    Ok((0..count).map(|k| if passed_on(&trip, k) == Some(k) { inputs[k] } else { node.output(k) }).collect())
}

/// A variable that only one branch makes does not outlast it.
fn add_if(
    builder: &mut FunctionBuilder,
    name: &str,
    inputs: &[Port],
    cond: &ScopeFunction,
    exports: &[Arg],
    arms: [&ScopeFunction; 2],
) -> Result<Vec<Port>> {
    let outside = from_outside(&arms, exports);
    let valid = arms.iter().filter(|converted| !converted.invalid);
    let count = valid.map(|converted| converted.function.results.len()).min().unwrap_or(inputs.len());
    let arm = |converted: &ScopeFunction| -> Result<Arc<Function>> {
        let mut arm = FunctionBuilder::new(converted.function.name.clone(), inputs.len() + exports.len(), &outside)?;
        let variables = arm.variables.clone();
        let (variables, exported) = variables.split_at(inputs.len());
        let mut ends =
            converted.call(&mut arm, variables, &exports.iter().copied().zip(exported.iter().copied()).collect())?;
        if let Some(&last) = ends.last() {
            ends.resize(count, last);
        }
        Ok(Arc::new(arm.finish(ends)))
    };
    let (then_arm, else_arm) = (arm(arms[0])?, arm(arms[1])?);

    let cond_results = cond.call(builder, inputs, &HashMap::default())?;
    let args = [inputs, &cond_results[1..], &builder.capture_all(&outside)?].concat();
    let attrs = Attrs::new().with("then_branch", then_arm.clone()).with("else_branch", else_arm.clone());
    let node = builder.add(name, "If", &[&cond_results[..1], &args].concat(), attrs.with(ONE_ELEMENT, true))?;
    let same = |k| passed_on(&then_arm, k).filter(|&param| passed_on(&else_arm, k) == Some(param));
    Ok((0..count).map(|k| same(k).map_or(node.output(k), |param| args[param])).collect())
}
