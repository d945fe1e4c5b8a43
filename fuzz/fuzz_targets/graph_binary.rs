//! GraphDefs in the binary format.
#![no_main]

use graphstate_fuzz::{model, mutate, mutate_file};
use libfuzzer_sys::{fuzz_mutator, fuzz_target};

fuzz_target!(|file: &[u8]| model(file));

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    mutate_file(data, size, most, seed, |file, rng| mutate::file(file, false, rng))
});
