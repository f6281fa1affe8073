//! Drawing a call tree with inferno.
//!
//! inferno takes text, with every caller's name repeated on every line: hundreds of megabytes for a
//! compiler's profile. So it is given only the nodes wide enough to see, under their numbers, and
//! the names go into its drawing afterwards. That also lets each node have its own colour.

use std::{
    borrow::Cow,
    fmt::Write as _,
    io::{self, Write},
};

use inferno::flamegraph::{
    self, Direction, Options, TextTruncateDirection,
    color::{BackgroundColor, Color, PaletteMap},
    defaults,
};

use super::{footnotes, label::fitted};
use crate::{
    formats::safe::printable,
    profile::{Detail, Role, Tree, View, ViewOptions, percent},
};

/// A browser's time to open the graph follows the number of frames, so only frames of 3 pixels or
/// more may go beyond the budget.
const DETAIL: Detail = Detail {
    share: 0.0025,
    most: 150_000,
    budget: 15_000,
};

/// The characters that fit across inferno's picture until its script has measured the window.
const COLUMNS: f64 = 1200.0 / (defaults::FONT_SIZE as f64 * defaults::FONT_WIDTH);

/// Parts neighbours of one shade, and shows Search, which inferno all but hides. A graph taller than
/// the window opens at its roots, not at the blank above them, and its heading stays in sight.
const ADDITIONS: &str = r##"<style>
#search { opacity:0.6; }
#frames text:empty { display:none; }
#frames > g:not(:hover) > rect { stroke:rgba(0,0,0,0.2); stroke-width:0.4; }
</style>
<g id="heading"><rect width="100%" height="0" fill="#f8f8f8"/></g>
<script><![CDATA[
addEventListener("load", () => {
    const heading = document.getElementById("heading");
    heading.firstChild.setAttribute("height", 54);
    heading.append(...document.querySelectorAll("#title, #subtitle, #unzoom, #search"));
    addEventListener("scroll", () => heading.setAttribute("transform", `translate(0 ${scrollY})`));
    if (!inverted) scrollTo(0, document.documentElement.getBoundingClientRect().height);
});
]]></script>
"##;

/// These take the place of inferno's labelling and search.
const NAMES: &str = include_str!("../html/viewer/names.js");
const SCRIPT: &str = include_str!("script.js");

/// What is written under the title.
pub struct Caption {
    /// Phrases, which share one line.
    pub subtitle: Vec<String>,
    /// Each gets a line of its own, or several.
    pub footnotes: Vec<String>,
}

pub struct Look {
    pub colour: Color,
    /// What follows the name when the frame is pointed at.
    pub details: String,
}

pub struct Canvas<'a> {
    view: &'a View<'a>,
    pub tree: Tree,
}

impl<'a> Canvas<'a> {
    pub fn new(view: &'a View<'a>) -> Self {
        let tree = Tree::grow(view, DETAIL);
        Self { view, tree }
    }

    /// `look` is asked about each of the tree's nodes, by index.
    pub fn draw(
        &self,
        view_options: &ViewOptions,
        title: &str,
        Caption {
            mut subtitle,
            footnotes,
        }: Caption,
        look: impl Fn(usize) -> Look,
        to: &mut dyn Write,
    ) -> io::Result<()> {
        let (nodes, omitted) = (&self.tree.nodes, self.tree.widest_omitted);
        if omitted > 0 {
            let share = percent(omitted, nodes[0].weight).max(0.001);
            subtitle.push(format!("frames up to {share:.3}% are not drawn"));
        }
        let looks: Vec<Look> = (0..nodes.len()).map(look).collect();
        let mut palette = PaletteMap::default();
        palette.insert("", looks[0].colour);
        for (index, look) in looks.iter().enumerate() {
            palette.insert(index, look.colour);
        }
        let mut options = Options::default();
        options.title = printable(view_options.title.as_deref().unwrap_or(title)).into_owned();
        options.subtitle = Some(printable(&subtitle.join("; ")).into_owned());
        options.palette_map = Some(&mut palette);
        options.bgcolors = Some(BackgroundColor::Grey);
        options.text_truncate_direction = TextTruncateDirection::Right;
        options.min_width = 0.0;
        // The one mode in which inferno keeps the order of its lines, though from last to first.
        options.flame_chart = true;
        if view_options.inverted {
            options.direction = Direction::Inverted;
        }
        let footnotes = footnotes::wrapped(&footnotes);
        let mut drawing = Vec::new();
        flamegraph::from_lines(
            &mut options,
            self.lines(footnotes.len()).lines().rev(),
            &mut drawing,
        )?;
        let drawing = String::from_utf8(drawing).map_err(io::Error::other)?;
        let rest = self.name_frames(&drawing, &looks, to)?;
        let footnotes = footnotes::drawn(&footnotes, view_options.inverted);
        // An SVG can hold no modules.
        let script = format!("{}{SCRIPT}", NAMES.replace("export function", "function"));
        let script = format!("<script><![CDATA[\n{script}]]></script>");
        writeln!(to, "{rest}\n{ADDITIONS}{script}\n{footnotes}</svg>")
    }

