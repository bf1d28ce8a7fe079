//! The web UI, in a browser and as the master serves it.

use mesolith::client::v1::{self, TaskState};
use mesolith::client::{Budget, shell_task};
use serde_json::json;

use crate::authentication::{MARKER, secrets};
use crate::browser::{Browser, ENTER};
use crate::hollow::crowded_master;
use crate::rig::{Cluster, Framework, http, user};

const SCRIPT: &str = "<script>alert(1)</script>";
/// Fit to be an id and a file's name, and full of what means something in markup and in an address.
const IMAGE: &str = "<img src=x onerror=alert(2)> #?&%41+é";

/// A framework with one running task. Whatever they can name, they name badly.
async fn mischief(cluster: &Cluster) -> Framework {
    let labels = Some(v1::Labels { labels: vec![v1::Label { key: "label".into(), value: Some(SCRIPT.into()) }] });
    let (name, webui_url) = (format!("framework {SCRIPT}"), Some("javascript:alert(3)".into()));
    let info = v1::FrameworkInfo { user: user(), name, webui_url, checkpoint: Some(true), ..Default::default() };
    let mut framework = cluster.subscribe(info).await;
    let line = format!(
        "mkdir work; echo 'in a file {SCRIPT}' > 'work/{IMAGE}'; echo 'first {SCRIPT}'; \
         until [ -e {} ]; do sleep 0.05; done; echo second; exit 3",
        cluster.path("gate").display()
    );
    framework.launch_with(IMAGE, &line, |task| (task.name, task.labels) = (SCRIPT.into(), labels)).await;
    framework.running().await;
    framework
}

#[tokio::test]
#[ignore = "needs Debian's chromium-driver"]
async fn every_page_shows_a_live_cluster_and_names_stay_text() {
    let (cluster, browser) = (Cluster::start(), Browser::start().await);
    let mut framework = mischief(&cluster).await;
    let quota = json!({"quota_configs": [{"role": "eng/web", "limits": {"cpus": {"value": 1.5}}}]});
    assert_eq!(cluster.master.post("/api/v1", json!({"type": "UPDATE_QUOTA", "update_quota": quota})).await.0, 200);
    let window = json!({"machine_ids": [{"hostname": SCRIPT}], "unavailability": {"start": {"nanoseconds": 1}}});
    assert_eq!(cluster.master.post("/maintenance/schedule", json!({"windows": [window]})).await.0, 200);

    browser.open(&format!("http://{}/", cluster.master.address)).await;
    browser.sees(&["1 agent · 1 framework · 1 task", "0.1 of 2", SCRIPT]).await;
    for (link, texts) in [
        ("Agents", &["localhost", "0.1 / 2"][..]),
        ("localhost", &["To take it out", IMAGE, SCRIPT]),
        ("Its actors", &["of the agent", "containerizer"]),
        ("Actors", &["of the master", "allocator"]),
        ("Roles", &["└ web", "limit 1.5", "fair 100%"]),
        ("Offers", &["Held by", SCRIPT]),
        ("Maintenance", &["scheduled", SCRIPT]),
        ("Leaks", &["Nothing is leaked."]),
        ("Frameworks", &["Oldest offer", SCRIPT]),
        ("framework <", &["Why it is not offered more", "on offer", "Offers that it holds"]),
        (IMAGE, &["History", &format!("label={SCRIPT}")]),
        ("Trace", &["RunTask", "isolating"]),
        ("Files", &["Sandbox", "work/"]),
        ("work/", &["Sandbox / work"]),
        (IMAGE, &[&format!("in a file {SCRIPT}")]),
        ("stdout", &[&format!("first {SCRIPT}")]),
    ] {
        browser.follow(link).await;
        browser.sees(texts).await;
        let smuggled = "document.querySelectorAll('main script, main img, [href^=javascript]').length";
        assert_eq!(browser.evaluate(smuggled).await, 0, "on {link}");
    }

    std::fs::write(cluster.path("gate"), "").unwrap();
    assert_eq!(framework.end().await.0, TaskState::TaskFailed);
    browser.sees(&[&format!("first {SCRIPT}\nsecond"), "failed"]).await;
    browser.follow("Overview").await;
    browser.sees(&["1 task failed in the last 15", "exited with status 3"]).await;
    assert_eq!(browser.errors().await, [json!(null); 0]);

    drop(cluster);
    browser.sees(&["There is no answer from the master", "exited with status 3"]).await;
}

