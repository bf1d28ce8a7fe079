//! A real node, with its flight recorder and its exporter.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use clap::Parser;
use process::Node;
use process::recorder::{Recorder, Settings};
use process::time::{self, Clock};
use protocol::duration;
use rand::TryRng;

use super::{DaemonError, cannot};
use crate::trace::otlp::{Collector, Export};
use crate::trace::{Instruments, Query, is_routine};

/// What a panic writes out, and into which folder.
static LAST_WORDS: Mutex<Vec<(Instruments, PathBuf)>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Parser)]
#[command(rename_all = "snake_case", next_help_heading = "Tracing")]
pub struct TraceFlags {
    /// How many spans the flight recorder keeps, at about 200 bytes each; 0 turns it off
    #[arg(long, value_name = "SPANS", default_value_t = 32_768, value_parser = clap::value_parser!(u32).range(..=1 << 24))]
    trace_buffer: u32,
    /// Log a message that waits, or takes to handle, longer than this
    #[arg(long, value_name = "DURATION", default_value = "500ms", value_parser = duration::parse)]
    slow_message_threshold: Duration,
}

impl Default for TraceFlags {
    fn default() -> Self {
        Self::parse_from(["defaults"])
    }
}

pub struct Instrumented {
    pub node: Node,
    pub instruments: Instruments,
}

impl Instrumented {
    pub fn new(name: &str, flags: TraceFlags) -> Result<Self, DaemonError> {
        let mut seed = [0; 32];
        rand::rngs::SysRng.try_fill_bytes(&mut seed).map_err(io::Error::other).map_err(cannot("get random numbers"))?;
        let node = Node::new(name, Clock::System, seed);
        let recorder = Recorder::attach(
            &node,
            Settings { capacity: flags.trace_buffer as usize, slow: flags.slow_message_threshold, is_routine },
        );
        let collector = Collector::from_environment().inspect_err(|error| tracing::error!("{error}")).ok().flatten();
        let export = collector.map(|collector| Export::start(&node, collector));
        Ok(Self { instruments: Instruments { daemon: name.to_owned(), recorder, export }, node })
    }

    pub fn record_a_panic_in(&self, folder: &Path) {
        LAST_WORDS.lock().unwrap_or_else(PoisonError::into_inner).push((self.instruments.clone(), folder.to_owned()));
    }
}

/// For a daemon that is about to stop.
pub async fn flush_spans(instruments: &Instruments) {
    if let Some(export) = &instruments.export {
        let _ = time::within(Duration::from_secs(2), export.flush()).await;
    }
}

/// Called by the panic hook.
pub fn write_last_words() {
    let Ok(daemons) = LAST_WORDS.try_lock() else { return };
    for (instruments, folder) in daemons.iter().filter(|(instruments, _)| instruments.recorder.is_free()) {
        let path = folder.join(format!("panic-{}-{}.json", instruments.daemon, Clock::System.now().0.as_secs()));
        let written = serde_json::to_vec(&instruments.recording(Query::default())())
            .map_err(io::Error::from)
            .and_then(|json| std::fs::write(&path, json));
        match written {
            Ok(()) => eprintln!("The flight recorder's spans are in {}", path.display()),
            Err(error) => eprintln!("The flight recorder's spans could not be written to {}: {error}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use process::{Handle, message};

    use super::*;
    use crate::trace::Recording;

    struct Fragile;
    struct Tap;
    struct Smash;
    message!(Tap);
    message!(Smash);

    impl Handle<Tap> for Fragile {
        fn handle(&mut self, _: Tap) {}
    }

    impl Handle<Smash> for Fragile {
        fn handle(&mut self, _: Smash) {
            panic!("smashed");
        }
    }

    #[test]
    fn the_first_format_is_read() {
        let recording: Recording = serde_json::from_str(include_str!("../../tests/formats/panic-1.json")).unwrap();
        assert_eq!((recording.format, recording.spans[0].name.as_str()), (1, "ACCEPT"));
    }

    /// A panic aborts, so the daemon is this test run again in a process of its own.
    #[test]
    fn a_panic_leaves_the_ring_in_the_work_dir() {
        const WORK_DIR: &str = "MESOLITH_TEST_WORK_DIR";
        if let Some(folder) = std::env::var_os(WORK_DIR) {
            let _: Result<(), DaemonError> = crate::daemon::run(async {
                let daemon = Instrumented::new("test", TraceFlags { trace_buffer: 2, ..TraceFlags::default() })?;
                daemon.record_a_panic_in(folder.as_ref());
                let actor = daemon.node.spawn("fragile", |_| Fragile);
                (0..5).for_each(|_| actor.tell(Tap));
                actor.ask(Smash).await.or(Ok(()))
            });
            return;
        }
        let folder = tempfile::tempdir().unwrap();
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("a_panic_leaves_the_ring").env(WORK_DIR, folder.path()).output().unwrap();
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&output.status), Some(6));
        let file = std::fs::read(folder.path().read_dir().unwrap().next().unwrap().unwrap().path()).unwrap();
        let recording: Recording = serde_json::from_slice(&file).unwrap();
        assert_eq!((recording.dropped, recording.spans.len(), recording.spans[1].name.as_str()), (3, 2, "Tap"));
    }
}
