//! As much of a page's Markdown as the tests need.

use std::path::{Path, PathBuf};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Page {
    pub path: PathBuf,
    pub parts: Vec<Part>,
}

pub enum Part {
    /// One line.
    Prose(String),
    /// It is excused by `<!-- not run: REASON -->` on the line before.
    Block { line: usize, language: String, code: String, is_excused: bool },
    /// `<!-- test: SHELL -->`.
    Hidden(String),
}

impl Page {
    pub fn all() -> Vec<Self> {
        let manual = files_below(&Path::new(ROOT).join("docs"), "md");
        manual.into_iter().chain([Path::new(ROOT).join("README.md")]).map(Self::read).collect()
    }

    pub fn read(path: PathBuf) -> Self {
        let text = std::fs::read_to_string(&path).unwrap();
        Self::parse(path, &text)
    }

    pub fn parse(path: PathBuf, text: &str) -> Self {
        let (mut lines, mut parts, mut is_excused) = (text.lines().zip(1..), Vec::new(), false);
        while let Some((text, line)) = lines.next() {
            if let Some(language) = text.trim().strip_prefix("```") {
                let inside = lines.by_ref().map(|(text, _)| text).take_while(|text| text.trim() != "```");
                let code = inside.flat_map(|text| [text, "\n"]).collect();
                parts.push(Part::Block { line, language: language.to_owned(), code, is_excused });
            } else {
                parts
                    .push(comment(text, "test").map_or_else(|| Part::Prose(text.into()), |it| Part::Hidden(it.into())));
            }
            is_excused = comment(text, "not run").is_some();
        }
        Self { path, parts }
    }

    pub fn name(&self) -> String {
        self.path.strip_prefix(ROOT).unwrap().display().to_string()
    }

    fn prose(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let Part::Prose(line) = part { Some(line.as_str()) } else { None })
    }

    pub fn links(&self) -> impl Iterator<Item = &str> {
        self.prose().flat_map(|line| line.split("](").skip(1)).filter_map(|rest| Some(rest.split_once(')')?.0))
    }

    /// As GitHub makes them from headings.
    pub fn anchors(&self) -> impl Iterator<Item = String> {
        let headings =
            self.prose().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches(['#', ' ']));
        let is_dropped = |c: char| !c.is_alphanumeric() && !"-_".contains(c);
        headings.map(move |heading| heading.to_lowercase().replace(' ', "-").replace(is_dropped, ""))
    }
}

fn comment<'a>(line: &'a str, kind: &str) -> Option<&'a str> {
    line.trim().strip_prefix("<!-- ")?.strip_prefix(kind)?.strip_prefix(": ")?.strip_suffix(" -->")
}

pub fn files_below(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { files_below(&path, extension) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}
