//! Threads, cancellation and progress. The only user of rayon.
//!
//! The calling thread works too, so a small job never waits for a wake-up and a callback into
//! Python can stay on its own thread. It takes on helpers only while they are idle, so a short job
//! never queues behind another thread's long one.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::memory;

/// Time between polls. Shorter reacts sooner to Ctrl-C, and takes the GIL more often.
const POLL_EVERY: Duration = Duration::from_millis(40);
/// A job makes this many checks before it first reads the clock, which would slow one small query.
const FREE_CHECKS: usize = 6;
/// How long the caller spins for its helpers before it sleeps, which costs a wake-up.
const SPIN: Duration = Duration::from_micros(200);
/// Progress is counted in integers, of which this many make a whole job.
const PROGRESS_UNITS: f64 = 1e15;

struct Pool {
    process: u32,
    /// `None` on one core, or where no thread can be started.
    helpers: Option<rayon::ThreadPool>,
    idle: AtomicUsize,
}

impl Pool {
    /// This process's pool. A forked child inherits one without threads, and leaks it.
    fn current() -> &'static Pool {
        static POOL: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());
        let process = std::process::id();
        // SAFETY: the pointer is null or comes from `Box::leak` below.
        match unsafe { POOL.load(Acquire).as_ref() } {
            Some(pool) if pool.process == process => pool,
            _ => {
                let size = cores() - 1;
                let builder = rayon::ThreadPoolBuilder::new().num_threads(size);
                let builder = builder.thread_name(|number| format!("knnkit-{number}"));
                let helpers = (size > 0).then(|| builder.build().ok()).flatten();
                let pool = Box::leak(Box::new(Pool { process, helpers, idle: size.into() }));
                POOL.store(pool, Release);
                pool
            }
        }
    }

    /// Claims an idle helper, if there is one.
    fn recruit(&self) -> bool {
        self.idle.fetch_update(AcqRel, Acquire, |idle| idle.checked_sub(1)).is_ok()
    }
}

/// The cores that this process may use, within its affinity mask and CPU quota.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Consecutive ranges of at most `size` that cover `whole`.
pub fn blocks(
    whole: Range<usize>,
    size: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> + Clone + Send {
    let end = whole.end;
    whole.step_by(size).map(move |start| start..end.min(start + size))
}

/// Lets threads write to places of their own anywhere in a slice of 64-bit numbers.
pub fn shared<T: bytemuck::Pod>(values: &mut [T]) -> &[AtomicU64] {
    const { assert!(size_of::<T>() == 8 && align_of::<T>() == align_of::<AtomicU64>()) };
    // SAFETY: the layouts agree, any bits are a `T`, and the slice stays borrowed exclusively.
    unsafe { std::slice::from_raw_parts(values.as_mut_ptr().cast(), values.len()) }
}

/// Called on the job's own thread with the fraction done. An error ends the job.
pub type Poll<'a> = &'a (dyn Fn(f64) -> Result + Sync);

/// One call from outside: its thread limit, and the state that its threads share.
pub struct Job<'a> {
    threads: usize,
    poll: Poll<'a>,
    caller: Thread,
    /// Checks so far, up to [`FREE_CHECKS`].
    checks: AtomicUsize,
    /// When it last polled, or first looked at the clock.
    polled: Mutex<Option<Instant>>,
    /// Where large arrays go, if not in memory.
    folder: OnceLock<PathBuf>,
    stopped: AtomicBool,
    done: AtomicU64,
    /// Bytes of results so far, and the most that there may be.
    held: AtomicUsize,
    budget: AtomicUsize,
}

