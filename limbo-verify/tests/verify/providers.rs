use std::time::Duration;

use limbo_verify::record::{Change, History};
use limbo_verify::{
    Envelope, Event, Labyrinthe, LimAi, Limbo, Provider, RawJson, Scheme, TimeFormat,
};
use serde::{Deserialize, Deserializer};

use crate::{NOW, signed, verifier};

/// Unlike any of ours: other separators, and both a time in the header and a challenge.
#[derive(Clone, Debug)]
struct Fourth;

impl Provider for Fourth {
    const NAME: &str = "fourth-shop";
    const SIGNATURE_HEADER: &str = "fourth-signature";
    const SCHEME: Scheme = Scheme::Timestamped {
        time: "ts",
        mac: "h1",
        separator: b';',
        joiner: ":",
    };
    const ENVELOPE: Envelope =
        Envelope::new("uid", "name", "at", TimeFormat::UnixSeconds).with_data("payload");
    const EVENT_TYPES: &[&str] = &[];
    const RETENTION: Duration = Duration::from_secs(3600);
    const CHALLENGE_TYPE: Option<&str> = Some("hello");
    type Data = RawJson;
    type Meta = ();

    fn decode_data<'de, D: Deserializer<'de>>(_: &str, data: D) -> Result<RawJson, D::Error> {
        RawJson::deserialize(data)
    }
}

#[test]
fn a_provider_from_another_crate_is_verified_by_its_own_rules() {
    let body = br#"{"uid":"1","name":"a","at":0,"id":5,"data":6,"payload":[7]}"#;
    let header = signed::<Fourth>(body);
    assert!(header.starts_with(&format!("ts={NOW};h1=")));
    let repeated = format!("{header}, {header}");
    let event = verifier::<Fourth>()
        .verify(body, &repeated)
        .unwrap()
        .event();
    let written = serde_json::to_string(&event.unwrap()).unwrap();
    assert_eq!(written, r#"{"uid":"1","name":"a","at":0,"payload":[7]}"#);

    let unset = limbo_verify::Verifier::<Fourth>::from_env().unwrap_err();
    assert_eq!(unset.to_string(), "FOURTH_SHOP_WEBHOOK_SECRET is not set");

    let body = br#"{"name":"hello","challenge":"c"}"#;
    // A challenge runs no handler, so its age does not matter.
    for time in [NOW, 0] {
        let header = limbo_verify::sign::<Fourth>(body, &crate::secret(), time);
        let verified = verifier::<Fourth>().verify(body, &header);
        assert_eq!(verified.unwrap().challenge(), Some("c"));
    }
}

#[test]
fn by_default_a_provider_has_no_records_and_the_newest_change_counts() {
    let event = Event::<Fourth>::from_trusted(r#"{"uid":"1","name":"a","at":0,"more":[]}"#);
    assert_eq!(event.unwrap().record(), None);
    let mut history = History::default();
    history.add("1", &Change::new("r", 2, "newer"));
    history.add("2", &Change::new("r", 1, "older"));
    assert_eq!(history.current::<Fourth>("r", "2").unwrap().status, "newer");
}

#[test]
fn ids_are_kept_for_as_long_as_each_vendor_may_send_them() {
    let hours = [Limbo::RETENTION, Labyrinthe::RETENTION, LimAi::RETENTION];
    assert_eq!(hours, [31 * 24, 24, 31 * 24].map(Duration::from_hours));
}
