//! The text of `perf script`, with each choice of fields.

use super::*;

pub const SCRIPT: &str = "\
# ========
# cmdline : /usr/bin/perf record -g ./app
#
pool 1 [x] 2 41/42 [003]  1343.368865:     250000 cpu-clock:ppp: 
\tffffffff813a5645 vfs_read+0x5 ([kernel.kallsyms])
\t           d4c37 tiny+0x7 (inlined)
\t           d4c37 (anonymous namespace)::P<long>::operator->+0x1a (/opt/my app (deleted))
\t    7f0000001000 JS:*run app.js:3 (/tmp/perf-41.map)
\t            11e5 [unknown] (/usr/lib/libc.so.6)

app    41 [000]  1343.369115:          3 page-faults: 
\t            11e5 touch+0x3b (/opt/app)

app    41 [000]  1343.370865:     250000 cpu-clock:ppp: 
\t            11e5 main+0x3b (/opt/app)";

#[test]
fn frames_keep_their_names_and_kinds() {
    let expected = "app;main 1\n\
        pool 1 [x] 2;[libc.so.6];JS:*run app.js:3_[j];(anonymous namespace)::P<long>::operator->;tiny_[i];vfs_read_[k] 1\n";
    for text in [
        SCRIPT.to_owned(),
        SCRIPT.replace('\n', "\r\n"),
        SCRIPT.replace('\t', "    "),
        SCRIPT.replace("\n\n", "\n"),
        format!("My recording\n\n{SCRIPT}"),
    ] {
        assert_eq!(refolded(&text), expected, "{text}");
    }
    let profile = load(SCRIPT).unwrap().profile;
    assert_eq!(profile.meta.measure, Measure::CpuTime { frequency: 4000 });
    assert_eq!(profile.meta.duration, Duration::from_millis(2));
}

#[test]
fn it_says_which_event_it_took_and_can_take_another() {
    let remarks = load(SCRIPT).unwrap().remarks;
    assert!(remarks[0].starts_with("took the 2 samples of cpu-clock, and left page-faults (1)"));
    let of = |event| {
        read_from(
            SCRIPT.as_bytes(),
            "file",
            Reading {
                event: Some(event),
                timeline: false,
            },
        )
    };
    let faults = of("page-faults").unwrap().profile;
    assert_eq!(text(&faults, Format::Folded), "app;touch 3\n");
    assert_eq!(faults.meta.measure.unit(), "page-faults");
    assert!(
        of("cycles")
            .unwrap_err()
            .to_string()
            .contains("has cpu-clock (2), page-faults (1)")
    );
}

#[test]
fn a_name_that_the_kernel_cut_inside_a_character_is_read_with_a_remark() {
    let loaded = load(b"caf\xc3 1 1.000000: 5 cycles: 1000 f (/a)\n").unwrap();
    assert_eq!(text(&loaded.profile, Format::Folded), "caf\u{fffd};f 5\n");
    assert!(loaded.remarks[0].contains("not UTF-8"));
}

#[test]
fn both_kinds_of_core_make_one_event() {
    let text = "a 1 1.000000: 5 cpu_core/cycles/P: 1000 f (/a)\na 1 1.000001: 7 cpu_atom/cycles/P: 1000 f (/a)\n";
    assert_eq!(refolded(text), "a;f 12\n");
}

#[test]
fn a_tracepoints_fields_are_no_frame() {
    let text =
        "a 1 [000] 1.000000: syscalls:sys_enter_read: fd: 0x3, count: 8\n\t1000 read (/a)\n\n";
    assert_eq!(refolded(text), "a;read 1\n");
}

#[test]
fn any_choice_of_fields_gives_the_same_stack() {
    let names = vec![
        "app",
        "Web Content",
        "worker 12",
        "kworker/0:1",
        "a [3]",
        ":77",
        "dead beef",
        "123",
        "a: b",
        "#1",
    ];
    check(
        500,
        (prop::sample::select(names), any::<[bool; 7]>()),
        |(name, fields)| {
            let [pid, cpu, time, period, event, module, graph] = fields;
            // With neither, perf's own text does not say where the heading ends.
            let graph = graph || !time && !event;
            let field = |wanted: bool, text: &'static str| if wanted { text } else { "" };
            let heading = [
                if pid { "  41/42  " } else { "    42 " },
                field(cpu, "[003] "),
                field(time, " 1343.368865: "),
                field(period && event, "         1 "),
                field(event, "cycles:u: "),
            ];
            let (heading, module) = (heading.concat(), field(module, " (/opt/app)"));
            let sample = match graph {
                true => format!(
                    "{name} {heading}\n\t    4011e5 leaf+0x3b{module}\n\t    4010b0 root{module}\n\n"
                ),
                false => format!("{name:>16} {heading}      4011e5 leaf+0x3b{module}\n"),
            };
            let profile = load(sample.repeat(2)).unwrap().profile;
            let sample = profile.samples().next().unwrap();
            let task = profile.task_of(sample.task);
            assert_eq!(
                (task.thread, task.pid, task.tid),
                (name, if pid { 41 } else { 0 }, 42)
            );
            let folded = text(&profile, Format::Folded);
            assert_eq!(
                folded.split_once(';').unwrap().1,
                if graph { "root;leaf 2\n" } else { "leaf 2\n" }
            );
        },
    );
}

