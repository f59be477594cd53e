//! The ways in which JSON writers spell a text.

use std::collections::BTreeSet;

/// The ASCII that writers put as `\u00XX` by choice: most of them, Go, Gson, PHP on request and .NET.
const BY_NUMBER: [&str; 5] = ["", "<>&", "<>&='", "<>&'\"", "<>&'\"+`"];

/// `text` itself, and each usual spelling of it inside a JSON string.
pub(super) fn of(text: &str) -> BTreeSet<String> {
    let mut spellings = BTreeSet::from([text.to_owned()]);
    for by_number in BY_NUMBER {
        for choices in 0..8 {
            let [only_ascii, slashes, upper_case] = [1, 2, 4].map(|bit| choices & bit != 0);
            let spell = |c: char| match c {
                _ if by_number.contains(c) => numbered(c, upper_case),
                '"' | '\\' => format!("\\{c}"),
                '/' if slashes => "\\/".into(),
                '\u{8}' => "\\b".into(),
                '\u{c}' => "\\f".into(),
                '\n' | '\r' | '\t' => c.escape_default().collect(),
                _ if c < ' ' || only_ascii && !c.is_ascii() => numbered(c, upper_case),
                _ => c.into(),
            };
            spellings.insert(text.chars().map(spell).collect());
        }
    }
    spellings
}

fn numbered(c: char, upper_case: bool) -> String {
    let escape = |unit: &u16| match upper_case {
        true => format!("\\u{unit:04X}"),
        false => format!("\\u{unit:04x}"),
    };
    c.encode_utf16(&mut [0; 2]).iter().map(escape).collect()
}
