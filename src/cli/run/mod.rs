//! `mesolith run`.

mod console;
mod fit;
mod job;
mod pull;
mod signals;
mod tail;

use std::io;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::ExitCode;

use nix::unistd::Uid;
use protocol::{Quantities, Role, Scalar, v1};
use provisioner::Reference;

use self::job::Job;
use self::signals::Signals;
use super::Failure;
use crate::client::{Client, Direct};
use crate::daemon::guest::Guest;
use crate::daemon::logging::Logging;
use crate::daemon::{self, DockerFlags, ImageFlags, RegistryFlags};

/// Run a command on a cluster, show its output, and exit with its code
///
/// Without --master it starts a cluster of its own, which needs no root, opens no port and leaves nothing behind. The
/// command's words are passed as they are, with no shell, and it runs in a sandbox with no input. Its output
/// passes through files there. Ctrl-C kills it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith run -- echo hello
  mesolith run --instances 4 -- sh -c 'echo I am number $MESOLITH_INSTANCE'
  mesolith run --uri https://example.com/app.tar.gz --uri data.csv -- app/analyse data.csv
  mesolith run --image debian:13 -- cat /etc/os-release
  mesolith run --docker debian:13 -- cat /etc/os-release
  mesolith run --master 10.0.0.1:5050 --cpus 2 --mem 4096 --env MODE=fast -- /opt/jobs/train --epochs 3")]
#[command(mut_group("RegistryFlags", |group| group.requires("boxed").conflicts_with("master")))]
#[command(mut_arg("docker_registry", |flag| flag.conflicts_with("docker")))]
pub struct Args {
    /// The master of the cluster to run on: HOST:PORT, or zk://HOST:PORT,.../PATH
    #[arg(long, value_name = "ADDRESS")]
    master: Option<String>,
    #[command(flatten)]
    login: super::Login,
    /// CPUs for each instance
    #[arg(long, default_value = "0.1", value_parser = parse_amount)]
    cpus: Scalar,
    /// Memory for each instance, in MiB
    #[arg(long, value_name = "MIB", default_value = "32", value_parser = parse_amount)]
    mem: Scalar,
    /// How many copies to run. Each finds its number, from 0, in MESOLITH_INSTANCE
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    instances: u32,
    /// Set a variable for the command; may be given more than once
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable)]
    env: Vec<(String, String)>,
    /// Put a file in the sandbox first, from a path or an http, https or file URI, and extract it if it is an archive;
    /// may be given more than once. With --master, a path is the agent's
    #[arg(long, value_name = "URI")]
    uri: Vec<String>,
    /// Run in this Docker or OCI image. With no command, the image's own is run. Without --master, it needs root
    #[arg(long, value_name = "NAME", group = "boxed")]
    image: Option<Reference>,
    /// Have the Docker engine run it in this image, after the image's entrypoint and in place of its command. Without
    /// --master, the engine is the one at DOCKER_HOST or /var/run/docker.sock
    #[arg(long, value_name = "IMAGE", group = "boxed", value_parser = |name: &str| name.parse::<Reference>().map(|_| name.to_owned()))]
    docker: Option<String>,
    #[command(flatten)]
    registry: RegistryFlags,
    /// GPUs for each instance. It needs --master
    #[arg(long, value_name = "N", default_value_t = 0, requires = "master")]
    gpus: u32,
    /// The role whose share and reservations to use
    #[arg(long, default_value = "*")]
    role: Role,
    /// The task's id; with several instances, each adds its number [default: the program's name and a random suffix]
    #[arg(long, value_name = "ID")]
    name: Option<String>,
    /// Let the tasks outlive a restart of their agent
    #[arg(long, requires = "master")]
    checkpoint: bool,
    /// When it has ended, show on standard error what every actor did for the first instance
    #[arg(long)]
    trace: bool,
    /// The program and its arguments
    #[arg(required_unless_present = "boxed", trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn main(mut args: Args) -> Result<ExitCode, Failure> {
    Logging::ERRORS_ONLY.start()?;
    daemon::run(async {
        let signals = Signals::listen()?;
        if let Some(master) = &args.master {
            return Job::run(Client::over(args.login.to(master)?), &args, signals).await;
        }
        if args.image.is_some() && !Uid::effective().is_root() {
            return Err("--image needs root, or a --master whose agents are root".into());
        }
        args.make_paths_absolute()?;
        let nowhere = (Ipv4Addr::LOCALHOST, 0).into();
        let mut cluster = Guest::start(nowhere, daemon::TraceFlags::default())?;
        cluster.images = args.is_boxed().then(|| ImageFlags::pulling_from(args.registry.clone()));
        if args.docker.is_some() {
            let host = std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
            let socket = host.as_deref().map(daemon::parse_socket).transpose();
            cluster.docker = DockerFlags::for_guest(socket.map_err(|error| format!("DOCKER_HOST: {error}"))?);
            cluster.images = cluster.images.map(ImageFlags::for_logins_only);
        }
        let agent = Some(cluster.add_agent(nowhere, Vec::new())?);
        let outcome = Job::run(Client::over(Direct { master: cluster.master.clone(), agent }), &args, signals).await;
        cluster.stop().await?;
        outcome
    })
}

