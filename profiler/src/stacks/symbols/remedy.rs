//! One sentence for the summary: why frames have no name, and how to get them one.

use std::{fs, io::Read, path::Path};

use super::{CodeAddress, PerfMap, UnresolvedReason};
use crate::{
    stacks::binary::{Binary, Root},
    sys::files::descriptor_path,
};

pub fn remedy(frame: &CodeAddress, reason: UnresolvedReason) -> String {
    let sentence = match frame {
        _ if reason == UnresolvedReason::OutOfDescriptors => {
            "The profiler ran out of descriptors to open files with: raise `ulimit -n`.".into()
        }
        CodeAddress::File { binary, .. } => for_file(binary, reason),
        CodeAddress::Jit { .. } if reason == UnresolvedReason::PerfMapsTooLarge => {
            "The perf maps in use are too large to hold together: choose fewer processes.".into()
        }
        CodeAddress::Jit { map, .. } => for_jit(map, reason),
        CodeAddress::Kernel(_) => for_kernel(reason).into(),
        // The summary counts their faults apart.
        CodeAddress::Named(_) | CodeAddress::ScriptGap(_) => String::new(),
    };
    // It quotes names that the target chose.
    sentence.replace(char::is_control, "?")
}

fn for_kernel(reason: UnresolvedReason) -> &'static str {
    let is_from_everyone = || {
        fs::read("/proc/sys/kernel/kptr_restrict").is_ok_and(|setting| setting.starts_with(b"2"))
    };
    match reason {
        UnresolvedReason::KernelHidden if is_from_everyone() => {
            "The kernel hides its addresses: run `sudo sysctl kernel.kptr_restrict=1`."
        }
        UnresolvedReason::KernelHidden => {
            "The kernel hides its addresses from this user: run as root, or with CAP_SYSLOG."
        }
        _ => {
            "The kernel has no name for this code: a seccomp filter, a module since unloaded, or \
             a BPF program while net.core.bpf_jit_kallsyms is 0."
        }
    }
}

fn for_jit(map: &PerfMap, reason: UnresolvedReason) -> String {
    let is = |names: &[&str]| {
        let mut known = [map.program(), map.runtime()].into_iter();
        known.any(|known| names.iter().any(|name| known.starts_with(name)))
    };
    let (name, pid) = (map.runtime(), map.pid());
    let how = if is(&["java"]) || map.missing_flag().is_some() {
        let flag = map
            .missing_flag()
            .map(|flag| format!("; either way it needs {flag}"));
        format!(
            "run `jcmd {pid} Compiler.perfmap` before the recording ends, or start Java with \
             -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit{}",
            flag.unwrap_or_default()
        )
    } else if reason == UnresolvedReason::NotInPerfMap {
        return format!("The perf map of {name} leaves out some of its generated code.");
    } else if is(&["node"]) {
        "start Node with --perf-basic-prof".into()
    } else if is(&["deno"]) {
        "start Deno with --v8-flags=--perf-basic-prof".into()
    } else if is(&["chrom", "electron"]) {
        "start it with --no-sandbox --js-flags=--perf-basic-prof".into()
    } else if is(&["python"]) {
        "start Python with -X perf".into()
    } else if is(&["dotnet"]) {
        "set DOTNET_PerfMapEnabled=1".into()
    } else if is(&["ruby"]) {
        "start Ruby with --yjit-perf".into()
    } else if is(&["beam"]) {
        "start Erlang with +JPperf true".into()
    } else if is(&["php"]) {
        "set opcache.jit_debug=0x10".into()
    } else if is(&["wasmtime"]) {
        "start Wasmtime with --profile=perfmap".into()
    } else {
        "have its runtime write /tmp/perf-PID.map".into()
    };
    match reason {
        UnresolvedReason::ForeignPerfMap => {
            format!(
                "The perf map for {name} is another user's or an earlier process's: delete it, and {how}."
            )
        }
        UnresolvedReason::NotInPerfMap => format!("The perf map of {name} is out of date: {how}."),
        _ => format!("{name} runs generated code and has no perf map: {how}."),
    }
}

/// The sentence follows the file's name in the summary, so it calls the file "it".
fn for_file(binary: &Binary, reason: UnresolvedReason) -> String {
    let sentence = match reason {
        UnresolvedReason::Unreadable => {
            "It could not be read: gone or replaced before we opened it, not ours to read, or not ELF."
        }
        UnresolvedReason::OutOfMappings => {
            "The profiler had mapped as many files as it may: raise vm.max_map_count."
        }
        UnresolvedReason::Changed => {
            "It or its debug file was overwritten while we recorded: record again."
        }
        UnresolvedReason::Slow => {
            "Its symbols came too slowly: record for longer, or use --debug-dir."
        }
        _ if binary.is_vdso() => "Install the kernel's debug package.",
        UnresolvedReason::NoSymbol => {
            "Its symbol table leaves this code out. If it is your own, strip no part of it, and give assembly .type and .size directives."
        }
        _ => {
            let ours = Root::at("/").take_if(|_| !binary.has_released_root());
            let root = binary.root().or(ours.as_ref());
            let place = if binary.root().is_some() {
                "in its container, "
            } else {
                ""
            };
            match root.and_then(|root| from_distribution(root, binary.path())) {
                Some(how) => return format!("It is stripped: {place}{how}."),
                None => "It is stripped: build it without stripping, or use --debug-dir.",
            }
        }
    };
    sentence.into()
}

