//! Decides whose code a new mapping holds: a binary's, a JIT's, or a binary's that has been moved in place.

use std::os::unix::fs::FileExt;
use std::rc::Rc;

use precord_format::{ModuleKind, Pid, Timestamp};

use super::Tasks;
use crate::kernel::{Map, Thread};
use crate::recorder::address_space::Region;
use crate::recorder::binaries::Backing;
use crate::recorder::binary::Binary;
use crate::recorder::jvm::Jvm;
use crate::recorder::python::Python;

/// When a process has this many mappings that are not executable, the older half is forgotten.
const MOST_DATA_MAPS: usize = 4096;
const HUGE_PAGE_BYTES: u64 = 2 << 20;

impl Tasks {
    pub fn map(&mut self, thread: Thread, map: &Map, now: Timestamp) {
        if !map.executable {
            return self.map_data(thread, map, now);
        }
        let process = self.get(thread, now).process;
        if process.jvm.is_none() {
            process.jvm = Jvm::mapped_by(map);
        }
        let file_name = map.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        if file_name.starts_with(b"jit-") && file_name.ends_with(b".dump") {
            if let Some(jit) = &self.jit_of(thread).jit {
                jit.borrow_mut().files.dump = self.binaries.locator.announced_file(thread, map);
            }
            return;
        }
        let binary = match self.binaries.backing_of(thread, map, now) {
            Backing::Binary(binary) => binary,
            Backing::Generated => self.jit_of(thread),
            Backing::OtherFile(located) => {
                let earlier =
                    self.get(thread, now).process.space.find(map.start).map(|old| old.binary.clone());
                let jit = self.jit_of(thread);
                self.binaries.other_file(*located, map, &jit, earlier)
            }
        };
        let moved = if binary.jit.is_some() { self.moved_code(thread, map) } else { Vec::new() };
        let Some(process) = self.processes.get_mut(&thread.pid) else { return };
        let mapped = Region::new(map.start, map.length, map.offset, binary, now);
        if let Some(architecture) =
            self.architecture_of_interpreters.filter(|_| process.interpreter().is_none())
            && let Some(runtime) = Python::in_region(&mapped, architecture)
        {
            process.runtime = Some(Box::new(runtime));
        }
        for region in [mapped].into_iter().chain(moved) {
            process.space.insert(region);
            self.steps += process.space.len() as u64;
        }
        self.prune_regions_if_too_many(thread);
    }

    /// The one binary that stands for all of the process's generated code.
    fn jit_of(&mut self, thread: Thread) -> Rc<Binary> {
        let process = self.processes.entry(thread.pid).or_default();
        let (jit, _) = process.jit.get_or_insert_with(|| {
            let jit = self.binaries.jit(thread, process.since);
            (jit.clone(), jit.usage())
        });
        jit.clone()
    }

    /// Call it when a child has got a copy of its parent's mappings. The child may list more code in files of its own.
    pub(super) fn inherit_generated_code(&mut self, child: Thread, parent: Pid, now: Timestamp) {
        let Some((of_parent, _)) = self.processes.get(&parent).and_then(|parent| parent.jit.clone()) else {
            return;
        };
        let own = self.jit_of(child);
        own.inherit_names_from(&of_parent, now);
        self.get(child, now).process.space.replace_binary(&of_parent, &own);
    }

    pub(super) fn inherit_runtime(&mut self, child: Thread, parent: Pid, now: Timestamp) {
        let runtime = self.processes.get(&parent).and_then(|parent| parent.runtime.as_ref());
        self.get(child, now).process.runtime = runtime.map(|runtime| Box::new(runtime.in_child()));
    }

    /// The parts of a mapping without a binary that hold a binary's code, at the address where that code already was.
    /// Programs copy their code in this way to get it onto huge pages.
    fn moved_code(&self, thread: Thread, map: &Map) -> Vec<Region> {
        let Some(process) = self.processes.get(&thread.pid) else { return Vec::new() };
        let range = map.start..map.start.saturating_add(map.length);
        let is_of_binary =
            |old: &&Region| old.binary.module().kind == ModuleKind::File && old.binary.jit.is_none();
        // A library may have been unloaded instead, and its addresses reused. If the memory cannot tell, that is ruled out
        // only for the program itself, and for whole huge pages.
        let has_been_moved = |code: &Region| {
            let is_whole_huge_pages = (code.start | code.end).is_multiple_of(HUGE_PAGE_BYTES);
            self.is_in_memory(thread, code)
                .unwrap_or(process.space.is_program(&code.binary) || is_whole_huge_pages)
        };
        let nearby = process.space.touching(&range).iter().filter(is_of_binary);
        nearby.filter_map(|old| old.to_end_of_segment().within(&range)).filter(has_been_moved).collect()
    }

    /// Whether the process's memory holds the binary's code there. `None` if that cannot be told.
    fn is_in_memory(&self, thread: Thread, code: &Region) -> Option<bool> {
        let memory = self.binaries.locator.current_memory(thread)?;
        let matches_at = |address: u64| {
            let in_file = code.binary.bytes_at(code.offset_of(address));
            let mut in_memory = vec![0; in_file.len()];
            memory.read_exact_at(&mut in_memory, address).ok()?;
            // Zeros are padding, or have not been copied over yet. A few bytes may have been patched, as by a probe.
            let written = in_memory.iter().zip(&in_file).filter(|(byte, _)| **byte != 0);
            let (all, same) =
                (written.clone().count(), written.filter(|(byte, original)| byte == original).count());
            (all > 0).then_some(8 * same >= 7 * all)
        };
        let middle = code.start.midpoint(code.end);
        [code.start, middle].into_iter().filter_map(matches_at).reduce(|first, second| first && second)
    }

    /// Remembers a mapping that is not executable. Not every writer of a perf.data gets that flag right.
    fn map_data(&mut self, thread: Thread, map: &Map, now: Timestamp) {
        let data_maps = &mut self.get(thread, now).process.data_maps;
        if data_maps.len() >= MOST_DATA_MAPS {
            data_maps.drain(..MOST_DATA_MAPS / 2);
        }
        data_maps.push(Rc::new(map.clone()));
    }

    /// If a sample's address lies in a mapping that was not marked as executable, takes that mapping for code.
    pub(super) fn take_data_for_code(&mut self, thread: Thread, address: u64, now: Timestamp) {
        let Some(process) = self.processes.get(&thread.pid) else { return };
        self.steps += process.data_maps.len() as u64;
        let newest = process.data_maps.iter().rfind(|map| address.wrapping_sub(map.start) < map.length);
        let (Some(map), Some(gap)) = (newest, process.space.gap_around(address)) else { return };
        // Code may have been mapped over a part of it since.
        let (start, end) = (map.start.max(gap.start), map.start.saturating_add(map.length).min(gap.end));
        let offset = map.offset.wrapping_add(start - map.start);
        let code =
            Map { start, length: end.saturating_sub(start), offset, executable: true, ..Map::clone(map) };
        self.map(thread, &code, now);
    }
}
