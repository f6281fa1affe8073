//! The number that ends a folded line. Whole numbers are exact, and fractions are floats until all
//! the counts are scaled to whole weights.

/// The finest scale: ten to this power still fits 64 bits.
const MAX_DECIMALS: u32 = 18;
/// A float is good for 15 digits, so fractions are scaled no further than to this total.
const MAX_SCALED_TOTAL: f64 = 1e15;

/// A count, or a sum of counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    whole: u64,
    fraction: f64,
    /// The most decimal places that were written.
    decimals: u32,
}

/// Why a number cannot be a count.
#[derive(Clone, Copy, Debug)]
pub enum BadCount {
    Negative,
    TooLarge,
    /// Such as `1,234`, which is two different numbers in two countries.
    Ambiguous,
}

impl Count {
    /// None if the word is no number at all.
    pub fn parse(word: &str) -> Option<Result<Self, BadCount>> {
        let Some(rest) = word.strip_prefix(['-', '\u{2212}']) else {
            return Self::unsigned(word.strip_prefix('+').unwrap_or(word));
        };
        Some(match Self::unsigned(rest)? {
            Ok(zero) if zero.as_float() == 0.0 => Ok(zero),
            _ => Err(BadCount::Negative),
        })
    }

    fn unsigned(word: &str) -> Option<Result<Self, BadCount>> {
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let (number, exponent) = word.split_once(['e', 'E']).unwrap_or((word, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if !is_digits(whole) || !is_digits(fraction) || whole.len() + fraction.len() == 0 {
            let mut groups = word.split([',', '.', '\'', '_']);
            let is_grouped = groups.all(|group| !group.is_empty() && is_digits(group));
            return is_grouped.then_some(Err(BadCount::Ambiguous));
        }
        let exponent = i64::from(exponent.parse::<i16>().ok()?);
        let places = fraction.trim_end_matches('0').len() as i64;
        if let (0, 0, Ok(whole)) = (exponent, places, whole.parse()) {
            return Some(Ok(Self {
                whole,
                ..Self::default()
            }));
        }
        let value: f64 = word.parse().ok()?;
        if value >= u64::MAX as f64 {
            return Some(Err(BadCount::TooLarge));
        }
        Some(Ok(Self {
            whole: value as u64,
            fraction: value.fract(),
            decimals: (places - exponent).clamp(0, MAX_DECIMALS.into()) as u32,
        }))
    }

    /// None if the sum is more than 64 bits can hold.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let sum = Self {
            whole: self.whole.checked_add(other.whole)?,
            fraction: self.fraction + other.fraction,
            decimals: self.decimals.max(other.decimals),
        };
        // Rounding each stack's fractions can at most double them.
        sum.whole.checked_add((2.0 * sum.fraction) as u64)?;
        Some(sum)
    }

    fn as_float(self) -> f64 {
        self.whole as f64 + self.fraction
    }
}

/// Counts as whole numbers: each is its count times ten to the power of `decimals`.
pub struct Scaled {
    pub weights: Vec<u64>,
    pub decimals: u32,
}

/// Scales counts, whose sum must fit 64 bits, by the fewest decimal places that hold them.
pub fn scale(counts: &[Count]) -> Scaled {
    let total: f64 = counts.iter().map(|count| count.as_float()).sum();
    let mut decimals = counts.iter().map(|count| count.decimals).max().unwrap_or(0);
    while decimals > 0 && total * 10_u64.pow(decimals) as f64 > MAX_SCALED_TOTAL {
        decimals -= 1;
    }
    let factor = 10_u64.pow(decimals);
    let weight =
        |count: &Count| count.whole * factor + (count.fraction * factor as f64).round() as u64;
    let mut weights: Vec<u64> = counts.iter().map(weight).collect();
    while decimals > 0 && weights.iter().all(|weight| weight % 10 == 0) {
        weights.iter_mut().for_each(|weight| *weight /= 10);
        decimals -= 1;
    }
    Scaled { weights, decimals }
}
