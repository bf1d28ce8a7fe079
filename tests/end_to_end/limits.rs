//! Requests that are too large, too deep, too slow or too many.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use futures::future::join_all;
use protocol::wire::recordio;
use serde_json::json;

use crate::confined::{CGROUPS, Root};
use crate::rig::{Cluster, Daemon, http, mesolith, until};

const MIB: usize = 1 << 20;

/// A call with so many tasks to reconcile, each of which is as short as can be.
fn reconcile(tasks: usize) -> String {
    let tasks = vec![r#"{"task_id":{"value":"t"}}"#; tasks].join(",");
    format!(r#"{{"type":"RECONCILE","framework_id":{{"value":"f"}},"reconcile":{{"tasks":[{tasks}]}}}}"#)
}

/// A list of objects, each of which is seven bytes here and a hundred times that once it is parsed.
fn objects(count: usize) -> String {
    format!("[{}]", vec![r#"{"":0}"#; count].join(","))
}

/// A cgroup in which the kernel kills a daemon that takes more than 1 GiB.
struct Cap {
    peak: PathBuf,
    _root: Root,
}

impl Cap {
    fn on(daemon: &Daemon) -> Self {
        let root = Root(format!("mesolith-test-cap-{}", daemon.pid()));
        let version_1 = Some(Path::new(CGROUPS).join("memory")).filter(|hierarchy| hierarchy.is_dir());
        let folder = version_1.as_deref().unwrap_or(CGROUPS.as_ref()).join(&root.0);
        fs::create_dir(&folder).unwrap();
        // What it has already stays charged to the cgroup that it comes from.
        let held = procfs::process::Process::new(daemon.pid().cast_signed()).unwrap().status().unwrap().vmrss.unwrap();
        let (limit, swap, peak) = match version_1 {
            Some(_) => ("memory.limit_in_bytes", "memory.swappiness", "memory.max_usage_in_bytes"),
            None => ("memory.max", "memory.swap.max", "memory.peak"),
        };
        fs::write(folder.join(limit), ((1 << 30) - (held << 10)).to_string()).unwrap();
        if folder.join(swap).exists() {
            fs::write(folder.join(swap), "0").unwrap();
        }
        fs::write(folder.join("cgroup.procs"), daemon.pid().to_string()).unwrap();
        Self { peak: folder.join(peak), _root: root }
    }

    fn peak_mib(&self) -> usize {
        fs::read_to_string(&self.peak).unwrap().trim().parse::<usize>().unwrap() / MIB
    }
}

/// Sends the head of a request, and as much of its body as the daemon takes.
fn begin(daemon: &Daemon, announced: usize, sent: usize) -> TcpStream {
    send(daemon, announced, &vec![b' '; sent])
}

fn send(daemon: &Daemon, announced: usize, body: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(&daemon.address).unwrap();
    let head = format!(
        "POST /api/v1 HTTP/1.1\r\nHost: h\r\nContent-Type: application/json\r\nContent-Length: {announced}\r\n\r\n"
    );
    let _ = stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(body));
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
async fn older_endpoints_and_streamed_calls_are_weighed_too() {
    let (cluster, heavy) = (Cluster::start(), objects(400_000));
    let form = format!("slaveId=a\"&resources={heavy}&volumes=[]");
    for (path, body) in
        [("/machine/down", &heavy), ("/maintenance/schedule", &heavy), ("/quota", &heavy), ("/reserve", &form)]
    {
        let (status, cause) = cluster.master.post(path, body).await;
        assert!(status == 413 && cause.contains("split it"), "{path}: {cause}");
    }
    let request = http().post(format!("http://{}/api/v1", cluster.agent().address));
    let request =
        request.header("Content-Type", recordio::MEDIA_TYPE).header("Message-Content-Type", "application/json");
    let cause = request.body(recordio::frame(heavy.as_bytes())).send().await.unwrap().text().await.unwrap();
    assert!(cause.contains("split it"), "{cause}");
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
#[ignore = "needs root, and sends gigabytes"]
async fn a_flooded_master_that_is_capped_at_a_gibibyte_keeps_making_offers() {
    let cluster = Cluster::start();
    let cap = Cap::on(&cluster.master);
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

    let heavy = objects(300_000);
    let older = join_all([(); 20].map(|()| master.post("/machine/down", &heavy)));
    let (answers, ()) = tokio::join!(older, works("beside-older-endpoints"));
    assert!(answers.iter().all(|(status, _)| matches!(status, 400 | 503)));
    // Each hangs up on the next one's arrival, while its call is still being parsed.
    (0..40).fold(None, |_earlier, _| Some(send(master, heavy.len(), heavy.as_bytes())));
    works("afterwards").await;
    eprintln!("the master's peak was {} MiB", cap.peak_mib());
    assert!(cap.peak_mib() > 300, "the flood was not charged to the cap");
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
