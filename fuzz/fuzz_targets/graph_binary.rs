//! GraphDefs in the binary format.
#![no_main]

use graphstate_fuzz::{graph_def, mutate_graph_def};
use libfuzzer_sys::{fuzz_mutator, fuzz_target};

fuzz_target!(|file: &[u8]| graph_def(file));

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    mutate_graph_def(data, size, most, seed, false)
});
