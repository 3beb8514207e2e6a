//! Finds the function that each closure, lambda or async block is written in. `--my-code` shows that function instead.

use std::cell::LazyCell;
use std::sync::OnceLock;

use foldhash::HashMap;
use regex::Regex;

use super::{BinaryId, Function, FunctionId, Location, LocationId, Profile, TextId};
use crate::text::enclosing_rust_function;

#[derive(Default)]
pub(super) struct Closures {
    /// Indexed by `FunctionId`, for the functions examined so far. For a closure, it holds a stand-in: a `Function`
    /// that is added to the profile to represent the enclosing function. For any other function, it holds `None`.
    stand_ins: Vec<Option<FunctionId>>,
    /// Maps a location in a closure to a copy of that location whose function is the stand-in.
    locations: HashMap<LocationId, LocationId>,
    /// How many of `Profile::locations` have been examined so far.
    examined_locations: usize,
}

/// How one language names its closures.
struct Syntax {
    /// The pattern is tried only on names that contain one of these substrings, so most programs never compile it.
    marks: &'static [&'static str],
    /// A regular expression. Its capture groups, joined, are the name of the enclosing function.
    pattern: &'static str,
    compiled: OnceLock<Option<Regex>>,
}

impl Syntax {
    const fn new(marks: &'static [&'static str], pattern: &'static str) -> Self {
        Self { marks, pattern, compiled: OnceLock::new() }
    }

    fn enclosing_name(&self, name: &str) -> Option<String> {
        if !self.marks.iter().any(|mark| name.contains(mark)) {
            return None;
        }
        let groups = self.compiled.get_or_init(|| Regex::new(self.pattern).ok()).as_ref()?.captures(name)?;
        Some(groups.iter().skip(1).flatten().map(|group| group.as_str()).collect())
    }
}

static SYNTAXES: [Syntax; 4] = [
    // C++, from gcc's symbols, gcc's DWARF and clang.
    Syntax::new(
        &["}::operator()", "::$_"],
        r"^([^<]+?|[^{$]+?\)(?: const)?)::(?:\{lambda.*\}|\{unnamed type#[0-9]+\}|\$_[0-9]+)::operator\(\)",
    ),
    // Go: `main.run.func1` and `main.run.gowrap1`.
    Syntax::new(
        &[".func", ".gowrap", ".deferwrap"],
        r"^([^ ]+?\.[^ ]+?)(?:\.(?:func|gowrap|deferwrap)[0-9][.0-9]*)+$",
    ),
    // Java: `void App.lambda$run$0(int)`.
    Syntax::new(&[".lambda$"], r"^[^ ]+ ([^ ]+\.)lambda\$([^$]+)\$[0-9]+\("),
    // Python: `run.<locals>.<lambda>`.
    Syntax::new(&[".<locals>.<"], r"^(.+?)(?:\.<locals>\.<(?:lambda|genexpr|listcomp|dictcomp|setcomp)>)+$"),
];

fn enclosing_name(name: &str) -> Option<String> {
    // Every closure's name has one of these characters, and most other names have none. Searching for a character is
    // far faster than searching for each syntax's `marks`.
    if !name.contains('{') && !name.contains('$') && !name.contains('.') {
        return None;
    }
    match enclosing_rust_function(name) {
        // With line tables only, a Rust closure's scope is its file and not its function, as in `main.rs::{closure#0}`.
        Some(function) => (!function.ends_with(".rs")).then(|| function.into()),
        None => SYNTAXES.iter().find_map(|syntax| syntax.enclosing_name(name)),
    }
}

/// `run` from `run(int)`, and `App.run` from `void App.run(int)`.
fn without_signature(name: &str) -> Option<&str> {
    name.rsplit_once('(')?.0.rsplit(' ').next()
}

impl Profile {
    /// For a line in a closure, the same line in the function around the closure. Any other line is returned as it is.
    pub fn outside_closure(&self, location: LocationId) -> LocationId {
        self.closures.locations.get(&location).copied().unwrap_or(location)
    }

    /// Adds a stand-in for the function around each new closure, since that function may have no samples of its own.
    pub(super) fn add_stand_ins(&mut self) {
        for (binary, name) in self.new_enclosing_names() {
            let stand_in = name.map(|name| {
                let name = self.texts.intern(&name);
                self.add_function(Function {
                    binary,
                    name,
                    stable_name: name,
                    is_named: true,
                    is_stand_in: true,
                })
            });
            self.closures.stand_ins.push(stand_in);
        }
        self.closures.stand_ins.resize(self.functions.len(), None);

        for index in self.closures.examined_locations..self.locations.len() {
            let location = self.locations[index];
            if let Some(function) = self.closures.stand_ins[location.function.0 as usize] {
                self.closures
                    .locations
                    .insert(LocationId(index as u32), LocationId(self.locations.len() as u32));
                self.locations.push(Location { function, ..location });
            }
        }
        self.closures.examined_locations = self.locations.len();
    }

    /// For each function that has not been examined: its binary and, if it is a closure, the enclosing function's name.
    fn new_enclosing_names(&self) -> Vec<(BinaryId, Option<String>)> {
        // The name of a lambda may lack its function's parameters, as in `run::{lambda()#1}`. This map leads from `run`
        // to the full name, `run(int)`.
        let full_names = LazyCell::new(|| {
            let mut by_short_name = HashMap::<(BinaryId, String), TextId>::default();
            for function in &self.functions {
                if let Some(short) = without_signature(&self[function.name]) {
                    by_short_name.entry((function.binary, short.into())).or_insert(function.name);
                }
            }
            by_short_name
        });
        let enclosing = |function: &Function| {
            let name = enclosing_name(&self[function.name])?;
            Some(
                full_names.get(&(function.binary, name.clone())).map_or(name, |full| self[*full].to_string()),
            )
        };
        let new_functions = &self.functions[self.closures.stand_ins.len()..];
        new_functions.iter().map(|function| (function.binary, enclosing(function))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closure_is_traced_to_its_function_in_every_language() {
        for (closure, function) in [
            ("app::main::{{closure}}::{{closure}}", "app::main"),
            ("<app::Job as app::Run>::run::{closure#0}::{closure#1}", "<app::Job as app::Run>::run"),
            ("app::serve::{async_fn#0}<u8>", "app::serve"),
            ("run(long)::{lambda(int)#1}::operator()(int) const", "run(long)"),
            ("Grid<int>::fill(int) const::{lambda()#2}::operator()() const", "Grid<int>::fill(int) const"),
            ("run::{unnamed type#2}::operator()", "run"),
            ("main::$_0::operator()() const", "main"),
            ("main.(*Server).Run.func1.2", "main.(*Server).Run"),
            ("example.com/app.Run.gowrap1", "example.com/app.Run"),
            ("long shop.App.lambda$main$0(int)", "shop.App.main"),
            ("Job.run.<locals>.<lambda>", "Job.run"),
        ] {
            assert_eq!(enclosing_name(closure).as_deref(), Some(function), "{closure}");
        }
    }

    #[test]
    fn a_function_that_only_mentions_a_closure_is_not_a_closure() {
        for name in [
            "core::ptr::drop_in_place<app::main::{{closure}}>",
            "core::ptr::drop_in_place::<app::main::{closure#0}>",
            "app::main::{{closure}}::inner",
            "std::invoke<main::{lambda()#1}>(main::{lambda()#1}&)",
            "main.rs::{closure#0}",
            "main.func1",
        ] {
            assert_eq!(enclosing_name(name), None, "{name}");
        }
    }
}
