//! The running kernel's names, from kallsyms.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use precord_elf::NameRequest;
use precord_format::{FileOffset, ModuleKind, NameProblem, NameSource, Names, Symbol};

use super::demangle::demangle;
use super::embed::{Embedder, Link, chunks_with_one_name, chunks_without_names};
use super::symtab::preference;

const KALLSYMS: &str = "/proc/kallsyms";

/// For a BPF program that was loaded during the recording, the module's path is this prefix and the program's name.
pub const BPF_PROGRAM: &[u8] = b"[bpf]/";

pub fn name_bpf_program(request: &NameRequest) -> Vec<Names> {
    let name = String::from_utf8_lossy(request.module.path.strip_prefix(BPF_PROGRAM).unwrap_or_default());
    chunks_with_one_name(request.id, &request.offsets, &name, NameSource::KernelSymbols)
}

/// One line of kallsyms.
struct Entry<'a> {
    address: u64,
    /// The letter that nm would print. `t` and `w` are code, and lower case is local.
    kind: &'a str,
    name: &'a str,
    /// In brackets. Empty for the kernel itself.
    module: &'a str,
}

impl<'a> Entry<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        Some(Self {
            address: u64::from_str_radix(fields.next()?, 16).ok()?,
            kind: fields.next()?,
            name: fields.next()?,
            module: fields.next().unwrap_or_default(),
        })
    }
}

/// The kernel takes tens of milliseconds to write all of kallsyms. So only as much is read as the addresses need, and a
/// line is parsed only when a search comes to it.
///
/// The listing has the kernel's own symbols first, in order of address. Those of modules follow in any order.
pub struct KernelSymbols {
    /// `None` once all has been read.
    unread: Option<Box<dyn BufRead + Send>>,
    text: String,
    /// Ranges of `text`, sorted by address. Data symbols are included, because they mark where a function ends.
    lines: Vec<Range<usize>>,
    /// `_stext`. It is 0 if addresses are hidden from this user.
    start_of_core: u64,
    /// `_etext`, once that has been read.
    end_of_core: Option<u64>,
}

impl KernelSymbols {
    pub fn of_running_kernel() -> Self {
        Self::new(File::open(KALLSYMS).ok().map(|file| Box::new(BufReader::new(file)) as _))
    }

    fn new(unread: Option<Box<dyn BufRead + Send>>) -> Self {
        let mut symbols =
            Self { unread, text: String::new(), lines: Vec::new(), start_of_core: 0, end_of_core: None };
        while symbols.read_line() {
            if let Some(start) = symbols.last_address_if(" _stext\n") {
                symbols.start_of_core = start;
                break;
            }
        }
        symbols
    }

    /// Returns false if none was left.
    fn read_line(&mut self) -> bool {
        let start = self.text.len();
        if !matches!(self.unread.as_mut().map(|unread| unread.read_line(&mut self.text)), Some(Ok(1..))) {
            self.unread = None;
            return false;
        }
        self.lines.push(start..self.text.len());
        true
    }

    fn last_address(&self) -> Option<u64> {
        self.lines.last().map(|line| self.address_in(line))
    }

    /// The address of the last line that was read, if that line has this ending.
    fn last_address_if(&self, ending: &str) -> Option<u64> {
        self.text.ends_with(ending).then(|| self.last_address())?
    }

    /// Reads the kernel's own symbols until one lies beyond the address, or its code ends.
    fn read_core_past(&mut self, address: u64) {
        const LINES_BETWEEN_CHECKS: usize = 256;
        while self.last_address() <= Some(address) {
            for _ in 0..LINES_BETWEEN_CHECKS {
                if self.end_of_core.is_some() || !self.read_line() {
                    return;
                }
                self.end_of_core = self.last_address_if(" _etext\n");
            }
        }
    }

    fn read_modules(&mut self) {
        if self.unread.is_none() {
            return;
        }
        self.read_core_past(u64::MAX);
        while self.read_line() {}
        let mut lines = std::mem::take(&mut self.lines);
        lines.sort_by_cached_key(|line| self.address_in(line));
        self.lines = lines;
    }

