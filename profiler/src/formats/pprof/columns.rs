//! Which of a file's sample types are read, and what becomes of negative values.

use anyhow::{Result, bail};
use prost::Message;
use rustc_hash::FxHashMap;

use super::{
    code::{File, damaged},
    messages as pb,
};
use crate::formats::input::limits::Budget;

/// What each of a sample's values is, by its place in the sample.
pub struct Columns {
    pub weight: usize,
    pub samples: Option<usize>,
    /// The values that the profile keeps, `weight` among them.
    pub kept: Vec<usize>,
    /// Whether `weight` is the file's default, which is the one that its measure and timeline are of.
    pub is_default: bool,
    /// Whether any weight is negative.
    has_decreases: bool,
}

/// The signs of the values in one column.
#[derive(Clone, Copy, Default)]
struct Signs {
    positive: bool,
    negative: bool,
}

fn signs(mut samples: &[u8], columns: usize) -> Vec<Signs> {
    let (mut signs, mut sample) = (vec![Signs::default(); columns], pb::SampleValues::default());
    while !samples.is_empty() && sample.merge_length_delimited(&mut samples).is_ok() {
        for (signs, value) in signs.iter_mut().zip(sample.values.drain(..)) {
            signs.positive |= value > 0;
            signs.negative |= value < 0;
        }
    }
    signs
}

impl Columns {
    pub fn choose(
        file: &File,
        event: Option<&str>,
        samples: &[u8],
        remarks: &mut Vec<String>,
    ) -> Result<Self> {
        let types = file.tables.sample_types.iter().take(1000);
        let names: Vec<&str> = types
            .map(|kind| file.string(kind.name))
            .collect::<Result<_>>()?;
        let last = names
            .len()
            .checked_sub(1)
            .ok_or_else(|| damaged("it has no sample type"))?;
        let find = |name| names.iter().position(|known| *known == name);
        let default = find(file.string(file.tables.default_sample_type)?).unwrap_or(last);
        let counts = find("samples").or(find("sample"));
        let signs = signs(samples, names.len());
        let is_used = |&column: &usize| signs[column].positive || signs[column].negative;
        let weight = match event.map(|event| (event, find(event))) {
            None if is_used(&default) || file.saved_measure().is_some() => default,
            None => (0..=last).rfind(is_used).unwrap_or(default),
            Some((_, Some(column))) => column,
            Some((name, None)) => bail!(
                "no sample type is named {name}. The file has {}",
                names.join(", ")
            ),
        };
        let others = names
            .iter()
            .filter(|name| !["samples", names[weight]].contains(name));
        let others = others.copied().collect::<Vec<_>>().join(", ");
        if event.is_none() && !others.is_empty() {
            let mut remark = format!("took {}, and left {others}", names[weight]);
            if weight != default {
                remark += &format!(". The default, {}, is 0 throughout", names[default]);
            }
            remarks.push(remark + ". --event picks another");
        }
        // The model has no negative values, and only the selected ones are worth setting off.
        let is_kept =
            |&column: &usize| column == weight || Some(column) != counts && !signs[column].negative;
        Ok(Self {
            weight,
            samples: counts.filter(|&column| !signs[column].negative && !signs[weight].negative),
            kept: (0..=last).filter(is_kept).collect(),
            is_default: weight == default,
            has_decreases: signs[weight].negative,
        })
    }
}

/// The negative weights of a difference of profiles, by their stacks' location ids.
#[derive(Default)]
pub struct Decreases(FxHashMap<Vec<u64>, u64>);

impl Decreases {
    pub fn of(mut samples: &[u8], columns: &Columns, budget: &mut Budget) -> Result<Self> {
        let mut decreases = Self::default();
        while columns.has_decreases && !samples.is_empty() {
            let sample = pb::Sample::decode_length_delimited(&mut samples).map_err(damaged)?;
            if let Some(&weight @ ..0) = sample.values.get(columns.weight) {
                budget.entry(8 * sample.locations.len())?;
                let sum = decreases.0.entry(sample.locations).or_default();
                *sum = sum.saturating_add(weight.unsigned_abs());
            }
        }
        Ok(decreases)
    }

    /// What is left of a sample's weight, once its stack's decreases are set against it.
    pub fn net(&mut self, locations: &[u64], weight: u64) -> u64 {
        let Some(decrease) = self.0.get_mut(locations) else {
            return weight;
        };
        let both = weight.min(*decrease);
        *decrease -= both;
        weight - both
    }

    /// The decreases that no growth made up for.
    pub fn remaining(&self) -> u64 {
        self.0
            .values()
            .fold(0, |sum, &decrease| decrease.saturating_add(sum))
    }
}
