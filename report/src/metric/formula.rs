//! Arithmetic on the counts of events, such as `mpki=1000*cache-misses/instructions`.

const MAX_BYTES: usize = 4096;
const MAX_NESTING: usize = 64;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FormulaError {
    #[error("it is over the limit of {MAX_BYTES} bytes")]
    TooLong,
    #[error("it is nested more than {MAX_NESTING} deep")]
    TooDeep,
    #[error("it must be NAME=FORMULA, as in ipc=instructions/cycles")]
    NoName,
    #[error("an operator is missing before {0:?}")]
    NoOperator(String),
    #[error("a number or an event is missing before {0:?}")]
    NoOperand(String),
    #[error("it ends where a number or an event should be")]
    EndsEarly,
    #[error("it lacks a closing {0}")]
    Unclosed(char),
    #[error("{0:?} is not a number")]
    BadNumber(String),
    #[error("max takes two values, as in max(cycles, 1)")]
    BadMax,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Max,
}

impl Operator {
    fn apply(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Max => left.max(right),
        }
    }
}

/// One instruction for the stack machine in `Formula::evaluate`.
#[derive(Clone, Debug, PartialEq)]
enum Step {
    Number(f64),
    Event(String),
    Apply(Operator),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Formula {
    pub name: String,
    /// In postfix order.
    steps: Vec<Step>,
}

impl std::str::FromStr for Formula {
    type Err = FormulaError;

    /// From `NAME=EXPRESSION`.
    fn from_str(text: &str) -> Result<Self, FormulaError> {
        if text.len() > MAX_BYTES {
            return Err(FormulaError::TooLong);
        }
        match text.split_once('=') {
            // After a brace, the `=` is part of an event, as in `{cpu/event=0x3c/}`.
            Some((name, expression)) if !name.trim().is_empty() && !name.contains('{') => {
                Self::new(name.trim(), expression)
            }
            _ => Err(FormulaError::NoName),
        }
    }
}

impl Formula {
    pub fn new(name: &str, expression: &str) -> Result<Self, FormulaError> {
        let mut parser = Parser { rest: expression, steps: Vec::new() };
        parser.sum(0)?;
        match parser.rest.trim() {
            "" => Ok(Self { name: name.into(), steps: parser.steps }),
            rest => Err(FormulaError::NoOperator(rest.into())),
        }
    }

    pub fn events(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().filter_map(|step| if let Step::Event(name) = step { Some(&name[..]) } else { None })
    }

    /// `count` gives an event's count by its name. `None` if a count is missing, or the formula would divide by zero.
    pub fn evaluate(&self, count: &dyn Fn(&str) -> Option<f64>) -> Option<f64> {
        let mut stack = Vec::new();
        for step in &self.steps {
            let value = match step {
                Step::Number(number) => *number,
                Step::Event(name) => count(name)?,
                Step::Apply(operator) => {
                    let right = stack.pop()?;
                    let left = stack.pop()?;
                    operator.apply(left, right)
                }
            };
            if !value.is_finite() {
                return None;
            }
            stack.push(value);
        }
        stack.pop()
    }
}

/// Parses by recursive descent. The methods' `depth` counts the enclosing brackets and unary minus signs.
struct Parser<'a> {
    rest: &'a str,
    steps: Vec<Step>,
}

impl<'a> Parser<'a> {
    /// Skips the token, if it comes next.
    fn skip(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    fn close(&mut self, bracket: char) -> Result<(), FormulaError> {
        self.rest = self.rest.trim_start().strip_prefix(bracket).ok_or(FormulaError::Unclosed(bracket))?;
        Ok(())
    }

    /// Consumes characters while `accepts(text before, character, text after)` is true.
    fn take_while(&mut self, accepts: impl Fn(&str, char, &str) -> bool) -> &'a str {
        let text = self.rest.trim_start();
        let first_rejected = text
            .char_indices()
            .find(|(at, character)| !accepts(&text[..*at], *character, &text[at + character.len_utf8()..]));
        let (taken, rest) = text.split_at(first_rejected.map_or(text.len(), |(at, _)| at));
        self.rest = rest;
        taken
    }

