//! The flags that master and agent both have.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, ValueEnum};
use tracing::Level;

use crate::daemon::logging::Logging;
use crate::daemon::{DaemonError, Endpoint};

#[derive(clap::Args)]
#[command(rename_all = "snake_case", next_help_heading = "Network")]
pub struct NetworkFlags {
    /// The address to listen on
    #[arg(long, default_value = "0.0.0.0")]
    ip: IpAddr,
    /// The address that others should use, if it is not the one listened on
    #[arg(long, value_name = "IP")]
    advertise_ip: Option<IpAddr>,
    /// The port that others should use, if it is not the one listened on
    #[arg(long, value_name = "PORT")]
    advertise_port: Option<u16>,
    /// The name that others should use
    #[arg(long)]
    hostname: Option<String>,
    /// With no --hostname, look the address up instead of using it as the name
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    hostname_lookup: bool,
}

impl NetworkFlags {
    pub fn endpoint(self, port: u16) -> Endpoint {
        let Self { ip, advertise_ip, advertise_port, hostname, hostname_lookup } = self;
        Endpoint { bind: SocketAddr::new(ip, port), advertise_ip, advertise_port, hostname, hostname_lookup }
    }
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "UPPER")]
enum LogLevel {
    Debug,
    Info,
    Warning,
    Error,
}

#[derive(clap::Args)]
#[command(rename_all = "snake_case", next_help_heading = "Logging")]
pub struct LogFlags {
    /// The least that is logged
    #[arg(long, value_name = "LEVEL", default_value = "INFO", ignore_case = true)]
    logging_level: LogLevel,
    /// The form of each line
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    log_format: String,
    /// Also append the log to mesolith-master.log or mesolith-agent.log in this folder
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
    /// Do not log to standard error
    #[arg(long, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    quiet: bool,
}

impl LogFlags {
    pub fn file(&self, daemon: &str) -> Option<PathBuf> {
        self.log_dir.as_ref().map(|folder| folder.join(format!("mesolith-{daemon}.log")))
    }

    pub fn start(self, daemon: &str) -> Result<(), DaemonError> {
        let level = match self.logging_level {
            LogLevel::Debug => Level::DEBUG,
            LogLevel::Info => Level::INFO,
            LogLevel::Warning => Level::WARN,
            LogLevel::Error => Level::ERROR,
        };
        let file = self.file(daemon);
        Logging { level, is_json: self.log_format == "json", to_stderr: !self.quiet, file }.start()
    }
}
