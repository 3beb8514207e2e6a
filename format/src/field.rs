//! The values that only some events' samples have.

codes! {
    /// Each code is also the id of the field's column.
    Field {
        /// The address in memory that the sampled instruction touched.
        DataAddress = 8,
        /// For blocked time that is a sum of several waits: the nanoseconds over which they are spread.
        Span = 9,
    }
}

impl Field {
    pub const ALL: [Self; 2] = [Self::DataAddress, Self::Span];
}

/// One sample's fields. A value of zero means that the field is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fields([u64; Field::ALL.len()]);

impl Fields {
    #[inline]
    pub fn get(&self, field: Field) -> Option<u64> {
        let index = Field::ALL.iter().position(|known| *known == field)?;
        Some(self.0[index]).filter(|value| *value != 0)
    }

    #[inline]
    pub fn with(mut self, field: Field, value: u64) -> Self {
        if let Some(index) = Field::ALL.iter().position(|known| *known == field) {
            self.0[index] = value;
        }
        self
    }
}
