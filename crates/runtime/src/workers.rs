//! The threads that large steps share their work with. All the plans of a process draw on one pool.
//!
//! A step enlists the workers that are idle, and never waits for one that is not: its own thread does what is left.

use std::hint::spin_loop;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::CancellationToken;
use base::error::{Result, ensure};
use base::process::{self, Global};

/// The most threads that one step uses.
pub const MOST_THREADS: usize = 64;

/// How long an idle worker stays awake for the next step.
const SPIN: Duration = Duration::from_micros(300);

static POOL: Global<Weak<Pool>> = Global::new(Weak::new());

/// Keeps other threads from finding or replacing the pool.
pub fn lock_pool() -> impl Sized + 'static {
    POOL.write()
}

/// One of `parts` nearly equal ranges that `0..total` is cut into.
#[inline]
pub fn partition(part: usize, parts: usize, total: usize) -> Range<usize> {
    total * part / parts..total * (part + 1) / parts
}

/// Takes the numbers of a task and of the thread that runs it.
type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// The next task of one thread's range, on a cache line of its own.
#[repr(align(128))]
struct Cursor(AtomicUsize);

/// Its alignment leaves room in its address for the number of a thread.
#[repr(align(64))]
struct Job<'a> {
    tasks: usize,
    /// One for each thread that it may use.
    cursors: &'a [Cursor],
    cancellation: &'a CancellationToken,
    task: &'a Task<'a>,
    panicked: AtomicBool,
}

const _: () = assert!(align_of::<Job>() >= MOST_THREADS);

