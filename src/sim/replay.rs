//! Runs one scenario with one seed.

use std::rc::Rc;
use std::time::Duration;

use process::observer::Observer;
use process::runtime;
use process::time::{self, Instant};
use rand::{RngExt, SeedableRng};

use super::cast::Cast;
use super::players::{Player, Tally, Tenancy, Work, play_stateful};
use super::report::{Jobs, Outcome};
use super::scenario::{FrameworkPlan, Habit, Scenario};
use super::world::{Blueprint, World};
use super::{Fault, Random, invariants, operator};
use crate::api::Answer;

/// For a scenario that has neither a duration nor any jobs.
const DEFAULT_DURATION: Duration = Duration::from_secs(3600);
/// A run that has made no progress for this long, beyond its longest job, never will.
const STALL: Duration = Duration::from_secs(4 * 3600);
const MOST_EXPLAINED: usize = 8;
/// A run without faults pings only so often.
const QUIET_PING_INTERVAL: Duration = Duration::from_secs(86_400);

pub fn check_load(load: f64) -> Result<f64, &'static str> {
    Some(load).filter(|load| (1e-3..=1e9).contains(load)).ok_or("the load must be a number from 0.001 to 1e9")
}

pub fn replay(scenario: &Scenario, seed: u64, observer: Option<Rc<dyn Observer>>) -> Outcome {
    #[expect(clippy::disallowed_methods, reason = "the run reports how long it really took")]
    let began = std::time::Instant::now();
    let outcome = runtime::run_virtual(run(scenario, seed, observer));
    Outcome { wall_seconds: began.elapsed().as_secs_f64(), ..outcome }
}

async fn run(scenario: &Scenario, seed: u64, observer: Option<Rc<dyn Observer>>) -> Outcome {
    let mut random = Random::seed_from_u64(seed.rotate_left(32) ^ 0x5eed);
    let tally = Rc::new(Tally::new(scenario.agents.iter().map(|agent| agent.resources.quantities()).sum()));
    let Cast { frameworks, jobs, unplaceable, last_submit, longest_job } = Cast::of(scenario, &tally, &mut random);
    let duration = duration_of(scenario, jobs);
    let horizon = duration.unwrap_or(last_submit + longest_job);
    let names: Vec<_> = frameworks.iter().map(|(plan, _)| plan.name.clone()).collect();
    let mut faults = draw_faults(scenario, &names, horizon, &mut random);

    let mut notes = [scenario.notes.clone(), scenario.workload.notes.clone()].concat();
    let (master, agents, &Scenario { masters, timing, .. }) =
        (scenario.master.clone(), scenario.agents.clone(), scenario);
    let mut blueprint = Blueprint { master, masters, agents, timing, observer, ..Blueprint::new(seed) };
    if faults.is_empty() {
        [blueprint.master.agent_ping_timeout, blueprint.master.heartbeat_interval] = [QUIET_PING_INTERVAL; 2];
        notes.push("With no faults to detect, pings and heartbeats were sent only once a day.".to_owned());
    }
    let (world, is_alone) = (World::start(blueprint).await, frameworks.len() == 1);
    // Checkpoints are most of an agent's work, and without faults nothing would ever read them.
    let frameworks = frameworks
        .into_iter()
        .map(|(plan, work)| (FrameworkPlan { checkpoint: plan.checkpoint && !faults.is_empty(), ..plan }, work));
    let (frameworks, delay) = move_in(frameworks, scenario, &world, &tally).await;
    let play = |(plan, work, tenancy): (FrameworkPlan, _, _)| match (&plan.habit, world.switchboard.client()) {
        (&Habit::Stateful { every }, client) => {
            process::spawn(play_stateful(plan, every, client, Random::seed_from_u64(random.random())))
        }
        (habit, client) => {
            let stay = stay_of(habit, scenario, last_submit.max(last_trouble(scenario, &faults)));
            let player = Player::new(plan, work, tally.clone(), is_alone, !faults.is_empty()).after(tenancy, delay);
            process::spawn(play_for(stay, player.play(client)))
        }
    };
    let (remarks, heard) = std::sync::mpsc::channel();
    let note = move |remark| _ = remarks.send(remark);
    let mut players: Vec<_> = frameworks.into_iter().map(play).collect();
    let (quotas, reservations) = (scenario.quotas.clone(), scenario.reservations.clone());
    players.push(process::spawn(operator::operate(world.switchboard.client(), quotas, reservations, note)));

    let mut end = None;
    let main = async {
        let over = async {
            match duration {
                Some(duration) => time::sleep(duration).await,
                None => until_done(&world, &tally, last_submit.max(last_trouble(scenario, &faults)), longest_job).await,
            }
        };
        let striking = process::spawn(strike(world.clone(), faults.clone()));
        over.await;
        note_the_waiting(&world, &tally).await;
        if scenario.must_finish && tally.jobs_left() > 0 {
            world.watch.violate("every job finishes", format!("{} never did", tally.jobs_left()));
        }
        end = Some(world.watch.elapsed());
        drop((striking, players));
    };
    let violations = invariants::checked(&world, main).await.err().unwrap_or_default();
    let end = end.unwrap_or(world.watch.elapsed()) - delay;
    let jobs = Jobs::count(jobs, unplaceable, tally.figures().jobs_finished, &scenario.workload.skipped);
    notes.extend(heard.try_iter().chain(tally.figures().notes.clone()));
    faults.retain(|(at, _)| *at <= end);
    let (digest, messages) = (format!("{:016x}", world.watch.digest()), world.watch.delivered());
    Outcome {
        scenario: scenario.name.clone(),
        seed,
        digest,
        messages,
        violations,
        agents: scenario.agents.len(),
        notes,
        ..Outcome::of(&tally, end, jobs, faults)
    }
}

