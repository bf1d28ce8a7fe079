//! The framework on a simulated cluster, where hours pass in a moment.

use std::time::Duration;

use mesolith::client::v1::TaskState;
use mesolith::sim::{Behaviour, Error, Fault, Simulation};

use crate::framework::run_batch;

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn every_command_finishes_though_an_agent_and_the_master_fail() -> Result<(), Error> {
    let commands = vec!["render --frame".to_owned(); 6];
    for seed in 0..5 {
        let simulation =
            Simulation::new(seed).agents(2, "cpus:1;mem:1024").commands(|_| Behaviour::runs_for(20 * MINUTE));
        let (states, ()) = simulation.run(async |cluster| {
            let trouble = async {
                cluster.advance(5 * MINUTE).await;
                cluster.inject(Fault::Reboot { agent: 0, lasting: 10 * MINUTE });
                cluster.advance(14 * MINUTE).await;
                cluster.inject(Fault::MasterRestart { lasting: 2 * MINUTE });
            };
            let client = cluster.client();
            tokio::join!(run_batch(&client, "nobody", &commands), trouble)
        })?;
        assert_eq!(states.expect("the framework gave up"), [TaskState::TaskFinished; 6], "with seed {seed}");
    }
    Ok(())
}
