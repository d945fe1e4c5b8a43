//! Finds the outputs of a model that look like the next values of its inputs.

use super::Lookup;
use crate::infer::Type;
use base::error::Result;
use base::sort::ColdSort;
use graph::Port;

/// Words that put a value before or after a step.
const TIMES: &[&str] =
    &["past", "present", "prev", "previous", "next", "old", "new", "init", "initial", "final", "updated", "n"];
/// Words that any input or output may have.
const DIRECTIONS: &[&str] = &["in", "input", "out", "output"];
/// Words that models use for what they remember.
const STATES: &[&str] = &[
    "state", "states", "cache", "caches", "hidden", "cell", "h", "c", "carry", "mem", "memory", "context", "buffer",
    "history", "kv",
];

/// An input or an output of the model.
struct Terminal {
    name: String,
    port: Port,
    ty: Type,
    words: Vec<String>,
}

/// The lower-case words and the numbers of a name: `stateN` has `state` and `n`, and so has `hn` an `h`.
fn words(name: &str) -> Vec<String> {
    let name = name.strip_suffix(":0").unwrap_or(name).replace("past_key_values", "past");
    let characters: Vec<char> = name.chars().collect();
    let is_one_word = |a: &char, b: &char| {
        a.is_numeric() && b.is_numeric()
            || a.is_alphabetic() && b.is_lowercase()
            || a.is_uppercase() && b.is_uppercase()
    };
    let pieces = characters.chunk_by(is_one_word).filter(|piece| piece[0].is_alphanumeric());
    let mut words = Vec::new();
    for word in pieces.map(|piece| String::from_iter(piece).to_lowercase()) {
        match word.strip_suffix('n').filter(|stem| STATES.contains(stem)) {
            Some(stem) => words.extend([stem.into(), "n".into()]),
            None => words.push(word),
        }
    }
    words
}

impl Terminal {
    fn new(name: String, port: Port, ty: Type) -> Self {
        Self { words: words(&name), name, port, ty }
    }

    fn has_any(&self, words: &[&str]) -> bool {
        self.words.iter().any(|word| words.contains(&&**word))
    }

    fn stem(&self) -> Vec<&str> {
        self.words
            .iter()
            .map(|word| &**word)
            .filter(|word| !TIMES.contains(word) && !DIRECTIONS.contains(word))
            .collect()
    }

    fn could_feed(&self, input: &Self) -> bool {
        self.port != input.port && self.ty.dtype == input.ty.dtype && self.ty.shape.merge(&input.ty.shape).is_some()
    }

    /// `wav_in` and `wav_out` are no pair: the names must speak of state or of time.
    fn is_named_after(&self, input: &Self) -> bool {
        let (own, other) = (self.stem(), input.stem());
        let follows_step_zero = self.has_any(&["n"]) && other.strip_suffix(&["0"]) == Some(&own[..]);
        (own == other || follows_step_zero) && (input.has_any(STATES) || input.has_any(TIMES) || self.has_any(TIMES))
    }

    fn is_shaped_like(&self, input: &Self) -> bool {
        let is_matrix = self.ty.shape.known().is_some_and(|sizes| sizes.len() >= 2);
        is_matrix && self.ty.shape == input.ty.shape && self.ty.dtype.is_some_and(|dtype| dtype.is_float())
    }
}

/// The pairs of positions that match each other and nothing else.
fn sole_matches(outputs: &[usize], inputs: &[usize], matches: impl Fn(usize, usize) -> bool) -> Vec<(usize, usize)> {
    let sole = |mut found: Vec<usize>| found.pop().filter(|_| found.is_empty());
    let input_of = |output| sole(inputs.iter().copied().filter(|&input| matches(output, input)).collect());
    let output_of = |input| sole(outputs.iter().copied().filter(|&output| matches(output, input)).collect());
    let pairs = outputs.iter().filter_map(|&output| Some((output, input_of(output)?)));
    pairs.filter(|&(output, input)| output_of(input) == Some(output)).collect()
}

impl Lookup<'_> {
    /// Each output that seems to be the next value of an input, with that input, in the order of the inputs. They are
    /// keys of `signature`, or with none the names of the graph's own ends. It is a proposal for
    /// [`Request::feed_back`](crate::Request::feed_back), and changes nothing.
    ///
    /// A pair has one dtype, shapes that fit, and names such as `hn` and `h`, `present.0` and `past.0`, or `cache_out` and
    /// `cache_in`. Failing that, an input other than the first pairs with the only output that has its exact shape.
    pub fn state_pairs(self, signature: Option<&str>) -> Result<Vec<(String, String)>> {
        let (outputs, inputs) = self.terminals(signature)?;
        let (mut open_outputs, mut open_inputs) = (Vec::from_iter(0..outputs.len()), Vec::from_iter(0..inputs.len()));
        let by_name = |output: usize, input: usize| {
            outputs[output].could_feed(&inputs[input]) && outputs[output].is_named_after(&inputs[input])
        };
        let mut pairs = sole_matches(&open_outputs, &open_inputs, by_name);
        open_outputs.retain(|&output| pairs.iter().all(|pair| pair.0 != output));
        open_inputs.retain(|&input| pairs.iter().all(|pair| pair.1 != input));
        let by_shape = |output: usize, input: usize| {
            outputs[output].could_feed(&inputs[input]) && outputs[output].is_shaped_like(&inputs[input])
        };
        // The first input is the data, which a model may well give back in the same shape.
        let is_state = |&(output, input): &(usize, usize)| {
            let needed = self.model().graph.ancestors([outputs[output].port.node], |_, _| false);
            input != open_inputs[0] && needed[inputs[input].port.node.index()]
        };
        pairs.extend(sole_matches(&open_outputs, &open_inputs, by_shape).into_iter().filter(is_state));
        pairs.cold_sort_by_key(|&(_, input)| input);
        Ok(pairs
            .into_iter()
            .map(|(output, input)| (outputs[output].name.clone(), inputs[input].name.clone()))
            .collect())
    }

    /// The outputs, and the inputs in the graph's order.
    fn terminals(self, signature: Option<&str>) -> Result<(Vec<Terminal>, Vec<Terminal>)> {
        let model = self.model();
        let Some(signature) = signature else {
            let of_graph = |value: super::Value| {
                let port = value.port();
                Terminal::new(model.graph.port_name(port), port, model.type_of(port).read())
            };
            let [outputs, inputs] =
                [self.graph_outputs(), self.graph_inputs()].map(|ends| ends.into_iter().map(of_graph).collect());
            return Ok((outputs, inputs));
        };
        let signature = model.signature(signature)?;
        let keyed =
            |(key, end): (&String, &graph::Endpoint)| Terminal::new(key.clone(), end.port, model.endpoint_type(end));
        let mut inputs: Vec<_> = signature.inputs.iter().map(keyed).collect();
        inputs.cold_sort_by_key(|input| input.port);
        Ok((signature.outputs.iter().map(keyed).collect(), inputs))
    }
}
