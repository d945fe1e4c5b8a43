//! Every gradient rule against finite differences, to the second order.

mod flow;
mod table;

use std::collections::BTreeSet;

use graphstate::builder::{Builder, Value, Variable};
use graphstate::graph::{Attrs, Graph};
use graphstate::tensor::PartialShape;
use graphstate::train::{self, Support, formula, gradients};
use graphstate::{DType, ErrorKind, Plan, Request, Result, State, Tensor, ops};

/// The inputs of one check. A name is a letter for the kind, then a digit for the size of each axis.
///
/// `x y w`: float64 of either sign. `p q`: float64 between 0 and 1. `s t`: float32, for ops that have nothing wider.
/// `c d`: complex128. `v u`: resource variables. `r`: a reference variable.
struct Inputs {
    /// Whether the graph is told the shapes.
    is_shaped: bool,
    leaves: Vec<(String, Value, Tensor)>,
    random: fastrand::Rng,
}

impl Inputs {
    fn is_name(word: &str) -> bool {
        word.starts_with(|c| "xywpqstcdvur".contains(c)) && word[1..].chars().all(|c| c.is_ascii_digit())
    }

    fn get(&mut self, b: &mut Builder<'_>, name: &str) -> Result<Value> {
        let (kind, digits) = name.split_at(1);
        if "cd".contains(kind) {
            let parts =
                [self.leaf(b, &format!("re_{name}"), "x", digits)?, self.leaf(b, &format!("im_{name}"), "x", digits)?];
            return b.op("Complex", &parts, Attrs::new().with("Tout", DType::C128));
        }
        self.leaf(b, name, kind, digits)
    }

    fn leaf(&mut self, b: &mut Builder<'_>, name: &str, kind: &str, digits: &str) -> Result<Value> {
        if let Some(known) = self.leaves.iter().find(|leaf| leaf.0 == name) {
            return Ok(known.1);
        }
        let shape: Vec<usize> = digits.bytes().map(|digit| usize::from(digit - b'0')).collect();
        let dtype = if "st".contains(kind) { DType::F32 } else { DType::F64 };
        let mut draw =
            || (0.2 + 0.7 * self.random.f64()) * if "pq".contains(kind) || self.random.bool() { 1.0 } else { -1.0 };
        let values: Vec<f64> = (0..shape.iter().product()).map(|_| draw()).collect();
        let known = PartialShape::from(&shape[..]);
        let value = match kind {
            "v" | "u" => b.variable(name, Variable::new(dtype, &shape))?,
            "r" => b.op_named(name, "VariableV2", &[], Attrs::new().with("dtype", dtype).with("shape", known))?,
            _ => b.placeholder(name, dtype, if self.is_shaped { known } else { PartialShape::unknown() })?,
        };
        self.leaves.push((name.into(), value, Tensor::from_f64s(dtype, &shape, &values)?));
        Ok(value)
    }

