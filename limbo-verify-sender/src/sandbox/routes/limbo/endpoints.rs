//! The routes under `/webhook-endpoints`.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::header::LOCATION;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use limbo_verify::{Bytes, Limbo, Provider};
use serde_json::{Map, Value, json};
use url::Url;

use super::document::{self, Base, Document, Problem, time};
use super::events;
use crate::Sample;
use crate::sandbox::engine::Engine;
use crate::sandbox::queue::Job;
use crate::sandbox::routes::common::Shared;
use crate::sandbox::secret::new_secret;
use crate::sandbox::vendors::limbo::{Account, Endpoint};

const MAX_ENDPOINTS: usize = 5;

pub(super) fn routes() -> Router<Arc<Engine>> {
    Router::new()
        .route("/api/v1/webhook-endpoints", get(list).post(create))
        .route(
            "/api/v1/webhook-endpoints/{id}",
            get(show).patch(update).delete(delete),
        )
        .route("/api/v1/webhook-endpoints/{id}/rotate-secret", post(rotate))
        .route("/api/v1/webhook-endpoints/{id}/test", post(test))
}

impl Account {
    fn endpoint(&mut self, id: &str) -> Result<(u64, &mut Endpoint), Problem> {
        let mut endpoints = self.endpoints.iter_mut();
        let found = endpoints.find(|(known, _)| known.to_string() == id);
        let (id, endpoint) = found.ok_or_else(Problem::not_found)?;
        Ok((*id, endpoint))
    }
}

impl Endpoint {
    fn resource(&self, id: u64, base: &Base) -> Value {
        json!({
            "type": "webhook-endpoints",
            "id": id.to_string(),
            "attributes": {
                "url": self.url_text,
                "events": self.events,
                "description": self.description,
                "is-active": self.disabled_at.is_none(),
                "disabled-at": self.disabled_at.map(time),
                "consecutive-failures": self.consecutive_failures,
                "created-at": time(self.created_at),
                "updated-at": time(self.updated_at),
            },
            "links": { "self": link(id, base) },
        })
    }

    fn with_secret(&self, id: u64, base: &Base) -> Document {
        let mut resource = self.resource(id, base);
        resource["attributes"]["signing-secret"] = self.secret.expose().into();
        Document::of(resource)
    }
}

fn link(id: u64, base: &Base) -> String {
    format!("{}/webhook-endpoints/{id}", base.0)
}

/// A request's attributes, all checked before any takes effect.
#[derive(Default)]
struct Changes {
    url: Option<(Arc<Url>, String)>,
    events: Option<Vec<String>>,
    description: Option<Option<String>>,
    is_active: Option<bool>,
}

impl Changes {
    fn read(attributes: Map<String, Value>, engine: &Engine) -> Result<Self, Problem> {
        let mut changes = Self::default();
        for (name, value) in attributes {
            let refuse = |detail: &str| Problem::attribute(&name, detail);
            match (&*name, value) {
                ("url", Value::String(text)) => match engine.settings.target(&text) {
                    Ok(url) => changes.url = Some((url, text)),
                    Err(error) => return Err(refuse(&format!("{error}."))),
                },
                ("events", Value::Array(kinds)) => {
                    let known = |kind: &Value| {
                        let found = Limbo::EVENT_TYPES.iter().find(|known| kind == **known);
                        found.map(ToString::to_string)
                    };
                    let kinds: Option<Vec<_>> = kinds.iter().map(known).collect();
                    let expected =
                        format!("Give one or more of {}.", Limbo::EVENT_TYPES.join(", "));
                    let kinds = kinds.filter(|kinds| !kinds.is_empty());
                    changes.events = Some(kinds.ok_or_else(|| refuse(&expected))?);
                }
                ("description", Value::String(text)) => changes.description = Some(Some(text)),
                ("description", Value::Null) => changes.description = Some(None),
                ("is-active", Value::Bool(active)) => changes.is_active = Some(active),
                ("url" | "events" | "description" | "is-active", _) => {
                    return Err(refuse("The value has the wrong type."));
                }
                _ => return Err(refuse("This attribute cannot be set.")),
            }
        }
        Ok(changes)
    }
}

async fn list(State(engine): Shared, base: Base) -> Document {
    let state = engine.lock();
    let endpoints = state.limbo.endpoints.iter();
    Document::of(Value::from_iter(
        endpoints.map(|(id, one)| one.resource(*id, &base)),
    ))
}

