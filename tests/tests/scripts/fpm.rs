//! PHP-FPM's workers, which are forked, and share the code that opcache holds.

use std::{
    fs,
    io::{Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::Command,
};

use profiler_tests::{
    Recorder, Running, scratch, source, wait_until, wait_until_asleep, wait_until_sampling,
};

use crate::{
    php::{JIT, assert_true_while_busy},
    reported::names,
};

/// Only a master that is asked to end takes its workers with it.
struct Server(Running);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = Command::new("kill").arg(self.0.pid().to_string()).status();
        let _ = self.0.child.wait();
    }
}

/// Asks for a page by FastCGI, and waits for the end of the answer.
fn request(socket: &Path, page: &Path) {
    let record = |kind: u8, body: &[u8]| {
        let [high, low] = (body.len() as u16).to_be_bytes();
        [&[1, kind, 0, 1, high, low, 0, 0], body].concat()
    };
    let pair = |name: &str, value: &str| {
        let lengths = [name, value].map(|text| (text.len() as u32 | 1 << 31).to_be_bytes());
        [&lengths.concat(), name.as_bytes(), value.as_bytes()].concat()
    };
    let page = pair("SCRIPT_FILENAME", page.to_str().unwrap());
    let records = [
        record(1, &[0, 1, 0, 0, 0, 0, 0, 0]),
        record(4, &[page, pair("REQUEST_METHOD", "GET")].concat()),
        record(4, &[]),
        record(5, &[]),
    ];
    let mut stream = UnixStream::connect(socket).unwrap();
    stream.write_all(&records.concat()).unwrap();
    // The server may close the socket without having read the empty input.
    let _ = stream.read_to_end(&mut Vec::new());
}

#[test]
fn workers_have_true_stacks_with_the_jit() {
    let folder = scratch();
    let [socket, config] = ["socket", "fpm.conf"].map(|name| folder.path().join(name));
    let pool = format!(
        "[global]\nerror_log=/dev/null\n[pool]\nlisten={}\n\
         pm=static\npm.max_children=2\npm.max_requests=40\n",
        socket.display()
    );
    fs::write(&config, pool).unwrap();
    let mut fpm = Command::new("sh");
    fpm.args([
        "-c",
        "echo; exec \"$@\"",
        "sh",
        "/usr/sbin/php-fpm8.2",
        "-nFR",
        "-y",
    ]);
    fpm.arg(config).arg("-dzend_extension=opcache");
    let fpm = Server(Running::start(
        fpm.args(JIT.map(|setting| format!("-d{setting}"))),
    ));
    let pid = fpm.0.pid().to_string();
    wait_until("FPM listens", || UnixStream::connect(&socket).is_ok());
    request(&socket, &source("scripts/busy.php"));

    let mut recorder = Recorder::new().args(["-F", "1999", "--lines", "-p", &pid]);
    let profiler = recorder.start();
    wait_until_sampling(profiler);
    wait_until_asleep(profiler);
    // Each of the first two workers gives way to a new one.
    (0..120).for_each(|_| request(&socket, &source("scripts/busy.php")));
    drop(fpm);
    let folded = recorder.finish().folded;
    let in_a_page =
        folded.only(|stack| stack.has("php_execute_script") || !names(stack).is_empty());
    assert_true_while_busy(&in_a_page);
}
