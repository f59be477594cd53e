//! Recognises what stands where a secret should be when nothing filled it in.
//!
//! A random secret can hold any sign, so a sign alone proves nothing. Either the text has a form
//! that chance all but never gives, or it has a template's signs and reads as words.

use zeroize::Zeroizing;

/// A template's expression, whatever is inside.
const EXPRESSIONS: &[(&str, &str)] = &[
    ("${", "}"),
    ("$(", ")"),
    ("{{", "}}"),
    ("{%", "%}"),
    ("<%", "%>"),
    ("<?", "?>"),
    ("#{", "}"),
    ("%{", "}"),
    ("$[", "]"),
    ("((", "))"),
    ("%!s(", ")"),
    ("%!v(", ")"),
];

/// Signs around a name: `<no value>`, `[object Object]`, `%NAME%`.
const BRACKETS: &[&str] = &["<>", "[]", "{}", "()", "%%", "@@", "!!", "##", "``"];

/// How a reference to a secret begins, or one that is still encrypted.
const REFERENCES: &str = "arn:aws @microsoft. vault: ssm: secretsmanager: secretref: keyvaultref: \
    secret/ secrets/ projects/ file: env: ref+ encrypted: enc[aes {cipher} $ansible_vault \
    /run/ /etc/ /var/ /mnt/ /vault/ /secrets/";

/// How code, a tag or a path begins that was to be evaluated.
const CODE: &[&str] = &[
    "process.env.",
    "import.meta.",
    "secrets.",
    "var.",
    "env.",
    ".values.",
    "system.",
    "%d/",
    "!ref ",
    "!sub ",
    "!env ",
    "!secret ",
    "!vault",
    "./",
    "../",
    "~/",
    "c:\\",
    "your",
];

/// What languages print for no value and people write for one to come, less case and signs.
const WORDS: &str = "null nil none undefined undef nan void true false empty blank unset notset \
    missing notfound unknown na novalue nothing optionalempty echoison echoisoff hidden masked \
    sensitive filtered todo tbd fixme";

/// The same, wherever they stand among other words.
const PHRASES: &str = "redacted placeholder changeme changethis replaceme replacewith secrethere";

pub(super) fn is_placeholder(text: &str) -> bool {
    let text = text.trim_matches(['"', '\'']).trim_start_matches('\\');
    let bare = text.strip_prefix("whsec_").unwrap_or(text);
    let is_expression =
        |(open, close): &(&str, &str)| bare.starts_with(open) && bare.ends_with(close);
    is_mask(bare)
        || is_reference(text)
        || EXPRESSIONS.iter().any(is_expression)
        || (reads_as_words(bare) && (has_template_signs(bare) || is_stock_text(bare)))
}

/// `***`, `xxxx`, `{}`, `~`, or a secret as a dashboard shows it.
fn is_mask(text: &str) -> bool {
    let mut signs = text.chars().filter(|c| !text.starts_with(*c));
    let second = signs.next();
    let is_two_signs = signs.all(|c| Some(c) == second) && !text.contains(char::is_alphanumeric);
    is_two_signs
        || (text.len() >= 3 && text.trim_matches(['x', 'X']).is_empty())
        || text.contains("****")
        || text.contains("••••")
}

fn is_reference(text: &str) -> bool {
    let is_scheme = |name: &str| {
        name.bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"+-".contains(&b))
    };
    text.split_once("://")
        .is_some_and(|(scheme, _)| is_scheme(scheme))
        || REFERENCES.split(' ').any(|start| begins(text, start))
}

/// Random text changes between digits, letter cases and rare signs at every second character.
fn reads_as_words(text: &str) -> bool {
    let changes = text
        .as_bytes()
        .windows(2)
        .filter(|pair| match (pair[0], pair[1]) {
            (b'a'..=b'z', b'A'..=b'Z' | b'0'..=b'9') | (b'A'..=b'Z', b'0'..=b'9') => true,
            (b'0'..=b'9', next) if next.is_ascii_alphabetic() => true,
            (_, next) => br"!#$%&*+,;<=>?@\^`|~".contains(&next),
        });
    changes.count() <= (text.len() / 4).max(2)
}

fn has_template_signs(text: &str) -> bool {
    let is_in_brackets = |pair: &&str| text.starts_with(&pair[..1]) && text.ends_with(&pair[1..]);
    let holds_expression = |(open, close): &(&str, &str)| {
        let inside = text
            .split_once(open)
            .and_then(|(_, rest)| rest.split_once(close));
        inside.is_some_and(|(inside, _)| inside.len() > 2 && is_name(inside))
    };
    // `$NAME` and `prefix_$NAME`, but not `pa$$word`.
    let holds_variable = text.split_once('$').is_some_and(|(before, name)| {
        (before.is_empty() || (before.ends_with(['_', '-']) && is_name(before)))
            && name.split('$').all(is_name)
            && (name.len() == 1 || !name.starts_with(|c: char| c.is_ascii_digit()))
    });
    // `getenv("NAME")`, `ENV['NAME']`, `Secret(..)`.
    let is_call = text.ends_with([')', ']'])
        && text
            .split_once(['(', '['])
            .is_some_and(|(name, _)| name.len() > 2 && is_name(name));
    // `%s`, `%(name)s`, and the `Error:` that begins a failed command's output.
    let is_format = text.starts_with('%') && (text.len() == 2 || text.ends_with(")s"));
    let is_label = text
        .strip_suffix(':')
        .is_some_and(|word| word.chars().all(char::is_alphabetic));

    BRACKETS.iter().any(is_in_brackets)
        || (text.starts_with("__") && text.ends_with("__"))
        || EXPRESSIONS.iter().any(holds_expression)
        || holds_variable
        || is_call
        || is_format
        || is_label
}

fn is_stock_text(text: &str) -> bool {
    let mut plain = Zeroizing::new(text.to_ascii_lowercase());
    plain.retain(char::is_alphanumeric);
    WORDS.split(' ').any(|word| *plain == word)
        || PHRASES.split(' ').any(|phrase| plain.contains(phrase))
        || CODE.iter().any(|start| begins(text, start))
        || text.contains("WEBHOOK_SECRET")
}

fn is_name(text: &str) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-.:/ ".contains(&byte))
}

fn begins(text: &str, start: &str) -> bool {
    text.get(..start.len())
        .is_some_and(|found| found.eq_ignore_ascii_case(start))
}
