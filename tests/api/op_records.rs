//! Every op against results that an oracle recorded. docs/testing.md has the format of the records.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use graphstate::graph::Function;
use graphstate::infer::{Type, Types};
use graphstate::tensor::PartialShape;
use graphstate::{DType, ErrorKind, Plan, Request, SimdLevel, State, Tensor, TensorView, ops};

use crate::ops_unrecorded::KNOWN_VALUES;
use crate::support::difference;

/// A set of ops, and the folder under tests/data/ops that has their records.
pub struct Vocabulary {
    pub folder: &'static str,
    /// The name that a record's model gets as a file.
    pub model_file: &'static str,
    /// Makes that file's content from the record's `model` lines.
    pub encode: fn(&str) -> Vec<u8>,
}

const TENSORFLOW: Vocabulary =
    Vocabulary { folder: "tensorflow", model_file: "model.pbtxt", encode: |text| text.into() };

/// A model, and steps that run in order on one state.
#[derive(Default)]
struct Record {
    name: String,
    model: String,
    steps: Vec<Step>,
}

#[derive(Default)]
struct Step {
    /// Its file and line.
    place: String,
    ops: Vec<String>,
    must_fail: bool,
    request: Request,
    feeds: Vec<String>,
    fetches: Vec<String>,
    inputs: Vec<Tensor>,
    results: Vec<Tensor>,
}

fn parse_all<T: std::str::FromStr<Err: std::fmt::Debug>>(words: &[&str]) -> Vec<T> {
    words.iter().map(|word| word.parse().unwrap()).collect()
}

/// The bytes of a word such as `=a%20b`.
fn unescaped(word: &str) -> Vec<u8> {
    let mut pieces = word[1..].split('%');
    let mut bytes = Vec::from(pieces.next().unwrap());
    for piece in pieces {
        bytes.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        bytes.extend(piece[2..].bytes());
    }
    bytes
}

/// From words such as `float32 [2,1] 0.5 nan`. A complex element is two numbers.
fn parse_tensor(words: &[&str]) -> Tensor {
    let dtype = DType::from_name(words[0]).unwrap();
    let sizes: Vec<_> = words[1].split(['[', ',', ']']).filter(|size| !size.is_empty()).collect();
    let shape = parse_all(&sizes);
    let elements = &words[2..];
    match dtype {
        DType::I64 => Tensor::new::<i64>(&shape, &parse_all(elements)),
        DType::String => Tensor::from_strings(&shape, elements.iter().map(|word| unescaped(word)).collect()),
        DType::U64 => Tensor::new::<u64>(&shape, &parse_all(elements)),
        _ => {
            let parts = Tensor::from_f64s(dtype.real(), &[elements.len()], &parse_all(elements)).unwrap();
            TensorView::from_bytes(dtype, &shape, parts.bytes()).unwrap().to_tensor()
        }
    }
    .unwrap()
}

impl Step {
    fn add(&mut self, keyword: &str, words: &[&str]) {
        let request = std::mem::take(&mut self.request);
        self.request = match keyword {
            "feed" => {
                self.feeds.push(words[0].into());
                self.inputs.push(parse_tensor(&words[1..]));
                request.feed(words[0])
            }
            "fetch" if self.must_fail => request.fetch(words[0]),
            "fetch" => {
                self.fetches.push(words[0].into());
                self.results.push(parse_tensor(&words[1..]));
                request.fetch(words[0])
            }
            "target" => request.target(words[0]),
            _ => panic!("{}: the step has a line that starts with {keyword:?}", self.place),
        };
    }

    /// The types that inference gives its results, when `describe` tells what is known of each feed.
    fn inferred(&self, state: &State, describe: impl FnMut(&Tensor) -> Type) -> Vec<Type> {
        let graph = &state.model().graph;
        let port = |name: &String| graph.find_port(name).unwrap();
        let params = self.feeds.iter().map(|name| port(name).node).collect();
        let function = Function { graph: graph.clone(), params, ..Function::default() };
        let mut types = Types::of_function(&function, &Vec::from_iter(self.inputs.iter().map(describe)));
        self.fetches.iter().map(|name| types.get(graph, port(name))).collect()
    }

    /// What is wrong with its outcome, if anything.
    fn fault(&self, state: &State, optimise: bool, level: SimdLevel) -> Option<String> {
        let mut plan = Plan::new(state, self.request.clone());
        plan.set_optimised(optimise);
        plan.set_simd(level).unwrap();
        let inputs: Vec<_> = self.inputs.iter().map(Tensor::view).collect();
        match plan.run(&inputs).and_then(|outputs| outputs.to_tensors()) {
            Err(error) if self.must_fail && ![ErrorKind::Internal, ErrorKind::Unsupported].contains(&error.kind()) => {
                None
            }
            Err(error) => Some(error.to_string()),
            Ok(_) if self.must_fail => Some("it succeeded, and should have failed".to_owned()),
            Ok(outputs) => {
                assert_eq!(outputs.len(), self.results.len(), "{}", self.place);
                outputs.iter().zip(&self.results).find_map(|(got, want)| difference(got, want, tolerance(want.dtype())))
            }
        }
    }
}

fn tolerance(dtype: DType) -> f64 {
    match dtype.real() {
        DType::BF16 => 1.6e-2,
        DType::F16 => 2e-3,
        DType::F32 => 2e-5,
        _ => 1e-10,
    }
}

