//! Fetching URIs, from files and from servers on loopback.

use std::fs::{self, Permissions};
use std::io;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use mesolith::client::v1::command_info::Uri;
use mesolith::client::v1::{self, TaskState};
use transfer::testing::{Exchange, Server};

use crate::rig::{Cluster, Framework, mesolith, processes_in, until};
use crate::run::outcome;

fn pages(exchange: &mut Exchange<'_>) -> io::Result<()> {
    match exchange.target.rsplit('/').next().unwrap() {
        "text" => exchange.answer(200, &[], "text\n"),
        "moved" => exchange.answer(302, &[("Location", "/text")], ""),
        "loop" => exchange.answer(302, &[("Location", "/loop")], ""),
        "tool" => exchange.answer(200, &[], "#!/bin/sh\necho ran\n"),
        "private" if exchange.headers["authorization"] == "Basic bWU6cHc=" => exchange.answer(200, &[], "private\n"),
        "app.tar" => {
            let (mut builder, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
            header.set_size(6);
            header.set_mode(0o644);
            builder.append_data(&mut header, "app/inner", &b"inner\n"[..])?;
            exchange.answer(200, &[], builder.into_inner()?)
        }
        "stalled" => {
            exchange.begin(200, &[], Some(10))?;
            exchange.wait_for_hang_up();
            Ok(())
        }
        _ => exchange.answer(404, &[], ""),
    }
}

fn secure_server() -> (Server, String) {
    secure_server_of(pages)
}

/// Serves `pages` with a new certificate, which is returned as PEM.
pub fn secure_server_of(pages: fn(&mut Exchange<'_>) -> std::io::Result<()>) -> (Server, String) {
    let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(transfer::web::tls_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![cert.der().clone()], signing_key.serialize_der().try_into().unwrap());
    (Server::start(Some(tls.unwrap()), pages).unwrap(), cert.pem())
}

fn without_proxies(command: &mut Command) -> &mut Command {
    for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
        command.env_remove(name).env_remove(name.to_uppercase());
    }
    command
}

fn run(uris: &[&str], words: &[&str]) -> Command {
    let mut command = mesolith();
    without_proxies(&mut command).arg("run").args(uris.iter().map(|uri| format!("--uri={uri}"))).arg("--").args(words);
    command
}

fn cluster_with(flags: &[&str]) -> Cluster {
    Cluster::with(|daemon| {
        if daemon.get_args().next().unwrap() == "agent" {
            without_proxies(daemon).args(flags);
        }
    })
}

fn uri(value: impl Into<String>, cache: bool) -> Uri {
    Uri { value: value.into(), cache: Some(cache), ..Uri::default() }
}

async fn launch(framework: &mut Framework, id: &str, line: &str, uris: &[Uri]) {
    framework.launch_with(id, line, |task| task.command.as_mut().unwrap().uris = uris.to_vec()).await;
}

async fn metric(cluster: &Cluster, name: &str) -> f64 {
    cluster.agent().json("/metrics/snapshot").await[format!("containerizer/fetcher/{name}")].as_f64().unwrap()
}

#[test]
fn run_fetches_files_and_archives() {
    let (server, folder) = (Server::start(None, pages).unwrap(), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("local file"), "local\n").unwrap();
    let private = format!("http://me:pw@{}/private", server.address);
    let uris = ["local file", &server.url("/moved"), &server.url("/app.tar"), &private];
    let mut command = run(&uris, &["cat", "local file", "moved", "app/inner", "private"]);
    assert_eq!(outcome(command.current_dir(&folder)), (0, "local\ntext\ninner\nprivate\n".into(), String::new()));
    assert_eq!(outcome(run(&[&server.url("/tool")], &["./tool"]).current_dir(&folder)).1, "ran\n");
}

#[test]
fn a_failure_names_its_cause_and_no_secret() {
    let (server, folder) = (Server::start(None, pages).unwrap(), tempfile::tempdir().unwrap());
    let pipe = folder.path().join("pipe");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    for (uri, cause) in [
        (format!("http://me:hunter2@{}/absent?token=hunter2", server.address), "/absent\": the server answered 404"),
        (server.url("/loop"), "too many redirects"),
        ("hdfs://127.0.0.1/a".into(), "the scheme \"hdfs\" is not supported"),
        (format!("file://{}/absent", folder.path().display()), "No such file"),
        (pipe.display().to_string(), "not a regular file"),
    ] {
        let (code, output, error) = outcome(&mut run(&[&uri], &["echo", "ran"]));
        assert!(code == 125 && output.is_empty() && error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn https_needs_a_trusted_certificate_and_proxies_are_used() {
    let ((server, certificate), trusted) = (secure_server(), tempfile::NamedTempFile::new().unwrap());
    let fetch = |url: &str, environment: &[(&str, &str)]| {
        outcome(run(&[url], &["cat", "text"]).env("SSL_CERT_FILE", trusted.path()).envs(environment.iter().copied()))
    };
    let error = fetch(&server.url("/text"), &[]).2;
    assert!(error.contains("invalid peer certificate"), "{error}");
    fs::write(&trusted, certificate).unwrap();
    assert_eq!(fetch(&server.url("/text"), &[]).1, "text\n");

    let (plain, secure) = (Server::start(None, pages).unwrap(), server.address);
    let proxy = Server::start(None, move |exchange| {
        if exchange.target != secure.to_string() {
            return exchange.answer(200, &[], "from the proxy\n");
        }
        let (near, far) = (exchange.socket, TcpStream::connect(secure)?);
        exchange.send("HTTP/1.1 200 OK\r\n\r\n")?;
        std::thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &*near, &mut &far));
            io::copy(&mut &far, &mut &*near).map(drop)
        })
    });
    let proxy = proxy.unwrap();
    let address = &*proxy.url("");
    assert_eq!(fetch(&server.url("/text"), &[("https_proxy", address)]).1, "text\n");
    assert_eq!(proxy.requests(&secure.to_string()), 1);
    assert_eq!(fetch(&plain.url("/text"), &[("http_proxy", address)]).1, "from the proxy\n");
    assert_eq!(fetch(&plain.url("/text"), &[("http_proxy", address), ("no_proxy", "127.0.0.1")]).1, "text\n");
}

