//! `top`, in tmux and with no terminal.

use std::{fs, process::Command};

use profiler_tests::{build, profiler, profiler_path, require_root, scratch};
use tempfile::TempDir;

use crate::{eventually, names, pulses, signal, text};

/// A shell on a tmux server of its own.
struct Terminal(TempDir);

impl Terminal {
    /// Runs `profiler top ARGS`, and then says how it ended and whether the modes are as before.
    fn top(environment: &str, args: &str) -> Self {
        require_root();
        let terminal = Self(scratch());
        let script = format!(
            "trap : INT QUIT; ulimit -c 0; unset SUDO_UID NO_COLOR; modes=$(stty -g); echo before
            {environment} sh -c 'echo $$ > pid; exec \"$0\" top \"$@\"' '{}' {args}
            status=$?; [ $modes = $(stty -g) ] && echo restored, status $status; read _",
            profiler_path().display()
        );
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            "100",
            "-y",
            "30",
            "sh",
            "-c",
            &script,
        ]);
        terminal
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("tmux"));
        command.current_dir(&self.0).env_remove("TMUX");
        command
    }

    fn tmux(&self, args: &[&str]) -> String {
        let output = self.command().args(args).output();
        let output = output.expect("CANNOT RUN: tmux. Use `cargo xtask test`.");
        assert!(output.status.success(), "{}", text(&output.stderr));
        text(&output.stdout)
    }

    fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    #[track_caller]
    fn shows(&self, wanted: &str) -> String {
        eventually(|| {
            Some(self.screen())
                .filter(|screen| screen.contains(wanted))
                .ok_or_else(|| self.screen())
        })
    }

    #[track_caller]
    fn press(&self, keys: &str, wanted: &str) -> String {
        self.tmux(
            &["send-keys"]
                .into_iter()
                .chain(keys.split(' '))
                .collect::<Vec<_>>(),
        );
        self.shows(wanted)
    }

    fn has_colour(&self) -> bool {
        self.tmux(&["capture-pane", "-p", "-e"]).contains("8;5;")
    }

    fn pid(&self) -> u32 {
        let pid = fs::read_to_string(self.0.path().join("pid")).unwrap();
        pid.trim().parse().unwrap()
    }

    #[track_caller]
    fn is_restored(&self, status: i32) -> String {
        let screen = self.shows(&format!("restored, status {status}\n"));
        let flags = self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]);
        assert!(
            flags == "0 1\n" && screen.starts_with("before"),
            "{flags}{screen}"
        );
        screen
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}

fn has_ended(pid: u32) -> Result<(), String> {
    match fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(state) if !state.contains(") Z ") => Err(state),
        _ => Ok(()),
    }
}

#[test]
fn finds_the_hot_function_on_every_screen() {
    let target = pulses();
    let terminal = Terminal::top("", &format!("-p {}", target.pid()));
    let table = terminal.shows("Callers of hot");
    assert!(table.lines().nth(2).unwrap().ends_with(" hot"), "{table}");
    assert!(table.contains("q quit") && terminal.has_colour());

    let paused = terminal.press("p", "[PAUSED]");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!(terminal.screen(), paused);
    terminal.press("s", "Saved top-");
    let saved = names(terminal.0.path())
        .into_iter()
        .find(|file| file.ends_with(".pb.gz"));
    let report = profiler()
        .arg("report")
        .arg(terminal.0.path().join(saved.unwrap()))
        .output();
    let report = text(&report.unwrap().stdout);
    let (title, _) = report.split_once("; recorded on ").unwrap();
    assert!(
        title.contains("samples") && paused.contains(title),
        "{report}{paused}"
    );

    terminal.press("Enter", "%: hot in pulses");
    terminal.press("Enter", "Callees of pulse");
    terminal.press("f", "%: pulse\n");
    assert!(terminal.press("Up", "%: hot\n").contains("warm"));
    assert!(!terminal.press("Enter", "zoomed: hot").contains("warm"));
    terminal.press("Escape", "warm");
    terminal.press("f / w a r m Enter", "Callers of warm");
    terminal.press("?", "pause the screen");
    terminal.press("Escape", "Callers of warm");
    terminal.tmux(&["resize-window", "-x", "24", "-y", "4"]);
    terminal.shows("%  warm\nq quit");
    terminal.tmux(&["resize-window", "-x", "100", "-y", "30"]);
    terminal.press("q", "restored, status 0");
}

