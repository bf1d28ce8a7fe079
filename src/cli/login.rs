//! How a command says who runs it. A secret is never a word of the command line, which all users of a host can read.

use super::Failure;
use crate::client::OverHttp;
use crate::security::Credential;

#[derive(Default, clap::Args)]
pub struct Login {
    /// A JSON file with your principal and secret [default: MESOS_PRINCIPAL and MESOS_SECRET, if they are set]
    #[arg(long, global = true, value_name = "FILE", env = "MESOS_CREDENTIAL", hide_env_values = true)]
    credential: Option<String>,
}

impl Login {
    pub fn to(&self, daemon: &str) -> Result<OverHttp, Failure> {
        Ok(OverHttp::new(daemon, self.credential()?.as_ref())?)
    }

    pub fn credential(&self) -> Result<Option<Credential>, Failure> {
        if let Some(path) = &self.credential {
            return Ok(Some(Credential::read(path.strip_prefix("file://").unwrap_or(path).as_ref())?));
        }
        match ["MESOS_PRINCIPAL", "MESOS_SECRET"].map(|name| std::env::var(name).ok()) {
            [Some(principal), Some(secret)] => Ok(Some(Credential { principal, secret })),
            [None, None] => Ok(None),
            _ => Err("MESOS_PRINCIPAL and MESOS_SECRET must be set together".into()),
        }
    }
}
