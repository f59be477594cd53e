use limbo_verify::{Event, Labyrinthe, LimAi, Limbo, Provider, Queued};
use serde::{Deserialize, Serialize};
use serde_json::{from_str, from_value, json, to_string};

use crate::{LIMBO_TEST, fixture_bodies, signed, verifier};

fn with_tenant<P: Provider>(body: impl Into<String>, tenant: Option<&str>) -> Event<P> {
    let mut event = Event::from_trusted(body.into()).unwrap();
    event.tenant = tenant.map(str::to_owned);
    event
}

fn survives<P: Provider<Data: Eq, Meta: Eq>>() {
    #[derive(Serialize, Deserialize)]
    #[serde(tag = "job", bound = "")]
    enum Job<P: Provider> {
        Webhook { event: Queued<P> },
    }

    for (kind, known) in fixture_bodies::<P>() {
        let known = known.replacen('{', "{ \"new\" : 1e999, ", 1);
        for body in [known.replace(kind, "new.type"), known] {
            for tenant in [None, Some("a \"label\"")] {
                let event = with_tenant::<P>(&body, tenant);
                let back: Event<P> = from_str(&to_string(&event).unwrap()).unwrap();
                assert_eq!(back, event);
                assert_eq!(back.body == body, tenant.is_some());

                let job = json!(Job::Webhook {
                    event: Queued(event.clone())
                });
                let Job::<P>::Webhook { event: back } = from_value(job).unwrap();
                assert_eq!((&back.0, &back.0.body), (&event, &event.body));
            }
        }
    }
}

#[test]
fn every_event_survives_a_queue() {
    survives::<Limbo>();
    survives::<Labyrinthe>();
    survives::<LimAi>();
}

#[test]
fn only_deserialising_reads_a_tenant() {
    let event = with_tenant::<Limbo>(LIMBO_TEST, Some("other"));
    let body = to_string(&event).unwrap();
    let verifier = verifier::<Limbo>();
    let verified = verifier.verify(body.as_bytes(), &signed::<Limbo>(&body));
    let trusted = Event::from_trusted(body.clone());
    for read in [verified.unwrap().event().unwrap(), trusted.unwrap()] {
        assert_eq!(read, with_tenant(LIMBO_TEST, None));
        assert_eq!(to_string(&read).unwrap(), LIMBO_TEST);
        let Queued::<Limbo>(back) = from_value(json!(Queued(read))).unwrap();
        assert_eq!(back.tenant, None);
    }
}

#[test]
fn events_differ_by_any_field_but_the_body() {
    let event = with_tenant::<Limbo>(LIMBO_TEST, None);
    assert_eq!(event, with_tenant(format!(" {LIMBO_TEST}"), None));
    assert_ne!(event, with_tenant(LIMBO_TEST, Some("a")));
    for (from, to) in [("evt_1", "evt_2"), ("2030", "2031"), ("hello", "bye")] {
        assert_ne!(event, with_tenant(LIMBO_TEST.replace(from, to), None));
    }
    let of_kind = |kind| with_tenant::<Limbo>(LIMBO_TEST.replace("webhook.test", kind), None);
    assert_ne!(of_kind("a"), of_kind("b"));
    let file = with_tenant::<LimAi>(fixture_bodies::<LimAi>().remove(0).1, None);
    let mut another = file.clone();
    another.meta.file_id = Some("another".into());
    assert_ne!(file, another);
}

#[test]
fn a_message_of_another_provider_or_no_event_is_an_error() {
    let message = json!(Queued(with_tenant::<Limbo>(LIMBO_TEST, None)));
    let error = from_value::<Queued<LimAi>>(message).unwrap_err();
    assert_eq!(
        error.to_string(),
        "invalid value: string \"limbo\", expected limai"
    );
    let broken = LIMBO_TEST.replacen('{', r#"{"limbo_verify":{"tenant":"a"},"#, 1);
    for bad in ["null", "{}", "[]", &broken] {
        assert!(from_str::<Event<Limbo>>(bad).is_err(), "{bad}");
    }
}
