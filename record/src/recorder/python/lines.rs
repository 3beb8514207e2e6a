//! A code object's table of line numbers.

/// Pairs of the offset in bytes at which a range of bytecode ends, and its line. Line 0 means none.
#[derive(Default)]
pub struct Lines(Vec<(u32, u32)>);

impl Lines {
    /// Python 3.10's table: a byte for the length of each range, and a byte for the change of line.
    pub fn from_pairs(table: &[u8], first_line: u32) -> Self {
        const NO_LINE: i8 = -128;
        let (mut lines, mut line) = (Self::default(), first_line);
        for &[length, change] in table.as_chunks().0 {
            if change as i8 == NO_LINE {
                lines.append(length.into(), 0);
            } else {
                line = line.wrapping_add_signed((change as i8).into());
                lines.append(length.into(), line);
            }
        }
        lines
    }

    /// The table of locations of 3.11 and later. Only the first byte of an entry has its top bit set. That byte also
    /// holds the entry's form in four bits, and the number of instructions less one in three.
    pub fn from_locations(table: &[u8], first_line: u32) -> Self {
        let (mut lines, mut line) = (Self::default(), first_line);
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let (form, length) = (entry[0] >> 3 & 15, 2 * (u32::from(entry[0] & 7) + 1));
            let change = match form {
                10..=12 => i32::from(form - 10),
                13 | 14 => signed_varint(&entry[1..]),
                _ => 0,
            };
            line = line.wrapping_add_signed(change);
            lines.append(length, if form == 15 { 0 } else { line });
        }
        lines
    }

    fn append(&mut self, length: u32, line: u32) {
        match self.0.last_mut() {
            Some((end, last_line)) if *last_line == line => *end = end.saturating_add(length),
            last => {
                let start = last.map_or(0, |(end, _)| *end);
                self.0.push((start.saturating_add(length), line));
            }
        }
    }

    pub fn at(&self, offset: u64) -> u32 {
        let index = self.0.partition_point(|(end, _)| u64::from(*end) <= offset);
        self.0.get(index).map_or(0, |(_, line)| *line)
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

/// Six bits a byte, lowest first. Bit 6 says that more follow. The value's lowest bit is its sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let mut value = 0u32;
    for (byte, shift) in bytes.iter().zip((0..32).step_by(6)) {
        value |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 1 { -((value >> 1) as i32) } else { (value >> 1) as i32 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_formats_give_each_instruction_its_line() {
        let pairs = Lines::from_pairs(&[4, 1, 0, 127, 2, 3, 2, 0x80, 6, 0xfe], 10);
        assert_eq!([0, 3, 4, 6, 8, 13, 14].map(|offset| pairs.at(offset)), [11, 11, 141, 0, 139, 139, 0]);

        // The same line; the next line, for two instructions; no line; 100 lines on; 3 lines back.
        let table = [0x80, 0x01, 0xd9, 4, 9, 0xf8, 0xf0, 0x48, 0x03, 0, 1, 1, 0xe8, 0x07];
        let locations = Lines::from_locations(&table, 10);
        assert_eq!([0, 2, 4, 6, 8, 10, 12].map(|offset| locations.at(offset)), [10, 11, 11, 0, 111, 108, 0]);
    }
}
