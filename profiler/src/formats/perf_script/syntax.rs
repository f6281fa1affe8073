//! The two kinds of line that `perf script` prints. Nearly every field is optional.

use crate::profile::Kind;

/// `NAME [PID/]TID [CPU] TIME: PERIOD EVENT: REST`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heading<'a> {
    /// The thread's name, which may hold spaces, digits and colons.
    pub name: &'a str,
    pub pid: u32,
    pub tid: u32,
    pub nanoseconds: Option<u64>,
    pub period: Option<u64>,
    pub event: &'a str,
    pub rest: &'a str,
}

/// The first word, and what follows it.
fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once([' ', '\t']).unwrap_or((text, ""))
}

/// What precedes the last word, and the word.
fn last_word(text: &str) -> (&str, &str) {
    let text = text.trim_end();
    text.rsplit_once([' ', '\t']).unwrap_or(("", text))
}

/// Each word that ends in a colon, with what precedes and what follows it.
fn labels(line: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    let ends_word = |at: &usize| {
        line[at + 1..]
            .chars()
            .next()
            .is_none_or(char::is_whitespace)
    };
    let colons = memchr::memchr_iter(b':', line.as_bytes()).filter(ends_word);
    colons.map(|at| {
        let (before, word) = last_word(&line[..at]);
        (before, word, &line[at + 1..])
    })
}

fn time(word: &str) -> Option<u64> {
    let (seconds, fraction) = word
        .split_once('.')
        .filter(|(_, fraction)| (3..=9).contains(&fraction.len()))?;
    let fraction = fraction.parse::<u64>().ok()? * 10_u64.pow(9 - fraction.len() as u32);
    seconds
        .parse::<u64>()
        .ok()?
        .checked_mul(1_000_000_000)?
        .checked_add(fraction)
}

impl<'a> Heading<'a> {
    /// A heading with a time or an event.
    pub fn parse(line: &'a str) -> Option<Self> {
        let timed =
            labels(line).find_map(|(before, word, after)| Some((before, time(word)?, after)));
        if let Some((before, nanoseconds, mut rest)) = timed {
            let mut heading = Self::bare(before);
            heading.nanoseconds = Some(nanoseconds);
            if let (word, after) = first_word(rest)
                && let Ok(period) = word.parse()
                && (after.trim().is_empty() || first_word(after).0.ends_with(':'))
            {
                (heading.period, rest) = (Some(period), after);
            }
            if let (word, after) = first_word(rest)
                && let Some(event) = word.strip_suffix(':')
                && !event.starts_with("PERF_RECORD_")
            {
                (heading.event, rest) = (event, after);
            }
            heading.rest = rest.trim();
            return Some(heading);
        }
        labels(line).find_map(|(before, event, rest)| Self::untimed(before, event, rest))
    }

    fn untimed(before: &'a str, event: &'a str, rest: &'a str) -> Option<Self> {
        // A period is set in ten columns, which tells it from a thread's ID.
        let (others, word) = last_word(before);
        let is_wide = before.trim_end().len() - others.trim_end().len() > 10;
        let period = if is_wide { word.parse().ok() } else { None };
        let heading = Self::bare(if period.is_some() { others } else { before });
        // A line with no period and no thread ID is as likely a title, such as `Host: db1`.
        let rest = rest.trim();
        let is_likely = period.is_some() || heading.tid != 0;
        is_likely.then_some(Self {
            period,
            event,
            rest,
            ..heading
        })
    }

    /// With no call graph, the one frame follows the heading. So may a tracepoint's fields.
    pub fn frame(&self) -> Option<StackLine<'a>> {
        StackLine::parse(self.rest).filter(|line| !line.module.is_empty() || line.address >= 0x1000)
    }

    /// Whether the line can be nothing else.
    pub fn is_certain(&self) -> bool {
        self.nanoseconds.is_some() || self.frame().is_some()
    }

    /// Parses the part of a heading that comes before the time.
    pub fn bare(mut text: &'a str) -> Self {
        let (before, word) = last_word(text);
        let cpu = word
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        if cpu.is_some_and(|cpu| cpu.len() >= 3 && cpu.parse::<i32>().is_ok()) {
            text = before;
        }
        let (before, word) = last_word(text);
        let (pid, tid) = word.split_once('/').unwrap_or(("0", word));
        let mut heading = Self::default();
        // A task that has gone is -1.
        if let [Ok(pid), Ok(tid)] = [pid, tid].map(str::parse::<i32>) {
            (heading.pid, heading.tid, text) = (pid.max(0) as u32, tid.max(0) as u32, before);
        }
        heading.name = text.trim();
        heading
    }
}

/// An event's name, less the parts that tell only how it was sampled:
/// `cpu_core/cycles/` and `cycles:ppp` are `cycles`.
pub fn event_name(event: &str) -> String {
    let hybrid = ["cpu_core/", "cpu_atom/"]
        .iter()
        .find_map(|prefix| event.strip_prefix(prefix));
    let event = hybrid.map_or(event.to_owned(), |rest| rest.replacen('/', ":", 1));
    match event.split_once(':') {
        Some((name, flags)) if flags.chars().all(|flag| "ukhpPHGISDWe:".contains(flag)) => {
            let halves: String = flags.chars().filter(|flag| "uk".contains(*flag)).collect();
            if halves.len() == 1 {
                format!("{name}:{halves}")
            } else {
                name.to_owned()
            }
        }
        _ => event,
    }
}

/// `ADDRESS SYMBOL+0xOFFSET (MODULE)`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackLine<'a> {
    pub address: u64,
    pub symbol: &'a str,
    pub module: &'a str,
}

impl<'a> StackLine<'a> {
    pub fn parse_indented(line: &'a str) -> Option<Self> {
        Self::parse(line.strip_prefix([' ', '\t'])?)
    }

    pub fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = first_word(line);
        let address = u64::from_str_radix(address, 16).ok()?;
        let (symbol, module) = split_module(rest.trim());
        let offset = symbol.rsplit_once("+0x");
        let offset =
            offset.filter(|(_, digits)| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        Some(Self {
            address,
            symbol: offset.map_or(symbol, |(name, _)| name),
            module,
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
