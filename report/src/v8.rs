//! Parses V8's names for JIT code. Each has the JIT tier (optimization level), function, script, line and column.

const TIER_MARKS: [char; 5] = ['~', '^', '+', '*', '\''];

/// Returns (function, script) from a name such as `JS:*alpha /app/n.js:2:15`. An anonymous function's name is empty.
pub fn parts(name: &str) -> Option<(&str, &str)> {
    let (kind, rest) = name.split_once(':')?;
    if !["JS", "LazyCompile", "Function", "Script", "Eval"].contains(&kind) || rest.starts_with(':') {
        return None;
    }
    // Strip the characters that mark the tier.
    let rest = rest.trim_start_matches(TIER_MARKS);
    // Find the space before the script. A getter's name and a path can contain spaces too, so prefer a space that is
    // followed by the start of a path or URL.
    let space = [" /", " file:", " node:", " "].iter().find_map(|start| rest.find(start))?;
    let (function, place) = (&rest[..space], &rest[space + 1..]);
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let without_number =
        |text| str::rsplit_once(text, ':').filter(|(_, end)| is_number(end)).map_or(text, |(start, _)| start);
    Some((function, without_number(without_number(place))))
}

/// `JS:alpha /app/n.js:2:15` for any tier of that function. The word before the colon varies with the tier too.
pub fn without_tier(name: &str) -> Option<String> {
    parts(name)?;
    Some(format!("JS:{}", name.split_once(':')?.1.trim_start_matches(TIER_MARKS)))
}

/// A name without the tier and the position, so that it stays the same across tiers and after an edit of the script.
pub fn stable_name(name: &str) -> Option<String> {
    parts(name).map(|(function, script)| format!("{function} {script}").trim_start().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tier_and_position_are_dropped() {
        assert_eq!(parts("JS:*alpha /my app/n.js:2:15"), Some(("alpha", "/my app/n.js")));
        assert_eq!(parts("LazyCompile:~ node:fs:7"), Some(("", "node:fs")));
        assert_eq!(parts("JS:^get size /n.js:1:17"), Some(("get size", "/n.js")));
        assert_eq!(parts("Script::run(int, int)"), None);
        assert_eq!(parts("Builtin:JSEntry"), None);
    }
}
