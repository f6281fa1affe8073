//! One sampler for all requests. The recording is cut at each edge of each request's window, and a
//! request gets the intervals between its two edges. With no window open, the sampler rests.
//!
//! One thread keeps the time. Another waits for names and merges, so that no edge is late.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
        mpsc::{Receiver, RecvTimeoutError, Sender, channel},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::{
    capture::{recorder::Recorder, targets::Watch},
    profile::Profile,
    stacks::pipeline::Interval,
};

pub const MAX_WINDOWS: usize = 16;
pub const STOPPED: &str = "the sampler has stopped";

/// Held until all the work for a request is over, even if its client has gone. That bounds every
/// queue here.
pub type Seat = OwnedSemaphorePermit;

pub enum Refusal {
    Busy,
    Stopped,
}

struct Request {
    reply: oneshot::Sender<(Profile, Seat)>,
    seat: Seat,
    wants_timeline: bool,
}

enum Order {
    Open(Duration, Request),
    /// A client may have gone.
    Review,
    Stop,
}

/// What the clock tells the assembler, in order. Windows are numbered.
enum Step {
    Opened { number: u64, wants_timeline: bool },
    Sampled(Box<Interval>),
    Closed(u64, Request),
}

#[derive(Clone)]
pub struct Windows {
    orders: Sender<Order>,
    seats: Arc<Semaphore>,
    sampling: Arc<AtomicBool>,
    assembler: Arc<JoinHandle<()>>,
    failure: Arc<OnceLock<String>>,
}

impl Windows {
    pub fn start(recorder: Recorder, watch: &Watch) -> Result<Self> {
        let ((orders, inbox), (steps, work)) = (channel(), channel());
        let sampling = Arc::new(AtomicBool::new(false));
        let mut clock = Clock {
            recorder,
            steps,
            sampling: Arc::clone(&sampling),
            open: Vec::new(),
        };
        let named = |name: &str| thread::Builder::new().name(name.into());
        let (clock_failed, assembler_failed) = (watch.on_failure(), watch.on_failure());
        named("clock").spawn(move || clock.run(&inbox).map_err(clock_failed))?;
        let assembler =
            named("assembler").spawn(move || assemble(work).unwrap_or_else(assembler_failed))?;
        Ok(Self {
            orders,
            seats: Arc::new(Semaphore::new(MAX_WINDOWS)),
            sampling,
            assembler: Arc::new(assembler),
            failure: watch.failure(),
        })
    }

    /// A profile of the time from now. Dropping the future closes the window.
    pub async fn sample(
        &self,
        length: Duration,
        wants_timeline: bool,
    ) -> Result<(Profile, Seat), Refusal> {
        struct Review<'a>(&'a Sender<Order>);
        impl Drop for Review<'_> {
            fn drop(&mut self) {
                let _ = self.0.send(Order::Review);
            }
        }
        let seat = Arc::clone(&self.seats).try_acquire_owned();
        let seat = seat.map_err(|_| Refusal::Busy)?;
        // Declared first, so that the clock looks only once `replied` has been dropped.
        let _review = Review(&self.orders);
        let (reply, replied) = oneshot::channel();
        // If the clock has gone, the request is dropped, which `replied` shows.
        let _ = self.orders.send(Order::Open(
            length,
            Request {
                reply,
                seat,
                wants_timeline,
            },
        ));
        replied.await.map_err(|_| Refusal::Stopped)
    }

    /// Closes every window early.
    pub fn stop(&self) {
        let _ = self.orders.send(Order::Stop);
    }

    pub fn count(&self) -> usize {
        MAX_WINDOWS - self.seats.available_permits()
    }

    pub fn is_sampling(&self) -> bool {
        self.sampling.load(Ordering::Relaxed)
    }

    /// Why no more profiles can be taken, once that is so.
    pub fn why_stopped(&self) -> Option<String> {
        match self.failure.get() {
            Some(failure) => Some(format!("{STOPPED}: {failure}")),
            // The assembler ends when the clock does.
            None => self.assembler.is_finished().then(|| STOPPED.to_owned()),
        }
    }
}

