//! How a step divides its work among threads.

use super::step::Frame;
use super::target::Target;
use super::workers::MOST_THREADS;
use base::error::Result;
use base::tensor::ALIGN;

/// The least work that is worth a thread, in processor cycles: a few times the cost of handing it over.
const CYCLES_A_THREAD: usize = 12_000;

/// How a step's tasks are spread over threads.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub tasks: usize,
    pub threads: usize,
    /// The bytes of scratch that each thread has.
    scratch: usize,
}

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
            return frame.workers.run(self.tasks, self.threads, &frame.cancellation, &task);
        }
        (0..self.tasks).try_for_each(|number| frame.cancellation.check().map(|()| task(number, 0)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};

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
        assert!(!frame.workers.has_started());
    }

    #[test]
    fn cancelling_ends_a_job_early() {
        let (frame, done) = (Frame::default(), AtomicUsize::new(0));
        let cancelled = &frame.cancellation.canceller;
        let result = Split::new(1000, 2, 0).each(&frame, |_, _| {
            cancelled.cancel();
            done.fetch_add(1, SeqCst);
        });
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Cancelled);
        assert!(done.into_inner() <= 2);
    }
}
