//! `graphstate draw`.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use graphstate::draw::{Format, Picture};
use graphstate::formats;

use crate::call::{self, CallOptions};
use crate::model::{ModelOptions, strs};
use crate::{Result, terminal};

/// Past this [`Picture::layout_size`], Graphviz may take minutes.
const LARGE_LAYOUT: usize = 4000;
/// Graphviz's options for a picture that stays large. Most of its time would go to bending edges.
const IN_HASTE: [&str; 4] = ["-Gsplines=line", "-Gnslimit=1", "-Gnslimit1=1", "-Gmclimit=0.1"];

#[derive(clap::Args)]
pub struct DrawOptions {
    #[command(flatten)]
    model: ModelOptions,
    /// The file: .graphml for yEd, .dot or .gv, or with Graphviz installed .svg, .png or .pdf
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    call: CallOptions,
    /// Draws the whole graph of a model that has signatures, with its savers
    #[arg(long, conflicts_with_all = ["signature", "fetch", "feed", "target", "values"])]
    all: bool,
    /// Keeps this many levels of groups open, and shows each group below them as one box [default: all that Graphviz can lay out in seconds]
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
        let (model, CallOptions { outputs, target, .. }) = (state.model(), &options.call);
        let by_signature = !options.all && target.is_empty() && outputs.has_signature(&model)?;
        let chosen = [outputs.kept(&model, by_signature)?, target.clone()].concat();
        Ok(Picture::of_graph(&state, &strs(&chosen))?)
    })?;
    if let Some(depth) = options.depth {
        picture = picture.cut(depth);
    }
    if !is_image {
        return Ok(picture.write_file(&options.output, format)?);
    }
    if options.depth.is_none() {
        picture = close_until_small(&picture);
    }
    let is_large = picture.layout_size() > LARGE_LAYOUT;
    if is_large {
        terminal::say(
            "note: the picture is large, so its edges are straight; --fetch draws less, and yEd opens a .graphml",
        );
    }
    let flags = if is_large { &IN_HASTE[..] } else { &[] };
    let image = terminal::busy("laying out", || render(&picture.to_text(format), &extension, flags))?;
    Ok(formats::write_file(&options.output, &image)?)
}

/// Closes the deepest groups until Graphviz can lay the picture out in seconds, and says so.
fn close_until_small(whole: &Picture) -> Picture {
    let (boxes, levels) = (whole.boxes(), whole.depth());
    let (mut picture, mut depth) = (whole.clone(), levels);
    while depth > 0 && picture.layout_size() > LARGE_LAYOUT {
        depth -= 1;
        picture = whole.clone().cut(depth);
    }
    if depth < levels {
        terminal::say(&format!(
            "note: drawn at --depth {depth}, as Graphviz is slow on all {boxes} nodes; --depth {levels} draws them all"
        ));
    }
    picture
}

fn render(source: &str, kind: &str, flags: &[&str]) -> Result<Vec<u8>> {
    let mut command = Command::new("dot");
    command.args(flags).arg(format!("-T{kind}")).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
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
