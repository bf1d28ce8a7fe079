//! Runs shell commands on a cluster: `cargo run --example batch -- 127.0.0.1:5050 'sleep 1' 'exit 3'`.

mod framework;
#[cfg(test)]
mod tests;

use mesolith::client::Client;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let master = arguments.next().ok_or("usage: batch HOST:PORT COMMAND...")?;
    let commands: Vec<String> = arguments.collect();
    let user = std::env::var("USER").unwrap_or_else(|_| "nobody".to_owned());
    let states = framework::run_batch(&Client::new(&master)?, &user, &commands).await?;
    for (command, state) in commands.iter().zip(states) {
        println!("{}\t{command}", state.as_str_name());
    }
    Ok(())
}
