//! Loops and branches over scopes, as While and If nodes.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;

use super::convert::{Converter, Role, Unit};
use super::draft::{Capture, Draft, passed_on};
use super::{Arg, Table};
use crate::state::{Model, Source, State};
use base::error::{Result, bail};
use graph::annotations::ONE_ELEMENT;
use graph::{Attrs, Function, Port};

/// How scopes run. A [`Plan`](crate::Plan) of it takes the variables `(0, e)` as its inputs and gives them back, and
/// leaves them in the variable space.
///
/// A condition's predicate is output 0 of its last node: one element, true when it is not zero. The other scopes may
/// read the condition's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logic {
    /// Tests, runs the body, and tests again. A variable may change its shape between trips, but not its dtype.
    While {
        /// The scope that tests.
        cond: i32,
        /// The scope that repeats.
        body: i32,
    },
    /// Runs the chosen branch only. One that has no return yields its last node's outputs.
    If {
        /// The scope that chooses.
        cond: i32,
        /// The scope for a true predicate.
        then_scope: i32,
        /// The scope for a false one.
        else_scope: i32,
    },
    /// Runs one scope straight through, as a branch.
    Once {
        /// That scope.
        scope: i32,
    },
}

impl Logic {
    /// What libnd4j means by a logic number and a list of scopes, all of which must exist in `state`: 0 is a while of
    /// condition and body, 20 is an if of condition, false branch and true branch, and 10 runs nothing.
    pub fn numbered(state: &State, number: i32, scopes: &[i32]) -> Result<Option<Self>> {
        let logic = match (number, scopes) {
            (0, &[cond, body]) => Some(Self::While { cond, body }),
            (20, &[cond, else_scope, then_scope]) => Some(Self::If { cond, then_scope, else_scope }),
            (10, _) => None,
            (0, _) => bail!(InvalidArgument, "a while takes 2 scopes (condition, body), not {}", scopes.len()),
            (20, _) => bail!(InvalidArgument, "an if takes 3 scopes (condition, false, true), not {}", scopes.len()),
            _ => bail!(Unsupported, "there is no logic number {number}; 0 is while, 20 is if, and 10 checks scopes"),
        };
        scopes.iter().try_for_each(|&scope| state.scopes().size(scope).map(drop))?;
        Ok(logic)
    }

    /// Fails unless `state` has its scopes.
    pub fn check(self, state: &State) -> Result<()> {
        state.scopes().read(|table| self.check_in(table))
    }

    pub(super) fn check_in(self, table: &Table) -> Result<()> {
        let scopes = match self {
            Self::While { cond, body } => vec![cond, body],
            Self::If { cond, then_scope, else_scope } => vec![cond, then_scope, else_scope],
            Self::Once { scope } => vec![scope],
        };
        scopes.into_iter().try_for_each(|scope| table.nodes(scope).map(drop))
    }

    /// Adds it to `draft` as the node `name`, and gives what the variables end as.
    pub(super) fn add(self, from: &mut Converter, draft: &mut Draft, name: &str, inputs: &[Port]) -> Result<Vec<Port>> {
        let count = inputs.len();
        match self {
            Self::Once { scope } => from.unit(scope, count, Role::Branch)?.call(draft, inputs, &HashMap::default()),
            Self::While { cond, body } => {
                let body = from.unit(body, count, Role::Body)?;
                let lent = lent(from.table, cond, &[&body]);
                let cond = from.unit(cond, count, Role::Condition(lent.clone()))?;
                repeat(draft, name, inputs, &cond, &lent, &body)
            }
            Self::If { cond, then_scope, else_scope } => {
                let then_unit = from.unit(then_scope, count, Role::Branch)?;
                let else_unit = from.unit(else_scope, count, Role::Branch)?;
                let lent = lent(from.table, cond, &[&then_unit, &else_unit]);
                let cond = from.unit(cond, count, Role::Condition(lent.clone()))?;
                choose(draft, name, inputs, &cond, &lent, [&then_unit, &else_unit])
            }
        }
    }
}

impl fmt::Display for Logic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::While { cond, body } => write!(f, "while scope {cond} do scope {body}"),
            Self::If { cond, then_scope, else_scope } => {
                write!(f, "if scope {cond} then scope {then_scope} else scope {else_scope}")
            }
            Self::Once { scope } => write!(f, "run scope {scope}"),
        }
    }
}

impl Source for Logic {
    fn identity(&self) -> String {
        self.to_string()
    }

    fn function(&self, model: &Model, inputs: usize) -> Result<Function> {
        let (table, name) = (Table::of(model), self.to_string());
        let mut draft = Draft::new(name.clone(), inputs, &[])?;
        let variables = draft.variables.clone();
        let results = self.add(&mut Converter::new(table), &mut draft, &name, &variables)?;
        if let Some(Capture { arg, reader }) = draft.captures.first() {
            let [here, there] = [*reader, arg.id].map(|node| table.owner(node).unwrap_or_default());
            bail!(
                Graph,
                "node {reader} of scope {here} reads {arg}, but scope {there} is not its condition or around it"
            );
        }
        for (index, &result) in results.iter().enumerate() {
            draft.write(&name, "AssignVariableOp", &table.key(Arg::variable(index as i32)), result)?;
        }
        Ok(draft.finish(results))
    }
}

