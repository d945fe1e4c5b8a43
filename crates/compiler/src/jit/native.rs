//! The step that runs a compiled loop, and the functions that the loop calls back.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::memory::ExecutableMemory;
use base::error::{Result, error};
use executor::control::Sequence;
use runtime::{Frame, Step};

/// What the code passes to each call back.
#[repr(C)]
pub struct CallbackContext<'a> {
    /// The trips that were granted and not made, which the code stores when it ends.
    unspent: u64,
    frame: &'a mut Frame,
    parts: &'a [Sequence],
    outcome: Result<()>,
}

impl CallbackContext<'_> {
    /// Gives 0, and keeps the error, if `work` fails. A panic cannot unwind through the code.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<u64>) -> u64 {
        let error = match catch_unwind(AssertUnwindSafe(|| work(self))) {
            Ok(Ok(value)) => return value,
            Ok(Err(error)) => error,
            Err(_) => error!(Internal, "a step panicked"),
        };
        self.outcome = Err(error);
        0
    }
}

/// Runs ordinary steps.
pub extern "C" fn run_part(context: &mut CallbackContext<'_>, part: u64) -> u64 {
    // SAFETY: the parts belong to the same program as the loop, so the frame suits them. `Translator::delegate` stores
    // their inputs before the call.
    context.attempt(|context| unsafe { context.parts[part as usize].run::<true>(context.frame) }.map(|()| 1))
}

/// Gives the count of trips that the code may make before it asks again.
pub extern "C" fn grant_trips(context: &mut CallbackContext<'_>, most: u64) -> u64 {
    context.attempt(|context| context.frame.cancellation.grant(most))
}

type EntryPoint = unsafe extern "C" fn(&mut CallbackContext<'_>, *mut usize);

pub struct CompiledLoop {
    entry: EntryPoint,
    parts: Vec<Sequence>,
    _code: ExecutableMemory,
}

impl CompiledLoop {
    /// # Safety
    /// `code` starts with a function that takes a context and a frame's slots, and does what a [`Step`] may.
    pub unsafe fn new(code: ExecutableMemory, parts: Vec<Sequence>) -> Self {
        // SAFETY: the code is a function of this signature, by this function's contract.
        Self { entry: unsafe { std::mem::transmute::<*const u8, EntryPoint>(code.start()) }, parts, _code: code }
    }
}

impl Step for CompiledLoop {
    fn prepare(&self, frame: &mut Frame) -> Result<()> {
        self.parts.iter().try_for_each(|part| part.prepare(frame))
    }

    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let slots = frame.slots.as_mut_ptr();
        let mut context = CallbackContext { unspent: 0, frame, parts: &self.parts, outcome: Ok(()) };
        // SAFETY: the translator addresses only the operands that the loop's steps would, which are valid by the
        // contract of `Step::run`. `_code` keeps the function mapped.
        unsafe { (self.entry)(&mut context, slots) };
        context.frame.cancellation.refund(context.unspent);
        context.outcome
    }
}
