//! `--list`: each event, whether it works here for this user, and what it counts.

use anyhow::Result;
use precord_record::count::{Method, try_counting};
use precord_record::event::{Catalog, generic_events};
use precord_report::render::text::{safe, wrap};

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

/// (a word or two, the explanation if it needs one).
fn status(catalog: &Catalog, name: &str) -> (String, Option<String>) {
    let Some(spec) =
        catalog.parse(name).ok().and_then(|groups| groups.into_iter().next()?.members.into_iter().next())
    else {
        return ("no".into(), None);
    };
    let in_kernel =
        || Some("to include the kernel, run with sudo or set kernel.perf_event_paranoid=1".into());
    let counted = try_counting(&spec);
    if let Some(cores) = counted.as_ref().ok().and_then(|event| event.only_on()) {
        return (cores.into(), Some("only that type of core has the event".into()));
    }
    let (status, why) = match counted.map(|event| (event.method, event.kernel_refused)) {
        Ok((Method::Counter, _)) if spec.is_uncore => ("with -a", None),
        Ok((Method::Counter, false)) => ("yes", None),
        Ok((Method::Counter, true)) => ("user only", in_kernel()),
        Ok((Method::SwitchRecords | Method::MigrationRecords, _)) => {
            ("pstat only", Some("it is counted from switch records; sampling it needs sudo".into()))
        }
        Ok((Method::Unsupported(cause), _)) => ("no", Some(cause.footnote())),
        Err(refusal) => ("denied", Some(refusal.cause.to_string())),
    };
    (status.into(), why)
}

pub fn print() -> Result<u8> {
    let catalog = Catalog::of_this_machine();
    let processor = catalog.processor();
    let generic =
        generic_events().into_iter().filter(|event| !["dummy", "bpf-output"].contains(&&event.name[..]));
    let generic = generic.map(|event| {
        let meaning = processor.meaning_of(&event.name).map_or(event.meaning, String::from);
        (
            event.name,
            event.aliases.iter().fold(meaning, |meaning, alias| format!("{meaning} (also: {alias})")),
        )
    });
    let named =
        catalog.named_events().into_iter().map(|(name, terms)| (name, format!("this PMU's event {terms}")));
    let room = terminal::style(std::io::stdout()).room();
    write_to(None, |out| {
        const INDENT: usize = 39;
        let mut legend = Vec::new();
        writeln!(out, "{:26} {:11} What it counts", "Event", "Works here")?;
        for (name, meaning) in generic.chain(named) {
            let (status, why) = status(&catalog, &name);
            legend.extend(why.map(|why| format!("{status}: {why}")).filter(|line| !legend.contains(line)));
            let meaning =
                wrap(&safe(&meaning), room.saturating_sub(INDENT).max(20)).join(&format!("\n{:INDENT$}", ""));
            writeln!(out, "{:26} {status:11} {meaning}", safe(&name))?;
        }
        legend.iter().try_for_each(|line| write!(out, "\n{}", wrap(line, room).join("\n")))?;
        writeln!(out, "\n{OTHER_FORMS}")
    })?;
    Ok(0)
}