    /// The tree as folded stacks of node numbers, siblings in the order of their names. Frames that
    /// are numbered past the last node are never drawn, and make room for `blank_rows` of text.
    fn lines(&self, blank_rows: usize) -> String {
        let nodes = &self.tree.nodes;
        let deepest = (0..nodes.len()).max_by_key(|&index| nodes[index].depth);
        let padding = format!(";{}", nodes.len()).repeat(blank_rows);
        let walk = self
            .tree
            .walk(|node| node.frame.map(|frame| self.view.frame(frame)));
        let (mut lines, mut path, mut ends) = (String::new(), String::new(), vec![0]);
        for index in walk {
            let node = &nodes[index];
            if index > 0 {
                ends.truncate(node.depth);
                path.truncate(ends[node.depth - 1]);
                let _ = write!(path, "{}{index}", if node.depth > 1 { ";" } else { "" });
                ends.push(path.len());
            }
            let children = node.children.iter().map(|&child| nodes[child].weight);
            let rest = children.fold(node.weight, u64::saturating_sub);
            let padding = if Some(index) == deepest { &padding } else { "" };
            // inferno has no way to leave part of the root bare, and refuses an empty profile. A
            // frame numbered past the last node fills the place.
            if index == 0 && (rest > 0 || node.weight == 0) {
                let _ = writeln!(lines, "{}{padding} {}", nodes.len(), rest.max(1));
            } else if rest > 0 {
                let _ = writeln!(lines, "{path}{padding} {rest}");
            }
        }
        lines
    }

    /// Copies the drawing, putting names for numbers. Returns what is left before its closing tag.
    fn name_frames<'d>(
        &self,
        drawing: &'d str,
        looks: &[Look],
        to: &mut dyn Write,
    ) -> io::Result<&'d str> {
        let unexpected = || io::Error::other("inferno drew a frame in an unexpected way");
        let (mut copied, total) = (0, self.tree.nodes[0].weight);
        for start in memchr::memmem::find_iter(drawing.as_bytes(), "<g><title>") {
            to.write_all(&drawing.as_bytes()[copied..start])?;
            let frame = Drawn::parse(&drawing[start..]).ok_or_else(unexpected)?;
            copied = start + frame.length;
            let Some(node) = self.tree.nodes.get(frame.number) else {
                continue;
            };
            let (name, role) = match node.frame.map(|frame| self.view.frame(frame)) {
                Some(frame) => (printable(&frame.name), frame.role),
                None if total == 0 => ("no samples".into(), Role::Task),
                None => ("all".into(), Role::Task),
            };
            let role = match role {
                Role::Kernel => "; kernel",
                Role::Inlined => "; inlined",
                Role::Jit => "; JIT",
                Role::Task | Role::User | Role::Marker => "",
            };
            let share = node.weight.max(1) as f64 / total.max(1) as f64;
            let label = match (COLUMNS * share) as usize {
                0..3 => "".into(),
                room => fitted(&name, room),
            };
            // inferno's script takes the name to end at the last opening bracket.
            let details = printable(&looks[frame.number].details).replace('(', "[");
            let details = details.replace(')', "]");
            let [name, details, label] = [&*name, &details, &label].map(escaped);
            let shapes = frame.shapes;
            writeln!(
                to,
                "<g><title>{name} ({details}{role})</title>{shapes}{label}</text></g>"
            )?;
        }
        drawing[copied..]
            .strip_suffix("</svg>")
            .ok_or_else(unexpected)
    }
}

/// `<g><title>NUMBER (...)</title><rect .../><text ...>LABEL</text></g>`
struct Drawn<'a> {
    number: usize,
    /// From the rectangle up to the label.
    shapes: &'a str,
    length: usize,
}

impl<'a> Drawn<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (number, rest) = text.strip_prefix("<g><title>")?.split_once(' ')?;
        let mut tag_ends = memchr::memchr_iter(b'>', rest.as_bytes()).map(|at| at + 1);
        let (title, label, end) = (tag_ends.next()?, tag_ends.nth(1)?, tag_ends.nth(1)?);
        rest[..end].ends_with("</text></g>").then_some(Self {
            number: if number == "all" {
                0
            } else {
                number.parse().ok()?
            },
            shapes: &rest[title..label],
            length: text.len() - rest.len() + end,
        })
    }
}

pub fn escaped(text: &str) -> Cow<'_, str> {
    let mut found = memchr::memchr3_iter(b'&', b'<', b'>', text.as_bytes()).peekable();
    if found.peek().is_none() {
        return text.into();
    }
    let (mut safe, mut copied) = (String::with_capacity(text.len() + 32), 0);
    for at in found {
        safe += &text[copied..at];
        safe += match text.as_bytes()[at] {
            b'&' => "&amp;",
            b'<' => "&lt;",
            _ => "&gt;",
        };
        copied = at + 1;
    }
    (safe + &text[copied..]).into()
}
