//! Workloads: jobs from a log or a table, and the nodes that they ran on.

mod nodes;
mod pods;
mod swf;
mod table;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[cfg(any(test, feature = "fuzz"))]
pub use nodes::parse as parse_nodes;
pub use nodes::read_nodes;
use process::time::FOREVER;
use protocol::{Quantities, Role};

use self::table::Table;
use super::world::AgentSpec;

/// The largest input, in bytes after decompression.
const MAX_INPUT: u64 = 1 << 30;
/// A first job that is submitted later than this has a date for its time, not an offset.
const LATEST_OFFSET: f64 = 365.0 * 86_400.0;

#[derive(Debug, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct InputError {
    pub path: PathBuf,
    pub line: Option<usize>,
    pub cause: String,
}

/// What is wrong, and on which line if on one.
pub type Flaw = (Option<usize>, String);

impl InputError {
    pub fn of(path: &Path) -> impl Fn(Flaw) -> Self {
        move |(line, cause)| Self { path: path.to_owned(), line, cause }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub submit: Duration,
    pub duration: Duration,
    pub needs: Quantities,
    pub role: Role,
    /// If there are any, an agent's `model` attribute must be one of them.
    pub models: Vec<String>,
    /// Whether it may run as several tasks, if no agent can hold it.
    pub is_divisible: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub jobs: Vec<Job>,
    /// How many rows could not be used, for each reason.
    pub skipped: BTreeMap<&'static str, u64>,
    /// The cluster that the file describes, if it does.
    pub cluster: Vec<AgentSpec>,
    pub notes: Vec<String>,
}

/// A job as a file gives it, before its times are checked against the others'.
struct Entry {
    line: usize,
    submit_seconds: f64,
    job: Result<Job, &'static str>,
}

impl Workload {
    /// The format is told from the content.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        Self::parse(&read_text(path)?).map_err(InputError::of(path))
    }

    pub fn parse(text: &str) -> Result<Self, Flaw> {
        let mut workload = Self::default();
        let entries = match Table::find(text, &[&["submit", "duration", "cpus"], pods::COLUMNS]) {
            Some(table) if table.has("submit") => {
                let unused = table.columns_but(&["submit", "duration", "cpus", "mem", "gpus", "role"]);
                workload
                    .notes
                    .extend((!unused.is_empty()).then(|| format!("These columns were not used: {unused:?}.")));
                table.rows(plain_row)?
            }
            Some(table) => pods::read(&table, &mut workload)?,
            None if swf::is_log(text) => swf::read(text, &mut workload)?,
            None => {
                let expected = "a header with submit, duration and cpus; a pod list's with cpu_milli and memory_mib; or a Standard Workload Format log";
                return Err((Some(1), format!("this is no workload that we know: expected {expected}")));
            }
        };
        let first = entries
            .iter()
            .filter(|entry| entry.job.is_ok())
            .map(|entry| entry.submit_seconds)
            .fold(f64::INFINITY, f64::min);
        let start = if first > LATEST_OFFSET { first } else { 0.0 };
        for Entry { line, submit_seconds, job } in entries {
            match job.and_then(|job| if job.needs.is_empty() { Err("it asks for no resources") } else { Ok(job) }) {
                Ok(job) => workload
                    .jobs
                    .push(Job { submit: seconds(submit_seconds - start).map_err(|cause| (Some(line), cause))?, ..job }),
                Err(reason) => *workload.skipped.entry(reason).or_default() += 1,
            }
        }
        Ok(workload)
    }
}

fn plain_row(row: &table::Row<'_>) -> Result<Entry, String> {
    let needs = [
        ("cpus", row.amount("cpus")?),
        ("mem", row.amount("mem")?),
        ("gpus", whole_gpus(row.number("gpus")?.unwrap_or(0.0))?),
    ];
    let role = Some(row.text("role"))
        .filter(|role| !role.is_empty())
        .map_or(Ok(Role::DEFAULT), str::parse)
        .map_err(|error| error.to_string())?;
    if role.as_str().contains(char::REPLACEMENT_CHARACTER) {
        return Err("the role is not UTF-8; save the file as UTF-8".to_owned());
    }
    let (submit, duration) = (row.number("submit")?, row.number("duration")?.map(seconds).transpose()?);
    let job = submit.ok_or("it has no submit time").and(duration.ok_or("it has no run time"));
    let job = job.map(|duration| Job {
        submit: Duration::ZERO,
        duration,
        needs: needs.into_iter().collect(),
        role,
        models: Vec::new(),
        is_divisible: true,
    });
    Ok(Entry { line: row.line, submit_seconds: submit.unwrap_or(0.0), job })
}

