//! Finding events, and what the inbox says of them.

use limbo_verify::{Limbo, RawEvent, Timestamp};
use limbo_verify_sender::Sample;
use limbo_verify_store::{Action, Filter, SqlInbox, State};
use serde_json::{json, to_value};

use crate::db::Db;
use crate::events::{HOUR, ms, raw, until};
use crate::service::{apply, entry, fill, filter, finish_all, raw_message};

on!(sql:
    each_field_of_a_filter_narrows,
    filter_text_stays_text,
    pages_between_two_times_miss_and_repeat_nothing,
    status_counts_each_provider_and_all_serialises,
);

async fn ids(inbox: &SqlInbox, change: impl FnOnce(&mut Filter)) -> String {
    let found = inbox.list(&filter(change), 0, 99).await.unwrap();
    found.iter().map(|e| &*e.id).collect::<Vec<_>>().join(" ")
}

/// An event in each state, with its state for an id, and then acme's `done`, which is waiting.
pub(crate) async fn one_of_each(db: &Db) -> SqlInbox {
    let inbox = db.inbox().await;
    let add = async |event| {
        fill(&inbox, [event]).await;
        tokio::time::sleep(ms(3)).await;
    };
    add(raw_message("done", "m", "sent")).await;
    add(raw_message("parked", "m", "failed")).await;
    finish_all(&inbox).await;
    add(raw("dropped")).await;
    apply(&inbox, Action::Drop, |f| f.id = Some("dropped".into())).await;
    add(raw("running")).await;
    let hang = |_| std::future::pending::<Result<(), String>>();
    let worker = inbox.worker::<limbo_verify::Labyrinthe>().lease(HOUR);
    worker.concurrency(1).start(hang).await.unwrap();
    until("it runs", async || {
        entry(&inbox, "running").await.attempts == 1
    })
    .await;
    for (id, tenant) in [("waiting", None), ("done", Some("acme".into()))] {
        let sample = Sample::<Limbo>::new("album.status_changed").with_id(id);
        let mut event = RawEvent::from(&sample.unwrap().event().unwrap());
        event.tenant = tenant;
        add(event).await;
    }
    inbox
}

async fn each_field_of_a_filter_narrows(db: Db) {
    let inbox = &one_of_each(&db).await;
    let third = entry(inbox, "dropped").await;
    let stranger = SqlInbox::connect(&db.url, "another").await.unwrap();
    fill(
        &stranger,
        [raw("dropped"), raw_message("done", "m", "sent")],
    )
    .await;

    macro_rules! finds {
        ($($($field:ident: $value:expr),* => $ids:literal;)+) => {$(
            let found = ids(inbox, |f| { $(f.$field = $value.into();)* }).await;
            assert_eq!(found, $ids, stringify!($($field: $value),*));
        )+};
    }
    let text = str::to_owned;
    finds! {
        any_state: true => "done parked dropped running waiting done";
        any_state: false => "parked running waiting done";
        state: State::Waiting => "waiting done";
        state: State::Running => "running";
        state: State::Parked => "parked";
        state: State::Done, any_state: false => "done";
        state: State::Dropped => "dropped";
        number: third.number => "dropped";
        number: third.number, any_state: false => "";
        number: u64::MAX => "";
        provider: text("limbo") => "waiting done";
        kind: text("balance.low") => "dropped running";
        tenant: text("acme") => "done";
        id: text("done") => "done done";
        id: text("done"), any_state: false => "done";
        id: text("done"), tenant: text("acme"), provider: text("labyrinthe") => "";
        id: text("never") => "";
        record: text("message:m") => "done parked";
        record: text("album:48213"), tenant: text("acme") => "done";
        since: third.received_at => "dropped running waiting done";
        until: third.received_at => "done parked";
        until: third.received_at, state: State::Parked => "parked";
        since: third.received_at, any_state: false => "running waiting done";
        since: Timestamp::MIN, until: Timestamp::MAX, state: State::Done => "done";
        since: Timestamp::MAX => "";
        until: Timestamp::MIN => "";
        containing: text("243990000142") => "done parked";
        containing: text("Señales") => "waiting done";
        containing: text("señales") => "";
        containing: text(""), provider: text("limbo") => "waiting done";
    }
}

