//! Why a container got no root filesystem.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use transfer::UnpackError;
use transfer::web::WebError;

use crate::credentials::CredentialsError;
use crate::digest::Digest;
use crate::reference::ReferenceError;

#[derive(Debug, thiserror::Error)]
pub enum ProvisionError {
    #[error("the task names an image, but the agent was started without --image_providers=docker")]
    NoProvider,
    #[error("only images of type DOCKER are supported")]
    NotDocker,
    #[error(transparent)]
    Reference(#[from] ReferenceError),
    #[error("the image's 'config' is not usable: {0}")]
    Credentials(#[from] CredentialsError),
    #[error("cannot pull {image}: {cause}")]
    Pull { image: String, cause: Arc<PullError> },
    #[error("provisioning was cancelled")]
    Cancelled,
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("cannot copy the image: {0}")]
    Copy(#[from] UnpackError),
    #[error("cannot mount an overlay at {path}: {cause}; --image_provisioner_backend=copy needs none")]
    Mount { path: PathBuf, cause: io::Error },
    #[error("the image store in {path} has format {found:?}, which this version of mesolith cannot read")]
    Format { path: PathBuf, found: String },
}

#[derive(Debug, thiserror::Error)]
pub enum PullError {
    #[error("{what} from {registry}: {cause}")]
    Web { what: String, registry: String, cause: WebError },
    #[error("{registry} denies access, or has no such image; {hint}")]
    Denied { registry: String, hint: &'static str },
    #[error("{what} is not valid: {cause}")]
    Malformed { what: String, cause: String },
    #[error("the content of {expected} is damaged: its digest is {found}")]
    Damaged { expected: Digest, found: Digest },
    #[error("it has no manifest for linux/{wanted}, only for: {offered}")]
    Platform { wanted: &'static str, offered: String },
    #[error("layer {layer}: {cause}")]
    Layer { layer: Digest, cause: UnpackError },
    #[error("{path}: {}", cause.to_string().escape_debug())]
    Io { path: PathBuf, cause: io::Error },
}

impl PullError {
    pub(crate) fn malformed(what: impl ToString, cause: impl ToString) -> Self {
        Self::Malformed { what: what.to_string(), cause: cause.to_string().chars().take(300).collect() }
    }
}

/// A failure of the disk, which either of the errors above can be.
#[derive(Debug)]
pub struct PathError {
    path: PathBuf,
    cause: io::Error,
}

/// For `map_err`.
pub fn at<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> PathError {
    move |cause| PathError { path: path.to_owned(), cause: cause.into() }
}

impl From<PathError> for ProvisionError {
    fn from(PathError { path, cause }: PathError) -> Self {
        Self::Io { path, cause }
    }
}

impl From<PathError> for PullError {
    fn from(PathError { path, cause }: PathError) -> Self {
        Self::Io { path, cause }
    }
}
