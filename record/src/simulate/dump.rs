//! Parses callgrind's output: a series of dumps, each with what one thread has counted since its previous dump.
//!
//! The format is described in valgrind's manual, under "Callgrind Format Specification".

use std::io::{self, BufRead};

use foldhash::HashMap;

use super::SimulatedEvent;
use super::threads::{FORK_FUNCTIONS, Trigger};

#[derive(Default)]
pub struct Dump {
    /// Valgrind's number for the thread, from 1. A new thread takes the number of one that has exited.
    pub slot: u32,
    pub trigger: Trigger,
    /// The paths of the binaries. `???` stands for code that is in no binary's `.text` section.
    pub objects: Vec<Vec<u8>>,
    pub contexts: Vec<Context>,
    /// The `FORK_FUNCTIONS` that appear in this dump, because they ran or were on the stack.
    pub fork_functions: Vec<&'static str>,
    /// The dump's total count of each event.
    pub totals: Vec<u64>,
    /// The counts of every `Cost` and `Call`, each with one number for each event.
    counts: Vec<u64>,
}

/// A function, together with the chain of functions that called it.
#[derive(Default)]
pub struct Context {
    /// An index into `Dump::objects`.
    pub object: usize,
    pub costs: Vec<Cost>,
    /// The calls that lead to this context. A function that calls itself stays in one context, and is not listed.
    pub callers: Vec<Call>,
}

/// What one instruction counted.
#[derive(Clone, Copy)]
pub struct Cost {
    /// The address that the linker gave the instruction.
    pub address: u64,
    /// The index in `Dump::counts` of the first event's count. The other events' counts follow it.
    first_count: usize,
}

/// The calls from one instruction. Their cost is inclusive: it covers the callee and everything below it.
#[derive(Clone, Copy)]
pub struct Call {
    /// An index into `Dump::contexts`.
    pub caller: usize,
    pub cost: Cost,
}

impl Dump {
    pub fn count(&self, cost: Cost, event: usize) -> u64 {
        self.counts[cost.first_count + event]
    }
}

pub struct DumpReader<'a, Input> {
    input: Input,
    events: &'a [SimulatedEvent],
    /// The binaries' paths, by callgrind's id. They are kept between dumps, because a dump may use an earlier one's id.
    object_paths: HashMap<u64, Vec<u8>>,
}

/// The state of the parser within one dump.
#[derive(Default)]
struct Parser {
    dump: Dump,
    /// For each of callgrind's counters, in the order of its columns: the indexes of the events that it is added to.
    events_by_column: Vec<Vec<usize>>,
    /// This map and the next turn callgrind's ids into indexes into `Dump::contexts` and `Dump::objects`.
    contexts: HashMap<u64, usize>,
    objects: HashMap<u64, usize>,
    object_paths: HashMap<u64, Vec<u8>>,
    /// The indexes that the latest `ob=`, `fn=` and `cfn=` lines have set.
    object: usize,
    context: usize,
    callee: usize,
    /// The previous line was `calls=`, so the next cost is that of calls to `callee`.
    is_call: bool,
    /// The previous cost line's address. Most addresses are given relative to it.
    address: u64,
}

impl<'a, Input: BufRead> DumpReader<'a, Input> {
    pub fn new(input: Input, events: &'a [SimulatedEvent]) -> Self {
        Self { input, events, object_paths: HashMap::default() }
    }

    /// `None` at the end of the output. A dump that is cut short is left out.
    pub fn next_dump(&mut self) -> io::Result<Option<Dump>> {
        let mut parser = Parser { object_paths: std::mem::take(&mut self.object_paths), ..Parser::default() };
        let mut buffer = Vec::new();
        loop {
            buffer.clear();
            self.input.read_until(b'\n', &mut buffer)?;
            let Some(line) = buffer.strip_suffix(b"\n") else { return Ok(None) };
            if parser.read_line(line, self.events).is_none() {
                let problem = format!("a line is not understood: {}", String::from_utf8_lossy(line));
                return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
            }
            if line.starts_with(b"totals:") {
                self.object_paths = parser.object_paths;
                return Ok(Some(parser.dump));
            }
        }
    }
}

