//! The call tree of a view, grown widest node first, so that what is too narrow to show is never
//! built.

use std::{collections::BinaryHeap, ops::Range};

use super::{FrameId, View, view::Row};

#[derive(Clone, Debug)]
pub struct Node {
    /// None at the root, which stands for everything.
    pub frame: Option<FrameId>,
    pub depth: usize,
    pub weight: u64,
    /// Of the rows that end here.
    pub own: u64,
    /// Indices into [`Tree::nodes`], widest first.
    pub children: Vec<usize>,
    /// The rows that pass through here, as a range of [`Tree::order`].
    rows: Range<usize>,
}

/// How much of the tree to build.
#[derive(Clone, Copy, Debug)]
pub struct Detail {
    /// Nodes with at least this share, from 0 to 1, are kept up to `most` nodes.
    pub share: f64,
    pub most: usize,
    /// Narrower nodes are kept up to this many nodes.
    pub budget: usize,
}

#[derive(Clone, Debug)]
pub struct Tree {
    /// The root is first, and no node is wider than the one before it.
    pub nodes: Vec<Node>,
    /// The weight of the widest node that was left out, or 0.
    pub widest_omitted: u64,
    order: Vec<Cursor>,
}

/// A row, with what sorting needs of it at hand.
#[derive(Clone, Copy, Debug)]
struct Cursor {
    row: u32,
    /// The row's frame below the node that is being split, or `END`.
    next: FrameId,
    start: usize,
    end: usize,
    weight: u64,
}

const END: FrameId = FrameId::MAX;

/// A node that may yet be kept. The order of the fields is the order of choice.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    weight: u64,
    parent: std::cmp::Reverse<usize>,
    frame: FrameId,
    first_row: usize,
    rows: usize,
}

impl Tree {
    pub fn grow(view: &View, detail: Detail) -> Self {
        let weight = (view.rows.iter()).fold(0, |sum, row| row.amount.weight.saturating_add(sum));
        let root = Node {
            frame: None,
            depth: 0,
            weight,
            own: 0,
            children: Vec::new(),
            rows: 0..view.rows.len(),
        };
        let cursor = |(source, row): (&Row, u32)| Cursor {
            row,
            next: END,
            start: source.span.start,
            end: source.span.end,
            weight: source.amount.weight,
        };
        let mut tree = Self {
            nodes: vec![root],
            widest_omitted: 0,
            order: view.rows.iter().zip(0..).map(cursor).collect(),
        };
        let mut candidates = BinaryHeap::new();
        tree.branch(view, &mut candidates);
        while let Some(next) = candidates.pop() {
            let wide = next.weight as f64 >= detail.share * weight as f64;
            if tree.nodes.len() >= if wide { detail.most } else { detail.budget } {
                tree.widest_omitted = next.weight;
                // Narrow nodes of one width go together, so that one figure says what is missing.
                let stays = |node: &Node| wide || node.weight > next.weight;
                tree.nodes
                    .truncate(tree.nodes.partition_point(stays).max(1));
                break;
            }
            let (parent, index) = (next.parent.0, tree.nodes.len());
            tree.nodes[parent].children.push(index);
            tree.nodes.push(Node {
                frame: Some(next.frame),
                depth: tree.nodes[parent].depth + 1,
                weight: next.weight,
                own: 0,
                children: Vec::new(),
                rows: next.first_row..next.first_row + next.rows,
            });
            tree.branch(view, &mut candidates);
        }
        let kept = tree.nodes.len();
        for node in &mut tree.nodes {
            node.children.retain(|&child| child < kept);
        }
        tree
    }

    /// Groups the newest node's rows by their next frame, and offers each group.
    fn branch(&mut self, view: &View, candidates: &mut BinaryHeap<Candidate>) {
        let parent = self.nodes.len() - 1;
        let node = &mut self.nodes[parent];
        let order = &mut self.order[node.rows.clone()];
        for cursor in order.iter_mut() {
            let at = cursor.start + node.depth;
            cursor.next = if at < cursor.end { view.cells[at] } else { END };
        }
        order.sort_unstable_by_key(|cursor| cursor.next);
        let mut start = node.rows.start;
        for group in order.chunk_by(|a, b| a.next == b.next) {
            let weight = group
                .iter()
                .fold(0, |sum, cursor| cursor.weight.saturating_add(sum));
            let (first_row, rows) = (start, group.len());
            start += rows;
            match group[0].next {
                END => node.own = weight,
                _ if weight == 0 => {}
                frame => candidates.push(Candidate {
                    weight,
                    parent: std::cmp::Reverse(parent),
                    frame,
                    first_row,
                    rows,
                }),
            }
        }
    }

    /// For each node, the sum of `value` over the view's rows that pass through it.
    pub fn add_up(&self, value: impl Fn(usize) -> u64) -> Vec<u64> {
        let mut running = vec![0_u64; self.order.len() + 1];
        for (at, cursor) in self.order.iter().enumerate() {
            running[at + 1] = running[at].saturating_add(value(cursor.row as usize));
        }
        let sum = |node: &Node| running[node.rows.end] - running[node.rows.start];
        self.nodes.iter().map(sum).collect()
    }

    /// Node indices, each before its children, and siblings in the order of `key`.
    pub fn walk<K: Ord>(&self, key: impl Fn(&Node) -> K) -> Vec<usize> {
        let (mut walked, mut pending) = (Vec::new(), vec![0]);
        while let Some(index) = pending.pop() {
            walked.push(index);
            let first = pending.len();
            pending.extend(&self.nodes[index].children);
            pending[first..].sort_by_key(|&child| std::cmp::Reverse(key(&self.nodes[child])));
        }
        walked
    }
}
