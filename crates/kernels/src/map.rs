//! Elementwise work: chooses between a vector chain and a plain loop.

use super::{Arg, Expr, Func, MOST_OPERANDS, MOST_TERMS, Term, chain, single};
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use runtime::{BoxedStep, Operand, Target};

/// Whether [`map`] can apply `func` to arguments of `dtype`: for Select the values' dtype. It is not for Cast.
pub fn supports(func: Func, dtype: DType) -> bool {
    chain::has(func, dtype) || single::find(func, dtype, dtype).is_some()
}

/// The float dtype of the chain in which this term can be fused with others, or `None` if it runs as an
/// expression of one term. Terms on bools alone, which may join a chain of either float, give bool.
pub fn chain_dtype(func: Func, argument: DType, result: DType) -> Option<DType> {
    let is_narrow = |dtype| matches!(dtype, DType::F16 | DType::BF16 | DType::U8 | DType::I8);
    match (argument, result) {
        (other, DType::F32) | (DType::F32, other) if func == Func::Cast && is_narrow(other) => Some(DType::F32),
        _ if !chain::has(func, argument) => None,
        (DType::Bool, DType::F32 | DType::F64) => Some(result),
        _ => (result == argument || result == DType::Bool).then_some(argument),
    }
}

/// Whether an output may be the same memory as a dense input of equal element size.
pub fn overwrites(expr: &Expr, output: usize, input: usize) -> bool {
    expr.terms[expr.outputs[output] + 1..].iter().all(|term| !term.args.contains(&Arg::Input(input)))
}

/// Computes `expr`. The inputs have the outputs' shape, which is not empty, and any strides. The outputs are dense,
/// except that those of a float chain may have gaps between their rows.
pub fn map(target: Target, expr: &Expr, inputs: &[Operand], outputs: &[Operand]) -> Result<BoxedStep> {
    let fits = (1..=MOST_TERMS).contains(&expr.terms.len()) && inputs.len() + outputs.len() <= MOST_OPERANDS;
    ensure!(fits, Internal, "an elementwise step has {} terms on {} inputs", expr.terms.len(), inputs.len());
    if let ([term], [output]) = (&expr.terms[..], outputs)
        && let Some(step) = plain_loop(target, expr, term, inputs, output)
    {
        return Ok(step);
    }
    let mut dtype = DType::Bool;
    for term in &expr.terms {
        let argument = expr.argument_dtype(term, inputs);
        match chain_dtype(term.func, argument, term.dtype) {
            Some(DType::Bool) => {}
            Some(float) if dtype == DType::Bool || dtype == float => dtype = float,
            Some(_) => bail!(Internal, "an elementwise step mixes float32 and float64"),
            None => bail!(Unsupported, "{:?} from {argument} to {} is not supported", term.func, term.dtype),
        }
    }
    chain::step(target, if dtype == DType::Bool { DType::F32 } else { dtype }, expr, inputs, outputs)
}

/// The step of a lone term, unless a chain does it better.
fn plain_loop(target: Target, expr: &Expr, term: &Term, inputs: &[Operand], output: &Operand) -> Option<BoxedStep> {
    let argument = expr.argument_dtype(term, inputs);
    let has_vectors = chain_dtype(term.func, argument, term.dtype).is_some_and(DType::is_float);
    if has_vectors && output.layout.len() > 1 && term.func != Func::Cast {
        return None;
    }
    let input = |position: usize| match term.args.get(position).or(term.args.last())? {
        Arg::Input(index) => inputs.get(*index),
        Arg::Term(_) => None,
    };
    let work = single::TermOperands { func: term.func, target, operands: [input(0)?, input(1)?, input(2)?, output] };
    Some(single::find(term.func, argument, term.dtype)?(&work))
}

#[cfg(test)]
mod tests;
