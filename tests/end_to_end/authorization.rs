//! ACLs and the firewall, on every route and call.

use std::process::Command;

use mesolith::client::v1::{self, TaskState};
use protocol::authorization::Action;
use protocol::wire::{from_json_value, recordio};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::confined::{Confined, GATE, scalar, shell, task};
use crate::operator::Subscriber;
use crate::rig::{Cluster, Daemon, Framework, mesolith, until};
use crate::run::outcome;

/// It is in the name of everything that only `admin` may see.
const MARKER: &str = "classified";

fn rule(action: Action, principals: &str, objects: &str) -> (Action, Value) {
    let side =
        |names: &str| if matches!(names, "ANY" | "NONE") { json!({"type": names}) } else { json!({"values": [names]}) };
    (action, json!({"principals": side(principals), action.objects_key(): side(objects)}))
}

/// Nothing is permitted but these rules, agents' registration, and anything to `admin`.
fn acls(rules: Vec<(Action, Value)>) -> Value {
    let mut acls = json!({"permissive": false});
    Action::ALL.iter().for_each(|action| acls[action.name()] = json!([rule(*action, "admin", "ANY").1]));
    for (action, rule) in rules.into_iter().chain([rule(Action::RegisterAgent, "ANY", "ANY")]) {
        acls[action.name()].as_array_mut().unwrap().push(rule);
    }
    acls
}

/// A cluster in which a framework, its task, its role's reservation, weight and quota and a file bear the marker.
struct Guarded {
    cluster: Cluster,
    framework: Framework,
    agent_id: Value,
    container_id: String,
    sandbox: String,
    _files: TempDir,
}

fn request(daemon: &Daemon, who: &str, method: Method, target: &str) -> RequestBuilder {
    // A redirect is an answer of its own: where it leads has other rules.
    let client =
        transfer::web::direct_client().redirect(reqwest::redirect::Policy::none()).timeout(crate::rig::PATIENCE);
    client
        .build()
        .unwrap()
        .request(method, format!("http://{}{target}", daemon.address))
        .basic_auth(who, Some("secret"))
}

