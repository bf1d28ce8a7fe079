use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;

use futures::{FutureExt, StreamExt};
use process::encoding::encode;
use process::store::{Batch, Records};
use process::testing::{advance, run_virtual};
use process::time::{self, Instant};
use process::{Guard, spawn};
use protocol::v1;

use super::layout::Layout;
use super::session::{Readers, Write};
use super::simulated::Servers;
use super::*;
use crate::{AgentEntry, Registry, Standing};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const SETTINGS: Settings = Settings { fetch_timeout: Duration::from_secs(60), keeps_registry: true };
const OPERATOR: usize = 99;

fn with_servers(test: impl AsyncFnOnce(Servers)) {
    run_virtual(async {
        let (servers, work) = Servers::new(Duration::from_millis(1), SESSION_TIMEOUT);
        let _running = spawn(work);
        time::within(HOUR, test(servers)).await.unwrap();
    });
}

fn info(peer: usize) -> v1::MasterInfo {
    v1::MasterInfo { id: format!("m{peer}"), ..Default::default() }
}

/// Dropping it is a crash.
struct Master {
    candidate: Rc<Candidate>,
    registry: Rc<RefCell<Option<Registry>>>,
    end: Rc<Cell<Option<Error>>>,
    _life: Guard,
}

impl Master {
    async fn start(servers: &Servers, peer: usize) -> Self {
        let candidate = Rc::new(Candidate::new(servers.peer(peer), SETTINGS));
        let (registry, end) = (Rc::new(RefCell::new(None)), Rc::new(Cell::new(None)));
        let (this, read, ended) = (candidate.clone(), registry.clone(), end.clone());
        let life = spawn(async move {
            read.replace(Some(this.win(&info(peer)).await.unwrap().registry));
            ended.set(Some(this.hold().await));
        });
        advance(SECOND).await;
        Self { candidate, registry, end, _life: life }
    }

    fn leads(&self) -> bool {
        self.candidate.leadership().is_leading()
    }

    /// Returns what it recovered.
    async fn takes_over(&self) -> Records {
        while !self.leads() {
            advance(SECOND / 100).await;
        }
        self.registry.borrow().as_ref().unwrap().records()
    }

    async fn put(&self, records: &Records) -> Result<(), String> {
        let batch: Batch = records.iter().map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
        self.candidate.store().commit(batch.into()).await.map_err(|error| error.to_string())
    }
}

fn agents(numbers: std::ops::Range<usize>, hostname: &str) -> Records {
    let entry = encode(&AgentEntry::Admitted(v1::AgentInfo { hostname: hostname.to_owned(), ..Default::default() }));
    numbers.map(|number| (format!("agents/{number}"), entry.clone())).collect()
}

#[test]
fn the_oldest_leads_and_the_next_takes_over_from_a_crash_when_the_session_ends() {
    with_servers(async |servers| {
        let (first, second) = (Master::start(&servers, 0).await, Master::start(&servers, 1).await);
        let third = Master::start(&servers, 2).await;
        first.put(&agents(0..3, "h")).await.unwrap();
        assert_eq!(second.put(&agents(3..4, "h")).await.unwrap_err(), "only the leader may write the registry");
        assert_eq!(third.candidate.leadership().standing(), Standing::Follower(info(0).into()));
        drop(first);
        let crashed = Instant::now();
        assert_eq!(second.takes_over().await, agents(0..3, "h"));
        assert!(crashed.elapsed() < SESSION_TIMEOUT * 13 / 10);
        advance(SECOND).await;
        assert_eq!(third.candidate.leadership().standing(), Standing::Follower(info(1).into()));
    });
}

#[test]
fn a_leader_that_does_not_know_of_its_end_is_waited_out_and_writes_nothing() {
    with_servers(async |servers| {
        let (first, second) = (Master::start(&servers, 0).await, Master::start(&servers, 1).await);
        servers.cut_off(0, time::deadline(HOUR));
        servers.expire(0);
        advance(SESSION_TIMEOUT / 2).await;
        assert!(first.leads() && !second.leads());
        second.takes_over().await;
        assert!(!first.leads() && matches!(first.end.take(), Some(Error::Lapsed(_))));
        servers.heal();
        assert!(first.put(&agents(0..1, "h")).await.is_err());
        assert!(servers.peer(OPERATOR).export().await.unwrap().is_empty());
    });
}

