//! Lockdown cannot be undone, so this file's name makes it the last.

use std::{fs, process::Command};

use profiler_tests::profiler;

use crate::machine::{in_kernel, outcome, reading, record, require_guest};

#[test]
fn integrity_is_no_obstacle_and_confidentiality_is_explained() {
    require_guest();
    let lock_down = |level| fs::write("/sys/kernel/security/lockdown", level).expect("lockdown");
    lock_down("integrity");
    let stacks = record("system_call").folded;
    stacks.assert_true_stacks(&reading());
    stacks.assert_percent(50.0, |stack| {
        stack.has("system_call") && in_kernel(stack, "vfs_read")
    });

    lock_down("confidentiality");
    let assert_explained = || {
        for args in [&["doctor"][..], &["-d", "1s"]] {
            let (status, text) = outcome(profiler().args(args));
            assert!(
                status == Some(1) && text.contains("lockdown=integrity"),
                "{text}"
            );
        }
    };
    assert_explained();
    // A container has no such file to read.
    let hidden = Command::new("umount").arg("/sys/kernel/security").status();
    assert!(hidden.expect("busybox").success());
    assert_explained();
}
