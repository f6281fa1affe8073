//! How a recording ends: signals, exit statuses, wrong calls, and the user who ran sudo.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    os::unix::fs::{MetadataExt, PermissionsExt},
    process::{Command, Stdio},
    time::Duration,
};

use profiler_tests::{
    Recorder, Running, build, known, profiler, profiler_path, require_root, scratch, thread_files,
    wait_for_cpu_time, wait_until, wait_until_asleep, wait_until_sampling,
};

const NOBODY: u32 = 65534;

fn send(signal: i32, pid: u32) {
    let status = Command::new("kill")
        .args([format!("-{signal}"), pid.to_string()])
        .status();
    assert!(status.unwrap().success());
}

/// Waits until a profiler has had the time to take a few hundred samples of its target.
fn wait_until_sampled(profiler: u32, target: &Running) {
    wait_until_sampling(profiler);
    wait_for_cpu_time(target.pid(), Duration::from_millis(400));
}

/// Waits until the command that a profiler launches has become this program.
fn wait_until_running(profiler: u32, program: &str) {
    wait_until("the command runs", || {
        let children = thread_files(profiler, "children").concat();
        let name = |pid| fs::read_to_string(format!("/proc/{pid}/comm")).ok();
        children
            .split_whitespace()
            .filter_map(name)
            .any(|name| name.trim() == program)
    });
}

/// The status, and all of stderr. Stdout must be empty.
#[track_caller]
fn refusal(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "");
    (
        output.status.code().unwrap(),
        String::from_utf8_lossy(&output.stderr).into_owned(),
    )
}

#[test]
fn a_signal_stops_sampling_and_the_profile_is_written() {
    let program = build("threads.c", &[]);
    let mut running = program.start(&[]);
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let mut recorder = Recorder::new().args(["-p", &running.pid().to_string()]);
        let pid = recorder.start();
        wait_until_sampled(pid, &running);
        send(signal, pid);
        recorder
            .finish()
            .folded
            .assert_true_stacks(&known::threads());
        assert!(running.child.try_wait().unwrap().is_none());
    }
}

#[test]
fn the_targets_exit_ends_the_recording() {
    let program = build("threads.c", &[]);
    let running = program.start(&[]);
    let mut recorder = Recorder::new().args(["-p", &running.pid().to_string()]);
    wait_until_sampled(recorder.start(), &running);
    drop(running);
    recorder
        .finish()
        .folded
        .assert_true_stacks(&known::threads());
}

#[test]
fn sigterm_and_sighup_are_passed_on_to_the_command() {
    for signal in [libc::SIGTERM, libc::SIGHUP] {
        let mut recorder = Recorder::new().args(["--", "sleep", "60"]);
        let pid = recorder.start();
        wait_until_running(pid, "sleep");
        send(signal, pid);
        assert_eq!(
            recorder.finish_anyhow().output.status.code(),
            Some(128 + signal)
        );
    }
}

#[test]
fn when_time_runs_out_stdout_is_closed_and_the_command_awaited() {
    require_root();
    let mut command = profiler();
    command.args([
        "-d",
        "200ms",
        "-f",
        "svg",
        "--",
        "sh",
        "-c",
        "echo mine; read line; exit 3",
    ]);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut svg = String::new();
    child
        .stdout
        .take()
        .unwrap()
        .read_to_string(&mut svg)
        .unwrap();
    assert!(svg.contains("</svg>") && !svg.contains("\nmine\n"));
    assert!(child.try_wait().unwrap().is_none());
    let output = child.wait_with_output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        stderr.contains("mine\n") && stderr.contains("Waiting for the command"),
        "{stderr}"
    );
    assert_eq!(output.status.code(), Some(3));
}

#[test]
fn a_second_interrupt_gives_up() {
    require_root();
    let mut command = profiler();
    command.args(["-o", "/dev/null", "-f", "folded", "--", "cat"]);
    let mut child = command
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let _keeps_cat_running = child.stdin.take();
    wait_until_running(child.id(), "cat");
    send(libc::SIGINT, child.id());
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("Waiting for the command")));
    send(libc::SIGINT, child.id());
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[test]
fn an_idle_target_gives_a_valid_file_and_a_reason() {
    let idle = Running::start(Command::new("sh").args(["-c", "echo ready; read line"]));
    wait_until_asleep(idle.pid());
    let recording = Recorder::new().attach(idle.pid(), "200ms");
    assert_eq!(
        (recording.folded.total(), recording.figure("/samples")),
        (0, 0)
    );
    assert!(recording.stderr.contains("idle") && recording.stderr.contains("--off-cpu"));
    assert_eq!(
        Recorder::new()
            .args(["-q"])
            .attach(idle.pid(), "100ms")
            .stderr,
        ""
    );
}

