//! A page's shell blocks as one script, run in a scratch folder against daemons of its own.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::page::{Page, Part, ROOT, files_below};

/// What a page says, and what stands for it here. `bin/mesolith` writes the addresses down.
const STAND_INS: [(&str, &str); 7] = [
    ("10.0.0.1:5050", "$(cat ~/master.address)"),
    ("127.0.0.1:5050", "$(cat ~/master.address)"),
    ("10.0.0.2:5051", "$(cat ~/agent.address)"),
    ("/var/lib/mesolith", "$HOME/var"),
    ("/etc/mesolith", "$HOME/etc"),
    ("/tmp/", "$HOME/"),
    ("cargo run --release --", "mesolith"),
];
/// In seconds. Only a page that has already failed takes this long.
const PATIENCE: &str = "240";

pub fn run(page: &Page) -> Result<(), String> {
    let steps: String = page.parts.iter().filter_map(step).collect();
    if steps.is_empty() {
        return Ok(());
    }
    let scratch = tempfile::tempdir().unwrap();
    let home = scratch.path().canonicalize().unwrap();
    std::os::unix::fs::symlink(Path::new(ROOT).join("docs"), home.join("docs")).unwrap();
    fs::write(home.join("page.sh"), [include_str!("prelude.sh"), &steps].concat()).unwrap();

    let (mut bash, log) = (Command::new("timeout"), File::create(home.join("page.log")).unwrap());
    bash.args(["--signal=KILL", PATIENCE, "bash", "page.sh"]).current_dir(&home);
    bash.env_clear().env("HOME", &home).env("TMPDIR", &home).env("BINARY", env!("CARGO_BIN_EXE_mesolith"));
    bash.env("PATH", format!("{ROOT}/tests/manual/bin:{}", std::env::var("PATH").unwrap()));
    let status = bash.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).status().unwrap();
    end_all_in(&home);
    if status.success() { Ok(()) } else { Err(format!("{status}\n{}", logs(&home))) }
}

fn step(part: &Part) -> Option<String> {
    let adapt = |code: &str| STAND_INS.iter().fold(code.to_owned(), |code, (said, meant)| code.replace(said, meant));
    match part {
        Part::Block { line, language, code, is_excused: false } if language == "sh" => {
            Some(format!("output=~/line-{line}.log\n{{\n{}}} >>$output 2>&1\n", adapt(code)))
        }
        Part::Hidden(code) => Some(format!("{}\n", adapt(code))),
        _ => None,
    }
}

/// Daemons, tasks and their supervisors all work there.
fn end_all_in(folder: &Path) {
    loop {
        let all = procfs::process::all_processes().unwrap().flatten();
        let ours: Vec<_> = all.filter(|process| process.cwd().is_ok_and(|cwd| cwd.starts_with(folder))).collect();
        if ours.is_empty() {
            return;
        }
        ours.iter().for_each(|process| _ = kill(Pid::from_raw(process.pid), Signal::SIGKILL));
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

fn logs(home: &Path) -> String {
    let end_of = |path: &Path| {
        let text = fs::read_to_string(path).unwrap_or_default();
        let lines: Vec<_> = text.lines().collect();
        format!("--- {}\n{}\n", path.file_name().unwrap().display(), lines[lines.len().saturating_sub(12)..].join("\n"))
    };
    let mut paths = files_below(home, "log");
    paths.sort();
    paths.iter().map(|path| end_of(path)).collect()
}
