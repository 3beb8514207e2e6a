//! The user's own metrics, such as `mpki=1000*cache-misses/instructions`.

const MAX_BYTES: usize = 4096;
const MAX_NESTING: usize = 64;

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Number(f64),
    Event(String),
    Apply(char),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Formula {
    pub name: String,
    /// In postfix order.
    steps: Vec<Step>,
}

impl std::str::FromStr for Formula {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is over the limit of {MAX_BYTES} bytes"));
        }
        let named = text.split_once('=').filter(|(name, _)| !name.trim().is_empty() && !name.contains('{'));
        let (name, expression) = named.ok_or("it must be NAME=FORMULA, as in ipc=instructions/cycles")?;
        let mut parser = Parser { rest: expression, steps: Vec::new() };
        parser.sum(0)?;
        match parser.rest.trim() {
            "" => Ok(Self { name: name.trim().into(), steps: parser.steps }),
            rest => Err(format!("an operator is missing before {rest:?}")),
        }
    }
}

impl Formula {
    pub fn events(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().filter_map(|step| if let Step::Event(name) = step { Some(&name[..]) } else { None })
    }

    /// `None` if an input is missing, or it would divide by zero.
    pub fn of(&self, count: &dyn Fn(&str) -> Option<f64>) -> Option<f64> {
        let mut stack = Vec::new();
        for step in &self.steps {
            let value = match step {
                Step::Number(number) => *number,
                Step::Event(name) => count(name)?,
                Step::Apply(operator) => match (stack.pop()?, stack.pop()?, operator) {
                    (right, left, '+') => left + right,
                    (right, left, '-') => left - right,
                    (right, left, '*') => left * right,
                    (right, left, _) => left / right,
                },
            };
            stack.push(Some(value).filter(|value| value.is_finite())?);
        }
        stack.pop()
    }
}

struct Parser<'a> {
    rest: &'a str,
    steps: Vec<Step>,
}

impl<'a> Parser<'a> {
    fn take(&mut self, any_of: &str) -> Option<char> {
        let next = self.rest.trim_start().chars().next().filter(|next| any_of.contains(*next))?;
        self.rest = &self.rest.trim_start()[1..];
        Some(next)
    }

    /// Takes characters while they, with the text after them, fit.
    fn take_while(&mut self, fits: impl Fn(&str, char, &str) -> bool) -> &'a str {
        let text = self.rest.trim_start();
        let misfit = text
            .char_indices()
            .find(|(at, character)| !fits(&text[..*at], *character, &text[at + character.len_utf8()..]));
        let (taken, rest) = text.split_at(misfit.map_or(text.len(), |(at, _)| at));
        self.rest = rest;
        taken
    }

    fn sum(&mut self, depth: usize) -> Result<(), String> {
        self.chain("+-", |parser| parser.chain("*/", |parser| parser.operand(depth)))
    }

    fn chain(
        &mut self,
        operators: &str,
        operand: impl Fn(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        operand(self)?;
        while let Some(operator) = self.take(operators) {
            operand(self)?;
            self.steps.push(Step::Apply(operator));
        }
        Ok(())
    }

    fn operand(&mut self, depth: usize) -> Result<(), String> {
        if depth > MAX_NESTING {
            return Err(format!("it is nested more than {MAX_NESTING} deep"));
        }
        let step = match self.take("(-{") {
            Some('(') => {
                return self
                    .sum(depth + 1)
                    .and_then(|()| self.take(")").map(drop).ok_or_else(|| "it lacks a closing )".into()));
            }
            Some('-') => {
                self.steps.push(Step::Number(0.0));
                self.operand(depth + 1)?;
                Step::Apply('-')
            }
            Some(_) => {
                let name = self.take_while(|_, character, _| character != '}').trim();
                self.take("}").map(|_| Step::Event(name.into())).ok_or("it lacks a closing }")?
            }
            None if self
                .rest
                .trim_start()
                .starts_with(|first: char| first.is_ascii_digit() || first == '.') =>
            {
                let number = self.take_while(|before, next, _| {
                    next.is_ascii_digit()
                        || ".eE".contains(next)
                        || "+-".contains(next) && before.ends_with(['e', 'E'])
                });
                Step::Number(number.parse().map_err(|_| format!("{number:?} is not a number"))?)
            }
            // A hyphen with a letter on its right is part of the name.
            None => match self.take_while(|_, next, after| {
                next.is_alphanumeric()
                    || "_:.".contains(next)
                    || next == '-' && after.starts_with(char::is_alphabetic)
            }) {
                "" if self.rest.is_empty() => {
                    return Err("it ends where a number or an event should be".into());
                }
                "" => return Err(format!("a number or an event is missing before {:?}", self.rest)),
                name => Step::Event(name.into()),
            },
        };
        self.steps.push(step);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(expression: &str) -> Result<Option<f64>, String> {
        let counts = [
            ("cache-misses", 30.0),
            ("instructions", 6000.0),
            ("cycles:u", 10.0),
            ("cpu/event=0x3c/", 4.0),
            ("zero", 0.0),
        ];
        let count = |name: &str| counts.iter().find(|(own, _)| *own == name).map(|(_, count)| *count);
        Ok(format!("m = {expression}").parse::<Formula>()?.of(&count))
    }

    #[test]
    fn hyphens_join_names_and_spaces_make_them_minus() {
        for (expression, expected) in [
            ("1000*cache-misses/instructions", Some(5.0)),
            ("cache-misses - cycles:u - 5", Some(15.0)),
            ("100-cache-misses", Some(70.0)),
            ("cache-misses-1", Some(29.0)),
            ("-(1 + 2) * 1e-1 * 10 / {cpu/event=0x3c/} * 0", Some(0.0)),
            ("2 + 3 * (4 - 1)", Some(11.0)),
            ("instructions-cache-misses", None),
            ("1 / (1 / zero)", None),
        ] {
            assert_eq!(value(expression), Ok(expected), "{expression}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (expression, problem) in [
            ("", "it ends"),
            ("(1", "closing )"),
            ("1 2", "operator"),
            ("1 * * 2", "missing before"),
            (&"(".repeat(99), "nested"),
        ] {
            assert!(value(expression).unwrap_err().contains(problem), "{expression}");
        }
    }
}
