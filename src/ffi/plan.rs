//! Plans.

use std::sync::Arc;
use std::time::Duration;

use libc::c_char;
use parking_lot::Mutex;

use super::entries::{PlanEntry, PlanState, StateEntry, destroy_plan};
use super::registry;
use super::results::fill;
use super::state::gs_state;
use super::status::guard_run;
use super::tensor::{gs_tensor, value};
use super::view::{CallerView, gs_view};
use super::{array, count, gs_status, guard, out, text};
use crate::state::{Outputs, Plan, Receiver, Request, Source};
use base::error::{Result, bail, ensure, error};
use base::tensor::Dims;
use runtime::Budget;

/// The id of a plan: a computation on one state, with the memory to run it in.
pub type gs_plan = i64;

/// Registers a plan of `state`.
pub fn create(state: gs_state, source: impl Source + 'static, request: Option<Request>) -> Result<gs_plan> {
    let owner = registry::get::<StateEntry>(state)?;
    let plan = Plan::new(&owner.state, source);
    let Some(plans) = &mut *owner.plans.lock() else { bail!(InvalidId, "state {state} was destroyed") };
    let canceller = plan.canceller();
    let exclusive = Mutex::new(PlanState { plan, request: request.map(Arc::new) });
    let id = registry::insert(PlanEntry { exclusive, canceller, owner: Arc::downgrade(&owner) });
    plans.insert(id);
    Ok(id)
}

/// Calls `body` on a plan that no other call is using.
#[inline(always)]
pub fn with<T>(plan: gs_plan, body: impl FnOnce(&mut PlanState) -> Result<T>) -> Result<T> {
    let entry = registry::get::<PlanEntry>(plan)?;
    let mut exclusive = entry.exclusive.try_lock().ok_or_else(|| error!(Busy, "the plan is in another call"))?;
    body(&mut exclusive)
}

/// # Safety
/// `name` is a C string.
unsafe fn extend(plan: gs_plan, name: *const c_char, add: fn(Request, &str) -> Request) -> gs_status {
    // SAFETY: by this function's contract, `name` is a C string.
    guard(|| extend_by_name(plan, unsafe { text(name, "the name") }?, add))
}

fn extend_by_name(plan: gs_plan, name: &str, add: fn(Request, &str) -> Request) -> Result<()> {
    amend(plan, &|request| add(request, name))
}

/// Adds to what a plan on the named graph computes, if the graph has what is named.
pub fn amend(plan: gs_plan, add: &dyn Fn(Request) -> Request) -> Result<()> {
    with(plan, |exclusive| {
        let Some(request) = &mut exclusive.request else { bail!(InvalidArgument, "plan {plan} takes no names") };
        let addition = add(request.continuation());
        addition.check(&exclusive.plan.state().model())?;
        // While the plan holds the request, a change would copy it.
        exclusive.plan.set_source(Request::new());
        Arc::make_mut(request).append(addition);
        exclusive.plan.set_source_arc(request.clone());
        Ok(())
    })
}

/// Creates a plan on the named graph of `state`. Then name its feeds, fetches and targets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_create(state: gs_state, plan: *mut gs_plan) -> gs_status {
    guard(|| {
        // SAFETY: by the header's contract, `plan` is writable.
        let plan = unsafe { out(plan) }?;
        *plan = create(state, Request::new(), Some(Request::new()))?;
        Ok(())
    })
}

/// Makes the names of later feeds and fetches the keys of a SavedModel's signature, such as `serving_default`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_use_signature(plan: gs_plan, name: *const c_char) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string.
    unsafe { extend(plan, name, Request::signature) }
}

/// Adds an input: `node` or `node:index`. Any tensor can be fed, also one inside a call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_feed(plan: gs_plan, name: *const c_char) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string.
    unsafe { extend(plan, name, Request::feed) }
}

/// As [`extend`], with a tensor's id for its name.
fn extend_by_id(plan: gs_plan, tensor: gs_tensor, add: fn(Request, &str) -> Request) -> gs_status {
    guard(|| {
        let state = with(plan, |exclusive| Ok(exclusive.plan.state().clone()))?;
        let name = state.look(|look| {
            // A tensor inside a loop or a branch has no port.
            look.port(value(tensor))?;
            look.name(value(tensor))
        })?;
        extend_by_name(plan, &name, add)
    })
}