fn parse_file(path: &Path) -> Vec<Record> {
    let mut records: Vec<Record> = Vec::new();
    for (number, line) in (1..).zip(std::fs::read_to_string(path).unwrap().lines()) {
        let (keyword, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        let words: Vec<_> = rest.split_whitespace().collect();
        match (keyword, records.last_mut()) {
            ("" | "#", _) => {}
            ("case", _) => records.push(Record { name: rest.to_owned(), ..Record::default() }),
            ("model", Some(record)) => record.model.extend([rest, "\n"]),
            ("step" | "failing", Some(record)) => record.steps.push(Step {
                place: format!("{}:{number}", path.display()),
                ops: parse_all(&words),
                must_fail: keyword == "failing",
                ..Step::default()
            }),
            (_, Some(record)) => record.steps.last_mut().unwrap().add(keyword, &words),
            (_, None) => panic!("{}:{number}: the line belongs to no case", path.display()),
        }
    }
    records
}

impl Vocabulary {
    fn records(&self) -> Vec<Record> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/ops").join(self.folder);
        let files: BTreeSet<PathBuf> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        files.iter().flat_map(|file| parse_file(file)).collect()
    }

    /// Runs every record at every SIMD level, and lists all the steps that go wrong.
    pub fn check(&self, optimise: bool) {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join(self.model_file);
        let mut faults = Vec::new();
        for record in self.records() {
            std::fs::write(&file, (self.encode)(&record.model)).unwrap();
            for level in SimdLevel::available().iter().copied() {
                let state = State::new();
                state.import_file(&file).unwrap_or_else(|error| panic!("{}: {error}", record.name));
                for step in &record.steps {
                    if let Some(fault) = step.fault(&state, optimise, level) {
                        faults.push(format!("{} ({}, {level:?}): {fault}", step.place, step.ops.join(" ")));
                    }
                }
            }
        }
        assert!(faults.is_empty(), "{} steps went wrong:\n{}", faults.len(), faults.join("\n"));
    }

    /// Checks that inference says nothing false of any result, however little it knows of the feeds. With the feeds'
    /// shapes and small integers, it must find at least `least_found` of the results' whole shapes.
    pub fn check_inference(&self, least_found: f64) {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join(self.model_file);
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut found, mut total) = (0, 0);
        let mut faults = Vec::new();
        for record in self.records() {
            std::fs::write(&file, (self.encode)(&record.model)).unwrap();
            let state = State::new();
            state.import_file(&file).unwrap();
            for (step, percent) in record.steps.iter().flat_map(|step| [0, 15, 50, 100].map(|share| (step, share))) {
                let describe = |feed: &Tensor| {
                    let mut forgets = || rng.u8(..100) < percent;
                    let sizes =
                        Vec::from_iter(feed.shape().iter().map(|&size| if forgets() { -1 } else { size as i64 }));
                    let is_whole = !sizes.contains(&-1) && !forgets();
                    if is_whole { Type::of(feed) } else { Type::new(feed.dtype(), PartialShape::new(&sizes)) }
                };
                for (ty, result) in step.inferred(&state, describe).iter().zip(&step.results) {
                    let ty = ty.read();
                    let mut ints = ty.ints.iter().zip(Type::of(result).ints);
                    let agrees = ints.all(|(a, b)| a.iter().zip(&*b).all(|(a, b)| a.is_none() || a == b));
                    if ty.dtype.is_some_and(|dtype| dtype != result.dtype())
                        || !ty.shape.admits(result.shape())
                        || !agrees
                    {
                        faults.push(format!("{} ({}): {ty} for {:?}", step.place, step.ops.join(" "), result.shape()));
                    }
                    total += usize::from(percent == 0);
                    found += usize::from(percent == 0 && ty.shape.known().is_some());
                }
            }
        }
        assert!(faults.is_empty(), "{} types are false:\n{}", faults.len(), faults.join("\n"));
        assert!(found as f64 >= least_found * total as f64, "only {found} of {total} shapes were found");
    }

    /// The ops that some step runs to a result.
    pub fn recorded_ops(&self) -> BTreeSet<String> {
        let steps = self.records().into_iter().flat_map(|record| record.steps);
        steps.filter(|step| !step.must_fail).flat_map(|step| step.ops).collect()
    }
}

#[test]
fn optimised_plans_give_tensorflows_results() {
    TENSORFLOW.check(true);
}

#[test]
fn plain_plans_give_tensorflows_results() {
    TENSORFLOW.check(false);
}

#[test]
fn inference_agrees_with_tensorflows_results() {
    TENSORFLOW.check_inference(0.8);
}

#[test]
fn every_op_has_a_record_or_known_values() {
    let mut checked = TENSORFLOW.recorded_ops();
    checked.extend(KNOWN_VALUES.iter().map(|(op, _)| op.to_string()));
    let known = ops::families().into_iter().flat_map(|(_, members)| members).map(|signature| signature.name);
    let unchecked: Vec<_> = known.filter(|op| !checked.contains(*op)).collect();
    assert!(
        unchecked.is_empty(),
        "nothing checks {unchecked:?}: add each to harness/op_records and run `python -m harness record ops`, \
         or to tests/api/ops_unrecorded.rs if TensorFlow cannot run it"
    );
}
