//! What the store keeps, across prunes and restarts.

use std::fs;
use std::sync::{Arc, Mutex};

use mesolith_provisioner::{Backend, Layering};
use protocol::v1;
use transfer::testing::Server;

use crate::rig::{Content, Host, image, layer, listing, run};

fn three_images() -> Server {
    let [used, kept, idle] = ["used", "kept", "idle"].map(|top| [layer("base"), layer(top)]);
    Content::with(&[("used", &used), ("latest", &kept), ("idle", &idle)]).serve()
}

async fn prune_across_a_restart(before: Layering, after: Layering) {
    let registry = three_images();
    let mut host = Host::new(&registry, before);
    let root = host.root("parent.child", "app:used").await;
    for name in ["app:latest", "app:idle"] {
        host.root("short", name).await;
    }
    host.destroy("short").await;
    assert_eq!(host.count("store/layers"), 4);

    drop(registry);
    ["store/staging/half", "store/layers/unsynced.copy"]
        .iter()
        .for_each(|name| fs::create_dir(host.path(name)).unwrap());
    fs::write(host.path("store/images/torn.json"), "{").unwrap();
    host.restart(after).unwrap();
    assert_eq!(host.images.recover().await.unwrap(), ["parent.child".into()]);
    assert_eq!(["staging", "layers", "images"].map(|name| host.count(&format!("store/{name}"))), [0, 4, 3]);

    host.images.store().prune(&["app".parse().unwrap()]).unwrap();
    assert_eq!((host.count("store/layers"), listing(&root).as_str()), (3, "base= used="));
    if before == after {
        assert_eq!(listing(&host.root("parent.child", "app").await), "base= kept=");
    }
    for _ in 0..2 {
        host.destroy("parent.child").await;
    }
    host.images.store().prune(&[]).unwrap();
    assert_eq!(
        ["store/staging", "store/layers", "store/images", "work/containers"].map(|name| host.count(name)),
        [0; 4]
    );
}

#[test]
fn a_prune_spares_what_is_excluded_or_was_in_use_before_a_restart() {
    run(prune_across_a_restart(Layering::Copy, Layering::Copy));
}

#[test]
#[ignore = "it needs root and overlayfs"]
fn overlays_are_recovered_even_by_an_agent_that_copies() {
    run(prune_across_a_restart(Layering::Overlay, Layering::Copy));
}

#[test]
fn a_moved_tag_is_seen_only_by_an_image_that_is_not_cached() {
    let version = |words| Content::with(&[("latest", &[layer(words)])]);
    let content = Arc::new(Mutex::new(version("v=1")));
    let served = content.clone();
    let registry = Server::start(None, move |exchange| served.lock().unwrap().answer(exchange)).unwrap();
    run(async {
        let mut host = Host::new(&registry, Layering::Copy);
        host.root("old", "app").await;
        *content.lock().unwrap() = version("v=2");
        assert_eq!(listing(&host.root("old", "app").await), "v=1");
        let fresh = host.images.provision(&"new".into(), Some(&v1::Image { cached: Some(false), ..image("app") }));
        assert_eq!(listing(&fresh.await.unwrap().unwrap().path), "v=2");
        host.images.store().prune(&[]).unwrap();
        assert_eq!(host.count("store/layers"), 2);

        fs::read_dir(host.path("store/layers"))
            .unwrap()
            .for_each(|layer| fs::remove_dir_all(layer.unwrap().path()).unwrap());
        assert_eq!(listing(&host.root("new", "app").await), "v=2");
    });
}

#[test]
fn a_store_of_another_format_is_refused_and_left_alone() {
    run(async {
        let registry = three_images();
        let mut host = Host::new(&registry, Layering::Copy);
        fs::write(host.path("store/format"), "2\n").unwrap();
        fs::write(host.path("store/staging/theirs"), "").unwrap();
        assert!(host.restart(Layering::Copy).unwrap_err().to_string().contains("has format \"2\""));
        assert_eq!(host.count("store/staging"), 1);
    });
}
