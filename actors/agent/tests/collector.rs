//! The collection of sandboxes, on virtual time.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use containerizer::host::HostStep;
use futures::FutureExt;
use futures::future::ready;
use mesolith_agent::collector::{Collector, Config, Disk, GetMetrics, Sandbox, Survey};
use process::testing::{advance, on_node};
use process::time::Timestamp;
use process::{Node, Pid};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct FakeDisk {
    sandboxes: RefCell<BTreeMap<PathBuf, Timestamp>>,
    usage: Cell<f64>,
    is_mounted: Cell<bool>,
    most_surveyed: Cell<usize>,
}

impl Disk for FakeDisk {
    fn survey(&self, in_use: BTreeSet<PathBuf>, most: usize) -> HostStep<Survey> {
        let all = self.sandboxes.borrow().clone().into_iter().filter(|(path, _)| !in_use.contains(path));
        let all: BTreeSet<_> = all.map(|(path, released)| (released, path)).collect();
        self.most_surveyed.set(self.most_surveyed.get().max(all.len().min(most)));
        let others = all.len().saturating_sub(most);
        ready(Ok(Survey { oldest: all.into_iter().take(most).collect(), others })).boxed_local()
    }

    fn stamp(&self, sandbox: &Path, released: Timestamp) -> HostStep<()> {
        self.sandboxes.borrow_mut().insert(sandbox.to_owned(), released);
        ready(Ok(())).boxed_local()
    }

    fn remove(&self, sandbox: &Path) -> HostStep<()> {
        if self.is_mounted.get() && sandbox == Path::new("mounted") {
            return ready(Err(io::ErrorKind::ResourceBusy.into())).boxed_local();
        }
        self.sandboxes.borrow_mut().remove(sandbox);
        ready(Ok(())).boxed_local()
    }

    fn usage(&self) -> HostStep<f64> {
        ready(Ok(self.usage.get())).boxed_local()
    }
}

impl FakeDisk {
    fn names(&self) -> Vec<String> {
        self.sandboxes.borrow().keys().map(|path| path.display().to_string()).collect()
    }
}

/// With a delay of 100 minutes, and sandboxes that were last changed so many minutes ago.
fn start(
    node: &Node,
    sandboxes: impl IntoIterator<Item = (impl Into<PathBuf>, u32)>,
) -> (Rc<FakeDisk>, Pid<Collector>) {
    let disk = Rc::new(FakeDisk::default());
    let changed = |age| Timestamp(node.now().0 - MINUTE * age);
    disk.sandboxes.replace(sandboxes.into_iter().map(|(path, age)| (path.into(), changed(age))).collect());
    (disk.clone(), Collector::spawn(node, Config { delay: MINUTE * 100, headroom: 0.0, watch_interval: MINUTE }, disk))
}

async fn metric(collector: &Pid<Collector>, name: &str) -> f64 {
    collector.ask(GetMetrics).await.expect("it runs").0[&format!("gc/path_removals_{name}")]
}

#[test]
fn the_delay_counts_from_the_release_even_across_a_restart() {
    on_node(async |node| {
        let (disk, collector) = start(&node, [("expired", 500), ("recent", 60), ("running", 500)]);
        advance(MINUTE * 5).await;
        assert_eq!(disk.names().len(), 3);
        collector.tell(Sandbox::InUse("running".into()));
        collector.tell(Sandbox::AllNamed);
        advance(MINUTE * 34).await;
        assert_eq!(disk.names(), ["recent", "running"]);
        collector.tell(Sandbox::Released("running".into()));
        advance(MINUTE * 99).await;
        assert_eq!((disk.names(), metric(&collector, "pending").await), (vec!["running".to_owned()], 1.0));
        advance(MINUTE).await;
        assert_eq!((disk.names().len(), metric(&collector, "succeeded").await), (0, 3.0));
    });
}

#[test]
fn a_filling_disk_takes_the_oldest_first_but_never_one_in_use() {
    on_node(async |node| {
        let (disk, collector) = start(&node, [("new", 0), ("old", 30), ("running", 500)]);
        collector.tell(Sandbox::InUse("running".into()));
        collector.tell(Sandbox::AllNamed);
        for (usage, left) in [(0.5, &["new", "old", "running"][..]), (0.8, &["new", "running"]), (1.0, &["running"])] {
            disk.usage.set(usage);
            advance(MINUTE).await;
            assert_eq!(disk.names(), left, "{usage}");
        }
    });
}

#[test]
fn a_long_history_goes_in_batches() {
    on_node(async |node| {
        let (disk, collector) = start(&node, (0..5000).map(|number| (number.to_string(), 50)));
        collector.tell(Sandbox::AllNamed);
        advance(MINUTE).await;
        assert_eq!(metric(&collector, "pending").await, 5000.0);
        advance(MINUTE * 50).await;
        assert_eq!((disk.names().len(), disk.most_surveyed.get()), (0, 1024));
    });
}

#[test]
fn one_that_cannot_go_holds_up_no_other_and_is_tried_again() {
    on_node(async |node| {
        let (disk, collector) = start(&node, [("mounted", 500), ("other", 200)]);
        disk.is_mounted.set(true);
        collector.tell(Sandbox::AllNamed);
        advance(MINUTE * 50).await;
        assert_eq!((disk.names(), metric(&collector, "failed").await), (vec!["mounted".to_owned()], 1.0));
        disk.is_mounted.set(false);
        advance(MINUTE * 51).await;
        assert_eq!((disk.names().len(), metric(&collector, "pending").await), (0, 0.0));
    });
}