#[test]
fn a_successor_that_an_outage_interrupts_does_not_wait_behind_its_own_old_znode() {
    with_servers(async |servers| {
        let (_first, second) = (Master::start(&servers, 0).await, Master::start(&servers, 1).await);
        servers.cut_off(0, time::deadline(HOUR));
        servers.expire(0);
        advance(SESSION_TIMEOUT / 2).await;
        servers.go_down(time::deadline(6 * SESSION_TIMEOUT));
        advance(10 * SESSION_TIMEOUT).await;
        assert!(second.leads());
    });
}

#[test]
fn a_leader_whose_znode_is_deleted_is_fenced_though_its_session_lives() {
    with_servers(async |servers| {
        let (first, second) = (Master::start(&servers, 0).await, Master::start(&servers, 1).await);
        let session = Layout::connect(&servers.peer(OPERATOR)).await.unwrap().session;
        let path = format!("/mesos/{}", session.children("/mesos").await.unwrap()[0]);
        session.transact(vec![Write::Delete { path }]).await.unwrap();
        assert_eq!(first.put(&agents(0..1, "h")).await.unwrap_err(), Error::Deposed.to_string());
        assert!(second.takes_over().await.is_empty());
        assert!(matches!(first.end.take(), Some(Error::Deposed)));
    });
}

#[test]
fn a_leader_that_resigns_is_followed_at_once() {
    with_servers(async |servers| {
        let (first, second) = (Master::start(&servers, 0).await, Master::start(&servers, 1).await);
        first.candidate.resign().await.unwrap();
        advance(SECOND / 10).await;
        assert!(!first.leads() && second.leads());
    });
}

#[test]
fn a_short_outage_changes_nothing_and_followers_outlast_a_long_one() {
    with_servers(async |servers| {
        let (first, second) = (Master::start(&servers, 0).await, Master::start(&servers, 1).await);
        servers.go_down(time::deadline(SESSION_TIMEOUT / 2));
        advance(SESSION_TIMEOUT * 3).await;
        assert!(first.leads());
        servers.go_down(time::deadline(SESSION_TIMEOUT * 10));
        advance(SESSION_TIMEOUT * 9).await;
        assert!(!first.leads() && second.candidate.leadership().standing() == Standing::NoLeader);
        drop(first);
        second.takes_over().await;
    });
}

#[test]
fn fifty_thousand_agents_fit_whether_they_come_at_once_or_one_by_one() {
    with_servers(async |servers| {
        let (first, second) = (Master::start(&servers, 0).await, Master::start(&servers, 1).await);
        let hostname = "h".repeat(250);
        first.put(&agents(0..48_500, &hostname)).await.unwrap();
        for number in 48_500..50_000 {
            first.put(&agents(number..number + 1, &hostname)).await.unwrap();
        }
        first.candidate.resign().await.unwrap();
        assert!(second.takes_over().await == agents(0..50_000, &hostname));
        let layout = Layout::connect(&servers.peer(OPERATOR)).await.unwrap();
        assert!(layout.session.children(&layout.log()).await.unwrap().len() < 600, "a snapshot has replaced the log");
    });
}

/// The batch has three chunks, so that each request and each answer is lost in turn.
#[test]
fn a_batch_that_is_interrupted_is_whole_or_absent_and_can_be_retried() {
    let batch = agents(0..3, &"h".repeat(400_000));
    for (milliseconds, is_retried) in (0..8).flat_map(|milliseconds| [(milliseconds, false), (milliseconds, true)]) {
        with_servers(async |servers| {
            let (first, second) = (Master::start(&servers, 0).await, Master::start(&servers, 1).await);
            let cut = advance(Duration::from_millis(milliseconds)).map(|()| servers.cut_off(0, time::deadline(SECOND)));
            let mut outcome = futures::join!(first.put(&batch), cut).0;
            while is_retried && outcome.is_err() {
                outcome = first.put(&batch).await;
            }
            drop(first);
            let mut expected = second.takes_over().await;
            assert!(expected == batch || (expected.is_empty() && outcome.is_err()), "cut after {milliseconds} ms");
            second.put(&agents(7..8, "h")).await.unwrap();
            expected.extend(agents(7..8, "h"));
            assert!(servers.peer(OPERATOR).export().await.unwrap() == expected);
        });
    }
}

#[test]
fn detection_goes_on_through_an_outage_and_an_expiry() {
    with_servers(async |servers| {
        let mut leaders = pin!(servers.peer(OPERATOR).leaders());
        assert_eq!(leaders.next().await.unwrap().unwrap(), None);
        servers.cut_off(OPERATOR, time::deadline(SESSION_TIMEOUT * 5));
        let _master = Master::start(&servers, 0).await;
        assert!(leaders.next().await.unwrap().is_err());
        while leaders.next().await.unwrap().ok() != Some(Some(info(0))) {}
    });
}

