//! A scenario that starts from a real cluster, as a master's `/state` describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use protocol::resources::{Kind, Reservation};
use protocol::v1::TaskState;
use protocol::{Quantities, Resources, Role, Scalar, attributes};
use serde::Deserialize;
use serde_json::Value;

use super::{FrameworkPlan, Habit, Resident, Scenario};
use crate::daemon::parse_weights;
use crate::sim::workload::{Flaw, InputError, read_text};
use crate::sim::world::{AgentSpec, MAX_AGENTS};
use crate::text::printable;

/// In characters. A framework's name starts the ids of its tasks, which have at most 255 bytes.
const LONGEST_NAME: usize = 50;

#[derive(Deserialize)]
struct State {
    slaves: Option<Vec<Agent>>,
    #[serde(default)]
    frameworks: Vec<Framework>,
    #[serde(default)]
    flags: Flags,
}

#[derive(Default, Deserialize)]
struct Flags {
    weights: Option<String>,
}

#[derive(Deserialize)]
struct Agent {
    id: String,
    hostname: String,
    active: Option<bool>,
    #[serde(default)]
    deactivated: bool,
    #[serde(default)]
    attributes: BTreeMap<String, Value>,
    resources: Amounts,
    #[serde(default)]
    reserved_resources: BTreeMap<Role, Amounts>,
}

#[derive(Deserialize)]
struct Framework {
    name: String,
    role: Option<Role>,
    tasks: Option<Vec<Holder>>,
    #[serde(default)]
    executors: Vec<Holder>,
}

/// A task, or an executor, which has no state.
#[derive(Deserialize)]
struct Holder {
    slave_id: String,
    #[serde(default)]
    executor_id: String,
    role: Option<Role>,
    state: Option<String>,
    resources: Amounts,
}

/// The scalars that are not revocable. The simulator's frameworks ask for nothing else.
#[derive(Deserialize)]
#[serde(try_from = "BTreeMap<String, Value>")]
struct Amounts(Quantities);

impl TryFrom<BTreeMap<String, Value>> for Amounts {
    type Error = String;

    fn try_from(all: BTreeMap<String, Value>) -> Result<Self, String> {
        let lasting = all.iter().filter(|(name, _)| !name.ends_with("_revocable"));
        let scalars = lasting.filter_map(|(name, value)| Some((name.as_str(), value.as_f64()?)));
        let read = scalars.map(|(name, amount)| match Scalar::try_from(amount) {
            Ok(amount) => Ok((name, amount)),
            Err(cause) => Err(format!("{name:?}: {cause}")),
        });
        read.collect::<Result<_, _>>().map(Self)
    }
}

