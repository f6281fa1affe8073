//! Outputs that cannot be written.

use std::{
    fs::File,
    io::Write,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    process::{Command, Stdio},
    time::Duration,
};

use profiler_tests::{
    Folded, Recorder, build, known, profiler, profiler_path, require_root, scratch,
    wait_for_cpu_time, wait_until, wait_until_sampling,
};

#[test]
fn a_signal_ends_the_wait_for_a_reader_and_the_profile_is_rescued() {
    require_root();
    let program = build("threads.c", &[]);
    let running = program.start(&[]);
    let started = [("-TERM", false), ("-HUP", true)].map(|(signal, is_open)| {
        let folder = scratch();
        let fifo = folder.path().join("fifo");
        assert!(
            Command::new("mkfifo")
                .arg(&fifo)
                .status()
                .unwrap()
                .success()
        );
        let mut command = profiler();
        command.args(["-q", "-f", "folded", "-p", &running.pid().to_string()]);
        command.env("TMPDIR", folder.path()).stderr(Stdio::null());
        let full = is_open.then(|| {
            let mut options = File::options();
            options
                .read(true)
                .write(true)
                .custom_flags(libc::O_NONBLOCK);
            let mut full = options.open(&fifo).unwrap();
            while full.write(&[0; 4096]).is_ok() {}
            full
        });
        match &full {
            // Opened again, so that it blocks as a shell's pipe does.
            Some(full) => {
                let path = format!("/proc/self/fd/{}", full.as_raw_fd());
                command.stdout(File::options().write(true).open(path).unwrap())
            }
            None => command.arg("-o").arg(&fifo),
        };
        let child = command.spawn().unwrap();
        wait_until_sampling(child.id());
        wait_for_cpu_time(running.pid(), Duration::from_millis(400));
        let mut kill = Command::new("kill");
        assert!(
            kill.args([signal, &child.id().to_string()])
                .status()
                .unwrap()
                .success()
        );
        (folder, child, full)
    });
    drop(running);
    for (folder, mut child, _full) in started {
        wait_until("the profiler ends", || child.try_wait().unwrap().is_some());
        assert_eq!(child.wait().unwrap().code(), Some(1));
        let mut files = folder.path().read_dir().unwrap().flatten();
        let rescued = files.find(|file| file.file_name() != "fifo").unwrap();
        let mut report = profiler();
        report.args(["report", "-f", "folded"]).arg(rescued.path());
        let folded = String::from_utf8(report.output().unwrap().stdout).unwrap();
        Folded::parse(&folded).assert_true_stacks(&known::threads());
    }
}

/// The C library's debug file is compressed, and far larger than the limit once it is unpacked.
#[test]
fn a_limit_on_file_sizes_costs_no_profile_and_still_holds_for_the_command() {
    let program = build("shares.c", &[]);
    let mut command = Command::new("prlimit");
    command
        .args(["--fsize=524288", "--core=0"])
        .arg(profiler_path());
    let script = r#""$0" 300; exec head -c 600000 /dev/zero > "$0.large""#;
    let recorder = Recorder::through(command).args(["--", "sh", "-c", script]);
    let recording = recorder.args([&program.path]).finish_anyhow();
    assert_eq!(recording.output.status.code(), Some(128 + libc::SIGXFSZ));
    let folded = recording.folded.of_process("shares");
    folded.assert_percent(90.0, |stack| {
        stack.is_rooted_at("_start") && stack.has("main")
    });
    assert!(
        !recording.stderr.contains("crashed"),
        "{}",
        recording.stderr
    );
}
