//! Traces across daemons: `trace`, `top`, logs and the OTLP export.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use serde_json::{Value, json};

use crate::rig::{Cluster, PATIENCE, http, mesolith, until};
use crate::run::outcome;

const SECRET: &str = "hunter2";

fn run_task(cluster: &Cluster, name: &str) {
    let words = [
        "run",
        "--master",
        &cluster.master.address,
        "--name",
        name,
        "--env",
        &format!("KEY={SECRET}"),
        "--",
        "echo",
        SECRET,
    ];
    assert_eq!(outcome(mesolith().args(words)).0, 0);
}

fn trace(cluster: &Cluster, task: &str, format: &str) -> (i32, String, String) {
    outcome(mesolith().args(["trace", task, "--format", format]).env("MESOS_MASTER", &cluster.master.address))
}

#[test]
fn one_connected_trace_passes_through_every_actor_and_every_destroy_stage() {
    let cluster = Cluster::start();
    run_task(&cluster, "t");
    let (code, text, notes) = trace(&cluster, "t", "json");
    assert!(code == 0 && notes.is_empty() && !text.contains(SECRET), "{notes}");
    let spans = serde_json::from_str::<Value>(&text).unwrap()["spans"].as_array().unwrap().clone();
    let accept = spans.iter().find(|span| span["name"] == "ACCEPT").unwrap();
    let launch: Vec<_> = spans.iter().filter(|span| span["trace_id"] == accept["trace_id"]).collect();
    assert!(
        launch.iter().all(|span| *span == accept || launch.iter().any(|parent| parent["span_id"] == span["parent_id"]))
    );

    let actors: BTreeSet<_> =
        launch.iter().map(|span| span["actor"].as_str().unwrap().split('(').next().unwrap()).collect();
    assert!(actors.is_superset(&["agent", "allocator", "containerizer", "isolator", "master", "provisioner"].into()));
    let steps =
        launch.iter().filter(|span| span["actor"] == "containerizer").map(|span| span["name"].as_str().unwrap());
    let steps: Vec<_> = steps.filter(|name| name.starts_with(char::is_lowercase)).collect();
    assert_eq!(
        steps.join(" "),
        "provisioning preparing isolating fetching running children settle kill reap isolators rootfs terminate"
    );
    let cleanup = launch.iter().find(|span| span["name"] == "Cleanup").unwrap();
    assert!(cleanup["outcome"] == "done" && cleanup["ids"]["task"] == "t" && cleanup["ids"]["container"].is_string());

    let chrome: Value = serde_json::from_str(&trace(&cluster, "t", "chrome").1).unwrap();
    assert!(chrome["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").count() >= spans.len());
    assert!(trace(&cluster, "t", "mermaid").1.contains("a0->>a1: ACCEPT ("));
    assert!(
        trace(&cluster, "t", "text")
            .1
            .lines()
            .any(|line| line.contains("isolator(posix/mem)") && line.contains("Cleanup"))
    );
}

#[test]
fn what_cannot_be_found_is_said_with_what_can() {
    let mut cluster = Cluster::with(|daemon| _ = daemon.arg("--trace_buffer=70"));
    run_task(&cluster, "old");
    (0..6).for_each(|_| run_task(&cluster, "new"));
    assert!(trace(&cluster, "old", "text").2.contains("spans have left its ring of 70"));
    let (code, _, notes) = trace(&cluster, "absent", "text");
    assert!(code == 1 && notes.starts_with("The master knows no task \"absent\"."), "{notes}");
    cluster.agent = None;
    let (code, text, notes) = trace(&cluster, "new", "text");
    assert!(
        code == 0
            && text.contains("ACCEPT")
            && notes.contains("are missing: no answer from")
            && notes.contains("Several frameworks"),
        "{notes}"
    );
}

#[test]
fn run_and_sim_give_their_own_traces() {
    let (_, output, waterfall) = outcome(mesolith().args(["run", "--trace", "--", "echo", "hello"]));
    assert!(
        output == "hello\n" && waterfall.contains("TASK_FINISHED") && waterfall.contains("terminate"),
        "{waterfall}"
    );

    let folder = tempfile::tempdir().unwrap();
    let simulate = |name| {
        assert_eq!(
            outcome(mesolith().args(["sim", "--chaos", "--seed=2", "--trace"]).arg(folder.path().join(name))).0,
            0
        );
        std::fs::read_to_string(folder.path().join(name)).unwrap()
    };
    let first = simulate("first.json");
    assert!(
        first == simulate("second.json")
            && serde_json::from_str::<Value>(&first).unwrap()["traceEvents"][2]["ph"] == "X"
    );
}

