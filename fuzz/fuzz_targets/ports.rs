//! Wirings. An input is lines of `FROM TO TIME`, and the layers are those below that it mentions.
#![no_main]

use graphstate::layers::{Connection, Kind, Layer, Options, Repository};
use graphstate_fuzz::exercise::{self, checked};
use libfuzzer_sys::fuzz_target;

fn repository(text: &str) -> Repository {
    let kinds = [
        ("add", Kind::Combiner(vec![1.0, 0.5]), 2, 2),
        ("affine", Kind::Affine, 2, 1),
        ("drop", Kind::Dropout, 1, 1),
        ("fork", Kind::Duplicate, 1, 2),
        ("gru", Kind::Gru, 1, 1),
        ("lstm", Kind::Lstm { peepholes: true }, 1, 1),
        ("mul", Kind::Product, 2, 1),
        ("tanh", Kind::Tanh, 1, 1),
    ];
    let mentioned = kinds.into_iter().filter(|(id, ..)| text.contains(id));
    let layer = |(id, kind, inputs, outputs)| Layer::new(id, kind, &vec![2; inputs], &vec![2; outputs]).unwrap();
    Repository::of(mentioned.map(layer)).unwrap()
}

fuzz_target!(|text: &str| {
    let connection = |line: &str| {
        let mut words = line.split(' ');
        Some(Connection::new(words.next()?, words.next()?, words.next().map_or(Ok(0), str::parse).ok()?))
    };
    let connections: Vec<_> = text.lines().filter_map(connection).collect();
    let Some(layer) = checked(Layer::graph("net", &[2], &[2], &repository(text), &connections)) else { return };
    let (state, choice) = (exercise::small_state(), crc32c::crc32c(text.as_bytes()) as usize);
    let layer = if choice >> 30 == 0 { layer.reversed().unwrap() } else { layer };
    let options = Options { stream: choice >> 29 & 1 == 0, ..Options::default() };
    if let Some(network) = checked(state.add_network("net", &layer, options)) {
        exercise::run(&state, &network.outputs, choice);
        exercise::graph(&state, choice);
    }
});