impl<'a> Job<'a> {
    pub fn new(threads: usize, poll: Poll<'a>) -> Self {
        Self {
            threads: threads.max(1),
            poll,
            caller: thread::current(),
            checks: 0.into(),
            polled: None.into(),
            folder: OnceLock::new(),
            stopped: false.into(),
            done: 0.into(),
            held: 0.into(),
            budget: usize::MAX.into(),
        }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// From now on, the large arrays that the job makes go to temporary files in this folder.
    pub fn spill_to(&self, folder: PathBuf) {
        self.folder.get_or_init(|| folder);
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.get().map(PathBuf::as_path)
    }

    fn is_caller(&self) -> bool {
        thread::current().id() == self.caller.id()
    }

    /// Fails if the job should end. Long work calls this at least every few milliseconds.
    pub fn check(&self) -> Result {
        if self.stopped.load(Relaxed) {
            return Err(Error::Stopped);
        }
        memory::ensure_headroom()?;
        if let checks @ ..FREE_CHECKS = self.checks.load(Relaxed) {
            self.checks.store(checks + 1, Relaxed);
        } else if self.is_caller()
            && let Ok(mut polled) = self.polled.lock()
            && polled.get_or_insert_with(Instant::now).elapsed() >= POLL_EVERY
        {
            (self.poll)(self.done.load(Relaxed) as f64 / PROGRESS_UNITS)?;
            *polled = Some(Instant::now());
        }
        Ok(())
    }

    /// Records that another `fraction` of the job is done.
    pub fn advance(&self, fraction: f64) {
        self.done.fetch_add((fraction * PROGRESS_UNITS) as u64, Relaxed);
    }

    /// Counts `bytes` more of results whose size is not known in advance. Fails if they exceed the
    /// budget of an [`Job::attempt`], or if the machine has no room for as much again.
    pub fn hold(&self, bytes: usize) -> Result {
        let before = self.held.fetch_add(bytes, Relaxed);
        let after = before + bytes;
        if after > self.budget.load(Relaxed) {
            Err(Error::OverBudget)
        } else if after / memory::LARGE > before / memory::LARGE {
            memory::ensure_room(after)
        } else {
            Ok(())
        }
    }

    /// Takes back what [`Job::hold`] accounted for.
    pub fn release(&self, bytes: usize) {
        self.held.fetch_sub(bytes, Relaxed);
    }

    /// Runs `work`, unless it comes to hold more than `budget` bytes. Then the job goes on as if it
    /// had not begun, and this returns false.
    pub fn attempt(&self, budget: usize, work: impl FnOnce() -> Result) -> Result<bool> {
        let done = self.done.load(Relaxed);
        self.budget.store(budget, Relaxed);
        let outcome = work();
        self.budget.store(usize::MAX, Relaxed);
        self.held.store(0, Relaxed);
        if let Err(Error::OverBudget) = outcome {
            self.done.store(done, Relaxed);
            self.stopped.store(false, Relaxed);
            return Ok(false);
        }
        outcome.map(|()| true)
    }

    /// Runs `work` on every item, in parallel, and stops at the first error.
    pub fn for_each<I>(&self, items: I, work: impl Fn(I::Item) -> Result + Sync) -> Result
    where
        I: Iterator + Send,
    {
        let threads = self.threads.min(items.size_hint().0);
        let items = Mutex::new(items);
        self.share(threads, &|| {
            self.check()?;
            let item = items.lock().ok().and_then(|mut items| items.next());
            item.map(&work).transpose().map(|done| done.is_some())
        })
    }

    /// Like [`Job::for_each`], and returns the results in order.
    pub fn map<I, T>(&self, items: I, work: impl Fn(I::Item) -> Result<T> + Sync) -> Result<Vec<T>>
    where
        I: ExactSizeIterator + Send,
        T: Send,
    {
        let mut results = memory::collect((0..items.len()).map(|_| None))?;
        self.for_each(items.zip(&mut results), |(item, result)| {
            *result = Some(work(item)?);
            Ok(())
        })?;
        Ok(results.into_iter().flatten().collect())
    }

    /// Calls `step` on up to `threads` threads until it returns false.
    fn share(&self, threads: usize, step: &(dyn Fn() -> Result<bool> + Sync)) -> Result {
        // Only the calling thread takes on helpers, so a loop inside a helper's task runs serially.
        // A helper could not poll while it waited for others.
        let pool = (threads > 1 && self.is_caller()).then(Pool::current);
        let Some((pool, helpers)) = pool.and_then(|pool| Some((pool, pool.helpers.as_ref()?)))
        else {
            while step()? {}
            return Ok(());
        };
        let failure = OnceLock::new();
        let goes_on = |outcome: Result<bool>| {
            outcome.unwrap_or_else(|error| {
                // The error is stored before the flag is set, so `Stopped` never comes first.
                let _ = failure.set(error);
                self.stopped.store(true, Release);
                false
            })
        };
        let busy = AtomicUsize::new(0);
        helpers.in_place_scope(|scope| {
            let mut wanted = threads - 1;
            loop {
                while wanted > 0 && pool.recruit() {
                    wanted -= 1;
                    let guard = HelperGuard::start(pool, &busy, &self.caller);
                    scope.spawn(move |_| {
                        let _guard = guard;
                        while goes_on(step()) {}
                    });
                }
                if !goes_on(step()) {
                    break;
                }
            }
            let waiting = Instant::now();
            while busy.load(Acquire) > 0 {
                if waiting.elapsed() > SPIN {
                    thread::park_timeout(POLL_EVERY);
                    goes_on(self.check().map(|()| true));
                }
                std::hint::spin_loop();
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

/// Marks a helper thread as busy with a job. Dropping it frees the helper and wakes the caller, so
/// that a panic cannot leave the caller waiting.
struct HelperGuard<'a> {
    pool: &'a Pool,
    busy: &'a AtomicUsize,
    caller: &'a Thread,
}

impl<'a> HelperGuard<'a> {
    fn start(pool: &'a Pool, busy: &'a AtomicUsize, caller: &'a Thread) -> Self {
        busy.fetch_add(1, AcqRel);
        Self { pool, busy, caller }
    }
}

impl Drop for HelperGuard<'_> {
    fn drop(&mut self) {
        self.pool.idle.fetch_add(1, Release);
        self.busy.fetch_sub(1, Release);
        self.caller.unpark();
    }
}
