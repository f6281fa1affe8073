//! Whose a sample is: its process, its thread, and any labels.

use super::{Profile, TaskId, TextId, intern};

/// Files from other tools may say nothing of this, which gives the default value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task<'a> {
    pub pid: u32,
    pub tid: u32,
    pub process: &'a str,
    /// What the process called itself in its arguments, if it rewrote them.
    pub title: &'a str,
    pub thread: &'a str,
    pub cgroup: &'a str,
    /// Whatever else tells samples apart, such as a request's route or an allocation's size.
    pub labels: &'a [Label],
}

impl<'a> Task<'a> {
    pub fn title_or_name(&self) -> &'a str {
        match self.title {
            "" => self.process,
            title => title,
        }
    }

    pub fn is_known(&self) -> bool {
        self.pid != 0 || !self.process.is_empty()
    }
}

/// A key with a text, or with a number and perhaps its unit. Its texts belong to one profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    pub key: TextId,
    pub text: TextId,
    pub number: i64,
    pub unit: TextId,
}

/// A [`Task`], interned.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct TaskIds {
    pid: u32,
    tid: u32,
    pub process: TextId,
    title: TextId,
    thread: TextId,
    cgroup: TextId,
    labels: Box<[Label]>,
}

impl Profile {
    pub fn task(&mut self, task: Task) -> TaskId {
        let ids = TaskIds {
            pid: task.pid,
            tid: task.tid,
            process: self.text(task.process),
            title: self.text(task.title),
            thread: self.text(task.thread),
            cgroup: self.text(task.cgroup),
            labels: task.labels.into(),
        };
        let next = self.tasks.len();
        let id = TaskId(intern(&mut self.tasks, ids));
        if id.index() == next {
            self.bytes += size_of_val(task.labels);
        }
        id
    }

    pub fn task_of(&self, id: TaskId) -> Task<'_> {
        let ids = &self.tasks[id.index()];
        Task {
            pid: ids.pid,
            tid: ids.tid,
            process: self.text_of(ids.process),
            title: self.text_of(ids.title),
            thread: self.text_of(ids.thread),
            cgroup: self.text_of(ids.cgroup),
            labels: &ids.labels,
        }
    }
}
