//! What a recording's events put in their samples, and the two halves of each sample's stack.

use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use linux_perf_data::PerfFile;
use linux_perf_event_reader::{
    AttrFlags, CpuMode, PerfEventAttr, PerfEventType, RawData, Regs, SampleFormat, SampleRecord,
    SamplingPolicy, SoftwareCounterType,
    constants::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER},
};
use profiler_common::{arch::native::Registers, walk::WalkEnd};

use crate::{formats::perf_script::event_name, stacks::pipeline::UserHalf};

pub struct Event {
    pub name: String,
    attr: PerfEventAttr,
    /// For samples that do not give their own.
    pub period: u64,
    /// perf adds such an event only to be told of mappings.
    pub is_dummy: bool,
    /// It was recorded on this architecture, which is the only one that we can unwind.
    pub is_native: bool,
    pub is_chosen: bool,
    pub samples: u64,
}

/// An event's name without the terms that say only how it was sampled, as in `cycles/period=9/u`.
pub fn name_of(event: &str) -> String {
    let settings = [
        "period=",
        "freq=",
        "call-graph=",
        "stack-size=",
        "max-stack=",
    ];
    let is_setting = |term: &str| settings.iter().any(|setting| term.starts_with(setting));
    match event.split('/').collect::<Vec<_>>()[..] {
        [name, terms, modifiers] if terms.split(',').all(is_setting) => {
            event_name(&format!("{name}:{modifiers}"))
        }
        _ => event_name(event),
    }
}

impl Event {
    pub fn all_of(description: &PerfFile) -> Vec<Self> {
        let architecture = description.arch().ok().flatten();
        let events = description.event_attributes().iter().enumerate();
        let events = events.map(|(index, event)| Self {
            name: (event.name()).map_or_else(|| format!("event-{}", index + 1), name_of),
            attr: event.attr,
            period: match event.attr.sampling_policy {
                SamplingPolicy::Period(period) => period.get(),
                _ => 1,
            },
            is_dummy: matches!(
                event.attr.type_,
                PerfEventType::Software(SoftwareCounterType::Dummy)
            ),
            is_native: architecture.is_none_or(|name| name == std::env::consts::ARCH),
            is_chosen: false,
            samples: 0,
        });
        events.collect()
    }

    fn has(&self, field: SampleFormat) -> bool {
        self.attr.sample_format.contains(field)
    }

    pub fn choose(&mut self) -> Result<()> {
        ensure!(
            !self.has(SampleFormat::READ),
            "its samples carry the counts of other events, as `:S` asks. Convert it: \
             perf script | profiler report -"
        );
        self.is_chosen = true;
        Ok(())
    }

    pub fn has_call_graphs(&self) -> bool {
        self.has(SampleFormat::CALLCHAIN) || self.copied_bytes() > 0
    }

    /// How much of the stack each sample holds, at most.
    pub fn copied_bytes(&self) -> u32 {
        match self.has(SampleFormat::STACK_USER | SampleFormat::REGS_USER) {
            true => self.attr.sample_stack_user,
            false => 0,
        }
    }
}

/// The frames of the latest sample, leaf first.
#[derive(Default)]
pub struct Frames {
    kernel: Vec<u64>,
    user: Vec<u64>,
}

impl Frames {
    /// Returns the kernel's frames and the user half. `is_executing` is cleared once a sample shows
    /// that the process runs its new program.
    pub fn split<'a>(
        &'a mut self,
        sample: &SampleRecord<'a>,
        event: &Event,
        is_executing: Option<&mut bool>,
    ) -> (&'a [u64], UserHalf<'a>) {
        self.kernel.clear();
        self.user.clear();
        let in_kernel = match sample.cpu_mode {
            CpuMode::Kernel => true,
            CpuMode::User => false,
            // The addresses are those of a guest, or of a hypervisor.
            _ => return (&[], UserHalf::Leaf(None, WalkEnd::NOT_CODE)),
        };
        let (mut context, mut lacks_user_half) = (0, false);
        let chain = sample.callchain.iter();
        for word in chain.flat_map(|chain| (0..chain.len()).filter_map(|index| chain.get(index))) {
            match context {
                _ if word >= PERF_CONTEXT_MAX => context = word,
                PERF_CONTEXT_KERNEL if word != 0 => self.kernel.push(word),
                PERF_CONTEXT_KERNEL => {}
                PERF_CONTEXT_USER => self.user.push(word),
                // Such as the promise of a chain that a later record holds.
                _ => lacks_user_half = true,
            }
        }
        let sampled = match in_kernel {
            true => &mut self.kernel,
            false => &mut self.user,
        };
        if sampled.is_empty() {
            sampled.extend(sample.ip.filter(|&ip| ip != 0));
        }

        let stack = match sample.user_stack {
            Some((RawData::Single(bytes), used)) => &bytes[..bytes.len().min(used as usize)],
            _ => &[],
        };
        let registers = (sample.user_regs.as_ref())
            .filter(|_| event.copied_bytes() > 0 && event.is_native)
            .map(registers_of);
        let leaf = registers.map(|registers| registers.cursor().pc);
        let leaf = leaf.or(self.user.first().copied());
        // Until an exec ends, the registers are the old program's, and the mappings the new one's.
        // Only programs with fixed addresses, which lie low, can be taken for each other.
        let mut is_stale = false;
        if let Some(is_executing) = is_executing {
            *is_executing &= in_kernel && stack.is_empty() && self.user.len() <= 1;
            is_stale = *is_executing && leaf.is_some_and(|leaf| leaf >> 32 == 0);
        }
        lacks_user_half |= match event.copied_bytes() {
            0 => event.attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER),
            _ => sample.user_regs.is_some() && !event.is_native,
        };
        let user = match (registers, leaf) {
            _ if lacks_user_half => UserHalf::Leaf(leaf, WalkEnd::NOT_COPIED),
            (_, None | Some(0)) if in_kernel => UserHalf::Leaf(None, WalkEnd::NO_USER_HALF),
            (_, None) => UserHalf::Leaf(None, WalkEnd::NOT_CODE),
            _ if is_stale => UserHalf::Leaf(None, WalkEnd::NOT_CODE),
            (Some(registers), _) => UserHalf::Copy(Box::new(registers), stack),
            _ if event.has_call_graphs() => UserHalf::Chain(&self.user),
            _ => UserHalf::Leaf(leaf, WalkEnd::ROOT),
        };
        (&self.kernel, user)
    }
}

fn registers_of(recorded: &Regs) -> Registers {
    /// perf's number for each register, by DWARF number. On arm64 they are the same.
    const X86_64: [u64; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];
    let mut registers = Registers::zeroed();
    for (number, &word) in Registers::BY_DWARF_NUMBER.iter().enumerate() {
        let in_perf = match cfg!(target_arch = "x86_64") {
            true => X86_64[number],
            false => number as u64,
        };
        registers.0[word] = recorded.get(in_perf).unwrap_or(0);
    }
    registers
}
