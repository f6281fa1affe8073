//! Columns of numbers, as varints: the bulk of a page's data. `viewer/data.js` reads them.

use prost::encoding::encode_varint;

#[derive(Default)]
pub struct Column {
    count: u64,
    bytes: Vec<u8>,
}

impl Column {
    pub fn push(&mut self, number: u64) {
        self.count += 1;
        encode_varint(number, &mut self.bytes);
    }

    /// The count, and then the numbers.
    pub fn encoded(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.bytes.len() + 10);
        encode_varint(self.count, &mut bytes);
        bytes.extend(&self.bytes);
        bytes
    }
}

/// Adds a number to each of the columns.
pub fn push_each<const N: usize>(columns: &mut [Column; N], numbers: [u64; N]) {
    for (column, number) in columns.iter_mut().zip(numbers) {
        column.push(number);
    }
}
