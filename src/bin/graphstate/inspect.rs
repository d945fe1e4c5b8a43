//! `graphstate inspect`.

use std::fmt::Write;

use graphstate::builder::Lookup;
use graphstate::state::{Model, OutputTiming};
use graphstate::{Plan, State};
use serde_json::{Value, json};

use crate::call::{CallOptions, NamedTensor};
use crate::model::ModelOptions;
use crate::random::RandomOptions;
use crate::stream::StreamOptions;
use crate::summary::ModelSummary;
use crate::{Result, terminal};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("of_stream").multiple(true).requires("stream").args(["signature", "fetch", "feed", "target", "shape", "feed_back"]))]
pub struct InspectOptions {
    #[command(flatten)]
    model: ModelOptions,
    /// Prints JSON
    #[arg(long)]
    json: bool,
    /// Also lists the variables, the count of each op, and the ops that cannot run but that no output needs
    #[arg(long, conflicts_with_all = ["state", "stream"])]
    all: bool,
    /// Lists only the outputs that seem to be the next values of inputs, as OUTPUT=INPUT
    #[arg(long, conflicts_with = "stream")]
    state: bool,
    #[command(flatten, next_help_heading = "To list only the latency and the state of a stream")]
    stream: StreamOptions,
    #[command(flatten)]
    call: CallOptions,
    #[command(flatten)]
    random: RandomOptions,
}

pub fn inspect(options: &InspectOptions) -> Result {
    let state = options.model.load()?;
    let model = state.model();
    if options.state {
        return list_state_pairs(&model, options.json);
    }
    if !options.stream.stream.is_empty() {
        return describe_stream(&state, options);
    }
    let summary = terminal::busy("inspecting", || ModelSummary::of(&state, &model))?;
    terminal::print(&if options.json {
        format!("{:#}\n", summary.to_json(&model))
    } else {
        summary.to_text(options.all)?
    })
}

fn list_state_pairs(model: &Model, json: bool) -> Result {
    let mut signatures: Vec<_> = model.signatures.keys().map(|name| Some(&**name)).collect();
    if signatures.is_empty() {
        signatures.push(None);
    }
    let mut text = String::new();
    let mut listed = Vec::new();
    for signature in signatures {
        let pairs = Lookup::new(model).state_pairs(signature)?;
        writeln!(text, "{}", signature.map_or("graph".into(), |name| format!("signature {name}")))?;
        if pairs.is_empty() {
            writeln!(text, "  no output looks like the next value of an input")?;
        }
        for (output, input) in pairs {
            writeln!(text, "  {output}={input}")?;
            listed.push(json!({"signature": signature, "output": output, "input": input}));
        }
    }
    terminal::print(&if json { format!("{:#}\n", Value::from(listed)) } else { text })
}

fn describe_stream(state: &State, options: &InspectOptions) -> Result {
    let (mut call, _) = options.random.call(&state.model(), &options.call, &options.stream)?;
    let mut plan = Plan::new(state, call.request.clone());
    terminal::busy("compiling", || options.stream.prepare(&mut plan, &mut call))?;
    plan.run(&call.views())?;
    let bytes: usize = plan.stream_state()?.values().map(|value| value.bytes().len()).sum();
    let mut text = String::new();
    let mut outputs = Vec::new();
    for (fetch, NamedTensor { name, .. }) in call.outputs.iter().enumerate() {
        let timing = plan.output_timing(fetch)?;
        let described = timing.map_or("no time axis".into(), |OutputTiming { axis, rate: [frames, fed], latency }| {
            format!("time axis {axis}, rate {frames}/{fed}, latency {latency} frames")
        });
        writeln!(text, "output  {name}: {described}")?;
        let [axis, latency] = [timing.map(|it| it.axis), timing.map(|it| it.latency)];
        outputs.push(json!({"name": name, "axis": axis, "rate": timing.map(|it| it.rate), "latency": latency}));
    }
    writeln!(text, "state: {bytes} bytes")?;
    terminal::print(&if options.json {
        format!("{:#}\n", json!({"outputs": outputs, "state_bytes": bytes}))
    } else {
        text
    })
}
