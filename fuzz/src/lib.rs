//! What the fuzz targets share. The library's own tests run its modules on a few seeds too.

pub mod exercise;
pub mod mutate;
pub mod mutate_onnx;
pub mod text;

use fastrand::Rng;
use graphstate::formats::read_bytes;

/// Takes a GraphDef or an ONNX model through import, compiling and running, in the way that its checksum picks.
pub fn model(file: &[u8]) {
    exercise::model(|| read_bytes(file), crc32c::crc32c(file) as usize);
}

/// Changes a file in place, mostly through `change` and otherwise as bytes, and gives its new size.
pub fn mutate_file(
    data: &mut [u8],
    size: usize,
    most: usize,
    seed: u32,
    change: impl FnOnce(&[u8], &mut Rng) -> Option<Vec<u8>>,
) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    let changed = (rng.u8(..4) > 0).then(|| change(&data[..size], &mut rng)).flatten();
    match changed.filter(|file| file.len() <= most) {
        Some(file) => {
            data[..file.len()].copy_from_slice(&file);
            file.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, most),
    }
}
