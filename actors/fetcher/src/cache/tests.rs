use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use futures::future::join_all;
use process::time;
use transfer::testing::Server;

use super::*;

/// A cache of 100 bytes, and a server at which `/N/...` has N bytes.
struct Scene {
    cache: Rc<Cache>,
    server: Server,
}

fn check(test: impl AsyncFnOnce(&Scene)) {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(None, |exchange| {
        let length: usize = exchange.target.split('/').nth(1).unwrap().parse().unwrap();
        let announced = if exchange.target.ends_with("cut") { length + 1 } else { length };
        exchange.begin(200, &[], Some(announced).filter(|_| !exchange.target.ends_with("unannounced")))?;
        (0..length).try_for_each(|_| exchange.send("x"))
    });
    let run = async {
        let (web, statistics) = (Rc::new(Web::new(Duration::from_secs(60))), Arc::new(Statistics::new(100)));
        let scene = Scene {
            cache: Cache::start(folder.path().join("cache"), web, statistics).unwrap(),
            server: server.unwrap(),
        };
        test(&scene).await;
        time::within(Duration::from_secs(60), scene.books_match_the_disk()).await.unwrap();
    };
    process::runtime::run_real(run).unwrap();
}

impl Scene {
    async fn get(&self, path: &str, user: Option<u32>) -> Result<Option<Found>, WebError> {
        self.cache.get(&self.server.url(path).parse().unwrap(), user).await
    }

    /// How many bytes came, and whether from the cache.
    async fn read(&self, path: &str) -> (usize, bool) {
        match self.get(path, None).await.unwrap().unwrap() {
            Found::Cached(mut file, _) => (file.read_to_end(&mut Vec::new()).unwrap(), true),
            Found::Arriving(mut arriving) => {
                let mut length = 0;
                while let Some(chunk) = arriving.chunk().await.unwrap() {
                    length += chunk.len();
                }
                (length, false)
            }
        }
    }

    fn files(&self) -> impl Iterator<Item = fs::DirEntry> {
        self.cache.folder.read_dir().unwrap().flatten()
    }

    async fn books_match_the_disk(&self) {
        let on_disk = || self.files().filter_map(|file| Some(file.metadata().ok()?.len())).sum::<u64>();
        while on_disk() != 100 - self.cache.statistics.cache_free() {
            time::sleep(Duration::from_millis(5)).await;
        }
    }
}

#[test]
fn one_download_serves_all_tasks_of_one_user_and_no_other() {
    check(async |scene| {
        assert_eq!(join_all([0; 3].map(|_| scene.read("/10"))).await, [(10, true); 3]);
        assert_eq!((scene.read("/10").await, scene.server.requests("/10")), ((10, true), 1));
        scene.get("/10", Some(1000)).await.unwrap();
        assert_eq!(scene.server.requests("/10"), 2);
        assert_eq!(scene.cache.folder.metadata().unwrap().mode() & 0o77, 0);
    });
}

#[test]
fn the_least_recently_used_goes_unless_it_is_in_use() {
    check(async |scene| {
        for path in ["/40/a", "/40/b", "/40/a", "/40/c", "/40/a", "/40/b"] {
            assert_eq!(scene.read(path).await, (40, true));
        }
        assert_eq!(["/a", "/b", "/c"].map(|name| scene.server.requests(name)), [1, 2, 1]);
        let _in_use = scene.get("/40/a", None).await.unwrap();
        assert_eq!(scene.read("/70").await, (70, false));
        assert_eq!((scene.read("/40/b").await, scene.server.requests("/b")), ((40, true), 2));
    });
}

#[test]
fn what_is_too_large_passes_by_in_one_download() {
    check(async |scene| {
        assert_eq!(scene.read("/100/unannounced").await, (100, true));
        assert_eq!(scene.read("/101").await, (101, false));
        assert_eq!(scene.read("/5000/unannounced").await, (5000, false));
        assert_eq!(scene.server.requests("/"), 3);
    });
}

#[test]
fn a_file_that_has_vanished_or_shrunk_is_fetched_again() {
    check(async |scene| {
        scene.read("/10").await;
        scene.files().for_each(|file| fs::write(file.path(), "short").unwrap());
        assert_eq!(scene.read("/10").await, (10, true));
        scene.books_match_the_disk().await;
        fs::remove_dir_all(&scene.cache.folder).unwrap();
        assert_eq!((scene.read("/10").await, scene.server.requests("/10")), ((10, true), 3));
    });
}

#[test]
fn a_download_that_is_shorter_than_announced_is_not_kept() {
    check(async |scene| {
        assert!(scene.get("/10/cut", None).await.is_err() && scene.get("/10/cut", None).await.is_err());
        assert_eq!((scene.server.requests("/10"), scene.cache.statistics.cache_free()), (2, 100));
    });
}