/// Starts the tasks of a saved state, one framework after another. The time that this takes is not part of the run.
async fn move_in(
    frameworks: impl Iterator<Item = (FrameworkPlan, Vec<(Instant, Work)>)>,
    scenario: &Scenario,
    world: &World,
    tally: &Tally,
) -> (Vec<(FrameworkPlan, Vec<(Instant, Work)>, Tenancy)>, Duration) {
    let (began, mut settled) = (Instant::now(), Vec::new());
    for (plan, mut work) in frameworks {
        let tenancy =
            Tenancy::begin(&plan, &mut work, &world.switchboard.client(), scenario.master.allocator.interval).await;
        settled.push((plan, work, tenancy));
    }
    tally.postpone(began.elapsed());
    (settled, began.elapsed())
}

/// Offers that time out one by one can leave a hoarder with pieces that never add up to a job's needs. So where every
/// job must finish, it leaves once all else is `quiet`.
fn stay_of(habit: &Habit, scenario: &Scenario, quiet: Duration) -> Option<Duration> {
    (scenario.must_finish && matches!(habit, Habit::Hoarder { .. })).then_some(quiet)
}

async fn play_for(stay: Option<Duration>, playing: impl Future<Output = ()>) {
    match stay {
        Some(stay) => _ = time::within(stay, playing).await,
        None => playing.await,
    }
}

fn duration_of(scenario: &Scenario, jobs: u64) -> Option<Duration> {
    scenario.duration.or((jobs == 0 && scenario.workload.skipped.is_empty()).then_some(DEFAULT_DURATION))
}

/// With what stands between each framework and most agents, as `mesolith why` would say it.
async fn note_the_waiting(world: &World, tally: &Tally) {
    let (waiting @ 1.., Some(master)) = (tally.jobs_waiting(), world.switchboard.master()) else { return };
    tally.note(format!("Jobs that were still waiting at the end, and whose waits are not counted: {waiting}."));
    let Ok(snapshot) = master.actors.master.ask(master::snapshot::GetSnapshot).await else { return };
    for view in snapshot.frameworks.iter().take(MOST_EXPLAINED) {
        let Ok(why) = master.why(&Default::default(), view.framework.id.as_str()).await.and_then(Answer::finish) else {
            continue;
        };
        for reason in why.roles.values().filter_map(|reasons| reasons.first()) {
            tally.note(format!("For {:?}, on {} of {} agents: {}.", why.name, reason.agents, why.agents, reason.text));
        }
    }
}

