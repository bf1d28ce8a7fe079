//! Node lists: Alibaba's, or a plain table of `cpus`, `mem` and optionally `gpus`, `model`, `name` and `count`.

use std::path::Path;

use protocol::{Resources, v1};

use super::table::{Row, Table};
use super::{Flaw, InputError, read_text, whole_gpus};
use crate::sim::world::{AgentSpec, MAX_AGENTS};

pub fn read_nodes(path: &Path) -> Result<Vec<AgentSpec>, InputError> {
    parse(&read_text(path)?).map_err(InputError::of(path))
}

pub fn parse(text: &str) -> Result<Vec<AgentSpec>, Flaw> {
    let table = Table::find(text, &[&["cpu_milli", "memory_mib"], &["cpus", "mem"]]);
    let table = table.ok_or((
        Some(1),
        "this is no node list: expected a header with cpus and mem, or with cpu_milli and memory_mib".to_owned(),
    ))?;
    let mut agents = Vec::new();
    table.rows(|row| {
        let count = if row.text("count").is_empty() { Ok(1) } else { row.text("count").parse::<usize>() };
        let count = count.ok().filter(|count| *count <= MAX_AGENTS - agents.len());
        let count = count
            .ok_or_else(|| format!("count must be a whole number, and a cluster has at most {MAX_AGENTS} agents"))?;
        agents.extend(std::iter::repeat_n(node(row)?, count));
        Ok(())
    })?;
    if agents.is_empty() { Err((None, "it lists no nodes".to_owned())) } else { Ok(agents) }
}

fn node(row: &Row<'_>) -> Result<AgentSpec, String> {
    let gpus = whole_gpus(row.number("gpu")?.or(row.number("gpus")?).unwrap_or(0.0))?;
    let amounts = [
        ("cpus", row.milli("cpu_milli")? + row.amount("cpus")?),
        ("mem", row.amount("memory_mib")? + row.amount("mem")?),
        ("gpus", gpus),
    ];
    let given = |column| Some(row.text(column).to_owned()).filter(|text| !text.is_empty());
    let model = given("model").map(|value| v1::Attribute {
        name: "model".to_owned(),
        r#type: v1::value::Type::Text.into(),
        text: Some(v1::value::Text { value }),
        ..v1::Attribute::default()
    });
    Ok(AgentSpec {
        resources: amounts.map(|(name, amount)| Resources::scalar(name, amount)).iter().sum(),
        attributes: model.into_iter().collect(),
        hostname: given("sn").or_else(|| given("name")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms() {
        let describe =
            |agent: &AgentSpec| format!("{} {}", agent.resources, protocol::attributes::format(&agent.attributes));
        let read = |text| parse(text).unwrap().iter().map(describe).collect::<Vec<_>>();
        assert_eq!(
            read("sn,cpu_milli,memory_mib,gpu,model\nn0,1500,64,2,V100"),
            ["cpus:1.5; mem:64; gpus:2 model:V100"]
        );
        assert_eq!(read("count,cpus,mem\n2,4,128"), ["cpus:4; mem:128 "; 2]);
        assert_eq!(parse("count,cpus,mem\n9999999999,4,128").unwrap_err().0, Some(2));
    }
}
