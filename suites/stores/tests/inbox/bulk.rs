//! Requeueing, dropping, replaying and erasing by a filter.

use limbo_verify::Timestamp;
use limbo_verify_store::{Action, Filter, Skipped, State};

use crate::db::{Db, Pool};
use crate::events::raw;
use crate::search::one_of_each;
use crate::service::{apply, entry, fill, filter, finish_all};

on!(sql:
    each_action_says_what_it_skips_and_a_dry_run_changes_nothing,
    replaying_and_erasing_need_a_filter,
    an_interrupted_replay_goes_on_after_its_last_event,
);

async fn each_action_says_what_it_skips_and_a_dry_run_changes_nothing(db: Db) {
    use State::{Done, Dropped, Running, Waiting};
    let inbox = one_of_each(&db).await;
    let (ok, finished, unfinished) = (Ok(()), Err(Skipped::Finished), Err(Skipped::Unfinished));
    let (running, no_body) = (Err(Skipped::Running), Err(Skipped::NoBody));
    let theirs = filter(|f| f.provider = Some("labyrinthe".into()));
    // Of the events that begin as done, parked, dropped and running.
    for (action, results, states) in [
        (
            Action::Requeue,
            [finished, ok, finished, running],
            [Done, Waiting, Dropped, Running],
        ),
        (
            Action::Replay,
            [ok, unfinished, ok, unfinished],
            [Waiting, Waiting, Waiting, Running],
        ),
        (
            Action::Drop,
            [ok, ok, ok, running],
            [Dropped, Dropped, Dropped, Running],
        ),
        (
            Action::Erase,
            [ok, ok, ok, unfinished],
            [Dropped, Dropped, Dropped, Running],
        ),
        (
            Action::Replay,
            [no_body, no_body, no_body, unfinished],
            [Dropped, Dropped, Dropped, Running],
        ),
    ] {
        let before = inbox.list(&theirs, 0, 9).await.unwrap();
        let expected: Vec<_> = before.into_iter().zip(results).collect();
        let begin = || inbox.apply(action, &theirs).unwrap();
        for mut bulk in [begin().dry_run(), begin()] {
            assert_eq!(
                bulk.next_page().await.unwrap().unwrap(),
                expected,
                "{action:?}"
            );
            assert_eq!(bulk.next_page().await.unwrap(), None);
        }
        let after = inbox.list(&theirs, 0, 9).await.unwrap();
        assert_eq!(after.iter().map(|e| e.state).collect::<Vec<_>>(), states);
    }
    assert_eq!(inbox.counts().await.unwrap()["limbo"].waiting, 2);
}

async fn replaying_and_erasing_need_a_filter(db: Db) {
    let (inbox, blank) = (
        db.inbox().await,
        filter(|f| f.containing = Some(String::new())),
    );
    for action in [Action::Replay, Action::Erase] {
        for filter in [&Filter::default(), &Filter::all(), &blank] {
            let error = inbox.apply(action, filter).unwrap_err();
            assert!(error.to_string().contains("need a filter"), "{error}");
        }
    }
}

/// The replayed events are finished again between pages, so they match again.
async fn an_interrupted_replay_goes_on_after_its_last_event(db: Db) {
    let inbox = db.inbox().await;
    fill(&inbox, (0..1100).map(|n| raw(&n.to_string()))).await;
    finish_all(&inbox).await;
    let by_time = filter(|f| f.since = Some(Timestamp::UNIX_EPOCH));
    for (replays, filter) in [(1, State::Done.into()), (2, by_time)] {
        let begin = || inbox.apply(Action::Replay, &filter).unwrap();
        let first = begin().next_page().await.unwrap().unwrap();
        let mut rest = begin().after(first.last().unwrap().0.number);
        let second = rest.next_page().await.unwrap().unwrap();
        fill(&inbox, [raw(&format!("late-{replays}"))]).await;
        finish_all(&inbox).await;
        let (changed, skipped) = rest.finish().await.unwrap();
        finish_all(&inbox).await;

        let all = first.len() + second.len() + changed as usize;
        assert_eq!((all, skipped), (1099 + replays, 0));
        let rows = format!("limbo_verify_inbox WHERE replays = {replays}");
        assert_eq!(db.count(&rows).await, 1100);
        assert_eq!(entry(&inbox, &format!("late-{replays}")).await.replays, 0);
    }
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_locked_row_is_skipped_as_busy() {
    let db = Db::postgres().await;
    let (inbox, Pool::Postgres(pool)) = (db.inbox().await, &db.pool) else {
        unreachable!()
    };
    fill(&inbox, ["a", "b"].map(raw)).await;
    let lock = "BEGIN; SELECT FROM limbo_verify_inbox WHERE id = 'a' FOR UPDATE";
    let operator = pool.begin_with(lock).await.unwrap();
    let mut bulk = inbox.apply(Action::Drop, &Filter::all()).unwrap();
    let mut page = bulk.next_page().await.unwrap().unwrap();
    page.sort_by(|a, b| a.0.id.cmp(&b.0.id));
    assert_eq!((page[0].1, page[1].1), (Err(Skipped::Busy), Ok(())));
    operator.rollback().await.unwrap();
    assert_eq!(apply(&inbox, Action::Drop, |_| ()).await, (1, 1));
}
