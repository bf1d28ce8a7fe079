//! Images made in memory, a registry that serves them, and an agent's worth of folders.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use mesolith_provisioner::{Backend, Config, Credentials, Images, Layering, Origin, ProvisionError, Rootfs, Step};
use protocol::v1;
use serde_json::{Value, json};
use tar::EntryType;
use tempfile::TempDir;
use transfer::testing::{Exchange, Server};

const PATIENCE: Duration = Duration::from_secs(60);

pub fn run(test: impl Future<Output = ()>) {
    process::runtime::run_real(async { process::time::within(PATIENCE, test).await.unwrap() }).unwrap();
}

pub async fn until(probe: impl Fn() -> bool) {
    while !probe() {
        process::time::sleep(Duration::from_millis(5)).await;
    }
}

pub fn digest(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    hash.as_ref().iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}

/// A name is written as it is, however bad.
pub fn header(kind: EntryType, name: &str, size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(0o755);
    header.set_size(size as u64);
    header.set_cksum();
    header
}

/// A tar from words: `folder/`, `file`, `file=content`, `symlink->target` and `hardlink=>target`.
pub fn layer(words: &str) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for word in words.split_whitespace() {
        let link = |arrow, kind| word.split_once(arrow).map(|(name, target)| (kind, name, target));
        if let Some((kind, name, target)) = link("->", EntryType::Symlink).or(link("=>", EntryType::Link)) {
            let mut header = header(kind, name, 0);
            header.set_link_name_literal(target).unwrap();
            header.set_cksum();
            builder.append(&header, io::empty()).unwrap();
        } else {
            let (name, content) = word.split_once('=').unwrap_or((word, ""));
            let kind = if name.ends_with('/') { EntryType::Directory } else { EntryType::Regular };
            builder.append(&header(kind, name, content.len()), content.as_bytes()).unwrap();
        }
    }
    builder.into_inner().unwrap()
}

/// A tree in the words of [`layer`].
pub fn listing(root: &Path) -> String {
    fn walk(folder: &Path, prefix: &str) -> Vec<String> {
        let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        let describe = |path: PathBuf| {
            let name = format!("{prefix}{}", path.file_name().unwrap().display());
            match path.read_link() {
                Ok(target) => vec![format!("{name}->{}", target.display())],
                Err(_) if path.is_dir() => [vec![format!("{name}/")], walk(&path, &format!("{name}/"))].concat(),
                Err(_) => vec![format!("{name}={}", std::fs::read_to_string(&path).expect(&name))],
            }
        };
        paths.into_iter().flat_map(describe).collect()
    }
    walk(root, "").join(" ")
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(bytes, flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

pub fn configuration(layers: &[Vec<u8>]) -> Vec<u8> {
    let config = json!({"Entrypoint": null, "Cmd": ["sh"], "Env": ["A=b=c"], "WorkingDir": "/app", "User": ""});
    let digests: Vec<_> = layers.iter().map(|layer| digest(layer)).collect();
    json!({"config": config, "rootfs": {"diff_ids": digests}}).to_string().into()
}

/// What a registry holds, by digest or tag.
#[derive(Clone, Default)]
pub struct Content(pub BTreeMap<String, Vec<u8>>);

impl Content {
    pub fn with(images: &[(&str, &[Vec<u8>])]) -> Self {
        let mut content = Self::default();
        images.iter().for_each(|(tag, layers)| _ = content.image(tag, layers, gzip));
        content
    }

    /// Returns its descriptor.
    pub fn add(&mut self, bytes: Vec<u8>) -> Value {
        let descriptor = json!({"digest": digest(&bytes), "size": bytes.len()});
        self.0.insert(digest(&bytes), bytes);
        descriptor
    }

    pub fn document(&mut self, tag: &str, document: &Value) -> Value {
        self.0.insert(tag.to_owned(), document.to_string().into());
        self.add(document.to_string().into())
    }

    pub fn image(&mut self, tag: &str, layers: &[Vec<u8>], compress: fn(&[u8]) -> Vec<u8>) -> Value {
        let config = self.add(configuration(layers));
        let layers: Vec<_> = layers.iter().map(|layer| self.add(compress(layer))).collect();
        self.document(tag, &json!({"schemaVersion": 2, "config": config, "layers": layers}))
    }

    pub fn answer(&self, exchange: &mut Exchange<'_>) -> io::Result<()> {
        match self.0.get(exchange.target.rsplit('/').next().unwrap()) {
            Some(bytes) => exchange.answer(200, &[], bytes),
            None => exchange.answer(404, &[], ""),
        }
    }

    pub fn serve(self) -> Server {
        Server::start(None, move |exchange| self.answer(exchange)).unwrap()
    }
}

pub fn image(name: &str) -> v1::Image {
    let docker = Some(v1::image::Docker { name: name.to_owned(), ..Default::default() });
    v1::Image { r#type: v1::image::Type::Docker.into(), docker, ..Default::default() }
}

pub struct Host {
    pub images: Images,
    origin: Origin,
    folder: TempDir,
}

impl Host {
    pub fn new(registry: &Server, layering: Layering) -> Self {
        Self::with(registry.url("").parse().unwrap(), layering, "{}")
    }

    pub fn with(origin: Origin, layering: Layering, credentials: &str) -> Self {
        // These would break a mount's options.
        let folder = TempDir::with_prefix("a,b:c").unwrap();
        Self { images: open(folder.path(), &origin, layering, credentials).unwrap(), origin, folder }
    }

    pub fn restart(&mut self, layering: Layering) -> Result<(), ProvisionError> {
        open(self.folder.path(), &self.origin, layering, "{}").map(|images| self.images = images)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn count(&self, folder: &str) -> usize {
        self.path(folder).read_dir().unwrap().count()
    }

    pub fn begin(&mut self, container: &str, name: &str) -> Step<Option<Rootfs>> {
        self.images.provision(&container.into(), Some(&image(name)))
    }

    pub async fn root(&mut self, container: &str, name: &str) -> PathBuf {
        self.begin(container, name).await.unwrap().unwrap().path
    }

    pub async fn error(&mut self, name: &str) -> String {
        self.begin("failing", name).await.unwrap_err().to_string()
    }

    pub async fn destroy(&mut self, container: &str) {
        self.images.destroy(&container.into()).await.unwrap();
    }
}

/// A test that fails must not leave a mount.
impl Drop for Host {
    fn drop(&mut self) {
        let children = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for root in children(self.path("work/containers")).flat_map(children) {
            let _ = nix::mount::umount2(&root.join("rootfs"), nix::mount::MntFlags::MNT_DETACH);
        }
    }
}

fn open(folder: &Path, origin: &Origin, layering: Layering, credentials: &str) -> Result<Images, ProvisionError> {
    Images::open(Config {
        work_dir: folder.join("work"),
        store_dir: folder.join("store"),
        origin: Some(origin.clone()),
        layering: Some(layering),
        credentials: Credentials::parse(credentials.as_bytes()).unwrap(),
        stall_timeout: PATIENCE,
    })
}
