//! A frame as `perf script` prints it, and the fields that may follow one.

use super::heading::{first_word, last_word};
use crate::profile::Kind;

/// perf sets an address in 16 columns, after a space.
pub const ADDRESS_WIDTH: usize = 17;

/// `ADDRESS SYMBOL+0xOFFSET (MODULE)`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackLine<'a> {
    pub address: u64,
    pub symbol: &'a str,
    pub module: &'a str,
}

impl<'a> StackLine<'a> {
    /// Whether it has a module, which is a path or a remark, as a frame's line ends when it is whole.
    pub fn has_module(&self) -> bool {
        self.module.starts_with(['/', '[', '.']) || self.module == "inlined"
    }

    /// Whether `line`, from which it was parsed, is more than text that starts with a word like `a`.
    pub fn is_certain(&self, line: &str) -> bool {
        let address = first_word(line).0;
        let indent = line.len() - line.trim_start().len();
        self.has_module()
            || line.contains("+0x")
            || indent + address.len() >= ADDRESS_WIDTH - 1
            || line.starts_with('\t') && address.contains(|digit: char| digit.is_ascii_digit())
    }

    pub fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = first_word(line);
        let address = u64::from_str_radix(address, 16).ok()?;
        let rest = rest.trim();
        let (symbol, module) = split_module(if rest.ends_with(')') {
            rest
        } else {
            without_last_fields(rest)
        });
        Some(Self {
            address,
            symbol: without_offset(symbol),
            module: without_offset(module),
        })
    }

    pub fn kind(&self) -> Kind {
        let name = crate::profile::file_name(self.module);
        let is_kernel_address = (0xffff << 48..0xffff_ffff_ff60_0000).contains(&self.address);
        if is_kernel_address || name.starts_with("[kernel.") || name.starts_with("vmlinux") {
            Kind::Kernel
        } else if name.starts_with("perf-") && name.ends_with(".map") || name.starts_with("jitted-")
        {
            Kind::Jit
        } else {
            Kind::User
        }
    }
}

fn without_offset(text: &str) -> &str {
    match text.rsplit_once("+0x") {
        Some((name, digits)) if digits.bytes().all(|digit| digit.is_ascii_hexdigit()) => name,
        _ => text,
    }
}

/// Splits `SYMBOL (MODULE)`. Both halves may hold brackets: `f(int) (/tmp/a (deleted))`.
fn split_module(text: &str) -> (&str, &str) {
    let mut depth = 0;
    for (at, byte) in text.bytes().enumerate().rev() {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        if depth <= 0 {
            let is_module = byte == b'(' && depth == 0 && (at == 0 || text[..at].ends_with(' '));
            if is_module {
                return (text[..at].trim_end(), &text[at + 1..text.len() - 1]);
            }
            break;
        }
    }
    (text, "")
}

/// Cuts a line at the registers, the instruction's bytes, or its count of cycles.
pub fn without_machine_state(line: &str) -> &str {
    let start = |colon: usize| {
        let mut labels = [" ABI", " ilen", " insn", "\tinsn", " IPC"].into_iter();
        labels
            .find_map(|label| line[..colon].strip_suffix(label))
            .filter(|_| !line[colon..].starts_with("::"))
    };
    memchr::memchr_iter(b':', line.as_bytes())
        .find_map(start)
        .unwrap_or(line)
}

/// Drops the fields that have no label: branch records, a physical address and page sizes.
fn without_last_fields(mut text: &str) -> &str {
    loop {
        let (before, word) = last_word(text);
        let is_branch = ["/P/", "/M/", "/PN/", "/-/"]
            .iter()
            .any(|flag| word.contains(flag))
            && !word.ends_with(')');
        let size = word.strip_suffix(['K', 'M', 'G']);
        let is_size = word == "N/A" || size.is_some_and(|size| size.parse::<u16>().is_ok());
        let is_address = text.len() - before.trim_end().len() >= ADDRESS_WIDTH - 1
            && u64::from_str_radix(word, 16).is_ok();
        if !(is_branch || is_size || is_address) {
            return text;
        }
        text = before.trim_end();
    }
}

/// The line that `srccode` prints under a sample, as `|12   code`.
pub fn is_source_code(line: &str) -> bool {
    line.strip_prefix('|')
        .is_some_and(|rest| first_word(rest).0.parse::<u32>().is_ok())
}
