use limbo_verify::{Clock, Keys, Labyrinthe, LimAi, Limbo, Provider, Refusal, Secret, Verifier};
use serde::Deserialize;
use serde_json::Value;

use crate::{at, contains, fixtures};

#[derive(Deserialize)]
struct Vectors {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    provider: String,
    secrets: Vec<String>,
    now: i64,
    signature: String,
    body: String,
    expect: String,
    id: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    known: Option<bool>,
    data: Option<Value>,
    challenge: Option<String>,
}

fn verdict<P: Provider>(case: &Case) -> Result<&'static str, Refusal> {
    let keys = Keys::new(case.secrets.iter().map(|text| Secret::new(text).unwrap())).unwrap();
    let verifier = Verifier::<P>::new(keys).clock(Clock::fixed(at(case.now)));
    let verified = verifier.verify(case.body.as_bytes(), &case.signature)?;
    assert_eq!(
        verified.challenge(),
        case.challenge.as_deref(),
        "{}",
        case.name
    );
    if verified.challenge().is_some() {
        return Ok("challenge");
    }
    let event = verified.event()?;
    assert_eq!(Some(&event.id), case.id.as_ref(), "{}", case.name);
    assert_eq!(Some(&*event.kind), case.kind.as_deref(), "{}", case.name);
    assert_eq!(Some(event.is_known()), case.known, "{}", case.name);
    assert_eq!(event.body, case.body, "{}", case.name);
    if let Some(data) = &case.data {
        let written = serde_json::to_value(&event).unwrap();
        assert!(contains(&written["data"], data), "{}: {written}", case.name);
    }
    Ok("ok")
}

#[test]
fn every_vector_gives_its_verdict() {
    let file = std::fs::read(fixtures().join("vectors.json")).unwrap();
    let Vectors { cases } = serde_json::from_slice(&file).unwrap();
    assert!(cases.len() > 150);
    for case in &cases {
        let verdict = match case.provider.as_str() {
            "limbo" => verdict::<Limbo>(case),
            "labyrinthe" => verdict::<Labyrinthe>(case),
            "limai" => verdict::<LimAi>(case),
            other => panic!("unknown provider {other}"),
        };
        let found = verdict.unwrap_or_else(|refusal| refusal.code());
        assert_eq!(found, case.expect, "{}", case.name);
    }
}
