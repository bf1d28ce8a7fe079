//! What went wrong in Mesos's allocator, by its ticket numbers, and what is new in ours.

use protocol::{Quantities, Resources};

use super::{Bench, resources, role, summary};
use crate::explain::Obstacle;
use crate::messages::{Accepted, AgentChange};

#[test]
fn mesos_10194_a_role_lives_as_long_as_it_holds_anything() {
    let mut bench = Bench::new();
    let offer = bench.agent("a", "cpus:2").framework("f", &["old"]).offers().remove(0);
    bench.launch(&offer, resources("cpus:2"), 0);
    assert!(bench.framework("f", &["new"]).offers().is_empty() && bench.books.clients.len() == 2);
    bench.free(&offer, resources("cpus:2"));
    assert_eq!((summary(&bench.offers()), bench.books.clients.len()), (vec!["f gets cpus:2".to_owned()], 1));

    bench.books.remove_framework(&"f".into());
    bench.free(&offer, resources("cpus:2"));
    assert_eq!(summary(&bench.framework("g", &["old"]).offers()), ["g gets cpus:2"]);
}

#[test]
fn mesos_3552_tenths_are_reserved_and_released_without_drift() {
    let mut bench = Bench::new();
    bench.agent("a", "cpus:1").framework("f", &["eng"]).quota("eng", "cpus:0.3", "");
    for total in ["cpus:0.9;cpus(eng):0.1", "cpus:1"].into_iter().cycle().take(4000) {
        let offer = bench.offers().remove(0);
        let (change, (used, declined, refuse)) =
            (Some(AgentChange { total: resources(total), withheld: Resources::default() }), Default::default());
        bench.books.accepted(
            Accepted { holder: offer.holder, offered: offer.resources, used, change, declined, refuse },
            bench.now,
        );
    }
    assert_eq!(
        [bench.books.tree.headroom(), &bench.books.agents.total].map(Quantities::to_string),
        ["cpus:0.3", "cpus:1"]
    );
}

#[test]
fn mesos_9555_a_role_that_reserves_only_ports_survives_the_loss_of_an_agent() {
    let mut bench = Bench::new();
    bench.agent("a", "cpus:1;ports(eng):[1-2]").agent("b", "cpus:1;ports(eng):[1-2]").books.remove_agent(&"a".into());
    assert_eq!(summary(&bench.framework("f", &["eng"]).offers()), ["f gets cpus:1; ports(eng):[1-2]"]);
}

#[test]
fn mesos_3202_a_busy_framework_waits_at_most_one_interval_for_each_decliner() {
    const DECLINERS: usize = 20;
    let mut bench = Bench::new();
    let offer = bench.agent("a", "cpus:8").framework("busy", &["busy"]).offers().remove(0);
    bench.launch(&offer, resources("cpus:4"), 0);
    (0..DECLINERS).for_each(|number| _ = bench.framework(&format!("idle{number}"), &["idle"]));
    let mut offer = bench.offers().remove(0);
    for _ in 0..DECLINERS {
        bench.decline(&offer, 5);
        offer = bench.after(1).remove(0);
    }
    assert_eq!(offer.holder.framework_id.as_str(), "busy");
}

#[test]
fn mesos_4302_a_filter_holds_for_a_round_that_comes_late() {
    let mut bench = Bench::new();
    let first = bench.agent("a", "cpus:1").framework("f", &["a"]).framework("g", &["b"]).offers().remove(0);
    bench.decline(&first, 1);
    assert_ne!(bench.after(3600)[0].holder, first.holder);
}

#[test]
fn mesos_8935_offers_cut_to_quota_are_still_whole_enough_to_use() {
    let mut bench = Bench::new();
    for number in 0..10 {
        let name = format!("r{number}");
        bench.agent(&name, "cpus:4;mem:4096;ports:[1-9]").framework(&name, &[&name]).quota(
            &name,
            "cpus:4;mem:2048",
            "cpus:4;mem:2048",
        );
    }
    let offers = bench.offers();
    assert!(
        offers.len() == 10 && offers.iter().all(|offer| offer.resources == resources("cpus:4;mem:2048;ports:[1-9]"))
    );
}

#[test]
fn mesos_8604_a_childs_reservation_counts_towards_its_parents_guarantee() {
    let mut bench = Bench::new();
    bench.agent("a", "cpus:10;cpus(eng/web):3").quota("eng", "cpus:5", "");
    assert_eq!(summary(&bench.framework("f", &["ops"]).offers()), ["f gets cpus:8"]);
}

