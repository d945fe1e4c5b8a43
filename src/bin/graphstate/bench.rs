//! `graphstate bench`.

use std::fmt::Write;
use std::time::{Duration, Instant};

use graphstate::infer::Type;
use graphstate::{DType, Plan, Tensor, TensorView};

use crate::call::{self, CallOptions, NamedTensor};
use crate::model::ModelOptions;
use crate::{Result, literal, terminal};

/// Bounds the memory that the times themselves take.
const MOST_RUNS: u32 = 100_000;

#[derive(clap::Args)]
pub struct BenchOptions {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    call: CallOptions,
    /// The shape of a random input [default: as declared, with 1 for each unknown size]
    #[arg(long, value_name = "[NAME=]SIZE,...")]
    shape: Vec<String>,
    /// The most threads to use
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// Also times the model with its weights stored in this dtype, and gives the largest error of each output
    #[arg(long, value_name = "DTYPE", value_parser = ["float16", "bfloat16", "int8"])]
    weights: Option<String>,
    /// How many runs to time [default: as many as fit in a second]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_RUNS)))]
    runs: Option<u32>,
    /// Also gives the time by node, and shows which nodes were fused
    #[arg(long)]
    profile: bool,
    /// The most entries of the profile to show
    #[arg(long, default_value_t = 30, requires = "profile")]
    top: u16,
}

pub fn bench(options: &BenchOptions) -> Result {
    let start = Instant::now();
    let state = options.model.load()?;
    let load = start.elapsed();
    let model = state.model();

    let mut shapes = Vec::from_iter(options.shape.iter().map(|it| call::split(it)));
    let mut random = Vec::new();
    let call = options.call.call(&model, &mut |input| {
        let is_for = |name: &str| name == input.name || model.graph.find_port(name) == Some(input.port);
        let named = shapes.iter().position(|(name, _)| name.is_some_and(is_for));
        let given = named.or_else(|| shapes.iter().position(|(name, _)| name.is_none()));
        random.push(input.clone());
        let mut sizes = None;
        if let Some(position) = given {
            sizes = Some(shapes.remove(position).1);
        }
        let value = random_value(input, sizes, random.len() as u64);
        value.map_err(|cause| format!("input \"{}\": {cause}", input.name).into())
    })?;
    if let Some((name, sizes)) = shapes.first() {
        let shape = name.unwrap_or(sizes);
        let random = call::names(&random);
        return Err(format!("--shape {shape} is for no random input; those are {random}").into());
    }

    let mut plan = Plan::new(&state, call.request.clone());
    let inputs = call.views();
    plan.set_threads(options.threads)?;
    // Runs may change variables, so the comparison has them as they are now.
    let forks = options.weights.as_ref().map(|_| [state.fork(), state.fork()]);
    let first = terminal::busy("compiling", || time(&mut plan, &inputs, Some(1)))?[0];
    let mut times = terminal::busy("timing", || time(&mut plan, &inputs, options.runs))?;
    times.sort_unstable();

    let mut report = String::new();
    for (input, value) in &call.inputs {
        let source = if random.iter().any(|end| end.port == input.port) { ", random" } else { "" };
        writeln!(report, "{:17}{}: {}{source}", "input", input.name, Type::of(value))?;
    }
    let [median, high, worst] = [50, 99, 100].map(|percent| percentile(&times, percent));
    for (what, time) in
        [("load", load), ("first run", first), ("median", median), ("99th percentile", high), ("worst", worst)]
    {
        writeln!(report, "{what:17}{time:.2?}")?;
    }
    writeln!(report, "{:17}{}", "runs", times.len())?;
    writeln!(report, "{:17}{} KiB", "plan memory", plan.working_bytes().div_ceil(1024))?;
    if let Some(peak) = peak_kibibytes() {
        writeln!(report, "{:17}{peak} KiB", "process memory")?;
    }
    if let (Some(dtype), Some([exact, narrow])) = (options.weights.as_deref().and_then(DType::from_name), forks) {
        let wanted = Plan::new(&exact, call.request.clone()).run(&inputs)?.to_tensors()?;
        plan = Plan::new(&narrow, call.request.clone());
        plan.set_threads(options.threads)?;
        plan.set_weights(dtype)?;
        let results = terminal::busy("compiling", || plan.run(&inputs)?.to_tensors())?;
        let mut times = terminal::busy("timing", || time(&mut plan, &inputs, options.runs))?;
        times.sort_unstable();
        let narrow = percentile(&times, 50);
        let lead = median.as_secs_f64() / narrow.as_secs_f64();
        writeln!(report, "\nwith {dtype} weights\n{:17}{narrow:.2?}, {lead:.2} times as fast", "median")?;
        for ((output, got), want) in call.outputs.iter().zip(&results).zip(&wanted) {
            writeln!(report, "{:17}{}: {}", "largest error", output.name, error(got, want)?)?;
        }
    }
    if options.profile {
        plan.set_profiled(true);
        // The first run compiles and warms up; setting the profile again starts it from zero.
        terminal::busy("compiling", || time(&mut plan, &inputs, Some(1)))?;
        plan.set_profiled(true);
        let runs = terminal::busy("profiling", || time(&mut plan, &inputs, options.runs))?.len();
        write!(report, "\nprofile of {runs} runs\n{:.*}", usize::from(options.top), plan.profile())?;
    }
    terminal::print(&report)
}

fn percentile(sorted: &[Duration], percent: usize) -> Duration {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

/// How far a result is from the exact one.
fn error(got: &Tensor, want: &Tensor) -> Result<String> {
    if got == want {
        return Ok("none".into());
    }
    if got.shape() != want.shape() {
        return Ok(format!("it is {}, not {}", Type::of(got), Type::of(want)));
    }
    if !got.dtype().is_numeric() {
        return Ok("it differs".into());
    }
    let got = literal::numbers(got.view())?;
    let want = literal::numbers(want.view())?;
    let differs = |(a, b): &(&f64, &f64)| a != b && !(a.is_nan() && b.is_nan());
    let largest = got.iter().zip(&want).filter(differs).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp);
    let magnitude = want.iter().fold(0.0, |most, x| x.abs().max(most));
    Ok(format!("{:.1e}, in values of up to {magnitude:.1e}", largest.unwrap_or(0.0)))
}

/// The time of each of `runs` runs, or of as many as fit in a second.
fn time(plan: &mut Plan, inputs: &[TensorView<'_>], runs: Option<u32>) -> Result<Vec<Duration>> {
    let start = Instant::now();
    let mut times = Vec::new();
    for _ in 0..runs.unwrap_or(MOST_RUNS) {
        let before = Instant::now();
        plan.run(inputs)?;
        times.push(before.elapsed());
        if runs.is_none() && start.elapsed() >= Duration::from_secs(1) {
            break;
        }
    }
    Ok(times)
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

/// The most memory that the process has held, where the system is Linux.
fn peak_kibibytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?.parse().ok()
}
