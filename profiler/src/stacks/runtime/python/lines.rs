//! From a frame's position to its line, in each of CPython's three kinds of table.

/// Zero if the instruction has no line, or the table ends before it.
pub fn line_at(minor: u32, table: &[u8], first_line: u32, position: u64) -> u32 {
    let step = match (minor, position as i64) {
        // It has not begun.
        (..=10, ..0) => Some(0),
        (..=9, offset) => Some(in_steps(table, offset)),
        (10, unit) => in_ranges(table, unit.saturating_mul(2)),
        (_, offset) => in_locations(table, offset / 2),
    };
    let line = step.and_then(|step| u32::try_from(step.checked_add(first_line.into())?).ok());
    line.unwrap_or(0)
}

/// 3.9: pairs of a step in bytes and a step in lines.
fn in_steps(table: &[u8], offset: i64) -> i64 {
    let (mut at, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        at += i64::from(bytes);
        if at > offset {
            break;
        }
        line += i64::from(lines as i8);
    }
    line
}

/// 3.10: pairs of a length in bytes and the step to those bytes' line.
fn in_ranges(table: &[u8], offset: i64) -> Option<i64> {
    const NO_LINE: i8 = -128;
    let (mut end, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        let step = Some(lines as i8).filter(|&step| step != NO_LINE);
        line += i64::from(step.unwrap_or(0));
        end += i64::from(bytes);
        if offset < end {
            return step.map(|_| line);
        }
    }
    None
}

/// From 3.11: entries of any size, of which only the first byte has its top bit set. That byte has
/// the entry's kind, and how many two-byte units it covers.
fn in_locations(table: &[u8], unit: i64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let kind = entry[0] >> 3 & 15;
        line += match kind {
            10..=12 => i64::from(kind - 10),
            13 | 14 => signed_number(&entry[1..])?,
            _ => 0,
        };
        end += i64::from(entry[0] & 7) + 1;
        if unit < end {
            return (kind != 15).then_some(line);
        }
    }
    None
}

/// Six bits to a byte, low ones first, for as long as the seventh is set. The lowest is the sign.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let digits = bytes[..=last].iter().rev();
    let number = digits.fold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
    Some(if number & 1 == 0 { 1 } else { -1 } * (number >> 1))
}