impl Parser {
    fn read_line(&mut self, line: &[u8], events: &[SimulatedEvent]) -> Option<()> {
        if let Some(b'0'..=b'9' | b'+' | b'-' | b'*') = line.first() {
            return self.read_cost(line, events.len());
        }
        let Some(separator) = line.iter().position(|byte| matches!(byte, b'=' | b':')) else {
            return Some(());
        };
        let value = line[separator + 1..].trim_ascii_start();
        match &line[..separator] {
            b"fn" => self.context = self.read_context(value)?,
            b"cfn" => self.callee = self.read_context(value)?,
            b"calls" => self.is_call = true,
            b"ob" => self.object = self.read_object(value)?,
            // Only the path is needed: a later `ob=` line may refer to this binary by its id alone.
            b"cob" => _ = self.read_object(value)?,
            b"thread" => self.dump.slot = number(value)?.try_into().ok()?,
            b"events" => self.read_columns(value, events)?,
            b"desc" => {
                if let Some(trigger) = value.strip_prefix(b"Trigger: ") {
                    self.dump.trigger = Trigger::from_description(&String::from_utf8_lossy(trigger));
                }
            }
            b"totals" => {
                let first = self.read_counts(words(value), events.len())?;
                self.dump.totals = self.dump.counts.split_off(first);
            }
            _ => {}
        }
        Some(())
    }

    fn read_columns(&mut self, names: &[u8], events: &[SimulatedEvent]) -> Option<()> {
        let names: Vec<_> = str::from_utf8(names).ok()?.split_whitespace().collect();
        self.events_by_column = vec![Vec::new(); names.len()];
        for (index, event) in events.iter().enumerate() {
            for counter in event.counters {
                self.events_by_column[names.iter().position(|name| name == counter)?].push(index);
            }
        }
        Some(())
    }

    fn read_context(&mut self, text: &[u8]) -> Option<usize> {
        let (id, name) = id_and_name(text)?;
        let without_version = name.split(|byte| *byte == b'@').next()?;
        self.dump
            .fork_functions
            .extend(FORK_FUNCTIONS.iter().find(|fork| fork.as_bytes() == without_version));
        Some(*self.contexts.entry(id).or_insert_with(|| {
            self.dump.contexts.push(Context::default());
            self.dump.contexts.len() - 1
        }))
    }

    fn read_object(&mut self, text: &[u8]) -> Option<usize> {
        let (id, path) = id_and_name(text)?;
        let path = self.object_paths.entry(id).or_insert_with(|| path.into());
        Some(*self.objects.entry(id).or_insert_with(|| {
            self.dump.objects.push(path.clone());
            self.dump.objects.len() - 1
        }))
    }

    fn read_cost(&mut self, line: &[u8], events: usize) -> Option<()> {
        let mut words = words(line);
        self.address = match words.next()? {
            b"*" => self.address,
            [b'+', distance @ ..] => self.address.wrapping_add(number(distance)?),
            [b'-', distance @ ..] => self.address.wrapping_sub(number(distance)?),
            address => number(address)?,
        };
        let cost = Cost { address: self.address, first_count: self.read_counts(words, events)? };
        self.dump.objects.get(self.object)?;
        let context = self.dump.contexts.get_mut(self.context)?;
        context.object = self.object;
        if !std::mem::take(&mut self.is_call) {
            context.costs.push(cost);
        } else if self.callee != self.context {
            self.dump.contexts.get_mut(self.callee)?.callers.push(Call { caller: self.context, cost });
        }
        Some(())
    }

    /// Appends each event's count to `Dump::counts`, and returns the index of the first. Callgrind omits a line's
    /// trailing zeros.
    fn read_counts<'a>(&mut self, words: impl Iterator<Item = &'a [u8]>, events: usize) -> Option<usize> {
        let first = self.dump.counts.len();
        self.dump.counts.resize(first + events, 0);
        for (word, events) in words.zip(&self.events_by_column) {
            for event in events {
                let count = &mut self.dump.counts[first + event];
                *count = count.checked_add(number(word)?)?;
            }
        }
        Some(first)
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b' ').filter(|word| !word.is_empty())
}

fn number(word: &[u8]) -> Option<u64> {
    let text = str::from_utf8(word).ok()?;
    match text.strip_prefix("0x") {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16).ok(),
        None => text.parse().ok(),
    }
}

/// A name is written as `(ID) NAME` the first time, and as `(ID)` after that.
fn id_and_name(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.strip_prefix(b"(")?;
    let end = text.iter().position(|byte| *byte == b')')?;
    Some((number(&text[..end])?, text.get(end + 2..).unwrap_or_default()))
}
