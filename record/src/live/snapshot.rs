//! Records for what existed before the recording, which the kernel does not repeat.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use foldhash::HashSet;
use precord_format::BuildId;

use crate::kernel::{Body, Bytes, FileIdentity, Map, Record, Switch, Thread};
use crate::sample::Plan;
use crate::target::{Target, Who, procfs};

pub fn of(target: &Target, plan: &Plan) -> Vec<Record> {
    let mut records = Vec::new();
    let mut add = |thread, body| records.push(Record::made_up(plan.run.start, thread, body));
    if plan.events.iter().any(|event| event.kernel) {
        kernel_maps().into_iter().for_each(|map| add(Thread::default(), Body::Map(Box::new(map))));
    }
    if matches!(target.who, Who::Command(_)) {
        return records;
    }
    let mut mapped = HashSet::default();
    for thread in target.threads() {
        let Some(name) = procfs::name(thread.tid) else { continue };
        add(thread, Body::Name { name, exec: false });
        if !mapped.contains(&thread.pid)
            && let Some(maps) = procfs::executable_maps(thread.tid)
        {
            mapped.insert(thread.pid);
            maps.into_iter().for_each(|map| add(thread, Body::Map(Box::new(map))));
        }
        // On a whole machine, the threads that never wake would drown out the rest.
        if plan.off_cpu.is_some()
            && target.is_of_tasks()
            && matches!(procfs::state(thread.tid), Some('S' | 'D'))
        {
            add(thread, Body::Switch(Switch::Waits));
        }
    }
    records
}

fn kernel_maps() -> Vec<Map> {
    let map = |path: String, start, length, notes: String| Map {
        start,
        length,
        offset: start,
        path: path.into(),
        identity: build_id_in(&notes).map_or(FileIdentity::Unknown, FileIdentity::BuildId),
        executable: true,
        in_kernel: true,
    };
    let mut maps = vec![map("[kernel]".into(), text_address().unwrap_or(0), 0, "/sys/kernel/notes".into())];
    for line in fs::read_to_string("/proc/modules").unwrap_or_default().lines() {
        if let [name, size, _, _, _, address, ..] = line.split(' ').collect::<Vec<_>>()[..]
            && let (Ok(size), Ok(start @ 1..)) =
                (size.parse(), u64::from_str_radix(address.trim_start_matches("0x"), 16))
        {
            maps.push(map(
                format!("[{name}]"),
                start,
                size,
                format!("/sys/module/{name}/notes/.note.gnu.build-id"),
            ));
        }
    }
    maps
}

/// Kernel addresses are kept relative to this symbol, so they mean the same after a reboot.
fn text_address() -> Option<u64> {
    let mut lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines().map_while(Result::ok);
    u64::from_str_radix(lines.find(|line| line.ends_with(" _stext"))?.split(' ').next()?, 16).ok()
}

/// The file holds ELF notes.
fn build_id_in(path: &str) -> Option<BuildId> {
    const NT_GNU_BUILD_ID: u32 = 3;
    let notes = fs::read(path).ok()?;
    let mut notes = Bytes(&notes);
    loop {
        let (name_size, size, kind) = (notes.u32()?, notes.u32()?, notes.u32()?);
        let mut padded = |size: u32| notes.take(u64::from(size).next_multiple_of(4))?.get(..size as usize);
        let (name, value) = (padded(name_size)?, padded(size)?);
        if name == b"GNU\0" && kind == NT_GNU_BUILD_ID {
            return Some(BuildId(value.to_vec()));
        }
    }
}
