//! `mesolith doctor`.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::process::Command;

use serde_json::Value;

use crate::authentication::MARKER;
use crate::ensemble::ZooKeeper;
use crate::mesos::Mesos;
use crate::rig::{Cluster, Daemon, mesolith, until};
use crate::run::outcome;

struct Report {
    code: i32,
    /// The verdict and the detail, by subject.
    findings: BTreeMap<String, String>,
}

impl Report {
    fn of(command: &mut Command) -> Self {
        let (code, output, error) = outcome(command);
        assert!(error.is_empty() && !output.contains(MARKER), "{output}{error}");
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let finding = |it: &Value| (text(&it["subject"]), format!("{}: {}", text(&it["verdict"]), text(&it["detail"])));
        Self { code, findings: serde_json::from_str::<Vec<Value>>(&output).unwrap().iter().map(finding).collect() }
    }

    #[track_caller]
    fn says(&self, subject: &str, verdict: &str, detail: &str) {
        let fits = |found: &String| found.starts_with(verdict) && found.contains(detail);
        assert!(self.findings.get(subject).is_some_and(fits), "{subject}: {:#?}", self.findings);
    }
}

fn doctor(line: &str) -> Command {
    let mut command = mesolith();
    command.args(["doctor", "--json"]).args(line.split(' ')).envs([("MESOS_IP", "127.0.0.1"), ("MESOS_PORT", "0")]);
    command.env("MESOS_HOSTNAME", "localhost");
    command
}

#[test]
fn a_sound_command_line_passes_and_nothing_is_made() {
    let (cluster, folder) = (Cluster::start(), tempfile::tempdir().unwrap());
    let (master, top) = (&cluster.master.address, folder.path().display());
    let line = format!(
        "/usr/sbin/mesos-slave --master {master} --work_dir={top}/w --log_dir={top}/l --runtime_dir={top}/r \
         --fetcher_cache_dir={top}/f --launcher_dir=/x --no-switch_user --authenticatee=crammd5"
    );
    let report = Report::of(&mut doctor(&line));
    report.says("--switch_user", "honoured", "");
    report.says("--authenticatee", "honoured", "happens anyway");
    report.says("--launcher_dir", "no_effect", "no executor process");
    report.says("--ip", "honoured", "in the environment");
    report.says("master", "ok", "mesolith's");
    report.says("work dir", "ok", "will be made");
    assert_eq!((report.code, folder.path().read_dir().unwrap().count()), (0, 0));

    let (code, table, _) = outcome(mesolith().arg("doctor"));
    assert!(code == 0 && ["kernel", "cgroups", "engine", "gpus"].iter().all(|row| table.contains(row)), "{table}");
}

#[test]
fn every_fault_of_an_agent_is_named_at_once_and_no_secret_is() {
    let (mesos, folder) = (Mesos::start(), tempfile::tempdir().unwrap());
    std::fs::create_dir_all(folder.path().join("meta/slaves")).unwrap();
    let (top, port) = (folder.path().display(), mesos.address.rsplit(':').next().unwrap());
    let line = format!(
        r#"agent --master={} --port={port} --work_dir={top} --isolation=cgroups/cpu,disk/xfs --gc_delay=soon
        --modules={{"key":"{MARKER}"}} --pasword={MARKER} --credential={{"secret":"{MARKER}"}} --resources=cpus
        --executor_environment_variables="{MARKER}" --docker_config={{"auths":{MARKER}}} --jwt_secret_key={MARKER}
        --containerizers=docker --docker_socket={top}/none --attributes=file://{top}/none"#,
        mesos.address
    );
    let report = Report::of(&mut doctor(&line.split_whitespace().collect::<Vec<_>>().join(" ")));
    for (subject, verdict, detail) in [
        ("--isolation", "refused", r#""disk/xfs" is not supported"#),
        ("--gc_delay", "refused", "not a duration"),
        ("--modules", "refused", "C++ modules"),
        ("--pasword", "refused", "no such flag"),
        ("--credential", "refused", "cannot read (hidden)"),
        ("--jwt_secret_key", "refused", "cannot read (hidden)"),
        ("--resources", "refused", "not of the form"),
        ("--executor_environment_variables", "refused", "not a JSON object"),
        ("--docker_config", "refused", ""),
        ("--attributes", "refused", "cannot read"),
        ("--containerizers", "honoured", ""),
        ("engine", "failed", "no answer"),
        ("port", "failed", "in use"),
        ("work dir", "failed", "written by Apache Mesos"),
        ("master", "failed", "Apache Mesos's"),
    ] {
        report.says(subject, verdict, detail);
    }
    assert_eq!(report.code, 1);
}

#[test]
fn a_masters_flags_are_held_against_each_other() {
    let cluster = Cluster::start();
    let line = format!("master --work_dir={} --authenticate_slaves --acls={{", cluster.path("master").display());
    let report = Report::of(&mut doctor(&line));
    report.says("security", "refused", "there is no --credentials");
    report.says("--acls", "refused", "EOF");
    report.says("work dir", "failed", "in use");
    let report = Report::of(&mut doctor(&format!("master --zk=zk://ann:{MARKER}@")));
    report.says("--zk", "refused", "");
    report.says("flags", "failed", "--work_dir");
}

#[test]
fn the_engine_the_gpus_and_the_cgroups_that_flags_name_are_looked_at() {
    let (mesos, folder) = (Mesos::start(), tempfile::tempdir().unwrap());
    let engine = UnixListener::bind(folder.path().join("engine")).unwrap();
    std::thread::spawn(move || {
        let (mut client, _) = engine.accept().unwrap();
        _ = client.read(&mut [0; 1024]);
        write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{{\"Version\": \"28.2.2\"}}")
    });
    let top = folder.path().display();
    std::fs::write(folder.path().join("cgroup.controllers"), "cpu\n").unwrap();
    let line = format!(
        "agent --master={} --work_dir={top}/w --containerizers=docker,mesos --docker_socket={top}/engine \
         --cgroups_hierarchy={top} --isolation=cgroups/cpu,cgroups/mem,gpu/nvidia --nvidia_gpu_devices=/dev/null",
        mesos.address
    );
    let report = Report::of(&mut doctor(&line));
    report.says("engine", "ok", "Docker 28.2.2");
    report.says("gpus", "ok", "1 to offer");
    report.says("cgroups", "failed", "version 2, with no controller for cgroups/mem");
    assert!(!folder.path().join("mesos").exists());
    Report::of(&mut doctor(&format!("{line} --resources=gpus:2"))).says("gpus", "failed", "there are 1 devices");
}

#[tokio::test]
#[ignore = "needs Debian's zookeeper"]
async fn a_path_in_zookeeper_at_which_mesos_leads_is_refused() {
    let (zookeeper, mesos) = (ZooKeeper::start(), Mesos::start());
    let flags = format!("master --registry=in_memory --zk={}", zookeeper.url("/mesos"));
    let verdict = async |wanted: &str| {
        until(async || Report::of(&mut doctor(&flags)).findings["ZooKeeper"].starts_with(wanted).then_some(())).await;
    };
    verdict("ok: no master").await;
    // Our master's znode is the same as Mesos's, and here it leads to the stand-in.
    let port = format!("--advertise_port={}", mesos.address.rsplit(':').next().unwrap());
    let _master = Daemon::start(mesolith().args(flags.split(' ')).args(["--port=0", &port]), "");
    verdict("failed: Apache Mesos leads").await;
}
