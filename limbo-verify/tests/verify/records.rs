use limbo_verify::labyrinthe::MessageStatus;
use limbo_verify::limbo::{AlbumStatus, ReportStatus, RequestStatus};
use limbo_verify::record::{Change, Current, History, Records};
use limbo_verify::{Event, Labyrinthe, LimAi, Limbo, Provider, limai, limbo};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::{NOW, at, fixture_bodies};

const STATUSES: [&str; 3] = ["a", "b", "c"];

fn change(order: i64, previous: &str, status: &str) -> Change {
    Change::new("r", order, status).with_previous(Some(previous))
}

/// Each event's id is its place in `changes`, plus `first_id`.
fn history_from(first_id: usize, changes: &[Change]) -> History {
    let mut history = History::default();
    for (id, change) in (first_id..).zip(changes) {
        history.add(&id.to_string(), change);
    }
    history
}

fn status<P: Provider>(history: &History) -> String {
    history.current::<P>("r", "").unwrap().status
}

fn album(id: &str, previous: &str, status: &str) -> Event<Limbo> {
    let album = json!({ "id": 31, "title": "Low Tide" });
    let data = json!({ "album": album, "previous_status": previous, "status": status });
    let body =
        json!({ "id": id, "type": "album.status_changed", "created_at": at(NOW), "data": data });
    Event::from_trusted(body.to_string()).unwrap()
}

fn message(status: &str) -> Event<Labyrinthe> {
    let data = json!({ "message_id": "m1", "recipient": "2", "status": status });
    let body =
        json!({ "id": status, "event": "message.status_changed", "timestamp": NOW, "data": data });
    Event::from_trusted(body.to_string()).unwrap()
}

fn file(file: Option<&str>, millisecond: u32, kind: &str, status: &str) -> Event<LimAi> {
    let body = json!({
        "eventId": millisecond.to_string(),
        "eventType": kind,
        "timestamp": format!("2030-01-01T00:00:00.{millisecond:03}Z"),
        "fileId": file,
        "data": { "status": status },
    });
    Event::from_trusted(body.to_string()).unwrap()
}

#[test]
fn only_status_events_have_a_record() {
    fn records<P: Records>() -> Vec<Option<(String, P::Status)>> {
        let record = |(_, body): (_, String)| {
            let event = Event::<P>::from_trusted(body).unwrap();
            let current = History::default().add_event(&event)?;
            assert!(current.is_this_event);
            assert_eq!(event.record().unwrap(), current.record);
            let kind = current.record.split_once(':').unwrap().0;
            Some((kind.to_owned(), current.status))
        };
        fixture_bodies::<P>().into_iter().map(record).collect()
    }
    use limbo::Status::{Album, AnalyticsReport, DistributionRequest};
    let limbo = records::<Limbo>();
    assert!(matches!(&limbo[0], Some((kind, Album(_))) if kind == "album"));
    assert!(matches!(&limbo[1], Some((k, DistributionRequest(_))) if k == "distribution_request"));
    let report = |status| Some(("analytics_report".to_owned(), AnalyticsReport(status)));
    let (completed, failed) = (ReportStatus::Completed, ReportStatus::Failed);
    assert_eq!(limbo[2..], [None, report(completed), report(failed), None]);
    assert_eq!(
        Limbo::status("distribution_request:1", "sent"),
        DistributionRequest(RequestStatus::Sent)
    );

    for record in [
        "album:1",
        "distribution_request:1",
        "analytics_report:1",
        "x:1",
    ] {
        assert_eq!(Limbo::status(record, "failed").to_string(), "failed");
    }

    let labyrinthe = records::<Labyrinthe>();
    assert_eq!(labyrinthe[0].as_ref().unwrap().0, "message");
    assert!(labyrinthe[1..].iter().all(Option::is_none));
    let unnamed = message("sent").body.to_vec();
    let unnamed = String::from_utf8(unnamed).unwrap().replace("m1", "");
    let unnamed = Event::<Labyrinthe>::from_trusted(unnamed).unwrap();
    assert_eq!(unnamed.record(), None);
    for none in [None, Some("")] {
        assert_eq!(file(none, 0, "DOCUMENT_VALIDATED", "").record(), None);
    }
}

#[test]
fn three_changes_in_a_second_may_arrive_as_1_3_2_and_be_retried() {
    let mut history = History::default();
    let first = album("1", "draft", "in_review");
    history.add_event(&first);
    history.add_event(&album("3", "approved", "delivered"));
    let delivered = limbo::Status::Album(AlbumStatus::Delivered);
    let expected = Some(Current::new("album:31", delivered, false));
    assert_eq!(
        history.add_event(&album("2", "in_review", "approved")),
        expected
    );
    assert_eq!(history.add_event(&first), expected);
    assert!(history.current::<Limbo>("", "3").unwrap().is_this_event);
}

