//! Principals and their secrets, as Mesos's JSON files give them.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use protocol::v1;
use protocol::wire::{Shaped, parse_json};
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use super::SecretFileError;

/// Who we say that we are. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Credential {
    pub principal: String,
    pub secret: String,
}

impl Credential {
    pub fn read(path: &Path) -> Result<Self, SecretFileError> {
        Self::checked(read_json(path)?, path)
    }

    fn checked(v1::Credential { principal, secret }: v1::Credential, path: &Path) -> Result<Self, SecretFileError> {
        // A misspelt "secret" would otherwise let the principal in with none.
        match secret.filter(|secret| !secret.is_empty()) {
            Some(secret) => Ok(Self { principal, secret }),
            None => Err(SecretFileError::Unsound(path.into(), format!("principal {principal:?} has no 'secret'"))),
        }
    }
}

/// Those whom we let in.
#[derive(Default)]
pub struct Credentials(BTreeMap<String, String>);

impl Credentials {
    /// As in Mesos, a principal's last entry counts.
    pub fn read(path: &Path) -> Result<Self, SecretFileError> {
        let entries = read_json::<v1::Credentials>(path)?.credentials;
        if entries.is_empty() {
            return Err(SecretFileError::Unsound(path.into(), "it lists no 'credentials'".into()));
        }
        let checked = entries.into_iter().map(|entry| Credential::checked(entry, path));
        checked.map(|entry| entry.map(|it| (it.principal, it.secret))).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn secret_of(&self, principal: &str) -> Option<&[u8]> {
        self.0.get(principal).map(String::as_bytes)
    }

    /// Compares digests, so that the time taken tells neither the secret's length nor whether the principal exists.
    pub fn admit(&self, principal: &str, secret: &[u8]) -> bool {
        let known = self.secret_of(principal);
        let [expected, given] = [known.unwrap_or_default(), secret].map(|secret| digest(&SHA256, secret));
        bool::from(expected.as_ref().ct_eq(given.as_ref())) & known.is_some()
    }
}

fn read_json<M: Shaped>(path: &Path) -> Result<M, SecretFileError> {
    let bytes = read_secret_file(path)?;
    parse_json(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|cause| SecretFileError::Malformed(path.into(), cause))
}

pub(super) fn read_secret_file(path: &Path) -> Result<Vec<u8>, SecretFileError> {
    if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o007 != 0) {
        tracing::warn!("{} holds secrets, and every user of this host has access to it", path.display());
    }
    std::fs::read(path).map_err(|cause| SecretFileError::Unreadable(path.into(), cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: impl AsRef<[u8]>) -> Result<Credentials, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Credentials::read(file.path()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_is_read_as_editors_save_it() {
        let text =
            "\u{feff}\r\n{\"credentials\": [\r\n  {\"principal\": \"ann\", \"secret\": \"sésame\"}\r\n]}\r\n\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for known in [read(text), read(utf16)].map(Result::unwrap) {
            assert!(known.admit("ann", "sésame".as_bytes()));
            assert!(!known.admit("ann", b"s") && !known.admit("ann", b"") && !known.admit("eve", b""));
        }
    }

    #[test]
    fn a_slip_opens_no_door_and_shows_no_secret() {
        for (text, cause) in [
            (r#"{"credentials": [{"principal": "ann", "secert": "hunter2"}]}"#, "\"ann\" has no 'secret'"),
            (r#"{"Credentials": [{"principal": "ann", "secret": "hunter2"}]}"#, "lists no 'credentials'"),
            (r#"{"credentials": ["hunter2"]}"#, "'credentials' must be a JSON object"),
            ("{\"credentials\": [\n{\"principal\": \"ann\", \"secret\": hunter2}]}", "line 2"),
            ("ann hunter2", "line 1"),
        ] {
            let error = read(text).err().unwrap();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
