//! Taking images from a folder of archives.

use std::fs;

use mesolith_provisioner::{Layering, Origin};
use serde_json::{Value, json};
use tar::EntryType;

use crate::rig::{Content, Host, configuration, gzip, header, layer, listing, run};

fn archive<N: AsRef<str>>(files: impl IntoIterator<Item = (N, Vec<u8>)>) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        builder.append(&header(EntryType::Regular, name.as_ref(), bytes.len()), &*bytes).unwrap();
    }
    // As `docker save` writes a layer that an image has twice.
    builder.append_link(&mut header(EntryType::Symlink, "", 0), "again/layer.tar", "../1/layer.tar").unwrap();
    builder.into_inner().unwrap()
}

#[test]
fn every_form_of_archive_is_read() {
    let (folder, text) = (tempfile::tempdir().unwrap(), |json: Value| json.to_string().into_bytes());
    let (lower, upper) = (layer("a=1 b=1"), layer(".wh.a c=2"));
    let layers = [("1/layer.tar", lower.clone()), ("./2/layer.tar", upper.clone())];
    let entry =
        |tag, top| json!({"Config": "c.json", "RepoTags": [tag], "Layers": ["1/layer.tar", "again/layer.tar", top]});
    let saved = archive(layers.clone().into_iter().chain([
        ("c.json", configuration(&[lower.clone(), lower.clone(), upper.clone()])),
        ("manifest.json", text(json!([entry("other:1", "absent"), entry("docker.io/team/saved:1", "2/layer.tar")]))),
    ]));
    let chain = archive(layers.into_iter().chain([
        ("1/json", text(json!({"parent": ""}))),
        ("2/json", text(json!({"parent": "1", "config": {"Cmd": ["sh"]}}))),
        ("repositories", text(json!({"chain": {"latest": "2"}}))),
    ]));
    let mut content = Content::default();
    let index = text(json!({"manifests": [content.image("", &[lower, upper], gzip)]}));
    let blobs = content.0.into_iter().map(|(digest, bytes)| (format!("blobs/{}", digest.replace(':', "/")), bytes));
    let layout = archive(blobs.chain([("index.json".to_owned(), index)]));

    fs::create_dir(folder.path().join("team")).unwrap();
    for (name, file, bytes) in [
        ("team/saved:1", "team/saved:1.tar", saved),
        ("chain:latest", "chain.tar", chain.clone()),
        ("compressed", "compressed:latest.tar", gzip(&chain)),
        ("layout", "layout.tar", layout),
    ] {
        fs::write(folder.path().join(file), bytes).unwrap();
        run(async {
            let mut host = Host::with(Origin::Archives(folder.path().into()), Layering::Copy, "{}");
            let rootfs = host.begin("c", name).await.unwrap().unwrap();
            assert_eq!((listing(&rootfs.path), rootfs.config.cmd), ("b=1 c=2".into(), vec!["sh".to_owned()]), "{name}");
        });
    }
}

#[test]
fn a_bad_archive_says_what_is_wrong() {
    let folder = tempfile::tempdir().unwrap();
    let circle = [("repositories", r#"{"a": {"latest": "1"}}"#), ("1/json", r#"{"parent": "1"}"#), ("1/layer.tar", "")];
    let outside = [("manifest.json", r#"[{"Config": "/etc/hostname", "Layers": []}]"#)];
    for (name, bytes) in [
        ("junk", b"this is not an archive".repeat(100)),
        ("circle", archive(circle.map(|(name, text)| (name, text.into())))),
        ("outside", archive(outside.map(|(name, text)| (name, text.into())))),
    ] {
        fs::write(folder.path().join(format!("{name}.tar")), bytes).unwrap();
    }
    run(async {
        let mut host = Host::with(Origin::Archives(folder.path().into()), Layering::Copy, "{}");
        for (name, cause) in [
            ("absent", "absent.tar: No such file"),
            ("junk", "not a tar archive"),
            ("circle", "from 1 to 500 layers"),
            ("outside", "it holds no \"/etc/hostname\""),
            ("../junk", "is not an image's name"),
        ] {
            let error = host.error(name).await;
            assert!(error.contains(cause), "{error}");
        }
    });
}
