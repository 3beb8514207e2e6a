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
    /// The costs since the latest `fn=` line. Collecting them here saves each context's vector from growing.
    new_costs: Vec<Cost>,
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
        // The start of a line that the input's buffer has cut. Other lines are parsed in place.
        let mut cut_line = Vec::new();
        loop {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                return Ok(None);
            }
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', buffer) {
                let mut line = &buffer[start..end];
                if start == 0 {
                    cut_line.extend_from_slice(line);
                    line = &cut_line;
                }
                start = end + 1;
                if parser.read_line(line, self.events).is_none() {
                    let problem = format!("a line is not understood: {}", String::from_utf8_lossy(line));
                    return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
                }
                if line.starts_with(b"totals:") {
                    self.input.consume(start);
                    self.object_paths = parser.object_paths;
                    return Ok(Some(parser.dump));
                }
            }
            if start > 0 {
                cut_line.clear();
            }
            cut_line.extend_from_slice(&buffer[start..]);
            let length = buffer.len();
            self.input.consume(length);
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
            b"fn" => {
                self.store_new_costs();
                self.context = self.read_context(value)?;
            }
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
                self.store_new_costs();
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
        let is_named =
            |function: &&str| matches!(name.strip_prefix(function.as_bytes()), Some([] | [b'@', ..]));
        self.dump.fork_functions.extend(FORK_FUNCTIONS.into_iter().find(is_named));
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
            self.new_costs.push(cost);
        } else if self.callee != self.context {
            self.dump.contexts.get_mut(self.callee)?.callers.push(Call { caller: self.context, cost });
        }
        Some(())
    }

    fn store_new_costs(&mut self) {
        if let Some(context) = self.dump.contexts.get_mut(self.context) {
            context.costs.append(&mut self.new_costs);
        }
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
    match word.strip_prefix(b"0x") {
        Some(digits) => from_digits::<16>(digits),
        None => from_digits::<10>(word),
    }
}

/// The standard library parses only `str`, and checking millions of words for UTF-8 costs more than parsing them.
fn from_digits<const RADIX: u32>(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0u64, |value, digit| {
        value.checked_mul(RADIX.into())?.checked_add(char::from(*digit).to_digit(RADIX)?.into())
    })
}

/// A name is written as `(ID) NAME` the first time, and as `(ID)` after that.
fn id_and_name(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.strip_prefix(b"(")?;
    let end = text.iter().position(|byte| *byte == b')')?;
    Some((number(&text[..end])?, text.get(end + 2..).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_read_wherever_the_buffer_cuts_them() {
        let events =
            [SimulatedEvent { name: String::new(), generic_name: "instructions", counters: &["Ir"] }];
        let whole = "events: Ir Dr\nob=(1) app\n\nfn=(1) fork@@GLIBC\n0x1f 300 2\n+16 45\ntotals: 345 2\n";
        let text = [whole, whole, &whole[..whole.len() - 1]].concat();
        for capacity in 1..=text.len() {
            let mut reader =
                DumpReader::new(io::BufReader::with_capacity(capacity, text.as_bytes()), &events);
            for _ in 0..2 {
                let dump = reader.next_dump().unwrap().unwrap();
                let costs = dump.contexts[0].costs.iter().map(|cost| (cost.address, dump.count(*cost, 0)));
                assert_eq!(costs.collect::<Vec<_>>(), [(0x1f, 300), (0x2f, 45)]);
                assert_eq!((dump.totals, dump.fork_functions), (vec![345], vec!["fork"]));
            }
            assert!(reader.next_dump().unwrap().is_none());
        }
    }
}
