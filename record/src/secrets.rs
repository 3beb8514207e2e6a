//! Masks what looks like a password, a token or a key in a command line. `docs/format.md` lists the patterns.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder};

const MASK: &[u8] = b"***";

/// The name of an option, variable, header or field that holds a secret. The name's last word decides, so that
/// `--password-file` and `--max-tokens` are left alone. Short words, such as `key`, must be a whole word of the name,
/// so `monkey` does not match.
const NAME: &str = r"(?:[\w.-]*(?:password|passwd|passphrase|requirepass|secret|token|credentials?|(?:api|access|secret|private|account)key)|(?:[\w.-]*[_.-])?(?:pass|pwd|key|auth|sig|signature))";
/// A value within an argument, such as a shell's script.
const WORD: &str = r#"(?:"[^"\x00]*"|'[^'\x00]*'|[^\x00\s])+"#;

/// Each pattern is matched against all the arguments joined, with a NUL before each argument. The first capture group
/// that matches is the secret.
const PATTERNS: [&str; 14] = [
    r"(-----BEGIN [a-z ]*PRIVATE KEY-----[^\x00]*)",
    // A whole argument. Its value may hold spaces.
    r"\x00{NAME}=([^\x00]+)",
    r"\x00-{NAME}\x00(-?[^\x00-][^\x00]*)",
    // Within an argument.
    r"\b{NAME}=({WORD})",
    r"[\x00\s]-{NAME}[ \t]+([^\x00\s\x22'-][^\x00\s]*|\x22[^\x22\x00]*\x22|'[^'\x00]*')",
    r"\x22{NAME}\x22\s*:\s*\x22((?:\\[^\x00]|[^\x22\\\x00])+)",
    r"(?:\b(?:authorization|cookie):[ \t]*|\b{NAME}:[ \t]+|\bx-{NAME}:)([^\x00\x22'\n]+)",
    r"\bbearer[ \t]+({WORD})",
    // URLs, and curl's user.
    r"://[^\x00\s/:]*:([^\x00\s]+)@|https?://([^\x00\s/:@]+)@",
    r"[\x00\s](?:-u|--user|--proxy-user)[\x00\s=]?[\x22']?[^\x00\s:]+:([^\x00\s]+)",
    // Short options, which mean something else to other programs.
    r"\b(?:mysql|mariadb).*?(?-i:\x00-p([^\x00]+)|\s-p({WORD}))",
    r"\b(?:sshpass|(?:docker|podman)[\x00\s]login|mongosh|mongodump)\b.*?(?-i:\x00-p\x00?([^\x00]+)|\s-p\s*({WORD}))",
    r"\bredis-(?:cli|benchmark)\b.*?(?-i:\x00-a\x00([^\x00]+)|\s-a\s+({WORD}))",
    // Tokens that are known by their shape.
    r"(?-i)\b((?:AKIA|ASIA)[A-Z0-9]{16}|(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-|[sr]k_live_|AIza)[\w-]{20,}|eyJ[\w-]+\.eyJ[\w-]+\.[\w-]*)",
];

static REGEXES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let compile = |pattern: &str| {
        let pattern = pattern.replace("{NAME}", NAME).replace("{WORD}", WORD);
        RegexBuilder::new(&pattern).unicode(false).case_insensitive(true).build().expect("a valid pattern")
    };
    PATTERNS.map(compile).into()
});

/// The secrets that have been found in a process's command lines, or in those of its ancestors. A program may cut up
/// its arguments in place, or quote a part of them in its title. No pattern would then recognize the secret again.
#[derive(Clone, Default)]
pub struct KnownSecrets(Vec<Vec<u8>>);

impl KnownSecrets {
    /// A shorter value would turn up by chance in other text.
    const MIN_BYTES: usize = 5;
    const MAX_COUNT: usize = 32;

    /// Masks the known secrets and any new ones, which it remembers. The arguments must hold no NUL.
    pub fn mask(&mut self, arguments: &[Vec<u8>]) -> Vec<Vec<u8>> {
        // Compiling the patterns takes milliseconds, which most commands can do without.
        if self.0.is_empty() && arguments.iter().all(|argument| is_plain(argument)) {
            return arguments.to_vec();
        }
        let mut text = [&b"\0"[..], &arguments.join(&0)].concat();
        for regex in REGEXES.iter() {
            let groups =
                regex.captures_iter(&text).filter_map(|groups| groups.iter().skip(1).flatten().next());
            let secrets: Vec<_> = groups.map(|secret| secret.range()).collect();
            for range in &secrets {
                self.remember(&text[range.clone()]);
            }
            text = mask_ranges(&text, secrets);
        }
        for secret in &self.0 {
            text =
                mask_ranges(&text, memmem::find_iter(&text, secret).map(|start| start..start + secret.len()));
        }
        text[1..].split(|byte| *byte == 0).map(<[u8]>::to_vec).collect()
    }