async fn show(State(engine): Shared, base: Base, id: Path<String>) -> Result<Document, Problem> {
    let mut state = engine.lock();
    let (id, endpoint) = state.limbo.endpoint(&id)?;
    Ok(Document::of(endpoint.resource(id, &base)))
}

async fn create(
    State(engine): Shared,
    base: Base,
    headers: HeaderMap,
    body: Bytes,
) -> Result<impl IntoResponse, Problem> {
    let changes = Changes::read(document::attributes(&headers, &body, None)?, &engine)?;
    if changes.is_active.is_some() {
        return Err(Problem::attribute(
            "is-active",
            "A new endpoint is always active.",
        ));
    }
    let required = |name| Problem::attribute(name, "This attribute is required.");
    let (url, url_text) = changes.url.ok_or_else(|| required("url"))?;
    let events = changes.events.ok_or_else(|| required("events"))?;

    let account = &mut engine.lock().limbo;
    if account.endpoints.len() >= MAX_ENDPOINTS {
        let detail = format!("You already have {MAX_ENDPOINTS} endpoints, which is the limit.");
        return Err(Problem::invalid(&detail).code("webhook-endpoint-limit"));
    }
    account.last_id += 1;
    let (id, now) = (account.last_id, engine.clock.now());
    let endpoint = account.endpoints.entry(id).or_insert(Endpoint {
        url,
        url_text,
        events,
        description: changes.description.flatten(),
        secret: new_secret("whsec_"),
        disabled_at: None,
        consecutive_failures: 0,
        created_at: now,
        updated_at: now,
    });
    let location = [(LOCATION, link(id, &base))];
    Ok((
        StatusCode::CREATED,
        location,
        endpoint.with_secret(id, &base),
    ))
}

async fn update(
    State(engine): Shared,
    base: Base,
    Path(path_id): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Document, Problem> {
    let account = &mut engine.lock().limbo;
    let (id, endpoint) = account.endpoint(&path_id)?;
    let changes = Changes::read(
        document::attributes(&headers, &body, Some(&path_id))?,
        &engine,
    )?;
    let now = engine.clock.now();
    endpoint.updated_at = now;
    if let Some(url) = changes.url {
        (endpoint.url, endpoint.url_text) = url;
    }
    if let Some(events) = changes.events {
        endpoint.events = events;
    }
    if let Some(description) = changes.description {
        endpoint.description = description;
    }
    match changes.is_active {
        Some(true) => (endpoint.disabled_at, endpoint.consecutive_failures) = (None, 0),
        Some(false) => account.disable(id, now),
        None => {}
    }
    Ok(Document::of(account.endpoints[&id].resource(id, &base)))
}

async fn delete(State(engine): Shared, id: Path<String>) -> Result<StatusCode, Problem> {
    let account = &mut engine.lock().limbo;
    let (id, _) = account.endpoint(&id)?;
    account.endpoints.remove(&id);
    account.history.forget(id);
    Ok(StatusCode::NO_CONTENT)
}

async fn rotate(State(engine): Shared, base: Base, id: Path<String>) -> Result<Document, Problem> {
    let mut state = engine.lock();
    let (id, endpoint) = state.limbo.endpoint(&id)?;
    (endpoint.secret, endpoint.updated_at) = (new_secret("whsec_"), engine.clock.now());
    Ok(endpoint.with_secret(id, &base))
}

async fn test(
    State(engine): Shared,
    base: Base,
    id: Path<String>,
) -> Result<(StatusCode, Document), Problem> {
    let mut state = engine.lock();
    let (id, endpoint) = state.limbo.endpoint(&id)?;
    if endpoint.disabled_at.is_some() {
        let problem = Problem::new(
            StatusCode::CONFLICT,
            "Enable the endpoint before testing it.",
        );
        return Err(problem.code("webhook-endpoint-disabled"));
    }
    let (sample, now) = (Sample::new("webhook.test"), engine.clock.now());
    let event_id = sample.id().to_owned();
    let jobs = sample
        .set("data.webhook_endpoint.id", id)
        .and_then(|sample| state.limbo.emit(sample, Some(id), now))
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()))?;
    engine.enqueue(&mut state, jobs, Job::Limbo);
    let event = events::find(&mut state.limbo, &event_id, &base, now)?;
    Ok((StatusCode::ACCEPTED, event))
}
