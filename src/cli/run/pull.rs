//! Shows how far an agent has come with pulling the job's image.

use std::time::Duration;

use indicatif::HumanBytes;
use process::time;
use provisioner::Pull;

use super::console::Console;
use crate::client::Client;

const POLL: Duration = Duration::from_millis(100);

/// It never returns: drop it when a task has got past its launch.
pub async fn follow(client: Client, console: Console, agent: String, image: String) {
    let mut is_announced = false;
    loop {
        time::sleep(POLL).await;
        // If the agent does not answer, the task's status will say more than this could.
        let pulls = client.pulls(&agent).await.unwrap_or_default();
        match pulls.into_iter().find(|pull| pull.image == image && pull.layers > 0) {
            Some(Pull { layers, layers_stored, bytes, bytes_received, .. }) => {
                let (received, all) = (HumanBytes(bytes_received), HumanBytes(bytes));
                if !std::mem::replace(&mut is_announced, true) {
                    console.note(format!("pulling {image} ({all})"));
                }
                console.show_text(format!("pulling {image}: {received} of {all}, {layers_stored} of {layers} layers"));
            }
            None => console.show_text(format!("preparing {image}")),
        }
    }
}
