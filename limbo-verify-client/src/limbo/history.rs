use std::future::ready;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use limbo_verify::{Bytes, RawJson, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Client, Document, Resource};
use crate::paging::{self, List, Page};
use crate::{Api, Error, lenient};

const EVENTS: &str = "webhook-events";
/// Limbo states no largest page size. This one is asked for first.
const LARGE_PAGE: u64 = 100;
const DEFAULT_PAGE: u64 = 20;

/// An event in Limbo's history. It serialises as Limbo's attributes, with the id among them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct SentEvent {
    /// The id that its deliveries carry.
    #[serde(default)]
    pub id: String,
    /// Its type.
    #[serde(rename = "type")]
    pub kind: String,
    /// When it happened.
    pub created_at: Timestamp,
    /// Its `data`, as the very text that Limbo sent.
    pub data: Option<RawJson>,
    /// How it fared at each of your endpoints that it was addressed to.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub deliveries: Vec<EndpointDelivery>,
}

/// The state of an event's delivery to one endpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct EndpointDelivery {
    /// The endpoint.
    #[serde(deserialize_with = "lenient::id")]
    pub endpoint_id: String,
    /// How far it got.
    pub status: DeliveryStatus,
    /// Attempts made so far.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub attempts: u64,
    /// The HTTP status of the last answer.
    pub last_response_status: Option<u16>,
    /// When it was acknowledged.
    pub delivered_at: Option<Timestamp>,
}

/// How far a delivery got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeliveryStatus {
    /// Not acknowledged yet. More attempts may come.
    Pending,
    /// Acknowledged.
    Succeeded,
    /// Out of attempts.
    Failed,
    /// A status that this version does not know.
    #[serde(untagged)]
    Other(String),
}

impl SentEvent {
    /// The body of a delivery of this event, with `data` byte for byte.
    /// [`Event::from_trusted`](limbo_verify::Event::from_trusted) decodes it.
    pub fn body(&self) -> Bytes {
        #[derive(Serialize)]
        struct Body<'a> {
            id: &'a str,
            r#type: &'a str,
            created_at: Timestamp,
            data: &'a Option<RawJson>,
        }
        let body = serde_json::to_vec(&Body {
            id: &self.id,
            r#type: &self.kind,
            created_at: self.created_at,
            data: &self.data,
        });
        body.expect("text, a time and JSON always serialise").into()
    }

    /// Whether it was addressed to this endpoint and has not succeeded there.
    pub fn is_missed_by(&self, endpoint_id: &str) -> bool {
        let mut deliveries = self.deliveries.iter();
        deliveries.any(|d| d.endpoint_id == endpoint_id && d.status != DeliveryStatus::Succeeded)
    }
}

impl From<Resource<SentEvent>> for SentEvent {
    fn from(Resource { id, attributes }: Resource<SentEvent>) -> Self {
        Self { id, ..attributes }
    }
}

pub(super) fn unwrap(document: Document<Resource<SentEvent>>) -> SentEvent {
    document.data.into()
}

/// Which [events](Client::events) to list. The default is all of them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EventFilter {
    kind: Option<String>,
    since: Option<Timestamp>,
}

impl EventFilter {
    /// Every event.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only events of this type.
    pub fn kind(mut self, kind: impl Into<String>) -> Self {
        self.kind = Some(kind.into());
        self
    }

    /// Only events that happened at or after `time`.
    pub fn since(mut self, time: Timestamp) -> Self {
        self.since = Some(time);
        self
    }
}

impl Client {
    /// The history of the last 30 days, newest first, over all its pages. No event is skipped or
    /// repeated when others arrive or expire meanwhile. The stream ends at its first error.
    ///
    /// ```
    /// use futures_util::TryStreamExt;
    /// use limbo_verify_client::{Error, limbo};
    ///
    /// async fn list(client: &limbo::Client) -> Result<(), Error> {
    ///     let mut events = client.events(limbo::EventFilter::new().kind("delivery.created"));
    ///     while let Some(event) = events.try_next().await? {
    ///         println!("{} at {}", event.id, event.created_at);
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn events(
        &self,
        filter: EventFilter,
    ) -> impl Stream<Item = Result<SentEvent, Error>> + Send + Unpin + use<> {
        let since = filter.since.unwrap_or(Timestamp::MIN);
        let history = History {
            api: self.api.clone(),
            filter,
            largest_page: LARGE_PAGE,
        };
        Box::pin(paging::rows(history).try_filter(move |event| ready(event.created_at >= since)))
    }

    /// One event from the history.
    pub async fn event(&self, id: &str) -> Result<SentEvent, Error> {
        self.api.get(self.api.url(&[EVENTS, id])?).await.map(unwrap)
    }
}

struct History {
    api: Api,
    filter: EventFilter,
    largest_page: u64,
}

#[derive(Deserialize)]
struct Listing {
    meta: Meta,
    data: Vec<Resource<SentEvent>>,
}

#[derive(Deserialize)]
struct Meta {
    page: PageMeta,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    current_page: u64,
    per_page: u64,
    total: u64,
}

impl History {
    async fn read(&mut self, position: u64) -> Result<Page<SentEvent>, Error> {
        // A page starts at a multiple of its size, so the size is chosen to fit the position.
        let sizes = 1..=self.largest_page;
        let size = sizes.max_by_key(|size| size - position % size).unwrap_or(1);

        let mut url = self.api.url(&[EVENTS])?;
        if let Some(kind) = &self.filter.kind {
            url.query_pairs_mut().append_pair("filter[type]", kind);
        }
        if let Some(since) = self.filter.since {
            // A date is the one form that Limbo documents, and it names no zone: west of UTC the
            // day would start too late. `events` applies the exact time.
            let day_before = since.checked_sub(Duration::from_hours(24)).unwrap_or(since);
            let date = day_before
                .max(Timestamp::UNIX_EPOCH)
                .strftime("%F")
                .to_string();
            url.query_pairs_mut()
                .append_pair("filter[created-at-gte]", &date);
        }
        url.query_pairs_mut()
            .append_pair("page[number]", &(position / size + 1).to_string())
            .append_pair("page[size]", &size.to_string());

        let Listing { meta, data } = self.api.get(url).await?;
        let (before, per_page) = (meta.page.current_page.saturating_sub(1), meta.page.per_page);
        if per_page < size {
            self.largest_page = per_page.max(1);
        }
        Ok(Page {
            start: before.saturating_mul(per_page),
            total: meta.page.total,
            rows: data.into_iter().map(SentEvent::from).collect(),
        })
    }
}

impl List for History {
    type Row = SentEvent;
    type Identity = Box<str>;

    async fn page(&mut self, position: u64) -> Result<Page<SentEvent>, Error> {
        let page = self.read(position).await;
        let too_large = match &page {
            Err(Error::Decode(_)) => true,
            Err(error) => matches!(error.status(), Some(400 | 422)),
            Ok(_) => false,
        };
        if too_large && self.largest_page > DEFAULT_PAGE {
            self.largest_page = DEFAULT_PAGE;
            return self.read(position).await;
        }
        page
    }

    fn identity(event: &SentEvent) -> Box<str> {
        event.id.as_str().into()
    }
}
