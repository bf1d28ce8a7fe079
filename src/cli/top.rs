//! `mesolith top`.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use process::time;
use protocol::duration;

use super::{Failure, MasterAddress};
use crate::daemon;
use crate::text::{columns, print_line, printable};
use crate::trace::brief;
use crate::trace::load::{Sample, Totals};

const COSTLIEST: usize = 10;

/// Watch a daemon's actors: their mailboxes, their load and their costliest messages
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith top --master 10.0.0.1:5050
  mesolith top 10.0.0.7:5051 --json")]
pub struct Args {
    /// The master or agent to watch [default: the master]
    #[arg(value_name = "HOST:PORT")]
    daemon: Option<String>,
    /// The time that each sample covers
    #[arg(long, value_name = "DURATION", default_value = "1secs", value_parser = duration::parse_positive)]
    interval: Duration,
    /// Print one sample as JSON, and exit
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    master: MasterAddress,
}

pub fn main(args: &Args) -> Result<ExitCode, Failure> {
    daemon::run(async {
        let address = args.daemon.as_ref().unwrap_or(&args.master.master);
        let (daemon, address) = (args.master.login.to(address)?, &registrar::zookeeper::redact(address));
        let totals = async || daemon.get_json::<Totals>(None, "/mesolith/actors", &[]).await;
        let mut before = totals().await?;
        if args.json || !std::io::stdout().is_terminal() {
            time::sleep(args.interval).await;
            let sample = Sample::between(&before, &totals().await?);
            print_line(if args.json { serde_json::to_string(&sample)? } else { screen(address, &sample) })?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut text = screen(address, &Sample::between(&before, &before));
        loop {
            // Home, each line over the old one, and then whatever was below: clearing first would flicker.
            write!(std::io::stdout(), "\x1b[H{}\x1b[K\n\x1b[J", text.replace('\n', "\x1b[K\n"))?;
            std::io::stdout().flush()?;
            time::sleep(args.interval).await;
            text = match totals().await {
                Ok(now) => screen(address, &Sample::between(&std::mem::replace(&mut before, now), &before)),
                Err(error) => printable(&error.to_string()),
            };
        }
    })
}

fn screen(address: &str, Sample { daemon, counters, actors, messages, .. }: &Sample) -> String {
    let counters: String =
        counters.iter().map(|(name, count)| format!(", {}: {count}", name.replace('_', " "))).collect();
    let (rate, share) = (|rate: f64| format!("{rate:>10.0}"), |share: f64| format!("{:>5.1}%", share * 100.0));
    let actors = actors.iter().map(|actor| {
        let wait = actor.p99_wait_us.map_or("-".to_owned(), |wait| format!("< {}", brief(wait as f64 * 1e3)));
        vec![
            actor.name.clone(),
            format!("{:>7}", actor.mailbox),
            rate(actor.messages_per_second),
            share(actor.busy),
            wait,
        ]
    });
    let messages = messages.iter().take(COSTLIEST).map(|message| {
        vec![
            message.name.clone(),
            message.actor.clone(),
            rate(message.per_second),
            share(message.busy),
            brief(message.mean_handler_us * 1e3),
        ]
    });
    let head = |names: [&str; 5]| std::iter::once(names.map(str::to_owned).to_vec());
    let actors = columns(head(["ACTOR", "MAILBOX", "MESSAGES/S", "  BUSY", "P99 WAIT"]).chain(actors));
    let messages = columns(head(["MESSAGE", "ACTOR", "MESSAGES/S", "  BUSY", "EACH"]).chain(messages));
    format!("{}\n\n{actors}\n{}", printable(&format!("{daemon} at {address}{counters}")), messages.trim_end())
}
