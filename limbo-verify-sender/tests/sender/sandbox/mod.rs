//! The vendors' rules, checked with plain HTTP and JSON so that no client can share a mistake.

mod control;
mod limai;
mod limbo;

use std::time::Duration;

use limbo_verify::Secret;
use limbo_verify_sender::sandbox::{Builder, Sandbox};
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder};
use serde_json::Value;

const DAY: Duration = Duration::from_hours(24);

struct Rig {
    sandbox: Sandbox,
    client: Client,
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    json: Value,
}

impl Rig {
    async fn start() -> Self {
        Self::with(Sandbox::builder()).await
    }

    async fn with(builder: Builder) -> Self {
        let client = Client::builder().no_proxy().tls_certs_only([]);
        Self {
            sandbox: builder.seed(11).start().await.unwrap(),
            client: client.build().unwrap(),
        }
    }

    /// `line` is a method and a path.
    fn request(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let url = format!("http://{}{path}", self.sandbox.address());
        self.client.request(method.parse().unwrap(), url)
    }

    fn authorised(&self, line: &str) -> RequestBuilder {
        self.request(line).bearer_auth(self.sandbox.token())
    }

    async fn call(&self, line: &str, body: Value) -> Reply {
        let media_type = match line.contains("/webhook-") {
            true => "application/vnd.api+json",
            false => "application/json",
        };
        let request = self.authorised(line);
        send(match body {
            Value::Null => request,
            _ => request
                .header("content-type", media_type)
                .body(body.to_string()),
        })
        .await
    }

    async fn bare(&self, line: &str) -> Reply {
        self.call(line, Value::Null).await
    }
}

async fn send(request: RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let text = response.text().await.unwrap();
    let json = serde_json::from_str(&text).unwrap_or(Value::String(text));
    Reply {
        status,
        headers,
        json,
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn secret_in(value: &Value) -> Secret {
    Secret::new(text(value)).unwrap()
}

/// The field `name` of each item in a list.
fn each(list: &Value, name: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[name].clone())
        .collect()
}
