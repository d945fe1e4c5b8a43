//! From the IR to a [`Program`]: rewrite loops, drop what is unused, fuse, place buffers, choose kernels.

mod arena;
mod blanks;
mod deferred;
mod emit;
mod epilogue;
mod formulas;
mod fuse;
#[cfg(feature = "jit")]
mod jit;
mod lifetimes;
mod loans;
mod loops;
mod narrow;
mod normalise;
mod place;
mod prune;
mod regions;
mod requantise;
mod row_tiling;
mod scales;
mod specialise;
pub mod stream;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod uses;
#[cfg(debug_assertions)]
mod verify;
mod winograd;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use loans::{Replacement, may_lend};
pub use specialise::{Goal, Linear, OpenPattern, Pattern, ShapeHistory, Specialised, specialise};
use uses::UseCounts;

use base::error::Result;
use base::tensor::DType;
use executor::Program;
use ir::{BlockId, Builder, Constants, Def, Op};
use runtime::{CancellationToken, Target};

type Pass = fn(&mut Builder, &UseCounts) -> Result<()>;

/// The rewrites that change instructions where they stand, in order.
const PASSES: &[(&str, Pass)] = &[
    ("regions", regions::join),
    ("blanks", blanks::leave_unfilled),
    ("normalise", normalise::recognise),
    ("requantise", requantise::absorb),
    ("scales", scales::fold),
    ("epilogue", epilogue::absorb),
    ("winograd", winograd::choose),
    ("narrow", narrow::keep_weights_narrow),
    ("fuse", fuse::fuse),
    ("row_tiling", row_tiling::fuse),
];

/// In a debug build, runs a verifier and panics at a fault, so that no test or fuzzer can take it for a refusal.
macro_rules! verify {
    ($pass:expr, $verdict:expr) => {
        #[cfg(debug_assertions)]
        if let Err(fault) = $verdict {
            panic!("after the pass `{}`: {fault}", $pass);
        }
    };
}

static IS_JIT_ENABLED: AtomicBool = AtomicBool::new(true);

/// Sets whether the library may make machine code, for the whole process. Loops give the same results without it, and
/// take longer. What has been compiled already keeps its code.
pub fn set_jit_enabled(is_enabled: bool) {
    IS_JIT_ENABLED.store(is_enabled, Ordering::Relaxed);
}

#[cfg(feature = "jit")]
fn is_jit_enabled() -> bool {
    IS_JIT_ENABLED.load(Ordering::Relaxed)
}

/// How to compile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub target: Target,
    /// Without it every op runs as written, which is what tests compare the rewrites with.
    pub optimise: bool,
    /// With it each step is timed.
    pub profile: bool,
    /// The dtype that large float32 weights are stored in.
    pub weights: DType,
}

impl Default for Options {
    fn default() -> Self {
        Self { target: Target::default(), optimise: true, profile: false, weights: DType::F32 }
    }
}

impl Options {
    pub fn builder(self, constants: &Arc<Constants>, cancellation: &CancellationToken) -> Builder {
        let mut b = Builder::new(self.target, self.optimise, constants.clone(), cancellation.clone());
        b.profile = self.profile;
        b.weights = self.weights;
        b
    }
}

/// The program that computes the goal in the builder's current block from the parameters of [`BlockId::INPUTS`].
pub fn compile(b: &mut Builder, goal: &Goal) -> Result<Program> {
    b.add_checks()?;
    b.constants.programs.fetch_add(1, Ordering::Relaxed);
    let weight = b.insts.len();
    let mut root = b.block;
    b.ir[root].results.clone_from(&goal.results);
    verify!("lower", b.verify(root));
    if b.optimise && !goal.has_counted_loops {
        tidy(b, root, "prune");
        root = loops::rewrite(b, root)?;
    }
    own_results(b, root)?;
    tidy(b, root, "loops");
    for (name, pass) in if b.optimise { PASSES } else { &[] } {
        b.cancellation.check()?;
        let uses = UseCounts::new(b, root);
        b.block = root;
        pass(b, &uses)?;
        tidy(b, root, name);
    }
    let loans = loans::choose(b, root, &goal.replacements);
    let lifetimes = lifetimes::Lifetimes::of(b, root, &loans);
    b.cancellation.check()?;
    let placement = place::place(b, root, &lifetimes, &loans)?;
    verify!("place", ir::peeking(|| verify::placement(b, root, &placement)));
    let program = emit::emit(b, root, &lifetimes, placement)?;
    base::error::ensure!(!b.has_guessed(), Internal, "a size was needed before the run");
    Ok(Program { weight, domain: formulas::domain(b), ..program })
}

/// Drops the unused instructions that a pass leaves behind, which need not be well formed, and verifies the rest.
#[cfg_attr(not(debug_assertions), expect(unused_variables, reason = "only the verifier names the pass"))]
fn tidy(b: &mut Builder, root: BlockId, pass: &str) {
    prune::prune(b, root);
    verify!(pass, b.verify(root));
}

/// Makes each result dense, and no part of an input, whose memory is the caller's.
fn own_results(b: &mut Builder, root: BlockId) -> Result<()> {
    b.block = root;
    b.origin.clear();
    for number in 0..b[root].results.len() {
        let result = b[root].results[number];
        let base = b.base(result);
        let borrowed =
            matches!(b[base].def, Def::Param) || b.producer(base).is_some_and(|inst| matches!(inst.op, Op::Row));
        b.ir[root].results[number] = if borrowed { b.copy(result)? } else { b.dense(result)? };
    }
    Ok(())
}