#[test]
fn other_fields_add_no_frames_and_change_no_names() {
    let fields = (
        any::<[bool; 13]>(),
        prop::sample::select(vec!["app", "cc", "pool 2"]),
    );
    check(1000, fields, |(fields, name)| {
        let [
            cpu,
            mode,
            date,
            time,
            period,
            event,
            data,
            source,
            weight,
            module,
            state,
            physical,
            graph,
        ] = fields;
        let field = |wanted: bool, text: &'static str| if wanted { text } else { "" };
        let heading = [
            "  4242 ",
            field(cpu, "[003] "),
            field(mode, "U     "),
            field(date, "2024-05-01 09:06:02.931211 "),
            field(time, " 1343.368865: "),
            field(period, "         7 "),
            field(event, "page-faults: "),
            field(data, "    7f0012345678"),
            field(
                data && !source,
                if module {
                    " table+0x8 (/opt/app)"
                } else {
                    " table"
                },
            ),
            field(source, "      1e05080021 |OP N/A|LVL N/A or N/A|BLK  N/A"),
            field(weight, "              31"),
        ];
        let after = [
            field(
                state,
                " ABI:2    AX:0x13    BX:0x7ffd  ilen: 3 insn: 8b 45 10",
            ),
            field(physical, "        1234abcd 4K"),
        ];
        let (heading, after, module) = (
            heading.concat(),
            after.concat(),
            field(module, " (/opt/app)"),
        );
        let sample = match graph {
            true => format!(
                "{name} {heading}\n\t{0:16x} leaf+0x3b{module}\n\t{0:16x} root{module}\n{after}\n|12       i++;\n",
                0x11e5
            ),
            false => format!(
                "{name:>16} {heading} {:16x} leaf+0x3b{module}{after}\n",
                0x4011e5
            ),
        };
        let loaded = load(sample.repeat(2)).unwrap();
        let (stack, weight) = (
            if graph { "root;leaf" } else { "leaf" },
            if period { 14 } else { 2 },
        );
        assert_eq!(
            text(&loaded.profile, Format::Folded),
            format!("{name};{stack} {weight}\n"),
            "{sample}"
        );
        assert_eq!(loaded.remarks, [""; 0], "{sample}");
    });
}

#[test]
fn frames_need_no_indentation_and_no_heading() {
    assert_eq!(
        refolded(
            SCRIPT
                .lines()
                .map(|line| line.trim().to_owned() + "\n")
                .collect::<String>()
        ),
        refolded(SCRIPT)
    );
    let frame = |name| format!("{:16x} {name}\n", 0x11e5);
    let (leaf, root) = (frame("leaf"), frame("root"));
    assert_eq!(
        refolded(format!("\n\t{leaf}\t{root}\n").repeat(2)),
        "root;leaf 2\n"
    );
    assert_eq!(
        refolded(format!(" {leaf} {root} {leaf}")),
        "leaf 2\nroot 1\n"
    );
}

#[test]
fn a_file_that_is_cut_in_mid_line_gives_no_false_stack() {
    for module in ["", " (/opt/app)"] {
        let sample = format!(
            "app 7 1.000000: 1 cycles: \n\t    11e5 leaf(int){module}\n\t    10b0 root{module}\n\n"
        );
        let whole = sample.repeat(2);
        for length in sample.len() + 1..sample.trim_end().len() + sample.len() {
            // A cut at the end of a line looks like a file whose last blank line was trimmed.
            if whole[..=length].ends_with('\n') && !module.is_empty()
                || whole[..length].ends_with('\n')
            {
                continue;
            }
            let loaded = load(&whole[..length]).unwrap();
            assert_eq!(
                text(&loaded.profile, Format::Folded),
                "app;root;leaf(int) 1\n",
                "{length}"
            );
            assert!(loaded.remarks[0].contains("cut short"), "{length}");
        }
        assert_eq!(refolded(whole.trim_end()), "app;root;leaf(int) 2\n");
    }
}
