//! Finds each record's status from events that arrive out of order, without an inbox.
//!
//! In a database, keep `History::to_bytes` in the record's row, and lock the row to change it.

use std::collections::HashMap;
use std::fmt::Display;

use limbo_verify::record::{History, Records};
use limbo_verify::{Event, Labyrinthe, Limbo, Refusal};

fn apply<P: Records<Status: Display>>(histories: &mut HashMap<String, History>, event: &Event<P>) {
    let Some(record) = event.record() else {
        return;
    };
    if let Some(current) = histories.entry(record).or_default().add_event(event) {
        println!(
            "after {}, {} is {}",
            event.id, current.record, current.status
        );
    }
}

fn main() -> Result<(), Refusal> {
    let mut histories = HashMap::new();

    // Three changes in one second, which arrive as 1, 3, 2.
    let statuses = ["draft", "in_review", "approved", "delivered"];
    for number in [1, 3, 2] {
        let body = serde_json::json!({
            "id": format!("evt_{number}"),
            "type": "album.status_changed",
            "created_at": "2030-01-01T09:00:00Z",
            "data": {
                "album": { "id": 31, "title": "Low Tide" },
                "previous_status": statuses[number - 1],
                "status": statuses[number],
            },
        });
        let event = Event::<Limbo>::from_trusted(body.to_string())?;
        apply(&mut histories, &event);
    }

    // Labyrinthe dates the attempt, so a retried `sent` looks newer than `delivered`.
    for (id, status, attempted) in [("2", "delivered", 0), ("1", "sent", 30)] {
        let body = serde_json::json!({
            "id": id,
            "event": "message.status_changed",
            "data": { "message_id": "m1", "recipient": "243000000002", "status": status },
            "timestamp": 1_900_000_000 + attempted,
        });
        let event = Event::<Labyrinthe>::from_trusted(body.to_string())?;
        apply(&mut histories, &event);
    }
    Ok(())
}
