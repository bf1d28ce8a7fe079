//! The soak: real daemons under churn, kills and restarts. It fails unless they end flat and leave nothing behind.
//!
//! A restart would hide a leak of memory. So every daemon is struck in the first sixth of the run, and after that only
//! one agent, while the others are measured.

#![allow(clippy::disallowed_methods, reason = "this is a test, on the real clock")]

mod churn;
mod gauges;
mod leftovers;
mod site;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use nix::sys::signal::Signal;
use protocol::duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until};

use self::churn::Churn;
use self::gauges::Gauges;
use self::site::{Site, UNREACHABLE_AFTER};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const BETWEEN_STRIKES: Duration = Duration::from_secs(10);
const BETWEEN_SAMPLES: Duration = Duration::from_secs(2);
/// The agents' histories fill with this many frameworks, and memory may grow until they have.
const HISTORY: usize = 50;

/// Run a master and three agents under churn, kills and restarts, and check that nothing grows or leaks
///
/// As root, one agent has Linux isolation.
#[derive(Parser)]
#[command(name = "soak")]
struct Args {
    /// The mesolith binary
    binary: PathBuf,
    /// How long the churn lasts. A short run looks only for leaks
    #[arg(long, default_value = "30mins", value_parser = duration::parse_positive)]
    duration: Duration,
    /// About how many tasks or groups are launched a second
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=200))]
    rate: u32,
    /// Write every sample to this file, as CSV
    #[arg(long)]
    samples: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(&Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("soak: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: &Args) -> Result {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let site = Site::start(&args.binary)?;
    println!("The daemons' logs and work dirs are in {}, which stays if the soak fails.", site.folder.display());
    let mut exits = signal(SignalKind::child())?;
    let reap = async {
        while exits.recv().await.is_some() {
            site.reap_orphans();
        }
    };
    tokio::select! {
        outcome = soak(&site, args) => outcome?,
        () = reap => return Err("signals have stopped".into()),
        _ = interrupt.recv() => return Err("interrupted".into()),
        _ = terminate.recv() => return Err("terminated".into()),
    }
    Ok(site.remove()?)
}

async fn soak(site: &Site, args: &Args) -> Result {
    let start = Instant::now();
    let (calm, halfway, end) = (start + args.duration / 6, start + args.duration / 2, start + args.duration);
    let (churn, mut gauges) = (Churn::new(site, args.rate, end)?, Gauges::new(args.samples.as_deref())?);
    let warm_up = async {
        sleep_until(calm).await;
        let forgotten = churn.frameworks();
        sleep_until(halfway).await;
        Result::Ok(churn.frameworks() - forgotten > HISTORY)
    };
    let measure = async {
        while Instant::now() < end {
            sleep(BETWEEN_SAMPLES).await;
            gauges.sample(site, start.elapsed())?;
        }
        Result::Ok(())
    };
    let (strikes, (), (), is_warm) = futures::try_join!(strike(site, calm, end), churn.run(), measure, warm_up)?;
    println!("{}; {strikes} restarts.", churn.summary());

    let mut faults = churn.gaps();
    if is_warm {
        faults.extend(gauges.judge(args.duration));
    } else {
        println!("Growth is not judged: the histories were not full halfway through.");
    }
    faults.extend(leftovers::once_settled(site).await);
    if !faults.is_empty() {
        return Err(format!("it failed:\n  {}", faults.join("\n  ")).into());
    }
    println!("Nothing {}leaked.", if is_warm { "grew or " } else { "" });
    Ok(())
}

/// Returns how many daemons it has restarted.
async fn strike(site: &Site, calm: Instant, end: Instant) -> Result<usize> {
    // In a short run, too, every daemon has its turn.
    let early_pause = (BETWEEN_STRIKES / 2).min((calm - Instant::now()) / 8);
    let mut strikes = 0;
    loop {
        sleep_until(end.min(Instant::now() + if Instant::now() < calm { early_pause } else { BETWEEN_STRIKES })).await;
        if Instant::now() >= end {
            return Ok(strikes);
        }
        let victims: Vec<_> = site.daemons().filter(|daemon| daemon.is_restless || Instant::now() < calm).collect();
        let victim = victims[strikes % victims.len()];
        // Neither period shares a factor with the number of daemons, so that each meets every combination.
        victim.stop(if strikes % 3 == 2 { Signal::SIGTERM } else { Signal::SIGKILL }).await?;
        sleep(if strikes % 5 == 4 { UNREACHABLE_AFTER * 2 } else { Duration::from_millis(200) }).await;
        victim.start()?;
        strikes += 1;
    }
}