async fn filter_text_stays_text(db: Db) {
    let long = "é".repeat(5000);
    let texts = [
        "' OR ''='",
        "'; DROP TABLE activity; --",
        "%",
        "_",
        r"\",
        r"\x41",
        "\"",
        "$1",
        "?",
        "{a,b}",
        "NULL",
        "\0",
        "\u{1b}[2J",
        &(long.clone() + "a"),
        &(long + "b"),
    ];
    let inbox = SqlInbox::connect(&db.url, r"it's a \ name; $1 ?")
        .await
        .unwrap();
    let event = |text: &str| {
        let (tenant, body) = (Some(text.into()), format!("<{text}>"));
        RawEvent::new("limbo", tenant, text.into(), text.into(), body.into())
    };
    fill(&inbox, texts.map(event)).await;
    for text in texts {
        let given = || Some(text.to_owned());
        assert_eq!(ids(&inbox, |f| f.id = given()).await, text);
        assert_eq!(ids(&inbox, |f| f.kind = given()).await, text);
        assert_eq!(ids(&inbox, |f| f.tenant = given()).await, text);
        assert_eq!(ids(&inbox, |f| f.provider = given()).await, "");
        assert_eq!(ids(&inbox, |f| f.record = given()).await, "");
        let within = Some(format!("<{text}>"));
        assert_eq!(
            apply(&inbox, Action::Drop, |f| f.containing = within).await,
            (1, 0)
        );
    }
    assert_eq!(db.count("activity").await, 0);
}

async fn pages_between_two_times_miss_and_repeat_nothing(db: Db) {
    let inbox = db.inbox().await;
    for batch in 0..4 {
        fill(&inbox, (0..40).map(|n| raw(&format!("{batch}-{n}")))).await;
        tokio::time::sleep(ms(3)).await;
    }
    let all = inbox.list(&Filter::all(), 0, 999).await.unwrap();
    let mut between = Filter::all();
    (between.since, between.until) = (Some(all[40].received_at), Some(all[120].received_at));
    for any_state in [true, false] {
        between.any_state = any_state;
        let (mut found, mut after) = (Vec::new(), 0);
        for _ in 0..13 {
            found.extend(inbox.list(&between, after, 7).await.unwrap());
            after = found.last().unwrap().number;
        }
        assert_eq!(found, all[40..120]);
    }
}

async fn status_counts_each_provider_and_all_serialises(db: Db) {
    assert_eq!(db.inbox().await.status().await.unwrap(), []);
    let inbox = one_of_each(&db).await;
    let receiver = inbox.receive(limbo_verify::Verifier::<limbo_verify::LimAi>::new(
        crate::events::secret(),
    ));
    receiver.without_worker().await.unwrap();
    let hour = if db.is_sqlite() {
        "3600000"
    } else {
        "interval '1 hour'"
    };
    let waiting = entry(&inbox, "waiting").await.number;
    db.execute(&format!(
        "UPDATE limbo_verify_inbox SET received_at = received_at - {hour} WHERE number = {waiting}"
    ))
    .await;

    let all = inbox.list(&Filter::all(), 0, 9).await.unwrap();
    let status = inbox.status().await.unwrap();
    let age = status[2].oldest_waiting_secs.unwrap();
    assert!((3600..4200).contains(&age), "{age}");
    let expected = json!([
        {"provider": "labyrinthe", "waiting": 0, "running": 1, "parked": 1, "done": 1, "dropped": 1,
         "oldest_waiting_secs": null, "last_received_at": all[3].received_at},
        {"provider": "limai", "waiting": 0, "running": 0, "parked": 0, "done": 0, "dropped": 0,
         "oldest_waiting_secs": null, "last_received_at": null},
        {"provider": "limbo", "waiting": 2, "running": 0, "parked": 0, "done": 0, "dropped": 0,
         "oldest_waiting_secs": age, "last_received_at": all[5].received_at},
    ]);
    assert_eq!(to_value(status).unwrap(), expected);
    let counts = to_value(inbox.counts().await.unwrap()).unwrap();
    assert_eq!(
        counts["limbo"],
        json!({"waiting": 2, "running": 0, "parked": 0})
    );

    let (received, finished) = (all[0].received_at, all[0].finished_at.unwrap());
    assert!(received <= finished && finished <= all[2].received_at);
    let expected = json!({
        "number": all[0].number, "provider": "labyrinthe", "tenant": null, "id": "done",
        "type": "message.status_changed", "state": "done", "attempts": 1,
        "received_at": received.to_string(), "next_attempt_at": null, "finished_at": finished,
        "record": "message:m", "status": "sent", "replays": 0, "body_state": "kept",
        "last_error": null,
    });
    assert_eq!(to_value(&all[0]).unwrap(), expected);
}
