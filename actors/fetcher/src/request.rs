//! What a URI asks for: where from, where to, and what to do with it.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use protocol::v1::command_info::Uri;
use reqwest::Url;
use serde::{Deserialize, Serialize};

/// Linux's limit, in bytes.
const LONGEST_NAME: usize = 255;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    #[error("the scheme {0:?} is not supported; use http, https, file or a path")]
    Scheme(String),
    #[error("it is not a valid URL: {0}")]
    Malformed(String),
    #[error("a file URI must have an absolute path on this host")]
    NotOnThisHost,
    #[error("the path is relative, and the agent has no --frameworks_home")]
    NoHome,
    #[error("it does not end in a usable file name; set 'output_file'")]
    Nameless,
    #[error("'output_file' must name a file within the sandbox, and {0:?} does not")]
    OutputFile(String),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    pub source: Source,
    pub placement: Placement,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Source {
    Local(PathBuf),
    Remote { url: Url, is_cached: bool },
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// Within the sandbox.
    pub path: PathBuf,
    pub is_executable: bool,
    pub may_extract: bool,
}

impl Request {
    pub fn parse(uri: &Uri, frameworks_home: Option<&Path>) -> Result<Self, RequestError> {
        let value = uri.value.trim_start();
        let (scheme, rest) = split_scheme(value);
        let source = match scheme.map(str::to_ascii_lowercase).as_deref() {
            None if value.starts_with('/') => Source::Local(value.into()),
            None => Source::Local(frameworks_home.ok_or(RequestError::NoHome)?.join(value)),
            Some("file") => {
                let path = percent_decode_str(rest.strip_prefix("localhost").unwrap_or(rest)).decode_utf8_lossy();
                Source::Local(
                    Some(&*path).filter(|path| path.starts_with('/')).ok_or(RequestError::NotOnThisHost)?.into(),
                )
            }
            Some("http" | "https") => {
                let url = Url::parse(value).map_err(|error| RequestError::Malformed(error.to_string()))?;
                Source::Remote { url, is_cached: uri.cache() }
            }
            Some(other) => return Err(RequestError::Scheme(other.to_owned())),
        };
        let path = match (&uri.output_file, &source) {
            (Some(name), _) => within_sandbox(name).ok_or_else(|| RequestError::OutputFile(name.clone()))?,
            (None, Source::Local(path)) => path.file_name().ok_or(RequestError::Nameless)?.into(),
            // As in Mesos, it is all that follows the last slash, even a query.
            (None, Source::Remote { .. }) => {
                rest.rsplit_once('/').and_then(|(_, name)| within_sandbox(name)).ok_or(RequestError::Nameless)?
            }
        };
        let is_executable = uri.executable();
        Ok(Self { source, placement: Placement { path, is_executable, may_extract: uri.extract() && !is_executable } })
    }
}

fn split_scheme(value: &str) -> (Option<&str>, &str) {
    let split = value.split_once("://").filter(|(scheme, _)| !scheme.contains('/'));
    split.map_or((None, value), |(scheme, rest)| (Some(scheme), rest))
}

fn within_sandbox(name: &str) -> Option<PathBuf> {
    let path = transfer::member_path(Path::new(name)).ok()?;
    let is_usable = path.file_name().is_some_and(|last| last.len() <= LONGEST_NAME);
    (is_usable && !name.starts_with('/') && !name.ends_with('/')).then_some(path)
}

/// A URI as it may be shown: with no user, password or query. It need not be valid.
pub fn without_secrets(value: &str) -> String {
    let (Some(scheme), rest) = split_scheme(value) else { return value.to_owned() };
    // Only in a valid URL is it certain that an `@` after the first slash is not the end of a password.
    let authority =
        if Url::parse(value).is_ok() { rest.split(['/', '?', '#']).next().unwrap_or_default() } else { rest };
    let shown = &rest[authority.rfind('@').map_or(0, |at| at + 1)..];
    format!("{scheme}://{}", shown.split(['?', '#']).next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(value: &str, output_file: Option<&str>) -> Result<String, RequestError> {
        let uri = Uri { value: value.into(), output_file: output_file.map(Into::into), ..Uri::default() };
        let Request { source, placement } = Request::parse(&uri, Some(Path::new("/home")))?;
        Ok(match source {
            Source::Local(path) => format!("{} to {}", path.display(), placement.path.display()),
            Source::Remote { url, .. } => format!("{url} to {}", placement.path.display()),
        })
    }

    #[test]
    fn sources_and_names() {
        for (value, expected) in [
            (" /a/it's 100%25", "/a/it's 100%25 to it's 100%25"),
            ("a/b", "/home/a/b to b"),
            ("file:///a/b%20c", "/a/b c to b c"),
            ("file://localhost/a", "/a to a"),
            ("HTTP://host/a/get?id=7", "http://host/a/get?id=7 to get?id=7"),
        ] {
            assert_eq!(check(value, None).as_deref(), Ok(expected));
        }
        assert_eq!(check("https://host", Some("./a/b")).unwrap(), "https://host/ to a/b");
    }

    #[test]
    fn refusals() {
        assert_eq!(check("hdfs://host/a", None), Err(RequestError::Scheme("hdfs".into())));
        assert_eq!(check("file://host/a", None), Err(RequestError::NotOnThisHost));
        assert_eq!(Request::parse(&Uri { value: "a".into(), ..Uri::default() }, None), Err(RequestError::NoHome));
        for value in ["/", "http://host", "http://host/a/", "http://host/..", &format!("http://h/{}", "a".repeat(256))]
        {
            assert_eq!(check(value, None), Err(RequestError::Nameless), "{value}");
        }
        for name in ["", ".", "/a", "../a", "a/../../b", "a/"] {
            assert_eq!(check("/a", Some(name)), Err(RequestError::OutputFile(name.into())));
        }
    }

    #[test]
    fn secrets_are_not_shown() {
        assert_eq!(without_secrets("https://me:hunter2@host/a@b?token=hunter2"), "https://host/a@b");
        assert_eq!(without_secrets("s3://me:hun?ter/2@host/a"), "s3://host/a");
    }
}
