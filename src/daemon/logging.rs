//! Where the log goes, and what its lines look like.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use super::{DaemonError, cannot};
use crate::api::verbosity;

pub struct Logging {
    pub level: Level,
    pub is_json: bool,
    pub to_stderr: bool,
    pub file: Option<PathBuf>,
}

impl Logging {
    /// For commands whose output is their own.
    pub const ERRORS_ONLY: Self = Self { level: Level::ERROR, is_json: false, to_stderr: true, file: None };

    pub fn start(self) -> Result<(), DaemonError> {
        let open = |path: PathBuf| {
            let opened = path
                .parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| File::options().append(true).create(true).open(&path));
            opened.map_err(cannot(format!("write the log to {}", path.display())))
        };
        let sink = std::sync::Arc::new(Sink { to_stderr: self.to_stderr, file: self.file.map(open).transpose()? });
        // An operator can raise the level of our own lines, but not that of the libraries, which may log secrets.
        let is_raised = |target: &str| target.starts_with("mesolith") && verbosity::level() > 0;
        let is_wanted = dynamic_filter_fn(move |line, _| *line.level() <= self.level || is_raised(line.target()));
        tracing_subscriber::fmt()
            .with_max_level(Level::DEBUG)
            .event_format(Line { is_json: self.is_json })
            .with_writer(sink)
            .finish()
            .with(is_wanted)
            .init();
        Ok(())
    }
}

/// One line for each event, with the trace that it belongs to.
struct Line {
    is_json: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Line {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> std::fmt::Result {
        // Its failures reach us as errors, and its other lines have a session's password in them.
        if event.metadata().target().starts_with("zookeeper_client") {
            return Ok(());
        }
        let (mut time, mut message) = (String::new(), String::new());
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        context.format_fields(Writer::new(&mut message), event)?;
        let (level, trace_id) =
            (event.metadata().level().as_str(), process::trace::current().map(|at| at.trace.to_string()));
        if self.is_json {
            return writeln!(
                out,
                "{}",
                serde_json::json!({"timestamp": time, "level": level, "message": message, "trace_id": trace_id})
            );
        }
        let trace = trace_id.map(|id| format!(" trace={id}")).unwrap_or_default();
        writeln!(out, "{time} {level:>5} {}{trace}", crate::text::printable(&message))
    }
}

struct Sink {
    to_stderr: bool,
    file: Option<File>,
}

/// A log that cannot be written must not stop the daemon.
impl Write for &Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.to_stderr {
            let _ = io::stderr().write_all(line);
        }
        self.file.as_ref().map(|mut file| file.write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
