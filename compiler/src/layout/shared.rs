//! How a tile lies in shared memory.

/// Rows that share one swizzle pattern.
const SWIZZLE_ROWS: u32 = 8;

/// The last axis is cut into panels, stored one after another, each with all rows; leading axes count rows.
/// A swizzled panel has the pattern that TMA writes and the matrix units read, which keeps eight rows off each other's banks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SharedLayout {
    pub shape: Vec<u32>,
    pub element_bytes: u32,
    pub panel_bytes: u32,
    pub swizzled: bool,
}

impl SharedLayout {
    /// Row-major.
    pub fn plain(shape: &[u32], element_bytes: u32) -> Self {
        let panel_bytes = shape.last().unwrap_or(&1) * element_bytes;
        Self { shape: shape.to_vec(), element_bytes, panel_bytes, swizzled: false }
    }

    /// The widest swizzle whose panels divide `width` elements, or else row-major.
    pub fn swizzled(shape: &[u32], element_bytes: u32, width: u32) -> Self {
        let plain = Self::plain(shape, element_bytes);
        match [128, 64, 32].into_iter().find(|&bytes| (width * element_bytes).is_multiple_of(bytes)) {
            Some(panel_bytes) if plain.rows().is_multiple_of(SWIZZLE_ROWS) => {
                Self { panel_bytes, swizzled: true, ..plain }
            }
            _ => plain,
        }
    }

    pub fn rows(&self) -> u32 {
        self.shape.iter().rev().skip(1).product()
    }

    pub fn bytes(&self) -> u32 {
        self.shape.iter().product::<u32>() * self.element_bytes
    }

    pub fn panel_elements(&self) -> u32 {
        self.panel_bytes / self.element_bytes
    }

    /// The bits of an offset that the swizzle may flip, by those three places above them.
    pub fn swizzle_mask(&self) -> u32 {
        if self.swizzled { self.panel_bytes - 16 } else { 0 }
    }

    /// The row, and the byte within it.
    pub fn locate(&self, at: &[u32]) -> (u32, u32) {
        let Some((column, leading)) = at.split_last() else { return (0, 0) };
        (leading.iter().zip(&self.shape).fold(0, |row, (at, extent)| row * extent + at), column * self.element_bytes)
    }

    /// The offset before swizzling, which is what a matrix descriptor or a copy names.
    pub fn linear_offset(&self, row: u32, byte: u32) -> u32 {
        (byte / self.panel_bytes * self.rows() + row) * self.panel_bytes + byte % self.panel_bytes
    }

    pub fn offset(&self, row: u32, byte: u32) -> u32 {
        let linear = self.linear_offset(row, byte);
        linear ^ (linear >> 3) & self.swizzle_mask()
    }

    /// The row and byte bits that take part in the swizzle. Offsets combine without carries if they share none of these.
    pub fn pattern_bits(&self) -> (u32, u32) {
        if self.swizzled { (SWIZZLE_ROWS - 1, self.panel_bytes - 1) } else { (0, 0) }
    }
}
