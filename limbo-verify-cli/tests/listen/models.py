"""The storage behind the app of docs/any-language.md. It dies with no warning, so it commits at once."""

import json
import sqlite3
import threading

lock = threading.Lock()
db = sqlite3.connect("app.db", check_same_thread=False, isolation_level=None, timeout=60)
db.executescript("""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS events (message_id TEXT PRIMARY KEY, body TEXT);
    CREATE TABLE IF NOT EXISTS statuses (record TEXT PRIMARY KEY, status TEXT);
""")


def save_event(message_id, event):
    with lock:
        db.execute("INSERT OR IGNORE INTO events VALUES (?, ?)", (message_id, json.dumps(event)))


def upsert_status(record, status):
    with lock:
        db.execute("INSERT OR REPLACE INTO statuses VALUES (?, ?)", (record, status))


if __name__ == "__main__":
    print(json.dumps({
        "events": [json.loads(body) for body, in db.execute("SELECT body FROM events")],
        "statuses": dict(db.execute("SELECT * FROM statuses")),
    }))
