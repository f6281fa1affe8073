# shellcheck shell=dash
# What the systemd guest checks. It runs as a service, with `sh -e`.

finish() {
    status=$?
    set +e
    cat /run/profiler.log
    echo "guest's exit status: $status"
    poweroff -f
}
trap finish EXIT

await() {
    for _ in $(seq 240); do
        "$@" && return
        sleep 0.5
    done
    echo "gave up waiting for: $*"
    return 1
}

echo "With Debian's perf_event_paranoid, the unit gives up and says why"
[ "$(cat /proc/sys/kernel/perf_event_paranoid)" = 3 ]
systemctl start profiler
await systemctl --quiet is-failed profiler
grep -q perf_event_paranoid /run/profiler.log

echo "With 2, it names a program in a root of its own, whose debug file is behind an absolute link"
echo 2 > /proc/sys/kernel/perf_event_paranoid
mkdir -m 700 /run/container
cd /run/container || exit
mkdir -p usr/lib
mv /bin/named /bin/symbols .
ln -s /symbols usr/lib/debug
systemctl reset-failed profiler
systemctl start profiler
await wget -q -O /dev/null http://127.0.0.1:7072/healthz 2> /dev/null
unshare -m chroot . /named 600000 > /dev/null &
wget -q -O /run/cpu.pb.gz 'http://127.0.0.1:7072/debug/pprof/profile?seconds=3'
kill $!
/usr/local/bin/profiler report /run/cpu.pb.gz -f folded > /run/cpu.folded
grep '^named;_start;.*;main;outer;hidden_leaf [0-9]*$' /run/cpu.folded
systemctl stop profiler
[ "$(systemctl show --value -p Result profiler)" = success ]
