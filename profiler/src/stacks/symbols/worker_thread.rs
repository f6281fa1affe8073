//! A thread with a queue, which takes its work in rounds and outlives a panic in it.

use std::{
    cell::Cell,
    mem,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError},
    thread,
    time::{Duration, Instant},
};

/// How long a worker may go without progress, and how long a profile waits for its last names.
pub const TIMEOUT: Duration = Duration::from_secs(10);
/// In bytes. The demanglers recurse.
const STACK_SIZE: usize = 8 << 20;

pub trait Worker {
    type Job: Send + 'static;
    /// How long jobs gather before a round, which saves waking the thread for each.
    const BATCH_DELAY: Duration = Duration::from_millis(25);

    /// Also called with no jobs, whenever the thread has been idle for [`Self::idle_period`].
    /// A long round calls `progress` now and then, to show that it is not stuck.
    fn run(&mut self, jobs: Vec<Self::Job>, progress: &dyn Fn());

    fn idle_period(&self) -> Duration {
        Duration::from_secs(5)
    }
}

pub struct WorkerThread<Job>(Arc<Shared<Job>>);

struct Shared<Job> {
    queue: Mutex<Queue<Job>>,
    changed: Condvar,
}

struct Queue<Job> {
    jobs: Vec<Job>,
    urgent: bool,
    closed: bool,
    busy_since: Option<Instant>,
}

impl<Job: Send + 'static> WorkerThread<Job> {
    /// The worker is made on the new thread, so it need not be `Send`.
    pub fn start<W: Worker<Job = Job>>(
        name: &str,
        make: impl FnOnce() -> W + Send + 'static,
    ) -> Self {
        let shared = Arc::new(Shared {
            queue: Mutex::new(Queue {
                jobs: Vec::new(),
                urgent: false,
                closed: false,
                busy_since: None,
            }),
            changed: Condvar::new(),
        });
        let theirs = Arc::clone(&shared);
        let thread = thread::Builder::new().name(name.into());
        let started = thread.stack_size(STACK_SIZE).spawn(move || {
            let mut worker = make();
            let progress = || lock(&theirs.queue).busy_since = Some(Instant::now());
            while let Some(jobs) = theirs.next_round(worker.idle_period(), W::BATCH_DELAY) {
                catch(|| worker.run(jobs, &progress));
            }
        });
        if let Err(error) = started {
            log::warn!("cannot start the thread {name}: {error}");
            lock(&shared.queue).closed = true;
        }
        Self(shared)
    }

    /// A thread that is stuck drops the job, so that its queue stays bounded.
    pub fn push(&self, job: Job) {
        let mut queue = lock(&self.0.queue);
        if queue.closed
            || queue
                .busy_since
                .is_some_and(|since| since.elapsed() > TIMEOUT)
        {
            return;
        }
        queue.jobs.push(job);
        if queue.jobs.len() == 1 {
            self.0.changed.notify_one();
        }
    }

    /// Starts on the queued jobs now.
    pub fn flush(&self) {
        let mut queue = lock(&self.0.queue);
        if !queue.jobs.is_empty() {
            queue.urgent = true;
            self.0.changed.notify_one();
        }
    }
}

impl<Job> Drop for WorkerThread<Job> {
    fn drop(&mut self) {
        lock(&self.0.queue).closed = true;
        self.0.changed.notify_one();
    }
}

impl<Job> Shared<Job> {
    fn next_round(&self, idle: Duration, delay: Duration) -> Option<Vec<Job>> {
        let mut queue = lock(&self.queue);
        queue.busy_since = None;
        queue = wait(&self.changed, queue, idle, |queue| {
            queue.closed || !queue.jobs.is_empty()
        });
        if !queue.jobs.is_empty() {
            queue = wait(&self.changed, queue, delay, |queue| {
                queue.closed || queue.urgent
            });
        }
        queue.urgent = false;
        queue.busy_since = Some(Instant::now());
        (!queue.closed).then(|| mem::take(&mut queue.jobs))
    }
}

pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits until the condition holds, or the time is up.
pub fn wait<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    timeout: Duration,
    until: impl Fn(&T) -> bool,
) -> MutexGuard<'a, T> {
    let waited = changed.wait_timeout_while(guard, timeout, |state| !until(state));
    waited.unwrap_or_else(PoisonError::into_inner).0
}

/// Runs code that a malformed file may make panic. A panic shows only in the log.
pub fn catch<T>(work: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static CATCHING: Cell<bool> = const { Cell::new(false) });
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| match CATCHING.get() {
            true => log::debug!("while naming frames: {info}"),
            false => previous(info),
        }));
    });
    let outer = CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    result.ok()
}