#[test]
fn a_message_moves_only_to_a_status_that_supersedes() {
    let all = [
        "queued",
        "submitted",
        "sent",
        "new",
        "newer",
        "delivered",
        "failed",
    ];
    for (first, second) in all.iter().flat_map(|&a| all.map(|b| (a, b))) {
        let mut history = History::default();
        history.add_event(&message(first));
        let moves = first == second || MessageStatus::from(second).supersedes(&first.into());
        let status = MessageStatus::from(if moves { second } else { first });
        let expected = Current::new("message:m1", status, moves);
        assert_eq!(history.add_event(&message(second)), Some(expected));
    }
}

#[test]
fn a_file_has_the_type_of_its_newest_event() {
    use limai::Status::{Extracted, ExtractionFailed, Other};
    let mut history = History::default();
    for (millisecond, kind, outcome, status, is_this_event) in [
        (2, "DOCUMENT_EXTRACTED", "failed", ExtractionFailed, true),
        (1, "DOCUMENT_VALIDATED", "", ExtractionFailed, false),
        (3, "DOCUMENT_EXTRACTED", "success", Extracted, true),
        (4, "NEW", "failed", Other("NEW".into()), true),
    ] {
        let current = history.add_event(&file(Some("f1"), millisecond, kind, outcome));
        assert_eq!(
            current,
            Some(Current::new("file:f1", status, is_this_event))
        );
    }
}

fn in_every_order(history: &History, rest: &[Change], check: &mut impl FnMut(&History)) {
    if rest.is_empty() {
        check(history);
    }
    for next in 0..rest.len() {
        let (mut history, mut rest) = (history.clone(), rest.to_vec());
        history.add(&rest.len().to_string(), &rest.remove(next));
        in_every_order(&history, &rest, check);
    }
}

/// Histories start from `a`, since the statuses' names make no difference. Each change goes to
/// either of the other two, in the same second or the next.
#[test]
fn every_order_of_up_to_five_changes_gives_the_true_status() {
    let mut checked = 0;
    for length in 1..=5 {
        for choices in 0..1_usize << (2 * length - 1) {
            let (mut changes, mut second, mut at) = (Vec::new(), 0, 0);
            for index in 0..length {
                let to = (at + 1 + (choices >> index & 1)) % 3;
                changes.push(change(second, STATUSES[at], STATUSES[to]));
                second += (choices >> (length + index) & 1) as i64;
                at = to;
            }
            // Nothing tells where a loop began if it is the first thing known of a record.
            let known = history_from(9, &[Change::new("r", -1, "a")]);
            let first_second = changes.iter().rfind(|change| change.order == 0).unwrap();
            let unknown = (first_second.status != "a").then(History::default);
            for start in [known].into_iter().chain(unknown) {
                in_every_order(&start, &changes, &mut |history| {
                    assert_eq!(status::<Limbo>(history), STATUSES[at], "{history:?}");
                    checked += 1;
                });
            }
        }
    }
    assert!(checked > 512 * 120);
}

#[test]
fn a_loop_ends_where_earlier_seconds_left_off_or_else_at_the_last_to_arrive() {
    let round = |second| [change(second, "b", "a"), change(second, "a", "b")];
    let mut changes = round(1).to_vec();
    assert_eq!(status::<Limbo>(&history_from(0, &changes)), "b");
    changes.push(change(-1, "a", "c"));
    assert_eq!(status::<Limbo>(&history_from(0, &changes)), "b");
    changes.push(change(0, "c", "a"));
    changes.extend((2..100).flat_map(round));
    assert_eq!(status::<Limbo>(&history_from(0, &changes)), "a");
}

#[test]
fn a_history_stays_small_however_many_events_it_has() {
    type Shape = fn(i64) -> Change;
    let shapes: [(Shape, usize); 4] = [
        (|n| change(n, "a", "b"), 17),
        (|n| change(-n, "a", "b"), 17),
        (|n| change(0, STATUSES[n as usize % 3], "b"), 3),
        (|n| change(0, "a", &n.to_string()), 32),
    ];
    for (shape, lines) in shapes {
        let changes: Vec<_> = (0..10_000).map(shape).collect();
        let history = history_from(0, &changes);
        let text = String::from_utf8(history.to_bytes()).unwrap();
        assert_eq!(text.lines().count(), lines);
        assert!(text.len() < 80 * lines);
        assert_agrees(&history, &changes);
    }
}

#[test]
fn an_event_that_is_added_again_leaves_no_trace() {
    let mut history = history_from(0, &[change(1, "a", "b")]);
    history.add("0", &change(1, "a", "b"));
    history.add("1", &change(1, "b", "c"));
    let once = history_from(0, &[change(1, "a", "b"), change(1, "b", "c")]);
    assert_eq!(history, once);
}

#[test]
fn any_status_text_is_stored_safely() {
    let (odd, huge) = ("a\n[9,\"b\"]\r\0\\", "é".repeat(100_000));
    let history = history_from(0, &[change(1, &huge, odd), change(0, odd, &huge)]);
    let bytes = history.to_bytes();
    assert!(bytes.len() < 1_000 && !bytes.contains(&0));
    assert_eq!(status::<LimAi>(&History::from_bytes(&bytes)), odd);
    let cut = history_from(0, &[change(0, "", &huge)]);
    assert_eq!(status::<LimAi>(&cut), "é".repeat(127));
}

