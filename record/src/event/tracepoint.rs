//! Tracepoints, whose numbers are in tracefs.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::parse::suggestion;
use super::pmu::names_in;

/// The (name, id) of each tracepoint that matches. `*` stands for any text. `mounts` are the places to look for
/// tracefs: first its own mount point, then the one under debugfs.
pub fn find(mounts: &[PathBuf], system: &str, event: &str) -> Result<Vec<(String, u64)>, String> {
    let events = events_directory(mounts)?;
    let mut found = Vec::new();
    let mut candidates = Vec::new();
    let systems = names_in(&events);
    for system in systems.iter().filter(|name| matches(system, name)) {
        for name in names_in(&events.join(system)) {
            if !matches(event, &name) {
                candidates.push(format!("{system}:{name}"));
                continue;
            }
            match fs::read_to_string(events.join(system).join(&name).join("id")) {
                Ok(id) => {
                    if let Ok(id) = id.trim().parse() {
                        found.push((format!("{system}:{name}"), id));
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    return Err(forbidden(&events));
                }
                Err(_) => {}
            }
        }
    }
    if found.is_empty() {
        candidates.extend(systems.iter().map(|system| format!("{system}:{event}")));
        candidates.retain(|other| *other != format!("{system}:{event}"));
        let hint = suggestion(&format!("{system}:{event}"), candidates);
        return Err(format!("no such tracepoint in {}{hint}", events.display()));
    }
    Ok(found)
}

fn events_directory(mounts: &[PathBuf]) -> Result<PathBuf, String> {
    for (index, events) in mounts.iter().map(|mount| mount.join("events")).enumerate() {
        match fs::read_dir(&events) {
            Ok(_) => return Ok(events),
            // Index 0 is tracefs's own mount point. A denial at the one under debugfs proves nothing, because ordinary
            // users cannot read debugfs whether or not it holds a tracefs.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && index == 0 => {
                return Err(forbidden(&events));
            }
            Err(_) => {}
        }
    }
    Err("tracepoints need tracefs, which is not mounted; type: sudo mount -t tracefs nodev /sys/kernel/tracing".into())
}

fn forbidden(events: &Path) -> String {
    format!("this user may not read {}, where tracepoints are listed; run with sudo", events.display())
}

/// `*` in the pattern stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(mut rest) = name.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}