impl Scenario {
    pub fn from_state(path: &Path) -> Result<Self, InputError> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Self::parse_state(name, &read_text(path)?).map_err(InputError::of(path))
    }

    /// A list of nodes says nothing of disk, or of a cluster's own kinds of resource, so a state's tasks do without.
    pub fn replace_agents(&mut self, nodes: Vec<AgentSpec>) {
        self.agents = nodes;
        let mut dropped = BTreeSet::new();
        for plan in &mut self.frameworks {
            let Habit::Resident(residents) = &mut plan.habit else { continue };
            for Resident { needs, .. } in &mut *residents {
                let (kept, others): (Vec<_>, Vec<_>) =
                    needs.iter().partition(|(name, _)| matches!(*name, "cpus" | "mem" | "gpus"));
                dropped.extend(others.into_iter().map(|(name, _)| name.to_owned()));
                *needs = kept.into_iter().collect();
            }
            residents.retain(|resident| !resident.needs.is_empty());
        }
        self.notes
            .extend(dropped.iter().map(|name| format!("Nodes have no {name:?}, so the state's tasks asked for none.")));
    }

    fn parse_state(name: String, text: &str) -> Result<Self, Flaw> {
        let no_state = |cause: &str| format!("this is not what a master's /state answers: {cause}");
        let state: State = serde_json::from_str(text).map_err(|error| (None, no_state(&error.to_string())))?;
        let agents = state.slaves.ok_or_else(|| (None, no_state("it has no \"slaves\"")))?;
        if agents.len() > MAX_AGENTS {
            return Err((None, format!("a cluster has at most {MAX_AGENTS} agents")));
        }
        let mut scenario = Self::empty(name);
        scenario.master.allocator.weights = parse_weights(state.flags.weights.as_deref().unwrap_or_default())
            .map_err(|cause| (None, format!("the flag \"weights\": {cause}")))?;

        let (mut hosts, mut taken) = (BTreeMap::new(), BTreeSet::new());
        for agent in agents.iter().filter(|agent| agent.active != Some(false) && !agent.deactivated) {
            let host = unique(&agent.hostname, &mut taken);
            scenario.agents.push(agent.spec(host.clone()));
            hosts.insert(agent.id.as_str(), host);
        }
        if let left_out @ 1.. = agents.len() - scenario.agents.len() {
            scenario.notes.push(format!("Agents of the state that are not active, and were left out: {left_out}."));
        }

        let mut taken = BTreeSet::new();
        for framework in &state.frameworks {
            let by_role =
                framework.residents(&hosts).ok_or_else(|| (None, no_state("a framework has no \"tasks\"")))?;
            let has_several = by_role.len() > 1;
            for (role, residents) in by_role {
                let name = if has_several { format!("{} ({role})", framework.name) } else { framework.name.clone() };
                let name = unique(&printable(&name).chars().take(LONGEST_NAME).collect::<String>(), &mut taken);
                scenario.frameworks.push(FrameworkPlan::new(name, role, Habit::Resident(residents)));
            }
        }
        Ok(scenario)
    }
}

