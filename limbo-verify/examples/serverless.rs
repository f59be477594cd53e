//! A handler for a gateway that hands over a plain map of headers and the body: no runtime and no
//! framework. It does not deduplicate; for that, call `Receiver::receive` with a durable store.

use std::collections::HashMap;

use limbo_verify::{Limbo, Provider, Secret, Timestamp, Verified, Verifier};

/// `body` must be the bytes as sent: undo the gateway's base64, and never parse it first.
fn handle(
    verifier: &Verifier<Limbo>,
    headers: &HashMap<String, String>,
    body: &[u8],
) -> (u16, String) {
    let signature = Limbo::find_signature(headers);
    match verifier.verify(body, &signature).and_then(Verified::event) {
        Ok(event) => {
            println!("handled {:?}", event.id);
            (200, String::new())
        }
        Err(refusal) => {
            eprintln!("refused: {refusal}");
            (
                refusal.status(),
                format!(r#"{{"error":"{}"}}"#, refusal.code()),
            )
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let secret = Secret::new("whsec_for_this_example")?;
    let body = br#"{"id":"evt_5","type":"webhook.test","created_at":"2030-01-01T00:00:00Z",
        "data":{"webhook_endpoint":{"id":4},"message":"hello"}}"#;
    let signature = limbo_verify::sign::<Limbo>(body, &secret, Timestamp::now().as_second());
    let headers = HashMap::from([("LIMBO-SIGNATURE".to_owned(), signature)]);

    // Made once, outside the handler, so that warm invocations reuse it.
    let verifier = Verifier::new(secret);
    println!("{:?}", handle(&verifier, &headers, body));
    println!("{:?}", handle(&verifier, &headers, b"{}"));
    Ok(())
}
