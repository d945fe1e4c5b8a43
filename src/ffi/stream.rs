//! Preparing a plan, feeding its outputs back, and its stream state.

use libc::{c_char, c_void};

use super::plan::{self, gs_plan};
use super::results::{give_elements, give_info, give_names};
use super::state::gs_state;
use super::status::guard_run;
use super::view::{dtype, gs_view, view};
use super::{array, count, gs_status, guard, out, text};
use crate::scopes::Key;
use crate::state::{Outputs, Plan, Prepared};
use base::error::{Result, ensure};
use base::tensor::DType;

/// Does all the compiling and allocating for inputs of the dtypes and shapes in `inputs`, whose `data` is ignored, and
/// changes no value. `bytes` gets the memory that the plan and its stream have for themselves.
///
/// `allocation_free` gets 1 if runs on these shapes will not allocate, not even the first; on one thread they then make
/// no system call and do not wait. It gets 0 if a size depends on the data, or grows without a bound.
///
/// Call it once for each set of shapes. It lasts until the graph or the plan is changed, the state is forked, or
/// another plan writes a variable that this one uses. The outputs that the plan has lent are gone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_prepare(
    plan: gs_plan,
    inputs: *const gs_view,
    input_count: i64,
    bytes: *mut i64,
    allocation_free: *mut i32,
) -> gs_status {
    // SAFETY: the contract is the same.
    unsafe { prepare(plan, inputs, input_count, bytes, allocation_free, Plan::prepare) }
}

/// As `gs_plan_prepare`, for every shape whose open sizes are at most those of `inputs`. A size is open unless the
/// input's declared shape fixes it. If feeds are streamed, just their time axes are open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_prepare_up_to(
    plan: gs_plan,
    inputs: *const gs_view,
    input_count: i64,
    bytes: *mut i64,
    allocation_free: *mut i32,
) -> gs_status {
    // SAFETY: the contract is the same.
    unsafe { prepare(plan, inputs, input_count, bytes, allocation_free, Plan::prepare_up_to) }
}

type Preparation = fn(&mut Plan, &[(DType, &[usize])]) -> Result<Prepared>;

/// # Safety
/// `inputs` holds `input_count` views whose shapes each hold `rank` sizes, and `bytes` and `allocation_free` are writable.
unsafe fn prepare(
    plan: gs_plan,
    inputs: *const gs_view,
    input_count: i64,
    bytes: *mut i64,
    allocation_free: *mut i32,
    work: Preparation,
) -> gs_status {
    // SAFETY: the pointers are valid by this function's contract.
    guard(|| unsafe {
        let bytes = out(bytes)?;
        let allocation_free = out(allocation_free)?;
        let types = array(inputs, input_count, "the inputs")?.iter().map(|it| Ok((dtype(it.dtype)?, it.sizes()?)));
        let types = types.collect::<Result<Vec<_>>>()?;
        let prepared = plan::with(plan, |exclusive| work(&mut exclusive.plan, &types))?;
        *bytes = prepared.bytes as i64;
        *allocation_free = prepared.is_allocation_free.into();
        Ok(())
    })
}

/// Gives the greatest shape of a value of the stream state that grows, such as a cache that is fed back, for the next
/// prepare. A run that finds the value larger still succeeds, but may allocate.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_set_greatest_shape(
    plan: gs_plan,
    name: *const c_char,
    shape: *const i64,
    rank: i32,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `shape` holds `rank` sizes.
    guard(|| unsafe {
        let name = text(name, "the name")?;
        let greatest = gs_view { data: std::ptr::null(), shape, rank, dtype: 0 };
        let shape = greatest.sizes()?;
        plan::with(plan, |exclusive| exclusive.plan.set_greatest_shape(name, shape))
    })
}

/// Has a feed arrive in chunks along `axis`, which counts from the end if it is negative. Call it after `gs_plan_feed`,
/// once for each such feed. However the input is cut, the outputs of the runs and of `gs_stream_finish`, joined along
/// time, are those of the whole sequence. A model that cannot be streamed is refused when the plan is prepared or run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_stream(plan: gs_plan, feed: *const c_char, axis: i32) -> gs_status {
    guard(|| {
        // SAFETY: `feed` is a C string, by the header's contract.
        let feed = unsafe { text(feed, "the feed") }?;
        plan::amend(plan, &|request| request.stream(feed, axis))
    })
}

/// Ends the sequence: lends the frames that were waiting for its end, as `gs_plan_run` lends its outputs, and the final
/// value of each output without a time axis. The next run starts a new sequence.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_stream_finish(plan: gs_plan, outputs: *mut gs_view, output_count: i64) -> gs_status {
    // SAFETY: by the header's contract, `outputs` has room for `output_count` views.
    guard_run(|| unsafe {
        let wanted = array(outputs, output_count, "the outputs")?.len();
        let lend = |results: Outputs<'_>| {
            ensure!(wanted == results.len(), InvalidArgument, "the plan has {} outputs, not {wanted}", results.len());
            (0..wanted).try_for_each(|number| results.get(number).map(|view| outputs.add(number).write(view.into())))
        };
        plan::with(plan, |exclusive| exclusive.plan.finish_with(&mut { lend }))
    })
}

