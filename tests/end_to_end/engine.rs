//! The host's Docker engine, with an image of the test's own, behind a proxy that can fail.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::confined::{Confined, shell};

/// What the proxy does with a request, in place of passing it on.
#[derive(Clone, Copy)]
pub enum Trouble {
    Refuses,
    Hangs,
    /// It sends the head of an answer, and then nothing.
    Stalls,
}

#[derive(Default)]
struct Proxy {
    /// For each request whose first line has this text.
    troubles: Vec<(&'static str, Trouble)>,
    is_down: bool,
    clients: Vec<UnixStream>,
}

pub struct Engine {
    /// Of busybox, working in the sandbox. It is also a label of the image, which its containers inherit.
    pub image: String,
    folder: TempDir,
    proxy: Arc<Mutex<Proxy>>,
}

fn real_socket() -> String {
    let host = std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
    host.map_or("/var/run/docker.sock".to_owned(), |host| host.replace("unix://", ""))
}

impl Engine {
    pub fn start() -> Self {
        let image = format!("mesolith-test-{}-{}", std::process::id(), nix::unistd::gettid());
        let engine = Self { image, folder: tempfile::tempdir().unwrap(), proxy: Arc::default() };
        engine.import(&engine.image, "ENV EDITION=first");
        let (listener, proxy) = (UnixListener::bind(engine.socket()).unwrap(), engine.proxy.clone());
        std::thread::spawn(move || {
            for (client, proxy) in listener.incoming().flatten().zip(std::iter::repeat(proxy)) {
                std::thread::spawn(move || serve(client, &proxy));
            }
        });
        engine
    }

    pub fn import(&self, name: &str, instruction: &str) {
        let (folder, label) = (self.folder.path().display(), &self.image);
        shell(&format!(
            "mkdir -p {folder}/root/bin; cd {folder}/root; cp /bin/busybox bin
             for tool in sh cat cp head mknod nc sleep stty wc yes; do ln -sf busybox bin/$tool; done
             tar c . | docker import -c 'LABEL {label}=' -c 'WORKDIR /mnt/mesos/sandbox' -c '{instruction}' - {name}"
        ));
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("docker.sock")
    }

    /// An agent with both containerizers, which leaves the engine's other containers alone.
    pub async fn agent(&self, isolation: &str, flags: &[&str]) -> Confined {
        let socket = format!("--docker_socket={}", self.socket().display());
        let own = ["--containerizers=docker,mesos", "--no-docker_kill_orphans", &socket];
        Confined::start_here(isolation, &[&own, flags].concat()).await
    }

    /// A task's `container`, with these members in its `docker`.
    pub fn inside(&self, mut docker: Value) -> Value {
        docker.as_object_mut().unwrap().entry("image").or_insert(json!(self.image));
        json!({"container": {"type": "DOCKER", "docker": docker}})
    }

    /// The state of each container of the test's images.
    pub fn states(&self) -> Vec<String> {
        let listed = shell(&format!("docker ps --all --filter label={} --format '{{{{.State}}}}'", self.image));
        listed.lines().map(str::to_owned).collect()
    }

    pub fn suffer(&self, troubles: &[(&'static str, Trouble)]) {
        self.proxy.lock().unwrap().troubles = troubles.to_vec();
    }

    /// As an engine with `live-restore` does, it breaks every connection and leaves its containers running.
    pub fn set_down(&self, is_down: bool) {
        let mut proxy = self.proxy.lock().unwrap();
        proxy.is_down = is_down;
        proxy.clients.drain(..).filter(|_| is_down).for_each(|client| _ = client.shutdown(Shutdown::Both));
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        for kind in ["container", "image"] {
            let own = format!("docker {kind} ls --all --quiet --filter label={}", self.image);
            shell(&format!("{own} | xargs -r docker {kind} rm --force || true"));
        }
    }
}

/// Each connection has one request.
fn serve(mut client: UnixStream, proxy: &Mutex<Proxy>) -> io::Result<()> {
    let mut first = [0; 4096];
    let length = client.read(&mut first)?;
    let line = String::from_utf8_lossy(&first[..length]).lines().next().unwrap_or_default().to_owned();
    let trouble = {
        let mut proxy = proxy.lock().unwrap();
        if proxy.is_down {
            return Ok(());
        }
        proxy.clients.push(client.try_clone()?);
        proxy.troubles.iter().find(|(text, _)| line.contains(text)).map(|(_, trouble)| *trouble)
    };
    match trouble {
        Some(Trouble::Refuses) => {
            let body = r#"{"message": "the proxy says no"}"#;
            write!(client, "HTTP/1.1 500 No\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
        }
        Some(Trouble::Hangs) => return Ok(()),
        Some(Trouble::Stalls) => return client.write_all(b"HTTP/1.1 200 OK\r\n\r\n"),
        None => {
            let mut engine = UnixStream::connect(real_socket())?;
            engine.write_all(&first[..length])?;
            let (mut from, mut to) = (client.try_clone()?, engine.try_clone()?);
            std::thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write)));
            let _ = io::copy(&mut engine, &mut client);
        }
    }
    client.shutdown(Shutdown::Both)
}
