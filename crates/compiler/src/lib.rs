//! From the IR to a [`Program`]: rewrite loops, drop what is unused, fuse, place buffers, choose kernels.

mod blanks;
mod deferred;
mod emit;
mod epilogue;
mod fuse;
#[cfg(feature = "jit")]
mod jit;
mod lifetimes;
mod loops;
mod place;
mod prune;
mod regions;
mod row_tiling;
mod scales;
mod uses;
mod winograd;

use std::sync::Arc;

use uses::UseCounts;

use base::error::Result;
use executor::Program;
use ir::{BlockId, Builder, Constants, Def, Op, Val};
use runtime::{Target, Watch};

type Pass = fn(&mut Builder, &UseCounts) -> Result<()>;

/// The rewrites that change instructions where they stand, in order.
const PASSES: &[Pass] = &[
    regions::join,
    blanks::leave_unfilled,
    scales::fold,
    epilogue::absorb,
    winograd::choose,
    fuse::fuse,
    row_tiling::fuse,
];

/// How to compile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub target: Target,
    /// Without it every op runs as written, which is what tests compare the rewrites with.
    pub optimise: bool,
    /// With it each step is timed.
    pub profile: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { target: Target::default(), optimise: true, profile: false }
    }
}

impl Options {
    pub fn builder(self, constants: &Arc<Constants>, watch: &Watch) -> Builder {
        let mut b = Builder::new(self.target, self.optimise, constants.clone(), watch.clone());
        b.profile = self.profile;
        b
    }
}

/// The program that computes `results` in the builder's current block from the parameters of [`BlockId::INPUTS`].
pub fn compile(mut b: Builder, results: &[Val]) -> Result<Program> {
    let mut root = b.block;
    b.ir[root].results = results.to_vec();
    if b.optimise {
        prune::prune(&mut b, root);
        root = loops::rewrite(&mut b, root)?;
    }
    own_results(&mut b, root)?;
    prune::prune(&mut b, root);
    for pass in if b.optimise { PASSES } else { &[] } {
        b.watch.check()?;
        let uses = UseCounts::new(&b, root);
        pass(&mut b, &uses)?;
        prune::prune(&mut b, root);
    }
    let lifetimes = lifetimes::Lifetimes::of(&b, root);
    b.watch.check()?;
    let placement = place::place(&b, root, &lifetimes)?;
    emit::emit(&mut b, root, &lifetimes, placement)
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
