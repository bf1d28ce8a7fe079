//! Work dirs that this release did not write: an earlier one's, a later one's, and Apache Mesos's. And one that is full.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use flate2::read::GzDecoder;
use mesolith::client::v1::TaskState;
use serde_json::{Value, json};

use crate::confined::{leave_the_host, shell};
use crate::registry::{SAMPLE, export};
use crate::rig::{Cluster, Daemon, dies, mesolith, until};
use crate::run::outcome;

const REGISTRY: (&str, &[u8]) = ("meta/registry.redb", include_bytes!("../formats/registry-1.redb.gz"));
const CHECKPOINTS: (&str, &[u8]) = ("meta/agent.redb", include_bytes!("../formats/agent-1.redb.gz"));

/// The same, after a recovery and a reservation for the role `logged`, which is only in the log.
const LOGGED_CHECKPOINTS: [(&str, &[u8]); 2] = [
    ("meta/agent.redb", include_bytes!("../formats/agent-2.redb.gz")),
    ("meta/agent.log", include_bytes!("../formats/agent-2.log.gz")),
];

fn unpack((name, sample): (&str, &[u8]), work_dir: &Path) {
    fs::create_dir_all(work_dir.join("meta")).unwrap();
    std::io::copy(&mut GzDecoder::new(sample), &mut File::create(work_dir.join(name)).unwrap()).unwrap();
}

/// With the flags that the sample was written under.
fn agent(master: &str, work_dir: &Path) -> Command {
    let mut agent = mesolith();
    agent.args(["agent", "--port=0", "--advertise_port=5051", "--master", master, "--work_dir"]).arg(work_dir);
    agent.arg("--resources=cpus:4;mem:4096;disk:4096;ports:[31000-32000]");
    agent
}

#[test]
fn a_registry_of_the_first_format_is_read() {
    let folder = tempfile::tempdir().unwrap();
    unpack(REGISTRY, folder.path());
    assert_eq!(
        export(&["--work_dir", folder.path().to_str().unwrap()]),
        serde_json::from_str::<Value>(SAMPLE).unwrap()
    );
}

/// The sample has a record of each kind: identity, resources, an operation, a command task, an executor with a task,
/// and a leak.
#[tokio::test]
async fn checkpoints_of_the_first_format_are_taken_up() {
    take_up(&[CHECKPOINTS], "\"eng\"").await;
}

#[tokio::test]
async fn checkpoints_of_the_second_format_are_taken_up() {
    take_up(&LOGGED_CHECKPOINTS, "\"logged\"").await;
}

async fn take_up(samples: &[(&str, &[u8])], role: &str) {
    let cluster = Cluster::start();
    let (work_dir, logs) = (cluster.path("earlier"), cluster.path("logs"));
    samples.iter().for_each(|sample| unpack(*sample, &work_dir));
    let _agent =
        Daemon::start(agent(&cluster.master.address, &work_dir).arg("--log_dir").arg(&logs), "registered as agent");
    let read_log = || fs::read_to_string(logs.join("mesolith-agent.log")).ok();
    let log = until(async || read_log().filter(|log| log.contains("registered as agent"))).await;
    assert!(
        log.contains("registered as agent 87dc13a9-1957-403f-9efc-33c782990f69-S0")
            && !log.contains("dropping the checkpoint"),
        "{log}"
    );
    let state = async || cluster.master.post("/api/v1", json!({"type": "GET_STATE"})).await.1;
    until(async || {
        Some(state().await).filter(|state| ["\"command\"", "\"grouped\"", role].iter().all(|word| state.contains(word)))
    })
    .await;
}

#[test]
fn a_work_dir_of_a_later_release_or_of_apache_mesos_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let [later, mesos] = ["later", "mesos"].map(|name| folder.path().join(name));
    for sample in [REGISTRY, CHECKPOINTS] {
        unpack(sample, &later);
        let transaction =
            redb::Database::open(later.join(sample.0)).map(|database| (database.begin_write().unwrap(), database));
        let (transaction, _database) = transaction.unwrap();
        transaction.open_table(redb::TableDefinition::<&str, u32>::new("meta")).unwrap().insert("format", 9).unwrap();
        transaction.commit().unwrap();
    }
    ["replicated_log", "meta/slaves/latest"].iter().for_each(|mark| fs::create_dir_all(mesos.join(mark)).unwrap());
    let contents =
        || shell(&format!("cd {}; find . | sort; find . -type f -exec cksum {{}} +", folder.path().display()));
    let before = contents();
    for (work_dir, cause) in
        [(later, "has format 9, but this release reads only up to format"), (mesos, "written by Apache Mesos")]
    {
        let (mut master, mut export) = (mesolith(), mesolith());
        master.args(["master", "--port=0", "--ip=127.0.0.1", "--work_dir"]).arg(&work_dir);
        export.args(["registry", "export", "--work_dir"]).arg(&work_dir);
        for command in [&mut master, &mut export, agent("127.0.0.1:0", &work_dir).arg("--ip=127.0.0.1")] {
            let (code, _, error) = outcome(command);
            assert!(code == 1 && error.contains(cause), "{command:?}: {error}");
        }
    }
    assert_eq!(contents(), before);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_task_that_ends_on_a_full_disk_with_no_agent_keeps_its_exit_status() {
    leave_the_host();
    let mut cluster = Cluster::start();
    let meta = cluster.path("agent/meta").display().to_string();
    cluster.agent = None;
    shell(&format!("cp -a {meta} /run/meta; mount -t tmpfs -o size=8m tmpfs {meta}; cp -a /run/meta/. {meta}"));
    cluster.start_agent();
    let mut framework = cluster.framework(true).await;
    framework.launch("t", "until [ -e /run/go ]; do sleep 0.05; done; exit 7").await;
    let task = framework.running().await;
    cluster.agent = None;
    shell(&format!("cat /dev/zero > {meta}/ballast || true; touch -d @0 {meta}/exits; touch /run/go"));
    dies(task).await;
    let exits = cluster.path("agent/meta/exits");
    let has_tried = || exits.metadata().unwrap().modified().unwrap() > std::time::UNIX_EPOCH;
    until(async || (has_tried() && exits.read_dir().unwrap().count() == 0).then_some(())).await;
    shell(&format!("rm {meta}/ballast"));
    cluster.start_agent();
    assert_eq!(framework.end().await, (TaskState::TaskFailed, "Command exited with status 7".to_owned()));
    shell(&format!("umount --lazy {meta}"));
}
