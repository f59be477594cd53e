//! A URL means what it means to libpq, or is refused.
//!
//! sqlx splits a URL by the web's rules, and skips what it does not know. So we read the URL and
//! the environment as libpq does, and hand sqlx only settings that it honours. No error repeats
//! any of the URL, since a password with a stray `/` or `&` ends up in its other parts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use crate::Error;
use crate::driver::Backend;

type Settings = BTreeMap<String, String>;

enum Support {
    Full,
    /// Only at these values, which ask for nothing that sqlx does not do.
    Only(&'static [&'static str]),
    /// The store keeps its own time limits.
    Timing,
}
use Support::{Full, Only, Timing};

/// libpq's parameters, and the variables that stand in for them.
#[rustfmt::skip]
const PARAMETERS: &[(&str, Option<&str>, Support)] = &[
    ("host", Some("PGHOST"), Full),
    ("hostaddr", Some("PGHOSTADDR"), Full),
    ("port", Some("PGPORT"), Full),
    ("dbname", Some("PGDATABASE"), Full),
    ("user", Some("PGUSER"), Full),
    ("password", Some("PGPASSWORD"), Full),
    ("options", Some("PGOPTIONS"), Full),
    ("application_name", Some("PGAPPNAME"), Full),
    ("fallback_application_name", None, Full),
    ("sslmode", Some("PGSSLMODE"), Full),
    ("sslrootcert", Some("PGSSLROOTCERT"), Full),
    ("sslcert", Some("PGSSLCERT"), Full),
    ("sslkey", Some("PGSSLKEY"), Full),
    ("connect_timeout", None, Timing),
    ("tcp_user_timeout", None, Timing),
    ("keepalives", None, Timing),
    ("keepalives_idle", None, Timing),
    ("keepalives_interval", None, Timing),
    ("keepalives_count", None, Timing),
    ("channel_binding", Some("PGCHANNELBINDING"), Only(&["disable", "prefer"])),
    ("client_encoding", None, Only(&["UTF8", "utf8", "UTF-8", "utf-8"])),
    ("gssencmode", Some("PGGSSENCMODE"), Only(&["disable", "prefer"])),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS"), Only(&["disable"])),
    ("passfile", None, Only(&[])),
    ("replication", None, Only(&[])),
    ("require_auth", Some("PGREQUIREAUTH"), Only(&[])),
    ("requirepeer", Some("PGREQUIREPEER"), Only(&[])),
    ("requiressl", Some("PGREQUIRESSL"), Only(&[])),
    ("service", Some("PGSERVICE"), Only(&[])),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION"), Only(&["TLSv1.3"])),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION"), Only(&["TLSv1", "TLSv1.1", "TLSv1.2"])),
    ("sslcertmode", Some("PGSSLCERTMODE"), Only(&["allow"])),
    ("sslcompression", None, Only(&["0"])),
    ("sslcrl", Some("PGSSLCRL"), Only(&[])),
    ("sslcrldir", Some("PGSSLCRLDIR"), Only(&[])),
    ("sslnegotiation", Some("PGSSLNEGOTIATION"), Only(&["postgres"])),
    ("sslpassword", None, Only(&[])),
    ("sslsni", Some("PGSSLSNI"), Only(&["1"])),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS"), Only(&["any"])),
];

pub(crate) fn options(url: &str) -> Result<PgConnectOptions, Error> {
    let mut settings = split(&Backend::Postgres.url(url)?)?;
    let names_authority = settings.contains_key("sslrootcert");
    // sqlx would apply both, where libpq drops the variable.
    if settings.contains_key("options") && variable("PGOPTIONS").is_some() {
        return Err(refuse("it has `options`, and PGOPTIONS is set: keep one"));
    }
    complete(&mut settings)?;
    let tls = ["sslmode", "sslrootcert"].map(|name| settings.remove(name));
    if let Some(certificate) = in_home("postgresql.crt") {
        let certificate = certificate.display().to_string();
        settings.entry("sslcert".into()).or_insert(certificate);
    }
    if let Some(key) = in_home("postgresql.key").filter(|_| settings.contains_key("sslcert")) {
        let key = key.display().to_string();
        settings.entry("sslkey".into()).or_insert(key);
    }

    if !settings.contains_key("password") {
        check_password_files()?;
    }
    // Only by way of a URL does sqlx look in ~/.pgpass.
    let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    let pairs = settings.iter();
    let pairs = pairs.map(|(name, value)| format!("{}={}", encode(name), encode(value)));
    let plain = format!("postgres:///?{}", pairs.collect::<Vec<_>>().join("&"));
    let options: PgConnectOptions = plain.parse().map_err(|_| {
        refuse("the port, `hostaddr` or `statement-cache-capacity` is not a valid number")
    })?;
    // libpq does not send this, and PgBouncer refuses it by default.
    secure(options.extra_float_digits(None), tls, names_authority)
}

