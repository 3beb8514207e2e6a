//! The command line, and which of its words are for cargo and which for precord.

use std::ffi::OsString;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::cli::{self, usage_error};
use crate::precord;

const ABOUT: &str = "Builds a Rust program optimized and with debug information, and records it.

Examples:
  cargo precord run -- --its-flags        record the program
  cargo precord run -p server --off-cpu   cargo's options and precord's, in any order
  cargo precord test parser               record the tests with `parser` in their names
  cargo precord bench --bench sort        record a benchmark

It takes the options of `cargo run`, `cargo test` or `cargo bench`, and those of `precord`.
-p is cargo's --package. -F is cargo's --features, unless its value is a number.
The build goes to target/precord. Doctests are left out. Then run `preport --my-code`.";

#[derive(clap::Parser, Default)]
#[command(name = "cargo-precord", version, about = ABOUT, max_term_width = 100)]
#[command(override_usage = "cargo precord run|test|bench [OPTIONS] [-- ARGUMENTS]")]
pub struct Options {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    pub(super) words: Vec<OsString>,
}

/// cargo's options whose value can be the next word.
const CARGO_OPTIONS_WITH_VALUES: &str = "-p --package --exclude --bin --example --test --bench -F --features -j --jobs \
    --profile --target --target-dir --manifest-path --lockfile-path --message-format --color --config -Z";
const TARGET_SELECTIONS: &str =
    "--lib --bin --bins --example --examples --test --tests --bench --benches --all-targets";

