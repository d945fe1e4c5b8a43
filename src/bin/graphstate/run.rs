//! `graphstate run`.

use std::collections::HashSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use graphstate::infer::Type;
use graphstate::{Plan, Tensor, TensorView};

use crate::call::{self, CallOptions, NamedTensor};
use crate::model::ModelOptions;
use crate::stream::StreamOptions;
use crate::{Result, literal, npy, terminal};

#[derive(clap::Args)]
pub struct RunOptions {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    call: CallOptions,
    #[command(flatten)]
    stream: StreamOptions,
    /// The most threads to use
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// Saves the results: the only one to a .npy file, or each as NAME.npy in a folder
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Compares with a .npy file, or with a folder that --output wrote. A difference exits with 3
    #[arg(long, value_name = "[NAME=]PATH")]
    expect: Vec<String>,
    /// A float may differ by ATOL + RTOL * |expected|
    #[arg(long, default_value_t = 1e-4)]
    rtol: f64,
    /// See --rtol
    #[arg(long, default_value_t = 1e-5)]
    atol: f64,
}

/// The run worked, and its results are not the expected ones.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(String);

pub fn run(options: &RunOptions) -> Result {
    let state = options.model.load()?;
    let call = options.stream.call(&state.model(), &options.call, &mut call::refuse)?;
    let mut expected = Vec::new();
    for (name, path) in options.expect.iter().map(|expect| call::split(expect)) {
        let files = match name {
            Some(name) => {
                let port = call::find(&state.model(), &call.outputs, name, "output")?.port;
                let fetch = call.outputs.iter().position(|end| end.port == port);
                vec![(fetch.ok_or(format!("\"{name}\" is not fetched; add --fetch {name}"))?, path.into())]
            }
            None => files(Path::new(path), &call.outputs)?,
        };
        for (fetch, file) in files {
            expected.push((fetch, npy::read(&file)?));
        }
    }
    let saved = options.output.as_ref().map(|path| files(path, &call.outputs)).transpose()?;

    let mut plan = Plan::new(&state, call.request.clone());
    plan.set_threads(options.threads)?;
    let results = terminal::busy("running", || options.stream.run(&mut plan, &call))?;

    if let Some(folder) = options.output.as_ref().filter(|path| !is_npy(path)) {
        std::fs::create_dir_all(folder).map_err(|cause| format!("\"{}\": {cause}", folder.display()))?;
    }
    if let Some(files) = &saved {
        for (fetch, file) in files {
            npy::write(file, results[*fetch].view())?;
        }
    }
    let mut report = String::new();
    for (end, result) in call.outputs.iter().zip(&results) {
        writeln!(report, "{}: {}", end.name, Type::of(result))?;
        if saved.is_none() && expected.is_empty() {
            writeln!(report, "{}", literal::show(result.view())?)?;
        }
    }
    let mut differences = Vec::new();
    for (fetch, want) in &expected {
        let name = &call.outputs[*fetch].name;
        match options.difference(&results[*fetch], want)? {
            Some(difference) => differences.push(format!("output \"{name}\" {difference}")),
            None => writeln!(report, "{name} is as expected")?,
        }
    }
    terminal::print(&report)?;
    if differences.is_empty() { Ok(()) } else { Err(Mismatch(differences.join("\n")).into()) }
}

fn is_npy(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"))
}

/// Each output's number and file: `path` itself, or one in that folder. Names differ even where case does not count.
fn files(path: &Path, outputs: &[NamedTensor]) -> Result<Vec<(usize, PathBuf)>> {
    if is_npy(path) {
        let several =
            || format!("\"{}\" holds one array, but the outputs are {}", path.display(), call::names(outputs));
        return if outputs.len() == 1 { Ok(vec![(0, path.into())]) } else { Err(several().into()) };
    }
    let mut taken = HashSet::new();
    let mut files = Vec::new();
    for (number, end) in outputs.iter().enumerate() {
        let mut stem = end.name.replace(|character: char| !character.is_alphanumeric() && character != '-', "_");
        while taken.contains(&stem.to_lowercase()) {
            stem.push('_');
        }
        taken.insert(stem.to_lowercase());
        files.push((number, path.join(stem + ".npy")));
    }
    Ok(files)
}

impl RunOptions {
    /// How `got` differs from `want`, if it does. Floats have a tolerance, and NaN matches NaN.
    fn difference(&self, got: &Tensor, want: &Tensor) -> Result<Option<String>> {
        let converted = npy::standing_for(want.view(), got.dtype())?;
        let want = converted.as_ref().unwrap_or(want);
        if (got.dtype(), got.shape()) != (want.dtype(), want.shape()) {
            return Ok(Some(format!("is {}, but {} is expected", Type::of(got), Type::of(want))));
        }
        let wrong = self.wrong_elements(got.view(), want.view())?;
        let Some(&first) = wrong.first() else { return Ok(None) };
        let mut index = vec![0; got.shape().len()];
        let mut rest = first;
        for (position, &size) in index.iter_mut().zip(got.shape()).rev() {
            *position = rest % size;
            rest /= size;
        }
        let (a, b) = (literal::element(got.view(), first)?, literal::element(want.view(), first)?);
        Ok(Some(format!("differs in {} of {} elements; at {index:?} it is {a}, not {b}", wrong.len(), got.len())))
    }

    fn wrong_elements(&self, got: TensorView<'_>, want: TensorView<'_>) -> Result<Vec<usize>> {
        let size = got.dtype().size();
        let real = got.dtype().real();
        let matches: Vec<bool> = if real.is_float() {
            let close = |(&a, &b): (&f64, &f64)| {
                a == b || a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= self.atol + self.rtol * b.abs()
            };
            let got = literal::numbers(got)?;
            let want = literal::numbers(want)?;
            let parts = size / real.size();
            got.chunks(parts).zip(want.chunks(parts)).map(|(a, b)| a.iter().zip(b).all(close)).collect()
        } else if let (Ok(got), Ok(want)) = (got.strings(), want.strings()) {
            got.iter().zip(want).map(|(a, b)| a == b).collect()
        } else {
            got.bytes().chunks(size).zip(want.bytes().chunks(size)).map(|(a, b)| a == b).collect()
        };
        Ok((0..matches.len()).filter(|&position| !matches[position]).collect())
    }
}