#[test]
fn the_stored_format_does_not_change() {
    // The hashes are the first eight bytes of SHA-256 of "0", "1" and "2".
    let stored = "[7,\"b\",\"a\",2,[0,6912158355717386040],[2,15308683162207262446]]\n\
                  [8,\"c\",null,1,[1,7748076420210162913],null]\n";
    let changes = [
        change(7, "a", "b"),
        Change::new("r", 8, "c"),
        change(7, "a", "b"),
    ];
    let history = history_from(0, &changes);
    assert_eq!(history.to_bytes(), stored.as_bytes());
    let steps = history.by_order().flatten();
    let steps: Vec<_> = steps.map(|step| (step.order(), step.count())).collect();
    assert_eq!(steps, [(8, 1), (7, 2)]);
    assert_ne!(history, history_from(1, &changes));
    let damaged = [
        b"\xff\n[9,\"x\"\n[9,\"x\",null,0,[0,0],null]\n",
        stored.as_bytes(),
        b"[9,",
    ]
    .concat();
    assert_eq!(History::from_bytes(&damaged), history);
    assert_eq!(json!(history), stored);
    assert_eq!(
        serde_json::from_value::<History>(json!(stored)).unwrap(),
        history
    );
}

/// Limbo's rule over every event with an order below `below`, as the place of the one it picks.
fn limbo_model(all: &[Change], below: i64) -> Option<usize> {
    let newest = all.iter().map(|c| c.order).filter(|&o| o < below).max()?;
    let tied = || all.iter().enumerate().filter(|(_, c)| c.order == newest);
    let entered = |s: &String| tied().filter(|(_, c)| c.status == *s).count();
    let left = |s: &String| {
        tied()
            .filter(|(_, c)| c.previous.as_ref() == Some(s))
            .count()
    };
    let pick = tied().rfind(|(_, c)| entered(&c.status) > left(&c.status));
    let pick = pick.or_else(|| {
        let earlier = &all[limbo_model(all, newest)?];
        tied().rfind(|(_, c)| c.status == earlier.status)
    });
    pick.or(tied().next_back()).map(|(place, _)| place)
}

fn assert_agrees(history: &History, all: &[Change]) {
    fn picks<P: Provider>(history: &History, all: &[Change], place: Option<usize>) {
        let place = place.unwrap();
        let current = history.current::<P>("r", &place.to_string());
        assert_eq!(
            current,
            Some(Current::new("r", all[place].status.clone(), true))
        );
        let other = history.current::<P>("r", &(place + 1).to_string());
        assert!(!other.unwrap().is_this_event);
    }
    let highest = all.iter().map(|change| change.order).max().unwrap();
    picks::<Limbo>(history, all, limbo_model(all, i64::MAX));
    picks::<Labyrinthe>(history, all, all.iter().position(|c| c.order == highest));
    picks::<LimAi>(history, all, all.iter().rposition(|c| c.order == highest));
}

fn changes() -> impl Strategy<Value = Vec<Change>> {
    let status = || prop::sample::select(&STATUSES[..]);
    prop_oneof![1..4_i64, 1..40_i64].prop_flat_map(move |orders| {
        let one = (0..orders, status(), prop::option::weighted(0.9, status()));
        let one = one.prop_map(|(order, to, from)| Change::new("r", order, to).with_previous(from));
        prop::collection::vec(one, 1..80)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(13),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_history_agrees_with_a_model_that_forgets_nothing(
        all in changes(),
        parts in prop::collection::vec((1..10_usize, any::<bool>()), 80),
    ) {
        let (mut stored, mut seen) = (Vec::new(), 0);
        for (length, compact) in parts {
            let end = all.len().min(seen + length);
            stored.extend(history_from(seen, &all[seen..end]).to_bytes());
            seen = end;
            let (read, direct) = (History::from_bytes(&stored), history_from(0, &all[..end]));
            assert_agrees(&read, &all[..end]);
            assert_agrees(&direct, &all[..end]);
            prop_assert_eq!(&History::from_bytes(&read.to_bytes()), &read);
            if direct.by_order().count() < 16 {
                prop_assert_eq!(&read, &direct);
            }
            if compact {
                stored = read.to_bytes();
            }
            if seen == all.len() {
                break;
            }
        }
    }

    #[test]
    fn lines_with_any_numbers_read_without_a_panic(
        lines in prop::collection::vec(
            prop::array::uniform6(prop::sample::select(&[0, 1, 2, u32::MAX as u64, u64::MAX][..])),
            0..40,
        ),
    ) {
        let line = |[order, count, a, b, c, d]: [u64; 6]| {
            format!("[{order},\"a\",\"b\",{count},[{a},{b}],[{c},{d}]]\n")
        };
        let mut history = History::from_bytes(lines.into_iter().map(line).collect::<String>().as_bytes());
        history.add("new", &change(i64::MAX, "a", "z"));
        prop_assert_eq!(status::<Limbo>(&History::from_bytes(&history.to_bytes())), "z");
    }
}
