//! The lint that keeps `profiler/src` in the layers of `docs/architecture.md`.

mod imports;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use anyhow::{Result, ensure};

use self::imports::{Crate, Import, ReadFile, Target};
use crate::shell::workspace;

/// The modules in one folder, each of which may import only those that follow it.
struct Order {
    folder: &'static [&'static str],
    layers: &'static [&'static str],
}

const TOP: Order = Order {
    folder: &[],
    layers: &[
        "commands", "output", "capture", "stacks", "formats", "profile", "sys",
    ],
};
const STACKS: Order = Order {
    folder: &["stacks"],
    layers: &[
        "recorded", "pipeline", "runtime", "symbols", "unwind", "process", "binary",
    ],
};

/// The modules in `commands` that any subcommand may import.
const SHARED_BY_COMMANDS: [&str; 2] = ["flags", "exit"];

/// A crate, with its companions such as `clap_complete`, and the lowest layer that may use it.
struct Confined {
    name: &'static str,
    lowest: &'static str,
}

const CONFINED: [Confined; 3] = [
    Confined {
        name: "clap",
        lowest: "commands",
    },
    Confined {
        name: "aya",
        lowest: "capture",
    },
    Confined {
        name: "tokio",
        lowest: "capture",
    },
];

impl Order {
    fn rank(&self, layer: &str) -> Option<usize> {
        self.layers.iter().position(|&known| known == layer)
    }
}

pub fn check() -> Result<()> {
    let source = workspace().join("profiler/src");
    let faults = faults(&|file| fs::read_to_string(source.join(file)).ok())?;
    for fault in &faults {
        eprintln!("profiler/src/{fault}");
    }
    ensure!(
        faults.is_empty(),
        "the layers are broken in {} places",
        faults.len()
    );
    Ok(())
}

/// An import, seen as one between two children of the same module.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge<'a> {
    parent: &'a [String],
    from: &'a str,
    to: &'a str,
}

impl<'a> Edge<'a> {
    /// None if one of the modules holds the other.
    fn between(from: &'a [String], to: &'a [String]) -> Option<Self> {
        let fork = from.iter().zip(to).position(|(from, to)| from != to)?;
        Some(Self {
            parent: &from[..fork],
            from: &from[fork],
            to: &to[fork],
        })
    }

    fn fault(self) -> Option<String> {
        let Self { parent, from, to } = self;
        if parent == ["commands"] && !SHARED_BY_COMMANDS.contains(&to) {
            return Some(format!("{from} imports the subcommand {to}"));
        }
        let order = [TOP, STACKS]
            .into_iter()
            .find(|order| order.folder == parent)?;
        (order.rank(to)? < order.rank(from)?)
            .then(|| format!("{from} imports {to}, which is above it"))
    }

    /// Whether `edges` lead from this one's end back to its start.
    fn is_in_cycle(self, edges: &[Self]) -> bool {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![self.to]);
        while let Some(folder) = pending.pop() {
            if seen.insert(folder) {
                let onward = edges
                    .iter()
                    .filter(|edge| edge.parent == self.parent && edge.from == folder);
                pending.extend(onward.map(|edge| edge.to));
            }
        }
        seen.contains(self.from)
    }
}

/// Each fault, after the place where it is.
fn faults(read_file: ReadFile) -> Result<BTreeSet<String>> {
    let source = Crate::read(read_file)?;
    let mut faults = BTreeSet::new();
    for module in source.modules() {
        if let Some((name, parent)) = module.split_last()
            && [TOP, STACKS]
                .iter()
                .any(|order| order.folder == parent && order.rank(name).is_none())
        {
            let path = module.join("/");
            faults.insert(format!(
                "{path}: it is in no layer. xtask/src/layers lists them"
            ));
        }
    }

    let imports = source.imports();
    let mut between_folders = BTreeMap::new();
    for Import { from, to, place } in &imports {
        let fault = match to {
            Target::Other(name) => from.first().and_then(|layer| crate_fault(layer, name)),
            Target::Module(to) => Edge::between(from, to).and_then(|edge| {
                let (fault, depth) = (edge.fault(), edge.parent.len());
                if fault.is_none()
                    && source.is_folder(&from[..=depth])
                    && source.is_folder(&to[..=depth])
                {
                    between_folders.entry(edge).or_insert(place);
                }
                fault
            }),
        };
        faults.extend(fault.map(|fault| format!("{place}: {fault}")));
    }

    let edges: Vec<Edge> = between_folders.keys().copied().collect();
    for (edge, place) in between_folders {
        if edge.is_in_cycle(&edges) {
            let Edge { from, to, .. } = edge;
            faults.insert(format!(
                "{place}: {from} imports {to}, which leads back to it"
            ));
        }
    }
    Ok(faults)
}

fn crate_fault(layer: &str, name: &str) -> Option<String> {
    let family = name.split('_').next()?;
    let Confined { lowest, .. } = CONFINED.iter().find(|confined| confined.name == family)?;
    (TOP.rank(layer)? > TOP.rank(lowest)?).then(|| format!("{name} is not for use below {lowest}"))
}