#[test]
fn mesos_9616_a_filter_covers_only_what_was_declined() {
    let mut bench = Bench::new();
    let offer = bench.agent("a", "cpus:4").framework("f", &["*"]).offers().remove(0);
    bench.launch(&offer, resources("cpus:1"), 3600);
    assert!(bench.offers().is_empty());
    bench.free(&offer, resources("cpus:1"));
    assert_eq!(summary(&bench.offers()), ["f gets cpus:4"]);
}

#[test]
fn mesos_9852_filters_and_roles_do_not_pile_up() {
    let mut bench = Bench::new();
    bench.agent("a", "cpus:1");
    for number in 0..1000 {
        let name = format!("team/r{}", number / 2);
        bench.framework("f", &[&name]).books.revive(&"f".into(), &[role(&name)].into());
        let offer = bench.after(2).remove(0);
        bench.decline(&offer, 1_000_000);
    }
    assert_eq!((bench.books.filters.len(), bench.books.tree.len()), (1, 5));
}

#[test]
fn mesos_9124_a_reconfigured_agent_does_not_end_suppression() {
    let mut bench = Bench::new();
    bench.agent("a", "cpus:1").framework("f", &["*"]).books.suppress(&"f".into(), [role("*")].into());
    assert!(bench.agent("a", "cpus:2").offers().is_empty());
}

#[test]
fn declining_everything_does_not_spin_the_master() {
    let mut bench = Bench::new();
    bench.agent("a", "cpus:1").framework("f", &["*"]);
    let mut offers = 0;
    for _ in 0..10 {
        while let Some(offer) = bench.after(0).pop() {
            bench.decline(&offer, 0);
            offers += 1;
        }
        bench.now += bench.books.config.interval;
    }
    assert_eq!(offers, 11);
}

#[test]
fn room_under_a_limit_is_offered_at_once_on_other_agents() {
    let mut bench = Bench::new();
    let offer = bench
        .agent("a", "cpus:2")
        .agent("b", "cpus:2")
        .framework("f", &["eng/web"])
        .quota("eng", "", "cpus:2")
        .offers()
        .remove(0);
    bench.launch(&offer, resources("cpus:2"), 0);
    assert!(bench.offers().is_empty());
    bench.books.remove_agent(&offer.holder.agent_id);
    assert_eq!(summary(&bench.offers()), ["f gets cpus:2"]);
}

#[test]
fn each_obstacle_is_named() {
    let mut bench = Bench::new();
    let why = |bench: &Bench| {
        bench.books.explain(&"f".into())[&role("eng")].iter().map(|(_, obstacle)| obstacle.clone()).collect::<Vec<_>>()
    };
    let held = bench.agent("held", "cpus:1").framework("hoarder", &["ops"]).offers().remove(0);
    bench.books.suppress(&"hoarder".into(), [role("ops")].into());
    let offers = bench.agent("busy", "cpus:1").agent("declined", "cpus:1").framework("f", &["eng"]).offers();
    bench.launch(&offers[0], resources("cpus:1"), 0);
    bench.decline(&offers[1], 60);
    bench.agent("theirs", "cpus(ops):1").agent("tiny", "mem:1");
    let until = bench.now + std::time::Duration::from_secs(60);
    assert_eq!(
        why(&bench),
        [
            Obstacle::OnOffer(held.holder),
            Obstacle::InUse,
            Obstacle::Filtered { until },
            Obstacle::ReservedFor(role("ops")),
            Obstacle::TooSmall
        ]
    );
    assert_eq!(why(bench.quota("ml", "cpus:1", ""))[2], Obstacle::HeadroomOf(vec![role("ml")]));
    assert_eq!(why(bench.quota("eng", "", "cpus:1"))[2], Obstacle::AtLimitOf(role("eng")));
}

#[test]
fn a_limit_with_room_under_it_and_a_reserved_scrap_are_not_blamed() {
    let why = |bench: &Bench| bench.books.explain(&"f".into())[&role("eng")][0].1.clone();
    let mut bench = Bench::new();
    bench.agent("a", "cpus:2").quota("prod", "cpus:2", "").quota("eng", "", "cpus:1").framework("f", &["eng"]).offers();
    assert_eq!(why(&bench), Obstacle::HeadroomOf(vec![role("prod")]));

    let mut bench = Bench::new();
    let offer = bench.agent("a", "cpus:2;disk(ops):100").framework("f", &["eng"]).offers().remove(0);
    bench.launch(&offer, resources("cpus:2"), 0);
    assert_eq!(why(&bench), Obstacle::InUse);
}
