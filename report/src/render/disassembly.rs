//! Machine code as text.

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter};
use precord_format::Arch;
use yaxpeax_arch::{Decoder as _, U8Reader};

/// Returns each instruction's size in bytes and its text. `None` if there is no decoder for the architecture.
pub fn instructions(arch: Arch, code: &[u8], address: u64) -> Option<Vec<(usize, String)>> {
    match arch {
        Arch::X86_64 | Arch::X86 => {
            let mut formatter = GasFormatter::new();
            let options = formatter.options_mut();
            options.set_first_operand_char_index(7);
            options.set_uppercase_hex(false);
            options.set_branch_leading_zeros(false);
            let decoder = Decoder::with_ip(
                if arch == Arch::X86 { 32 } else { 64 },
                code,
                address,
                DecoderOptions::NONE,
            );
            let instruction = |instruction: iced_x86::Instruction| {
                let mut text = String::new();
                formatter.format(&instruction, &mut text);
                (instruction.len(), text)
            };
            Some(decoder.into_iter().map(instruction).collect())
        }
        Arch::Aarch64 => {
            let decoder = yaxpeax_arm::armv8::a64::InstDecoder::default();
            let text = |word: &[u8; 4]| match decoder.decode(&mut U8Reader::new(word)) {
                Ok(instruction) => instruction.to_string(),
                Err(_) => format!(".inst {:#010x}", u32::from_le_bytes(*word)),
            };
            Some(code.as_chunks().0.iter().map(|word| (4, text(word))).collect())
        }
        Arch::Arm | Arch::Other => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_architectures_are_read() {
        let x86 = instructions(Arch::X86_64, &[0x48, 0x0f, 0xaf, 0xc1, 0x75, 0xfa], 0x1000).unwrap();
        assert_eq!(x86, [(4, "imul   %rcx,%rax".into()), (2, "jne    0x1000".into())]);
        assert_eq!(instructions(Arch::Aarch64, &[0xc0, 0x03, 0x5f, 0xd6], 0).unwrap(), [(4, "ret".into())]);
    }
}