/// As `gs_plan_feed`, for a tensor's id.
#[unsafe(no_mangle)]
pub extern "C" fn gs_plan_feed_tensor(plan: gs_plan, tensor: gs_tensor) -> gs_status {
    extend_by_id(plan, tensor, Request::feed)
}

/// As `gs_plan_fetch`, for a tensor's id. A variable gives its value at the end of the run.
#[unsafe(no_mangle)]
pub extern "C" fn gs_plan_fetch_tensor(plan: gs_plan, tensor: gs_tensor) -> gs_status {
    extend_by_id(plan, tensor, Request::fetch)
}

/// As `gs_plan_target`, for a node's id.
#[unsafe(no_mangle)]
pub extern "C" fn gs_plan_target_node(plan: gs_plan, node: gs_tensor) -> gs_status {
    extend_by_id(plan, node, Request::target)
}

/// Adds an output: `node` or `node:index`. The node may lie inside a call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_fetch(plan: gs_plan, name: *const c_char) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string.
    unsafe { extend(plan, name, Request::fetch) }
}

/// Adds a node that runs for its effect, such as an assignment or a training step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_target(plan: gs_plan, name: *const c_char) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string.
    unsafe { extend(plan, name, Request::target) }
}

/// Lets large steps use up to `count` threads, from 1 to 256, the caller's among them. It is 1 unless set. The others
/// come from a pool that all plans share, which ends with the last plan that has used it.
#[unsafe(no_mangle)]
pub extern "C" fn gs_plan_set_threads(plan: gs_plan, count: i32) -> gs_status {
    guard(|| with(plan, |exclusive| exclusive.plan.set_threads(super::count(count.into(), "threads")?)))
}

/// Stores the large float32 weights of a plan's products and convolutions as `GS_FLOAT16`, `GS_BFLOAT16` or `GS_INT8`,
/// which is faster and not exact. With `GS_INT8`, matrix products also round each row of their input to 8 bits. It is
/// `GS_FLOAT32` unless set. The state's own values do not change.
#[unsafe(no_mangle)]
pub extern "C" fn gs_plan_set_weights(plan: gs_plan, dtype: i32) -> gs_status {
    guard(|| with(plan, |exclusive| exclusive.plan.set_weights(super::view::dtype(dtype)?)))
}

/// Bounds each later run of a plan: the trips of all its loops together, and the microseconds from the call on, compiling
/// included. 0 means no bound. A run that passes one ends with `GS_ERROR_LIMIT`, and the plan can run again.
#[unsafe(no_mangle)]
pub extern "C" fn gs_plan_set_budget(plan: gs_plan, trips: i64, microseconds: i64) -> gs_status {
    guard(|| {
        let bound = |number, what| count(number, what).map(|number| Some(number as u64).filter(|&number| number > 0));
        let budget = Budget {
            trips: bound(trips, "trips")?,
            time: bound(microseconds, "microseconds")?.map(Duration::from_micros),
        };
        with(plan, |exclusive| {
            exclusive.plan.set_budget(budget);
            Ok(())
        })
    })
}

#[cold]
#[inline(never)]
fn miscounted(given: usize, wanted: usize) -> base::error::Error {
    error!(InvalidArgument, "the plan gives {given} outputs, not {wanted}")
}

/// The outputs that a call has room for, and what it does with them.
struct OutputSink<F> {
    wanted: usize,
    takes_all: bool,
    deliver: F,
}

impl<F: FnMut(Outputs<'_>) -> Result<()>> Receiver for OutputSink<F> {
    #[inline(always)]
    fn expect(&mut self, given: usize) -> Result<()> {
        let fits = self.wanted == given || !self.takes_all && self.wanted < given;
        if fits { Ok(()) } else { Err(miscounted(given, self.wanted)) }
    }

    #[inline(always)]
    fn receive(&mut self, outputs: Outputs<'_>) -> Result<()> {
        (self.deliver)(outputs)
    }
}

