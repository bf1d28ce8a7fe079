//! What a failed cleanup holds is withheld once, at every step of the way to the master.

use std::cell::RefCell;
use std::rc::Rc;

use allocator::messages::{Freed, Withhold};
use process::observer::{Delivery, Observer};
use process::testing::advance;
use serde_json::json;

use crate::sim::rig::{FOREVER, Rig, SECOND, blueprint, on_blueprint};
use crate::sim::world::Blueprint;
use crate::sim::{Fault, Step};

/// The cpus that the allocator is told to withhold, each time that they change.
#[derive(Default)]
struct Withheld(RefCell<Vec<f64>>);

impl Observer for Withheld {
    fn admit(&self, Delivery { message, .. }: &Delivery<'_>) -> bool {
        let freed = message.downcast_ref::<Freed>().map(|it| &it.withheld);
        let withheld = freed.or_else(|| message.downcast_ref::<Withhold>().map(|it| &it.withheld));
        let mut seen = self.0.borrow_mut();
        seen.extend(withheld.map(|withheld| withheld.amount("cpus").to_f64()));
        seen.dedup();
        true
    }
}

/// Cleanups fail until `test` is over.
fn withheld_during(test: impl AsyncFnOnce(&mut Rig)) -> Vec<f64> {
    let withheld = Rc::new(Withheld::default());
    on_blueprint(Blueprint { observer: Some(withheld.clone()), ..blueprint(1, "") }, async |rig| {
        rig.world.inject(&Fault::StepFails { agent: 0, step: Step::Cleanup, lasting: 1000 * SECOND });
        test(rig).await;
    });
    withheld.0.take()
}

#[test]
fn a_task_whose_end_crosses_its_frameworks_teardown_is_withheld_once() {
    let withheld = withheld_during(async |rig| {
        rig.launch("t", json!({"command": {"value": "sleep 3"}})).await;
        rig.pass(1).await;
        rig.world.inject(&Fault::Delay { agent: 0, by: 4 * SECOND, lasting: 60 * SECOND });
        rig.pass(3).await;
        assert_eq!(rig.snapshot().await.withheld.to_string(), "cpus:1");
        assert_eq!(rig.story("t"), "STARTING RUNNING");
        rig.scheduler.teardown().await.unwrap();
        advance(30 * SECOND).await;
    });
    assert_eq!(withheld, [1.0, 0.0]);
}

#[test]
fn an_executors_leak_grows_only_as_its_tasks_are_freed() {
    let withheld = withheld_during(async |rig| {
        rig.launch_group(&[("a", FOREVER), ("b", FOREVER)]).await;
        rig.pass(1).await;
        let container = rig.snapshot().await.executors[0].container.clone();
        rig.world.machines[0].host.process(&container).unwrap().end_at(process::time::Instant::now(), 9);
        rig.pass(1).await;
    });
    assert_eq!(withheld, [1.0, 2.0, 2.1, 0.0]);
}
