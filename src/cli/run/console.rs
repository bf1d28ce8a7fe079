//! The terminal: progress, and the tasks' output kept clear of it.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::cli::output::Channel;

/// Progress is drawn only if standard error is a terminal.
#[derive(Clone)]
pub struct Console(ProgressBar);

impl Console {
    pub fn new(instances: usize) -> Self {
        let template =
            if instances == 1 { "{spinner} {msg}" } else { "{spinner} {bar:30} {pos}/{len} ended, {msg} ({elapsed})" };
        let bar = ProgressBar::new(instances as u64)
            .with_style(ProgressStyle::with_template(template).expect("the template is valid"));
        bar.set_message("waiting for an offer");
        bar.enable_steady_tick(Duration::from_millis(100));
        Self(bar)
    }

    pub fn show(&self, waiting: usize, running: usize, ended: usize) {
        if self.0.length() != Some(1) {
            self.0.set_position(ended as u64);
            self.0.set_message(format!("{running} running, {waiting} waiting"));
        } else if waiting == 0 {
            // A lone task has the terminal to itself, because its output need not be whole lines.
            self.close();
        }
    }

    pub fn show_text(&self, text: String) {
        self.0.set_message(text);
    }

    pub fn note(&self, text: impl std::fmt::Display) {
        self.0.suspend(|| _ = writeln!(io::stderr(), "mesolith: {text}"));
    }

    /// Off this thread, because whoever reads our output may be in no hurry.
    pub async fn write(&self, channel: Channel, bytes: Vec<u8>) -> io::Result<()> {
        let bar = self.0.clone();
        let write = move || channel.write(&bytes);
        process::blocking(move || if bar.is_hidden() || bar.is_finished() { write() } else { bar.suspend(write) }).await
    }

    pub fn close(&self) {
        self.0.finish_and_clear();
    }
}
