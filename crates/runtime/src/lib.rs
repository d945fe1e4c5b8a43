//! What steps run in: the frame, the thread pool, cancellation and the floating-point mode.
#![allow(unsafe_code)]

mod buffers;
mod cancellation;
mod closure;
mod float_mode;
mod formula;
mod memory;
mod split;
mod step;
mod target;
mod text;
mod workers;

pub use buffers::Buffers;
pub use cancellation::{Budget, CancellationToken, Canceller};
pub use closure::{Closure, Io, Place, closure};
pub use float_mode::{FloatMode, FlushDenormals, StandardFloatMode, in_host_mode};
pub use formula::{Formula, Interval, Operator, Quantity, Relation};
pub use memory::{BoxedStep, StepMemory, StepPool, StepVec};
pub use split::Split;
pub use step::{Frame, Loc, Operand, PlannedSteps, Step, in_range};
pub use target::{SimdLevel, Target};
pub use text::TextWriter;
pub use workers::{Workers, lock_pool, partition};
