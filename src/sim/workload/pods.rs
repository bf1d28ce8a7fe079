//! The pod lists of Alibaba's 2023 GPU trace.

use std::time::Duration;

use protocol::Role;

use super::table::Table;
use super::{Entry, Flaw, Job, Workload, seconds, whole_gpus};

pub const COLUMNS: &[&str] = &["cpu_milli", "memory_mib", "num_gpu"];

pub(super) fn read(table: &Table<'_>, workload: &mut Workload) -> Result<Vec<Entry>, Flaw> {
    let mut fractions = 0;
    let entries = table.rows(|row| {
        let gpus = whole_gpus(row.number("num_gpu")?.unwrap_or(0.0))?;
        let needs = [("cpus", row.milli("cpu_milli")?), ("mem", row.amount("memory_mib")?), ("gpus", gpus)]
            .into_iter()
            .collect();
        let models = row.text("gpu_spec").split('|').filter(|model| !model.is_empty()).map(str::to_owned).collect();
        let duration = match (row.number("creation_time")?, row.number("scheduled_time")?, row.number("deletion_time")?)
        {
            (None, ..) => Err("it has no creation time"),
            (_, None, _) => Err("it was never scheduled, so it has no run time"),
            (_, _, None) => Err("it has no deletion time"),
            (_, Some(start), Some(end)) if end < start => Err("it was deleted before it was scheduled"),
            (_, Some(start), Some(end)) => Ok(seconds(end - start)?),
        };
        fractions += u64::from(
            duration.is_ok() && !gpus.is_zero() && row.number("gpu_milli")?.is_some_and(|milli| milli < 1000.0),
        );
        let job = duration.map(|duration| Job {
            submit: Duration::ZERO,
            duration,
            needs,
            role: Role::DEFAULT,
            models,
            is_divisible: false,
        });
        Ok(Entry { line: row.line, submit_seconds: row.number("creation_time")?.unwrap_or(0.0), job })
    })?;
    if fractions > 0 {
        workload.notes.push(format!(
            "{fractions} pods ask for a fraction of a GPU, and take a whole one, as they would on Mesos."
        ));
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::super::tests::summary;

    #[test]
    fn a_pod_runs_from_its_scheduling_to_its_deletion() {
        let text = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time
a,1500,64,1,250,A|B,10,100,40
b,1000,64,0,0,,20,50,";
        let expected = (
            vec!["10s 60s cpus:1.5; mem:64; gpus:1 * A|B".to_owned()],
            vec![("it was never scheduled, so it has no run time", 1)],
        );
        assert_eq!(summary(text).unwrap(), expected);
    }
}
