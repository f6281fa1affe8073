//! The flame graph screen: where its boxes go, moving among them, and drawing them.

use ratatui::{
    buffer::Buffer,
    crossterm::event::KeyCode,
    layout::Rect,
    style::{Color, Style},
};

use super::{
    scene::{Mark, Picture, Scene, Search},
    text::{fitted, put},
};
use crate::profile::{DisplayFrame, Role};

const ROOM_FOR_DETAILS: u16 = 60;

/// Boxes are remembered by the frames that lead to them, since each update has a new tree.
#[derive(Default)]
pub struct Flame {
    selected: Vec<Mark>,
    /// The box that fills the width.
    zoom: Vec<Mark>,
    /// The first visible depth and the width, when the graph was last drawn.
    scroll: usize,
    pub width: u16,
}

/// A node of the tree, and its columns.
#[derive(Clone, Copy)]
struct Brick {
    node: usize,
    left: u16,
    right: u16,
}

impl Picture<'_> {
    fn frame(&self, node: usize) -> Option<&DisplayFrame<'_>> {
        self.tree.nodes[node]
            .frame
            .map(|frame| self.view.frame(frame))
    }

    /// The root, and the nodes for as much of `path` as this update has.
    fn follow(&self, path: &[Mark]) -> Vec<usize> {
        let mut nodes = vec![0];
        for mark in path {
            let mut children = self.tree.nodes[nodes[nodes.len() - 1]].children.iter();
            match children.find(|&&child| self.frame(child).is_some_and(|frame| mark.is(frame))) {
                Some(&child) => nodes.push(child),
                None => break,
            }
        }
        nodes
    }

    fn path_to(&self, mut node: usize) -> Vec<Mark> {
        let mut parents = vec![0; self.tree.nodes.len()];
        for (parent, above) in self.tree.nodes.iter().enumerate() {
            above
                .children
                .iter()
                .for_each(|&child| parents[child] = parent);
        }
        let mut path = Vec::new();
        while let Some(frame) = self.frame(node) {
            path.push(Mark::of(frame));
            node = parents[node];
        }
        path.reverse();
        path
    }

    /// The boxes of each depth, left to right. Those under half a column wide may get none.
    fn lay_out(&self, zoom: &[Mark], width: u16) -> Vec<Vec<Brick>> {
        let (nodes, under) = (&self.tree.nodes, self.follow(zoom));
        let base = under[under.len() - 1];
        let full = |&node| {
            vec![Brick {
                node,
                left: 0,
                right: width,
            }]
        };
        let mut levels: Vec<_> = under.iter().map(full).collect();
        let scale = f64::from(width) / nodes[base].weight.max(1) as f64;
        let column = |weight: u64| (weight as f64 * scale).round() as u16;
        let mut pending = vec![(base, 0)];
        while !pending.is_empty() {
            let mut level = Vec::new();
            for (parent, mut start) in std::mem::take(&mut pending) {
                for &node in &nodes[parent].children {
                    let (left, right) = (column(start), column(start + nodes[node].weight));
                    if left < right {
                        level.push(Brick { node, left, right });
                        pending.push((node, start));
                    }
                    start += nodes[node].weight;
                }
            }
            levels.extend((!level.is_empty()).then_some(level));
        }
        levels
    }
}

/// The position of a box in the layout.
struct Cursor {
    depth: usize,
    /// Which of the boxes at that depth, from the left.
    place: usize,
}

impl Flame {
    /// Where the selected box is or, if it has gone, the nearest of its callers.
    fn cursor(&self, picture: &Picture, levels: &[Vec<Brick>]) -> Cursor {
        let path = picture.follow(&self.selected).into_iter().zip(levels);
        let places =
            path.map_while(|(node, level)| level.iter().position(|brick| brick.node == node));
        let (depth, place) = places.enumerate().last().unwrap_or_default();
        Cursor { depth, place }
    }

    /// Selects the widest box of a function.
    pub fn reveal(&mut self, function: Option<Mark>, scene: &Scene) {
        let picture = scene.picture();
        let name = function.as_ref().map(|function| function.frame().name);
        let has_the_name =
            |&node: &usize| picture.frame(node).map(|frame| &frame.name) == name.as_ref();
        self.select(
            (0..picture.tree.nodes.len())
                .find(has_the_name)
                .unwrap_or(0),
            picture,
        );
    }

    /// Selects the widest match, or with `next` the widest after the selected box.
    pub fn find(&mut self, search: &Search, next: bool, scene: &Scene) {
        let picture = scene.picture();
        let count = picture.tree.nodes.len();
        let selected = picture.follow(&self.selected).pop().unwrap_or(0);
        let from = if next { selected } else { 0 };
        let mut nodes = (from + 1..count).chain(0..=from);
        if let Some(node) =
            nodes.find(|&node| picture.frame(node).is_some_and(|frame| search.finds(frame)))
        {
            self.select(node, picture);
        }
    }

    /// Zooms in no further than it takes for the box to be seen.
    fn select(&mut self, node: usize, picture: &Picture) {
        self.selected = picture.path_to(node);
        let weight = |node: usize| picture.tree.nodes[node].weight;
        let widest = weight(node).saturating_mul(self.width.max(1).into());
        let depth = picture
            .follow(&self.selected)
            .partition_point(|&node| weight(node) > widest);
        (self.zoom, self.scroll) = (self.selected[..depth].to_vec(), 0);
    }

    pub fn zoom_in(&mut self, scene: &Scene) {
        self.go(KeyCode::Null, None, scene);
        self.zoom.clone_from(&self.selected);
    }

