//! Gives every test, and all that it starts, the same signals, input, limits and environment,
//! whoever ran it: a terminal, `nohup`, `sudo` or a service.

#![expect(unsafe_code, reason = "process-wide state is set through libc")]

use std::{env, fs::File, mem::zeroed, os::fd::AsRawFd, ptr};

/// The loader calls this before `main`, so that no test can forget to, and each thread inherits it.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = reset;

/// Variables that change what the profiler or a workload does.
const VARIABLES: &str = "SUDO_UID SUDO_GID SUDO_USER DEBUGINFOD_URLS RUST_LOG NO_COLOR CLICOLOR \
    CLICOLOR_FORCE COLUMNS LINES TMUX JAVA_TOOL_OPTIONS NODE_OPTIONS";

extern "C" fn reset() {
    reset_signals();
    reset_limits();
    for name in VARIABLES.split(' ') {
        // SAFETY: there is only one thread before `main`.
        unsafe { env::remove_var(name) };
    }
    if let Ok(nothing) = File::open("/dev/null") {
        // SAFETY: nothing has read the standard input yet.
        unsafe { libc::dup2(nothing.as_raw_fd(), libc::STDIN_FILENO) };
    }
    // SAFETY: the call takes any number, and cannot fail.
    unsafe { libc::umask(0o022) };
}

/// An ignored signal gets an empty handler instead. The tests still survive it, as `nohup` asks,
/// but `exec` gives their children the default.
fn reset_signals() {
    extern "C" fn disregard(_: libc::c_int) {}
    // SAFETY: all zeros is a valid action and an empty set, and the handler does nothing.
    unsafe {
        for signal in 1..=libc::SIGRTMAX() {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            if action.sa_sigaction == libc::SIG_IGN {
                action.sa_sigaction = disregard as *const () as libc::sighandler_t;
                action.sa_flags = libc::SA_RESTART;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
        libc::sigprocmask(libc::SIG_SETMASK, &zeroed(), ptr::null_mut());
    }
}

/// Sets the soft limits, as far as the hard ones allow.
fn reset_limits() {
    for (resource, wanted) in [
        (libc::RLIMIT_STACK, 8 << 20),
        (libc::RLIMIT_MEMLOCK, 8 << 20),
        (libc::RLIMIT_NOFILE, 4096),
        (libc::RLIMIT_CORE, 0),
        (libc::RLIMIT_AS, libc::RLIM_INFINITY),
        (libc::RLIMIT_CPU, libc::RLIM_INFINITY),
        (libc::RLIMIT_DATA, libc::RLIM_INFINITY),
        (libc::RLIMIT_FSIZE, libc::RLIM_INFINITY),
        (libc::RLIMIT_NPROC, libc::RLIM_INFINITY),
    ] {
        // SAFETY: all zeros is a valid limit, which outlives both calls.
        unsafe {
            let mut limit: libc::rlimit = zeroed();
            libc::getrlimit(resource, &mut limit);
            limit.rlim_cur = limit.rlim_max.min(wanted);
            libc::setrlimit(resource, &limit);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn a_child_has_the_usual_signals_and_limits() {
        let script = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -s; umask";
        let output = Command::new("bash").args(["-c", script]).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let words: Vec<&str> = text.split_whitespace().collect();
        // glibc ignores the two signals above these, which are its own, in what it spawns.
        let standard = |mask: &str| u64::from_str_radix(mask, 16).unwrap() & 0x7fff_ffff;
        assert_eq!([words[1], words[3]].map(standard), [0, 0], "{text}");
        assert_eq!(words[4..], ["8192", "0022"]);
    }

    #[test]
    fn even_when_the_tests_did_not() {
        let script = r#"ulimit -Ss 1024; umask 077
            exec env --ignore-signal=HUP,INT --block-signal=TERM "$0" a_child_has_the_usual"#;
        let mut shell = Command::new("bash");
        shell
            .args(["-c", script])
            .arg(std::env::current_exe().unwrap());
        let text = String::from_utf8(shell.output().unwrap().stdout).unwrap();
        assert!(text.contains("1 passed"), "{text}");
    }
}
