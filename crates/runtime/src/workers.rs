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

use super::{Frame, Target, Watch};
use base::error::{Result, ensure};
use base::process;
use base::tensor::ALIGN;

/// The most threads that one step uses.
const MOST_THREADS: usize = 64;

/// The least work that is worth a thread, in processor cycles: a few times the cost of handing it over.
const CYCLES_A_THREAD: usize = 12_000;

/// How long an idle worker stays awake for the next step.
const SPIN: Duration = Duration::from_micros(300);

/// One of `parts` nearly equal ranges that `0..total` is cut into.
#[inline]
pub fn share(part: usize, parts: usize, total: usize) -> Range<usize> {
    total * part / parts..total * (part + 1) / parts
}

/// How a step's tasks are spread over threads.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub tasks: usize,
    pub threads: usize,
    /// The bytes of scratch that each thread has.
    scratch: usize,
}

/// Takes the numbers of a task and of the thread that runs it.
type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

impl Split {
    /// How many threads work of about that many cycles deserves.
    pub fn threads_for(target: Target, cycles: usize) -> usize {
        (cycles / CYCLES_A_THREAD).min(target.threads).clamp(1, MOST_THREADS)
    }

    pub fn new(tasks: usize, threads: usize, scratch: usize) -> Self {
        Self { tasks, threads: threads.min(tasks).max(1), scratch: scratch.next_multiple_of(ALIGN) }
    }

    /// The bytes of scratch that all the threads need.
    pub fn scratch(&self) -> usize {
        self.threads.saturating_mul(self.scratch)
    }

    /// A thread's part of the scratch that starts at the address `start`.
    #[inline]
    pub fn scratch_of(&self, start: usize, thread: usize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(start + thread * self.scratch)
    }

    /// Calls `task` once with each task's number, in any order, and with a part of `scratch` that it has to itself.
    #[inline]
    pub fn run(&self, frame: &Frame, scratch: *mut u8, task: impl Fn(usize, *mut u8) + Sync) -> Result<()> {
        let start = scratch.expose_provenance();
        self.each(frame, |number, thread| task(number, self.scratch_of(start, thread)))
    }

    /// Calls `task` once with each task's number, in any order, and with its thread's.
    #[inline]
    pub fn each(&self, frame: &Frame, task: impl Fn(usize, usize) + Sync) -> Result<()> {
        if self.threads > 1 {
            return frame.workers.run(self, &frame.watch, &task);
        }
        (0..self.tasks).try_for_each(|number| frame.watch.check().map(|()| task(number, 0)))
    }
}

/// The next task of one thread's share, on a cache line of its own.
#[repr(align(128))]
struct Cursor(AtomicUsize);

struct Job<'a> {
    split: &'a Split,
    watch: &'a Watch,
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
    /// Does the thread's own share, which keeps its data in one cache from step to step, then helps with the rest.
    fn work(&self, job: &Job, thread: usize) {
        let Split { tasks, threads, .. } = *job.split;
        let all = AssertUnwindSafe(|| {
            for owner in (thread..threads).chain(0..thread) {
                let (cursor, end) = (&self.cursors[owner].0, share(owner, threads, tasks).end);
                let numbers = std::iter::repeat_with(|| cursor.fetch_add(1, Relaxed));
                numbers.take_while(|&n| n < end && job.watch.check().is_ok()).for_each(|n| (job.task)(n, thread));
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
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() }.filter(|job| thread < job.split.threads) {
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

    /// Starts workers until there are `count`. If the system refuses one, the others do its share.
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

    fn run(&self, split: &Split, watch: &Watch, task: &Task) -> Result<()> {
        let mut slot = self.0.lock();
        let pool = Pool::ready(&mut slot, split.threads);
        let board = &*pool.board;
        let job = Job { split, watch, task };
        for (owner, cursor) in board.cursors[..split.threads].iter().enumerate() {
            cursor.0.store(share(owner, split.threads, split.tasks).start, Relaxed);
        }
        board.job.store((&raw const job).cast_mut().cast(), SeqCst);
        board.serial.fetch_add(1, SeqCst);
        pool.threads.iter().take(split.threads - 1).for_each(|handle| handle.thread().unpark());
        board.work(&job, 0);
        board.job.store(std::ptr::null_mut(), SeqCst);
        let waiting = Instant::now();
        while board.inside.load(SeqCst) != 0 {
            if waiting.elapsed() < SPIN { spin_loop() } else { thread::yield_now() }
        }
        ensure!(!board.panicked.swap(false, SeqCst), Internal, "a task of a parallel step panicked");
        watch.check()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use base::error::ErrorKind;

    #[test]
    fn every_task_runs_once_whatever_the_count_of_threads() {
        let frame = Frame::default();
        for round in 0..200 {
            let counts: Vec<_> = (0..round % 23).map(|_| AtomicUsize::new(0)).collect();
            let count = |task: usize, _| _ = counts[task].fetch_add(1, Relaxed);
            Split::new(counts.len(), 1 + round % 4, 0).each(&frame, count).unwrap();
            assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
        }
    }

    #[test]
    fn one_thread_starts_no_worker() {
        let frame = Frame::default();
        Split::new(9, 1, 0).each(&frame, |_, _| ()).unwrap();
        assert!(frame.workers.0.lock().is_none());
    }

    #[test]
    fn cancelling_ends_a_job_early() {
        let (frame, done) = (Frame::default(), AtomicUsize::new(0));
        let cancelled = &frame.watch.canceller;
        let result = Split::new(1000, 2, 0).each(&frame, |_, _| {
            cancelled.cancel();
            done.fetch_add(1, SeqCst);
        });
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Cancelled);
        assert!(done.into_inner() <= 2);
    }
}