#[tokio::test]
async fn a_kill_hangs_up_and_leaves_nothing() {
    let (server, cluster) = (Server::start(None, pages).unwrap(), cluster_with(&["--fetcher_stall_timeout=1days"]));
    let mut framework = cluster.framework(false).await;
    for (number, is_cached) in [(1, false), (2, true)] {
        let id = format!("t{number}");
        launch(&mut framework, &id, "true", &[uri(server.url("/stalled"), is_cached)]).await;
        until(async || (server.requests("/stalled") == number).then_some(())).await;
        framework.scheduler.kill(&id.as_str().into()).await.unwrap();
        assert_eq!(framework.end().await.0, TaskState::TaskKilled);
        until(async || (server.is_idle() && processes_in(&cluster.path("agent/slaves")).is_empty()).then_some(()))
            .await;
    }
    until(async || (cluster.path("agent/fetch").read_dir().unwrap().count() == 0).then_some(())).await;
    assert_eq!(
        [metric(&cluster, "task_fetches_failed").await, metric(&cluster, "cache_size_used_bytes").await],
        [2., 0.]
    );
}

#[tokio::test]
async fn a_stalled_download_fails_its_task() {
    let (server, cluster) = (Server::start(None, pages).unwrap(), cluster_with(&["--fetcher_stall_timeout=100ms"]));
    let mut framework = cluster.framework(false).await;
    launch(&mut framework, "t", "true", &[uri(server.url("/stalled"), false)]).await;
    let (state, message) = framework.end().await;
    assert!(state == TaskState::TaskFailed && message.contains("nothing arrived for 100ms"), "{message}");
}

#[tokio::test]
async fn a_restart_empties_the_cache_and_nothing_beside_it() {
    let (server, folder) = (Server::start(None, pages).unwrap(), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("other"), "other").unwrap();
    let [cache, home] =
        ["fetcher_cache_dir", "frameworks_home"].map(|flag| format!("--{flag}={}", folder.path().display()));
    let flags = [&cache, &home, "--fetcher_cache_size=1MB"];
    let mut cluster = cluster_with(&flags);
    let mut framework = cluster.framework(true).await;
    let uris = [uri(server.url("/app.tar"), true), uri(server.url("/text"), true), uri("other", false)];
    let line = "grep text text && cat app/inner other && test ! -e app.tar && echo spoiled > text";
    for id in ["a", "b"] {
        launch(&mut framework, id, line, &uris).await;
        assert_eq!(framework.end().await.0, TaskState::TaskFinished);
    }
    assert_eq!((server.requests("/"), metric(&cluster, "task_fetches_succeeded").await), (2, 2.0));
    assert_eq!(metric(&cluster, "cache_size_used_bytes").await, 2048.0 + 5.0);
    assert_eq!(metric(&cluster, "cache_size_total_bytes").await, 1_048_576.0);

    drop(framework);
    cluster.agent = None;
    cluster.start_agent_with(|agent| _ = without_proxies(agent).args(flags));
    let own = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).find(|path| path.is_dir());
    assert_eq!((own.unwrap().read_dir().unwrap().count(), metric(&cluster, "cache_size_used_bytes").await), (0, 0.0));
    let mut framework = cluster.framework(true).await;
    launch(&mut framework, "c", line, &uris).await;
    assert_eq!((framework.end().await.0, server.requests("/")), (TaskState::TaskFinished, 4));
}

#[tokio::test]
#[ignore = "it needs root, to run a task as another user"]
async fn it_reads_and_writes_as_the_tasks_user() {
    let (server, cluster) = (Server::start(None, pages).unwrap(), cluster_with(&[]));
    for (name, mode) in [("secret", 0o640), ("public", 0o644)] {
        fs::write(cluster.path(name), name).unwrap();
        fs::set_permissions(cluster.path(name), Permissions::from_mode(mode)).unwrap();
    }
    fs::set_permissions(cluster.path(""), Permissions::from_mode(0o755)).unwrap();
    let info = v1::FrameworkInfo { user: "nobody".into(), name: "test".into(), ..Default::default() };
    let mut framework = cluster.subscribe(info).await;
    let local = |name| uri(cluster.path(name).to_str().unwrap(), true);

    launch(&mut framework, "refused", "true", &[local("secret")]).await;
    let (state, message) = framework.end().await;
    assert!(state == TaskState::TaskFailed && message.contains("Permission denied"), "{message}");

    let line = format!("test -O public -a -O app -a -O app/inner && ! ls {}", cluster.path("agent/fetch").display());
    launch(&mut framework, "allowed", &line, &[local("public"), uri(server.url("/app.tar"), true)]).await;
    assert_eq!(framework.end().await.0, TaskState::TaskFinished);
}
