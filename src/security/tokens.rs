//! Executors' tokens: JSON Web Tokens signed with HS256, with the claims that Mesos gives them.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use protocol::authorization::ExecutorClaims;
use ring::hmac;

use super::SecretFileError;
use super::credentials::read_secret_file;

const HEADER: &str = r#"{"alg":"HS256","typ":"JWT"}"#;

#[derive(Debug)]
pub struct TokenKey(hmac::Key);

impl TokenKey {
    pub fn read(path: &Path) -> Result<Self, SecretFileError> {
        match read_secret_file(path)? {
            key if key.trim_ascii().is_empty() => Err(SecretFileError::Unsound(path.into(), "it is empty".into())),
            key => Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &key))),
        }
    }

    /// The token's header is never read, so it cannot choose the algorithm.
    pub fn verify(&self, token: &str) -> Option<ExecutorClaims> {
        let (signed, signature) = token.rsplit_once('.')?;
        hmac::verify(&self.0, signed.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        serde_json::from_slice(&BASE64.decode(signed.split_once('.')?.1).ok()?).ok()
    }
}

impl agent::Notary for TokenKey {
    fn token_for(&self, claims: &ExecutorClaims) -> String {
        let signed = format!("{}.{}", BASE64.encode(HEADER), BASE64.encode(serde_json::json!(claims).to_string()));
        format!("{signed}.{}", BASE64.encode(hmac::sign(&self.0, signed.as_bytes())))
    }
}

#[cfg(test)]
mod tests {
    use agent::Notary;

    use super::*;

    #[test]
    fn only_a_token_that_we_signed_is_good() {
        let [ours, theirs] = [b"one", b"two"].map(|key| TokenKey(hmac::Key::new(hmac::HMAC_SHA256, key)));
        let claims = |container: &str| ExecutorClaims {
            framework_id: "f".into(),
            executor_id: "e".into(),
            container_id: container.into(),
        };
        let [token, other] = ["c", "d"].map(|container| ours.token_for(&claims(container)));
        assert_eq!(ours.verify(&token), Some(claims("c")));

        let [parts, others] = [&token, &other].map(|token| token.split('.').collect::<Vec<_>>());
        assert_eq!(BASE64.decode(parts[1]).unwrap(), br#"{"cid":"c","eid":"e","fid":"f"}"#);
        let unsigned = format!("{}.{}.", BASE64.encode(r#"{"alg":"none"}"#), parts[1]);
        for forged in [theirs.token_for(&claims("c")), [parts[0], others[1], parts[2]].join("."), unsigned] {
            assert_eq!(ours.verify(&forged), None);
        }
    }
}
