//! The gradient of each op, by family.
//!
//! Most rules are [formulas](super::formula). `Mul(x, y) -> g * y, g * x` gives the gradient of each input, with `_`
//! for one that has none. `Op(x) is ...` gives the op's outputs in terms of other ops, which are then differentiated.
//! Beside its parameters a rule can use:
//!
//! | name | meaning |
//! |---|---|
//! | `z`, `z1`... | the node's outputs |
//! | `g`, `g1`... | their gradients; zeros for one that has none |
//! | `has_g`, `has_g1`... | whether they have one |
//! | `so_far`, `has_so_far` | what other nodes have contributed to the first input, which the result must then include |
//! | `source` | a name for this request's gradient TensorArrays |

mod arrays;
mod einsum;
mod elementwise;
mod linalg;
mod lists;
mod networks;
pub mod none;
mod reductions;
mod saved;

use std::sync::Arc;

use foldhash::HashMap;

use super::formula::{Clause, Evaluated, Evaluator, Resolver, formula, unbroadcast};
use super::scopes;
use super::site::{Gradients, NativeRule, RuleSite};
use super::sweep::Tape;
use crate::builder::{Builder, Value};
use base::error::{Result, bail, ensure};
use base::process::Lazy;
use base::tensor::DType;
use graph::{Attr, Node};

/// How the library treats an op that lies between a result and a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// It has a gradient.
    Differentiable,
    /// Its outputs count as constants: they are discrete, piecewise constant, random or assigned.
    Constant,
    /// Asking for a gradient through it is an error.
    Refused,
}

/// How gradients treat an op, if the library says. Any other op is refused too.
pub fn support(op: &str) -> Option<Support> {
    if RULES.contains_key(op) { Some(Support::Differentiable) } else { none::support(op) }
}

pub fn is_constant(node: &Node) -> bool {
    support(node.custom_gradient().unwrap_or(&node.op)) == Some(Support::Constant)
}

#[derive(Clone, Copy, PartialEq)]
enum FormulaKind {
    /// The inputs broadcast, so each gradient is summed back. Complex inputs and outputs are conjugated.
    Elementwise,
    General,
    /// The formula does not hold for complex numbers.
    Real,
}

enum GradientRule {
    Formula(FormulaKind, Arc<Clause>),
    NativeRule(NativeRule),
}

const FORMULAS: &[(FormulaKind, &[&str])] = &[
    (FormulaKind::Elementwise, elementwise::BROADCASTING),
    (FormulaKind::General, elementwise::OTHERS),
    (FormulaKind::General, reductions::RULES),
    (FormulaKind::General, arrays::RULES),
    (FormulaKind::General, networks::RULES),
    (FormulaKind::General, linalg::RULES),
    (FormulaKind::Real, linalg::FACTORISATIONS),
    (FormulaKind::General, lists::RULES),
];

const CODE: &[&[(&str, NativeRule)]] = &[arrays::VARIADIC, &[("Einsum", einsum::gradient)], scopes::RULES];

static RULES: Lazy<HashMap<&'static str, GradientRule>> = Lazy::new(|| {
    let mut rules = HashMap::default();
    for &(kind, table) in FORMULAS {
        for clause in table.iter().map(|row| Arc::new(Clause::of_table(row))) {
            rules.extend(clause.names.iter().map(|&name| (name, GradientRule::Formula(kind, clause.clone()))));
        }
    }
    for &(names, code) in CODE.iter().copied().flatten() {
        rules.extend(names.split('|').map(|name| (name, GradientRule::NativeRule(code))));
    }
    rules
});

