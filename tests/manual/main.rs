//! The README and the manual: their commands work, their code is real and their links lead somewhere.
//! docs/testing.md has the rules for writing a page.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod page;
mod script;

use std::path::Path;

use self::page::{Page, Part, ROOT, files_below};

const LANGUAGES: [&str; 7] = ["sh", "text", "json", "toml", "yaml", "ini", "rust"];

/// `faults` gives what is wrong with one page.
fn check(faults: impl Fn(&Page) -> Vec<String> + Sync) {
    let pages = Page::all();
    assert!(pages.len() > 1);
    let of = |page: &Page| Vec::from_iter(faults(page).into_iter().map(|fault| format!("{}: {fault}", page.name())));
    let faults: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = pages.iter().map(|page| scope.spawn(|| of(page))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn every_command_works() {
    check(|page| Vec::from_iter(script::run(page).err()));
}

#[test]
fn a_command_that_fails_or_prints_something_else_is_noticed() {
    let run = |text: &str| script::run(&Page::parse("page.md".into(), text));
    assert!(run("```sh\nmesolith no-such-command\ntrue\n```").unwrap_err().contains("no-such-command"));
    assert!(run("```sh\necho one\n```\n<!-- test: printed two -->").is_err());
    assert!(run("<!-- not run: a reason -->\n\n```sh\nfalse\n```").is_err());
    assert_eq!(run("<!-- not run: a reason -->\n```sh\nfalse\n```\n<!-- test: true -->"), Ok(()));
}

/// So no command escapes by another name for its language.
#[test]
fn every_block_is_what_it_says() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let examples = files_below(&Path::new(ROOT).join("docs/examples"), "rs");
    let examples = Vec::from_iter(examples.iter().map(|path| words(&std::fs::read_to_string(path).unwrap())));
    let fault = |part: &Part| {
        let Part::Block { line, language, code, .. } = part else { return None };
        let fault = match language.as_str() {
            "json" => serde_json::from_str::<serde_json::Value>(code).err()?.to_string(),
            "toml" => toml::from_str::<toml::Table>(code).err()?.to_string(),
            "rust" if !examples.iter().any(|example| example.contains(&words(code))) => "not in docs/examples".into(),
            other if !LANGUAGES.contains(&other) => format!("the language must be one of {LANGUAGES:?}"),
            _ => return None,
        };
        Some(format!("line {line}: {fault}"))
    };
    check(|page| page.parts.iter().filter_map(fault).collect());
}

#[test]
fn every_link_leads_somewhere() {
    let is_broken = |page: &Page, link: &str| {
        let (file, anchor) = link.split_once('#').map_or((link, None), |(file, anchor)| (file, Some(anchor)));
        let target = if file.is_empty() { page.path.clone() } else { page.path.parent().unwrap().join(file) };
        !target.exists() || anchor.is_some_and(|anchor| !Page::read(target).anchors().any(|own| own == anchor))
    };
    check(|page| {
        let broken = page.links().filter(|link| !link.contains("://") && is_broken(page, link));
        broken.map(|link| format!("{link} does not exist")).collect()
    });
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Page::read(Path::new(ROOT).join("README.md"));
    check(|page| {
        let is_chapter = page.path.parent() == Some(&Path::new(ROOT).join("docs"));
        let is_listed = readme.links().any(|link| link == page.name());
        Vec::from_iter((is_chapter && !is_listed).then(|| "the README has no link to it".to_owned()))
    });
}