#[test]
fn every_ending_restores_the_terminal() {
    let target = pulses();
    for (ending, status) in [
        ("q", 0),
        ("C-c", 0),
        ("TERM", 0),
        ("HUP", 0),
        ("QUIT", 131),
        ("ABRT", 134),
    ] {
        let terminal = Terminal::top("NO_COLOR=1", &format!("-i 200ms -p {}", target.pid()));
        terminal.shows("Callers of");
        assert!(!terminal.has_colour());
        match ending {
            "q" | "C-c" => drop(terminal.tmux(&["send-keys", ending])),
            _ => signal(terminal.pid(), ending),
        }
        terminal.is_restored(status);
    }
}

#[test]
fn ctrl_z_gives_the_shell_its_terminal_until_fg() {
    let target = pulses();
    let terminal = Terminal(scratch());
    let shell = "env -u SUDO_UID HISTFILE= bash --norc";
    terminal.tmux(&["new-session", "-d", "-x", "100", "-y", "30", shell]);
    let command = format!("'{}' top -p {}\n", profiler_path().display(), target.pid());
    terminal.tmux(&["send-keys", "-l", &command]);
    terminal.shows("Callers of hot");
    assert!(!terminal.press("C-z", "Stopped").contains("q quit"));
    terminal.press("f g Enter", "Callers of hot");
    terminal.press("f", "Enter zoom");
}

#[test]
fn ends_when_its_terminal_does() {
    let target = pulses();
    let terminal = Terminal::top("trap '' HUP;", &format!("-p {}", target.pid()));
    terminal.shows("Callers of");
    let pid = terminal.pid();
    drop(terminal);
    eventually(|| has_ended(pid));
}

#[test]
fn a_commands_output_waits_and_its_last_screen_stays() {
    let shapes = build("shapes.c", &[]);
    let command = format!(
        "echo spoken; echo shouted >&2; cat; {} chain 300; exit 7",
        shapes.path.display()
    );
    let terminal = Terminal::top("", &format!("--title work -- sh -c '{command}'"));
    terminal.shows("Callers of leaf");
    let screen = terminal.shows("[ENDED]");
    assert!(
        !screen.contains("spoken") && !screen.contains("shouted"),
        "{screen}"
    );
    terminal.press("q", "spoken\nshouted\n");
    terminal.is_restored(7);
}

#[test]
fn quitting_ends_the_command() {
    let pulses = build("pulses.c", &[]);
    for (key, status) in [("q", 0), ("C-c", 130)] {
        let terminal = Terminal::top("", &format!("-- {}", pulses.path.display()));
        terminal.shows("Callers of hot");
        terminal.press(key, "ready");
        terminal.is_restored(status);
    }
}

#[test]
fn with_no_terminal_prints_a_table_each_interval() {
    let target = pulses();
    let mut command = profiler();
    let output = command
        .args(["top", "-d", "3s", "-p", &target.pid().to_string()])
        .output()
        .unwrap();
    let tables = text(&output.stdout);
    assert!(
        output.status.success() && !tables.contains('\x1b'),
        "{}",
        text(&output.stderr)
    );
    let first_rows = tables
        .split("Function\n")
        .skip(1)
        .map(|table| table.lines().next().unwrap());
    let first_rows: Vec<_> = first_rows.collect();
    // On a busy machine the first names can take an interval to come.
    assert!((2..=3).contains(&first_rows.len()), "{tables}");
    assert!(
        first_rows.iter().all(|row| row.ends_with(" hot")),
        "{tables}"
    );
}
