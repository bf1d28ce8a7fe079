//! Tasks in images, from Debian's `docker-registry` on loopback and from a folder of archives.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use serde_json::json;
use tempfile::TempDir;
use transfer::testing::Server;

use crate::confined::{Confined, GATE, container, leave_the_host, task};
use crate::rig::{Process, mesolith, until};
use crate::run::outcome;

/// `me` and `hunter2`.
const PASSWORDS: &str = "me:$2b$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm\n";

fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o755);
        builder.append_data(&mut header, name, *bytes).unwrap();
    }
    builder.into_inner().unwrap()
}

/// One member of an archive, without the archive's end.
fn link(name: &str, target: &str) -> Vec<u8> {
    let (mut builder, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_entry_type(tar::EntryType::Symlink);
    header.set_size(0);
    header.set_mode(0o777);
    builder.append_link(&mut header, name, target).unwrap();
    builder.get_ref().clone()
}

fn digest(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    hash.as_ref().iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}

/// The layers and the configuration of an image whose own command prints `hello NAME`.
fn image(name: &str) -> ([Vec<u8>; 2], Vec<u8>) {
    let busybox = fs::read("/bin/busybox").expect("this test needs Debian's busybox-static");
    let layers = [
        [link("shortcut", "/tmp"), tar(&[("bin/sh", &busybox), ("app/name", b"lower"), ("app/gone", b"")])].concat(),
        tar(&[("app/name", name.as_bytes()), ("app/.wh.gone", b"")]),
    ];
    // An image may be hostile: this one wants to start in whatever a descriptor has been left open on.
    let folder = name.strip_prefix("fd").map_or("/app".to_owned(), |number| format!("/proc/self/fd/{number}"));
    let settings = json!({
        "Entrypoint": ["sh", "-c"], "Cmd": ["echo $GREETING $(cat *)"],
        "WorkingDir": folder, "Env": ["PATH=/bin", "GREETING=hello"],
    });
    let rootfs = json!({"type": "layers", "diff_ids": layers.each_ref().map(|layer| digest(layer))});
    (layers, json!({"os": "linux", "architecture": "amd64", "config": settings, "rootfs": rootfs}).to_string().into())
}

/// As `docker save` does.
pub fn save(folder: &Path, name: &str) {
    let ([lower, upper], config) = image(name);
    let manifest =
        json!([{"Config": "config.json", "RepoTags": [format!("{name}:latest")], "Layers": ["1.tar", "2.tar"]}]);
    let files = [
        ("1.tar", &*lower),
        ("2.tar", &upper),
        ("config.json", &config),
        ("manifest.json", &manifest.to_string().into_bytes()),
    ];
    fs::write(folder.join(format!("{name}.tar")), tar(&files)).unwrap();
}

/// Returns its address too.
pub fn real_registry(folder: &Path) -> (Process, String) {
    let config = json!({
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": folder.join("data")}},
        "auth": {"htpasswd": {"realm": "test", "path": folder.join("passwords")}},
        "http": {"addr": "127.0.0.1:0"},
    });
    fs::write(folder.join("passwords"), PASSWORDS).unwrap();
    fs::write(folder.join("registry.yml"), config.to_string()).unwrap();
    let mut command = Command::new("docker-registry");
    command.arg("serve").arg(folder.join("registry.yml")).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut registry = Process(command.spawn().expect("this test needs Debian's docker-registry"));
    let mut lines = BufReader::new(registry.0.stderr.take().unwrap()).lines().map_while(Result::ok);
    let address = lines.find_map(|line| Some(line.split_once("listening on ")?.1.split('"').next()?.to_owned()));
    std::thread::spawn(move || lines.for_each(drop));
    (registry, address.expect("the registry did not start"))
}

fn run(registry: &str) -> Command {
    let mut command = mesolith();
    command.args(["run", "--docker_registry", registry]).env("NO_PROXY", "127.0.0.1");
    command
}

fn mounts_in(folder: &Path) -> usize {
    let mounts = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
    mounts.lines().filter(|mount| mount.contains(folder.to_str().unwrap())).count()
}

#[test]
#[ignore = "it needs root, docker-registry, skopeo and busybox-static"]
fn a_task_runs_from_an_image_in_a_real_registry() {
    leave_the_host();
    let (folder, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (_registry, address) = real_registry(folder.path());
    let logins = folder.path().join("config.json");
    fs::write(&logins, json!({"auths": {&address: {"auth": "bWU6aHVudGVyMg=="}}}).to_string()).unwrap();
    let run = |name: &str| {
        let mut command = run(&format!("http://{address}"));
        command.args(["--image", name]).env("TMPDIR", scratch.path());
        command
    };
    for (name, format, compression) in [("docker", "v2s2", "gzip"), ("oci", "oci", "zstd")] {
        save(folder.path(), name);
        let mut push = Command::new("skopeo");
        push.args([
            "--insecure-policy",
            "copy",
            "--dest-tls-verify=false",
            "--format",
            format,
            "--dest-compress-format",
            compression,
        ]);
        push.arg("--authfile").arg(&logins).arg(format!("docker-archive:{}/{name}.tar", folder.path().display()));
        let (code, _, error) =
            outcome(push.arg(format!("docker://{address}/team/{name}:1")).env("NO_PROXY", "127.0.0.1"));
        assert_eq!(code, 0, "{error}");
        let (code, output, error) = outcome(run(&format!("team/{name}:1")).arg("--docker_config").arg(&logins));
        assert_eq!((code, output), (0, format!("hello {name}\n")), "{error}");
    }
    let mut own_command = run(&format!("{address}/team/oci:1"));
    own_command.arg("--docker_config").arg(&logins).args(["--", "/bin/sh", "-c", "echo *; test -e /usr || exit 3"]);
    let (code, output, error) = outcome(&mut own_command);
    assert_eq!((code, output.as_str()), (3, "name\n"), "{error}");
    let (code, _, error) = outcome(&mut run("team/oci:1"));
    assert!(code == 125 && error.contains("has no login"), "{error}");
    assert_eq!((scratch.path().read_dir().unwrap().count(), mounts_in(scratch.path())), (0, 0));
}

#[test]
#[ignore = "it needs root and busybox-static"]
fn run_says_that_it_is_pulling() {
    leave_the_host();
    let ((layers, config), gate) = (image("slow"), Arc::new(OnceLock::new()));
    let describe = |blob: &Vec<u8>| json!({"digest": digest(blob), "size": blob.len()});
    let manifest = json!({"config": describe(&config), "layers": layers.each_ref().map(describe)}).to_string();
    let opened = gate.clone();
    let registry = Server::start(None, move |exchange| {
        match layers.iter().find(|layer| exchange.target.ends_with(&digest(layer))) {
            Some(layer) => exchange.answer(*opened.wait(), &[], layer),
            None if exchange.target.contains("/blobs/") => exchange.answer(200, &[], &config),
            None => exchange.answer(200, &[], &manifest),
        }
    });
    let registry = registry.unwrap();
    let mut run = Process(
        run(&registry.url("")).arg("--image=slow").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(),
    );
    let mut errors = BufReader::new(run.0.stderr.take().unwrap()).lines();
    let (first, mut output) = (errors.next().unwrap().unwrap(), String::new());
    gate.set(200).unwrap();
    run.0.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    assert!(first.starts_with("mesolith: pulling slow:latest (") && first.ends_with(" MiB)"), "{first}");
    assert_eq!(output, "hello slow\n");
}

fn wire_image(name: &str) -> serde_json::Value {
    json!({"type": "DOCKER", "docker": {"name": name}})
}

fn inside(name: &str) -> serde_json::Value {
    container(json!({"mesos": {"image": wire_image(name)}}))
}

/// The folder is its registry.
async fn agent_with(images: &[&str], flag: &str) -> (Confined, TempDir) {
    isolating_agent_with("filesystem/linux,docker/runtime", images, &[flag]).await
}

async fn isolating_agent_with(isolation: &str, images: &[&str], flags: &[&str]) -> (Confined, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    images.iter().for_each(|name| save(folder.path(), name));
    let registry = format!("--docker_registry={}", folder.path().display());
    (Confined::start(isolation, &[&["--image_providers=DOCKER", &registry], flags].concat()).await, folder)
}

fn count(host: &Confined, folder: &str) -> usize {
    host.cluster.path("agent").join(folder).read_dir().unwrap().count()
}

#[tokio::test]
#[ignore = "it needs root, overlayfs and busybox-static"]
async fn a_task_keeps_its_image_through_a_restart_and_a_prune() {
    let (mut host, _folder) = agent_with(&["used", "kept", "idle"], "--image_provisioner_backend=overlay").await;
    assert_eq!(host.output("a", "cat *", inside("kept")).await, "kept");
    let volume = container(json!({"volumes": [{"mode": "RO", "container_path": "v", "image": wire_image("idle")}]}));
    assert_eq!(host.output("b", "cat v/app/*", volume).await, "idle");
    until(async || (count(&host, "provisioner/containers") == 0).then_some(())).await;
    host.launch(&[task("c", &format!("echo up; cd $MESOS_SANDBOX; {GATE}; cat /app/*"), inside("used"))]).await;
    host.first_words("c").await;
    host.restart_agent();

    let prune = json!({"type": "PRUNE_IMAGES", "prune_images": {"excluded_images": [wire_image("kept")]}});
    assert_eq!(count(&host, "images/layers"), 4);
    assert_eq!(host.cluster.agent().post("/api/v1", prune).await, (200, String::new()));
    assert_eq!((count(&host, "images/layers"), mounts_in(&host.cluster.path("agent/provisioner"))), (3, 1));
    host.release("c");
    assert_eq!(host.finished("c").await, "up used");
    until(async || (count(&host, "provisioner/containers") == 0).then_some(())).await;
    assert_eq!(mounts_in(&host.cluster.path("agent/provisioner")), 0);
}

#[tokio::test]
#[ignore = "it needs root and busybox-static"]
async fn images_are_pruned_when_the_disk_is_too_full() {
    // No disk is ever as empty as this asks.
    let collection = json!({
        "image_disk_headroom": 1,
        "image_disk_watch_interval": {"nanoseconds": 10_000_000},
        "excluded_images": [wire_image("kept")],
    });
    let (mut host, folder) = agent_with(&["kept", "idle"], &format!("--image_gc_config={collection}")).await;
    for name in ["kept", "idle"] {
        assert_eq!(host.output(name, "cat *", inside(name)).await, name);
    }
    drop(folder);
    until(async || (count(&host, "images/layers") == 2).then_some(())).await;
    assert!(host.refusal("gone", inside("idle")).await.contains("idle.tar: No such file"));
    assert_eq!(host.output("again", "cat *", inside("kept")).await, "kept");
}

#[test]
fn bad_flags_are_refused_without_quoting_a_secret() {
    let folder = tempfile::tempdir().unwrap();
    let archives = format!("--docker_registry={}", folder.path().display());
    for (flags, cause) in [
        (["--image_providers=rkt", &archives, "--quiet"], "no provider \"rkt\""),
        (
            ["--image_providers=docker", "--docker_registry=http://me:hunter2@127.0.0.1", "--quiet"],
            "belongs in --docker_config",
        ),
        (
            ["--image_providers=docker", &archives, "--docker_config={\"hunter2"],
            "--docker_config: it is not a JSON object",
        ),
        (["--image_provisioner_backend=aufs", &archives, "--quiet"], "aufs"),
    ] {
        let mut agent = mesolith();
        agent.args([
            "agent",
            "--master=127.0.0.1:1",
            "--ip=127.0.0.1",
            "--hostname=localhost",
            "--port=0",
            "--work_dir",
        ]);
        let (code, _, error) = outcome(agent.arg(folder.path().join("agent")).args(flags));
        assert!(code == 1 && error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
#[ignore = "it needs root and busybox-static"]
async fn a_volume_lands_inside_the_image_and_nothing_covers_it() {
    let (mut host, folder) = isolating_agent_with("docker/runtime,cgroups/mem", &["app"], &[]).await;
    let file = folder.path().join("mine");
    fs::write(&file, "mine\n").unwrap();
    let name = folder.path().file_name().unwrap().to_str().unwrap();
    let targets = ["/etc/resolv.conf".to_owned(), format!("/shortcut/{name}.mounted")];
    let volumes = targets.map(|target| json!({"mode": "RO", "container_path": target, "host_path": file}));
    let info = container(json!({"mesos": {"image": wire_image("app")}, "volumes": volumes}));
    let limit = "cat /sys/fs/cgroup/memory/memory.limit_in_bytes || cat /sys/fs/cgroup/memory.max";
    let line = format!("cat /etc/resolv.conf /tmp/{name}.mounted; {limit}");
    assert_eq!(host.output("t", &line, info).await, format!("mine mine {}", 64 << 20));
    assert!(!Path::new(&format!("/tmp/{name}.mounted")).exists());
}

#[tokio::test]
#[ignore = "it needs root and busybox-static"]
async fn no_working_directory_leads_out_of_the_image() {
    let names: Vec<_> = (3..12).map(|number| format!("fd{number}")).collect();
    let images: Vec<_> = names.iter().map(String::as_str).collect();
    let (mut host, _folder) = isolating_agent_with("docker/runtime", &images, &[]).await;
    for name in images {
        let line = "[ -e ../../../../../../../../../../../../app/name ] || echo escaped";
        host.launch(&[task(name, line, inside(name))]).await;
        host.ended().await;
        assert_eq!(host.printed(name), "");
    }
}

#[tokio::test]
#[ignore = "it needs root, overlayfs and busybox-static"]
async fn what_is_written_to_an_image_counts_against_the_disk() {
    let flags = ["--enforce_container_disk_quota", "--container_disk_watch_interval=20ms"];
    let (mut host, _folder) = isolating_agent_with("docker/runtime,disk/du", &["app"], &flags).await;
    let mut writer = task("t", "dd if=/dev/urandom of=/big bs=1M count=9; sleep 600", inside("app"));
    writer["resources"].as_array_mut().unwrap().push(crate::confined::scalar("disk", 8.0));
    host.launch(&[writer]).await;
    assert!(host.ended().await.message().contains("exceeds quota (8192KB)"));
}
