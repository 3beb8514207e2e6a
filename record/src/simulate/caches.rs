//! The sizes and associativities of the simulated caches: the default, this machine's, and what callgrind accepts.

use std::fs;
use std::path::Path;

use precord_format::{Cache, Caches};

use super::Error;

/// The same on every machine, so that recordings from different machines can be compared.
pub const DEFAULT_CACHES: Caches = Caches {
    instructions: Cache { bytes: 32 << 10, ways: 8 },
    data: Cache { bytes: 32 << 10, ways: 8 },
    last_level: Cache { bytes: 8 << 20, ways: 16 },
    line_bytes: 64,
};

#[derive(Clone, Copy, Debug)]
pub enum CacheChoice {
    Given(Caches),
    ThisMachine,
}

impl CacheChoice {
    pub fn caches(self) -> Result<Caches, Error> {
        match self {
            Self::Given(caches) => Ok(caches),
            Self::ThisMachine => {
                read_caches(Path::new("/sys/devices/system/cpu/cpu0/cache")).ok_or(Error::NoHostCaches)
            }
        }
    }
}

/// The nearest cache that callgrind accepts. Its number of sets must be a power of two, so the sets are rounded down
/// and ways are added to keep the size. `None` if the cache has less than two sets.
pub fn fit_cache(wanted: Cache, line_bytes: u32) -> Option<Cache> {
    let lines = wanted.bytes.checked_div(line_bytes)?;
    let sets = 1 << lines.checked_div(wanted.ways).filter(|sets| *sets >= 2)?.ilog2();
    let ways = (lines + sets / 2) / sets;
    Some(Cache { bytes: (sets * ways).checked_mul(line_bytes)?, ways })
}

/// Reads one CPU's caches from sysfs, which lists them from the first level to the last.
fn read_caches(directory: &Path) -> Option<Caches> {
    let text = |index: usize, file: &str| {
        Some(fs::read_to_string(directory.join(format!("index{index}/{file}"))).ok()?.trim().to_owned())
    };
    let line_bytes = text(0, "coherency_line_size")?.parse().ok()?;
    let cache = |index: usize| {
        let kib: u32 = text(index, "size")?.strip_suffix('K')?.parse().ok()?;
        let ways = text(index, "ways_of_associativity")?.parse().ok()?;
        fit_cache(Cache { bytes: kib.checked_mul(1024)?, ways }, line_bytes)
    };
    let types: Vec<_> = (0..).map_while(|index| text(index, "type")).collect();
    Some(Caches {
        instructions: cache(types.iter().position(|kind| kind == "Instruction")?)?,
        data: cache(types.iter().position(|kind| kind == "Data")?)?,
        last_level: cache(types.iter().rposition(|kind| kind == "Unified")?)?,
        line_bytes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machines_caches_keep_their_sizes_with_sets_that_callgrind_accepts() {
        let sysfs = tempfile::tempdir().unwrap();
        let levels = [
            ("Data", "48K", 12),
            ("Instruction", "32K", 8),
            ("Unified", "2048K", 16),
            ("Unified", "30720K", 20),
        ];
        for (index, (kind, size, ways)) in levels.into_iter().enumerate() {
            let level = sysfs.path().join(format!("index{index}"));
            fs::create_dir(&level).unwrap();
            fs::write(level.join("type"), format!("{kind}\n")).unwrap();
            fs::write(level.join("size"), format!("{size}\n")).unwrap();
            fs::write(level.join("ways_of_associativity"), format!("{ways}\n")).unwrap();
            fs::write(level.join("coherency_line_size"), "64\n").unwrap();
        }
        let caches = read_caches(sysfs.path()).unwrap();
        assert_eq!(caches.data, Cache { bytes: 48 << 10, ways: 12 });
        assert_eq!(caches.last_level, Cache { bytes: 30 << 20, ways: 30 });
        assert_eq!(read_caches(&sysfs.path().join("absent")), None);
    }
}
