//! Small programs for the tests of this crate.
#![allow(unsafe_code)]

use std::sync::Arc;

use base::error::Result;
use base::tensor::{DType, Tensor};
use executor::Machine;
use ir::{BlockId, Builder, Ty, Val};
use runtime::CancellationToken;

use crate::Options;

pub fn builder(optimise: bool) -> Builder {
    Options { optimise, ..Options::default() }.builder(&Arc::default(), &CancellationToken::default())
}

pub fn input(b: &mut Builder, dtype: DType, shape: &[usize]) -> Val {
    b.param(BlockId::INPUTS, Ty::tensor(dtype, shape))
}

/// The elements of `result`, for a tensor of each input's type.
pub fn run(b: &mut Builder, result: Val, inputs: &[&Tensor]) -> Result<Vec<f64>> {
    let goal = crate::Goal { results: vec![result], ..Default::default() };
    let mut machine = Machine::default();
    machine.load(&Arc::new(crate::compile(b, &goal)?), &[])?;
    let addresses: Vec<usize> = inputs.iter().map(|tensor| tensor.bytes().as_ptr().expose_provenance()).collect();
    // SAFETY: the tests make the program's parameters from these tensors, which are dense and borrowed.
    unsafe { machine.run(&addresses) }?;
    machine.output(0)?.to_f64s()
}

/// The elements of what `work` makes of `inputs`, or the message of its error. The outcome must be the same whether or
/// not the inputs are constants, and whether or not the program is optimised.
#[track_caller]
pub fn evaluate(inputs: &[&Tensor], work: impl Fn(&mut Builder, &[Val]) -> Result<Val>) -> Result<Vec<f64>, String> {
    let variant = |optimise: bool, constants: usize| -> Result<Vec<f64>> {
        let mut b = builder(optimise);
        let mut values = Vec::new();
        for (number, &tensor) in inputs.iter().enumerate() {
            let fed = input(&mut b, tensor.dtype(), tensor.shape());
            values.push(if constants >> number & 1 == 1 { b.constant(tensor.clone()) } else { fed });
        }
        let result = work(&mut b, &values)?;
        run(&mut b, result, inputs)
    };
    let outcome = |optimise, constants| variant(optimise, constants).map_err(|error| error.message().to_owned());
    let plain = outcome(false, 0);
    for constants in 0..1 << inputs.len() {
        assert_eq!(outcome(true, constants), plain, "with the constants {constants:b}");
    }
    plain
}
