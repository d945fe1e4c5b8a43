//! `graphstate bench`.

use std::fmt::Write;
use std::time::{Duration, Instant};

use graphstate::infer::Type;
use graphstate::{DType, Plan, Tensor, TensorView};

use crate::call::CallOptions;
use crate::model::ModelOptions;
use crate::random::RandomOptions;
use crate::stream::StreamOptions;
use crate::{Result, literal, terminal};

/// Bounds the memory that the times themselves take.
const MOST_RUNS: u32 = 100_000;

#[derive(clap::Args)]
pub struct BenchOptions {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    call: CallOptions,
    #[command(flatten)]
    random: RandomOptions,
    #[command(flatten)]
    stream: StreamOptions,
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
    let (mut call, random) = options.random.call(&state.model(), &options.call, &options.stream)?;

    let mut plan = Plan::new(&state, call.request.clone());
    plan.set_threads(options.threads)?;
    // Runs may change variables, so the comparison has them as they are now.
    let forks = if options.weights.is_some() { Some([state.fork()?, state.fork()?]) } else { None };
    let start = Instant::now();
    let is_streamed = terminal::busy("compiling", || options.stream.prepare(&mut plan, &mut call))?;
    let inputs = call.views();
    if !is_streamed {
        terminal::busy("compiling", || time(&mut plan, &inputs, Some(1)))?;
    }
    let first = start.elapsed();
    let mut times = terminal::busy("timing", || time(&mut plan, &inputs, options.runs))?;
    times.sort_unstable();

    let mut report = String::new();
    for (input, value) in &call.inputs {
        let source = if random.contains(&input.port) { ", random" } else { "" };
        writeln!(report, "{:17}{}: {}{source}", "input", input.name, Type::of(value))?;
    }
    let [median, high, worst] = [50, 99, 100].map(|percent| percentile(&times, percent));
    let labels = if is_streamed { ["prepare", "worst chunk"] } else { ["first run", "worst"] };
    for (what, time) in
        [("load", load), (labels[0], first), ("median", median), ("99th percentile", high), (labels[1], worst)]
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

/// The most memory that the process has held, where the system is Linux.
fn peak_kibibytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?.parse().ok()
}
