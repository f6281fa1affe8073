//! The interactive loop: keys, updates and endings come in, and the screen is drawn.

use std::{
    process::ExitCode,
    sync::{
        Arc,
        mpsc::{Receiver, Sender, SyncSender, channel, sync_channel},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use ratatui::crossterm::event::Event;
use rustix::process::{Pid, Signal, kill_process};

use super::{
    draw,
    feed::{Order, Window, feed},
    held::{HeldOutput, without_keyboard},
    save::save,
    scene::Scene,
    state::{Action, State},
    tables::Options,
    terminal::{Terminal, wants_colour},
};
use crate::{
    capture::{
        recorder::Recorder,
        targets::{Ending, Target, Watch},
    },
    profile::{Meta, Profile},
};

const USUAL_WINDOW: Duration = Duration::from_secs(10);
/// How soon a signal or the target's end is noticed.
const GLANCE: Duration = Duration::from_millis(50);

enum News {
    Terminal(Event),
    Update(Box<Profile>),
    Saved(String),
}

#[derive(PartialEq)]
enum Exit {
    /// The user quit with a key, while the target was still running.
    Dismissed,
    Ended,
}

pub fn interact(
    recorder: Recorder,
    mut watch: Watch,
    target: &Target,
    options: &Options,
) -> Result<ExitCode> {
    let held = HeldOutput::start()?;
    recorder.set_running(true)?;
    let launch = |command| without_keyboard(|| watch.launch(command, true))?;
    let command = target.command.as_ref().map(launch).transpose()?;

    let exit =
        Session::start(recorder, &mut watch, options).and_then(|session| session.run(target));
    held.iter().for_each(HeldOutput::release);
    if !matches!(exit, Ok(Exit::Ended))
        && let Some(pid) = command.and_then(|pid| Pid::from_raw(pid as i32))
    {
        // The command has not been waited for, so the PID is still its own.
        let _ = kill_process(pid, Signal::TERM);
    }
    let status = crate::commands::exit::finish(watch, false)?;
    Ok(if exit? == Exit::Dismissed {
        ExitCode::SUCCESS
    } else {
        status
    })
}

struct Session<'a> {
    terminal: Terminal,
    watch: &'a mut Watch,
    options: &'a Options,
    state: State,
    began: Instant,
    news: Receiver<News>,
    reporter: SyncSender<News>,
    orders: Sender<Order>,
    feeder: Option<JoinHandle<Result<()>>>,
    saver: Option<JoinHandle<()>>,
    /// The newest update, if it is not the one on the screen.
    waiting: Option<Box<Profile>>,
}

impl<'a> Session<'a> {
    fn start(recorder: Recorder, watch: &'a mut Watch, options: &'a Options) -> Result<Self> {
        // Bounded, since a terminal that has stopped reading stops us too.
        let ((reporter, news), (orders, inbox)) = (sync_channel(8), channel());
        let (keys, updates) = (reporter.clone(), reporter.clone());
        let window = Window::new(options.window.unwrap_or(USUAL_WINDOW));
        let interval = options.interval;
        let feeder = thread::Builder::new().name("feed".into()).spawn(move || {
            let show = |profile| drop(updates.send(News::Update(Box::new(profile))));
            feed(&recorder, window, interval, &inbox, show)
        })?;
        Ok(Self {
            terminal: Terminal::take(move |event| drop(keys.send(News::Terminal(event))))?,
            watch,
            options,
            state: State::new(wants_colour()),
            began: Instant::now(),
            news,
            reporter,
            orders,
            feeder: Some(feeder),
            saver: None,
            waiting: None,
        })
    }

    fn run(mut self, target: &Target) -> Result<Exit> {
        let target = target.describe();
        let mut profile = Arc::new(Profile::new(Meta {
            target,
            ..Meta::default()
        }));
        let exit = loop {
            if let Some(exit) = self.show(&profile)? {
                break exit;
            }
            if let Some(newer) = self.waiting.take_if(|_| !self.state.paused) {
                profile = newer.into();
            }
        };
        drop((self.terminal, self.news));
        // A save that was asked for is finished.
        let _ = self.saver.map(JoinHandle::join);
        Ok(exit)
    }

    /// Returns `None` when the scene is out of date.
    fn show(&mut self, profile: &Arc<Profile>) -> Result<Option<Exit>> {
        let kept = profile.filtered(&self.options.view_options);
        let scene = Scene::new(&kept, &self.options.view_options, self.state.group_by);
        let (mut changed, mut seen) = (true, false);
        loop {
            // Everything that has piled up is handled before the screen is drawn again.
            let wait = if changed { Duration::ZERO } else { GLANCE };
            match self.news.recv_timeout(wait) {
                Ok(news) => {
                    changed = true;
                    if self.take(news, &scene, profile)? {
                        return Ok(Some(if self.state.ended {
                            Exit::Ended
                        } else {
                            Exit::Dismissed
                        }));
                    }
                }
                Err(_) if changed => {
                    (changed, seen) = (false, true);
                    // It fails when the terminal has hung up, which is as good as a key.
                    let drawn = self
                        .terminal
                        .draw(|frame| draw::screen(frame.buffer_mut(), &scene, &mut self.state));
                    if drawn.is_err() {
                        return Ok(Some(Exit::Dismissed));
                    }
                }
                Err(_) => {}
            }
            match self.watch.wait(Some(Duration::ZERO)) {
                Some(Ending::Signal(_) | Ending::Failure) => return Ok(Some(Exit::Ended)),
                // The screen stays, or a short command could never be looked at.
                Some(_) => {
                    let _ = self.orders.send(Order::Finish);
                    (self.state.ended, changed) = (true, true);
                }
                None => {}
            }
            if self
                .options
                .duration
                .is_some_and(|duration| self.began.elapsed() >= duration)
            {
                return Ok(Some(Exit::Ended));
            }
            if let Some(feeder) = self.feeder.take_if(|feeder| feeder.is_finished()) {
                feeder
                    .join()
                    .map_err(|_| anyhow!("sampling has failed"))??;
            }
            // Each scene is drawn once, even if the next is ready sooner.
            let is_stale = seen && self.waiting.is_some() && !self.state.paused;
            if is_stale || self.state.group_by != scene.group_by {
                return Ok(None);
            }
        }
    }

    /// Returns whether to quit.
    fn take(&mut self, news: News, scene: &Scene, profile: &Arc<Profile>) -> Result<bool> {
        match news {
            News::Update(profile) => self.waiting = Some(profile),
            News::Saved(message) => self.state.message = Some(message),
            News::Terminal(Event::Key(key)) => match self.state.press(key, scene) {
                Some(Action::Quit) => return Ok(true),
                Some(Action::Suspend) => self.terminal.suspend()?,
                Some(Action::Redraw) => self.terminal.clear()?,
                Some(Action::Reset) => drop(self.orders.send(Order::Reset)),
                Some(Action::Save) => self.save(Arc::clone(profile))?,
                None => {}
            },
            News::Terminal(_) => {}
        }
        Ok(false)
    }

    fn save(&mut self, profile: Arc<Profile>) -> Result<()> {
        self.state.message = Some("Saving...".into());
        if self.saver.as_ref().is_none_or(JoinHandle::is_finished) {
            let (view_options, reporter) =
                (self.options.view_options.clone(), self.reporter.clone());
            self.saver = Some(thread::Builder::new().name("save".into()).spawn(move || {
                let message =
                    save(&profile, &view_options).unwrap_or_else(|error| format!("{error:#}"));
                let _ = reporter.send(News::Saved(message.replace('\n', " ")));
            })?);
        }
        Ok(())
    }
}
