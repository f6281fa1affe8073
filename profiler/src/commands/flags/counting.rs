//! The flags that `stat` and `calls` share.

use std::{
    cell::{OnceCell, RefCell},
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use clap::ValueHint;
use serde_json::Value;

use super::target::{TargetArgs, duration};
use crate::{
    capture::targets::{Ending, LeftOutProcesses, Target, Watch},
    output::{Destination, progress::Progress, terminal},
    profile::left_out_warning,
};

#[derive(clap::Args)]
pub struct CountingArgs {
    /// How long to count, such as 10s, 500ms or 1m30s [default: until Ctrl-C or the target's end]
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    pub duration: Option<Duration>,
    /// Print JSON. An output named *.json implies it
    #[arg(long)]
    json: bool,
    /// Write the result here, and leave stdout to the command
    #[arg(short, long, value_name = "FILE", default_value = "-", hide_default_value = true, value_hint = ValueHint::FilePath)]
    output: PathBuf,
    #[command(flatten)]
    pub target: TargetArgs,
    #[arg(skip)]
    left_out: OnceCell<RefCell<LeftOutProcesses>>,
}

impl CountingArgs {
    pub fn destination(&self) -> Result<Destination> {
        Destination::check(&self.output)
    }

    /// Launches the command, if there is one, and returns its PID.
    pub fn launch(
        &self,
        target: &Target,
        watch: &mut Watch,
        result: &Destination,
    ) -> Result<Option<u32>> {
        self.left_out
            .get_or_init(|| LeftOutProcesses::of(&target.selector).into());
        let stdout_is_ours = matches!(result, Destination::Stdout);
        let command = target.command.as_ref();
        command
            .map(|command| watch.launch(command, stdout_is_ours))
            .transpose()
    }

    pub fn wait(&self, watch: &mut Watch) -> Option<Ending> {
        // A command has the terminal to itself.
        let progress = Progress::new(!self.target.has_command(), self.duration);
        progress.show("Counting. Ctrl-C stops.");
        watch.wait(self.duration)
    }

    pub fn is_json(&self) -> bool {
        let extension = self.output.extension();
        self.json || extension.is_some_and(|extension| extension == "json")
    }

    pub fn warn_of_left_out(&self) {
        if let Some(left_out) = self.left_out.get() {
            let used = left_out.borrow_mut().look_at_all_and_take();
            left_out_warning(used)
                .iter()
                .for_each(|text| terminal::say(text));
        }
    }

    pub fn write(
        &self,
        result: &Destination,
        json: impl FnOnce() -> Value,
        text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        self.warn_of_left_out();
        result.write(|to| match self.is_json() {
            true => writeln!(to, "{:#}", json()),
            false => text(to),
        })
    }
}
