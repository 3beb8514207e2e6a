//! The running kernel's names, from kallsyms.

use std::ops::Range;

use precord_elf::NameRequest;
use precord_format::{FileOffset, ModuleKind, NameProblem, NameSource, Names, Symbol};

use super::demangle::demangle;
use super::embed::{Embedder, Link, chunks_without_names};
use super::symtab::preference;

const KALLSYMS: &str = "/proc/kallsyms";

/// For a BPF program that was loaded during the recording, the module's path is this prefix and the program's name.
pub const BPF_PROGRAM: &[u8] = b"[bpf]/";

pub fn name_bpf_program(request: &NameRequest) -> Vec<Names> {
    let name = String::from_utf8_lossy(request.module.path.strip_prefix(BPF_PROGRAM).unwrap_or_default());
    let mut embedder = Embedder::new(request.id);
    for offset in &request.offsets {
        embedder.add(*offset, None, &[Link::without_line(&name)]);
    }
    embedder.finish(NameSource::KernelSymbols, "", NameProblem::Stripped, "")
}

struct Entry {
    address: u64,
    /// The letter that nm would print. `t` and `w` are code, and lower case is local.
    kind: u8,
    /// A range of `KernelSymbols::text`: the symbol's name and, for a symbol of a module, a tab and `[module]`.
    text: Range<usize>,
}

pub struct KernelSymbols {
    text: String,
    /// Sorted by address. Data symbols are included, because they mark where the preceding function ends.
    entries: Vec<Entry>,
    /// The code of the kernel itself, without modules: `_stext` to `_etext`.
    core: Range<u64>,
}

impl KernelSymbols {
    pub fn of_running_kernel() -> Self {
        Self::parse(std::fs::read_to_string(KALLSYMS).unwrap_or_default())
    }

    fn parse(text: String) -> Self {
        let mut entries = Vec::new();
        let mut core = 0..0;
        let mut start = 0;
        for line in text.split_terminator('\n') {
            if let Some((address, rest)) = line.split_once(' ')
                && let (Ok(address @ 1..), [kind, b' ', name @ ..]) =
                    (u64::from_str_radix(address, 16), rest.as_bytes())
            {
                match name {
                    b"_stext" => core.start = address,
                    b"_etext" => core.end = address,
                    _ => {}
                }
                entries.push(Entry {
                    address,
                    kind: *kind,
                    text: start + line.len() - name.len()..start + line.len(),
                });
            }
            start += line.len() + 1;
        }
        entries.sort_by_key(|entry| entry.address);
        Self { text, entries, core }
    }

    /// Returns (symbol name, module name). The module name is empty for the kernel itself.
    fn names(&self, entry: &Entry) -> (&str, &str) {
        let text = &self.text[entry.text.clone()];
        text.split_once('\t').unwrap_or((text, ""))
    }

    fn find(&self, address: u64, module: &str) -> Option<(Range<u64>, &str)> {
        let (before, after) =
            self.entries.split_at(self.entries.partition_point(|entry| entry.address <= address));
        let start = before.last()?.address;
        let aliases = before.iter().rev().take_while(|entry| entry.address == start);
        let code = aliases.filter(|entry| b"tTwW".contains(&entry.kind) && self.names(entry).1 == module);
        let best = code.min_by_key(|entry| preference(self.names(entry).0.as_bytes(), entry.kind == b't'))?;
        Some((
            start..after.first().map_or(address.saturating_add(1), |next| next.address),
            self.names(best).0,
        ))
    }

    pub fn name(&self, request: &NameRequest) -> Vec<Names> {
        let module = &request.module;
        let is_core = module.kind == ModuleKind::Kernel;
        if self.core.start == 0 || module.base == 0 {
            return chunks_without_names(request.id, &request.offsets, NameProblem::KernelRestricted, "");
        }
        let module_name = if is_core { "".into() } else { String::from_utf8_lossy(&module.path) };
        // KASLR may have moved the kernel since the recording, so use its current base. Modules are looked up only for
        // a recording from this boot, so their recorded base is still right.
        let base = if is_core { self.core.start } else { module.base };
        let mut embedder = Embedder::new(request.id);
        for &offset in &request.offsets {
            let address = base.wrapping_add(offset.0);
            // Outside `_stext` to `_etext` lies generated code, such as seccomp filters, that kallsyms does not list.
            let is_listed = !is_core || self.core.contains(&address);
            match self.find(address, &module_name).filter(|(range, _)| is_listed && range.start >= base) {
                Some((range, name)) => {
                    let symbol =
                        Symbol { start: FileOffset(range.start - base), size: range.end - range.start };
                    embedder.add(offset, Some(symbol), &[Link::without_line(&demangle(name.as_bytes()))]);
                }
                None => embedder.add(offset, None, &[]),
            }
        }
        embedder.finish(NameSource::KernelSymbols, KALLSYMS, NameProblem::Stripped, "")
    }
}

#[cfg(test)]
mod tests {
    use precord_elf::Contents;
    use precord_format::{Module, ModuleId};

    use super::*;

    const LISTING: &str = "1000 T _stext\n1000 T start\n1100 t helper.isra.0\n1200 T _etext\n1300 D table\n\
                           5000 t probe\t[disk]\n5100 d state\t[disk]\n9000 t bpf_prog_1_count\t[bpf]\n";

    fn names(
        listing: &str,
        kind: ModuleKind,
        path: &str,
        base: u64,
        offsets: &[u64],
    ) -> (Vec<String>, Option<NameProblem>) {
        let module = Module { base, ..Module::new(kind, path) };
        let offsets = offsets.iter().copied().map(FileOffset).collect();
        let request =
            NameRequest { id: ModuleId(0), module, contents: Contents::RunningKernel, root: None, offsets };
        let names = KernelSymbols::parse(listing.into()).name(&request).remove(0);
        let name = |address| {
            names.chain(address).first().map_or("-", |location| names.string(location.function)).to_owned()
        };
        (names.addresses.iter().map(name).collect(), names.problem)
    }

    #[test]
    fn an_address_is_named_only_by_code_of_its_own_module() {
        let offsets = [0x10, 0x110, 0x310, 0x4010, 0x8100];
        assert_eq!(
            names(LISTING, ModuleKind::Kernel, "[kernel]", 0x7000, &offsets).0,
            ["start", "helper", "-", "-", "-"]
        );
        assert_eq!(
            names(LISTING, ModuleKind::KernelModule, "[disk]", 0x5000, &[0x10, 0x110]).0,
            ["probe", "-"]
        );
        assert_eq!(names(LISTING, ModuleKind::KernelModule, "[net]", 0x5000, &[0x10]).0, ["-"]);
        assert_eq!(
            names(LISTING, ModuleKind::KernelModule, "[bpf]", 0x9000, &[0x10]).0,
            ["bpf_prog_1_count"]
        );
        assert_eq!(names(LISTING, ModuleKind::KernelModule, "[bpf]", 0x9100, &[0x10]).0, ["-"]);
    }

    #[test]
    fn hidden_addresses_give_a_reason_and_no_names() {
        let hidden = names("0000 T _stext\n0000 T start\n", ModuleKind::Kernel, "[kernel]", 0, &[0x10]);
        assert_eq!(hidden, (vec!["-".to_owned()], Some(NameProblem::KernelRestricted)));
    }
}
