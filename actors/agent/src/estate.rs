//! What an agent holds for frameworks beyond any task: reservations and volumes. `mesolith import` hands them on from
//! an agent of Mesos.

use std::path::PathBuf;

use process::encoding;
use process::store::Batch;
use protocol::Resources;
use protocol::resources::Kind;

use crate::checkpoint::{Saved, TOTAL, TotalRecord};

#[derive(Default)]
pub struct Estate {
    /// All the agent's resources, as operations have left them.
    pub total: Resources,
    /// What stands for the work dir in the paths of volumes, if that is another agent's.
    pub volumes_home: Option<PathBuf>,
}

impl Estate {
    pub fn of(saved: &Saved) -> Self {
        let of = |record: &TotalRecord| Self { total: record.total.clone(), volumes_home: record.volumes_home.clone() };
        saved.total.as_ref().map(of).unwrap_or_default()
    }

    /// The part that no flag can declare.
    pub fn made(&self) -> Resources {
        self.total.filter(|kind| {
            let is_made_disk = kind.provider.is_some() && kind.is_indivisible();
            is_made_disk || kind.is_persistent_volume() || kind.reservations.iter().any(|each| each.dynamic)
        })
    }

    /// The checkpoint with which an agent starts as if it had made all this itself. Its flags may then declare more
    /// or less than the other agent's did, as long as they cover what is reserved.
    pub fn into_checkpoint(self) -> Batch {
        let declared = self.total.map_kinds(|mut kind: Kind| {
            kind.reservations.retain(|each| !each.dynamic);
            kind.without_volume()
        });
        let record = TotalRecord { declared, total: self.total, volumes_home: self.volumes_home };
        [(TOTAL.to_owned(), Some(encoding::encode(&record)))].into()
    }
}

impl Saved {
    /// Whether any task, executor, operation or leak may still count on the agent's resources.
    pub fn has_work(&self) -> bool {
        !(self.runs.is_empty() && self.executors.is_empty() && self.operations.is_empty() && self.leaks.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::{Config, identity};

    #[test]
    fn an_heir_may_have_other_resources_as_long_as_they_cover_what_is_reserved() {
        let reserved = r#"[{"name": "cpus", "type": "SCALAR", "scalar": {"value": 2}, "reservations": [
            {"type": "STATIC", "role": "a"}, {"type": "DYNAMIC", "role": "a/b"}]}]"#;
        let reserved: Resources = reserved.parse().unwrap();
        let estate = Estate { total: reserved.clone() + &"cpus(a):1;mem:64".parse().unwrap(), volumes_home: None };
        let records = estate.into_checkpoint().into_iter().map(|(key, value)| (key, value.unwrap())).collect();
        let saved = Saved::read(&records).unwrap();
        let start = |flag: &str| {
            identity::total(&Config { resources: flag.parse().unwrap(), ..Config::default() }, saved.total.as_ref())
        };
        assert_eq!(start("cpus(a):2;mem:96").unwrap(), reserved + &"mem:96".parse().unwrap());
        assert!(start("cpus:3;mem:64").unwrap_err().to_string().contains("no longer has {cpus(a):3}"));
    }

    #[test]
    fn a_total_that_was_stored_before_there_were_imports_has_its_volumes_at_home() {
        let cpus: Resources = "cpus:1".parse().unwrap();
        let record = encoding::encode(&BTreeMap::from([("declared", &cpus), ("total", &cpus)]));
        let estate = Estate::of(&Saved::read(&[(TOTAL.to_owned(), record)].into()).unwrap());
        assert_eq!((estate.total, estate.volumes_home), (cpus, None));
    }
}
