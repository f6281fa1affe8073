//! The pipeline's remedies are for our own recordings. These are the ones for perf's.

use super::{files::Files, samples::Event};
use crate::profile::{Summary, added_up, grouped};

const KERNEL: &str = "Only the recorded kernel's own list of symbols can name them, and it leaves \
    out BPF programs. Read the file as root where it was recorded, or give perf's cache with \
    --debug-dir.";
const GENERATED: &str = "No perf map is known to be its process's, or the map leaves it out. If \
    the process wrote /tmp/perf-PID.map, put that in a folder for --debug-dir.";

pub fn reword(summary: &mut Summary, event: &Event, files: &Files) {
    for gap in &mut summary.unnamed {
        match (gap.place.as_str(), files.causes.get(&gap.place)) {
            ("the kernel", _) => gap.remedy = KERNEL.into(),
            ("generated code", _) => gap.remedy = GENERATED.into(),
            (_, Some(cause)) => gap.remedy.clone_from(cause),
            _ => {}
        }
    }
    for gap in &mut summary.truncations {
        gap.remedy = match (gap.reason.as_str(), event.copied_bytes()) {
            ("stack_not_copied", 0) => {
                "perf left out the user half, or recorded it as branches. Use `perf record \
                 --call-graph dwarf`."
                    .into()
            }
            ("stack_not_copied", _) if !event.is_native => {
                "they were recorded on another architecture. Read the file on that one.".into()
            }
            ("stack_not_copied", bytes) => format!(
                "they go beyond the {} bytes that perf copied of the stack. It copies the most with \
                 `--call-graph dwarf,65528`.",
                grouped(bytes.into())
            ),
            ("no_frame_pointer", 0) => {
                "perf's chain of frame pointers ends there. If callers that matter are missing, \
                 use `perf record --call-graph dwarf`."
                    .into()
            }
            ("bad_frame", _) if gap.place == "unknown code" => {
                "perf recorded no mapping for it, as during an exec, or in a guest.".into()
            }
            _ => continue,
        };
    }
    summary.truncations = added_up(summary.truncations.drain(..));
}
