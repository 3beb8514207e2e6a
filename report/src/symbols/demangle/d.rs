//! Demangles D's names, by the grammar in the "Application Binary Interface" chapter of D's specification.
//!
//! Each method parses one rule of that grammar, and returns it as it is shown. `None` means that the name breaks the rule.

use precord_format::limits::NAME_BYTES;

const MAX_NESTING: usize = 100;
/// Back references let a short name expand without end. Parsing stops once this much text has been made.
const MOST_WORK_BYTES: usize = 64 * NAME_BYTES;

/// The types whose codes are `a` to `w`.
const BASIC_TYPES: &str = "char bool creal double real float byte ubyte int ireal uint long ulong typeof(null) \
                           ifloat idouble cfloat cdouble short ushort wchar void dchar";
/// The letters that start a function's type: those for D's, C's, Windows' and C++'s calling conventions.
const CONVENTIONS: [char; 4] = ['F', 'U', 'W', 'R'];

/// `None` if the name is not D's. The type that ends a name is not shown, and so is not parsed.
pub fn demangle(name: &str) -> Option<String> {
    if name == "_Dmain" {
        return Some("D main".into());
    }
    let rest = name.strip_prefix("_D").filter(|_| name.is_ascii())?;
    let mut parser = Parser { whole: name, rest, nesting: 0, work_bytes: 0, referred_signature_end: None };
    // A thunk adjusts `this` by some bytes, and jumps to the method that it is named after.
    if parser.eat("Thn") || parser.eat("Ti") {
        parser.number()?;
        (parser.eat("_D") || parser.eat("_")).then_some(())?;
    }
    parser.qualified_name().filter(|_| parser.work_bytes <= MOST_WORK_BYTES)
}