/// The outputs of the nodes of scope `cond` that `readers` read, in order.
fn lent(table: &Table, cond: i32, readers: &[&Unit]) -> Vec<Arg> {
    let read = readers.iter().flat_map(|unit| &unit.captures).map(|capture| capture.arg);
    let mut lent: Vec<Arg> = read.filter(|arg| table.owner(arg.id) == Some(cond)).collect();
    lent.sort_unstable();
    lent.dedup();
    lent
}

/// The captures of `units` that the condition does not lend, each once.
fn from_outside(units: &[&Unit], lent: &[Arg]) -> Vec<Capture> {
    let all = units.iter().flat_map(|unit| &unit.captures).copied();
    let mut outside: Vec<Capture> = all.filter(|capture| lent.binary_search(&capture.arg).is_err()).collect();
    outside.sort_by_key(|capture| capture.arg);
    outside.dedup_by_key(|capture| capture.arg);
    outside
}

/// What a condition lends, by argument, given its results.
fn lent_ports(lent: &[Arg], answer: &[Port]) -> HashMap<Arg, Port> {
    lent.iter().copied().zip(answer[1..].iter().copied()).collect()
}

/// A While's body cannot see into its condition. If the condition is repeatable, the body runs it again, which the
/// compiler shares with the test. If not, it runs before the loop and at the end of each trip, and its results are
/// more variables.
fn repeat(draft: &mut Draft, name: &str, inputs: &[Port], cond: &Unit, lent: &[Arg], body: &Unit) -> Result<Vec<Port>> {
    let (count, outside, none) = (inputs.len(), from_outside(&[cond, body], lent), HashMap::default());
    let rotated = !lent.is_empty() && !cond.repeatable;
    let mut starts = inputs.to_vec();
    if rotated {
        starts.extend(cond.call(draft, inputs, &none)?);
    }
    let scope = |unit: &Unit| Draft::new(unit.function.name.clone(), starts.len(), &outside);
    let answer = |scope: &mut Draft| match scope.variables.clone() {
        variables if rotated => Ok(variables[count..].to_vec()),
        variables => cond.call(scope, &variables, &none),
    };

    let mut test = scope(cond)?;
    let predicate = answer(&mut test)?[0];

    let mut trip = scope(body)?;
    let borrowed = if lent.is_empty() { none.clone() } else { lent_ports(lent, &answer(&mut trip)?) };
    let variables = trip.variables[..count].to_vec();
    let mut ends = body.call(&mut trip, &variables, &borrowed)?;
    ends.truncate(count);
    if rotated {
        ends.extend(cond.call(&mut trip, &ends, &none)?);
    }
    ends.extend(trip.captured(&outside)?);
    let trip = Arc::new(trip.finish(ends));

    starts.extend(draft.captured(&outside)?);
    let attrs = Attrs::new().with("cond", Arc::new(test.finish(vec![predicate]))).with("body", trip.clone());
    let node = draft.add(name, "While", &starts, attrs.with(ONE_ELEMENT, true))?;
    Ok((0..count).map(|k| if passed_on(&trip, k) == Some(k) { inputs[k] } else { node.output(k) }).collect())
}

/// A variable that only one branch makes does not outlast it.
fn choose(
    draft: &mut Draft,
    name: &str,
    inputs: &[Port],
    cond: &Unit,
    lent: &[Arg],
    arms: [&Unit; 2],
) -> Result<Vec<Port>> {
    let outside = from_outside(&arms, lent);
    let valid = arms.iter().filter(|unit| !unit.invalid);
    let count = valid.map(|unit| unit.function.results.len()).min().unwrap_or(inputs.len());
    let arm = |unit: &Unit| -> Result<Arc<Function>> {
        let mut arm = Draft::new(unit.function.name.clone(), inputs.len() + lent.len(), &outside)?;
        let variables = arm.variables.clone();
        let (variables, borrowed) = variables.split_at(inputs.len());
        let mut ends = unit.call(&mut arm, variables, &lent.iter().copied().zip(borrowed.iter().copied()).collect())?;
        if let Some(&last) = ends.last() {
            ends.resize(count, last);
        }
        Ok(Arc::new(arm.finish(ends)))
    };
    let (then_arm, else_arm) = (arm(arms[0])?, arm(arms[1])?);

    let answer = cond.call(draft, inputs, &HashMap::default())?;
    let args = [inputs, &answer[1..], &draft.captured(&outside)?].concat();
    let attrs = Attrs::new().with("then_branch", then_arm.clone()).with("else_branch", else_arm.clone());
    let node = draft.add(name, "If", &[&answer[..1], &args].concat(), attrs.with(ONE_ELEMENT, true))?;
    let same = |k| passed_on(&then_arm, k).filter(|&param| passed_on(&else_arm, k) == Some(param));
    Ok((0..count).map(|k| same(k).map_or(node.output(k), |param| args[param])).collect())
}