#[tokio::test]
#[ignore = "needs Debian's chromium-driver"]
async fn the_keyboard_finds_a_task_and_its_address_can_be_shared() {
    let (cluster, browser) = (Cluster::start(), Browser::start().await);
    let mut framework = cluster.framework(false).await;
    let offer = framework.offer().await;
    let mut budget = Budget::of(&offer);
    let mut task =
        |number| shell_task(format!("job.{number}"), &offer, budget.take(&[("cpus", 0.01)]).unwrap(), "true");
    framework.scheduler.launch(&offer, (1..=52).map(&mut task).collect()).await.unwrap();
    for _ in 1..=52 {
        framework.end().await;
    }

    let home = format!("http://{}/", cluster.master.address);
    browser.open(&home).await;
    browser.sees(&["1 agent · 1 framework"]).await;
    browser.press("gt").await;
    browser.sees(&["1–50 of 52"]).await;
    browser.open(&format!("{home}#/tasks?sort=id")).await;
    browser.until("document.querySelector('th[aria-sort]').innerText === 'Task'").await;
    browser.press("]").await;
    browser.sees(&["51–52 of 52", "job.51", "job.52"]).await;
    browser.press("/JOB.5").await;
    browser.sees(&["1–4 of 4"]).await;

    let shared = browser.evaluate("location.href").await;
    browser.open("about:blank").await;
    browser.open(shared.as_str().unwrap()).await;
    browser.sees(&["1–4 of 4"]).await;
    browser.press(&format!("jjjk{ENTER}")).await;
    browser.until("document.title.startsWith('job.50 ')").await;

    let background = "getComputedStyle(document.body).backgroundColor";
    let before = browser.evaluate(background).await;
    browser.press("d").await;
    assert_ne!(browser.evaluate(background).await, before);

    // As Marathon links to a sandbox.
    let id = framework.scheduler.id();
    browser.open(&format!("{home}#/slaves/{}/frameworks/{id}/executors/job.7/browse", offer.agent_id)).await;
    browser.sees(&["job.7", "Sandbox", "Download"]).await;
    browser.open(&format!("{home}#/tasks/{id}/absent%")).await;
    browser.sees(&["Not found", "task \"absent%\" was not found"]).await;
    assert_eq!(browser.errors().await, [json!(null); 0]);
}

