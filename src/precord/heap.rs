//! `precord --heap`: its options, and its part of the summary.

use std::io::{self, Write};

use anyhow::Result;
use precord_record::heap::HeapProfiler;
use precord_report::query::Moment;
use precord_report::render::table::cell;
use precord_report::text::shorten;
use precord_report::text::units::{allocations, bytes, bytes_with_error};
use precord_report::view::heap_summary::{HeapSummary, Holder};

use super::Options;
use crate::cli::{quantity, usage_error};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Heap")]
pub struct HeapOptions {
    /// Also record what allocates memory and what holds it, as the events allocated and in-use. It preloads a library
    /// into the command
    #[arg(long)]
    heap: bool,

    /// As --heap, with one sample for every BYTES that are allocated, on average; 1 records every allocation [default:
    /// 4K at first, growing to 512K or more]
    #[arg(long, value_name = "BYTES", value_parser = interval)]
    heap_interval: Option<u64>,
}

fn interval(text: &str) -> Result<u64, String> {
    let bytes = quantity::bytes(text, 1)?;
    if bytes <= 1 << 30 { Ok(bytes) } else { Err("it must be at most 1G".into()) }
}

/// `None` without `--heap`.
pub fn prepare(options: &Options) -> Result<Option<HeapProfiler>> {
    let HeapOptions { heap, heap_interval } = options.heap;
    let mut events = options.events.iter().flat_map(|list| list.split(','));
    if let Some(event) = events.find(|event| ["allocated", "in-use"].contains(event)) {
        return Err(usage_error(format!("--heap records {event}; leave it out of -e")));
    }
    if !heap && heap_interval.is_none() {
        return Ok(None);
    }
    let Some(program) = options.target.command.first().filter(|_| options.target.is_command_the_target())
    else {
        return Err(usage_error(
            "--heap has to start the program itself, to preload a library; type `precord --heap COMMAND`, or use \
             `-e page-faults` to see where a running program touches new memory",
        ));
    };
    Ok(Some(HeapProfiler::prepare(program, heap_interval)?))
}

pub fn write_summary(out: &mut impl Write, heap: &HeapSummary, max_name_width: usize) -> io::Result<()> {
    if heap.allocated.bytes == 0 {
        return writeln!(out, "No allocation was sampled.");
    }
    let number = allocations(heap.allocated.allocations, heap.allocated.error == 0);
    writeln!(out, "It allocated {} in {number}.", bytes(heap.allocated.bytes))?;
    for moment in &heap.moments {
        let total = bytes_with_error(moment.total.bytes, moment.total.error);
        let ending = if moment.holders.is_empty() { "." } else { ":" };
        writeln!(out, "In use {}, {total}{ending}", moment.when)?;
        for Holder { function, bytes: held } in &moment.holders {
            writeln!(out, "{:>7}  {}", bytes(*held), shorten(&cell(function), max_name_width))?;
        }
    }
    Ok(())
}

/// `file` is the option that names the recording, if one is needed.
pub fn next_steps(heap: &HeapSummary, file: &str) -> String {
    let preport = format!("preport{file}{}", if heap.is_my_code { " --my-code" } else { "" });
    let has_peak = heap.moments.iter().any(|in_use| in_use.moment == Moment::Peak);
    let at = if has_peak { " --at peak" } else { "" };
    format!(
        "Next: {preport} --event in-use{at}\n  or: {preport} --event allocated\n  or: {preport}{at} --open"
    )
}
