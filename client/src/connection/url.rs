//! Parses Redis URLs. Unlike a general URL they may list several hosts, and as in `redis-cli` a
//! lone word before the `@` is the password. No error quotes the URL, since any part of it may be a
//! mistyped password.

use std::fmt;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Address {
    /// Reads the `host:port` of a redirection, where an IPv6 host has no brackets.
    pub fn redirected(&self, target: &str) -> Option<Self> {
        let (host, port) = target.rsplit_once(':')?;
        Some(self.peer(host, port.parse().ok()?))
    }

    /// The address of a node that this one reported. An empty host means this node's own host.
    pub fn peer(&self, host: &str, port: u16) -> Self {
        match self {
            Self::Tcp(own, _) if host.is_empty() => Self::Tcp(own.clone(), port),
            Self::Unix(_) if host.is_empty() => self.clone(),
            _ => Self::Tcp(host.into(), port),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Url {
    pub addresses: Vec<Address>,
    pub service: Option<String>,
    pub database: u32,
    pub user: Option<String>,
    pub password: Option<String>,
    pub tls: bool,
}

type Parsed<T> = Result<T, &'static str>;

const SCHEMES: &str = "it must start with redis://, rediss://, redis+sentinel:// or unix://";

pub(super) fn parse(text: &str) -> Parsed<Url> {
    let (scheme, rest) = text.trim().split_once("://").ok_or(SCHEMES)?;
    match scheme
        .to_ascii_lowercase()
        .replace("valkey", "redis")
        .as_str()
    {
        "redis" => network(rest, false, false),
        "rediss" => network(rest, true, false),
        "redis+sentinel" => network(rest, false, true),
        "rediss+sentinel" => network(rest, true, true),
        "unix" | "redis+unix" => socket(rest),
        _ => Err(SCHEMES),
    }
}

fn socket(path: &str) -> Parsed<Url> {
    if !path.starts_with('/') || path.contains('?') {
        return Err("unix:// takes an absolute path and nothing else");
    }
    Ok(Url {
        addresses: vec![Address::Unix(decode(path)?.into())],
        ..Url::default()
    })
}

fn network(text: &str, tls: bool, sentinel: bool) -> Parsed<Url> {
    let (login, rest) = text.rsplit_once('@').unwrap_or(("", text));
    let (user, password) = login.split_once(':').unwrap_or(("", login));
    if rest.contains(['?', '#']) {
        return Err("it takes no ?options and no #fragment");
    }
    let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (service, database) = match sentinel {
        true => path.split_once('/').unwrap_or((path, "")),
        false => ("", path),
    };
    if sentinel && service.is_empty() {
        return Err("name the primary, as in redis+sentinel://host:26379/mymaster");
    }
    let port = if sentinel { 26379 } else { 6379 };
    let addresses = hosts.split(',').map(|host| address(host, port));
    Ok(Url {
        addresses: addresses.collect::<Parsed<_>>()?,
        service: unless_empty(service)?,
        database: match database.trim_end_matches('/') {
            "" => 0,
            number => number.parse().or(Err("the database must be a number"))?,
        },
        user: unless_empty(user)?,
        password: unless_empty(password)?,
        tls,
    })
}

fn address(text: &str, default_port: u16) -> Parsed<Address> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => {
            let port = port.parse().ok().filter(|&port| port > 0);
            (host, port.ok_or("a port must be a number from 1 to 65535")?)
        }
        _ => (text, default_port),
    };
    match host.strip_prefix('[').and_then(|h| h.strip_suffix(']')) {
        Some(ipv6) => Ok(Address::Tcp(ipv6.into(), port)),
        None if host.is_empty() => Err("a host is missing"),
        None if host.contains(':') => Err("an IPv6 address needs [brackets]"),
        None => Ok(Address::Tcp(host.into(), port)),
    }
}

fn unless_empty(text: &str) -> Parsed<Option<String>> {
    (!text.is_empty()).then(|| decode(text)).transpose()
}

fn decode(text: &str) -> Parsed<String> {
    let decoded = percent_encoding::percent_decode_str(text).decode_utf8();
    Ok(decoded.or(Err("a %-escape is not UTF-8"))?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_read_as_in_redis_cli() {
        for (url, user, password) in [
            ("redis://h", None, None),
            ("redis://secret@h", None, Some("secret")),
            ("redis://:secret@h", None, Some("secret")),
            ("redis://app:p%40ss@h", Some("app"), Some("p@ss")),
            (
                "redis://app:a/b#c?d@e:f@h/2",
                Some("app"),
                Some("a/b#c?d@e:f"),
            ),
        ] {
            let parsed = parse(url).unwrap();
            assert_eq!(parsed.user.as_deref(), user, "{url}");
            assert_eq!(parsed.password.as_deref(), password, "{url}");
            assert_eq!(parsed.addresses, [Address::Tcp("h".into(), 6379)]);
        }
    }

    #[test]
    fn a_sentinel_url_lists_hosts_a_name_and_a_database() {
        let parsed = parse("rediss+sentinel://a,[::1]:5000,[::2]/main/3").unwrap();
        let hosts: Vec<_> = parsed.addresses.iter().map(Address::to_string).collect();
        assert_eq!(hosts, ["a:26379", "[::1]:5000", "[::2]:26379"]);
        assert_eq!(parsed.service.as_deref(), Some("main"));
        assert_eq!((parsed.database, parsed.tls), (3, true));
    }

    #[test]
    fn bad_urls_name_their_fault() {
        for (url, fault) in [
            ("localhost:6379", "must start with"),
            ("http://h", "must start with"),
            ("redis://", "host is missing"),
            ("redis://a,,b", "host is missing"),
            ("redis://app:secret", "port"),
            ("redis://h:0", "port"),
            ("redis://::1:6379", "brackets"),
            ("redis://h/users", "database"),
            ("redis://h?password=x", "options"),
            ("redis+sentinel://h", "name the primary"),
            ("unix://redis.sock", "absolute"),
        ] {
            assert!(parse(url).unwrap_err().contains(fault), "{url}");
        }
    }
}
