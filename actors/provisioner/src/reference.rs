//! The names of images: `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`.

use std::fmt;
use std::str::FromStr;

use protocol::v1;
use reqwest::Url;

use crate::ProvisionError;
use crate::digest::Digest;

pub const DOCKER_HUB: &str = "registry-1.docker.io";
const LONGEST: usize = 512;

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an image's name of the form [REGISTRY/]REPOSITORY[:TAG][@DIGEST]")]
pub struct ReferenceError(String);

/// Every part of it is safe in a path or a URL. It is shown with its tag or digest, even if it was given with neither.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    registry: Option<Url>,
    /// The registry and the repository, as they were given.
    name: String,
    tag: String,
    pub(crate) digest: Option<Digest>,
}

impl FromStr for Reference {
    type Err = ReferenceError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Some(text)
            .filter(|text| text.len() <= LONGEST)
            .and_then(parse)
            .ok_or_else(|| ReferenceError(text.chars().take(LONGEST).collect()))
    }
}

fn parse(text: &str) -> Option<Reference> {
    let (rest, digest) = match text.split_once('@') {
        Some((rest, digest)) => (rest, Some(digest.to_owned().try_into().ok()?)),
        None => (text, None),
    };
    let (name, tag) = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((rest, "latest"));
    let (registry, repository) = match name.split_once('/') {
        Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => (Some(registry_url(first)?), rest),
        _ => (None, name),
    };
    let is_valid = repository.split('/').chain([tag]).all(|word| is_made_of(word, "._-"));
    is_valid.then(|| Reference { registry, name: name.to_owned(), tag: tag.to_owned(), digest })
}

fn is_made_of(word: &str, marks: &str) -> bool {
    !word.is_empty()
        && !word.starts_with(['.', '-'])
        && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

/// As in Mesos, only port 80 and a port of this host are plain HTTP.
fn registry_url(authority: &str) -> Option<Url> {
    let is_plain = matches!(authority.rsplit_once(':'), Some((_, "80") | ("localhost" | "127.0.0.1" | "[::1]", _)));
    let scheme = if is_plain && !authority.ends_with(":443") { "http" } else { "https" };
    Url::parse(&format!("{scheme}://{authority}")).ok().filter(|_| is_made_of(authority, "._-:[]"))
}

/// One spelling of `HOST[:PORT]` for each registry.
pub fn canonical_host(authority: &str) -> &str {
    match authority.strip_suffix(":443").or_else(|| authority.strip_suffix(":80")).unwrap_or(authority) {
        "docker.io" | "index.docker.io" => DOCKER_HUB,
        other => other,
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.name, if self.digest.is_some() { '@' } else { ':' }, self.version())
    }
}

impl Reference {
    pub fn of(image: &v1::Image) -> Result<Self, ProvisionError> {
        let docker = image.docker.as_ref().filter(|_| image.r#type() == v1::image::Type::Docker);
        Ok(docker.ok_or(ProvisionError::NotDocker)?.name.parse()?)
    }

    /// What a registry is asked for: the digest, or else the tag.
    pub(crate) fn version(&self) -> String {
        self.digest.as_ref().map_or_else(|| self.tag.clone(), Digest::to_string)
    }

    pub(crate) fn named_registry(&self) -> Option<&str> {
        self.registry.as_ref().map(Url::authority)
    }

    pub(crate) fn repository(&self) -> &str {
        self.name.split_once('/').filter(|_| self.registry.is_some()).map_or(&self.name, |(_, repository)| repository)
    }

    /// The registry to ask, and the repository's name there.
    pub(crate) fn locate(&self, default: &Url) -> (Url, String) {
        let named = self.registry.as_ref().filter(|named| named.authority() != default.authority());
        let (mut registry, repository) = (named.unwrap_or(default).clone(), self.repository());
        let is_hub = canonical_host(registry.authority()) == DOCKER_HUB && registry.set_host(Some(DOCKER_HUB)).is_ok();
        (
            registry,
            if is_hub && !repository.contains('/') { format!("library/{repository}") } else { repository.into() },
        )
    }

    /// The names that its archive may have, the first choice first.
    pub(crate) fn archive_names(&self) -> Vec<String> {
        let bare = (self.version() == "latest").then(|| format!("{}.tar", self.name));
        bare.into_iter().chain([format!("{self}.tar")]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lead_to_registries() {
        let digest = Digest::of(b"");
        for (name, expected) in [
            ("team/app", "http://mirror.test/ team/app latest"),
            ("mirror.test/app:1.0", "http://mirror.test/ app 1.0"),
            ("docker.io/debian", "https://registry-1.docker.io/ library/debian latest"),
            ("localhost:5000/a/b", "http://localhost:5000/ a/b latest"),
            ("other.test:80/a", "http://other.test/ a latest"),
            (&format!("other.test:5000/a:1@{digest}"), &*format!("https://other.test:5000/ a {digest}")),
        ] {
            let reference: Reference = name.parse().unwrap();
            let (registry, repository) = reference.locate(&"http://mirror.test".parse().unwrap());
            assert_eq!(format!("{registry} {repository} {}", reference.version()), expected);
        }
    }

    #[test]
    fn no_name_can_steer_a_path_or_a_url() {
        for name in
            ["", "/a", "../a", "a/../b", "a//b", "a:", "a?b", "a:..", "a b", "h.test#/a", "a@sha256:00", "u:p@h.test/a"]
        {
            assert!(name.parse::<Reference>().is_err(), "{name}");
        }
    }
}
