//! `--metrics-addr`: what the libraries record, in Prometheus's text format.

use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::failure::Failure;

/// In seconds, from a quick handler to the age of a late retry.
const BUCKETS: [f64; 13] = [
    0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 3600.0, 86_400.0,
];

/// Starts recording, and gives the route that reports.
pub(super) fn start() -> Result<Router, Failure> {
    let builder = PrometheusBuilder::new().set_buckets(&BUCKETS);
    let metrics = builder.and_then(PrometheusBuilder::install_recorder);
    let metrics = metrics.map_err(Failure::setup)?;
    let upkept = metrics.clone();
    // A histogram holds every sample until this or a scrape sorts it into buckets.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkept.run_upkeep();
        }
    });
    let report = async move || {
        let format = "text/plain; version=0.0.4; charset=utf-8";
        ([(CONTENT_TYPE, format)], metrics.render())
    };
    Ok(Router::new().route("/metrics", get(report)))
}