/// `postgres://[user[:password]@][host][:port][/dbname][?name=value&…]`, in which `+` and `#`
/// stand for themselves.
fn split(url: &str) -> Result<Settings, Error> {
    let rest = url.split_once(':').and_then(|url| url.1.strip_prefix("//"));
    let rest = rest.ok_or_else(|| refuse("it must begin with postgres://"))?;
    let login = rest.split_once('@').filter(|parts| !parts.0.contains('/'));
    let (login, rest) = login.unwrap_or(("", rest));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    if rest.contains('@') || user.contains('?') {
        return Err(refuse("write `@` as %40 and `/` as %2F in a password"));
    }
    let (server, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    let (host, port) = match server.rsplit_once(':') {
        Some(parts) if !server.ends_with(']') => parts,
        _ => (server, ""),
    };
    let ipv6 = host.strip_prefix('[').and_then(|ip| ip.strip_suffix(']'));

    let mut settings = Settings::new();
    let names = ["user", "password", "host", "port", "dbname"];
    let parts = [user, password, ipv6.unwrap_or(host), port, dbname];
    for (name, part) in names.into_iter().zip(parts) {
        if !part.is_empty() {
            settings.insert(name.into(), decode(part)?);
        }
    }
    for (pair, place) in query.split_terminator('&').zip(1..) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let (name, mut value) = (decode(name)?, decode(value)?);
        // Beside libpq's names, sqlx has some of its own.
        let name = match name.as_str() {
            "ssl" if value == "true" => {
                value = "require".into();
                "sslmode"
            }
            "ssl-mode" => "sslmode",
            "ssl-root-cert" | "ssl-ca" => "sslrootcert",
            "ssl-cert" => "sslcert",
            "ssl-key" => "sslkey",
            name if name == "statement-cache-capacity"
                || name.starts_with("options[") && name.ends_with(']')
                || PARAMETERS.iter().any(|known| known.0 == name) =>
            {
                name
            }
            _ => return Err(refuse(format!("parameter number {place} is unknown"))),
        };
        if value.is_empty() {
            return Err(refuse(format!("parameter number {place} has no value")));
        }
        settings.insert(name.into(), value);
    }
    Ok(settings)
}

fn decode(text: &str) -> Result<String, Error> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match percent_decode_str(text).decode_utf8() {
        Ok(plain) if text.split('%').skip(1).all(is_escape) && !plain.contains('\0') => {
            Ok(plain.into())
        }
        _ => Err(refuse("an escape is not valid: write `%` itself as %25")),
    }
}

/// Fills in from the environment, and leaves only what sqlx honours.
fn complete(settings: &mut Settings) -> Result<(), Error> {
    for (name, stand_in, support) in PARAMETERS {
        let given = settings.remove(*name).map(|value| (*name, value));
        let found = given.or_else(|| stand_in.and_then(|name| Some((name, variable(name)?))));
        let Some((source, value)) = found else {
            continue;
        };
        match support {
            Full if matches!(*name, "host" | "hostaddr" | "port") && value.contains(',') => {
                return Err(refuse("several hosts are not supported: name the primary"));
            }
            // sqlx reads that one itself.
            Full if source == "PGOPTIONS" => {}
            Full => drop(settings.insert((*name).into(), value)),
            Only([]) => return Err(refuse(format!("`{source}` is not supported"))),
            Only(values) if !values.contains(&value.as_str()) => {
                let values = values.join(" or ");
                return Err(refuse(format!("`{source}` is supported only as {values}")));
            }
            Only(_) | Timing => {}
        }
    }
    for (name, fallback) in [
        ("application_name", "fallback_application_name"),
        ("dbname", "user"),
        ("host", "hostaddr"),
    ] {
        if let Some(value) = settings.get(fallback).cloned() {
            settings.entry(name.into()).or_insert(value);
        }
    }
    settings.remove("fallback_application_name");
    Ok(())
}

