//! Each line's count, from the counts of a function's probes.
//!
//! A line runs each time control comes to it from another line, or goes round a loop within it.
//! That is the sum of the counts of its blocks, less the edges between them that close no loop.

use std::collections::BTreeMap;

use super::blocks::{Blocks, Edge};
use crate::stacks::symbols::SourceLine;

/// Each round works out the edges that the last one's results allow.
const ROUNDS: usize = 8;

impl Blocks {
    /// `hits` has a count for each of `probes`.
    pub fn counts(&self, hits: &[u64]) -> Vec<(&SourceLine, Option<u64>)> {
        let mut hits = hits.iter().copied();
        // For each line, its count in each of its blocks.
        let mut lines: BTreeMap<&SourceLine, BTreeMap<usize, u64>> = BTreeMap::new();
        let mut ends = Vec::new();
        for (index, block) in self.blocks.iter().enumerate() {
            let own: Vec<Option<u64>> = block
                .stretches
                .iter()
                .map(|stretch| stretch.probe.and_then(|_| hits.next()))
                .collect();
            let is_padding = block.incoming.is_empty()
                && block
                    .stretches
                    .iter()
                    .all(|stretch| stretch.lines.is_empty());
            // A stretch with no probe ran as often as its neighbour.
            let first = own
                .iter()
                .flatten()
                .next()
                .copied()
                .or(is_padding.then_some(0));
            let mut last = first;
            for (stretch, count) in block.stretches.iter().zip(own) {
                last = count.or(last);
                for line in &stretch.lines {
                    let blocks = lines.entry(line).or_default();
                    if let Some(count) = last {
                        let most = blocks.entry(index).or_default();
                        *most = count.max(*most);
                    }
                }
            }
            ends.push(Ends { first, last });
        }
        let flows = self.flows(&ends);
        lines
            .into_iter()
            .map(|(line, blocks)| (line, self.count_line(&blocks, &flows)))
            .collect()
    }

    /// How often each edge was taken, from what enters and leaves each block. An edge that cannot
    /// be worked out gets the most that it could be.
    fn flows(&self, ends: &[Ends]) -> Vec<u64> {
        let mut flows: Vec<Option<u64>> = vec![None; self.edges.len()];
        let mut solve = |edges: &[usize], total: Option<u64>| {
            let mut unknown = edges.iter().filter(|&&edge| flows[edge].is_none());
            if let (Some(&edge), None, Some(total)) = (unknown.next(), unknown.next(), total) {
                let known = edges.iter().filter_map(|&edge| flows[edge]).sum();
                flows[edge] = Some(total.saturating_sub(known));
            }
        };
        for _ in 0..ROUNDS {
            let blocks = self.blocks.iter().zip(ends);
            blocks
                .clone()
                .for_each(|(block, ends)| solve(&block.outgoing, ends.last));
            blocks
                .skip(1)
                .for_each(|(block, ends)| solve(&block.incoming, ends.first));
        }
        let or_most = |(flow, edge): (Option<u64>, &Edge)| {
            let bounds = [ends[edge.from].last, edge.to.and_then(|to| ends[to].first)];
            flow.or(bounds.into_iter().flatten().min()).unwrap_or(0)
        };
        flows.into_iter().zip(&self.edges).map(or_most).collect()
    }

    fn count_line(&self, counts: &BTreeMap<usize, u64>, flows: &[u64]) -> Option<u64> {
        let most = *counts.values().max()?;
        if counts.keys().any(|&block| self.blocks[block].is_switch) {
            return Some(most);
        }
        // A search in depth: an edge to a block on the path closes a loop.
        let (mut is_on_path, mut within) = (BTreeMap::new(), 0);
        for &root in counts.keys() {
            if is_on_path.contains_key(&root) {
                continue;
            }
            is_on_path.insert(root, true);
            let mut path = vec![(root, self.blocks[root].outgoing.iter())];
            while let Some((block, edges)) = path.last_mut() {
                let Some(&edge) = edges.next() else {
                    is_on_path.insert(*block, false);
                    path.pop();
                    continue;
                };
                let Some(to) = self.edges[edge].to.filter(|to| counts.contains_key(to)) else {
                    continue;
                };
                match is_on_path.get(&to) {
                    Some(true) => continue,
                    Some(false) => {}
                    None => {
                        is_on_path.insert(to, true);
                        path.push((to, self.blocks[to].outgoing.iter()));
                    }
                }
                within += flows[edge];
            }
        }
        Some(
            counts
                .values()
                .sum::<u64>()
                .saturating_sub(within)
                .max(most),
        )
    }
}

/// The counts at a block's two ends, which differ if a call in it did not return.
struct Ends {
    first: Option<u64>,
    last: Option<u64>,
}
