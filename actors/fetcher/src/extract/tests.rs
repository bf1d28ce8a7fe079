use std::fs;
use std::io::{Cursor, Write};
use std::os::unix::fs::MetadataExt;

use tar::EntryType::{self, Directory, Link, Regular, Symlink};
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

use super::*;

/// Each member is a type, a name, and its content or target. Names are written as they are, however bad.
fn tar(members: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, name, text) in members {
        let (mut header, content) = (tar::Header::new_gnu(), if kind == Regular { text } else { "" });
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if matches!(kind, Link | Symlink) {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_entry_type(kind);
        header.set_mode(0o4777);
        header.set_mtime(1_500_000_000);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn zip(fill: impl FnOnce(&mut zip::ZipWriter<Cursor<Vec<u8>>>, SimpleFileOptions)) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    fill(&mut writer, SimpleFileOptions::default());
    writer.finish().unwrap().into_inner()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    read_all(flate2::read::GzEncoder::new(bytes, flate2::Compression::fast()))
}

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

/// A folder with a sandbox, and beside it a file that must stay as it is.
struct Scene(TempDir);

impl Scene {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("sandbox")).unwrap();
        fs::write(folder.path().join("outside"), "untouched").unwrap();
        Self(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("sandbox").join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn extract(&self, name: &str, bytes: &[u8]) -> Result<(), UnpackError> {
        fs::write(self.path(name), bytes).unwrap();
        let outcome =
            Packing::of(Path::new(name)).unwrap().extract(File::open(self.path(name)).unwrap(), &self.path(""));
        assert_eq!(self.read("../outside"), "untouched");
        assert_eq!(self.path("../outside").metadata().unwrap().nlink(), 1);
        assert_eq!(self.0.path().read_dir().unwrap().count(), 2);
        outcome
    }
}

#[test]
fn every_packing_is_extracted() {
    let plain = tar(&[(Regular, "file", "content")]);
    let mut xz = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    xz.write_all(&plain).unwrap();
    let zipped = zip(|zip, options| {
        zip.start_file("file", options).unwrap();
        zip.write_all(b"content").unwrap();
    });
    for (name, bytes) in [
        ("a.tar", plain.clone()),
        ("a.tgz", gzip(&plain)),
        ("in-two-streams.tar.gz", [gzip(&plain[..515]), gzip(&plain[515..])].concat()),
        ("not-compressed.tar.gz", plain.clone()),
        ("a.tar.bz2", read_all(bzip2::read::BzEncoder::new(&plain[..], bzip2::Compression::fast()))),
        ("a.tar.xz", xz.finish().unwrap()),
        ("a.tar.zst", zstd::encode_all(&plain[..], 1).unwrap()),
        ("a.zip", zipped),
        ("file.gz", gzip(b"content")),
    ] {
        let scene = Scene::new();
        scene.extract(name, &bytes).unwrap();
        assert_eq!(scene.read("file"), "content", "{name}");
        let cut = if bytes == plain { 515 } else { bytes.len() - 5 };
        assert!(matches!(scene.extract(name, &bytes[..cut]), Err(UnpackError::Unreadable(_))), "{name}");
    }
}

#[test]
fn names_links_modes_and_times_are_kept() {
    let scene = Scene::new();
    let before = scene.path("").metadata().unwrap().mode();
    let members = [
        (Directory, "./", ""),
        (Directory, "données/", ""),
        (Regular, "données/日本語", "text"),
        (Link, "données/sub/hard", "données/日本語"),
        (Symlink, "données/sub/soft", "../日本語"),
        (Regular, "/absolute", "inside"),
    ];
    scene.extract("a.tar", &tar(&members)).unwrap();
    assert_eq!(
        ["données/sub/hard", "données/sub/soft", "absolute"].map(|name| scene.read(name)),
        ["text", "text", "inside"]
    );
    let [file, folder] = ["données/日本語", "données"].map(|name| scene.path(name).metadata().unwrap());
    assert_eq!((file.nlink(), file.mode() & 0o7777), (2, 0o755));
    assert_eq!([file.mtime(), folder.mtime()], [1_500_000_000; 2]);
    assert_eq!(scene.path("").metadata().unwrap().mode(), before);

    let zipped = zip(|zip, options| {
        zip.start_file("bin/é", options.unix_permissions(0o755)).unwrap();
        zip.add_symlink("lib/link", "../bin/é", options).unwrap();
    });
    scene.extract("a.zip", &zipped).unwrap();
    assert_eq!(scene.path("lib/link").metadata().unwrap().mode() & 0o777, 0o755);
}

#[test]
fn nothing_leads_out_of_the_sandbox() {
    let cases: [&[_]; 8] = [
        &[(Regular, "../outside", "changed")],
        &[(Regular, "a/../../new", "changed")],
        &[(Link, "link", "../outside")],
        &[(Symlink, "link", "../outside")],
        &[(Symlink, "link", "FOLDER/outside")],
        &[(Symlink, "link", ".."), (Regular, "link/outside", "changed")],
        &[(Symlink, "link", "FOLDER"), (Link, "hard", "link/outside")],
        &[(Symlink, "link", "here/../outside"), (Symlink, "here", ".")],
    ];
    for members in cases {
        let scene = Scene::new();
        let texts: Vec<_> = members.iter().map(|it| it.2.replace("FOLDER", scene.0.path().to_str().unwrap())).collect();
        let members: Vec<_> = members.iter().zip(&texts).map(|(it, text)| (it.0, it.1, text.as_str())).collect();
        assert!(matches!(scene.extract("a.tar", &tar(&members)), Err(UnpackError::Escapes(_))), "{members:?}");
        assert!(!scene.path("link").is_symlink());
    }
    let zipped = zip(|zip, options| zip.start_file("../outside", options).unwrap());
    assert!(matches!(Scene::new().extract("a.zip", &zipped), Err(UnpackError::Escapes(_))));
}

#[test]
fn a_link_is_replaced_and_not_written_through() {
    let scene = Scene::new();
    scene.extract("a.tar", &tar(&[(Symlink, "name", "../outside"), (Regular, "name", "changed")])).unwrap();
    assert_eq!(scene.read("name"), "changed");
}

#[test]
fn a_header_cannot_fill_the_memory() {
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_pax_extensions([("comment", &*vec![b'x'; 2 << 20])]).unwrap();
    let error = Scene::new().extract("a.tar", &builder.into_inner().unwrap()).unwrap_err();
    assert!(error.to_string().contains("larger than 1 MiB"), "{error}");
}
