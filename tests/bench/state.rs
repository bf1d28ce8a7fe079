//! Times `/state` on a master with 100,000 running tasks, `/health` meanwhile, and then the web UI's views.
//! An argument sets the number of agents.

#![allow(clippy::unwrap_used, clippy::disallowed_methods, reason = "this is a benchmark, on the real clock")]

#[path = "../end_to_end/hollow.rs"]
mod hollow;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../end_to_end/rig.rs"]
mod rig;

use std::io::{self, BufReader, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

const ROUNDS: usize = 15;

/// How long it takes until the last byte is there, and how many there are.
fn get(address: &str, path: &str, buffer: usize) -> (Duration, u64) {
    let (began, mut stream) = (Instant::now(), TcpStream::connect(address).unwrap());
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n").as_bytes()).unwrap();
    let bytes = io::copy(&mut BufReader::with_capacity(buffer, stream), &mut io::sink()).unwrap();
    (began.elapsed(), bytes)
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100];
    println!("{what}: median {:.1?}, p99 {:.1?}, worst {:.1?} of {}", at(50), at(99), at(100), times.len());
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let agents = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1000);
    let master = hollow::crowded_master(agents).await;
    let (address, mut health) = (master.address.clone(), Vec::new());
    let states = std::thread::spawn(move || Vec::from_iter((0..ROUNDS).map(|_| get(&address, "/state", 1 << 20))));
    while !states.is_finished() {
        health.push(get(&master.address, "/health", 1024).0);
        std::thread::sleep(Duration::from_millis(2));
    }
    let (times, sizes): (_, Vec<_>) = states.join().unwrap().into_iter().unzip();
    report(&format!("/state of {} tasks, {} MiB", agents * hollow::TASKS_PER_AGENT, sizes[0] >> 20), times);
    report("/health meanwhile", health);
    for view in ["overview", "agents", "tasks", "tasks?search=host7+task&sort=id&offset=5000"] {
        let path = format!("/mesolith/view/{view}");
        report(&path, Vec::from_iter((0..ROUNDS).map(|_| get(&master.address, &path, 1 << 16).0)));
    }
}
