//! A small framework: runs each command of a list to its end, and tries again those that were lost.

use std::collections::BTreeMap;
use std::time::Duration;

use mesolith::client::v1::{FrameworkInfo, TaskState};
use mesolith::client::{Budget, Client, Error, Event, TaskId, shell_task};

const NEEDS: &[(&str, f64)] = &[("cpus", 0.5), ("mem", 64.0)];

/// Returns the state in which each command ended.
pub async fn run_batch(client: &Client, user: &str, commands: &[String]) -> Result<Vec<TaskState>, Error> {
    let info = FrameworkInfo { user: user.to_owned(), name: "batch example".to_owned(), ..Default::default() };
    let mut scheduler = client.subscribe(info).await?;
    let mut waiting: Vec<usize> = (0..commands.len()).rev().collect();
    let (mut running, mut ended, mut launches) = (BTreeMap::<TaskId, usize>::new(), BTreeMap::new(), 0);

    while ended.len() < commands.len() {
        match scheduler.next_event().await? {
            Event::Offers(offers) => {
                for offer in offers {
                    let (mut budget, mut tasks) = (Budget::of(&offer), Vec::new());
                    while let Some(&index) = waiting.last()
                        && let Some(resources) = budget.take(NEEDS)
                    {
                        waiting.pop();
                        launches += 1;
                        let task =
                            shell_task(format!("command-{index}.{launches}"), &offer, resources, &commands[index]);
                        running.insert(task.task_id.clone(), index);
                        tasks.push(task);
                    }
                    if tasks.is_empty() {
                        scheduler.decline(vec![offer.id], Duration::from_secs(5)).await?;
                    } else {
                        scheduler.launch(&offer, tasks).await?;
                    }
                }
            }
            Event::Update(status) => {
                scheduler.acknowledge(&status).await?;
                // An update can come twice, so only the first end of a task counts.
                if status.state().is_terminal()
                    && let Some(index) = running.remove(&status.task_id)
                {
                    if status.state() == TaskState::TaskLost {
                        waiting.push(index);
                    } else {
                        ended.insert(index, status.state());
                    }
                }
            }
            _ => {}
        }
    }
    scheduler.teardown().await?;
    Ok(ended.into_values().collect())
}
