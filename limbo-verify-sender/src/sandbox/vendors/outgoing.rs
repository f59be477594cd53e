use std::sync::Arc;

use limbo_verify::Secret;
use url::Url;

use crate::Sample;

/// What to send, where, and under which secret.
#[derive(Clone)]
pub(crate) struct Outgoing<P> {
    pub(crate) sample: Sample<P>,
    pub(crate) url: Arc<Url>,
    pub(crate) secret: Secret,
}