impl Agent {
    /// Every reservation becomes a static one, and every volume plain disk.
    fn spec(&self, hostname: String) -> AgentSpec {
        let plain = |Amounts(amounts): &Amounts| {
            amounts.iter().fold(Resources::default(), |all, (name, amount)| all + &Resources::scalar(name, amount))
        };
        let mut resources = plain(&self.resources);
        for (role, amounts) in self.reserved_resources.iter().filter(|(role, _)| !role.is_default()) {
            let part = plain(amounts).intersection(&resources);
            resources -= &part;
            resources += &part.map_kinds(|kind| Kind { reservations: vec![Reservation::fixed(role.clone())], ..kind });
        }
        let attribute = |(name, value): (&String, &Value)| {
            attributes::parse(&format!("{name}:{}", value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
                .ok()
        };
        let attributes = self.attributes.iter().filter_map(attribute).flatten().collect();
        AgentSpec { resources, attributes, hostname: Some(hostname) }
    }
}

impl Framework {
    /// What an executor holds is added to its first task.
    fn residents(&self, hosts: &BTreeMap<&str, String>) -> Option<BTreeMap<Role, Vec<Resident>>> {
        let mut executors: BTreeMap<_, _> =
            self.executors.iter().map(|executor| ((&executor.slave_id, &executor.executor_id), executor)).collect();
        let mut by_role = BTreeMap::<Role, Vec<Resident>>::new();
        let mut add = |holder: &Holder, executor: Option<&Holder>| {
            let needs: Quantities = [holder].into_iter().chain(executor).map(|each| each.resources.0.clone()).sum();
            let role = holder.role.as_ref().or(self.role.as_ref()).cloned().unwrap_or(Role::DEFAULT);
            if !needs.is_empty() {
                let host = hosts.get(holder.slave_id.as_str()).cloned();
                by_role.entry(role).or_default().push(Resident { host, needs });
            }
        };
        let has_ended = |task: &Holder| {
            task.state.as_deref().and_then(TaskState::from_str_name).is_some_and(TaskState::is_terminal)
        };
        for task in self.tasks.as_ref()?.iter().filter(|task| !has_ended(task)) {
            add(task, executors.remove(&(&task.slave_id, &task.executor_id)));
        }
        executors.into_values().for_each(|idle| add(idle, None));
        Some(by_role)
    }
}

/// Agents may share a hostname, and frameworks a name. In a scenario, names tell them apart.
fn unique(name: &str, taken: &mut BTreeSet<String>) -> String {
    let numbered = (taken.len() + 1..).map(|number| format!("{name}#{number}"));
    std::iter::once(name.to_owned()).chain(numbered).find(|name| taken.insert(name.clone())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::sim::replay::replay;

    /// Full to the brim, so that the tasks fit only where they were.
    fn state() -> String {
        let agent = |id, cpus| json!({"id": id, "hostname": "host", "resources": {"cpus": cpus, "ports": "[1-9]"}});
        let task = |agent, role, cpus, executor, state| {
            let resources = json!({"cpus": cpus, "gpus": 0, "cpus_revocable": 7});
            json!({"slave_id": agent, "role": role, "executor_id": executor, "state": state, "resources": resources})
        };
        let mut agents = [agent("S0", 3), agent("S1", 2), agent("S2", 4), agent("S3", 64)];
        agents[2]["reserved_resources"] = json!({"db": {"cpus": 1}});
        agents[3]["active"] = json!(false);
        let first = [task("S1", "web", 2, "", "TASK_RUNNING"), task("S0", "web", 3, "", "TASK_FINISHED")];
        let second = [task("S0", "web", 3, "", "TASK_STAGING"), task("S2", "db", 3, "e", "TASK_RUNNING")];
        let executors = json!([{"slave_id": "S2", "executor_id": "e", "role": "db", "resources": {"cpus": 1}}]);
        let frameworks = json!([{"name": "f", "tasks": first}, {"name": "f", "tasks": second, "executors": executors}]);
        json!({"slaves": agents, "frameworks": frameworks, "flags": {"weights": "db=2"}}).to_string()
    }

    #[test]
    fn tasks_start_where_they_were_and_before_any_other_work() {
        let today = Scenario::parse_state("today".into(), &state()).unwrap();
        let more =
            "duration = '1mins'\n[[frameworks]]\nname = 'new'\nhabit = 'service'\ninstances = 9\nresources = 'cpus:1'";
        let run = |more: &str| replay(&today.clone().extended(more, "s.toml".as_ref()).unwrap(), 0, None);
        let running =
            |more| run(more).roles.into_iter().map(|(role, it)| (role, it.running_at_end)).collect::<Vec<_>>();

        let outcome = run(more);
        assert!(outcome.violations.is_empty() && outcome.utilisation["cpus"] > 0.999, "{:?}", outcome.notes);
        assert_eq!((outcome.agents, outcome.virtual_seconds.round()), (3, 60.0));
        assert_eq!(running(more), [("db".into(), 1), ("web".into(), 2)]);
        let larger = format!("{more}\n[[agents]]\nresources = 'cpus:5'");
        assert_eq!(running(&larger), [("*".into(), 5), ("db".into(), 1), ("web".into(), 2)]);
    }

    #[test]
    fn on_other_nodes_tasks_need_no_disk_and_those_left_over_are_counted() {
        let mut today = Scenario::parse_state("today".into(), &state().replace("\"gpus\":0", "\"disk\":9")).unwrap();
        today.replace_agents(vec![AgentSpec {
            resources: "cpus:5".parse().unwrap(),
            attributes: Vec::new(),
            hostname: None,
        }]);
        today.frameworks.retain(|plan| plan.role.as_str() == "web");
        let too_large = Resident { host: None, needs: Quantities::from_iter([("cpus", Scalar::whole(6))]) };
        today.frameworks.push(FrameworkPlan::new("big".into(), Role::DEFAULT, Habit::Resident(vec![too_large])));
        let outcome = replay(&today, 0, None);
        assert_eq!((outcome.roles["web"].running_at_end, outcome.tasks.waiting_at_end), (2, 1));
        assert!(outcome.notes.iter().any(|note| note.contains("no \"disk\"")));
    }

    #[test]
    fn other_answers_are_refused_with_the_cause() {
        for (text, cause) in [
            ("", "EOF"),
            (r#"{"frameworks": []}"#, "it has no \"slaves\""),
            (r#"{"slaves": [], "frameworks": [{"name": "from /state-summary"}]}"#, "has no \"tasks\""),
            (r#"{"slaves": [{"id": "", "hostname": "", "resources": {"cpus": -1}}]}"#, "\"cpus\": -1 is not an amount"),
        ] {
            let (_, error) = Scenario::parse_state(String::new(), text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