struct Parser<'a> {
    whole: &'a str,
    rest: &'a str,
    nesting: usize,
    work_bytes: usize,
    /// The length of `rest` after the last signature that was a back reference. Such a one includes the return type.
    referred_signature_end: Option<usize>,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, count: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(count)?;
        self.rest = rest;
        Some(taken)
    }

    fn take_while(&mut self, is_wanted: fn(&u8) -> bool) -> Option<&'a str> {
        self.take(self.rest.bytes().take_while(is_wanted).count())
    }

    fn number(&mut self) -> Option<usize> {
        self.take_while(u8::is_ascii_digit)?.parse().ok()
    }

    /// Every rule that can recurse goes through here, which enforces the limits.
    fn nested(&mut self, rule: impl FnOnce(&mut Self) -> Option<String>) -> Option<String> {
        (self.nesting < MAX_NESTING && self.work_bytes <= MOST_WORK_BYTES).then_some(())?;
        self.nesting += 1;
        let unread = self.rest.len();
        let text = rule(self);
        self.nesting -= 1;
        self.work_bytes +=
            1 + text.as_ref().map_or(0, String::len).max(unread.saturating_sub(self.rest.len()));
        text
    }

    /// If a back reference is next: the earlier text that it refers to, and the text after it. It is `Q` and a distance
    /// in base 26, whose last digit is a small letter.
    fn back_reference(&self) -> Option<(&'a str, &'a str)> {
        let digits = self.rest.strip_prefix('Q')?;
        let (digits, after) =
            digits.split_at(digits.bytes().take(5).position(|digit| digit.is_ascii_lowercase())? + 1);
        let add_digit =
            |sum: usize, digit: char| Some(26 * sum + digit.to_digit(36)?.checked_sub(10)? as usize);
        let distance = digits.chars().try_fold(0, add_digit)?;
        Some((&self.whole[(self.whole.len() - self.rest.len()).checked_sub(distance)?..], after))
    }

    fn follow_back_reference(&mut self, rule: fn(&mut Self) -> Option<String>) -> Option<String> {
        let (earlier, after) = self.back_reference()?;
        self.rest = earlier;
        let text = self.nested(rule);
        self.rest = after;
        text
    }

    fn is_at_symbol_name(&self) -> bool {
        let next = self.back_reference().map_or(self.rest, |(earlier, _)| earlier);
        next.starts_with(|first: char| first.is_ascii_digit())
            || next.starts_with("__T")
            || next.starts_with("__U")
    }

    fn qualified_name(&mut self) -> Option<String> {
        let mut parts = Vec::new();
        while self.is_at_symbol_name() {
            // An anonymous scope.
            if self.eat("0") {
                continue;
            }
            let mut part = self.nested(Self::symbol_name)?;
            let before = self.rest;
            match self.nested(Self::signature_of_symbol) {
                Some(signature) => part += &signature,
                None => self.rest = before,
            }
            // The compiler makes up scopes like `__S1` to tell apart local symbols of the same name.
            if part.strip_prefix("__S").is_none_or(|number| number.parse::<u32>().is_err()) {
                parts.push(part);
            }
        }
        (!parts.is_empty()).then(|| parts.join("."))
    }

    fn symbol_name(&mut self) -> Option<String> {
        if self.rest.starts_with('Q') {
            return self.follow_back_reference(Self::symbol_name);
        }
        // Before version 2.077, a template instance had its length in front too.
        let length = self.number();
        if self.eat("__T") || self.eat("__U") {
            let name = self.nested(Self::symbol_name)?;
            let mut arguments = Vec::new();
            while !self.eat("Z") {
                arguments.push(self.nested(Self::template_argument)?);
            }
            return Some(format!("{name}!({})", arguments.join(", ")));
        }
        let name = match self.take(length?)? {
            "__ctor" => "this",
            "__dtor" => "~this",
            name => name,
        };
        Some(name.into())
    }

    /// The parameters of a function in a qualified name. `M` marks a method.
    fn signature_of_symbol(&mut self) -> Option<String> {
        let modifiers = if self.eat("M") { self.modifiers_of_this() } else { String::new() };
        if !self.rest.starts_with('Q') {
            return Some(self.parameters()? + &modifiers);
        }
        let parameters = self.follow_back_reference(Self::parameters)?;
        self.referred_signature_end = Some(self.rest.len());
        Some(parameters + &modifiers)
    }

    fn modifier(&mut self) -> Option<&'static str> {
        let modifiers = [("x", "const"), ("y", "immutable"), ("O", "shared"), ("Ng", "inout")];
        modifiers.into_iter().find(|(code, _)| self.eat(code)).map(|(_, word)| word)
    }

    fn modifiers_of_this(&mut self) -> String {
        std::iter::from_fn(|| self.modifier()).map(|word| format!(" {word}")).collect()
    }

    /// A function's type, up to its return type. Attributes such as `pure` tell no overloads apart, and are left out.
    fn parameters(&mut self) -> Option<String> {
        const ATTRIBUTES: [&str; 10] = ["Na", "Nb", "Nc", "Nd", "Ne", "Nf", "Ni", "Nj", "Nl", "Nm"];
        const STORAGE_CLASSES: [(&str, &str); 6] =
            [("M", "scope "), ("Nk", "return "), ("I", "in "), ("J", "out "), ("K", "ref "), ("L", "lazy ")];
        self.rest = self.rest.strip_prefix(CONVENTIONS)?;
        while ATTRIBUTES.iter().any(|code| self.eat(code)) {}
        let mut parameters = Vec::new();
        while !self.rest.starts_with(['X', 'Y', 'Z']) {
            let storage_class =
                || STORAGE_CLASSES.iter().find(|(code, _)| self.eat(code)).map(|(_, word)| *word);
            let storage_classes: String = std::iter::from_fn(storage_class).collect();
            parameters.push(storage_classes + &self.any_type()?);
        }
        let variadic = match self.take(1)? {
            "Z" => "",
            "Y" if !parameters.is_empty() => ", ...",
            _ => "...",
        };
        Some(format!("({}{variadic})", parameters.join(", ")))
    }

    fn any_type(&mut self) -> Option<String> {
        self.nested(Self::type_without_limits)
    }

    fn type_without_limits(&mut self) -> Option<String> {
        if self.rest.starts_with('Q') {
            return self.follow_back_reference(Self::any_type);
        } else if self.rest.starts_with(CONVENTIONS) {
            let parameters = self.parameters()?;
            return Some(self.any_type()? + &parameters);
        } else if let Some(modifier) = self.modifier() {
            return Some(format!("{modifier}({})", self.any_type()?));
        }
        Some(match self.take(1)?.as_bytes()[0] {
            b'A' => self.any_type()? + "[]",
            b'G' => format!("{1}[{0}]", self.number()?, self.any_type()?),
            b'H' => format!("{1}[{0}]", self.any_type()?, self.any_type()?),
            b'P' if self.rest.starts_with(CONVENTIONS) => self.any_type()? + " function",
            b'P' => self.any_type()? + "*",
            b'D' => format!("{1} delegate{0}", self.modifiers_of_this(), self.any_type()?),
            b'C' | b'S' | b'E' | b'T' => self.qualified_name()?,
            b'B' => format!("Tuple!({})", self.counted(Self::any_type)?),
            b'N' if self.eat("h") => format!("__vector({})", self.any_type()?),
            b'N' if self.eat("n") => "noreturn".into(),
            b'z' if self.eat("i") => "cent".into(),
            b'z' if self.eat("k") => "ucent".into(),
            code => BASIC_TYPES.split(' ').nth(code.checked_sub(b'a')?.into())?.into(),
        })
    }

    /// A number, and then that many of `rule`.
    fn counted(&mut self, rule: fn(&mut Self) -> Option<String>) -> Option<String> {
        let items: Option<Vec<_>> = (0..self.number()?).map(|_| self.nested(rule)).collect();
        Some(items?.join(", "))
    }

    fn template_argument(&mut self) -> Option<String> {
        self.eat("H");
        match self.take(1)? {
            "T" => self.any_type(),
            "V" => self.typed_value(),
            "S" => self.symbol(),
            "X" => self.number().and_then(|length| self.take(length)).map(String::from),
            _ => None,
        }
    }

    /// A qualified name, or a whole mangled name inside this one.
    fn symbol(&mut self) -> Option<String> {
        let has_type = self.eat("_D");
        let name = self.qualified_name()?;
        if has_type && self.referred_signature_end != Some(self.rest.len()) && !self.eat("Z") {
            self.any_type()?;
        }
        Some(name)
    }

    fn typed_value(&mut self) -> Option<String> {
        let is_map = self.back_reference().map_or(self.rest, |(earlier, _)| earlier).starts_with('H');
        let type_name = self.any_type()?;
        if is_map && self.eat("A") {
            let pair = |parser: &mut Self| Some(format!("{}:{}", parser.value()?, parser.value()?));
            return Some(format!("[{}]", self.counted(pair)?));
        }
        let is_struct = self.rest.starts_with('S');
        let value = self.value()?;
        Some(match (&type_name[..], &value[..]) {
            ("bool", "0") => "false".into(),
            ("bool", "1") => "true".into(),
            ("ubyte" | "ushort" | "uint", _) => value + "u",
            ("char" | "wchar" | "dchar", _) => format!("{:?}", char::from_u32(value.parse().ok()?)?),
            ("long", _) => value + "L",
            ("ulong", _) => value + "uL",
            _ if is_struct => type_name + &value,
            _ => value,
        })
    }

    fn value(&mut self) -> Option<String> {
        Some(match self.take(1)? {
            "n" => "null".into(),
            "i" => self.take_while(u8::is_ascii_digit)?.into(),
            "N" => format!("-{}", self.take_while(u8::is_ascii_digit)?),
            "e" => self.float()?,
            "c" => format!("{}+{}i", self.float()?, self.take(1).and_then(|_| self.float())?),
            "a" | "w" | "d" => self.string()?,
            "A" => format!("[{}]", self.counted(Self::value)?),
            "S" => format!("({})", self.counted(Self::value)?),
            "f" => self.symbol()?,
            _ => return None,
        })
    }

    /// Hexadecimal digits, `P`, and a power of two. `N` is a minus sign.
    fn float(&mut self) -> Option<String> {
        let special = [("NAN", "NaN"), ("INF", "Inf"), ("NINF", "-Inf")];
        if let Some((_, word)) = special.into_iter().find(|(code, _)| self.eat(code)) {
            return Some(word.into());
        }
        let sign = |parser: &mut Self| if parser.eat("N") { "-" } else { "" };
        let (minus, (whole, fraction)) =
            (sign(self), self.take_while(u8::is_ascii_hexdigit)?.split_at_checked(1)?);
        self.eat("P").then_some(())?;
        Some(format!("{minus}0x{whole}.{fraction}p{}{}", sign(self), self.number()?))
    }

    /// A length, `_`, and two hexadecimal digits for each byte.
    fn string(&mut self) -> Option<String> {
        let length = self.number().filter(|_| self.eat("_"))?;
        let bytes: Option<Vec<_>> = (0..length).map(|_| u8::from_str_radix(self.take(2)?, 16).ok()).collect();
        Some(format!("{:?}", String::from_utf8_lossy(&bytes?)))
    }
}
