//! Where the function around a frame with no name starts, so that its frames add up under one label.
//! That can take a reading of its instructions, so it has a thread of its own.

use super::{
    files::Job,
    worker_thread::{Worker, catch},
};
use crate::stacks::unwind::Unwinder;

#[derive(Default)]
pub struct Starts(Unwinder);

impl Worker for Starts {
    type Job = Job;
    const BATCH_DELAY: std::time::Duration = std::time::Duration::ZERO;

    fn run(&mut self, jobs: Vec<Job>, progress: &dyn Fn()) {
        /// How many frames are placed before the pages that they touched are released.
        const FRAMES_PER_RELEASE: usize = 128;
        let of_one_file = jobs.chunk_by(|first, second| first.binary.id() == second.binary.id());
        for jobs in of_one_file.flat_map(|jobs| jobs.chunks(FRAMES_PER_RELEASE)) {
            progress();
            let binary = &jobs[0].binary;
            let find = |job: &Job| self.0.likely_function_start(binary, job.address);
            let starts: Option<Vec<_>> = catch(|| jobs.iter().map(find).collect());
            if binary.is_intact() {
                for (job, start) in jobs.iter().zip(starts.unwrap_or_default()) {
                    start.into_iter().for_each(|start| job.ticket.place(start));
                }
            }
            binary.release_pages();
        }
        self.0.forget_closed();
        self.0.trim();
    }
}