impl Args {
    fn is_boxed(&self) -> bool {
        self.image.is_some() || self.docker.is_some()
    }

    /// The command starts in its sandbox, where a path that is relative to this folder would mean nothing.
    fn make_paths_absolute(&mut self) -> io::Result<()> {
        let (may_be_fetched, is_boxed) = (!self.uri.is_empty(), self.is_boxed());
        let program = self.command.first_mut().filter(|program| program.contains('/') && !is_boxed);
        let program = program.filter(|program| !may_be_fetched || Path::new(program).exists());
        for path in self.uri.iter_mut().filter(|uri| !uri.contains("://")).chain(program) {
            *path = std::path::absolute(&path)?.to_string_lossy().into_owned();
        }
        Ok(())
    }

    /// A file that is itself the program is made executable. The cache would hide a change from the next run.
    fn uris(&self) -> Vec<v1::command_info::Uri> {
        let program = self.command.first().and_then(|program| program.strip_prefix("./"));
        let uri = |value: &String| v1::command_info::Uri {
            value: value.clone(),
            executable: Some(value.rsplit('/').next() == program),
            ..Default::default()
        };
        self.uri.iter().map(uri).collect()
    }

    fn container(&self) -> Option<v1::ContainerInfo> {
        if let Some(image) = self.docker.clone() {
            let docker = Some(v1::container_info::DockerInfo { image, ..Default::default() });
            return Some(v1::ContainerInfo {
                r#type: v1::container_info::Type::Docker.into(),
                docker,
                ..Default::default()
            });
        }
        let docker = Some(v1::image::Docker { name: self.image.as_ref()?.to_string(), ..Default::default() });
        let image = Some(v1::Image { r#type: v1::image::Type::Docker.into(), docker, ..Default::default() });
        let mesos = Some(v1::container_info::MesosInfo { image });
        Some(v1::ContainerInfo { r#type: v1::container_info::Type::Mesos.into(), mesos, ..Default::default() })
    }

    fn needs(&self) -> Quantities {
        [("cpus", self.cpus), ("mem", self.mem), ("gpus", Scalar::whole(self.gpus.into()))]
            .into_iter()
            .filter(|(_, amount)| !amount.is_zero())
            .collect()
    }

    fn command(&self, instance: usize) -> v1::CommandInfo {
        let own = [("MESOLITH_INSTANCE".to_owned(), instance.to_string())];
        let variable = |(name, value)| v1::environment::Variable { name, value: Some(value), ..Default::default() };
        v1::CommandInfo {
            uris: self.uris(),
            shell: Some(false),
            // Docker is not told a program's name apart from its path.
            value: self.command.first().filter(|_| self.docker.is_none()).cloned(),
            arguments: self.command.clone(),
            environment: Some(v1::Environment {
                variables: own.into_iter().chain(self.env.clone()).map(variable).collect(),
            }),
            ..v1::CommandInfo::default()
        }
    }
}

fn parse_amount(text: &str) -> Result<Scalar, &'static str> {
    let amount = text.parse::<f64>().ok().and_then(|amount| Scalar::try_from(amount).ok());
    amount.filter(|amount| !amount.is_zero()).ok_or("it must be a number of at least 0.001, with no unit")
}

fn parse_variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("it must be NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
