use axum::body::Body;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use limbo_verify::Outcome;

/// An [`Outcome`] as an axum response. Return it from the route as it is.
#[derive(Clone, Debug)]
#[must_use = "return the answer, or a failed event is acknowledged and lost"]
pub struct Answer(pub Outcome);

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        let body = self.0.body();
        let mut response = Response::new(if body.is_empty() {
            Body::empty()
        } else {
            body.into()
        });
        *response.status_mut() =
            StatusCode::from_u16(self.0.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        for &(name, value) in self.0.headers() {
            let (name, value) = (
                HeaderName::from_static(name),
                HeaderValue::from_static(value),
            );
            response.headers_mut().insert(name, value);
        }
        response
    }
}