fn is_among(list: &str, option: &str) -> bool {
    list.split(' ').any(|listed| listed == option)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action {
    #[default]
    Run,
    Test,
    Bench,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Test => "test",
            Self::Bench => "bench",
        }
    }

    fn named(word: &str) -> Option<Self> {
        // cargo's own short forms are `r` and `t`.
        match word {
            "run" | "r" => Some(Self::Run),
            "test" | "t" => Some(Self::Test),
            "bench" => Some(Self::Bench),
            _ => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Request {
    pub action: Action,
    pub wants_help: bool,
    /// The value of `--profile`.
    pub profile: Option<String>,
    /// The values of `--target`.
    pub target_triples: Vec<String>,
    /// The arguments for cargo, followed by those for the program. `--profile` and `--release` are left out.
    pub for_cargo: Vec<OsString>,
    pub for_precord: Vec<OsString>,
    /// The names of the options in `for_cargo`.
    cargo_options: Vec<String>,
}

type Words<'a> = std::iter::Peekable<std::slice::Iter<'a, OsString>>;

impl Request {
    pub fn parse(words: &[OsString]) -> Result<Self> {
        let mut request = Self::default();
        let mut action = None;
        let mut words = words.iter().peekable();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            if text.starts_with('-') && text != "-" && text != "--" {
                request.add_option(word, &mut words)?;
            } else if action.is_none() {
                action = Some(Action::named(&text).ok_or_else(no_action)?);
            } else {
                request.for_cargo.push(word.clone());
                // For `cargo run`, the program's arguments need no `--` before them.
                if text == "--" || action == Some(Action::Run) {
                    request.for_cargo.extend(words.by_ref().cloned());
                }
            }
        }
        Ok(Self { action: action.ok_or_else(no_action)?, ..request })
    }

    /// Takes the option's value from `rest`, unless it is in the same word.
    fn add_option(&mut self, word: &OsString, rest: &mut Words) -> Result<()> {
        let text = word.to_string_lossy();
        let (name, attached) = split_option(&text);
        let next = rest.peek().map(|next| next.to_string_lossy().into_owned());
        let value = attached.map(String::from).or(next);
        let is_frequency = name == "-F"
            && value.as_ref().is_some_and(|value| value.trim_start_matches('=').parse::<u64>().is_ok());
        let is_cargo_option_with_value = is_among(CARGO_OPTIONS_WITH_VALUES, name) && !is_frequency;
        let of_precord = precord_option(name).filter(|_| !is_cargo_option_with_value);
        let takes_value = is_cargo_option_with_value
            || of_precord
                .as_ref()
                .is_some_and(|option| option.get_action().takes_values() && !option.is_require_equals_set());
        // Short options can be joined: `-qrp app` is `-q -r -p app`.
        if let Some(others) =
            attached.filter(|others| !name.starts_with("--") && !takes_value && !others.starts_with('='))
        {
            self.add_option(&name.into(), rest)?;
            return self.add_option(&format!("-{others}").into(), rest);
        }
        let mut option_words = vec![word.clone()];
        if takes_value && attached.is_none() {
            option_words.extend(rest.next().cloned());
        }

        match name {
            "-h" | "--help" => self.wants_help = true,
            "--doc" => return Err(usage_error(NO_DOCTESTS)),
            "--profile" => self.profile = Some(value.ok_or_else(|| usage_error("--profile needs a name"))?),
            "-r" | "--release" => {}
            "-q" | "--quiet" => {
                self.for_precord.push("--quiet".into());
                self.for_cargo.extend(option_words);
            }
            _ if of_precord.is_some() => self.for_precord.extend(option_words),
            _ => {
                if name == "--target" {
                    self.target_triples.extend(value);
                }
                self.cargo_options.push(name.into());
                self.for_cargo.extend(option_words);
            }
        }
        Ok(())
    }

    pub fn has_cargo_flag(&self, name: &str) -> bool {
        self.cargo_options.iter().any(|option| option == name)
    }

    /// Whether the user has said which of a package's binaries, tests, examples or benchmarks to build.
    pub fn selects_targets(&self) -> bool {
        self.cargo_options.iter().any(|option| is_among(TARGET_SELECTIONS, option))
    }

    /// Parses the options for precord, so that a mistake in them is reported before a build that may take minutes.
    pub fn precord_options(&self) -> Result<precord::Options> {
        let words = [OsString::from("precord")].into_iter().chain(self.for_precord.iter().cloned());
        precord::Options::try_parse_from(words).map_err(|error| usage_error(cli::in_one_line(&error)))
    }
}

const NO_DOCTESTS: &str = "doctests cannot be recorded, because rustdoc compiles them unoptimized as it runs them; \
    copy the code to examples/NAME.rs, and use `cargo precord run --example NAME`";

fn no_action() -> anyhow::Error {
    usage_error("say what to record: `cargo precord run`, `cargo precord test` or `cargo precord bench`")
}

/// Returns (the option's name, the rest of the word), from `--name=value` or `-nvalue`.
fn split_option(word: &str) -> (&str, Option<&str>) {
    if word.starts_with("--") {
        return word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
    }
    let (name, rest) = word.split_at_checked(2).unwrap_or((word, ""));
    (name, Some(rest).filter(|rest| !rest.is_empty()))
}

fn precord_option(name: &str) -> Option<clap::Arg> {
    let has_name = |option: &&clap::Arg| {
        option.get_long().is_some_and(|long| name == format!("--{long}"))
            || option.get_short().is_some_and(|short| name == format!("-{short}"))
    };
    precord::Options::command().get_arguments().find(has_name).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_word_goes_to_the_program_that_knows_it() {
        for (line, for_cargo, for_precord) in [
            ("run -p app -F fast -F 499 -o x.data", "-p app -F fast", "-F 499 -o x.data"),
            ("--off-cpu run --release --bin=a -- -o out", "--bin=a -- -o out", "--off-cpu"),
            ("run -rp app input -e 1", "-p app input -e 1", ""),
            ("test parse --all -ecycles -D -1 --test run", "parse --all --test run", "-ecycles -D -1"),
            ("run -vrqF 99 -z -F=49 input", "-v -q input", "--quiet -F 99 -z -F=49"),
            ("bench -q --profile dev --freq=max", "-q", "--quiet --freq=max"),
        ] {
            let words = |text: &str| text.split_whitespace().map(OsString::from).collect::<Vec<_>>();
            let request = Request::parse(&words(line)).unwrap();
            assert_eq!(
                (request.for_cargo, request.for_precord),
                (words(for_cargo), words(for_precord)),
                "{line}"
            );
        }
    }
}
