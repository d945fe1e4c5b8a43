//! Einsum, whose gradients are Einsums with the result and one operand swapped.

use crate::builder::{Builder, Value};
use crate::train::formula::{formula, unbroadcast};
use crate::train::site::{Gradients, RuleSite};
use base::error::{Result, bail};
use graph::{Attr, Attrs};

const ELLIPSIS: &str = "...";

fn einsum(b: &mut Builder<'_>, operands: &[(Value, &str)], result: &str) -> Result<Value> {
    let (values, labels): (Vec<Value>, Vec<&str>) = operands.iter().copied().unzip();
    b.op("Einsum", &values, Attrs::new().with("equation", format!("{}->{result}", labels.join(",")).as_str()))
}

pub fn gradient(b: &mut Builder<'_>, site: &mut RuleSite<'_>) -> Result<Gradients> {
    let Some(Attr::Bytes(equation)) = site.attr("equation") else { bail!(InvalidArgument, "it has no equation") };
    let equation = String::from_utf8_lossy(equation).replace(' ', "");
    let parts = equation.split_once("->").filter(|(labels, _)| labels.split(',').count() == site.inputs.len());
    let Some((labels, result)) = parts else { bail!(InvalidArgument, "\"{equation}\" does not fit its inputs") };
    let mut gradients = vec![None; site.inputs.len()];
    for (number, own) in labels.split(',').enumerate().filter(|(number, _)| site.wanted[*number]) {
        let mut factors = vec![(site.seed(b, 0)?, result)];
        for (other, labels) in labels.split(',').enumerate().filter(|(other, _)| *other != number) {
            factors.push((formula(b, "conj(x)", &[("x", site.inputs[other])])?, labels));
        }
        gradients[number] = Some(operand(b, &equation, (site.inputs[number], own), &factors)?);
    }
    Ok(gradients)
}

/// The gradient of `x`, whose axes are labelled `own`, from the result's gradient and the other operand.
fn operand(b: &mut Builder<'_>, equation: &str, (x, own): (Value, &str), factors: &[(Value, &str)]) -> Result<Value> {
    let mut labels = String::from(if equation.contains(ELLIPSIS) { ELLIPSIS } else { "" });
    for label in own.chars().filter(|&label| label != '.') {
        if !labels.contains(label) && factors.iter().any(|(_, other)| other.contains(label)) {
            labels.push(label);
        }
    }
    let mut sum = einsum(b, factors, &labels)?;
    if factors.len() > 1 && equation.contains(ELLIPSIS) {
        labels = if own.contains(ELLIPSIS) { labels } else { labels.replace(ELLIPSIS, "") };
        let narrow = einsum(b, &[(x, own)], &labels)?;
        sum = unbroadcast(b, sum, sum, narrow)?;
    }
    // An axis that was summed on its own comes back as a factor of ones, and a repeated one as an identity matrix.
    let mut spare = ('a'..='z').chain('A'..='Z').filter(|&label| !equation.contains(label));
    let mut target = String::new();
    for (at, label) in own.char_indices() {
        let is_repeat = label != '.' && target.contains(label);
        let Some(name) = (if is_repeat { spare.next() } else { Some(label) }) else {
            bail!(Limit, "\"{equation}\" leaves no letter free")
        };
        target.push(name);
        if labels.contains(name) {
            continue;
        }
        let axis = b.scalar(at as i32 - if own[..at].contains('.') { own.len() as i32 } else { 0 })?;
        let ones = formula(b, "Fill([size(x, axis)], like(1, x))", &[("x", x), ("axis", axis)])?;
        let (factor, axes) =
            if is_repeat { (b.call("MatrixDiag", &[ones])?, format!("{label}{name}")) } else { (ones, name.into()) };
        let wider = format!("{labels}{name}");
        sum = einsum(b, &[(sum, &labels), (factor, &axes)], &wider)?;
        labels = wider;
    }
    if labels == target { Ok(sum) } else { einsum(b, &[(sum, &labels)], &target) }
}
