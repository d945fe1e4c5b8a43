//! Random wirings, against a direct reading of the rules.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use fastrand::Rng;
use graphstate::layers::{Connection, Kind, Layer, Options, Repository};
use graphstate::{DType, Tensor};

use crate::layers::{graph, layer};
use crate::layers_run::Runner;
use crate::support::{assert_close, tensor};

const STEPS: usize = 7;
const ROWS: usize = 3;
const DEFAULT: f64 = 0.25;

/// Units of one column, each `tanh(w1 * a + w2 * b + bias)`, which it hands on `inner` steps late. Unit 0 is the input.
struct Wiring {
    /// For each unit from 1 on, and then for the output: what it reads, and with which shift.
    reads: Vec<Vec<(usize, i64)>>,
    inner: Vec<i64>,
    weights: Vec<[f64; 3]>,
}

impl Wiring {
    /// Each unit reads the one before, so that none dangles, and any other.
    fn random(rng: &mut Rng, times: RangeInclusive<i64>) -> (Self, Layer) {
        loop {
            let units = rng.usize(1..=4);
            let time = |rng: &mut Rng| if rng.bool() { 0 } else { rng.i64(times.clone()) };
            let mut reads: Vec<_> =
                (0..units).map(|unit| vec![(unit, time(rng)), (rng.usize(..=units), time(rng))]).collect();
            reads.push(vec![(units, time(rng))]);
            let inner = (0..=units).map(|unit| if unit > 0 && rng.bool() { time(rng) } else { 0 }).collect();
            let wiring =
                Self { reads, inner, weights: (0..units).map(|_| [(); 3].map(|()| rng.f64() * 2.0 - 1.0)).collect() };
            match wiring.layer() {
                Ok(layer) => return (wiring, layer),
                Err(error) => assert!(error.message().contains("no order of steps"), "{error}"),
            }
        }
    }

    fn layer(&self) -> graphstate::Result<Layer> {
        let (mut layers, mut wires) = (Repository::new(), vec![Connection::new("<input>[1]", "fan0[1]", 0)]);
        let mut readers = vec![0; self.reads.len()];
        for (position, reads) in self.reads.iter().enumerate() {
            let target = if reads.len() == 1 { "<output>".into() } else { format!("unit{}", position + 1) };
            for (port, &(source, time)) in (1..).zip(reads) {
                readers[source] += 1;
                wires.push(Connection::new(
                    format!("fan{source}[{}]", readers[source]),
                    format!("{target}[{port}]"),
                    time,
                ));
            }
        }
        for (unit, &readers) in readers.iter().enumerate() {
            layers.add(layer(&format!("fan{unit}"), Kind::Duplicate, &[1], &vec![1; readers]))?;
        }
        for unit in 1..self.reads.len() {
            let parts = [layer("a", Kind::Affine, &[1, 1], &[1]), layer("t", Kind::Tanh, &[1], &[1])];
            let (input, output) = ("<input>[1]", "<output>[1]");
            let own = [
                (input, "a[1]", 0),
                ("<input>[2]", "a[2]", 0),
                ("a[1]", "t[1]", 0),
                ("t[1]", output, self.inner[unit]),
            ];
            let part = graph("part", [&[1, 1], &[1]], &parts, &own)?;
            let id = format!("unit{unit}");
            layers.add(Layer::from_template(&id, &[1, 1], &[1], &Repository::of(parts)?, &part.connections())?)?;
            wires.push(Connection::new(format!("{id}[1]"), format!("fan{unit}[1]"), 0));
        }
        Layer::graph("random", &[1], &[1], &layers, &wires)
    }

    fn runner(&self, layer: &Layer, stream: bool) -> Runner {
        let runner = Runner::new(layer, Options { dtype: DType::F64, default_activation: DEFAULT, stream });
        // In order of id, a unit's bias comes before its two weights.
        for (parameter, &weight) in layer.parameters().unwrap().iter().zip(self.weights.as_flattened()) {
            runner.state.variables().put(parameter.id(), tensor(parameter.shape(), &[weight]));
        }
        runner
    }

    fn read(&self, x: &[f64], known: &mut HashMap<(usize, i64), f64>, (unit, time): (usize, i64), step: i64) -> f64 {
        let within = |step: i64| (0..x.len() as i64).contains(&step);
        let made = step - time - self.inner[unit];
        // The value passes through a duplicate, which has steps of its own.
        if !within(step - time) || !within(made) {
            return DEFAULT;
        }
        if let Some(&value) = if unit == 0 { x.get(made as usize) } else { known.get(&(unit, made)) } {
            return value;
        }
        let [bias, first, second] = self.weights[unit - 1];
        let [a, b] = [0, 1].map(|port| self.read(x, known, self.reads[unit - 1][port], made));
        *known.entry((unit, made)).or_insert((first * a + second * b + bias).tanh())
    }

