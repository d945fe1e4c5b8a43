//! The `graphstate` tool: looks into a model, runs it, times it, draws it and converts it.

mod bench;
mod call;
mod convert;
mod draw;
mod inspect;
mod literal;
mod model;
mod npy;
mod random;
mod run;
mod stream;
mod summary;
mod terminal;
mod text;

use std::process::ExitCode;

use clap::Parser;

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// Looks into, runs, times, draws and converts ONNX and TensorFlow models.
#[derive(Parser)]
#[command(name = "graphstate", version)]
enum Command {
    /// Lists a model's inputs, outputs and state, and what keeps it from running
    Inspect(inspect::InspectOptions),
    /// Runs a model once, and prints, saves or checks the results
    Run(run::RunOptions),
    /// Times a model
    Bench(bench::BenchOptions),
    /// Draws a model as GraphML, DOT, SVG or PNG
    Draw(draw::DrawOptions),
    /// Writes a model as a binary or text GraphDef
    Convert(convert::ConvertOptions),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Inspect(options) => inspect::inspect(&options),
        Command::Run(options) => run::run(&options),
        Command::Bench(options) => bench::bench(&options),
        Command::Draw(options) => draw::draw(&options),
        Command::Convert(options) => convert::convert(&options),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    terminal::say(&format!("error: {error}"));
    if error.downcast_ref::<graphstate::Error>().is_some_and(|it| it.kind() == graphstate::ErrorKind::Uninitialised) {
        terminal::say("Give variables their values with --init NODE or --checkpoint PREFIX.");
    }
    ExitCode::from(if error.is::<run::Mismatch>() { 3 } else { 1 })
}
