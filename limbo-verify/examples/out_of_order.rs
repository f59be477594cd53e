//! Applies status events that arrive out of order, so that a late one never undoes a newer one.
//!
//! In a database, make the comparison part of the `UPDATE`, since two events can run at once.

use std::collections::HashMap;

use limbo_verify::labyrinthe::{self, MessageStatus};
use limbo_verify::limbo::{self, AlbumStatus};
use limbo_verify::{Event, Labyrinthe, Limbo, Refusal, Timestamp};

/// Limbo dates the event itself, so the later time wins. Times are whole seconds: on a tie, the
/// event that starts from the stored status is the later one.
fn apply_album(albums: &mut HashMap<u64, (Timestamp, AlbumStatus)>, event: Event<Limbo>) {
    let limbo::Data::AlbumStatusChanged(change) = event.data else {
        return;
    };
    let is_newer = albums.get(&change.album.id).is_none_or(|(time, status)| {
        event.time > *time
            || (event.time == *time && change.previous_status.as_ref() == Some(status))
    });
    if is_newer {
        albums.insert(change.album.id, (event.time, change.status));
    }
}

/// Labyrinthe dates the attempt, so a retried `sent` looks newer than `delivered`. Go by status.
fn apply_message(messages: &mut HashMap<String, MessageStatus>, event: Event<Labyrinthe>) {
    let labyrinthe::Data::MessageStatusChanged(change) = event.data else {
        return;
    };
    let current = messages.get(&change.message_id);
    if current.is_none_or(|current| change.status.supersedes(current)) {
        messages.insert(change.message_id, change.status);
    }
}

fn main() -> Result<(), Refusal> {
    let mut albums = HashMap::new();
    for (minute, status) in [(30, "approved"), (10, "in_review")] {
        let body = serde_json::json!({
            "id": format!("evt_{minute}"),
            "type": "album.status_changed",
            "created_at": format!("2030-01-01T09:{minute}:00Z"),
            "data": { "album": { "id": 31, "title": "Low Tide" }, "status": status },
        });
        apply_album(&mut albums, Event::from_trusted(body.to_string())?);
    }
    println!("album 31 is {}", albums[&31].1);

    let mut messages = HashMap::new();
    for (attempted, status) in [(1_900_000_000, "delivered"), (1_900_000_030, "sent")] {
        let body = serde_json::json!({
            "id": attempted.to_string(),
            "event": "message.status_changed",
            "data": { "message_id": "m1", "recipient": "243000000002", "status": status },
            "timestamp": attempted,
        });
        apply_message(&mut messages, Event::from_trusted(body.to_string())?);
    }
    println!("message m1 is {}", messages["m1"]);
    Ok(())
}
