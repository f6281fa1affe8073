//! A quantity over several runs: its mean and its spread.

use serde_json::{Value, json};

pub struct Series(pub Vec<f64>);

impl Series {
    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    /// The sample standard deviation.
    fn deviation(&self) -> Option<f64> {
        let mean = self.mean();
        let squares: f64 = self.0.iter().map(|value| (value - mean).powi(2)).sum();
        (self.0.len() > 1).then(|| (squares / (self.0.len() - 1) as f64).sqrt())
    }

    pub fn spread(&self) -> String {
        match self.deviation() {
            Some(deviation) if self.mean() > 0.0 => {
                format!("±{:.1}%", 100.0 * deviation / self.mean())
            }
            _ => String::new(),
        }
    }

    /// For a quantity with a unit, whose fractions matter.
    pub fn exact_json(&self) -> Value {
        json!({ "value": self.mean(), "stddev": self.deviation(), "runs": self.0 })
    }

    pub fn json(&self) -> Value {
        let values: Vec<u64> = self.0.iter().map(|&value| value as u64).collect();
        json!({
            "value": self.mean().round() as u64,
            "stddev": self.deviation(),
            "runs": values,
        })
    }
}
