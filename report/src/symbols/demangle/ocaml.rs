//! Demangles OCaml's names, such as `camlStdlib__List__rev_append_122`. Since OCaml 5.1, a dot comes before the function.

/// `None` if the name is not OCaml's.
pub fn demangle(name: &str) -> Option<String> {
    let is_module = |part: &str| part.starts_with(|first: char| first.is_ascii_uppercase());
    let name = name.strip_prefix("caml").filter(|rest| is_module(rest))?;
    let (modules, function) = name.split_once('.').or_else(|| {
        // A function's own name can have `__` in it, but never starts with a capital.
        let separators = || name.match_indices("__").map(|(at, _)| at);
        let last_module = separators().filter(|at| is_module(&name[at + 2..])).last().unwrap_or(0);
        let at = separators().find(|at| *at > last_module)?;
        Some((&name[..at], &name[at + 2..]))
    })?;
    Some(format!("{}.{}", modules.replace("__", "."), unescaped(without_stamp(function))))
}

/// The compiler numbers all functions. An anonymous function keeps its number, because it has no other name.
fn without_stamp(function: &str) -> &str {
    match function.rsplit_once('_') {
        Some((name, stamp)) if name != "fun" && stamp.parse::<u32>().is_ok() => name,
        _ => function,
    }
}

/// The characters of an operator are written as `$` and two hexadecimal digits.
fn unescaped(function: &str) -> String {
    let mut parts = function.split('$');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(code) => plain += &format!("{}{}", char::from(code), &part[2..]),
            None => plain += &format!("${part}"),
        }
    }
    plain
}
