//! If and Case, and calls, which have one branch and no choice. Kept values become further outputs.

use std::sync::Arc;

use super::halves::{Halves, Need};
use super::joint::{GradientRequest, JointFunction};
use super::{append, check_replaceable, function, install};
use crate::builder::{Builder, Value};
use crate::train::formula;
use crate::train::site::{Gradients, RuleSite};
use base::error::{Result, bail};
use base::tensor::DType;
use graph::{Attr, Attrs, Function, Node};

pub fn gradient(b: &mut Builder<'_>, site: &mut RuleSite<'_>) -> Result<Gradients> {
    check_replaceable(b, site)?;
    let is_if = matches!(&*site.node.op, "If" | "StatelessIf");
    let is_case = matches!(&*site.node.op, "Case" | "StatelessCase");
    let names: &[&str] = if is_if { &["then_branch", "else_branch"] } else { &["f"] };
    let branches: Vec<&Arc<Function>> = match site.attr("branches") {
        Some(list) => list.functions().collect(),
        None => names.iter().map(|name| function(&site.node, name)).collect::<Result<_>>()?,
    };
    let first = usize::from(is_if || is_case);
    let args = &site.inputs[first..];
    let request = GradientRequest {
        pass: site.pass,
        args: &args.iter().map(|&arg| b.ty(arg)).collect::<Result<Vec<_>>>()?,
        results: &b.look().output_types(site.value)?,
        wanted: &site.wanted[first..],
        seeded: site.seeds.iter().map(Option::is_some).collect(),
        is_loop: false,
    };
    let mut joints =
        branches.iter().map(|branch| JointFunction::new(b, branch, &request)).collect::<Result<Vec<_>>>()?;
    let halves = joints.iter_mut().map(Halves::new).collect::<Result<Vec<_>>>()?;

    let mut node = Node::clone(&site.node);
    let forwards = (0..halves.len()).map(|own| forward(&halves, own)).collect::<Result<Vec<_>>>()?;
    if is_case {
        node.attrs.set("branches", forwards);
    } else {
        for (name, forward) in names.iter().zip(forwards) {
            node.attrs.set(name, forward);
        }
    }
    let needs: Vec<Need> = halves.iter().flat_map(|half| half.needs.iter().copied()).collect();
    let reads = install(b, site, node, args, &needs)?;

    let backward = |b: &mut Builder<'_>, own: usize| {
        let first_kept = site.seeds.len() + halves[..own].iter().map(|half| half.kept.len()).sum::<usize>();
        let value = |need: &Need| match *need {
            Need::Seed(k) => site.seed(b, k),
            Need::Input(k) => Ok(args[k]),
            Need::Read(k) => Ok(reads[k]),
            Need::Kept(number) => Ok(site.value.output(first_kept + number)),
            Need::Counter(..) => bail!(Internal, "a branch has no counter"),
        };
        let values = halves[own].needs.iter().map(value).collect::<Result<Vec<Value>>>()?;
        b.inline(&halves[own].backward, &values).map(|(_, results)| results)
    };
    let found = if is_if {
        let condition = predicate(b, site)?;
        b.cond(condition, |b| backward(b, 0), |b| backward(b, 1))?
    } else if is_case {
        b.case(site.inputs[0], halves.len(), backward)?
    } else {
        backward(b, 0)?
    };
    let mut gradients = vec![None; site.inputs.len()];
    for joint in &joints {
        for (&(k, _), &gradient) in joint.sources.iter().zip(&found).filter(|(source, _)| source.1) {
            gradients[first + k] = Some(gradient);
        }
    }
    Ok(gradients)
}

/// Whether an `If` takes its first branch, as a bool of one element.
fn predicate(b: &mut Builder<'_>, site: &RuleSite<'_>) -> Result<Value> {
    let tested = site.inputs[0];
    if site.node.tests_one_element() || b.shape(tested)?.rank() == Some(0) {
        return b.cast(tested, DType::Bool);
    }
    formula(b, "Size(x) > 0 & (Rank(x) > 0 | Any(flat(Cast(x, DstT=bool)), 0))", &[("x", tested)])
}

/// A branch that also returns what it keeps, and stand-ins for what the others keep.
fn forward(halves: &[Halves], own: usize) -> Result<Attr> {
    let mut function = halves[own].forward.clone();
    for (number, half) in halves.iter().enumerate() {
        for (port, ty) in &half.kept {
            let attrs = Attrs::new().with("dtype", ty.dtype.unwrap_or(DType::Variant)).with("shape", ty.shape.clone());
            let result = if number == own { *port } else { append(&mut function, "FakeParam", &[], attrs)? };
            function.results.push(result);
        }
    }
    Ok(Arc::new(function.pruned()?).into())
}
