//! Unwind rules for the code that a HotSpot JVM generates, which keeps no frame pointer by default.
//!
//! The JVM knows the size of each compiled method's frame. It is read from the JVM's memory, without stopping or
//! signalling the JVM. `structs` reads the tables in which the JVM describes its own data structures to debuggers.
//! `code_cache` uses those to find the *blob*, the JVM's unit of generated code, around an address.

mod code_cache;
mod structs;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;
use precord_format::{FrameKind, Timestamp};

use self::code_cache::CodeCache;
use self::structs::Structs;
use super::address_space::AddressSpace;
use super::memory::ProcessMemory;
use crate::kernel::Map;
use crate::unwind::{Architecture, Blob, Rule};

/// The JVM reuses the memory of methods that it has discarded. So a rule is worked out again after this long.
const RULE_LIFETIME_NS: u64 = 200_000_000;
const MOST_RULES: usize = 50_000;

struct KnownRule {
    rule: Rc<Rule>,
    checked: Timestamp,
}

pub struct Jvm {
    /// An address in the code of libjvm.so.
    library_address: u64,
    /// It is read when a stack first has generated code. It holds `None` if that failed.
    code_cache: OnceCell<Option<CodeCache>>,
    rules: RefCell<HashMap<(u64, FrameKind), KnownRule>>,
    /// The time of the sample that is being unwound.
    pub now: Timestamp,
    is_announced: Cell<bool>,
}

impl Jvm {
    /// `None` unless the mapping is of HotSpot's library.
    pub fn mapped_by(map: &Map) -> Option<Box<Self>> {
        let file_name = map.path.rsplit(|byte| *byte == b'/').next()?;
        file_name.starts_with(b"libjvm.so").then(|| {
            Box::new(Self {
                library_address: map.start.saturating_add(map.length / 2),
                code_cache: OnceCell::new(),
                rules: RefCell::default(),
                now: Timestamp(0),
                is_announced: Cell::new(false),
            })
        })
    }

    /// True just once, when a stack has had generated code.
    pub fn should_announce(&self) -> bool {
        self.code_cache.get().is_some() && !self.is_announced.replace(true)
    }

    /// `None` if the JVM cannot be read, or the address is not in its code cache.
    pub fn rule(
        &self,
        architecture: &'static Architecture,
        address: u64,
        kind: FrameKind,
        space: &AddressSpace,
        memory: ProcessMemory,
    ) -> Option<Rc<Rule>> {
        let read_layout = || CodeCache::read(&Structs::read(space, self.library_address, memory)?, memory);
        let code_cache = self.code_cache.get_or_init(read_layout).as_ref()?;
        let mut rules = self.rules.borrow_mut();
        let known = rules.get(&(address, kind));
        let is_fresh = known.is_some_and(|known| self.now.0 < known.checked.0 + RULE_LIFETIME_NS);
        let known = known.map(|known| known.rule.clone());
        if is_fresh {
            return known;
        }
        let read_code = |address, buffer: &mut [u8]| memory.fill(address, buffer);
        let rule_in = |blob: Blob| Rc::new(blob.rule(architecture, address, kind, &read_code));
        // The last samples are unwound after the JVM has exited. The rules from before still serve them.
        let rule = code_cache.blob_around(kind.lookup_address(address), memory).map(rule_in).or(known)?;
        if rules.len() >= MOST_RULES {
            rules.clear();
        }
        rules.insert((address, kind), KnownRule { rule: rule.clone(), checked: self.now });
        Some(rule)
    }
}