    fn entry(&self, line: &Range<usize>) -> Option<Entry<'_>> {
        Entry::parse(&self.text[line.clone()])
    }

    fn address_in(&self, line: &Range<usize>) -> u64 {
        self.entry(line).map_or(0, |entry| entry.address)
    }

    fn find(&self, address: u64, module: &str) -> Option<(Range<u64>, &str)> {
        let (before, after) =
            self.lines.split_at(self.lines.partition_point(|line| self.address_in(line) <= address));
        let start = self.address_in(before.last()?);
        let aliases = before.iter().rev().map_while(|line| self.entry(line).filter(|at| at.address == start));
        let code = aliases.filter(|entry| "tTwW".contains(entry.kind) && entry.module == module);
        let best = code.min_by_key(|entry| preference(entry.name.as_bytes(), entry.kind == "t"))?;
        let end = after.first().map_or(address.saturating_add(1), |next| self.address_in(next));
        Some((start..end, best.name))
    }

    pub fn name(&mut self, request: &NameRequest) -> Vec<Names> {
        let module = &request.module;
        let is_core = module.kind == ModuleKind::Kernel;
        if self.start_of_core == 0 || module.base == 0 {
            return chunks_without_names(request.id, &request.offsets, NameProblem::KernelRestricted, "");
        }
        let module_name = if is_core { "".into() } else { String::from_utf8_lossy(&module.path) };
        // KASLR may have moved the kernel since the recording, so use its current base. Modules are looked up only for
        // a recording from this boot, so their recorded base is still right.
        let base = if is_core { self.start_of_core } else { module.base };
        if is_core {
            self.read_core_past(request.offsets.last().map_or(0, |last| base.saturating_add(last.0)));
        } else {
            self.read_modules();
        }
        let mut embedder = Embedder::new(request.id);
        let mut found: Option<(Range<u64>, &str)> = None;
        for &offset in &request.offsets {
            let address = base.wrapping_add(offset.0);
            // Outside `_stext` to `_etext` lies generated code, such as seccomp filters, that kallsyms does not list.
            let is_listed = !is_core || self.end_of_core.is_none_or(|end| address < end);
            if !found.as_ref().is_some_and(|(range, _)| range.contains(&address)) {
                found = self.find(address, &module_name);
            }
            match found.as_ref().filter(|(range, _)| is_listed && range.start >= base) {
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
        listing: &'static str,
        kind: ModuleKind,
        path: &str,
        base: u64,
        offsets: &[u64],
    ) -> (Vec<String>, Option<NameProblem>) {
        let module = Module { base, ..Module::new(kind, path) };
        let offsets = offsets.iter().copied().map(FileOffset).collect();
        let request =
            NameRequest { id: ModuleId(0), module, contents: Contents::RunningKernel, root: None, offsets };
        let names = KernelSymbols::new(Some(Box::new(listing.as_bytes()))).name(&request).remove(0);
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
    fn the_listing_is_read_only_as_far_as_needed() {
        let functions = (0..1000).map(|index| format!("{:x} t f{index}\n", 0x1000 + 16 * index));
        let listing = format!("1000 T _stext\n{}8000 T _etext\n", String::from_iter(functions));
        let mut symbols = KernelSymbols::new(Some(Box::new(std::io::Cursor::new(listing))));
        for (index, lines_read) in [(255, 513), (3, 513), (999, 1002)] {
            let start = 0x1000 + 16 * index;
            symbols.read_core_past(start + 1);
            assert_eq!(symbols.lines.len(), lines_read);
            let (range, name) = symbols.find(start + 1, "").unwrap();
            assert_eq!((range.start, name), (start, &format!("f{index}")[..]));
            assert!(range.end >= start + 16);
        }
    }

    #[test]
    fn hidden_addresses_give_a_reason_and_no_names() {
        let hidden = names("0000 T _stext\n0000 T start\n", ModuleKind::Kernel, "[kernel]", 0, &[0x10]);
        assert_eq!(hidden, (vec!["-".to_owned()], Some(NameProblem::KernelRestricted)));
    }
}
