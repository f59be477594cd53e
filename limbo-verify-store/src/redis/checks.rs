//! What we ask of a server before we rely on it. An ACL may refuse any of the questions.

use redis::{Cmd, InfoDict, RedisResult, Value};

use super::connection::Connection;
use super::failed;
use crate::Error;

/// The version of the keys. It changes only when older code would misread them.
const FORMAT: i64 = 1;
pub(super) const FORMAT_KEY: &str = "limbo-verify:format";

/// Records the format, or refuses one that we do not know.
pub(super) async fn format(redis: &Connection) -> Result<(), Error> {
    let found = redis.query(&Cmd::get(FORMAT_KEY)).await;
    match found.map_err(failed)? {
        Some(FORMAT) => Ok(()),
        Some(found) => Err(Error::Format {
            found,
            known: FORMAT,
        }),
        None => {
            let recorded = redis.query(&Cmd::set_nx(FORMAT_KEY, FORMAT)).await;
            recorded.map_err(failed)
        }
    }
}

pub(super) async fn is_cluster_node(redis: &Connection) -> Result<bool, Error> {
    let info = ask(redis, &redis::cmd("INFO")).await?.ok();
    let info = info.and_then(|info| redis::from_redis_value::<InfoDict>(info).ok());
    let enabled = info.and_then(|info| info.get::<bool>("cluster_enabled"));
    if enabled == Some(false) {
        return Ok(false);
    }
    let Err(refusal) = ask(redis, redis::cmd("CLUSTER").arg("SLOTS")).await? else {
        return Ok(true);
    };
    // These two keys are in different slots, which only a cluster minds.
    let mut probe = redis::cmd("EVAL");
    probe.arg("return 0").arg(2);
    probe.arg(&["limbo-verify:{a}", "limbo-verify:{b}"]);
    let minded = |error: redis::RedisError| error.code() == Some("CROSSSLOT");
    let forbidden = refusal.code() == Some("NOPERM");
    if enabled == Some(true) || forbidden && ask(redis, &probe).await?.is_err_and(minded) {
        return Err(Error::Setup(format!(
            "this Redis is a node of a cluster, so its user must be allowed CLUSTER SLOTS: {refusal}"
        )));
    }
    Ok(false)
}

/// Keeps the server's refusal apart from a failure to reach it, which settles nothing.
async fn ask(redis: &Connection, question: &Cmd) -> Result<RedisResult<Value>, Error> {
    match redis.query(question).await {
        Err(error) if error.code().is_none() => Err(failed(error)),
        answer => Ok(answer),
    }
}

/// Warns of settings that lose ids, on any primary.
pub(super) async fn durability(redis: &Connection) {
    let answers = match redis.query(&redis::cmd("INFO")).await {
        Ok(Value::Map(nodes)) => nodes.into_iter().map(|(_, info)| info).collect(),
        Ok(info) => vec![info],
        Err(error) => return could_not_check(&error),
    };
    let (mut forgets, mut evicts, mut unknown) = (false, false, false);
    for answer in answers {
        let info = redis::from_redis_value::<InfoDict>(answer).ok();
        let read = |name| info.as_ref()?.get::<String>(name);
        match ["aof_enabled", "maxmemory", "maxmemory_policy"].map(read) {
            [Some(aof), Some(limit), Some(policy)] => {
                forgets |= aof == "0";
                evicts |= limit != "0" && policy != "noeviction";
            }
            _ => unknown = true,
        }
    }
    if forgets {
        tracing::warn!("Redis runs without `appendonly yes`, so a restart forgets handled ids");
    }
    if evicts {
        tracing::warn!("Redis may evict handled ids: set `maxmemory-policy noeviction`");
    }
    if unknown {
        could_not_check(&"INFO does not give these settings");
    }
}

fn could_not_check(cause: &dyn std::fmt::Display) {
    tracing::warn!(
        %cause,
        "could not check that Redis keeps handled ids: allow INFO, or make sure yourself of \
         `appendonly yes` and `maxmemory-policy noeviction`"
    );
}
