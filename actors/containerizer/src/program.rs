//! What a container runs, and where its input and output go.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use isolator::Setup;
use protocol::v1::{self, environment::Variable};
use serde::{Deserialize, Serialize};

use crate::LaunchError;
use crate::docker::Remote;
use crate::recovery::Papers;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A container's first process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Program {
    /// Looked up in the `PATH` of `environment`, unless it has a slash. If it is empty, the image's entrypoint is run.
    pub path: String,
    /// The whole of `argv`.
    pub arguments: Vec<String>,
    /// The last of the arguments is a script for the shell.
    pub is_shell: bool,
    /// It runs nothing, and only waits to be killed. Such a container is there for those nested in it.
    pub is_idle: bool,
    /// Its files are still to be fetched when its process is made.
    pub awaits_files: bool,
    /// The command's own variables.
    pub environment: BTreeMap<String, String>,
    /// The names of those that came as secrets.
    #[serde(skip)]
    pub secret_names: Vec<String>,
    /// The agent's variables, over which go the image's and then the command's own.
    #[serde(skip)]
    pub defaults: BTreeMap<String, String>,
    /// It gets the files `stdout` and `stderr`.
    pub sandbox: PathBuf,
    /// The working directory as the container sees it, if that is not `sandbox`.
    pub directory: Option<PathBuf>,
    /// `None` keeps the agent's user, or in a nested container its parent's.
    pub user: Option<Identity>,
    /// How long the container may outlive the agent.
    pub orphan_limit: Duration,
    pub streams: Streams,
    /// It has a terminal, of this size at first.
    pub terminal: Option<WindowSize>,
    pub rotation: Option<Rotation>,
    /// Handed back after a restart of the agent.
    pub papers: Option<Box<Papers>>,
    /// What the isolators want done to the process.
    pub setup: Setup,
    /// The Docker engine runs it, and the launcher only follows it.
    pub remote: Option<Remote>,
}

impl Program {
    /// The path, arguments and variables of `command`.
    pub fn of(command: &v1::CommandInfo) -> Result<Self, LaunchError> {
        let (path, arguments) = match (command.shell(), command.value.clone()) {
            (true, Some(script)) => ("/bin/sh".to_owned(), vec!["sh".to_owned(), "-c".to_owned(), script]),
            (true, None) => return Err(LaunchError::Command("'command.value' is not set".into())),
            (false, path) => (path.unwrap_or_default(), command.arguments.clone()),
        };
        let variables = command.environment.iter().flat_map(|environment| &environment.variables);
        let secret_names = variables.clone().filter(|it| it.secret.is_some()).map(|it| it.name.clone()).collect();
        let environment =
            variables.map(|each| Ok((each.name.clone(), value_of(each)?))).collect::<Result<_, LaunchError>>()?;
        Ok(Self { path, arguments, is_shell: command.shell(), environment, secret_names, ..Self::default() })
    }

    /// Takes in what the isolators have decided.
    pub(crate) fn set_up(mut self, mut setup: Setup) -> Result<Self, LaunchError> {
        if self.path.is_empty() && !self.is_idle {
            let nothing = || LaunchError::Command("'command.value' is not set, and no image names a command".into());
            self.arguments = setup.default_command(&self.arguments).ok_or_else(nothing)?;
            self.path = self.arguments.first().cloned().ok_or_else(nothing)?;
        }
        let path = [("PATH".to_owned(), DEFAULT_PATH.to_owned())];
        let layers = [&mut self.defaults, &mut setup.environment, &mut self.environment].map(std::mem::take);
        self.environment = path.into_iter().chain(layers.into_iter().flatten()).collect();
        if let Some(sandbox) = &setup.sandbox {
            self.environment.insert("MESOS_SANDBOX".to_owned(), sandbox.to_string_lossy().into_owned());
            self.directory.get_or_insert_with(|| setup.working_dir.as_ref().unwrap_or(sandbox).clone());
        }
        Ok(Self { setup, ..self })
    }

    /// Whether nothing has to happen between the making of the process and the start of the command. A launcher may then
    /// do both at once.
    pub fn needs_no_hold(&self) -> bool {
        self.setup.is_plain() && !self.awaits_files && !self.is_idle && self.remote.is_none() && self.path.contains('/')
    }

    pub fn working_directory(&self) -> &Path {
        self.directory.as_ref().unwrap_or(&self.sandbox)
    }

    pub fn into_heritage(self) -> Heritage {
        let Self { environment, user, orphan_limit, directory, sandbox, .. } = self;
        Heritage { environment, directory: directory.unwrap_or(sandbox), user, orphan_limit }
    }
}

fn value_of(variable: &Variable) -> Result<String, LaunchError> {
    let fault = |fault| LaunchError::Command(format!("environment variable {:?} {fault}", variable.name));
    let Some(secret) = &variable.secret else { return Ok(variable.value().to_owned()) };
    let value = secret.value.as_ref().ok_or_else(|| fault("refers to a secret store, which is not supported"))?;
    String::from_utf8(value.data.clone()).map_err(|_| fault("is not UTF-8"))
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("path", &self.path).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// What a container passes on to those nested in it. It may hold secrets, so it is never written down.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Heritage {
    pub environment: BTreeMap<String, String>,
    pub directory: PathBuf,
    pub user: Option<Identity>,
    pub orphan_limit: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Streams {
    /// Output goes to the sandbox. With a terminal, clients may also attach.
    #[default]
    Logged,
    /// Output is held back until a client has attached, and then goes no faster than that reads.
    Session,
    Discarded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

impl From<&v1::TtyInfo> for WindowSize {
    fn from(terminal: &v1::TtyInfo) -> Self {
        let (rows, columns) = terminal.window_size.as_ref().map_or((24, 80), |size| (size.rows, size.columns));
        Self { rows: rows.try_into().unwrap_or(u16::MAX), columns: columns.try_into().unwrap_or(u16::MAX) }
    }
}

/// A full `stdout` becomes `stdout.1`, which before that became `stdout.2`, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rotation {
    /// The most bytes in one file.
    pub size: u64,
    /// How many full files are kept.
    pub kept: u32,
}

/// What an attached client sends to a container.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    Data(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Closes the container's standard input, unless that is a terminal.
    End,
    Resize(WindowSize),
}

/// What an attached client gets from a container. All that a terminal shows is `Stdout`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Output {
    Stdout(#[serde(with = "serde_bytes")] Vec<u8>),
    Stderr(#[serde(with = "serde_bytes")] Vec<u8>),
}
