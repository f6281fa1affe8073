//! `serve`, asked by `go tool pprof` and by clients that misbehave.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use profiler_tests::{Folded, known, profiler, profiler_path, scratch};

use crate::{Started, Target, eventually, pulses, text};

const PPROF: &str = "/debug/pprof/profile";

struct Server {
    process: Started,
    address: String,
    target: Target,
}

struct Reply {
    status: u16,
    head: String,
    body: Vec<u8>,
}

impl Server {
    fn start(flags: &[&str]) -> Self {
        Self::through(profiler(), flags)
    }

    fn through(mut command: Command, flags: &[&str]) -> Self {
        let target = pulses();
        command.args(["serve", "--listen", "0", "-p", &target.pid().to_string()]);
        let mut process = Started(command.args(flags).stderr(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(process.0.stderr.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        let address = line.split('/').nth(2).expect(&line).to_owned();
        Self {
            process,
            address,
            target,
        }
    }

    fn send(&self, path: &str, headers: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let request = format!("GET {path} HTTP/1.1\r\n{headers}\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    fn ask(&self, path: &str) -> TcpStream {
        self.send(path, &format!("Host: {}", self.address))
    }

    fn get(&self, path: &str) -> Reply {
        reply(self.ask(path))
    }

    fn await_requests(&self, count: usize) {
        let wanted = [
            format!("\"requests\":{count},"),
            format!("\"sampling\":{}", count > 0),
        ];
        eventually(|| {
            let health = text(&self.get("/healthz").body);
            wanted
                .iter()
                .all(|part| health.contains(part))
                .then_some(())
                .ok_or(health)
        });
    }

    fn target_cpu_ms(&self) -> u64 {
        let figures = fs::read_to_string(format!("/proc/{}/schedstat", self.target.pid())).unwrap();
        figures.split(' ').next().unwrap().parse::<u64>().unwrap() / 1_000_000
    }
}

fn reply(mut stream: TcpStream) -> Reply {
    stream
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    let end = bytes
        .windows(4)
        .position(|window| window == b"\r\n\r\n")
        .expect("a reply");
    let head = text(&bytes[..end]).to_lowercase();
    Reply {
        status: head[9..12].parse().unwrap(),
        head,
        body: bytes[end + 4..].to_vec(),
    }
}

fn folded(reply: &Reply) -> Folded {
    assert_eq!(reply.status, 200, "{}", text(&reply.body));
    let folder = scratch();
    let file = folder.path().join("reply");
    fs::write(&file, &reply.body).unwrap();
    let output = profiler()
        .args(["report", "-f", "folded"])
        .arg(file)
        .output();
    Folded::parse(&text(&output.unwrap().stdout))
}

#[test]
fn go_tool_pprof_works_three_at_once() {
    let (server, folder) = (Server::start(&[]), scratch());
    let pprof = |(flag, seconds)| {
        let mut command = Command::new("go");
        command.args([
            "tool",
            "pprof",
            flag,
            &format!("http://{}{PPROF}?seconds={seconds}", server.address),
        ]);
        command
            .env("PPROF_TMPDIR", folder.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
            .spawn()
            .expect("CANNOT RUN: go. Use `cargo xtask test`.")
    };
    let clients = [("-top", 2), ("-traces", 2), ("-tags", 2), ("-top", 301)].map(pprof);
    let [top, traces, tags, refused] = clients.map(|client| {
        let output = client.wait_with_output().unwrap();
        text(&[output.stdout, output.stderr].concat())
    });
    let hottest = top
        .lines()
        .skip_while(|line| !line.contains("flat%"))
        .nth(1);
    assert!(
        top.contains("Type: cpu") && hottest.is_some_and(|row| row.ends_with(" hot")),
        "{top}"
    );
    let words = traces.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("hot pulse main"), "{traces}");
    assert!(
        tags.contains("process:") && tags.contains("pulses"),
        "{tags}"
    );
    let has_cgroups = fs::read_to_string("/proc/self/cgroup")
        .unwrap()
        .contains("0::");
    assert_eq!(tags.contains("cgroup:"), has_cgroups, "{tags}");
    assert!(refused.contains("from 1 to 300"), "{refused}");
}

#[test]
fn overlapping_requests_each_get_their_own_window() {
    let server = &Server::start(&[]);
    thread::scope(|scope| {
        for seconds in [4, 2, 3] {
            scope.spawn(move || {
                let (began, before) = (Instant::now(), server.target_cpu_ms());
                let reply = server.get(&format!("{PPROF}?seconds={seconds}"));
                let late = began
                    .elapsed()
                    .checked_sub(Duration::from_secs(seconds))
                    .expect("not early");
                let (cpu, folded) = (server.target_cpu_ms() - before, folded(&reply));
                let cpu =
                    (cpu as f64 * seconds as f64 / (seconds as f64 + late.as_secs_f64())) as u64;
                println!(
                    "{seconds} s: {late:?} late, {} samples for {cpu} ms",
                    folded.total()
                );
                assert!(late < Duration::from_secs(1), "{late:?}");
                assert!(
                    folded.total().abs_diff(cpu) < cpu / 4,
                    "{} samples for {cpu} ms",
                    folded.total()
                );
                folded.assert_true_stacks(&known::pulses());
                folded.assert_percent(60.0, |stack| stack.has("hot"));
            });
            thread::sleep(Duration::from_millis(700));
        }
    });
    server.await_requests(0);
}

#[test]
fn refuses_bad_requests_and_draws_a_good_one() {
    let server = Server::start(&[]);
    for query in [
        "seconds=0",
        "seconds=-1",
        "seconds=301",
        "seconds=1.5",
        "seconds=",
        "seconds=x",
        "seconds=1&seconds=2",
        "file=a",
    ] {
        let reply = server.get(&format!("{PPROF}?{query}"));
        assert_eq!(reply.status, 400, "{query}");
        assert!(reply.head.contains("x-go-pprof") && text(&reply.body).contains("seconds"));
    }
    assert_eq!(server.get("/debug/pprof/allocs").status, 404);
    for headers in [
        "Host: rebound.example",
        "Host: 127.0.0.1.example",
        "Accept: */*",
    ] {
        assert_eq!(
            reply(server.send("/flame.svg?seconds=1", headers)).status,
            403
        );
    }
    let padded = format!("Host: localhost\r\nX: {}", "a".repeat(80_000));
    let mut status = [0; 12];
    server.send("/", &padded).read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 431");
    let graph = server.get("/flame.svg?seconds=1");
    assert!(graph.head.contains("image/svg+xml") && text(&graph.body).contains("<title>hot"));

    let page = server.get("/flame.html?seconds=1");
    assert!(page.head.contains("text/html"));
    let data = page_data(&page.body);
    assert!(data.contains(r#""hot""#) && data.contains(r#""time":{"#));
}

#[test]
fn a_token_is_required_once_given() {
    let folder = scratch();
    let file = folder.path().join("token");
    fs::write(&file, "sesame\n").unwrap();
    let server = Server::start(&["--token-file", file.to_str().unwrap()]);
    let status = |token| {
        let headers = format!("Host: localhost\r\nAuthorization: {token}");
        reply(server.send(&format!("{PPROF}?seconds=1"), &headers)).status
    };
    let tokens = [
        "Bearer sesam",
        "Bearer sesame2",
        "Bearer",
        "Basic sesame",
        "Bearer sesame",
    ];
    assert_eq!(tokens.map(status), [401, 401, 401, 401, 200]);
    assert_eq!(
        [PPROF, "/flame.svg", "/healthz"].map(|path| server.get(path).status),
        [401, 401, 200]
    );
}

#[test]
fn other_addresses_need_a_token() {
    let (folder, target) = (scratch(), pulses());
    fs::write(folder.path().join("token"), "sesame").unwrap();
    fs::write(folder.path().join("empty"), "\n").unwrap();
    let script = r#"ip link set lo up || exit
        for token in "" "--token-file empty"; do
            "$0" serve --listen :7072 $token -p "$1" -- true; echo $?
        done
        "$0" serve --listen :7072 --token-file token -p "$1" -- sh -c '
            for token in wrong sesame; do
                curl -s --noproxy "*" -o /dev/null -w "%{http_code}\n" -H "Host: fleet.example" \
                    -H "Authorization: Bearer $token" "http://127.0.0.1:7072/flame.svg?seconds=1"
            done'"#;
    let mut command = Command::new("unshare");
    command
        .args(["-n", "sh", "-c", script])
        .arg(profiler_path())
        .arg(target.pid().to_string());
    let output = command
        .env_remove("SUDO_UID")
        .current_dir(&folder)
        .output()
        .unwrap();
    assert_eq!(
        text(&output.stdout),
        "2\n125\n401\n200\n",
        "{}",
        text(&output.stderr)
    );
}

#[test]
fn clients_that_hang_up_free_their_seats_and_the_sampler() {
    let server = Server::start(&[]);
    server.await_requests(0);
    let clients: Vec<_> = (0..16)
        .map(|_| server.ask(&format!("{PPROF}?seconds=300")))
        .collect();
    server.await_requests(16);
    assert_eq!(server.get(PPROF).status, 429);
    thread::sleep(Duration::from_secs(1));
    drop(clients);
    server.await_requests(0);
    thread::sleep(Duration::from_secs(1));

    // Nothing from the abandoned windows, or from the rest, is in the next one.
    let before = server.target_cpu_ms();
    let reply = server.get(&format!("{PPROF}?seconds=1"));
    let (cpu, samples) = (server.target_cpu_ms() - before, folded(&reply).total());
    assert!(
        samples > 0 && samples < cpu * 3 / 2,
        "{samples} samples for {cpu} ms"
    );
}

#[test]
fn silent_clients_are_bounded_and_then_dropped() {
    let server = Server::start(&[]);
    let connect = || TcpStream::connect(&server.address).unwrap();
    let silent: Vec<_> = (0..128).map(|_| connect()).collect();
    let refused = reply(connect());
    assert_eq!(refused.status, 503);
    assert!(
        refused
            .head
            .contains(&format!("content-length: {}", refused.body.len()))
    );
    for mut stream in silent {
        stream
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    assert_eq!(server.get("/healthz").status, 200);
}

#[test]
fn stopping_answers_the_requests_under_way() {
    let mut server = Server::start(&[]);
    let client = server.ask(&format!("{PPROF}?seconds=300"));
    server.await_requests(1);
    thread::sleep(Duration::from_secs(1));
    server.process.stop();
    folded(&reply(client)).assert_true_stacks(&known::pulses());
}

#[test]
fn the_units_capabilities_are_enough_for_another_users_process() {
    let unit = include_str!("../../../packaging/profiler.service");
    let line = unit
        .lines()
        .find_map(|line| line.strip_prefix("AmbientCapabilities="));
    let held = line
        .unwrap()
        .to_lowercase()
        .replace("cap_", "+")
        .replace(' ', ",");
    let folder = scratch();
    // A descriptor of ours could leak to another test's child, and keep the copy from running.
    let mut copy = Command::new("cp");
    let copied = copy
        .arg(profiler_path())
        .arg(folder.path().join("profiler"));
    assert!(copied.status().unwrap().success());
    let mut command = Command::new("setpriv");
    command.args([
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "--no-new-privs",
    ]);
    command.args(
        ["bounding-set", "inh-caps", "ambient-caps"].map(|set| format!("--{set}=-all,{held}")),
    );
    command.arg(folder.path().join("profiler"));
    let folded = folded(&Server::through(command, &[]).get(&format!("{PPROF}?seconds=2")));
    folded.assert_true_stacks(&known::pulses());
    folded.assert_none(|stack| stack.has("[kernel]_[k]"));
}

/// The line of JSON that a page's data starts with.
fn page_data(page: &[u8]) -> String {
    let folder = scratch();
    fs::write(folder.path().join("page"), page).unwrap();
    let script = r#"grep -oP 'text/plain">\K[^<]+' page | base64 -d | gunzip | head -1"#;
    let mut shell = Command::new("sh");
    let output = shell.args(["-c", script]).current_dir(&folder).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

#[test]
fn for_pyroscope_a_reply_has_few_labels() {
    let server = Server::start(&["--pyroscope"]);
    let reply = server.get(&format!("{PPROF}?seconds=1"));
    folded(&reply).assert_true_stacks(&known::pulses());
    let folder = scratch();
    let file = folder.path().join("reply");
    fs::write(&file, &reply.body).unwrap();
    let tags = Command::new("go")
        .args(["tool", "pprof", "-tags"])
        .arg(file)
        .output();
    let tags = text(&tags.unwrap().stdout);
    assert!(
        tags.contains("process:") && !tags.contains("pid:"),
        "{tags}"
    );
}
