//! `--list`: each event, whether it works here for this user, and what it counts.

use std::ffi::OsString;

use anyhow::Result;
use precord_record::count::{Method, try_counting};
use precord_record::event::{Catalog, Cause, Usage, generic_events};
use precord_report::text::{escape_for_terminal, wrap};

use super::destination::write_to;
use super::terminal;

const OTHER_FORMS: &str = "
Also:
  r01c4                      a raw code from the processor's manual
  cpu/event=0xc4,umask=1/    a PMU's terms, from /sys/bus/event_source/devices/*/format
  sched:sched_switch         a tracepoint, from /sys/kernel/tracing/events
  mem:0x404040/8:w           a breakpoint: address, length, and r, w or x
  cycles:u  cycles:k         user space or the kernel alone; :p to :ppp and :P for precision
  '{cycles,instructions}'    a group, which is always counted together";

/// Whether an event works here.
struct Status {
    /// A word or two, for the "Works here" column.
    short: String,
    /// For the legend below the table.
    explanation: Option<String>,
}

impl Status {
    fn plain(short: &str) -> Self {
        Self { short: short.into(), explanation: None }
    }

    fn explained(short: &str, explanation: impl ToString) -> Self {
        Self { short: short.into(), explanation: Some(explanation.to_string()) }
    }

    fn of(catalog: &Catalog, name: &str) -> Self {
        let groups = catalog.parse(name).unwrap_or_default();
        let Some(spec) = groups.first().and_then(|group| group.members.first()) else {
            return Self::plain("no");
        };
        let event = match try_counting(spec) {
            Ok(event) => event,
            Err(refusal) if refusal.cause == Cause::NeedsSlotsLeader => {
                return Self::explained("in a group", refusal.cause);
            }
            Err(refusal) => return Self::explained("denied", refusal.cause),
        };
        if let Some(cores) = event.limited_to_core_types() {
            return Self::explained(cores, "only that type of core has the event");
        }
        match &event.method {
            Method::Counter if spec.is_uncore => Self::plain("with -a"),
            Method::Counter if event.kernel_refused => Self::explained(
                "user only",
                "to include the kernel, run with sudo or set kernel.perf_event_paranoid=1",
            ),
            Method::Counter | Method::Simulation => Self::plain("yes"),
            Method::Accounts | Method::SwitchRecords | Method::MigrationRecords => Self::explained(
                "pstat only",
                "precord cannot sample it, except for context-switches and cpu-migrations with sudo",
            ),
            Method::Unsupported(cause) => Self::explained("no", cause.footnote()),
        }
    }
}

/// Each event's name, and what it counts.
fn events(catalog: &Catalog) -> Vec<(String, String)> {
    let processor = catalog.processor();
    let mut events = Vec::new();
    for event in generic_events() {
        if matches!(&event.name[..], "dummy" | "bpf-output") {
            continue;
        }
        let mut meaning = processor.meaning_of(&event.name).map_or(event.meaning, String::from);
        for alias in event.aliases {
            meaning += &format!(" (also: {alias})");
        }
        events.push((event.name, meaning));
    }
    events.extend(Usage::ALL.map(|usage| (usage.name().into(), usage.meaning().into())));
    for (name, terms) in catalog.named_events() {
        events.push((name, format!("this PMU's event {terms}")));
    }
    if let Ok(vendor) = catalog.vendor_events() {
        events.extend(vendor.list().into_iter().map(|event| (event.name, event.description)));
    }
    events
}

/// Lists the events that have all the `words` in their name or description.
pub fn print(words: &[OsString]) -> Result<u8> {
    const NAME_WIDTH: usize = 26;
    /// Where the last column starts.
    const INDENT: usize = 39;
    let catalog = Catalog::of_this_machine();
    let room = terminal::style(std::io::stdout()).room();
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy().to_lowercase()).collect();
    let mut events = events(&catalog);
    events.retain(|(name, meaning)| {
        let text = format!("{name} {meaning}").to_lowercase();
        words.iter().all(|word| text.contains(word))
    });
    write_to(None, |out| {
        let mut legend = Vec::new();
        writeln!(out, "{:NAME_WIDTH$} {:11} What it counts", "Event", "Works here")?;
        for (name, meaning) in events {
            let status = Status::of(&catalog, &name);
            if let Some(explanation) = status.explanation {
                let line = format!("{}: {explanation}", status.short);
                if !legend.contains(&line) {
                    legend.push(line);
                }
            }
            let meaning = wrap(&escape_for_terminal(&meaning), room.saturating_sub(INDENT).max(20))
                .join(&format!("\n{:INDENT$}", ""));
            let mut name = escape_for_terminal(&name);
            if name.len() > NAME_WIDTH {
                writeln!(out, "{}", std::mem::take(&mut name))?;
            }
            writeln!(out, "{name:NAME_WIDTH$} {:11} {meaning}", status.short)?;
        }
        if let Err(why) = catalog.vendor_events() {
            legend.push(format!("Not listed: {why}"));
        }
        for line in &legend {
            write!(out, "\n{}", wrap(line, room).join("\n"))?;
        }
        writeln!(out, "\n{OTHER_FORMS}")
    })?;
    Ok(0)
}
