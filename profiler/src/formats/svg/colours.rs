//! A hue for each kind of frame, and within it a shade that the name alone decides.

use inferno::flamegraph::color::Color;

use crate::profile::{DisplayFrame, Role};

/// The darkest colour of a range, and how far red, green and blue may rise above it. All are light
/// enough for black text.
type Range = ([u8; 3], [u8; 3]);

const USER: Range = ([232, 96, 72], [23, 56, 40]);
const KERNEL: Range = ([240, 168, 40], [15, 44, 50]);
const INLINED: Range = ([104, 196, 188], [44, 28, 28]);
const JIT: Range = ([116, 196, 84], [48, 36, 40]);
const USER_WAITING: Range = ([116, 156, 236], [40, 36, 19]);
const KERNEL_WAITING: Range = ([168, 156, 236], [28, 28, 19]);
const TASK: Range = ([196, 188, 172], [16, 16, 16]);
const MARKER: Range = ([184, 184, 184], [0, 0, 0]);

/// None is the frame under all others.
pub fn of_frame(frame: Option<&DisplayFrame>, waiting: bool) -> Color {
    let (name, role) = frame.map_or(("", Role::Task), |frame| (&frame.name, frame.role));
    let (base, spread) = match role {
        Role::Task => TASK,
        Role::Kernel | Role::Marker if waiting => KERNEL_WAITING,
        _ if waiting => USER_WAITING,
        Role::Marker => MARKER,
        Role::User => USER,
        Role::Kernel => KERNEL,
        Role::Inlined => INLINED,
        Role::Jit => JIT,
    };
    let shade = crc32fast::hash(name.as_bytes()) % 256;
    let [r, g, b] =
        [0, 1, 2].map(|channel| base[channel] + (u32::from(spread[channel]) * shade / 255) as u8);
    Color { r, g, b }
}