fn draw_faults(
    scenario: &Scenario,
    frameworks: &[String],
    horizon: Duration,
    random: &mut Random,
) -> Vec<(Duration, Fault)> {
    let plans = scenario.faults.iter();
    let mut faults: Vec<_> =
        plans.flat_map(|plan| plan.draw(random, horizon, scenario.agents.len(), frameworks)).collect();
    faults.sort_by_key(|(at, _)| *at);
    faults
}

/// When the last fault has passed and the last quota has been set.
fn last_trouble(scenario: &Scenario, faults: &[(Duration, Fault)]) -> Duration {
    let ends = faults.iter().map(|(at, fault)| *at + fault.lasting());
    ends.chain(scenario.quotas.iter().map(|(at, _)| *at)).max().unwrap_or_default()
}

async fn strike(world: Rc<World>, faults: Vec<(Duration, Fault)>) {
    let origin = Instant::now();
    for (at, fault) in faults {
        time::sleep_until(origin + at).await;
        world.inject(&fault);
    }
}

/// Until every job is done, or those that are left are stuck.
async fn until_done(world: &World, tally: &Tally, earliest_stall: Duration, longest_job: Duration) {
    while tally.jobs_left() > 0 {
        let stalled_at = tally.figures().last_progress.max(earliest_stall) + longest_job + STALL;
        let Some(patience) = stalled_at.checked_sub(world.watch.elapsed()).filter(|left| !left.is_zero()) else {
            return;
        };
        let _ = time::within(patience, tally.all_done.notified()).await;
    }
}

#[cfg(test)]
mod tests {
    use protocol::{Quantities, Resources};

    use super::*;
    use crate::sim::world::AgentSpec;

    #[test]
    fn the_example_of_the_drf_paper() {
        let needs = |text: &str| -> Quantities { text.parse::<Resources>().unwrap().quantities() };
        let user = |name: &str, task| {
            let habit = Habit::Service { instances: 100, needs: needs(task) };
            FrameworkPlan { tasks_per_offer: 1, ..FrameworkPlan::new(name.to_owned(), name.parse().unwrap(), habit) }
        };
        let scenario = Scenario {
            agents: vec![AgentSpec {
                resources: "cpus:9;mem:18432".parse().unwrap(),
                attributes: Vec::new(),
                hostname: None,
            }],
            frameworks: vec![user("a", "cpus:1;mem:4096"), user("b", "cpus:3;mem:1024")],
            duration: Some(Duration::from_secs(60)),
            ..Scenario::empty("drf".to_owned())
        };
        let outcome = replay(&scenario, 0, None);
        assert!(outcome.violations.is_empty());
        assert_eq!(outcome.roles.values().map(|role| role.running_at_end).collect::<Vec<_>>(), [3, 2]);
    }

    #[test]
    fn a_run_that_stalls_says_why() {
        let notes = |more: &str| {
            let text = format!(
                "[[agents]]\nresources = 'cpus:4;mem:64'\n[[frameworks]]\nname = 'f'\nhabit = 'batch'\nrole = 'r'\njobs = 1\n\
                 run_time = '1secs'\nresources = 'cpus:1'\n{more}"
            );
            replay(&Scenario::parse(&text, "s.toml".as_ref()).unwrap(), 0, None).notes.join(" ")
        };
        assert!(
            notes("[master]\nroles = 'a'")
                .contains("could not subscribe: the master dismissed the framework: role 'r'")
        );
        let queued = notes("[master]\nmin_allocatable_resources = 'cpus:5'");
        assert!(queued.contains("not counted") && queued.contains("on 1 of 1 agents"), "{queued}");
    }

    #[test]
    fn one_seed_gives_one_trace() {
        let digest = |seed| replay(&Scenario::chaos(3), seed, None).digest;
        assert_eq!(digest(1), digest(1));
        assert_ne!(digest(1), digest(2));
    }
}
