//! The number that ends a folded line, read exactly.

/// Counts are added up as whole numbers of this many decimal places.
pub const PLACES: u32 = 18;
pub const ONE: u128 = 10_u128.pow(PLACES);
pub const MOST: u128 = u64::MAX as u128 * ONE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// Times [`ONE`].
    Value(u128),
    Negative,
    TooLarge,
    /// Such as `1,234`, which is two different numbers in two countries.
    Ambiguous,
}

/// None if the word is no number at all.
pub fn parse(word: &str) -> Option<Count> {
    if let Ok(whole) = word.parse::<u64>() {
        return Some(Count::Value(u128::from(whole) * ONE));
    }
    if let Some(rest) = word.strip_prefix(['-', '\u{2212}']) {
        let is_zero = unsigned(rest)? == Count::Value(0);
        return Some(if is_zero {
            Count::Value(0)
        } else {
            Count::Negative
        });
    }
    unsigned(word.strip_prefix('+').unwrap_or(word))
}

fn unsigned(word: &str) -> Option<Count> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (number, exponent) = word.split_once(['e', 'E']).unwrap_or((word, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if !is_digits(whole) || !is_digits(fraction) || whole.len() + fraction.len() == 0 {
        let mut groups = word.split([',', '.', '\'', '_']);
        let is_grouped = groups.all(|group| !group.is_empty() && is_digits(group));
        return is_grouped.then_some(Count::Ambiguous);
    }
    let kept = whole.len() as i64 + i64::from(exponent.parse::<i16>().ok()?) + i64::from(PLACES);
    let digits = whole
        .bytes()
        .chain(fraction.bytes())
        .chain(std::iter::repeat(b'0'));
    let value = digits
        .take(kept.max(0) as usize)
        .try_fold(0_u128, |value, digit| {
            let value = value
                .checked_mul(10)?
                .checked_add(u128::from(digit - b'0'))?;
            (value <= MOST).then_some(value)
        });
    Some(value.map_or(Count::TooLarge, Count::Value))
}

/// The fewest decimal places that hold these values, without going finer than a float's 15 digits
/// of their total.
pub fn decimals(values: &[u128], total: u128) -> u32 {
    let mut decimals = 0;
    for value in values.iter().filter(|&value| value % ONE != 0) {
        while value % 10_u128.pow(PLACES - decimals) != 0 {
            decimals += 1;
        }
    }
    while decimals > 0 && total / 10_u128.pow(PLACES - decimals) > 10_u128.pow(15) {
        decimals -= 1;
    }
    decimals
}
