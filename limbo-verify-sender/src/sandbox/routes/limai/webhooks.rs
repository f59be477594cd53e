//! The routes that read and change a subscription.

use std::collections::{HashMap, HashSet};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use limbo_verify::{Bytes, LimAi};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::common::{WebhookPath, time};
use crate::Sample;
use crate::sandbox::engine::Engine;
use crate::sandbox::routes::common::{JsonError, Shared, parse};
use crate::sandbox::secret::new_secret;
use crate::sandbox::vendors::limai::{Family, PROJECT, Route, Settings, Subscription};
use crate::sandbox::vendors::outgoing::Outgoing;

const MAX_IDS: usize = 100;

type Reply = Result<Json<Value>, JsonError>;

impl Subscription {
    fn object(&self) -> Value {
        let mut object = json!({
            "id": self.id,
            "projectId": PROJECT,
            "url": self.settings.url.as_ref().map(|url| &*url.1),
            "events": self.settings.events,
            "isActive": self.is_active,
            "isVerified": self.is_verified,
            "createdAt": time(self.created_at),
            "updatedAt": time(self.updated_at),
        });
        for family in Family::ALL {
            let routes = self.settings.routes.iter();
            let routes: Vec<_> = routes.filter(|route| route.family == family).collect();
            object[format!("{}s", family.name())] = json!(routes);
        }
        object
    }

    fn with_secret(&self) -> Json<Value> {
        let mut object = self.object();
        object["secretKey"] = self.secret.expose().into();
        Json(object)
    }
}

fn take<T: DeserializeOwned>(
    fields: &mut Map<String, Value>,
    name: &str,
) -> Result<Option<T>, JsonError> {
    let value = fields.remove(name).map(serde_json::from_value).transpose();
    value.map_err(|error| JsonError::bad_request(format!("{name}: {error}")))
}

impl Settings {
    /// These settings with the changes in `fields`, which are taken out of it.
    fn changed(
        mut self,
        fields: &mut Map<String, Value>,
        engine: &Engine,
    ) -> Result<Self, JsonError> {
        match take::<Option<String>>(fields, "url")? {
            Some(Some(text)) => self.url = Some((engine.settings.target(&text)?, text.into())),
            Some(None) => self.url = None,
            None => {}
        }
        if let Some(events) = take(fields, "events")? {
            self.events = events;
        }
        for family in Family::ALL {
            if let Some(ids) = take(fields, &format!("{}Ids", family.name()))? {
                self.routes.retain(|route| route.family != family);
                self.routes
                    .extend(look_up(family, ids, &engine.settings.routes)?);
            }
        }
        for kind in &self.events {
            let unknown = || JsonError::bad_request(format!("There is no event type {kind:?}"));
            let family = Family::of(kind).ok_or_else(unknown)?;
            if !self.routes.iter().any(|route| route.family == family) {
                let needs = format!("{kind:?} needs at least one {} route", family.name());
                return Err(JsonError::bad_request(needs));
            }
        }
        Ok(self)
    }
}

fn look_up(family: Family, ids: Vec<String>, routes: &[Route]) -> Result<Vec<Route>, JsonError> {
    let refuse = |why: String| JsonError::bad_request(format!("{}Ids: {why}", family.name()));
    if ids.len() > MAX_IDS || ids.iter().collect::<HashSet<_>>().len() < ids.len() {
        return Err(refuse(format!("give at most {MAX_IDS} ids, each once")));
    }
    let routes = || routes.iter().filter(|route| route.family == family);
    let find = |id: &String| {
        routes()
            .find(|route| *route.id == **id)
            .cloned()
            .ok_or_else(|| {
                let known: Vec<_> = routes().map(|route| &*route.id).collect();
                refuse(format!(
                    "{id:?} is not in this project, which has {}",
                    known.join(", ")
                ))
            })
    };
    ids.iter().map(find).collect()
}

pub(super) async fn list(State(engine): Shared, _: WebhookPath) -> Json<Value> {
    let state = engine.lock();
    let newest_first = state.limai.subscriptions.values().rev();
    Json(json!({ "webhooks": Value::from_iter(newest_first.map(Subscription::object)) }))
}

pub(super) async fn show(State(engine): Shared, path: WebhookPath) -> Reply {
    Ok(Json(engine.lock().limai.find(&path)?.object()))
}

