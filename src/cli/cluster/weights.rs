//! `mesolith weights`.

use std::collections::BTreeMap;

use protocol::Role;
use protocol::v1::WeightInfo;
use protocol::v1::master::{Call, call::Type, call::UpdateWeights};
use protocol::wire::to_json_value;

use super::{Failure, MasterAddress, Output, call};
use crate::daemon::parse_weights;

/// List and set the weights of roles
///
/// Roles with one parent share in proportion to their weights. A role that is not listed has the weight 1.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith weights
  mesolith weights set prod=3 dev=0.5")]
pub struct Args {
    #[command(subcommand)]
    change: Option<Change>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    master: MasterAddress,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Set the weights of some roles, all at once
    Set {
        #[arg(value_name = "ROLE=WEIGHT", required = true, value_parser = parse_weights)]
        weights: Vec<BTreeMap<Role, f64>>,
    },
}

/// After a change too, it lists the weights that there are.
pub async fn run(Args { change, output, master }: Args) -> Result<(), Failure> {
    let client = master.client()?;
    if let Some(Change::Set { weights }) = change {
        let info = |(role, weight): (Role, f64)| WeightInfo { role: Some(role.to_string()), weight };
        let update_weights = Some(UpdateWeights { weight_infos: weights.into_iter().flatten().map(info).collect() });
        client.operate(Call { update_weights, ..call(Type::UpdateWeights) }).await?;
    }
    let weights = client.get(Type::GetWeights).await?.get_weights.unwrap_or_default().weight_infos;
    output.list(&weights, ["ROLE", "WEIGHT"], |info| [info.role().to_owned(), info.weight.to_string()], to_json_value)
}
