//! Probes ONNX's rules. Their rows declare no dtypes, so where the usual tries tell nothing, any inputs that the rule
//! accepts must tell those.

use super::{MOST_BYTES, MOST_MIXES, Prober, prepared, without_sizes};
use crate::infer::{MOST_INTS, Type};
use base::limits::Account;
use base::tensor::{DType, Shape, Tensor, byte_size};
use graph::Node;
use ir::{Builder, Val, Vals};
use ops::OpInfo;
use ops::onnx::Argument;

/// As [`super::MOVERS`] and [`super::SIZES`].
const MOVERS: &[&str] = &["Shape", "Size", "Concat", "Slice", "Gather", "Cast", "Squeeze", "Unsqueeze", "Split"];
const SIZES: &[&str] = &["shape", "sizes", "repeats"];

/// What stands in for all that is unknown of the inputs.
#[derive(Clone, Copy)]
struct Guess {
    rank: usize,
    size: usize,
    /// The one axis, counted from the end, that gets `size` while the others get 1. Without it they all do.
    axis: Option<usize>,
    /// The first of the values that a rule asks for. Any other element is its magnitude.
    first: i64,
}

/// Fills in `outputs`, of which nothing is known. `constants` has the value of each input that is a constant.
#[inline(never)] // Its frame would be paid at every level of nesting.
pub fn probe_onnx(
    op: &'static OpInfo,
    node: &Node,
    given: &[Type],
    constants: &[Option<&Tensor>],
    outputs: &mut [Type],
) {
    let Some((used, entry)) = node.op.onnx().and_then(|used| Some((used, ops::onnx::find(used)?))) else { return };
    let args: Vec<&Argument> = used.positions().filter_map(|position| entry.input(position)).collect();
    let _entered = Account::enter_small(MOST_BYTES);
    let Ok(mut prober) = Prober::new(op, node, Vec::new(), outputs.len()) else { return };
    for (number, (input, arg)) in given.iter().zip(&args).enumerate() {
        let constant = constants.get(number).copied().flatten();
        let constant = constant.filter(|value| arg.is_value_driven || value.len() <= MOST_INTS);
        prober.values.push(constant.cloned().or_else(|| known_value(input)));
    }

    let gathers_ints = used.is("Concat") && given.iter().any(|input| input.ints.is_some());
    let takes_any = args.iter().map(|arg| arg.is_value_driven && SIZES.contains(&arg.name) || gathers_ints);
    let is_mover = MOVERS.iter().any(|name| used.is(name));
    if let Some(inputs) = prepared(given, takes_any, is_mover) {
        prober.inputs = inputs;
        // A node that cannot run is reported by the plan that needs it.
        _ = prober.refine(outputs, is_mover);
    }
    if outputs.iter().enumerate().any(|(index, output)| output.dtype.is_none() && !node.omits_output(index)) {
        prober.inputs = given.into();
        let guessed = outputs.iter_mut().zip(prober.guess(&args).unwrap_or_default());
        for (output, found) in guessed.filter(|(output, _)| output.dtype.is_none()) {
            *output = found;
        }
    }
}

fn known_value(ty: &Type) -> Option<Tensor> {
    let bytes = ty.bytes.as_deref()?;
    let mut value = Tensor::zeros(ty.dtype?, &ty.shape.known()?).ok()?;
    value.bytes_mut().ok().filter(|own| own.len() == bytes.len())?.copy_from_slice(bytes);
    Some(value)
}

impl Prober<'_> {
    /// The outputs' dtypes, and their ranks if those cannot depend on the guess.
    fn guess(&self, args: &[&Argument]) -> Option<Vec<Type>> {
        if self.inputs.iter().any(|input| input.dtype.is_none()) {
            return None;
        }
        let is_ranked = |(input, arg): (&Type, &&Argument)| match arg.is_value_driven {
            true => input.shape.known().is_some(),
            false => input.shape.rank().is_some(),
        };
        let keeps_ranks = self.inputs.iter().zip(args).all(is_ranked);
        let ranks = if keeps_ranks { &[0][..] } else { &[2, 1, 3, 4, 5, 0] };
        let sizes = self.nearby_sizes();
        let shapes = ranks.iter().flat_map(|&rank| sizes.iter().map(move |&size| (rank, size)));
        let ways = [(None, 1), (None, 0), (None, -1), (Some(1), 1), (Some(2), 1)];
        let guesses = shapes.flat_map(|(rank, size)| ways.map(|(axis, first)| Guess { rank, size, axis, first }));
        let found = guesses.take(MOST_MIXES).find_map(|guess| {
            let mut b = self.builder();
            let inputs = args.iter().enumerate().map(|(number, arg)| self.made_up(&mut b, number, arg, guess));
            let inputs = inputs.collect::<Option<Vals>>()?;
            self.apply(&mut b, &inputs).ok()
        })?;
        let shape = |output: &Type| if keeps_ranks { without_sizes(&output.shape) } else { Default::default() };
        Some(found.iter().map(|output| Type { dtype: output.dtype, shape: shape(output), ..Type::default() }).collect())
    }

    /// A constant that fits an input. With constants alone, even a shape that depends on the data is worked out.
    fn made_up(&self, b: &mut Builder, number: usize, arg: &Argument, guess: Guess) -> Option<Val> {
        let input = &self.inputs[number];
        let dtype = self.inputs[number].dtype?;
        if let Some(Some(value)) = self.values.get(number) {
            return Some(b.constant(value.clone()));
        }
        let open = vec![-1; if arg.is_value_driven { 1 } else { guess.rank }];
        let sizes = input.shape.sizes().unwrap_or(&open);
        let guessed =
            |axis: usize| if guess.axis.is_none_or(|only| axis + only == sizes.len()) { guess.size } else { 1 };
        let shape: Shape =
            sizes.iter().enumerate().map(|(axis, &size)| size.try_into().unwrap_or(guessed(axis))).collect();
        let len = byte_size(DType::U8, &shape).ok()?;
        let other = guess.first.abs();
        let ints = match input.known_ints() {
            Some(ints) => ints,
            None if arg.is_value_driven && len <= MOST_INTS => {
                std::iter::once(guess.first).chain(std::iter::repeat(other)).take(len).collect()
            }
            None => return b.full(dtype, &shape, other as f64).ok(),
        };
        b.integers(dtype, &shape, &ints).ok()
    }
}
