//! Logins for registries, from Docker's `config.json` or the older `.dockercfg`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use protocol::v1;
use serde_json::Value;

use crate::reference::{Reference, canonical_host};

/// None of these quotes the text, which holds passwords.
#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("it is not a JSON object; see line {line}, column {column}")]
    Json { line: usize, column: usize },
    #[error("the 'auth' of {0:?} is not USER:PASSWORD in base64")]
    Auth(String),
    #[error("only a secret of type VALUE is supported")]
    Reference,
}

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Login {
    pub user: String,
    pub password: String,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Credentials(BTreeMap<String, Login>);

impl Credentials {
    pub fn parse(json: &[u8]) -> Result<Self, CredentialsError> {
        let top: serde_json::Map<_, _> =
            serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
                .map_err(|error| CredentialsError::Json { line: error.line(), column: error.column() })?;
        let mut logins = BTreeMap::new();
        for (address, entry) in top.get("auths").and_then(Value::as_object).unwrap_or(&top) {
            let authority = address.rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or_default();
            let field = |name| entry.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
            let login = match (field("auth"), field("username").zip(field("password"))) {
                (Some(auth), _) => decode(auth).ok_or_else(|| CredentialsError::Auth(authority.to_owned()))?,
                (None, Some((user, password))) => Login { user: user.to_owned(), password: password.to_owned() },
                (None, None) => continue,
            };
            logins.insert(canonical_host(&authority.to_lowercase()).to_owned(), login);
        }
        Ok(Self(logins))
    }

    /// These, with the logins that an image brings in their place.
    pub(crate) fn with(mut self, secret: Option<&v1::Secret>) -> Result<Self, CredentialsError> {
        if let Some(secret) = secret {
            self.0.extend(Self::parse(&secret.value.as_ref().ok_or(CredentialsError::Reference)?.data)?.0);
        }
        Ok(self)
    }

    /// With the registry that it is for. An image that names none is Docker Hub's.
    pub fn for_image(&self, image: &Reference) -> Option<(String, Login)> {
        let registry = image.named_registry().unwrap_or("docker.io");
        self.login(registry).map(|login| (registry.to_owned(), login))
    }

    pub(crate) fn login(&self, authority: &str) -> Option<Login> {
        self.0.get(canonical_host(authority)).cloned()
    }
}

fn decode(auth: &str) -> Option<Login> {
    let text = String::from_utf8(BASE64_STANDARD.decode(auth.trim()).ok()?).ok()?;
    text.split_once(':').map(|(user, password)| Login { user: user.to_owned(), password: password.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reference::DOCKER_HUB;

    #[test]
    fn both_formats_and_every_spelling_of_a_registry_are_read() {
        for (json, registry) in [
            (r#"{"auths": {"https://index.docker.io/v1/": {"auth": "bWU6YTpi"}}, "credsStore": "x"}"#, DOCKER_HUB),
            ("\u{feff}{\"Host.test:443\": {\"auth\": \"bWU6YTpi\"}}\r\n", "host.test"),
            (r#"{"auths": {"host.test:5000": {"username": "me", "password": "a:b"}}}"#, "host.test:5000"),
        ] {
            let credentials = Credentials::parse(json.as_bytes()).unwrap();
            assert!(credentials.login(registry) == Some(Login { user: "me".into(), password: "a:b".into() }), "{json}");
            assert!(credentials.login("host.test:1").is_none());
        }
    }

    #[test]
    fn errors_quote_no_secret() {
        for json in [r#""hunter2""#, r#"{"auths": {"host.test": {"auth": "hunter2"}}}"#] {
            assert!(!Credentials::parse(json.as_bytes()).err().unwrap().to_string().contains("hunter2"));
        }
    }
}