/// Checks the server's certificate wherever libpq would.
fn secure(
    options: PgConnectOptions,
    [mode, authority]: [Option<String>; 2],
    url_names_authority: bool,
) -> Result<PgConnectOptions, Error> {
    use PgSslMode::{Allow, Disable, Prefer, Require, VerifyCa, VerifyFull};

    let public = authority.as_deref() == Some("system");
    let mode = mode.map_or(Ok(if public { VerifyFull } else { Prefer }), |m| m.parse());
    let mode = mode.map_err(|_| {
        refuse("sslmode must be disable, allow, prefer, require, verify-ca or verify-full")
    })?;
    // libpq never uses TLS on a Unix socket.
    if options.get_socket().is_some() || options.get_host().starts_with('/') {
        return Ok(options.ssl_mode(Disable));
    }
    let authority = authority.map(PathBuf::from).or_else(|| in_home("root.crt"));
    let certificates = match (mode, authority.filter(|_| !public)) {
        (VerifyFull, None) => Vec::new(),
        _ if public => return Err(refuse("sslrootcert=system needs sslmode=verify-full")),
        (VerifyCa, None) => return Err(refuse("sslmode=verify-ca needs `sslrootcert`")),
        (Disable, _) | (Allow | Prefer | Require, None) => return Ok(options.ssl_mode(mode)),
        // These promise nothing, since libpq goes on in the clear after a bad certificate.
        (Allow | Prefer, _) if !url_names_authority => return Ok(options.ssl_mode(mode)),
        (_, Some(file)) => read_authority(&file)?,
    };
    // sqlx trusts the public authorities beside the given one. Under its `VerifyCa`, which checks
    // no name, anyone's certificate for any site would therefore pass.
    let options = options.ssl_mode(VerifyFull);
    Ok(options.ssl_root_cert_from_pem(certificates))
}

fn read_authority(file: &Path) -> Result<Vec<u8>, Error> {
    if in_home("root.crl").is_some() {
        return Err(refuse("~/.postgresql/root.crl is not supported"));
    }
    let which = "the authority's file (sslrootcert, PGSSLROOTCERT or ~/.postgresql/root.crt)";
    let pem = std::fs::read(file).map_err(|cause| refuse(format!("{which}: {cause}")))?;
    let pem = String::from_utf8_lossy(&pem);
    match pem.contains("-----BEGIN CERTIFICATE-----") {
        true => Ok(pem.trim_start_matches('\u{feff}').into()),
        false => Err(refuse(format!("{which} holds no PEM certificate"))),
    }
}

/// sqlx would log a line that lacks a field, password and all.
fn check_password_files() -> Result<(), Error> {
    let own = match cfg!(windows) {
        true => in_home("pgpass.conf"),
        false => std::env::home_dir().map(|home| home.join(".pgpass")),
    };
    for file in variable("PGPASSFILE")
        .map(PathBuf::from)
        .into_iter()
        .chain(own)
    {
        // Reading a pipe would leave nothing for sqlx.
        let text = file.is_file().then(|| std::fs::read(&file).ok()).flatten();
        let text = String::from_utf8_lossy(text.as_deref().unwrap_or_default());
        let text = text.replace(r"\\", "_").replace(r"\:", "_");
        let is_short = |line: &str| {
            !line.trim().is_empty() && !line.starts_with('#') && line.matches(':').count() < 4
        };
        if let Some(place) = text.lines().position(is_short) {
            return Err(Error::Setup(format!(
                "line {} of {file:?} must be host:port:database:user:password",
                place + 1
            )));
        }
    }
    Ok(())
}

/// A file of libpq's own folder, if it is there.
fn in_home(name: &str) -> Option<PathBuf> {
    let folder = match cfg!(windows) {
        true => Path::new(&std::env::var_os("APPDATA")?).join("postgresql"),
        false => std::env::home_dir()?.join(".postgresql"),
    };
    Some(folder.join(name)).filter(|file| file.exists())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn refuse(cause: impl std::fmt::Display) -> Error {
    Backend::Postgres.bad_url(cause)
}
