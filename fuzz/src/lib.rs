//! What the fuzz targets share. The library's own tests run its modules on a few seeds too.

pub mod exercise;
pub mod mutate;

use fastrand::Rng;
use graphstate::formats::read_bytes;

/// Takes a GraphDef through import, compiling and running, in the way that its checksum picks.
pub fn graph_def(file: &[u8]) {
    exercise::model(|| read_bytes(file), crc32c::crc32c(file) as usize);
}

/// Changes a GraphDef in place, mostly as a graph and otherwise as bytes, and gives its new size.
pub fn mutate_graph_def(data: &mut [u8], size: usize, most: usize, seed: u32, text: bool) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    let changed = (rng.u8(..4) > 0).then(|| mutate::file(&data[..size], text, &mut rng)).flatten();
    match changed.filter(|file| file.len() <= most) {
        Some(file) => {
            data[..file.len()].copy_from_slice(&file);
            file.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, most),
    }
}
