//! Signed Labyrinthe status events.

use std::sync::Arc;

use limbo_verify::{Bytes, Labyrinthe, Timestamp};

use crate::bodies::secret;

const STATUSES: [&str; 3] = ["submitted", "sent", "delivered"];

pub type Delivery = Arc<Signed>;

pub struct Signed {
    /// It ends with the event's place in its campaign.
    pub id: String,
    pub message: String,
    pub status: &'static str,
    pub body: Bytes,
    pub signature: String,
}

pub struct Campaign {
    pub deliveries: Arc<[Delivery]>,
}

impl Campaign {
    /// Three statuses for each message, shuffled.
    pub fn of(events: usize) -> Self {
        assert!(events.is_multiple_of(STATUSES.len()));
        Self::of_records(events / STATUSES.len(), STATUSES.len())
    }

    /// Events that are all about one message.
    pub fn of_one_record(events: usize, message: &str) -> Self {
        Self::about(events, |_| message)
    }

    /// `records` messages, each with `events` events.
    pub fn of_records(records: usize, events: usize) -> Self {
        let messages = Vec::from_iter((0..records).map(|_| new_message()));
        Self::about(records * events, |place| &messages[place / events])
    }

    /// A campaign for each message.
    pub fn by_record(&self) -> Vec<Self> {
        let mut all = self.deliveries.to_vec();
        all.sort_by(|a, b| a.message.cmp(&b.message));
        let records = all.chunk_by(|a, b| a.message == b.message);
        Vec::from_iter(records.map(|record| Self {
            deliveries: record.into(),
        }))
    }

    fn about<'a>(events: usize, message: impl Fn(usize) -> &'a str) -> Self {
        let (secret, now) = (secret(), Timestamp::now().as_second());
        let delivery = |place| {
            let id = format!("evt_{:024x}_{place}", fastrand::u128(..1 << 96));
            let (message, status) = (message(place).to_owned(), STATUSES[place % STATUSES.len()]);
            let body = format!(
                r#"{{"id":"{id}","event":"message.status_changed","timestamp":{now},"data":{{"message_id":"{message}","recipient":"+15550100199","status":"{status}","reference":"order-{place}"}}}}"#
            );
            let signature = limbo_verify::sign::<Labyrinthe>(body.as_bytes(), &secret, now);
            Arc::new(Signed {
                id,
                message,
                status,
                body: body.into(),
                signature,
            })
        };
        let mut deliveries = Vec::from_iter((0..events).map(delivery));
        fastrand::Rng::with_seed(15).shuffle(&mut deliveries);
        Self {
            deliveries: deliveries.into(),
        }
    }

    pub fn len(&self) -> usize {
        self.deliveries.len()
    }
}

pub fn new_message() -> String {
    format!("msg_{:032x}", fastrand::u128(..))
}
