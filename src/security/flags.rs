//! The flags that set up a daemon's gate.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::ArgAction;
use clap::builder::BoolishValueParser;

use super::gate::DEFAULT_MAX_CONNECTIONS;
use super::tls::{Settings, TlsError};
use super::tokens::TokenKey;
use super::{Credential, Credentials, Gate, Realm, SecretFileError};

#[derive(Debug, thiserror::Error)]
pub enum GateError {
    #[error("--{0}: {1}")]
    File(&'static str, SecretFileError),
    #[error("authentication is turned on, but there is no --{0}")]
    Missing(&'static str),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

#[derive(clap::Args)]
#[command(rename_all = "snake_case", next_help_heading = "Security")]
struct HttpFlags {
    /// Require HTTP Basic authentication on the endpoints that only read
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    authenticate_http_readonly: bool,
    /// Require it on the operator API, and on the endpoints that change something
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    authenticate_http_readwrite: bool,
    /// Other names under which browsers reach this daemon, such as a proxy's, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    browser_hostnames: Vec<String>,
    /// How many HTTP connections are served at once. Agents' links do not count
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_CONNECTIONS)]
    max_connections: usize,
    /// Refuse a libprocess message unless it comes from the address in its sender's pid
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    require_peer_address_ip_match: bool,
}

impl HttpFlags {
    fn gate(&self, daemon: &'static str, own: (Realm, bool)) -> Result<Gate, GateError> {
        let realms = [
            (Realm::ReadOnly, self.authenticate_http_readonly),
            (Realm::ReadWrite, self.authenticate_http_readwrite),
            own,
        ];
        Ok(Gate {
            guarded: realms.into_iter().filter_map(|(realm, is_guarded)| is_guarded.then_some(realm)).collect(),
            tls: Settings::from_environment()?.acceptor()?,
            max_connections: self.max_connections,
            requires_ip_match: self.require_peer_address_ip_match,
            hostnames: self.browser_hostnames.clone(),
            ..Gate::open(daemon)
        })
    }
}

#[derive(clap::Args)]
#[command(rename_all = "snake_case", next_help_heading = "Security")]
pub struct MasterSecurityFlags {
    /// A JSON file with the principals and secrets of operators, frameworks and agents
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
    /// Require HTTP Basic authentication on the scheduler API
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    authenticate_http_frameworks: bool,
    /// Require frameworks that speak libprocess to authenticate
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    authenticate_frameworks: bool,
    /// How long such a framework may take to authenticate
    #[arg(long, value_name = "DURATION", default_value = "15secs", value_parser = protocol::duration::parse_positive)]
    authentication_v0_timeout: Duration,
    /// Admit only agents that have a --credential
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    authenticate_agents: bool,
    #[command(flatten)]
    http: HttpFlags,
}

impl MasterSecurityFlags {
    pub fn gate(&self) -> Result<Gate, GateError> {
        let gate = Gate {
            credentials: read("credentials", self.credentials.as_ref(), Credentials::read)?.unwrap_or_default(),
            requires_agents: self.authenticate_agents,
            requires_v0_frameworks: self.authenticate_frameworks,
            v0_timeout: self.authentication_v0_timeout,
            ..self.http.gate("master", (Realm::Scheduler, self.authenticate_http_frameworks))?
        };
        let asks = !gate.guarded.is_empty() || gate.requires_agents || gate.requires_v0_frameworks;
        if asks && gate.credentials.is_empty() { Err(GateError::Missing("credentials")) } else { Ok(gate) }
    }
}

#[derive(clap::Args)]
#[command(rename_all = "snake_case", next_help_heading = "Security")]
pub struct AgentSecurityFlags {
    /// A JSON file with the principal and secret by which the master knows this agent
    #[arg(long, value_name = "FILE")]
    credential: Option<PathBuf>,
    /// A JSON file with the principals and secrets of operators
    #[arg(long, value_name = "FILE")]
    http_credentials: Option<PathBuf>,
    /// Require each executor to show the token that it was started with
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    authenticate_http_executors: bool,
    /// A file with the key that signs executors' tokens
    #[arg(long, value_name = "FILE")]
    jwt_secret_key: Option<PathBuf>,
    #[command(flatten)]
    http: HttpFlags,
}

impl AgentSecurityFlags {
    pub fn gate(&self) -> Result<Gate, GateError> {
        let gate = Gate {
            credentials: read("http_credentials", self.http_credentials.as_ref(), Credentials::read)?
                .unwrap_or_default(),
            token_key: read("jwt_secret_key", self.jwt_secret_key.as_ref(), TokenKey::read)?.map(Arc::new),
            ..self.http.gate("agent", (Realm::Executor, self.authenticate_http_executors))?
        };
        if gate.guards(Realm::Executor) && gate.token_key.is_none() {
            return Err(GateError::Missing("jwt_secret_key"));
        }
        let asks = gate.guards(Realm::ReadOnly) || gate.guards(Realm::ReadWrite);
        if asks && gate.credentials.is_empty() { Err(GateError::Missing("http_credentials")) } else { Ok(gate) }
    }

    pub fn credential(&self) -> Result<Option<Credential>, GateError> {
        read("credential", self.credential.as_ref(), Credential::read)
    }
}

fn read<T>(
    flag: &'static str,
    path: Option<&PathBuf>,
    reader: fn(&std::path::Path) -> Result<T, SecretFileError>,
) -> Result<Option<T>, GateError> {
    path.map(|path| reader(path)).transpose().map_err(|error| GateError::File(flag, error))
}
