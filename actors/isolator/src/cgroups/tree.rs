//! The cgroup filesystem, in version 1, version 2, or both at once.
//!
//! In every hierarchy a container has `<root>/<id>`, and a nested one `mesos/<id>` below its parent's. Version 2 allows
//! no process in a cgroup that has children, so there the processes are one further down, in `leaf`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use protocol::ContainerId;
use serde::{Deserialize, Serialize};

use crate::Setup;
use crate::error::{at_path, refusal, unless_absent};
use crate::setup::{Mount, Source};
use crate::{Result, Settings};

const NESTED: &str = "mesos";
const LEAF: &str = "leaf";

/// The agent's part of one mounted hierarchy.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    mount: PathBuf,
    root: Cgroup,
}

impl Hierarchy {
    /// Version 1 if it has the controller mounted, since that keeps it from version 2.
    pub(crate) fn for_controller(settings: &Settings, name: &str) -> Result<Self> {
        let found = Self::legacy(settings, name).or_else(|| Self::unified(settings));
        Self::ready(found, settings, name)
    }

    /// Version 2 if it is mounted at all, since it can kill without a controller.
    pub fn for_leashes(settings: &Settings) -> Result<Self> {
        let found = Self::unified(settings).or_else(|| Self::legacy(settings, "freezer"));
        Self::ready(found, settings, "freezer")
    }

    /// Controllers that are mounted together have a link each, and must come out as one.
    fn legacy(settings: &Settings, name: &str) -> Option<(PathBuf, bool)> {
        let mount = settings.cgroups_hierarchy.join(name).canonicalize().ok()?;
        mount.join("tasks").exists().then_some((mount, false))
    }

    fn unified(settings: &Settings) -> Option<(PathBuf, bool)> {
        let mounts = [settings.cgroups_hierarchy.clone(), settings.cgroups_hierarchy.join("unified")];
        mounts.into_iter().find(|mount| mount.join("cgroup.controllers").exists()).map(|mount| (mount, true))
    }

    fn ready(found: Option<(PathBuf, bool)>, settings: &Settings, name: &str) -> Result<Self> {
        let missing =
            || refusal(settings.cgroups_hierarchy.display(), format!("neither cgroup2 nor {name} is mounted"));
        let (mount, is_unified) = found.ok_or_else(missing)?;
        let below = settings.cgroups_root.strip_prefix("/").unwrap_or(&settings.cgroups_root);
        if below.file_name().is_none() || below.components().any(|part| part == Component::ParentDir) {
            return Err(refusal("--cgroups_root", "it must name a cgroup below the top of the hierarchy"));
        }
        let root = Cgroup { path: mount.join(below), is_unified };
        root.create()?;
        Ok(Self { mount, root })
    }

    pub(crate) fn root(&self) -> &Cgroup {
        &self.root
    }

    pub fn of(&self, container: &ContainerId) -> Cgroup {
        self.root.at(self.root.path.join(container.as_str().replace('.', &format!("/{NESTED}/"))))
    }

    /// Every cgroup from the top of the hierarchy down to `cgroup`, which is included.
    pub(crate) fn way_to(&self, cgroup: &Cgroup) -> Vec<Cgroup> {
        let upwards = cgroup.path.ancestors().take_while(|path| path.starts_with(&self.mount));
        let mut way: Vec<_> = upwards.map(|path| cgroup.at(path.to_owned())).collect();
        way.reverse();
        way
    }

    /// Lets a container in an image read its limits where runtimes look for them.
    pub(crate) fn show(&self, cgroup: &Cgroup, controller: &str, setup: &mut Setup) {
        let (top, own) = (Path::new("/sys/fs/cgroup"), Source::Host(cgroup.path.clone()));
        let is_first = setup.mounts.iter().all(|mount| mount.target != top);
        if !cgroup.is_unified {
            is_first.then(|| setup.mount(Mount::writable(Source::filesystem("tmpfs", "nodev,mode=755,size=64k"), top)));
            setup.mount(Mount::read_only(own, top.join(controller)));
        } else if is_first && !self.mount.ends_with("unified") {
            setup.mount(Mount::read_only(own, top));
        }
    }

    /// Every container that has a cgroup here.
    pub(crate) fn containers(&self) -> Result<Vec<ContainerId>> {
        let (mut found, mut folders) = (Vec::new(), vec![(self.root.clone(), String::new())]);
        while let Some((folder, prefix)) = folders.pop() {
            for child in folder.children()? {
                // Mesos keeps its own agent in `slave`. No container's own name has a dot, but systemd's units do.
                let name = child.path.file_name().and_then(|name| name.to_str());
                let Some(name) = name.filter(|name| *name != "slave" && !name.contains('.')) else { continue };
                found.push(format!("{prefix}{name}").into());
                folders.push((child.at(child.path.join(NESTED)), format!("{prefix}{name}.")));
            }
        }
        Ok(found)
    }

