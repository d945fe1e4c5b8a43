//! The step that runs a compiled loop, and the functions that the loop calls back.

use std::mem::offset_of;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::code::MOST_LANES;
use super::memory::ExecutableMemory;
use base::error::{Result, error};
use base::tensor::{Buffer, Element};
use executor::control::Sequence;
use runtime::{Frame, Step};

/// Declares things with the calling convention of the code, which on x86-64 is System V's even under Windows.
macro_rules! with_convention {
    ($declare:ident) => {
        #[cfg(target_arch = "x86_64")]
        $declare!("sysv64");
        #[cfg(not(target_arch = "x86_64"))]
        $declare!("C");
    };
}

/// What the code passes to each call back.
#[repr(C)]
pub struct CallbackContext<'a> {
    /// The trips that were granted and not made, which the code stores when it ends.
    unspent: u64,
    patch: Patch,
    frame: &'a mut Frame,
    parts: &'a [Sequence],
    outcome: Result<()>,
}

/// The lanes of a vector that an approximation cannot compute.
#[repr(C)]
#[derive(Default)]
pub struct Patch {
    /// The results, and the two arguments.
    vectors: [[u64; MOST_LANES / 2]; 3],
    /// A bit for each.
    lanes: u32,
}

impl Patch {
    const START: i32 = offset_of!(CallbackContext, patch.vectors) as i32;
    /// The offsets of the fields in a context.
    pub const VECTORS: [i32; 3] =
        [Self::START, Self::START + 4 * MOST_LANES as i32, Self::START + 8 * MOST_LANES as i32];
    pub const LANES: i32 = offset_of!(CallbackContext, patch.lanes) as i32;
}

impl CallbackContext<'_> {
    /// Gives 0, and keeps the error, if `work` fails. A panic cannot unwind through the code.
    #[inline(always)]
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

macro_rules! callbacks {
    ($convention:literal) => {
        type EntryPoint = unsafe extern $convention fn(&mut CallbackContext<'_>, *mut usize);
        pub type Callback = unsafe extern $convention fn(&mut CallbackContext<'_>, u64) -> u64;

        /// Runs ordinary steps.
        ///
        /// # Safety
        /// Their inputs are stored.
        pub unsafe extern $convention fn run_part(context: &mut CallbackContext<'_>, part: u64) -> u64 {
            context.attempt(|context| {
                context.frame.cancellation.check()?;
                // SAFETY: the parts belong to the same program as the loop, so the frame suits them. Their inputs are
                // stored, by this function's contract.
                unsafe { context.parts[part as usize].run::<false>(context.frame) }.map(|()| 1)
            })
        }

        /// Gives the count of trips that the code may make before it asks again.
        pub extern $convention fn grant_trips(context: &mut CallbackContext<'_>, most: u64) -> u64 {
            context.attempt(|context| context.frame.cancellation.grant(most))
        }

        /// Computes the lanes of the context's [`Patch`], which are floats of `T`.
        ///
        /// # Safety
        /// `exact` is the address of a `fn(f64, f64) -> f64` that does not panic.
        pub unsafe extern $convention fn patch<T: Element + bytemuck::Pod>(context: &mut CallbackContext<'_>, exact: u64) -> u64 {
            let exact = std::ptr::with_exposed_provenance::<()>(exact as usize);
            // SAFETY: it is such a function, by this function's contract.
            let exact = unsafe { std::mem::transmute::<*const (), fn(f64, f64) -> f64>(exact) };
            let Patch { vectors, lanes } = &mut context.patch;
            let [results, a, b] = vectors.each_mut().map(|vector| bytemuck::cast_slice_mut::<_, T>(vector));
            for lane in (0..results.len()).filter(|lane| *lanes >> lane & 1 == 1) {
                results[lane] = T::from_f64(exact(a[lane].to_f64(), b[lane].to_f64()));
            }
            1
        }
    };
}

with_convention!(callbacks);

pub struct CompiledLoop {
    entry: EntryPoint,
    parts: Vec<Sequence>,
    _code: ExecutableMemory,
    _pool: Buffer,
}

impl CompiledLoop {
    /// # Safety
    /// `code` starts with a function that takes a context and a frame's slots, and does what a [`Step`] may. It may also
    /// read `pool`.
    pub unsafe fn new(code: ExecutableMemory, pool: Buffer, parts: Vec<Sequence>) -> Self {
        // SAFETY: the code is a function of this signature, by this function's contract.
        let entry = unsafe { std::mem::transmute::<*const u8, EntryPoint>(code.start()) };
        Self { entry, parts, _code: code, _pool: pool }
    }
}

impl Step for CompiledLoop {
    fn prepare(&self, frame: &mut Frame) -> Result<()> {
        self.parts.iter().try_for_each(|part| part.prepare(frame))
    }

    unsafe fn run(&self, frame: &mut Frame) -> Result<()> {
        let slots = frame.slots.as_mut_ptr();
        let mut context =
            CallbackContext { unspent: 0, patch: Patch::default(), frame, parts: &self.parts, outcome: Ok(()) };
        // SAFETY: the translator addresses only the operands that the loop's steps would, which are valid by the
        // contract of `Step::run`. `_code` keeps the function mapped.
        unsafe { (self.entry)(&mut context, slots) };
        context.frame.cancellation.refund(context.unspent);
        context.outcome
    }
}
