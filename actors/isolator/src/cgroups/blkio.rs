//! `cgroups/blkio`: counts what a container reads from and writes to each block device.

use std::collections::BTreeMap;

use protocol::v1::cgroup_info::blkio::{Operation, Statistics, Value, throttling};
use protocol::v1::{ResourceStatistics, device};

use super::{Allotment, Cgroup, Controlled, Controller, leash};
use crate::Result;
use crate::catalogue::Kind;

pub const KIND: Kind =
    Kind::new("cgroups/blkio", |settings| Controlled::boxed(settings, BlockIo)).brings(&[leash::NAME]);

struct BlockIo;

impl Controller for BlockIo {
    const LEGACY: &str = "blkio";
    const UNIFIED: Option<&str> = Some("io");

    fn measure(&self, cgroup: &Cgroup, _: &Allotment) -> Result<ResourceStatistics> {
        let mut devices = Devices::default();
        if cgroup.is_unified() {
            cgroup.read("io.stat")?.lines().for_each(|line| devices.add_unified(line));
        } else {
            for (file, is_bytes) in [("io_serviced", false), ("io_service_bytes", true)] {
                let text = cgroup.read(&format!("blkio.throttle.{file}_recursive"))?;
                text.lines().for_each(|line| devices.add_legacy(line, is_bytes));
            }
        }
        let statistics = Statistics { throttling: devices.0.into_values().collect(), ..Statistics::default() };
        Ok(ResourceStatistics { blkio_statistics: Some(statistics), ..ResourceStatistics::default() })
    }
}

/// By major and minor number. The entry with none is the sum of all.
#[derive(Default)]
struct Devices(BTreeMap<Option<(u64, u64)>, throttling::Statistics>);

impl Devices {
    /// `8:0 Read 12`, or `Total 12`.
    fn add_legacy(&mut self, line: &str, is_bytes: bool) {
        let mut words = line.rsplit(' ');
        let value = words.next().and_then(|value| value.parse().ok());
        let operation = words.next().and_then(|name| Operation::from_str_name(&name.to_uppercase()));
        if let Some((value, operation)) = value.zip(operation) {
            self.add(words.next(), is_bytes, operation, value);
        }
    }

    /// `8:0 rbytes=4096 wbytes=0 rios=1 wios=0`, and whatever else the kernel has to say.
    fn add_unified(&mut self, line: &str) {
        let Some((device, figures)) = line.split_once(' ') else { return };
        for (name, value) in figures.split(' ').filter_map(|figure| figure.split_once('=')) {
            let operation = match name {
                "rbytes" | "rios" => Operation::Read,
                "wbytes" | "wios" => Operation::Write,
                "dbytes" | "dios" => Operation::Discard,
                _ => continue,
            };
            let (is_bytes, value) = (name.ends_with("bytes"), value.parse().unwrap_or_default());
            self.add(Some(device), is_bytes, operation, value);
            self.add(Some(device), is_bytes, Operation::Total, value);
            self.add(None, is_bytes, Operation::Total, value);
        }
    }

    fn add(&mut self, device: Option<&str>, is_bytes: bool, operation: Operation, value: u64) {
        let number = device.and_then(|device| device.split_once(':'));
        let number = number.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
        let entry = self.0.entry(number).or_default();
        entry.device = number.map(|(major_number, minor_number)| device::Number { major_number, minor_number });
        let values = if is_bytes { &mut entry.io_service_bytes } else { &mut entry.io_serviced };
        match values.iter_mut().find(|each| each.op() == operation) {
            Some(sum) => sum.value = Some(sum.value() + value),
            None => values.push(Value { op: Some(operation.into()), value: Some(value) }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_give_the_same_figures() {
        let files = [
            ("io.stat", "8:0 rbytes=4096 wbytes=512 rios=2 wios=1 cost.wait=7\n"),
            ("blkio.throttle.io_serviced_recursive", "8:0 Read 2\n8:0 Total 3\n8:0 Write 1\nTotal 3\n"),
            ("blkio.throttle.io_service_bytes_recursive", "8:0 Read 4096\n8:0 Total 4608\n8:0 Write 512\nTotal 4608\n"),
        ];
        let [legacy, unified] = [false, true].map(|is_unified| {
            let (_folder, cgroup) = Cgroup::fake(is_unified, &files);
            BlockIo.measure(&cgroup, &Allotment::of("", None, None)).unwrap().blkio_statistics.unwrap().throttling
        });
        assert_eq!(legacy, unified);
        assert_eq!(legacy[1].io_service_bytes.iter().map(Value::value).collect::<Vec<_>>(), [4096, 4608, 512]);
    }
}