/// Tells how an output of a streamed plan that was prepared or has run follows the feeds. It has `frames` frames along
/// `axis` for every `fed` that are fed, and lags behind that rate by at most `latency` of its own frames, which is what an
/// audio host must be told. For an output without a time axis, `axis` gets -1 and the others 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_stream_timing(
    plan: gs_plan,
    output: i64,
    axis: *mut i32,
    frames: *mut i64,
    fed: *mut i64,
    latency: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, all four results are writable.
    guard(|| unsafe {
        let (axis, counts) = (out(axis)?, [out(frames)?, out(fed)?, out(latency)?]);
        let output = count(output, "the output's number")?;
        let timing = plan::with(plan, |exclusive| exclusive.plan.output_timing(output))?;
        *axis = timing.map_or(-1, |timing| timing.axis as i32);
        let values = timing.map_or([0; 3], |timing| [timing.rate[0], timing.rate[1], timing.latency]);
        counts.into_iter().zip(values).for_each(|(count, value)| *count = value as i64);
        Ok(())
    })
}

/// Makes each run's `output` the next run's `input`, for a model that passes its state explicitly. Neither counts among
/// the feeds or the fetches. The first run gets `start`, or zeros of the input's shape if that is null. The value belongs
/// to the state, so each fork has its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_plan_feed_back(
    plan: gs_plan,
    output: *const c_char,
    input: *const c_char,
    start: *const gs_view,
) -> gs_status {
    // SAFETY: by the header's contract, `output` and `input` are C strings, and `start` is null or a valid view.
    guard(|| unsafe {
        let output = text(output, "the output")?;
        let input = text(input, "the input")?;
        let start = if start.is_null() { None } else { Some(view(start)?.to_tensor()?) };
        plan::amend(plan, &|request| request.feed_back(output, input, start.clone()))
    })
}

/// Lists the outputs that seem to be the next values of inputs, such as `hn` of `h`: an output's name, then its input's,
/// and so on. They are keys of `signature`, or names of the graph's own ends if that is empty. It only proposes, by names
/// and shapes; `gs_plan_feed_back` wires a pair.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_graph_state_pairs(
    state: gs_state,
    signature: *const c_char,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    guard(|| {
        // SAFETY: `signature` is a C string, by the header's contract.
        let signature = Some(unsafe { text(signature, "the signature") }?).filter(|name| !name.is_empty());
        let pairs = super::state::get(state)?.look(|look| look.state_pairs(signature))?;
        // SAFETY: `buffer` has room for `capacity` bytes and `length` is writable, by the header's contract.
        unsafe { give_names(pairs.iter().flat_map(|(output, input)| [output, input]), buffer, capacity, length) }
    })
}

/// Takes a stream back to its start. A plan's stream state is the variables that it both reads and writes, and the inputs
/// that are fed back. Each gets the value that it had when the state was forked, or when it was last imported, restored
/// or put. What a plan trains is left alone: the weights, and the optimiser's slots and counters. A prepared plan does this without allocating.
#[unsafe(no_mangle)]
pub extern "C" fn gs_stream_reset(plan: gs_plan) -> gs_status {
    guard_run(|| plan::with(plan, |exclusive| exclusive.plan.reset_stream()))
}

/// Lists the names in the stream state of a plan that was prepared or has run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_stream_list(
    plan: gs_plan,
    buffer: *mut c_char,
    capacity: i64,
    length: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `buffer` has room for `capacity` bytes and `length` is writable.
    guard(|| unsafe {
        give_names(plan::with(plan, |exclusive| exclusive.plan.stream_state())?.keys(), buffer, capacity, length)
    })
}

/// As `gs_variable_info`, for a value of a plan's stream state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_stream_info(
    plan: gs_plan,
    name: *const c_char,
    dtype: *mut i32,
    bytes: *mut i64,
    sizes: *mut i64,
    capacity: i64,
    rank: *mut i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string, `dtype`, `bytes` and `rank` are writable, and `sizes` has
    // room for `capacity` sizes.
    guard(|| unsafe {
        let name = text(name, "the name")?;
        plan::with(plan, |exclusive| {
            give_info(&exclusive.plan.stream_value(name)?, dtype, bytes, sizes, capacity, rank)
        })
    })
}

/// Copies a value of a plan's stream state to `buffer`, which has room for `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_stream_copy(
    plan: gs_plan,
    name: *const c_char,
    buffer: *mut c_void,
    bytes: i64,
) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `buffer` has room for `bytes` bytes.
    guard(|| unsafe {
        let name = text(name, "the name")?;
        plan::with(plan, |exclusive| give_elements(&exclusive.plan.stream_value(name)?, Key::from(name), buffer, bytes))
    })
}

/// Overwrites a value of a plan's stream state, in place. The stream's start stays as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gs_stream_put(plan: gs_plan, name: *const c_char, value: *const gs_view) -> gs_status {
    // SAFETY: by the header's contract, `name` is a C string and `value` is a valid view.
    guard(|| unsafe {
        plan::with(plan, |exclusive| exclusive.plan.set_stream_value(text(name, "the name")?, view(value)?))
    })
}
