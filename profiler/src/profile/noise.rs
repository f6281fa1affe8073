//! How far the means of two sets of runs may differ by chance.

use std::f64::consts::FRAC_2_PI;

/// With this many degrees of freedom, Student's distribution is close to the normal one, and a little wider.
pub const NORMAL: usize = 200;

/// The value that Student's t exceeds with this chance.
pub fn critical_value(chance: f64, freedom: usize) -> f64 {
    // The angle's range is finite, which t's is not.
    let (mut low, mut high) = (0.0, std::f64::consts::FRAC_PI_2);
    let freedom = freedom.clamp(1, NORMAL);
    for _ in 0..28 {
        let angle = f64::midpoint(low, high);
        match (1.0 - central_area(angle, freedom)) / 2.0 > chance {
            true => low = angle,
            false => high = angle,
        }
    }
    high.tan() * (freedom as f64).sqrt()
}

/// The chance that |t| is below `tan(angle) * sqrt(freedom)`, which is a finite series.
fn central_area(angle: f64, freedom: usize) -> f64 {
    let (sine, cosine) = angle.sin_cos();
    let is_odd = freedom % 2 == 1;
    let (mut sum, mut term) = (0.0, if is_odd { cosine } else { 1.0 });
    for power in (freedom % 2..freedom - 1).step_by(2) {
        sum += term;
        term *= cosine * cosine * (power + 1) as f64 / (power + 2) as f64;
    }
    match is_odd {
        true => FRAC_2_PI * (angle + sine * sum),
        false => sine * sum,
    }
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// The standard error of the difference of the means, or 0 with one run a side.
///
/// The sides' spreads are pooled: they are equal if nothing changed, and one side may be one run.
pub fn standard_error(sides: &[Vec<f64>; 2]) -> f64 {
    let squares = |values: &Vec<f64>| {
        let mean = mean(values);
        let squares = values.iter().map(|value| (value - mean).powi(2));
        squares.sum::<f64>()
    };
    let [before, after] = sides.each_ref().map(|values| values.len() as f64);
    let variance = sides.iter().map(squares).sum::<f64>() / (before + after - 2.0).max(1.0);
    (variance * (1.0 / before + 1.0 / after)).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_values_are_those_of_the_tables() {
        for (chance, freedom, expected) in [
            (0.005, 1, 63.657),
            (0.005, 2, 9.925),
            (0.025, 3, 3.182),
            (0.005, 8, 3.355),
            (0.0005, 19, 3.883),
            (0.005, NORMAL, 2.601),
        ] {
            let found = critical_value(chance, freedom);
            assert!((found - expected).abs() < 0.001, "{freedom}: {found}");
        }
    }
}
