//! What layers add up to, which must be the same with every backend.

use std::fs;
use std::os::unix::fs::MetadataExt;

use mesolith_provisioner::{Backend, Layering};
use nix::fcntl::{OFlag, openat};
use nix::mount::{MsFlags, mount, umount};
use nix::sys::stat::{Mode, mkdirat};
use tar::EntryType;

use crate::rig::{Content, Host, header, layer, listing, run};

/// Layers from the bottom up, with `|` between them; and the tree that they make.
const STACKS: &[(&str, &str)] = &[
    ("a/ a/kept=1 a/gone=1 a/sub/deep=1 | a/.wh.gone a/.wh.sub", "a/ a/kept=1"),
    ("a/old=1 b/old=1 | a/early=2 a/.wh..wh..opq a/late=2 b/new=2", "a/ a/early=2 a/late=2 b/ b/new=2 b/old=1"),
    ("a/old=1 f=1 | a/new=2 .wh.a .wh.f f=2", "a/ a/new=2 f=2"),
    ("a=1 | .wh.a | a=3", "a=3"),
    ("old=1 | .wh..wh..opq new=2", "new=2"),
    ("lone/.wh.nothing .wh.nothing .wh..wh.plnk/ .wh..wh.plnk/1", "lone/"),
    ("a/old=1 | a/.wh..wh..opq a/.wh.old a/b/.wh.c", "a/ a/b/"),
    ("a/old=1 b=1 | a->b b/ b/new=2", "a->b b/ b/new=2"),
    ("a->OUTSIDE/file | a=2", "a=2"),
    ("a->OUTSIDE b->OUTSIDE c->OUTSIDE | a/file=2 b/.wh.file c/.wh..wh..opq", "a/ a/file=2 b/ c/"),
    ("a=1 b=>a | a=2", "a=2 b=1"),
    ("a=1 | a=2 b=2 | a=1", "a=1 b=2"),
    ("./ /absolute=1 é/日本=1", "absolute=1 é/ é/日本=1"),
];

const HOSTILE: &[&str] = &[
    "good=1 ../../../../file=2",
    "a->OUTSIDE a/file=2",
    "a->../../../.. a/file=2",
    "a->OUTSIDE a/.wh.file",
    "a->OUTSIDE b=>a/file",
    "a=>../../format",
    "a/.wh...",
    "a/.wh.",
];

async fn check(layering: Layering) {
    let outside = tempfile::tempdir().unwrap();
    fs::write(outside.path().join("file"), "untouched").unwrap();
    let host_of = |stack: &str| {
        let layers: Vec<_> = stack.replace("OUTSIDE", outside.path().to_str().unwrap()).split('|').map(layer).collect();
        let registry = Content::with(&[("latest", &layers)]).serve();
        (Host::new(&registry, layering), registry)
    };
    for (stack, expected) in STACKS {
        let (mut host, _registry) = host_of(stack);
        let first = host.root("c", "app").await;
        assert_eq!(listing(&first), *expected, "{stack}");
        first
            .read_dir()
            .unwrap()
            .flatten()
            .filter(|it| it.path().is_file())
            .for_each(|it| fs::write(it.path(), "changed").unwrap());
        assert_eq!(listing(&host.root("c", "app").await), *expected, "{stack}");
        host.destroy("c").await;
        assert_eq!(host.count("work/containers"), 0);
    }
    for stack in HOSTILE {
        let (mut host, _registry) = host_of(stack);
        let error = host.error("app").await;
        assert!(error.contains("leads out of"), "{stack}: {error}");
        assert_eq!(["staging", "layers", "images"].map(|name| host.count(&format!("store/{name}"))), [0; 3]);
    }
    assert_eq!(listing(outside.path()), "file=untouched");

    let many: Vec<_> = (0..500).map(|number| format!("top={0} f{0}", number % 450)).collect();
    let (mut host, _registry) = host_of(&many.join("|"));
    let root = host.root("c", "app").await;
    assert_eq!((root.read_dir().unwrap().count(), fs::read_to_string(root.join("top")).unwrap()), (451, "49".into()));
}