    /// Returns whether it was zoomed in.
    pub fn zoom_out(&mut self) -> bool {
        !std::mem::take(&mut self.zoom).is_empty()
    }

    /// Moves sideways for `code`, or `down` rows on the screen.
    pub fn go(&mut self, code: KeyCode, down: Option<isize>, scene: &Scene) {
        let picture = scene.picture();
        let levels = picture.lay_out(&self.zoom, self.width);
        let Cursor { depth, place } = self.cursor(picture, &levels);
        let place = match code {
            KeyCode::Left => place.saturating_sub(1),
            KeyCode::Right => (place + 1).min(levels[depth].len() - 1),
            _ => place,
        };
        let deeper = down.unwrap_or(0) * if scene.options.inverted { 1 } else { -1 };
        let wanted = depth.saturating_add_signed(deeper);
        let mut at = levels[depth][place];
        for level in levels.iter().take(wanted.saturating_add(1)).skip(depth + 1) {
            let children = level
                .iter()
                .filter(|brick| (at.left..at.right).contains(&brick.left));
            match children.max_by_key(|brick| picture.tree.nodes[brick.node].weight) {
                Some(&widest) => at = widest,
                None => break,
            }
        }
        self.selected = picture.path_to(at.node);
        self.selected.truncate(wanted);
    }

    /// Returns a line about the selected box.
    pub fn draw(
        &mut self,
        buffer: &mut Buffer,
        area: Rect,
        scene: &Scene,
        search: &Search,
        colour: bool,
    ) -> String {
        let (picture, height) = (scene.picture(), usize::from(area.height).max(1));
        let levels = picture.lay_out(&self.zoom, area.width);
        let Cursor { depth, place } = self.cursor(picture, &levels);
        let selected = levels[depth][place].node;
        // A few rows beyond the selection stay in sight, to show where it can go.
        let margin = (height / 4).min(3);
        let (least, most) = (
            (depth + margin + 1).saturating_sub(height),
            depth.saturating_sub(margin),
        );
        self.scroll = self
            .scroll
            .clamp(least, most)
            .min(levels.len().saturating_sub(height));

        let found: Vec<bool> = picture
            .view
            .frames
            .iter()
            .map(|frame| search.finds(frame))
            .collect();
        for (row, level) in (0..area.height).zip(&levels[self.scroll..]) {
            let y = if scene.options.inverted {
                area.top() + row
            } else {
                area.bottom() - 1 - row
            };
            for brick in level {
                let frame = picture.frame(brick.node);
                let is_found = picture.tree.nodes[brick.node]
                    .frame
                    .is_some_and(|frame| found[frame as usize]);
                let style = look(frame, brick.node == selected, is_found, colour);
                let width = brick.right - brick.left;
                let name = frame.map_or("all".into(), DisplayFrame::label);
                let name = if width > 3 {
                    fitted(&name, width - 1)
                } else {
                    String::new()
                };
                let (edge, fill) = if colour { ('▏', " ") } else { ('|', "-") };
                let text = format!("{edge}{name}{}", fill.repeat(width.into()));
                put(
                    buffer,
                    Rect::new(area.x + brick.left, y, width, 1),
                    &text,
                    style,
                );
            }
        }

        let node = &picture.tree.nodes[selected];
        let mut parts = vec![format!(
            "{:.1}% ({}), self {:.1}%",
            scene.share(node.weight),
            scene.profile.meta.measure.quantity(node.weight),
            scene.share(node.own)
        )];
        if !search.text.is_empty() {
            let rows = picture.view.rows.iter();
            let rows = rows.filter(|row| {
                picture
                    .view
                    .frames_of(row)
                    .iter()
                    .any(|&frame| found[frame as usize])
            });
            parts.push(format!(
                "{:.1}% matches",
                scene.share(rows.map(|row| row.amount.weight).sum())
            ));
        }
        if levels.len() > height {
            parts.push(format!("depth {depth} of {}", levels.len() - 1));
        }
        if !self.zoom.is_empty() {
            parts.push("zoomed".into());
        }
        if area.width < ROOM_FOR_DETAILS {
            parts = vec![format!("{:.1}%", scene.share(node.weight))];
        }
        format!(
            "{}: {}",
            parts.join(", "),
            picture
                .frame(selected)
                .map_or("all".into(), DisplayFrame::label)
        )
    }
}

/// The hues of the SVG, from the 256 colours that terminals share.
fn look(frame: Option<&DisplayFrame>, selected: bool, found: bool, colour: bool) -> Style {
    let shades = match frame.map_or(Role::Task, |frame| frame.role) {
        _ if !colour && selected => return Style::new().reversed().bold(),
        _ if !colour && found => return Style::new().bold().underlined(),
        _ if !colour => return Style::new(),
        _ if selected => {
            return Style::new()
                .fg(Color::Indexed(231))
                .bg(Color::Indexed(26))
                .bold();
        }
        _ if found => [207; 3],
        Role::User => [203, 209, 210],
        Role::Kernel => [214, 220, 221],
        Role::Inlined => [80, 116, 73],
        Role::Jit => [113, 114, 149],
        Role::Task => [187; 3],
        Role::Marker => [250; 3],
    };
    let shade = frame.map_or(0, |frame| crc32fast::hash(frame.name.as_bytes()) % 3);
    Style::new()
        .fg(Color::Indexed(16))
        .bg(Color::Indexed(shades[shade as usize]))
}
