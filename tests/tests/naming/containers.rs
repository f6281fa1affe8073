//! Files, debug files and perf maps are found through the target's view.

use std::{fs, path::Path};

use profiler_tests::{Build, Recorder, Running, build, known, profiler_path};

use crate::{MS, MS_TO_ATTACH, TO_ITS_END, named_with_inlining, sh, shell, split};

/// A folder in which `ENTER` runs its arguments in namespaces and a root of their own.
/// There, `/app` has the programs and `/usr/lib/debug` their debug file; here, no path leads to them.
fn container(root: &str) -> Build {
    let program = split(&["-static", "-Wl,--build-id=0xc0ffee"]);
    let jit = build("toy_jit.c", &["-static"]);
    let script = format!(
        "mkdir -p image/app image/tmp image/old image/usr/lib/debug/.build-id/c0 root layers
        mv named {jit} image/app
        mv split.dbg image/usr/lib/debug/.build-id/c0/ffee.debug
        cat > inside <<'END'
{root}
mount -t tmpfs none root/tmp
cd root
pivot_root . old
\"$@\"
END",
        jit = jit.path.display()
    );
    sh(&program.folder, &script);
    program
}

const ENTER: &str = "unshare -mpf --kill-child sh -e inside";
const COPY: &str = "mount -t tmpfs none root; cp -r image/* root";
const OVERLAY: &str = "mount -t tmpfs none layers; mkdir layers/upper layers/work; \
    mount -t overlay none -o lowerdir=image,upperdir=layers/upper,workdir=layers/work root";

fn launch_in(
    folder: impl AsRef<Path>,
    mut recorder: Recorder,
    script: &str,
) -> profiler_tests::Folded {
    recorder.command.current_dir(folder);
    recorder.launch("sh", &["-ec", script]).folded
}

/// The last of a chain of only children.
fn innermost(pid: u32) -> u32 {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    children.trim().parse().map_or(pid, innermost)
}

#[test]
fn attaching_from_outside() {
    for root in [COPY, OVERLAY] {
        let image = container(root);
        let running = Running::start(&mut shell(
            &image.folder,
            &format!("exec {ENTER} /app/named {MS_TO_ATTACH}"),
        ));
        let recording = Recorder::new().attach(innermost(running.pid()), TO_ITS_END);
        recording.folded.assert_true_stacks(&named_with_inlining());
    }
}

#[test]
fn a_container_that_is_gone_by_the_end() {
    for root in [COPY, OVERLAY] {
        let image = container(root);
        let folded = launch_in(
            &image.folder,
            Recorder::new(),
            &format!("{ENTER} /app/named {MS}"),
        );
        folded
            .of_process("named")
            .assert_true_stacks(&named_with_inlining());
    }
}

#[test]
fn short_processes_in_a_container() {
    let image = container(OVERLAY);
    // A shell of this machine, which stays in the container while the others come and go.
    let script = "sed -i '$d' inside; echo 'for i in 1 2 3 4 5 6 7 8 9 10; do for j in 1 2 3 4; do /app/named 10; done; done' >> inside";
    sh(&image.folder, script);
    let folded = launch_in(&image.folder, Recorder::new(), ENTER);
    let truth = named_with_inlining()
        .work_at_least(75.0)
        .kernel_only_at_most(8.0);
    folded.of_process("named").assert_true_stacks(&truth);
}

#[test]
fn a_chroot() {
    let image = container("");
    let running = Running::start(&mut shell(
        &image.folder,
        &format!("exec chroot image /app/named {MS_TO_ATTACH}"),
    ));
    let recording = Recorder::new().attach(running.pid(), TO_ITS_END);
    recording.folded.assert_true_stacks(&named_with_inlining());
}

#[test]
fn a_perf_map_under_the_containers_own_pid_and_tmp() {
    let image = container(COPY);
    // The map is written as the container ends.
    let script = format!("{ENTER} /app/toy_jit run:{MS} map:inside");
    let folded = launch_in(&image.folder, Recorder::new(), &script);
    folded
        .of_process("toy_jit")
        .assert_true_stacks(&known::toy_jit("inside_[j]"));
}

#[test]
fn a_container_nested_in_the_profilers_own() {
    let image = container(OVERLAY);
    let script = format!("{ENTER} /app/named {MS}; {ENTER} /app/toy_jit map:nested run:{MS}");
    let folded = launch_in(&image.folder, Recorder::in_pid_namespace(), &script);
    folded
        .of_process("named")
        .assert_true_stacks(&named_with_inlining());
    folded
        .of_process("toy_jit")
        .assert_true_stacks(&known::toy_jit("nested_[j]"));
}

#[test]
fn the_profiler_in_a_container_that_lacks_the_targets_files() {
    let program = split(&[]);
    sh(
        &program.folder,
        "objcopy --add-gnu-debuglink=split.dbg named",
    );
    // Where the target has its files, the profiler has another program.
    let script = "gcc -O2 -g -DLEAF=wrong $SOURCES/named.c -o wrong; mkdir other; cp wrong other/named; mv wrong other/split.dbg";
    sh(&program.folder, script);
    let mut hidden = shell(
        &program.folder,
        "exec unshare -m sh -ec 'mount --bind other .; exec \"$@\"' - \"$@\"",
    );
    hidden.arg("-").arg(profiler_path());
    let running = program.start(&[MS_TO_ATTACH]);
    let recording = Recorder::through(hidden).attach(running.pid(), TO_ITS_END);
    recording.folded.assert_true_stacks(&named_with_inlining());
}

/// Layers of an overlay repeat inode numbers, as the subvolumes of btrfs do.
#[test]
fn a_library_with_its_programs_inode_number_is_not_taken_for_it() {
    let folder = build("named.c", &["-g", "-shared", "-fPIC", "-Wl,-Bsymbolic"]).folder;
    let prepare = format!(
        "mv named libnamed.so; gcc -o named -L. -lnamed -Wl,-rpath,$PWD/both; cp '{}' profiler; \
         mkdir one two both; chmod 755 . *",
        profiler_tests::profiler_path().display()
    );
    sh(&folder, &prepare);
    let script = format!(
        "mount -t tmpfs none one; mount -t tmpfs none two; cp named one; cp libnamed.so two
         mount -t overlay none -o lowerdir=one:two,xino=off both
         test $(stat -c %i both/named) = $(stat -c %i both/libnamed.so)
         setpriv --reuid=1234 --regid=1234 --clear-groups --inh-caps=+bpf,+perfmon,+syslog \
             --ambient-caps=+bpf,+perfmon,+syslog ./profiler -f folded -- both/named {MS}"
    );
    std::fs::write(folder.path().join("script"), script).unwrap();
    let output = sh(&folder, "unshare -m sh -e script");
    let folded = profiler_tests::Folded::parse(output.trim_start_matches("ready\n"));
    folded.assert_true_stacks(&named_with_inlining());
}

#[test]
fn split_dwarf_is_found_in_the_container() {
    let folder = profiler_tests::scratch();
    let script = "mkdir root; gcc -O2 -g -gsplit-dwarf -static -fdebug-prefix-map=$PWD=/build -c $SOURCES/named.c
         gcc -static named.o -o root/named; mkdir root/build; mv named.dwo root/build";
    sh(&folder, script);
    let folded = launch_in(
        &folder,
        Recorder::new(),
        &format!("exec chroot root /named {MS}"),
    );
    let leaves = folded.only(|stack| stack.has("hidden_leaf") && !stack.is_truncated());
    assert!(leaves.total() > 0);
    leaves.assert_all(|stack| stack.has_run(&["outer", "middle_[i]", "hidden_leaf"]));
}
