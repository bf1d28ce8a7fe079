//! The fetcher's flags.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fetcher::Fetcher;
use protocol::duration;

use super::{DaemonError, cannot};

#[derive(clap::Args)]
#[command(rename_all = "snake_case", next_help_heading = "Fetching")]
pub struct FetcherFlags {
    /// Where cached downloads are kept until the agent restarts [default: fetch, in the work dir]
    #[arg(long, value_name = "DIR")]
    fetcher_cache_dir: Option<PathBuf>,
    /// The most that the cache holds
    #[arg(long, value_name = "SIZE", default_value = "2GB", value_parser = parse_size)]
    fetcher_cache_size: u64,
    /// A download fails when nothing has arrived for this long
    #[arg(long, value_name = "DURATION", default_value = "1mins", value_parser = duration::parse_positive)]
    pub(super) fetcher_stall_timeout: Duration,
    /// The folder in which URIs that are relative paths are looked for
    #[arg(long, value_name = "DIR")]
    frameworks_home: Option<String>,
}

impl Default for FetcherFlags {
    fn default() -> Self {
        let fetcher_stall_timeout = Duration::from_secs(60);
        Self { fetcher_cache_dir: None, fetcher_cache_size: 2 << 30, fetcher_stall_timeout, frameworks_home: None }
    }
}

impl FetcherFlags {
    pub(super) fn start(&self, work_dir: &Path) -> Result<Fetcher, DaemonError> {
        let cache_dir = own_folder(self.fetcher_cache_dir.as_deref(), work_dir, "fetch");
        let action = format!("prepare the fetcher's cache in {}", cache_dir.display());
        let home = self.frameworks_home.as_ref().filter(|home| !home.is_empty()).map(std::path::absolute);
        let config = fetcher::Config {
            cache_dir,
            cache_size: self.fetcher_cache_size,
            stall_timeout: self.fetcher_stall_timeout,
            frameworks_home: home.transpose().map_err(cannot("find --frameworks_home"))?,
            // This path still works after an upgrade has replaced the file.
            helper: "/proc/self/exe".into(),
        };
        Fetcher::start(config).map_err(cannot(action))
    }
}

/// A folder that this agent may empty. One that a flag names may hold other things, or be given to several agents, so
/// each takes a folder within it, named after its work dir.
pub(super) fn own_folder(named: Option<&Path>, work_dir: &Path, name: &str) -> PathBuf {
    let escaped = work_dir.join(name).to_string_lossy().replace('%', "%25").replace('/', "%2F");
    named.map_or_else(|| work_dir.join(name), |folder| folder.join(escaped))
}

/// As Mesos writes sizes, in which a kilobyte is 1,024 bytes.
pub(super) fn parse_size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = ["B", "KB", "MB", "GB", "TB"].iter().position(|name| name.eq_ignore_ascii_case(unit.trim()));
    let size =
        number.trim().parse::<u64>().ok().zip(power).and_then(|(count, power)| count.checked_mul(1 << (10 * power)));
    size.ok_or("write a whole number and one of B, KB, MB, GB or TB")
}