fn from_distribution(root: &Root, path: &str) -> Option<String> {
    // The user may paste what we say into a shell.
    is_plain(path).then_some(())?;
    let release = read(root, "/etc/os-release").or_else(|| read(root, "/usr/lib/os-release"))?;
    let release = String::from_utf8_lossy(&release);
    let ids = release
        .lines()
        .filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
    let ids: Vec<&str> = ids
        .flat_map(|list| list.trim_matches(['"', '\'']).split(' '))
        .collect();
    let is = |id| ids.contains(&id);
    if is("debian") || is("ubuntu") {
        let host = if is("ubuntu") {
            "ubuntu.com"
        } else {
            "debian.net"
        };
        let package = debug_package(&debian_package(root, path)?);
        return Some(format!(
            "install {package}, or pass --debuginfod https://debuginfod.{host}"
        ));
    }
    let mut system_folders = ["/usr/", "/bin/", "/sbin/", "/lib"].iter();
    if !system_folders.any(|folder| path.starts_with(folder)) || path.starts_with("/usr/local/") {
        None
    } else if is("fedora") || is("rhel") {
        Some(format!("run `dnf debuginfo-install $(rpm -qf {path})`"))
    } else if is("suse") {
        Some(format!(
            "run `zypper install $(rpm -qf --qf '%{{NAME}}' {path})-debuginfo`"
        ))
    } else if is("arch") {
        Some("pass --debuginfod https://debuginfod.archlinux.org".into())
    } else if is("alpine") {
        Some(format!(
            "add the -dbg package of the one that `apk info -W {path}` names"
        ))
    } else {
        None
    }
}

/// The package whose list of files has this path.
fn debian_package(root: &Root, path: &str) -> Option<String> {
    const MAX_PACKAGES: usize = 40_000;
    const MAX_BYTES: usize = 256 << 20;
    if ["/home/", "/root/", "/tmp/", "/usr/local/", "/memfd:"]
        .iter()
        .any(|folder| path.starts_with(folder))
    {
        return None;
    }
    let folder = root.directory(Path::new("/var/lib/dpkg/info"))?;
    let entries = fs::read_dir(descriptor_path(&folder)).ok()?.flatten();
    let lists = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut lists: Vec<_> = lists
        .filter(|name| name.ends_with(".list"))
        .take(MAX_PACKAGES)
        .collect();
    // A package is usually named like its files or their folders, which saves reading most lists.
    let (folders, name) = path.rsplit_once('/')?;
    let folders: Vec<_> = folders
        .split('/')
        .filter(|folder| !folder.contains("-linux-"))
        .collect();
    let likeness = |list: &String| {
        let package = list
            .trim_end_matches(".list")
            .split(':')
            .next()
            .unwrap_or_default();
        let words = package
            .split('-')
            .map(|word| word.trim_start_matches("lib"));
        let words = words.filter(|word| name.contains(word) || folders.contains(word));
        let [list, name] = [list, name].map(|text| text.trim_start_matches("lib").bytes());
        let start = list.zip(name).take_while(|(a, b)| a == b);
        2 * words.map(str::len).sum::<usize>() + start.count()
    };
    lists.sort_by_cached_key(|list| (std::cmp::Reverse(likeness(list)), list.len()));
    // A list may give /bin or /lib for what is now under /usr.
    let spellings =
        [path, path.strip_prefix("/usr").unwrap_or(path)].map(|path| format!("\n{path}\n"));
    let mut left = MAX_BYTES;
    let mut texts = lists.iter().map_while(|list| {
        let text = read(&folder, list).unwrap_or_default();
        left = left.checked_sub(text.len())?;
        Some((list, text))
    });
    let (list, _) = texts.find(|(_, text)| {
        let is_there =
            |spelling: &String| memchr::memmem::find(text, spelling.as_bytes()).is_some();
        spellings.iter().any(is_there)
    })?;
    let package = list.strip_suffix(".list")?.split(':').next()?;
    is_plain(package).then(|| package.to_owned())
}

fn debug_package(package: &str) -> String {
    let words: Vec<&str> = package.split('-').collect();
    match words[..] {
        ["libc6" | "libc", ..] => "libc6-dbg".into(),
        [python, ..] if python.trim_start_matches("lib").starts_with("python3.") => {
            format!("{python}-dbg")
        }
        ["openjdk", version, ..] => format!("openjdk-{version}-dbg"),
        _ => format!("{package}-dbgsym"),
    }
}

fn is_plain(text: &str) -> bool {
    text.chars()
        .all(|character| character.is_ascii_alphanumeric() || "/._-+".contains(character))
}

fn read(root: &Root, path: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    root.open(Path::new(path))?
        .take(8 << 20)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(bytes)
}
