//! Lists of unsigned LEB128 numbers: seven bits a byte, lowest first, with the top bit set in all bytes but the last.
//!
//! A report decodes millions of them. Many columns have only one-byte numbers, which is the quick case.

pub fn write_varints(values: &[u64]) -> Vec<u8> {
    if values.iter().fold(0, |all, value| all | value) < 0x80 {
        return values.iter().map(|value| *value as u8).collect();
    }
    let mut bytes = Vec::with_capacity(3 * values.len());
    for mut value in values.iter().copied() {
        while value >= 0x80 {
            bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        bytes.push(value as u8);
    }
    bytes
}

/// Passes each number through `convert`. `None` if `bytes` holds fewer than `count` numbers.
pub fn read_varints(mut bytes: &[u8], count: usize, mut convert: impl FnMut(u64) -> u64) -> Option<Vec<u64>> {
    let first_bytes = bytes.get(..count)?;
    if first_bytes.is_ascii() {
        return Some(first_bytes.iter().map(|byte| convert(u64::from(*byte))).collect());
    }
    let mut values = vec![0; count];
    for value in &mut values {
        *value = convert(take_varint(&mut bytes)?);
    }
    Some(values)
}

#[inline]
fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_come_back() {
        let values: Vec<u64> = (0..64).flat_map(|bits| [(1 << bits) - 1, 1 << bits, 5]).collect();
        for count in 0..=values.len() {
            let bytes = write_varints(&values[..count]);
            assert_eq!(read_varints(&bytes, count, |value| value).as_deref(), Some(&values[..count]));
            assert_eq!(read_varints(&bytes, count + 1, |value| value), None);
        }
        assert_eq!(write_varints(&[300, 1]), [0xac, 0x02, 0x01]);
    }
}