async fn send(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

async fn get(daemon: &Daemon, who: &str, target: &str) -> (u16, String) {
    send(request(daemon, who, Method::GET, target)).await
}

async fn call(daemon: &Daemon, who: &str, kind: &str, payloads: &Value) -> (u16, String) {
    let (request, mut call) = (request(daemon, who, Method::POST, "/api/v1"), payloads.clone());
    call["type"] = kind.into();
    match kind {
        "SUBSCRIBE" => (200, Subscriber::with(request).await.next().await.unwrap().to_string()),
        "ATTACH_CONTAINER_INPUT" => {
            let request = request.header("Content-Type", recordio::MEDIA_TYPE);
            send(
                request
                    .header("Message-Content-Type", "application/json")
                    .body(recordio::frame(call.to_string().as_bytes())),
            )
            .await
        }
        _ => send(request.header("Content-Type", "application/json").body(call.to_string())).await,
    }
}

fn disk(principal: &str) -> Value {
    let reservation = json!({"type": "DYNAMIC", "role": MARKER, "principal": principal});
    json!({"name": "disk", "type": "SCALAR", "scalar": {"value": 8}, "reservations": [reservation]})
}

fn volume(id: &str, principal: &str) -> Value {
    let mut volume = disk("admin");
    volume["disk"] =
        json!({"persistence": {"id": id, "principal": principal}, "volume": {"container_path": "v", "mode": "RW"}});
    volume
}

impl Guarded {
    async fn start(rules: Vec<(Action, Value)>) -> Self {
        let (files, acls) = (tempfile::tempdir().unwrap(), acls(rules).to_string());
        let logins = ["admin", "ann", "eve"].map(|principal| json!({"principal": principal, "secret": "secret"}));
        std::fs::write(files.path().join("logins"), json!({"credentials": logins}).to_string()).unwrap();
        let cluster = Cluster::with(|daemon| {
            let is_master = daemon.get_args().next().unwrap() == "master";
            daemon.args(if is_master { &["--credentials"][..] } else { &["--no-switch_user", "--http_credentials"] });
            daemon.arg(files.path().join("logins")).arg("--log_dir").arg(files.path());
            daemon.args(["--authenticate_http_readonly", "--authenticate_http_readwrite", "--acls", &acls]);
        });
        let state: Value = serde_json::from_str(&get(cluster.agent(), "admin", "/state").await.1).unwrap();
        let agent_id = json!({"value": state["id"]});
        let payloads = json!({
            "reserve_resources": {"agent_id": agent_id, "resources": [disk("admin"), disk("admin")]},
            "create_volumes": {"agent_id": agent_id, "volumes": [volume("old", "admin")]},
            "update_weights": {"weight_infos": [{"role": MARKER, "weight": 2}]},
            "update_quota": {"quota_configs": [{"role": MARKER, "limits": {"cpus": {"value": 1}, "mem": {"value": 512}}}]},
        });
        for kind in ["RESERVE_RESOURCES", "CREATE_VOLUMES", "UPDATE_WEIGHTS", "UPDATE_QUOTA"] {
            assert!(call(&cluster.master, "admin", kind, &payloads).await.0 < 300, "{kind}");
        }
        let mut framework = subscribe(&cluster, MARKER, MARKER).await;
        framework.launch(MARKER, &format!("echo {MARKER}; sleep 600")).await;
        let status = framework.status(|state| state == TaskState::TaskRunning).await;
        let container_id = status.container_status.unwrap().container_id.unwrap().value;
        let sandbox = format!("/frameworks/{}/executors/{MARKER}/runs/latest", framework.scheduler.id());
        let output = format!("/files/download?path={sandbox}/stdout");
        until(async || get(cluster.agent(), "admin", &output).await.1.starts_with(MARKER).then_some(())).await;
        Self { cluster, framework, agent_id, container_id, sandbox, _files: files }
    }

    /// Whether an answer shows the marker, other than by repeating what was asked for.
    fn shows_marker(&self, answer: &str) -> bool {
        answer.replace(&self.sandbox, "").contains(MARKER)
    }

    /// A sound payload for every call of both daemons.
    fn payloads(&self) -> Value {
        let (agent_id, machines) = (&self.agent_id, json!([{"hostname": "localhost", "ip": "127.0.0.1"}]));
        let nested = json!({"container_id": {"value": "child", "parent": {"value": self.container_id}}, "command": {"value": "true"}});
        let standalone = json!({"container_id": {"value": self.container_id}, "command": {"value": "true"}});
        let provider = json!({"info": {"type": "t", "name": "n"}, "type": "t", "name": "n", "resource_provider_id": {"value": "p"}});
        let mut payloads = json!({
            "get_metrics": {},
            "get_containers": {"show_nested": true, "show_standalone": true},
            "set_logging_level": {"level": 1, "duration": {"nanoseconds": 1}},
            "list_files": {"path": self.sandbox},
            "read_file": {"path": format!("{}/stdout", self.sandbox), "offset": 0},
            "update_weights": {"weight_infos": [{"role": "new", "weight": 2}]},
            "update_quota": {"quota_configs": [{"role": MARKER}]},
            "set_quota": {"quota_request": {"role": "new"}},
            "remove_quota": {"role": MARKER},
            "reserve_resources": {"agent_id": agent_id, "resources": [disk("eve")]},
            "unreserve_resources": {"agent_id": agent_id, "resources": [disk("admin")]},
            "create_volumes": {"agent_id": agent_id, "volumes": [volume("new", "eve")]},
            "destroy_volumes": {"agent_id": agent_id, "volumes": [volume("old", "admin")]},
            "grow_volume": {"agent_id": agent_id, "volume": volume("old", "admin"), "addition": disk("admin")},
            "shrink_volume": {"agent_id": agent_id, "volume": volume("old", "admin"), "subtract": {"value": 1}},
            "teardown": {"framework_id": {"value": self.framework.scheduler.id()}},
            "update_maintenance_schedule": {"schedule": {}},
            "attach_container_input": {"type": "CONTAINER_ID", "container_id": standalone["container_id"]},
        });
        for (names, payload) in [
            ("drain_agent deactivate_agent reactivate_agent mark_agent_gone", json!({"agent_id": agent_id})),
            ("start_maintenance stop_maintenance", json!({"machines": machines})),
            ("launch_container wait_container kill_container remove_container attach_container_output", standalone),
            ("launch_nested_container launch_nested_container_session wait_nested_container", nested.clone()),
            ("kill_nested_container remove_nested_container", nested),
            ("add_resource_provider_config update_resource_provider_config", provider.clone()),
            ("remove_resource_provider_config mark_resource_provider_gone", provider),
        ] {
            names.split(' ').for_each(|name| payloads[name] = payload.clone());
        }
        payloads
    }

    /// Gets every route of a daemon as `who`, and returns each as `/help` lists it, with its answer.
    async fn walk(&self, daemon: &Daemon, who: &str) -> Vec<(Value, u16, String)> {
        let (framework, mut answers) = (self.framework.scheduler.id(), Vec::new());
        let agent = self.agent_id["value"].as_str().unwrap();
        let mut routes = daemon.json("/help").await["routes"].as_array().unwrap().clone();
        if let Some(views) = routes.iter().find(|route| route["path"] == "/mesolith/view").cloned() {
            for name in ["overview", "agents", "agent", "frameworks", "framework", "offers", "roles", "tasks"] {
                routes.push(
                    json!({"path": format!("/mesolith/view/{name}"), "realm": views["realm"], "rule": views["rule"]}),
                );
            }
        }
        for route in &routes {
            let path = route["path"].as_str().unwrap();
            let file = if path == "/files/browse" { self.sandbox.clone() } else { format!("{}/stdout", self.sandbox) };
            let (status, answer) =
                get(daemon, who, &format!("{path}?path={file}&offset=0&framework={framework}&agent={agent}")).await;
            answers.push((route.clone(), status, answer));
        }
        answers
    }
}

async fn subscribe(cluster: &Cluster, user: &str, role: &str) -> Framework {
    let info = json!({"user": user, "name": user, "role": role, "principal": "admin"});
    cluster.subscribe(from_json_value(&info).unwrap()).await
}

#[tokio::test]
async fn every_route_keeps_to_the_realm_and_the_rule_that_it_declares() {
    let guarded = Guarded::start(Vec::new()).await;
    let (master, agent) = (&guarded.cluster.master, guarded.cluster.agent());
    for (daemon, telling) in [
        (
            master,
            "/state /state-summary /frameworks /tasks /slaves /roles /weights /quota /metrics /mesolith/why /mesolith/trace \
             /mesolith/view/frameworks /mesolith/view/roles /mesolith/view/tasks",
        ),
        (agent, "/state /containers /monitor/statistics /files/read /files/download /mesolith/log /mesolith/trace"),
    ] {
        for (route, status, _) in guarded.walk(daemon, "stranger").await {
            assert_eq!(status == 401, route["realm"] == "readonly" || route["realm"] == "readwrite", "{route}");
        }
        for (route, status, answer) in guarded.walk(daemon, "eve").await {
            assert!(!guarded.shows_marker(&answer), "{route}: {answer}");
            assert!(status == 403 || route["rule"] != "whole", "{route}: {status}");
        }
        for (route, status, answer) in guarded.walk(daemon, "admin").await {
            let should_tell = telling.split(' ').any(|path| route["path"] == path);
            assert!(status != 403 && (guarded.shows_marker(&answer) || !should_tell), "{route}: {status} {answer}");
        }
    }
    for (daemon, log) in [(master, "/master/log"), (agent, "/slave/log")] {
        let target = format!("/files/read?path={log}&offset=0");
        assert_eq!((get(daemon, "eve", &target).await.0, get(daemon, "admin", &target).await.0), (403, 200));
    }
    let teardown = request(master, "eve", Method::POST, "/teardown")
        .body(format!("frameworkId={}", guarded.framework.scheduler.id()));
    assert_eq!(send(teardown).await.0, 403);
    assert_eq!(send(request(master, "eve", Method::DELETE, &format!("/quota/{MARKER}"))).await.0, 403);
}

#[tokio::test]
async fn every_call_is_refused_or_shows_nothing_to_one_who_has_no_rights() {
    let guarded = Guarded::start(Vec::new()).await;
    let of_master = (1..100).filter_map(|number| v1::master::call::Type::try_from(number).ok());
    let of_agent = (1..100).filter_map(|number| v1::agent::call::Type::try_from(number).ok());
    let calls = (of_master.map(|kind| (&guarded.cluster.master, kind.as_str_name())))
        .chain(of_agent.map(|kind| (guarded.cluster.agent(), kind.as_str_name())));
    let (payloads, mut telling) = (guarded.payloads(), 0);
    for (daemon, kind) in calls {
        let (status, answer) = call(daemon, "eve", kind, &payloads).await;
        if kind.starts_with("GET_") || kind == "SUBSCRIBE" {
            assert!(
                status == if kind == "GET_FLAGS" { 403 } else { 200 } && !guarded.shows_marker(&answer),
                "{kind}: {answer}"
            );
            telling += usize::from(guarded.shows_marker(&call(daemon, "admin", kind, &payloads).await.1));
        } else {
            let has_no_such_file = kind.contains("_FILE") && daemon.address == guarded.cluster.master.address;
            assert_eq!(status, if has_no_such_file { 404 } else { 403 }, "{kind}: {answer}");
        }
    }
    assert!(telling >= 14, "the marker would not have shown anyway: {telling}");
}

#[tokio::test]
async fn mesos_9006_one_who_is_limited_to_a_user_and_a_role_sees_only_those_on_every_path() {
    use Action::{AccessSandbox, GetEndpoint, ViewContainer, ViewExecutor, ViewFramework, ViewRole, ViewTask};
    let mut rules = Vec::from(
        [ViewFramework, ViewTask, ViewExecutor, ViewContainer, AccessSandbox].map(|it| rule(it, "ann", "ann")),
    );
    rules.extend([rule(ViewRole, "ann", "eng/%"), rule(GetEndpoint, "ann", "ANY")]);
    let mut guarded = Guarded::start(rules).await;
    let mut events = Subscriber::with(request(&guarded.cluster.master, "ann", Method::POST, "/api/v1")).await;
    guarded.framework.launch(&format!("{MARKER}-too"), "true").await;
    guarded.framework.end().await;
    let mut own = subscribe(&guarded.cluster, "ann", "eng/web").await;
    own.launch("hers", "sleep 600").await;
    own.running().await;

    while let Some(event) = events.next().await.filter(|event| event["task_updated"]["state"] != "TASK_RUNNING") {
        assert!(!event.to_string().contains(MARKER), "{event}");
    }
    let (master, agent) = (&guarded.cluster.master, guarded.cluster.agent());
    for daemon in [master, agent] {
        for (route, _, answer) in guarded.walk(daemon, "ann").await {
            let shows_hers = ["/state", "/tasks", "/containers", "/files/debug", "/mesolith/trace"]
                .iter()
                .any(|it| route["path"] == *it);
            let has_none = route["path"] == "/files/debug" && daemon.address == master.address;
            assert!(
                !guarded.shows_marker(&answer) && (answer.contains("hers") || !shows_hers || has_none),
                "{route}: {answer}"
            );
        }
    }
    let (_, why) = get(master, "ann", "/mesolith/why?framework=ann").await;
    assert!(why.contains("eng/web") && !why.contains(MARKER), "{why}");
    let agents: Value = serde_json::from_str(&get(master, "ann", "/slaves").await.1).unwrap();
    assert_eq!(agents["slaves"][0]["used_resources"]["cpus"], 0.2);
    let hers = format!("/files/browse?path=/frameworks/{}/executors/hers/runs/latest", own.scheduler.id());
    assert_eq!(get(agent, "ann", &hers).await.0, 200);
}

#[tokio::test]
async fn a_nested_container_needs_the_rights_for_its_parent_s_user_and_its_own() {
    let rules = [(Action::LaunchNestedUnder, MARKER), (Action::LaunchNestedAs, "guest"), (Action::WaitNested, MARKER)];
    let mut rules = Vec::from(rules.map(|(action, user)| rule(action, "ann", user)));
    rules.push(rule(Action::LaunchNestedAs, "eve", "ANY"));
    let guarded = Guarded::start(rules).await;
    let id = json!({"value": "child", "parent": {"value": guarded.container_id}});
    for (who, kind, user, status) in [
        ("eve", "LAUNCH_CONTAINER", "guest", 403),
        ("ann", "LAUNCH_CONTAINER", "root", 403),
        ("ann", "LAUNCH_CONTAINER", "guest", 200),
        ("ann", "KILL_CONTAINER", "", 403),
        ("ann", "WAIT_CONTAINER", "", 200),
    ] {
        let payloads = json!({kind.to_lowercase(): {"container_id": id, "command": {"value": "true", "user": user}}});
        assert_eq!(call(guarded.cluster.agent(), who, kind, &payloads).await.0, status, "{who} {kind} {user}");
    }
}

#[tokio::test]
async fn a_framework_gets_only_its_roles_and_its_users() {
    let rules = vec![rule(Action::RegisterFramework, "ann", "eng/%"), rule(Action::RunTask, "ann", "guest")];
    let acls = format!("--acls={}", acls(rules));
    let cluster = Cluster::with(|daemon| _ = daemon.arg(&acls));
    let info = |role| from_json_value(&json!({"user": "root", "name": "n", "role": role, "principal": "ann"})).unwrap();
    let refusal = cluster.client().subscribe(info("eng")).await.map(drop).unwrap_err();
    assert!(refusal.to_string().contains("Not authorized"), "{refusal}");
    let mut framework = cluster.subscribe(info("eng/web")).await;
    framework.launch("t", "true").await;
    assert_eq!(framework.end().await, (TaskState::TaskError, "Not authorized to launch as user \"root\"".to_owned()));
}

#[tokio::test]
async fn an_agent_refuses_a_user_that_only_its_master_allows() {
    let acls = json!({"run_tasks": [rule(Action::RunTask, "NONE", "outlaw").1]}).to_string();
    let cluster = Cluster::with(|daemon| {
        if daemon.get_args().next().unwrap() == "agent" {
            daemon.args(["--no-switch_user", "--acls", &acls]);
        }
    });
    let mut framework = cluster.framework(false).await;
    for (user, end) in [("outlaw", TaskState::TaskError), ("guest", TaskState::TaskFinished)] {
        framework.launch_with(user, "true", |task| task.command.as_mut().unwrap().user = Some(user.into())).await;
        assert_eq!(framework.end().await.0, end);
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_check_runs_as_its_task_whatever_user_it_names() {
    let cluster = Cluster::start();
    shell(&format!("chmod 755 {}", cluster.path("").display()));
    let mut framework = cluster.framework(false).await;
    let command = json!({"value": "id -un > draft; mv draft checker", "user": "root"});
    let check = from_json_value(&json!({"type": "COMMAND", "command": command, "delay_seconds": 0})).unwrap();
    let as_nobody = |task: &mut v1::TaskInfo| {
        task.command.as_mut().unwrap().user = Some("nobody".into());
        task.health_check = Some(Box::new(check));
    };
    framework.launch_with("t", "until [ -e checker ]; do sleep 0.05; done; grep -qx nobody checker", as_nobody).await;
    assert_eq!(framework.end().await.0, TaskState::TaskFinished);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_leak_is_shown_only_to_those_who_may_view_its_container_and_its_role() {
    let files = tempfile::tempdir().unwrap();
    let logins = ["admin", "ann", "eve"].map(|principal| json!({"principal": principal, "secret": "secret"}));
    std::fs::write(files.path().join("logins"), json!({"credentials": logins}).to_string()).unwrap();
    let mut rules = vec![rule(Action::ViewContainer, "ann", "root"), rule(Action::ViewContainer, "eve", "eve")];
    rules.extend([Action::GetEndpoint, Action::RemoveStandalone, Action::RunTask].map(|it| rule(it, "ANY", "ANY")));
    let (acls, logins) =
        (format!("--acls={}", acls(rules)), format!("--http_credentials={}/logins", files.path().display()));
    let flags = [acls.as_str(), &logins, "--authenticate_http_readonly", "--authenticate_http_readwrite"];
    let mut host = Confined::start("posix/cpu", &flags).await;

    let mut reserved = scalar("mem", 32.0);
    reserved["reservations"] = json!([{"type": "DYNAMIC", "role": "db"}]);
    host.accept(|_| Some(json!({"type": "RESERVE", "reserve": {"resources": [reserved]}}))).await;
    host.launch(&[task("t", GATE, json!({"resources": [scalar("cpus", 0.1), reserved]}))]).await;
    let status = host.framework.status(|state| state == TaskState::TaskRunning).await;
    let container = status.container_status.unwrap().container_id.unwrap().value;
    // A cgroup that something is mounted on cannot be removed.
    let stuck = host.root.cgroups().pop().unwrap().join("stuck").display().to_string();
    shell(&format!("mkdir {stuck}; mount -t tmpfs tmpfs {stuck}"));
    host.release("t");
    host.framework.end().await;

    let agent = host.cluster.agent();
    let retry = format!("/mesolith/leaks/retry?container={container}");
    for (who, sees_leak, sees_role) in [("admin", true, true), ("ann", true, false), ("eve", false, false)] {
        let (status, ledger) = get(agent, who, "/mesolith/leaks").await;
        assert_eq!(
            (status, ledger.contains(&container), ledger.contains("mem(")),
            (200, sees_leak, sees_role),
            "{ledger}"
        );
        assert_eq!(send(request(agent, who, Method::POST, &retry)).await.0, if sees_leak { 200 } else { 404 });
    }
    shell(&format!("umount {stuck}"));
}

#[test]
fn an_agent_that_may_not_register_or_reserve_is_told_why_and_exits() {
    for (rules, cause) in
        [(vec![rule(Action::RegisterAgent, "NONE", "ANY")], "register_agents"), (vec![], "reserve_resources")]
    {
        let (mut master, folder) = (mesolith(), tempfile::tempdir().unwrap());
        let master = Daemon::start(
            master.args(["master", "--port=0", "--registry=in_memory", "--acls"]).arg(acls(rules).to_string()),
            "",
        );
        let flags = [
            "agent",
            "--ip=127.0.0.1",
            "--port=0",
            "--resources=cpus(eng):1",
            "--master",
            &master.address,
            "--work_dir",
        ];
        let (code, _, log) = outcome(mesolith().args(flags).arg(folder.path()));
        assert!(code == 1 && log.contains(cause), "{log}");
    }
}

#[tokio::test]
async fn a_file_of_acls_is_read_as_editors_save_it_or_stops_the_daemon() {
    let folder = tempfile::tempdir().unwrap();
    let master = |text: &str| -> Command {
        std::fs::write(folder.path().join("acls"), text).unwrap();
        let mut master = mesolith();
        master.args(["master", "--port=0", "--registry=in_memory", "--acls"]).arg(folder.path().join("acls"));
        master
    };
    let strict = Daemon::start(&mut master("\u{feff}{\r\n\r\n  \"permissive\": false\r\n}\r\n"), "");
    assert_eq!(strict.get("/flags").await.status(), 403);
    let (code, _, error) = outcome(master("{\n  \"permissive\": true,\n  \"view_flag\": []\n}").arg("--ip=127.0.0.1"));
    assert!(code == 1 && error.contains("--acls: \"view_flag\" is not an ACL at line 3"), "{error}");
}

#[test]
fn the_manual_has_every_acl_and_an_example_that_can_be_read() {
    let manual = include_str!("../../docs/authorization.md");
    for action in Action::ALL {
        let row = manual.lines().find(|line| line.starts_with('|') && line.contains(&format!("`{}`", action.name())));
        assert!(row.is_some_and(|row| row.contains(&format!("| `{}` |", action.objects_key()))), "{}", action.name());
    }
    manual.split("```").nth(1).unwrap().trim_start_matches("json").parse::<protocol::authorization::Acls>().unwrap();
}

#[tokio::test]
async fn the_firewall_closes_an_endpoint_however_it_is_spelt() {
    let rules = json!({"disabled_endpoints": {"paths": ["/master/state", "/files/read"]}}).to_string();
    let master =
        Daemon::start(mesolith().args(["master", "--port=0", "--registry=in_memory", "--firewall_rules", &rules]), "");
    for path in ["/state", "/master/state", "/state/", "//master//state/more", "/%73tate?x", "/master/files/read"] {
        assert_eq!(master.get(path).await.status(), 403, "{path}");
    }
    assert_eq!(master.get("/state-summary").await.status(), 200);
}
