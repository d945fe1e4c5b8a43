//! Graphs that were changed at random give results or errors, and never a panic. The fuzzers go further.

#[path = "../../fuzz/src/exercise.rs"]
mod exercise;
#[path = "../../fuzz/src/mutate.rs"]
mod mutate;
#[path = "../../fuzz/src/mutate_onnx.rs"]
mod mutate_onnx;
#[path = "../../fuzz/src/text.rs"]
mod text;

use fastrand::Rng;
use graphstate::formats::{Export, read_bytes};

use crate::{onnx, sketch};

/// How many of the mutants of `file` could be imported.
fn survivors(file: &[u8], seeds: u64) -> usize {
    survivors_of(seeds, |seed, rng| mutate::file(file, seed % 2 == 0, rng))
}

fn survivors_of(seeds: u64, mutant: impl Fn(u64, &mut Rng) -> Option<Vec<u8>>) -> usize {
    let survives = |&seed: &u64| {
        let mut rng = Rng::with_seed(seed);
        let Some(mutant) = mutant(seed, &mut rng) else { return false };
        let choice = rng.usize(..);
        let imported = std::panic::catch_unwind(|| exercise::model(|| read_bytes(&mutant), choice).is_some());
        imported.unwrap_or_else(|_| panic!("seed {seed}"))
    };
    (0..seeds).filter(survives).count()
}

#[test]
fn of_a_graph_that_any_op_may_join() {
    let state = sketch::state("x [1.,2.,3.]; n 2; y Tanh x", &[]);
    assert!(survivors(&state.export(Export::default()).unwrap(), 4000) > 2000);
}

#[test]
fn of_loops_in_both_forms() {
    assert!(survivors(include_bytes!("../../docs/loop.pbtxt"), 300) > 100);
    assert!(survivors(include_bytes!("../data/training/frames.pb"), 100) > 30);
}

#[test]
fn of_onnx_models() {
    for file in onnx::samples() {
        assert!(survivors_of(150, |_, rng| mutate_onnx::file(&file.0, rng)) > 15);
    }
}

#[test]
fn of_the_text_that_ops_parse() {
    let mut rng = Rng::with_seed(0);
    for seed in text::SEEDS {
        assert!(text::run(seed), "{}", seed.escape_ascii());
        crate::support::keep_file_as_seed("text", seed);
        for _ in 0..100 {
            let mut mutant = seed.to_vec();
            mutant[rng.usize(1..seed.len())] = rng.u8(..);
            mutant.truncate(rng.usize(1..2 * seed.len()));
            text::run(&mutant);
        }
    }
}

#[test]
fn a_fetch_does_not_reuse_a_copy_that_was_dropped() {
    let text = "m Placeholder; shape [2,2]; order [1,0]; flat [4]
                square Reshape m shape; t Transpose square order; copy Reshape t flat; size Size copy";
    sketch::check(&sketch::state(text, &[]), "m=[1.,2.,3.,4.] size t", "4 [1,3,2,4]");
}

#[test]
fn a_list_gathers_one_item_along_a_new_axis_however_it_is_held() {
    let text = "x Placeholder; list TensorListFromTensor x none element_dtype=float32; at Placeholder
                none []; y TensorListGather list at none element_dtype=float32; rank Rank y";
    sketch::check(&sketch::state(text, &[]), "x=[4.,5.] at=1 y rank", "[5] 1");
}