pub(super) async fn create(
    State(engine): Shared,
    _: WebhookPath,
    body: Bytes,
) -> Result<(StatusCode, Json<Value>), JsonError> {
    let settings = Settings::default().changed(&mut parse(&body)?, &engine)?;
    let project = &mut engine.lock().limai;
    project.last_number += 1;
    let (number, now) = (project.last_number, engine.clock.now());
    let subscription = project.subscriptions.entry(number).or_insert(Subscription {
        number,
        id: format!("whk_{number:06}"),
        // An event without a route was refused above.
        is_active: settings.url.is_some() && !settings.events.is_empty(),
        is_verified: false,
        settings,
        secret: new_secret(""),
        created_at: now,
        updated_at: now,
        log: Vec::new(),
        row_of: HashMap::new(),
    });
    Ok((StatusCode::CREATED, subscription.with_secret()))
}

pub(super) async fn update(State(engine): Shared, path: WebhookPath, body: Bytes) -> Reply {
    let mut state = engine.lock();
    let subscription = state.limai.find(&path)?;
    let mut fields: Map<String, Value> = parse(&body)?;
    let given = fields.len();
    let is_active = take(&mut fields, "isActive")?;
    let settings = subscription
        .settings
        .clone()
        .changed(&mut fields, &engine)?;
    if fields.len() == given {
        return Err(JsonError::bad_request("Give at least one field to change"));
    }
    subscription.is_verified &= settings.url == subscription.settings.url;
    subscription.is_active = is_active.unwrap_or(subscription.is_active);
    (subscription.settings, subscription.updated_at) = (settings, engine.clock.now());
    Ok(Json(subscription.object()))
}

pub(super) async fn delete(
    State(engine): Shared,
    path: WebhookPath,
) -> Result<StatusCode, JsonError> {
    let project = &mut engine.lock().limai;
    let number = project.find(&path)?.number;
    project.subscriptions.remove(&number);
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn set_active<const ACTIVE: bool>(
    State(engine): Shared,
    path: WebhookPath,
) -> Reply {
    let mut state = engine.lock();
    let subscription = state.limai.find(&path)?;
    (subscription.is_active, subscription.updated_at) = (ACTIVE, engine.clock.now());
    Ok(Json(subscription.object()))
}

pub(super) async fn rotate(State(engine): Shared, path: WebhookPath) -> Reply {
    let mut state = engine.lock();
    let subscription = state.limai.find(&path)?;
    (subscription.secret, subscription.is_verified) = (new_secret(""), false);
    subscription.updated_at = engine.clock.now();
    Ok(subscription.with_secret())
}

pub(super) async fn verify(
    State(engine): Shared,
    path: WebhookPath,
) -> Result<(StatusCode, Json<Value>), JsonError> {
    let (url, secret) = {
        let mut state = engine.lock();
        let subscription = state.limai.find(&path)?;
        (
            subscription.settings.url.clone(),
            subscription.secret.clone(),
        )
    };
    let value = Uuid::new_v4().simple().to_string();
    let Some(((target, _), sample)) = url.clone().zip(Sample::<LimAi>::challenge(&value)) else {
        return Err(JsonError::bad_request("This webhook has no URL to verify"));
    };
    let outgoing = Outgoing {
        sample,
        url: target,
        secret,
    };
    let attempt = engine.send(&outgoing).await;
    let failure = match &attempt.answer {
        _ if attempt.echoes(&value) => None,
        Ok(answer) if answer.is_acknowledgement() => Some("did not echo the challenge".to_owned()),
        Ok(answer) => Some(format!("responded with status {}", answer.status)),
        Err(failure) => Some(format!("was not reached: {failure}")),
    };
    let reply = |status: StatusCode, message: &str| {
        let body = json!({ "success": status.is_success(), "message": message });
        Ok((status, Json(body)))
    };
    if let Some(failure) = failure {
        return reply(
            StatusCode::BAD_GATEWAY,
            &format!("Webhook endpoint {failure}"),
        );
    }

    let mut state = engine.lock();
    let subscription = state.limai.find(&path)?;
    if subscription.settings.url != url || subscription.secret.expose() != outgoing.secret.expose()
    {
        // Clients may match on LimAI's wording, so it is kept.
        let changed = "Webhook URL or secret changed during verification; verify again";
        return Err(JsonError::bad_request(changed));
    }
    (subscription.is_verified, subscription.updated_at) = (true, engine.clock.now());
    reply(StatusCode::OK, "The endpoint echoed the challenge")
}
