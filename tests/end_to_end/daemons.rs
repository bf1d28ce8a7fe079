//! What the daemons do with bad flags and bad calls.

use serde_json::json;

use crate::rig::{Cluster, mesolith};
use crate::run::outcome;

#[test]
fn a_daemon_that_cannot_start_says_why_in_one_line() {
    let cluster = Cluster::start();
    let folder = |name| format!("--work_dir={}", cluster.path(name).display());
    let taken = format!("--port={}", cluster.master.address.rsplit(':').next().unwrap());
    let agent = format!("agent --master={}", cluster.master.address);
    for (line, cause) in [
        (format!("master {} --no_such_flag=1", folder("m")), "unexpected argument '--no_such_flag'"),
        (format!("master {} --allocation_interval=soon", folder("m")), "\"soon\" is not a duration"),
        (format!("master {} {taken}", folder("m")), "Address already in use"),
        ("master --work_dir=/proc/nowhere".to_owned(), "cannot use the work dir /proc/nowhere"),
        (format!("master {} --port=0 --zk=zk://host/mesos", folder("m")), "--quorum is required with --zk"),
        (format!("master {} --port=0", folder("agent")), "two cannot share a work dir"),
        (format!("master {} --agent_removal_rate_limit=0/1mins", folder("m")), "such as 1/10mins"),
        (format!("master {} --recovery_agent_removal_limit=0.5", folder("m")), "from 0% to 100%"),
        (format!("{agent} {} --port=0", folder("agent")), "two cannot share a work dir"),
        (format!("{agent} {} --port=0 --isolation=disk/xfs", folder("a")), "\"disk/xfs\" is not supported"),
        (format!("{agent} {} --resources=cpus", folder("a")), "--resources: \"cpus\" is not of the form"),
    ] {
        let (code, _, error) = outcome(mesolith().args(line.split(' ')).arg("--ip=127.0.0.1"));
        assert!(code == 1 && error.lines().count() == 1 && error.contains(cause), "{line}: {error}");
    }
}

#[tokio::test]
async fn a_malformed_call_names_its_field_and_the_next_is_served() {
    let cluster = Cluster::start();
    let nameless = json!({"type": "SUBSCRIBE", "subscribe": {"framework_info": {"user": "u"}}});
    let (status, text) = cluster.master.post("/api/v1/scheduler", nameless).await;
    assert!(status == 400 && text.contains("'subscribe.framework_info.name' is required"), "{text}");
    assert_eq!(cluster.master.post("/api/v1", "[".repeat(100_000)).await.0, 400);
    assert_eq!(
        cluster.agent().post("/api/v1", json!({"type": "READ_FILE"})).await,
        (400, "'read_file' is required".into())
    );

    let healthy = (200, r#"{"type":"GET_HEALTH","get_health":{"healthy":true}}"#.to_owned());
    assert_eq!(cluster.master.post("/master/api/v1/operator/", json!({"type": "GET_HEALTH"})).await, healthy);
    assert_eq!(cluster.agent().json("/slave(1)/version").await["version"], "1.11.0");
    assert_eq!(cluster.master.json("/metrics/snapshot").await["master/cpus_total"], 2.0);
    assert_eq!(cluster.master.get("/nothing").await.status(), 404);
}

#[tokio::test]
async fn a_sandbox_can_be_browsed_read_and_downloaded() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(false).await;
    framework.launch("t", r"printf 'a\377bc'; ln -s /etc/passwd link").await;
    framework.end().await;
    let sandbox = format!("/frameworks/{}/executors/t/runs/latest", framework.scheduler.id());
    let agent = cluster.agent();
    assert_eq!(agent.json(&format!("/files/browse?path={sandbox}")).await[0]["mode"], "lrwxrwxrwx");
    assert_eq!(
        agent.json(&format!("/files/read?path={sandbox}/stdout&offset=1&length=2")).await,
        json!({"data": "\u{fffd}b", "offset": 1})
    );
    assert_eq!(agent.json(&format!("/files/read?path={sandbox}/stdout&offset=-1")).await["offset"], 4);
    assert_eq!(&*agent.get(&format!("/files/download?path={sandbox}/stdout")).await.bytes().await.unwrap(), b"a\xffbc");
    assert_eq!(agent.get(&format!("/files/download?path={sandbox}/link")).await.status(), 400);
}
