//! A request with no framework.

use std::convert::Infallible;

use futures_util::{Stream, stream};
use limbo_verify::Bytes;
use limbo_verify::adapter::Head;

#[derive(Clone, Default)]
pub(crate) struct Request {
    pub(crate) headers: Vec<(&'static str, String)>,
    pub(crate) authority: Option<&'static str>,
    pub(crate) tenant_in_path: Option<&'static str>,
}

impl Request {
    pub(crate) fn signed(body: &str) -> Self {
        Self::default().with("limbo-signature", crate::signature(body))
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

impl Head for Request {
    fn header(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let lines = self.headers.iter().filter(move |line| line.0 == name);
        lines.map(|line| line.1.as_bytes())
    }

    fn authority(&self) -> Option<&str> {
        self.authority
    }

    fn path_parameter(&mut self, name: &str) -> Option<String> {
        self.tenant_in_path
            .filter(|_| name == "tenant")
            .map(String::from)
    }
}

pub(crate) fn chunks(
    body: impl AsRef<[u8]>,
    size: usize,
) -> impl Stream<Item = Result<Bytes, Infallible>> {
    let chunks = body.as_ref().chunks(size).map(Bytes::copy_from_slice);
    stream::iter(chunks.map(Ok).collect::<Vec<_>>())
}