    fn outputs(&self, x: &[f64]) -> Vec<f64> {
        let (mut known, output) = (HashMap::new(), self.reads[self.reads.len() - 1][0]);
        (0..x.len() as i64).map(|step| self.read(x, &mut known, output, step)).collect()
    }

    fn total(&self, rows: &[Vec<f64>]) -> f64 {
        rows.iter().flat_map(|row| self.outputs(row)).sum()
    }
}

fn chunk(rows: &[Vec<f64>], steps: usize, padding: f64) -> Tensor {
    let values = (0..steps).flat_map(|step| rows.iter().map(move |row| row.get(step).copied().unwrap_or(padding)));
    tensor(&[steps, rows.len(), 1], &values.collect::<Vec<_>>())
}

fn random_rows(rng: &mut Rng, steps: usize, is_ragged: bool) -> Vec<Vec<f64>> {
    let row = |_| (0..if is_ragged { rng.usize(..=steps) } else { steps }).map(|_| rng.f64() - 0.5).collect();
    (0..ROWS).map(row).collect()
}

/// The input `lengths`, if the rows need it.
fn lengths(rows: &[Vec<f64>], is_ragged: bool) -> Vec<(&'static str, Tensor)> {
    let lengths: Vec<i32> = rows.iter().map(|row| row.len() as i32).collect();
    is_ragged.then(|| ("lengths", tensor(&[ROWS], &lengths))).into_iter().collect()
}

#[test]
fn any_chunking_gives_the_outputs_of_the_whole_sequence() {
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let (wiring, layer) = Wiring::random(rng, 1..=3);
        let (stream, mut history) = (wiring.runner(&layer, true), vec![Vec::new(); ROWS]);
        for _ in 0..5 {
            let (steps, is_ragged) = (rng.usize(..5), rng.bool());
            let (rows, restarts) =
                (random_rows(rng, steps, is_ragged), [(); ROWS].map(|()| is_ragged && rng.u8(..4) == 0));
            let mut more = lengths(&rows, is_ragged);
            more.extend(is_ragged.then(|| ("restarts", tensor(&[ROWS], &restarts))));
            let continued = |((past, row), restarts): ((&mut Vec<f64>, &Vec<f64>), bool)| {
                past.retain(|_| !restarts);
                past.extend(row);
                wiring.outputs(past).split_off(past.len() - row.len())
            };
            let want: Vec<_> = history.iter_mut().zip(&rows).zip(restarts).map(continued).collect();
            assert_close(
                &stream.run(&[chunk(&rows, steps, f64::NAN)], &more).unwrap(),
                &chunk(&want, steps, 0.0),
                1e-9,
            );
        }
    }
}

#[test]
fn outputs_follow_the_rules_and_gradients_match_finite_differences() {
    const NUDGE: f64 = 1e-6;
    for seed in 0..40 {
        let (rng, is_ragged) = (&mut Rng::with_seed(seed), seed % 3 != 0);
        let (mut wiring, layer) = Wiring::random(rng, [0..=3, -3..=0, -2..=2, -2..=2][seed as usize % 4].clone());
        let mut rows = random_rows(rng, STEPS, is_ragged);
        let names: Vec<_> = (0..=3 * wiring.weights.len()).map(|number| format!("gradient{number}")).collect();
        let names: Vec<_> = ["output1"].into_iter().chain(names.iter().map(String::as_str)).collect();
        let runner = wiring.runner(&layer, seed % 8 == 4).with_gradients();
        let got = runner.fetch(&[chunk(&rows, STEPS, f64::NAN)], &lengths(&rows, is_ragged), &names).unwrap();
        assert_close(
            &got[0],
            &chunk(&rows.iter().map(|row| wiring.outputs(row)).collect::<Vec<_>>(), STEPS, 0.0),
            1e-9,
        );

        let (total, mut slopes) = (wiring.total(&rows), rows.clone());
        for (row, slopes) in slopes.iter_mut().enumerate() {
            for (step, slope) in slopes.iter_mut().enumerate() {
                rows[row][step] += NUDGE;
                *slope = (wiring.total(&rows) - total) / NUDGE;
                rows[row][step] -= NUDGE;
            }
        }
        assert_close(&got[1], &chunk(&slopes, STEPS, 0.0), 1e-4);
        for (position, gradient) in got[2..].iter().enumerate() {
            wiring.weights.as_flattened_mut()[position] += NUDGE;
            assert_close(gradient, &tensor(gradient.shape(), &[(wiring.total(&rows) - total) / NUDGE]), 1e-4);
            wiring.weights.as_flattened_mut()[position] -= NUDGE;
        }
    }
}