    fn remember(&mut self, secret: &[u8]) {
        let is_new = !self.0.iter().any(|known| known == secret);
        if is_new && secret.len() >= Self::MIN_BYTES && self.0.len() < Self::MAX_COUNT {
            self.0.push(secret.to_vec());
        }
    }
}

/// The ranges must be in order, and must not overlap.
fn mask_ranges(text: &[u8], secrets: impl IntoIterator<Item = Range<usize>>) -> Vec<u8> {
    let (mut masked, mut copied) = (Vec::new(), 0);
    for secret in secrets {
        masked.extend([&text[copied..secret.start], MASK].concat());
        copied = secret.end;
    }
    masked.extend(&text[copied..]);
    masked
}

/// The arguments must hold no NUL.
pub fn mask_command(arguments: &[Vec<u8>]) -> Vec<Vec<u8>> {
    KnownSecrets::default().mask(arguments)
}

/// For a process's title, or other text that may quote a command line.
pub fn mask_text(text: &[u8]) -> Vec<u8> {
    mask_command(&[text.to_vec()]).join(&b' ')
}

/// Whether the argument is no option, assignment, URL or script, and has no path component long enough for a token.
fn is_plain(argument: &[u8]) -> bool {
    const SHORTEST_TOKEN: usize = 20;
    !argument.starts_with(b"-")
        && !argument.iter().any(|byte| b"=:".contains(byte) || byte.is_ascii_whitespace())
        && argument.split(|byte| *byte == b'/').all(|part| part.len() < SHORTEST_TOKEN)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `|` separates the arguments.
    fn masked(command: &str) -> String {
        let arguments: Vec<_> = command.split('|').map(|argument| argument.as_bytes().to_vec()).collect();
        String::from_utf8_lossy(&mask_command(&arguments).join(&b'|')).into_owned()
    }

    #[test]
    fn secrets_are_masked_and_what_is_around_them_stays() {
        // The secret stands between « and ».
        for case in [
            "app|--password=«two words»|--token|«-a b»|--api-key=«x»|input",
            "java|-Ddb.Password=«x»|-jar|app.jar",
            "env|PGPASSWORD=«a b»|AWS_SECRET_ACCESS_KEY=«c/d»|psql",
            "sh|-c|cd /; TOKEN=«'a b'» app --secret «\"c d\"» --pass «e» -v",
            "psql|postgres://me:«p@ss/w:rd»@db:5432/shop",
            "git|clone|https://«abc123»@example.org/a.git",
            "curl|https://example.org/?page=2&access_token=«abc»",
            "curl|-H|Authorization: «Basic dTpw»|-H|X-Api-Key:«abc»|-u|me:«pw»|example.org",
            "sh|-c|curl -H 'Cookie: «a=b; c=d»' example.org",
            "app|{\"user\": \"me\", \"password\": \"«a\\\"b»\", \"n\": 1}",
            "app|Server=db;Uid=me;Pwd=«x»",
            "mysql|-P3306|-p«a b»|shop",
            "sshpass|-p|«x»|ssh|-p|22|host",
            "sh|-c|redis-cli -a «x» ping",
            "app|«AKIAABCDEFGHIJKLMNOP»|«ghp_abcdefghijklmnopqrstuvwxyz»|«eyJhbGciOiJIUzI1.eyJzdWIi.c2ln»",
            "app|«-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY-----»|-v",
        ] {
            let expected: String = case.split(['«', '»']).step_by(2).collect::<Vec<_>>().join("***");
            assert_eq!(masked(&case.replace(['«', '»'], "")), expected);
        }
    }

    #[test]
    fn a_secret_stays_masked_after_its_argument_is_cut_up() {
        let mut known = KnownSecrets::default();
        known.mask(&[b"postgres://me:hunter2@db".to_vec(), b"--key=db".to_vec()]);
        let pieces = ["postgres", "//me", "hunter2", "db"].map(Vec::from);
        assert_eq!(known.mask(&pieces).join(&b' '), b"postgres //me *** db");
    }

    #[test]
    fn ordinary_commands_are_left_alone() {
        for command in [
            "./app",
            "app|--password-file=/run/pw|--max-tokens|100|--tokenizer=bpe|--bypass=1|monkey=3||--no-auth|--fast",
            "perf|record|-p|1234|-e|cycles:u|--|make|-j8|-p",
            "git|clone|ssh://git@example.org/a.git|https://example.org:8080/b",
            "cargo|test|auth::token::parses|task-runner-with-a-long-name",
        ] {
            assert_eq!(masked(command), command);
        }
    }
}
