//! Writes docs/flags.md from the definitions that `--help` prints.

use clap::{Arg, Command, CommandFactory};

use super::Cli;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/flags.md");
/// What stands before this line is written by hand.
const MARK: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test --lib flag_reference -->\n";

fn sections(command: &Command, path: &str) -> String {
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default();
    let mut text = format!("\n## `{path}`\n\n{}\n", escape(&about));
    let arguments: Vec<_> = command.get_arguments().filter(|argument| !argument.is_hide_set()).collect();
    let mut headings = vec![None];
    for heading in arguments.iter().map(|argument| argument.get_help_heading()) {
        headings.extend((!headings.contains(&heading)).then_some(heading));
    }
    for heading in headings {
        let rows: String = arguments.iter().filter(|it| it.get_help_heading() == heading).map(|it| row(it)).collect();
        if !rows.is_empty() {
            text += &format!("\n| {} | Default | Meaning |\n|---|---|---|\n{rows}", heading.unwrap_or("Flag"));
        }
    }
    text + &subcommands(command, path)
}

fn subcommands(command: &Command, path: &str) -> String {
    let shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.map(|command| sections(command, &format!("{path} {}", command.get_name()))).collect()
}

fn row(argument: &Arg) -> String {
    let takes_value = argument.get_action().takes_values();
    let value = argument.get_value_names().filter(|_| takes_value).map(|names| names.join(" "));
    let names = [argument.get_short().map(|it| format!("-{it}")), argument.get_long().map(|it| format!("--{it}"))];
    let names = Vec::from_iter(names.into_iter().flatten()).join(", ");
    let usage = format!("{names} {}", value.as_deref().unwrap_or_default());

    let help = argument.get_long_help().or(argument.get_help()).map(ToString::to_string).unwrap_or_default();
    let (help, default) = match (help.split_once(" [default: "), argument.get_default_values()) {
        (Some((help, default)), _) => (help, escape(default.trim_end_matches(']'))),
        (None, [default, ..]) if takes_value => (&*help, format!("`{}`", default.display())),
        (None, _) => (&*help, if argument.is_required_set() { "Required" } else { "" }.to_owned()),
    };
    let choices =
        argument.get_possible_values().into_iter().filter(|_| takes_value && value.as_deref() != Some("BOOL"));
    let choices = Vec::from_iter(choices.map(|choice| {
        let help = choice.get_help().map(|help| format!(" ({})", escape(&help.to_string())));
        format!("`{}`{}", choice.get_name(), help.unwrap_or_default())
    }));
    let sentences = [
        (!help.is_empty()).then(|| escape(help.trim_end_matches('.'))),
        (!choices.is_empty()).then(|| format!("One of {}", choices.join(", "))),
        argument.get_env().map(|variable| format!("Also set by `{}`", variable.display())),
    ];
    let cells = [format!("`{}`", usage.trim()), default, Vec::from_iter(sentences.into_iter().flatten()).join(". ")];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|").replace('\n', " ")).join(" | "))
}

fn escape(text: &str) -> String {
    text.replace('<', "&lt;").replace('*', "\\*")
}

#[test]
fn the_flag_reference_is_current() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let current = [page.split_once(MARK).unwrap().0, MARK, &subcommands(&Cli::command(), "mesolith")].concat();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(PAGE, current).unwrap();
    }
    assert!(page == current, "docs/flags.md is stale: run UPDATE_DOCS=1 cargo test --lib flag_reference");
}
