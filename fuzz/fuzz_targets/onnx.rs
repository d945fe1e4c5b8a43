//! ONNX models.
#![no_main]

use graphstate_fuzz::{model, mutate_file, mutate_onnx};
use libfuzzer_sys::{fuzz_mutator, fuzz_target};

fuzz_target!(|file: &[u8]| model(file));

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    mutate_file(data, size, most, seed, mutate_onnx::file)
});
