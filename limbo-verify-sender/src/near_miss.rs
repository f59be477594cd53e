//! Tells a name that was mistyped from one that is meant to be new.

/// The nearest of `known` that `name` is probably a slip for: the same but for letter case and
/// separators, or but for one edit in three letters, and two at most.
pub(crate) fn among<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| name.replace(['_', '-', ' '], "").to_lowercase();
    let name = plain(name);
    let near = known.filter_map(|known| {
        let other = plain(known);
        if name.len().abs_diff(other.len()) > 2 {
            return None;
        }
        let edits = strsim::osa_distance(&name, &other);
        let swapped = name.len() == 2 && name.chars().eq(other.chars().rev());
        (swapped || edits <= (name.len().max(other.len()) / 3).min(2)).then_some((edits, known))
    });
    near.min().map(|(_, known)| known)
}

/// The known type that `kind` is probably a slip for, if it is not one itself.
#[cfg(feature = "sandbox")]
pub(crate) fn of_type<P: limbo_verify::Provider>(kind: &str) -> Option<&'static str> {
    let known = P::EVENT_TYPES.iter().copied();
    among(kind, known).filter(|_| !P::EVENT_TYPES.contains(&kind))
}