    /// The outputs of a formula's last node.
    fn formula(&mut self, b: &mut Builder<'_>, text: &'static str) -> Result<Vec<Value>> {
        let unquoted = text.split('\'').step_by(2);
        let words = unquoted.flat_map(|part| part.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
        let names = words.filter(|word| Self::is_name(word)).map(|name| Ok((name, self.get(b, name)?)));
        let names = names.collect::<Result<Vec<_>>>()?;
        let result = formula(b, text, &names)?;
        b.look().outputs(result)
    }
}

type Build<'a> = &'a dyn Fn(&mut Builder<'_>, &mut Inputs) -> Result<Vec<Value>>;

/// A float64 scalar to which each element of `tensors` matters in its own way, and not linearly.
fn probe(b: &mut Builder<'_>, tensors: &[Value]) -> Result<Value> {
    let mut sum = b.scalar(0f64)?;
    for &x in tensors {
        let text = "parts = is_complex(x) ? Pack(Real(x, Tout=float64), Imag(x, Tout=float64)) : like(x, sum);
            sum + total(Sin(0.5 * parts + like(numbered(shape(parts), 1), sum)))";
        if b.dtype(x)?.real().is_float() {
            sum = formula(b, text, &[("x", x), ("sum", sum)])?;
        }
    }
    Ok(sum)
}

fn collect_ops(graph: &Graph, ops: &mut BTreeSet<String>) {
    for (_, node) in graph.iter() {
        ops.insert(node.op.to_string());
        node.functions().for_each(|function| collect_ops(&function.graph, ops));
    }
}

/// Compares the gradients of what `build` gives with the slopes of what `reference` gives, or else of itself. With the
/// shapes known it then does the same for the gradients' own gradients. It notes the ops that `build` adds in `covered`.
fn check(
    build: Build<'_>,
    reference: Option<Build<'_>>,
    is_shaped: bool,
    covered: &mut BTreeSet<String>,
) -> Result<()> {
    let (state, mut request) = (State::new(), Request::new());
    let mut inputs = Inputs { is_shaped, leaves: Vec::new(), random: fastrand::Rng::with_seed(7) };
    let fetches = state.build(|b| {
        let outputs = build(b, &mut inputs)?;
        collect_ops(&b.look().model().graph, covered);
        let (sum, leaves) = (probe(b, &outputs)?, Vec::from_iter(inputs.leaves.iter().map(|leaf| leaf.1)));
        let slopes = gradients(b, &[sum], &leaves, &[])?;
        let measured =
            reference.map_or(Ok(sum), |build| build(b, &mut inputs).and_then(|outputs| probe(b, &outputs)))?;
        let mut fetches = [&[measured], &slopes[..]].concat();
        if is_shaped && reference.is_none() {
            let sum = probe(b, &slopes)?;
            match gradients(b, &[sum], &leaves, &[]) {
                Err(error) if error.message().contains("the op BlockLSTMGrad") => {
                    assert_eq!(error.kind(), ErrorKind::Unsupported)
                }
                curvatures => fetches.extend([vec![sum], curvatures?].concat()),
            }
        }
        Ok(fetches.iter().map(|value| b.look().model().graph.port_name(value.port())).collect::<Vec<_>>())
    })?;
    let is_fed = |name: &str| !matches!(&name[..1], "v" | "u" | "r") || name.starts_with("re_");
    for (name, ..) in inputs.leaves.iter().filter(|leaf| is_fed(&leaf.0)) {
        request = request.feed(name);
    }
    let mut plan = Plan::new(&state, fetches.iter().fold(request, |request, name| request.fetch(name)));
    let mut run = |values: &[Tensor]| {
        let (fed, held): (Vec<_>, Vec<_>) = inputs.leaves.iter().zip(values).partition(|(leaf, _)| is_fed(&leaf.0));
        held.into_iter().for_each(|(leaf, value)| state.variables().put(&leaf.0, value.clone()));
        // Each run must draw the same random numbers.
        let streams = state.variables().all().into_iter().filter(|(key, _)| key.starts_with('\0'));
        streams.for_each(|(key, _)| drop(state.variables().remove(&key)));
        plan.run(&Vec::from_iter(fed.iter().map(|(_, value)| value.view())))?.to_tensors()
    };
    let point: Vec<Tensor> = inputs.leaves.iter().map(|leaf| leaf.2.clone()).collect();
    let is_narrow = point.iter().any(|value| value.dtype() == DType::F32);
    let (step, tolerance) = if is_narrow { (4e-3, 1e-2) } else { (1e-6, 1e-6) };
    let (exact, mut random) = (run(&point)?, fastrand::Rng::with_seed(11));
    for (number, value) in point.iter().enumerate() {
        let direction: Vec<f64> = (0..value.len()).map(|_| 0.5 + random.f64()).collect();
        let mut moved = |by: f64| {
            let shifted = value.view().to_f64s()?.into_iter().zip(&direction).map(|(x, along)| x + by * along);
            let mut point = point.clone();
            point[number] = Tensor::from_f64s(value.dtype(), value.shape(), &Vec::from_iter(shifted))?;
            run(&point)
        };
        let (above, below) = (moved(step)?, moved(-step)?);
        for (order, at) in (0..exact.len()).step_by(point.len() + 1).enumerate() {
            let want = (above[at].values::<f64>()?[0] - below[at].values::<f64>()?[0]) / (2.0 * step);
            let gradient = &exact[at + 1 + number];
            let got: f64 = gradient.view().to_f64s()?.iter().zip(&direction).map(|(x, along)| x * along).sum();
            let fits = (gradient.dtype(), gradient.shape()) == (value.dtype(), value.shape());
            if !(fits && (got - want).abs() <= tolerance * (1.0 + want.abs())) {
                let (name, shape) = (&inputs.leaves[number].0, gradient.shape());
                let message = format!("order {} for {name}, of shape {shape:?}: {got}, not {want}", order + 1);
                return Err(graphstate::Error::new(ErrorKind::Failed, message));
            }
        }
    }
    Ok(())
}

#[test]
fn every_rule_matches_finite_differences() {
    let (mut covered, mut faults) = (BTreeSet::new(), Vec::new());
    let mut both_ways = |name: &str, build: Build<'_>, reference: Option<Build<'_>>| {
        let outcome =
            [true, false].into_iter().try_for_each(|is_shaped| check(build, reference, is_shaped, &mut covered));
        faults.extend(outcome.err().map(|error| format!("{name}\n    {error}")));
    };
    for text in table::FORMULAS {
        both_ways(text, &|b, inputs| inputs.formula(b, text), None);
    }
    for (text, smooth) in table::STRAIGHT_THROUGH {
        both_ways(text, &|b, inputs| inputs.formula(b, text), Some(&|b, inputs| inputs.formula(b, smooth)));
    }
    for (name, build) in flow::CASES {
        both_ways(name, build, None);
    }
    for op in ops::families().into_iter().flat_map(|(_, signatures)| signatures).map(|signature| signature.name) {
        match train::support(op) {
            Some(Support::Differentiable) if !covered.contains(op) => faults.push(format!("{op} has no check")),
            None => faults.push(format!("{op} has no rule, and is neither constant nor refused")),
            _ => {}
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
