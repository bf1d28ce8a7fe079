//! Where the log goes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use tracing::Level;

use super::{DaemonError, cannot};

pub struct Logging {
    pub level: Level,
    pub to_stderr: bool,
    pub file: Option<PathBuf>,
}

impl Logging {
    /// For commands whose output is their own.
    pub const ERRORS_ONLY: Self = Self { level: Level::ERROR, to_stderr: true, file: None };

    pub fn start(self) -> Result<(), DaemonError> {
        let open = |path: PathBuf| {
            let opened = path
                .parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| File::options().append(true).create(true).open(&path));
            opened.map_err(cannot(format!("write the log to {}", path.display())))
        };
        let sink = std::sync::Arc::new(Sink { to_stderr: self.to_stderr, file: self.file.map(open).transpose()? });
        tracing_subscriber::fmt().with_max_level(self.level).with_target(false).with_writer(sink).init();
        Ok(())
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
