//! The names that functions are shown with, where a code object's own name is not enough.

/// The top-level code of every file is named `<module>`. An import would be a tower of frames that all look alike.
pub fn with_module_name(name: String, file: &str) -> String {
    let path = file.strip_suffix("/__init__.py").or(file.strip_suffix(".py"));
    let frozen = file.strip_prefix("<frozen ").and_then(|rest| rest.strip_suffix('>'));
    match path.and_then(|path| path.rsplit('/').next()).or(frozen) {
        Some(module) if name == "<module>" => format!("{module}.{name}"),
        _ => name,
    }
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// The name that follows the keyword at the start of the line.
fn defined_by<'a>(keyword: &str, line: &'a str) -> Option<&'a str> {
    let line = line.trim_start();
    let rest = line.strip_prefix("async ").unwrap_or(line).strip_prefix(keyword)?;
    let (name, after) =
        rest.split_at(rest.find(|character: char| !character.is_alphanumeric() && character != '_')?);
    after.trim_start().starts_with(['(', ':']).then_some(name)
}

/// A code object of 3.10 has no qualified name, so the classes and functions around it are found in its source.
/// `None` if the source does not have the function at that line, as when the file has been edited.
pub fn qualified_by_source(name: &str, first_line: u32, source: &str) -> Option<String> {
    /// A function's first line is that of its first decorator.
    const MOST_DECORATOR_LINES: usize = 100;
    let index = (first_line as usize).checked_sub(1)?;
    let lines: Vec<_> = source.lines().take(index + MOST_DECORATOR_LINES).collect();
    let (before, from_first) = lines.split_at_checked(index)?;
    let defined = from_first.iter().find_map(|line| defined_by("def ", line).or(defined_by("class ", line)));
    let is_anonymous = name.starts_with('<');
    if name == "<module>" || !is_anonymous && defined != Some(name) {
        return None;
    }
    let first = from_first.first()?;
    let mut qualified = name.to_owned();
    // A lambda can be in the body of a function that has only one line.
    if let Some(function) = defined_by("def ", first).filter(|_| is_anonymous) {
        qualified = format!("{function}.<locals>.{qualified}");
    }
    let mut depth = indentation(first);
    for line in before.iter().rev() {
        if indentation(line) >= depth {
            continue;
        }
        if let Some(class) = defined_by("class ", line) {
            qualified = format!("{class}.{qualified}");
        } else if let Some(function) = defined_by("def ", line) {
            qualified = format!("{function}.<locals>.{qualified}");
        } else if !line.trim_end().ends_with(':') || !line.trim_start().starts_with(char::is_lowercase) {
            // Only a statement such as `if` opens a block. This is a comment, or a part of a string or an expression.
            continue;
        }
        depth = indentation(line);
    }
    Some(qualified)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_source_gives_the_scopes_around_a_function() {
        let source = "class Other:\n    pass\nclass Shop(\n    Base,\n):\n    '''\nText\n'''\n# Note:\n    @cached\n    \
                      async def parse(self):\n        return [x for x in y]\n\
                      if fast:\n    def plain(): return lambda: 1\n";
        let name = |name, line| qualified_by_source(name, line, source);
        assert_eq!(name("parse", 10).as_deref(), Some("Shop.parse"));
        assert_eq!(name("<listcomp>", 12).as_deref(), Some("Shop.parse.<locals>.<listcomp>"));
        assert_eq!(name("plain", 14).as_deref(), Some("plain"));
        assert_eq!(name("<lambda>", 14).as_deref(), Some("plain.<locals>.<lambda>"));
        assert_eq!([name("renamed", 10), name("parse", 0), name("parse", 99)], [None, None, None]);
    }

    #[test]
    fn top_level_code_is_named_after_its_module() {
        let name = |file| with_module_name("<module>".into(), file);
        assert_eq!(name("/app/job.py"), "job.<module>");
        assert_eq!(name("/lib/pandas/__init__.py"), "pandas.<module>");
        assert_eq!(name("<frozen site>"), "site.<module>");
        assert_eq!(name("<string>"), "<module>");
    }
}
