use std::fmt::Write;

use limbo_verify::receiver::EventKey;

/// An event's key within an endpoint, as one text: `7:billing:5:limbo:4:acme:evt_1`.
///
/// Each part but the last follows its length in bytes, so no two keys give the same text. `-`
/// stands for no tenant.
pub(crate) struct StoredKey(String);

impl StoredKey {
    pub(crate) fn new(endpoint: &str, key: EventKey<'_>) -> Self {
        let mut text = String::with_capacity(64 + key.id.len());
        for part in [Some(endpoint), Some(key.provider), key.tenant] {
            let _ = match part {
                Some(part) => write!(text, "{}:{part}:", part.len()),
                None => text.write_str("-:"),
            };
        }
        text.push_str(key.id);
        Self(text)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// What the SQL tables index, since an index entry has a size limit and an id has none.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn digest(&self) -> crate::sql::Digest {
        use sha2::Digest;
        let hash = sha2::Sha256::digest(self.as_bytes());
        std::array::from_fn(|index| hash[index])
    }
}
