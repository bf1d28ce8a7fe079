//! `mesolith teardown`.

use protocol::v1::master::{Call, call::Teardown, call::Type};

use super::choose::{self, Names};
use super::{Consent, Failure, MasterAddress, all_frameworks, call, report};

/// Remove a framework for good, and kill all of its tasks
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith teardown spark-shell
  mesolith teardown 0007 --yes")]
pub struct Args {
    /// The framework's name, its id, or the start or end of its id
    framework: String,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    master: MasterAddress,
}

pub async fn run(Args { framework, consent, master }: Args) -> Result<(), Failure> {
    let client = master.client()?;
    let framework = choose::framework(all_frameworks(&client).await?.0, &framework)?;
    let Names { id, name } = choose::framework_names(&framework);
    consent.ask(&format!("Remove framework {name:?} ({id}), and kill all of its tasks?"))?;
    client.operate(Call { teardown: Some(Teardown { framework_id: id.into() }), ..call(Type::Teardown) }).await?;
    report(&format!("Removed framework {name:?} ({id})."))
}