/// The gradients of a node's inputs.
pub fn apply(b: &mut Builder<'_>, site: &mut RuleSite<'_>) -> Result<Gradients> {
    ensure!(site.node.op.onnx().is_none(), Unsupported, "ONNX's op {} has no gradient", site.node.op);
    ops::check_attr_names([&*site.node])?;
    let op = site.node.custom_gradient().unwrap_or(&site.node.op);
    let (rule, signature) = match (RULES.get(op), ops::signature(op)) {
        (Some(rule), Some(signature)) => (rule, signature),
        (_, None) if site.node.custom_gradient().is_some() => return saved::gradient(b, site),
        _ => bail!(Unsupported, "the op {op} has no gradient"),
    };
    signature.check_input_count(site.inputs.len())?;
    let (kind, clause) = match rule {
        GradientRule::Formula(kind, clause) => (*kind, clause),
        GradientRule::NativeRule(code) => return code(b, site),
    };
    let first = site.wanted.iter().position(|&wanted| wanted).unwrap_or(0);
    let float = b.dtype(site.inputs[first])?;
    ensure!(kind != FormulaKind::Real || !float.is_complex(), Unsupported, "it is not supported for {float}");
    if clause.is_definition {
        return through_definition(b, site, clause, float);
    }
    let inputs = site.inputs;
    let wanted = site.wanted.clone();
    let value = site.value;
    let mut names =
        RuleResolver { site, params: &clause.params, inputs, conjugates: kind == FormulaKind::Elementwise, float };
    let mut evaluator = Evaluator::new(&clause.body, &mut names);
    let gradient = |(number, &input): (usize, &Value)| {
        let found = if wanted[number] { evaluator.result(b, number)? } else { None };
        match found {
            Some(wide) if kind == FormulaKind::Elementwise && may_broadcast(b, inputs, number) => {
                unbroadcast(b, wide, value, input).map(Some)
            }
            other => Ok(other),
        }
    };
    inputs.iter().enumerate().map(gradient).collect()
}

/// Whether an elementwise op's result could be larger than input `number`.
fn may_broadcast(b: &Builder<'_>, inputs: &[Value], number: usize) -> bool {
    inputs.iter().any(|&other| other != inputs[number] && b.shape(other).ok().and_then(|shape| shape.rank()) != Some(0))
}

fn through_definition(
    b: &mut Builder<'_>,
    site: &mut RuleSite<'_>,
    clause: &Clause,
    float: DType,
) -> Result<Gradients> {
    // Copies keep the inputs apart where two are the same tensor, or one depends on another.
    let inputs = site.inputs.iter().map(|&input| b.call("Identity", &[input])).collect::<Result<Vec<_>>>()?;
    let pass = site.pass;
    let given = site.seeds.clone();
    let wanted = site.wanted.clone();
    let mut names = RuleResolver { site, params: &clause.params, inputs: &inputs, conjugates: false, float };
    let mut evaluator = Evaluator::new(&clause.body, &mut names);
    let mut seeds = Vec::new();
    for (output, seed) in given.into_iter().enumerate().filter_map(|(output, seed)| Some((output, seed?))) {
        if let Some(result) = evaluator.result(b, output)? {
            seeds.push((result, seed));
        }
    }
    let sources: Vec<Value> = inputs.iter().zip(&wanted).filter(|input| *input.1).map(|input| *input.0).collect();
    let tape = Tape::new(b.look(), seeds.iter().map(|seed| seed.0), &inputs)?;
    let mut found = tape.sweep(b, pass, &seeds, &sources)?.into_iter();
    Ok(wanted.into_iter().map(|wanted| if wanted { found.next().flatten() } else { None }).collect())
}

/// The names that a rule's formula can use.
struct RuleResolver<'a, 'b> {
    site: &'a mut RuleSite<'b>,
    params: &'a [&'static str],
    inputs: &'a [Value],
    conjugates: bool,
    float: DType,
}

impl Resolver for RuleResolver<'_, '_> {
    fn name(&mut self, b: &mut Builder<'_>, name: &str) -> Result<Evaluated> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = name[stem.len()..].parse().unwrap_or(0);
        let input = self.params.iter().zip(self.inputs).find(|(param, _)| **param == name);
        let forward = match (input, stem) {
            (Some((_, &input)), _) => input,
            (_, "z") => self.site.value.output(number),
            (_, "g") => return self.site.seed(b, number).map(Evaluated::Tensor),
            (_, "has_g") => return Ok(Evaluated::flag(self.site.seeds.get(number).is_some_and(Option::is_some))),
            (_, "so_far") => return self.site.take_so_far(b).map(Evaluated::Tensor),
            (_, "has_so_far") => return Ok(Evaluated::flag(self.site.has_so_far())),
            (_, "source") => {
                return Ok(Evaluated::Known(format!("gradients_{}", self.site.pass.label).as_str().into()));
            }
            _ => bail!(Internal, "its rule uses the unknown name {name}"),
        };
        Ok(Evaluated::Tensor(if self.conjugates { formula(b, "conj(x)", &[("x", forward)])? } else { forward }))
    }

    fn attr(&self, name: &str) -> Option<&Attr> {
        self.site.attr(name)
    }

    fn float(&self) -> DType {
        self.float
    }
}