#[tokio::test]
async fn a_framework_in_two_roles_counts_once_in_their_parent() {
    let cluster = Cluster::start();
    let multi_role = v1::framework_info::capability::Type::MultiRole;
    let capabilities = vec![v1::framework_info::Capability { r#type: Some(multi_role.into()) }];
    let roles = vec!["eng/a".into(), "eng/b".into()];
    let _framework =
        cluster.subscribe(v1::FrameworkInfo { user: user(), roles, capabilities, ..Default::default() }).await;
    let parent = &cluster.master.json("/mesolith/view/roles").await["rows"][0];
    assert_eq!([&parent["id"], &parent["frameworks"]], [&json!("eng"), &json!(1)]);
}

#[tokio::test]
async fn the_master_relays_only_to_its_agents_and_never_as_a_page() {
    let cluster = Cluster::start();
    let _framework = mischief(&cluster).await;
    let page = cluster.master.get("/").await;
    assert!(page.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));

    let listed = cluster.master.json("/mesolith/view/tasks?search=LABEL+alert").await["rows"][0].take();
    assert_eq!(listed["id"], IMAGE);
    let relay = async |query: &[(&str, &str)]| {
        let url = reqwest::Url::parse_with_params("http://master", query).unwrap();
        cluster.master.get(&format!("/mesolith/relay?{}", url.query().unwrap())).await
    };
    let download = async |path| relay(&[("route", "download"), ("task", IMAGE), ("path", path)]).await;

    let file = download("stderr").await;
    assert_eq!(file.status(), 200);
    assert_eq!(file.headers()["content-type"], "application/octet-stream");
    assert_eq!(file.headers()["content-disposition"], "attachment; filename=stderr");
    assert_eq!(download("absent").await.status(), 404);
    assert_eq!(download("../../../../../../../../meta/agent.redb").await.status(), 400);

    let agent = listed["agent_id"].as_str().unwrap();
    assert_eq!(relay(&[("route", "leaks"), ("agent", agent)]).await.status(), 200);
    assert_eq!(relay(&[("route", "/flags"), ("agent", agent)]).await.status(), 400);
    assert_eq!(relay(&[("route", "browse"), ("agent", agent), ("path", "/")]).await.status(), 403);
    assert_eq!(relay(&[("route", "leaks"), ("agent", &cluster.agent().address)]).await.status(), 404);
}

#[tokio::test]
#[ignore = "needs Debian's chromium-driver"]
async fn a_browser_reads_as_its_user_on_master_and_agent() {
    let (files, browser) = (secrets(), Browser::start().await);
    let only_ann = json!([
        {"principals": {"values": ["ann"]}, "users": {"type": "ANY"}},
        {"principals": {"type": "ANY"}, "users": {"type": "NONE"}},
    ]);
    let cluster = Cluster::with(|daemon| {
        let is_master = daemon.get_args().next().unwrap() == "master";
        daemon
            .arg(if is_master { "--credentials" } else { "--http_credentials" })
            .arg(files.path().join("credentials"));
        // The agent has no ACLs, so it is the master that keeps the task's files from others.
        let acls = is_master.then(|| format!("--acls={}", json!({"view_tasks": only_ann})));
        daemon.arg("--authenticate_http_readonly").args(acls);
    });
    let _framework = mischief(&cluster).await;
    let address = &cluster.master.address;
    assert_eq!(cluster.master.get("/").await.status(), 401);

    let as_other = async |path: &str| {
        let url = reqwest::Url::parse_with_params(&format!("http://{address}/mesolith/{path}"), [("task", IMAGE)]);
        http().get(url.unwrap()).basic_auth("agent", Some(format!("b:{MARKER}"))).send().await.unwrap()
    };
    for hidden in ["view/task", "relay?route=log&path=stdout"] {
        assert_eq!(as_other(hidden).await.status(), 404);
    }
    for view in ["view/tasks", "view/agents", "view/overview", "view/roles"] {
        let shown = as_other(view).await.error_for_status().unwrap().text().await.unwrap();
        assert!(!shown.contains("onerror"), "{shown}");
    }

    browser.open(&format!("http://ann:a%3A{MARKER}@{address}/#/tasks")).await;
    browser.follow("out").await;
    browser.sees(&[&format!("first {SCRIPT}")]).await;
    assert_eq!(browser.errors().await, [json!(null); 0]);
}

#[tokio::test]
#[ignore = "needs Debian's chromium-driver"]
async fn a_page_of_a_hundred_thousand_tasks_loads_only_its_rows() {
    let (master, browser) = (crowded_master(1000).await, Browser::start().await);
    browser.open(&format!("http://{}/#/tasks?sort=-id", master.address)).await;
    browser.sees(&["1–50 of 100,000", "task-99999", "task-99950"]).await;
    browser.press("/host777 task-7775").await;
    browser.sees(&["1–10 of 10", "task-77759"]).await;
    browser.follow("Overview").await;
    browser.sees(&["1,000 agents · 10 frameworks · 100,000 tasks", "10,000 of 64,000"]).await;
    let sizes = "performance.getEntriesByType('resource').map(entry => entry.decodedBodySize)";
    assert!(browser.evaluate(&format!("Math.max(...{sizes})")).await.as_u64().unwrap() < 50_000);
}
