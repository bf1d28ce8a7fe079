//! Debian's Chromium, driven through WebDriver.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{PATIENCE, Process, http};

pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    driver: Process,
    session: String,
    _home: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let (home, mut command) = (tempfile::tempdir().unwrap(), Command::new("chromedriver"));
        command.arg("--port=0").envs([("HOME", home.path()), ("TMPDIR", home.path())]).process_group(0);
        let mut driver = Process(command.stdout(Stdio::piped()).spawn().expect("chromium-driver is not installed"));
        let mut lines = BufReader::new(driver.0.stdout.take().unwrap()).lines().map_while(Result::ok);
        let port = lines.find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', ""))).unwrap();
        std::thread::spawn(move || lines.for_each(drop));

        let mut browser = Self { driver, session: format!("http://127.0.0.1:{port}/session"), _home: home };
        let only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost";
        let flags = ["--headless", "--no-sandbox", "--disable-dev-shm-usage", "--no-proxy-server", only_loopback];
        let wishes = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let started = browser.order("", json!({"capabilities": {"alwaysMatch": wishes}})).await;
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    /// Any order fails while an alert is open, so no script that a name smuggles in can go unnoticed.
    async fn order(&self, path: &str, body: Value) -> Value {
        let response = http().post(format!("{}{path}", self.session)).body(body.to_string()).send().await.unwrap();
        let (status, answer) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{path} {body}: {answer}");
        serde_json::from_str::<Value>(&answer).unwrap()["value"].take()
    }

    pub async fn open(&self, url: &str) {
        self.order("/url", json!({"url": url})).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.order("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    pub async fn until(&self, condition: &str) {
        let poll = async {
            while self.evaluate(condition).await != true {
                tokio::time::sleep(std::time::Duration::from_millis(25)).await;
            }
        };
        if tokio::time::timeout(PATIENCE, poll).await.is_err() {
            let page = self.evaluate("location.href + '\\n' + document.body.innerText").await;
            panic!("never {condition}, on {}\n{:?}", page.as_str().unwrap(), self.errors().await);
        }
    }

    /// Waits until the page for the present address shows all of these.
    pub async fn sees(&self, texts: &[&str]) {
        let is_drawn = "document.querySelector('main').ariaBusy === 'false'";
        self.until(&format!("{is_drawn} && {}.every(text => document.body.innerText.includes(text))", json!(texts)))
            .await;
    }

    pub async fn follow(&self, text: &str) {
        let find = format!("[...document.links].find(link => link.innerText.trim().startsWith({}))", json!(text));
        self.until(&format!("{find} !== undefined")).await;
        let link = self.evaluate(&find).await;
        let id = link.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.order(&format!("/element/{id}/click"), json!({})).await;
    }

    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Value>()});
        self.order("/actions", json!({"actions": [keyboard]})).await;
    }

    /// What scripts have thrown and the page's policy has refused, since this was last called.
    pub async fn errors(&self) -> Vec<Value> {
        let log = self.order("/se/log", json!({"type": "browser"})).await;
        log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.driver.0.id().cast_signed()), Signal::SIGKILL);
    }
}