#[test]
fn bad_input_gets_one_plain_message() {
    require_root();
    let program = build("threads.c", &[]);
    let running = program.start(&[]);
    let (pid, folder) = (running.pid().to_string(), scratch());
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let thread = tasks
        .flatten()
        .map(|task| task.file_name().into_string().unwrap())
        .find(|tid| *tid != pid)
        .unwrap();
    let marker = folder.path().join("ran").display().to_string();
    let script = folder.path().join("script").display().to_string();
    // By another process: a file that we wrote could still be open in another test's fork.
    let write = [
        "-c",
        r#"echo '#!/no/such/file' > "$0"; chmod +x "$0""#,
        &script,
    ];
    assert!(Command::new("sh").args(write).status().unwrap().success());
    let cases: &[(&[&str], i32, &str)] = &[
        (&[], 2, "Examples:"),
        (&["-p", "4194304"], 1, "there is no process 4194304"),
        (&["-p", &thread], 1, &format!("Use -p {pid}")),
        (&["-p", "python"], 2, "--name"),
        (&["python3", "a.py"], 2, "profiler -- python3"),
        (&["-p", &pid, "-a"], 2, "cannot be used with"),
        (&["-p", &pid, "-U", "-K"], 2, "cannot be used with"),
        (&["-p", &pid, "-d", "soon"], 2, "like 10s"),
        (&["-p", &pid, "-d", "0"], 2, "more than zero"),
        (&["-p", &pid, "-F", "0"], 2, "--frequency"),
        (
            &["-p", &pid, "-F", "99999999"],
            1,
            "perf_event_max_sample_rate",
        ),
        (
            &["-p", &pid, "-o", "/no/such/folder/a.svg"],
            1,
            "/no/such/folder",
        ),
        (
            &["-p", &pid, "--debug-dir", "/no/such/folder"],
            1,
            "no such folder",
        ),
        (&["-p", &pid, "--summary", "-"], 2, "the same place"),
        (&["--cgroup", "/etc"], 1, "not a v2 cgroup"),
        (
            &["-o", "/no/such/folder/a.svg", "--", "touch", &marker],
            125,
            "/no/such/folder",
        ),
        (&["--", "/etc/passwd"], 126, "cannot run /etc/passwd"),
        (&["--", "no-such-command"], 127, "command not found"),
        (&["--", &script], 127, "interpreter"),
    ];
    for &(args, status, words) in cases {
        let (found, message) = refusal(profiler().args(args));
        assert!(
            found == status && message.contains(words),
            "{args:?}: {found} {message}"
        );
        assert!(
            status == 2 || message.lines().count() == 1,
            "{args:?}: {message}"
        );
    }
    assert!(!fs::exists(marker).unwrap());
}

#[test]
fn without_privilege_the_remedy_is_sudo() {
    require_root();
    let folder = scratch();
    let copy = folder.path().join("profiler");
    assert!(
        Command::new("cp")
            .arg(profiler_path())
            .arg(&copy)
            .status()
            .unwrap()
            .success()
    );
    let mut command = Command::new("setpriv");
    command
        .args(["--reuid=65534", "--regid=65534", "--clear-groups"])
        .arg(copy);
    let (status, message) = refusal(command.args(["--", "true"]));
    assert!(
        status == 125 && message.contains("sudo") && message.lines().count() == 1,
        "{message}"
    );
}

#[test]
fn the_command_and_the_files_belong_to_the_user_who_ran_sudo() {
    require_root();
    let folder = scratch();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let path = folder.path().join("out.svg");
    let run = |flags: &[&str]| {
        let mut command = profiler();
        command
            .env("SUDO_UID", NOBODY.to_string())
            .env("SUDO_GID", NOBODY.to_string());
        command
            .env("USER", "root")
            .arg("-o")
            .arg(&path)
            .args(flags)
            .current_dir("/");
        let output = command
            .args(["--", "sh", "-c", "echo $(id -u) $(id -G) $USER"])
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert_eq!(run(&[]), "65534 65534 nobody\n");
    assert_eq!(fs::metadata(&path).unwrap().uid(), NOBODY);
    assert!(run(&["--as-root"]).starts_with("0 "));
}

#[test]
fn a_child_that_outlives_the_target_is_pointed_out() {
    let script = "sleep 5 > /dev/null 2>&1 & echo $!";
    let recording = Recorder::new().launch("sh", &["-c", script]);
    let child: u32 = recording.stdout().trim().parse().unwrap();
    send(9, child);
    let words = format!("left PID {child} running");
    recording.assert_says(&words);

    let recording = Recorder::new().launch("sh", &["-c", "sleep 0.1 & wait"]);
    assert!(!recording.stderr.contains("left PID"));
}

#[test]
fn the_advice_after_no_samples_fits_the_event() {
    let recording = Recorder::new()
        .args(["-e", "sched:sched_process_fork"])
        .launch("true", &[]);
    let said = &recording.stderr;
    assert!(said.ends_with("did not occur in the target.\n"), "{said}");
}
