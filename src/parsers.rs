//! Every parser of our own, with what must hold for any input. Seeded mutation runs these in the tests, and
//! `tests/fuzz/run` under coverage-guided fuzzing.

use std::sync::Arc;

use bytes::BytesMut;
use futures::FutureExt;
use process::encoding;
use process::link::{Link, Parcel, transport};
use protocol::link::{ToAgent, ToMaster};
use protocol::resources::{Format, parse_list};
use protocol::wire::{Encoding, Shaped, recordio};
use protocol::{Framework, Resources, Role, Task, v1};
use tokio::io::BufReader;
use tokio_util::codec::Decoder;

use crate::libprocess;
use crate::sim::workload::{Workload, parse_nodes};

/// A parser under test.
pub struct Parser {
    /// How `tests/fuzz/run` names it.
    pub name: &'static str,
    /// Good inputs to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
    /// Returns whether the input was accepted, and panics if a property fails.
    pub check: fn(&[u8]) -> bool,
}

/// All of them.
pub const PARSERS: [Parser; 7] = [
    Parser { name: "resources", samples: || texts(&RESOURCES), check: resources },
    Parser { name: "recordio", samples: || texts(&["5\nhello0\n2\n\n\n"]), check: records },
    Parser { name: "json", samples: || texts(&CALLS).into_iter().flat_map(in_both_encodings).collect(), check: calls },
    Parser { name: "link", samples: link_samples, check: link },
    Parser { name: "checkpoints", samples: || vec![[b"runs/c\n", RUN].concat()], check: checkpoints },
    Parser { name: "workloads", samples: || texts(&WORKLOADS), check: workloads },
    Parser { name: "libprocess", samples: || texts(&[MESSAGE]), check: messages },
];

const RESOURCES: [&str; 2] = [
    "cpus:1.5;mem(a/b):64;ports:[1-5,9-9];disks:{a,b}",
    r#"[{"name":"disk","type":"SCALAR","scalar":{"value":1},"role":"a","disk":{"source":{"type":"PATH","path":{"root":"/"}}}}]"#,
];
const CALLS: [&str; 2] = [
    r#"{"type":"SUBSCRIBE","subscribe":{"framework_info":{"user":"u","name":"é","roles":["a"],"checkpoint":"true","failover_timeout":1e3}}}"#,
    r#"{"type":"ACCEPT","accept":{"operations":[{"type":"LAUNCH","launch":{"task_infos":[{"name":"n","task_id":{"value":"t"},
    "agent_id":{"value":"a"},"data":"AA==","limits":{"cpus":{"value":"Infinity"}},"max_completion_time":{"nanoseconds":"-7"}}]}}]}}"#,
];
const WORKLOADS: [&str; 4] = [
    "submit,duration,cpus,mem,gpus,role\n0,10,1,32,0.5,a\n1.5,,2,,,\n",
    "; MaxProcs: 8\n1 0 -1 10 4 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1\n",
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,creation_time,deletion_time,scheduled_time\np,500,64,1,250,A|B,LS,0,9,1\n",
    "name,cpus,mem,gpus,model,count\nn,8,1024,1,A,3\n",
];
const MESSAGE: &str = "POST /slave%281%29/m HTTP/1.1\r\nLibprocess-From: a@127.0.0.1:1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n";
const RUN: &[u8] = include_bytes!("../actors/agent/tests/first-release-run.msgpack");

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

/// What is read survives being stored, and being sent to a framework.
fn resources(input: &[u8]) -> bool {
    let Ok(list) = parse_list(&String::from_utf8_lossy(input), &Role::DEFAULT) else { return false };
    let all: Resources = list.into_iter().collect();
    assert_eq!(encoding::decode::<Resources>(&encoding::encode(&all)).ok().as_ref(), Some(&all));
    assert!(all.contains(&all) && (all.clone() - &all).is_empty());
    assert_eq!(all.to_wire(Format::Endpoint, None).is_empty(), all.is_empty());
    true
}

/// How the bytes are cut into chunks changes nothing.
fn records(input: &[u8]) -> bool {
    let read = |chunk_size: usize| {
        let (mut buffer, mut records) = (BytesMut::new(), Vec::new());
        for chunk in input.chunks(chunk_size) {
            buffer.extend_from_slice(chunk);
            while let Some(record) = recordio::Decoder.decode(&mut buffer).ok()? {
                records.push(record);
            }
        }
        Some(records)
    };
    let whole = read(usize::MAX);
    assert_eq!(whole, read(1));
    whole.is_some_and(|records| !records.is_empty())
}

/// How the bytes are cut into chunks changes nothing, and the accept loop sees a message where the reader does.
fn messages(input: &[u8]) -> bool {
    let read = |chunk_size: usize| {
        let frame = libprocess::frame::read(&mut BufReader::with_capacity(chunk_size, input)).now_or_never()?.ok()?;
        Some((frame.from, frame.to, frame.kind, frame.body.kept.ok()?.0))
    };
    let whole = read(input.len().max(1));
    assert_eq!(whole, read(1));
    whole.is_some_and(|(from, ..)| {
        assert_eq!(libprocess::opens_with_message(input), Some(from.is_some()));
        from.is_some()
    })
}

fn in_both_encodings(json: Vec<u8>) -> [Vec<u8>; 2] {
    let call: v1::scheduler::Call = Encoding::Json.decode(&json).expect("it is a sample");
    [json, Encoding::Protobuf.encode(&call)]
}

