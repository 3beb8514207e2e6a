//! The files in which a runtime describes the code that it generates.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use precord_elf::{InheritedNames, JitCode, JitFiles, open_regular};
use precord_format::{NameProblem, Timestamp};

use super::binary::{Binary, Usage};

/// When `JitFiles::map_lengths` grows past this, every second entry of its older half is dropped.
const MOST_LENGTHS: usize = 100_000;
/// Beyond this many regions, a new one is joined to its neighbour.
const MOST_REGIONS: usize = 4096;
/// Only the first generations hand their names down. Otherwise a process that forks and exits again and again would keep
/// the files of all its ancestors open.
const MOST_ANCESTORS: usize = 16;

/// Another JIT binary, whose files also name this one's code.
#[derive(Clone)]
struct Ancestor {
    binary: Rc<Binary>,
    /// Keeps its files open after its process has exited.
    _usage: Usage,
    until: Timestamp,
}

/// Where a process's perf map would be, and what would show that it is not this process's.
pub struct PerfMapPath {
    pub path: PathBuf,
    /// Keeps `path` valid after the process has gone.
    pub _root: Option<Arc<File>>,
    /// The uid that must own the map, unless root does. Anyone can write to /tmp, so other users' maps are not trusted.
    pub owner: u32,
    /// A map last modified before this time is ignored: an earlier process with the same pid left it behind.
    pub not_before: SystemTime,
}

/// Looks for one process's perf map, and notes when it grows, which dates its entries.
#[derive(Default)]
pub struct JitFinder {
    pub map_path: Option<PerfMapPath>,
    pub files: JitFiles,
    /// Nearest first.
    ancestors: Vec<Ancestor>,
    /// The end of each region that has held the code, by its start. Regions that overlap are joined.
    regions: BTreeMap<u64, u64>,
    /// The map's length at the last check.
    length: u64,
    /// The time of the last check.
    checked: Timestamp,
    checks: u64,
    /// The size of the files when names were last asked for.
    named_size: Option<u64>,
}

impl JitFinder {
    pub fn new(map_path: Option<PerfMapPath>) -> Self {
        Self { map_path, ..Self::default() }
    }

    /// Also takes the names that `parent` had at the time `until`.
    pub fn inherit_from(&mut self, parent: &Rc<Binary>, until: Timestamp) {
        let Some(finder) = &parent.jit else { return };
        self.ancestors = finder.borrow().ancestors.clone();
        if self.ancestors.len() < MOST_ANCESTORS {
            self.ancestors.insert(0, Ancestor { binary: parent.clone(), _usage: parent.usage(), until });
        }
    }

    fn inherited(&self) -> impl Iterator<Item = InheritedNames> {
        self.ancestors.iter().filter_map(|Ancestor { binary, until, .. }| {
            Some(InheritedNames { files: binary.jit.as_ref()?.borrow().files.clone(), until: *until })
        })
    }

    pub fn note_region(&mut self, Range { mut start, mut end }: Range<u64>) {
        while let Some((&old_start, &old_end)) = self.regions.range(..end).next_back()
            && (old_end > start || self.regions.len() >= MOST_REGIONS)
        {
            self.regions.remove(&old_start);
            (start, end) = (start.min(old_start), end.max(old_end));
        }
        // The new region is the lowest, so its neighbour is above it.
        if self.regions.len() >= MOST_REGIONS {
            end = self.regions.pop_first().map_or(end, |(_, old_end)| old_end);
        }
        self.regions.insert(start, end);
    }

    /// `problem` says why the code has no names if there are no files.
    pub fn code(&self, problem: NameProblem) -> JitCode {
        let regions = self.regions.iter().map(|(start, end)| *start..*end).collect();
        JitCode { files: self.files.clone(), inherited: self.inherited().collect(), regions, problem }
    }

    /// Opens each map that has appeared or been replaced. Some runtimes write their map only as they exit.
    pub fn look_for_map(&mut self) {
        self.look_for_own_map();
        for finder in self.ancestors.iter().filter_map(|ancestor| ancestor.binary.jit.as_ref()) {
            finder.borrow_mut().look_for_own_map();
        }
    }

    fn look_for_own_map(&mut self) {
        let Some(map_path) = &self.map_path else { return };
        let is_genuine = |metadata: &fs::Metadata| {
            metadata.is_file()
                && [0, map_path.owner].contains(&metadata.uid())
                && metadata.modified().is_ok_and(|time| time >= map_path.not_before)
        };
        let inode_of = |file: &File| file.metadata().ok().filter(is_genuine).map(|metadata| metadata.ino());
        let Some(found) = fs::symlink_metadata(&map_path.path).ok().filter(is_genuine) else { return };
        if self.files.map.as_deref().and_then(inode_of) != Some(found.ino()) {
            self.files.map = open_regular(&map_path.path)
                .ok()
                .filter(|file| inode_of(file) == Some(found.ino()))
                .map(Arc::new);
            (self.files.map_lengths, self.length) = (Vec::new(), 0);
        }
    }

    /// Whether to keep looking for the map at each check. Most runtimes create it as they start to generate code.
    pub fn should_keep_looking_for_map(&self) -> bool {
        self.checks < 50 && self.map_path.is_some() && self.files.map.is_none()
    }

    /// If the map's length has changed, notes that the bytes past the old length were written after the last check.
    pub fn note_growth(&mut self, now: Timestamp) {
        let length =
            self.files.map.as_ref().and_then(|map| map.metadata().ok()).map_or(0, |metadata| metadata.len());
        if length != self.length && self.checks > 0 {
            let lengths = &mut self.files.map_lengths;
            lengths.retain(|(_, earlier)| *earlier < length);
            lengths.push((self.checked, self.length.min(length)));
            if lengths.len() > MOST_LENGTHS {
                let newer = lengths.split_off(MOST_LENGTHS / 2);
                *lengths = lengths.iter().copied().step_by(2).chain(newer).collect();
            }
        }
        (self.length, self.checked, self.checks) = (length, now, self.checks + 1);
    }

    /// Whether addresses that were named before may have other names now.
    pub fn has_grown_since_named(&mut self) -> bool {
        let size = self
            .inherited()
            .map(|names| names.files)
            .chain([self.files.clone()])
            .flat_map(|files| [files.map, files.dump])
            .flatten()
            .filter_map(|file| file.metadata().ok())
            .map(|metadata| metadata.len())
            .sum();
        self.named_size.replace(size).is_some_and(|earlier| earlier != size)
    }
}
