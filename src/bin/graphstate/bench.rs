//! `graphstate bench`.

use std::fmt::Write;
use std::time::{Duration, Instant};

use graphstate::infer::Type;
use graphstate::{DType, Plan, Tensor, TensorView};

use crate::call::{self, CallOptions, NamedTensor};
use crate::model::ModelOptions;
use crate::{Result, terminal};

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
    let first = terminal::busy("compiling", || time(&mut plan, &inputs, Some(1)))?[0];
    let mut times = terminal::busy("timing", || time(&mut plan, &inputs, options.runs))?;
    times.sort_unstable();

    let mut report = String::new();
    for (input, value) in &call.inputs {
        let source = if random.iter().any(|end| end.port == input.port) { ", random" } else { "" };
        writeln!(report, "{:17}{}: {}{source}", "input", input.name, Type::of(value))?;
    }
    let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
    let (median, high, worst) = (percentile(50), percentile(99), percentile(100));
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
