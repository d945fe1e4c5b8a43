//! `graphstate convert`.

use std::path::PathBuf;

use graphstate::formats::Export;

use crate::call::FetchOptions;
use crate::model::{ModelOptions, strs};
use crate::{Result, terminal};

#[derive(clap::Args)]
pub struct ConvertOptions {
    #[command(flatten)]
    model: ModelOptions,
    /// The GraphDef: .pb for binary, .pbtxt or .txt for text
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    outputs: FetchOptions,
    /// Keeps only what the outputs need, as --fetch and --signature do
    #[arg(long)]
    prune: bool,
    /// Turns each variable into a constant. A model that has signatures is also pruned
    #[arg(long)]
    freeze: bool,
}

pub fn convert(options: &ConvertOptions) -> Result {
    let text = match &*options.output.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
        "pb" => false,
        "pbtxt" | "txt" => true,
        _ => return Err(format!("\"{}\" must end in .pb, .pbtxt or .txt", options.output.display()).into()),
    };
    let state = options.model.load()?;
    let model = state.model();
    let kept = options.outputs.kept(&model, options.prune || options.freeze && !model.signatures.is_empty())?;
    let export = Export { text, frozen: options.freeze, fetches: &strs(&kept) };
    terminal::busy("writing", || state.export_file(&options.output, export))?;
    if !options.freeze && !state.variables().all().is_empty() {
        terminal::say("note: a GraphDef does not hold the values of variables; --freeze keeps them as constants");
    }
    Ok(())
}
