//! A cursor over bytes that may be cut short.

/// Little-endian fields, taken from the front. `None` means that the bytes ran out.
#[derive(Clone, Copy, Debug)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*array)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A field that is there only if `present`; zero otherwise.
    pub fn u64_if(&mut self, present: bool) -> Option<u64> {
        if present { self.u64() } else { Some(0) }
    }

    pub fn words(&mut self, count: u64) -> Option<Vec<u64>> {
        Some(self.each_word(count)?.collect())
    }

    pub fn each_word(&mut self, count: u64) -> Option<impl Iterator<Item = u64> + use<'a>> {
        let words = self.take(count.checked_mul(8)?)?.as_chunks().0;
        Some(words.iter().copied().map(u64::from_le_bytes))
    }

    /// Takes a string and the NUL that ends it.
    pub fn take_c_string(&mut self) -> Option<&'a [u8]> {
        let string = self.c_string();
        self.take(string.len() as u64 + 1).map(|_| string)
    }

    /// What remains, up to the first NUL.
    pub fn c_string(self) -> &'a [u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}
