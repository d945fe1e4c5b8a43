//! The threads that large steps share their work with.

use std::hint::spin_loop;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::CancellationToken;
use base::error::{Result, ensure};
use base::process;

/// The most threads that one step uses.
pub const MOST_THREADS: usize = 64;

/// How long an idle worker stays awake for the next step.
const SPIN: Duration = Duration::from_micros(300);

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

struct Job<'a> {
    tasks: usize,
    threads: usize,
    cancellation: &'a CancellationToken,
    task: &'a Task<'a>,
}

/// What the caller and the workers share.
struct Board {
    /// The job in progress, or null. It lives on the caller's stack until `inside` is zero.
    job: AtomicPtr<Job<'static>>,
    /// Counts the jobs posted.
    serial: AtomicUsize,
    inside: AtomicUsize,
    panicked: AtomicBool,
    closed: AtomicBool,
    cursors: [Cursor; MOST_THREADS],
}

impl Board {
    /// Does the thread's own range, which keeps its data in one cache from step to step, then helps with the rest.
    fn work(&self, job: &Job, thread: usize) {
        let Job { tasks, threads, .. } = *job;
        let all = AssertUnwindSafe(|| {
            for owner in (thread..threads).chain(0..thread) {
                let (cursor, end) = (&self.cursors[owner].0, partition(owner, threads, tasks).end);
                let numbers = std::iter::repeat_with(|| cursor.fetch_add(1, Relaxed));
                numbers
                    .take_while(|&n| n < end && job.cancellation.check().is_ok())
                    .for_each(|n| (job.task)(n, thread));
            }
        });
        if catch_unwind(all).is_err() {
            self.panicked.store(true, SeqCst);
        }
    }

    fn serve(&self, thread: usize) {
        let mut seen = 0;
        while !self.closed.load(SeqCst) {
            let idle = Instant::now();
            while self.serial.load(SeqCst) == seen && !self.closed.load(SeqCst) {
                if idle.elapsed() < SPIN { spin_loop() } else { thread::park() }
            }
            seen = self.serial.load(SeqCst);
            self.inside.fetch_add(1, SeqCst);
            // SAFETY: the caller withdraws the job and then waits for `inside` to be zero, so one seen here is alive.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() }.filter(|job| thread < job.threads) {
                let _mode = super::FlushDenormals::begin();
                self.work(job, thread);
            }
            self.inside.fetch_sub(1, SeqCst);
        }
    }
}

struct Pool {
    board: Arc<Board>,
    threads: Vec<JoinHandle<()>>,
    generation: usize,
}

impl Pool {
    fn new() -> Self {
        let board = Board {
            job: AtomicPtr::default(),
            serial: AtomicUsize::new(0),
            inside: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            cursors: std::array::from_fn(|_| Cursor(AtomicUsize::new(0))),
        };
        Self { board: Arc::new(board), threads: Vec::new(), generation: process::generation() }
    }

    /// Whether its threads are those of a process that this one was forked from.
    fn is_inherited(&self) -> bool {
        self.generation != process::generation()
    }

    /// The pool in `slot`, or a new one if that has none that works, with the workers for a step on `threads` threads.
    fn ready(slot: &mut Option<Self>, threads: usize) -> &Self {
        slot.take_if(|pool| pool.is_inherited());
        let pool = slot.get_or_insert_with(Self::new);
        pool.grow(threads - 1);
        pool
    }

    /// Starts workers until there are `count`. If the system refuses one, the others do its tasks.
    fn grow(&mut self, count: usize) {
        for thread in self.threads.len() + 1..=count {
            let board = Arc::clone(&self.board);
            let Ok(handle) = thread::Builder::new().name("graphstate".into()).spawn(move || board.serve(thread)) else {
                return;
            };
            self.threads.push(handle);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.is_inherited() {
            // The handles may name other threads by now, so they are neither joined nor detached.
            return self.threads.drain(..).for_each(std::mem::forget);
        }
        self.board.closed.store(true, SeqCst);
        for handle in self.threads.drain(..) {
            handle.thread().unpark();
            drop(handle.join());
        }
    }
}

/// A pool whose threads start when a step first asks for them, and end with its last clone.
#[derive(Clone, Default)]
pub struct Workers(Arc<Mutex<Option<Pool>>>);

impl Workers {
    /// Starts now the workers that steps on up to `threads` threads would start.
    pub fn start(&self, threads: usize) {
        if threads > 1 {
            Pool::ready(&mut self.0.lock(), threads.min(MOST_THREADS));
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
        let pool = Pool::ready(&mut slot, threads);
        let board = &*pool.board;
        let job = Job { tasks, threads, cancellation, task };
        for (owner, cursor) in board.cursors[..threads].iter().enumerate() {
            cursor.0.store(partition(owner, threads, tasks).start, Relaxed);
        }
        board.job.store((&raw const job).cast_mut().cast(), SeqCst);
        board.serial.fetch_add(1, SeqCst);
        pool.threads.iter().take(threads - 1).for_each(|handle| handle.thread().unpark());
        board.work(&job, 0);
        board.job.store(std::ptr::null_mut(), SeqCst);
        let waiting = Instant::now();
        while board.inside.load(SeqCst) != 0 {
            if waiting.elapsed() < SPIN { spin_loop() } else { thread::yield_now() }
        }
        ensure!(!board.panicked.swap(false, SeqCst), Internal, "a task of a parallel step panicked");
        cancellation.check()
    }
}
