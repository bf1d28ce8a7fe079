//! Requests that are too large, too deep, too slow or too many.

use std::io::{Read, Write};
use std::net::TcpStream;

use futures::future::join_all;
use serde_json::json;

use crate::rig::{Cluster, Daemon, http, mesolith, until};

const MIB: usize = 1 << 20;

/// A call with so many tasks to reconcile, each of which is as short as can be.
fn reconcile(tasks: usize) -> String {
    let tasks = vec![r#"{"task_id":{"value":"t"}}"#; tasks].join(",");
    format!(r#"{{"type":"RECONCILE","framework_id":{{"value":"f"}},"reconcile":{{"tasks":[{tasks}]}}}}"#)
}

/// Sends the head of a request, and as much of its body as the daemon takes.
fn begin(daemon: &Daemon, announced: usize, sent: usize) -> TcpStream {
    let mut stream = TcpStream::connect(&daemon.address).unwrap();
    let head = format!(
        "POST /api/v1 HTTP/1.1\r\nHost: h\r\nContent-Type: application/json\r\nContent-Length: {announced}\r\n\r\n"
    );
    let _ = stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(&vec![b' '; sent]));
    stream
}

fn status_of(mut stream: &TcpStream) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

#[tokio::test]
async fn what_is_past_a_limit_is_refused_and_what_users_bring_is_not() {
    let master = Daemon::start(mesolith().args(["master", "--port=0", "--registry=in_memory"]), "");
    assert_eq!(status_of(&begin(&master, 65 * MIB, 0)), "413");
    assert_eq!(master.post("/api/v1", "[".repeat(100_000)).await.0, 400);
    let (status, cause) = master.post("/api/v1/scheduler", reconcile(300_000)).await;
    assert!(status == 413 && cause.contains("split it"), "{cause}");
    assert!(master.post("/api/v1/scheduler", reconcile(100_000)).await.1.contains("framework f is not known"));
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_so() {
    let master =
        Daemon::start(mesolith().args(["master", "--port=0", "--registry=in_memory", "--max_connections=1"]), "");
    let first = begin(&master, 1, 1);
    assert_eq!(status_of(&first), "400");
    assert_eq!(status_of(&begin(&master, 1, 1)), "503");
    drop(first);
    until(async || (status_of(&begin(&master, 1, 1)) == "400").then_some(())).await;
}

#[tokio::test]
#[ignore = "sends gigabytes, so tests/system/run runs it"]
async fn a_flooded_master_stays_under_a_gibibyte_and_keeps_making_offers() {
    let cluster = Cluster::start();
    let (master, mut framework) = (&cluster.master, cluster.framework(false).await);
    let mut works = async |task: &str| {
        framework.launch(task, "true").await;
        assert_eq!(framework.end().await.0, mesolith::client::v1::TaskState::TaskFinished);
    };
    let large = (0..30).map(|_| begin(master, 64 * MIB, 60 * MIB));
    let slow: Vec<_> = large.chain((0..600).map(|_| begin(master, MIB, MIB - 1))).collect();
    works("beside-slow-senders").await;
    drop(slow);

    let (client, url) = (http(), format!("http://{}/api/v1/scheduler", master.address));
    let post = |kind: &str, body: bytes::Bytes| client.post(&url).header("Content-Type", kind).body(body).send();
    // An ACCEPT of empty operations, each of which is two bytes here and a struct there.
    let operations = [&[0x22, 0x80, 0x80, 0x0c][..], &[0x12, 0].repeat(3 << 15)].concat();
    let bodies: [(_, bytes::Bytes); 5] = [
        ("application/x-protobuf", operations.into()),
        ("application/json", reconcile(150_000).into()),
        ("application/json", json!(vec![json!({"": 0}); MIB]).to_string().into()),
        ("application/json", format!("[{}0]", "0,".repeat(3 * MIB)).into()),
        ("application/json", "{\"a\":".repeat(50_000).into()),
    ];
    let flood = join_all(bodies.iter().cycle().take(100).map(|(kind, body)| post(kind, body.clone())));
    let (answers, ()) = tokio::join!(flood, works("beside-a-flood"));
    assert!(answers.into_iter().flatten().all(|answer| matches!(answer.status().as_u16(), 400 | 413 | 503)));
    works("afterwards").await;
    let peak_kib = procfs::process::Process::new(master.pid().cast_signed()).unwrap().status().unwrap().vmhwm.unwrap();
    assert!(peak_kib < 1 << 20, "{peak_kib} KiB");
}

#[tokio::test]
async fn a_principal_past_its_rate_is_refused_and_others_are_not() {
    let limits = json!({"limits": [{"principal": "slow", "qps": 0.0001, "capacity": 1}]});
    let mut master = mesolith();
    let master = Daemon::start(
        master.args(["master", "--port=0", "--registry=in_memory"]).arg(format!("--rate_limits={limits}")),
        "",
    );
    let subscribe = async |principal: &str| {
        let info = mesolith::client::v1::FrameworkInfo { principal: Some(principal.into()), ..Default::default() };
        mesolith::client::Client::new(&master.address).unwrap().subscribe(info).await.unwrap()
    };
    let (slow, other) = (subscribe("slow").await, subscribe("other").await);
    slow.revive().await.unwrap();
    let (refused, _waiting) =
        futures::future::select(Box::pin(slow.revive()), Box::pin(slow.revive())).await.factor_first();
    assert!(refused.unwrap_err().to_string().contains("capacity(1) exceeded (status 429)"));
    assert!(join_all([(); 3].map(|()| other.revive())).await.iter().all(Result::is_ok));
}
