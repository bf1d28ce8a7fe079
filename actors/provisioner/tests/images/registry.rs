//! Pulling from a registry.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, OnceLock};

use futures::future::{Either, join, select};
use mesolith_provisioner::{Backend, ImageConfig, Layering, Pull};
use protocol::v1;
use serde_json::json;
use transfer::testing::{Exchange, Server};

use crate::rig::{Content, Host, configuration, digest, gzip, image, layer, listing, run, until};

const LOGIN: &str = "Basic bWU6aHVudGVyMg==";

fn login_for(registry: &Server) -> String {
    json!({"auths": {registry.address.to_string(): {"username": "me", "password": "hunter2"}}}).to_string()
}

fn authorization<'a>(exchange: &'a Exchange<'_>) -> &'a str {
    exchange.headers.get("authorization").map_or("", String::as_str)
}

#[test]
fn an_index_leads_to_this_hosts_manifest() {
    let mut content = Content::default();
    let mut choice = |os, architecture, variant: Option<&str>, words| {
        let mut descriptor = content.image("", &[layer(words)], |tar| zstd::encode_all(tar, 1).unwrap());
        descriptor["platform"] = json!({"os": os, "architecture": architecture, "variant": variant});
        descriptor
    };
    let here = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let choices = [
        choice("windows", here, None, "wrong=1"),
        choice("linux", "mips", None, "wrong=2"),
        choice("linux", here, Some("v9"), "wrong=3"),
        choice("linux", here, None, "right=4"),
    ];
    let index = content.document("latest", &json!({"manifests": choices}));
    content.document("foreign", &json!({"manifests": choices[..2]}));
    content.document("ancient", &json!({"schemaVersion": 1, "fsLayers": []}));
    let registry = content.serve();
    run(async {
        let mut host = Host::new(&registry, Layering::Copy);
        let rootfs = host.begin("c", "app").await.unwrap().unwrap();
        let (cmd, environment) = (vec!["sh".into()], [("A".into(), "b=c".into())].into());
        assert_eq!(
            rootfs.config,
            ImageConfig { cmd, environment, working_dir: Some("/app".into()), ..Default::default() }
        );
        assert_eq!(listing(&rootfs.path), "right=4");
        let by_digest = format!("{}/team/app@{}", registry.address, index["digest"].as_str().unwrap());
        assert_eq!(listing(&host.root("c", &by_digest).await), "right=4");
        for (name, cause) in [("app:foreign", "linux/mips"), ("app:ancient", "schema 2"), ("app:absent", "404")] {
            let error = host.error(name).await;
            assert!(error.contains(name) && error.contains(cause), "{error}");
        }
    });
}

#[test]
fn every_digest_is_verified() {
    let (good, bad, mut content) = ([layer("a=1")], [layer("a=2")], Content::default());
    let manifest = content.image("latest", &good, gzip);
    let (manifest_digest, other) = (manifest["digest"].as_str().unwrap(), content.image("other", &bad, gzip));
    let other = content.0[other["digest"].as_str().unwrap()].clone();
    content.document("index", &json!({"manifests": [manifest]}));
    let (config, blob) = (content.add(configuration(&good)), content.add(gzip(&bad[0])));
    content.document("liar", &json!({"config": config, "layers": [blob]}));
    let mut flipped = gzip(&good[0]);
    flipped[20] ^= 1;
    for (name, key, replacement, cause) in [
        ("app", digest(&gzip(&good[0])), flipped, "is damaged"),
        ("app", digest(&gzip(&good[0])), vec![0; 100_000], "longer than"),
        ("app", digest(&configuration(&good)), configuration(&bad), "is damaged"),
        ("app", "latest".into(), vec![b' '; 9 << 20], "larger than 8 MiB"),
        ("app:index", manifest_digest.into(), other.clone(), "is damaged"),
        (&format!("app@{manifest_digest}"), manifest_digest.into(), other, "is damaged"),
        ("app:liar", String::new(), Vec::new(), "is damaged"),
    ] {
        let mut content = content.clone();
        content.0.insert(key, replacement);
        run(async {
            let registry = content.serve();
            let mut host = Host::new(&registry, Layering::Copy);
            let error = host.error(name).await;
            assert!(error.contains(cause), "{error}");
            assert_eq!(["staging", "layers", "images"].map(|name| host.count(&format!("store/{name}"))), [0; 3]);
        });
    }
}

