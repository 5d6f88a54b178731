//! A matrix as it is stored: its numbers by column, little-endian, in base 64.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Packed {
    rows: usize,
    numbers: String,
}

impl Packed {
    pub(crate) fn of(matrix: &DMatrix<f32>) -> Self {
        let bytes = Vec::from_iter(matrix.iter().flat_map(|number| number.to_le_bytes()));
        Self {
            rows: matrix.nrows(),
            numbers: STANDARD.encode(bytes),
        }
    }

    /// Nothing unless it has so many columns.
    pub(crate) fn unpack(&self, columns: usize) -> Option<DMatrix<f32>> {
        let bytes = STANDARD.decode(&self.numbers).ok()?;
        let (numbers, _) = bytes.as_chunks();
        if Some(numbers.len()) != self.rows.checked_mul(columns) {
            return None;
        }
        let numbers = numbers.iter().copied().map(f32::from_le_bytes);
        Some(DMatrix::from_iterator(self.rows, columns, numbers))
    }
}
