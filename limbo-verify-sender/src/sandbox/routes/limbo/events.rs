//! The routes under `/webhook-events`.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, RawQuery, State};
use axum::routing::get;
use jiff::tz::Offset;
use limbo_verify::{Limbo, Provider, Timestamp};
use serde_json::{Value, json};
use url::form_urlencoded;

use super::document::{Base, Document, Problem, time};
use crate::edit;
use crate::sandbox::engine::Engine;
use crate::sandbox::routes::common::Shared;
use crate::sandbox::vendors::limbo::{Account, Delivery, Event, Status};

const MAX_PAGE_SIZE: usize = 100;

pub(super) fn routes() -> Router<Arc<Engine>> {
    Router::new()
        .route("/api/v1/webhook-events", get(list))
        .route("/api/v1/webhook-events/{id}", get(show))
}

fn resource(event: &Event, base: &Base) -> Value {
    let delivery = |delivery: &Delivery| {
        let (status, delivered_at) = match delivery.status {
            Status::Pending => ("pending", None),
            Status::Succeeded(at) => ("succeeded", Some(time(at))),
            Status::Failed => ("failed", None),
        };
        json!({
            "endpoint-id": delivery.endpoint.to_string(),
            "status": status,
            "attempts": delivery.attempts,
            "last-response-status": delivery.last_response_status,
            "delivered-at": delivered_at,
        })
    };
    let id = event.sample.id();
    let escaped: String = form_urlencoded::byte_serialize(id.as_bytes()).collect();
    let link = format!("{}/webhook-events/{}", base.0, escaped.replace('+', "%20"));
    // Moved in afterwards: `json!` would copy them.
    let mut resource = json!({
        "type": "webhook-events",
        "id": id,
        "attributes": { "type": event.sample.kind(), "created-at": time(event.created_at) },
        "links": { "self": link },
    });
    let attributes = &mut resource["attributes"];
    attributes["data"] = edit::get(&event.sample.body(), "data").unwrap_or_default();
    attributes["deliveries"] = event.deliveries.iter().map(delivery).collect();
    resource
}

pub(super) fn find(
    account: &mut Account,
    id: &str,
    base: &Base,
    now: Timestamp,
) -> Result<Document, Problem> {
    let event = account.history.find(id, now);
    Ok(Document::of(resource(
        event.ok_or_else(Problem::not_found)?,
        base,
    )))
}

async fn show(State(engine): Shared, base: Base, id: Path<String>) -> Result<Document, Problem> {
    find(&mut engine.lock().limbo, &id, &base, engine.clock.now())
}

struct Query {
    kind: Option<String>,
    since: Option<Timestamp>,
    number: usize,
    size: usize,
}

impl Query {
    fn read(text: &str, account: &Account) -> Result<Self, Problem> {
        let mut query = Self {
            kind: None,
            since: None,
            number: 1,
            size: 20,
        };
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            let refuse = |detail| Problem::invalid(detail).at("parameter", &name);
            let count = || {
                let count = value.parse().ok().filter(|&count: &usize| count > 0);
                count.ok_or_else(|| refuse("The value must be a whole number from 1."))
            };
            match &*name {
                "filter[type]" => {
                    if !Limbo::EVENT_TYPES.contains(&&*value) && !account.history.knows_kind(&value)
                    {
                        return Err(refuse("There is no such event type."));
                    }
                    query.kind = Some(value.into_owned());
                }
                "filter[created-at-gte]" => {
                    let as_utc = || Offset::UTC.to_timestamp(value.parse().ok()?).ok();
                    let since = value.parse().ok().or_else(as_utc);
                    query.since = Some(since.ok_or_else(|| refuse("Give a date or a time."))?);
                }
                "page[number]" => query.number = count()?,
                "page[size]" => query.size = count()?.min(MAX_PAGE_SIZE),
                _ => return Err(refuse("This parameter is not supported.")),
            }
        }
        Ok(query)
    }

    fn link(&self, number: usize, base: &Base) -> Value {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query
            .extend_pairs(self.kind.as_ref().map(|kind| ("filter[type]", kind)))
            .extend_pairs(
                self.since
                    .map(|since| ("filter[created-at-gte]", since.to_string())),
            )
            .append_pair("page[number]", &number.to_string())
            .append_pair("page[size]", &self.size.to_string());
        format!("{}/webhook-events?{}", base.0, query.finish()).into()
    }
}

async fn list(State(engine): Shared, base: Base, query: RawQuery) -> Result<Document, Problem> {
    let account = &mut engine.lock().limbo;
    let query = Query::read(&query.0.unwrap_or_default(), account)?;
    let Query { number, size, .. } = query;
    let (skip, now) = ((number - 1).saturating_mul(size), engine.clock.now());
    let (total, events) = account
        .history
        .list(query.kind.as_deref(), query.since, skip, now);
    let data: Vec<_> = events.take(size).map(|one| resource(one, &base)).collect();

    let last = total.div_ceil(size).max(1);
    let mut links = json!({ "first": query.link(1, &base), "last": query.link(last, &base) });
    if number > 1 {
        links["prev"] = query.link(number - 1, &base);
    }
    if number < last {
        links["next"] = query.link(number + 1, &base);
    }
    let place = |offset: usize| (!data.is_empty()).then(|| skip + offset);
    let page = json!({
        "currentPage": number,
        "from": place(1),
        "lastPage": last,
        "perPage": size,
        "to": place(data.len()),
        "total": total,
    });
    let mut document = Document::of(data);
    document.0["meta"] = json!({ "page": page });
    document.0["links"] = links;
    Ok(document)
}