#[tokio::test]
async fn a_clients_trace_goes_on_in_spans_and_logs() {
    let logs = tempfile::tempdir().unwrap();
    let cluster = Cluster::with(|daemon| {
        _ = daemon.args(["--log_format=json", "--slow_message_threshold=1ns", "--log_dir"]).arg(logs.path())
    });
    let (trace_id, parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    let call = json!({"type": "SUBSCRIBE", "subscribe": {"framework_info": {"user": "u", "name": "traced"}}});
    let post = http()
        .post(format!("http://{}/api/v1/scheduler", cluster.master.address))
        .header("Content-Type", "application/json");
    let _stream =
        post.header("traceparent", format!("00-{trace_id}-{parent}-01")).body(call.to_string()).send().await.unwrap();

    let spans = cluster.master.json("/mesolith/trace").await["spans"].take();
    assert!(
        spans
            .as_array()
            .unwrap()
            .iter()
            .any(|span| span["name"] == "Subscribe" && span["trace_id"] == trace_id && span["parent_id"] == parent)
    );
    let log = std::fs::read_to_string(logs.path().join("mesolith-master.log")).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let in_trace = |words| {
        lines
            .iter()
            .filter(|line| line["trace_id"] == trace_id && line["message"].as_str().unwrap().contains(words))
            .count()
    };
    assert_eq!((in_trace("has subscribed"), in_trace("master is slow: Subscribe")), (1, 1));
}

#[tokio::test]
async fn top_and_processes_list_the_actors() {
    let cluster = Cluster::start();
    let sample: Value = serde_json::from_str(
        &outcome(mesolith().args(["top", "--json", "--interval=10ms", &cluster.agent().address])).1,
    )
    .unwrap();
    assert!(
        sample["actors"]
            .as_array()
            .unwrap()
            .iter()
            .any(|actor| actor["name"] == "containerizer" && actor["mailbox"] == 0)
    );
    let processes = cluster.master.json("/__processes__").await;
    assert!(processes.as_array().unwrap().iter().any(|it| it["id"] == "master" && it["events"].is_array()));
}

/// Answers each POST with 200, and passes its body on.
fn collector() -> (String, mpsc::Receiver<Vec<u8>>) {
    let (listener, (bodies, received)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = move |stream: std::net::TcpStream| {
        let mut reader = BufReader::new(&stream);
        let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: "))
            .filter(|_| head[0].starts_with("POST /v1/traces "))?;
        let mut body = vec![0; length.parse().ok()?];
        reader.read_exact(&mut body).ok()?;
        (&stream).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").ok()?;
        bodies.send(body).ok()
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = serve(stream)));
    (url, received)
}

#[test]
fn exported_spans_join_up_when_opentelemetrys_own_code_reads_them() {
    let (url, bodies) = collector();
    let cluster = Cluster::with(|daemon| _ = daemon.env("OTEL_EXPORTER_OTLP_ENDPOINT", &url));
    run_task(&cluster, "t");
    let mut spans = Vec::new();
    let lineage = loop {
        let request = ExportTraceServiceRequest::decode(bodies.recv_timeout(PATIENCE).unwrap().as_slice()).unwrap();
        spans.extend(request.resource_spans.into_iter().flat_map(|each| each.scope_spans).flat_map(|each| each.spans));
        let cleanup = spans.iter().find(|span| span.name == "isolator(posix/cpu) Cleanup");
        let parent = |child: &&opentelemetry_proto::tonic::trace::v1::Span| {
            spans.iter().find(|span| span.span_id == child.parent_span_id && span.trace_id == child.trace_id)
        };
        let lineage: Vec<_> = std::iter::successors(cleanup, parent).collect();
        if lineage.last().is_some_and(|root| root.parent_span_id.is_empty()) {
            assert!(
                lineage
                    .iter()
                    .all(|span| span.trace_id.len() == 16 && span.start_time_unix_nano <= span.end_time_unix_nano)
            );
            break lineage.iter().rev().map(|span| span.name.split(' ').nth(1).unwrap().to_owned()).collect::<Vec<_>>();
        }
    };
    assert_eq!(lineage, ["ACCEPT", "launch", "RunTask", "Prepared", "Launch", "Destroy", "isolators", "Cleanup"]);
}

#[tokio::test]
async fn an_absent_collector_costs_only_spans_which_are_counted() {
    let cluster = Cluster::with(|daemon| _ = daemon.env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1"));
    run_task(&cluster, "t");
    let dropped = async || cluster.master.json("/metrics/snapshot").await["mesolith/otlp_spans_dropped"].as_f64();
    assert!(until(async || dropped().await.filter(|count| *count > 0.0)).await >= 1.0);
}
