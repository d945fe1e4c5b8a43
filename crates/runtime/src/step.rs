//! What a compiled program is made of, and the memory that it runs in.

use std::any::Any;

use parking_lot::Mutex;

use super::{BoxedStep, Buffers, CancellationToken, StepPool, StepVec, Workers};
use base::error::Result;
use base::tensor::{Buffer, DType, Layout, Object, Tensor, TextArena};

/// An address: a byte offset from the pointer in one of a frame's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loc {
    pub slot: usize,
    pub offset: usize,
}

impl Loc {
    /// The slot that holds null, so that offsets from it are addresses.
    pub const ABSOLUTE: usize = 0;

    /// Memory that outlives the step.
    pub fn absolute<T>(pointer: *const T) -> Self {
        Self { slot: Self::ABSOLUTE, offset: pointer.expose_provenance() }
    }

    #[inline]
    pub fn plus(self, bytes: isize) -> Self {
        Self { offset: self.offset.wrapping_add_signed(bytes), ..self }
    }
}

/// A tensor that a step reads or writes.
#[derive(Clone, Debug)]
pub struct Operand {
    /// The first element. It is aligned for the dtype, and no more is promised.
    pub loc: Loc,
    pub dtype: DType,
    pub layout: Layout,
    /// Whether the operand is dense and owns the bytes from its end up to the next multiple of 64 from its start.
    /// A step may then read and write its last vector whole, which lets the next step's load forward from the store.
    pub padded: bool,
}

impl Operand {
    /// The whole of a dense tensor at `loc`.
    pub fn dense(loc: Loc, dtype: DType, shape: &[usize]) -> Self {
        Self { loc, dtype, layout: Layout::dense(shape), padded: false }
    }
}

/// The steps that an instruction has for the present sizes.
pub struct PlannedSteps {
    /// The last [`Frame::generation`] in which they were found to fit.
    pub generation: u64,
    /// The sizes that they are for.
    pub sizes: StepVec<usize>,
    pub steps: StepVec<BoxedStep>,
}

/// The changing part of a run. Steps are immutable and shared; each plan has a frame of its own.
pub struct Frame {
    /// The addresses that [`Loc`]s count from, and the sizes that vary.
    pub slots: Vec<usize>,
    /// It grows whenever a size changes.
    pub generation: u64,
    /// For each instruction whose sizes vary. They lie in the pool, and so are dropped before it.
    pub planned: Vec<Option<PlannedSteps>>,
    pub pool: Option<Box<StepPool>>,
    pub buffers: Buffers,
    /// The lists, and the tensors of unknown rank.
    pub objects: Vec<Object>,
    /// What single steps keep from run to run, each at the index that it was given.
    pub locals: Vec<Option<Box<dyn Any + Send>>>,
    /// Working memory, as large as any step's [`Step::scratch`]. Nothing in it lasts past a step.
    pub scratch: Buffer,
    pub cancellation: CancellationToken,
    /// The plan's threads. A nested frame has a clone.
    pub workers: Workers,
    /// The frame in which each thread runs steps on a tile of rows.
    pub tile_frames: Vec<Mutex<Frame>>,
    /// Which way steps last walked their weights, a bit each. It is a hint, and never changes a result.
    pub directions: u64,
    /// The times of a profiled plan's steps.
    pub tally: Option<Box<dyn Any + Send>>,
    /// The text of the strings that the run has made. It is reset between runs, and never during one.
    pub text: TextArena,
    /// The program's inputs that are resources, each with its number.
    pub resources: Vec<(usize, Tensor)>,
}

impl Default for Frame {
    fn default() -> Self {
        Self {
            slots: vec![0],
            generation: 0,
            planned: Vec::new(),
            pool: None,
            buffers: Buffers::default(),
            objects: Vec::new(),
            locals: Vec::new(),
            scratch: Buffer::default(),
            cancellation: CancellationToken::default(),
            workers: Workers::default(),
            tile_frames: Vec::new(),
            directions: 0,
            tally: None,
            text: TextArena::default(),
            resources: Vec::new(),
        }
    }
}

impl Frame {
    /// # Safety
    /// The frame has the slot.
    #[inline(always)]
    pub unsafe fn at<T>(&self, loc: Loc) -> *mut T {
        // SAFETY: the frame has the slot, by this function's contract.
        let base = unsafe { *self.slots.get_unchecked(loc.slot) };
        std::ptr::with_exposed_provenance_mut(base.wrapping_add(loc.offset))
    }
}

/// One piece of work with its kernel, sizes and addresses resolved. It does not allocate unless it makes objects.
pub trait Step: Send + Sync {
    /// # Safety
    /// Each operand that the step was made with is valid in `frame`, whose scratch is at least [`Step::scratch`].
    /// Outputs do not overlap inputs, except where the function that made the step allows it.
    unsafe fn run(&self, frame: &mut Frame) -> Result<()>;

    /// Makes what it would otherwise add to `frame` in its first run.
    fn prepare(&self, _frame: &mut Frame) -> Result<()> {
        Ok(())
    }

    /// The bytes of [`Frame::scratch`] that it needs.
    fn scratch(&self) -> usize {
        0
    }
}

/// `index` as a position among `len`.
#[inline]
pub fn in_range(index: i64, len: usize) -> Result<usize> {
    base::error::ensure!((index as u64) < len as u64, Failed, "index {index} is out of range for size {len}");
    Ok(index as usize)
}