/// Mesos gives out whole devices only.
fn whole_gpus(devices: f64) -> Result<protocol::Scalar, String> {
    devices.ceil().try_into().map_err(|error| format!("gpus: {error}"))
}

/// Rounded to the millisecond, which is as fine as the virtual clock is.
fn seconds(seconds: f64) -> Result<Duration, String> {
    let time = protocol::duration::from_seconds(seconds + 0.0005).filter(|time| *time < FOREVER);
    let time = time.ok_or_else(|| format!("{seconds} s is not a time from 0 to ten years"))?;
    Ok(Duration::new(time.as_secs(), time.subsec_millis() * 1_000_000))
}

/// A file's text, whether or not it is compressed or starts with a byte order mark.
pub fn read_text(path: &Path) -> Result<String, InputError> {
    fn all_of(reader: impl Read) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let is_whole = reader.take(MAX_INPUT + 1).read_to_end(&mut bytes)? as u64 <= MAX_INPUT;
        if is_whole { Ok(bytes) } else { Err(io::Error::other("it is larger than 1 GiB")) }
    }
    let read = || {
        let bytes = all_of(std::fs::File::open(path)?)?;
        if bytes.starts_with(&[0x1f, 0x8b]) {
            all_of(flate2::read::MultiGzDecoder::new(bytes.as_slice()))
        } else {
            Ok(bytes)
        }
    };
    let bytes = read().map_err(|error| InputError::of(path)((None, error.to_string())))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    type SkippedByReason = Vec<(&'static str, u64)>;

    pub fn summary(text: &str) -> Result<(Vec<String>, SkippedByReason), Flaw> {
        let describe = |job: &Job| {
            format!("{:?} {:?} {} {} {}", job.submit, job.duration, job.needs, job.role, job.models.join("|"))
                .trim()
                .to_owned()
        };
        Workload::parse(text)
            .map(|workload| (workload.jobs.iter().map(describe).collect(), workload.skipped.into_iter().collect()))
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        let clean =
            summary("submit,duration,cpus,mem,gpus,role\n0,1.5,2,64,0.25,eng\n3,10,0.5,,,\n4,,1\n5,1,0\n").unwrap();
        assert_eq!(clean.0, ["0ns 1.5s cpus:2; mem:64; gpus:1 eng", "3s 10s cpus:0.5 *"]);
        assert_eq!(clean.1, [("it asks for no resources", 1), ("it has no run time", 1)]);
        let saved = "My jobs\r\n\r\n Role ;GPUs;Submit;Duration;CPUs;Mem\r\n\"eng\";0.25;0;1.5;2;64\r\n;;;;;\r\n;;3;10;0.5;\r\n;;4;;1\r\n\r\n;;5;1;0";
        assert_eq!(summary(saved).unwrap(), clean);
    }

    #[test]
    fn dates_become_offsets() {
        assert_eq!(
            summary("submit,duration,cpus\n1700000060,1,1\n1700000000,1,1").unwrap().0,
            ["60s 1s cpus:1 *", "0ns 1s cpus:1 *"]
        );
    }

    #[test]
    fn a_bad_row_gets_its_line_and_cause() {
        for (row, cause) in [
            ("1,soon,1", "duration is \"soon\""),
            ("1,1,-1", "cpus is \"-1\""),
            ("1,1e12,1", "ten years"),
            ("1,2,3,4", "more fields"),
        ] {
            let (line, found) = summary(&format!("submit,duration,cpus\n\n{row}")).unwrap_err();
            assert!(line == Some(3) && found.contains(cause), "{line:?}: {found}");
        }
        assert!(summary("start,length\n1,2").unwrap_err().1.contains("expected a header"));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn every_row_is_a_job_a_skip_or_an_error(rows in prop::collection::vec("[0-9]{1,3},[0-9.e-]{0,4},[0-9.]{0,3}", 0..6)) {
            if let Ok((jobs, skipped)) = summary(&format!("submit,duration,cpus\n{}", rows.join("\n"))) {
                prop_assert_eq!(jobs.len() as u64 + skipped.iter().map(|(_, count)| count).sum::<u64>(), rows.len() as u64);
            }
        }
    }
}