/// What is accepted in either encoding is written as JSON that reads back as the same.
fn calls(input: &[u8]) -> bool {
    fn check<M: Shaped>(input: &[u8]) -> bool {
        let read = [Encoding::Json, Encoding::Protobuf].map(|encoding| {
            encoding.weigh::<M>(input);
            encoding.decode::<M>(input).ok()
        });
        for json in read.iter().flatten().map(|message| Encoding::Json.encode(message)) {
            let again: M = Encoding::Json.decode(&json).expect("we can read what we wrote");
            assert_eq!(String::from_utf8(Encoding::Json.encode(&again)), String::from_utf8(json));
        }
        read.iter().any(Option::is_some)
    }
    check::<v1::scheduler::Call>(input) | check::<v1::master::Call>(input) | check::<v1::agent::Call>(input)
}

fn link_samples() -> Vec<Vec<u8>> {
    #[derive(serde::Deserialize)]
    struct Run {
        framework: Arc<Framework>,
        task: Task,
    }
    #[derive(serde::Serialize)]
    enum Frame<M> {
        Open(u32),
        Carry(u32, Parcel<M>),
    }
    fn carrying<M: serde::Serialize>(message: M) -> Vec<u8> {
        let frames = [Frame::Open(7), Frame::Carry(7, Parcel { cause: None, message })].map(|it| encoding::encode(&it));
        frames.iter().flat_map(|frame| [&frame.len().to_be_bytes()[size_of::<usize>() - 4..], frame].concat()).collect()
    }
    let Run { framework, task } = encoding::decode(RUN).expect("it is a sample");
    let status = Box::new(v1::TaskStatus { task_id: task.id.clone(), ..Default::default() });
    let framework_id = framework.id.clone();
    vec![
        carrying(ToMaster::Withheld(task.resources.clone())),
        carrying(ToMaster::Update { framework_id: framework_id.clone(), status }),
        carrying(ToAgent::Kill { framework_id, task_id: task.id, grace: Some(std::time::Duration::from_secs(1)) }),
        carrying(ToAgent::FrameworkUpdated(framework)),
    ]
}

/// Each message that gets through, in either direction, can be passed on.
fn link(input: &[u8]) -> bool {
    fn check<M: serde::Serialize + serde::de::DeserializeOwned>(input: &[u8]) -> bool {
        let mut links = Vec::<Link<(), M>>::new();
        transport::accept(tokio::io::join(input, tokio::io::sink()), |link| links.push(link)).now_or_never();
        let parcels = links.iter_mut().filter_map(|link| link.inbox.next().now_or_never()?);
        parcels.inspect(|parcel| assert!(encoding::decode::<Parcel<M>>(&encoding::encode(parcel)).is_ok())).count() > 0
    }
    // A channel that is opened twice is closed, and writing that needs a clock.
    thread_local!(static RUNTIME: tokio::runtime::Runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().build().expect("it has no resources"));
    RUNTIME.with(|runtime| {
        let _clock = runtime.enter();
        check::<ToMaster>(input) | check::<ToAgent>(input)
    })
}

/// The input is a key, a line break and a record. A damaged record costs only itself.
fn checkpoints(input: &[u8]) -> bool {
    assert!(crate::daemon::write_ahead::replay(input, b"salt").len() <= input.len());
    let Some(end) = input.iter().position(|byte| *byte == b'\n') else { return false };
    let (key, record) = (String::from_utf8_lossy(&input[..end]).into_owned(), input[end + 1..].to_vec());
    let Ok(saved) = agent::Saved::read(&[(key, record), ("runs/sound".to_owned(), RUN.to_vec())].into()) else {
        return false;
    };
    assert!(!saved.runs.is_empty());
    for run in &saved.runs {
        assert_eq!(run.task.to_wire().task_id, run.task.id);
        assert!(run.task.resources.contains(&run.task.resources));
    }
    saved.damaged.is_empty()
}

/// A job that is read can be simulated.
fn workloads(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let jobs = Workload::parse(&text).map(|workload| workload.jobs);
    for job in jobs.iter().flatten() {
        assert!(!job.needs.is_empty() && job.submit.max(job.duration) < process::time::FOREVER);
    }
    jobs.is_ok() | parse_nodes(&text).is_ok()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::sim::Random;

    fn mutate(input: &mut Vec<u8>, random: &mut Random) {
        let [at, from] = [(); 2].map(|()| random.random_range(0..input.len()));
        match random.random_range(0..4) {
            0 => input[at] = random.random(),
            1 => input[at] = input[from],
            2 => drop(input.remove(at)),
            _ => drop(input.splice(at..at, input[from..].iter().take(12).copied().collect::<Vec<_>>())),
        }
    }

    #[test]
    fn every_parser_takes_its_samples_and_survives_their_mutants() {
        let mut random = Random::seed_from_u64(1);
        for Parser { name, samples, check } in PARSERS {
            for sample in samples() {
                assert!(check(&sample), "{name}: {}", sample.escape_ascii());
                for _ in 0..400 {
                    let mut mutant = sample.clone();
                    (0..random.random_range(1..5)).for_each(|_| mutate(&mut mutant, &mut random));
                    assert!(std::panic::catch_unwind(|| check(&mutant)).is_ok(), "{name}: {}", mutant.escape_ascii());
                }
            }
        }
    }
}
