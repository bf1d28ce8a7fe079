//! `zk://` URLs. They may hold a password, so no error quotes one.

use std::net::Ipv6Addr;
use std::str::FromStr;

pub const SCHEME: &str = "zk://";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("a ZooKeeper URL has the form zk://[USER:PASSWORD@]HOST:PORT,.../PATH")]
    Scheme,
    #[error("the credentials in a ZooKeeper URL must be USER:PASSWORD")]
    Credentials,
    #[error("the servers in a ZooKeeper URL must be HOST:PORT, with commas between them")]
    Server,
    #[error("the path in a ZooKeeper URL must not have a control character, or a part that is empty, '.' or '..'")]
    Path,
}

pub struct Url {
    pub credentials: Option<String>,
    pub servers: String,
    /// With no slash at the end.
    pub path: String,
}

impl FromStr for Url {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let rest = text.trim().strip_prefix(SCHEME).ok_or(UrlError::Scheme)?;
        let (credentials, rest) = rest.rsplit_once('@').map_or((None, rest), |(before, after)| (Some(before), after));
        let (servers, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (servers, path) = (servers.split(',').map(str::trim).collect::<Vec<_>>(), path.trim_end_matches('/'));
        if credentials.is_some_and(|credentials| !credentials.contains(':')) {
            return Err(UrlError::Credentials);
        }
        if !servers.iter().all(|server| is_server(server)) {
            return Err(UrlError::Server);
        }
        if path.contains(char::is_control) || path.split('/').skip(1).any(|part| matches!(part, "" | "." | "..")) {
            return Err(UrlError::Path);
        }
        Ok(Self { credentials: credentials.map(str::to_owned), servers: servers.join(","), path: path.to_owned() })
    }
}

/// The port may be left out.
fn is_server(server: &str) -> bool {
    let (host, port) = server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, "2181"));
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)),
    };
    is_host && port.parse::<u16>().is_ok_and(|port| port > 0)
}

/// The text without the credentials, if it is a `zk://` URL that has any.
pub fn redact(text: &str) -> String {
    match text.trim().strip_prefix(SCHEME).and_then(|rest| rest.rsplit_once('@')) {
        Some((_, rest)) => format!("{SCHEME}{rest}"),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls() {
        let read = |text: &str| {
            text.parse().map(|Url { credentials, servers, path }| format!("{credentials:?} {servers} {path}"))
        };
        assert_eq!(read(" zk://a:1, b,[::1]:2/x/y/\r\n").unwrap(), "None a:1,b,[::1]:2 /x/y");
        assert_eq!(read("zk://me:p@s/s@a:1").unwrap(), "Some(\"me:p@s/s\") a:1 ");
        for (text, error) in [
            ("a:1/x", UrlError::Scheme),
            ("zk://me@a:1/x", UrlError::Credentials),
            ("zk:///x", UrlError::Server),
            ("zk://a:1,/x", UrlError::Server),
            ("zk://a:port/x", UrlError::Server),
            ("zk://a:1/x//y", UrlError::Path),
        ] {
            assert_eq!(read(text), Err(error), "{text}");
        }
        assert_eq!([redact("zk://me:p@s/s@a:1/x"), redact("master@a:1")], ["zk://a:1/x", "master@a:1"]);
    }
}
