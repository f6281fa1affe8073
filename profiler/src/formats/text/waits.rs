//! The tables of waiting: where in the program's own code, and for which locks.

use std::io::{self, Write};

use super::Table;
use crate::{
    formats::shortened,
    profile::{
        GroupBy, LockRow, Party, Profile, View, ViewOptions, grouped, percent, share,
        waiting::{NO_HOLDER, OwnCode},
    },
};

/// How many waiters and holders a lock's row shows, of those with this much of its time.
const CHIEFS: usize = 3;
const CHIEF_PERCENT: f64 = 1.0;
const LONGEST_NAME: usize = 60;

/// For each frame of a view, the time off the CPU in which it is the innermost of the program's
/// own code. As self time all of that is a marker's, which says nothing of where.
pub struct Waits {
    pub here: Vec<u64>,
    /// The same for the threads that never ran, which `here` leaves out.
    pub idle: Vec<u64>,
    pub idle_threads: usize,
}

impl Waits {
    pub fn of(profile: &Profile, options: &ViewOptions, view: &View, by: GroupBy) -> Self {
        let mut waits = Self {
            here: vec![0; view.frames.len()],
            idle: vec![0; view.frames.len()],
            idle_threads: 0,
        };
        let any = profile
            .samples()
            .any(|sample| profile.is_waiting(sample.stack));
        if !any || !matches!(by, GroupBy::Function | GroupBy::Line) {
            return waits;
        }
        let (idle, mut own_code) = (profile.idle_threads(), OwnCode::new(profile, options));
        waits.idle_threads = idle.threads;
        for ((row, sample), is_idle) in view.rows.iter().zip(profile.samples()).zip(idle.samples) {
            if profile.is_waiting(sample.stack)
                && let Some(place) = own_code.place_in_row(sample.stack)
                && let Some(&frame) = view.frames_of(row).get(place)
            {
                let sums = if is_idle {
                    &mut waits.idle
                } else {
                    &mut waits.here
                };
                sums[frame as usize] = sums[frame as usize].saturating_add(row.amount.weight);
            }
        }
        waits
    }
}

/// Writes nothing for a profile with no locks.
pub fn write_locks(profile: &Profile, options: &ViewOptions, to: &mut dyn Write) -> io::Result<()> {
    let locks = profile.locks(options);
    let Some(first) = locks.first() else {
        return Ok(());
    };
    let names_processes = locks.iter().any(|lock| lock.process != first.process);
    let mut table = Table::new(
        &["Total%", "Total", "Waits", "Longest"],
        &["Process", "Lock", "Waiters", "Holders"],
    );
    let measure = &profile.meta.measure;
    for lock in table.first(&locks, options.query.limit) {
        let mut figures = [
            format!(
                "{:.2}%",
                percent(lock.amount.weight, profile.total().weight)
            ),
            measure.figure(lock.amount.weight),
            match lock.amount.samples {
                0 => String::new(),
                waits => grouped(waits),
            },
            lock.longest
                .map_or(String::new(), |longest| measure.figure(longest)),
        ];
        let process = if names_processes { lock.process } else { "" };
        let name = shortened(lock.name, LONGEST_NAME);
        let mut names = [process.to_owned(), format!("{} {name}", lock.kind)];
        let [waiters, holders] = [&lock.waiters, &lock.holders].map(|all| chiefs(lock, all));
        for rank in 0..waiters.len().max(holders.len()) {
            let parties =
                [&waiters, &holders].map(|all| all.get(rank).cloned().unwrap_or_default());
            let names = std::mem::take(&mut names).into_iter().chain(parties);
            table.row(std::mem::take(&mut figures), names);
        }
    }
    table.write(to)
}

fn chiefs(lock: &LockRow, parties: &[Party]) -> Vec<String> {
    let whole = lock.amount.weight;
    let is_chief = |&(rank, party): &(usize, &Party)| {
        rank == 0 || percent(party.weight, whole) >= CHIEF_PERCENT
    };
    let cell = |(_, party): (usize, &Party)| {
        let function = shortened(party.function.unwrap_or(NO_HOLDER), LONGEST_NAME);
        let mut cell = format!("{:>5} {function}", share(party.weight, whole));
        if let [thread] = party.threads[..]
            && thread != lock.process
        {
            cell += &format!(" [{thread}]");
        }
        cell
    };
    let chiefs = parties.iter().enumerate().take(CHIEFS).filter(is_chief);
    chiefs.map(cell).collect()
}
