//! Runs the packaged unit under Debian's systemd, in a guest that holds little else.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{GUESTS, image::add_libraries, prepare};
use crate::{
    apt::Archive,
    arch::Arch,
    cargo, dist,
    shell::{Run, cached, command, copy, step, work_dir, write, write_script},
};

/// systemd, and the libraries that it links to.
const PACKAGES: &str = "systemd libsystemd-shared libacl1 libapparmor1 libaudit1 libblkid1 libcap2 \
    libcap-ng0 libcrypt1 libgcrypt20 libgpg-error0 libip4tc2 libkmod2 liblz4-1 liblzma5 libmount1 \
    libpam0g libpcre2-8-0 libseccomp2 libselinux1 libssl3 libzstd1";

/// The initial file system is no mount point, which a unit's sandbox needs.
const INIT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir /new
mount -t tmpfs -o mode=755 root /new
cp -a /bin /etc /lib* /usr /script /new
cd /new
mkdir -p dev proc run sys tmp var/tmp
exec switch_root /new /lib/systemd/systemd --unit=check.service --show-status=no
";

const CHECK: &str = "[Service]\nExecStart=/bin/sh -e /script\nStandardOutput=tty\n";

/// The guest has no journal.
const TO_A_FILE: &str = "[Service]\nStandardOutput=append:/run/profiler.log\n";

pub fn test() -> Result<()> {
    let guest = GUESTS[0];
    let (qemu, kernel) = prepare(guest)?;
    let folder = work_dir("vm/systemd")?;
    let root = folder.join("root");
    add_systemd(guest.arch, &root)?;
    add_libraries(guest.arch, &root)?;
    copy(&kernel.busybox, &root.join("bin/busybox"))?;

    // Where the tarball puts them.
    let profiler = cargo::profiler_under_test(cargo::release("build"))?;
    copy(&profiler, &root.join("usr/local/bin/profiler"))?;
    dist::write_unit(&root.join("usr/local"), "/usr/local")?;

    let units = root.join("etc/systemd/system");
    for target in ["sysinit", "basic"] {
        write(&units.join(format!("{target}.target")), "[Unit]\n")?;
    }
    write(&units.join("check.service"), CHECK)?;
    write(&units.join("profiler.service.d/log.conf"), TO_A_FILE)?;
    write(&root.join("script"), include_str!("systemd.sh"))?;
    write_script(&root.join("init"), INIT)?;
    fs::create_dir(root.join("bin/symbols"))?;
    for (path, flags) in [("bin/named", Some("-s")), ("bin/symbols/named.debug", None)] {
        command(guest.arch.gcc())
            .args([
                "-O2",
                "-static",
                "-Wl,--build-id=0x1234",
                "tests/workloads/named.c",
            ])
            .args(flags)
            .arg("-o")
            .arg(root.join(path))
            .run()?;
    }

    let pack = "find . | cpio --quiet --create --format=newc --owner=0:0 > ../initramfs";
    command("sh").args(["-c", pack]).current_dir(&root).run()?;
    step("Booting the systemd guest");
    qemu.boot(&kernel.image, &folder.join("initramfs"), guest)
}

pub fn fetch(arch: Arch) -> Result<PathBuf> {
    cached(&format!("systemd-{}", arch.debian()), |folder| {
        step("Fetching systemd");
        let archive = Archive::open(folder, arch)?;
        for package in PACKAGES.split_whitespace() {
            archive.download(package)?;
        }
        archive.unpack_downloads()
    })
}

/// With none of its units, generators or other daemons.
fn add_systemd(arch: Arch, root: &Path) -> Result<()> {
    let (tree, libraries) = (fetch(arch)?, format!("lib/{}-linux-gnu", arch.name()));
    fs::create_dir_all(root)?;
    command("cp")
        .args([
            "--archive",
            "--parents",
            "lib/systemd/systemd",
            "bin/systemctl",
        ])
        .args([&libraries, &format!("usr/{libraries}")])
        .arg(root)
        .current_dir(tree)
        .run()
}
