//! Makes up the inputs that were not fed.

use graphstate::graph::Port;
use graphstate::state::Model;
use graphstate::{DType, Tensor};

use crate::Result;
use crate::call::{self, CallOptions, Invocation, NamedTensor};
use crate::stream::StreamOptions;

#[derive(clap::Args)]
pub struct RandomOptions {
    /// The shape of a random input [default: as declared, with a batch of 1]
    #[arg(long, value_name = "[NAME=]SIZE,...")]
    shape: Vec<String>,
}

impl RandomOptions {
    /// The run, and those of its inputs that are random.
    pub fn call(&self, model: &Model, call: &CallOptions, stream: &StreamOptions) -> Result<(Invocation, Vec<Port>)> {
        let mut shapes = Vec::from_iter(self.shape.iter().map(|it| call::split(it)));
        let mut random = Vec::new();
        let mut guessed = Vec::new();
        let call = stream.call(model, call, &mut |input| {
            let named = shapes.iter().position(|(name, _)| name.is_some_and(|name| input.is_named(model, name)));
            let given = named.or_else(|| shapes.iter().position(|(name, _)| name.is_none()));
            random.push(input.clone());
            if given.is_none() {
                guessed.push(input.clone());
            }
            let value = random_value(input, given.map(|position| shapes.remove(position).1), random.len() as u64);
            value.map_err(|cause| format!("input \"{}\": {cause}", input.name).into())
        })?;
        if let Some((name, sizes)) = shapes.first() {
            let shape = name.unwrap_or(sizes);
            let random = call::names(&random);
            return Err(format!("--shape {shape} is for no random input; those are {random}").into());
        }
        let time_axis =
            |port| call.inputs.iter().zip(&call.time_axes).find(|((it, _), _)| it.port == port).and_then(|it| *it.1);
        let wanted = Vec::from_iter(guessed.iter().filter_map(|input| shape_to_give(input, time_axis(input.port))));
        if !wanted.is_empty() {
            return Err(
                format!("the result depends on sizes that the model leaves open; give {}", wanted.join(" ")).into()
            );
        }
        Ok((call, random.iter().map(|input| input.port).collect()))
    }
}

/// The option to fill in, if an input has an open size other than its time axis and its batch. The batch is the first of
/// the other axes, unless that is all that a vector of floats has, as a waveform does.
fn shape_to_give(input: &NamedTensor, time_axis: Option<usize>) -> Option<String> {
    let sizes = input.ty.shape.sizes()?;
    let is_signal = sizes.len() == 1 && input.ty.dtype.is_some_and(|dtype| dtype.real().is_float());
    let batch = (0..sizes.len()).find(|&axis| Some(axis) != time_axis).filter(|_| !is_signal);
    let is_wanted = |axis: usize| sizes[axis] < 0 && ![time_axis, batch].contains(&Some(axis));
    let word = |axis: usize| if is_wanted(axis) { "SIZE".into() } else { sizes[axis].abs().to_string() };
    let words = Vec::from_iter((0..sizes.len()).map(word));
    (0..sizes.len()).any(is_wanted).then(|| format!("--shape {}={}", input.name, words.join(",")))
}

/// Floats from 0 to 1. Integers and bools are 0 or 1, which nearly any table has rows for, and 1 if they are scalars.
/// Strings are words of eight letters.
fn random_value(input: &NamedTensor, sizes: Option<&str>, seed: u64) -> Result<Tensor> {
    let shape: Vec<usize> = match (sizes, input.ty.shape.sizes()) {
        (Some(sizes), _) => {
            let words = sizes.trim_matches(['[', ']', '(', ')']).split([',', 'x']).map(str::trim);
            let parsed = words.filter(|word| !word.is_empty()).map(str::parse).collect::<Result<_, _>>();
            parsed.map_err(|_| format!("\"{sizes}\" is not a shape such as 8,128"))?
        }
        (None, Some(sizes)) => sizes.iter().map(|&size| usize::try_from(size).unwrap_or(1)).collect(),
        (None, None) => return Err(format!("its rank is not known; give --shape {}=SIZE,...", input.name).into()),
    };
    let dtype = input.ty.dtype.ok_or("its dtype is not known")?;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut values = Tensor::zeros(DType::F64, &shape)?;
    if dtype == DType::String {
        let word = |_| std::iter::repeat_with(|| random.lowercase() as u8).take(8).collect();
        return Ok(Tensor::from_strings(&shape, (0..values.len()).map(word).collect())?);
    }
    values.values_mut()?.fill_with(|| match dtype.real().is_float() {
        true => random.f64(),
        false => f64::from(shape.is_empty() || random.bool()),
    });
    Ok(Tensor::from_f64s(dtype, &shape, values.values()?)?)
}
