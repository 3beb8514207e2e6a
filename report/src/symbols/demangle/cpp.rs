//! Parses a C++ name in bounded time.
//!
//! cpp_demangle backtracks at each level of a malformed name, so its time doubles with the nesting. It cannot be
//! interrupted. A deeply nested name is therefore tried on another thread first.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use cpp_demangle::error::{Error, Result};
use cpp_demangle::{BorrowedSymbol, ParseOptions};

use crate::parallel::STACK_BYTES;

/// In levels of the parser's recursion, of which a level of templates takes about five.
pub const MAX_NESTING: u32 = 512;
const HARMLESS_NESTING: u32 = 48;
/// A real name takes well under a millisecond.
const PATIENCE: Duration = Duration::from_secs(5);

/// The symbol, and the rest of the name that could not be parsed.
type Parsed<'a> = (BorrowedSymbol<'a>, &'a [u8]);

pub fn parse(name: &str) -> Option<Parsed<'_>> {
    match parse_up_to(name, HARMLESS_NESTING) {
        Err(Error::TooMuchRecursion) if is_parsed_in_time(name) => parse_up_to(name, MAX_NESTING).ok(),
        result => result.ok(),
    }
}

fn parse_up_to(name: &str, nesting: u32) -> Result<Parsed<'_>> {
    BorrowedSymbol::with_tail_and_options(name.as_bytes(), &ParseOptions::default().recursion_limit(nesting))
}

fn is_parsed_in_time(name: &str) -> bool {
    /// A stuck thread runs until the process ends, so no second one is risked.
    static IS_THREAD_STUCK: AtomicBool = AtomicBool::new(false);
    if IS_THREAD_STUCK.load(Relaxed) {
        return false;
    }
    let (name, (sender, receiver)) = (name.to_owned(), mpsc::channel());
    let trial = move || sender.send(parse_up_to(&name, MAX_NESTING).is_ok());
    // If the thread cannot be started, the channel closes.
    let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(trial);
    let outcome = receiver.recv_timeout(PATIENCE);
    IS_THREAD_STUCK.fetch_or(outcome == Err(RecvTimeoutError::Timeout), Relaxed);
    outcome == Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deeply_nested_name_is_still_parsed() {
        let name = format!("_Z1f{}i{}", "1aI".repeat(20), "E".repeat(20));
        assert_eq!(parse_up_to(&name, HARMLESS_NESTING).err(), Some(Error::TooMuchRecursion));
        assert!(parse(&name).is_some_and(|(_, unparsed)| unparsed.is_empty()));
    }
}