#[test]
fn a_token_is_renewed_when_it_expires_in_the_middle_of_a_pull() {
    let (content, valid) = (Content::with(&[("latest", &[layer("a=1")])]), AtomicUsize::new(0));
    let registry = Server::start(None, move |exchange| {
        let token = valid.load(SeqCst);
        if exchange.target == "/token?service=a%2Cb&scope=repository%3Ateam%2Fapp%3Apull" {
            let status = if authorization(exchange) == LOGIN { 200 } else { 401 };
            let field = ["token", "access_token"][token % 2];
            exchange.answer(status, &[], json!({field: token.to_string()}).to_string())
        } else if authorization(exchange) == format!("Bearer {token}") {
            valid.fetch_add(1, SeqCst);
            content.answer(exchange)
        } else {
            let challenge = format!(r#"Bearer realm="http://{}/token",service="a,b""#, exchange.headers["host"]);
            exchange.answer(401, &[("WWW-Authenticate", &challenge)], "")
        }
    });
    let registry = registry.unwrap();
    run(async {
        let error = Host::new(&registry, Layering::Copy).error("team/app").await;
        assert!(error.contains("--docker_config has no login"), "{error}");
        let mut host = Host::with(registry.url("").parse().unwrap(), Layering::Copy, &login_for(&registry));
        assert_eq!(listing(&host.root("c", "team/app").await), "a=1");
        assert_eq!(registry.requests("/token"), 1 + 3);
    });
}

#[test]
fn an_images_own_login_goes_to_its_registry_and_nowhere_else() {
    let content = Content::with(&[("latest", &[layer("a=1")])]);
    let storage = Server::start(None, move |exchange| match authorization(exchange) {
        "" => content.answer(exchange),
        _ => exchange.answer(400, &[], ""),
    });
    let storage = storage.unwrap();
    let elsewhere = storage.url("");
    let registry = Server::start(None, move |exchange| match authorization(exchange) {
        LOGIN => exchange.answer(307, &[("Location", &format!("{elsewhere}{}", exchange.target))], ""),
        _ => exchange.answer(401, &[("WWW-Authenticate", r#"Basic realm="x""#)], ""),
    });
    let registry = registry.unwrap();
    run(async {
        let wrong = login_for(&registry).replace("hunter2", "hunter3");
        let mut host = Host::with(registry.url("").parse().unwrap(), Layering::Copy, &wrong);
        let error = host.error("app").await;
        assert!(error.contains("check the login") && !error.contains("hunter"), "{error}");
        let (mut image, value) = (image("app"), Some(v1::secret::Value { data: login_for(&registry).into() }));
        image.docker.as_mut().unwrap().config = Some(v1::Secret { value, ..Default::default() });
        assert_eq!(listing(&host.images.provision(&"c".into(), Some(&image)).await.unwrap().unwrap().path), "a=1");
    });
}

#[test]
fn layers_come_in_parallel_and_a_broken_download_is_repeated() {
    let layers = [layer("a=1"), layer("b=2"), layer("c=3")];
    let (digests, content) = (layers.clone().map(|layer| digest(&gzip(&layer))), Content::with(&[("latest", &layers)]));
    let (all_three, asked) = (Barrier::new(3), AtomicUsize::new(0));
    let registry = Server::start(None, move |exchange| {
        if !digests.iter().any(|digest| exchange.target.ends_with(digest)) || asked.fetch_add(1, SeqCst) >= 3 {
            return content.answer(exchange);
        }
        if all_three.wait().is_leader() { exchange.answer(503, &[], "") } else { exchange.begin(200, &[], Some(10)) }
    });
    let registry = registry.unwrap();
    run(async { assert_eq!(listing(&Host::new(&registry, Layering::Copy).root("c", "app").await), "a=1 b=2 c=3") });
}

/// Two images on one base, of which only ten bytes come until the gate is set. Returns the base's digest too.
fn gated_registry(gate: Option<Arc<OnceLock<()>>>) -> (Server, String) {
    let (base, blob) = (layer("base=1"), gzip(&layer("base=1")));
    let content = Content::with(&[("one", std::slice::from_ref(&base)), ("two", &[base.clone(), layer("top=2")])]);
    let name = digest(&blob);
    let registry = Server::start(None, move |exchange| {
        if !exchange.target.ends_with(&digest(&blob)) {
            return content.answer(exchange);
        }
        exchange.begin(200, &[], Some(blob.len()))?;
        exchange.send(&blob[..10])?;
        match &gate {
            Some(gate) => _ = gate.wait(),
            None => exchange.wait_for_hang_up(),
        }
        exchange.send(&blob[10..])
    });
    (registry.unwrap(), name)
}

#[test]
fn pulls_share_a_download_which_outlives_the_one_that_began_it() {
    let gate = Arc::new(OnceLock::new());
    let (registry, base) = gated_registry(Some(gate.clone()));
    run(async {
        let mut host = Host::new(&registry, Layering::Copy);
        let store = host.images.store();
        let begun = Box::pin(until(|| store.pulls().first().is_some_and(|pull| pull.bytes_received == 10)));
        let Either::Right(((), killed)) = select(host.begin("killed", "app:one"), begun).await else { panic!() };
        let bytes = gzip(&layer("base=1")).len() as u64;
        assert_eq!(
            store.pulls(),
            [Pull { image: "app:one".into(), layers: 1, layers_stored: 0, bytes, bytes_received: 10 }]
        );

        let survivors = join(host.begin("other", "app:two"), host.begin("twin", "app:two"));
        let meanwhile = async {
            until(|| store.pulls().iter().any(|pull| pull.layers_stored == 1)).await;
            drop(killed);
            host.destroy("killed").await;
            store.prune(&[]).unwrap();
            gate.set(()).unwrap();
        };
        let ((other, twin), ()) = join(survivors, meanwhile).await;
        assert_eq!([other, twin].map(|root| listing(&root.unwrap().unwrap().path)), ["base=1 top=2"; 2]);
        assert_eq!((registry.requests(&base), host.count("store/layers"), host.count("store/staging")), (1, 2, 0));
        assert_eq!(store.pulls(), []);
    });
}

#[test]
fn a_pull_that_nobody_waits_for_hangs_up() {
    let (registry, base) = gated_registry(None);
    run(async {
        let mut host = Host::new(&registry, Layering::Copy);
        drop(select(host.begin("c", "app:one"), Box::pin(until(|| registry.requests(&base) == 1))).await);
        host.destroy("c").await;
        until(|| registry.is_idle()).await;
        assert_eq!(["store/staging", "store/layers", "work/containers"].map(|name| host.count(name)), [0; 3]);
    });
}
