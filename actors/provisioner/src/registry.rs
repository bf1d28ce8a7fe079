//! One repository of a registry, over the distribution API.

use std::cell::RefCell;
use std::fs::File;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http_auth::ChallengeRef;
use process::time::{self, Backoff};
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::{RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use tokio::io::{AsyncWriteExt, BufWriter};
use transfer::web::{Download, Web, WebError};

use crate::PullError;
use crate::blob::Blob;
use crate::credentials::Login;
use crate::digest::Digest;
use crate::error::at;
use crate::manifest::{self, Descriptor, LARGEST_DOCUMENT, Manifest, Recipe};
use crate::progress::LayerProgress;

/// How often a layer is asked for when the connection breaks or the registry is overloaded.
const ATTEMPTS: u32 = 3;
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(1));

pub struct Repository {
    web: Rc<Web>,
    registry: Url,
    name: String,
    login: Option<Login>,
    /// What the registry last asked for.
    proof: RefCell<Proof>,
}

#[derive(Clone)]
enum Proof {
    Nothing,
    Login(Login),
    Token(String),
}

impl Proof {
    fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::Nothing => request,
            Self::Login(Login { user, password }) => request.basic_auth(user, Some(password)),
            Self::Token(token) => request.bearer_auth(token),
        }
    }
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl Repository {
    pub fn new(web: Rc<Web>, registry: Url, name: String, login: Option<Login>) -> Self {
        Self { web, registry, name, login, proof: RefCell::new(Proof::Nothing) }
    }

    /// `version` is a tag, or `digest` as text.
    pub async fn recipe(&self, version: &str, digest: Option<&Digest>) -> Result<Recipe<Descriptor>, PullError> {
        let download = self.get("manifests", version).await?;
        let announced = download.head().headers().get("Docker-Content-Digest");
        let announced = announced.and_then(|value| Digest::try_from(value.to_str().ok()?.to_owned()).ok());
        let top = self.document("the manifest", download).await?;
        digest.iter().try_for_each(|digest| digest.verify(&top))?;
        let read = async |digest: &Digest| self.document("the manifest", self.get("manifests", digest).await?).await;
        let Manifest { config, layers } = Manifest::resolve(top.clone(), read).await?;
        // Only now, because for schema 1 it is not the digest of what is sent, and that has a better error.
        announced.iter().try_for_each(|digest| digest.verify(&top))?;
        let json = self.document("the configuration", self.get("blobs", &config.digest).await?).await?;
        config.digest.verify(&json)?;
        Recipe::new(manifest::parse("the configuration", &json)?, layers)
    }

    /// Into a file in `folder` that has no name, so that it cannot be left behind. Its digest is not yet checked.
    pub async fn layer(&self, layer: &Descriptor, folder: &Path, progress: &LayerProgress) -> Result<Blob, PullError> {
        let mut backoff = RETRY;
        for _ in 1..ATTEMPTS {
            match self.download(layer, folder, progress).await {
                Err(error) if is_passing(&error) => tracing::warn!("{error}; trying again"),
                outcome => return outcome,
            }
            time::sleep(backoff.next_delay()).await;
        }
        self.download(layer, folder, progress).await
    }

    async fn download(&self, layer: &Descriptor, folder: &Path, progress: &LayerProgress) -> Result<Blob, PullError> {
        let (what, mut download) = (format!("layer {}", layer.digest), self.get("blobs", &layer.digest).await?);
        let owned = folder.to_owned();
        let file: File = process::blocking(move || tempfile::tempfile_in(owned)).await.map_err(at(folder))?;
        let (mut file, mut length) = (BufWriter::with_capacity(1 << 20, tokio::fs::File::from(file)), 0);
        while let Some(chunk) = download.chunk().await.map_err(self.failed(&what))? {
            length += chunk.len() as u64;
            if length > layer.size {
                return Err(PullError::malformed(
                    what,
                    format!("it is longer than the {} bytes announced", layer.size),
                ));
            }
            file.write_all(&chunk).await.map_err(at(folder))?;
            progress.set_received(length);
        }
        file.flush().await.map_err(at(folder))?;
        Ok(Blob { file: Arc::new(file.into_inner().into_std().await), offset: 0, length })
    }

    async fn document(&self, what: &str, mut download: Download) -> Result<Vec<u8>, PullError> {
        let mut body = Vec::new();
        while let Some(chunk) = download.chunk().await.map_err(self.failed(what))? {
            body.extend_from_slice(&chunk);
            if body.len() as u64 > LARGEST_DOCUMENT {
                return Err(PullError::malformed(what, "it is larger than 8 MiB"));
            }
        }
        Ok(body)
    }

    /// Any request may be challenged, because a token can expire in the middle of a pull.
    async fn get(&self, kind: &str, name: impl std::fmt::Display) -> Result<Download, PullError> {
        let (mut url, what) = (self.registry.clone(), format!("{kind}/{name}"));
        url.set_path(&format!("{}/v2/{}/{what}", self.registry.path().trim_end_matches('/'), self.name));
        let send = async || {
            let proof = self.proof.borrow().clone();
            self.web.send(|client| proof.add_to(client.get(url.clone()).header(ACCEPT, manifest::MEDIA_TYPES))).await
        };
        let mut download = send().await.map_err(self.failed(&what))?;
        // A server that we were redirected to has no say in where the login goes.
        if download.head().status() == StatusCode::UNAUTHORIZED && download.head().url().origin() == url.origin() {
            let proof = self.answer(download).await?;
            self.proof.replace(proof);
            download = send().await.map_err(self.failed(&what))?;
        }
        download.whole().map_err(self.failed(&what))
    }

    async fn answer(&self, refusal: Download) -> Result<Proof, PullError> {
        let headers = refusal.head().headers().get_all(WWW_AUTHENTICATE).into_iter();
        let challenges = headers.filter_map(|value| http_auth::parse_challenges(value.to_str().ok()?).ok());
        match challenges.flatten().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) {
            Some(challenge) => self.token(&challenge).await.map(Proof::Token),
            None => self.login.clone().map(Proof::Login).ok_or_else(|| self.denied()),
        }
    }

    async fn token(&self, challenge: &ChallengeRef<'_>) -> Result<String, PullError> {
        let parameter = |wanted: &str| {
            let found = challenge.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| value.to_unescaped()).filter(|value| !value.is_empty())
        };
        let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
        let mut realm = realm
            .filter(|realm| ["https", self.registry.scheme()].contains(&realm.scheme()))
            .ok_or_else(|| PullError::malformed("the registry's challenge", "it names no realm as secure as itself"))?;
        let scopes = parameter("scope").unwrap_or_else(|| format!("repository:{}:pull", self.name));
        realm
            .query_pairs_mut()
            .extend_pairs(parameter("service").map(|service| ("service", service)))
            .extend_pairs(scopes.split(' ').map(|scope| ("scope", scope)));
        let proof = self.login.clone().map_or(Proof::Nothing, Proof::Login);
        let download = self.web.send(|client| proof.add_to(client.get(realm))).await.and_then(Download::whole);
        let body = self.document("the token", download.map_err(self.failed("a token"))?).await?;
        // The parser's own error could quote the token.
        let grant = serde_json::from_slice::<Grant>(&body).ok();
        let token = grant.and_then(|grant| grant.token.filter(|token| !token.is_empty()).or(grant.access_token));
        token.ok_or_else(|| PullError::malformed("the token", "the answer holds none"))
    }

    fn failed(&self, what: &str) -> impl FnOnce(WebError) -> PullError {
        move |cause| match cause {
            WebError::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => self.denied(),
            cause => PullError::Web { what: what.to_owned(), registry: self.registry.authority().to_owned(), cause },
        }
    }

    fn denied(&self) -> PullError {
        let hint = if self.login.is_some() { "check the login for it" } else { "--docker_config has no login for it" };
        PullError::Denied { registry: self.registry.authority().to_owned(), hint }
    }
}

fn is_passing(error: &PullError) -> bool {
    match error {
        PullError::Web { cause: WebError::Transport(_), .. } => true,
        PullError::Web { cause: WebError::Status(status), .. } => {
            status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS
        }
        _ => false,
    }
}