#[test]
fn copied_layers_add_up() {
    run(check(Layering::Copy));
}

#[test]
#[ignore = "it needs root and overlayfs"]
fn overlaid_layers_add_up() {
    run(check(Layering::Overlay));
}

#[test]
#[ignore = "it needs root and overlayfs"]
fn owners_modes_and_capabilities_are_kept_but_no_device_or_overlay_attribute() {
    let capability: Vec<u8> = [0x0200_0001_u32, 1 << 13, 0, 0, 0].iter().flat_map(|word| word.to_le_bytes()).collect();
    let mut builder = tar::Builder::new(Vec::new());
    let records =
        [("SCHILY.xattr.security.capability", &capability[..]), ("SCHILY.xattr.trusted.overlay.opaque", b"y")];
    for (kind, name) in [(EntryType::Regular, "file"), (EntryType::Directory, "folder"), (EntryType::Block, "disk")] {
        let mut header = header(kind, name, 0);
        header.set_uid(1234);
        header.set_gid(5678);
        header.set_mode(0o4750);
        header.set_mtime(1_500_000_000);
        header.set_cksum();
        builder.append_pax_extensions(records).unwrap();
        builder.append(&header, std::io::empty()).unwrap();
    }
    let registry =
        Content::with(&[("latest", &[layer("folder/a=1 b=>folder/a"), builder.into_inner().unwrap()])]).serve();
    for layering in [Layering::Copy, Layering::Overlay] {
        run(async {
            let mut host = Host::new(&registry, layering);
            let root = host.root("c", "app").await;
            assert_eq!(listing(&root), "b=1 file= folder/ folder/a=1");
            for it in ["file", "folder"].map(|name| root.join(name).metadata().unwrap()) {
                assert_eq!((it.uid(), it.gid(), it.mode() & 0o7777, it.mtime()), (1234, 5678, 0o4750, 1_500_000_000));
            }
            assert_eq!(xattr::get(root.join("file"), "security.capability").unwrap().unwrap(), capability);
            assert_eq!(
                (root.metadata().unwrap().mode() & 0o777, root.join("b").metadata().unwrap().nlink()),
                (0o755, 2)
            );
        });
    }
}

#[test]
fn a_root_of_any_depth_is_removed() {
    run(async {
        let registry = Content::with(&[("latest", &[layer("a")])]).serve();
        let mut host = Host::new(&registry, Layering::Copy);
        let root = fs::File::open(host.root("c", "app").await).unwrap();
        let deepest = (0..5000).fold(root.into(), |folder: std::os::fd::OwnedFd, _| {
            mkdirat(&folder, "deeper", Mode::S_IRWXU).unwrap();
            openat(&folder, "deeper", OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty()).unwrap()
        });
        drop(deepest);
        host.destroy("c").await;
        assert_eq!(host.count("work/containers"), 0);
    });
}

#[test]
#[ignore = "it needs root, to mount"]
fn removal_stops_at_a_mount_and_can_be_retried() {
    run(async {
        let (registry, volume) = (Content::with(&[("latest", &[layer("a/")])]).serve(), tempfile::tempdir().unwrap());
        fs::write(volume.path().join("data"), "precious").unwrap();
        let mut host = Host::new(&registry, Layering::Copy);
        let point = host.root("c", "app").await.join("a");
        mount(Some(volume.path()), &point, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
        let outcome = host.images.destroy(&"c".into()).await;
        umount(&point).unwrap();
        assert!(outcome.unwrap_err().to_string().contains("still mounted"));
        host.destroy("c").await;
        assert_eq!((listing(volume.path()).as_str(), host.count("work/containers")), ("data=precious", 0));
    });
}
