//! V8 names code by its function, and by the tier and the position that it was compiled at.

/// (function, script), from the likes of `JS:*alpha /app/n.js:2:15`. An anonymous function's name is empty.
pub fn parts(name: &str) -> Option<(&str, &str)> {
    let (kind, rest) = name.split_once(':')?;
    if !["JS", "LazyCompile", "Function", "Script", "Eval"].contains(&kind) || rest.starts_with(':') {
        return None;
    }
    let (function, place) = rest.trim_start_matches(['~', '^', '+', '*', '\'']).split_once(' ')?;
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let without_number =
        |text| str::rsplit_once(text, ':').filter(|(_, end)| is_number(end)).map_or(text, |(start, _)| start);
    Some((function, without_number(without_number(place))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tier_and_position_are_dropped() {
        assert_eq!(parts("JS:*alpha /my app/n.js:2:15"), Some(("alpha", "/my app/n.js")));
        assert_eq!(parts("LazyCompile:~ node:fs:7"), Some(("", "node:fs")));
        assert_eq!(parts("Script::run(int, int)"), None);
        assert_eq!(parts("Builtin:JSEntry"), None);
    }
}
