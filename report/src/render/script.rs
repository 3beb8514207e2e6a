//! The text of `perf script`, for the tools that parse it.

use std::fmt::Write as _;
use std::io::{self, Write};

use foldhash::HashMap;
use precord_format::Sample;

use crate::query::{Frame, Selection};
use crate::text::escape_for_terminal;
use crate::view::stacks::missing_frames_label;

/// One line for each function at the frame's address, innermost first.
fn frame_lines(selection: &Selection, frame: Frame) -> String {
    let profile = selection.profile;
    let (address, module) = (&profile[frame.address], profile.module_at(frame.address));
    let path = if module.kind.is_kernel() && module.path == b"[kernel]" {
        "[kernel.kallsyms]".into()
    } else {
        String::from_utf8_lossy(&module.path)
    };
    let virtual_address =
        if module.kind.has_addresses() { address.offset.0.wrapping_add(module.base) } else { 0 };
    let mut lines = String::new();
    for location in selection.locations(frame).rev() {
        let function = profile.function_at(location);
        // Tools that parse this text drop the last `+OFFSET`. An unnamed function's name ends in an offset that
        // identifies it, so another offset is always appended.
        let offset =
            address.offset.0.wrapping_sub(address.symbol.map_or(address.offset, |symbol| symbol.start).0);
        let binary = if profile[location].is_inlined { "inlined".into() } else { escape_for_terminal(&path) };
        let _ = writeln!(
            lines,
            "\t{virtual_address:16x} {}+{offset:#x} ({binary})",
            escape_for_terminal(&profile[function.name])
        );
    }
    lines
}

pub fn write(out: &mut dyn Write, selection: &Selection) -> io::Result<()> {
    let profile = selection.profile;
    if !profile.has_time() {
        writeln!(out, "# These counts are simulated. Their times mean nothing.")?;
    }
    // Each frame's lines are cached, up to this many bytes in all. The limit is needed because many addresses can
    // share one long name.
    let mut cache_room: usize = 64 << 20;
    let mut lines_by_frame = HashMap::<Frame, String>::default();
    let write_sample = |sample: &Sample| {
        let thread = &profile[sample.task];
        let name = escape_for_terminal(selection.thread_name(thread.name_at(sample.time.0)));
        // A line that starts with `#` would be parsed as a comment, and one that starts with white space as a frame.
        let start =
            if name.starts_with(|first: char| first == '#' || first.is_whitespace()) || name.is_empty() {
                "_"
            } else {
                ""
            };
        let cpu = sample.cpu.map(|cpu| format!(" [{cpu:03}]")).unwrap_or_default();
        // In microseconds, on the recording's clock.
        let time = sample.time.0.saturating_add(profile.recordings[thread.recording].origin().0) / 1000;
        let (tid, event) = (thread.tid.0 as i32, escape_for_terminal(&profile[sample.event].name));
        writeln!(
            out,
            "{start}{name} {tid:7}{cpu} {:5}.{:06}: {:10} {event}: ",
            time / 1_000_000,
            time % 1_000_000,
            sample.period
        )?;
        for frame in selection.frames(selection.shown(sample.stack)) {
            if let Some(lines) = lines_by_frame.get(&frame) {
                out.write_all(lines.as_bytes())?;
            } else {
                let lines = frame_lines(selection, frame);
                out.write_all(lines.as_bytes())?;
                if let Some(rest) = cache_room.checked_sub(lines.len()) {
                    cache_room = rest;
                    lines_by_frame.insert(frame, lines);
                }
            }
        }
        match missing_frames_label(profile, sample.stack) {
            Some(remark) => writeln!(out, "\t{:16x} {remark} ([unknown])\n", 0),
            None => writeln!(out),
        }
    };
    selection.for_each_kept_sample(write_sample)
}