impl Job<'_> {
    /// Does the thread's own range, which keeps its data in one cache from step to step, then helps with the rest.
    fn work(&self, thread: usize) {
        let threads = self.cursors.len();
        let all = AssertUnwindSafe(|| {
            for owner in (thread..threads).chain(0..thread) {
                let cursor = &self.cursors[owner].0;
                let end = partition(owner, threads, self.tasks).end;
                let numbers = std::iter::repeat_with(|| cursor.fetch_add(1, Relaxed));
                numbers
                    .take_while(|&n| n < end && self.cancellation.check().is_ok())
                    .for_each(|n| (self.task)(n, thread));
            }
        });
        if catch_unwind(all).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

/// A worker's state: one of these constants, or an offer, which is a job's address plus a thread's number.
#[repr(align(128))]
struct Mailbox(AtomicUsize);

impl Mailbox {
    const IDLE: usize = 0;
    const WORKING: usize = 1;
    /// It stays the step's until that has seen this.
    const DONE: usize = 2;
    const CLOSED: usize = 3;

    fn serve(&self) {
        let mut active = Instant::now();
        loop {
            match self.0.load(Acquire) {
                Self::CLOSED => return,
                Self::IDLE | Self::DONE if active.elapsed() < SPIN => spin_loop(),
                Self::IDLE | Self::DONE => {
                    thread::park();
                    active = Instant::now();
                }
                offer if self.0.compare_exchange(offer, Self::WORKING, Acquire, Relaxed).is_ok() => {
                    let thread = offer % MOST_THREADS;
                    // SAFETY: whoever made the offer keeps the job alive until `dismiss` returns, which it does not
                    // while this worker is `WORKING`.
                    let job = unsafe { &*std::ptr::with_exposed_provenance::<Job>(offer - thread) };
                    let _mode = super::FlushDenormals::begin();
                    job.work(thread);
                    self.0.store(Self::DONE, Release);
                    active = Instant::now();
                }
                _ => {}
            }
        }
    }

    /// Makes the offer if the worker is idle, and tells whether it was.
    fn enlist(&self, offer: usize) -> bool {
        self.0.compare_exchange(Self::IDLE, offer, AcqRel, Relaxed).is_ok()
    }

    /// Withdraws the offer, or waits until the worker has finished with it.
    fn dismiss(&self) {
        let mut waiting = None;
        loop {
            let state = self.0.load(Relaxed);
            if state != Self::WORKING && self.0.compare_exchange(state, Self::IDLE, AcqRel, Relaxed).is_ok() {
                return;
            }
            if waiting.get_or_insert_with(Instant::now).elapsed() < SPIN { spin_loop() } else { thread::yield_now() }
        }
    }
}

struct Worker {
    mailbox: Arc<Mailbox>,
    handle: JoinHandle<()>,
}

struct Pool {
    /// A place for each core but one, filled from the front.
    workers: Box<[OnceLock<Worker>]>,
    /// The workers that its members would have between them if they did not share.
    demand: Mutex<usize>,
    generation: usize,
}

impl Pool {
    /// The process's pool, or a new one if it has none that works.
    fn shared() -> Arc<Self> {
        let cores = thread::available_parallelism().map_or(MOST_THREADS, usize::from);
        let mut shared = POOL.write();
        shared.upgrade().filter(|pool| !pool.is_inherited()).unwrap_or_else(|| {
            let workers = std::iter::repeat_with(OnceLock::new).take(cores.max(2) - 1).collect();
            let pool = Arc::new(Self { workers, demand: Mutex::new(0), generation: process::generation() });
            *shared = Arc::downgrade(&pool);
            pool
        })
    }

    /// Whether its threads are those of a process that this one was forked from.
    fn is_inherited(&self) -> bool {
        self.generation != process::generation()
    }

    /// Starts workers for `more` demand. If the system refuses one, the others do its tasks.
    fn grow(&self, more: usize) {
        let mut demand = self.demand.lock();
        *demand += more;
        for place in self.workers.iter().take(*demand).filter(|place| place.get().is_none()) {
            let mailbox = Arc::new(Mailbox(AtomicUsize::new(Mailbox::IDLE)));
            let own = Arc::clone(&mailbox);
            let Ok(handle) = thread::Builder::new().name("graphstate".into()).spawn(move || own.serve()) else {
                return;
            };
            place.get_or_init(|| Worker { mailbox, handle });
        }
    }

    fn run(&self, job: &Job) {
        let address = std::ptr::from_ref(job).expose_provenance();
        let mut enlisted = [None; MOST_THREADS];
        let mut idle = self.workers.iter().map_while(OnceLock::get);
        for (thread, place) in enlisted[..job.cursors.len()].iter_mut().enumerate().skip(1) {
            *place = idle.find(|worker| worker.mailbox.enlist(address + thread));
            let Some(worker) = place else { break };
            worker.handle.thread().unpark();
        }
        job.work(0);
        enlisted[1..].iter().map_while(|worker| *worker).for_each(|worker| worker.mailbox.dismiss());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let is_inherited = self.is_inherited();
        for Worker { mailbox, handle } in self.workers.iter_mut().filter_map(OnceLock::take) {
            if is_inherited {
                // The handle may name another thread by now, so it is neither joined nor detached.
                std::mem::forget(handle);
            } else {
                mailbox.0.store(Mailbox::CLOSED, Release);
                handle.thread().unpark();
                // Windows runs a thread's or a library's destructors under the loader's lock, which a worker needs to end.
                if !cfg!(windows) {
                    drop(handle.join());
                }
            }
        }
    }
}

/// One plan's share of the pool.
struct Member {
    pool: Arc<Pool>,
    /// One for each thread of its widest step.
    cursors: Vec<Cursor>,
}

impl Member {
    /// The member in `slot`, or a new one if that has none that works, ready for a step on `threads` threads.
    fn ready(slot: &mut Option<Self>, threads: usize) -> &Self {
        slot.take_if(|member| member.pool.is_inherited());
        let cursor = || Cursor(AtomicUsize::new(0));
        let member = slot.get_or_insert_with(|| Self { pool: Pool::shared(), cursors: vec![cursor()] });
        if threads > member.cursors.len() {
            member.pool.grow(threads - member.cursors.len());
            member.cursors.resize_with(threads, cursor);
        }
        member
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if !self.pool.is_inherited() {
            *self.pool.demand.lock() -= self.cursors.len() - 1;
        }
    }
}

/// A plan's way to the pool. It joins when a step first asks for threads, and the pool ends with its last member.
#[derive(Clone, Default)]
pub struct Workers(Arc<Mutex<Option<Member>>>);

impl Workers {
    /// Starts now the workers that steps on up to `threads` threads would start.
    pub fn start(&self, threads: usize) {
        if threads > 1 {
            Member::ready(&mut self.0.lock(), threads.min(MOST_THREADS));
        }
    }

    #[cfg(test)]
    pub(crate) fn has_started(&self) -> bool {
        self.0.lock().is_some()
    }

    pub(crate) fn run(
        &self,
        tasks: usize,
        threads: usize,
        cancellation: &CancellationToken,
        task: &Task,
    ) -> Result<()> {
        let mut slot = self.0.lock();
        let member = Member::ready(&mut slot, threads);
        let cursors = &member.cursors[..threads];
        for (owner, cursor) in cursors.iter().enumerate() {
            cursor.0.store(partition(owner, threads, tasks).start, Relaxed);
        }
        let job = Job { tasks, cursors, cancellation, task, panicked: AtomicBool::new(false) };
        member.pool.run(&job);
        ensure!(!job.panicked.into_inner(), Internal, "a task of a parallel step panicked");
        cancellation.check()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn many_plans_at_once_share_the_threads_of_one_pool() {
        let helpers = Mutex::new(HashSet::new());
        let plans: Vec<Workers> = (0..12).map(|_| Workers::default()).collect();
        plans.iter().for_each(|workers| workers.start(4));
        let use_the_pool = |workers: &Workers| {
            let caller = thread::current().id();
            for _ in 0..200 {
                let counts = [const { AtomicUsize::new(0) }; 9];
                let is_taken = [const { AtomicBool::new(false) }; 4];
                let task = |number: usize, thread: usize| {
                    assert!(!is_taken[thread].swap(true, Acquire));
                    counts[number].fetch_add(1, Relaxed);
                    helpers.lock().extend(Some(thread::current().id()).filter(|&id| id != caller));
                    is_taken[thread].store(false, Release);
                };
                workers.run(counts.len(), 4, &CancellationToken::default(), &task).unwrap();
                assert_eq!(counts.map(AtomicUsize::into_inner), [1; 9]);
            }
        };
        thread::scope(|scope| plans.iter().for_each(|workers| _ = scope.spawn(|| use_the_pool(workers))));
        let cores = thread::available_parallelism().unwrap().get();
        assert!(helpers.into_inner().len() < cores.max(2));
    }
}
