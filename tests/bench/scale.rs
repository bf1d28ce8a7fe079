//! What a large cluster costs its master: hollow agents register and idle, frameworks fill them with tasks and then
//! decline offers, an operator reads the state, and the master fails over.
//!
//! The arguments are the numbers of agents, frameworks and tasks. By default they are 2000, 50 and 50000.

#![allow(clippy::unwrap_used, clippy::disallowed_methods, reason = "this is a benchmark, on the real clock")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../end_to_end/rig.rs"]
mod rig;

use std::cell::Cell;
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use futures::future::join_all;
use mesolith::client::v1::master::{Call, call};
use mesolith::client::{Budget, Client, Event, Scheduler, shell_task, v1};
use prost::Message;
use tokio::time::sleep;

use self::rig::{Daemon, Process, http, mesolith, user};

/// Two rounds of pings.
const IDLE: Duration = Duration::from_secs(30);
const DECLINES_PER_AGENT: usize = 10;
const PROTOBUF: &str = "application/x-protobuf";

struct Master(Daemon);

impl Master {
    fn process(&self) -> procfs::process::Process {
        procfs::process::Process::new(self.0.pid().cast_signed()).unwrap()
    }

    fn cpu_seconds(&self) -> f64 {
        let stat = self.process().stat().unwrap();
        (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64
    }

    async fn quiet(&self) {
        let mut before = f64::NAN;
        while std::mem::replace(&mut before, self.cpu_seconds()) != before {
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// The master's CPU seconds from now until it is quiet after `work`.
    async fn cost_of(&self, work: impl Future) -> f64 {
        self.quiet().await;
        let before = self.cpu_seconds();
        work.await;
        self.quiet().await;
        self.cpu_seconds() - before
    }

    /// Asking costs the master something, so it is asked only when it is quiet.
    async fn holds(&self, agents: usize, tasks: usize) {
        loop {
            self.quiet().await;
            let metrics = self.0.json("/metrics/snapshot").await;
            if metrics["master/slaves_active"] == agents as f64 && metrics["master/tasks_running"] == tasks as f64 {
                return;
            }
        }
    }

    fn report_memory(&self, when: &str) {
        let status = self.process().status().unwrap();
        println!("memory {when}: {} MiB, at the peak {} MiB", status.vmrss.unwrap() >> 10, status.vmhwm.unwrap() >> 10);
    }
}

/// Returns once all of its `tasks` are running.
async fn launch(client: &Client, number: usize, tasks: usize) -> Scheduler {
    #[expect(deprecated, reason = "one role is enough")]
    let info = v1::FrameworkInfo {
        user: user(),
        role: Some(format!("role{number}")),
        failover_timeout: Some(3600.0),
        ..Default::default()
    };
    let (mut scheduler, mut unlaunched, mut running) = (client.subscribe(info).await.unwrap(), 0..tasks, 0);
    while running < tasks {
        match scheduler.next_event().await.unwrap() {
            Event::Offers(offers) => fill(&scheduler, offers, &mut unlaunched).await,
            Event::Update(status) => {
                assert_eq!(status.state(), v1::TaskState::TaskRunning, "{}", status.message());
                scheduler.acknowledge(&status).await.unwrap();
                running += 1;
            }
            _ => {}
        }
    }
    scheduler
}

async fn fill(scheduler: &Scheduler, offers: Vec<v1::Offer>, unlaunched: &mut std::ops::Range<usize>) {
    let mut unused = Vec::new();
    for offer in offers {
        let mut budget = Budget::of(&offer);
        let room = std::iter::from_fn(|| budget.take(&[("cpus", 1.0), ("mem", 128.0)]));
        let task = |(resources, number)| shell_task(format!("task-{number}"), &offer, resources, "sleep 3600");
        let tasks: Vec<_> = room.zip(&mut *unlaunched).map(task).collect();
        if tasks.is_empty() {
            unused.push(offer.id);
        } else {
            scheduler.launch(&offer, tasks).await.unwrap();
        }
    }
    if unlaunched.start == unlaunched.end {
        scheduler.suppress().await.unwrap();
    }
    scheduler.decline(unused, Duration::ZERO).await.unwrap();
}

/// Declines every offer, for ever.
async fn decline(scheduler: &mut Scheduler, declined: &Cell<usize>) {
    scheduler.revive().await.unwrap();
    loop {
        if let Event::Offers(offers) = scheduler.next_event().await.unwrap() {
            let ids: Vec<_> = offers.into_iter().map(|offer| offer.id).collect();
            let count = ids.len();
            scheduler.decline(ids, Duration::ZERO).await.unwrap();
            declined.update(|sum| sum + count);
        }
    }
}

async fn report_read(master: &Master, what: &str, request: reqwest::RequestBuilder) {
    let mut bytes = 0;
    let read = async {
        let mut response = request.send().await.unwrap().error_for_status().unwrap();
        while let Some(chunk) = response.chunk().await.unwrap() {
            bytes += chunk.len();
        }
    };
    let cpu = master.cost_of(read).await;
    println!("{what}, {} MiB: {cpu:.2} CPU seconds", bytes >> 20);
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut numbers = std::env::args().filter_map(|word| word.parse::<usize>().ok());
    let [agents, frameworks, tasks] = [2000, 50, 50_000].map(|default| numbers.next().unwrap_or(default));
    // The port stays ours on another loopback address.
    let (folder, reserved) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.2:0").unwrap());
    let port = reserved.local_addr().unwrap().port();
    let (address, port) = (format!("127.0.0.1:{port}"), format!("--port={port}"));
    let start = || {
        let mut master = mesolith();
        master.args(["master", "--ip=127.0.0.1", &port, "--logging_level=ERROR", "--no-publish_per_framework_metrics"]);
        let mut process = Process(master.arg("--work_dir").arg(folder.path()).spawn().unwrap());
        while TcpStream::connect(&address).is_err() {
            assert!(process.0.try_wait().unwrap().is_none(), "the master did not start");
            std::thread::sleep(Duration::from_millis(10));
        }
        Master(Daemon { process, address: address.clone() })
    };
    let (master, room) = (start(), tasks.div_ceil(agents));

    // Half a CPU stays free on a full agent, so that it is still offered.
    let resources = format!("--resources=cpus:{room}.5;mem:{};disk:1048576;ports:[31000-32000]", 1024 * (room + 1));
    let flags = ["hollow-agents", &format!("--count={agents}"), &resources, "--master", &master.0.address];
    let before = master.cpu_seconds();
    let _fleet = Process(mesolith().args(flags).spawn().unwrap());
    master.holds(agents, 0).await;
    println!("{agents} agents register: {:.2} CPU seconds", master.cpu_seconds() - before);
    println!(
        "they idle: {:.2}% of a core",
        100.0 * master.cost_of(async { sleep(IDLE).await }).await / IDLE.as_secs_f64()
    );

    let (client, mut schedulers) = (Client::new(&master.0.address).unwrap(), Vec::new());
    let launches = (0..frameworks).map(|number| launch(&client, number, (tasks + number) / frameworks));
    let cpu = master.cost_of(async { schedulers = join_all(launches).await }).await;
    println!("{frameworks} frameworks launch {tasks} tasks: {cpu:.2} CPU seconds");

    let (declined, before) = (Cell::new(0), master.cpu_seconds());
    let enough = async {
        while declined.get() < DECLINES_PER_AGENT * agents {
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        biased;
        () = enough => {}
        _ = join_all(schedulers.iter_mut().map(|scheduler| decline(scheduler, &declined))) => {}
    }
    println!("an offer is made and declined: {:.1} µs", 1e6 * (master.cpu_seconds() - before) / declined.get() as f64);
    master.report_memory("with all tasks running");

    let (url, get_state) = (format!("http://{}", master.0.address), Some(call::Type::GetState.into()));
    report_read(&master, "/state", http().get(format!("{url}/state"))).await;
    let call = http().post(format!("{url}/api/v1")).header("Content-Type", PROTOBUF).header("Accept", PROTOBUF);
    report_read(&master, "GET_STATE", call.body(Call { r#type: get_state, ..Call::default() }.encode_to_vec())).await;
    master.report_memory("after those");

    let killed = Instant::now();
    drop((master, schedulers));
    let master = start();
    master.holds(agents, tasks).await;
    println!("failover: {:.1?}, and {:.2} CPU seconds", killed.elapsed(), master.cpu_seconds());
    master.report_memory("after it");
}