/// Runs a plan and hands its outputs to `deliver`.
///
/// # Safety
/// `inputs` holds `input_count` valid views.
#[inline(always)]
unsafe fn run(
    plan: gs_plan,
    inputs: *const gs_view,
    input_count: i64,
    wanted: usize,
    deliver: impl FnMut(Outputs<'_>) -> Result<()>,
) -> Result<()> {
    // SAFETY: `inputs` holds `input_count` valid views, by this function's contract, and `CallerView` is a transparent
    // wrapper of one.
    let inputs = unsafe { array(inputs.cast::<CallerView>(), input_count, "the inputs") }?;
    with(plan, |exclusive| {
        let takes_all = exclusive.request.is_some();
        exclusive.plan.run_with(inputs, &mut OutputSink { wanted, takes_all, deliver })
    })
}

/// Runs a plan once: `inputs` in the order of its feeds, `outputs` in the order of its fetches. The first run for a set
/// of shapes compiles; later ones allocate nothing, unless shapes depend on the data.
///
/// The outputs are lent until the plan's next run or its end. They may be that next run's inputs, and `inputs` and
/// `outputs` may be one array. The inputs are never written. Variables change only if the run succeeds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_run(
    plan: gs_plan,
    inputs: *const gs_view,
    input_count: i64,
    outputs: *mut gs_view,
    output_count: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `inputs` holds `input_count` valid views and `outputs` has room for
    // `output_count` views. The two may be one array: the run has read the inputs before it delivers the outputs.
    guard_run(|| unsafe {
        let wanted = array(outputs, output_count, "the outputs")?.len();
        run(
            plan,
            inputs,
            input_count,
            wanted,
            #[inline(always)]
            move |results| {
                for number in 0..wanted {
                    outputs.add(number).write(results.get(number)?.into());
                }
                Ok(())
            },
        )
    })
}

/// Runs a plan once, as `gs_plan_run` does, and copies the results into the caller's buffers. Each of `outputs` gives a
/// buffer with the dtype and the shape that its result must have. A buffer may also be an input. A buffer of
/// strings gets a `gs_string` for each, whose bytes are lent until the plan's next run or its end.
///
/// If a result does not fit, the run fails: no buffer is written, and no variable changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_run_into(
    plan: gs_plan,
    inputs: *const gs_view,
    input_count: i64,
    outputs: *const gs_view,
    output_count: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `inputs` holds `input_count` valid views and `outputs` holds `output_count`
    // valid views whose data may be written.
    guard_run(|| unsafe { run_into(plan, inputs, input_count, outputs, output_count) })
}

/// # Safety
/// `inputs` holds `input_count` valid views, and `outputs` holds `output_count` valid views whose data may be written.
#[inline]
pub unsafe fn run_into(
    plan: gs_plan,
    inputs: *const gs_view,
    input_count: i64,
    outputs: *const gs_view,
    output_count: i64,
) -> Result<()> {
    // SAFETY: by this function's contract, `inputs` holds `input_count` valid views, and `outputs` holds `output_count`
    // valid views whose data may be written.
    unsafe {
        let outputs = array(outputs, output_count, "the outputs")?;
        let buffer =
            |number: usize| outputs[number].unread().map_err(|error| error.within(format_args!("output {number}")));
        (0..outputs.len()).try_for_each(|number| buffer(number).map(drop))?;
        run(plan, inputs, input_count, outputs.len(), |results| {
            for number in 0..outputs.len() {
                let (got, want) = (results.get(number)?, buffer(number)?);
                ensure!(got.dtype() == want.dtype(), DType, "output {number} is {}, not {}", got.dtype(), want.dtype());
                ensure!(
                    got.shape() == want.shape(),
                    Shape,
                    "output {number} has shape {}, not {}",
                    Dims(got.shape()),
                    Dims(want.shape())
                );
            }
            for (number, output) in outputs.iter().enumerate() {
                let bytes = results.get(number)?.bytes();
                fill(bytes, output.data.cast_mut().cast(), bytes.len() as i64)?;
            }
            Ok(())
        })
    }
}

/// Ends the plan's run or compilation in progress, if there is one, which returns `GS_ERROR_CANCELLED`. It may be called
/// from any thread, and does not wait. The plan can run again.
#[unsafe(no_mangle)]
pub extern "C" fn gs_plan_cancel(plan: gs_plan) -> gs_status {
    guard(|| {
        registry::get::<PlanEntry>(plan)?.canceller.cancel();
        Ok(())
    })
}

/// Destroys a plan, and with it the outputs that it lent. A run in progress ends with `GS_ERROR_CANCELLED`.
#[unsafe(no_mangle)]
pub extern "C" fn gs_plan_destroy(plan: gs_plan) -> gs_status {
    guard(|| destroy_plan(plan))
}