    fn operator(&mut self, choices: [(&str, Operator); 2]) -> Option<Operator> {
        choices.into_iter().find(|(token, _)| self.skip(token)).map(|(_, operator)| operator)
    }

    fn sum(&mut self, depth: usize) -> Result<(), FormulaError> {
        self.product(depth)?;
        while let Some(operator) = self.operator([("+", Operator::Add), ("-", Operator::Subtract)]) {
            self.product(depth)?;
            self.steps.push(Step::Apply(operator));
        }
        Ok(())
    }

    fn product(&mut self, depth: usize) -> Result<(), FormulaError> {
        self.operand(depth)?;
        while let Some(operator) = self.operator([("*", Operator::Multiply), ("/", Operator::Divide)]) {
            self.operand(depth)?;
            self.steps.push(Step::Apply(operator));
        }
        Ok(())
    }

    fn operand(&mut self, depth: usize) -> Result<(), FormulaError> {
        if depth > MAX_NESTING {
            return Err(FormulaError::TooDeep);
        }
        if self.skip("(") {
            self.sum(depth + 1)?;
            return self.close(')');
        }
        let step = if self.skip("-") {
            self.steps.push(Step::Number(0.0));
            self.operand(depth + 1)?;
            Step::Apply(Operator::Subtract)
        } else if self.skip("max(") {
            self.sum(depth + 1)?;
            if !self.skip(",") {
                return Err(FormulaError::BadMax);
            }
            self.sum(depth + 1)?;
            self.close(')')?;
            Step::Apply(Operator::Max)
        } else if self.skip("{") {
            let name = self.take_while(|_, character, _| character != '}');
            self.close('}')?;
            Step::Event(name.trim().into())
        } else if self.rest.trim_start().starts_with(|first: char| first.is_ascii_digit() || first == '.') {
            self.number()?
        } else {
            self.event()?
        };
        self.steps.push(step);
        Ok(())
    }

    fn number(&mut self) -> Result<Step, FormulaError> {
        let text = self.take_while(|before, next, _| {
            let is_sign_of_exponent = "+-".contains(next) && before.ends_with(['e', 'E']);
            next.is_ascii_digit() || ".eE".contains(next) || is_sign_of_exponent
        });
        text.parse().map(Step::Number).map_err(|_| FormulaError::BadNumber(text.into()))
    }

    fn event(&mut self) -> Result<Step, FormulaError> {
        let name = self.take_while(|_, next, after| {
            let is_hyphen = next == '-' && after.starts_with(char::is_alphabetic);
            next.is_alphanumeric() || "_:.".contains(next) || is_hyphen
        });
        match name {
            "" if self.rest.is_empty() => Err(FormulaError::EndsEarly),
            "" => Err(FormulaError::NoOperand(self.rest.into())),
            name => Ok(Step::Event(name.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(expression: &str) -> Result<Option<f64>, FormulaError> {
        let counts = [
            ("cache-misses", 30.0),
            ("instructions", 6000.0),
            ("cycles:u", 10.0),
            ("cpu/event=0x3c/", 4.0),
            ("zero", 0.0),
        ];
        let count = |name: &str| counts.iter().find(|(own, _)| *own == name).map(|(_, count)| *count);
        Ok(format!("m = {expression}").parse::<Formula>()?.evaluate(&count))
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
            ("max(cycles:u - cache-misses, 2) * 3", Some(6.0)),
            ("max(absent, 2)", None),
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
            ("max(1)", "two values"),
            ("1 * * 2", "missing before"),
            (&"(".repeat(99), "nested"),
        ] {
            assert!(value(expression).unwrap_err().to_string().contains(problem), "{expression}");
        }
    }
}
