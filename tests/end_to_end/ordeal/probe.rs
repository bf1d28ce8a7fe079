//! Asks every master, all the time, whether it leads.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures::future::join_all;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::hosts::Host;

#[derive(Default)]
pub struct Probe {
    /// The status of each master's last answer, if it gave one.
    statuses: [Cell<Option<u16>>; 3],
    /// When each leader says it was elected, and when it was first heard to lead. All hosts have one clock.
    terms: RefCell<Vec<(f64, Instant)>>,
}

impl Probe {
    pub fn leader(&self) -> Option<usize> {
        self.statuses.iter().position(|status| status.get() == Some(200))
    }

    pub fn followers(&self) -> usize {
        self.statuses.iter().filter(|status| status.get() == Some(307)).count()
    }

    pub fn terms(&self) -> usize {
        self.terms.borrow().len()
    }

    /// Panics if a master answers as the leader to a call that was sent after its successor had done so.
    pub async fn watch(&self, masters: &[Host; 3]) {
        let http = transfer::web::direct_client().redirect(reqwest::redirect::Policy::none());
        let http = http.timeout(Duration::from_secs(1)).build().unwrap();
        let watch = async |(master, status): (&Host, &Cell<Option<u16>>)| loop {
            let request =
                http.post(format!("http://{}:5050/api/v1", master.ip)).header("Content-Type", "application/json");
            let (sent, answer) = (Instant::now(), request.body(r#"{"type": "GET_MASTER"}"#).send().await.ok());
            status.set(answer.as_ref().map(|answer| answer.status().as_u16()));
            if let Some(answer) = answer.filter(|answer| answer.status() == 200)
                && let Ok(body) = answer.bytes().await
            {
                self.note(master, sent, &serde_json::from_slice(&body).unwrap());
            }
            sleep(Duration::from_millis(20)).await;
        };
        join_all(masters.iter().zip(&self.statuses).map(watch)).await;
    }

    fn note(&self, master: &Host, sent: Instant, answer: &Value) {
        let (elected, mut terms) = (answer["get_master"]["elected_time"].as_f64().unwrap(), self.terms.borrow_mut());
        assert!(!terms.iter().any(|(other, since)| *other > elected && *since < sent), "{} leads too", master.name);
        if !terms.iter().any(|(known, _)| *known == elected) {
            terms.push((elected, Instant::now()));
        }
    }
}
