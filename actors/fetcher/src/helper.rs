//! The process that puts one file in a sandbox, and the agent's side of it.
//!
//! Being a process, it has exactly the rights of the task's user, and a kill stops it wherever it is.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use containerizer::host::Identity;
use nix::fcntl::OFlag;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{self, Gid};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use transfer::{Attributes, Fidelity, Tree, UnpackError};

use crate::FetchError;
use crate::cache::Arriving;
use crate::extract::Packing;
use crate::request::Placement;

/// The `argv[0]` by which the binary knows to be a helper.
pub const NAME: &str = "mesolith-fetcher";
/// Not an argument, because anyone can read those, and a file's name may hold a URL's query.
const JOB_VARIABLE: &str = "MESOLITH_FETCH";

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub content: Content,
    pub placement: Placement,
    pub user: Option<Identity>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Content {
    Local(PathBuf),
    /// Standard input is the cache's file.
    Cached,
    /// Standard input is a pipe.
    Arriving,
}

pub(crate) struct Helper<'a> {
    pub program: &'a Path,
    pub sandbox: &'a Path,
}

impl Helper<'_> {
    pub async fn run(&self, job: Job, input: Option<File>) -> Result<(), FetchError> {
        outcome(self.spawn(&job, input.map_or_else(Stdio::null, Stdio::from))?).await
    }

    pub async fn feed(&self, job: Job, mut arriving: Arriving) -> Result<(), FetchError> {
        let mut child = self.spawn(&job, Stdio::piped())?;
        // The pipe stays with the child, so that after a failed download it is killed before it sees an end.
        while let Some(chunk) = arriving.chunk().await?
            && let Some(pipe) = &mut child.stdin
        {
            if pipe.write_all(&chunk).await.is_err() {
                // It has given up, and will say why.
                break;
            }
        }
        outcome(child).await
    }

    fn spawn(&self, job: &Job, input: Stdio) -> io::Result<Child> {
        let mut command = Command::new(self.program);
        command.arg0(NAME).env_clear().env(JOB_VARIABLE, serde_json::to_string(job)?).current_dir(self.sandbox);
        // In a group of its own, a terminal's Ctrl-C does not reach it before it reaches the agent.
        command.stdin(input).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true).spawn()
    }
}

async fn outcome(child: Child) -> Result<(), FetchError> {
    let output = child.wait_with_output().await?;
    match String::from_utf8_lossy(&output.stderr).trim() {
        _ if output.status.success() => Ok(()),
        "" => Err(FetchError::Placing(format!("the fetcher's helper ended with {}", output.status))),
        cause => Err(FetchError::Placing(cause.chars().take(1000).collect())),
    }
}

#[derive(Debug, thiserror::Error)]
enum PlaceError {
    #[error("the helper was not given a job: {0}")]
    Job(#[from] serde_json::Error),
    #[error("cannot become the task's user: {0}")]
    User(#[from] nix::Error),
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it is not a regular file")]
    Irregular,
    /// It leaves the file's name out, which may hold a URL's query.
    #[error("cannot write it to the sandbox: {0}")]
    Write(io::Error),
    #[error(transparent)]
    Unpack(#[from] UnpackError),
}

/// Does the job that the environment holds, in the working directory.
pub fn main() -> ExitCode {
    let work = || {
        let job: Job = serde_json::from_str(&std::env::var(JOB_VARIABLE).unwrap_or_default())?;
        job.user.iter().try_for_each(switch_user)?;
        // After the switch, which clears it.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        place(&job.content, &job.placement)
    };
    work().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn switch_user(Identity { uid, gid, groups }: &Identity) -> nix::Result<()> {
    unistd::setgroups(&groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
    unistd::setgid((*gid).into())?;
    unistd::setuid((*uid).into())
}

fn place(content: &Content, Placement { path, is_executable, may_extract }: &Placement) -> Result<(), PlaceError> {
    let sandbox = Path::new(".");
    let (source, mode) = match content {
        Content::Local(path) => open_local(path)?,
        Content::Cached | Content::Arriving => (io::stdin().as_fd().try_clone_to_owned()?.into(), 0o644),
    };
    let packing = Packing::of(path).filter(|_| *may_extract);
    // As in Mesos, a cached archive is extracted from where it is.
    if let (Some(packing), Content::Cached) = (&packing, content) {
        return Ok(packing.extract(source, sandbox)?);
    }
    let attributes = Attributes { mode: if *is_executable { 0o755 } else { mode }, ..Attributes::default() };
    let mut copy = match Tree::open(sandbox, Fidelity::Sandbox)?.add_file(path, source, &attributes) {
        Err(UnpackError::Write { cause, .. }) => return Err(PlaceError::Write(cause)),
        copy => copy?,
    };
    copy.rewind()?;
    Ok(packing.map_or(Ok(()), |packing| packing.extract(copy, sandbox))?)
}

/// Returns the file with its mode. Opening a pipe must not wait for a writer.
fn open_local(path: &Path) -> Result<(File, u32), PlaceError> {
    let file = File::options().read(true).custom_flags((OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits()).open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() { Ok((file, metadata.mode() | 0o400)) } else { Err(PlaceError::Irregular) }
}