struct Clock {
    recorder: Recorder,
    steps: Sender<Step>,
    sampling: Arc<AtomicBool>,
    open: Vec<OpenWindow>,
}

struct OpenWindow {
    number: u64,
    end: Instant,
    request: Request,
}

impl Clock {
    fn run(&mut self, orders: &Receiver<Order>) -> Result<()> {
        for number in 0.. {
            let next_end = self.open.iter().map(|window| window.end).min();
            let wait = next_end.map_or(Duration::MAX, |end| end - Instant::now());
            match orders.recv_timeout(wait) {
                Ok(Order::Open(length, request)) => self.open(number, length, request)?,
                Ok(Order::Review) | Err(RecvTimeoutError::Timeout) => {}
                Ok(Order::Stop) | Err(_) => break,
            }
            self.close(|end, request| end <= Instant::now() || request.reply.is_closed())?;
        }
        self.close(|_, _| true)
    }

    fn open(&mut self, number: u64, length: Duration, request: Request) -> Result<()> {
        let (is_first, wants_timeline) = (self.open.is_empty(), request.wants_timeline);
        // Times are kept from the start of an interval, so the first window may need a cut too.
        if !is_first || wants_timeline {
            self.cut(wants_timeline)?;
        }
        if is_first {
            self.set_sampling(true)?;
        }
        self.open.push(OpenWindow {
            number,
            end: Instant::now() + length,
            request,
        });
        self.tell(Step::Opened {
            number,
            wants_timeline,
        })
    }

    fn close(&mut self, is_over: impl Fn(Instant, &Request) -> bool) -> Result<()> {
        let over: Vec<_> = self
            .open
            .extract_if(.., |window| is_over(window.end, &window.request))
            .collect();
        if over.is_empty() {
            return Ok(());
        }
        if self.open.is_empty() {
            self.set_sampling(false)?;
        }
        self.cut(false)?;
        over.into_iter().try_for_each(
            |OpenWindow {
                 number, request, ..
             }| self.tell(Step::Closed(number, request)),
        )
    }

    fn set_sampling(&self, sampling: bool) -> Result<()> {
        self.recorder.set_running(sampling)?;
        self.sampling.store(sampling, Ordering::Relaxed);
        Ok(())
    }

    /// The next interval has a timeline if an open window wants one, or one that is opening does.
    fn cut(&self, opening_wants_timeline: bool) -> Result<()> {
        let is_wanted = self.open.iter().any(|window| window.request.wants_timeline);
        self.recorder
            .keep_timeline(is_wanted || opening_wants_timeline);
        self.tell(Step::Sampled(Box::new(self.recorder.cut()?)))
    }

    fn tell(&self, step: Step) -> Result<()> {
        self.steps
            .send(step)
            .map_err(|_| anyhow::anyhow!("profiles can no longer be put together"))
    }
}

struct Gathered {
    number: u64,
    wants_timeline: bool,
    profile: Option<Profile>,
}

fn assemble(steps: Receiver<Step>) -> Result<()> {
    let mut windows: Vec<Gathered> = Vec::new();
    for step in steps {
        match step {
            Step::Opened {
                number,
                wants_timeline,
            } => windows.push(Gathered {
                number,
                wants_timeline,
                profile: None,
            }),
            Step::Sampled(period) => {
                let profile = period.finish();
                let copies = std::iter::repeat_n(profile, windows.len());
                for (window, mut profile) in windows.iter_mut().zip(copies) {
                    // Waits that the kernel added up have no true times.
                    if !window.wants_timeline || profile.summary.merged > 0 {
                        profile.drop_timeline();
                    }
                    match &mut window.profile {
                        Some(so_far) => so_far.merge(profile)?,
                        None => window.profile = Some(profile),
                    }
                }
            }
            Step::Closed(number, Request { reply, seat, .. }) => {
                if let Some(window) = windows
                    .extract_if(.., |window| window.number == number)
                    .next()
                {
                    // The client may have gone.
                    let _ = reply.send((window.profile.unwrap_or_default(), seat));
                }
            }
        }
    }
    Ok(())
}
