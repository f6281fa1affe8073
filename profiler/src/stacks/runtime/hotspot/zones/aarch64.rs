//! The entries and exits of the interpreter on arm64.

use profiler_common::{
    arch::aarch64::instruction::{POP_PAIR, Pattern, RESET_SP, RETURN},
    hotspot::Zone,
};

use super::Zones;

const LINK: u8 = 30;
/// `add x29, sp, #80`
const LINKS_FRAME: u32 = 0x9101_43fd;
/// `stp xzr, xN, [sp, #64]`, which stores the caller's stack pointer in the new frame.
const NOTES_CALLER: Pattern = Pattern::except(0xa904_03ff, 31 << 10);
/// `and sp, xN, #-16`, and `mov sp, xN`.
const RESTORES_SP: [Pattern; 2] = [
    Pattern::except(0x927c_ec1f, 31 << 5),
    Pattern::except(0x9100_001f, 31 << 5),
];
/// `mov xN, xM`
const COPIES: Pattern = Pattern::except(0xaa00_03e0, 31 << 16 | 31);
/// `br xN`
const JUMPS: Pattern = Pattern::except(0xd61f_0000, 31 << 5);
/// The most instructions from dropping a frame to restoring the caller's stack pointer.
const LONGEST_RESTORE: usize = 6;
/// And to the jump that follows.
const LONGEST_EXIT: usize = 128;

fn register(instruction: u32, low: u32) -> u8 {
    (instruction >> low & 31) as u8
}

impl Zones {
    pub fn add_aarch64(&mut self, offset: usize, is_entry: bool, code: &[u8]) {
        let words = code.as_chunks().0.iter();
        let code: Vec<u32> = words.map(|&bytes| u32::from_le_bytes(bytes)).collect();
        let after = |index: usize| offset + 4 * (index + 1);
        let links = code.iter().position(|&word| word == LINKS_FRAME);
        let notes = code.iter().position(|&word| NOTES_CALLER.is(word));
        match (links.zip(notes), self.caller_sp) {
            _ if !is_entry => self.plain(offset, Zone::FRAMED),
            (Some((links, notes)), _) if links < notes => {
                let sp = *self.caller_sp.insert(register(code[notes], 10));
                self.begin(offset, Zone::ENTERING, LINK, sp);
                self.begin(after(links), Zone::ENTERING, Zone::ON_STACK, sp);
                self.plain(after(notes), Zone::FRAMED);
            }
            (None, Some(sp)) => return self.begin(offset, Zone::FRAMELESS, LINK, sp),
            _ => return self.plain(offset, Zone::UNKNOWN),
        }
        for (index, pair) in code.windows(2).enumerate() {
            if pair == [RESET_SP, POP_PAIR] {
                let exit = &code[index + 1..];
                self.add_arm_exit(after(index), &exit[..exit.len().min(LONGEST_EXIT)]);
            }
        }
    }

    /// `code` begins by popping a frame. That is a method's, and not a barrier's, if the caller's
    /// stack pointer is then restored.
    fn add_arm_exit(&mut self, offset: usize, code: &[u32]) -> Option<()> {
        let restores = |word: &u32| RESTORES_SP.iter().any(|pattern| pattern.is(*word));
        let restore = code.iter().take(LONGEST_RESTORE).position(restores)?;
        let from = Some(register(code[restore], 5)).filter(|&from| from != 29)?;
        // Later versions move it there only now.
        let is_copy = |word: &&u32| COPIES.is(**word) && register(**word, 0) == from;
        let copy = code[..restore].iter().find(is_copy);
        let sp = copy.map_or(from, |&copy| register(copy, 16));
        let end = code
            .iter()
            .position(|&word| word == RETURN || JUMPS.is(word));
        if code.get(restore + 1) == Some(&RETURN) {
            self.has_return = true;
            self.begin(offset, Zone::FRAMELESS, Zone::ON_STACK, sp);
            self.begin(offset + 4, Zone::FRAMELESS, LINK, sp);
        } else {
            // It goes on to find an exception's handler, or to compiled code.
            self.plain(offset, Zone::UNKNOWN);
        }
        self.plain(offset + 4 * (end? + 1), Zone::FRAMED);
        Some(())
    }
}