#[test]
fn an_import_needs_the_masters_stopped_and_consent_to_replace() {
    with_servers(async |servers| {
        let (zookeeper, records) = (servers.peer(OPERATOR), agents(0..2, "h"));
        assert!(matches!(zookeeper.export().await, Err(Error::NoRegistry(_))));
        assert!(zookeeper.import(records.clone(), false).await.unwrap());
        assert!(!zookeeper.import(Records::new(), false).await.unwrap());
        let master = Master::start(&servers, 0).await;
        assert_eq!(master.takes_over().await, records);
        assert!(matches!(zookeeper.import(Records::new(), true).await, Err(Error::MastersRunning)));
    });
}

#[test]
fn a_master_in_another_region_does_not_stay() {
    with_servers(async |servers| {
        let stand = async |peer, region| {
            let domain =
                format!(r#"{{"fault_domain": {{"region": {{"name": "{region}"}}, "zone": {{"name": "z"}}}}}}"#);
            let info = v1::MasterInfo { domain: Some(protocol::wire::parse_json(&domain).unwrap()), ..info(peer) };
            Candidate::new(servers.peer(peer), SETTINGS).win(&info).await.map(drop)
        };
        stand(0, "east").await.unwrap();
        assert!(matches!(stand(1, "west").await, Err(Error::OtherRegion { .. })));
    });
}

/// Writes the znodes of the sample, with `edit` applied to the text of each.
async fn plant_sample(servers: &Servers, edit: impl Fn(&str) -> String) -> Layout {
    let layout = Layout::connect(&servers.peer(OPERATOR)).await.unwrap();
    let lines = include_str!("../../../../tests/formats/zookeeper-1.txt").lines();
    let znodes = lines
        .map(|line| line.split_once(' ').unwrap_or((line, "")))
        .map(|(path, text)| (path, edit(text).into_bytes()));
    let chunk =
        ("/mesos/log_replicas/registry/log/7", include_bytes!("../../../../tests/formats/zookeeper-1.chunk").to_vec());
    let create = |(path, data): (&str, _)| Write::Create { path: path.to_owned(), data, readers: Readers::Masters };
    layout.session.transact(znodes.chain([chunk]).map(create).collect()).await.unwrap();
    layout
}

#[test]
fn the_first_format_is_read() {
    with_servers(async |servers| {
        plant_sample(&servers, str::to_owned).await;
        let exported = crate::backup::read(include_str!("../../../../tests/formats/registry-export-1.json")).unwrap();
        assert_eq!(Master::start(&servers, 0).await.takes_over().await, exported.records());
    });
}

#[test]
fn a_backup_can_be_forced_over_a_damaged_registry() {
    for damage in ["\"end\":9", "\"end\":"] {
        with_servers(async |servers| {
            let layout = plant_sample(&servers, |text| text.replace("\"end\":8", damage)).await;
            let (zookeeper, records) = (servers.peer(OPERATOR), agents(0..2, "h"));
            assert!(matches!(zookeeper.import(records.clone(), false).await, Err(Error::Damaged { .. })));
            assert!(zookeeper.import(records.clone(), true).await.unwrap());
            assert_eq!(layout.session.children(&layout.log()).await.unwrap().len(), 1);
            assert_eq!(Master::start(&servers, 0).await.takes_over().await, records);
        });
    }
}

#[test]
fn a_newer_format_is_left_untouched_and_damage_is_named() {
    with_servers(async |servers| {
        let layout = plant_sample(&servers, |text| text.replace("\"format\":1", "\"format\":2")).await;
        let error = Candidate::new(servers.peer(0), SETTINGS).win(&info(0)).await.err().unwrap();
        assert!(error.to_string().contains("has format 2, but this release reads only format 1"));
        assert_eq!(layout.session.read(&layout.root).await.unwrap().version, 0);
        assert_eq!(layout.session.children("/mesos").await.unwrap(), ["log_replicas"]);
    });
    with_servers(async |servers| {
        plant_sample(&servers, |text| text.replace("\"end\":8", "\"end\":9")).await;
        let error = Candidate::new(servers.peer(0), SETTINGS).win(&info(0)).await.err().unwrap();
        assert_eq!(error.to_string(), "/mesos/log_replicas/registry/log/8 in ZooKeeper is damaged: it is missing");
    });
}
