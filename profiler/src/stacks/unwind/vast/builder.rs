//! A thread that builds the chunks of vast files, behind everything else on the machine.

use std::{
    sync::{
        Arc, Weak,
        mpsc::{Receiver, Sender, SyncSender, channel, sync_channel},
    },
    thread,
    time::{Duration, Instant},
};

use profiler_common::tables::Row;

use crate::stacks::{
    binary::{Binary, BinaryId},
    unwind::{
        cfi::Cfi,
        chunk::{self, Rules},
    },
};

const MAX_QUEUED: usize = 256;
/// The thread rests this many times as long as it has worked.
const REST: u32 = 9;
const LONGEST_REST: Duration = Duration::from_secs(1);

struct Order {
    binary: Weak<Binary>,
    number: u64,
}

pub struct Built {
    pub file: BinaryId,
    pub number: u64,
    pub rows: Box<[Row]>,
    /// Those that the rows number.
    pub rules: Rules,
}

pub struct Builder {
    orders: SyncSender<Order>,
    pub built: Receiver<Built>,
}

impl Builder {
    /// If the thread cannot start, no order is taken, and walks go on being handed over.
    pub fn start() -> Self {
        let ((orders, queue), (results, built)) = (sync_channel(MAX_QUEUED), channel());
        let thread = thread::Builder::new().name("chunks".into());
        let _ = thread.spawn(move || build_all(&queue, &results));
        Self { orders, built }
    }

    /// Returns whether there was room in the queue.
    pub fn order(&self, binary: &Arc<Binary>, number: u64) -> bool {
        let binary = Arc::downgrade(binary);
        self.orders.try_send(Order { binary, number }).is_ok()
    }
}

fn build_all(queue: &Receiver<Order>, results: &Sender<Built>) {
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19);
    let (mut last_file, mut cfi) = (None, Cfi::default());
    for Order { binary, number } in queue {
        let Some(binary) = binary.upgrade() else {
            continue;
        };
        let (file, began, mut rules) = (binary.id(), Instant::now(), Rules::default());
        if last_file.replace(file) != Some(file) {
            cfi = Cfi::default();
        }
        let rows = chunk::build(&binary, &mut cfi, number, &mut rules);
        drop(binary);
        if results
            .send(Built {
                file,
                number,
                rows,
                rules,
            })
            .is_err()
        {
            return;
        }
        thread::sleep(LONGEST_REST.min(REST * began.elapsed()));
    }
}
