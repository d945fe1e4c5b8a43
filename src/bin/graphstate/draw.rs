//! `graphstate draw`.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use graphstate::draw::{Format, Picture};
use graphstate::formats;

use crate::call::{self, CallOptions};
use crate::model::{ModelOptions, strs};
use crate::{Result, terminal};

/// Past this many boxes, Graphviz takes minutes and its picture is too large to read.
const MANY_BOXES: usize = 1000;

#[derive(clap::Args)]
pub struct DrawOptions {
    #[command(flatten)]
    model: ModelOptions,
    /// The file: .graphml for yEd, .dot or .gv, or with Graphviz installed .svg, .png or .pdf
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    call: CallOptions,
    /// Keeps this many levels of groups open, and shows each group below them as one box
    #[arg(long)]
    depth: Option<usize>,
    /// Shows the values of a run, as --feed does, for a model that has no inputs
    #[arg(long)]
    values: bool,
}

pub fn draw(options: &DrawOptions) -> Result {
    let extension = options.output.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let (format, is_image) = match &*extension {
        "graphml" => (Format::GraphMl, false),
        "dot" | "gv" => (Format::Dot, false),
        "svg" | "png" | "pdf" => (Format::Dot, true),
        _ => {
            let path = options.output.display();
            return Err(format!("\"{path}\" must end in .graphml, .dot, .gv, .svg, .png or .pdf").into());
        }
    };
    let state = options.model.load()?;
    let mut picture = terminal::busy("drawing", || -> Result<_> {
        if options.values || !options.call.feed.is_empty() {
            let call = options.call.call(&state.model(), &[], &mut call::refuse)?;
            return Ok(Picture::of_run(&state, &call.request, &call.views())?);
        }
        let chosen = [options.call.outputs.kept(&state.model(), false)?, options.call.target.clone()].concat();
        Ok(Picture::of_graph(&state, &strs(&chosen))?)
    })?;
    if let Some(depth) = options.depth {
        picture = picture.cut(depth);
    }
    if !is_image {
        return Ok(picture.write_file(&options.output, format)?);
    }
    if picture.boxes() > MANY_BOXES {
        let count = picture.boxes();
        terminal::say(&format!("note: Graphviz is slow on {count} boxes; --depth, --fetch or --signature draws fewer"));
    }
    let image = terminal::busy("laying out", || render(&picture.to_text(format), &extension))?;
    Ok(formats::write_file(&options.output, &image)?)
}

fn render(source: &str, kind: &str) -> Result<Vec<u8>> {
    let mut command = Command::new("dot");
    command.arg(format!("-T{kind}")).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let missing = |cause| format!("a .{kind} needs Graphviz's dot ({cause}); install it, or write .graphml or .dot");
    let mut dot = command.spawn().map_err(missing)?;
    let input = dot.stdin.take();
    let output = std::thread::scope(|threads| {
        // If the write fails, dot has ended, and its own message says why.
        threads.spawn(|| {
            if let Some(mut input) = input {
                _ = input.write_all(source.as_bytes());
            }
        });
        dot.wait_with_output()
    })?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        return Err(format!("Graphviz's dot failed ({}): {}", output.status, message.trim()).into());
    }
    Ok(output.stdout)
}
