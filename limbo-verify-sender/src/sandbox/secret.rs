use limbo_verify::Secret;
use subtle::ConstantTimeEq;

/// A secret of 64 random hex digits after `prefix`.
pub(super) fn new_secret(prefix: &str) -> Secret {
    let [a, b] = [(); 2].map(|()| uuid::Uuid::new_v4().simple());
    Secret::new(format!("{prefix}{a}{b}")).expect("hex digits make a valid secret")
}

pub(super) fn matches(secret: &Secret, text: &str) -> bool {
    secret.expose().as_bytes().ct_eq(text.as_bytes()).into()
}
