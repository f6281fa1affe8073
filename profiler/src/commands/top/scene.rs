//! One update's profile, added up in the ways that the screens need.

use std::{cell::OnceCell, cmp::Reverse};

use crate::profile::{
    Detail, Direction, DisplayFrame, FrameId, GroupBy, Profile, Role, Sum, Tree, View, ViewOptions,
    percent,
};

/// Far more than a terminal has cells, so that zooming has something to reveal.
const DETAIL: Detail = Detail {
    share: 0.0,
    most: 50_000,
    budget: 50_000,
};

/// A frame, remembered from one update to the next, when its id and its row will be others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    name: String,
    role: Role,
    module: String,
}

impl Mark {
    pub fn of(frame: &DisplayFrame) -> Self {
        Self {
            name: frame.name.to_string(),
            role: frame.role,
            module: frame.module.to_owned(),
        }
    }

    pub fn frame(&self) -> DisplayFrame<'_> {
        DisplayFrame {
            module: &self.module,
            ..DisplayFrame::new(self.name.as_str(), self.role)
        }
    }

    pub fn is(&self, frame: &DisplayFrame) -> bool {
        self.frame() == *frame
    }
}

/// Text to look for in names and modules, whatever its case.
#[derive(Default)]
pub struct Search {
    pub text: String,
}

impl Search {
    /// Empty text finds nothing.
    pub fn finds(&self, frame: &DisplayFrame) -> bool {
        !self.text.is_empty()
            && frame
                .place()
                .to_lowercase()
                .contains(&self.text.to_lowercase())
    }
}

/// A direct caller or callee, and the weight of the stacks with that call.
pub struct Call {
    pub direction: Direction,
    pub frame: FrameId,
    pub weight: u64,
}

/// The frames of the flame graph, and their tree.
pub struct Picture<'a> {
    pub view: View<'a>,
    pub tree: Tree,
}

pub struct Scene<'a> {
    pub profile: &'a Profile,
    pub options: &'a ViewOptions,
    pub group_by: GroupBy,
    pub view: View<'a>,
    sums: Vec<Sum>,
    picture: OnceCell<Picture<'a>>,
}

impl<'a> Scene<'a> {
    pub fn new(profile: &'a Profile, options: &'a ViewOptions, group_by: GroupBy) -> Self {
        let view = View::new(profile, options, group_by);
        Self {
            profile,
            options,
            group_by,
            sums: view.sums(),
            view,
            picture: OnceCell::new(),
        }
    }

    pub fn share(&self, weight: u64) -> f64 {
        percent(weight, self.profile.total().weight)
    }

    /// The table's rows, heaviest first.
    pub fn rows(&self, by_total: bool, search: &Search) -> Vec<Sum> {
        let mut rows = self.sums.clone();
        rows.retain(|sum| search.text.is_empty() || search.finds(self.view.frame(sum.frame)));
        if by_total {
            rows.sort_by_key(|sum| Reverse(sum.total.weight));
        }
        rows
    }

    pub fn find(&self, rows: &[Sum], mark: &Mark) -> Option<usize> {
        rows.iter()
            .position(|sum| mark.is(self.view.frame(sum.frame)))
    }

    pub fn sum_of(&self, mark: &Mark) -> Option<Sum> {
        self.find(&self.sums, mark).map(|index| self.sums[index])
    }

    pub fn mark(&self, frame: FrameId) -> Mark {
        Mark::of(self.view.frame(frame))
    }

    /// The callers and then the callees, each heaviest first.
    pub fn calls(&self, mark: &Mark) -> Vec<Call> {
        let Some(this) = self.sum_of(mark) else {
            return Vec::new();
        };
        let of = |direction| {
            let others = self.view.neighbours(this.frame, direction).into_iter();
            others.map(move |sum| Call {
                direction,
                frame: sum.frame,
                weight: sum.total.weight,
            })
        };
        of(Direction::Callers)
            .chain(of(Direction::Callees))
            .collect()
    }

    pub fn picture(&self) -> &Picture<'a> {
        self.picture.get_or_init(|| {
            let view = View::new(self.profile, self.options, GroupBy::Picture)
                .reversed(self.options.reverse);
            let mut tree = Tree::grow(&view, DETAIL);
            // By name, so that boxes keep their places as their widths change.
            let frames: Vec<_> = tree.nodes.iter().map(|node| node.frame).collect();
            for node in &mut tree.nodes {
                node.children
                    .sort_by_key(|&child| frames[child].map(|frame| view.frame(frame)));
            }
            Picture { view, tree }
        })
    }
}
