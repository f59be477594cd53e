//! Limbo's log-in: an email address and a password for a token.

use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde::Deserialize;
use serde_json::json;
use url::Url;
use zeroize::Zeroizing;

use super::reply::Reply;
use super::token::ApiToken;
use crate::Error;

const MAX_BODY: usize = 64 * 1024;

pub(super) struct Login {
    email: String,
    password: Zeroizing<String>,
}

impl Login {
    pub(super) fn new(email: &str, password: &str) -> Result<Self, Error> {
        let email = email.trim_start_matches('\u{feff}').trim();
        // Spaces can be part of a password, and a file's line end cannot.
        let password = password.trim_start_matches('\u{feff}');
        let password = password.trim_end_matches(['\r', '\n']);
        if email.is_empty() {
            return Err(Error::invalid("the email address", "is empty"));
        }
        if password.is_empty() {
            return Err(Error::invalid("the password", "is empty"));
        }
        Ok(Self {
            email: email.to_owned(),
            password: Zeroizing::new(password.to_owned()),
        })
    }

    pub(super) async fn token(
        &self,
        http: &reqwest::Client,
        base: &Url,
        timeout: Duration,
    ) -> Result<ApiToken, Error> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: String,
        }
        let mut url = base.clone();
        url.set_path("/oauth/token");
        let (email, password) = (&self.email, self.password.as_str());
        let body = json!({ "grant_type": "password", "email": email, "password": password });
        let request = http.post(url).timeout(timeout).body(body.to_string());
        let request = request
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json");
        let reply = Reply::to(request, MAX_BODY).await?;
        if !reply.is_success() {
            let refusal = reply.refusal(|text| text.replace(password, "<password>"));
            let advice = matches!(refusal.status, 400 | 401 | 403 | 422);
            let advice = advice.then_some("check the email address and the password");
            return Err(Error::Api(refusal.advising(advice)));
        }
        ApiToken::new(reply.json::<Granted>()?.access_token)
    }
}
