//! What a daemon asks of those who connect to it.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use protocol::authorization::{Caller, ExecutorClaims};

use super::Credentials;
use super::tls::Acceptor;
use super::tokens::TokenKey;

pub(super) const DEFAULT_MAX_CONNECTIONS: usize = 10_000;

/// A set of routes for which authentication is turned on as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Realm {
    /// Never authenticated.
    Open,
    ReadOnly,
    ReadWrite,
    Scheduler,
    Executor,
}

pub struct Gate {
    /// "master" or "agent".
    pub(super) daemon: &'static str,
    pub(super) guarded: Vec<Realm>,
    pub(super) credentials: Credentials,
    pub(super) token_key: Option<Arc<TokenKey>>,
    pub requires_agents: bool,
    pub requires_v0_frameworks: bool,
    /// For a v0 framework to authenticate.
    pub v0_timeout: Duration,
    /// Whether a v0 message must come from the address in its sender's pid.
    pub requires_ip_match: bool,
    pub tls: Option<Acceptor>,
    pub max_connections: usize,
    /// The names under which the daemon's own pages are known to be served, beside its addresses.
    pub hostnames: Vec<String>,
}

impl Gate {
    /// Lets everybody in.
    pub fn open(daemon: &'static str) -> Self {
        Self {
            daemon,
            guarded: Vec::new(),
            credentials: Credentials::default(),
            token_key: None,
            requires_agents: false,
            requires_v0_frameworks: false,
            v0_timeout: Duration::from_secs(15),
            requires_ip_match: false,
            tls: None,
            max_connections: DEFAULT_MAX_CONNECTIONS,
            hostnames: Vec::new(),
        }
    }

    pub fn guards(&self, realm: Realm) -> bool {
        self.guarded.contains(&realm)
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    pub fn notary(&self) -> Option<Arc<dyn agent::Notary>> {
        self.token_key.clone().map(|key| key as _)
    }

    pub fn verify_token(&self, token: &str) -> Option<ExecutorClaims> {
        self.token_key.as_ref()?.verify(token)
    }

    /// Who sent this value of an `Authorization` header, or `None` if they are to be turned away.
    pub fn identify(&self, realm: Realm, authorization: Option<&str>) -> Option<Caller> {
        if !self.guards(realm) {
            return Some(Caller::default());
        }
        let (scheme, proof) = authorization?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("basic") && realm != Realm::Executor {
            let pair = String::from_utf8(BASE64.decode(proof.trim()).ok()?).ok()?;
            let (principal, secret) = pair.split_once(':')?;
            self.credentials.admit(principal, secret.as_bytes()).then(|| Caller::named(principal))
        } else if scheme.eq_ignore_ascii_case("bearer") && matches!(realm, Realm::Executor | Realm::ReadWrite) {
            Some(Caller { principal: None, executor: Some(self.verify_token(proof.trim())?) })
        } else {
            None
        }
    }

    /// The value of `WWW-Authenticate`.
    pub fn challenge(&self, realm: Realm) -> String {
        let (scheme, name) = match realm {
            Realm::Open | Realm::ReadOnly => ("Basic", "readonly"),
            Realm::ReadWrite => ("Basic", "readwrite"),
            Realm::Scheduler => ("Basic", "scheduler"),
            Realm::Executor => ("Bearer", "executor"),
        };
        format!("{scheme} realm=\"mesos-{}-{name}\"", self.daemon)
    }

    /// The flags that are missing before a stranger can no longer run a command in the cluster.
    pub fn open_doors(&self) -> Vec<&'static str> {
        if self.tls.as_ref().is_some_and(Acceptor::admits_only_certified) {
            return Vec::new();
        }
        let is_master = self.daemon == "master";
        let doors = [
            ("--authenticate_http_readwrite", self.guards(Realm::ReadWrite)),
            ("--authenticate_http_frameworks", !is_master || self.guards(Realm::Scheduler)),
            ("--authenticate_frameworks", !is_master || self.requires_v0_frameworks),
            ("--authenticate_agents", !is_master || self.requires_agents),
            ("--authenticate_http_executors", is_master || self.guards(Realm::Executor)),
        ];
        doors.into_iter().filter(|(_, is_shut)| !is_shut).map(|(flag, _)| flag).collect()
    }
}