    /// Removes the agent's root cgroup, which fails while it has children.
    pub fn remove_root(&self) -> Result<()> {
        self.root.remove_alone()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup {
    path: PathBuf,
    is_unified: bool,
}

impl Cgroup {
    pub(crate) fn found_at(path: PathBuf, is_unified: bool) -> Self {
        Self { path, is_unified }
    }

    pub(crate) fn at(&self, path: PathBuf) -> Self {
        Self { path, is_unified: self.is_unified }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn is_unified(&self) -> bool {
        self.is_unified
    }

    /// Where a container's own processes are.
    pub(crate) fn home(&self) -> PathBuf {
        if self.is_unified { self.path.join(LEAF) } else { self.path.clone() }
    }

    /// The name that a file or a figure has in this version.
    pub(crate) fn pick<T>(&self, legacy: T, unified: T) -> T {
        if self.is_unified { unified } else { legacy }
    }

    pub(crate) fn create(&self) -> Result<()> {
        fs::create_dir_all(&self.path).map_err(at_path("make", &self.path))
    }

    /// With every cgroup below it, which a task may have made.
    pub(crate) fn remove(&self) -> Result<()> {
        self.remove_alone().or_else(|_| self.family()?.iter().rev().try_for_each(Self::remove_alone))
    }

    fn remove_alone(&self) -> Result<()> {
        unless_absent(fs::remove_dir(&self.path).map_err(at_path("remove", &self.path)))
    }

    fn children(&self) -> Result<Vec<Self>> {
        let list = || {
            let entries = fs::read_dir(&self.path)?.collect::<Result<Vec<_>, _>>()?;
            let folders = entries.into_iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            std::io::Result::Ok(folders.map(|entry| self.at(entry.path())).collect())
        };
        unless_absent(list().map_err(at_path("list", &self.path)))
    }

    /// This cgroup and all below it, parents first.
    pub(crate) fn family(&self) -> Result<Vec<Self>> {
        let (mut family, mut visited) = (vec![self.clone()], 0);
        while let Some(member) = family.get(visited) {
            family.extend(member.children()?);
            visited += 1;
        }
        Ok(family)
    }

    /// The pids, or ids of threads, that a file lists in this cgroup and all below it.
    pub(crate) fn members(&self, file: &str) -> Result<Vec<i32>> {
        self.family()?.iter().try_fold(Vec::new(), |all, member| Ok([all, member.own_members(file)?].concat()))
    }

    pub(crate) fn own_members(&self, file: &str) -> Result<Vec<i32>> {
        Ok(unless_absent(self.read(file))?.lines().filter_map(|line| line.parse().ok()).collect())
    }

    pub(crate) fn open(&self, file: &str) -> Result<File> {
        let path = self.path.join(file);
        File::open(&path).map_err(at_path("open", &path))
    }

    pub(crate) fn read(&self, file: &str) -> Result<String> {
        let path = self.path.join(file);
        fs::read_to_string(&path).map_err(at_path("read", &path))
    }

    /// `None` if the kernel has no such file, or it says `max`.
    pub(crate) fn number(&self, file: &str) -> Result<Option<u64>> {
        Ok(unless_absent(self.read(file))?.trim().parse().ok())
    }

    /// A file with a name and a number on each line.
    pub(crate) fn table(&self, file: &str) -> Result<BTreeMap<String, u64>> {
        let row = |line: &str| line.split_once(' ').and_then(|(name, value)| Some((name.into(), value.parse().ok()?)));
        Ok(self.read(file)?.lines().filter_map(row).collect())
    }

    pub(crate) fn write(&self, file: &str, value: impl Display) -> Result<()> {
        let (path, value) = (self.path.join(file), value.to_string());
        let written = File::options().write(true).truncate(true).open(&path);
        let written = written.and_then(|mut file| file.write_all(value.as_bytes()));
        written.map_err(|cause| at_path(&format!("write {value:?} to"), &path)(cause))
    }
}

#[cfg(test)]
impl Cgroup {
    /// A folder that stands in for a cgroup, with these files.
    pub(crate) fn fake(is_unified: bool, files: &[(&str, &str)]) -> (tempfile::TempDir, Self) {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        let path = folder.path().canonicalize().unwrap();
        (folder, Self { path, is_unified })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(files: &[&str]) -> (tempfile::TempDir, Settings) {
        let (folder, top) = Cgroup::fake(false, &files.iter().map(|name| (*name, "")).collect::<Vec<_>>());
        (folder, Settings { cgroups_hierarchy: top.path, cgroups_root: "/a/b".into(), ..Settings::default() })
    }

    #[test]
    fn each_layout_of_a_host_is_understood() {
        for (files, memory, leashes) in [
            (&["memory/tasks", "freezer/tasks"][..], "memory/a/b", "freezer/a/b"),
            (&["memory/tasks", "freezer/tasks", "unified/cgroup.controllers"], "memory/a/b", "unified/a/b"),
            (&["cgroup.controllers"], "a/b", "a/b"),
        ] {
            let (_folder, settings) = host(files);
            let found = [Hierarchy::for_controller(&settings, "memory"), Hierarchy::for_leashes(&settings)];
            let expected = [memory, leashes].map(|root| settings.cgroups_hierarchy.join(root));
            assert_eq!(found.map(|hierarchy| hierarchy.unwrap().root.path), expected);
        }
        let error = Hierarchy::for_leashes(&host(&["memory/tasks"]).1).unwrap_err();
        assert!(error.to_string().ends_with("neither cgroup2 nor freezer is mounted"));
    }

    #[test]
    fn the_root_is_never_the_whole_hierarchy() {
        let (_folder, settings) = host(&["cgroup.controllers"]);
        for root in ["", "/", ".", "a/..", "../a"] {
            assert!(Hierarchy::for_leashes(&Settings { cgroups_root: root.into(), ..settings.clone() }).is_err());
        }
    }

    #[test]
    fn nested_containers_are_found_again_and_nothing_else_is() {
        let (_folder, settings) = host(&["cgroup.controllers", "a/b/slave/tasks", "a/b/other.service/tasks"]);
        let hierarchy = Hierarchy::for_leashes(&settings).unwrap();
        ["p", "p.q"].iter().for_each(|id| fs::create_dir_all(hierarchy.of(&(*id).into()).home()).unwrap());
        assert_eq!(hierarchy.containers().unwrap(), ["p".into(), "p.q".into()]);
        hierarchy.of(&"p".into()).remove().unwrap();
        hierarchy.of(&"p".into()).remove().unwrap();
        assert_eq!(hierarchy.containers().unwrap(), []);
    }
}
