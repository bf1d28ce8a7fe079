//! The web UI: its files, which are built into the binary, and the data that its pages ask for.
//!
//! A page never loads the cluster's state. The master searches, sorts and pages, and sends one screenful.

pub mod history;
pub mod views;

macro_rules! embedded {
    ($($name:literal,)+) => {
        &[$(($name, include_str!(concat!("assets/", $name))),)+]
    };
}

const FILES: &[(&str, &str)] = embedded![
    "index.html",
    "icon.svg",
    "style.css",
    "app.js",
    "charts.js",
    "dom.js",
    "format.js",
    "keys.js",
    "links.js",
    "listing.js",
    "master.js",
    "widgets.js",
    "pages/actors.js",
    "pages/agents.js",
    "pages/files.js",
    "pages/frameworks.js",
    "pages/leaks.js",
    "pages/log.js",
    "pages/maintenance.js",
    "pages/offers.js",
    "pages/overview.js",
    "pages/roles.js",
    "pages/task.js",
    "pages/tasks.js",
    "pages/trace.js",
];

/// Nothing inline and nothing from elsewhere. With trusted types, no script of ours can turn a string into markup.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// A file's media type and content.
pub fn file(name: &str) -> Option<(&'static str, &'static str)> {
    let (_, content) = FILES.iter().find(|(own, _)| *own == name)?;
    let media_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((media_type, content))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_module_that_is_imported_is_built_in() {
        for (name, content) in FILES {
            let module = reqwest::Url::parse("file:///").unwrap().join(name).unwrap();
            for import in content.split(" from \".").skip(1).filter_map(|rest| rest.split('"').next()) {
                let imported = module.join(&format!(".{import}")).unwrap();
                assert!(file(&imported.path()[1..]).is_some(), "{name} imports {imported}");
            }
        }
    }
}
