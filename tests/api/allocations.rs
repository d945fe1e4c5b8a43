//! A warm run allocates nothing.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use fastrand::Rng;
use graphstate::graph::{Attrs, Node};
use graphstate::{Plan, Request, State, Tensor};

use crate::optimiser::random_program;
use crate::support::tensor;

struct Counting;

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
    static HELD: Cell<isize> = const { Cell::new(0) };
    /// How many more tensors get their memory before one is refused.
    static GRANTS: Cell<Option<usize>> = const { Cell::new(None) };
}

fn note(bytes: isize) {
    CALLS.set(CALLS.get() + 1);
    HELD.set(HELD.get() + bytes);
}

// SAFETY: it only counts or refuses, and leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // Nothing but a tensor's buffer is zeroed and so aligned.
        if layout.align() == align_of::<u128>()
            && GRANTS.replace(GRANTS.get().and_then(|left| left.checked_sub(1))) == Some(0)
        {
            return std::ptr::null_mut();
        }
        note(layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        note(-(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How often `work` allocates or frees on this thread, and the bytes that it leaves allocated.
pub fn counted(work: impl FnOnce()) -> (usize, isize) {
    let before = (CALLS.get(), HELD.get());
    work();
    (CALLS.get() - before.0, HELD.get() - before.1)
}

/// Refuses memory to the `nth` tensor that `work` makes on this thread. It gives none if there were not so many.
pub fn refusing<T>(nth: usize, work: impl FnOnce() -> T) -> Option<T> {
    GRANTS.set(Some(nth));
    let result = work();
    GRANTS.take().is_none().then_some(result)
}

#[test]
fn in_loops_branches_and_lists() {
    for seed in 0..40 {
        let (source, inputs) = random_program(&mut Rng::with_seed(seed), [1 + seed as usize % 3, 5, 20]);
        let (mut plan, views) = (Plan::new(&State::new(), source), inputs.iter().map(Tensor::view).collect::<Vec<_>>());
        assert!(counted(|| _ = plan.run(&views).unwrap()).0 > 0, "the first run compiles");
        assert_eq!(counted(|| _ = plan.run(&views).unwrap()).0, 0, "seed {seed}");
    }
}

#[test]
fn when_it_updates_a_variable() {
    let state = State::new();
    state.variables().put("total", tensor(&[3], &[0f32; 3]));
    state
        .edit(|model| {
            let mut add =
                |name: &str, op: &str, inputs: &[_]| model.graph.add(Node::new(name, op, inputs, Attrs::new()));
            let inputs = [add("total", "VariableV2", &[])?.output(0), add("x", "Placeholder", &[])?.output(0)];
            add("update", "AssignAdd", &inputs)
        })
        .unwrap();
    let (mut plan, x) = (Plan::new(&state, Request::new().feed("x").fetch("update")), tensor(&[3], &[1f32, 2.0, 3.0]));
    plan.run(&[x.view()]).unwrap();
    assert_eq!(counted(|| (0..9).for_each(|_| _ = plan.run(&[x.view()]).unwrap())).0, 0);
    assert_eq!(state.variables().get("total").unwrap(), tensor(&[3], &[10f32, 20.0, 30.0]));
}

#[test]
fn naming_fetches_takes_work_in_proportion_to_their_count() {
    unsafe extern "C" {
        fn gs_state_create(state: *mut i64) -> i32;
        fn gs_import_memory(state: i64, data: *const u8, len: i64) -> i32;
        fn gs_plan_create(state: i64, plan: *mut i64) -> i32;
        fn gs_plan_fetch(plan: i64, name: *const std::ffi::c_char) -> i32;
        fn gs_state_destroy(state: i64) -> i32;
    }
    const FETCHES: usize = 2000;
    let graph = "node { name: 'x' op: 'Placeholder' }";
    let (mut state, mut plan) = (0, 0);
    // SAFETY: the signatures are the header's, the ids are writable, the graph has that length, and the name is a C string.
    unsafe {
        assert_eq!(gs_state_create(&raw mut state), 0);
        assert_eq!(gs_import_memory(state, graph.as_ptr(), graph.len() as i64), 0);
        assert_eq!(gs_plan_create(state, &raw mut plan), 0);
        let (calls, _) = counted(|| (0..FETCHES).for_each(|_| assert_eq!(gs_plan_fetch(plan, c"x".as_ptr()), 0)));
        assert!(calls < 20 * FETCHES, "{calls}");
        assert_eq!(gs_state_destroy(state), 0);
    }
}
