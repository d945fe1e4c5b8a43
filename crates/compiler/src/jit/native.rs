//! The step that runs a compiled loop, and the functions that the loop calls back.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cranelift_jit::JITModule;

use base::error::{Result, error};
use executor::control::Sequence;
use runtime::{Frame, Step};

/// Executable memory, which a module does not free by itself.
pub struct Code(ManuallyDrop<JITModule>);

impl Code {
    pub fn new(module: JITModule) -> Self {
        Self(ManuallyDrop::new(module))
    }

    pub fn module(&mut self) -> &mut JITModule {
        &mut self.0
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: the step that calls the code owns this, so none of it is running.
        unsafe { ManuallyDrop::take(&mut self.0).free_memory() }
    }
}

// SAFETY: once its code is made, the module is only dropped.
unsafe impl Sync for Code {}

/// What the code passes to each call back.
#[repr(C)]
pub struct Context<'a> {
    /// The trips that were granted and not made, which the code stores when it ends.
    unspent: u64,
    frame: &'a mut Frame,
    parts: &'a [Sequence],
    outcome: Result<()>,
}

impl Context<'_> {
    /// Gives 0, and keeps the error, if `work` fails. A panic cannot unwind through the code.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<u64>) -> u64 {
        let result =
            catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|_| Err(error!(Internal, "a step panicked")));
        result.map_err(|error| self.outcome = Err(error)).unwrap_or(0)
    }
}

/// Runs ordinary steps.
pub extern "C" fn run_part(context: &mut Context<'_>, part: u64) -> u64 {
    // SAFETY: the parts belong to the same program as the loop, which stored their inputs.
    context.attempt(|context| unsafe { context.parts[part as usize].run::<true>(context.frame) }.map(|()| 1))
}

/// Gives the count of trips that the code may make before it asks again.
pub extern "C" fn grant_trips(context: &mut Context<'_>, most: u64) -> u64 {
    context.attempt(|context| context.frame.watch.grant(most))
}

type Entry = unsafe extern "C" fn(&mut Context<'_>, *mut usize);

pub struct CompiledLoop {
    entry: Entry,
    parts: Vec<Sequence>,
    _code: Code,
}

impl CompiledLoop {
    /// # Safety
    /// `entry` lies in `code`, takes a context and a frame's slots, and does what a [`Step`] may.
    pub unsafe fn new(code: Code, entry: *const u8, parts: Vec<Sequence>) -> Self {
        // SAFETY: the caller vouches for the signature.
        Self { entry: unsafe { std::mem::transmute::<*const u8, Entry>(entry) }, parts, _code: code }
    }
}

impl Step for CompiledLoop {
    fn prepare(&self, frame: &mut Frame) -> Result<()> {
        self.parts.iter().try_for_each(|part| part.prepare(frame))
    }

    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let slots = frame.slots.as_mut_ptr();
        let mut context = Context { unspent: 0, frame, parts: &self.parts, outcome: Ok(()) };
        // SAFETY: the code addresses the same operands that the loop's steps would.
        unsafe { (self.entry)(&mut context, slots) };
        context.frame.watch.refund(context.unspent);
        context.outcome
    }
}
